//! One UDP connection: its link layer, and the client's current address.

use motemq_wire::datagram::{Data, Datagram, MAX_FRAME, TAG_LEN, Token};
use motemq_wire::link::Link;
use motemq_wire::noise::Message;
use motemq_wire::{Code, Header};

use super::handshake::Encryption;
use super::send_buffer::{Batch, SendBuffer};
use super::{Path, put_header};
use crate::access::Gate;
use crate::engine::{Charge, ClientId, Engine, Grace, NEVER, Refusal};
use crate::protocol::{Endpoint, HELLO_TIMEOUT, Native};

/// How long a close is resent for.
const LINGER: u64 = 3_000;
const CHALLENGE_LEN: usize = 18;
const CHALLENGE_INTERVAL: u64 = 500;

pub struct UdpConnection {
    link: Link,
    endpoint: Endpoint,
    pub gate: Gate,
    send_buffer: SendBuffer,
    encryption: Option<Encryption>,
    path: Path,
    validation: Option<PathValidation>,
    /// The deadline for the hello or, once the connection is closing, for its removal.
    give_up_at: u64,
    hello_grace: Grace,
    closing: bool,
    pub ready: bool,
    pub timer: u64,
    charge: Charge,
}

/// Limits what is sent to a new address until it has answered a challenge. The address may be
/// forged, to direct traffic at a victim.
struct PathValidation {
    token: Token,
    /// The bytes that may be sent: three times those received from the address, less those sent.
    send_budget: usize,
    /// Whether output is waiting for more budget.
    blocked: bool,
    challenge_at: u64,
}

impl UdpConnection {
    pub const COST: usize = size_of::<Self>() + size_of::<Native>() + 128;

    pub fn new(
        token: Token,
        path: Path,
        gate: Gate,
        encryption: Option<Encryption>,
        engine: &Engine,
    ) -> Self {
        Self {
            link: Link::new(token),
            endpoint: Endpoint::new(Box::new(Native::on_datagrams(gate.clone()))),
            gate,
            send_buffer: SendBuffer::default(),
            encryption,
            path,
            validation: None,
            give_up_at: engine.now().steady + HELLO_TIMEOUT,
            hello_grace: Grace::new(HELLO_TIMEOUT),
            closing: false,
            ready: false,
            timer: NEVER,
            charge: engine.new_charge(),
        }
    }

    pub fn client(&self) -> Option<ClientId> {
        self.endpoint.client()
    }

    pub fn remote(&self) -> std::net::SocketAddr {
        self.path.remote
    }

    pub fn is_encrypted(&self) -> bool {
        self.encryption.is_some()
    }

    /// Our half of the handshake, while the client may still need it.
    pub fn answer(&self) -> Option<Message> {
        self.encryption.as_ref()?.answer
    }

