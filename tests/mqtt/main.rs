//! MQTT against the real binary: packets built by hand, and clients that others wrote.

mod bad_input;
mod crashes;
mod exchanges;
#[allow(dead_code, unused_imports, reason = "it serves the end-to-end tests too")]
#[path = "../e2e/harness/mod.rs"]
mod harness;
mod mixed;
#[cfg(feature = "internals")]
#[allow(dead_code, reason = "it serves the engine tests too")]
#[path = "../engine/node.rs"]
mod node;
mod peer;
#[cfg(feature = "internals")]
mod power_cuts;
mod properties;
mod sessions;
mod shared;
mod stock;
