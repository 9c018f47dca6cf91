//! Rebuilds the queues from stored records.
//!
//! A record that names a missing queue is ignored, because the queue was deleted later. So is a
//! session's record that names a group, and the reverse: only a forged record does that.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::backlog::Backlog;
use super::tail::UNKNOWN_EXPIRY;
use super::{Kind, Queues, Retry};
use crate::engine::context::Context;
use crate::engine::journal::record::{Chunk, Progress, QueueId, Record, Stored, Unacked};
use crate::engine::model::{Filter, NEVER, Name, QueueKey, Subscription};

/// The deliveries that were in flight at each queue's last progress. They become retries.
pub type InFlightAtCrash = BTreeMap<QueueId, Vec<Unacked>>;

impl Queues {
    /// Applies a record, if it is about queues.
    pub fn restore(
        &mut self,
        record: Record<'_>,
        in_flight: &mut InFlightAtCrash,
        cx: &mut Context,
    ) {
        match record {
            Record::Message(stored) => self.restore_message(&stored, cx),
            Record::Group { queue, name, filter }
            | Record::EphemeralGroup { queue, name, filter } => {
                let (ephemeral, is_new) =
                    (!matches!(record, Record::Group { .. }), self.stored(queue).is_none());
                let (name, filter) = (Name::stored(name), Filter::stored(filter));
                self.restore_queue(
                    queue,
                    self.group(&filter, &name),
                    Kind::Group { name, filter },
                    cx,
                );
                // A group that has become permanent stays so.
                if let Some(key) = self.stored(queue).filter(|_| !ephemeral || is_new) {
                    self.all[key].set_ephemeral(ephemeral, &cx.limits);
                }
            }
            Record::Session { queue, name, expiry } => {
                // The session counts as online from here, until its progress says otherwise.
                let kind = Kind::Session { name: Name::stored(name), expiry, offline_since: None };
                self.restore_queue(queue, self.session(name), kind, cx);
            }
            Record::Subscribed { queue, filter, qos, replaying } => {
                self.restore_filter(queue, filter, Some(Subscription::plain(qos)), replaying);
            }
            Record::SubscribedWith { queue, filter, subscription, replaying } => {
                self.restore_filter(queue, filter, Some(subscription), replaying);
            }
            Record::Unsubscribed { queue, filter } => {
                self.restore_filter(queue, filter, None, false)
            }
            Record::Deleted { queue }
            | Record::Joined { queue, .. }
            | Record::Policy { queue, .. }
            | Record::Resumed { queue, .. }
            | Record::Progress(Progress { queue, .. })
            | Record::Backlog { queue, .. }
            | Record::Retry { queue, .. }
            | Record::RetryRemoved { queue, .. } => {
                if let Some(key) = self.stored(queue) {
                    self.restore_change(key, record, in_flight, cx);
                }
            }
            _ => {}
        }
    }

    /// Finds a session by its id.
    pub fn stored_session(&self, id: QueueId) -> Option<QueueKey> {
        self.stored(id).filter(|&key| self.all[key].is_session())
    }

    /// Readies a restored queue. Returns whether it is a session whose client was connected.
    pub fn start(&mut self, key: QueueKey, in_flight: &[Unacked], cx: &mut Context) -> bool {
        let queue = &mut self.all[key];
        // A message that is both a retry and in the backlog lost its progress to a torn tail.
        let first = queue.backlog.first_seq().unwrap_or(NEVER);
        let doubled: Vec<_> = queue.retries.range(first..).map(|(seq, _)| seq).collect();
        doubled.into_iter().for_each(|seq| drop(queue.retries.remove(seq)));
        for &unacked in in_flight {
            if queue.retries.get(unacked.seq).is_none() {
                queue.retries.insert(unacked.seq, Retry::new(unacked, Some(0), None));
            }
        }
        queue.replays.iter_mut().for_each(|replay| replay.before = cx.journal.last_seq() + 1);
        queue.update_bill();
        let mut was_online = false;
        if let Kind::Session { offline_since: offline_since @ None, .. } = &mut queue.kind {
            (*offline_since, was_online) = (Some(cx.now.steady), true);
        }
        if was_online || queue.retries.unsaved() > 0 {
            self.mark_unsaved(key, &mut cx.journal);
        }
        was_online
    }

