//! MoteMQ's native protocol: the one definition that the broker and the clients share.
//!
//! Start at [`ClientFrame`] and [`BrokerFrame`], which say what each side can tell the other.
//! [`Frame`] turns them into bytes and [`split`] finds them in a stream. [`datagram`]
//! carries the same frames over UDP, and [`serial`] carries datagrams over a serial line. Nothing
//! here allocates, does I/O or reads a clock.
//!
//! Items hidden from these pages are for the broker and `motemq-client`, and may change in any
//! release.
#![no_std]

mod code;
mod codec;
pub mod datagram;
#[doc(hidden)]
pub mod fields;
mod frame;
#[doc(hidden)]
pub mod link;
#[cfg(feature = "noise")]
#[doc(hidden)]
pub mod noise;
pub mod options;
mod origin;
#[doc(hidden)]
pub mod quick;
pub mod schema;
pub mod serial;
pub mod topic;

pub use code::Code;
pub use codec::{Error, Frame, Header, shift, split};
pub use frame::{
    BrokerFrame, ClientFrame, Deliver, Hello, Piece, Publish, Qos, Receipt, TopicRef, Welcome,
    Will, capability,
};
pub use origin::Origin;

/// The first bytes that a client sends on a stream; the last is the protocol's version.
///
/// No other client starts with 0xB7: MQTT starts with 0x10, FolkMQ with 0x00 or 0x01, TLS with
/// 0x16 and HTTP with a letter.
pub const MAGIC: [u8; 4] = [0xB7, b'M', b'Q', 1];

/// [`Receipt::behind`] must stay below this, which bounds a client's unconfirmed publishes.
pub const PUBLISH_WINDOW: u16 = 4096;

/// The port for messages, on TCP and UDP, where a URL names none.
pub const DEFAULT_PORT: u16 = 18602;
/// The same for `tls://` and `wss://`. It is MQTT's, since one listener takes every protocol.
pub const DEFAULT_TLS_PORT: u16 = 8883;
/// The same for `quic://`, on UDP.
pub const DEFAULT_QUIC_PORT: u16 = 18603;

/// The WebSocket subprotocol whose binary messages, joined, are the stream, magic included.
pub const SUBPROTOCOL: &str = "motemq";

/// The WebSocket subprotocol with one JSON frame in each text message.
pub const SUBPROTOCOL_JSON: &str = "motemq.json";

/// Whether this is built for a microcontroller, where flash counts for more than speed.
const IS_DEVICE: bool = cfg!(target_os = "none");
