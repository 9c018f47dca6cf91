//! What an operator can change: rights, queues, schedules and retained values.
//!
//! Each change joins the journal lazily. The API then has it written at once, with `make_safe`.

use std::ops::RangeInclusive;

use super::queues::Queue;
use super::record::QueueId;
#[cfg(feature = "api")]
use super::{ConnectionInfo, Content, Message, Qos, QueuePolicy, Topic, journal, record::Origin};
use super::{Engine, Grants, RetryAction};
#[cfg(any(feature = "api", feature = "cluster"))]
use {super::Refusal, motemq_wire::Code};

impl Engine {
    /// Replaces all rights and limits. Closes each client that loses a right, or whose key (`None`
    /// if it is anonymous) must `log_in_again`.
    pub fn set_grants(&mut self, grants: &Grants, log_in_again: impl Fn(Option<&str>) -> bool) {
        self.cx.accounts.set_grants(grants);
        for (id, refusal) in self.clients.reload_permissions(log_in_again) {
            self.close(id, refusal);
        }
        let of_watch = |watch: &Queue| {
            self.clients[watch.members().first()?.client].permissions().rights().cloned()
        };
        self.queues.review_permissions(self.cx.journal.last_seq(), of_watch);
    }

    /// Applies `action` to a slice of the retries and dead letters at `positions`, and to no more
    /// than `most`. Returns how many it changed, and the positions that are left.
    pub fn change_retries(
        &mut self,
        queue: QueueId,
        action: RetryAction,
        positions: RangeInclusive<u64>,
        most: usize,
    ) -> (usize, Option<RangeInclusive<u64>>) {
        let Some(key) = self.queues.find(queue) else { return (0, None) };
        let (changed, left) =
            self.queues.change_retries(key, action, positions, most, &mut self.cx);
        changed.iter().for_each(|&settled| self.settle(settled));
        // If the changes piled up, they would be saved in one long turn.
        if left.is_some() {
            self.queues.save(key, |queue| self.clients.unacked(queue), &mut self.cx);
        }
        self.serve(key);
        (changed.len(), left)
    }

    /// Applies `action` to the message at `position`, or to all, in one go. Returns how many.
    pub fn change_all_retries(
        &mut self,
        queue: QueueId,
        action: RetryAction,
        position: Option<u64>,
    ) -> usize {
        let (mut total, mut left) = (0, Some(position.unwrap_or(0)..=position.unwrap_or(u64::MAX)));
        while let Some(positions) = left {
            let count;
            (count, left) = self.change_retries(queue, action, positions, usize::MAX);
            total += count;
        }
        total
    }

    /// Deletes a group or a session, if it is there. A session's client is closed.
    #[cfg(any(feature = "api", feature = "cluster"))]
    pub fn delete_durable(&mut self, queue: QueueId) {
        let session = self.queues.stored_session(queue);
        if let Some(member) = session.and_then(|key| self.queues[key].members().first()) {
            let why = "an operator deleted this client's session";
            self.close(member.client, Refusal::new(Code::DISMISSED, why));
        }
        self.queues.stored(queue).into_iter().for_each(|key| self.delete_queue(key));
    }
}

#[cfg(feature = "api")]
impl Engine {
    /// Keeps the client log from now on, and topic statistics in at most `topic_bytes`.
    pub fn enable_monitoring(&mut self, topic_bytes: usize) {
        self.monitor.enable(topic_bytes, &self.cx);
    }

    /// The rights that a nameless client of an account has. `None` is every right.
    pub fn rights_of(&mut self, key: Option<&str>) -> Option<std::rc::Rc<super::Rights>> {
        self.cx.accounts.by_key(key).rights(super::auth::Subject::Client(None))
    }

    /// The same, unless that client could not subscribe to `filter`.
    #[cfg(feature = "history")]
    pub fn rights_to_read(
        &mut self,
        key: Option<&str>,
        filter: &super::Filter,
    ) -> Result<Option<std::rc::Rc<super::Rights>>, Refusal> {
        let permissions = super::auth::Permissions::new(self.cx.accounts.by_key(key), None);
        permissions.check_subscribe(filter).map(|()| permissions.rights().cloned())
    }

