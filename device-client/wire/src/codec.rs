//! Frames as bytes: a varint length, then the type and fields in postcard, then the payload.

use core::fmt;

use postcard::ser_flavors::Size;
use serde::{Deserialize, Serialize, Serializer};

use crate::quick::{self, Writer};

/// Encoding and decoding, for the frames of either side.
pub trait Frame<'a>: Serialize + Deserialize<'a> {
    /// How many types this version knows.
    #[doc(hidden)]
    const TYPES: u8;

    /// The frame's payload, which is empty for most types.
    fn payload(&self) -> &'a [u8];

    #[doc(hidden)]
    fn set_payload(&mut self, rest: &'a [u8]);

    #[doc(hidden)]
    #[inline(always)]
    fn read_quickly(_body: &'a [u8]) -> Option<Self> {
        None
    }

    #[doc(hidden)]
    fn write_quickly(&self, out: &mut Writer<'_>) -> Option<()>;

    /// Reads a body that [`split`] found. A type from a later version is `None`: skip it.
    #[inline]
    fn decode(body: &'a [u8]) -> Result<Option<Self>, Error> {
        if quick::IS_USED
            && let Some(frame) = Self::read_quickly(body)
        {
            return Ok(Some(frame));
        }
        if body.first().is_some_and(|&kind| kind >= Self::TYPES) {
            return Ok(None);
        }
        let (mut frame, rest) =
            postcard::take_from_bytes::<Self>(body).map_err(|_| Error::Malformed)?;
        frame.set_payload(rest);
        Ok(Some(frame))
    }

    /// How many bytes [`encode`](Self::encode) writes.
    #[inline]
    fn encoded_len(&self) -> usize {
        let mut count = Writer::new(&mut []);
        let is_quick = quick::IS_USED && self.write_quickly(&mut count).is_some();
        let body = if is_quick { count.len } else { size(self) } + self.payload().len();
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

#[inline(always)]
fn write_head<'a>(frame: &impl Frame<'a>, out: &mut [u8]) -> Option<usize> {
    // Guess the prefix's length from the payload alone. That is nearly always right, and avoids a
    // pass to measure the fields.
    let guess = prefix_len(frame.payload().len());
    let fields = write_fields(frame, out.get_mut(guess..)?)?;
    let body = fields + frame.payload().len();
    let prefix = prefix_len(body);
    if prefix > guess {
        shift(out.get_mut(..prefix + fields)?, guess..guess + fields, prefix);
    }
    if quick::IS_USED {
        Writer::new(out).number(body as u64);
    } else {
        postcard::to_slice(&body, out).ok()?;
    }
    Some(prefix + fields)
}

#[inline(always)]
fn write_fields<'a>(frame: &impl Frame<'a>, out: &mut [u8]) -> Option<usize> {
    let mut writer = Writer::new(out);
    if quick::IS_USED && frame.write_quickly(&mut writer).is_some() {
        return writer.fitted();
    }
    postcard::to_slice(frame, out).ok().map(|fields| fields.len())
}

#[inline(always)]
fn prefix_len(body: usize) -> usize {
    if quick::IS_USED { (body | 1).ilog2() as usize / 7 + 1 } else { size(&body) }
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
        if quick::IS_USED
            && let Some(&len @ ..0x80) = bytes.first()
        {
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
    if cfg!(not(target_os = "none")) {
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
