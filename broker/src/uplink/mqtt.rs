//! One connection to an MQTT broker.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use motemq_wire::Code;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;

use super::member::{Inbound, Member, Outcome};
use super::{CONNECT_TIMEOUT, Failure, Uplink};
use crate::config::Upstream;
use crate::engine::{Charge, Engine, Grace, NEVER, Quoted, Refusal};
use crate::hub::{Core, Hub, READ_BYTES};
use crate::protocol::Connection;
use crate::protocol::upstream::{
    self, Hello, Incoming, MessageAtFault, Negotiated, Reason, Welcome,
};
use crate::transport::timeout::peer_timeout;
use crate::typed;

/// How much is put together for one write.
const WRITE_BYTES: usize = 64 * 1024;
/// The most that a CONNACK may take.
const MAX_WELCOME: usize = 16 * 1024;
/// How much of a packet that is too large is read, which reaches past any topic.
const SKIPPED_START: usize = 64 * 1024 + 16;
/// How many keep-alive periods an upstream may answer pings without acking a publish.
const ACK_TIMEOUT_PERIODS: u64 = 4;

trait Stream: AsyncRead + AsyncWrite {}

impl<T: AsyncRead + AsyncWrite> Stream for T {}

struct UpstreamConnection<'a> {
    member: Member<'a, u16>,
    stream: Pin<Box<dyn Stream>>,
    negotiated: Negotiated,
    max_packet: usize,
    /// Nothing is published until the SUBACK, so that a close is not blamed on a message.
    subscribing: bool,

    /// The start of a packet whose end has not come, and how much is left of one being skipped.
    partial: Vec<u8>,
    skipping: usize,
    out: Vec<u8>,
    written: usize,
    blocked: bool,
    charge: Charge,

    /// For each unanswered ping, the number of the first message sent after it.
    pings: VecDeque<u64>,
    /// When the upstream last sent anything, and when it last acked a publish.
    heard_at: u64,
    acked_at: u64,
    sent_at: u64,
    grace: Grace,
}

