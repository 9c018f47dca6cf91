//! An uplink as a client of the engine, for the length of one connection over either protocol.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll};

use motemq_wire::Receipt;
use tokio::time::{Instant, Sleep, sleep_until};

use super::{Failure, Uplink};
use crate::engine::{ClientId, Delivery, Engine, NEVER, Output, Publish, Qos, Refusal, Topic};
use crate::hub::{Core, Hub, Wake};

/// How much is taken from the queue ahead of the connection.
const READY_BYTES: usize = 32 * 1024;
/// The most bytes in flight. With a round trip of 100 ms that allows 160 Mbit/s.
pub const MAX_IN_FLIGHT_BYTES: usize = 2 << 20;
/// The most messages in flight. It is below the number of packet ids, so that none is reused early,
/// however the upstream orders its acks.
const MAX_IN_FLIGHT: usize = 32_768;
/// A message is dead-lettered once this many connections have failed with only it in flight.
const MAX_FAILURES: u32 = 5;
/// How long a connection that is blocked in one direction still serves the other.
const BLOCKED_LINGER: u64 = 1_000;
/// A connection that lasts this long resets the backoff, even if it carried nothing.
const STABLE_AFTER: u64 = 10_000;
/// The request number for waiting until a message is in the journal. Publishes are numbered from 1.
const DURABILITY_REQUEST: u64 = 0;

/// The uplink's client in the engine. `A` is the handle that acks a message from the upstream.
pub struct Member<'a, A> {
    pub uplink: &'a mut Uplink,
    client: ClientId,
    /// Whether the upstream is a MoteMQ, which recognizes a duplicate by its stamp.
    stamps: bool,
    window: u16,
    paused: bool,
    since: u64,
    progressed: bool,

    ready: VecDeque<Delivery>,
    ready_bytes: usize,
    awaiting_durability: bool,
    /// The messages sent, from number `first_in_flight` on. An answered one becomes `None`, and is
    /// removed when it reaches the front.
    in_flight: VecDeque<Option<InFlight>>,
    first_in_flight: u64,
    in_flight_bytes: usize,

    /// The acks for inbound messages, from number `first_inbound` on, and whether each may be sent.
    inbound_acks: VecDeque<(A, bool)>,
    first_inbound: u64,
    last_topic: Option<Topic>,

    blocked: Option<Blocked>,
    timer: Pin<Box<Sleep>>,
}

#[derive(Clone, Copy)]
struct InFlight {
    tag: u64,
    seq: u64,
    size: usize,
}

/// One side refused a message for now. The connection must then end, since only a new one resends
/// that message in order.
struct Blocked {
    failure: Failure,
    outbound: bool,
    ends_at: u64,
}

/// The first in-flight message when a connection failed. It is sent alone next time, to find out
/// whether it was the cause.
#[derive(Clone, Copy)]
pub struct PoisonCandidate {
    seq: u64,
    failures: u32,
}

/// The upstream's answer to a message.
pub enum Outcome {
    Accepted,
    Rejected(String),
    RetryLater(Failure),
}

/// A message from the upstream.
pub struct Inbound<'a, A> {
    pub topic: &'a str,
    pub options: &'a [u8],
    pub payload: &'a [u8],
    pub retain: bool,
    pub ttl: Option<u64>,
    /// Present for QoS 1.
    pub ack: Option<A>,
}

impl<'a, A> Member<'a, A> {
    /// Joins the queue, once the upstream has let the uplink in and said what it can take.
    pub fn join(
        core: &mut Core,
        cx: &Context<'_>,
        uplink: &'a mut Uplink,
        stamps: bool,
        window: u16,
    ) -> Result<Self, Failure> {
        let client =
            core.engine.attach_uplink(&uplink.settings.name, stamps).map_err(Failure::new)?;
        core.set_waker(client, Some(Wake::Task(cx.waker().clone())));
        let since = core.engine.now().steady;
        let status = core.engine.uplink_status(uplink.index);
        (status.connected, status.connections) = (true, status.connections + 1);
        if uplink.log.pass(since).is_some() {
            tracing::info!("uplink {}: connected to {}", status.name, status.url);
        }
        Ok(Self {
            window: window.min(uplink.settings.window),
            uplink,
            client,
            stamps,
            paused: true,
            since,
            progressed: false,
            ready: VecDeque::new(),
            ready_bytes: 0,
            awaiting_durability: false,
            in_flight: VecDeque::new(),
            first_in_flight: 0,
            in_flight_bytes: 0,
            inbound_acks: VecDeque::new(),
            first_inbound: DURABILITY_REQUEST + 1,
            last_topic: None,
            blocked: None,
            timer: Box::pin(sleep_until(Instant::now())),
        })
    }

