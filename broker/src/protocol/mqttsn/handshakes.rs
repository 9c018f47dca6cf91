//! The CONNECTs that wait for their wills (section 6.2).

use std::collections::BTreeMap;
use std::net::SocketAddr;

use super::RETRY_INTERVAL;
use super::connection::Hello;
use crate::engine::{NEVER, Timers};

/// How long each step may take. It leaves a client the time to resend a packet twice.
const TIMEOUT: u64 = 3 * RETRY_INTERVAL + 5_000;

/// `limit.handshakes` bounds their number, and each counts against the memory budget.
#[derive(Debug, Default)]
pub struct Handshakes {
    /// Each has the time at which it is given up.
    by_address: BTreeMap<SocketAddr, (Box<Hello>, u64)>,
    timers: Timers<SocketAddr>,
}

impl Handshakes {
    pub fn contains(&self, address: SocketAddr) -> bool {
        self.by_address.contains_key(&address)
    }

    /// The address must have no handshake.
    pub fn insert(&mut self, hello: Hello, now: u64) {
        let (address, mut timer) = (hello.path.remote, NEVER);
        self.timers.arm(address, &mut timer, now + TIMEOUT);
        self.by_address.insert(address, (Box::new(hello), timer));
    }

    pub fn take(&mut self, address: SocketAddr) -> Option<Hello> {
        let (hello, mut timer) = self.by_address.remove(&address)?;
        self.timers.disarm(address, &mut timer);
        Some(*hello)
    }

    pub fn poll_expired(&mut self, now: u64) -> Option<Hello> {
        self.timers.pop_due(now).and_then(|address| self.take(address))
    }

    pub fn deadline(&self) -> u64 {
        self.timers.next()
    }
}
