//! The format of `mosquitto.db`, in its versions 5 and 6.
//!
//! After the header come chunks, each with a type and a length. They have no checksum, so damage
//! shows only where the fields disagree. A chunk starts with a C struct as it was in memory: 64-bit
//! fields have the machine's byte order, and the others are big-endian.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use motemq_wire::topic::{check_filter, check_topic};

use crate::engine::{Qos, Subscription};

const MAGIC: &[u8] = b"\x00\xB5\x00mosquitto db";
/// The magic, an unused checksum, and the version.
pub const HEADER_LEN: u64 = 23;
const CHUNK_HEADER_LEN: u64 = 8;
/// The most that a chunk's struct and its strings can take.
const MAX_FIELDS: u64 = 32 + 3 * 65_535;
const BLOCK: u64 = 64 * 1024;

/// Reads the file through one buffer, in either direction.
pub struct Reader {
    file: File,
    len: u64,
    buffer: Vec<u8>,
    buffer_start: u64,
    version: u32,
    is_big_endian: bool,
}

pub enum Chunk<'a> {
    Config { was_stopped: bool },
    Message(Message<'a>),
    Client { id: &'a str, user: Option<&'a str>, expires_at: i64, expiry_interval: u32 },
    ClientMessage { client: &'a str, entry: QueueEntry },
    Subscription { client: &'a str, filter: &'a str, subscription: Subscription },
    Retained { message: u64 },
}

/// A message, which clients' queues and retained values refer to by its id. Ids rise with time.
pub struct Message<'a> {
    pub id: u64,
    /// In seconds since 1970, or 0 for never.
    pub expires_at: i64,
    pub qos: Qos,
    pub retain: bool,
    pub topic: &'a str,
    /// Where these are in the file.
    pub payload: Range<u64>,
    pub properties: Range<u64>,
}

pub struct QueueEntry {
    pub message: u64,
    pub packet_id: u16,
    pub qos: Qos,
    pub retain: bool,
    pub stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Queued,
    /// It has been sent, and awaits its PUBACK or PUBREC.
    Sent,
    /// The client has it, and only the PUBCOMP is missing.
    Released,
    /// The client published it at QoS 2. Mosquitto routes it only when the PUBREL comes.
    Incoming,
}

impl Reader {
    pub fn new(file: File) -> io::Result<Self> {
        let len = file.metadata()?.len();
        Ok(Self {
            file,
            len,
            buffer: Vec::new(),
            buffer_start: 0,
            version: 6,
            is_big_endian: false,
        })
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// Returns the version, unless the header is damaged.
    pub fn read_header(&mut self) -> io::Result<Option<u32>> {
        let mut fields = Fields(self.bytes(0..HEADER_LEN + CHUNK_HEADER_LEN + 8)?);
        let version = fields.take(MAGIC.len()).filter(|it| *it == MAGIC).and_then(|_| {
            fields.u32()?;
            fields.u32()
        });
        // The first chunk starts with the last message id, which is small in the right byte order.
        let last_id = fields.take(8).and_then(|_| fields.array()).unwrap_or_default();
        self.is_big_endian = u64::from_be_bytes(last_id) < u64::from_le_bytes(last_id);
        self.version = version.unwrap_or(self.version);
        Ok(version)
    }

    /// As much of `range` as the file has.
    pub fn bytes(&mut self, range: Range<u64>) -> io::Result<&[u8]> {
        let (start, end) = (range.start.min(self.len), range.end.min(self.len));
        if start < self.buffer_start || end > self.buffer_start + self.buffer.len() as u64 {
            self.buffer_start = start / BLOCK * BLOCK;
            let len = (end.next_multiple_of(BLOCK).min(self.len) - self.buffer_start) as usize;
            self.buffer.resize(len, 0);
            self.file.read_exact_at(&mut self.buffer, self.buffer_start)?;
        }
        Ok(&self.buffer[(start - self.buffer_start) as usize..(end - self.buffer_start) as usize])
    }

    /// Where the chunk at `offset` ends, if its header is plausible and the file holds all of it.
    pub fn end_of_chunk(&mut self, offset: u64) -> io::Result<Option<u64>> {
        let end = self.chunk_header(offset)?.map(|(_, len)| offset + CHUNK_HEADER_LEN + len);
        Ok(end.filter(|&end| end <= self.len))
    }

    /// Whether a chunk may start at `offset`, or the file ends about there.
    pub fn is_boundary(&mut self, offset: u64) -> io::Result<bool> {
        Ok(offset + CHUNK_HEADER_LEN > self.len || self.chunk_header(offset)?.is_some())
    }

    /// The chunk at `offset`, if its fields agree with each other.
    pub fn chunk(&mut self, offset: u64) -> io::Result<Option<Chunk<'_>>> {
        let Some((kind, len)) = self.chunk_header(offset)? else { return Ok(None) };
        let body = offset + CHUNK_HEADER_LEN..offset + CHUNK_HEADER_LEN + len;
        let (version, is_big_endian) = (self.version, self.is_big_endian);
        let fields = Fields(self.bytes(body.start..body.start + len.min(MAX_FIELDS))?);
        Ok(decode(kind, fields, body, version, is_big_endian))
    }

