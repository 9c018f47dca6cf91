//! An uplink as a client of the engine, for the length of one connection over either protocol.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll};

use motemq_wire::Receipt;
use tokio::time::{Instant, Sleep, sleep_until};

use super::sender::{DURABILITY_REQUEST, Outcome, Sender};
use super::{Failure, Uplink};
use crate::engine::{
    ClientId, Delivery, Engine, Grace, NEVER, Output, Publish, Quoted, Refusal, Topic,
};
use crate::hub::{Core, Hub, Wake};

/// How long a connection that is blocked in one direction still serves the other.
const BLOCKED_LINGER: u64 = 1_000;
/// A connection that lasts this long resets the backoff, even if it carried nothing.
const STABLE_AFTER: u64 = 10_000;
/// How long a byte may take on the slowest link that works at the first try, in milliseconds.
const BYTE_TIME: u64 = 2;
/// The most bytes that are taken to wait in buffers along the link, where their progress is unseen.
const MAX_BUFFERED: usize = 256 * 1024;
/// The most by which silent connections multiply [`BYTE_TIME`].
const MAX_PATIENCE: u64 = 16;

/// The uplink's client in the engine. `A` is the handle that acks a message from the upstream.
pub struct Member<'a, A> {
    pub uplink: &'a mut Uplink,
    client: ClientId,
    paused: bool,
    since: u64,
    sender: Sender,
    /// The bytes that were sent at QoS 0, and that the upstream is not known to have read.
    unconfirmed_bytes: usize,
    /// When the link was found to be quiet for a keep-alive period, and so was pinged.
    pinged_at: Option<u64>,
    grace: Grace,

    /// The acks for inbound messages, from number `first_inbound` on, and whether each may be sent.
    inbound_acks: VecDeque<(A, bool)>,
    first_inbound: u64,
    last_topic: Option<Topic>,

    blocked: Option<Blocked>,
    timer: Pin<Box<Sleep>>,
}

