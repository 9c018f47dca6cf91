//! Where the broker listens.

use std::fmt;
use std::net::Ipv6Addr;

use motemq_client::Url;
use motemq_wire::{DEFAULT_PORT, DEFAULT_QUIC_PORT, DEFAULT_TLS_PORT};

use super::Config;
use crate::error::Error;

/// As in FolkMQ, messages use the HTTP port plus this.
pub const MESSAGE_PORT_OFFSET: u16 = 10_000;
const MQTT_PORT: u16 = 1883;
/// The standard names no port. Most clients default to this one, on UDP.
#[cfg(feature = "mqttsn")]
const MQTTSN_PORT: u16 = 1883;

/// An item of `server.listen`.
#[derive(Clone, Debug)]
pub enum ListenUrl {
    Socket(Listen),
    Serial(Url),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listen {
    pub scheme: Scheme,
    pub address: Address,
}

/// The order is that of preference: `Config::url` recommends the first one that a broker has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scheme {
    Tls,
    Tcp,
    Quic,
    Udp,
    Https,
    Http,
    #[cfg(feature = "mqttsn")]
    MqttSn,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// `None` for every address that the machine has.
    pub host: Option<String>,
    pub port: u16,
}

impl Config {
    /// The listeners for messages, and then those for HTTP.
    pub(crate) fn listeners(&self) -> Vec<Listen> {
        // Port 0 asks for free ports throughout.
        let at = |port| Address::everywhere(if self.port == 0 { 0 } else { port });
        let port = self.port + MESSAGE_PORT_OFFSET;
        let has_tls = self.tls != Default::default();
        let defaults = [
            (Scheme::Tcp, port, true),
            (Scheme::Udp, port, true),
            (Scheme::Tcp, MQTT_PORT, self.port != 0),
            (Scheme::Tls, DEFAULT_TLS_PORT, has_tls),
            (Scheme::Quic, port + 1, has_tls && cfg!(feature = "quic")),
        ];
        let defaults = defaults.into_iter().filter(|&(.., wanted)| wanted);
        let defaults = defaults.map(|(scheme, port, _)| Listen { scheme, address: at(port) });
        let mut all: Vec<_> = match &self.listen {
            Some(urls) => urls.iter().filter_map(ListenUrl::socket).cloned().collect(),
            None => defaults.collect(),
        };
        // HTTPS is on by default only if the HTTP port is not set. Someone who moved that port may
        // have the default HTTPS port in use too.
        let has_https = self.http.is_none() && all.iter().any(|listen| listen.scheme.is_secure());
        let http = self.http.clone().unwrap_or(Some(at(self.port)));
        let https = self.https.clone().unwrap_or(has_https.then(|| at(self.port + 1)));
        all.extend(http.map(|address| Listen { scheme: Scheme::Http, address }));
        all.extend(https.map(|address| Listen { scheme: Scheme::Https, address }));
        all
    }

    pub(crate) fn serial_ports(&self) -> impl Iterator<Item = &Url> {
        self.listen.iter().flatten().filter_map(|url| match url {
            ListenUrl::Serial(url) => Some(url),
            ListenUrl::Socket(_) => None,
        })
    }

    /// Refuses a broker that no other program could reach. One that is embedded may be so.
    #[doc(hidden)]
    pub fn check_reachable(&self) -> Result<(), Error> {
        let why = "server.listen is empty and server.http is off, so nobody could connect; set one";
        match self.listeners().is_empty() && self.serial_ports().next().is_none() {
            true => Err(super::invalid(why)),
            false => Ok(()),
        }
    }

    /// Refuses two listeners that need the same port.
    pub(super) fn check_ports(&self) -> Result<(), String> {
        for (index, port) in self.serial_ports().map(Url::host).enumerate() {
            if self.serial_ports().take(index).any(|other| other.host() == port) {
                return Err(format!("server.listen has the serial port {port} twice; remove one"));
            }
        }
        let all = self.listeners();
        for (index, Listen { scheme, address }) in all.iter().enumerate() {
            let clashes = |other: &&Listen| {
                let hosts = address.host.as_ref().zip(other.address.host.as_ref());
                address.port != 0
                    && address.port == other.address.port
                    && scheme.is_datagram() == other.scheme.is_datagram()
                    && hosts.is_none_or(|(own, other)| own == other)
            };
            if let Some(other) = all[..index].iter().find(clashes) {
                return Err(format!(
                    "{}://{} and {scheme}://{address} need the same port; give one another",
                    other.scheme, other.address
                ));
            }
        }
        Ok(())
    }

    /// Where a program on this machine finds the HTTP port, unless that is off.
    pub fn http_url(&self) -> Option<String> {
        let Listen { scheme, address } =
            self.listeners().into_iter().find(|it| it.scheme.is_http())?;
        Some(format!("{scheme}://{}", address.or_host(|| "localhost".into())))
    }

