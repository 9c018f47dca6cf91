//! The messages on their way up one connection: which goes next, and what becomes of each answer.

use std::collections::VecDeque;
use std::ops::Range;

use super::subject::Subject;
use super::suspects::{Ending, Trial, Verdict};
use super::{Failure, Uplink};
use crate::engine::{ClientId, Delivery, Engine, NEVER, Qos, Quoted};

/// How much is taken from the queue ahead of the connection.
const READY_BYTES: usize = 32 * 1024;
/// The most bytes in flight. With a round trip of 100 ms that allows 160 Mbit/s.
pub const MAX_IN_FLIGHT_BYTES: usize = 2 << 20;
/// The most messages in flight. It is below the number of packet ids, so that none is reused early,
/// however the upstream orders its acks.
const MAX_IN_FLIGHT: usize = 32_768;
/// The window that a connection to another kind of broker starts with. It grows by one with each
/// ack, so that a first burst does not run far past the upstream's rate limit.
const FIRST_WINDOW: usize = 16;
/// A message is given up once the upstream has refused it this often without a clear reason.
#[cfg(feature = "mqtt")]
const MAX_REFUSALS: u32 = 8;
/// The request number for waiting until a message is in the journal. Publishes are numbered from 1.
pub const DURABILITY_REQUEST: u64 = 0;

pub struct Sender {
    client: ClientId,
    /// Whether the upstream is a MoteMQ, which recognizes a duplicate by its stamp, and always says
    /// what it will not take.
    stamps: bool,
    /// The most unanswered messages now, and the most that the upstream allows.
    window: usize,
    max_window: usize,
    connected_at: u64,
    /// The shortest time that an answer has taken.
    round_trip: u64,

    ready: VecDeque<Delivery>,
    ready_bytes: usize,
    /// The time that the first ready message waits for, if it is a suspect.
    trial_at: u64,
    padding: Padding,
    awaiting_durability: bool,
    /// The messages sent, from number `first` on. An answered one becomes `None`, and is removed
    /// when it reaches the front.
    in_flight: VecDeque<Option<InFlight>>,
    first: u64,
    unanswered: usize,
    in_flight_bytes: usize,
    /// The messages to send again once all others are answered, with their numbers.
    refused: Vec<(u64, Delivery)>,
    /// The message that was last refused without a clear reason, and how often.
    #[cfg(feature = "mqtt")]
    unclear: (u64, u32),
    has_progressed: bool,
}

struct InFlight {
    delivery: Delivery,
    sent_at: u64,
    role: Role,
}

/// Why a message is in flight. Only an ordinary one has others beside it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Ordinary,
    Suspect,
    Witness,
}

/// The pings that go ahead of a suspect's last trial.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Padding {
    None,
    /// This many bytes of them are to be sent.
    Wanted(u32),
    #[cfg(feature = "mqtt")]
    Sent,
}

/// The upstream's answer to a message.
pub enum Outcome {
    Accepted,
    /// The upstream will never take it.
    Rejected(String),
    /// It cannot be sent to this upstream at all.
    Unfit(String),
    /// It came too fast, or the upstream is full.
    #[cfg(feature = "mqtt")]
    Throttled(String),
    /// The upstream refused it without saying whether that will pass.
    #[cfg(feature = "mqtt")]
    Failed(String),
}

impl Sender {
    pub fn new(client: ClientId, stamps: bool, max_window: u16, now: u64) -> Self {
        Self {
            client,
            stamps,
            window: if stamps { usize::MAX } else { FIRST_WINDOW },
            max_window: max_window.into(),
            connected_at: now,
            round_trip: NEVER,
            ready: VecDeque::new(),
            ready_bytes: 0,
            trial_at: 0,
            padding: Padding::None,
            awaiting_durability: false,
            in_flight: VecDeque::new(),
            first: 0,
            unanswered: 0,
            in_flight_bytes: 0,
            refused: Vec::new(),
            #[cfg(feature = "mqtt")]
            unclear: (0, 0),
            has_progressed: false,
        }
    }

