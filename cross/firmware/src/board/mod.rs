//! The mps2-an385, as QEMU has it. This stands in for a chip's HAL and an executor.

mod time;
mod uart;

use core::pin::pin;
use core::task::{Context, Poll, Waker};

use cortex_m::asm;
use cortex_m_semihosting::{nr, syscall};

pub use time::{Uptime, now};
pub use uart::Uart;

/// An address in the board's spare RAM, from which `run.py` reads the client's size.
const NOTE: *mut usize = 0x2100_0000 as _;
/// Spare RAM that survives a reset, as a chip's RTC memory does.
const RTC_MEMORY: *mut u8 = 0x2100_0100 as _;

/// Starts the clock and the serial line.
pub fn start() -> Uart {
    time::start();
    Uart::start()
}

/// Sleeps until a byte arrives, or for a millisecond.
pub fn idle() {
    asm::wfi();
}

/// Polls `future` after every interrupt, so nothing needs a waker.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(output) => return output,
            Poll::Pending => idle(),
        }
    }
}

/// The board has no random number generator, so these bytes are the host's.
pub fn random<const N: usize>() -> [u8; N] {
    let (path, mut bytes) = (c"/dev/urandom", [0; N]);
    // SAFETY: the host reads only the path, and writes only the `N` bytes.
    unsafe {
        let file = syscall!(OPEN, path.as_ptr(), nr::open::R_BINARY, path.count_bytes());
        assert!(syscall!(READ, file, bytes.as_mut_ptr(), N) == 0);
        syscall!(CLOSE, file);
    }
    bytes
}

/// The memory that outlasts a deep sleep. It holds zeros at power-up.
///
/// # Safety
///
/// Call it once after each reset.
pub unsafe fn rtc_memory<const N: usize>() -> &'static mut [u8; N] {
    // SAFETY: it is RAM, outside all that the linker hands out, and nothing else points there.
    unsafe { &mut *RTC_MEMORY.cast() }
}

/// Simulates a deep sleep: waits, and then resets the board, so that the program starts over.
pub fn deep_sleep(uart: &mut Uart, millis: u64) -> ! {
    uart.be_silent_until(now() + millis);
    cortex_m::peripheral::SCB::sys_reset()
}

/// Tells `run.py` how much RAM `client` takes.
pub fn note_size<T>(client: &T) {
    // SAFETY: it is RAM, outside all that the linker hands out.
    unsafe { NOTE.write_volatile(size_of_val(client)) }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    asm::udf()
}
