//! A message's way out: a queue offers it, a member takes it, and the member acks or fails it.

use std::rc::Rc;

use super::clients::Room;
use super::queues::{InFlight, Member, Next, Offer, Settled};
use super::routing::Route;
use super::{ClientId, Delivery, Engine, Message, Output, Qos, QueueKey};

impl Engine {
    /// Takes a client that has new output.
    pub fn poll_woken(&mut self) -> Option<ClientId> {
        self.clients.poll_woken()
    }

    /// Passes some of the next things to send to `take`, until that returns false. Returns whether
    /// there was any. A client is not woken again until there was none, except to be closed. A
    /// connection that cannot write just stops asking.
    #[inline(always)]
    pub fn drain_output(&mut self, id: ClientId, take: impl FnMut(&mut Output) -> bool) -> bool {
        if self.clients[id].wants_more() {
            self.fill_outbox(id);
        }
        self.clients.drain_output(id, &self.queues, &self.cx, take)
    }

    /// As [`drain_output`](Self::drain_output), for one output.
    #[cfg_attr(not(feature = "api"), allow(dead_code, reason = "some small builds have no caller"))]
    pub fn poll_output(&mut self, id: ClientId) -> Option<Output> {
        let mut taken = None;
        self.drain_output(id, |output| {
            taken = Some(std::mem::replace(output, Output::Pong));
            false
        });
        taken
    }

    pub fn set_window(&mut self, id: ClientId, window: u16) {
        self.clients.set_window(id, window);
    }

    /// Finishes a delivery. An unknown tag is ignored, since the delivery may have timed out.
    #[inline]
    pub fn ack(&mut self, id: ClientId, tag: u64) {
        if let Some(in_flight) = self.clients.take_in_flight(id, tag) {
            let settled = self.queues.ack(in_flight, &mut self.cx);
            self.settle(settled);
            self.clients.wake_if_backlogged(id);
        }
    }

    /// Fails a delivery, which is then retried by the retry ladder.
    pub fn nack(&mut self, id: ClientId, tag: u64) {
        if let Some(in_flight) = self.clients.take_in_flight(id, tag) {
            self.queues.note_answer(in_flight.queue, self.cx.now.steady);
            self.fail(id, in_flight);
        }
    }

    pub(super) fn fail_overdue(&mut self, id: ClientId) {
        while let Some(in_flight) = self.clients.take_timed_out(id, self.cx.now.steady) {
            self.fail(id, in_flight);
        }
        self.clients.arm(id);
    }

    fn fail(&mut self, id: ClientId, in_flight: InFlight) {
        let key = in_flight.queue;
        let settled = self.queues.take_back(in_flight, true, true, &mut self.cx);
        self.settle(settled);
        self.queues.set_stalled(key, false);
        self.serve(key);
        self.clients.wake_if_backlogged(id);
    }

    /// Tells the publisher or the cluster that a queue has let go of a message.
    #[inline(always)]
    pub(super) fn settle(&mut self, settled: Settled) {
        match settled {
            Settled::No => {}
            Settled::Everywhere { seq } => {
                while let Some(waiter) = self.cx.journal.poll_acked(seq) {
                    self.answer_waiter(waiter);
                }
            }
            #[cfg(feature = "cluster")]
            Settled::Fetched { key, seq, outcome } => {
                self.node
                    .iter_mut()
                    .for_each(|node| node.add_outcome(self.queues[key].id(), seq, outcome));
            }
        }
    }

    /// Serves the queues of a client that has made room. Those that deliver go last the next time.
    fn fill_outbox(&mut self, id: ClientId) {
        self.clients.set_backlogged(id, false);
        let mut served = 0;
        for index in 0..self.clients[id].queues().len() {
            let (key, delivered) = (self.clients[id].queues()[index], self.cx.stats.delivered);
            self.queues.set_stalled(key, false);
            self.serve(key);
            if self.cx.stats.delivered > delivered {
                served = index + 1;
            }
            let outbox = self.clients[id].outbox();
            if outbox.is_full(&self.cx.budget) || outbox.is_long() {
                self.clients.set_backlogged(id, true);
                break;
            }
        }
        self.clients.rotate_queues(id, served);
    }

    #[inline(always)]
    pub(super) fn serve_route(&mut self, route: &Route) {
        for &(key, _) in route.iter() {
            if !self.queues[key].is_only_waiting(self.cx.now.steady) {
                self.serve(key);
            }
        }
        if self.queues.has_account_over_limit() {
            self.queues.trim_accounts().into_iter().for_each(|key| self.serve(key));
        }
        // The queues' lists have grown, by more than was known when the message was let in.
        self.keep_within_budget();
    }

    pub(super) fn serve_and_arm(&mut self, key: QueueKey) {
        self.serve(key);
        self.queues.arm(key, &self.cx);
    }

