//! Who may connect. Every protocol and transport asks here.

use std::cell::Cell;
use std::net::IpAddr;
use std::rc::Rc;

use motemq_wire::Code;

use crate::engine::{Quoted, Refusal};

/// The settings that decide.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    pub anonymous: Anonymous,
    /// Pages that may open a WebSocket although they are not local.
    pub origins: Vec<String>,
}

/// Who may connect without an account.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Anonymous {
    /// This machine and private networks, directly.
    #[default]
    Local,
    Everyone,
}

/// The rules in force, shared by all listeners.
#[derive(Debug, Default)]
pub struct Access {
    rules: Rules,
    stopping: Cell<bool>,
}

/// One peer's standing, which its protocol checks when the hello comes.
#[derive(Clone, Debug)]
pub struct Gate {
    access: Rc<Access>,
    address: IpAddr,
}

impl Access {
    pub fn new(rules: Rules) -> Rc<Self> {
        Rc::new(Self { rules, stopping: Cell::new(false) })
    }

    pub fn gate(self: &Rc<Self>, address: IpAddr) -> Gate {
        Gate { access: self.clone(), address }
    }

    /// Turns everyone away from now on.
    pub fn stop(&self) {
        self.stopping.set(true);
    }

    /// Checks what an HTTP request says of where it really comes from.
    pub fn check_request(&self, proxied: bool, origin: Option<&str>) -> Result<(), Refusal> {
        if proxied && self.rules.anonymous == Anonymous::Local {
            return Err(not_allowed("a request through a proxy may come from anywhere"));
        }
        let listed =
            |origin: &str| self.rules.origins.iter().any(|o| o.eq_ignore_ascii_case(origin));
        // Any site that a person on the network visits can have their browser connect.
        match origin.filter(|origin| !is_local_origin(origin) && !listed(origin)) {
            Some(origin) => Err(Refusal::new(
                Code::NOT_ALLOWED,
                format_args!(
                    "pages from {} may not connect; add that to access.origins",
                    Quoted(origin)
                ),
            )),
            None => Ok(()),
        }
    }
}

impl Gate {
    pub fn admit(&self) -> Result<(), Refusal> {
        if self.access.stopping.get() {
            return Err(Refusal::new(Code::SHUTTING_DOWN, "the broker is stopping"));
        }
        if self.access.rules.anonymous == Anonymous::Local && !is_local(self.address) {
            return Err(not_allowed(&format!("{} is not on a private network", self.address)));
        }
        Ok(())
    }
}

fn not_allowed(why: &str) -> Refusal {
    let cure = "set access.anonymous = \"everyone\" to let anyone in";
    Refusal::new(Code::NOT_ALLOWED, format_args!("{why}; {cure}"))
}

fn is_local(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(ip) => ip.is_loopback() || ip.is_private() || ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_loopback() || ip.is_unique_local() || ip.is_unicast_link_local(),
    }
}

/// Whether a page's host is one that nobody on the internet can serve from.
fn is_local_origin(origin: &str) -> bool {
    let Ok(uri) = origin.parse::<hyper::Uri>() else { return false };
    let Some(host) = uri.host().filter(|_| uri.scheme().is_some()) else { return false };
    if let Ok(address) = host.trim_matches(['[', ']']).parse() {
        return is_local(address);
    }
    let reserved = [".localhost", ".local", ".internal", ".home.arpa"];
    !host.contains('.') || reserved.iter().any(|suffix| host.ends_with(suffix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_local_addresses_are_anonymous_by_default() {
        let admits = |rules: &Rules, ip: &str| {
            Access::new(rules.clone()).gate(ip.parse().unwrap()).admit().is_ok()
        };
        let open = Rules { anonymous: Anonymous::Everyone, ..Rules::default() };
        for ip in [
            "127.0.0.1",
            "10.1.2.3",
            "172.31.0.1",
            "192.168.1.9",
            "::1",
            "fd00::1",
            "::ffff:10.0.0.1",
        ] {
            assert!(admits(&Rules::default(), ip), "{ip}");
        }
        for ip in ["192.0.2.1", "172.32.0.1", "2001:db8::1", "::ffff:192.0.2.1"] {
            assert!(!admits(&Rules::default(), ip), "{ip}");
            assert!(admits(&open, ip), "{ip}");
        }
    }

    #[test]
    fn origins() {
        for origin in [
            "http://localhost:3000",
            "http://pi",
            "https://pi.local",
            "http://[::1]:80",
            "http://192.168.1.2",
        ] {
            assert!(is_local_origin(origin), "{origin}");
        }
        for origin in [
            "null",
            "",
            "https://example.com",
            "http://localhost.example.com",
            "http://192.0.2.1",
            "http://[2001:db8::1]",
        ] {
            assert!(!is_local_origin(origin), "{origin}");
        }
    }
}
