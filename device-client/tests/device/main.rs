//! The drivers for microcontrollers, against a pretend broker on a pretend clock.

mod blocking;
mod cancel;
#[allow(dead_code, reason = "it serves the core's tests too")]
#[path = "../client/peer.rs"]
mod peer;
mod pretend;
mod typed;
mod websocket;
