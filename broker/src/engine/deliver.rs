//! A message's way out: handing it to a member, and what comes of that.

use std::rc::Rc;

use super::model::{ClientId, Delivery, Message, Output, Qos};
use super::record::Taken;
use super::resume::apply_options;
use super::state::{Flight, Hold, Member, Next, Outcome, QueueKey, Room};
use super::{DropCause, Engine};

/// A queue keeps the bodies of this many held messages. The rest are read back when due.
const HELD_BODIES: usize = 256;
/// Expired messages are looked for at most this often, since that can take a read.
const EXPIRY_INTERVAL: u64 = 1_000;

impl Engine {
    /// Finishes a delivery. An unknown tag is ignored: it may have timed out.
    #[inline]
    pub fn ack(&mut self, id: ClientId, tag: u64) {
        let Some(Flight { queue: key, taken, body, .. }) = self.clients[id.slot()].land(tag) else {
            return;
        };
        let queue = &mut self.queues[key];
        queue.out_messages -= 1;
        queue.out_bytes -= u64::from(taken.size);
        let routed_at = body.as_ref().map_or(0, |message| message.routed_at);
        queue.slow = self.now.steady - routed_at > self.limits.ack_wait;
        self.stats.acked += 1;
        self.finish(key, taken, body.as_ref());
        self.wake_if_starved(id);
    }

    /// Fails a delivery, which is then retried by the ladder.
    pub fn nack(&mut self, id: ClientId, tag: u64) {
        if let Some(flight) = self.clients[id.slot()].land(tag) {
            self.fail(id, flight);
        }
    }

    pub(super) fn time_out_flights(&mut self, id: ClientId) {
        if !self.clients[id.slot()].times_out() {
            return;
        }
        let now = self.now.steady;
        while let Some(flight) = self.clients[id.slot()].flights.pop_front_if(|f| f.deadline <= now)
        {
            self.fail(id, flight);
        }
    }

    /// Offers a client that has made room to each of its queues. Those that take it up go last the
    /// next time.
    pub(super) fn feed(&mut self, id: ClientId) {
        self.clients[id.slot()].starved = false;
        let mut served = 0;
        for index in 0..self.clients[id.slot()].queues.len() {
            let (key, delivered) = (self.clients[id.slot()].queues[index], self.stats.delivered);
            self.queues[key].stalled = false;
            self.serve(key);
            if self.stats.delivered > delivered {
                served = index + 1;
            }
            // The rest could only find it full.
            let client = &mut self.clients[id.slot()];
            if client.is_full() {
                client.starved = true;
                break;
            }
        }
        self.clients[id.slot()].queues.rotate_left(served);
    }

    /// Does all that a queue can do now: load, drop what it must, and hand out what it may.
    pub(super) fn serve(&mut self, key: QueueKey) {
        while self.serve_one(key) {}
        let now = self.now.steady;
        let queue = &mut self.queues[key];
        let front_expiry = queue.backlog.front().map(|(message, _)| message.expires_at);
        let check = match front_expiry {
            Some(expiry) if queue.expiry_check <= now => expiry.max(now + EXPIRY_INTERVAL),
            Some(expiry) => expiry.max(now + 1).min(queue.expiry_check),
            None if queue.backlog.tail_span().is_none() => super::NEVER,
            None => return,
        };
        if check != std::mem::replace(&mut queue.expiry_check, check) {
            self.arm_queue(key);
        }
    }

    /// Removes a client's unacked deliveries of one queue, for the caller to settle.
    pub(super) fn take_flights(&mut self, id: ClientId, key: QueueKey) -> Vec<Flight> {
        if self.queues[key].out_messages == 0 {
            return Vec::new();
        }
        let flights = &mut self.clients[id.slot()].flights;
        let (taken, kept): (Vec<_>, Vec<_>) = flights.drain(..).partition(|f| f.queue == key);
        flights.extend(kept);
        taken
    }

