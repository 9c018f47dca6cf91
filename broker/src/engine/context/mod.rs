//! Bundles the lowest parts of the engine, which nearly every other part needs.

use std::fmt::Display;

use crate::engine::auth::Accounts;
use crate::engine::budget::Budget;
use crate::engine::journal::Journal;
use crate::engine::model::{Limits, Now};
use crate::engine::stats::{DropCause, Stats};

/// The engine lends this to a part for the length of one call. It has no state of its own.
#[derive(Debug)]
pub struct Context {
    pub limits: Limits,
    pub now: Now,
    pub stats: Stats,
    pub budget: Budget,
    pub journal: Journal,
    pub accounts: Accounts,
}

impl Context {
    pub fn new(limits: Limits) -> Self {
        let budget = Budget::new(limits.memory_budget);
        let journal = Journal::new(&limits, budget.traffic());
        let (now, stats, accounts) = (Now::default(), Stats::default(), Accounts::new());
        Self { limits, now, stats, budget, journal, accounts }
    }

    /// Whether the disk is so far behind that it is time to slow down the clients that cause that.
    /// When little memory is free, a congested journal is enough.
    #[inline]
    pub fn is_disk_behind(&self) -> bool {
        self.journal.is_congested()
            && !self.journal.has_error()
            && (self.journal.is_far_behind()
                || !self.budget.has_room(self.limits.memory_budget / 32))
    }

    /// Counts and logs one dropped message.
    pub fn count_drop(&mut self, cause: DropCause, from: &dyn Display) {
        self.stats.note_drop(self.now.steady, cause, None, from, 1);
    }
}
