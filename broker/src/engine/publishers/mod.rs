//! Recognises a publish that is sent again.

use std::collections::{BTreeMap, VecDeque};

use motemq_wire::Code;

use crate::engine::journal::Journal;
use crate::engine::journal::record::{Receipt, Record, Records, Seen, Stored};
use crate::engine::model::{Charge, Meter, NEVER, Refusal};

/// For each epoch, the numbers that were accepted and might come again.
///
/// A high-water mark would not do: a refused publish leaves a hole that a resend may fill.
#[derive(Debug)]
pub struct Publishers {
    by_epoch: BTreeMap<u64, Publisher>,
    /// For each epoch that has receipts of retained publishes to store, the first one's number.
    deferred: BTreeMap<u64, u64>,
    charge: Charge,
}

#[derive(Debug)]
struct Publisher {
    /// The client has promised to send nothing below this again.
    floor: u64,
    /// Sorted by number, and at most a publish window long.
    seen: VecDeque<Seen>,
    /// This is `NEVER` while the client is connected.
    forget_at: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    New,
    Duplicate(Seen),
    /// The number is below the floor, so it may or may not have been seen.
    Forgotten,
}

impl Publishers {
    const PUBLISHER_COST: usize = 224;
    const SEEN_COST: usize = size_of::<Seen>();

    pub fn new(meter: &Meter) -> Self {
        Self { by_epoch: BTreeMap::new(), deferred: BTreeMap::new(), charge: meter.charge(0) }
    }

    #[inline]
    pub fn check(&self, receipt: &Receipt) -> Lookup {
        let Some(publisher) = self.by_epoch.get(&receipt.epoch) else { return Lookup::New };
        match publisher.find(receipt.number) {
            Ok(index) => Lookup::Duplicate(publisher.seen[index]),
            Err(_) if receipt.number < publisher.floor => Lookup::Forgotten,
            Err(_) => Lookup::New,
        }
    }

    /// Refuses the publish `number` unless the one before it was accepted, or it is a resend.
    pub fn check_previous(&self, epoch: u64, number: u64) -> Result<(), Refusal> {
        let is_new = |number| self.check(&Receipt { epoch, number, behind: 0 }) == Lookup::New;
        if is_new(number.wrapping_sub(1)) && is_new(number) {
            let why = "the publish before this one was not accepted; send that one again first";
            return Err(Refusal::new(Code::OUT_OF_ORDER, why));
        }
        Ok(())
    }

    #[inline]
    pub fn accept(&mut self, receipt: &Receipt, id: u64, matched: bool) {
        let floor = receipt.number.saturating_sub(receipt.behind.into());
        let seen = Seen { number: receipt.number, id, matched };
        match self.by_epoch.get_mut(&receipt.epoch) {
            // Within a burst, numbers rise and the floor stays.
            Some(it) if it.find(seen.number) == Err(it.seen.len()) && floor == it.floor => {
                it.seen.push_back(seen);
                self.charge.add(Self::SEEN_COST);
            }
            _ => self.merge(receipt.epoch, floor, &[seen]),
        }
    }

    /// Stores the receipt of a retained publish that was accepted, in a record of its own.
    ///
    /// The retained value is stored even if the message, which carries the receipt, is not. After
    /// a crash a resend would then look new, and could replace a later value. `written_as` is the
    /// sequence number under which the value is written. An unchanged value has none, and its
    /// receipt is deferred until there is a later value to protect.
    pub fn save(&mut self, receipt: &Receipt, written_as: Option<u64>, journal: &mut Journal) {
        let first = self.deferred.entry(receipt.epoch).or_insert(receipt.number);
        *first = receipt.number.min(*first);
        written_as.into_iter().for_each(|seq| self.save_deferred(seq, journal));
    }

