//! Where a broker is.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

/// A broker's address: a [`Scheme`], then `host[:port][?ak=KEY&sk=SECRET]`. It displays without the
/// account.
///
/// `folkmq://` means `tcp://`, an IPv6 address goes in brackets, and a WebSocket may have a path. A
/// serial port is written as `serial:///dev/ttyUSB0?baud=115200`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url {
    scheme: Scheme,
    host: String,
    port: u16,
    path: String,
    #[cfg(feature = "serial")]
    pub(super) baud: u32,
    pub(super) login: Login,
}

/// An account's key and secret, as far as they are known.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Login {
    /// `ak`.
    pub key: Option<String>,
    /// `sk`.
    pub secret: Option<String>,
}

impl Login {
    /// Reads a URL's query, which may hold nothing else.
    pub fn parse(query: &str) -> Result<Self, UrlError> {
        let mut login = Self::default();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (field, value) = match pair.split_once('=') {
                Some(("ak", value)) => (&mut login.key, value),
                Some(("sk", value)) => (&mut login.secret, value),
                _ => return Err(UrlError::Suffix),
            };
            let value =
                percent_decode_str(value).decode_utf8().map_err(|_| UrlError::Credentials)?;
            *field = Some(value.into());
        }
        if login.key.is_none() && login.secret.is_some() {
            Err(UrlError::Credentials)
        } else {
            Ok(login)
        }
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").field("key", &self.key).finish_non_exhaustive()
    }
}

impl Url {
    /// One or more URLs, with commas between them.
    pub(super) fn list(text: &str) -> Result<Vec<Self>, UrlError> {
        // A comma that no URL follows may be part of a secret.
        let starts_url =
            |at: &usize| text[at + 1..].split(',').next().is_some_and(|s| s.contains("://"));
        let ends = text.match_indices(',').map(|(at, _)| at).filter(starts_url).chain([text.len()]);
        let mut start = 0;
        let pieces = ends.map(|end| text[std::mem::replace(&mut start, end + 1)..end].trim());
        let urls = pieces.map(str::parse).collect::<Result<Vec<Self>, _>>()?;
        let has_datagrams = |url: &Self| url.scheme.is_datagram();
        match urls.iter().any(has_datagrams) && !urls.iter().all(has_datagrams) {
            true => Err(UrlError::Mixed),
            false => Ok(urls),
        }
    }

    /// The transport.
    pub fn scheme(&self) -> Scheme {
        self.scheme
    }

    /// A name or an IP address, without brackets. For a serial port, its path.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The port, which is the scheme's default where the URL names none. For a serial port, 0.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Whether it names an account.
    #[doc(hidden)]
    pub fn has_login(&self) -> bool {
        self.login.key.is_some()
    }

    /// Reads what follows `serial://`.
    #[cfg(feature = "serial")]
    fn serial(rest: &str) -> Result<Self, UrlError> {
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (bauds, login): (Vec<_>, _) = query.split('&').partition(|it| it.starts_with("baud="));
        let baud = bauds.last().map_or(Ok(115_200), |pair| pair["baud=".len()..].parse());
        let baud = baud.ok().filter(|&baud| baud > 0 && path.len() > 1 && path.starts_with('/'));
        let (baud, login) = (baud.ok_or(UrlError::Serial)?, Login::parse(&login.join("&"))?);
        let (host, path) = (path.into(), String::new());
        Ok(Self { scheme: Scheme::Serial, host, port: 0, path, baud, login })
    }
}

impl FromStr for Url {
    type Err = UrlError;

    fn from_str(url: &str) -> Result<Self, UrlError> {
        let (scheme, rest) = url.split_once("://").ok_or(UrlError::Scheme)?;
        let scheme = match scheme.to_ascii_lowercase().as_str() {
            "tcp" | "folkmq" => Scheme::Tcp,
            "ws" => Scheme::WebSocket,
            "udp" => Scheme::Udp,
            #[cfg(feature = "tls")]
            "tls" => Scheme::Tls,
            #[cfg(feature = "tls")]
            "wss" => Scheme::SecureWebSocket,
            #[cfg(not(feature = "tls"))]
            "tls" | "wss" => return Err(UrlError::NotBuilt("tls")),
            #[cfg(feature = "quic")]
            "quic" => Scheme::Quic,
            #[cfg(not(feature = "quic"))]
            "quic" => return Err(UrlError::NotBuilt("quic")),
            #[cfg(feature = "serial")]
            "serial" => return Self::serial(rest),
            #[cfg(not(feature = "serial"))]
            "serial" => return Err(UrlError::NotBuilt("serial")),
            _ => return Err(UrlError::Scheme),
        };
        let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
        if address.contains('@') {
            return Err(UrlError::Credentials);
        }
        let (authority, path) = address.split_once('/').unwrap_or((address, ""));
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/-._~%".contains(&byte);
        let path_fits = path.is_empty() || scheme.is_websocket() && path.bytes().all(is_plain);
        if !path_fits {
            return Err(UrlError::Suffix);
        }
        let (host, port) = split_host(authority).ok_or(UrlError::Host)?;
        let port = match port.strip_prefix(':') {
            Some(digits) => digits.parse().ok().filter(|&port| port > 0).ok_or(UrlError::Port)?,
            None if port.is_empty() => scheme.default_port(),
            None => return Err(UrlError::Host),
        };
        Ok(Self {
            scheme,
            host: host.into(),
            port,
            path: path.into(),
            #[cfg(feature = "serial")]
            baud: 0,
            login: Login::parse(query)?,
        })
    }
}

