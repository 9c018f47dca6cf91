//! Counting failed logins, for each key from each address.
//!
//! A whole site may share an address, so one device with an old secret must not lock out the rest.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;

const MINUTE: u64 = 60_000;
/// Past this many, the pair that has failed least is forgotten.
const MAX_PAIRS: usize = 1024;

#[derive(Debug, Default)]
pub struct Failures {
    /// The key is a keyed hash of the address and the access key, so that an entry is small
    /// whatever a peer sends.
    pairs: BTreeMap<u64, Pair>,
    hasher: RandomState,
}

#[derive(Debug, Default)]
struct Pair {
    /// When the pair has its full number of tries again.
    refilled_at: u64,
    /// The hashes of its latest wrong secrets. Repeating one of them does not count as a new guess.
    tried: [u64; 4],
}

impl Failures {
    /// How long the pair must wait for its next try, if it has used up those of a minute.
    pub fn wait(&self, now: u64, source: IpAddr, key: &str, per_minute: u32) -> Option<u64> {
        let pair = self.pairs.get(&self.hasher.hash_one((source, key)))?;
        let next_at = (pair.refilled_at + interval(per_minute)).saturating_sub(MINUTE);
        (next_at > now).then(|| next_at - now)
    }

    pub fn note(&mut self, now: u64, source: IpAddr, key: &str, tried: &[u8], per_minute: u32) {
        let (id, tried) = (self.hasher.hash_one((source, key)), self.hasher.hash_one(tried));
        if self.pairs.len() == MAX_PAIRS && !self.pairs.contains_key(&id) {
            let least = self.pairs.iter().min_by_key(|(_, pair)| pair.refilled_at);
            least.map(|(&id, _)| id).and_then(|id| self.pairs.remove(&id));
        }
        let pair = self.pairs.entry(id).or_default();
        if !pair.tried.contains(&tried) {
            pair.tried.rotate_right(1);
            pair.tried[0] = tried;
            pair.refilled_at = pair.refilled_at.max(now) + interval(per_minute);
        }
    }
}

fn interval(per_minute: u32) -> u64 {
    MINUTE / u64::from(per_minute)
}