    fn restore_message(&mut self, stored: &Stored<'_>, cx: &Context) {
        let (size, expires_at) =
            (stored.content.size(), stored.content.expires_at.unwrap_or(NEVER));
        let reached = stored.targets.iter().flat_map(|target| self.by_id.range(target.queues()));
        for key in reached.map(|(_, &key)| key).collect::<SmallVec<[_; 4]>>() {
            let queue = &mut self.all[key];
            let last = queue.backlog.tail_span().map_or(0, |(_, last)| last);
            if stored.seq > queue.saved_through.max(last) {
                queue.backlog.push_tail(stored.seq, size, expires_at, cx);
                queue.expiry_check = queue.expiry_check.min(expires_at);
                self.share_bill(key, stored.seq, size);
            }
        }
    }

    /// `namesake` is a queue with the same name. Of two such queues, the older was deleted.
    fn restore_queue(
        &mut self,
        id: QueueId,
        namesake: Option<QueueKey>,
        kind: Kind,
        cx: &mut Context,
    ) {
        match namesake {
            Some(key) if self.all[key].id == id => return self.all[key].kind = kind,
            Some(key) if self.all[key].id > id => return,
            Some(key) => drop(self.remove(key)),
            None => {}
        }
        if self.stored(id).is_none() {
            self.insert(id, kind, cx);
        }
    }

    fn restore_filter(
        &mut self,
        id: QueueId,
        filter: &str,
        new: Option<Subscription>,
        replaying: bool,
    ) {
        let (Some(key), filter) = (self.stored_session(id), Filter::stored(filter)) else { return };
        self.remove_filter(key, &filter);
        new.and_then(|subscription| self.insert_filter(key, filter.clone(), subscription));
        if replaying {
            self.start_replay(key, filter, NEVER, false);
        }
    }

    fn restore_change(
        &mut self,
        key: QueueKey,
        record: Record<'_>,
        in_flight: &mut InFlightAtCrash,
        cx: &mut Context,
    ) {
        let queue = &mut self.all[key];
        match record {
            Record::Deleted { .. } => drop(self.remove(key)),
            Record::Policy { policy, .. } => queue.set_policy(policy, &cx.limits),
            Record::Resumed { times, .. } => queue.times_resumed = times,
            Record::Joined { owner, .. } if !queue.is_session() => {
                queue.add_user(&cx.accounts.by_owner(owner));
            }
            Record::Progress(progress) => {
                let Progress { first, last, messages, bytes, .. } = progress;
                let expires_at = progress.expiry_check.map_or(NEVER, |_| UNKNOWN_EXPIRY);
                let chunk = first.map(|_| Chunk { last, messages, bytes, expires_at });
                queue.backlog = Backlog::stored(first.unwrap_or(0), chunk, &cx.budget);
                queue.restore_shared(0);
                queue.saved_through = progress.through;
                queue.expiry_check = progress.expiry_check.unwrap_or(NEVER);
                if let Kind::Session { offline_since, .. } = &mut queue.kind {
                    *offline_since = progress.offline_since;
                }
                in_flight.insert(queue.id, progress.in_flight);
            }
            Record::Backlog { shared, chunks, .. } => {
                let whole = |it: &Backlog| (it.span(), it.messages(), it.bytes());
                let (first, is_sorted) =
                    (queue.backlog.first_seq(), chunks.is_sorted_by_key(|it| it.last));
                let backlog = Backlog::stored(first.unwrap_or(0), chunks, &cx.budget);
                // They differ if damage took the progress that this record belongs to.
                if is_sorted && whole(&backlog) == whole(&queue.backlog) {
                    queue.backlog = backlog;
                    queue.restore_shared(shared);
                }
            }
            Record::Retry { unacked, due, .. } => {
                queue.retries.restore(unacked.seq, Some(Retry::new(unacked, due, None)));
            }
            Record::RetryRemoved { seq, .. } => queue.retries.restore(seq, None),
            _ => {}
        }
    }
}
