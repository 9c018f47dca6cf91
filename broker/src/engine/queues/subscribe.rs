//! A queue's members and filters.

use super::{Kind, Queue, Queues, Settled};
use crate::engine::budget::Share;
use crate::engine::context::Context;
use crate::engine::journal::Journal;
use crate::engine::journal::record::{QueueId, Record};
use crate::engine::model::{ClientId, Filter, Name, Qos, QueueKey, Refusal, Subscription, Topic};
use crate::engine::routing::Router;

/// A member in its queue's list, and the queue in its client's, both with room to grow.
const MEMBER_COST: usize = 2 * (size_of::<Member>() + size_of::<QueueKey>());
/// A filter in its queue's tree, apart from its text.
const FILTER_COST: usize = 80;

/// A connected client that takes messages from a queue.
#[derive(Clone, Copy, Debug)]
pub struct Member {
    pub client: ClientId,
    /// The number of the request that joined the group, or 0 for the client's own queue.
    pub subscription: u64,
    pub qos: Qos,
}

/// How far a new filter has come through the retained values, which it gets a batch at a time.
#[derive(Clone, Debug)]
pub struct RetainedReplay {
    pub filter: Filter,
    /// Values from this sequence number on reached the queue when they were published.
    pub before: u64,
    pub last_topic: Option<Topic>,
    /// The last message of the latest batch.
    pub last_seq: u64,
    /// Whether it waits for a cluster's latest values.
    pub is_paused: bool,
}

impl Queues {
    /// Finds a group for a new member, or makes it. Also returns whether it was made.
    pub fn open_group(
        &mut self,
        filter: Filter,
        name: Name,
        ephemeral: bool,
        cx: &mut Context,
    ) -> Result<(QueueKey, bool), Refusal> {
        if let Some(key) = self.group(&filter, &name) {
            cx.budget.check_state(MEMBER_COST, Share::Clients)?;
            if std::mem::take(&mut self.all[key].is_suspended) {
                self.insert_filter(key, filter, Subscription::plain(Qos::AtLeastOnce));
            }
            return Ok((key, false));
        }
        cx.journal.check()?;
        Ok((self.create(Kind::Group { name, filter }, ephemeral, cx), true))
    }

    /// Finds a connecting client's session, or makes it. Also returns whether it was present.
    pub fn open_session(
        &mut self,
        name: Name,
        expiry: Option<u64>,
        cx: &mut Context,
    ) -> (QueueKey, bool) {
        let present = self.session(&name);
        let kind = Kind::Session { name, expiry, offline_since: None };
        let Some(key) = present else { return (self.create(kind, false, cx), false) };
        let queue = &mut self.all[key];
        let resumed = queue.count_resume();
        queue.kind = kind;
        // The definition is stored ahead of the session's new messages. Otherwise the session
        // could expire with them after a crash, as if its client had never returned.
        cx.journal.write_all(queue.definition().into_iter().chain(resumed).collect());
        self.mark_unsaved(key, &mut cx.journal);
        (key, true)
    }

    /// Empties a group, and routes nothing to it until it is opened again.
    pub fn suspend(&mut self, key: QueueKey, cx: &mut Context) -> Vec<Settled> {
        let mut settled = self.purge(key, cx);
        while let Some(seq) = self.all[key].retries.first_seq() {
            settled.push(self.drop_retry(key, seq, &mut cx.journal));
        }
        let queue = &mut self.all[key];
        queue.is_suspended = true;
        queue.filters.keys().for_each(|filter| self.router.remove(filter, queue.id));
        self.arm(key, cx);
        settled
    }

    /// Makes an ephemeral group permanent.
    pub fn make_permanent(&mut self, key: QueueKey, cx: &mut Context) {
        if self.all[key].is_ephemeral() {
            self.all[key].set_ephemeral(false, &cx.limits);
            self.define(key, &mut cx.journal);
        }
    }

    /// Counts the MQTT sessions of an ephemeral group. Its timer deletes it when none is left.
    pub fn count_sessions(&mut self, group: QueueId, change: i32, cx: &Context) {
        if let Some(key) = self.stored(group)
            && let Some(count) = &mut self.all[key].subscribed_sessions
        {
            *count = count.saturating_add_signed(change);
            self.arm(key, cx);
        }
    }

    /// Changes how long a session is kept offline. Other queues are left alone.
    #[cfg(feature = "mqtt")]
    pub fn set_expiry(&mut self, key: QueueKey, lifetime: u64, journal: &mut Journal) {
        if let Kind::Session { expiry, .. } = &mut self.all[key].kind {
            *expiry = Some(lifetime);
            self.mark_unsaved(key, journal);
        }
    }

