//! A stream of bytes, as frames. An idle connection holds no buffer.

use std::ops::Range;
use std::rc::Rc;
#[cfg(feature = "hashes")]
use std::task::{Context, Poll, ready};

use motemq_wire::Code;

#[cfg(feature = "hashes")]
use super::held_input::HeldInput;
use super::json::Json;
use super::{Endpoint, Native, handler_for};
use crate::access::Gate;
use crate::engine::{Charge, Claim, ClientId, ConnectionInfo, Engine, Message, Output, Refusal};

/// What a frame may take beyond its message and its topic, and all that a hello may take.
const FRAME_OVERHEAD: usize = 64 * 1024;
/// How much of a skipped frame is read, which is enough to refuse it.
const SKIPPED_START: usize = 32;
/// Part of a frame this small is always kept: the connection's own share of memory covers it.
const SMALL_FRAME: usize = 1024;
/// Frames of this size on average cost more for their bytes than for their number.
const LARGE_FRAME: usize = 512;
/// A payload of this size or more is cheaper to send by reference than to copy.
const ZERO_COPY_BYTES: usize = 32 * 1024;

/// The protocol side of one stream. Its first bytes choose the protocol.
pub struct Connection {
    gate: Gate,
    endpoint: Option<Endpoint>,
    /// The start of a frame whose end has not come.
    partial: Vec<u8>,
    /// How much is left of a frame that is being skipped.
    skipping: usize,
    /// A payload that is partly sent, and how much of it.
    sending: Option<(Rc<Message>, usize)>,
    /// The hello and what followed it, while the hello's password is being checked.
    #[cfg(feature = "hashes")]
    held: Option<Box<HeldInput>>,
    probe: bool,
    large_frames: bool,
    charge: Charge,
}

/// A part of a message's payload, to be sent without copying.
pub struct PayloadRef {
    message: Rc<Message>,
    range: Range<usize>,
    /// How many bytes of the output come before it.
    pub at: usize,
}

impl PayloadRef {
    pub fn bytes(&self) -> &[u8] {
        &self.message.payload()[self.range.clone()]
    }
}

/// What the start of the input holds.
enum Start {
    Frame(usize),
    /// The input must have this many bytes in all before more can be decided.
    Needs(usize),
    Skipped(usize),
}

impl Connection {
    pub fn new(gate: Gate, engine: &Engine) -> Self {
        let (partial, charge) = (Vec::new(), engine.new_charge());
        Self {
            gate,
            endpoint: None,
            partial,
            skipping: 0,
            sending: None,
            #[cfg(feature = "hashes")]
            held: None,
            probe: false,
            large_frames: false,
            charge,
        }
    }

    /// The largest frame that any protocol needs.
    pub fn max_frame(engine: &Engine) -> usize {
        engine.limits().max_message + engine.limits().max_topic + FRAME_OVERHEAD
    }

    pub fn client(&self) -> Option<ClientId> {
        self.endpoint.as_ref()?.client()
    }

    /// `peer`, with the protocol that it has turned out to speak.
    pub fn contact(&self, peer: ConnectionInfo) -> ConnectionInfo {
        ConnectionInfo { protocol: self.endpoint.as_ref().map(|it| it.handler.protocol()), ..peer }
    }

    pub fn claim(&self) -> Claim {
        self.gate.claim()
    }

    /// Whether input is still acted on. If not, only output is left.
    pub fn is_open(&self, engine: &Engine) -> bool {
        self.endpoint.as_ref().is_none_or(|endpoint| endpoint.is_open(engine))
    }

    /// Whether the last byte has been taken, so that the stream should be closed.
    pub fn is_over(&self) -> bool {
        self.endpoint.as_ref().is_some_and(Endpoint::is_over)
    }

    /// Whether the peer stopped in the middle of a frame.
    pub fn is_mid_frame(&self) -> bool {
        !self.partial.is_empty() || self.skipping > 0
    }

    /// The memory reserved for an incomplete frame plus the bytes received of it. The sum only
    /// grows until the frame is whole.
    pub fn unfinished_len(&self) -> usize {
        self.charge.bytes() + self.partial.len()
    }

