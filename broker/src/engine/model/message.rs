//! A message, stored once however many queues hold it.

use std::cell::Cell;
use std::rc::Rc;

use motemq_wire::Origin;
use motemq_wire::options::{ORIGIN, Options};
use serde::{Deserialize, Serialize, Serializer};
use smallvec::SmallVec;

use super::meter::{Charge, Meter};
use super::name::Topic;
use super::time::NEVER;

/// The options, then the payload. A reading fits inline, which saves an allocation.
type Body = SmallVec<[u8; INLINE_BYTES]>;
const INLINE_BYTES: usize = 80;

/// A message in memory.
#[derive(Debug)]
pub struct Message {
    /// Orders it in every queue and in the journal.
    pub seq: u64,
    /// The id that clients see. It is `seq`, unless the message was first scheduled or retained.
    pub id: u64,
    pub topic: Topic,
    pub qos: Qos,
    /// Whether its publisher asked to retain it.
    pub retain: bool,
    /// Whether it is a copy of a retained value, made for a new subscription.
    pub from_retained: bool,
    pub owner: Owner,
    /// By the wall clock.
    pub received_at: u64,
    /// By the steady clock. While the message is scheduled, this is its lifetime instead.
    pub expires_at: u64,
    /// When it was routed, by the steady clock. The disk keeps this only for a copy, and else it is 0.
    pub routed_at: u64,
    /// How many groups and sessions have yet to finish it. At 0 it needs no write.
    pub holders: Cell<u32>,
    /// Whether any of them has finished it.
    released: Cell<bool>,
    options_len: u32,
    size: u32,
    body: Body,
    /// The message that holds the body, if this one is a copy made by `with_seq`.
    source: Option<Rc<Message>>,
    charge: Charge,
}

/// What a message says, borrowed from a frame, a record or another message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content<'a> {
    pub qos: Qos,
    pub retain: bool,
    /// Left anonymous where nothing depends on the account, which saves the journal nine bytes.
    pub owner: Owner,
    pub received_at: u64,
    pub expires_at: Option<u64>,
    pub topic: &'a str,
    /// The options that subscribers receive, encoded as on the native wire.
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
    /// Only MQTT clients use this. Any other client gets such a message at least once.
    ExactlyOnce,
}

/// Names an account in records, by a digest of its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Owner(pub u64);

impl Owner {
    pub const ANONYMOUS: Self = Self(0);
}

impl Message {
    /// Roughly what a journal record adds, so that quotas come close to bytes on disk.
    pub const RECORD_OVERHEAD: usize = 40;
    /// The struct, its allocations' headers and a slot in a queue.
    pub const MEMORY_OVERHEAD: usize = 176;

    /// A message that no queue holds yet. `topic` is `content`'s, already shared.
    pub fn new(seq: u64, topic: Topic, content: &Content<'_>, meter: &Meter) -> Self {
        Self {
            seq,
            id: seq,
            topic,
            qos: content.qos,
            retain: content.retain,
            from_retained: false,
            owner: content.owner,
            received_at: content.received_at,
            expires_at: content.expires_at.unwrap_or(NEVER),
            routed_at: 0,
            holders: Cell::new(0),
            released: Cell::new(false),
            options_len: content.options.len() as u32,
            size: content.size(),
            body: content.body(),
            source: None,
            charge: meter.charge(content.cost()),
        }
    }

    /// As [`new`](Self::new), for content whose topic was checked before it was stored.
    pub fn from_content(seq: u64, content: &Content<'_>, meter: &Meter) -> Self {
        Self::new(seq, Topic::stored(content.topic), content, meter)
    }

    /// Notes the time of its routing, from which on it is shared.
    pub fn routed(self, routed_at: u64) -> Rc<Self> {
        Rc::new(Self { routed_at, ..self })
    }

    /// Turns a message that [`new`](Self::new) made into another such. It keeps the body's allocation
    /// if that has little to spare, since the budget counts only the length.
    #[inline(always)]
    pub fn overwrite(&mut self, seq: u64, topic: &Topic, content: &Content<'_>) {
        let (options_len, capacity) = (content.options.len(), self.body.capacity());
        let len = options_len + content.payload.len();
        if options_len == 0 && len == self.body.len() {
            self.body.copy_from_slice(content.payload);
        } else if len <= capacity && (!self.body.spilled() || capacity <= len + len / 8) {
            self.body.clear();
            self.body.extend_from_slice(content.options);
            self.body.extend_from_slice(content.payload);
        } else {
            self.body = content.body();
        }
        if !self.topic.is(topic) {
            self.topic = topic.clone();
        }
        (self.seq, self.id, self.qos, self.retain) = (seq, seq, content.qos, content.retain);
        (self.owner, self.received_at) = (content.owner, content.received_at);
        self.expires_at = content.expires_at.unwrap_or(NEVER);
        (self.holders, self.released) = Default::default();
        (self.options_len, self.size) = (options_len as u32, content.size());
        self.charge.set(self.cost());
    }

    /// Makes a copy with a new sequence number. The copy shares the body.
    pub fn with_seq(self: &Rc<Self>, seq: u64, meter: &Meter) -> Self {
        let Self { id, options_len, size, .. } = **self;
        let source = Some(self.source.as_ref().unwrap_or(self).clone());
        let empty = Content { options: &[], payload: &[], ..self.content() };
        Self { id, options_len, size, source, ..Self::new(seq, self.topic.clone(), &empty, meter) }
    }

    /// Makes a copy with other options and payload, for one delivery.
    pub fn with_body(&self, options: &[u8], payload: &[u8]) -> Self {
        let Self { id, from_retained, .. } = *self;
        let content = Content { options, payload, ..self.content() };
        Self {
            id,
            from_retained,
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

    /// The id that subscribers see. A message from another broker keeps the id that it had there.
    #[inline]
    pub fn shown_id(&self) -> u64 {
        match self.options() {
            options @ [ORIGIN, ..] => Origin::of(Options(options)).map_or(self.id, |it| it.id),
            _ => self.id,
        }
    }

    /// When it entered its queues, by the wall clock. For a schedule, that is when it came due.
    #[cfg(feature = "api")]
    pub fn queued_at(&self, now: super::Now) -> u64 {
        if self.routed_at == 0 {
            self.received_at
        } else {
            now.wall_at(self.routed_at.min(now.steady))
        }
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
        self.released.set(true);
        self.holders.replace(self.holders.get().saturating_sub(1)) == 1
    }

    pub fn is_partly_finished(&self) -> bool {
        self.released.get()
    }
}

impl Content<'_> {
    /// Whether it becomes its topic's retained value. An empty payload clears the value instead.
    #[inline]
    pub fn sets_retained(&self) -> bool {
        self.retain && !self.payload.is_empty()
    }

    /// What it counts against a quota.
    pub fn size(&self) -> u32 {
        (self.topic.len() + self.options.len() + self.payload.len() + Message::RECORD_OVERHEAD)
            as u32
    }

    /// The memory that it takes as a message.
    #[inline]
    pub fn cost(&self) -> usize {
        self.size() as usize + Message::MEMORY_OVERHEAD
    }

    fn body(&self) -> Body {
        match self.options {
            [] => SmallVec::from_slice(self.payload),
            options => SmallVec::from_vec([options, self.payload].concat()),
        }
    }
}

/// serde would write a slice byte by byte.
fn in_one_copy<S: Serializer>(bytes: &[u8], out: S) -> Result<S::Ok, S::Error> {
    out.serialize_bytes(bytes)
}
