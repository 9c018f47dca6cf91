//! The broker under test. The client's `Url` has no `mqtt://` or `mqtts://`, so only the login is
//! parsed with its code.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};

use hyper::Uri;
use motemq_client::internals::Login;
use motemq_wire::{DEFAULT_PORT, DEFAULT_QUIC_PORT, DEFAULT_TLS_PORT};

use super::Result;
use crate::cli::connection;

const MQTT_PORT: u16 = 1883;

pub struct Target {
    pub scheme: Scheme,
    pub address: SocketAddr,
    pub uri: Uri,
    #[cfg(feature = "tls")]
    pub has_tls: bool,
    /// The key and the secret.
    pub account: Option<(String, String)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scheme {
    Tcp,
    WebSocket,
    Udp,
    Quic,
    Mqtt,
}

impl Target {
    /// No error repeats the URL, which might hold a secret.
    pub fn parse(url: &str) -> Result<Self> {
        const FORM: &str = "the URL must be tcp://, ws://, udp://, tls://, wss://, quic://, mqtt:// \
                            or mqtts://, then host[:port][?ak=KEY&sk=SECRET]";
        let (url, query) = url.split_once('?').unwrap_or((url, ""));
        let Login { key, secret } = Login::parse(query)?;
        let account = key.map(|key| (key, secret.or_else(connection::secret).unwrap_or_default()));
        let uri: Uri = url.parse().ok().filter(|_| !url.contains(['@', '#'])).ok_or(FORM)?;
        let (scheme, default_port) = match uri.scheme_str() {
            Some("tcp") => (Scheme::Tcp, DEFAULT_PORT),
            Some("ws") => (Scheme::WebSocket, DEFAULT_PORT),
            Some("udp") => (Scheme::Udp, DEFAULT_PORT),
            Some("mqtt") => (Scheme::Mqtt, MQTT_PORT),
            Some("tls") => (Scheme::Tcp, DEFAULT_TLS_PORT),
            Some("wss") => (Scheme::WebSocket, DEFAULT_TLS_PORT),
            Some("mqtts") => (Scheme::Mqtt, DEFAULT_TLS_PORT),
            Some("quic") => (Scheme::Quic, DEFAULT_QUIC_PORT),
            _ => return Err(FORM.into()),
        };
        let has_tls = default_port == DEFAULT_TLS_PORT;
        if (has_tls && cfg!(not(feature = "tls")))
            || (scheme == Scheme::Quic && cfg!(not(feature = "quic")))
        {
            return Err(
                "this build lacks that transport; build with the features tls and quic".into()
            );
        }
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
        Ok(Self {
            scheme,
            address,
            uri,
            #[cfg(feature = "tls")]
            has_tls,
            account,
        })
    }

    #[cfg(feature = "tls")]
    pub fn host(&self) -> &str {
        self.uri.host().unwrap_or_default().trim_matches(['[', ']'])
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
        assert!(!parse("tcp://a:hidden@127.0.0.1").unwrap_err().contains("hidden"));
    }
}