    /// Whether the last input was of large frames, so that a turn can take more of it.
    pub fn has_large_frames(&self) -> bool {
        self.large_frames
    }

    /// Takes any piece of the stream.
    pub fn handle_bytes(&mut self, engine: &mut Engine, bytes: &[u8]) {
        let Some(&first) = bytes.first().filter(|_| self.is_open(engine)) else { return };
        #[cfg(feature = "hashes")]
        if self.is_waiting() {
            return self.hold_more(engine, bytes);
        }
        engine.note_bytes(bytes.len(), 0);
        let begin = || handler_for(first, self.gate.clone(), engine).map(Endpoint::new);
        let mut endpoint = match self.endpoint.take().map_or_else(begin, Ok) {
            Ok(endpoint) => endpoint,
            Err(refusal) => return self.fail(engine, refusal),
        };
        endpoint.frames = 0;
        if let Err(refusal) = self.consume(&mut endpoint, engine, bytes) {
            endpoint.fail(engine, refusal);
        }
        self.large_frames = bytes.len() / LARGE_FRAME > endpoint.frames as usize;
        endpoint.handle_heard(engine);
        if self.partial.is_empty() || !endpoint.is_open(engine) {
            self.partial = Vec::new();
            self.charge.set(0);
        }
        self.endpoint = Some(endpoint);
    }

    /// Makes this a JSON connection, unless it has begun as another.
    pub fn choose_json(&mut self) -> &mut Endpoint {
        self.endpoint.get_or_insert_with(|| Endpoint::new(Box::new(Json::new(self.gate.clone()))))
    }

    /// Takes one JSON frame. Use either this or `handle_bytes` on a connection.
    pub fn handle_json(&mut self, engine: &mut Engine, text: &str) {
        #[cfg(feature = "hashes")]
        if self.is_waiting() {
            return self.hold_more(engine, text.as_bytes());
        }
        let endpoint = self.choose_json();
        if endpoint.is_open(engine) {
            endpoint.handle_frame(engine, text.as_bytes());
            endpoint.handle_heard(engine);
        }
        #[cfg(feature = "hashes")]
        if self.gate.is_checking() {
            self.endpoint.iter_mut().for_each(Endpoint::reopen);
            self.held = Some(Box::new(HeldInput::new(true)));
            self.hold_more(engine, text.as_bytes());
        }
    }

    /// Resets the keep-alive for input that is not a frame, such as a WebSocket ping.
    pub fn handle_heard(&mut self, engine: &mut Engine) {
        self.endpoint.iter().for_each(|endpoint| endpoint.handle_heard(engine));
    }

    /// Closes the connection for a reason that the transport found.
    pub fn fail(&mut self, engine: &mut Engine, refusal: Refusal) {
        // A connection over a limit had a shortened deadline, so the limit is reported as the
        // cause.
        let refusal =
            self.gate.check().err().filter(|_| self.client().is_none()).unwrap_or(refusal);
        let native = || Endpoint::new(Box::new(Native::on_stream(self.gate.clone())));
        self.endpoint.get_or_insert_with(native).fail(engine, refusal);
    }

    /// Appends output until `out` holds `limit` bytes, or there is no more. It may go over by a
    /// frame's head, or by a JSON frame, but a large payload is cut.
    pub fn fill(&mut self, engine: &mut Engine, out: &mut Vec<u8>, limit: usize) {
        while let Some(payload_ref) = self.fill_without_copying(engine, out, limit) {
            out.extend_from_slice(payload_ref.bytes());
        }
    }

    /// Like [`fill`](Self::fill), but it stops at a large part of a payload, and returns that in
    /// place of copying it to `out`.
    pub fn fill_without_copying(
        &mut self,
        engine: &mut Engine,
        out: &mut Vec<u8>,
        limit: usize,
    ) -> Option<PayloadRef> {
        let before = out.len();
        let payload_ref = self.put_output(engine, out, limit);
        engine.note_bytes(
            0,
            out.len() - before
                + payload_ref.as_ref().map_or(0, |payload_ref| payload_ref.range.len()),
        );
        payload_ref
    }

