//! Finds the addresses of a host name.

use std::io;
use std::net::SocketAddr;

/// A host's addresses, in the order in which to try them.
pub async fn lookup(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    let system = async { tokio::net::lookup_host((host, port)).await.map(interleave) };
    #[cfg(feature = "mdns")]
    if let Some(name) = super::mdns::local_name(host) {
        return super::mdns::after(system, &name, port).await;
    }
    system.await
}

/// Orders a name's addresses so that IPv6 and IPv4 take turns, as RFC 8305 has it. Otherwise a
/// family that hangs could use up all the time.
pub fn interleave(addresses: impl Iterator<Item = SocketAddr>) -> Vec<SocketAddr> {
    let mut ordered = Vec::from_iter(addresses);
    for index in 1..ordered.len() {
        let is_ipv4 = ordered[index - 1].is_ipv4();
        if let Some(distance) = ordered[index..].iter().position(|it| it.is_ipv4() != is_ipv4) {
            ordered[index..=index + distance].rotate_right(1);
        }
    }
    ordered
}
