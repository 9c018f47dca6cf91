//! Counting connections against their limits.

use std::collections::BTreeMap;
use std::net::IpAddr;

use motemq_wire::Code;

use super::Limits;
use crate::engine::Refusal;

/// So many connections past a limit are kept at a time, to be told why. The rest are just closed.
const MAX_TURNED_AWAY: usize = 256;

#[derive(Debug, Default)]
pub struct Census {
    total: Count,
    by_source: BTreeMap<IpAddr, Count>,
    turned_away: usize,
}

#[derive(Clone, Copy, Debug, Default)]
struct Count {
    connections: u32,
    handshakes: u32,
}

/// How one connection is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Handshake,
    Greeted,
    TurnedAway(Excess),
    Uncounted(Excess),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Excess {
    Connections,
    FromAddress,
    Handshakes,
    Http,
}

impl Census {
    pub fn enter(&mut self, source: IpAddr, limits: &Limits) -> Place {
        let own = self.by_source.get(&source).copied().unwrap_or_default();
        // The last quarter is for newcomers, so that one address cannot keep out the rest.
        let reserved = if own.handshakes > 0 { limits.handshakes / 4 } else { 0 };
        let excess = if self.total.connections >= limits.connections {
            Excess::Connections
        } else if own.connections >= limits.connections_per_address {
            Excess::FromAddress
        } else if self.total.handshakes >= limits.handshakes - reserved {
            Excess::Handshakes
        } else {
            self.count(source, 1, 1);
            return Place::Handshake;
        };
        self.turn_away(excess)
    }

    pub fn turn_away(&mut self, excess: Excess) -> Place {
        if self.turned_away == MAX_TURNED_AWAY {
            return Place::Uncounted(excess);
        }
        self.turned_away += 1;
        Place::TurnedAway(excess)
    }

    pub fn greet(&mut self, source: IpAddr) {
        self.count(source, 0, -1);
    }

    pub fn leave(&mut self, source: IpAddr, place: Place) {
        match place {
            Place::Handshake => self.count(source, -1, -1),
            Place::Greeted => self.count(source, -1, 0),
            Place::TurnedAway(_) => self.turned_away -= 1,
            Place::Uncounted(_) => {}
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

impl Excess {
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
