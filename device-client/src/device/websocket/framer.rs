//! A client's side of RFC 6455, with no I/O.
//!
//! Payloads are read straight into the caller's memory. The rest (the HTTP response, frame headers
//! and control frames) is called overhead here. It is read in exact amounts, so that no payload
//! needs buffering.

use core::ops::Range;

use edge_ws::{FrameHeader, FrameType};
use fastrand::Rng;

use super::WebSocketError;
use super::upgrade::Upgrade;
use crate::sans_io::Buffer;

/// The longest payload of a control frame (section 5.5). The buffer begins with this much room
/// for the overhead that is being read, and the rest is for what goes out.
const MAX_CONTROL: usize = 125;

pub struct Framer<B> {
    buffer: B,
    reading: Reading,
    /// How much overhead has been read.
    filled: usize,
    unsent: Range<usize>,
    masks: Rng,
}

enum Reading {
    Response(Upgrade),
    /// A frame header of at least `len` bytes.
    Header {
        len: usize,
    },
    Payload {
        left: u64,
    },
    Control {
        kind: FrameType,
        len: usize,
    },
    Closed,
}

/// What to read next.
pub enum Next<'a> {
    /// Read into this slice, and then call [`Framer::handle_overhead`].
    Overhead(&'a mut [u8]),
    /// Read at most this many bytes, and then call [`Framer::handle_payload`].
    Payload(usize),
    End,
}

const HEADER: Reading = Reading::Header { len: FrameHeader::MIN_LEN };

impl<B: Buffer> Framer<B> {
    pub fn new<E>(
        mut buffer: B,
        host: &str,
        path: &str,
        random: u64,
    ) -> Result<Self, WebSocketError<E>> {
        let mut masks = Rng::with_seed(random);
        let mut needed = MAX_CONTROL;
        // The request is longer than any pong, so a buffer that holds it also holds a pong.
        let upgrade = Upgrade::request(host, path, masks.u128(..).to_le_bytes(), |piece| {
            if let Some(room) = buffer.as_mut().get_mut(needed..needed + piece.len()) {
                room.copy_from_slice(piece);
            }
            needed += piece.len();
        })?;
        if needed > buffer.as_ref().len() {
            return Err(WebSocketError::BufferTooSmall { needed });
        }
        let (reading, unsent) = (Reading::Response(upgrade), MAX_CONTROL..needed);
        Ok(Self { buffer, reading, filled: 0, unsent, masks })
    }

    pub fn is_upgrading(&self) -> bool {
        matches!(self.reading, Reading::Response(_))
    }

    /// What must be written before anything else is put or read.
    pub fn unsent(&self) -> &[u8] {
        self.buffer.as_ref().get(self.unsent.clone()).unwrap_or_default()
    }

    pub fn handle_sent(&mut self, len: usize) {
        self.unsent.start += len;
    }

    /// Frames as much of `bytes` as fits, and returns how much that was.
    pub fn put<E>(&mut self, bytes: &[u8]) -> Result<usize, WebSocketError<E>> {
        if matches!(self.reading, Reading::Closed) {
            return Err(WebSocketError::Closed);
        }
        let room = &mut self.buffer.as_mut()[MAX_CONTROL..];
        let bytes = &bytes[..bytes.len().min(room.len() - FrameHeader::MAX_LEN)];
        let len = frame(FrameType::Binary(false), bytes, self.masks.u32(..), room);
        self.unsent = MAX_CONTROL..MAX_CONTROL + len;
        Ok(bytes.len())
    }

