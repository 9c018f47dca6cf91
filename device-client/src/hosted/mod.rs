//! The tokio client.
//!
//! Handles put requests straight into the core, which `state` keeps behind one lock. One task,
//! the `driver`, moves its bytes through a `transport`, and fills the `inbox`.

mod builder;
mod client;
mod driver;
mod error;
mod inbox;
#[cfg(feature = "json")]
pub mod json;
pub(crate) mod lookup;
#[cfg(feature = "mdns")]
pub mod mdns;
mod message;
mod publish;
#[cfg(feature = "quic")]
pub(crate) mod quic;
#[cfg(feature = "history")]
mod readings;
mod request;
#[cfg(feature = "serial")]
pub(crate) mod serial;
mod state;
mod subscribe;
#[cfg(feature = "tls")]
pub(crate) mod tls;
pub(crate) mod traffic;
pub(crate) mod transport;
mod url;
pub(crate) mod websocket;

pub use builder::{Builder, UplinkTask, Will};
pub use client::Client;
pub use error::Error;
pub use message::Message;
pub use publish::{Pending, Publish};
#[cfg(feature = "history")]
pub use readings::{Reading, Readings, ReadingsQuery};
pub use request::Request;
pub use state::{Confirm, Status};
pub use subscribe::{Subscribe, Subscription};
#[cfg(feature = "tls")]
pub use tls::Tls;
pub use url::{Login, Scheme, Url, UrlError};

/// A placeholder for builds without the feature `tls`.
#[cfg(not(feature = "tls"))]
#[derive(Clone, Debug, Default)]
struct Tls {}

/// Whole milliseconds, rounded up so that a short lifetime does not become none.
fn millis(duration: std::time::Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}
