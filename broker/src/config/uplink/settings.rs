//! One uplink's settings, and the mapping between its local and remote topics.

#[cfg(feature = "uplink")]
use std::borrow::Cow;
use std::fmt;
use std::path::PathBuf;

use motemq_client::{Scheme, Url};
#[cfg(feature = "uplink")]
use motemq_wire::topic::matches;

use super::Authority;
use crate::access::Secret;
use crate::engine::WhenFull;

/// `docs/settings.md` gives the reason for each default.
#[derive(Clone, Debug)]
pub struct UplinkSettings {
    pub name: String,
    pub upstream: Upstream,
    /// Filters, to which each end adds its prefix.
    pub outward: Vec<String>,
    pub inward: Vec<String>,
    /// Empty, or ending in a slash.
    pub local_prefix: String,
    pub remote_prefix: String,

    pub client_id: Option<String>,
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub ca: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub alpn: Option<String>,
    pub proxy: Option<Authority>,

    /// The topic upstream, below the prefix, whose retained value says whether the uplink is up.
    pub state_topic: Option<String>,
    pub state_online: String,
    pub state_offline: String,

    /// Bytes a second.
    pub rate: Option<u64>,
    /// Messages a second.
    pub message_rate: Option<u64>,
    pub quota: Option<u64>,
    pub when_full: WhenFull,
    pub window: u16,
    pub keep_alive_s: u16,
    /// Whether to speak only MQTT 5, or only 3.1.1.
    pub mqtt5: Option<bool>,
}

/// Where an uplink leads. It holds no credentials.
#[derive(Clone, Debug)]
pub enum Upstream {
    #[cfg(feature = "mqtt")]
    Mqtt {
        host: String,
        port: u16,
        secure: bool,
        /// A WebSocket's path, with a query that may hold a token.
        path: Option<Secret>,
    },
    Native(Url),
}

impl Upstream {
    pub fn is_tcp(&self) -> bool {
        match self {
            Self::Native(url) if url.scheme() == Scheme::Udp => false,
            #[cfg(feature = "quic")]
            Self::Native(url) if url.scheme() == Scheme::Quic => false,
            _ => true,
        }
    }

    /// The host and the port.
    #[cfg(feature = "uplink")]
    pub fn address(&self) -> (&str, u16) {
        match self {
            #[cfg(feature = "mqtt")]
            Self::Mqtt { host, port, .. } => (host, *port),
            Self::Native(url) => (url.host(), url.port()),
        }
    }

    /// The URL and the subprotocol of its WebSocket, if it has one.
    #[cfg(feature = "uplink")]
    pub fn websocket(&self) -> Option<(String, &'static str)> {
        match self {
            #[cfg(feature = "mqtt")]
            Self::Mqtt { host, port, secure, path } => {
                let scheme = if *secure { "wss" } else { "ws" };
                let address = crate::config::Address { host: Some(host.clone()), port: *port };
                Some((format!("{scheme}://{address}{}", path.as_ref()?.expose()), "mqtt"))
            }
            Self::Native(url) => Some(url.to_string())
                .filter(|url| url.starts_with("ws"))
                .map(|url| (url, motemq_wire::SUBPROTOCOL)),
        }
    }
}

impl UplinkSettings {
    pub fn new(name: String, upstream: Upstream) -> Self {
        Self {
            name,
            upstream,
            outward: vec!["#".into()],
            inward: Vec::new(),
            local_prefix: String::new(),
            remote_prefix: String::new(),
            client_id: None,
            username: None,
            password: None,
            ca: None,
            certificate: None,
            key: None,
            alpn: None,
            proxy: None,
            state_topic: None,
            state_online: "online".into(),
            state_offline: "offline".into(),
            rate: None,
            message_rate: None,
            quota: None,
            when_full: WhenFull::DropOldest,
            window: 1024,
            keep_alive_s: 30,
            mqtt5: None,
        }
    }

    /// The filters of the uplink's local queue.
    #[cfg(feature = "uplink")]
    pub fn local_filters(&self) -> impl Iterator<Item = String> {
        self.outward.iter().map(|filter| format!("{}{filter}", self.local_prefix))
    }

    /// The filters that the uplink subscribes to upstream.
    #[cfg(feature = "uplink")]
    pub fn remote_filters(&self) -> impl Iterator<Item = String> {
        self.inward.iter().map(|filter| format!("{}{filter}", self.remote_prefix))
    }

    #[cfg(feature = "uplink")]
    pub fn remote_state_topic(&self) -> Option<String> {
        self.state_topic.as_ref().map(|topic| format!("{}{topic}", self.remote_prefix))
    }

    #[inline]
    #[cfg(feature = "uplink")]
    pub fn remote_topic<'a>(&self, topic: &'a str) -> Cow<'a, str> {
        rename(topic, &self.local_prefix, &self.remote_prefix)
    }

    /// `None` if no filter asks for the topic.
    #[cfg(feature = "uplink")]
    pub fn local_topic<'a>(&self, topic: &'a str) -> Option<Cow<'a, str>> {
        let prefix = &self.remote_prefix;
        let wanted = match topic.strip_prefix(prefix) {
            // Below a prefix, a wildcard matches a level that starts with `$` too.
            Some(rest) if prefix.is_empty() || !rest.starts_with('$') => {
                self.inward.iter().any(|filter| matches(filter, rest))
            }
            _ => self.remote_filters().any(|filter| matches(&filter, topic)),
        };
        wanted.then(|| rename(topic, prefix, &self.local_prefix))
    }

    pub fn has_password(&self) -> bool {
        self.password.is_some() || self.proxy.as_ref().is_some_and(|it| it.password.is_some())
    }

    pub fn is_secure(&self) -> bool {
        match &self.upstream {
            #[cfg(feature = "mqtt")]
            Upstream::Mqtt { secure, .. } => *secure,
            Upstream::Native(url) => {
                !matches!(url.scheme(), Scheme::Tcp | Scheme::WebSocket | Scheme::Udp)
            }
        }
    }

    /// Loads the TLS files. Each connection calls this, so that a renewed certificate needs no
    /// restart.
    #[cfg(feature = "tls")]
    pub fn tls(&self) -> Result<motemq_client::Tls, motemq_client::Error> {
        let mut tls = motemq_client::Tls::new();
        if let Some(ca) = &self.ca {
            tls = tls.ca_file(ca)?;
        }
        if let Some((certificate, key)) = self.certificate.as_ref().zip(self.key.as_ref()) {
            tls = tls.certificate_files(certificate, key)?;
        }
        Ok(tls)
    }
}

/// Swaps one prefix for another.
#[inline]
#[cfg(feature = "uplink")]
fn rename<'a>(topic: &'a str, old: &str, new: &str) -> Cow<'a, str> {
    match topic.strip_prefix(old) {
        _ if old == new => topic.into(),
        Some(rest) if !rest.is_empty() || !new.is_empty() => [new, rest].concat().into(),
        // `a/#` matches `a` too, which has nothing below the prefix.
        _ => new.strip_suffix('/').filter(|new| !new.is_empty()).unwrap_or(topic).to_owned().into(),
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            #[cfg(feature = "mqtt")]
            Self::Mqtt { host, port, secure, path } => {
                let address = crate::config::Address { host: Some(host.clone()), port: *port };
                let (tls, path) = (if *secure { "s" } else { "" }, path.as_ref());
                match path.and_then(|path| path.expose().split('?').next()) {
                    Some(path) => write!(f, "mqtt+ws{tls}://{address}{path}"),
                    None => write!(f, "mqtt{tls}://{address}"),
                }
            }
            Self::Native(url) => url.fmt(f),
        }
    }
}
