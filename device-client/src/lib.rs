//! MoteMQ's client, in three layers:
//!
//! - [`sans_io`] is the protocol, with no socket, clock or allocator. Start there for firmware
//!   with its own event loop.
//! - [`device`] drives it on a microcontroller, over a stream or datagrams, blocking or async.
//! - `Client` (feature `tokio`) drives it over TCP, WebSocket or UDP, and reconnects by itself.
//!   The features `tls` and `quic` add `tls://`, `wss://` and `quic://`, `serial` adds
//!   `serial://`, and `history` adds `ReadingsQuery`.
//!
//! A worker on tokio acks each job after the work. If it is killed midway, the broker gives the job
//! to another member of the group, or to this one when it returns:
//!
//! ```no_run
//! # async fn resize(_: &[u8]) -> std::io::Result<()> { Ok(()) }
//! # #[cfg(feature = "tokio")]
//! # async fn work() -> Result<(), motemq_client::Error> {
//! let client = motemq_client::Client::connect("tcp://localhost").await?;
//! let jobs = client.subscribe("jobs/resize").group("workers").await?;
//! // `Ok` acks the job. An error nacks it, and the broker retries it later.
//! jobs.handle(|job| async move { resize(job.payload()).await }).await
//! # }
//! ```
//!
//! On a microcontroller, [`device::acking`] does the same.
//!
//! Items hidden from these pages are for the broker, and may change in any release.
#![cfg_attr(not(feature = "tokio"), no_std)]

pub mod device;
#[cfg(feature = "tokio")]
mod hosted;
pub mod sans_io;
#[cfg(feature = "typed")]
pub mod typed;

#[cfg(feature = "tls")]
pub use hosted::Tls;
#[cfg(feature = "tokio")]
pub use hosted::{
    Builder, Client, Confirm, Error, Message, Pending, Publish, Request, Scheme, Status, Subscribe,
    Subscription, Url, UrlError, Will,
};
#[cfg(feature = "history")]
pub use hosted::{Reading, Readings, ReadingsQuery};
pub use motemq_wire as wire;
pub use motemq_wire::{Code, Qos};

/// Items shared with the `motemq` crate. They may change in any release.
#[cfg(feature = "tokio")]
#[doc(hidden)]
pub mod internals {
    #[cfg(feature = "json")]
    pub use crate::hosted::json;
    pub use crate::hosted::lookup::{interleave, lookup};
    #[cfg(feature = "mdns")]
    pub use crate::hosted::mdns;
    #[cfg(feature = "quic")]
    pub use crate::hosted::quic::connect as connect_quic;
    #[cfg(feature = "serial")]
    pub use crate::hosted::serial::SerialPort;
    #[cfg(feature = "tls")]
    pub use crate::hosted::tls::{explain as explain_tls, pem, provider, server_name};
    pub use crate::hosted::traffic::Traffic;
    pub use crate::hosted::transport::ByteStream;
    pub use crate::hosted::websocket::WebSocket;
    pub use crate::hosted::{Login, UplinkTask};
}
