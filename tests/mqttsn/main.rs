//! MQTT-SN: against the real binary, and on a simulated network and clock.

mod binary;
mod packets;
#[cfg(feature = "internals")]
mod simulated;