    /// The frames of a sealed datagram, if it is genuine.
    pub fn open<'a>(
        &mut self,
        packet: u64,
        header: &[u8],
        sealed: &'a mut [u8],
    ) -> Option<&'a [u8]> {
        let encryption = self.encryption.as_mut()?;
        encryption.keys.open(packet, header, sealed).inspect(|_| encryption.answer = None)
    }

    /// `len` is the whole datagram's.
    pub fn handle_data(
        &mut self,
        engine: &mut Engine,
        path: Path,
        data: &Data,
        mut frames: &[u8],
        len: usize,
        random: &mut dyn FnMut() -> Token,
    ) {
        let acked = self.link.acked();
        let Some(mut arrival) = self.link.handle_header(engine.now().steady, data) else { return };
        if arrival.newest {
            // The broker runs no resend timer for a sleeping client. A datagram that acknowledges
            // nothing new is how that client asks for a resend.
            if self.link.acked() == acked && self.is_sleeping(engine) {
                self.link.resend();
            }
            if path.remote != self.path.remote {
                self.validation = Some(PathValidation {
                    token: random(),
                    send_budget: 0,
                    blocked: false,
                    challenge_at: 0,
                });
            }
            self.path = path;
        }
        if let Some(validation) =
            self.validation.as_mut().filter(|_| path.remote == self.path.remote)
        {
            validation.send_budget = validation.send_budget.saturating_add(3 * len);
        }
        self.send_buffer.handle_acked(self.link.acked());
        // Unordered frames that overtook the hello are dropped, as the network might drop them.
        let mut open =
            self.endpoint.is_open(engine) && (data.first.is_some() || self.client().is_some());
        while !frames.is_empty() {
            let header = Header::parse(frames).ok().flatten();
            let Some((frame, rest)) =
                header.and_then(|header| frames.split_at_checked(header.frame_len))
            else {
                let why = "a datagram ends in the middle of a frame; send whole frames";
                return self.endpoint.fail(engine, Refusal::new(Code::MALFORMED, why));
            };
            frames = rest;
            if self.link.take(&mut arrival) && open {
                if let Some(client) = self.client().filter(|_| data.first.is_some()) {
                    engine.end_sleep(client);
                }
                open = self.endpoint.handle_frame(engine, frame);
            }
        }
        self.endpoint.handle_heard(engine);
    }

    pub fn handle_response(&mut self, path: Path, token: Token) {
        self.validation
            .take_if(|validation| path.remote == self.path.remote && validation.token == token);
    }

    /// Appends one datagram to `out`, and returns where it goes.
    pub fn poll_transmit(&mut self, engine: &mut Engine, out: &mut Vec<u8>) -> Option<Path> {
        let now = engine.now().steady;
        if self.is_sleeping(engine) {
            self.link.hold_ack(now);
            self.link.stop_timer();
        }
        self.link.handle_timeout(now);
        self.update_give_up_at(engine);
        self.send_buffer.refill(&mut self.endpoint, engine, &self.link);
        // A client's own cost allows for a task and a socket, in whose place this holds a datagram.
        self.charge.set(Self::COST + self.send_buffer.capacity().saturating_sub(MAX_FRAME));
        // Acknowledge a goodbye at once, since no later datagram could carry the acknowledgement.
        let owes_ack = self.link.owes_ack(if self.endpoint.is_over() { NEVER } else { now });
        let batch = self.send_buffer.next_batch(&self.link);
        if self.validation.is_some() {
            return self.transmit_unvalidated(now, owes_ack, out).then_some(self.path);
        }
        if batch.is_none() && !owes_ack {
            return None;
        }
        let data = self.link.header(now, batch.map_or(0, |batch| batch.ordered));
        self.put_datagram(data, batch, out);
        Some(self.path)
    }

    pub fn deadline(&self) -> u64 {
        let sending = match &self.validation {
            Some(validation) if validation.blocked && validation.send_budget < CHALLENGE_LEN => {
                NEVER
            }
            Some(validation) if validation.blocked => validation.challenge_at,
            _ => self.link.deadline().unwrap_or(NEVER),
        };
        let awaits_hello = !self.closing && self.client().is_none();
        sending.min(if awaits_hello {
            self.hello_grace.next_look(self.give_up_at)
        } else {
            self.give_up_at
        })
    }

    pub fn is_finished(&self, now: u64) -> bool {
        let said_goodbye = self.endpoint.refusal().is_none();
        let heard_all = self.endpoint.is_over() && (said_goodbye || self.send_buffer.is_empty());
        heard_all || (self.closing && self.give_up_at <= now)
    }

    pub fn release(self, engine: &mut Engine) -> Option<Refusal> {
        self.endpoint.release(engine)
    }

    fn is_sleeping(&self, engine: &Engine) -> bool {
        self.client().is_some_and(|client| engine.sleeps_until(client).is_some())
    }

    fn put_datagram(&mut self, data: Data, batch: Option<Batch>, out: &mut Vec<u8>) {
        let start = out.len();
        put_header(
            &if self.is_encrypted() { Datagram::Sealed(data) } else { Datagram::Data(data) },
            out,
        );
        let header_len = out.len() - start;
        batch.into_iter().for_each(|batch| self.send_buffer.take(batch, out));
        if let Some(Encryption { keys, .. }) = &self.encryption {
            let (header, frames) = out[start..].split_at_mut(header_len);
            let tag = keys.seal(data.packet, header, frames);
            out.extend_from_slice(&tag);
        }
    }

    /// Updates `give_up_at` after the hello or a close, and fails the connection if its hello is
    /// late.
    fn update_give_up_at(&mut self, engine: &mut Engine) {
        let now = engine.now().steady;
        if self.closing {
            return;
        }
        if self.client().is_some() {
            self.give_up_at = NEVER;
        } else if self.hello_grace.has_passed(self.give_up_at, now) {
            self.endpoint
                .fail(engine, Refusal::new(Code::TIMED_OUT, "no hello within 10 s; send it first"));
        }
        if !self.endpoint.is_open(engine) {
            (self.closing, self.give_up_at) = (true, now + LINGER);
        }
    }

    /// Sends frames if the budget covers them, or else an acknowledgement, or else a challenge.
    fn transmit_unvalidated(&mut self, now: u64, owes_ack: bool, out: &mut Vec<u8>) -> bool {
        let batch = self.send_buffer.next_batch(&self.link);
        let tag_len = if self.is_encrypted() { TAG_LEN } else { 0 };
        let Some(validation) = &mut self.validation else { return false };
        let start = out.len();
        for batch in batch.map(Some).into_iter().chain(owes_ack.then_some(None)) {
            let mut link = self.link.clone();
            let data = link.header(now, batch.map_or(0, |batch| batch.ordered));
            put_header(&Datagram::Data(data), out);
            let len = out.len() - start + batch.map_or(0, |batch| batch.len) + tag_len;
            out.truncate(start);
            // Leave budget for a challenge, or the address could never be validated.
            if len + CHALLENGE_LEN <= validation.send_budget {
                validation.send_budget -= len;
                self.link = link;
                self.put_datagram(data, batch, out);
                return true;
            }
        }
        validation.blocked = batch.is_some() || owes_ack;
        if !validation.blocked
            || validation.challenge_at > now
            || validation.send_budget < CHALLENGE_LEN
        {
            return false;
        }
        validation.send_budget -= CHALLENGE_LEN;
        validation.challenge_at = now + CHALLENGE_INTERVAL;
        put_header(&Datagram::Challenge { link: self.link.id(), token: validation.token }, out);
        true
    }
}
