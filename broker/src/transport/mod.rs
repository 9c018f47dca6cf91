//! Moves bytes between sockets and protocols, and knows no queue.

pub mod http;
mod plain;
#[cfg(feature = "quic")]
pub mod quic;
mod socket;
mod stream;
pub mod tcp;
#[cfg(feature = "tls")]
mod tls;
pub mod udp;
pub mod udp_connections;
mod websocket;
