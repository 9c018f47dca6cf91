//! The 16-bit names that a resumable client's exchanges go by, and exactly once in both directions.
//!
//! A delivery's ticket follows from its sequence number, so it is the same after a crash without
//! having been stored. The session's ledger has the exceptions: a ticket that had to differ, and
//! every exactly-once one. Three rules make any prefix of the journal safe:
//!
//! - A publisher's ticket is in its message's record, and is freed on disk before that is answered.
//! - An exactly-once delivery leaves only when its ticket is on disk.
//! - Its release leaves only when the progress that finishes its message is on disk. So a stored
//!   ticket calls for the message again if that is still queued, and for the release if not.

use super::Engine;
use super::model::{ClientId, Delivery, Durability, Output, Qos, Refusal};
use super::publish::Safety;
use super::record::{Record, Sent};
use super::state::{Answer, QueueKey};

/// A release comes as [`Output::Done`], numbered this plus its ticket.
pub const RELEASE: u64 = 1 << 63;
/// Stands in for the tag of a delivery that is finished, and whose release awaits its answer.
const RELEASED: u64 = 0;
/// The step to another ticket. It is prime, and longer than any run of tickets in use.
const STRIDE: u64 = 16_411;

impl Engine {
    /// Finishes a delivery. An unknown ticket is ignored.
    #[inline]
    pub fn ack_ticket(&mut self, id: ClientId, ticket: u16) {
        if let Some(tag) = self.clients[id.slot()].take_ticket(ticket, |tag| tag != RELEASED) {
            self.ack(id, tag);
            self.forget_ticket(id, ticket);
        }
    }

    /// Finishes an exactly-once delivery, and releases its ticket when that is safe. Returns
    /// whether the ticket is known.
    pub fn release_ticket(&mut self, id: ClientId, ticket: u16) -> bool {
        let tickets = self.clients[id.slot()].tickets.as_mut();
        match tickets.and_then(|tickets| tickets.get_mut(&ticket)) {
            Some(&mut RELEASED) => {}
            Some(tag) => {
                let tag = std::mem::replace(tag, RELEASED);
                self.ack(id, tag);
                self.release_when_safe(id, ticket);
            }
            // If it is stored, its message is about to go out again.
            None => return self.stored_ticket(id, ticket).is_some(),
        }
        true
    }

    /// Takes the answer to a release, after which the ticket can be used again.
    pub fn complete_ticket(&mut self, id: ClientId, ticket: u16) {
        if self.clients[id.slot()].take_ticket(ticket, |tag| tag == RELEASED).is_some() {
            self.forget_ticket(id, ticket);
        }
    }

    /// Whether the client has published under `ticket`, and not freed it.
    pub fn holds_ticket(&self, id: ClientId, ticket: u16) -> bool {
        let own = self.clients[id.slot()].own_queue;
        let ledger = own.and_then(|key| self.queues[key].ledger.as_ref());
        ledger.is_some_and(|ledger| ledger.received().contains(&ticket))
    }

    /// How many such tickets there are.
    pub fn tickets_held(&self, id: ClientId) -> usize {
        let own = self.clients[id.slot()].own_queue;
        own.and_then(|key| self.queues[key].ledger.as_ref()).map_or(0, |l| l.received().len())
    }

    /// Lets the client publish anew under `ticket`. Answers `number`.
    pub fn free_ticket(&mut self, id: ClientId, number: u64, ticket: u16) {
        let own =
            self.clients[id.slot()].own_queue.filter(|&key| self.queues[key].ledger.is_some());
        let changed_at = own.map_or(0, |key| self.set_received(key, ticket, false));
        self.answer_when_safe(id, number, changed_at);
    }

    /// Answers an exactly-once publish that was seen before. For a new one, checks that its ticket
    /// can be kept, and returns the queue that will keep it.
    pub(super) fn check_ticket(
        &mut self,
        id: ClientId,
        number: u64,
        ticket: u16,
    ) -> Result<Option<QueueKey>, Refusal> {
        if !self.holds_ticket(id, ticket) {
            let key = self.admit_entry(id)?;
            if self.queues[key].is_durable() {
                self.check_storage()?;
            }
            return Ok(Some(key));
        }
        self.stats.duplicates += 1;
        let key = self.own_queue(id);
        let changed_at = self.ledger(key).changed_at;
        self.confirm_repeat(id, number, changed_at);
        Ok(None)
    }

    /// Keeps the ticket of message `seq`, and returns what its confirm must wait for.
    ///
    /// The ticket gets a record of its own too, since its message may need none.
    pub(super) fn hold_ticket(
        &mut self,
        key: QueueKey,
        ticket: u16,
        seq: u64,
        safety: Safety,
    ) -> (u64, Safety) {
        let changed_at = self.set_received(key, ticket, true);
        if safety == Safety::Nothing && !self.queues[key].is_durable() {
            return (seq, safety);
        }
        self.ledger(key).changed_at = changed_at.max(seq);
        (changed_at.max(seq), Safety::Disk)
    }