    pub fn push(&mut self, delivery: Delivery) {
        self.ready_bytes += delivery.message.size() as usize;
        self.ready.push_back(delivery);
    }

    pub fn handle_durable(&mut self) {
        self.awaiting_durability = false;
    }

    /// Whether it wants no more from the queue. A large suspect leaves room for a witness.
    pub fn is_full(&self, uplink: &Uplink) -> bool {
        let suspect = self.ready.front().filter(|_| !uplink.suspects.is_empty());
        self.ready_bytes - suspect.map_or(0, |it| it.message.size() as usize) >= READY_BYTES
            || self.in_flight_bytes >= MAX_IN_FLIGHT_BYTES
    }

    pub fn has_progressed(&self) -> bool {
        self.has_progressed
    }

    /// The numbers that may await an answer.
    pub fn numbers(&self) -> Range<u64> {
        self.first..self.first + self.in_flight.len() as u64
    }

    /// The size of the oldest message that awaits an answer.
    pub fn oldest_size(&self) -> usize {
        self.oldest().map_or(0, |sent| sent.delivery.message.size() as usize)
    }

    /// When a message that has to wait may go.
    pub fn deadline(&self, uplink: &Uplink) -> u64 {
        if self.ready.is_empty() { NEVER } else { uplink.pace.ready_at().max(self.trial_at) }
    }

    /// The next message to send, if one may go now. If it needs an ack, it comes with the number to
    /// [`settle`](Self::settle) it by.
    pub fn poll(
        &mut self,
        uplink: &mut Uplink,
        engine: &mut Engine,
    ) -> Option<(Delivery, Option<u64>)> {
        let now = engine.now().steady;
        loop {
            let next = self.ready.front()?;
            if next.message.expires_at <= now {
                let expired = self.take(0);
                uplink.suspects.forget(&expired);
                engine.expire_delivery(self.client, expired.tag);
                continue;
            }
            let verdict =
                if self.stamps { Verdict::Send } else { uplink.suspects.judge(next, now) };
            let (index, role) = match verdict {
                Verdict::Guilty | Verdict::Banned => {
                    let delivery = self.take(0);
                    let why = match verdict {
                        Verdict::Guilty => "the upstream ends the connection on this message alone",
                        _ => "the upstream has lately ended the connection on a message like it",
                    };
                    let why = format!(
                        "{why}; check that it allows the topic, the size and the retain flag"
                    );
                    self.give_up(uplink, engine, &delivery, &why);
                    continue;
                }
                _ if self.is_holding_back(uplink, now) => return None,
                Verdict::Send | Verdict::Check => (0, Role::Ordinary),
                Verdict::Try { .. } if self.unanswered > 0 => return None,
                Verdict::Try { idle, idle_with_witness } => {
                    let (idle, index, role) = self.plan_trial(uplink, idle, idle_with_witness);
                    self.trial_at = self.connected_at + idle;
                    let is_last = role == Role::Suspect && idle_with_witness.is_some();
                    if is_last && self.padding == Padding::None {
                        self.padding = Padding::Wanted(next.message.size());
                    }
                    let is_padded = !matches!(self.padding, Padding::Wanted(_));
                    (self.trial_at <= now && is_padded).then_some((index, role))?
                }
            };
            let (seq, confirmed) =
                (self.ready[index].message.seq, self.ready[index].qos != Qos::AtMostOnce);
            // Wait until the message is in the journal. Otherwise its publisher would resend it
            // after a crash, with a new stamp, and the upstream would not see that it is a
            // duplicate.
            if self.stamps
                && confirmed
                && !engine.await_safety(self.client, DURABILITY_REQUEST, seq)
            {
                self.awaiting_durability = true;
                return None;
            }
            let delivery = self.take(index);
            let size = delivery.message.size() as usize;
            uplink.pace.handle_sent(now, size);
            if !confirmed && verdict == Verdict::Send {
                return Some((delivery, None));
            }
            let copy = Delivery::new(delivery.message.clone(), delivery.qos, 0, 0);
            let number = self.numbers().end;
            (self.unanswered, self.in_flight_bytes) =
                (self.unanswered + 1, self.in_flight_bytes + size);
            self.in_flight.push_back(Some(InFlight { delivery, sent_at: now, role }));
            return Some((copy, Some(number)));
        }
    }

