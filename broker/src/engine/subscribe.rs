//! Queues being made, joined, left and deleted.

use motemq_wire::Code;

use super::memory::Share;
use super::model::{
    ClientId, Filter, NEVER, Name, Output, Qos, Refusal, SendRetained, Subscription,
};
use super::record::{QueueId, Record};
use super::state::{Kind, Member, Queue, QueueKey, Router, Timer};
use super::{DropCause, Engine, Wish};

impl Engine {
    /// Joins `group`, or without one adds `filter` to the client's own queue. Answers `number`.
    pub fn subscribe(
        &mut self,
        id: ClientId,
        number: u64,
        filter: Filter,
        group: Option<Name>,
        qos: Qos,
    ) {
        let (subscription, retained) = (Subscription::plain(qos), SendRetained::IfNew);
        if let Err(refusal) = self.try_subscribe(id, number, filter, group, subscription, retained)
        {
            self.refuse(id, number, refusal);
        }
    }

    /// As [`subscribe`](Self::subscribe), with options. A refusal is the caller's to pass on.
    pub fn try_subscribe(
        &mut self,
        id: ClientId,
        number: u64,
        filter: Filter,
        group: Option<Name>,
        subscription: Subscription,
        retained: SendRetained,
    ) -> Result<(), Refusal> {
        // Making room for the request may have closed the client, which would then never leave.
        if !self.is_open(id) {
            return Ok(());
        }
        self.permit_subscribe(id, &filter, group.as_ref())?;
        let key = match group {
            Some(name) => self.join_group(id, number, filter.clone(), name, subscription)?,
            None => self.add_own_filter(id, filter.clone(), subscription, retained)?,
        };
        let (client, queue) = (&self.clients[id.slot()], self.queues[key].id);
        let own = client.own_queue.filter(|_| client.resumable);
        match self.queues[key].kind {
            _ if !self.is_node() => self.answer_when_safe(id, number, self.subscribed_at(key, own)),
            Kind::Group { .. } => self.ask_cluster(id, number, Wish::Join(queue)),
            _ => self.ask_cluster(id, number, Wish::Feed { queue, filter }),
        }
        self.arm_reports(key);
        self.serve(key);
        Ok(())
    }

    /// The sequence number that covers a subscription to queue `key`, by a client with this `own`.
    pub(super) fn subscribed_at(&self, key: QueueKey, own: Option<QueueKey>) -> u64 {
        let changed = own.into_iter().chain([key]).map(|key| &self.queues[key]);
        changed.filter(|queue| queue.is_durable()).map(|queue| queue.defined_at).max().unwrap_or(0)
    }

    pub fn is_subscribed(&self, id: ClientId, filter: &Filter, group: Option<&Name>) -> bool {
        let client = &self.clients[id.slot()];
        match group {
            Some(name) => (self.groups.get(&(filter.clone(), name.clone())))
                .is_some_and(|key| client.queues.contains(key)),
            None => {
                client.own_queue.is_some_and(|key| self.queues[key].filters.contains_key(filter))
            }
        }
    }

    /// Undoes a subscribe, if there was one. A group stays. Answers `number`.
    pub fn unsubscribe(&mut self, id: ClientId, number: u64, filter: Filter, group: Option<Name>) {
        let mut defined_at = 0;
        if let Some(name) = group {
            let key = self.groups.get(&(filter, name));
            if let Some(&key) = key.filter(|key| self.clients[id.slot()].queues.contains(key)) {
                self.leave(id, key, false);
                self.wake_if_starved(id);
                if self.clients[id.slot()].resumable {
                    let own = self.own_queue(id);
                    self.set_share(own, key, None);
                    let own = &self.queues[own];
                    defined_at = if own.is_durable() { own.defined_at } else { 0 };
                }
            }
        } else if let Some(key) = self.clients[id.slot()].own_queue {
            let removed = self.remove_filter(key, &filter);
            if self.queues[key].is_durable() {
                if removed {
                    let queue = self.queues[key].id;
                    self.redefine(key, &Record::Unsubscribed { queue, filter: &filter });
                }
                defined_at = self.queues[key].defined_at;
            }
        }
        self.answer_when_safe(id, number, defined_at);
    }

