//! Frames as bytes: a varint length, then the type and fields in postcard, then the payload.

use core::fmt;

use postcard::ser_flavors::Size;
use serde::{Deserialize, Serialize, Serializer};

use crate::IS_DEVICE;
use crate::fields::Writer;

/// Encoding and decoding, for the frames of either side.
pub trait Frame<'a>: Serialize + Deserialize<'a> {
    /// How many types this version knows.
    #[doc(hidden)]
    const TYPES: u8;

    /// The frame's payload, which is empty for most types.
    fn payload(&self) -> &'a [u8];

    #[doc(hidden)]
    fn set_payload(&mut self, rest: &'a [u8]);

    /// Reads a body of a known type. `None` if it is malformed.
    #[doc(hidden)]
    #[inline(always)]
    fn read(body: &'a [u8]) -> Option<Self> {
        let (mut frame, rest) = postcard::take_from_bytes::<Self>(body).ok()?;
        frame.set_payload(rest);
        Some(frame)
    }

    /// Writes the type and the fields. `None` leaves that to serde.
    #[doc(hidden)]
    fn write_quickly(&self, out: &mut Writer<'_>) -> Option<()>;

    /// Reads a body that [`split`] found. A type from a later version is `None`: skip it.
    #[inline]
    fn decode(body: &'a [u8]) -> Result<Option<Self>, Error> {
        if body.first().is_some_and(|&kind| kind >= Self::TYPES) {
            return Ok(None);
        }
        Self::read(body).map(Some).ok_or(Error::Malformed)
    }

    /// How many bytes [`encode`](Self::encode) writes.
    #[inline]
    fn encoded_len(&self) -> usize {
        let body = body_len(self);
        prefix_len(body) + body
    }

    /// Writes the whole frame at the start of `out`, and returns its length.
    #[inline]
    fn encode(&self, out: &mut [u8]) -> Result<usize, Error> {
        let head = self.encode_head(out)?;
        let needed = head + self.payload().len();
        let room = out.get_mut(head..needed).ok_or(Error::BufferTooSmall { needed })?;
        room.copy_from_slice(self.payload());
        Ok(needed)
    }

    /// Writes all but the payload, for a caller that sends the payload from where it is.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn encode_head(&self, out: &mut [u8]) -> Result<usize, Error> {
        write_head(self, out).ok_or_else(|| Error::BufferTooSmall { needed: self.encoded_len() })
    }
}

#[cfg_attr(not(target_os = "none"), inline(always))]
fn body_len<'a>(frame: &impl Frame<'a>) -> usize {
    let mut count = Writer::new(&mut []);
    let fields = if frame.write_quickly(&mut count).is_some() { count.len } else { size(frame) };
    fields + frame.payload().len()
}

#[inline(always)]
fn write_head<'a>(frame: &impl Frame<'a>, out: &mut [u8]) -> Option<usize> {
    if IS_DEVICE {
        // Measuring first is slower than the guess below, and takes less flash.
        let prefix = Writer::new(out).number(body_len(frame) as u64).len;
        return Some(prefix + write_fields(frame, out.get_mut(prefix..)?)?);
    }
    // Guess the prefix's length from the payload alone. That is nearly always right, and avoids a
    // pass to measure the fields.
    let guess = prefix_len(frame.payload().len());
    let fields = write_fields(frame, out.get_mut(guess..)?)?;
    let body = fields + frame.payload().len();
    let prefix = prefix_len(body);
    if prefix > guess {
        shift(out.get_mut(..prefix + fields)?, guess..guess + fields, prefix);
    }
    Writer::new(out).number(body as u64);
    Some(prefix + fields)
}

#[inline(always)]
fn write_fields<'a>(frame: &impl Frame<'a>, out: &mut [u8]) -> Option<usize> {
    let mut writer = Writer::new(out);
    if frame.write_quickly(&mut writer).is_some() {
        return writer.fitted();
    }
    postcard::to_slice(frame, out).ok().map(|fields| fields.len())
}

#[inline(always)]
fn prefix_len(body: usize) -> usize {
    (body | 1).ilog2() as usize / 7 + 1
}

/// A frame's length prefix, which tells its size before any room is made for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The bytes that the prefix takes.
    pub prefix_len: usize,
    /// The bytes that the frame takes, prefix included.
    pub frame_len: usize,
}

impl Header {
    /// Four varint bytes reach 256 MiB, and keep every sum inside 32 bits.
    const MAX_PREFIX_LEN: usize = 4;

    /// Reads the prefix at the start of `bytes`, or returns `None` if it is not all there.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>, Error> {
        if !IS_DEVICE && let Some(&len @ ..0x80) = bytes.first() {
            return Ok(Some(Self { prefix_len: 1, frame_len: 1 + usize::from(len) }));
        }
        let mut body_len = 0;
        for (index, &byte) in bytes.iter().take(Self::MAX_PREFIX_LEN).enumerate() {
            body_len |= usize::from(byte & 0x7F) << (7 * index);
            if byte < 0x80 {
                return Ok(Some(Self { prefix_len: index + 1, frame_len: index + 1 + body_len }));
            }
        }
        if bytes.len() < Self::MAX_PREFIX_LEN { Ok(None) } else { Err(Error::Malformed) }
    }
}

/// Takes the first frame off `bytes` and returns its body. If the frame is not all there, returns
/// `None` and leaves `bytes` alone.
#[inline]
pub fn split<'a>(bytes: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Error> {
    let Some(header) = Header::parse(bytes)? else { return Ok(None) };
    let Some((frame, rest)) = bytes.split_at_checked(header.frame_len) else { return Ok(None) };
    *bytes = rest;
    Ok(frame.get(header.prefix_len..))
}

/// Does what `copy_within` does. A microcontroller gets a plain loop, since `copy_within` would
/// link in 1.6 kB of `memmove`.
#[doc(hidden)]
#[inline]
pub fn shift(bytes: &mut [u8], from: core::ops::Range<usize>, to: usize) {
    if !IS_DEVICE {
        return bytes.copy_within(from, to);
    }
    for step in 0..from.len() {
        let offset = if to < from.start { step } else { from.len() - 1 - step };
        bytes[to + offset] = bytes[from.start + offset];
    }
}

/// Why bytes could not be read or written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The bytes break the protocol.
    Malformed,
    /// The buffer has no room.
    BufferTooSmall {
        /// The size required, in bytes.
        needed: usize,
    },
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed => f.write_str("malformed frame"),
            Self::BufferTooSmall { needed } => write!(f, "the buffer must hold {needed} bytes"),
        }
    }
}

impl core::error::Error for Error {}

/// The length of `value` in postcard. Counting cannot fail for the types of this crate.
#[inline]
pub(crate) fn size<T: Serialize + ?Sized>(value: &T) -> usize {
    postcard::serialize_with_flavor(value, Size::default()).unwrap_or(0)
}

/// Writes a slice in one copy, where serde would go byte by byte.
#[inline]
pub(crate) fn serialize_bytes<S: Serializer>(bytes: &[u8], out: S) -> Result<S::Ok, S::Error> {
    out.serialize_bytes(bytes)
}