    /// How many bytes of pings the upstream must answer before the next message is polled.
    #[cfg(feature = "mqtt")]
    pub fn take_padding(&mut self) -> Option<u32> {
        let Padding::Wanted(bytes) = self.padding else { return None };
        self.padding = Padding::Sent;
        Some(bytes)
    }

    /// Takes the upstream's answer to the message with this number.
    pub fn settle(
        &mut self,
        uplink: &mut Uplink,
        engine: &mut Engine,
        number: u64,
        outcome: Outcome,
    ) {
        let now = engine.now().steady;
        let Some(InFlight { delivery, sent_at, role }) = self.take_in_flight(number) else {
            return;
        };
        match outcome {
            // An older value of the topic may be sent again, and must not end up as the last.
            Outcome::Accepted
                if delivery.message.retain && self.has_overtaken(number, &delivery) =>
            {
                self.refused.push((number, delivery));
            }
            Outcome::Accepted => {
                self.round_trip = self.round_trip.min(now - sent_at);
                (self.window, self.has_progressed) = (self.window.saturating_add(1), true);
                uplink.pace.handle_accepted(now);
                uplink.suspects.handle_accepted(&delivery, role == Role::Witness, now);
                engine.uplink_status(uplink.index).forwarded += 1;
                engine.ack(self.client, delivery.tag);
            }
            Outcome::Rejected(why) => {
                self.has_progressed = true;
                uplink.suspects.handle_refused(&delivery, now);
                self.give_up(uplink, engine, &delivery, &why);
            }
            Outcome::Unfit(why) => self.give_up(uplink, engine, &delivery, &why),
            #[cfg(feature = "mqtt")]
            Outcome::Throttled(why) => {
                if self.refused.is_empty() {
                    uplink.pace.slow_down(now);
                    uplink.report(engine, &format!("it slows down, because {why}"));
                }
                self.refused.push((number, delivery));
            }
            #[cfg(feature = "mqtt")]
            Outcome::Failed(why) => self.handle_unclear(uplink, engine, number, delivery, &why),
        }
        if self.unanswered == 0 && !self.refused.is_empty() {
            self.refused.sort_by_key(|(number, _)| *number);
            while let Some((_, delivery)) = self.refused.pop() {
                self.ready_bytes += delivery.message.size() as usize;
                self.ready.push_front(delivery);
            }
        }
    }

    /// Leaves a message for the next connection.
    pub fn abandon(&mut self, number: u64) {
        self.take_in_flight(number);
    }

    /// Tells the suspects how the connection has ended. Returns the topic of the message that may
    /// have been the cause.
    pub fn end(
        &mut self,
        uplink: &mut Uplink,
        engine: &mut Engine,
        failure: &Failure,
    ) -> Option<String> {
        if self.stamps {
            return None;
        }
        let now = engine.now().steady;
        let trial = self
            .oldest()
            .filter(|sent| sent.role != Role::Ordinary)
            .map(|sent| Trial { idle: sent.sent_at - self.connected_at, took: now - sent.sent_at });
        let unanswered =
            Vec::from_iter(self.in_flight.iter().flatten().map(|it| Subject::of(&it.delivery)));
        let first = unanswered.first().filter(|_| failure.ending != Ending::Unrelated);
        let topic = first.map(|it| uplink.settings.remote_topic(&it.topic).into_owned());
        // Like any other at QoS 0, a message that was being checked counts as forwarded.
        let gone = unanswered.iter().filter(|it| it.is_gone()).count() as u64;
        match uplink.suspects.handle_ending(failure.ending, unanswered, trial, now) {
            Some(guilty) if guilty.is_gone() => engine.give_up(self.client, 0, ""),
            _ => engine.uplink_status(uplink.index).forwarded += gone,
        }
        topic
    }