    /// Detaches from the queue, and updates the backoff and the poison candidate for the next
    /// connection.
    pub fn leave(mut self, core: &mut Core, failure: &Failure) {
        if self.blocked.is_none() {
            self.mark_poison_candidate(failure.may_be_poison);
            if self.progressed || core.engine.now().steady - self.since >= STABLE_AFTER {
                self.uplink.backoff.reset();
            }
        }
        core.set_waker(self.client, None);
        core.engine.detach_uplink(self.client);
        core.engine.uplink_status(self.uplink.index).connected = false;
    }

    /// Takes all of the engine's output for the uplink. When the buffers are full it closes the
    /// window and keeps polling, so that a slow network delays no confirm.
    pub fn handle_outputs(&mut self, engine: &mut Engine) -> Result<(), Failure> {
        loop {
            let full = self.is_full();
            if full != std::mem::replace(&mut self.paused, full) {
                engine.pace_uplink(self.client, if full { 0 } else { self.window });
            }
            match engine.poll_output(self.client) {
                None => break,
                Some(Output::Deliver(delivery)) => {
                    self.ready_bytes += delivery.message.size() as usize;
                    self.ready.push_back(delivery);
                }
                Some(Output::Done { .. }) => self.awaiting_durability = false,
                Some(Output::Confirm { number, .. }) => self.finish_inbound(number),
                Some(Output::Refuse { number, refusal }) => {
                    self.handle_refusal(engine, number, &refusal)
                }
                Some(Output::Close(refusal)) => return Err(Failure::new(refusal)),
                Some(Output::Pong | Output::Probe | Output::Asleep { .. }) => {}
            }
        }
        let now = engine.now().steady;
        match &self.blocked {
            Some(blocked)
                if blocked.ends_at <= now && (blocked.outbound || self.in_flight.is_empty()) =>
            {
                Err(Failure::new(&blocked.failure.why))
            }
            _ => Ok(()),
        }
    }

    /// The next message to send, if one may go now. Unless it is QoS 0, it comes with the number
    /// to [`settle`](Self::settle) it by.
    pub fn poll_message(&mut self, engine: &mut Engine) -> Option<(Delivery, Option<u64>)> {
        let now = engine.now().steady;
        loop {
            let Delivery { message, tag, qos, .. } = self.ready.front()?;
            let sent = InFlight { tag: *tag, seq: message.seq, size: message.size() as usize };
            let (confirmed, expired) = (*qos != Qos::AtMostOnce, message.expires_at <= now);
            if self.is_holding_back(now) || self.uplink.rate_limiter.ready_at() > now {
                return None;
            }
            // Wait until the message is in the journal. Otherwise its publisher would resend it
            // after a crash, with a new stamp, and the upstream would not see that it is a
            // duplicate.
            if self.stamps
                && confirmed
                && !engine.await_safety(self.client, DURABILITY_REQUEST, sent.seq)
            {
                self.awaiting_durability = true;
                return None;
            }
            let delivery = self.ready.pop_front()?;
            self.ready_bytes -= sent.size;
            let is_poison =
                |it: &mut PoisonCandidate| it.seq == sent.seq && it.failures >= MAX_FAILURES;
            if expired {
                engine.expire_delivery(self.client, sent.tag);
            } else if self.uplink.poison_candidate.take_if(is_poison).is_some() {
                let why = format!("the upstream failed {MAX_FAILURES} times on this message alone");
                self.give_up(engine, sent.tag, &why);
            } else {
                self.uplink.rate_limiter.spend(now, sent.size);
                let number = confirmed.then(|| self.first_in_flight + self.in_flight.len() as u64);
                if confirmed {
                    self.in_flight_bytes += sent.size;
                    self.in_flight.push_back(Some(sent));
                }
                return Some((delivery, number));
            }
        }
    }

