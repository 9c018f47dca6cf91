//! Drop-oldest queues give way: at their own quota, or when their account, the disk or memory is full.

use std::cmp::Reverse;
use std::rc::Rc;

use super::{Queue, Queues};
use crate::engine::auth::Account;
use crate::engine::context::Context;
use crate::engine::journal::Journal;
use crate::engine::model::{Message, QueueKey, WhenFull};
use crate::engine::stats::DropCause;

/// The size that a queue has been asked to shrink to, not counting what is in flight, and why.
#[derive(Clone, Copy, Debug)]
pub struct Trim {
    pub bytes: u64,
    cause: DropCause,
}

impl Trim {
    pub const NONE: Self = Self { bytes: u64::MAX, cause: DropCause::QueueFull };
}

impl Queues {
    /// Notes that an account's queues must be trimmed, if they must. One of them has `bytes`.
    #[inline]
    pub fn note_growth(&mut self, account: &Rc<Account>, bytes: u64) {
        account.list_if_over(bytes, &mut self.over_limit);
    }

    #[inline]
    pub fn has_account_over_limit(&self) -> bool {
        !self.over_limit.is_empty()
    }

    /// Asks the largest queues of each account that is over its limit to shrink, until it is a
    /// sixteenth under. The caller then serves the queues that this returns.
    pub fn trim_accounts(&mut self) -> Vec<QueueKey> {
        let mut trimmed = Vec::new();
        for account in std::mem::take(&mut self.over_limit) {
            let room = account.room_to_trim() - account.room_to_trim() / 16;
            let is_its = |queue: &Queue| queue.account().is_some_and(|it| Rc::ptr_eq(it, &account));
            let keys = self.trimmable(is_its);
            // A queue whose bodies others pay for must not outgrow the limit either.
            keys.iter().for_each(|&key| self.all[key].trim_to(room, DropCause::AccountFull));
            let is_enough = || account.trimmable_bytes() <= room;
            while !is_enough() && self.trim_largest(&keys, DropCause::AccountFull, is_enough) {}
            trimmed.extend(keys);
        }
        trimmed
    }

    /// Asks the largest queues of all to shrink by an eighth, if they hold at least `worthwhile`
    /// bytes and the last trim has ended. The caller then serves the queues that this returns.
    pub fn trim_for_disk(&mut self, worthwhile: u64) -> Vec<QueueKey> {
        let largest = self.stored_from(0).map(Queue::claim).max().unwrap_or(0);
        // Small queues don't make up for a large one that is never trimmed.
        let keys = self.trimmable(|queue| queue.claim() > largest / 4);
        let queues = || keys.iter().map(|&key| &self[key]);
        if queues().map(Queue::bytes).sum::<u64>() < worthwhile || queues().any(Queue::is_trimming)
        {
            return Vec::new();
        }
        self.trim_largest(&keys, DropCause::Storage, || false);
        keys
    }

    /// Finds out which queues are large, if the disk is so full that those must wait.
    #[inline]
    pub fn review_disk(&mut self, cx: &Context) {
        if cx.journal.is_disk_short() && self.large_queue_until <= cx.now.steady {
            let largest = self.stored_from(0).map(Queue::bytes).max().unwrap_or(0);
            self.large_queue = (largest / 2).max(cx.journal.disk_quota() / 256);
            self.large_queue_until = cx.now.after(1_000);
        }
    }

    /// The size from which a queue gets no more of the disk. The last sixteenth is kept for the others,
    /// so the size falls as that fills.
    #[inline]
    pub(super) fn disk_share(&self, journal: &Journal) -> u64 {
        if !journal.is_disk_short() || self.large_queue == 0 {
            return u64::MAX;
        }
        self.large_queue.min(journal.disk_room().max(journal.disk_quota() / 256))
    }

    /// A watch that holds no more than this is not what fills the memory.
    pub fn small_watch(&self, cx: &Context) -> usize {
        let (watches, budget) = (self.all.len() - self.by_id.len(), cx.limits.memory_budget);
        // Such watches never give way, so together they must leave room for reading backlogs.
        let share = (budget / 4).min(budget.saturating_sub(cx.budget.lasting()) / 2);
        (share / watches.max(1)).min(32 * 1024)
    }

    /// Halves the largest watches until memory use is down to `target`, or they are down to `floor`.
    /// Watches often share bodies, so all of them shrink together.
    pub fn trim_watches(&mut self, target: usize, floor: usize, cx: &mut Context) {
        let cost = |Queue { backlog, retries, .. }: &Queue| {
            backlog.head_cost()
                + retries.bytes() as usize
                + retries.len() * Message::MEMORY_OVERHEAD
        };
        let large = self.iter().filter(|queue| queue.is_watch() && cost(queue) > floor);
        let watches: Vec<_> = large.map(Queue::key).collect();
        let mut limit = watches.iter().map(|&key| cost(&self.all[key])).max().unwrap_or(0);
        while cx.budget.used() > target && limit > floor {
            limit = (limit / 2).max(floor);
            for &key in &watches {
                while cost(&self.all[key]) > limit
                    && self.drop_oldest(key, DropCause::Memory, cx).is_some()
                {}
                self.all[key].backlog.shrink();
            }
        }
    }

