//! The broker under test.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};

use hyper::Uri;

use super::Result;

const MQTT_PORT: u16 = 1883;

pub struct Target {
    pub scheme: Scheme,
    pub address: SocketAddr,
    pub uri: Uri,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scheme {
    Tcp,
    WebSocket,
    Udp,
    Mqtt,
}

impl Target {
    /// No error repeats the URL, which might hold a secret.
    pub fn parse(url: &str) -> Result<Self> {
        const FORM: &str = "the URL must be tcp://, ws://, udp:// or mqtt://, then host[:port]";
        if url.contains(['?', '@', '#']) {
            return Err("bench connects anonymously; end the URL after host[:port]".into());
        }
        let uri: Uri = url.parse().map_err(|_| FORM)?;
        let (scheme, default_port) = match uri.scheme_str() {
            Some("tcp") => (Scheme::Tcp, motemq_wire::DEFAULT_PORT),
            Some("ws") => (Scheme::WebSocket, motemq_wire::DEFAULT_PORT),
            Some("udp") => (Scheme::Udp, motemq_wire::DEFAULT_PORT),
            Some("mqtt") => (Scheme::Mqtt, MQTT_PORT),
            _ => return Err(FORM.into()),
        };
        let authority = uri.authority().ok_or(FORM)?;
        let port = match authority.port_u16() {
            Some(port) => port,
            None if authority.as_str() == authority.host() => default_port,
            None => return Err("the port must be a number up to 65535".into()),
        };
        let host = authority.host().trim_matches(['[', ']']);
        let addresses = (host, port).to_socket_addrs();
        let addresses = addresses.map_err(|error| format!("cannot resolve {host}: {error}"))?;
        // `localhost` has both kinds, and brokers listen on IPv4 more often.
        let address = addresses.min_by_key(SocketAddr::is_ipv6).ok_or(FORM)?;
        Ok(Self { scheme, address, uri })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.uri.scheme_str().unwrap_or_default(), self.address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> std::result::Result<String, String> {
        Target::parse(url).map(|target| target.to_string()).map_err(|error| error.to_string())
    }

    #[test]
    fn each_scheme_has_its_default_port() {
        assert_eq!(parse("udp://127.0.0.1").unwrap(), "udp://127.0.0.1:18602");
        assert_eq!(parse("mqtt://127.0.0.1").unwrap(), "mqtt://127.0.0.1:1883");
        assert_eq!(parse("ws://[::1]:9/").unwrap(), "ws://[::1]:9");
    }

    #[test]
    fn a_bad_url_is_explained_but_not_repeated() {
        assert!(parse("127.0.0.1:9").unwrap_err().contains("tcp://"));
        assert!(parse("tcp://127.0.0.1:65536").unwrap_err().contains("port"));
        assert!(!parse("tcp://127.0.0.1?ak=a&sk=hidden").unwrap_err().contains("hidden"));
    }
}