    pub fn give_up(
        &mut self,
        uplink: &mut Uplink,
        engine: &mut Engine,
        delivery: &Delivery,
        why: &str,
    ) {
        let topic = uplink.settings.remote_topic(&delivery.message.topic);
        let line = format!("a message to {} was not forwarded: {why}", Quoted(&topic));
        uplink.report(engine, &line);
        uplink.suspects.forget(delivery);
        engine.give_up(self.client, delivery.tag, "the upstream will not take it");
    }

    /// Chooses between the suspect at the front and a witness. Returns how long the connection must
    /// have lasted, and the message's index and role.
    fn plan_trial(
        &self,
        uplink: &Uplink,
        idle: u64,
        with_witness: Option<u64>,
    ) -> (u64, usize, Role) {
        let can_witness = |other| uplink.suspects.can_witness(&self.ready[0], other);
        match with_witness {
            Some(idle) if uplink.suspects.is_witnessed() => (idle, 0, Role::Suspect),
            Some(short) => (self.ready.iter().position(can_witness))
                .map_or((idle, 0, Role::Suspect), |index| (short, index, Role::Witness)),
            None => (idle, 0, Role::Suspect),
        }
    }

    #[cfg(feature = "mqtt")]
    fn handle_unclear(
        &mut self,
        uplink: &mut Uplink,
        engine: &mut Engine,
        number: u64,
        delivery: Delivery,
        why: &str,
    ) {
        if self.refused.is_empty() {
            let seq = delivery.message.seq;
            self.unclear = (seq, if self.unclear.0 == seq { self.unclear.1 + 1 } else { 1 });
            if self.unclear.1 == MAX_REFUSALS {
                let why = format!("{why}, {MAX_REFUSALS} times over");
                return self.give_up(uplink, engine, &delivery, &why);
            }
            uplink.pace.pause(engine.now().steady);
            uplink.report(engine, &format!("a message has to wait: {why}"));
            // It goes alone next time, so that nothing more overtakes it.
            self.window = 1;
        }
        self.refused.push((number, delivery));
    }

    /// Whether an earlier retained value of this message's topic was refused, or is unanswered.
    fn has_overtaken(&self, number: u64, delivery: &Delivery) -> bool {
        let refused = self.refused.iter().filter(|it| it.0 < number).map(|it| &it.1);
        let earlier = self.in_flight.iter().take(number.saturating_sub(self.first) as usize);
        (refused.chain(earlier.flatten().map(|it| &it.delivery)))
            .any(|it| it.message.retain && it.message.topic == delivery.message.topic)
    }

    fn is_holding_back(&self, uplink: &Uplink, now: u64) -> bool {
        let needed = uplink.pace.window(if self.round_trip == NEVER { 0 } else { self.round_trip });
        self.unanswered >= self.window.min(self.max_window).min(needed)
            || self.oldest().is_some_and(|sent| sent.role != Role::Ordinary)
            || !self.refused.is_empty()
            || self.awaiting_durability
            || self.in_flight.len() >= MAX_IN_FLIGHT
            || uplink.pace.ready_at() > now
    }

    fn oldest(&self) -> Option<&InFlight> {
        self.in_flight.front()?.as_ref()
    }

    fn take(&mut self, index: usize) -> Delivery {
        let delivery = self.ready.remove(index).expect("the caller has looked at it");
        (self.ready_bytes, self.trial_at) =
            (self.ready_bytes - delivery.message.size() as usize, 0);
        delivery
    }

    fn take_in_flight(&mut self, number: u64) -> Option<InFlight> {
        let index = usize::try_from(number.checked_sub(self.first)?).ok()?;
        let sent = self.in_flight.get_mut(index)?.take()?;
        while self.in_flight.pop_front_if(|sent| sent.is_none()).is_some() {
            self.first += 1;
        }
        self.unanswered -= 1;
        self.in_flight_bytes -= sent.delivery.message.size() as usize;
        Some(sent)
    }
}
