//! The offline buffer's records, which lie end to end with the oldest first.
//!
//! ```text
//! | state | topic id and retain flag | length of the body, 2 | time, 6 | prefix | rest |
//! ```
//!
//! A reading's prefix is its options, and its rest is its payload. A topic's are its name and its
//! schema. A topic is stored once, for as long as a reading has its id. So a reading keeps the schema
//! that it was taken with, whatever later firmware announces.

use crate::sans_io::Buffer;

const HEAD_LEN: usize = 10;
const RETAIN: u8 = 0x80;
/// The ids are the bits of a `u32`.
const MAX_TOPICS: u8 = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Topic,
    Waiting,
    /// In the core's outbox, at this place in the latest batch.
    Sent(u8),
}

#[derive(Clone, Copy)]
pub struct Head {
    pub state: State,
    pub topic_id: u8,
    pub retain: bool,
    pub time_ms: u64,
}

/// A record's head, and where it lies.
#[derive(Clone, Copy)]
pub struct Record {
    pub head: Head,
    at: usize,
    pub end: usize,
}

impl Record {
    pub fn len(self) -> usize {
        self.end - self.at
    }
}

pub struct Records<B> {
    pub memory: B,
    start: usize,
    pub end: usize,
}

impl<B: Buffer> Records<B> {
    /// The records between `start` and `end` in `memory`.
    pub fn new(memory: B, start: usize, end: usize) -> Self {
        Self { memory, start, end }
    }

    /// The bytes that a record with this body takes.
    pub fn size(prefix: &[u8], rest: &[u8]) -> usize {
        HEAD_LEN + 2 + prefix.len() + rest.len()
    }

    pub fn free(&self) -> usize {
        self.memory.as_ref().len() - self.end
    }

    /// The first record at or after the offset `from` that is `wanted`.
    pub fn find(&self, from: usize, wanted: impl Fn(&Record) -> bool) -> Option<Record> {
        self.from(from).find(wanted)
    }

    pub fn iter(&self) -> impl Iterator<Item = Record> {
        self.from(0)
    }

    /// A record's prefix and rest.
    pub fn body(&self, record: Record) -> (&[u8], &[u8]) {
        let body = self.memory.as_ref().get(record.at + HEAD_LEN..record.end);
        let parts = body.and_then(<[u8]>::split_first_chunk);
        let split = |(len, body): (&[u8; 2], _)| {
            <[u8]>::split_at_checked(body, u16::from_le_bytes(*len).into())
        };
        parts.and_then(split).unwrap_or_default()
    }

    pub fn topic(&self, id: u8) -> Option<Record> {
        self.find(0, |it| it.head.state == State::Topic && it.head.topic_id == id)
    }

    pub fn unused_topic_id(&self) -> Option<u8> {
        (0..MAX_TOPICS).find(|&id| self.topic(id).is_none())
    }

    /// Appends a record. It must fit, and its body must be under 64 KiB.
    pub fn push(&mut self, head: Head, prefix: &[u8], rest: &[u8]) {
        let record = Record { head, at: self.end, end: self.end + Self::size(prefix, rest) };
        let prefix_len = (prefix.len() as u16).to_le_bytes();
        let body = prefix_len.iter().chain(prefix).chain(rest);
        let room = self.memory.as_mut().iter_mut().skip(record.at + HEAD_LEN);
        room.zip(body).for_each(|(place, byte)| *place = *byte);
        self.end = record.end;
        self.set_head(record, head);
    }

    pub fn set_head(&mut self, record: Record, head: Head) {
        let state = match head.state {
            State::Topic => 0,
            State::Waiting => 1,
            State::Sent(index) => 2 + index,
        };
        let topic = head.topic_id | if head.retain { RETAIN } else { 0 };
        let [low, high] = ((record.len() - HEAD_LEN) as u16).to_le_bytes();
        let bytes = [state, topic, low, high].into_iter().chain(head.time_ms.to_le_bytes());
        let room = self.memory.as_mut().iter_mut().skip(record.at).take(HEAD_LEN);
        room.zip(bytes).for_each(|(place, byte)| *place = byte);
    }

    /// Removes a reading, and its topic if no other reading has that.
    pub fn remove(&mut self, reading: Record) {
        self.cut(reading);
        let id = reading.head.topic_id;
        if self.iter().filter(|it| it.head.topic_id == id).nth(1).is_none() {
            self.topic(id).into_iter().for_each(|topic| self.cut(topic));
        }
    }

    fn cut(&mut self, record: Record) {
        motemq_wire::shift(self.memory.as_mut(), record.end..self.end, record.at);
        self.end -= record.len();
    }

    fn from(&self, from: usize) -> impl Iterator<Item = Record> {
        core::iter::successors(self.at(from.max(self.start)), |last| self.at(last.end))
    }

    fn at(&self, at: usize) -> Option<Record> {
        let bytes = self.memory.as_ref().get(at..self.end)?;
        let [state, topic, low, high, a, b, c, d, e, f] = *bytes.first_chunk::<HEAD_LEN>()?;
        let head = Head {
            state: match state {
                0 => State::Topic,
                1 => State::Waiting,
                _ => State::Sent(state - 2),
            },
            topic_id: topic % MAX_TOPICS,
            retain: topic & RETAIN != 0,
            time_ms: u64::from_le_bytes([a, b, c, d, e, f, 0, 0]),
        };
        Some(Record { head, at, end: at + HEAD_LEN + usize::from(u16::from_le_bytes([low, high])) })
    }
}
