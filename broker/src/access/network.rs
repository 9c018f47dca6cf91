//! A range of IP addresses, written like `10.0.0.0/8`.

use std::net::IpAddr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Network {
    address: IpAddr,
    /// How many of the last bits may differ.
    host_bits: u32,
}

impl Network {
    /// Also takes a single address.
    pub fn parse(text: &str) -> Option<Self> {
        let (address, prefix) = text.split_once('/').map_or((text, None), |it| (it.0, Some(it.1)));
        let address: IpAddr = address.parse().ok()?;
        let bits: u32 = if address.is_ipv4() { 32 } else { 128 };
        let prefix = prefix.map_or(Some(bits), |prefix| prefix.parse().ok())?;
        Some(Self { address: address.to_canonical(), host_bits: bits.checked_sub(prefix)? })
    }

    pub fn any_has(networks: &[Self], address: IpAddr) -> bool {
        networks.iter().any(|network| {
            let differing = match (network.address, address.to_canonical()) {
                (IpAddr::V4(one), IpAddr::V4(other)) => (one.to_bits() ^ other.to_bits()).into(),
                (IpAddr::V6(one), IpAddr::V6(other)) => one.to_bits() ^ other.to_bits(),
                _ => return false,
            };
            differing.unbounded_shr(network.host_bits) == 0
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_network_has_the_addresses_with_its_prefix() {
        for (network, inside, outside) in [
            ("10.0.0.0/8", "::ffff:10.255.0.1", "11.0.0.0"),
            ("127.0.0.1", "127.0.0.1", "127.0.0.2"),
            ("0.0.0.0/0", "192.0.2.1", "::1"),
            ("::/0", "2001:db8::1", "192.0.2.1"),
            ("fd00::/8", "fdff::1", "fc00::1"),
        ] {
            let has = |ip: &str| {
                Network::any_has(&[Network::parse(network).unwrap()], ip.parse().unwrap())
            };
            assert!(has(inside) && !has(outside), "{network}");
        }
        for bad in ["", "proxy", "10.0.0.0/33", "10.0.0.0/", "10.0.0/8", "::/129"] {
            assert_eq!(Network::parse(bad), None, "{bad}");
        }
    }
}
