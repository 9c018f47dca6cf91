//! The broker's end of one connection, over any transport.

use super::ProtocolHandler;
use crate::engine::{ClientId, Engine, Output, Refusal};

/// A protocol handler, and whether its connection is open, closing or closed.
pub struct Endpoint {
    pub handler: Box<dyn ProtocolHandler>,
    /// A copy of the handler's, which saves a dynamic call for each frame and each output.
    client: Option<ClientId>,
    /// Counts the frames handled. `Connection` resets it before each read.
    pub frames: u32,
    phase: Phase,
}

enum Phase {
    Open,
    /// The peer was rejected before it became a client of the engine, and has yet to be told.
    Refused(Refusal),
    /// The last output has been taken. If the broker closed the connection, this is why.
    Over(Option<Refusal>),
}

impl Endpoint {
    pub fn new(handler: Box<dyn ProtocolHandler>) -> Self {
        Self { handler, client: None, frames: 0, phase: Phase::Open }
    }

    #[inline]
    pub fn client(&self) -> Option<ClientId> {
        self.client
    }

    /// Whether frames are still acted on.
    #[inline]
    pub fn is_open(&self, engine: &Engine) -> bool {
        matches!(self.phase, Phase::Open) && self.client().is_none_or(|id| engine.is_open(id))
    }

    /// Whether the last output has been taken.
    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Over(_))
    }

    /// Why the broker closed the connection, once the peer has been told.
    pub fn refusal(&self) -> Option<&Refusal> {
        match &self.phase {
            Phase::Over(refusal) => refusal.as_ref(),
            _ => None,
        }
    }

    /// Returns whether the connection is still open. Call it only while it is open.
    #[inline(always)]
    pub fn handle_frame(&mut self, engine: &mut Engine, frame: &[u8]) -> bool {
        self.frames = self.frames.wrapping_add(1);
        let handled = self.handler.handle_frame(engine, frame);
        if self.client.is_none() {
            self.client = self.handler.client();
        }
        match (handled, self.client) {
            (Err(refusal), _) => {
                self.fail(engine, refusal);
                false
            }
            (Ok(()), Some(id)) => engine.enforce_reading(id),
            (Ok(()), None) => true,
        }
    }

    /// Resets the client's keep-alive.
    pub fn handle_heard(&self, engine: &mut Engine) {
        if let Some(id) = self.client() {
            engine.handle_heard(id);
        }
    }

    /// Takes back the refusal of a hello, which is going to be handled again.
    #[cfg(feature = "hashes")]
    pub fn reopen(&mut self) {
        self.phase = Phase::Open;
    }

    /// Closes the connection, unless it is closing already.
    #[cold]
    pub fn fail(&mut self, engine: &mut Engine, refusal: Refusal) {
        match (&self.phase, self.client()) {
            (Phase::Open, Some(id)) => engine.refuse_and_close(id, refusal),
            (Phase::Open, None) => self.phase = Phase::Refused(refusal),
            _ => {}
        }
    }

    /// Passes some of the next outputs to `take`, until that returns false. Returns whether there was any.
    #[inline(always)]
    pub fn drain_output(
        &mut self,
        engine: &mut Engine,
        mut take: impl FnMut(&mut dyn ProtocolHandler, &mut Output) -> bool,
    ) -> bool {
        let (handler, phase) = (&mut *self.handler, &mut self.phase);
        let has_output = match (&*phase, self.client) {
            (Phase::Open, Some(id)) => engine.drain_output(id, |output| {
                if let Output::Close(refusal) = output {
                    *phase = Phase::Over(Some(refusal.clone()));
                }
                take(handler, output)
            }),
            (Phase::Refused(refusal), _) => {
                let mut close = Output::Close(refusal.clone());
                *phase = Phase::Over(Some(refusal.clone()));
                take(handler, &mut close);
                true
            }
            (Phase::Open, None) | (Phase::Over(_), _) => return false,
        };
        if !has_output && !self.is_open(engine) {
            self.phase = Phase::Over(None);
        }
        has_output
    }

    /// As [`drain_output`](Self::drain_output), for one output.
    pub fn poll_output(&mut self, engine: &mut Engine) -> Option<Output> {
        let mut taken = None;
        self.drain_output(engine, |_, output| {
            taken = Some(std::mem::replace(output, Output::Pong));
            false
        });
        taken
    }

    /// Removes the client from the engine. Returns the reason it was closed with, if it was.
    pub fn release(mut self, engine: &mut Engine) -> Option<Refusal> {
        if !self.is_open(engine) {
            while self.poll_output(engine).is_some() {}
        }
        if let Some(id) = self.client() {
            engine.release(id);
        }
        self.refusal().cloned()
    }
}
