//! MQTT against the real binary: packets built by hand, and clients that others wrote.

mod bad_input;
mod crashes;
mod exchanges;
mod mixed;
mod peer;
#[cfg(feature = "internals")]
mod power_cuts;
mod properties;
mod rights;
mod sessions;
mod shared;
mod stock;
