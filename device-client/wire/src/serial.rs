//! Datagrams on a serial line: each is followed by its CRC-32, and framed as in SLIP (RFC 1055).
//!
//! A frame begins and ends with a byte that occurs nowhere inside it. So noise, a boot message or a
//! cut frame spoils at most the frames that it touches, and those count as lost datagrams.

use crc::{CRC_32_ISO_HDLC, Crc, NoTable};

use crate::datagram::MAX_DATAGRAM;

/// The buffer that a [`Decoder`] needs for any datagram, in bytes.
pub const BUFFER_LEN: usize = MAX_DATAGRAM + 4;

const END: u8 = 0xC0;
const ESCAPE: u8 = 0xDB;
const ESCAPED_END: u8 = 0xDC;
const ESCAPED_ESCAPE: u8 = 0xDD;

/// A table would take 1 kB of flash, and a serial line is too slow to need one.
const CRC: Crc<u32, NoTable> = Crc::<u32, NoTable>::new(&CRC_32_ISO_HDLC);

/// The bytes to send for `datagram`.
pub fn encode(datagram: &[u8]) -> impl Iterator<Item = u8> {
    let checked = datagram.iter().copied().chain(CRC.checksum(datagram).to_le_bytes());
    let escaped = checked.flat_map(|byte| match byte {
        END => [ESCAPE, ESCAPED_END].into_iter().take(2),
        ESCAPE => [ESCAPE, ESCAPED_ESCAPE].into_iter().take(2),
        _ => [byte, 0].into_iter().take(1),
    });
    [END].into_iter().chain(escaped).chain([END])
}

/// Finds the datagrams in the bytes that arrive.
#[derive(Debug)]
pub struct Decoder<B> {
    buffer: B,
    /// The length of the frame so far. It can pass the buffer's.
    len: usize,
    is_escaped: bool,
}

impl<B: AsMut<[u8]>> Decoder<B> {
    /// A decoder that drops any frame that does not fit `buffer`. See [`BUFFER_LEN`].
    pub const fn new(buffer: B) -> Self {
        Self { buffer, len: 0, is_escaped: false }
    }

    /// Takes one byte, and returns the datagram that it completes, if that is undamaged.
    pub fn push(&mut self, byte: u8) -> Option<&[u8]> {
        let byte = match (core::mem::replace(&mut self.is_escaped, byte == ESCAPE), byte) {
            (_, END) => {
                let frame = self.buffer.as_mut().get(..core::mem::take(&mut self.len))?;
                let (datagram, crc) = frame.split_last_chunk()?;
                let is_whole = CRC.checksum(datagram) == u32::from_le_bytes(*crc);
                // Four zeros are an empty datagram with its CRC, and a line's break reads as zeros.
                return (is_whole && !datagram.is_empty()).then_some(datagram);
            }
            (_, ESCAPE) => return None,
            (true, ESCAPED_END) => END,
            (true, ESCAPED_ESCAPE) => ESCAPE,
            (_, byte) => byte,
        };
        if let Some(place) = self.buffer.as_mut().get_mut(self.len) {
            *place = byte;
        }
        self.len = self.len.saturating_add(1);
        None
    }
}
