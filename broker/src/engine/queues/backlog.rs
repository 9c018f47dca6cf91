//! A queue's messages that were never delivered, oldest first.

use std::collections::VecDeque;
use std::rc::Rc;

use super::tail::Tail;
use crate::engine::budget::Budget;
use crate::engine::context::Context;
use crate::engine::journal::record::Chunk;
use crate::engine::model::{Charge, Message, Qos};

type Slot = (Rc<Message>, Qos);

/// A head in memory, then a tail that only the journal holds.
#[derive(Debug)]
pub struct Backlog {
    head: VecDeque<Slot>,
    head_bytes: u64,
    /// Counts the head's slots. A message that many queues share is counted by itself, once.
    charge: Charge,
    tail: Tail,
}

impl Backlog {
    pub fn new(budget: &Budget) -> Self {
        let charge = budget.traffic().charge(0);
        Self { head: VecDeque::new(), head_bytes: 0, charge, tail: Tail::new(budget) }
    }

    /// Makes a backlog that is all tail, and begins at `first`.
    pub fn stored(first: u64, chunks: impl IntoIterator<Item = Chunk>, budget: &Budget) -> Self {
        let mut backlog = Self::new(budget);
        chunks.into_iter().for_each(|chunk| backlog.tail.push_chunk(first, chunk, budget));
        backlog
    }

    pub fn messages(&self) -> u64 {
        self.head.len() as u64 + self.tail.messages()
    }

    #[inline]
    pub fn bytes(&self) -> u64 {
        self.head_bytes + self.tail.bytes()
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

    #[inline]
    pub fn tail_span(&self) -> Option<(u64, u64)> {
        self.tail.span()
    }

    pub fn front(&self) -> Option<&Slot> {
        self.head.front()
    }

    /// The oldest messages, if the head is empty.
    pub fn front_chunk(&self) -> Option<Chunk> {
        self.tail.chunks().front().copied().filter(|_| self.head.is_empty())
    }

    /// The whole backlog, as it is stored.
    pub fn chunks(&self, cx: &Context) -> Vec<Chunk> {
        self.as_tail(cx).chunks().iter().copied().collect()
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

    /// Removes the [`front_chunk`](Self::front_chunk).
    pub fn pop_chunk(&mut self) {
        self.tail.pop_chunk();
    }

    /// Adds to the head. There must be no tail, unless the message comes from it.
    #[inline]
    pub fn push_head(&mut self, message: Rc<Message>, qos: Qos) {
        self.head_bytes += u64::from(message.size());
        self.charge.push(&mut self.head, (message, qos));
    }

    #[inline]
    pub fn push_tail(&mut self, seq: u64, size: u32, expires_at: u64, cx: &Context) {
        self.tail.push(seq, size, expires_at, cx.now.steady, &cx.budget);
    }

    /// Moves a message to the head, if it is in the tail. Returns how many before it are missing.
    pub fn load(&mut self, message: Rc<Message>, qos: Qos) -> u64 {
        if self.tail_span().is_none_or(|(first, last)| !(first..=last).contains(&message.seq)) {
            return 0;
        }
        let missing = self.tail.pop(message.seq, message.size());
        self.push_head(message, qos);
        missing
    }

    /// Notes that the tail holds nothing below `seq`. Returns how many messages are missing there.
    pub fn skip_to(&mut self, seq: u64) -> u64 {
        self.tail.skip_to(seq)
    }

    /// Frees the head by making it part of the tail.
    pub fn unload(&mut self, cx: &Context) {
        if !self.head.is_empty() {
            self.tail = self.as_tail(cx);
        }
        (self.head, self.head_bytes) = (VecDeque::new(), 0);
        self.charge.set(0);
    }

    pub fn shrink(&mut self) {
        self.charge.shrink(&mut self.head);
        self.tail.shrink();
    }

    fn as_tail(&self, cx: &Context) -> Tail {
        let (mut all, first) = (Tail::new(&cx.budget), self.first_seq().unwrap_or(0));
        for (message, _) in &self.head {
            all.push(message.seq, message.size(), message.expires_at, cx.now.steady, &cx.budget);
        }
        self.tail.chunks().iter().for_each(|&chunk| all.push_chunk(first, chunk, &cx.budget));
        all
    }
}