    /// Shows every message to `observer` from now on.
    #[cfg(feature = "history")]
    pub fn set_observer(&mut self, observer: std::rc::Rc<dyn super::Observer>) {
        self.monitor.set_observer(observer);
    }

    pub fn stats(&self) -> &super::Stats {
        &self.cx.stats
    }

    /// Closes the clients that are `chosen` by their ids and addresses. Returns whether there was any.
    pub fn close_clients(
        &mut self,
        chosen: impl Fn(u64, ConnectionInfo) -> bool,
        why: &str,
    ) -> bool {
        let (log, mut ids) =
            (self.monitor.client_log(), Vec::from_iter(self.clients.iter().map(|it| it.id())));
        ids.retain(|&id| log.connection(id).is_some_and(|(info, _)| chosen(id.serial(), info)));
        ids.iter().for_each(|&id| self.close(id, Refusal::new(Code::DISMISSED, why)));
        !ids.is_empty()
    }

    /// Discards the messages that a queue has never delivered. Returns how many.
    pub fn purge_backlog(&mut self, queue: QueueId) -> u64 {
        let Some(key) = self.queues.find(queue) else { return 0 };
        let count = self.queues[key].backlog().messages();
        self.queues.purge(key, &mut self.cx).into_iter().for_each(|settled| self.settle(settled));
        self.serve(key);
        count
    }

    /// Discards up to `most` of those, oldest first and none after `through`, and returns how many.
    /// It may stop after the messages on the `first` page of the backlog.
    pub fn purge_oldest(
        &mut self,
        queue: QueueId,
        most: u64,
        through: u64,
        first: super::MessagePage,
    ) -> u64 {
        let Some(key) = self.queues.find(queue) else { return 0 };
        let first = first.messages.into_iter().map(|preview| preview.message);
        let (count, settled) = self.queues.purge_oldest(key, most, through, first, &mut self.cx);
        settled.into_iter().for_each(|settled| self.settle(settled));
        self.serve(key);
        count
    }

    /// Replaces the policy of a group or a session, if it is there.
    pub fn set_policy(&mut self, queue: QueueId, policy: QueuePolicy) {
        if let Some(key) = self.queues.stored(queue) {
            self.queues.set_policy(key, policy, &mut self.cx);
            self.serve(key);
        }
    }

    /// Cancels anyone's scheduled message, and returns whether it was waiting.
    pub fn unschedule(&mut self, id: u64) -> bool {
        self.schedules.cancel(id, None, &mut self.cx.journal)
    }

    /// Clears a topic's retained value, and returns whether it had one.
    pub fn clear_retained(&mut self, topic: &Topic) -> bool {
        let Some(old) = self.retained.get(topic).cloned() else { return false };
        if self.queues.in_cluster() {
            // The other nodes learn of it as of any publish, so here it is delivered too.
            let qos = Qos::AtLeastOnce;
            let content =
                Content { qos, expires_at: None, options: &[], payload: &[], ..old.content() };
            let message = Message::from_content(
                self.cx.journal.next_seq(),
                &content,
                self.cx.budget.traffic(),
            );
            self.publish_own(message, Origin::Published, None);
        } else {
            self.retained.clear(&old, &mut self.cx.journal);
        }
        true
    }

    /// Has every change so far made as safe as the durability setting asks. Returns what to pass to
    /// [`is_safe`](Self::is_safe), or `None` if some is left for another call.
    pub fn make_safe(&mut self) -> Option<u64> {
        if self.cx.journal.waits_for_snapshots() {
            return Some(0);
        }
        let seq = if self.cx.journal.is_congested() { None } else { self.flush() }?;
        if !self.is_safe(seq) {
            // Only a waiter makes the storage scheduler sync.
            self.cx.journal.wait(journal::Waiter {
                seq,
                client: None,
                number: 0,
                answer: journal::Answer::Done,
            });
        }
        Some(seq)
    }

    pub fn is_safe(&mut self, seq: u64) -> bool {
        self.cx.journal.ensure_safe(seq)
    }
}
