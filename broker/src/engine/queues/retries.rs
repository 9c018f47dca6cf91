//! A queue's messages that were delivered and not acked. A dead letter is a retry that is never due.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeBounds;
use std::rc::Rc;

use crate::engine::journal::record::{QueueId, Record, Unacked};
use crate::engine::model::{Charge, Message, Meter};

#[derive(Debug)]
pub struct Retries {
    by_seq: BTreeMap<u64, Retry>,
    /// Due time and sequence number of all but the dead letters.
    by_due: BTreeSet<(u64, u64)>,
    /// The changes that the journal lacks. This is `None` for a queue that isn't stored.
    changed: Option<BTreeSet<u64>>,
    bytes: u64,
    charge: Charge,
}

#[derive(Debug)]
pub struct Retry {
    pub size: u32,
    pub failures: u32,
    /// When it is tried again. `None` makes it a dead letter.
    pub due: Option<u64>,
    /// `None` while only the journal has it.
    pub body: Option<Rc<Message>>,
}

impl Retry {
    pub fn new(unacked: Unacked, due: Option<u64>, body: Option<Rc<Message>>) -> Self {
        Self { size: unacked.size, failures: unacked.failures, due, body }
    }

    pub fn unacked(&self, seq: u64) -> Unacked {
        Unacked { seq, size: self.size, failures: self.failures }
    }

    pub fn record(&self, queue: QueueId, seq: u64) -> Record<'static> {
        Record::Retry { queue, unacked: self.unacked(seq), due: self.due }
    }
}

impl Retries {
    /// An entry in both trees, whose nodes are about half full.
    pub const ENTRY_COST: usize = 128;

    pub fn new(stored: bool, meter: &Meter) -> Self {
        Self {
            by_seq: BTreeMap::new(),
            by_due: BTreeSet::new(),
            changed: stored.then(BTreeSet::new),
            bytes: 0,
            charge: meter.charge(0),
        }
    }

    pub fn len(&self) -> usize {
        self.by_seq.len()
    }

    pub fn dead_letters(&self) -> usize {
        self.by_seq.len() - self.by_due.len()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The memory that they take, without their bodies.
    pub fn cost(&self) -> usize {
        self.charge.bytes()
    }

    pub fn get(&self, seq: u64) -> Option<&Retry> {
        self.by_seq.get(&seq)
    }

    pub fn range(&self, seqs: impl RangeBounds<u64>) -> impl Iterator<Item = (u64, &Retry)> {
        self.by_seq.range(seqs).map(|(&seq, retry)| (seq, retry))
    }

    pub fn first_seq(&self) -> Option<u64> {
        self.by_seq.keys().next().copied()
    }

    /// The retries that are due, in the order in which they go out.
    pub fn due(&self, now: u64) -> impl Iterator<Item = (u64, &Retry)> {
        let due = self.by_due.iter().take_while(move |(due, _)| *due <= now);
        due.map(|(_, seq)| (*seq, &self.by_seq[seq]))
    }

    /// When the next retry comes due, of those that aren't yet.
    pub fn next_due(&self, now: u64) -> Option<u64> {
        self.by_due.range((now + 1, 0)..).next().map(|&(due, _)| due)
    }

    pub fn insert(&mut self, seq: u64, retry: Retry) {
        self.remove(seq);
        self.by_due.extend(retry.due.map(|due| (due, seq)));
        self.bytes += u64::from(retry.size);
        self.charge.add(Self::ENTRY_COST);
        self.by_seq.insert(seq, retry);
    }

    pub fn remove(&mut self, seq: u64) -> Option<Retry> {
        if let Some(changed) = &mut self.changed {
            changed.insert(seq);
        }
        let retry = self.by_seq.remove(&seq)?;
        if let Some(due) = retry.due {
            self.by_due.remove(&(due, seq));
        }
        self.bytes -= u64::from(retry.size);
        self.charge.remove(Self::ENTRY_COST);
        Some(retry)
    }

    /// Applies a stored record, without noting a change that would have to be stored again.
    pub fn restore(&mut self, seq: u64, retry: Option<Retry>) {
        let changed = self.changed.take();
        match retry {
            Some(retry) => self.insert(seq, retry),
            None => drop(self.remove(seq)),
        }
        self.changed = changed;
    }

    pub fn load(&mut self, message: Rc<Message>) {
        if let Some(retry) = self.by_seq.get_mut(&message.seq) {
            retry.body = Some(message);
        }
    }

    pub fn unload(&mut self) {
        self.by_seq.values_mut().for_each(|retry| retry.body = None);
    }

    pub fn unsaved(&self) -> usize {
        self.changed.as_ref().map_or(0, BTreeSet::len)
    }

    /// Takes up to `limit` changed messages that are still here.
    pub fn take_inserted(&mut self, limit: usize) -> Vec<u64> {
        let Some(changed) = &mut self.changed else { return Vec::new() };
        changed.extract_if(.., |seq| self.by_seq.contains_key(seq)).take(limit).collect()
    }

    /// Takes the rest of the changed messages, which are gone.
    pub fn take_removed(&mut self) -> BTreeSet<u64> {
        self.changed.as_mut().map(std::mem::take).unwrap_or_default()
    }
}
