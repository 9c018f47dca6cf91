//! Clients that are brokers themselves: either end of an uplink.
//!
//! A peer broker differs from other clients in that its deliveries keep their order: they never time
//! out, and a lost connection is no failed attempt. Any build can be an upstream, so only the
//! uplink's own end needs the feature `uplink`.

mod stamp;
mod uplinks;

use std::collections::BTreeMap;

use crate::engine::journal::Journal;
use crate::engine::journal::record::{Record, Run};
use crate::engine::model::{ClientId, Refusal};
#[cfg(feature = "uplink")]
pub use stamp::Stamp;
pub use stamp::{Arrival, MAX_STAMP};
pub use uplinks::{OUTBOX, UplinkStatus};

/// A message from before this many restarts can be forwarded twice, if a crash is among them.
const MAX_RUNS: usize = 256;

#[derive(Debug, Default)]
pub struct Federation {
    /// The broker's runs, by their first sequence numbers. None is stored until a peer needs one.
    runs: BTreeMap<u64, Run>,
    /// The present run, until it is among those.
    unrecorded: Option<(u64, Run)>,
    peers: BTreeMap<ClientId, Peer>,
    uplinks: Vec<UplinkStatus>,
}

#[derive(Debug)]
struct Peer {
    /// Present for an uplink of this broker. Otherwise this broker is the upstream.
    uplink: Option<Uplink>,
    /// Why a publish could not be taken yet. Later ones are refused too, which keeps their order.
    blocked: Option<Refusal>,
    /// Caches the peer's latest stream, and the epoch that it has within the peer's account.
    stream: (u64, u64),
    /// The same for the run of its latest origin.
    run: (u64, u64),
}

#[derive(Clone, Copy, Debug)]
struct Uplink {
    /// Tells this uplink from the broker's others.
    salt: u64,
    /// Whether the upstream is a MoteMQ, which understands stamps.
    stamps: bool,
}

impl Federation {
    /// Names this run, with random numbers. Call it before anything is published.
    pub fn begin_run(&mut self, run: Run, journal: &mut Journal) {
        self.unrecorded = Some((journal.last_seq() + 1, run));
        if !self.runs.is_empty() {
            self.record_run(journal);
        }
    }

    pub fn restore_run(&mut self, first: u64, run: Run) {
        self.runs.insert(first, run);
        // The very first run stays, since the broker's name upstream comes from it.
        if let Some(&second) = self.runs.keys().nth(1).filter(|_| self.runs.len() > MAX_RUNS) {
            self.runs.remove(&second);
        }
    }

    pub fn records(&self) -> impl Iterator<Item = Record<'static>> {
        self.runs.iter().map(|(&first, &run)| Record::Run { first, run })
    }

    /// This stays the same for as long as the data folder does.
    pub fn first_run(&self) -> Run {
        self.runs.values().next().copied().unwrap_or_default()
    }

    /// Adds a peer that has this broker as its upstream.
    pub fn add_peer(&mut self, id: ClientId, journal: &mut Journal) {
        self.record_run(journal);
        self.peers.insert(id, Peer { uplink: None, blocked: None, stream: (0, 0), run: (0, 0) });
    }

    pub fn release(&mut self, id: ClientId) {
        self.peers.remove(&id);
    }

    /// Blocks a peer whose publish was refused for a reason that will pass.
    pub fn handle_refusal(&mut self, id: ClientId, refusal: &Refusal) {
        if let Some(peer) = self.peers.get_mut(&id).filter(|_| Refusal::is_temporary(refusal.code))
        {
            peer.blocked.get_or_insert_with(|| refusal.clone());
        }
    }

    fn record_run(&mut self, journal: &mut Journal) {
        if let Some((first, run)) = self.unrecorded.take() {
            self.restore_run(first, run);
            journal.write(&Record::Run { first, run });
        }
    }

    fn run_of(&self, seq: u64) -> Run {
        self.runs.range(..=seq).next_back().map_or_else(|| self.first_run(), |(_, &run)| run)
    }
}
