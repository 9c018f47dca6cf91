//! A site's payload: a JSON reading, so that a broker which records numbers has that work to do.

use std::io::Write;

use rustix::time::{ClockId, clock_gettime};

/// A reading without its padding of spaces.
pub const MIN_BYTES: usize = 45;
/// Where the stamp and the time of sending begin. Both are in hexadecimal.
const STAMP: usize = 7;
const SENT_AT: usize = STAMP + 16;

/// Makes `payload` a reading that carries this `stamp`, and the time.
pub fn write(mut payload: &mut [u8], stamp: u64) {
    payload.fill(b' ');
    let (now, tenths) = (nanos(), stamp % 10);
    write!(payload, r#"{{"id":"{stamp:016x}{now:08x}","temp":21.{tenths}}}"#)
        .expect("the plan has checked the size");
}

/// A reading's stamp, and the nanoseconds since it was written.
pub fn read(payload: &[u8]) -> Option<(u64, u32)> {
    let number =
        |digits: Option<&[u8]>| u64::from_str_radix(str::from_utf8(digits?).ok()?, 16).ok();
    let sent_at = number(payload.get(SENT_AT..SENT_AT + 8))? as u32;
    Some((number(payload.get(STAMP..SENT_AT))?, nanos().wrapping_sub(sent_at)))
}

/// The low bits of the steady clock, which are enough to time anything under four seconds.
fn nanos() -> u32 {
    let time = clock_gettime(ClockId::Monotonic);
    (time.tv_sec as u32).wrapping_mul(1_000_000_000).wrapping_add(time.tv_nsec as u32)
}
