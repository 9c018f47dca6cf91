//! A sparse index of one segment. Reads build it as they go, so it is never stored.

use crate::engine::record::{QueueId, Stored};

/// A block is about this many bytes.
pub const BLOCK_BYTES: u64 = 32 * 1024;

/// Blocks, end to end from the segment's start. The last is only partly known.
#[derive(Debug, Default)]
pub struct Index(Vec<Block>);

#[derive(Debug)]
struct Block {
    offset: u64,
    first_seq: u64,
    /// A Bloom filter of the queues that the block's messages reached. It lets a read for a short
    /// queue skip the blocks that hold only another queue's backlog.
    queues: u64,
}

impl Index {
    /// Notes a message. Reads start where `find` says, so no block is ever entered midway.
    pub fn note(&mut self, offset: u64, message: &Stored<'_>) {
        if self.0.last().is_none_or(|last| offset >= last.offset + BLOCK_BYTES) {
            self.0.push(Block { offset, first_seq: message.seq, queues: 0 });
        }
        if let Some(last) = self.0.last_mut().filter(|last| offset >= last.offset) {
            last.queues |= message.targets.iter().fold(0, |all, target| {
                all | if target.first == target.last { bits(target.first) } else { u64::MAX }
            });
        }
    }

    /// Notes that a read has reached the end of a segment that will not grow.
    pub fn note_end(&mut self, len: u64) {
        if self.0.last().is_some_and(|last| last.offset < len) {
            self.0.push(Block { offset: len, first_seq: u64::MAX, queues: 0 });
            self.0.shrink_to_fit();
        }
    }

    /// The next range of bytes, not before `offset`, that may hold messages from `first` on for
    /// `queue`.
    pub fn find(&self, offset: u64, first: u64, queue: Option<QueueId>) -> std::ops::Range<u64> {
        let Some((last, whole)) = self.0.split_last() else { return offset..u64::MAX };
        let by_seq = self.0.partition_point(|block| block.first_seq <= first).saturating_sub(1);
        let from = by_seq.max(self.0.partition_point(|block| block.offset < offset));
        let wanted = queue.map_or(0, bits);
        let mut blocks = whole.iter().skip(from);
        let start = blocks.find(|block| block.queues & wanted == wanted).unwrap_or(last).offset;
        start..blocks.find(|block| block.queues & wanted != wanted).map_or(u64::MAX, |b| b.offset)
    }
}

/// A queue's two bits in a block's Bloom filter.
fn bits(queue: QueueId) -> u64 {
    let hash = queue.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    1 << (hash >> 58) | 1 << (hash >> 52 & 63)
}
