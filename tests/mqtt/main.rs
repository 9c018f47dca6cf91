//! MQTT against the real binary: packets built by hand, and clients that others wrote.

mod bad_input;
mod crashes;
mod exchanges;
#[allow(dead_code, unused_imports, reason = "it serves the end-to-end tests too")]
#[path = "../e2e/harness/mod.rs"]
mod harness;
mod mixed;
mod peer;
mod properties;
mod sessions;
mod shared;
