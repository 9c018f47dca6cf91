//! The broker's frames, as JSON.

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use motemq_wire::options::{self, Options};
use motemq_wire::{BrokerFrame, Deliver, Welcome};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::engine::taken_at;

pub fn write(frame: &BrokerFrame<'_>, out: &mut Vec<u8>) {
    let mut json = serde_json::Serializer::new(out);
    let written = json.serialize_map(None).and_then(|mut map| {
        fields(frame, &mut map)?;
        SerializeMap::end(map)
    });
    written.expect("a Vec takes any JSON whose keys are strings");
}

macro_rules! put {
    ($map:ident, $($key:literal: $value:expr),+) => {{
        $($map.serialize_entry($key, &$value)?;)+
    }};
}

/// Ids are strings, since JavaScript's numbers stop being exact at 2^53.
fn fields<M: SerializeMap>(frame: &BrokerFrame<'_>, map: &mut M) -> Result<(), M::Error> {
    match *frame {
        BrokerFrame::Welcome(Welcome {
            max_message,
            keep_alive_s,
            session_present,
            time_ms,
            ..
        }) => {
            put!(map, "type": "welcome", "max_message": max_message, "keep_alive_s": keep_alive_s);
            put!(map, "session_present": session_present, "time_ms": time_ms);
        }
        BrokerFrame::Close { code, reason } => {
            put!(map, "type": "close", "code": code.name(), "reason": reason)
        }
        BrokerFrame::Confirm { number, id, matched } => {
            put!(map, "type": "confirm", "number": number, "id": format_args!("{id}"), "matched": matched);
        }
        BrokerFrame::Done { number } => put!(map, "type": "done", "number": number),
        BrokerFrame::Refuse { number, code, reason } => {
            put!(map, "type": "refuse", "number": number, "code": code.name(), "reason": reason);
        }
        BrokerFrame::Deliver(deliver) => deliver_fields(&deliver, map)?,
        BrokerFrame::Pong => put!(map, "type": "pong"),
        _ => put!(map, "type": "padding"),
    }
    Ok(())
}

fn deliver_fields<M: SerializeMap>(deliver: &Deliver<'_>, map: &mut M) -> Result<(), M::Error> {
    let Deliver { tag, subscription, id, attempt, retained, topic, options, payload } = *deliver;
    put!(map, "type": "deliver", "topic": topic);
    match str::from_utf8(payload) {
        Ok(text) => put!(map, "payload": text),
        Err(_) => {
            put!(map, "payload_base64": format_args!("{}", Base64Display::new(payload, &BASE64_STANDARD)))
        }
    }
    put!(map, "id": format_args!("{id}"), "tag": tag, "subscription": subscription);
    put!(map, "attempt": attempt, "retained": retained);
    if let Some(Ok(time)) = options.get(options::RECEIVED_AT).map(options::Entry::number) {
        put!(map, "received_at_ms": time);
    }
    if let Some(time) = taken_at(options.0) {
        put!(map, "taken_at_ms": time);
    }
    if let Some(Ok(content_type)) = options.get(options::CONTENT_TYPE).map(options::Entry::text) {
        put!(map, "content_type": content_type);
    }
    if let Some(response_topic) = options.response_topic() {
        put!(map, "response_topic": response_topic);
    }
    if let Some(correlation) = options.get(options::CORRELATION) {
        let text = Base64Display::new(correlation.value, &BASE64_STANDARD);
        put!(map, "correlation_base64": format_args!("{text}"));
    }
    if options.get(options::HEADER).is_some() {
        put!(map, "headers": Headers(options));
    }
    Ok(())
}

struct Headers<'a>(Options<'a>);

impl Serialize for Headers<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let headers = self.0.iter().flatten().filter(|entry| entry.tag == options::HEADER);
        out.collect_map(headers.filter_map(|entry| entry.header().ok()))
    }
}
