//! Announces the broker on the local IPv4 networks, by multicast DNS (RFC 6762).
//!
//! It has no timer while nobody asks, and learns of new addresses from the kernel.

mod records;

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use if_addrs::IfAddr;
use motemq_client::internals::mdns::{GROUP, GROUP_ADDRESS, MAX_PACKET};
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use simple_dns::Packet;
use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::UdpSocket;
use tokio::time::{Instant, sleep_until};

use crate::config::{Scheme, host_name};
use records::{Records, Service};

/// The least time between two announcements on a network, as the standard asks.
const INTERVAL: Duration = Duration::from_secs(1);
/// The least time between two answers to plain resolvers on a network. Further queries are dropped, so
/// that a forged sender's address cannot draw a flood.
const ANSWER_INTERVAL: Duration = Duration::from_millis(20);
/// Netlink's groups for changes to links and to IPv4 addresses.
const LINK_AND_ADDRESS_CHANGES: u32 = 0x1 | 0x10;

/// Starts to announce the listeners that other machines can reach. The broker works without that, so a
/// failure is only logged.
pub fn start(listeners: impl Iterator<Item = (Scheme, SocketAddr)>) {
    let services = records::services(listeners);
    if services.is_empty() {
        return;
    }
    match Responder::open(services) {
        Ok(responder) => drop(tokio::task::spawn_local(responder.run())),
        Err(error) => tracing::warn!(
            "cannot announce the broker by mDNS: {error}; free UDP port 5353, or set \
             server.announce = false"
        ),
    }
}

struct Responder {
    socket: UdpSocket,
    /// A netlink socket, which receives datagrams as a UDP socket does.
    changes: UdpSocket,
    services: Vec<Service>,
    networks: Vec<Network>,
}

/// One of this machine's addresses.
struct Network {
    address: Ipv4Addr,
    netmask: Ipv4Addr,
    records: Records,
    announcements_owed: u8,
    /// The earliest times for the next announcement and the next answer.
    announce_at: Instant,
    answer_at: Instant,
}

impl Responder {
    fn open(services: Vec<Service>) -> io::Result<Self> {
        let socket = Socket::new(Domain::IPV4, Type::DGRAM.nonblocking(), None)?;
        // Avahi may have the port too. Bound to the group, this socket takes none of its unicast
        // packets, and nothing that has crossed a router.
        socket.set_reuse_address(true)?;
        socket.set_reuse_port(true)?;
        socket.bind(&GROUP.into())?;
        socket.set_multicast_ttl_v4(255)?;
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let changes =
            rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, None)?;
        rustix::net::bind(&changes, &SocketAddrNetlink::new(0, LINK_AND_ADDRESS_CHANGES))?;
        let (socket, changes) =
            (UdpSocket::from_std(socket.into())?, UdpSocket::from_std(changes.into())?);
        Ok(Self { socket, changes, services, networks: Vec::new() })
    }

    async fn run(mut self) {
        let (mut input, mut ignored) = (vec![0; MAX_PACKET], [0]);
        self.find_networks();
        loop {
            let owed = self.networks.iter().filter(|it| it.announcements_owed > 0);
            let due = owed.map(|it| it.announce_at).min();
            tokio::select! {
                Ok((len, from)) = self.socket.recv_from(&mut input) => self.handle(&input[..len], from),
                // What has changed does not matter, since all addresses are listed again.
                _ = self.changes.recv(&mut ignored) => self.find_networks(),
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => self.announce(),
            }
            // A flood of queries must not hold up the messages.
            tokio::task::yield_now().await;
        }
    }

    /// Joins the group on every network that is up, and announces the broker on those that are new.
    fn find_networks(&mut self) {
        let (mut before, now) = (std::mem::take(&mut self.networks), Instant::now());
        for interface in if_addrs::get_if_addrs().unwrap_or_default() {
            let is_usable = interface.is_oper_up() && !interface.is_loopback();
            let (IfAddr::V4(own), true) = (interface.addr, is_usable) else { continue };
            let Some(records) = Records::new(&self.services, &host_name(), own.ip) else {
                continue;
            };
            // This fails for an interface that has joined already.
            let _ = self.socket.join_multicast_v4(GROUP_ADDRESS, own.ip);
            self.networks.push(match before.iter().position(|it| it.address == own.ip) {
                Some(index) => before.swap_remove(index),
                None => Network {
                    address: own.ip,
                    netmask: own.netmask,
                    records,
                    announcements_owed: 2,
                    announce_at: now,
                    answer_at: now,
                },
            });
        }
    }

    /// Answers a query, if it comes from one of the networks.
    fn handle(&mut self, bytes: &[u8], from: SocketAddr) {
        let (IpAddr::V4(asker), Ok(query)) = (from.ip(), Packet::parse(bytes)) else { return };
        let now = Instant::now();
        for network in &mut self.networks {
            let is_neighbour = asker & network.netmask == network.address & network.netmask;
            if !is_neighbour || !network.records.are_wanted(&query) {
                continue;
            }
            if from.port() != GROUP.port() {
                if now >= network.answer_at {
                    network.answer_at = now + ANSWER_INTERVAL;
                    let _ = SockRef::from(&self.socket)
                        .send_to(&network.records.answer(&query), &from.into());
                }
            } else if network.announcements_owed == 0 {
                // Other brokers answer the same query, so each waits a random time.
                let soon = now + Duration::from_millis(20 + getrandom::u64().unwrap_or(0) % 100);
                (network.announcements_owed, network.announce_at) =
                    (1, soon.max(network.announce_at));
            }
        }
    }

    fn announce(&mut self) {
        let now = Instant::now();
        for network in &mut self.networks {
            if network.announcements_owed > 0 && network.announce_at <= now {
                network.announcements_owed -= 1;
                network.announce_at = now + INTERVAL;
                multicast(&self.socket, network.address, &network.records.announcement());
            }
        }
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        for network in &self.networks {
            multicast(&self.socket, network.address, &network.records.goodbye());
        }
    }
}

/// A packet that cannot be sent counts as lost, since those who ask do so again.
fn multicast(socket: &UdpSocket, from: Ipv4Addr, packet: &[u8]) {
    let socket = SockRef::from(socket);
    let _ = socket.set_multicast_if_v4(&from).and_then(|()| socket.send_to(packet, &GROUP.into()));
}
