//! A queue's messages that were never delivered, oldest first.

use std::collections::VecDeque;
use std::rc::Rc;

use crate::engine::model::{Message, Qos};

/// A head in memory, then a tail that only the journal holds.
///
/// The tail costs no memory however long it is: it is every message for this queue between two
/// sequence numbers.
#[derive(Debug, Default)]
pub struct Backlog {
    head: VecDeque<(Rc<Message>, Qos)>,
    head_bytes: u64,
    tail: Option<Tail>,
}

/// The counts can be off after a crash or damage, so only `first` and `last` decide what is read.
#[derive(Clone, Copy, Debug)]
struct Tail {
    first: u64,
    last: u64,
    messages: u64,
    bytes: u64,
}

impl Backlog {
    /// A backlog that is all tail.
    pub fn stored(first: Option<u64>, last: u64, messages: u64, bytes: u64) -> Self {
        Self { tail: first.map(|first| Tail { first, last, messages, bytes }), ..Self::default() }
    }

    pub fn messages(&self) -> u64 {
        self.head.len() as u64 + self.tail.map_or(0, |tail| tail.messages)
    }

    pub fn bytes(&self) -> u64 {
        self.head_bytes + self.tail.map_or(0, |tail| tail.bytes)
    }

    /// The memory that the head keeps alive.
    pub fn head_cost(&self) -> usize {
        self.head_bytes as usize + self.head.len() * Message::MEMORY_OVERHEAD
    }

    /// The first and last sequence numbers of the whole backlog.
    pub fn span(&self) -> Option<(u64, u64)> {
        let head = self.head.front().zip(self.head.back()).map(|(a, b)| (a.0.seq, b.0.seq));
        match (head, self.tail_span()) {
            (Some((first, _)), Some((_, last))) => Some((first, last)),
            (head, tail) => head.or(tail),
        }
    }

    pub fn first_seq(&self) -> Option<u64> {
        self.span().map(|(first, _)| first)
    }

    pub fn tail_span(&self) -> Option<(u64, u64)> {
        self.tail.map(|tail| (tail.first, tail.last))
    }

    pub fn front(&self) -> Option<&(Rc<Message>, Qos)> {
        self.head.front()
    }

    #[cfg(feature = "api")]
    pub fn head_from(&self, seq: u64) -> impl Iterator<Item = &Rc<Message>> {
        let start = self.head.partition_point(|(message, _)| message.seq < seq);
        self.head.range(start..).map(|(message, _)| message)
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Rc<Message>> {
        let (message, _) = self.head.pop_front()?;
        self.head_bytes -= u64::from(message.size());
        Some(message)
    }

    /// Adds to the head. There must be no tail, unless the message comes from it.
    #[inline]
    pub fn push_head(&mut self, message: Rc<Message>, qos: Qos) {
        self.head_bytes += u64::from(message.size());
        self.head.push_back((message, qos));
    }

    pub fn push_tail(&mut self, seq: u64, size: u32) {
        let tail = self.tail.get_or_insert(Tail { first: seq, last: seq, messages: 0, bytes: 0 });
        tail.last = seq;
        tail.messages += 1;
        tail.bytes += u64::from(size);
    }

    /// Moves the tail's first message to the head.
    pub fn load(&mut self, message: Rc<Message>, qos: Qos) {
        if let Some(tail) = &mut self.tail {
            tail.messages = tail.messages.saturating_sub(1);
            tail.bytes = tail.bytes.saturating_sub(message.size().into());
        }
        self.skip_to(message.seq + 1);
        self.push_head(message, qos);
    }

    /// Notes that the tail holds nothing below `seq`.
    pub fn skip_to(&mut self, seq: u64) {
        self.tail = self.tail.filter(|tail| seq <= tail.last);
        if let Some(tail) = &mut self.tail {
            tail.first = tail.first.max(seq);
        }
    }

    /// Frees the head by making it part of the tail.
    pub fn unload(&mut self) {
        if let Some((first, last)) = self.span() {
            *self = Self::stored(Some(first), last, self.messages(), self.bytes());
        }
    }

    pub fn shrink(&mut self) {
        self.head.shrink_to(2 * self.head.len());
    }
}
