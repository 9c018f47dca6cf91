//! The requests that each device was refused, by cause. They are in memory only.

use std::collections::BTreeMap;

use super::client_log::Ending;
use crate::engine::model::{Charge, Meter, Refusal};

const MAX_ENTRIES: usize = 500;
/// The most that an entry takes, with its reason and its node in the map.
const ENTRY_COST: usize = 384;
/// A flood of refusals copies its reason no more often than this.
const REASON_INTERVAL: u64 = 1_000;

/// When this is full, a new entry replaces the one that has been quiet for longest. Those of nameless
/// clients go first, since each of their connections makes new ones.
#[derive(Debug)]
pub struct Refusals {
    /// By device and cause.
    all: BTreeMap<(u64, &'static str), Refused>,
    capacity: usize,
    charge: Charge,
}

#[derive(Debug)]
pub struct Refused {
    pub count: u64,
    pub latest: Ending,
    is_named: bool,
}

impl Refusals {
    pub(super) fn new(meter: &Meter) -> Self {
        Self { all: BTreeMap::new(), capacity: 0, charge: meter.charge(0) }
    }

    pub(super) fn enable(&mut self, max_bytes: usize) {
        self.capacity = MAX_ENTRIES.min(max_bytes / ENTRY_COST);
    }

    pub fn note(&mut self, device: u64, is_named: bool, refusal: &Refusal, now: u64) {
        let code = refusal.code.name();
        let latest = || Ending::new(now, code, &refusal.reason);
        if let Some(refused) = self.all.get_mut(&(device, code)) {
            refused.count += 1;
            if now >= refused.latest.at + REASON_INTERVAL {
                refused.latest = latest();
            }
        } else if self.capacity > 0 {
            if self.all.len() == self.capacity {
                let quietest = self.all.iter().min_by_key(|(_, it)| (it.is_named, it.latest.at));
                quietest.map(|(&key, _)| key).and_then(|key| self.all.remove(&key));
            }
            self.all.insert((device, code), Refused { count: 1, latest: latest(), is_named });
            self.charge.set(self.all.len() * ENTRY_COST);
        }
    }

    pub(super) fn of(&self, device: u64) -> impl Iterator<Item = &Refused> {
        self.all.range((device, "")..).take_while(move |(key, _)| key.0 == device).map(|it| it.1)
    }
}