    /// Deletes a group with all that it holds, and tells its members. Answers `number`.
    pub fn delete_group(&mut self, id: ClientId, number: u64, filter: Filter, name: Name) {
        if let Err(refusal) = self.permit_group(id, &filter, &name) {
            return self.refuse(id, number, refusal);
        }
        let group = (filter, name);
        let Some(&key) = self.groups.get(&group) else {
            let (filter, name) = group;
            let why = format_args!("there is no group {name} on {filter}; give both as subscribed");
            return self.refuse(id, number, Refusal::new(Code::NOT_FOUND, why));
        };
        if let Err(refusal) = self.permit_delete(id, key, &group.1) {
            return self.refuse(id, number, refusal);
        }
        if self.is_node() {
            return self.ask_cluster(id, number, Wish::Delete(self.queues[key].id));
        }
        self.delete_queue(key);
        self.answer_when_safe(id, number, self.last_seq);
    }

    /// Attaches a client to its session, and returns whether that was already there.
    pub(super) fn enter_session(&mut self, id: ClientId, name: Name, expiry: Option<u64>) -> bool {
        let present = self.sessions.get(&name).copied();
        let kind = Kind::Session { name, expiry, vacant_since: None };
        let key = match present {
            Some(key) => {
                self.queues[key].kind = kind;
                // Ahead of its new messages, or after a crash it could expire with them as if its
                // client had never returned.
                let records = self.queues[key].definition().into_iter().collect();
                self.write_records(records, self.lazy_due());
                self.mark_unsaved(key);
                key
            }
            None => self.create_queue(kind),
        };
        self.join_own(id, key);
        if self.clients[id.slot()].resumable {
            self.resume_session(id, key);
        }
        self.serve(key);
        present.is_some()
    }

    /// Takes a member out. Its unacked messages return at once, as failed attempts if `blamed`.
    pub(super) fn leave(&mut self, id: ClientId, key: QueueKey, blamed: bool) {
        let unsent = self.detach(id, key);
        for flight in self.take_flights(id, key) {
            let failed = blamed && unsent.binary_search(&flight.tag).is_err();
            self.take_back(flight, failed, false);
        }
        match &mut self.queues[key].kind {
            Kind::Watch => return self.remove_queue(key),
            Kind::Session { vacant_since, .. } => {
                *vacant_since = Some(self.now.steady);
                self.mark_unsaved(key);
            }
            Kind::Group { .. } => {}
        }
        self.arm_queue(key);
        self.serve(key);
    }

    pub(super) fn arm_queue(&mut self, key: QueueKey) {
        let now = self.now.steady;
        let queue = &mut self.queues[key];
        let retry = queue.held.next_due(now).unwrap_or(NEVER);
        // A check that is already due is waiting for a read, which will arm the next.
        let expiry = if queue.expiry_check > now { queue.expiry_check } else { NEVER };
        let pause = queue.recalls.front().map(|recall| recall.paused_until).filter(|&at| at > now);
        let deadline =
            retry.min(expiry).min(pause.unwrap_or(NEVER)).min(queue.ends_at(&self.limits));
        self.timers.arm(Timer::Queue(key), &mut queue.timer, deadline);
    }

    pub(super) fn handle_queue_timer(&mut self, key: QueueKey) {
        let queue = &mut self.queues[key];
        queue.timer = NEVER;
        if queue.ends_at(&self.limits) <= self.now.steady {
            let left = queue.backlog.messages() + queue.held.len() as u64;
            if left > 0 {
                self.stats.note_drop(self.now.steady, DropCause::SessionExpired, &queue.kind, left);
            }
            return self.delete_queue(key);
        }
        // A retry may suit a member that the message at the front did not.
        queue.stalled = false;
        self.serve(key);
        self.arm_queue(key);
    }

    /// Adds a queue to the tables, whether it is new or restored.
    pub(super) fn insert_queue(&mut self, id: QueueId, kind: Kind) -> QueueKey {
        let key = self.queues.insert(Queue::new(id, kind, &self.limits, &self.state));
        let account = match &self.queues[key].kind {
            Kind::Watch => return key,
            Kind::Session { name, .. } => {
                self.sessions.insert(name.clone(), key);
                self.accounts.by_key(name.account())
            }
            Kind::Group { name, filter } => {
                self.groups.insert((filter.clone(), name.clone()), key);
                self.insert_filter(key, filter.clone(), Subscription::plain(Qos::AtLeastOnce));
                if self.is_node() {
                    self.queues[key].share();
                }
                self.accounts.by_key(None)
            }
        };
        self.queues[key].set_account(Some(&account));
        self.durable.insert(id, key);
        key
    }

