//! The part of a backlog that only the journal holds.

use std::collections::VecDeque;

use crate::engine::budget::{Budget, Share};
use crate::engine::journal::record::Chunk;
use crate::engine::model::{Charge, NEVER};

/// The expiry of a chunk whose record gave none. Its messages must be read to learn theirs.
pub const UNKNOWN_EXPIRY: u64 = NEVER - 1;
const MAX_CHUNKS: usize = 32;
/// A tail may have this many chunks even when memory is short.
const ASSURED_CHUNKS: usize = 4;
/// A chunk takes at least this many bytes before the next one begins.
const MIN_CHUNK: u64 = 4096;

/// Every message for one queue between two sequence numbers. It takes at most a kilobyte of memory,
/// however long it is.
///
/// The messages are counted in chunks. So a queue can drop its oldest without reading them, and a
/// read that finds too few knows how many are missing.
#[derive(Debug)]
pub struct Tail {
    first: u64,
    /// Oldest first.
    chunks: VecDeque<Chunk>,
    messages: u64,
    bytes: u64,
    charge: Charge,
}

impl Tail {
    pub fn new(budget: &Budget) -> Self {
        let charge = budget.state().charge(0);
        Self { first: 0, chunks: VecDeque::new(), messages: 0, bytes: 0, charge }
    }

    pub fn messages(&self) -> u64 {
        self.messages
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The first and last sequence numbers.
    #[inline]
    pub fn span(&self) -> Option<(u64, u64)> {
        self.chunks.back().map(|chunk| (self.first, chunk.last))
    }

    pub fn chunks(&self) -> &VecDeque<Chunk> {
        &self.chunks
    }

    #[inline]
    pub fn push(&mut self, seq: u64, size: u32, expires_at: u64, now: u64, budget: &Budget) {
        let new = Chunk { last: seq, messages: 1, bytes: size.into(), expires_at };
        // A chunk is well under the sixteenth by which a full queue may exceed its quota.
        let full = MIN_CHUNK.max(self.bytes / 24);
        match self.chunks.back_mut() {
            Some(last) if last.bytes < full && !outlives(expires_at, last.expires_at, now) => {
                last.absorb(new);
                (self.messages, self.bytes) = (self.messages + 1, self.bytes + new.bytes);
            }
            _ => self.push_chunk(seq, new, budget),
        }
    }

    /// Adds a chunk, whose messages lie from `first` on.
    pub fn push_chunk(&mut self, first: u64, chunk: Chunk, budget: &Budget) {
        let len = self.chunks.len();
        if len == 0 {
            self.first = first;
        } else if len >= MAX_CHUNKS || (len >= ASSURED_CHUNKS && budget.is_over(Share::Queues, 0)) {
            self.merge_smallest();
        }
        self.messages += chunk.messages;
        self.bytes += chunk.bytes;
        self.chunks.push_back(chunk);
        self.charge.set(self.chunks.capacity() * size_of::<Chunk>());
    }

    pub fn pop_chunk(&mut self) -> Option<Chunk> {
        let chunk = self.chunks.pop_front()?;
        self.first = chunk.last + 1;
        self.messages -= chunk.messages;
        self.bytes -= chunk.bytes;
        Some(chunk)
    }

    /// Takes out the first message. Returns how many messages before it are missing.
    pub fn pop(&mut self, seq: u64, size: u32) -> u64 {
        let missing = self.skip_to(seq);
        if let Some(chunk) = self.chunks.front_mut() {
            let (messages, bytes) = (chunk.messages.min(1), chunk.bytes.min(size.into()));
            (chunk.messages, chunk.bytes) = (chunk.messages - messages, chunk.bytes - bytes);
            (self.messages, self.bytes) = (self.messages - messages, self.bytes - bytes);
        }
        missing + self.skip_to(seq + 1)
    }

    /// Notes that the journal has nothing more below `seq`. Returns how many messages it should have had.
    pub fn skip_to(&mut self, seq: u64) -> u64 {
        let mut missing = 0;
        while self.chunks.front().is_some_and(|chunk| chunk.last < seq) {
            missing += self.pop_chunk().map_or(0, |chunk| chunk.messages);
        }
        self.first = self.first.max(seq);
        missing
    }

    pub fn shrink(&mut self) {
        self.chunks.shrink_to(self.chunks.len().next_power_of_two().min(2 * self.chunks.len()));
        self.charge.set(self.chunks.capacity() * size_of::<Chunk>());
    }

    fn merge_smallest(&mut self) {
        let pair = |&index: &usize| self.chunks[index - 1].bytes + self.chunks[index].bytes;
        if let Some(index) = (1..self.chunks.len()).min_by_key(pair)
            && let Some(later) = self.chunks.remove(index)
        {
            self.chunks[index - 1].absorb(later);
        }
    }
}

/// Whether a message would keep a chunk from expiring for much longer: about a second, or a
/// sixteenth of the message's lifetime.
#[inline]
fn outlives(message: u64, chunk: u64, now: u64) -> bool {
    message > chunk && (message ^ chunk) >> (message.saturating_sub(now) / 16).max(1024).ilog2() > 0
}
