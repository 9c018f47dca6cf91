//! Tells local addresses and origins from those on the internet.

use std::net::IpAddr;

pub fn is_local(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(ip) => ip.is_loopback() || ip.is_private() || ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_loopback() || ip.is_unique_local() || ip.is_unicast_link_local(),
    }
}

/// Whether a page's host is one that nobody on the internet can serve from.
pub fn is_local_origin(origin: &str) -> bool {
    let Ok(uri) = origin.parse::<hyper::Uri>() else { return false };
    let Some(host) = uri.host().filter(|_| uri.scheme().is_some()) else { return false };
    if let Ok(address) = host.trim_matches(['[', ']']).parse() {
        return is_local(address);
    }
    let reserved = [".localhost", ".local", ".internal", ".home.arpa"];
    !host.contains('.') || reserved.iter().any(|suffix| host.ends_with(suffix))
}

/// The address that per-address limits count by. For IPv6 on the internet it is the /64, since one
/// host can use every address in that.
pub fn source(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(ip) if !is_local(address) => IpAddr::V6((ip.to_bits() >> 64 << 64).into()),
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
