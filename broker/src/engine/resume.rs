//! Clients that pick up where they left off: their hellos, their groups and their subscriptions'
//! options. [`tickets`](super::tickets) has their deliveries.

use smallvec::SmallVec;

use super::connect::{Connected, Departure};
use super::memory::Share;
use super::model::{ClientId, Delivery, Name, Refusal, Subscription};
use super::record::{QueueId, Record};
use super::state::{Client, Kind, Ledger, Member, Queue, QueueKey, Router};
use super::{Connect, Engine};

/// What a resumable client adds to its hello. Such a client differs from others in that:
///
/// - its deliveries have tickets, may be exactly once, and never time out;
/// - its session remembers the groups that it joins, and a group that only such clients have
///   joined ends with the last of their sessions;
/// - a will that its name has left is published if it takes that name over;
/// - it is closed where another would be refused after the fact.
#[derive(Clone, Copy, Debug, Default)]
pub struct Resume {
    /// Discards the session that its name has.
    pub fresh: bool,
    /// The lifetime of its will, once that is published.
    pub will_ttl: Option<u64>,
}

impl Engine {
    /// As [`connect`](Self::connect). A new session that would not outlive it is only a watch.
    pub fn connect_resumable(
        &mut self,
        hello: Connect<'_>,
        resume: Resume,
    ) -> Result<Connected, Refusal> {
        self.admit_client(hello, Some(resume))
    }

    /// Whether the answer to its hello must wait, until the session that it discarded is gone for
    /// good. It has no output meanwhile, and is woken after.
    #[inline]
    pub fn is_muted(&self, id: ClientId) -> bool {
        self.clients[id.slot()].muted
    }

    /// Changes how long the client's session is kept offline, if it has one.
    pub fn set_session_expiry(&mut self, id: ClientId, lifetime: u64) {
        if let Some(key) = self.clients[id.slot()].own_queue
            && let Kind::Session { expiry, .. } = &mut self.queues[key].kind
        {
            *expiry = Some(lifetime);
            self.mark_unsaved(key);
        }
    }

    /// A goodbye that leaves the will standing.
    pub fn abandon(&mut self, id: ClientId) {
        self.depart(id, Departure::Vanished, None);
    }

    /// Ends what a name's earlier client left and this one does not take up. Returns whether that
    /// included a session.
    pub(super) fn make_way(&mut self, name: &Name, fresh: bool) -> bool {
        let ended = |key: &QueueKey| self.queues[*key].ends_at(&self.limits) <= self.now.steady;
        let discarded = self.sessions.get(name).copied().filter(|key| fresh || ended(key));
        if let Some(key) = discarded {
            self.delete_queue(key);
        }
        self.publish_will_left(name, self.sessions.contains_key(name));
        discarded.is_some()
    }

    /// Takes up a session's tickets and groups. Call it before the session is served.
    pub(super) fn resume_session(&mut self, id: ClientId, key: QueueKey) {
        let queue = &self.queues[key];
        if queue.backlog.span().is_some() {
            // So that a restart knows that some of the backlog may have gone out.
            self.hurry();
        }
        self.resume_tickets(id, key);
        for (group, subscription) in self.shares(key) {
            match self.durable.get(&group) {
                Some(&group) if !self.may_rejoin(id, group) => self.set_share(key, group, None),
                Some(&group) => {
                    self.note_user(id, group, false);
                    self.attach(
                        group,
                        Member { client: id, subscription: 0, qos: subscription.qos },
                    );
                    self.serve(group);
                }
                None => drop(self.ledger(key).set_share(group, None)),
            }
        }
    }

    /// Checks that the client's session has room for another entry.
    pub(super) fn admit_entry(&mut self, id: ClientId) -> Result<QueueKey, Refusal> {
        self.admit_state(Queue::COST + Ledger::COST + Ledger::ENTRY_COST, Share::Queues)?;
        Ok(self.own_queue(id))
    }

    /// Notes in session `key` that it is subscribed to `group`, or with `None` that it isn't.
    pub(super) fn set_share(&mut self, key: QueueKey, group: QueueKey, new: Option<Subscription>) {
        let group_id = self.queues[group].id;
        let before = self.ledger(key).set_share(group_id, new);
        self.queues[key].has_options |= new.is_some_and(|new| !new.is_plain());
        match (before, new) {
            (None, Some(_)) => self.count_sharer(group_id, 1),
            (Some(_), None) => self.count_sharer(group_id, -1),
            _ => {}
        }
        if before != new && self.queues[key].is_durable() {
            let queue = self.queues[key].id;
            self.redefine(key, &Record::Shared { queue, group: group_id, subscription: new });
        }
    }

    pub(super) fn shares(&self, key: QueueKey) -> Vec<(QueueId, Subscription)> {
        let shares = self.queues[key].ledger.iter().flat_map(|ledger| ledger.shares());
        shares.map(|(&group, &subscription)| (group, subscription)).collect()
    }

    /// A fleeting group that is left with no session is deleted by its timer.
    pub(super) fn count_sharer(&mut self, group: QueueId, change: i32) {
        if let Some(&key) = self.durable.get(&group)
            && let Some(sharers) = &mut self.queues[key].sharers
        {
            *sharers = sharers.saturating_add_signed(change);
            self.arm_queue(key);
        }
    }

    pub(super) fn ledger(&mut self, key: QueueKey) -> &mut Ledger {
        self.queues[key].ledger.get_or_insert_with(|| Box::new(Ledger::new(&self.state)))
    }

    /// Takes queue `own` out of those reached, unless a filter lets its client's own messages in.
    pub(super) fn spare_publisher(&mut self, own: QueueKey, topic: &str) {
        let Some(index) = self.reached.iter().position(|&(key, _)| key == own) else { return };
        let mut best = None;
        self.router.visit_key(topic, &own, |subscription| {
            best = best.max((!subscription.no_local).then_some(subscription.qos));
        });
        self.reached_by = None;
        match best {
            Some(qos) => self.reached[index].1 = qos,
            None => drop(self.reached.remove(index)),
        }
    }
}

/// Adds to a delivery from queue `key` what the client's subscriptions ask for.
#[inline(always)]
pub(super) fn apply_options(
    delivery: &mut Delivery,
    client: &Client,
    key: QueueKey,
    queues: &slab::Slab<Queue>,
    router: &mut Router<QueueKey, Subscription>,
) {
    let Some(own) = client.own_queue.filter(|&own| queues[own].has_options) else { return };
    let mut labels = SmallVec::new();
    let mut apply = |subscription: &Subscription| {
        delivery.retain |= subscription.keep_retain && delivery.message.retain;
        labels.extend((subscription.label != 0).then_some(subscription.label));
    };
    if own == key {
        router.visit_key(&delivery.message.topic, &key, apply);
    } else if let Some(ledger) = &queues[own].ledger {
        ledger.shares().get(&queues[key].id).into_iter().for_each(&mut apply);
    }
    delivery.labels = (!labels.is_empty()).then(|| Box::new(labels));
}
