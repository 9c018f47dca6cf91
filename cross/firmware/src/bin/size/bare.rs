//! The programs in this folder do one job, to compare their sizes: subscribe and publish at QoS 1,
//! ack, keep alive and reconnect. Each command comes back as a reading, of its first byte.
//!
//! This one has no client. Its size is the board's, and is taken off the others'.
#![no_std]
#![no_main]

use motemq_firmware::board::{self, now};
use motemq_firmware::{SILENCE_MS, buffer};

#[cortex_m_rt::entry]
fn main() -> ! {
    let mut uart = board::start();
    let buffer = buffer!(1);
    buffer.copy_from_slice(&board::random::<1>());
    loop {
        uart.put(buffer[0]);
        uart.be_silent_until(now() + SILENCE_MS);
    }
}
