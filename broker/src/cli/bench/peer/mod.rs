//! One connection to the broker, in any protocol. After it is connected, no call blocks.

mod mqtt;
mod native;
#[cfg(feature = "quic")]
mod quic;
mod socket;
mod stream;
#[cfg(feature = "tls")]
mod tls;
mod transport;
mod udp;

use std::os::fd::RawFd;

use self::mqtt::Mqtt;
use self::native::NativeStream;
use self::stream::StreamPeer;
use self::transport::Transport;
use self::udp::UdpPeer;
use super::counter::Counter;
use super::target::Scheme;
use super::{Plan, Result};

const KEEP_ALIVE_S: u16 = 60;
/// More than any protocol adds to one of our payloads, topic included.
const OVERHEAD_BYTES: usize = 96;
/// Enough for a handshake, or for a refusal with its reason.
const SMALL_BYTES: usize = 1024;
/// How much a busy connection reads at once.
const READ_BYTES: usize = 64 * 1024;

/// A client with its socket. `now` is in milliseconds from any fixed start.
pub trait Peer {
    fn descriptor(&self) -> RawFd;

    /// Whether the broker has accepted the connection, and done what the [`Role`] asks.
    fn is_ready(&self) -> bool;

    /// Buffers a publish, or returns false if there is no room.
    fn publish(&mut self, payload: &[u8]) -> Result<bool>;

    /// How many QoS 1 publishes await their confirm.
    fn unconfirmed(&self) -> usize;

    /// Reads once, counts and acks the messages, and says whether more input may be waiting.
    fn receive(&mut self, now: u64, counter: &mut Counter) -> Result<bool>;

    /// Writes as much as the socket takes.
    fn flush(&mut self, now: u64) -> Result<()>;

    /// Pings, if that is due.
    fn handle_timeout(&mut self, now: u64) -> Result<()>;

    /// Buffers a goodbye.
    fn leave(&mut self) -> Result<()>;

    /// Whether the broker has acted on the goodbye.
    fn has_left(&self) -> bool;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Publisher,
    /// Subscribes to the run's topics.
    Consumer,
    /// Only connects.
    Idler,
    /// Deletes the durable queue of the consumer with the same number.
    Remover,
}

/// Connects the peer with this `number` among those of its role, and buffers its handshake.
pub fn connect(plan: &Plan, role: Role, number: usize, now: u64) -> Result<Box<dyn Peer>> {
    let peer_config = PeerConfig { plan, role, number };
    let native = || NativeStream::new(&peer_config, now);
    Ok(match plan.target.scheme {
        Scheme::Tcp | Scheme::Quic => {
            Box::new(StreamPeer::new(Transport::plain(plan)?, native()?, &peer_config))
        }
        Scheme::WebSocket => {
            Box::new(StreamPeer::new(Transport::websocket(&peer_config)?, native()?, &peer_config))
        }
        Scheme::Udp => Box::new(UdpPeer::new(&peer_config, now)?),
        Scheme::Mqtt => Box::new(StreamPeer::new(
            Transport::plain(plan)?,
            Mqtt::new(&peer_config),
            &peer_config,
        )),
    })
}

/// One peer's name and buffer sizes, which are the same for every protocol.
struct PeerConfig<'p> {
    plan: &'p Plan,
    role: Role,
    number: usize,
}

impl PeerConfig<'_> {
    fn name(&self) -> String {
        let letter = match self.role {
            Role::Publisher => 'p',
            Role::Consumer | Role::Remover => 'c',
            Role::Idler => 'i',
        };
        format!("{}{letter}{}", self.plan.name, self.number)
    }

    fn topics(&self) -> Vec<String> {
        if self.role == Role::Publisher { self.plan.topics(self.number) } else { Vec::new() }
    }

    /// The largest frame or packet to expect.
    fn max_frame(&self) -> usize {
        SMALL_BYTES + if self.role == Role::Consumer { self.plan.size } else { 0 }
    }

    fn read_bytes(&self) -> usize {
        match self.role {
            Role::Publisher | Role::Consumer => READ_BYTES,
            Role::Idler | Role::Remover => SMALL_BYTES,
        }
    }

    /// Room for a window of publishes or acks, and as much again for finished ones not yet removed.
    fn output_bytes(&self) -> usize {
        const ACK_BYTES: usize = 12;
        let window = match self.role {
            Role::Publisher => self.plan.share() * (self.plan.size + OVERHEAD_BYTES),
            Role::Consumer => self.plan.window * ACK_BYTES,
            Role::Idler | Role::Remover => 0,
        };
        SMALL_BYTES + 2 * window
    }
}

/// What a publisher has for each of its topics, which it takes in turn.
struct InTurn<T> {
    items: Vec<T>,
    last: usize,
}

impl<T> InTurn<T> {
    fn new(items: Vec<T>) -> Self {
        Self { last: items.len(), items }
    }

    #[inline]
    fn next(&mut self) -> &T {
        self.last = if self.last + 1 < self.items.len() { self.last + 1 } else { 0 };
        &self.items[self.last]
    }
}
