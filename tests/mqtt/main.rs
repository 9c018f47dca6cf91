//! MQTT against the real binary: packets built by hand, and clients that others wrote.

mod acks;
mod bad_input;
mod bridge;
mod crashes;
mod differential;
mod exchanges;
#[cfg(feature = "import")]
mod import;
mod mixed;
mod mosquitto;
mod peer;
#[cfg(feature = "internals")]
mod power_cuts;
mod properties;
mod rights;
mod sessions;
mod shared;
mod stock;
