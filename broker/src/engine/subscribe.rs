//! Queues being made, joined, left and deleted.

use motemq_wire::Code;

use super::memory::Share;
use super::model::{ClientId, Filter, NEVER, Name, Output, Qos, Refusal};
use super::record::{QueueId, Record};
use super::state::{Kind, Member, Queue, QueueKey, Recall, Router, Timer};
use super::{DropCause, Engine};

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
        let subscribed = match group {
            Some(name) => self.join_group(id, number, filter, name, qos),
            None => self.add_own_filter(id, filter, qos),
        };
        match subscribed {
            Ok(key) => {
                let queue = &self.queues[key];
                let defined_at = if queue.is_durable() { queue.defined_at } else { 0 };
                self.answer_when_safe(id, number, defined_at);
                self.serve(key);
            }
            Err(refusal) => self.refuse(id, number, refusal),
        }
    }

    /// Undoes a subscribe, if there was one. A group stays. Answers `number`.
    pub fn unsubscribe(&mut self, id: ClientId, number: u64, filter: Filter, group: Option<Name>) {
        let mut defined_at = 0;
        if let Some(name) = group {
            let key = self.groups.get(&(filter, name));
            if let Some(&key) = key.filter(|key| self.clients[id.slot()].queues.contains(key)) {
                self.leave(id, key, false);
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
        let group = (filter, name);
        let Some(&key) = self.groups.get(&group) else {
            let (filter, name) = group;
            let why = format_args!("there is no group {name} on {filter}; give both as subscribed");
            return self.refuse(id, number, Refusal::new(Code::NOT_FOUND, why));
        };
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
        let deadline = retry.min(expiry).min(queue.ends_at(&self.limits));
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
        match &self.queues[key].kind {
            Kind::Watch => return key,
            Kind::Session { name, .. } => drop(self.sessions.insert(name.clone(), key)),
            Kind::Group { name, filter } => {
                self.groups.insert((filter.clone(), name.clone()), key);
                self.insert_filter(key, filter.clone(), Qos::AtLeastOnce);
            }
        }
        self.durable.insert(id, key);
        key
    }

    /// Takes a queue with no members out of the tables.
    pub(super) fn remove_queue(&mut self, key: QueueKey) {
        let mut queue = self.queues.remove(key);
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

    /// Returns the QoS that the filter had before.
    pub(super) fn insert_filter(&mut self, key: QueueKey, filter: Filter, qos: Qos) -> Option<Qos> {
        let queue = &mut self.queues[key];
        self.router.insert(&filter, key, qos);
        self.reached_by = None;
        let cost = filter_cost(&filter);
        let before = queue.filters.insert(filter, qos);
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

    /// Starts sending a queue the retained values that match `filter`.
    pub(super) fn start_recall(&mut self, key: QueueKey, filter: Filter, before: u64) {
        self.queues[key].recalls.push_back(Recall {
            filter,
            before,
            last_topic: None,
            last_seq: 0,
        });
    }

    fn join_group(
        &mut self,
        id: ClientId,
        subscription: u64,
        filter: Filter,
        name: Name,
        qos: Qos,
    ) -> Result<QueueKey, Refusal> {
        let group = (filter, name);
        let key = match self.groups.get(&group) {
            Some(&key) => key,
            None => {
                let (filter, name) = group;
                self.admit_state(Queue::COST + filter_cost(&filter), Share::Clients)?;
                self.check_storage()?;
                self.create_queue(Kind::Group { name, filter })
            }
        };
        let member = Member { client: id, subscription, qos };
        let queue = &mut self.queues[key];
        match queue.members.iter_mut().find(|member| member.client == id) {
            Some(existing) => existing.qos = qos,
            None => self.attach(key, member),
        }
        Ok(key)
    }

    fn add_own_filter(
        &mut self,
        id: ClientId,
        filter: Filter,
        qos: Qos,
    ) -> Result<QueueKey, Refusal> {
        let own = self.clients[id.slot()].own_queue;
        if !own.is_some_and(|key| self.queues[key].filters.contains_key(&filter)) {
            self.admit_state(Queue::COST + filter_cost(&filter), Share::Clients)?;
        }
        let key = own.unwrap_or_else(|| {
            let key = self.create_queue(Kind::Watch);
            self.join_own(id, key);
            key
        });
        let before = self.insert_filter(key, filter.clone(), qos);
        let recalling = before.is_none() && self.retained.matching(&filter, None).next().is_some();
        if recalling {
            self.start_recall(key, filter.clone(), self.last_seq + 1);
        }
        if before != Some(qos) && self.queues[key].is_durable() {
            let queue = self.queues[key].id;
            self.redefine(key, &Record::Subscribed { queue, filter: &filter, qos, recalling });
        }
        Ok(key)
    }

    fn create_queue(&mut self, kind: Kind) -> QueueKey {
        let id = self.next_seq();
        let key = self.insert_queue(id, kind);
        if let Some(definition) = self.queues[key].definition() {
            let records = std::iter::once(definition).collect();
            self.queues[key].defined_at = self.write_records(records, self.lazy_due());
            // Its progress repeats the definition, so one damaged record cannot lose the queue.
            self.mark_unsaved(key);
        }
        key
    }

    fn redefine(&mut self, key: QueueKey, record: &Record<'_>) {
        self.queues[key].defined_at = self.write_lazily(record);
    }

    fn delete_queue(&mut self, key: QueueKey) {
        while let Some(&Member { client, subscription, .. }) = self.queues[key].members.first() {
            self.detach(client, key);
            self.take_flights(client, key);
            let refusal = Box::new(Refusal::new(Code::GROUP_DELETED, "the group was deleted"));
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
        self.attach(key, Member { client: id, subscription: 0, qos: Qos::AtLeastOnce });
    }

    fn attach(&mut self, key: QueueKey, member: Member) {
        let queue = &mut self.queues[key];
        queue.members.push(member);
        (queue.stalled, queue.slow) = (false, false);
        queue.charge.add(MEMBER_COST);
        self.clients[member.client.slot()].queues.push_back(key);
    }

    /// Ends a membership, and returns the tags of its deliveries that never left the outbox.
    fn detach(&mut self, id: ClientId, key: QueueKey) -> Vec<u64> {
        let queue = &mut self.queues[key];
        queue.members.retain(|member| member.client != id);
        queue.stalled = false;
        queue.charge.remove(MEMBER_COST);
        let client = &mut self.clients[id.slot()];
        client.queues.retain(|&other| other != key);
        client.own_queue = client.own_queue.filter(|&own| own != key);
        client.withdraw(key)
    }
}

/// A member in its queue's list, and the queue in its client's, both with room to grow.
const MEMBER_COST: usize = 2 * (size_of::<Member>() + size_of::<QueueKey>());

fn filter_cost(filter: &Filter) -> usize {
    Router::<QueueKey, Qos>::cost(filter)
}
