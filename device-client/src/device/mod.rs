//! Drivers for microcontrollers: no allocator, no runtime's clock and no atomics.
//!
//! A `StreamClient` runs over any embedded-io stream, a `WebSocket` among them, and a
//! [`DatagramClient`] over anything that sends and receives datagrams, a `Serial` line among them.
//! Each dereferences to its [`Core`], whose requests only queue. Bytes move in `poll`, which doesn't
//! wait, or in `wait`, which is async. Both give each [`Event`] to a handler.

mod clock;
mod datagram;
mod error;
#[cfg(any(feature = "embedded-io", feature = "embedded-io-async"))]
mod serial;
#[cfg(any(feature = "embedded-io", feature = "embedded-io-async"))]
mod stream;
#[cfg(feature = "websocket")]
mod websocket;

pub use clock::Clock;
pub use datagram::{AsyncSocket, DatagramClient, Socket};
pub use error::Error;
#[cfg(any(feature = "embedded-io", feature = "embedded-io-async"))]
pub use serial::Serial;
#[cfg(any(feature = "embedded-io", feature = "embedded-io-async"))]
pub use stream::StreamClient;
#[cfg(feature = "websocket")]
pub use websocket::{WebSocket, WebSocketError};

use crate::sans_io::{Buffer, Core, Event};

/// A handler that acks each message for which `handler` returns `Ok`, and nacks the others. What
/// it returns for other events is ignored.
pub fn acking<B: Buffer, E>(
    mut handler: impl FnMut(&mut Core<B>, Event) -> Result<(), E>,
) -> impl FnMut(&mut Core<B>, Event) {
    move |core, event| {
        let handled = handler(core, event);
        if let Event::Message(_, ticket) = event {
            // The outbox keeps room for a window of acks. Should this fail all the same, as after
            // a goodbye, the broker delivers the message again.
            let _ = if handled.is_ok() { core.ack(ticket) } else { core.nack(ticket) };
        }
    }
}