    /// Gives a delivery its ticket. It is `held` if it has been handed out before.
    #[inline]
    pub(super) fn issue_ticket(
        &mut self,
        id: ClientId,
        key: QueueKey,
        delivery: &mut Delivery,
        held: bool,
    ) {
        let (client, seq) = (&mut self.clients[id.slot()], delivery.message.seq);
        let ledger = client.own_queue.and_then(|own| self.queues[own].ledger.as_deref());
        let stored = client.own_queue == Some(key) && self.queues[key].is_durable();
        let earlier = ledger.filter(|_| stored).and_then(|ledger| ledger.sent_as(seq));
        let tickets = client.tickets.get_or_insert_default();

        let ticket_after = |steps: u64| ((seq + steps * STRIDE) % u64::from(u16::MAX)) as u16 + 1;
        let mut steps = 0;
        if let Some((ticket, sent)) = earlier {
            (delivery.ticket, delivery.qos) = (ticket, sent.qos);
        } else {
            // It ends, since the window and the ledger together take at most three quarters.
            let taken = |t| tickets.contains_key(&t) || ledger.is_some_and(|l| l.has_sent(t));
            while taken(ticket_after(steps)) {
                steps += 1;
            }
            delivery.ticket = ticket_after(steps);
            if held {
                // Had it gone out exactly once, it would be in the ledger.
                delivery.qos = Qos::AtLeastOnce;
            }
        }
        tickets.insert(delivery.ticket, delivery.tag);
        let once = delivery.qos == Qos::ExactlyOnce;
        if held || earlier.is_some() || (!once && seq <= self.queues[key].maybe_sent) {
            delivery.attempt = delivery.attempt.max(2);
        }

        if stored && earlier.is_none() && (once || steps > 0) {
            self.set_sent(key, delivery.ticket, Some(Sent { seq, qos: delivery.qos }));
        }
        if once {
            let changed_at = if stored { self.ledger(key).changed_at } else { 0 };
            self.clear_when_safe(id, delivery.tag, changed_at);
        }
    }

    /// Lets a client's output flow, up to the delivery `tag`, once the journal is safe up to `seq`.
    pub(super) fn clear_when_safe(&mut self, id: ClientId, tag: u64, seq: u64) {
        if self.hurry_to(seq) {
            self.clients[id.slot()].clear(tag);
        } else {
            self.wait(id, tag, seq, Answer::Clear);
        }
    }

    /// Releases the stored tickets whose messages the session no longer has.
    pub(super) fn resume_tickets(&mut self, id: ClientId, key: QueueKey) {
        let queue = &self.queues[key];
        let is_queued = |seq| {
            queue.held.get(seq).is_some_and(|hold| hold.due.is_some())
                || queue.backlog.span().is_some_and(|(first, _)| first <= seq)
        };
        let sent = queue.ledger.iter().flat_map(|ledger| ledger.sent());
        for (ticket, sent) in sent.filter(|(_, sent)| !is_queued(sent.seq)).collect::<Vec<_>>() {
            if sent.qos == Qos::ExactlyOnce {
                self.clients[id.slot()].tickets.get_or_insert_default().insert(ticket, RELEASED);
                self.release_when_safe(id, ticket);
            } else {
                self.set_sent(key, ticket, None);
            }
        }
    }

    /// Stages the progress that the waiting releases need: one record for each session, however
    /// many of its tickets there are.
    pub(super) fn stage_releases(&mut self) {
        for (id, ticket) in std::mem::take(&mut self.journal.releases) {
            if self.is_open(id) {
                let key = self.own_queue(id);
                while self.queues[key].unsaved && !self.stage_queue(key) {}
                self.answer_when_safe(id, RELEASE + u64::from(ticket), self.last_seq);
            }
        }
    }

    fn release_when_safe(&mut self, id: ClientId, ticket: u16) {
        if self.stored_ticket(id, ticket).is_some()
            && self.limits.durability != Durability::Snapshot
        {
            self.journal.releases.push((id, ticket));
        } else {
            self.answer(id, Output::Done { number: RELEASE + u64::from(ticket) });
        }
    }

    #[inline]
    fn forget_ticket(&mut self, id: ClientId, ticket: u16) {
        if let Some(key) = self.stored_ticket(id, ticket) {
            self.set_sent(key, ticket, None);
        }
        self.wake_if_starved(id);
    }

    /// The client's session, if that has stored a delivery's `ticket`.
    #[inline]
    fn stored_ticket(&self, id: ClientId, ticket: u16) -> Option<QueueKey> {
        let own = self.clients[id.slot()].own_queue;
        own.filter(|&key| self.queues[key].ledger.as_ref().is_some_and(|l| l.has_sent(ticket)))
    }

    fn set_sent(&mut self, key: QueueKey, ticket: u16, sent: Option<Sent>) {
        let changed_at =
            self.write_lazily(&Record::Sent { queue: self.queues[key].id, ticket, sent });
        let ledger = self.ledger(key);
        ledger.set_sent(ticket, sent);
        ledger.changed_at = changed_at;
    }

    /// Returns the sequence number that covers the ledger.
    fn set_received(&mut self, key: QueueKey, ticket: u16, held: bool) -> u64 {
        if self.ledger(key).set_received(ticket, held) && self.queues[key].is_durable() {
            let record = Record::Received { queue: self.queues[key].id, ticket, held };
            self.ledger(key).changed_at = self.write_lazily(&record);
        }
        self.ledger(key).changed_at
    }
}