/// Connects, and forwards until something goes wrong.
pub async fn serve(hub: &Hub, uplink: &mut Uplink) -> Failure {
    let max_packet = hub.turn(|core| Connection::max_frame(&core.engine)).max(SKIPPED_START);
    let (stream, negotiated) =
        match peer_timeout(tokio::time::Instant::now() + CONNECT_TIMEOUT, open(uplink, max_packet))
            .await
        {
            Some(Ok(opened)) => opened,
            Some(Err(failure)) => return failure,
            None => return unreachable(&uplink.settings.upstream, "no answer in time"),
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
    let failure = poll_fn(|cx| match hub.turn(|core| connection.take_turn(cx, hub, core)) {
        Ok(()) => Poll::Pending,
        Err(failure) => Poll::Ready(failure),
    })
    .await;
    hub.turn(|core| connection.member.leave(core, &failure));
    failure
}

/// Asks for MQTT 5 each time, so that an upstream that is upgraded gets it.
async fn open(
    uplink: &Uplink,
    max_packet: usize,
) -> Result<(Pin<Box<dyn Stream>>, Negotiated), Failure> {
    let settings = &uplink.settings;
    for v5 in [true, false].into_iter().filter(|&v5| settings.mqtt5.is_none_or(|only| only == v5)) {
        let hello = Hello {
            v5,
            client_id: &uplink.client_id,
            username: settings.username.as_deref(),
            password: settings.password.as_ref().map(|password| password.expose()),
            keep_alive_s: settings.keep_alive_s,
            session: !settings.inward.is_empty(),
            window: settings.window,
            max_packet: max_packet as u32,
        };
        let mut stream = dial(uplink).await.map_err(|e| unreachable(&settings.upstream, e))?;
        let welcome = handshake(&mut stream, &hello).await.map_err(|error| {
            Failure::new(format_args!(
                "{} gave no CONNACK: {error}; check that it speaks MQTT there, with or without \
                 TLS as the URL says, or set mqtt_version = \"3.1.1\" for an old broker",
                settings.upstream
            ))
        })?;
        match welcome {
            Welcome::Accepted(negotiated) => return Ok((stream, negotiated)),
            Welcome::WrongVersion => {}
            Welcome::Refused(why) => {
                return Err(Failure::new(format_args!(
                    "the upstream rejected the connection: {why}; check username, password and \
                     client_id"
                )));
            }
        }
    }
    Err(Failure::new("the upstream does not speak this version of MQTT; check mqtt_version"))
}

async fn dial(uplink: &Uplink) -> io::Result<Pin<Box<dyn Stream>>> {
    let Upstream::Mqtt { host, port, secure } = &uplink.settings.upstream else {
        return Err(io::ErrorKind::Unsupported.into());
    };
    let tcp = TcpStream::connect((host.as_str(), *port)).await?;
    tcp.set_nodelay(true)?;
    #[cfg(feature = "tls")]
    if *secure {
        let tls = uplink.settings.tls().map_err(io::Error::other)?;
        return Ok(Box::pin(tls.connect(host, tcp).await?));
    }
    debug_assert!(!secure, "the settings refuse what was compiled out");
    Ok(Box::pin(tcp))
}

/// Reads no further than the CONNACK.
async fn handshake(stream: &mut Pin<Box<dyn Stream>>, hello: &Hello<'_>) -> io::Result<Welcome> {
    stream.write_all(&hello.encode()).await?;
    stream.flush().await?;
    let mut packet = Vec::new();
    let len = loop {
        packet.push(stream.read_u8().await?);
        if let Some(len) = upstream::packet_len(&packet).map_err(io::Error::other)? {
            break len;
        }
    };
    if packet[0] != 0x20 || len > MAX_WELCOME {
        return Err(io::Error::other("it answered in another protocol"));
    }
    let header = packet.len();
    packet.resize(len, 0);
    stream.read_exact(&mut packet[header..]).await?;
    hello.read_welcome(&packet).map_err(io::Error::other)
}

impl<'a> UpstreamConnection<'a> {
    fn new(
        core: &mut Core,
        cx: &Context<'_>,
        uplink: &'a mut Uplink,
        stream: Pin<Box<dyn Stream>>,
        negotiated: Negotiated,
        max_packet: usize,
    ) -> Result<Self, Failure> {
        let (mut out, subscribing) = (Vec::new(), !uplink.settings.inward.is_empty());
        if subscribing {
            negotiated.put_subscribe(uplink.settings.remote_filters(), &mut out);
        }
        let member =
            Member::join(core, cx, uplink, negotiated.max_message.is_some(), negotiated.window)?;
        let now = core.engine.now().steady;
        Ok(Self {
            member,
            stream,
            negotiated,
            max_packet,
            subscribing,
            partial: Vec::new(),
            skipping: 0,
            out,
            written: 0,
            blocked: false,
            charge: core.engine.new_charge(),
            pings: VecDeque::new(),
            heard_at: now,
            acked_at: now,
            sent_at: now,
            grace: Grace::new(NEVER),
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
            [] if more => return Err(Failure::may_be_poison("the upstream closed the connection")),
            [] => {}
            bytes => {
                self.heard_at = now;
                self.handle_bytes(engine, bytes)?;
            }
        }
        let deadline = self.keep_alive(now)?;
        let filled = self.fill(engine)?;
        self.write(cx, now).map_err(lost)?;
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
            Incoming::Ack { packet_id, refusal } => {
                let first = self.member.in_flight_numbers().start;
                let ahead = (u64::from(packet_id) + IDS - u64::from(id_of(first))) % IDS;
                self.acked_at = engine.now().steady;
                let outcome = refusal.map_or(Outcome::Accepted, |reason| outcome(&reason));
                self.member.settle(engine, Some(first + ahead), outcome);
            }
            Incoming::Publish(it) => {
                let (topic, options, payload) = (it.topic, &it.options[..], it.payload);
                let (retain, ttl, ack) = (it.retain, it.ttl, it.packet_id);
                self.member
                    .receive(engine, Inbound { topic, options, payload, retain, ttl, ack })?;
            }
            Incoming::Subscribed { codes } => {
                self.subscribing = false;
                let filters: Vec<_> = self.member.uplink.settings.remote_filters().collect();
                for (filter, &code) in filters.iter().zip(codes).filter(|(_, code)| **code >= 0x80)
                {
                    let (filter, reason) = (Quoted(filter), Reason::of_code(code));
                    let why = format!("the upstream refused the filter {filter}: {reason}");
                    self.member.uplink.report(engine, &why);
                }
            }
            Incoming::Pong => {
                // An upstream without QoS 1 sends no PUBACK, so a pong confirms what was sent
                // before its ping.
                let through = self.pings.pop_front().filter(|_| !self.negotiated.acks);
                for number in self.member.in_flight_numbers().start..through.unwrap_or(0) {
                    self.acked_at = engine.now().steady;
                    self.member.settle(engine, Some(number), Outcome::Accepted);
                }
            }
            Incoming::Disconnect(reason) => {
                let why = format!("the upstream closed the connection: {reason}");
                return Err(Failure {
                    why,
                    may_be_poison: reason.message_at_fault() != MessageAtFault::No,
                });
            }
        }
        Ok(())
    }

    /// Pings a quiet upstream, gives up on a silent one, and returns when to look again.
    fn keep_alive(&mut self, now: u64) -> Result<u64, Failure> {
        let period = u64::from(self.negotiated.keep_alive_s) * 1000;
        if self.blocked || (self.member.in_flight_numbers().is_empty() && !self.subscribing) {
            self.acked_at = now;
        }
        let mut ping_at = self.heard_at.min(self.sent_at) + period;
        if ping_at <= now && self.pings.is_empty() {
            self.ping();
            // If a stall made the ping late, the upstream still gets a whole period to answer.
            self.heard_at = self.heard_at.max(now.saturating_sub(period));
        }
        if !self.pings.is_empty() {
            ping_at = NEVER;
        }
        let (dead_at, stuck_at) =
            (self.heard_at + 2 * period, self.acked_at + ACK_TIMEOUT_PERIODS * period);
        if !self.grace.has_passed(dead_at.min(stuck_at), now) {
            return Ok(ping_at.min(self.grace.next_look(dead_at.min(stuck_at))));
        }
        if dead_at <= now {
            let seconds = 2 * self.negotiated.keep_alive_s as u32;
            return Err(Failure::new(format_args!("the upstream was silent for {seconds} s")));
        }
        Err(Failure::may_be_poison("the upstream answers pings, and nothing else"))
    }

    fn ping(&mut self) {
        upstream::put_ping(&mut self.out);
        self.pings.push_back(self.member.in_flight_numbers().end);
    }

    /// Adds acks and messages to the output, and returns whether that is full.
    fn fill(&mut self, engine: &mut Engine) -> Result<bool, Failure> {
        let (now, mut unacked) = (engine.now().steady, false);
        loop {
            self.member.handle_outputs(engine)?;
            while self.out.len() < WRITE_BYTES
                && let Some(packet_id) = self.member.poll_ack()
            {
                upstream::put_ack(packet_id, &mut self.out);
            }
            let mut taken = false;
            while self.out.len() < WRITE_BYTES
                && !self.subscribing
                && let Some((mut delivery, number)) = self.member.poll_message(engine)
            {
                typed::translate(&mut delivery.message);
                let topic = self.member.uplink.settings.remote_topic(&delivery.message.topic);
                let packet_id = number.filter(|_| self.negotiated.acks).map(id_of);
                match self.negotiated.put_publish(&delivery, &topic, packet_id, now, &mut self.out)
                {
                    Err(why) => self.member.settle(engine, number, Outcome::Rejected(why)),
                    Ok(()) if number.is_none() => {
                        self.member.settle(engine, None, Outcome::Accepted)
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
            // Room in a full socket means that the other end is there, though a large message
            // may keep it from answering for long.
            if self.blocked {
                self.heard_at = now;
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

/// How many packet identifiers there are.
const IDS: u64 = u16::MAX as u64;

fn id_of(number: u64) -> u16 {
    (number % IDS) as u16 + 1
}

fn outcome(reason: &Reason) -> Outcome {
    let why = format!("the upstream refused it: {reason}");
    match reason.message_at_fault() {
        MessageAtFault::Yes => Outcome::Rejected(why),
        message_at_fault => Outcome::RetryLater(Failure {
            why: format!("a message has to wait: {why}"),
            may_be_poison: message_at_fault == MessageAtFault::Maybe,
        }),
    }
}

fn unreachable(upstream: &Upstream, why: impl std::fmt::Display) -> Failure {
    Failure::new(format_args!("cannot connect to {upstream}: {why}; messages wait here meanwhile"))
}

fn lost(error: io::Error) -> Failure {
    Failure::may_be_poison(format_args!("the connection was lost: {error}"))
}

fn malformed(refusal: Refusal) -> Failure {
    Failure::new(format_args!("from the upstream: {}", refusal.reason))
}