    /// Whether [`handle_outputs`](Self::handle_outputs) would open the window again.
    pub fn has_made_room(&self) -> bool {
        self.paused && !self.is_full()
    }

    /// The numbers that may await an answer.
    #[cfg(feature = "mqtt")]
    pub fn in_flight_numbers(&self) -> std::ops::Range<u64> {
        self.first_in_flight..self.first_in_flight + self.in_flight.len() as u64
    }

    /// Takes the upstream's answer. With no number, it is about a message at QoS 0.
    pub fn settle(&mut self, engine: &mut Engine, number: Option<u64>, outcome: Outcome) {
        let mut tag = 0;
        if let Some(number) = number {
            let index = number.wrapping_sub(self.first_in_flight) as usize;
            if let (Outcome::RetryLater(failure), None) = (&outcome, &self.blocked) {
                self.mark_poison_candidate(failure.may_be_poison && index == 0);
            }
            let Some(sent) = self.in_flight.get_mut(index).and_then(Option::take) else { return };
            while self.in_flight.pop_front_if(|sent| sent.is_none()).is_some() {
                self.first_in_flight += 1;
            }
            self.in_flight_bytes -= sent.size;
            if self.blocked.is_none() && !matches!(outcome, Outcome::RetryLater(_)) {
                (self.progressed, self.uplink.poison_candidate) = (true, None);
            }
            tag = sent.tag;
        }
        match outcome {
            Outcome::Accepted => {
                engine.uplink_status(self.uplink.index).forwarded += 1;
                if number.is_some() {
                    engine.ack(self.client, tag);
                }
            }
            Outcome::Rejected(why) => self.give_up(engine, tag, &why),
            Outcome::RetryLater(failure) => self.block(engine, failure, true),
        }
    }

    /// Publishes a message from the upstream here.
    pub fn receive(&mut self, engine: &mut Engine, inbound: Inbound<'_, A>) -> Result<(), Failure> {
        let Inbound { topic, options, payload, retain, ttl, ack } = inbound;
        let number = self.first_inbound + self.inbound_acks.len() as u64;
        let receipt = ack.is_some().then_some(Receipt { number, behind: 0 });
        if self.inbound_acks.len() > u16::MAX.into() {
            return Err(Failure::new("the upstream sends more than can be acked"));
        }
        self.inbound_acks.extend(ack.map(|ack| (ack, false)));
        // The upstream's session may still have filters that were removed from the settings.
        let Some(name) = self.uplink.settings.local_topic(topic) else {
            self.finish_inbound(number);
            return Ok(());
        };
        engine.uplink_status(self.uplink.index).received += 1;
        let published = self.topic(engine, name).and_then(|topic| {
            let publish =
                Publish { topic: &topic, options, payload, retain, due: None, ttl, receipt };
            engine.try_publish(self.client, &publish, None)
        });
        if let Err(refusal) = published {
            engine.refuse(self.client, if receipt.is_some() { number } else { NEVER }, refusal);
        }
        Ok(())
    }

    /// Acks a message that could not be read, in its turn.
    #[cfg(feature = "mqtt")]
    pub fn skip(&mut self, engine: &mut Engine, ack: Option<A>, refusal: Refusal) {
        let number = self.first_inbound + self.inbound_acks.len() as u64;
        engine.refuse(self.client, if ack.is_some() { number } else { NEVER }, refusal);
        self.inbound_acks.extend(ack.map(|ack| (ack, false)));
    }

    /// The next message from the upstream that may be acked. They come in order [MQTT-4.6.0-2].
    pub fn poll_ack(&mut self) -> Option<A> {
        let (ack, _) = self.inbound_acks.pop_front_if(|(_, done)| *done)?;
        self.first_inbound += 1;
        Some(ack)
    }

    /// Ready when the steady clock reaches `deadline`, or the member has something due.
    pub fn poll_timer(
        &mut self,
        cx: &mut Context<'_>,
        hub: &Hub,
        now: u64,
        deadline: u64,
    ) -> Poll<()> {
        let paced = Some(self.uplink.rate_limiter.ready_at()).filter(|_| !self.ready.is_empty());
        let own = paced.into_iter().chain(self.blocked.as_ref().map(|blocked| blocked.ends_at));
        let due = own.filter(|&at| at > now).fold(deadline, u64::min);
        let Some(due) = hub.instant(due) else { return Poll::Pending };
        // Most deadlines only move later, and waking early costs less than resetting the timer.
        if due < self.timer.deadline() || self.timer.is_elapsed() {
            self.timer.as_mut().reset(due);
        }
        self.timer.as_mut().poll(cx)
    }

