//! Clients join and leave queues, and queues are deleted.

use std::ops::Range;

use motemq_wire::Code;

use super::budget::Share;
use super::queues::{InFlight, Kind, Member, Queue};
use super::{
    ClientId, Delivery, Engine, Filter, Name, Output, Piece, Qos, QueueKey, Refusal, SendRetained,
    Subscription, Topic,
};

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
        let result = self.try_subscribe(id, number, filter, group, subscription, retained);
        result.unwrap_or_else(|refusal| self.refuse(id, number, refusal));
    }

    /// As [`subscribe`](Self::subscribe), with options. It leaves a refusal for the caller to pass on.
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
        let is_new = match &group {
            Some(name) => self.queues.group(&filter, name).is_none(),
            None => !self.clients[id].is_subscribed(&filter, None, &self.queues),
        };
        if is_new && group.is_some() {
            self.make_room_for_queue(&self.clients[id].account().clone());
        }
        self.clients[id].permit_subscribe(&filter, group.as_ref(), &self.queues)?;
        if is_new {
            let widest = if group.is_some() { Share::Queues } else { Share::Updates };
            self.admit_client_state(id, Queue::cost_with(&filter), widest)?;
        }
        let key = match group {
            Some(name) => self.join_group(id, number, filter.clone(), name, subscription)?,
            None => self.add_filter(id, &filter, subscription, retained),
        };
        if !self.queues.in_cluster() {
            let session = self.clients[id].own_queue().filter(|_| self.clients[id].is_mqtt());
            let session_at = session.map_or(0, |own| self.queues[own].defined_at());
            self.answer_when_safe(id, number, session_at.max(self.queues[key].defined_at()));
        }
        #[cfg(feature = "cluster")]
        if let Some(node) = &mut self.node {
            let request = super::RequestKind::subscribe(&self.queues[key], filter);
            node.ask(id, number, request, &mut self.clients);
        }
        self.monitor.arm_reports(&self.queues[key], &self.cx);
        self.serve(key);
        // Lasting state is let in by its share alone, so traffic may have to give way now.
        self.keep_within_budget();
        Ok(())
    }

    /// Undoes a subscribe, if there was one. A group stays. Answers `number`.
    pub fn unsubscribe(&mut self, id: ClientId, number: u64, filter: Filter, group: Option<Name>) {
        let mut changed = self.clients[id].own_queue().filter(|_| group.is_none());
        if let Some(own) = changed {
            self.queues.unsubscribe(own, &filter, &mut self.cx.journal);
        } else if let Some(key) = group.and_then(|name| self.queues.group(&filter, &name))
            && self.clients[id].queues().contains(&key)
        {
            self.leave(id, key, false);
            self.clients.wake_if_backlogged(id);
            changed = self.clients[id].is_mqtt().then(|| self.own_queue(id));
            #[cfg(feature = "mqtt")]
            if let Some(own) = changed {
                self.mqtt.set_shared(
                    own,
                    self.queues[key].id(),
                    None,
                    &mut self.queues,
                    &mut self.cx,
                );
            }
        }
        self.answer_when_safe(id, number, changed.map_or(0, |own| self.queues[own].defined_at()));
    }

    /// Deletes a group with all that it holds, and tells its members. Answers `number`.
    pub fn delete_group(&mut self, id: ClientId, number: u64, filter: Filter, name: Name) {
        let key = match self.clients[id].permit_delete(&filter, &name, &self.queues) {
            Ok(key) => key,
            Err(refusal) => return self.refuse(id, number, refusal),
        };
        #[cfg(feature = "cluster")]
        if let Some(node) = &mut self.node {
            let request = super::RequestKind::Delete(self.queues[key].id());
            return node.ask(id, number, request, &mut self.clients);
        }
        self.delete_queue(key);
        self.answer_when_safe(id, number, self.last_seq());
    }

    fn join_group(
        &mut self,
        id: ClientId,
        number: u64,
        filter: Filter,
        name: Name,
        subscription: Subscription,
    ) -> Result<QueueKey, Refusal> {
        let is_mqtt = self.clients[id].is_mqtt();
        #[cfg(feature = "mqtt")]
        let session = is_mqtt.then(|| self.mqtt_session_with_room(id)).transpose()?;
        let (key, is_new) = self.queues.open_group(filter, name, is_mqtt, &mut self.cx)?;
        self.queues.note_user(key, self.clients[id].account(), is_new, &mut self.cx.journal);
        #[cfg(feature = "mqtt")]
        if let Some(own) = session {
            let group = self.queues[key].id();
            self.mqtt.set_shared(own, group, Some(subscription), &mut self.queues, &mut self.cx);
        }
        if !is_mqtt {
            self.queues.make_permanent(key, &mut self.cx);
        }
        self.join(key, Member { client: id, subscription: number, qos: subscription.qos });
        Ok(key)
    }

    fn add_filter(
        &mut self,
        id: ClientId,
        filter: &Filter,
        subscription: Subscription,
        retained: SendRetained,
    ) -> QueueKey {
        let key = self.own_queue(id);
        self.queues.restrict(key, filter, self.clients[id].permissions().rights());
        let before = self.queues.insert_filter(key, filter.clone(), subscription);
        let wanted = retained == SendRetained::Always
            || (retained == SendRetained::IfNew && before.is_none());
        if wanted {
            self.replay_reports(key, filter);
        }
        let replays = wanted && (self.queues.in_cluster() || self.retained.may_match(filter));
        if replays {
            // A node's replay waits until it has the cluster's latest values.
            let is_paused = self.queues.in_cluster();
            self.queues.start_replay(key, filter.clone(), self.last_seq() + 1, is_paused);
        }
        if replays || before != Some(subscription) {
            self.queues.save_filter(key, filter, replays, &mut self.cx.journal);
        }
        key
    }

    /// The client's session, or its watch, which is made if need be.
    pub(super) fn own_queue(&mut self, id: ClientId) -> QueueKey {
        self.clients[id].own_queue().unwrap_or_else(|| {
            let key = self.queues.create(Kind::Watch, false, &mut self.cx);
            self.join_own(id, key);
            key
        })
    }

    pub(super) fn join_own(&mut self, id: ClientId, key: QueueKey) {
        let qos = if self.clients[id].is_mqtt() { Qos::ExactlyOnce } else { Qos::AtLeastOnce };
        self.join(key, Member { client: id, subscription: 0, qos });
    }

    pub(super) fn join(&mut self, key: QueueKey, member: Member) {
        if self.queues.add_member(key, member) {
            self.clients.join(member.client, &self.queues[key]);
            self.monitor.arm_reports(&self.queues[key], &self.cx);
            #[cfg(feature = "cluster")]
            self.node.iter_mut().for_each(|node| node.wake_group(&self.queues[key]));
        }
    }

    /// Takes a member out. Its unacked messages are retried at once. If they have `failed`, those
    /// that were really sent lose an attempt.
    pub(super) fn leave(&mut self, id: ClientId, key: QueueKey, failed: bool) {
        let (unacked, unsent) = self.remove_member(id, key);
        for in_flight in unacked {
            let failed =
                failed && unsent.binary_search_by_key(&in_flight.tag, |it| it.tag).is_err();
            let settled = self.queues.take_back(in_flight, failed, false, &mut self.cx);
            self.settle(settled);
        }
        drop(unsent);
        if self.queues[key].is_watch() {
            return self.delete_queue(key);
        }
        self.queues.handle_left(key, &mut self.cx);
        self.serve(key);
    }

    /// Answers `number` with part of a retained value.
    pub fn read_retained(&mut self, id: ClientId, number: u64, topic: &Topic, range: Range<u32>) {
        let why = "the topic has no retained value; publish one there first";
        let found = self.clients[id].permissions().check_read(topic).and_then(|()| {
            self.retained.get_with_hash(topic).ok_or_else(|| Refusal::new(Code::NOT_FOUND, why))
        });
        match found {
            Ok((value, hash)) => {
                self.answer(id, Output::Piece(Box::new(Piece { number, value, range, hash })))
            }
            Err(refusal) => self.refuse(id, number, refusal),
        }
    }

    /// Deletes a queue that nobody uses any more. An ephemeral group with a policy is only
    /// suspended, so that the policy holds when its members return.
    pub(super) fn end_queue(&mut self, key: QueueKey) {
        if !self.queues[key].outlives_its_sessions() {
            return self.delete_queue(key);
        }
        self.queues.suspend(key, &mut self.cx).into_iter().for_each(|settled| self.settle(settled));
    }

    pub(super) fn delete_queue(&mut self, key: QueueKey) {
        while let Some(&Member { client, subscription, .. }) = self.queues[key].members().first() {
            self.remove_member(client, key);
            let refusal = Refusal::new(Code::GROUP_DELETED, "the group was deleted");
            if self.clients[client].is_mqtt() {
                self.close(client, refusal);
            } else {
                self.answer(client, Output::Refuse { number: subscription, refusal });
                self.clients.wake_if_backlogged(client);
            }
        }
        self.mqtt.remove(self.queues[key].id(), &mut self.queues, &self.cx);
        #[cfg(feature = "cluster")]
        self.node.iter_mut().for_each(|node| node.end_group(&self.queues[key]));
        self.queues.delete(key, &mut self.cx);
    }

    /// Returns the member's unacked deliveries, and those of them that it was never sent.
    fn remove_member(&mut self, id: ClientId, key: QueueKey) -> (Vec<InFlight>, Vec<Delivery>) {
        #[cfg(feature = "cluster")]
        self.node.iter_mut().for_each(|node| node.wake_group(&self.queues[key]));
        self.queues.remove_member(key, id);
        self.clients.leave(id, key);
        let (unacked, unsent) = self.clients.take_from_queue(id, &self.queues[key]);
        #[cfg(feature = "mqtt")]
        unsent.iter().for_each(|it| self.mqtt.withdraw_packet_id(id, it.packet_id));
        (unacked, unsent)
    }
}