/// A MoteMQ at either end refused a message for now. The connection must then end, since it takes
/// nothing more on this one.
struct Blocked {
    failure: Failure,
    outbound: bool,
    ends_at: u64,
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
        let sender = Sender::new(client, stamps, window.min(uplink.settings.window), since);
        Ok(Self {
            uplink,
            client,
            paused: true,
            since,
            sender,
            unconfirmed_bytes: 0,
            pinged_at: None,
            grace: Grace::new(NEVER),
            inbound_acks: VecDeque::new(),
            first_inbound: DURABILITY_REQUEST + 1,
            last_topic: None,
            blocked: None,
            timer: Box::pin(sleep_until(Instant::now())),
        })
    }

    /// Detaches from the queue, and keeps what the next connection can learn from this one's end.
    pub fn leave(mut self, core: &mut Core, mut failure: Failure) -> Failure {
        let engine = &mut core.engine;
        if let Some(topic) = self.sender.end(self.uplink, engine, &failure) {
            failure.why += &format!(", while a message to {} was unanswered", Quoted(&topic));
        }
        let is_stable = engine.now().steady - self.since >= STABLE_AFTER;
        if self.blocked.is_none() && (self.sender.has_progressed() || is_stable) {
            self.uplink.backoff.reset();
        }
        core.set_waker(self.client, None);
        core.engine.detach_uplink(self.client);
        core.engine.uplink_status(self.uplink.index).connected = false;
        failure
    }

    /// Takes all of the engine's output for the uplink. When the buffers are full it closes the
    /// window and keeps polling, so that a slow network delays no confirm.
    pub fn handle_outputs(&mut self, engine: &mut Engine) -> Result<(), Failure> {
        loop {
            let full = self.sender.is_full(self.uplink);
            if full != std::mem::replace(&mut self.paused, full) {
                engine.pace_uplink(self.client, if full { 0 } else { self.uplink.settings.window });
            }
            match engine.poll_output(self.client) {
                None => break,
                Some(Output::Deliver(delivery)) => self.sender.push(delivery),
                Some(Output::Done { .. }) => self.sender.handle_durable(),
                Some(Output::Confirm { number, .. }) => self.finish_inbound(number),
                Some(Output::Refuse { number, refusal }) => {
                    self.handle_refusal(engine, number, &refusal)
                }
                Some(Output::Close(refusal)) => return Err(Failure::new(refusal)),
                Some(Output::Pong | Output::Probe | Output::Asleep { .. } | Output::Piece(_)) => {}
            }
        }
        let now = engine.now().steady;
        match &self.blocked {
            Some(blocked)
                if blocked.ends_at <= now
                    && (blocked.outbound || self.sender.numbers().is_empty()) =>
            {
                Err(Failure::new(&blocked.failure.why))
            }
            _ => Ok(()),
        }
    }

    /// The next message to send, if one may go now. If it needs an ack, it comes with the number
    /// to [`settle`](Self::settle) it by.
    pub fn poll_message(&mut self, engine: &mut Engine) -> Option<(Delivery, Option<u64>)> {
        let now = engine.now().steady;
        if self.blocked.as_ref().is_some_and(|blocked| blocked.outbound || blocked.ends_at <= now) {
            return None;
        }
        self.sender.poll(self.uplink, engine)
    }

    /// Whether [`handle_outputs`](Self::handle_outputs) would open the window again.
    pub fn has_made_room(&self) -> bool {
        self.paused && !self.sender.is_full(self.uplink)
    }

    /// The numbers that may await an answer.
    #[cfg(feature = "mqtt")]
    pub fn in_flight_numbers(&self) -> std::ops::Range<u64> {
        self.sender.numbers()
    }

    /// How many bytes of pings the upstream must answer before the next message is polled.
    #[cfg(feature = "mqtt")]
    pub fn take_padding(&mut self) -> Option<u32> {
        self.sender.take_padding()
    }

    /// Takes the upstream's answer.
    pub fn settle(&mut self, engine: &mut Engine, number: u64, outcome: Outcome) {
        self.sender.settle(self.uplink, engine, number, outcome);
    }

    /// Takes a MoteMQ's answer that a message has to wait.
    pub fn postpone(&mut self, engine: &mut Engine, number: u64, why: &str) {
        self.sender.abandon(number);
        self.block(engine, Failure::new(format_args!("a message has to wait: {why}")), true);
    }

    /// Gives up a message that cannot be sent to this upstream.
    pub fn reject(
        &mut self,
        engine: &mut Engine,
        delivery: &Delivery,
        number: Option<u64>,
        why: String,
    ) {
        match number {
            Some(number) => self.settle(engine, number, Outcome::Unfit(why)),
            None => self.sender.give_up(self.uplink, engine, delivery, &why),
        }
    }

    /// Counts messages that were sent without a number.
    pub fn handle_unconfirmed(&mut self, engine: &mut Engine, count: u64, bytes: usize) {
        engine.uplink_status(self.uplink.index).forwarded += count;
        self.unconfirmed_bytes = self.unconfirmed_bytes.saturating_add(bytes);
    }

    /// The bytes of those messages that the upstream is not known to have read.
    #[cfg(feature = "mqtt")]
    pub fn unconfirmed_bytes(&self) -> usize {
        self.unconfirmed_bytes
    }

    /// Notes that the upstream has read this many of them.
    pub fn handle_read(&mut self, bytes: usize) {
        self.unconfirmed_bytes = self.unconfirmed_bytes.saturating_sub(bytes);
    }

    /// How long a slow link may take for what the upstream must read before its next answer.
    pub fn transfer_time(&self) -> u64 {
        let buffered = self.unconfirmed_bytes.saturating_add(self.sender.oldest_size());
        buffered.min(MAX_BUFFERED) as u64 * BYTE_TIME
    }

    /// Counts the traffic, and fails if the link has been silent for too long. Otherwise it returns
    /// when to look again.
    ///
    /// The upstream cannot answer until it has read a whole message, and buffers along the link hide
    /// that it is reading. So the time that those bytes could take on a slow link is added.
    pub fn check_link(&mut self, engine: &mut Engine, keep_alive_s: u16) -> Result<u64, Failure> {
        self.uplink.count_traffic(engine);
        let now = engine.now().steady;
        let silence =
            self.uplink.traffic.moved_at().map_or(NEVER, |at| at.elapsed().as_millis() as u64);
        let (silence, period) = (silence.min(now - self.since), 1000 * u64::from(keep_alive_s));
        // If a stall made the ping late, the upstream still gets a whole period to answer.
        self.pinged_at = (silence >= period).then(|| self.pinged_at.unwrap_or(now));
        let Some(pinged_at) = self.pinged_at else {
            self.grace = Grace::new(NEVER);
            return Ok(now + period - silence);
        };
        let extra = self.transfer_time() * self.uplink.patience;
        let dead_at = pinged_at + period + extra;
        if !self.grace.has_passed(dead_at, now) {
            return Ok(self.grace.next_look(dead_at).min(now + period));
        }
        if extra >= period {
            // The link may be slower still.
            self.uplink.patience = MAX_PATIENCE.min(2 * self.uplink.patience);
        }
        Err(Failure::new(format_args!(
            "the upstream was silent for {} s",
            (2 * period + extra) / 1000
        )))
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
        let own = [
            self.sender.deadline(self.uplink),
            self.blocked.as_ref().map_or(NEVER, |it| it.ends_at),
        ];
        let due = own.into_iter().filter(|&at| at > now).fold(deadline, u64::min);
        let Some(due) = hub.instant(due) else { return Poll::Pending };
        // Most deadlines only move later, and waking early costs less than resetting the timer.
        if due < self.timer.deadline() || self.timer.is_elapsed() {
            self.timer.as_mut().reset(due);
        }
        self.timer.as_mut().poll(cx)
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
