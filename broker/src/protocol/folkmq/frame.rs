//! Socket.D frames, which FolkMQ speaks: `length flag [sid 00 0A event 00 0A meta 00 0A data]`.

use std::fmt::Display;
use std::io::Write;

use motemq_wire::Code;

use crate::engine::Refusal;

pub const CONNECT: u32 = 10;
pub const CONNACK: u32 = 11;
pub const PING: u32 = 20;
pub const PONG: u32 = 21;
pub const CLOSE: u32 = 30;
pub const ALARM: u32 = 31;
pub const PRESSURE: u32 = 32;
/// Wants no reply.
pub const MESSAGE: u32 = 40;
pub const REQUEST: u32 = 41;
/// A request that could take many replies. It has nothing to do with topics.
pub const STREAM: u32 = 42;
pub const REPLY: u32 = 48;
pub const REPLY_END: u32 = 49;

const HEADER_LEN: usize = 8;
const MAX_SID: usize = 64;
const MAX_EVENT: usize = 512;
pub const MAX_META: usize = 4096;
const END_OF_FIELD: &[u8] = b"\0\n";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Frame<'a> {
    pub flag: u32,
    /// Names a request. Its reply repeats it.
    pub sid: &'a str,
    pub event: &'a str,
    pub meta: Meta<'a>,
    pub data: &'a [u8],
}

/// `key=value&key=value`, with no escaping.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Meta<'a>(pub &'a str);

/// How frames are delimited in a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Plain,
    /// The Python client, over TCP, puts an extra copy of the length before each frame.
    Doubled,
}

impl Framing {
    /// Tells them apart by a stream's first eight bytes. A plain Connect has its flag second.
    pub fn detect(bytes: &[u8]) -> Option<Self> {
        let (length, second) = bytes.get(..HEADER_LEN)?.split_at(4);
        Some(if length == second { Self::Doubled } else { Self::Plain })
    }

    pub fn frame_len(self, bytes: &[u8]) -> Result<Option<usize>, Refusal> {
        let Some(length) = bytes.first_chunk() else { return Ok(None) };
        match u32::from_be_bytes(*length) as usize {
            ..HEADER_LEN => Err(malformed("its length is under 8")),
            len => Ok(Some(len.saturating_add(self.extra()))),
        }
    }

    /// Reads a whole frame, of the length that `frame_len` gave.
    pub fn decode(self, bytes: &[u8]) -> Result<Frame<'_>, Refusal> {
        let flag_on = bytes.get(self.extra() + 4..).and_then(<[u8]>::split_first_chunk);
        let (flag, mut rest) = flag_on.ok_or_else(|| malformed("it has no flag"))?;
        let flag = u32::from_be_bytes(*flag);
        if rest.is_empty() {
            return Ok(Frame { flag, ..Frame::default() });
        }
        let sid = take_field(&mut rest, "sid", MAX_SID)?;
        let event = take_field(&mut rest, "event", MAX_EVENT)?;
        let meta = Meta(take_field(&mut rest, "meta", MAX_META)?);
        Ok(Frame { flag, sid, event, meta, data: rest })
    }

    /// Appends a frame with no fields.
    pub fn put_bare(self, flag: u32, out: &mut Vec<u8>) {
        let start = self.begin(flag, out);
        self.finish(start, 0, out);
    }

    pub fn put(self, frame: &Frame<'_>, out: &mut Vec<u8>) {
        let meta = |meta: &mut MetaWriter<'_>| meta.out.extend_from_slice(frame.meta.0.as_bytes());
        self.put_head(frame.flag, &frame.sid, frame.event, meta, frame.data.len(), out);
        out.extend_from_slice(frame.data);
    }

    /// Appends all of a frame but its data.
    pub fn put_head(
        self,
        flag: u32,
        sid: &dyn Display,
        event: &str,
        meta: impl FnOnce(&mut MetaWriter<'_>),
        data_len: usize,
        out: &mut Vec<u8>,
    ) {
        let start = self.begin(flag, out);
        write!(out, "{sid}\0\n{event}\0\n").expect("a Vec takes any text");
        meta(&mut MetaWriter { start: out.len(), out });
        out.extend_from_slice(END_OF_FIELD);
        self.finish(start, data_len, out);
    }

    fn begin(self, flag: u32, out: &mut Vec<u8>) -> usize {
        let start = out.len();
        out.resize(start + self.extra() + 4, 0);
        out.extend_from_slice(&flag.to_be_bytes());
        start
    }

    fn finish(self, start: usize, data_len: usize, out: &mut [u8]) {
        let len = (out.len() - start - self.extra() + data_len) as u32;
        for copy in out[start..][..self.extra() + 4].chunks_mut(4) {
            copy.copy_from_slice(&len.to_be_bytes());
        }
    }

    fn extra(self) -> usize {
        if self == Self::Doubled { 4 } else { 0 }
    }
}

impl<'a> Meta<'a> {
    pub fn iter(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.0.split('&').filter_map(|pair| pair.split_once('='))
    }

    pub fn get(self, key: &str) -> Option<&'a str> {
        self.iter().find(|&(other, _)| other == key).map(|(_, value)| value)
    }

    /// Whether `text` can be a value. A pair is split at its first `=`, so a value may hold more.
    pub fn can_hold(text: &str) -> bool {
        !text.contains(['&', '\n', '\0'])
    }
}

/// Writes a frame's meta.
pub struct MetaWriter<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
}

impl MetaWriter<'_> {
    /// Adds a pair, unless it would not be read back as it is, or would not fit.
    pub fn put(&mut self, key: impl Display, value: impl Display) {
        let before = self.out.len();
        let separator = if before > self.start { "&" } else { "" };
        write!(self.out, "{separator}{key}").expect("a Vec takes any text");
        let key_has_equals = self.out[before..].contains(&b'=');
        write!(self.out, "={value}").expect("a Vec takes any text");
        let pair = &self.out[before + separator.len()..];
        if key_has_equals
            || pair.iter().any(|byte| b"&\n\0".contains(byte))
            || self.out.len() - self.start + END_OF_FIELD.len() > MAX_META
        {
            self.out.truncate(before);
        }
    }
}

fn take_field<'a>(bytes: &mut &'a [u8], name: &str, max: usize) -> Result<&'a str, Refusal> {
    let end = bytes.iter().take(max + END_OF_FIELD.len()).position(|&byte| byte == b'\n');
    let end =
        end.ok_or_else(|| malformed(format_args!("its {name} does not end within {max} bytes")))?;
    let field = &bytes[..end];
    *bytes = &bytes[end + 1..];
    let text = str::from_utf8(field.strip_suffix(b"\0").unwrap_or(field));
    text.map_err(|_| malformed(format_args!("its {name} is not UTF-8")))
}

fn malformed(why: impl Display) -> Refusal {
    Refusal::new(Code::MALFORMED, format_args!("bad FolkMQ frame: {why}"))
}
