//! One connection to an MQTT broker.

mod handshake;
mod setup;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll};

use motemq_wire::Code;
use tokio::io::ReadBuf;

use super::dial::Stream;
use super::member::{Inbound, Member};
use super::sender::Outcome;
use super::suspects::Ending;
use super::{Failure, Uplink};
use crate::engine::{Charge, Engine, Grace, NEVER, Refusal};
use crate::hub::{Core, Hub, READ_BYTES};
use crate::protocol::Connection;
use crate::protocol::upstream::{self, Cause, Incoming, Negotiated, Reason, SETUP_ID};
use crate::typed;
use setup::Setup;

/// How much is put together for one write. A full window takes several, so that the upstream works
/// on one while the next is made.
const WRITE_BYTES: usize = 16 * 1024;
/// How much of a packet that is too large is read, which reaches past any topic.
const SKIPPED_START: usize = 64 * 1024 + 16;
/// A ping follows this many bytes at QoS 0, so that a slow link shows life while they drain.
const PING_BYTES: usize = 16 * 1024;
/// No more pings than this are unanswered.
const MAX_PINGS: usize = 4096;
/// The most seconds of keep-alive that a large message asks for. Clouds allow little more.
const MAX_LONG_KEEP_ALIVE: u64 = 1000;

struct UpstreamConnection<'a> {
    member: Member<'a, u16>,
    stream: Stream,
    negotiated: Negotiated,
    max_packet: usize,
    /// No message is sent until this is done, so that a close is not blamed on one.
    setup: Setup,

    /// The start of a packet whose end has not come, and how much is left of one being skipped.
    partial: Vec<u8>,
    skipping: usize,
    out: Vec<u8>,
    written: usize,
    blocked: bool,
    charge: Charge,

    pings: VecDeque<Ping>,
    /// Whether messages wait until those pings are answered.
    is_padding: bool,
    /// The bytes at QoS 0 that went before those pings.
    pinged_bytes: usize,
    /// A message that the upstream has read and not answered, and since when that is known.
    ignored: Option<(u64, u64)>,
    grace: Grace,
    /// When the last ack or pong came, and when anything was last written.
    answered_at: u64,
    sent_at: u64,
}

/// An unanswered ping.
struct Ping {
    /// The number of the first message that was sent after it.
    next_number: u64,
    /// The bytes at QoS 0 between the ping before it and this one.
    bytes: usize,
}

/// Connects, and forwards until something goes wrong.
pub async fn serve(hub: &Hub, uplink: &mut Uplink) -> Failure {
    let max_packet = hub.turn(|core| Connection::max_frame(&core.engine)).max(SKIPPED_START);
    let (stream, negotiated) = match handshake::open(uplink, max_packet).await {
        Ok(opened) => opened,
        Err(failure) => return failure,
    };
    let mut parts = Some((stream, uplink));
    let joined =
        poll_fn(|cx| {
            let (stream, uplink) = parts.take().expect("this is polled once");
            Poll::Ready(hub.turn(|core| {
                UpstreamConnection::new(core, cx, uplink, stream, negotiated, max_packet)
            }))
        });
    let mut connection = match joined.await {
        Ok(connection) => connection,
        Err(failure) => return failure,
    };
    let mut failure = poll_fn(|cx| match hub.turn(|core| connection.take_turn(cx, hub, core)) {
        Ok(()) => Poll::Pending,
        Err(failure) => Poll::Ready(failure),
    })
    .await;
    failure.why += &connection.setup.describe_wait().unwrap_or_default();
    hub.turn(|core| {
        connection.plan_keep_alive(core.engine.now().steady);
        connection.member.leave(core, failure)
    })
}

impl<'a> UpstreamConnection<'a> {
    fn new(
        core: &mut Core,
        cx: &Context<'_>,
        uplink: &'a mut Uplink,
        stream: Stream,
        negotiated: Negotiated,
        max_packet: usize,
    ) -> Result<Self, Failure> {
        let setup = Setup::new(&uplink.settings);
        let member =
            Member::join(core, cx, uplink, negotiated.max_message.is_some(), negotiated.window)?;
        let now = core.engine.now().steady;
        Ok(Self {
            member,
            stream,
            negotiated,
            max_packet,
            setup,
            partial: Vec::new(),
            skipping: 0,
            out: Vec::new(),
            written: 0,
            blocked: false,
            charge: core.engine.new_charge(),
            pings: VecDeque::new(),
            is_padding: false,
            pinged_bytes: 0,
            ignored: None,
            grace: Grace::new(NEVER),
            answered_at: now,
            sent_at: now,
        })
    }