    fn chunk_header(&mut self, offset: u64) -> io::Result<Option<(u32, u64)>> {
        let mut fields = Fields(self.bytes(offset..offset + CHUNK_HEADER_LEN)?);
        let header = fields.u32().zip(fields.u32().map(u64::from));
        Ok(header.filter(|(kind, _)| (1..=6).contains(kind)))
    }
}

fn decode(
    kind: u32,
    mut fields: Fields<'_>,
    body: Range<u64>,
    version: u32,
    is_big_endian: bool,
) -> Option<Chunk<'_>> {
    let (len, available) = (body.end - body.start, fields.0.len());
    let native = if is_big_endian { u64::from_be_bytes } else { u64::from_le_bytes };
    let chunk = match kind {
        1 => {
            let (_, [stopped, id_size]) = (fields.take(8)?, fields.array()?);
            fields.0 = &[];
            (id_size == 8 && len <= 16).then_some(Chunk::Config { was_stopped: stopped != 0 })?
        }
        2 => {
            let (id, expires_at) = (native(fields.array()?), native(fields.array()?) as i64);
            let (payload_len, _packet_id) = (fields.u32()?, fields.u16()?);
            let [client_len, user_len, topic_len, _port] = [(); 4].map(|()| fields.u16());
            let [qos, retain @ (0 | 1)] = fields.array()? else { return None };
            fields.take(usize::from(client_len?) + usize::from(user_len?))?;
            let topic = fields.text(topic_len?).filter(|topic| check_topic(topic).is_ok())?;
            let start = body.start + (available - fields.0.len()) as u64;
            let payload = start..start + u64::from(payload_len);
            let (properties, qos, retain) = (payload.end..body.end, qos_of(qos)?, retain == 1);
            let message = Message { id, expires_at, qos, retain, topic, payload, properties };
            return (message.payload.end <= body.end).then_some(Chunk::Message(message));
        }
        3 => {
            let (message, packet_id) = (native(fields.array()?), fields.u16()?);
            let (id_len, [qos, state, flags, direction]) = (fields.u16()?, fields.array()?);
            let stage = match (direction, state) {
                (0, ..=11) => Stage::Incoming,
                (1, 6 | 9) => Stage::Released,
                (1, 3 | 5) => Stage::Sent,
                (1, ..=11) if flags & 0x0F != 0 => Stage::Sent,
                (1, ..=11) => Stage::Queued,
                _ => return None,
            };
            let (client, qos, retain) = (fields.text(id_len)?, qos_of(qos)?, flags >> 4 != 0);
            // The rest is the subscription's id, which the subscription has too.
            let listed = fields.0.first().map_or(0, |&len| 1 + usize::from(len));
            fields.take(listed)?;
            Chunk::ClientMessage {
                client,
                entry: QueueEntry { message, packet_id, qos, retain, stage },
            }
        }
        4 => Chunk::Retained { message: native(fields.array()?) },
        5 => {
            let (id, id_len, filter_len) = (fields.u32()?, fields.u16()?, fields.u16()?);
            let [qos, options, _, _] = fields.array()?;
            let (client, filter) = (fields.text(id_len)?, fields.text(filter_len)?);
            let (no_local, retain_as_published) = (options & 4 != 0, options & 8 != 0);
            let subscription =
                Subscription { qos: qos_of(qos)?, no_local, retain_as_published, id };
            let is_valid = check_filter(filter).is_ok() && id < 1 << 28;
            is_valid.then_some(Chunk::Subscription { client, filter, subscription })?
        }
        _ => {
            let (expires_at, expiry_interval) = (native(fields.array()?) as i64, fields.u32()?);
            let (_packet_id, id_len) = (fields.u16()?, fields.u16()?);
            let (_port, user_len) =
                if version >= 6 { (fields.u16()?, fields.u16()?) } else { (0, 0) };
            // The struct has four bytes of padding, except on 32-bit x86.
            let padding = fields.0.len().checked_sub(usize::from(id_len) + usize::from(user_len));
            fields.take(padding.filter(|padding| [0, 4].contains(padding))?)?;
            let (id, user) = (fields.text(id_len)?, fields.text(user_len)?);
            Chunk::Client {
                id,
                user: (!user.is_empty()).then_some(user),
                expires_at,
                expiry_interval,
            }
        }
    };
    (fields.0.is_empty() && available as u64 == len).then_some(chunk)
}

fn qos_of(byte: u8) -> Option<Qos> {
    [Qos::AtMostOnce, Qos::AtLeastOnce, Qos::ExactlyOnce].get(usize::from(byte)).copied()
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    fn text(&mut self, len: u16) -> Option<&'a str> {
        str::from_utf8(self.take(len.into())?).ok().filter(|text| !text.contains('\0'))
    }
}
