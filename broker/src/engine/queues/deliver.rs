//! A message's way out of a queue: it is offered, delivered, and then acked, retried or dropped.

use std::rc::Rc;

#[cfg(feature = "cluster")]
use super::Outcome;
use super::tail::UNKNOWN_EXPIRY;
use super::{Member, Queue, Queues, Retry};
use crate::engine::budget::{Budget, Share};
use crate::engine::context::Context;
use crate::engine::journal::Journal;
use crate::engine::journal::record::Unacked;
use crate::engine::model::{Message, NEVER, Qos, QueueKey};
use crate::engine::stats::DropCause;

/// A queue keeps the bodies of this many retries. The rest are read back when they are due.
const RETRY_BODIES: usize = 256;
/// A queue may have this many retries and dead letters even when memory is short.
const ASSURED_RETRIES: usize = 256;
/// Expired messages are looked for at most this often, since that can take a read.
const EXPIRY_INTERVAL: u64 = 1_000;

/// What a queue would deliver now.
pub enum Next<'a> {
    Message(&'a Rc<Message>, Offer),
    /// A retry is due, and its body is not in memory.
    Unloaded,
    Nothing,
}

/// Identifies the message that [`Queue::next`] showed.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    pub seq: u64,
    pub qos: Qos,
    pub failures: u32,
    pub is_retry: bool,
}

/// A delivery that awaits its ack.
#[derive(Debug)]
pub struct InFlight {
    pub tag: u64,
    pub queue: QueueKey,
    pub unacked: Unacked,
    pub deadline: u64,
    /// This is `None` if memory was short and the journal has the body.
    pub body: Option<Rc<Message>>,
}

/// Says whom the engine must tell, after a queue has let go of a message.
#[must_use]
#[derive(Clone, Copy, Debug)]
pub enum Settled {
    /// Nobody needs to know.
    No,
    /// Every group and session has finished this message, so its publisher can be confirmed.
    Everywhere { seq: u64 },
    /// The message was fetched from the cluster, which needs its outcome.
    #[cfg(feature = "cluster")]
    Fetched { key: QueueKey, seq: u64, outcome: Outcome },
}

impl Queue {
    /// Shows the next message. Retries that are due go first, if `with_retries`: they are older.
    #[inline(always)]
    pub fn next(&self, now: u64, with_retries: bool) -> Next<'_> {
        if with_retries
            && self.retries.len() > 0
            && let Some((seq, retry)) = self.retries.due(now).next()
        {
            let Some(message) = &retry.body else { return Next::Unloaded };
            let (qos, failures) = (message.qos, retry.failures);
            return Next::Message(message, Offer { seq, qos, failures, is_retry: true });
        }
        let Some(&(ref message, qos)) = self.backlog.front() else { return Next::Nothing };
        Next::Message(message, Offer { seq: message.seq, qos, failures: 0, is_retry: false })
    }

    /// Whether a member may have room.
    #[inline]
    pub fn can_deliver(&self) -> bool {
        !self.stalled && !self.members.is_empty()
    }

    /// Whether the queue only waits for a member or its room, so that serving it would do nothing.
    #[inline]
    pub fn is_only_waiting(&self, now: u64) -> bool {
        !self.can_deliver()
            && self.replays.is_empty()
            && self.excess() == 0
            && self.expiry_check > now
    }

    /// Why the next message must be dropped, if it must.
    #[inline]
    pub fn drop_cause(&self, message: &Message, now: u64) -> Option<DropCause> {
        if message.expires_at <= now {
            return Some(DropCause::Expired);
        }
        (self.can_deliver() && self.forbids(message)).then_some(DropCause::NotAllowed)
    }

    /// Whether the backlog must wait, because memory has no room for more failed deliveries.
    #[inline]
    pub fn has_too_many_retries(&self, budget: &Budget) -> bool {
        self.retries.len() >= ASSURED_RETRIES && budget.is_over(Share::Queues, 0)
    }

    /// The member that is `nth` to be offered a message, with its index.
    #[inline(always)]
    pub fn member_in_turn(&self, nth: usize) -> (usize, Member) {
        let count = self.members.len();
        let index = nth + if self.turn < count { self.turn } else { 0 };
        let index = if index < count { index } else { index - count };
        (index, self.members[index])
    }

    #[cold]
    pub(super) fn count_drops(&mut self, cause: DropCause, count: u64, cx: &mut Context) {
        self.dropped += count;
        cx.stats.note_drop(cx.now.steady, cause, Some(self.id), &self.kind, count);
    }

    #[inline]
    fn end_delivery(&mut self, unacked: Unacked) {
        self.in_flight -= 1;
        self.in_flight_bytes -= u64::from(unacked.size);
        if self.in_flight == 0 {
            self.unanswered_since = NEVER;
        }
    }
}

