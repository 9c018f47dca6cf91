//! Finds scheduled messages by their ids and their due times.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeBounds;
use std::rc::Rc;

use crate::engine::auth::Account;
use crate::engine::model::{Charge, Due, Meter, NEVER, Now, Owner};

/// Scheduled messages by id. The entries are packed, so that a million fit the default budget.
#[derive(Debug)]
pub struct Index {
    by_id: BTreeMap<u64, Schedule>,
    /// The earliest due time in each block of [`BLOCK`](Self::BLOCK) ids, for each clock. Indexing blocks
    /// instead of messages makes the second tree nearly free.
    by_due: BTreeSet<(Due, u64)>,
    /// Every account that has had a schedule, by the index that entries hold.
    accounts: Vec<Rc<Account>>,
    indexes: BTreeMap<Owner, u32>,
    bytes: u64,
    charge: Charge,
}

/// The first field holds, from the top bit down, the clock, an account's index and a due time. The
/// second is the message's size.
#[derive(Clone, Copy, Debug)]
#[repr(Rust, packed(4))]
struct Schedule(u64, u32);

impl Index {
    /// A message's entry, and a block's, in trees whose nodes are about half full.
    const ENTRY_COST: usize = 42;
    const BLOCK_COST: usize = 48;
    const BLOCK: u64 = 32;
    /// Timers block on the steady clock, so a step of the wall clock has to be looked for.
    const WALL_CHECK: u64 = 5_000;

    pub fn new(meter: &Meter) -> Self {
        let (by_id, by_due, accounts, indexes) = Default::default();
        Self { by_id, by_due, accounts, indexes, bytes: 0, charge: meter.charge(0) }
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Each message's id, due time and size.
    pub fn range(&self, ids: impl RangeBounds<u64>) -> impl Iterator<Item = (u64, Due, u32)> {
        self.by_id.range(ids).map(|(&id, schedule)| (id, schedule.due(), schedule.1))
    }

    pub fn account(&self, id: u64) -> Option<&Rc<Account>> {
        self.by_id.get(&id).map(|schedule| &self.accounts[schedule.account()])
    }

    pub fn insert(&mut self, id: u64, due: Due, size: u32, account: &Rc<Account>) {
        let index = *self.indexes.entry(account.owner()).or_insert_with(|| {
            self.accounts.push(account.clone());
            self.accounts.len() as u32 - 1
        });
        self.change(id, Some(Schedule::new(due, size, index)));
    }

    /// Returns the message's size, if it was here.
    pub fn remove(&mut self, id: u64) -> Option<u32> {
        self.change(id, None).map(|schedule| schedule.1)
    }

    /// The ids and sizes of the first `limit` messages that are due, earliest first.
    pub fn due(&self, now: Now, limit: usize) -> Vec<(u64, u32)> {
        let steady = self.by_due.range(..=(Due::Steady(now.steady), u64::MAX)).take(limit);
        let wall = self.by_due.range((Due::Wall(0), 0)..=(Due::Wall(now.wall), u64::MAX));
        let blocks: BTreeSet<_> = steady.chain(wall.take(limit)).map(|&(_, block)| block).collect();
        let mut due = Vec::new();
        for (id, at, size) in blocks.into_iter().flat_map(|block| self.block(block)) {
            let overdue = match at {
                Due::Steady(at) => now.steady.checked_sub(at),
                Due::Wall(at) => now.wall.checked_sub(at),
            };
            due.extend(overdue.map(|overdue| (std::cmp::Reverse(overdue), id, size)));
        }
        due.sort_unstable();
        due.into_iter().take(limit).map(|(_, id, size)| (id, size)).collect()
    }

    /// When to look again, by the steady clock.
    pub fn deadline(&self, now: Now) -> u64 {
        let first_wall = self.by_due.range((Due::Wall(0), 0)..).next();
        let deadline = |&(due, _): &(Due, u64)| match due {
            Due::Steady(at) => at,
            Due::Wall(at) => now.steady + at.saturating_sub(now.wall).min(Self::WALL_CHECK),
        };
        self.by_due.first().into_iter().chain(first_wall).map(deadline).min().unwrap_or(NEVER)
    }

    fn change(&mut self, id: u64, new: Option<Schedule>) -> Option<Schedule> {
        let block = id / Self::BLOCK;
        for due in self.earliest(block) {
            self.by_due.remove(&(due, block));
        }
        let old = match new {
            Some(schedule) => self.by_id.insert(id, schedule),
            None => self.by_id.remove(&id),
        };
        self.by_due.extend(self.earliest(block).map(|due| (due, block)));
        if let Some(new) = new {
            self.bytes += u64::from(new.1);
            self.accounts[new.account()].recount(0, new.1.into());
        }
        if let Some(old) = old {
            self.bytes -= u64::from(old.1);
            self.accounts[old.account()].recount(old.1.into(), 0);
        }
        self.charge.set(self.by_id.len() * Self::ENTRY_COST + self.by_due.len() * Self::BLOCK_COST);
        old
    }

    fn block(&self, block: u64) -> impl Iterator<Item = (u64, Due, u32)> {
        self.range(block * Self::BLOCK..=block * Self::BLOCK + (Self::BLOCK - 1))
    }

    /// The block's earliest due time on each clock.
    fn earliest(&self, block: u64) -> impl Iterator<Item = Due> + use<> {
        let mut earliest = [None; 2];
        for (_, due, _) in self.block(block) {
            let slot: &mut Option<Due> = &mut earliest[usize::from(matches!(due, Due::Wall(_)))];
            *slot = Some(slot.map_or(due, |other| other.min(due)));
        }
        earliest.into_iter().flatten()
    }
}

impl Schedule {
    const WALL: u64 = 1 << 63;
    /// Enough for the year 2527. That leaves bits for half a million accounts, which is more than
    /// would fit in memory.
    const TIME_BITS: u32 = 44;
    const LATEST: u64 = (1 << Self::TIME_BITS) - 1;

    fn new(due: Due, size: u32, account: u32) -> Self {
        let (clock, at) = match due {
            Due::Steady(at) => (0, at),
            Due::Wall(at) => (Self::WALL, at),
        };
        let account = u64::from(account) << Self::TIME_BITS & !Self::WALL;
        Self(clock | account | at.min(Self::LATEST), size)
    }

    fn due(self) -> Due {
        let at = self.0 & Self::LATEST;
        if self.0 < Self::WALL { Due::Steady(at) } else { Due::Wall(at) }
    }

    fn account(self) -> usize {
        ((self.0 & !Self::WALL) >> Self::TIME_BITS) as usize
    }
}
