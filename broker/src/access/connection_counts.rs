//! Counting connections against their limits.

use std::collections::BTreeMap;
use std::net::IpAddr;

use motemq_wire::Code;

use super::Limits;
use crate::engine::Refusal;

/// How many connections over a limit are kept open at a time, to be told why they are rejected. Any
/// more are closed at once.
const MAX_REJECTED: usize = 256;

#[derive(Debug, Default)]
pub struct ConnectionCounts {
    total: Count,
    by_source: BTreeMap<IpAddr, Count>,
    rejected: usize,
}

#[derive(Clone, Copy, Debug, Default)]
struct Count {
    connections: u32,
    handshakes: u32,
}

/// How one connection is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CountedAs {
    Handshake,
    Established,
    Rejected(ExceededLimit),
    Uncounted(ExceededLimit),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExceededLimit {
    Connections,
    FromAddress,
    Handshakes,
    Http,
}

impl ConnectionCounts {
    pub fn enter(&mut self, source: IpAddr, limits: &Limits) -> CountedAs {
        let own = self.by_source.get(&source).copied().unwrap_or_default();
        // The last quarter of the handshakes is for addresses that have none under way, so that one
        // address cannot keep out the rest.
        let reserved = if own.handshakes > 0 { limits.handshakes / 4 } else { 0 };
        let exceeded = if self.total.connections >= limits.connections {
            ExceededLimit::Connections
        } else if own.connections >= limits.connections_per_address {
            ExceededLimit::FromAddress
        } else if self.total.handshakes >= limits.handshakes - reserved {
            ExceededLimit::Handshakes
        } else {
            self.count(source, 1, 1);
            return CountedAs::Handshake;
        };
        self.reject(exceeded)
    }

    pub fn reject(&mut self, exceeded: ExceededLimit) -> CountedAs {
        if self.rejected == MAX_REJECTED {
            return CountedAs::Uncounted(exceeded);
        }
        self.rejected += 1;
        CountedAs::Rejected(exceeded)
    }

    pub fn finish_handshake(&mut self, source: IpAddr) {
        self.count(source, 0, -1);
    }

    pub fn leave(&mut self, source: IpAddr, counted_as: CountedAs) {
        match counted_as {
            CountedAs::Handshake => self.count(source, -1, -1),
            CountedAs::Established => self.count(source, -1, 0),
            CountedAs::Rejected(_) => self.rejected -= 1,
            CountedAs::Uncounted(_) => {}
        }
    }

    fn count(&mut self, source: IpAddr, connections: i32, handshakes: i32) {
        for count in [&mut self.total, self.by_source.entry(source).or_default()] {
            count.connections = count.connections.saturating_add_signed(connections);
            count.handshakes = count.handshakes.saturating_add_signed(handshakes);
        }
        if self.by_source[&source].connections == 0 {
            self.by_source.remove(&source);
        }
    }
}

impl ExceededLimit {
    pub fn refusal(self, limits: &Limits) -> Refusal {
        let (what, key, most) = match self {
            Self::Connections => ("connections", "connections", limits.connections),
            Self::FromAddress => (
                "connections from this address",
                "connections_per_address",
                limits.connections_per_address,
            ),
            Self::Handshakes => ("connections have yet to log in", "handshakes", limits.handshakes),
            Self::Http => ("HTTP connections", "http_connections", limits.http_connections),
        };
        let why = format_args!("too many {what}; try again later, or raise limit.{key} ({most})");
        Refusal::new(Code::OVERLOADED, why)
    }
}