    /// Adds a member, or changes its QoS if it is one already. Returns whether it is new.
    pub fn add_member(&mut self, key: QueueKey, member: Member) -> bool {
        let queue = &mut self.all[key];
        if let Some(existing) = queue.members.iter_mut().find(|it| it.client == member.client) {
            existing.qos = member.qos;
            return false;
        }
        queue.members.push(member);
        (queue.stalled, queue.acks_late) = (false, false);
        queue.charge.add(MEMBER_COST);
        true
    }

    pub fn remove_member(&mut self, key: QueueKey, client: ClientId) {
        let queue = &mut self.all[key];
        queue.members.retain(|member| member.client != client);
        queue.stalled = false;
        queue.charge.remove(MEMBER_COST);
    }

    /// Notes that a member has left, and its messages are back. A session then starts to expire.
    pub fn handle_left(&mut self, key: QueueKey, cx: &mut Context) {
        if let Kind::Session { offline_since, .. } = &mut self.all[key].kind {
            *offline_since = Some(cx.now.steady);
            self.mark_unsaved(key, &mut cx.journal);
        }
        self.arm(key, cx);
    }

    /// Adds a filter in memory only. Returns the subscription that the filter had before.
    pub fn insert_filter(
        &mut self,
        key: QueueKey,
        filter: Filter,
        subscription: Subscription,
    ) -> Option<Subscription> {
        self.router.insert(&filter, self.all[key].id, key, subscription);
        self.note_options(key, subscription);
        let (queue, cost) = (&mut self.all[key], FILTER_COST + filter.len());
        let before = queue.filters.insert(filter, subscription);
        queue.charge.add(if before.is_none() { cost } else { 0 });
        before
    }

    /// Notes a subscription of the client that owns queue `key`.
    pub fn note_options(&mut self, key: QueueKey, subscription: Subscription) {
        self.all[key].has_options |= !subscription.is_plain();
    }

    /// Stores a filter that was inserted, and whether it is `replaying` retained values.
    pub fn save_filter(
        &mut self,
        key: QueueKey,
        filter: &Filter,
        replaying: bool,
        journal: &mut Journal,
    ) {
        let queue = &self.all[key];
        if queue.is_durable() {
            let record = Record::subscribed(queue.id, filter, queue.filters[filter], replaying);
            self.redefine(key, &record, journal);
        }
    }

    pub fn unsubscribe(&mut self, key: QueueKey, filter: &Filter, journal: &mut Journal) {
        if self.remove_filter(key, filter) && self.all[key].is_durable() {
            self.redefine(key, &Record::Unsubscribed { queue: self.all[key].id, filter }, journal);
        }
    }

    /// Starts the replay of retained values for `filter`, from the beginning if one is under way.
    pub fn start_replay(&mut self, key: QueueKey, filter: Filter, before: u64, is_paused: bool) {
        let replays = &mut self.all[key].replays;
        replays.retain(|replay| replay.filter != filter);
        replays.push_back(RetainedReplay {
            filter,
            before,
            last_topic: None,
            last_seq: 0,
            is_paused,
        });
    }

    /// Replaces the queue's first replay with one that has come further.
    pub fn advance_replay(&mut self, key: QueueKey, replay: RetainedReplay) {
        self.all[key].replays[0] = replay;
    }

    pub fn finish_replay(&mut self, key: QueueKey, journal: &mut Journal) {
        let queue = &mut self.all[key];
        if let Some(RetainedReplay { filter, .. }) =
            queue.replays.pop_front().filter(|_| queue.is_durable())
        {
            journal.write(&Record::subscribed(queue.id, &filter, queue.filters[&filter], false));
        }
    }

    pub(super) fn remove_filter(&mut self, key: QueueKey, filter: &Filter) -> bool {
        let queue = &mut self.all[key];
        let removed = queue.filters.remove(filter).is_some();
        if removed {
            queue.replays.retain(|replay| replay.filter != *filter);
            queue.charge.remove(FILTER_COST + filter.len());
            self.router.remove(filter, queue.id);
        }
        removed
    }
}

impl Queue {
    /// What a typical filter takes, with its nodes in the router.
    const FILTER_ESTIMATE: usize = 512;

    /// Roughly the memory that it takes without its messages.
    pub fn estimated_cost(&self) -> usize {
        Self::COST + self.filters.len() * Self::FILTER_ESTIMATE
    }

    /// The most memory that a new queue with `filter` can take.
    pub fn cost_with(filter: &str) -> usize {
        Self::COST + FILTER_COST + filter.len() + Router::cost(filter)
    }

    /// The retained replay whose turn it is.
    pub fn replay(&self) -> Option<&RetainedReplay> {
        self.replays.front()
    }

    #[cfg(feature = "mqtt")]
    pub fn has_options(&self) -> bool {
        self.has_options
    }
}