    /// Does all that a queue can do now: load, drop what it must, and deliver what it may.
    pub(super) fn serve(&mut self, key: QueueKey) {
        if !self.pass_on(key) {
            self.serve_in_steps(key);
        }
    }

    /// Moves the QoS 0 messages of a plain watch to its client, which needs few of the checks in
    /// [`serve_one`](Self::serve_one). Returns whether that has emptied the watch.
    #[inline(always)]
    fn pass_on(&mut self, key: QueueKey) -> bool {
        let Some(mut watch) = self.queues.plain_watch(key) else { return false };
        if !self.withdrawals.is_empty() {
            return false;
        }
        let member = watch.member();
        self.cx.stats.delivered += self.clients.send_plain(member, &mut watch, &self.cx);
        watch.is_empty()
    }

    #[inline(never)]
    fn serve_in_steps(&mut self, key: QueueKey) {
        while self.serve_one(key) {}
        self.queues.end_trim(key);
        self.queues.plan_expiry_check(key, &self.cx);
    }

    /// Takes one step, and returns whether there may be another.
    #[inline(always)]
    fn serve_one(&mut self, key: QueueKey) -> bool {
        if self.queues[key].has_more_to_load() {
            self.load(key);
        }
        if self.queues[key].excess() > 0
            && let Some(settled) =
                self.queues.drop_oldest(key, self.queues[key].excess_cause(), &mut self.cx)
        {
            self.settle(settled);
            return true;
        }
        let (queue, now) = (&self.queues[key], self.cx.now.steady);
        let (message, offer) = match queue.next(now, queue.can_deliver()) {
            Next::Message(message, offer) => (message, offer),
            Next::Unloaded => return self.queues.load_retry(key, &mut self.cx),
            Next::Nothing => return false,
        };
        let cause = queue.drop_cause(message, now);
        if (cause.is_some() || self.withdrawals.covers(message))
            && !self.mqtt.is_in_handshake(queue, offer.seq)
        {
            let settled = self.queues.discard(key, offer, cause, &mut self.cx);
            self.settle(settled);
            return true;
        }
        if !queue.can_deliver() || (!offer.is_retry && queue.has_too_many_retries(&self.cx.budget))
        {
            return false;
        }

        let mut any_full = false;
        for nth in 0..queue.members().len() {
            let (index, member) = queue.member_in_turn(nth);
            let member = Member { qos: offer.qos.min(member.qos), ..member };
            match self.room(key, member, message, offer.failures) {
                Room::Now => {
                    self.deliver(key, offer, index, member);
                    return true;
                }
                Room::Later => {
                    self.clients.set_backlogged(member.client, true);
                    any_full = true;
                }
                Room::Never => {}
            }
        }
        if any_full {
            self.queues.set_stalled(key, true);
            return false;
        }
        let settled = self.queues.reject_too_large(key, offer, &mut self.cx);
        self.settle(settled);
        true
    }

    fn load(&mut self, key: QueueKey) {
        if self.retained.replay(key, &mut self.queues, &mut self.cx) {
            // The replay waits for room, so the next ack must have the queue served.
            self.queues[key]
                .members()
                .iter()
                .for_each(|it| self.clients.set_backlogged(it.client, true));
        }
        self.queues.refill(key, &mut self.cx);
    }

    #[inline(always)]
    #[cfg_attr(not(feature = "mqtt"), expect(unused_variables))]
    fn room(&self, key: QueueKey, member: Member, message: &Rc<Message>, failures: u32) -> Room {
        let client = &self.clients[member.client];
        #[cfg(feature = "mqtt")]
        if client.is_mqtt() {
            if !self.mqtt.fits(client, key, member, message, failures, &self.queues) {
                return Room::Never;
            }
            let in_use = self.mqtt.packet_ids_in_use(member.client);
            return client.room(message, member, failures, in_use, &self.cx.budget);
        }
        client.room(message, member, failures, client.in_flight().len(), &self.cx.budget)
    }

    #[inline(always)]
    fn deliver(&mut self, key: QueueKey, offer: Offer, index: usize, member: Member) {
        let (Member { client: id, subscription, qos }, now) = (member, self.cx.now.steady);
        let (message, settled) = self.queues.deliver(key, offer, index, qos, &mut self.cx);
        self.settle(settled);
        self.cx.stats.delivered += 1;
        let mut delivery = Delivery::new(message, qos, subscription, offer.failures);
        if qos != Qos::AtMostOnce {
            delivery.tag =
                self.clients.add_in_flight(id, key, &delivery.message, offer.failures, &self.cx);
        }
        #[cfg(feature = "mqtt")]
        if self.clients[id].is_mqtt() {
            self.prepare_mqtt_delivery(id, key, &mut delivery, offer.is_retry);
        }
        if self.clients[id].is_peer() {
            delivery.message = self.federation.stamp(id, delivery.message, offer.failures, now);
        }
        self.clients.send(id, Output::Deliver(delivery), now);
    }
}
