//! The part of a URL that names a server and a login there.

use super::short;
use crate::access::Secret;
use crate::config::Address;

/// `USER:PASSWORD@HOST:PORT`, of which only the host must be given.
#[derive(Clone, Debug)]
pub struct Authority {
    pub host: String,
    pub port: u16,
    pub username: Option<String>,
    pub password: Option<Secret>,
}

impl Authority {
    /// `usage` is the error for a bad address. No error repeats the text, which may hold a password.
    pub(super) fn parse(text: &str, default_port: u16, usage: &str) -> Result<Self, String> {
        let (login, address) = text.rsplit_once('@').unwrap_or(("", text));
        let Ok(Address { host: Some(host), port: port @ 1.. }) =
            Address::parse(address, default_port)
        else {
            return Err(usage.into());
        };
        let decode = |text: &str| {
            let decoded = percent_encoding::percent_decode_str(text).decode_utf8();
            let decoded =
                decoded.map_err(|_| "the URL's %-escapes are not UTF-8; write % as %25")?;
            Ok::<_, String>((!text.is_empty()).then_some(short(&decoded, 65_535)?.to_owned()))
        };
        let (username, password) = login.split_once(':').unwrap_or((login, ""));
        let password = decode(password)?.as_deref().map(Secret::new);
        Ok(Self { host, port, username: decode(username)?, password })
    }

    pub(super) fn of_proxy(url: &str) -> Result<Self, String> {
        let usage = "write the proxy as http://HOST:PORT or http://USER:PASSWORD@HOST:PORT";
        let proxy = Self::parse(url.strip_prefix("http://").ok_or(usage)?, 80, usage)?;
        match (&proxy.username, &proxy.password) {
            (None, Some(_)) => Err("it has a password and no user; add that".into()),
            _ => Ok(proxy),
        }
    }
}

/// Shows the host and the port, without the login.
impl std::fmt::Display for Authority {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Address { host: Some(self.host.clone()), port: self.port }.fmt(f)
    }
}