    #[inline]
    fn put_output(
        &mut self,
        engine: &mut Engine,
        out: &mut Vec<u8>,
        limit: usize,
    ) -> Option<PayloadRef> {
        let endpoint = self.endpoint.as_mut()?;
        endpoint.handler.put_welcome(engine, out);
        if let Some(client) = endpoint.client().filter(|_| self.sending.is_some()) {
            engine.handle_drained(client);
        }
        while out.len() < limit {
            let Some((message, sent)) = self.sending.take() else {
                let has_output = endpoint.drain_output(
                    engine,
                    #[inline(always)]
                    |handler, output| {
                        if let Output::Probe = output {
                            self.probe = true;
                        } else if let Some(message) = handler.encode(output, out) {
                            let payload = message.payload();
                            if payload.len()
                                > limit.saturating_sub(out.len()).min(ZERO_COPY_BYTES - 1)
                            {
                                self.sending = Some((message.clone(), 0));
                                return false;
                            }
                            out.extend_from_slice(payload);
                        }
                        out.len() < limit
                    },
                );
                if has_output || endpoint.handler.resume_output(engine) {
                    continue;
                }
                return None;
            };
            let rest = &message.payload()[sent..];
            let piece = rest.len().min(limit.saturating_sub(out.len()));
            if piece < rest.len() {
                self.sending = Some((message.clone(), sent + piece));
            }
            if piece >= ZERO_COPY_BYTES {
                return Some(PayloadRef { message, range: sent..sent + piece, at: out.len() });
            }
            out.extend_from_slice(&rest[..piece]);
        }
        None
    }

    /// Appends one frame if there is any output, with about `limit` bytes of its payload at most.
    /// Returns whether the frame goes on in the next call.
    pub fn fill_frame(&mut self, engine: &mut Engine, out: &mut Vec<u8>, limit: usize) -> bool {
        if self.sending.is_none() {
            self.fill(engine, out, out.len() + 1);
        }
        if let Some((message, sent)) = &self.sending {
            self.fill(engine, out, out.len() + limit.min(message.payload().len() - sent));
        }
        self.sending.is_some()
    }

    /// Whether each frame must be a WebSocket message of its own.
    pub fn needs_whole_frames(&self) -> bool {
        self.endpoint.as_ref().is_some_and(|endpoint| endpoint.handler.needs_whole_frames())
    }

    /// Whether the transport should ping the peer, if it has a ping of its own.
    pub fn wants_probe(&self) -> bool {
        self.probe
    }

    pub fn take_probe(&mut self) -> bool {
        std::mem::take(&mut self.probe)
    }

    /// Call this when the stream has ended. Returns the reason it was closed with, if it was.
    pub fn release(&mut self, engine: &mut Engine) -> Option<Refusal> {
        (self.partial, self.skipping, self.sending) = (Vec::new(), 0, None);
        self.charge.set(0);
        self.endpoint.take()?.release(engine)
    }

    fn consume(
        &mut self,
        endpoint: &mut Endpoint,
        engine: &mut Engine,
        mut bytes: &[u8],
    ) -> Result<(), Refusal> {
        // First complete the partial frame, taking from `bytes` no more than it needs.
        while !self.partial.is_empty() {
            let partial = std::mem::take(&mut self.partial);
            match self.inspect_start(endpoint, engine, &partial)? {
                Start::Frame(_) if !endpoint.handle_frame(engine, &partial) => {
                    return self.stop_at(endpoint, engine, [&partial, bytes]);
                }
                Start::Frame(_) => self.charge.set(0),
                Start::Skipped(len) => self.skipping = len - partial.len(),
                Start::Needs(len) => {
                    self.partial = partial;
                    if bytes.is_empty() {
                        return Ok(());
                    }
                    let (more, rest) = bytes.split_at(bytes.len().min(len - self.partial.len()));
                    self.partial.reserve_exact(len - self.partial.len());
                    self.partial.extend_from_slice(more);
                    bytes = rest;
                }
            }
        }
        // Then handle whole frames in place, without copying them.
        loop {
            let skipped = self.skipping.min(bytes.len());
            (self.skipping, bytes) = (self.skipping - skipped, &bytes[skipped..]);
            if bytes.is_empty() {
                return Ok(());
            }
            match self.inspect_start(endpoint, engine, bytes)? {
                Start::Frame(len) if !endpoint.handle_frame(engine, &bytes[..len]) => {
                    return self.stop_at(endpoint, engine, [bytes, &[]]);
                }
                Start::Frame(len) => bytes = &bytes[len..],
                Start::Skipped(len) => self.skipping = len,
                Start::Needs(len) => {
                    self.partial.reserve_exact(len);
                    self.partial.extend_from_slice(bytes);
                    return Ok(());
                }
            }
        }
    }