    /// Reads once and writes once, and arranges for the next turn.
    fn take_turn(
        &mut self,
        cx: &mut Context<'_>,
        hub: &Hub,
        core: &mut Core,
    ) -> Result<(), Failure> {
        let (engine, buffer) = (&mut core.engine, &mut core.read_buffer[..READ_BYTES]);
        let now = engine.now().steady;
        let mut room = ReadBuf::new(buffer);
        let mut more = self.stream.as_mut().poll_read(cx, &mut room).map_err(lost)?.is_ready();
        match room.filled() {
            [] if more => return Err(closed("the upstream closed the connection")),
            [] => {}
            bytes => self.handle_bytes(engine, bytes)?,
        }
        let settings = &self.member.uplink.settings;
        let setup_at = self.setup.put_next(settings, &self.negotiated, now, &mut self.out);
        let filled = self.fill(engine)?;
        let ping_at = self.keep_alive(now)?;
        // After a failed write, the upstream's last acks and its reason may still wait to be read.
        match self.write(cx, now) {
            Err(error) if !more => return Err(lost(error)),
            _ => {}
        }
        let dead_at = self.member.check_link(engine, self.negotiated.keep_alive_s)?;
        let deadline = setup_at.min(ping_at).min(dead_at);
        self.charge.set(self.out.capacity() + self.partial.capacity());
        more |= filled && !self.blocked;
        if more || self.member.poll_timer(cx, hub, now, deadline).is_ready() {
            cx.waker().wake_by_ref();
        }
        Ok(())
    }

    fn handle_bytes(&mut self, engine: &mut Engine, bytes: &[u8]) -> Result<(), Failure> {
        let mut joined = std::mem::take(&mut self.partial);
        let fresh = joined.is_empty();
        if !fresh {
            joined.extend_from_slice(bytes);
        }
        let mut rest = if fresh { bytes } else { &joined };
        loop {
            let skipped = self.skipping.min(rest.len());
            (self.skipping, rest) = (self.skipping - skipped, &rest[skipped..]);
            match upstream::packet_len(rest).map_err(malformed)? {
                Some(len) if len <= rest.len() => {
                    self.handle_packet(engine, &rest[..len])?;
                    rest = &rest[len..];
                }
                // Before MQTT 5, an upstream cannot be told what is too large.
                Some(len) if len > self.max_packet && rest.len() >= SKIPPED_START => {
                    let packet_id = upstream::skipped_packet_id(rest).map_err(malformed)?;
                    let why = format_args!("it has {len} bytes; raise message.max_size");
                    self.member.skip(engine, packet_id, Refusal::new(Code::TOO_LARGE, why));
                    self.skipping = len;
                }
                _ => break,
            }
        }
        self.partial = if !fresh && rest.len() == joined.len() { joined } else { rest.to_vec() };
        Ok(())
    }

    fn handle_packet(&mut self, engine: &mut Engine, packet: &[u8]) -> Result<(), Failure> {
        match self.negotiated.read(packet).map_err(malformed)? {
            Incoming::Ack { packet_id: SETUP_ID, refusal } => {
                let complaint = self.setup.handle_ack(refusal);
                complaint.iter().for_each(|why| self.member.uplink.report(engine, why));
            }
            Incoming::Ack { packet_id, refusal } => {
                let first = self.member.in_flight_numbers().start;
                let number = first + (u64::from(packet_id) + IDS - u64::from(id_of(first))) % IDS;
                self.handle_ack(engine, number, refusal);
            }
            Incoming::Publish(it) => {
                let (topic, options, payload) = (it.topic, &it.options[..], it.payload);
                let (retain, ttl, ack) = (it.retain, it.ttl, it.packet_id);
                self.member
                    .receive(engine, Inbound { topic, options, payload, retain, ttl, ack })?;
            }
            Incoming::Subscribed { codes } => {
                let complaints = self.setup.handle_subscribed(codes);
                complaints.iter().for_each(|why| self.member.uplink.report(engine, why));
            }
            Incoming::Pong => self.handle_pong(engine),
            Incoming::Disconnect(reason) => {
                let ending = match reason.cause() {
                    Cause::Message => Ending::Blamed,
                    Cause::Unknown => Ending::Closed,
                    Cause::Load | Cause::Connection => Ending::Unrelated,
                };
                if reason.cause() == Cause::Load && self.negotiated.max_message.is_none() {
                    self.member.uplink.pace.slow_down(engine.now().steady);
                }
                let why = format!("the upstream closed the connection: {reason}");
                return Err(Failure { why, ending });
            }
        }
        Ok(())
    }

