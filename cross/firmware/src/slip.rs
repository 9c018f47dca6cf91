//! Datagrams on the serial line, framed as in SLIP (RFC 1055).

use core::convert::Infallible;

use motemq_client::device::Socket;

use crate::board::Uart;

const END: u8 = 0xC0;
const ESC: u8 = 0xDB;
const ESC_END: u8 = 0xDC;
const ESC_ESC: u8 = 0xDD;

pub struct Slip {
    pub uart: Uart,
    /// The frame that is arriving. The end of a longer one is cut off.
    frame: &'static mut [u8],
    filled: usize,
    escaped: bool,
}

impl Slip {
    pub fn new(uart: Uart, frame: &'static mut [u8]) -> Self {
        Self { uart, frame, filled: 0, escaped: false }
    }
}

impl Socket for Slip {
    type Error = Infallible;

    fn send(&mut self, datagram: &[u8]) -> Result<(), Infallible> {
        for byte in datagram {
            let escaped: &[u8] = match *byte {
                END => &[ESC, ESC_END],
                ESC => &[ESC, ESC_ESC],
                _ => core::slice::from_ref(byte),
            };
            escaped.iter().for_each(|&byte| self.uart.put(byte));
        }
        self.uart.put(END);
        Ok(())
    }

    fn receive(&mut self, room: &mut [u8]) -> Result<Option<usize>, Infallible> {
        while let Some(byte) = self.uart.take() {
            let byte = match (core::mem::replace(&mut self.escaped, byte == ESC), byte) {
                (_, END) => {
                    let len = core::mem::take(&mut self.filled).min(room.len());
                    room[..len].copy_from_slice(&self.frame[..len]);
                    return Ok(Some(len));
                }
                (_, ESC) => continue,
                (true, ESC_END) => END,
                (true, ESC_ESC) => ESC,
                (_, byte) => byte,
            };
            if let Some(place) = self.frame.get_mut(self.filled) {
                *place = byte;
                self.filled += 1;
            }
        }
        Ok(None)
    }
}