    /// Holds an unacked message for another attempt: at once, or after its rung of the `ladder`.
    pub(super) fn take_back(&mut self, flight: Flight, failed: bool, ladder: bool) {
        let Flight { queue: key, mut taken, body, .. } = flight;
        let queue = &mut self.queues[key];
        queue.out_messages -= 1;
        queue.out_bytes -= u64::from(taken.size);
        taken.failures = taken.failures.saturating_add(failed.into());
        if failed && queue.max_attempts.is_some_and(|max| taken.failures >= max) {
            self.stats.note_dead_letter(self.now.steady, &queue.kind, "it used up its attempts");
            return self.hold(key, taken, None, body);
        }
        let rungs = &self.limits.retry_ladder;
        let rung = (taken.failures as usize).clamp(1, rungs.len()) - 1;
        let due = if ladder { self.now.steady.saturating_add(rungs[rung]) } else { 0 };
        if failed && self.queues[key].loan.is_some() {
            let due_at = Some(self.now.wall_at(due.max(self.now.steady)));
            return self.settle_loan(
                key,
                taken.seq,
                Outcome::Failed { failures: taken.failures, due_at },
            );
        }
        self.hold(key, taken, Some(due), body);
    }

    /// Drops a queue's oldest message that is not with a member, if that is in memory.
    pub(super) fn drop_oldest(&mut self, key: QueueKey, cause: DropCause) -> bool {
        let queue = &mut self.queues[key];
        let oldest_held = queue.held.range(..).next().map(|(seq, _)| seq);
        if let Some(seq) = oldest_held {
            self.drop_held(key, seq);
        } else if let Some(message) = queue.backlog.pop() {
            self.finish(key, Taken::of(&message, 0), Some(&message));
        } else {
            return false;
        }
        self.count_drop(key, cause);
        true
    }

    pub(super) fn drop_held(&mut self, key: QueueKey, seq: u64) {
        if let Some(hold) = self.queues[key].held.remove(seq) {
            self.mark_unsaved(key);
            self.finish(key, hold.taken(seq), hold.body.as_ref());
        }
    }

    #[cold]
    pub(super) fn count_drop(&mut self, key: QueueKey, cause: DropCause) {
        let queue = &mut self.queues[key];
        queue.dropped += 1;
        self.stats.note_drop(self.now.steady, cause, &queue.kind, 1);
    }

    pub(super) fn hold(
        &mut self,
        key: QueueKey,
        taken: Taken,
        due: Option<u64>,
        body: Option<Rc<Message>>,
    ) {
        let queue = &mut self.queues[key];
        if due.is_none() && queue.loan.is_some() {
            let outcome = Outcome::Failed { failures: taken.failures, due_at: None };
            return self.settle_loan(key, taken.seq, outcome);
        }
        let body = body.filter(|_| !queue.is_durable() || queue.held.len() < HELD_BODIES);
        queue.held.insert(taken.seq, Hold::new(taken, due, body));
        self.mark_unsaved(key);
        self.arm_queue(key);
    }

    fn fail(&mut self, id: ClientId, flight: Flight) {
        let key = flight.queue;
        self.take_back(flight, true, true);
        self.queues[key].stalled = false;
        self.serve(key);
        self.wake_if_starved(id);
    }

