//! MoteMQ's client, in three layers:
//!
//! - [`sans_io`] is the protocol, with no socket, clock or allocator. Start there for firmware
//!   with its own event loop.
//! - [`device`] drives it on a microcontroller, over a stream or datagrams, blocking or async.
//! - `Client` (feature `tokio`) drives it over TCP, WebSocket or UDP, and reconnects by itself.
//!   The features `tls` and `quic` add `tls://`, `wss://` and `quic://`.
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
    Builder, Client, Confirm, Error, Message, Pending, Publish, Scheme, Status, Subscribe,
    Subscription, Url, UrlError, Will,
};
pub use motemq_wire as wire;
pub use motemq_wire::{Code, Qos};

/// Items shared with the `motemq` crate. They may change in any release.
#[cfg(feature = "tokio")]
#[doc(hidden)]
pub mod internals {
    pub use crate::hosted::Login;
    #[cfg(feature = "quic")]
    pub use crate::hosted::quic::{connect as connect_quic, explain as explain_quic};
    #[cfg(feature = "tls")]
    pub use crate::hosted::tls::{explain as explain_tls, pem, provider, server_name};
}