impl Queues {
    /// Notes whether every member of a queue is known to be full.
    #[inline]
    pub fn set_stalled(&mut self, key: QueueKey, stalled: bool) {
        self.all[key].stalled = stalled;
    }

    /// Takes the offered message for the member at `index`, who gets it at `qos`.
    #[inline(always)]
    pub fn deliver(
        &mut self,
        key: QueueKey,
        offer: Offer,
        index: usize,
        qos: Qos,
        cx: &mut Context,
    ) -> (Rc<Message>, Settled) {
        let journal = &mut cx.journal;
        let message = self.take(key, offer, journal);
        let queue = &mut self.all[key];
        queue.turn = if index + 1 < queue.members.len() { index + 1 } else { 0 };
        let mut settled = Settled::No;
        if qos != Qos::AtMostOnce {
            queue.unanswered_since = queue.unanswered_since.min(cx.now.steady);
            queue.in_flight += 1;
            queue.in_flight_bytes += u64::from(message.size());
        } else if !queue.is_watch() {
            settled =
                self.finish(key, Unacked::of(&message, offer.failures), Some(&message), journal);
        }
        (message, settled)
    }

    /// Drops the offered message, and counts that if there is a `cause`.
    pub fn discard(
        &mut self,
        key: QueueKey,
        offer: Offer,
        cause: Option<DropCause>,
        cx: &mut Context,
    ) -> Settled {
        let message = self.take(key, offer, &mut cx.journal);
        cause.into_iter().for_each(|cause| self.count_drop(key, cause, cx));
        self.finish(key, Unacked::of(&message, offer.failures), Some(&message), &mut cx.journal)
    }

    /// Removes an offered message that no member can take. It becomes a dead letter, or a watch
    /// drops it.
    #[cold]
    pub fn reject_too_large(&mut self, key: QueueKey, offer: Offer, cx: &mut Context) -> Settled {
        if self.all[key].is_watch() {
            return self.discard(key, offer, Some(DropCause::TooLarge), cx);
        }
        let message = self.take(key, offer, &mut cx.journal);
        let why = "it is larger than any member's largest frame";
        cx.stats.note_dead_letter(cx.now.steady, &self.all[key].kind, why);
        self.add_retry(key, Unacked::of(&message, offer.failures), None, Some(message), cx)
    }

    /// Notes that a member is alive. Call it before a delivery is acked or taken back.
    #[inline(always)]
    pub fn note_answer(&mut self, key: QueueKey, now: u64) {
        self.all[key].unanswered_since = now;
    }

    #[inline(always)]
    pub fn ack(&mut self, in_flight: InFlight, cx: &mut Context) -> Settled {
        let InFlight { queue: key, unacked, body, .. } = in_flight;
        self.note_answer(key, cx.now.steady);
        let queue = &mut self.all[key];
        queue.end_delivery(unacked);
        let routed_at = body.as_ref().map_or(0, |message| message.routed_at);
        queue.acks_late = cx.now.steady.saturating_sub(routed_at) > cx.limits.ack_wait;
        cx.stats.acked += 1;
        self.finish(key, unacked, body.as_ref(), &mut cx.journal)
    }

    /// Takes back an unacked delivery, which loses an attempt if it `failed`. It is retried at
    /// once, or with `backoff` after its step of the retry ladder.
    pub fn take_back(
        &mut self,
        in_flight: InFlight,
        failed: bool,
        backoff: bool,
        cx: &mut Context,
    ) -> Settled {
        let (key, failures) =
            (in_flight.queue, in_flight.unacked.failures.saturating_add(failed.into()));
        let queue = &mut self.all[key];
        if failed && queue.limits.max_attempts.is_some_and(|max| failures >= max) {
            return self.dead_letter(in_flight, "it used up its attempts", cx);
        }
        queue.end_delivery(in_flight.unacked);
        let ladder = &cx.limits.retry_ladder;
        let step = (failures as usize).clamp(1, ladder.len()) - 1;
        let due = if backoff { cx.now.after(ladder[step]) } else { 0 };
        #[cfg(feature = "cluster")]
        if failed && queue.in_cluster {
            let due_at = Some(cx.now.wall_at(due.max(cx.now.steady)));
            let (seq, outcome) = (in_flight.unacked.seq, Outcome::Failed { failures, due_at });
            return Settled::Fetched { key, seq, outcome };
        }
        self.add_retry(
            key,
            Unacked { failures, ..in_flight.unacked },
            Some(due),
            in_flight.body,
            cx,
        )
    }

