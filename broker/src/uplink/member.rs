//! An uplink's place in the engine for the length of one connection, whatever the protocol.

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
/// How much may be on its way. With a round trip of 100 ms that is 160 Mbit/s.
pub const FLYING_BYTES: usize = 2 << 20;
/// Fewer than there are packet identifiers, however the upstream orders its answers.
const MAX_FLIGHTS: usize = 32_768;
/// A message that has ended this many connections with nothing else on its way is given up on.
const MAX_STRIKES: u32 = 5;
/// How long a connection that one side has jammed still serves the other direction.
const JAM_LINGER: u64 = 1_000;
/// A connection that has lasted this long was a success, whatever it carried.
const LASTING: u64 = 10_000;
/// The request that waits for the journal. Publishes are numbered from 1.
const SAFETY: u64 = 0;

/// `A` is what acks a message from the upstream.
pub struct Member<'a, A> {
    pub uplink: &'a mut Uplink,
    client: ClientId,
    /// Whether the upstream is a MoteMQ, which knows a repeat.
    stamps: bool,
    window: u16,
    paused: bool,
    since: u64,
    progressed: bool,

    ready: VecDeque<Delivery>,
    ready_bytes: usize,
    awaiting_safety: bool,
    /// What was sent, from number `first_flight` on. Those that are answered leave from the front.
    flights: VecDeque<Option<Flight>>,
    first_flight: u64,
    flying_bytes: usize,

    /// What came, from number `first_arrival` on, and whether the engine is done with it.
    arrivals: VecDeque<(A, bool)>,
    first_arrival: u64,
    last_topic: Option<Topic>,

    jam: Option<Jam>,
    timer: Pin<Box<Sleep>>,
}

#[derive(Clone, Copy)]
struct Flight {
    tag: u64,
    seq: u64,
    size: usize,
}

/// One side could not take a message yet. Only a new connection brings that again in its place.
struct Jam {
    failure: Failure,
    upward: bool,
    ends_at: u64,
}

/// The message that was first in line when a connection failed. It goes alone next time.
#[derive(Clone, Copy)]
pub struct Suspect {
    seq: u64,
    strikes: u32,
}

/// What the upstream made of a message.
pub enum Verdict {
    Taken,
    Never(String),
    NotYet(Failure),
}

