//! Has a busy broker collect input for a moment, as a network card moderates its interrupts.
//!
//! When many devices each send a message now and then, most of the work is the kernel's: a wake-up
//! for each message, and a write for each of its subscribers. After a short sleep, one wake-up and one
//! write serve several messages. Only input from clients that had been quiet makes the broker busy,
//! because a client in a quick exchange waits for each answer, and a sleep would only slow it down.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// A busy broker waits for input at most this often.
const INTERVAL: Duration = Duration::from_micros(550);
/// It is busy from this many inputs a second on. With fewer, a sleep would seldom collect two.
const BUSY_RATE: f32 = 3_000.0;
/// The least time over which that rate is measured.
const WINDOW: Duration = Duration::from_millis(8);

/// The runtime's hook must be `Sync`, though only the message thread uses this.
#[derive(Default)]
pub struct Moderator {
    inputs: AtomicU32,
    window: Mutex<Option<Window>>,
}

struct Window {
    began_at: Instant,
    inputs_before: u32,
    /// When the last sleep ended, if the window before this one was busy.
    woke_at: Option<Instant>,
}

impl Moderator {
    /// Takes the running count of inputs from clients that had been quiet.
    #[inline]
    pub fn set_inputs(&self, count: u32) {
        self.inputs.store(count, Relaxed);
    }

    /// Call this when no task has work, before waiting for input.
    pub fn sleep_if_busy(&self) {
        std::thread::sleep(self.plan_sleep(Instant::now()));
    }

    fn plan_sleep(&self, now: Instant) -> Duration {
        let inputs = self.inputs.load(Relaxed);
        let mut window = self.window.lock().unwrap_or_else(PoisonError::into_inner);
        let window =
            window.get_or_insert(Window { began_at: now, inputs_before: inputs, woke_at: None });
        let elapsed = now - window.began_at;
        if elapsed >= WINDOW {
            let rate = inputs.wrapping_sub(window.inputs_before) as f32 / elapsed.as_secs_f32();
            let woke_at = (rate >= BUSY_RATE).then(|| window.woke_at.unwrap_or(now));
            *window = Window { began_at: now, inputs_before: inputs, woke_at };
        }
        let Some(woke_at) = &mut window.woke_at else { return Duration::ZERO };
        *woke_at = now.max(*woke_at + INTERVAL).min(now + INTERVAL);
        *woke_at - now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sleeps that are planned at 10 ms, 10.8 ms and 13 ms, if `inputs` came in the first 10 ms.
    fn sleeps(moderator: &Moderator, start: Instant, inputs: u32) -> [u128; 3] {
        moderator.plan_sleep(start);
        moderator.set_inputs(inputs);
        let at = |micros| start + Duration::from_micros(micros);
        [10_000, 10_800, 13_000].map(|micros| moderator.plan_sleep(at(micros)).as_micros())
    }

    #[test]
    fn only_a_busy_broker_sleeps_and_only_for_what_its_work_leaves_of_the_interval() {
        let (start, busy) = (Instant::now(), Moderator::default());
        assert_eq!(sleeps(&Moderator::default(), start, 29), [0, 0, 0]);
        assert_eq!(sleeps(&busy, start, 31), [550, 300, 0]);

        busy.set_inputs(32);
        assert_eq!(busy.plan_sleep(start + Duration::from_secs(1)), Duration::ZERO);
    }
}
