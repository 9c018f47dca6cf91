//! Typed payloads as JSON, for readers that do not have the publisher's type.
//!
//! A schema and its payload both come from a peer. `Shape` bounds the schema's size and depth, and
//! `Bounded` the output, which bounds the time too, since every value writes something.
#![allow(missing_docs, reason = "these are shared only with the broker")]

mod shape;
mod write;

use std::io::{self, Write};

pub use shape::{Node, Shape};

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

/// A typed payload as the JSON that the broker makes of it. `None` if it doesn't fit its schema.
pub fn payload_to_json(schema: &[u8], payload: &[u8]) -> Option<String> {
    let mut json = Vec::new();
    transcode(schema, payload, &mut json).ok()?;
    String::from_utf8(json).ok()
}

/// Whether [`payload_to_json`] will have JSON for a typed message, and if not, why.
pub fn check(schema: &[u8], payload: &[u8]) -> Result<(), TranscodeError> {
    transcode(schema, payload, io::sink())
}

fn transcode(schema: &[u8], payload: &[u8], out: impl Write) -> Result<(), TranscodeError> {
    let shape = Shape::parse(schema).ok_or(TranscodeError::Schema)?;
    let for_payload = JSON_PER_PAYLOAD_BYTE.saturating_mul(payload.len());
    let room = for_payload.saturating_add(JSON_PER_SCHEMA_BYTE * schema.len()).min(MAX_JSON);
    match write::write(&shape, payload, &mut Bounded { out, room }) {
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
