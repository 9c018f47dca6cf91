//! Milliseconds since reset, counted by SysTick.

use core::future::poll_fn;
use core::sync::atomic::{AtomicU32, Ordering};
use core::task::{Poll, Waker};

use cortex_m::peripheral::syst::SystClkSource;
use cortex_m_rt::exception;
use motemq_client::device::Clock;

const CYCLES_PER_MS: u32 = 25_000;

/// It wraps after 49 days, which no run here lasts.
static MILLIS: AtomicU32 = AtomicU32::new(0);

pub fn start() {
    let mut systick = cortex_m::Peripherals::take().unwrap().SYST;
    systick.set_clock_source(SystClkSource::Core);
    systick.set_reload(CYCLES_PER_MS - 1);
    systick.clear_current();
    systick.enable_interrupt();
    systick.enable_counter();
}

#[exception]
fn SysTick() {
    MILLIS.fetch_add(1, Ordering::Relaxed);
}

pub fn now() -> u64 {
    MILLIS.load(Ordering::Relaxed).into()
}

/// The clock, for MoteMQ's client and for embassy-time.
pub struct Uptime;

impl Clock for Uptime {
    fn now(&self) -> u64 {
        now()
    }

    fn sleep_until(&mut self, at: u64) -> impl Future<Output = ()> {
        poll_fn(move |_| if now() < at { Poll::Pending } else { Poll::Ready(()) })
    }
}

impl embassy_time_driver::Driver for Uptime {
    fn now(&self) -> u64 {
        now()
    }

    fn schedule_wake(&self, _: u64, _: &Waker) {}
}

embassy_time_driver::time_driver_impl!(static DRIVER: Uptime = Uptime);
