//! A message as JetStream holds it. `docs/cluster.md` gives the format.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::engine::{Content, Message, Now, ScheduleOption};

/// The most that an envelope and its header add to a topic, options and payload.
pub const OVERHEAD: usize = 192;
const FORMAT: u8 = 1;
/// Formats stay below this, so that text which something else has published is not taken for one.
const FORMAT_LIMIT: u8 = b' ';

/// Bytes after the last field are ignored, which leaves room for more.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Envelope<'a> {
    format: u8,
    /// The node that has already delivered it to its own subscribers, or 0.
    #[serde(with = "postcard::fixint::le")]
    pub node: u64,
    pub id: u64,
    pub failures: u32,
    /// When a schedule or a retry is due, by the wall clock.
    pub due_at: Option<u64>,
    /// Its expiry is by the wall clock too.
    #[serde(borrow)]
    pub content: Content<'a>,
}

/// Why a stored message cannot be decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreadable {
    /// A later version has written it, in this format.
    Newer(u8),
    /// Something else has published to the cluster's subjects.
    Foreign,
}

impl<'a> Envelope<'a> {
    /// For a message from this `node`'s outbox.
    pub fn new(message: &'a Message, node: u64, now: Now) -> Self {
        let mut content = message.content();
        content.expires_at = content.expires_at.map(|at| now.wall_at(at));
        let later = ScheduleOption::split(content.options).map(|(later, options)| {
            let expires_at = later.ttl.map(|ttl| later.due_at.max(now.wall).saturating_add(ttl));
            content = Content { options, expires_at, retain: later.retain, ..content };
            later.due_at
        });
        let node = if later.is_some() { 0 } else { node };
        Self { format: FORMAT, node, id: message.id, failures: 0, due_at: later, content }
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Self, Unreadable> {
        match bytes.first() {
            Some(&FORMAT) => postcard::from_bytes(bytes).map_err(|_| Unreadable::Foreign),
            Some(&format @ FORMAT..FORMAT_LIMIT) => Err(Unreadable::Newer(format)),
            _ => Err(Unreadable::Foreign),
        }
    }

    pub fn encode(&self) -> Bytes {
        let bytes = Vec::with_capacity(self.content.size() as usize + 32);
        postcard::to_extend(self, bytes).expect("a Vec takes any envelope").into()
    }

    /// The content, with its expiry by the steady clock.
    pub fn open(&self, now: Now) -> Content<'a> {
        let steady = |at: u64| now.steady.saturating_add(at).saturating_sub(now.wall);
        Content { expires_at: self.content.expires_at.map(steady), ..self.content }
    }

    /// How many milliseconds it has yet to wait, if any.
    pub fn wait(&self, now: Now) -> Option<u64> {
        self.due_at?.checked_sub(now.wall).filter(|&wait| wait > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_is_read_and_written() {
        let bytes = b"\x01\x07\0\0\0\0\0\0\0\x2a\x02\x01\x64\x01\x01\0\x05\x01\x09\x01t\0\x02hi";
        let envelope = Envelope::decode(bytes).unwrap();
        let Envelope { node, id, failures, due_at, content, .. } = envelope;
        assert_eq!((node, id, failures, due_at), (7, 42, 2, Some(100)));
        assert_eq!((content.retain, content.received_at, content.expires_at), (true, 5, Some(9)));
        assert_eq!((content.topic, content.payload), ("t", &b"hi"[..]));
        assert_eq!(envelope.encode(), &bytes[..]);
    }
}
