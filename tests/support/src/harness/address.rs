//! Addresses that stay free while their server restarts.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicU16, Ordering};

/// Ports on a loopback address that no other test uses. They are below the ephemeral range, since a
/// client bound to 0.0.0.0 could take an ephemeral port while the server is down.
pub fn free_addresses<const N: usize>() -> [SocketAddr; N] {
    static COUNT: AtomicU16 = AtomicU16::new(1);
    let [high, low] = COUNT.fetch_add(1, Ordering::Relaxed).to_be_bytes();
    let process = std::process::id();
    let host = Ipv4Addr::new(127, (process % 254) as u8 + 1, high, low);
    let first = 20_000 + (process / 254 % 100) as u16 * 10;
    std::array::from_fn(|index| (host, first + index as u16).into())
}

pub fn free_address() -> SocketAddr {
    free_addresses::<1>()[0]
}
