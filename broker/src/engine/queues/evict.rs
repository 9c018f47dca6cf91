//! Chooses the offline sessions that end early, because memory or their account's limit is short.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Queue, Queues};
use crate::engine::auth::Account;
use crate::engine::context::Context;
use crate::engine::journal::record::Record;
use crate::engine::model::{Owner, QueueKey};
use crate::engine::stats::DropCause;

/// An account keeps this many offline sessions even at its limit of queues.
const ASSURED_SESSIONS: usize = 16;
/// How long a client that has come back before is expected to come back again.
const EXPECTED_MS: u64 = 24 * 60 * 60 * 1000;
/// Clients that have come back this often are all expected alike.
const REGULAR: u8 = 8;

impl Queues {
    /// Chooses sessions that hold about `wanted` bytes of memory, if the offline sessions together
    /// hold over `assured` bytes. It leaves three quarters of that. The session `spared` is coming back.
    ///
    /// The account that holds the most goes first. Its sessions go longest offline first, where
    /// twice the size counts as four times as long. Those that are expected back go last.
    pub fn choose_for_memory(
        &self,
        wanted: usize,
        assured: usize,
        spared: Option<QueueKey>,
        now: u64,
        mqtt_cost: impl Fn(&Queue) -> usize,
    ) -> Vec<QueueKey> {
        let filters = self.iter().map(|queue| queue.filters.len()).sum::<usize>();
        let per_filter = self.router.bytes() / filters.max(1);
        let cost = |it: &Queue| {
            it.charge.bytes() + it.retries.cost() + it.filters.len() * per_filter + mqtt_cost(it)
        };
        let mut by_account = BTreeMap::<Option<Owner>, (usize, Vec<_>)>::new();
        for queue in self.evictable().filter(|queue| Some(queue.key) != spared) {
            let (held, sessions) =
                by_account.entry(queue.account().map(|it| it.owner())).or_default();
            let offline_for = now.saturating_sub(queue.kind.offline_since().unwrap_or(now));
            let bytes = cost(queue);
            // The size is rounded, so that a longer name does not change the order.
            let rank = (bytes as u64 / 512).saturating_pow(2).saturating_mul(offline_for + 1_000);
            sessions.push((
                Reverse(queue.expectation(now)),
                rank,
                Reverse(queue.id),
                queue.key,
                bytes,
            ));
            *held += bytes;
        }
        by_account.values_mut().for_each(|(_, sessions)| sessions.sort_unstable());
        let total = by_account.values().map(|(held, _)| held).sum::<usize>();
        let (mut chosen, mut left) =
            (Vec::new(), if total > assured { wanted.min(total - assured * 3 / 4) } else { 0 });
        while left > 0
            && let Some((held, sessions)) = by_account.values_mut().max_by_key(|(held, _)| *held)
            && let Some((.., key, bytes)) = sessions.pop()
        {
            (*held, left) = (*held - bytes, left.saturating_sub(bytes));
            chosen.push(key);
        }
        chosen
    }

    /// Chooses the longest offline of an account's sessions: one, or a 64th of a crowd.
    pub fn choose_of_account(&self, account: &Account, now: u64) -> Vec<QueueKey> {
        let is_its =
            |queue: &&Queue| queue.account().is_some_and(|it| it.owner() == account.owner());
        let mut sessions: Vec<_> = self.evictable().filter(is_its).collect();
        sessions
            .sort_by_key(|queue| (queue.expectation(now), queue.kind.offline_since(), queue.id));
        let count = sessions.len().saturating_sub(ASSURED_SESSIONS).div_ceil(64);
        sessions[..count].iter().map(|queue| queue.key).collect()
    }

    /// Counts and logs a chosen session, and its messages. The caller then deletes it.
    pub fn count_evicted(&self, key: QueueKey, why: &str, cx: &mut Context) {
        let (queue, now) = (&self.all[key], cx.now.steady);
        cx.stats.note_evicted(now, &queue.kind, why);
        if queue.messages() > 0 {
            let cause = DropCause::SessionEvicted;
            cx.stats.note_drop(now, cause, Some(queue.id), &queue.kind, queue.messages());
        }
    }

    /// The ephemeral groups that have lost their last session.
    pub fn unused_groups(&self) -> Vec<QueueKey> {
        let unused = self.stored_from(0).filter(|queue| queue.subscribed_sessions == Some(0));
        unused
            .filter(|queue| queue.members.is_empty() && !queue.is_suspended)
            .map(Queue::key)
            .collect()
    }

    fn evictable(&self) -> impl Iterator<Item = &Queue> {
        let is_offline = |queue: &Queue| queue.kind.offline_since().is_some();
        self.sessions().filter(move |it| is_offline(it) && it.may_drop() && !it.kind.is_uplink())
    }
}

impl Queue {
    /// Counts a client's return. Returns the record to store, unless the count is at its limit.
    pub(super) fn count_resume(&mut self) -> Option<Record<'static>> {
        self.times_resumed = Some(self.times_resumed).filter(|&it| it < REGULAR)? + 1;
        Some(Record::Resumed { queue: self.id, times: self.times_resumed })
    }

    /// How firmly its client is expected back. That tells a device that sleeps from an app that takes
    /// a new id each time, and never returns.
    fn expectation(&self, now: u64) -> u8 {
        let is_recent = self.kind.offline_since().is_some_and(|it| now < it + EXPECTED_MS);
        if is_recent { self.times_resumed } else { 0 }
    }
}
