//! The protocol, with no socket, clock or allocator.
//!
//! A [`Core`] takes requests and outlives connections. A [`StreamLink`] or a [`DatagramLink`]
//! carries it over one transport, and turns what arrives into [`Event`]s. `now` is always
//! milliseconds from any fixed start, and never goes back.
//!
//! ```
//! use motemq_client::sans_io::{Config, Core, Publication, StreamLink};
//!
//! # let (random, now) = (0x5EED, 0);
//! let mut core = Core::new([0; 256], &Config::new(random, 128))?;
//! let mut link = StreamLink::open(&mut core, now);
//! core.publish(&Publication::new("door", b"open"))?;
//!
//! let written = link.poll_transmit(&mut core).len(); // Write these bytes to the socket.
//! link.handle_sent(&mut core, now, written);
//!
//! let mut input: &[u8] = &[]; // Read these from it.
//! while let Some(event) = link.handle_input(&mut core, now, &mut input) {
//!     println!("{event:?}");
//! }
//! # Ok::<(), motemq_client::sans_io::Error>(())
//! ```

mod backoff;
mod client;
mod config;
mod connection;
mod datagram;
#[cfg(feature = "encryption")]
mod encryption;
mod error;
mod event;
mod keep_alive;
#[cfg(not(feature = "encryption"))]
mod no_encryption;
mod offline;
mod outbox;
mod publication;
mod request;
mod sleep;
mod stream;
#[cfg(feature = "transfer")]
mod transfer;

#[cfg(not(feature = "encryption"))]
use no_encryption as encryption;

pub use backoff::Backoff;
pub use client::Core;
pub use config::{Account, Config};
pub use datagram::{DatagramLink, Incoming};
pub use error::Error;
pub use event::{Event, Loss, Ticket};
pub use offline::{OfflineBuffer, WhenFull};
pub use outbox::Buffer;
pub use publication::{Alias, Publication};
#[cfg(feature = "tokio")]
pub(crate) use request::put_request;
pub use request::{Request, RequestError};
pub use sleep::SLEEP_STATE_BYTES;
pub use stream::StreamLink;
#[cfg(feature = "transfer")]
pub use transfer::{Progress, Transfer, TransferError};
