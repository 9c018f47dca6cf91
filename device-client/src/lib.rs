//! MoteMQ's client.
//!
//! [`sans_io`] is the protocol, with no socket, clock or allocator.
#![no_std]

pub mod sans_io;

pub use motemq_wire as wire;
pub use motemq_wire::{Code, Qos};
