//! Moves bytes between sockets and protocols, and knows no queue.

pub mod http;
pub mod links;
mod stream;
pub mod tcp;
pub mod udp;
mod websocket;
