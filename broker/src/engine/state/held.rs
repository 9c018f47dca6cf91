//! A queue's messages that were handed out and came back: retries and dead letters.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeBounds;
use std::rc::Rc;

use crate::engine::model::{Charge, Message, Meter};
use crate::engine::record::Taken;

/// Held messages by sequence number.
#[derive(Debug)]
pub struct Held {
    holds: BTreeMap<u64, Hold>,
    /// Due time and sequence number of all but the dead letters.
    by_due: BTreeSet<(u64, u64)>,
    /// Those that the journal has yet to hear about; `None` for a queue that isn't stored.
    changed: Option<BTreeSet<u64>>,
    bytes: u64,
    charge: Charge,
}

#[derive(Debug)]
pub struct Hold {
    pub size: u32,
    pub failures: u32,
    /// When it is tried again. `None` makes it a dead letter.
    pub due: Option<u64>,
    /// `None` while only the journal has it.
    pub body: Option<Rc<Message>>,
}

impl Hold {
    pub fn new(taken: Taken, due: Option<u64>, body: Option<Rc<Message>>) -> Self {
        Self { size: taken.size, failures: taken.failures, due, body }
    }

    pub fn taken(&self, seq: u64) -> Taken {
        Taken { seq, size: self.size, failures: self.failures }
    }
}

impl Held {
    /// An entry in both trees, whose nodes are about half full.
    const HOLD_COST: usize = 112;

    pub fn new(stored: bool, meter: &Meter) -> Self {
        Self {
            holds: BTreeMap::new(),
            by_due: BTreeSet::new(),
            changed: stored.then(BTreeSet::new),
            bytes: 0,
            charge: meter.charge(0),
        }
    }

    pub fn len(&self) -> usize {
        self.holds.len()
    }

    pub fn dead_letters(&self) -> usize {
        self.holds.len() - self.by_due.len()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn get(&self, seq: u64) -> Option<&Hold> {
        self.holds.get(&seq)
    }

    pub fn range(&self, seqs: impl RangeBounds<u64>) -> impl Iterator<Item = (u64, &Hold)> {
        self.holds.range(seqs).map(|(&seq, hold)| (seq, hold))
    }

    /// The retries that are due, in the order in which they go out.
    pub fn due(&self, now: u64) -> impl Iterator<Item = (u64, &Hold)> {
        let due = self.by_due.iter().take_while(move |(due, _)| *due <= now);
        due.map(|(_, seq)| (*seq, &self.holds[seq]))
    }

    /// When the next retry comes due, of those that aren't yet.
    pub fn next_due(&self, now: u64) -> Option<u64> {
        self.by_due.range((now + 1, 0)..).next().map(|&(due, _)| due)
    }

    pub fn insert(&mut self, seq: u64, hold: Hold) {
        self.remove(seq);
        self.by_due.extend(hold.due.map(|due| (due, seq)));
        self.bytes += u64::from(hold.size);
        self.charge.add(Self::HOLD_COST);
        self.holds.insert(seq, hold);
    }

    pub fn remove(&mut self, seq: u64) -> Option<Hold> {
        if let Some(changed) = &mut self.changed {
            changed.insert(seq);
        }
        let hold = self.holds.remove(&seq)?;
        if let Some(due) = hold.due {
            self.by_due.remove(&(due, seq));
        }
        self.bytes -= u64::from(hold.size);
        self.charge.remove(Self::HOLD_COST);
        Some(hold)
    }

    /// Applies what the journal says, which is therefore no news to it.
    pub fn restore(&mut self, seq: u64, hold: Option<Hold>) {
        let changed = self.changed.take();
        match hold {
            Some(hold) => self.insert(seq, hold),
            None => drop(self.remove(seq)),
        }
        self.changed = changed;
    }

    pub fn load(&mut self, message: Rc<Message>) {
        if let Some(hold) = self.holds.get_mut(&message.seq) {
            hold.body = Some(message);
        }
    }

    pub fn unload(&mut self) {
        self.holds.values_mut().for_each(|hold| hold.body = None);
    }

    pub fn unsaved(&self) -> usize {
        self.changed.as_ref().map_or(0, BTreeSet::len)
    }

    /// Takes up to `limit` changed messages that are still held.
    pub fn take_inserted(&mut self, limit: usize) -> Vec<u64> {
        let Some(changed) = &mut self.changed else { return Vec::new() };
        changed.extract_if(.., |seq| self.holds.contains_key(seq)).take(limit).collect()
    }

    /// Takes the rest of the changed messages, which are gone.
    pub fn take_removed(&mut self) -> BTreeSet<u64> {
        self.changed.as_mut().map(std::mem::take).unwrap_or_default()
    }
}