    pub fn next(&mut self) -> Next<'_> {
        let end = match self.reading {
            Reading::Response(_) => self.filled + 1,
            Reading::Header { len } | Reading::Control { len, .. } => len,
            Reading::Payload { left } => {
                return Next::Payload(left.try_into().unwrap_or(usize::MAX));
            }
            Reading::Closed => return Next::End,
        };
        Next::Overhead(&mut self.buffer.as_mut()[self.filled..end])
    }

    pub fn handle_payload(&mut self, len: usize) {
        if let Reading::Payload { left } = &mut self.reading {
            *left -= len as u64;
            if *left == 0 {
                self.reading = HEADER;
            }
        }
    }

    /// Takes `len` more bytes of overhead, where 0 is the end of the stream.
    pub fn handle_overhead<E>(&mut self, len: usize) -> Result<(), WebSocketError<E>> {
        self.filled += len;
        let next = if len == 0 { Ok(Some(Reading::Closed)) } else { self.interpret() };
        if let Some(next) = next.inspect_err(|_| self.reading = Reading::Closed)? {
            (self.reading, self.filled) = (next, 0);
        }
        Ok(())
    }

    /// What to read next, if the overhead is complete.
    fn interpret<E>(&mut self) -> Result<Option<Reading>, WebSocketError<E>> {
        let overhead = &self.buffer.as_ref()[..self.filled];
        match &mut self.reading {
            Reading::Response(upgrade) if overhead.ends_with(b"\n") => {
                self.filled = 0;
                Ok(upgrade.handle_line(overhead)?.then_some(HEADER))
            }
            Reading::Response(_) => {
                // The lines that matter are short, so the end of a long one is overwritten.
                self.filled = self.filled.min(MAX_CONTROL - 1);
                Ok(None)
            }
            Reading::Header { len } => match FrameHeader::deserialize(overhead) {
                Ok((header, _)) => self.begin(&header).map(Some),
                Err(edge_ws::Error::Incomplete(more)) => {
                    *len = self.filled + more;
                    Ok(None)
                }
                Err(_) => Err(WebSocketError::Malformed),
            },
            &mut Reading::Control { kind, len } if len == self.filled => {
                Ok(Some(self.answer(kind, len)))
            }
            _ => Ok(None),
        }
    }

    /// Starts reading a frame. Message boundaries are ignored, since the payloads form one byte
    /// stream.
    fn begin<E>(&mut self, header: &FrameHeader) -> Result<Reading, WebSocketError<E>> {
        use FrameType::{Binary, Continue, Text};
        match (header.frame_type, header.payload_len) {
            _ if header.mask_key.is_some() => Err(WebSocketError::Malformed),
            (Text(_), _) => Err(WebSocketError::Malformed),
            (Binary(_) | Continue(_), 0) => Ok(HEADER),
            (Binary(_) | Continue(_), left) => Ok(Reading::Payload { left }),
            (_, len) if len > MAX_CONTROL as u64 => Err(WebSocketError::Malformed),
            (kind, 0) => Ok(self.answer(kind, 0)),
            (kind, len) => Ok(Reading::Control { kind, len: len as usize }),
        }
    }

    /// Answers a control frame. A pong repeats the ping's payload, and a close repeats the server's
    /// status code (sections 5.5.1, 5.5.3).
    fn answer(&mut self, kind: FrameType, len: usize) -> Reading {
        let (answer, len, next) = match kind {
            FrameType::Ping => (FrameType::Pong, len, HEADER),
            FrameType::Close => (FrameType::Close, len.min(2), Reading::Closed),
            _ => return HEADER,
        };
        let (overhead, room) = self.buffer.as_mut().split_at_mut(MAX_CONTROL);
        let len = frame(answer, &overhead[..len], self.masks.u32(..), room);
        self.unsent = MAX_CONTROL..MAX_CONTROL + len;
        next
    }
}

/// Writes a masked frame to `room`, which must hold it, and returns its length.
fn frame(frame_type: FrameType, payload: &[u8], mask: u32, room: &mut [u8]) -> usize {
    let header =
        FrameHeader { frame_type, payload_len: payload.len() as u64, mask_key: Some(mask) };
    let start = header.serialize(room).unwrap_or(0);
    let masked = &mut room[start..][..payload.len()];
    masked.copy_from_slice(payload);
    header.mask(masked, 0);
    start + payload.len()
}