    /// Takes a queue with no members out of the tables.
    pub(super) fn remove_queue(&mut self, key: QueueKey) {
        self.shares(key).into_iter().for_each(|(group, _)| self.count_sharer(group, -1));
        self.close_loan(key);
        let mut queue = self.queues.remove(key);
        queue.set_account(None);
        self.timers.disarm(Timer::Queue(key), &mut queue.timer);
        self.reached_by = None;
        queue.filters.keys().for_each(|filter| self.router.remove(filter, &key));
        self.durable.remove(&queue.id);
        match queue.kind {
            Kind::Group { name, filter } => drop(self.groups.remove(&(filter, name))),
            Kind::Session { name, .. } => drop(self.sessions.remove(&name)),
            Kind::Watch => {}
        }
    }

    /// Returns the subscription that the filter had before.
    pub(super) fn insert_filter(
        &mut self,
        key: QueueKey,
        filter: Filter,
        subscription: Subscription,
    ) -> Option<Subscription> {
        let queue = &mut self.queues[key];
        self.router.insert(&filter, key, subscription);
        queue.has_options |= !subscription.is_plain();
        self.reached_by = None;
        let cost = filter_cost(&filter);
        let before = queue.filters.insert(filter, subscription);
        queue.charge.add(if before.is_none() { cost } else { 0 });
        before
    }

    pub(super) fn remove_filter(&mut self, key: QueueKey, filter: &Filter) -> bool {
        let queue = &mut self.queues[key];
        let removed = queue.filters.remove(filter).is_some();
        if removed {
            queue.recalls.retain(|recall| recall.filter != *filter);
            queue.charge.remove(filter_cost(filter));
            self.router.remove(filter, &key);
            self.reached_by = None;
        }
        removed
    }

    fn join_group(
        &mut self,
        id: ClientId,
        number: u64,
        filter: Filter,
        name: Name,
        subscription: Subscription,
    ) -> Result<QueueKey, Refusal> {
        let resumable = self.clients[id.slot()].resumable;
        let session = resumable.then(|| self.admit_entry(id)).transpose()?;
        let group = (filter, name);
        let found = self.groups.get(&group).copied();
        let key = match found {
            Some(key) => self.admit_state(MEMBER_COST, Share::Clients).map(|()| key)?,
            None => {
                let (filter, name) = group;
                self.admit_state(Queue::COST + filter_cost(&filter), Share::Queues)?;
                self.check_storage()?;
                let id = self.next_seq();
                let key = self.insert_queue(id, Kind::Group { name, filter });
                self.queues[key].set_fleeting(resumable, &self.limits);
                self.define(key);
                key
            }
        };
        self.note_user(id, key, found.is_none());
        if let Some(session) = session {
            self.set_share(session, key, Some(subscription));
        } else if self.queues[key].sharers.is_some() {
            self.queues[key].set_fleeting(false, &self.limits);
            self.define(key);
        }
        let member = Member { client: id, subscription: number, qos: subscription.qos };
        let queue = &mut self.queues[key];
        match queue.members.iter_mut().find(|member| member.client == id) {
            Some(existing) => existing.qos = member.qos,
            None => self.attach(key, member),
        }
        Ok(key)
    }

