//! Packets in, engine calls out, and back. No socket and no clock.
//!
//! A [`ProtocolHandler`] translates one protocol, a frame at a time. An [`Endpoint`] adds the
//! closing steps that all protocols share, and a [`Connection`] finds the frames in a byte stream.

mod connection;
mod endpoint;
#[cfg(feature = "folkmq")]
mod folkmq;
#[cfg(feature = "hashes")]
mod held_input;
mod json;
#[cfg(feature = "mqtt")]
mod mqtt;
#[cfg(any(feature = "bench", feature = "mqtt"))]
#[doc(hidden)]
pub mod mqtt_packet;
#[cfg(feature = "mqttsn")]
pub mod mqttsn;
mod native;

use std::rc::Rc;

pub use connection::{Connection, PayloadRef};
pub use endpoint::Endpoint;
#[cfg(feature = "import")]
pub use mqtt::options_of_properties;
#[cfg(all(feature = "mqtt", feature = "uplink"))]
pub use mqtt::upstream;
pub use native::Native;

use crate::access::Gate;
use crate::engine::{ClientId, Engine, Message, Output, Protocol, Refusal};

/// How long a peer may take over its hello, in milliseconds.
pub const HELLO_TIMEOUT: u64 = 10_000;

/// One protocol, for one peer. An error closes the connection, with that reason.
pub trait ProtocolHandler {
    /// The peer's id in the engine, once its hello is accepted.
    fn client(&self) -> Option<ClientId>;

    fn protocol(&self) -> Protocol;

    /// The length of the frame that `bytes` starts with, once enough is there to tell.
    fn frame_len(&self, bytes: &[u8]) -> Result<Option<usize>, Refusal>;

    fn handle_frame(&mut self, engine: &mut Engine, frame: &[u8]) -> Result<(), Refusal>;

    /// Deals with a frame that will be skipped unread, for this reason. `start` is its first bytes.
    fn handle_skipped(
        &mut self,
        engine: &mut Engine,
        start: &[u8],
        why: Refusal,
    ) -> Result<(), Refusal>;

    /// Appends the answer to the hello, if that is owed.
    fn put_welcome(&mut self, engine: &Engine, out: &mut Vec<u8>);

    /// Appends an output, except a delivery's payload. It returns that message, so that the payload
    /// can be sent without copying.
    fn encode<'a>(&mut self, output: &'a mut Output, out: &mut Vec<u8>) -> Option<&'a Rc<Message>>;

    /// Is called when all output has been encoded. Returns whether it has made the engine release
    /// more.
    fn resume_output(&mut self, _engine: &mut Engine) -> bool {
        false
    }

    /// Whether each frame must be a WebSocket message of its own.
    fn needs_whole_frames(&self) -> bool {
        false
    }
}

/// The handler for a stream that starts with this byte.
#[cfg_attr(not(feature = "mqtt"), expect(unused_variables))]
fn handler_for(
    first: u8,
    gate: Gate,
    engine: &Engine,
) -> Result<Box<dyn ProtocolHandler>, Refusal> {
    match first {
        #[cfg(feature = "folkmq")]
        0 | 1 => Ok(Box::new(folkmq::Folkmq::new(gate))),
        #[cfg(not(feature = "folkmq"))]
        0 | 1 => Err(compiled_out("FolkMQ", "folkmq")),
        #[cfg(feature = "mqtt")]
        // An MQTT 3.1 CONNECT may have flags. 0x16 starts a TLS handshake.
        0x10..=0x15 | 0x17..=0x1F => Ok(Box::new(mqtt::Mqtt::new(gate, engine))),
        #[cfg(not(feature = "mqtt"))]
        0x10 => Err(compiled_out("MQTT", "mqtt")),
        _ => Ok(Box::new(Native::on_stream(gate))),
    }
}

#[cfg(not(all(feature = "folkmq", feature = "mqtt")))]
fn compiled_out(protocol: &str, feature: &str) -> Refusal {
    let why = format_args!(
        "this looks like {protocol}, which was compiled out; build with the feature {feature}"
    );
    Refusal::new(motemq_wire::Code::UNSUPPORTED, why)
}
