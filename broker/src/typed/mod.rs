//! Typed payloads as JSON for subscribers that cannot read postcard, and JSON as typed payloads for
//! devices that cannot read JSON.
//!
//! A typed message carries its own schema as an option, so the two are stored, forwarded and
//! forgotten together.

mod from_json;

use std::rc::Rc;

pub use motemq_client::internals::json::{check, payload_to_json};
use motemq_wire::options::{CONTENT_TYPE, Options, PAYLOAD_FORMAT, PutOption, SCHEMA, STAMP};

use crate::engine::Message;
pub use from_json::payload_from_json;

/// The JSON of a message with these options. `None` if it is untyped, or cannot be transcoded.
pub fn to_json(options: &[u8], payload: &[u8]) -> Option<String> {
    payload_to_json(Options(options).get(SCHEMA)?.value, payload)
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

/// A copy of `message` in the layout of `schema`, if it is JSON or of another type, and fits.
pub fn as_schema(message: &Message, schema: &[u8]) -> Option<Message> {
    if Options(message.options()).get(SCHEMA).is_some_and(|own| own.value == schema) {
        return None;
    }
    let typed = to_json(message.options(), message.payload());
    let json = typed.as_ref().map_or(message.payload(), String::as_bytes);
    Some(with_payload(message, &[(SCHEMA, schema)], &payload_from_json(schema, json)?))
}

fn as_json(message: &Message) -> Option<Message> {
    let json = to_json(message.options(), message.payload())?;
    let format: [(_, &[u8]); 2] = [(CONTENT_TYPE, b"application/json"), (PAYLOAD_FORMAT, &[1])];
    Some(with_payload(message, &format, json.as_bytes()))
}

/// A copy of `message` with another payload, and with the options that give that one's `format`.
fn with_payload(message: &Message, format: &[(u8, &[u8])], payload: &[u8]) -> Message {
    let mut options = Vec::new();
    format.iter().for_each(|&(tag, value)| options.put_option(tag, value));
    for entry in Options(message.options()).iter().flatten() {
        if !matches!(entry.tag, SCHEMA | CONTENT_TYPE | PAYLOAD_FORMAT) {
            options.put_option(entry.tag, entry.value);
        }
    }
    message.with_body(&options, payload)
}