/// The host, and what follows it.
fn split_host(authority: &str) -> Option<(&str, &str)> {
    let is_name = |name: &str| {
        !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b))
    };
    if let Some(bracketed) = authority.strip_prefix('[') {
        let (host, rest) = bracketed.split_once(']')?;
        let (address, zone) = host.split_once('%').map_or((host, None), |(a, z)| (a, Some(z)));
        let valid = address.parse::<Ipv6Addr>().is_ok() && zone.is_none_or(is_name);
        return valid.then_some((host, rest));
    }
    let (host, rest) = authority.split_at(authority.rfind(':').unwrap_or(authority.len()));
    is_name(host).then_some((host, rest))
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { scheme, host, port, path, .. } = self;
        #[cfg(feature = "serial")]
        if *scheme == Scheme::Serial {
            return write!(f, "{scheme}://{host}?baud={}", self.baud);
        }
        if host.contains(':') {
            write!(f, "{scheme}://[{host}]:{port}")?;
        } else {
            write!(f, "{scheme}://{host}:{port}")?;
        }
        if path.is_empty() { Ok(()) } else { write!(f, "/{path}") }
    }
}

/// A transport.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scheme {
    /// `tcp://`
    Tcp,
    /// `ws://`
    WebSocket,
    /// `udp://`
    Udp,
    /// `tls://`
    #[cfg(feature = "tls")]
    Tls,
    /// `wss://`
    #[cfg(feature = "tls")]
    SecureWebSocket,
    /// `quic://`
    #[cfg(feature = "quic")]
    Quic,
    /// `serial://`
    #[cfg(feature = "serial")]
    Serial,
}

impl Scheme {
    fn is_datagram(self) -> bool {
        #[cfg(feature = "serial")]
        if self == Self::Serial {
            return true;
        }
        self == Self::Udp
    }

    fn is_websocket(self) -> bool {
        #[cfg(feature = "tls")]
        if self == Self::SecureWebSocket {
            return true;
        }
        self == Self::WebSocket
    }

    fn default_port(self) -> u16 {
        match self {
            Self::Tcp | Self::WebSocket | Self::Udp => motemq_wire::DEFAULT_PORT,
            #[cfg(feature = "tls")]
            Self::Tls | Self::SecureWebSocket => motemq_wire::DEFAULT_TLS_PORT,
            #[cfg(feature = "quic")]
            Self::Quic => motemq_wire::DEFAULT_QUIC_PORT,
            #[cfg(feature = "serial")]
            Self::Serial => 0,
        }
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tcp => "tcp",
            Self::WebSocket => "ws",
            Self::Udp => "udp",
            #[cfg(feature = "tls")]
            Self::Tls => "tls",
            #[cfg(feature = "tls")]
            Self::SecureWebSocket => "wss",
            #[cfg(feature = "quic")]
            Self::Quic => "quic",
            #[cfg(feature = "serial")]
            Self::Serial => "serial",
        })
    }
}

/// What is wrong with a URL. It never quotes the URL, which may hold a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum UrlError {
    #[error(
        "the URL must start with tcp://, ws://, udp://, tls://, wss:// or quic://, as in tcp://localhost"
    )]
    Scheme,
    #[error("this build lacks the feature {0}; build with it, or use tcp://, ws:// or udp://")]
    NotBuilt(&'static str),
    #[error("the URL has no valid host; give a name, an IPv4 address, or an IPv6 address in []")]
    Host,
    #[error("the URL's port must be a number from 1 to 65535")]
    Port,
    #[error("give the account as ?ak=KEY&sk=SECRET, percent-encoded, at the end of the URL")]
    Credentials,
    #[error(
        "the URL has a path or parameter that means nothing here; only ak and sk may follow the port"
    )]
    Suffix,
    #[error(
        "udp:// and serial:// take smaller messages; list only udp:// or serial:// URLs, or none"
    )]
    Mixed,
    #[error("the URL must be that of the broker's HTTP port, as in http://localhost:8602")]
    NotHttp,
    #[error("write a serial port with its whole path, as in serial:///dev/ttyUSB0?baud=115200")]
    Serial,
}
