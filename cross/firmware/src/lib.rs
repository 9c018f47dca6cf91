//! What the programs in `src/bin` share: the [`board`], and the [`sensor`] that runs on it.
#![no_std]

pub mod board;
pub mod sensor;
pub mod slip;

/// How long a connection may be quiet. It is short so that a run takes seconds.
pub const KEEP_ALIVE_S: u16 = 2;
/// The time between readings.
pub const PERIOD_MS: u64 = 100;

/// How long a client stays silent before it reconnects. A serial line cannot be closed, so the
/// client waits for the broker's keep-alive to end the old connection.
pub const SILENCE_MS: u64 = 1500 * KEEP_ALIVE_S as u64 + 500;

/// The account that `run.py` gives the broker. A real device has a secret of its own.
pub const KEY: &str = "board";
pub const SECRET: &str = "Tq4mZ8xw1KcV7nHs0bRj5LdYe2GuP9fA";

/// Zeroed memory that is not on the stack.
#[macro_export]
macro_rules! buffer {
    ($len:expr) => {
        &mut cortex_m::singleton!(: [u8; $len] = [0; $len]).unwrap()[..]
    };
}
