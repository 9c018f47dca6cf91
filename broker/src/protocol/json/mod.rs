//! The native frames as JSON, for a bare WebSocket. `docs/websocket-json.md` describes them.

mod incoming;
mod outgoing;

use std::rc::Rc;

use motemq_wire::{ClientFrame, Code};

use super::{Native, ProtocolHandler};
use crate::access::Gate;
use crate::engine::{ClientId, Engine, Message, Output, Protocol, Refusal};
use crate::typed;
use incoming::Incoming;

/// Converts frames from and to JSON, and leaves their handling to [`Native`].
pub struct Json(Native);

impl Json {
    pub fn new(gate: Gate) -> Self {
        Self(Native::on_stream(gate))
    }
}

impl ProtocolHandler for Json {
    fn protocol(&self) -> Protocol {
        Protocol::Json
    }

    fn client(&self) -> Option<ClientId> {
        self.0.client()
    }

    fn frame_len(&self, _: &[u8]) -> Result<Option<usize>, Refusal> {
        Err(Refusal::new(Code::PROTOCOL, "a binary message after JSON; send only text"))
    }

    fn handle_frame(&mut self, engine: &mut Engine, text: &[u8]) -> Result<(), Refusal> {
        let mut incoming = Incoming::parse(text)?;
        let number = incoming.number();
        match (incoming.frame(), self.client().zip(number)) {
            (Ok(frame), _) => {
                if self.client().is_none() && !matches!(frame, ClientFrame::Hello(_)) {
                    self.0.handle(engine, &ClientFrame::Hello(incoming::DEFAULT_HELLO))?;
                }
                self.0.handle(engine, &frame)
            }
            (Err(refusal), Some((id, number))) => {
                engine.refuse(id, number, refusal);
                Ok(())
            }
            (Err(refusal), None) => Err(refusal),
        }
    }

    fn handle_skipped(&mut self, _: &mut Engine, _: &[u8], why: Refusal) -> Result<(), Refusal> {
        Err(why)
    }

    fn needs_whole_frames(&self) -> bool {
        true
    }

    fn put_welcome(&mut self, _: &Engine, out: &mut Vec<u8>) {
        if let Some(welcome) = self.0.take_welcome() {
            outgoing::write(&welcome, out);
        }
    }

    fn encode<'a>(&mut self, output: &'a mut Output, out: &mut Vec<u8>) -> Option<&'a Rc<Message>> {
        if let Output::Deliver(delivery) = output {
            typed::translate(&mut delivery.message);
        }
        outgoing::write(&self.0.frame(output, &mut Vec::new()), out);
        None
    }
}
