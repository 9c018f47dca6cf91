//! UART 0, an ARM CMSDK one, as a byte stream.

use core::convert::Infallible;
use core::future::poll_fn;
use core::task::Poll;

use cortex_m_rt::exception;

const DATA: Register = Register(0x4000_4000);
const STATE: Register = Register(0x4000_4004);
const CONTROL: Register = Register(0x4000_4008);
const INTERRUPT_CLEAR: Register = Register(0x4000_400C);
const BAUD_DIVIDER: Register = Register(0x4000_4010);
const NVIC_ENABLE: Register = Register(0xE000_E100);

const TX: u32 = 1;
const RX: u32 = 2;
const RX_INTERRUPT: u32 = 8;

/// The serial line. A byte moves in one step, so its async calls are cancel-safe.
pub struct Uart(());

impl Uart {
    pub(super) fn start() -> Self {
        BAUD_DIVIDER.write(25_000_000 / 115_200);
        CONTROL.write(TX | RX | RX_INTERRUPT);
        // QEMU offers no input until this has been read once.
        DATA.read();
        NVIC_ENABLE.write(1);
        Self(())
    }

    pub fn take(&mut self) -> Option<u8> {
        (STATE.read() & RX != 0).then(|| DATA.read() as u8)
    }

    pub fn put(&mut self, byte: u8) {
        while STATE.read() & TX != 0 {}
        DATA.write(byte.into());
    }

    /// Sends nothing, and throws input away, until the time `at`.
    pub fn be_silent_until(&mut self, at: u64) {
        while super::now() < at {
            if self.take().is_none() {
                super::idle();
            }
        }
    }

    fn take_into(&mut self, room: &mut [u8]) -> Option<usize> {
        let Some(first) = room.first_mut() else { return Some(0) };
        *first = self.take()?;
        Some(1)
    }
}

/// The interrupt only wakes the processor, so the handler just clears it.
#[exception]
unsafe fn DefaultHandler(_: i16) {
    INTERRUPT_CLEAR.write(RX);
}

impl embedded_io::ErrorType for Uart {
    type Error = Infallible;
}

impl embedded_io::ReadReady for Uart {
    fn read_ready(&mut self) -> Result<bool, Infallible> {
        Ok(STATE.read() & RX != 0)
    }
}

impl embedded_io::Read for Uart {
    fn read(&mut self, room: &mut [u8]) -> Result<usize, Infallible> {
        loop {
            if let Some(len) = self.take_into(room) {
                return Ok(len);
            }
        }
    }
}

impl embedded_io::Write for Uart {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        bytes.iter().for_each(|&byte| self.put(byte));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

impl embedded_io_async::Read for Uart {
    async fn read(&mut self, room: &mut [u8]) -> Result<usize, Infallible> {
        Ok(poll_fn(|_| self.take_into(room).map_or(Poll::Pending, Poll::Ready)).await)
    }
}

impl embedded_io_async::Write for Uart {
    async fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        embedded_io::Write::write(self, bytes)
    }

    async fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

struct Register(usize);

impl Register {
    fn read(self) -> u32 {
        // SAFETY: each `Register` is one of the constants above, which are the board's.
        unsafe { (self.0 as *const u32).read_volatile() }
    }

    fn write(self, value: u32) {
        // SAFETY: as for `read`.
        unsafe { (self.0 as *mut u32).write_volatile(value) }
    }
}
