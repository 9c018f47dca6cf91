//! The drivers for microcontrollers, against a mock broker on a simulated clock.

mod blocking;
mod cancel;
mod mock;
mod typed;
mod websocket;