    /// Stores the deferred receipts with message `seq`, the latest.
    pub fn save_deferred(&mut self, seq: u64, journal: &mut Journal) {
        let mut records = Records::default();
        while let Some((epoch, first)) = self.deferred.pop_first() {
            let publisher = &self.by_epoch[&epoch];
            let (Ok(start) | Err(start)) = publisher.find(first);
            let Publisher { floor, forget_at, .. } = *publisher;
            let seen = publisher.seen.range(start..).copied().collect();
            records.push(&Record::Publisher { epoch, floor, forget_at, seen });
        }
        if !records.is_empty() {
            journal.write_with(seq, records);
        }
    }

    /// Adds what is known of an epoch.
    #[inline]
    fn merge(&mut self, epoch: u64, floor: u64, seen: &[Seen]) {
        let publisher = self.by_epoch.entry(epoch).or_insert_with(|| {
            self.charge.add(Self::PUBLISHER_COST);
            Publisher { floor, seen: VecDeque::new(), forget_at: NEVER }
        });
        let before = publisher.seen.len();
        for &seen in seen {
            if let Err(index) = publisher.find(seen.number) {
                publisher.seen.insert(index, seen);
            }
        }
        publisher.floor = publisher.floor.max(floor);
        while publisher.seen.pop_front_if(|seen| seen.number < publisher.floor).is_some() {}
        self.charge.add(publisher.seen.len() * Self::SEEN_COST);
        self.charge.remove(before * Self::SEEN_COST);
    }

    /// Applies a stored record, if it holds a receipt.
    pub fn restore(&mut self, record: &Record<'_>) {
        match *record {
            Record::Message(Stored { seq, receipt: Some(receipt), .. }) if receipt.epoch != 0 => {
                self.accept(&receipt, seq, true);
            }
            Record::Publisher { epoch, floor, forget_at, ref seen } => {
                self.merge(epoch, floor, seen);
                self.set_forget_at(epoch, forget_at);
            }
            _ => {}
        }
    }

    pub fn set_forget_at(&mut self, epoch: u64, at: u64) {
        if let Some(publisher) = self.by_epoch.get_mut(&epoch) {
            publisher.forget_at = at;
        }
    }

    /// Gives the publishers that were connected before a restart a time to be forgotten at.
    pub fn handle_all_left(&mut self, forget_at: u64) {
        self.by_epoch.values_mut().for_each(|p| p.forget_at = p.forget_at.min(forget_at));
    }

    pub fn forget_until(&mut self, time: u64) {
        self.by_epoch.retain(|epoch, publisher| {
            publisher.seen.shrink_to(2 * publisher.seen.len());
            let keep = publisher.forget_at > time;
            if !keep {
                self.deferred.remove(epoch);
                self.charge.remove(Self::PUBLISHER_COST + publisher.seen.len() * Self::SEEN_COST);
            }
            keep
        });
    }

    /// If the table takes over `limit` bytes, forgets the half of the offline publishers that left first.
    pub fn keep_within(&mut self, limit: usize) {
        if self.charge.bytes() <= limit {
            return;
        }
        let mut times: Vec<_> =
            self.by_epoch.values().map(|p| p.forget_at).filter(|&at| at != NEVER).collect();
        if !times.is_empty() {
            let middle = times.len() / 2;
            self.forget_until(*times.select_nth_unstable(middle).1);
        }
    }

    /// A record for each epoch from `first` on.
    pub fn records(&self, first: u64) -> impl Iterator<Item = (u64, Record<'static>)> {
        self.by_epoch.range(first..).map(|(&epoch, Publisher { floor, seen, forget_at })| {
            let seen = seen.iter().copied().collect();
            (epoch, Record::Publisher { epoch, floor: *floor, forget_at: *forget_at, seen })
        })
    }
}

impl Publisher {
    #[inline]
    fn find(&self, number: u64) -> Result<usize, usize> {
        if self.seen.back().is_none_or(|last| last.number < number) {
            return Err(self.seen.len());
        }
        self.seen.binary_search_by_key(&number, |seen| seen.number)
    }
}
