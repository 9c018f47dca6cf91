//! Reading one value, wherever it came from. Each error says what to write instead.

use std::fmt;
use std::net::Ipv6Addr;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytesize::ByteSize;
use motemq_wire::DEFAULT_PORT;

use crate::engine::Quoted;

/// A value as it was written. A number in a file is its digits, as it would be in the environment.
#[derive(Clone, Debug)]
pub enum Value {
    Text(String),
    List(Vec<Value>),
}

impl Value {
    pub fn text(&self) -> Result<&str, String> {
        match self {
            Self::Text(text) if text.trim().is_empty() => {
                Err("it is empty; give a value, or leave it out".into())
            }
            Self::Text(text) => Ok(text.trim()),
            Self::List(_) => Err("it is a list; give one value, without [ ]".into()),
        }
    }

    /// The items of a list, or of text with commas.
    pub fn list<T>(&self, read: impl Fn(&Self) -> Result<T, String>) -> Result<Vec<T>, String> {
        match self {
            Self::List(items) => items.iter().map(read).collect(),
            Self::Text(text) => {
                let items = text.split(',').filter(|item| !item.trim().is_empty());
                items.map(|item| read(&Self::Text(item.into()))).collect()
            }
        }
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, String> {
        let text = self.text()?;
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        chosen.map(|&(_, value)| value).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
            format!("{} is not a choice; use {}", Quoted(text), names.join(" or "))
        })
    }

    pub fn number(&self, range: RangeInclusive<u64>) -> Result<u64, String> {
        self.within(
            range,
            "whole number",
            "5",
            |text| text.parse().ok(),
            |number| number.to_string(),
        )
    }

    /// In bytes.
    pub fn size(&self, range: RangeInclusive<u64>) -> Result<u64, String> {
        let read = |text: &str| text.parse::<ByteSize>().ok().map(|size| size.0);
        self.within(range, "size", "\"64MiB\"", read, |bytes| ByteSize(bytes).to_string())
    }

    /// In milliseconds.
    pub fn duration(&self, range: RangeInclusive<u64>) -> Result<u64, String> {
        let read = |text: &str| humantime::parse_duration(text).ok()?.as_millis().try_into().ok();
        let show = |millis| humantime::format_duration(Duration::from_millis(millis)).to_string();
        self.within(range, "time", "\"30s\" or \"2h\", with its unit", read, show)
    }

    fn within(
        &self,
        range: RangeInclusive<u64>,
        what: &str,
        example: &str,
        read: fn(&str) -> Option<u64>,
        show: fn(u64) -> String,
    ) -> Result<u64, String> {
        let text = self.text()?;
        match read(text) {
            None => Err(format!("{} is not a {what}; write one like {example}", Quoted(text))),
            Some(value) if value < *range.start() => Err(format!(
                "{} is too little; use at least {}",
                Quoted(text),
                show(*range.start())
            )),
            Some(value) if value > *range.end() => {
                Err(format!("{} is too much; use at most {}", Quoted(text), show(*range.end())))
            }
            Some(value) => Ok(value),
        }
    }
}

/// A listener for messages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Listen {
    Tcp(Address),
    Udp(Address),
}

/// Where to listen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// `None` for every address that the machine has.
    pub host: Option<String>,
    pub port: u16,
}

impl Listen {
    pub fn scheme(&self) -> &'static str {
        match self {
            Self::Tcp(_) => "tcp",
            Self::Udp(_) => "udp",
        }
    }

    pub fn address(&self) -> &Address {
        let (Self::Tcp(address) | Self::Udp(address)) = self;
        address
    }

    /// The lowest is the one to recommend.
    pub fn rank(&self) -> u8 {
        matches!(self, Self::Udp(_)).into()
    }

    pub fn parse(url: &str) -> Result<Self, String> {
        let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
        let address = || Address::parse(rest, DEFAULT_PORT);
        match scheme.to_ascii_lowercase().as_str() {
            // Every TCP listener takes WebSocket too.
            "tcp" | "ws" => address().map(Self::Tcp),
            "udp" => address().map(Self::Udp),
            "tls" | "wss" | "quic" => {
                Err(format!("this build has no {scheme}://; use tcp://, ws:// or udp://"))
            }
            _ => {
                Err("start each URL with tcp://, ws:// or udp://, as in tcp://0.0.0.0:18602".into())
            }
        }
    }
}

impl Address {
    pub fn everywhere(port: u16) -> Self {
        Self { host: None, port }
    }

    /// The same, with this machine's name in place of every address.
    pub fn reachable(self) -> Self {
        let host = self.host.filter(|host| host != "0.0.0.0" && host != "::");
        let own = || rustix::system::uname().nodename().to_string_lossy().into();
        Self { host: Some(host.unwrap_or_else(own)), ..self }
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
