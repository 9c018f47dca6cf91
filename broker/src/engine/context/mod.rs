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

    /// Counts and logs one dropped message.
    pub fn count_drop(&mut self, cause: DropCause, from: &dyn Display) {
        self.stats.note_drop(self.now.steady, cause, None, from, 1);
    }
}