    /// A URL that reaches the broker from other machines, if it listens for them.
    pub(crate) fn url(&self) -> String {
        let best = self.listeners().into_iter().min_by_key(|listen| listen.scheme);
        best.map_or_else(String::new, |Listen { scheme, address }| {
            format!("{scheme}://{}", address.or_host(host_name)).replacen("http", "ws", 1)
        })
    }
}

impl ListenUrl {
    pub fn parse(url: &str) -> Result<Self, String> {
        if !url.to_ascii_lowercase().starts_with("serial://") {
            return Listen::parse(url).map(Self::Socket);
        }
        match url.parse::<Url>() {
            Ok(url) if url.has_login() => {
                Err("a listener takes no account; remove ak and sk".into())
            }
            parsed => parsed.map(Self::Serial).map_err(|error| error.to_string()),
        }
    }

    fn socket(&self) -> Option<&Listen> {
        if let Self::Socket(listen) = self { Some(listen) } else { None }
    }
}

impl Listen {
    /// Reads a listener for messages.
    pub fn parse(url: &str) -> Result<Self, String> {
        let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
        // Every TCP listener accepts WebSocket and MQTT too.
        let (scheme, default_port) = match scheme.to_ascii_lowercase().as_str() {
            "tcp" | "ws" => (Scheme::Tcp, DEFAULT_PORT),
            "mqtt" => (Scheme::Tcp, MQTT_PORT),
            "udp" => (Scheme::Udp, DEFAULT_PORT),
            "tls" | "wss" | "mqtts" => (Scheme::Tls, DEFAULT_TLS_PORT),
            "quic" => (Scheme::Quic, DEFAULT_QUIC_PORT),
            #[cfg(feature = "mqttsn")]
            "mqttsn" => (Scheme::MqttSn, MQTTSN_PORT),
            _ => {
                return Err("start each URL with tcp://, udp://, tls:// or quic://, as in \
                            tcp://0.0.0.0:18602"
                    .into());
            }
        };
        scheme.check_built()?;
        Ok(Self { scheme, address: Address::parse(rest, default_port)? })
    }
}

impl Scheme {
    pub fn is_secure(self) -> bool {
        matches!(self, Self::Tls | Self::Quic | Self::Https)
    }

    pub fn is_datagram(self) -> bool {
        #[cfg(feature = "mqttsn")]
        if self == Self::MqttSn {
            return true;
        }
        matches!(self, Self::Udp | Self::Quic)
    }

    pub fn is_http(self) -> bool {
        matches!(self, Self::Http | Self::Https)
    }

    /// Reads the address of an HTTP or HTTPS listener, or `off`.
    pub fn address_or_off(self, text: &str, default_port: u16) -> Result<Option<Address>, String> {
        let address = text.strip_prefix(&format!("{self}://")).unwrap_or(text);
        let parse = || self.check_built().and_then(|()| Address::parse(address, default_port));
        (text != "off").then(parse).transpose()
    }

    fn check_built(self) -> Result<(), String> {
        let feature = match self {
            Self::Quic if cfg!(not(feature = "quic")) => "quic",
            Self::Tls | Self::Https if cfg!(not(feature = "tls")) => "tls",
            _ => return Ok(()),
        };
        Err(format!("this build has no {self}://; build with the feature {feature}"))
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        #[cfg(feature = "mqttsn")]
        if *self == Self::MqttSn {
            return f.write_str("mqttsn");
        }
        f.write_str(["tls", "tcp", "quic", "udp", "https", "http"][*self as usize])
    }
}

impl Address {
    pub fn everywhere(port: u16) -> Self {
        Self { host: None, port }
    }

    /// This address, with `name()` as its host if it is a wildcard.
    fn or_host(self, name: fn() -> String) -> Self {
        let host = self.host.filter(|host| host != "0.0.0.0" && host != "::");
        Self { host: Some(host.unwrap_or_else(name)), ..self }
    }

    /// Reads `host:port`, `[v6]:port`, `host`, `:port` or `port`.
    pub fn parse(text: &str, default_port: u16) -> Result<Self, String> {
        let text = text.trim_end_matches('/');
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => (host, port.parse().ok()),
            None if text.bytes().all(|byte| byte.is_ascii_digit()) => ("", text.parse().ok()),
            _ => (text, Some(default_port)),
        };
        let v6 = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        let plain = host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
        match port.filter(|_| plain || v6.is_some_and(|host| host.parse::<Ipv6Addr>().is_ok())) {
            Some(port) => {
                Ok(Self { host: (!host.is_empty()).then(|| v6.unwrap_or(host).into()), port })
            }
            // The text is not repeated: a client's URL pasted here may hold a secret.
            None => Err("write the address as HOST:PORT, like 127.0.0.1:8602 or [::1]:8602".into()),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Some(host) if host.contains(':') => write!(f, "[{host}]:{}", self.port),
            Some(host) => write!(f, "{host}:{}", self.port),
            None => write!(f, "port {}", self.port),
        }
    }
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}