    fn is_full(&self) -> bool {
        self.ready_bytes >= READY_BYTES || self.in_flight_bytes >= MAX_IN_FLIGHT_BYTES
    }

    fn is_holding_back(&self, now: u64) -> bool {
        let alone = self.uplink.poison_candidate.is_some() && !self.in_flight.is_empty();
        let is_blocked =
            self.blocked.as_ref().is_some_and(|blocked| blocked.outbound || blocked.ends_at <= now);
        alone || is_blocked || self.awaiting_durability || self.in_flight.len() >= MAX_IN_FLIGHT
    }

    fn mark_poison_candidate(&mut self, counts_as_failure: bool) {
        let Some(&Some(InFlight { seq, .. })) = self.in_flight.front() else { return };
        // Failures are not counted against a message if the upstream is a MoteMQ, which refuses
        // explicitly what it will never accept.
        let failures = match self.uplink.poison_candidate {
            Some(poison_candidate)
                if poison_candidate.seq == seq && counts_as_failure && !self.stamps =>
            {
                poison_candidate.failures + 1
            }
            _ => 0,
        };
        self.uplink.poison_candidate = Some(PoisonCandidate { seq, failures });
    }

    fn give_up(&mut self, engine: &mut Engine, tag: u64, why: &str) {
        self.uplink.report(engine, &format!("a message was not forwarded: {why}"));
        engine.give_up(self.client, tag, "the upstream will not take it");
    }

    fn handle_refusal(&mut self, engine: &mut Engine, number: u64, refusal: &Refusal) {
        if Refusal::is_temporary(refusal.code) {
            let why = format_args!("a message from the upstream has to wait there: {refusal}");
            return self.block(engine, Failure::new(why), false);
        }
        self.uplink.report(engine, &format!("a message from the upstream was dropped: {refusal}"));
        self.finish_inbound(number);
    }

    fn block(&mut self, engine: &mut Engine, failure: Failure, outbound: bool) {
        if let Some(blocked) = &mut self.blocked {
            blocked.outbound |= outbound;
            return;
        }
        self.uplink.report(engine, &failure.why);
        let ends_at = engine.now().steady + BLOCKED_LINGER.max(self.uplink.backoff.next_ms());
        self.blocked = Some(Blocked { failure, outbound, ends_at });
    }

    fn finish_inbound(&mut self, number: u64) {
        let index = usize::try_from(number.wrapping_sub(self.first_inbound)).unwrap_or(usize::MAX);
        if let Some((_, done)) = self.inbound_acks.get_mut(index) {
            *done = true;
        }
    }

    /// Parses a topic, or reuses the last one. Topics often repeat, and a repeat needs no check and
    /// no copy.
    fn topic(&mut self, engine: &Engine, name: Cow<'_, str>) -> Result<Topic, Refusal> {
        Ok(match &mut self.last_topic {
            Some(last) if **last == *name => last.clone(),
            last => last.insert(Topic::parse(&name, engine.limits().max_topic)?).clone(),
        })
    }
}

/// Limits the send rate. A message may go once the earlier ones have used up their time, so no
/// message is too large for the limit.
pub struct RateLimiter {
    bytes_per_second: Option<u64>,
    /// When the bytes sent so far have used up their time, in microseconds by the steady clock.
    busy_until: u64,
}

impl RateLimiter {
    /// How much unused time is saved up, so that a late timer costs no throughput.
    const BURST_US: u64 = 100_000;

    pub fn new(bytes_per_second: Option<u64>) -> Self {
        Self { bytes_per_second, busy_until: 0 }
    }

    fn ready_at(&self) -> u64 {
        self.busy_until.div_ceil(1000)
    }

    fn spend(&mut self, now: u64, bytes: usize) {
        if let Some(rate) = self.bytes_per_second {
            let from = self.busy_until.max((now * 1000).saturating_sub(Self::BURST_US));
            self.busy_until = from + (bytes as u64 * 1_000_000).div_ceil(rate);
        }
    }
}