    /// Deals with the input from a frame that has failed. It is dropped, unless the frame is a hello
    /// whose password is being checked.
    #[cold]
    #[cfg_attr(not(feature = "hashes"), expect(unused_variables))]
    fn stop_at(
        &mut self,
        endpoint: &mut Endpoint,
        engine: &mut Engine,
        rest: [&[u8]; 2],
    ) -> Result<(), Refusal> {
        #[cfg(feature = "hashes")]
        if self.gate.is_checking() {
            endpoint.reopen();
            self.held.insert(Box::new(HeldInput::new(false))).push(engine, &rest.concat())?;
        }
        Ok(())
    }

    /// Checks the limits for the frame at the start of `bytes`, before any room is made for it.
    #[inline(always)]
    fn inspect_start(
        &mut self,
        endpoint: &mut Endpoint,
        engine: &mut Engine,
        bytes: &[u8],
    ) -> Result<Start, Refusal> {
        match endpoint.handler.frame_len(bytes)? {
            Some(len) if len <= bytes.len() => Ok(Start::Frame(len)),
            Some(len) => self.make_room(endpoint, engine, bytes, len),
            None => Ok(Start::Needs(bytes.len() + 1)),
        }
    }

    fn make_room(
        &mut self,
        endpoint: &mut Endpoint,
        engine: &mut Engine,
        start: &[u8],
        len: usize,
    ) -> Result<Start, Refusal> {
        if len <= SMALL_FRAME || len == self.charge.bytes() {
            return Ok(Start::Needs(len));
        }
        if endpoint.client().is_none() && len > FRAME_OVERHEAD {
            let why = format_args!(
                "the first frame has {len} bytes; a hello has at most {FRAME_OVERHEAD}"
            );
            return Err(Refusal::new(Code::TOO_LARGE, why));
        }
        if start.len() < SKIPPED_START {
            return Ok(Start::Needs(SKIPPED_START));
        }
        let admitted = match len > Self::max_frame(engine) {
            true => engine.limits().check_size(len),
            false => engine.reserve_input(len).map(|charge| self.charge = charge),
        };
        // Making room may have closed this very client.
        if !endpoint.is_open(engine) {
            return Err(Refusal::new(Code::OVERLOADED, "memory is short"));
        }
        if let Err(why) = admitted {
            endpoint.handler.handle_skipped(engine, start, why)?;
            return Ok(Start::Skipped(len));
        }
        Ok(Start::Needs(len))
    }
}

/// Waiting for a password to be checked on another thread.
#[cfg(feature = "hashes")]
impl Connection {
    /// Whether the transport should stop reading until [`poll_login`](Self::poll_login) is ready.
    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.held.is_some()
    }

    /// Handles the input that was held back, once its password has been checked.
    pub fn poll_login(&mut self, cx: &mut Context<'_>, engine: &mut Engine) -> Poll<()> {
        while self.is_waiting() && self.is_open(engine) {
            ready!(self.gate.poll_checked(cx));
            let Some(held) = self.held.take() else { break };
            let is_json = held.is_json();
            for piece in held.into_pieces() {
                match str::from_utf8(&piece) {
                    Ok(text) if is_json => self.handle_json(engine, text),
                    _ => self.handle_bytes(engine, &piece),
                }
            }
        }
        Poll::Ready(())
    }

    fn hold_more(&mut self, engine: &mut Engine, bytes: &[u8]) {
        if let Some(Err(refusal)) = self.held.as_mut().map(|held| held.push(engine, bytes)) {
            self.fail(engine, refusal);
        }
    }
}
