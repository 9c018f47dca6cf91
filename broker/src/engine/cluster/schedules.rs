//! The cluster's schedules, as far as they count against accounts that have a limit on their bytes.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::auth::Bill;
use crate::engine::context::Context;
use crate::engine::model::{Charge, Content};

/// The memory that one schedule takes here.
const COST: usize = 128;

#[derive(Debug, Default)]
pub struct ScheduleBills {
    by_id: BTreeMap<u64, Entry>,
    /// Each one's due time by the wall clock, and its id.
    by_time: BTreeSet<(u64, u64)>,
}

#[derive(Debug)]
struct Entry {
    due_at: u64,
    _bill: Bill,
    _charge: Charge,
}

impl ScheduleBills {
    /// Counts a schedule against its account, unless it is counted already.
    pub fn add(&mut self, id: u64, due_at: u64, content: &Content<'_>, cx: &mut Context) {
        let account = cx.accounts.by_owner(content.owner);
        if account.limits_bytes() && due_at > cx.now.wall && !self.by_id.contains_key(&id) {
            let (_bill, _charge) =
                (account.bill(content.size().into()), cx.budget.state().charge(COST));
            self.by_id.insert(id, Entry { due_at, _bill, _charge });
            self.by_time.insert((due_at, id));
        }
    }

    pub fn remove(&mut self, id: u64) {
        if let Some(entry) = self.by_id.remove(&id) {
            self.by_time.remove(&(entry.due_at, id));
        }
    }

    /// Removes the schedules that are due, since some node routes them.
    pub fn remove_due(&mut self, wall: u64) {
        while let Some(&(_, id)) = self.by_time.first().filter(|(due_at, _)| *due_at <= wall) {
            self.remove(id);
        }
    }

    /// The first id that is at least `from`.
    pub fn first_from(&self, from: u64) -> Option<u64> {
        self.by_id.range(from..).next().map(|(&id, _)| id)
    }
}
