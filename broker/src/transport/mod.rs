//! Moves bytes between sockets and protocols, and knows no queue.

mod body;
mod datagram_task;
pub mod embedded;
pub mod http;
pub mod key_thread;
#[cfg(feature = "mqttsn")]
pub mod mqttsn;
mod plain;
#[cfg(feature = "quic")]
pub mod quic;
#[cfg(feature = "serial")]
pub mod serial;
mod socket;
mod stream;
pub mod tcp;
pub mod timeout;
#[cfg(feature = "tls")]
mod tls;
pub mod udp;
pub mod udp_connections;
mod websocket;
