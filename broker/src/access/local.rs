//! Tells local addresses and origins from those on the internet.

use std::net::IpAddr;

pub fn is_local(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(ip) => ip.is_loopback() || ip.is_private() || ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_loopback() || ip.is_unique_local() || ip.is_unicast_link_local(),
    }
}

/// Whether a browser could send this `Origin` for a site on the internet. Programs send all sorts of
/// things there, such as `file://` or a bare host name, and no site can make a browser do that.
pub fn is_foreign_origin(origin: &str) -> bool {
    let origin = origin.to_ascii_lowercase();
    match origin.split_once("://") {
        // Any site can open a sandboxed frame, whose origin is `null`.
        None => origin == "null",
        Some(("http" | "https" | "ftp", host)) => !host.is_empty() && !is_local_origin(&origin),
        // Some browsers load pages from these networks, whose names have no dots.
        Some((scheme, _)) => ["ipfs", "ipns"].contains(&scheme),
    }
}

/// An origin without the path that some programs add to it.
pub fn site_of(origin: &str) -> &str {
    let host_at = origin.find("://").map_or(0, |at| at + "://".len());
    origin[host_at..].find('/').map_or(origin, |len| &origin[..host_at + len])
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
            "",
            "file://",
            "example.com",
            "ws://example.com",
            "tauri://app.example",
        ] {
            assert!(!is_foreign_origin(origin), "{origin}");
        }
        for origin in [
            "null",
            "HTTP://EXAMPLE.COM",
            "http://a{b.example.com",
            "ipfs://bafybeigdyrzt",
            "https://example.com",
            "http://localhost.example.com",
            "http://192.0.2.1",
            "http://[2001:db8::1]",
        ] {
            assert!(is_foreign_origin(origin), "{origin}");
        }
    }
}
