//! The broker's end of one conversation, whatever carries it.

use super::ProtocolHandler;
use crate::engine::{ClientId, Engine, Output, Refusal};

/// A dialect, and how far its conversation has come.
pub struct Endpoint {
    pub handler: Box<dyn ProtocolHandler>,
    /// Counts frames, for whoever last set it.
    pub frames: u32,
    phase: Phase,
}

enum Phase {
    Open,
    /// The peer was turned away before it had a place in the engine, and has yet to be told.
    Refused(Box<Refusal>),
    /// All has been said. If the broker ended it, this is why.
    Over(Option<Box<Refusal>>),
}

impl Endpoint {
    pub fn new(handler: Box<dyn ProtocolHandler>) -> Self {
        Self { handler, frames: 0, phase: Phase::Open }
    }

    #[inline]
    pub fn client(&self) -> Option<ClientId> {
        self.handler.client()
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

    /// Why the broker ended the conversation, once the peer has been told.
    pub fn refusal(&self) -> Option<&Refusal> {
        match &self.phase {
            Phase::Over(refusal) => refusal.as_deref(),
            _ => None,
        }
    }

    /// Returns whether the conversation goes on. Call it only while it is open.
    #[inline(always)]
    pub fn handle_frame(&mut self, engine: &mut Engine, frame: &[u8]) -> bool {
        self.frames = self.frames.wrapping_add(1);
        match (self.handler.handle_frame(engine, frame), self.client()) {
            (Err(refusal), _) => {
                self.fail(engine, refusal);
                false
            }
            (Ok(()), Some(id)) => {
                engine.enforce_reading(id);
                engine.is_open(id)
            }
            (Ok(()), None) => true,
        }
    }

    /// Notes a sign of life.
    pub fn handle_heard(&self, engine: &mut Engine) {
        if let Some(id) = self.client() {
            engine.handle_heard(id);
        }
    }

    /// Ends the conversation, unless it is ending already.
    #[cold]
    pub fn fail(&mut self, engine: &mut Engine, refusal: Refusal) {
        match (&self.phase, self.client()) {
            (Phase::Open, Some(id)) => engine.close(id, refusal),
            (Phase::Open, None) => self.phase = Phase::Refused(Box::new(refusal)),
            _ => {}
        }
    }

    #[inline(always)]
    pub fn poll_output(&mut self, engine: &mut Engine) -> Option<Output> {
        let client = self.client();
        let output = match &self.phase {
            Phase::Open => engine.poll_output(client?),
            Phase::Refused(refusal) => Some(Output::Close(refusal.clone())),
            Phase::Over(_) => return None,
        };
        match &output {
            Some(Output::Close(refusal)) => self.phase = Phase::Over(Some(refusal.clone())),
            None if !self.is_open(engine) => self.phase = Phase::Over(None),
            _ => {}
        }
        output
    }

    /// Gives up the peer's place in the engine. Returns the reason it was closed with, if it was.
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