    fn add_own_filter(
        &mut self,
        id: ClientId,
        filter: Filter,
        subscription: Subscription,
        retained: SendRetained,
    ) -> Result<QueueKey, Refusal> {
        let own = self.clients[id.slot()].own_queue;
        if !own.is_some_and(|key| self.queues[key].filters.contains_key(&filter)) {
            self.admit_state(Queue::COST + filter_cost(&filter), Share::Queues)?;
        }
        let key = self.own_queue(id);
        self.screen_filter(id, key, &filter);
        let before = self.insert_filter(key, filter.clone(), subscription);
        let wanted = retained == SendRetained::Always
            || (retained == SendRetained::IfNew && before.is_none());
        if wanted {
            self.recall_report(key, &filter);
        }
        let recalling = wanted && (self.is_node() || self.may_recall(&filter));
        if recalling {
            self.queues[key].recalls.retain(|recall| recall.filter != filter);
            self.start_recall(key, filter.clone(), self.last_seq + 1);
            if self.is_node() {
                self.queues[key].recalls.back_mut().expect("it has begun").paused_until = NEVER;
            }
        }
        if (recalling || before != Some(subscription)) && self.queues[key].is_durable() {
            let queue = self.queues[key].id;
            self.redefine(key, &Record::subscribed(queue, &filter, subscription, recalling));
        }
        Ok(key)
    }

    /// The client's session, or its watch, which is made if need be.
    pub(super) fn own_queue(&mut self, id: ClientId) -> QueueKey {
        self.clients[id.slot()].own_queue.unwrap_or_else(|| {
            let key = self.create_queue(Kind::Watch);
            self.join_own(id, key);
            key
        })
    }

    fn create_queue(&mut self, kind: Kind) -> QueueKey {
        let id = self.next_seq();
        let key = self.insert_queue(id, kind);
        self.define(key);
        key
    }

    pub(super) fn define(&mut self, key: QueueKey) {
        if let Some(definition) = self.queues[key].definition() {
            let records = std::iter::once(definition).collect();
            self.queues[key].defined_at = self.write_records(records, self.lazy_due());
            // Its progress repeats the definition, so one damaged record cannot lose the queue.
            self.mark_unsaved(key);
        }
    }

    pub(super) fn redefine(&mut self, key: QueueKey, record: &Record<'_>) {
        self.queues[key].defined_at = self.write_lazily(record);
    }

    pub(super) fn delete_queue(&mut self, key: QueueKey) {
        while let Some(&Member { client, subscription, .. }) = self.queues[key].members.first() {
            self.detach(client, key);
            self.take_flights(client, key);
            let refusal = Box::new(Refusal::new(Code::GROUP_DELETED, "the group was deleted"));
            if self.clients[client.slot()].resumable {
                self.close(client, *refusal);
                continue;
            }
            self.answer(client, Output::Refuse { number: subscription, refusal });
            self.wake_if_starved(client);
        }
        let queue = &self.queues[key];
        self.journal.garbage += queue.bytes();
        let deleted = Record::Deleted { queue: queue.id };
        self.remove_queue(key);
        self.write_lazily(&deleted);
    }

    fn join_own(&mut self, id: ClientId, key: QueueKey) {
        self.clients[id.slot()].own_queue = Some(key);
        let resumable = self.clients[id.slot()].resumable;
        let qos = if resumable { Qos::ExactlyOnce } else { Qos::AtLeastOnce };
        self.attach(key, Member { client: id, subscription: 0, qos });
    }

    pub(super) fn attach(&mut self, key: QueueKey, member: Member) {
        let queue = &mut self.queues[key];
        queue.members.push(member);
        (queue.stalled, queue.slow) = (false, false);
        queue.charge.add(MEMBER_COST);
        self.clients[member.client.slot()].queues.push_back(key);
        self.arm_reports(key);
        self.review_loan(key);
    }

    /// Ends a membership, and returns the tags of its deliveries that never left the outbox.
    fn detach(&mut self, id: ClientId, key: QueueKey) -> Vec<u64> {
        self.review_loan(key);
        let queue = &mut self.queues[key];
        queue.members.retain(|member| member.client != id);
        queue.stalled = false;
        queue.charge.remove(MEMBER_COST);
        let client = &mut self.clients[id.slot()];
        // A client that departs leaves its queues from the front, so this is not quadratic.
        if let Some(index) = client.queues.iter().position(|&other| other == key) {
            client.queues.remove(index);
        }
        client.own_queue = client.own_queue.filter(|&own| own != key);
        if queue.out_messages == 0 { Vec::new() } else { client.withdraw(key) }
    }
}

/// A member in its queue's list, and the queue in its client's, both with room to grow.
const MEMBER_COST: usize = 2 * (size_of::<Member>() + size_of::<QueueKey>());

fn filter_cost(filter: &Filter) -> usize {
    Router::<QueueKey, Subscription>::cost(filter)
}
