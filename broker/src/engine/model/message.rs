//! A message, stored once however many queues hold it.

use std::cell::Cell;
use std::rc::Rc;

use serde::{Deserialize, Serialize, Serializer};
use smallvec::SmallVec;

use super::grant::Owner;
use super::meter::{Charge, Meter};
use super::name::Topic;
use super::time::NEVER;

/// The options, then the payload. A reading fits inline, which saves an allocation.
pub type Body = SmallVec<[u8; INLINE_BYTES]>;
const INLINE_BYTES: usize = 80;

/// A message in memory.
#[derive(Debug)]
pub struct Message {
    /// Its place in every queue and in the journal.
    pub seq: u64,
    /// What clients know it by. That is `seq`, unless it was first scheduled or retained.
    pub id: u64,
    pub topic: Topic,
    pub qos: Qos,
    /// Whether its publisher asked to retain it.
    pub retain: bool,
    /// Whether it is a copy of a retained value, made for a new subscription.
    pub recalled: bool,
    pub owner: Owner,
    /// By the wall clock.
    pub received_at: u64,
    /// By the steady clock. While the message is scheduled, this is its lifetime instead.
    pub expires_at: u64,
    /// When it was routed, by the steady clock; 0 if it came from disk.
    pub routed_at: u64,
    /// How many groups and sessions have yet to finish it. At 0 it needs no write.
    pub holders: Cell<u32>,
    options_len: u32,
    size: u32,
    body: Body,
    /// The message that holds the body instead, if this one reissues it.
    source: Option<Rc<Message>>,
    charge: Charge,
}

/// What a message says, borrowed from a frame, a record or another message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content<'a> {
    pub qos: Qos,
    pub retain: bool,
    /// Anonymous also where nothing could depend on it, which saves the journal nine bytes.
    pub owner: Owner,
    pub received_at: u64,
    pub expires_at: Option<u64>,
    pub topic: &'a str,
    /// Carried options, encoded as on the native wire.
    #[serde(serialize_with = "in_one_copy")]
    pub options: &'a [u8],
    #[serde(serialize_with = "in_one_copy")]
    pub payload: &'a [u8],
}

/// Whether a message is confirmed and acked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(clippy::enum_variant_names, reason = "they are the names that everyone knows")]
pub enum Qos {
    AtMostOnce,
    AtLeastOnce,
    /// Only between resumable clients. To any other it is at least once.
    ExactlyOnce,
}

impl Message {
    /// Roughly what a journal record adds, so that quotas come close to bytes on disk.
    pub const RECORD_OVERHEAD: usize = 40;
    /// The struct, its allocations' headers and a slot in a queue.
    pub const MEMORY_OVERHEAD: usize = 176;

    /// A message that no queue holds yet. `topic` is `content`'s, already shared.
    pub fn new(seq: u64, topic: Topic, content: &Content<'_>, meter: &Meter) -> Self {
        Self::new_in(None, seq, topic, content, meter)
    }

    /// The same, in the `room` that [`take_body`](Self::take_body) gave.
    #[inline(always)]
    pub fn new_in(
        room: Option<Body>,
        seq: u64,
        topic: Topic,
        content: &Content<'_>,
        meter: &Meter,
    ) -> Self {
        let body = match (room, content.options) {
            (Some(room), options) => {
                let mut bytes = room.into_vec();
                bytes.clear();
                bytes.extend_from_slice(options);
                bytes.extend_from_slice(content.payload);
                SmallVec::from_vec(bytes)
            }
            (None, []) => SmallVec::from_slice(content.payload),
            (None, options) => SmallVec::from_vec([options, content.payload].concat()),
        };
        Self {
            seq,
            id: seq,
            topic,
            qos: content.qos,
            retain: content.retain,
            recalled: false,
            owner: content.owner,
            received_at: content.received_at,
            expires_at: content.expires_at.unwrap_or(NEVER),
            routed_at: 0,
            holders: Cell::new(0),
            options_len: content.options.len() as u32,
            size: content.size(),
            body,
            source: None,
            charge: meter.charge(content.size() as usize + Self::MEMORY_OVERHEAD),
        }
    }

    /// The same message at a new place in the order.
    pub fn reissued(self: &Rc<Self>, seq: u64, meter: &Meter) -> Self {
        let Self { id, options_len, size, .. } = **self;
        let source = Some(self.source.as_ref().unwrap_or(self).clone());
        let empty = Content { options: &[], payload: &[], ..self.content() };
        Self { id, options_len, size, source, ..Self::new(seq, self.topic.clone(), &empty, meter) }
    }

    /// The same message in other bytes, for one delivery.
    pub fn reworded(&self, options: &[u8], payload: &[u8]) -> Self {
        let Self { id, recalled, .. } = *self;
        let content = Content { options, payload, ..self.content() };
        Self {
            id,
            recalled,
            ..Self::new(self.seq, self.topic.clone(), &content, self.charge.meter())
        }
    }

    #[inline(always)]
    pub fn options(&self) -> &[u8] {
        &self.body()[..self.options_len as usize]
    }

    #[inline(always)]
    pub fn payload(&self) -> &[u8] {
        &self.body()[self.options_len as usize..]
    }

    /// Whether it keeps another message alive for its body.
    pub fn is_reissued(&self) -> bool {
        self.source.is_some()
    }

    /// Gives up its body's allocation, if that holds `len` bytes with little to spare, since only
    /// `len` is counted. The message must not be read afterwards.
    #[inline(always)]
    pub fn take_body(&mut self, len: usize) -> Option<Body> {
        let suits = len > INLINE_BYTES && (len..=len + len / 8).contains(&self.body.capacity());
        suits.then(|| std::mem::take(&mut self.body))
    }

    /// What it counts against a quota.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// The memory that it keeps alive.
    pub fn cost(&self) -> usize {
        self.size as usize + Self::MEMORY_OVERHEAD
    }

    pub fn content(&self) -> Content<'_> {
        Content {
            qos: self.qos,
            retain: self.retain,
            owner: self.owner,
            received_at: self.received_at,
            expires_at: (self.expires_at != NEVER).then_some(self.expires_at),
            topic: &self.topic,
            options: self.options(),
            payload: self.payload(),
        }
    }

    #[inline(always)]
    fn body(&self) -> &[u8] {
        self.source.as_ref().map_or(&self.body, |source| &source.body)
    }

    /// Notes that one holder has finished it, and returns whether that was the last.
    pub fn release(self: &Rc<Self>) -> bool {
        self.holders.replace(self.holders.get().saturating_sub(1)) == 1
    }
}

impl Content<'_> {
    /// What it counts against a quota.
    pub fn size(&self) -> u32 {
        (self.topic.len() + self.options.len() + self.payload.len() + Message::RECORD_OVERHEAD)
            as u32
    }
}

/// serde would write a slice byte by byte.
fn in_one_copy<S: Serializer>(bytes: &[u8], out: S) -> Result<S::Ok, S::Error> {
    out.serialize_bytes(bytes)
}