    fn handle_ack(&mut self, engine: &mut Engine, number: u64, refusal: Option<Reason>) {
        // Acks are no substitute for a ping while an older message goes unanswered.
        if number == self.member.in_flight_numbers().start {
            self.answered_at = engine.now().steady;
        }
        let Some(reason) = refusal else {
            return self.member.settle(engine, number, Outcome::Accepted);
        };
        let why = format!("the upstream refused it: {reason}");
        let outcome = match reason.cause() {
            Cause::Message => Outcome::Rejected(why),
            _ if self.negotiated.max_message.is_some() => {
                return self.member.postpone(engine, number, &why);
            }
            Cause::Load | Cause::Connection => {
                Outcome::Throttled(format!("the upstream says {reason}"))
            }
            Cause::Unknown => Outcome::Failed(why),
        };
        self.member.settle(engine, number, outcome);
    }

    /// A pong shows that the upstream has read all that was sent before its ping.
    fn handle_pong(&mut self, engine: &mut Engine) {
        let Some(Ping { next_number, bytes }) = self.pings.pop_front() else { return };
        (self.answered_at, self.pinged_bytes) = (engine.now().steady, self.pinged_bytes - bytes);
        self.member.handle_read(bytes);
        let read = self.member.in_flight_numbers().start..next_number;
        if !self.negotiated.acks {
            read.for_each(|number| self.member.settle(engine, number, Outcome::Accepted));
        } else if !read.is_empty() && self.ignored.is_none_or(|(number, _)| number != read.start) {
            self.ignored = Some((read.start, self.answered_at));
        }
    }

    /// Pings if that is due, fails if the upstream ignores a request, and returns when to look again.
    fn keep_alive(&mut self, now: u64) -> Result<u64, Failure> {
        let period = u64::from(self.negotiated.keep_alive_s) * 1000;
        let oldest = self.member.in_flight_numbers().start;
        self.ignored.take_if(|(number, _)| *number != oldest);
        // A MoteMQ acks only what is on its disk, which may be slow, and discards nothing silently.
        let periods = if self.negotiated.max_message.is_some() { 4 } else { 1 };
        let ignored_at = self.ignored.map_or(NEVER, |(_, since)| since + periods * period);
        if self.grace.has_passed(ignored_at, now) {
            let why = "the upstream answers pings and not a message, as one does that discards what \
                       is over its rate; if so, set message_rate";
            return Err(Failure { why: why.into(), ending: Ending::Ignored });
        }
        if self.setup.waiting_since().is_some_and(|since| since + 3 * period <= self.answered_at) {
            return Err(Failure::new("the upstream answers pings, and nothing else"));
        }
        let ignored_at = self.grace.next_look(ignored_at);
        // The upstream must hear from the uplink even while a pong waits behind a large message.
        let quiet_since =
            if self.pings.is_empty() { self.sent_at.min(self.answered_at) } else { self.sent_at };
        if quiet_since + period > now {
            return Ok(ignored_at.min(quiet_since + period));
        }
        if self.out.is_empty() || self.pings.is_empty() {
            self.ping();
        }
        Ok(ignored_at.min(now + period))
    }

