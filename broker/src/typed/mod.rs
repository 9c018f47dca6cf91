//! Typed payloads as JSON, for subscribers that cannot read postcard.
//!
//! A typed message carries its own schema as an option, so the two are stored, forwarded and
//! forgotten together. Both come from a peer: [`shape`] bounds the schema's size and depth, and
//! [`Bounded`] the output, which bounds the time too, since every value writes something.

mod json;
mod shape;

use std::io::{self, Write};
use std::rc::Rc;

use motemq_wire::options::{CONTENT_TYPE, Options, PAYLOAD_FORMAT, PutOption, SCHEMA, STAMP};

use crate::engine::Message;
use shape::Shape;

/// The most JSON that one message becomes.
pub const MAX_JSON: usize = 1 << 20;
/// How much JSON a byte of payload may become: a field's name and its value.
const JSON_PER_PAYLOAD_BYTE: usize = 64;
/// How much a byte of schema may add, for members that take no payload.
const JSON_PER_SCHEMA_BYTE: usize = 4;

/// Why a typed payload stays bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TranscodeError {
    #[error("its schema is damaged, too long, too deep or of a later version")]
    Schema,
    #[error("its payload does not fit its schema; look for a serde attribute that changes a field")]
    Payload,
    #[error("its JSON would be too long; send less at a time")]
    TooLong,
}

/// The JSON of a message with these options. `None` if it is untyped, or cannot be transcoded.
pub fn to_json(options: &[u8], payload: &[u8]) -> Option<String> {
    payload_to_json(Options(options).get(SCHEMA)?.value, payload)
}

/// A typed payload as the JSON that the broker makes of it. `None` if it doesn't fit its schema.
pub fn payload_to_json(schema: &[u8], payload: &[u8]) -> Option<String> {
    let mut json = Vec::new();
    transcode(schema, payload, &mut json).ok()?;
    String::from_utf8(json).ok()
}

/// Whether [`to_json`] will have JSON for a typed message, and if not, why.
pub fn check(schema: &[u8], payload: &[u8]) -> Result<(), TranscodeError> {
    transcode(schema, payload, io::sink())
}

/// Replaces a typed message with a copy whose payload is JSON, unless it is stamped for another
/// broker.
#[inline]
pub fn translate(message: &mut Rc<Message>) {
    if message.options().first().is_some_and(|&tag| tag != STAMP)
        && let Some(as_json) = as_json(message)
    {
        *message = Rc::new(as_json);
    }
}

fn as_json(message: &Message) -> Option<Message> {
    let json = to_json(message.options(), message.payload())?;
    let mut options = Vec::new();
    options.put_option(CONTENT_TYPE, b"application/json");
    options.put_option(PAYLOAD_FORMAT, &[1]);
    for entry in Options(message.options()).iter().flatten() {
        if !matches!(entry.tag, SCHEMA | CONTENT_TYPE | PAYLOAD_FORMAT) {
            options.put_option(entry.tag, entry.value);
        }
    }
    Some(message.with_body(&options, json.as_bytes()))
}

fn transcode(schema: &[u8], payload: &[u8], out: impl Write) -> Result<(), TranscodeError> {
    let shape = Shape::parse(schema).ok_or(TranscodeError::Schema)?;
    let for_payload = JSON_PER_PAYLOAD_BYTE.saturating_mul(payload.len());
    let room = for_payload.saturating_add(JSON_PER_SCHEMA_BYTE * schema.len()).min(MAX_JSON);
    match json::write(&shape, payload, &mut Bounded { out, room }) {
        Ok([]) => Ok(()),
        Err(error) if error.is_io() => Err(TranscodeError::TooLong),
        _ => Err(TranscodeError::Payload),
    }
}

/// A writer that fails once `room` is used up.
struct Bounded<W> {
    out: W,
    room: usize,
}

impl<W: Write> Write for Bounded<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.room = self.room.checked_sub(bytes.len()).ok_or(io::ErrorKind::QuotaExceeded)?;
        self.out.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
