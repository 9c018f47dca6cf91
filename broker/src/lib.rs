//! A message broker for the edge, as a library.
//!
//! [`Broker::start`] runs one inside another program, with the settings in a [`Config`]. Clients
//! connect with the `motemq-client` crate. Logs go to [`tracing`].
//!
//! ```no_run
//! let config = motemq::Config::default().with("data_dir", "/var/lib/sensors")?;
//! let broker = motemq::Broker::start(config)?;
//! // ...
//! broker.stop()?;
//! # Ok::<(), motemq::Error>(())
//! ```
//!
//! To read the source, start at `docs/architecture.md`, and then the `engine` module.

#![cfg_attr(feature = "internals", allow(missing_docs, reason = "the insides are no API"))]

mod access;
mod access_reloader;
pub mod accounts;
#[cfg(feature = "api")]
mod admin;
mod admin_password;
#[cfg(feature = "cluster")]
mod cluster;
mod config;
#[cfg(feature = "api")]
mod dashboards;
pub mod data;
mod engine;
mod error;
mod health;
mod heap;
#[cfg(feature = "history")]
mod history;
#[cfg(feature = "history")]
mod history_service;
mod hub;
#[cfg(feature = "import")]
pub mod import;
#[cfg(feature = "api")]
mod local_client;
#[cfg(feature = "mdns")]
mod mdns;
mod moderation;
mod protocol;
#[cfg(feature = "api")]
mod samples;
mod scheduler;
mod server;
mod store;
#[cfg(feature = "tls")]
mod tls;
mod transport;
mod typed;
#[cfg(feature = "uplink")]
mod uplink;

pub use config::Config;
pub use engine::{DeadLetter, DropCause, QueueKind, QueueStatus, Stats, Status, UplinkStatus};
#[doc(hidden)]
pub use engine::{parse_time, rfc3339};
pub use error::{Error, ErrorKind};
#[doc(hidden)]
pub use heap::own_process;
#[cfg(any(feature = "bench", feature = "mqtt"))]
#[doc(hidden)]
pub use protocol::mqtt_packet;
pub use server::Broker;
#[doc(hidden)]
pub use typed::payload_to_json;

/// The broker's internals, for its simulator and fuzzers. They are not a stable API.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub mod access {
        pub use crate::access::*;
    }
    pub mod engine {
        pub use crate::engine::*;
    }
    #[cfg(feature = "history")]
    pub mod history {
        pub use crate::history::*;
    }
    pub mod scheduler {
        pub use crate::scheduler::*;
    }
    pub mod protocol {
        pub use crate::protocol::*;
    }
    pub mod store {
        pub use crate::store::*;
    }
    pub mod typed {
        pub use crate::typed::*;
    }
    pub mod transport {
        pub use crate::transport::udp_connections;
    }
}