    /// Chooses the next connection's keep-alive. An upstream may count only whole packets as life
    /// [MQTT-3.1.2-22], and then closes on every try of a message that takes longer than that.
    fn plan_keep_alive(&mut self, now: u64) {
        let period = u64::from(self.negotiated.keep_alive_s) * 1000;
        let needed = self.member.transfer_time();
        let seconds = &mut self.member.uplink.long_keep_alive_s;
        if needed < period {
            *seconds = 0;
        } else if self.answered_at + period <= now {
            *seconds = (needed / 1000).max(2 * u64::from(*seconds)).min(MAX_LONG_KEEP_ALIVE) as u16;
        }
    }

    fn ping(&mut self) {
        upstream::put_ping(&mut self.out);
        let bytes = self.member.unconfirmed_bytes() - self.pinged_bytes;
        let next_number = self.member.in_flight_numbers().end;
        self.pinged_bytes += bytes;
        if self.pings.len() < MAX_PINGS {
            self.pings.push_back(Ping { next_number, bytes });
        } else {
            self.pings[MAX_PINGS - 1].bytes += bytes;
        }
    }

    /// Adds acks and messages to the output, and returns whether that is full.
    fn fill(&mut self, engine: &mut Engine) -> Result<bool, Failure> {
        let (now, mut unacked) = (engine.now().steady, false);
        self.is_padding &= !self.pings.is_empty();
        loop {
            self.member.handle_outputs(engine)?;
            while self.out.len() < WRITE_BYTES
                && let Some(packet_id) = self.member.poll_ack()
            {
                upstream::put_ack(packet_id, &mut self.out);
            }
            let mut taken = false;
            while self.out.len() < WRITE_BYTES
                && self.setup.is_done()
                && !self.is_padding
                && self.pings.len() < MAX_PINGS / 2
                && let Some((mut delivery, number)) = self.member.poll_message(engine)
            {
                typed::translate(&mut delivery.message);
                let topic = self.member.uplink.settings.remote_topic(&delivery.message.topic);
                let packet_id = number.filter(|_| self.negotiated.acks).map(id_of);
                match self.negotiated.put_publish(&delivery, &topic, packet_id, now, &mut self.out)
                {
                    Err(why) => self.member.reject(engine, &delivery, number, why),
                    Ok(()) if number.is_none() => {
                        self.member.handle_unconfirmed(engine, 1, delivery.message.size() as usize);
                        if self.member.unconfirmed_bytes() - self.pinged_bytes >= PING_BYTES {
                            self.ping();
                        }
                    }
                    Ok(()) => unacked |= packet_id.is_none(),
                }
                taken = true;
            }
            if !taken && !self.member.has_made_room() {
                break;
            }
        }
        if unacked {
            self.ping();
        }
        if let Some(bytes) = self.member.take_padding() {
            // A ping has two bytes.
            (0..(bytes as usize / 2).min(MAX_PINGS / 2)).for_each(|_| self.ping());
            self.is_padding = true;
        }
        Ok(self.out.len() >= WRITE_BYTES)
    }

    fn write(&mut self, cx: &mut Context<'_>, now: u64) -> io::Result<()> {
        while self.written < self.out.len() {
            match self.stream.as_mut().poll_write(cx, &self.out[self.written..])? {
                Poll::Ready(0) => return Err(io::ErrorKind::WriteZero.into()),
                Poll::Ready(len) => self.written += len,
                Poll::Pending => {
                    self.blocked = true;
                    return Ok(());
                }
            }
            self.sent_at = now;
        }
        (self.written, self.blocked) = (0, false);
        self.out.clear();
        self.out.shrink_to(2 * WRITE_BYTES);
        let _ = self.stream.as_mut().poll_flush(cx)?;
        Ok(())
    }
}

/// How many packet identifiers there are for messages.
const IDS: u64 = SETUP_ID as u64 - 1;

fn id_of(number: u64) -> u16 {
    (number % IDS) as u16 + 1
}

fn closed(why: impl std::fmt::Display) -> Failure {
    Failure { why: why.to_string(), ending: Ending::Closed }
}

fn lost(error: io::Error) -> Failure {
    let why = format_args!("the connection was lost: {error}");
    if error.kind() == io::ErrorKind::TimedOut { Failure::new(why) } else { closed(why) }
}

fn malformed(refusal: Refusal) -> Failure {
    Failure::new(format_args!("from the upstream: {}", refusal.reason))
}
