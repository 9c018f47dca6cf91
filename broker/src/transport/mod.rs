//! Moves bytes between sockets and protocols, and knows no queue.

pub mod http;
pub mod links;
mod plain;
#[cfg(feature = "quic")]
pub mod quic;
mod socket;
mod stream;
pub mod tcp;
#[cfg(feature = "tls")]
mod tls;
pub mod udp;
mod websocket;