    /// Drops the chunks that are all excess, or have expired, without reading them.
    pub(super) fn drop_chunks(&mut self, key: QueueKey, cx: &mut Context) {
        // What is unwritten is dropped one by one instead, which saves its write.
        while let Some(chunk) = self.all[key].backlog.front_chunk()
            && chunk.last <= cx.journal.written()
        {
            let queue = &mut self.all[key];
            let is_excess =
                queue.excess() >= if chunk.messages == 1 { 1 } else { chunk.bytes.max(1) };
            let cause = match is_excess && queue.retries.len() == 0 {
                _ if chunk.expires_at <= cx.now.steady => DropCause::Expired,
                true => queue.excess_cause(),
                false => return,
            };
            queue.backlog.pop_chunk();
            cx.journal.add_garbage(chunk.bytes);
            self.count_unread(key, cause, chunk.messages, cx);
        }
    }

    /// Counts messages that have left a tail without being loaded.
    pub(super) fn count_unread(
        &mut self,
        key: QueueKey,
        cause: DropCause,
        n: u64,
        cx: &mut Context,
    ) {
        if n > 0 {
            self.all[key].count_drops(cause, n, cx);
            self.all[key].update_bill();
            self.mark_unsaved(key, &mut cx.journal);
        }
    }

    /// Ends a queue's trim, unless that waits for a read. Call it after serving the queue.
    #[inline]
    pub fn end_trim(&mut self, key: QueueKey) {
        let queue = &mut self.all[key];
        if queue.is_trimming() && !(queue.wants_read && queue.excess() > 0) {
            queue.trim = Trim::NONE;
            queue.update_bill();
        }
    }

    /// The `chosen` queues that may be trimmed, longest offline first.
    fn trimmable(&self, chosen: impl Fn(&Queue) -> bool) -> Vec<QueueKey> {
        let queues = self.stored_from(0).filter(|queue| queue.may_drop() && chosen(queue));
        let mut keys: Vec<_> = queues.map(Queue::key).collect();
        keys.sort_by_key(|&key| Reverse(self.all[key].kind.offline_since().map(Reverse)));
        keys
    }

    /// Brings the largest of `keys` down by an eighth, and the others to that level, until that
    /// `is_enough`. Returns false if they are all empty.
    fn trim_largest(
        &mut self,
        keys: &[QueueKey],
        cause: DropCause,
        is_enough: impl Fn() -> bool,
    ) -> bool {
        let largest = keys.iter().map(|&key| self.all[key].claim()).max().unwrap_or(0);
        let level = largest - largest.div_ceil(8);
        for &key in keys {
            // A shared body is only freed if all its queues drop it.
            let queue = &mut self.all[key];
            if !is_enough() || queue.shared() > 0 {
                queue.trim_to(level.saturating_mul(queue.allowance()), cause);
            }
        }
        largest > 0
    }
}

impl Queue {
    /// How many bytes a drop-oldest queue is over its quota, or over what it is being trimmed to.
    #[inline]
    pub fn excess(&self) -> u64 {
        if self.may_drop() { self.bytes().saturating_sub(self.capacity()) } else { 0 }
    }

    pub fn excess_cause(&self) -> DropCause {
        if self.bytes() > self.limits.quota { DropCause::QueueFull } else { self.trim.cause }
    }

    /// The most bytes that it may hold now.
    #[inline]
    pub(super) fn capacity(&self) -> u64 {
        self.limits.quota.min(self.trim.bytes.saturating_add(self.in_flight_bytes))
    }

    /// What a trim could take from it, beyond what one is already taking.
    #[inline]
    pub(super) fn trimmable_bytes(&self) -> u64 {
        if self.may_drop() { (self.bytes() - self.in_flight_bytes).min(self.trim.bytes) } else { 0 }
    }

    /// What it holds, weighed by how little it is used. The largest claim gives way first.
    pub(super) fn claim(&self) -> u64 {
        (self.bytes() - self.in_flight_bytes).min(self.trim.bytes).div_ceil(self.allowance())
    }

    /// A queue whose members are taking messages may keep twice as much as the others.
    fn allowance(&self) -> u64 {
        if self.members.is_empty() { 1 } else { 2 }
    }

    #[inline]
    pub(super) fn may_drop(&self) -> bool {
        self.limits.when_full == WhenFull::DropOldest && !self.in_cluster
    }

    #[inline]
    fn is_trimming(&self) -> bool {
        self.trim.bytes != Trim::NONE.bytes
    }

    fn trim_to(&mut self, bytes: u64, cause: DropCause) {
        if bytes < self.trimmable_bytes() {
            self.trim = Trim { bytes, cause };
        }
        self.update_bill();
    }
}