    /// Takes one step, and returns whether there may be another.
    #[inline]
    fn serve_one(&mut self, key: QueueKey) -> bool {
        let now = self.now.steady;
        let queue = &self.queues[key];
        if queue.backlog.tail_span().is_some() || !queue.recalls.is_empty() {
            self.top_up(key);
        }
        if self.queues[key].excess() > 0 && self.drop_oldest(key, DropCause::QueueFull) {
            return true;
        }
        let queue = &self.queues[key];
        let can_deliver = !queue.stalled && !queue.members.is_empty();
        let (message, qos, failures, held) = match queue.next(now, can_deliver) {
            Next::Message { message, qos, failures, held } => (message, qos, failures, held),
            Next::Unloaded => return self.load_retries(key),
            Next::Nothing => return false,
        };
        let expired = message.expires_at <= now;
        let forbidden = can_deliver && queue.withholds(message);
        if (expired || forbidden || self.withdrawals.covers(message))
            && !queue.is_exchanging(message.seq)
        {
            let message = self.take_next(key, message.seq, held);
            self.finish(key, Taken::of(&message, failures), Some(&message));
            if expired || forbidden {
                self.count_drop(
                    key,
                    if expired { DropCause::Expired } else { DropCause::NotAllowed },
                );
            }
            return true;
        }
        if !can_deliver || (!held && self.has_too_many_held(key)) {
            return false;
        }

        let (seq, count) = (message.seq, queue.members.len());
        let mut best = Room::Never;
        let mut turn = if queue.turn < count { queue.turn } else { 0 };
        for _ in 0..count {
            let member = queue.members[turn];
            turn = if turn + 1 < count { turn + 1 } else { 0 };
            let (client, qos) = (&mut self.clients[member.client.slot()], qos.min(member.qos));
            if client.resumable && client.terms.max_frame != usize::MAX {
                // Its labels and options can take any amount of room.
                let mut delivery = Delivery::new(message.clone(), qos, 0, failures);
                apply_options(&mut delivery, client, key, &self.queues, &mut self.router);
                if (client.terms.frame_len)(&delivery) > client.terms.max_frame {
                    continue;
                }
            }
            match client.room(message, qos, member.subscription, failures) {
                Room::Now => {
                    self.queues[key].turn = turn;
                    let message = self.take_next(key, seq, held);
                    self.hand_over(key, Member { qos, ..member }, message, failures, held);
                    return true;
                }
                Room::Later => (best, client.starved) = (Room::Later, true),
                Room::Never => {}
            }
        }
        if best == Room::Later {
            self.queues[key].stalled = true;
            return false;
        }
        let message = self.take_next(key, seq, held);
        self.set_aside_too_large(key, message, failures);
        true
    }

    /// Removes the message that [`Queue::next`](super::state::Queue::next) showed.
    #[inline(always)]
    fn take_next(&mut self, key: QueueKey, seq: u64, held: bool) -> Rc<Message> {
        let message = if held {
            self.mark_unsaved(key);
            self.queues[key].held.remove(seq).and_then(|hold| hold.body)
        } else {
            self.queues[key].backlog.pop()
        };
        message.expect("the queue has just shown this message")
    }

    #[inline]
    fn hand_over(
        &mut self,
        key: QueueKey,
        member: Member,
        message: Rc<Message>,
        failures: u32,
        held: bool,
    ) {
        let Member { client: id, subscription, qos } = member;
        let taken = Taken::of(&message, failures);
        let mut tag = 0;
        if qos == Qos::AtMostOnce {
            if !self.queues[key].is_watch() {
                self.finish(key, taken, Some(&message));
            }
        } else {
            let queue = &mut self.queues[key];
            queue.out_messages += 1;
            queue.out_bytes += u64::from(taken.size);
            let deadline = self.now.steady.saturating_add(self.limits.ack_timeout);
            let client = &mut self.clients[id.slot()];
            tag = client.launch(key, taken, message.clone(), deadline);
            if deadline < client.timer && client.times_out() {
                self.arm_client(id.slot());
            }
        }
        self.stats.delivered += 1;
        let mut delivery = Delivery { tag, ..Delivery::new(message, qos, subscription, failures) };
        let client = &self.clients[id.slot()];
        if client.resumable {
            apply_options(&mut delivery, client, key, &self.queues, &mut self.router);
            if qos != Qos::AtMostOnce {
                self.issue_ticket(id, key, &mut delivery, held);
            }
        }
        if let Some(link) = &self.clients[id.slot()].link {
            delivery.message = self.stamped(link, delivery.message, failures);
        }
        self.send(id, Output::Deliver(delivery));
    }

    #[cold]
    fn set_aside_too_large(&mut self, key: QueueKey, message: Rc<Message>, failures: u32) {
        let queue = &self.queues[key];
        if queue.is_watch() {
            return self.count_drop(key, DropCause::TooLarge);
        }
        let why = "it is larger than any member's largest frame";
        self.stats.note_dead_letter(self.now.steady, &queue.kind, why);
        self.hold(key, Taken::of(&message, failures), None, Some(message));
    }
}
