//! The changes that an operator can make to a queue.

use std::ops::RangeInclusive;

use super::{Kind, Queues, Settled};
use crate::engine::context::Context;
use crate::engine::journal::record::Unacked;
use crate::engine::model::QueueKey;
#[cfg(feature = "api")]
use {
    crate::engine::journal::record::Record,
    crate::engine::model::{Message, Qos, QueuePolicy},
    crate::engine::stats::DropCause,
    std::rc::Rc,
};

/// How many retries and dead letters one call of [`Queues::change_retries`] looks at.
const SLICE: usize = 1024;

/// What to do with a queue's retries or dead letters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetryAction {
    /// Makes retries due.
    #[cfg(feature = "api")]
    RetryNow,
    /// Gives dead letters fresh attempts.
    Replay,
    DeleteDead,
    #[cfg(feature = "api")]
    DeleteAll,
}

impl Queues {
    /// Applies `action` to a slice of the messages at `positions`, and to no more than `most`. Returns
    /// an entry for each message that it changed, and the positions that are left.
    pub fn change_retries(
        &mut self,
        key: QueueKey,
        action: RetryAction,
        positions: RangeInclusive<u64>,
        most: usize,
        cx: &mut Context,
    ) -> (Vec<Settled>, Option<RangeInclusive<u64>>) {
        let (takes_retries, takes_dead, deletes) = match action {
            #[cfg(feature = "api")]
            RetryAction::RetryNow => (true, false, false),
            RetryAction::Replay => (false, true, false),
            RetryAction::DeleteDead => (false, true, true),
            #[cfg(feature = "api")]
            RetryAction::DeleteAll => (true, true, true),
        };
        let mut all = self.all[key].retries.range(positions.clone());
        let slice = all.by_ref().take(SLICE);
        let chosen =
            slice.filter(|(_, it)| if it.due.is_some() { takes_retries } else { takes_dead });
        let seqs: Vec<_> = chosen.take(most).map(|(seq, _)| seq).collect();
        let left = all.next().filter(|_| seqs.len() < most).map(|(seq, _)| seq..=*positions.end());
        drop(all);
        self.all[key].stalled = false;
        let change = |seq| match deletes {
            true => self.drop_retry(key, seq, &mut cx.journal),
            false => self.retry_now(key, seq, cx),
        };
        (seqs.into_iter().map(change).collect(), left)
    }

    /// Discards the messages that a queue has never delivered. Returns an entry for each one
    /// that was in memory.
    pub fn purge(&mut self, key: QueueKey, cx: &mut Context) -> Vec<Settled> {
        let settled = std::iter::from_fn(|| self.drop_front(key, &mut cx.journal)).collect();
        cx.journal.add_garbage(self.all[key].backlog.bytes());
        self.all[key].backlog = super::backlog::Backlog::new(&cx.budget);
        self.all[key].update_bill();
        self.mark_unsaved(key, &mut cx.journal);
        settled
    }

    /// Discards up to `most` of those, oldest first, and none after `through`. The backlog's tail has counts only for whole
    /// chunks, so it needs the `first` messages of the backlog to take a part of one.
    #[cfg(feature = "api")]
    pub fn purge_oldest(
        &mut self,
        key: QueueKey,
        most: u64,
        through: u64,
        first: impl Iterator<Item = Rc<Message>>,
        cx: &mut Context,
    ) -> (u64, Vec<Settled>) {
        let (mut first, mut count, mut settled) = (first, 0, Vec::new());
        while count < most && self.all[key].backlog.first_seq().is_some_and(|seq| seq <= through) {
            if let Some(one) = self.drop_front(key, &mut cx.journal) {
                settled.push(one);
                count += 1;
            } else if let Some(chunk) = self.all[key].backlog.front_chunk()
                && chunk.messages <= most - count
                && chunk.last <= through
            {
                self.all[key].backlog.pop_chunk();
                cx.journal.add_garbage(chunk.bytes);
                count += chunk.messages;
            } else if let Some(message) = first.next() {
                let missing = self.all[key].backlog.load(message, Qos::AtLeastOnce);
                self.count_unread(key, DropCause::Missing, missing, cx);
            } else {
                break;
            }
        }
        self.all[key].update_bill();
        self.mark_unsaved(key, &mut cx.journal);
        (count, settled)
    }

    #[cfg(feature = "api")]
    pub fn set_policy(&mut self, key: QueueKey, policy: QueuePolicy, cx: &mut Context) {
        self.all[key].set_policy(policy, &cx.limits);
        self.redefine(key, &Record::Policy { queue: self.all[key].id, policy }, &mut cx.journal);
        self.arm(key, cx);
    }

    /// Removes all filters of an offline session, and lets it expire as any session does.
    pub fn retire_session(&mut self, key: QueueKey, cx: &mut Context) {
        if let Kind::Session { expiry: expiry @ Some(_), offline_since, .. } =
            &mut self.all[key].kind
        {
            (*expiry, *offline_since) = (None, Some(cx.now.steady));
        }
        for filter in self.all[key].filters.keys().cloned().collect::<Vec<_>>() {
            self.unsubscribe(key, &filter, &mut cx.journal);
        }
        self.mark_unsaved(key, &mut cx.journal);
        self.arm(key, cx);
    }

    fn retry_now(&mut self, key: QueueKey, seq: u64, cx: &mut Context) -> Settled {
        let queue = &mut self.all[key];
        let Some(retry) = queue.retries.remove(seq) else { return Settled::No };
        // A replayed dead letter starts afresh. An uplink's keeps one failure, which marks it as
        // out of order; the upstream would otherwise drop it as a duplicate.
        let failures =
            if retry.due.is_some() { retry.failures } else { queue.kind.is_uplink().into() };
        self.add_retry(key, Unacked { failures, ..retry.unacked(seq) }, Some(0), retry.body, cx)
    }
}