/// A message from the upstream.
pub struct Arrival<'a, A> {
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
        let client = core.engine.attach_uplink(uplink.index, stamps).map_err(Failure::new)?;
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
            awaiting_safety: false,
            flights: VecDeque::new(),
            first_flight: 0,
            flying_bytes: 0,
            arrivals: VecDeque::new(),
            first_arrival: SAFETY + 1,
            last_topic: None,
            jam: None,
            timer: Box::pin(sleep_until(Instant::now())),
        })
    }

    /// Leaves the queue, and notes what the end of the connection says about the next.
    pub fn leave(mut self, core: &mut Core, failure: &Failure) {
        if self.jam.is_none() {
            self.suspect_first(failure.suspicious);
            if self.progressed || core.engine.now().steady - self.since >= LASTING {
                self.uplink.backoff.reset();
            }
        }
        core.set_waker(self.client, None);
        core.engine.detach_uplink(self.client);
        core.engine.uplink_status(self.uplink.index).connected = false;
    }

    /// Takes what the engine has for the uplink. It never stops asking, so that a slow link holds
    /// up no confirm; the window is closed instead.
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
                Some(Output::Done { .. }) => self.awaiting_safety = false,
                Some(Output::Confirm { number, .. }) => self.finish_arrival(number),
                Some(Output::Refuse { number, refusal }) => {
                    self.handle_refusal(engine, number, &refusal)
                }
                Some(Output::Close(refusal)) => return Err(Failure::new(refusal)),
                Some(Output::Pong | Output::Probe | Output::Asleep { .. }) => {}
            }
        }
        let now = engine.now().steady;
        match &self.jam {
            Some(jam) if jam.ends_at <= now && (jam.upward || self.flights.is_empty()) => {
                Err(Failure::new(&jam.failure.why))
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
            let flight = Flight { tag: *tag, seq: message.seq, size: message.size() as usize };
            let (confirmed, expired) = (*qos != Qos::AtMostOnce, message.expires_at <= now);
            if self.is_holding_back(now) || self.uplink.bucket.ready_at() > now {
                return None;
            }
            // After a crash its publisher would send it again, and it would pass for another.
            if self.stamps && confirmed && !engine.await_safety(self.client, SAFETY, flight.seq) {
                self.awaiting_safety = true;
                return None;
            }
            let delivery = self.ready.pop_front()?;
            self.ready_bytes -= flight.size;
            let guilty = |it: &mut Suspect| it.seq == flight.seq && it.strikes >= MAX_STRIKES;
            if expired {
                engine.expire_delivery(self.client, flight.tag);
            } else if self.uplink.suspect.take_if(guilty).is_some() {
                let why = format!("the upstream failed {MAX_STRIKES} times on this message alone");
                self.give_up(engine, flight.tag, &why);
            } else {
                self.uplink.bucket.spend(now, flight.size);
                let number = confirmed.then(|| self.first_flight + self.flights.len() as u64);
                if confirmed {
                    self.flying_bytes += flight.size;
                    self.flights.push_back(Some(flight));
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
    pub fn flying(&self) -> std::ops::Range<u64> {
        self.first_flight..self.first_flight + self.flights.len() as u64
    }

    /// Takes the upstream's answer. With no number, it is about a message at QoS 0.
    pub fn settle(&mut self, engine: &mut Engine, number: Option<u64>, verdict: Verdict) {
        let mut tag = 0;
        if let Some(number) = number {
            let index = number.wrapping_sub(self.first_flight) as usize;
            if let (Verdict::NotYet(failure), None) = (&verdict, &self.jam) {
                self.suspect_first(failure.suspicious && index == 0);
            }
            let Some(flight) = self.flights.get_mut(index).and_then(Option::take) else { return };
            while self.flights.pop_front_if(|flight| flight.is_none()).is_some() {
                self.first_flight += 1;
            }
            self.flying_bytes -= flight.size;
            if self.jam.is_none() && !matches!(verdict, Verdict::NotYet(_)) {
                (self.progressed, self.uplink.suspect) = (true, None);
            }
            tag = flight.tag;
        }
        match verdict {
            Verdict::Taken => {
                engine.uplink_status(self.uplink.index).forwarded += 1;
                if number.is_some() {
                    engine.ack(self.client, tag);
                }
            }
            Verdict::Never(why) => self.give_up(engine, tag, &why),
            Verdict::NotYet(failure) => self.begin_jam(engine, failure, true),
        }
    }

    /// Publishes a message from the upstream here.
    pub fn receive(&mut self, engine: &mut Engine, arrival: Arrival<'_, A>) -> Result<(), Failure> {
        let Arrival { topic, options, payload, retain, ttl, ack } = arrival;
        let number = self.first_arrival + self.arrivals.len() as u64;
        let receipt = ack.is_some().then_some(Receipt { number, behind: 0 });
        if self.arrivals.len() > u16::MAX.into() {
            return Err(Failure::new("the upstream sends more than can be acked"));
        }
        self.arrivals.extend(ack.map(|ack| (ack, false)));
        // Its session may have filters that the settings no longer do.
        let Some(name) = self.uplink.settings.local_topic(topic) else {
            self.finish_arrival(number);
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
        let number = self.first_arrival + self.arrivals.len() as u64;
        engine.refuse(self.client, if ack.is_some() { number } else { NEVER }, refusal);
        self.arrivals.extend(ack.map(|ack| (ack, false)));
    }

    /// The next message from the upstream that may be acked. They come in order [MQTT-4.6.0-2].
    pub fn poll_ack(&mut self) -> Option<A> {
        let (ack, _) = self.arrivals.pop_front_if(|(_, done)| *done)?;
        self.first_arrival += 1;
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
        let paced = Some(self.uplink.bucket.ready_at()).filter(|_| !self.ready.is_empty());
        let own = paced.into_iter().chain(self.jam.as_ref().map(|jam| jam.ends_at));
        let due = own.filter(|&at| at > now).fold(deadline, u64::min);
        let Some(due) = hub.instant(due) else { return Poll::Pending };
        // Most deadlines only ever move away, and waking early costs less than moving the timer.
        if due < self.timer.deadline() || self.timer.is_elapsed() {
            self.timer.as_mut().reset(due);
        }
        self.timer.as_mut().poll(cx)
    }

    fn is_full(&self) -> bool {
        self.ready_bytes >= READY_BYTES || self.flying_bytes >= FLYING_BYTES
    }

    fn is_holding_back(&self, now: u64) -> bool {
        let alone = self.uplink.suspect.is_some() && !self.flights.is_empty();
        let jammed = self.jam.as_ref().is_some_and(|jam| jam.upward || jam.ends_at <= now);
        alone || jammed || self.awaiting_safety || self.flights.len() >= MAX_FLIGHTS
    }

    fn suspect_first(&mut self, blamed: bool) {
        let Some(&Some(Flight { seq, .. })) = self.flights.front() else { return };
        // A MoteMQ says what it will never take.
        let strikes = match self.uplink.suspect {
            Some(suspect) if suspect.seq == seq && blamed && !self.stamps => suspect.strikes + 1,
            _ => 0,
        };
        self.uplink.suspect = Some(Suspect { seq, strikes });
    }

    fn give_up(&mut self, engine: &mut Engine, tag: u64, why: &str) {
        self.uplink.report(engine, &format!("a message was not forwarded: {why}"));
        engine.give_up(self.client, tag, "the upstream will not take it");
    }

    fn handle_refusal(&mut self, engine: &mut Engine, number: u64, refusal: &Refusal) {
        if Engine::is_passing(refusal.code) {
            let why = format_args!("a message from the upstream has to wait there: {refusal}");
            return self.begin_jam(engine, Failure::new(why), false);
        }
        self.uplink.report(engine, &format!("a message from the upstream was dropped: {refusal}"));
        self.finish_arrival(number);
    }

    fn begin_jam(&mut self, engine: &mut Engine, failure: Failure, upward: bool) {
        if let Some(jam) = &mut self.jam {
            jam.upward |= upward;
            return;
        }
        self.uplink.report(engine, &failure.why);
        let ends_at = engine.now().steady + JAM_LINGER.max(self.uplink.backoff.next_ms());
        self.jam = Some(Jam { failure, upward, ends_at });
    }

    fn finish_arrival(&mut self, number: u64) {
        let index = usize::try_from(number.wrapping_sub(self.first_arrival)).unwrap_or(usize::MAX);
        if let Some((_, done)) = self.arrivals.get_mut(index) {
            *done = true;
        }
    }

    /// Topics come in runs, and a repeat needs no check and no copy.
    fn topic(&mut self, engine: &Engine, name: Cow<'_, str>) -> Result<Topic, Refusal> {
        Ok(match &mut self.last_topic {
            Some(last) if **last == *name => last.clone(),
            last => last.insert(Topic::parse(&name, engine.limits().max_topic)?).clone(),
        })
    }
}

/// The rate cap. A message goes when nothing is owed, so none is too large for it.
pub struct Bucket {
    bytes_per_second: Option<u64>,
    /// By the steady clock, in microseconds.
    paid_until: u64,
}

impl Bucket {
    /// How much unused time is saved up, so that a late timer costs no throughput.
    const BURST_US: u64 = 100_000;

    pub fn new(bytes_per_second: Option<u64>) -> Self {
        Self { bytes_per_second, paid_until: 0 }
    }

    fn ready_at(&self) -> u64 {
        self.paid_until.div_ceil(1000)
    }

    fn spend(&mut self, now: u64, bytes: usize) {
        if let Some(rate) = self.bytes_per_second {
            let from = self.paid_until.max((now * 1000).saturating_sub(Self::BURST_US));
            self.paid_until = from + (bytes as u64 * 1_000_000).div_ceil(rate);
        }
    }
}