    /// Makes a failed delivery a dead letter.
    pub fn dead_letter(&mut self, in_flight: InFlight, why: &str, cx: &mut Context) -> Settled {
        let InFlight { queue: key, mut unacked, body, .. } = in_flight;
        self.all[key].end_delivery(unacked);
        unacked.failures = unacked.failures.saturating_add(1);
        cx.stats.note_dead_letter(cx.now.steady, &self.all[key].kind, why);
        self.add_retry(key, unacked, None, body, cx)
    }

    /// Drops a queue's oldest message that is not in flight. Returns `None` if that is not in memory.
    pub fn drop_oldest(
        &mut self,
        key: QueueKey,
        cause: DropCause,
        cx: &mut Context,
    ) -> Option<Settled> {
        let settled = match self.all[key].retries.first_seq() {
            Some(seq) => self.drop_retry(key, seq, &mut cx.journal),
            None => self.drop_front(key, &mut cx.journal)?,
        };
        self.count_drop(key, cause, cx);
        Some(settled)
    }

    pub fn count_drop(&mut self, key: QueueKey, cause: DropCause, cx: &mut Context) {
        self.all[key].count_drops(cause, 1, cx);
    }

    /// Sets the time of the next check for expired messages. Call it after serving a queue.
    #[inline]
    pub fn plan_expiry_check(&mut self, key: QueueKey, cx: &Context) {
        let (now, queue) = (cx.now.steady, &mut self.all[key]);
        let chunk = queue.backlog.front_chunk().map(|chunk| chunk.expires_at);
        let front = queue.backlog.front().map(|(message, _)| message.expires_at);
        let check = match front.or(chunk.filter(|&expiry| expiry != UNKNOWN_EXPIRY)) {
            Some(expiry) if queue.expiry_check <= now => expiry.max(now + EXPIRY_INTERVAL),
            Some(expiry) => expiry.max(now + 1).min(queue.expiry_check),
            None if chunk.is_none() => NEVER,
            None => return,
        };
        if check != std::mem::replace(&mut queue.expiry_check, check) {
            self.arm(key, cx);
        }
    }

    /// Keeps a message for a retry at `due`, or without that as a dead letter.
    pub(super) fn add_retry(
        &mut self,
        key: QueueKey,
        unacked: Unacked,
        due: Option<u64>,
        body: Option<Rc<Message>>,
        cx: &mut Context,
    ) -> Settled {
        let queue = &mut self.all[key];
        #[cfg(feature = "cluster")]
        if due.is_none() && queue.in_cluster {
            let outcome = Outcome::Failed { failures: unacked.failures, due_at: None };
            return Settled::Fetched { key, seq: unacked.seq, outcome };
        }
        let body = body.filter(|_| !queue.is_durable() || queue.retries.len() < RETRY_BODIES);
        queue.retries.insert(unacked.seq, Retry::new(unacked, due, body));
        self.mark_unsaved(key, &mut cx.journal);
        self.arm(key, cx);
        Settled::No
    }

    pub(super) fn drop_retry(&mut self, key: QueueKey, seq: u64, journal: &mut Journal) -> Settled {
        let Some(retry) = self.all[key].retries.remove(seq) else { return Settled::No };
        self.mark_unsaved(key, journal);
        self.finish(key, retry.unacked(seq), retry.body.as_ref(), journal)
    }

    /// Drops the first message of the backlog, if that is in memory.
    pub(super) fn drop_front(&mut self, key: QueueKey, journal: &mut Journal) -> Option<Settled> {
        let message = self.all[key].backlog.pop()?;
        Some(self.finish(key, Unacked::of(&message, 0), Some(&message), journal))
    }

    #[inline(always)]
    fn take(&mut self, key: QueueKey, offer: Offer, journal: &mut Journal) -> Rc<Message> {
        let message = if offer.is_retry {
            self.mark_unsaved(key, journal);
            self.all[key].retries.remove(offer.seq).and_then(|retry| retry.body)
        } else {
            self.all[key].backlog.pop()
        };
        message.expect("the queue has just offered this message")
    }

    /// Notes that a queue is done with a message, whether that was acked or dropped.
    #[inline]
    fn finish(
        &mut self,
        key: QueueKey,
        unacked: Unacked,
        body: Option<&Rc<Message>>,
        journal: &mut Journal,
    ) -> Settled {
        let (queue, seq) = (&mut self.all[key], unacked.seq);
        #[cfg(feature = "cluster")]
        if queue.in_cluster {
            return Settled::Fetched { key, seq, outcome: Outcome::Finished };
        }
        if queue.is_watch() {
            return Settled::No;
        }
        queue.update_bill();
        // If nothing stored mentions the message, its end need not be stored either.
        if seq <= journal.written().max(queue.saved_through) {
            self.mark_unsaved(key, journal);
        }
        if journal.finish(unacked, body) { Settled::Everywhere { seq } } else { Settled::No }
    }
}
