//! Helpers that MoteMQ's test suites and fuzz targets share.
//!
//! - [`harness`] runs the real binary and other programs, on real sockets.
//! - [`model`] has the tests that run against both a single broker and a cluster.
//!
//! The `internals` feature adds helpers that use no socket, disk or clock:
//!
//! - `node` is the broker's engine and storage, on an in-memory folder and a simulated clock.
//! - `history_node` is the history and its store, in the same way.
//! - `udp_network` connects a device to such a node, over a simulated network.
//! - `fuzz` has the code and the seed inputs of each fuzz target.

#![allow(missing_docs, reason = "only the tests use this crate")]

#[cfg(feature = "internals")]
pub mod fuzz;
pub mod harness;
#[cfg(all(feature = "internals", feature = "history"))]
pub mod history_node;
pub mod model;
#[cfg(feature = "internals")]
pub mod node;
#[cfg(feature = "internals")]
pub mod udp_network;
