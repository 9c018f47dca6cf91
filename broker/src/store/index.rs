//! Where each queue's messages lie in one segment. Reads build it as they go, so it is never stored.

use std::ops::Range;

use crate::engine::record::{QueueId, Stored, Target};

/// A message is found by its sequence number to within about this many bytes.
pub const BLOCK_BYTES: u64 = 16 * 1024;
/// A gap this small costs less to read through than to skip.
const SMALL_GAP: u64 = 512;
/// The fewest extents that are packed at a time.
const MIN_RECENT: usize = 128;

/// Covers a segment from its start up to [`end`](Self::end).
#[derive(Debug, Default)]
pub struct Index {
    end: u64,
    last_seq: u64,
    /// The sequence number and the offset of each block's first message.
    blocks: Vec<(u64, u64)>,
    /// Sorted by key.
    lists: Vec<List>,
    /// Each list's extents, as varints: the gap since the one before, and the length.
    packed: Vec<u8>,
    /// The extents that come after all the packed ones.
    recent: Vec<(Key, Range<u64>)>,
    /// The limit that the extents outgrew, if they did. Only the blocks are kept from then on.
    outgrew: Option<usize>,
}

/// A target's queues. Ranges sort before single queues, since a lookup has to try them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    /// The complement of how many more queues follow `first`.
    fewer: u64,
    first: QueueId,
}

#[derive(Clone, Copy, Debug)]
struct List {
    key: Key,
    /// Where it ends in `packed`.
    packed_end: usize,
    /// Where its last extent ends in the segment.
    end: u64,
}

impl Index {
    pub fn end(&self) -> u64 {
        self.end
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        self.blocks.capacity() * size_of::<(u64, u64)>()
            + self.lists.capacity() * size_of::<List>()
            + self.packed.capacity()
            + self.recent.capacity() * size_of::<(Key, Range<u64>)>()
    }

    /// Notes the next message, whose frame is at `place`. The extents are dropped if they take the
    /// index over `limit` bytes.
    pub fn note(&mut self, place: Range<u64>, message: &Stored<'_>, limit: usize) {
        if self.blocks.last().is_none_or(|&(_, offset)| place.start >= offset + BLOCK_BYTES) {
            self.blocks.push((message.seq, place.start));
        }
        (self.end, self.last_seq) = (place.end, message.seq);
        if self.outgrew.is_some() || self.extend_recent(&place, &message.targets) {
            return;
        }
        if self.recent.len() >= MIN_RECENT.max(self.lists.len() / 4) {
            self.pack();
        }
        self.recent.extend(message.targets.iter().map(|target| (Key::of(target), place.clone())));
        if self.bytes() > limit {
            (self.lists, self.packed, self.recent) = Default::default();
            self.outgrew = Some(limit);
        }
    }

    /// Notes that no more messages lie before `end`. A segment that `is_closed` ends there.
    pub fn note_end(&mut self, end: u64, is_closed: bool) {
        self.end = end;
        if is_closed {
            self.pack();
            self.recent = Vec::new();
            self.blocks.shrink_to_fit();
        }
    }

    /// Starts afresh if the extents were dropped, and `limit` gives them a much better chance.
    pub fn handle_limit(&mut self, limit: usize) {
        if self.outgrew.is_some_and(|outgrew| limit / 2 > outgrew) {
            *self = Self::default();
        }
    }

    /// The stretches, in order, that hold the messages from `first` on: those of `queue`, or all.
    pub fn find(&self, first: u64, queue: Option<QueueId>) -> Vec<Range<u64>> {
        let mut found = Vec::new();
        if self.blocks.is_empty() || first > self.last_seq {
            return found;
        }
        let block = self.blocks.partition_point(|&(seq, _)| seq <= first).saturating_sub(1);
        let from = self.blocks[block].1;
        let Some(queue) = queue.filter(|_| self.outgrew.is_none()) else {
            found.push(from..self.end);
            return found;
        };
        let ranges = self.lists.partition_point(|list| list.key.is_range());
        let single = self.lists.binary_search_by_key(&Key::one(queue), |list| list.key).ok();
        let lists = (0..ranges).filter(|&list| self.lists[list].key.has(queue)).chain(single);
        let recent = self.recent.iter().filter(|(key, _)| key.has(queue)).map(|it| it.1.clone());
        let extents = lists.flat_map(|list| self.unpack(list)).chain(recent);
        found.extend(extents.filter(|it| it.end > from).map(|it| it.start.max(from)..it.end));
        found.sort_unstable_by_key(|extent| extent.start);
        found.dedup_by(|next, extent| join(extent, next));
        found
    }

    /// Handles the usual message, which has the same targets as the one just before it.
    fn extend_recent(&mut self, place: &Range<u64>, targets: &[Target]) -> bool {
        let Some(from) = self.recent.len().checked_sub(targets.len()) else { return false };
        let mut pairs = self.recent[from..].iter_mut().zip(targets);
        pairs.all(|((key, extent), target)| *key == Key::of(target) && join(extent, place))
    }

    /// Moves the recent extents to the ends of their lists.
    fn pack(&mut self) {
        if self.recent.is_empty() {
            return;
        }
        self.recent.sort_unstable_by_key(|(key, extent)| (*key, extent.start));
        self.recent.dedup_by(|next, before| next.0 == before.0 && join(&mut before.1, &next.1));
        let (old_lists, old) = (std::mem::take(&mut self.lists), std::mem::take(&mut self.packed));
        let (mut old_lists, mut old_start) = (old_lists.into_iter().peekable(), 0);
        let mut recent = self.recent.drain(..).peekable();
        while let Some(key) =
            old_lists.peek().map(|it| it.key).into_iter().chain(recent.peek().map(|it| it.0)).min()
        {
            let mut end = 0;
            if let Some(list) = old_lists.next_if(|list| list.key == key) {
                self.packed.extend_from_slice(&old[old_start..list.packed_end]);
                (old_start, end) = (list.packed_end, list.end);
            }
            while let Some((_, extent)) = recent.next_if(|it| it.0 == key) {
                // An extent that was extended in part may overlap the next.
                let start = extent.start.max(end);
                let numbers = (start - end, extent.end - start);
                let mut buffer = [0; 20];
                let bytes = postcard::to_slice(&numbers, &mut buffer).expect("two varints fit");
                self.packed.extend_from_slice(bytes);
                end = extent.end;
            }
            self.lists.push(List { key, packed_end: self.packed.len(), end });
        }
        self.lists.shrink_to_fit();
        self.packed.shrink_to_fit();
    }

    fn unpack(&self, list: usize) -> impl Iterator<Item = Range<u64>> {
        let start = self.lists[..list].last().map_or(0, |before| before.packed_end);
        let (mut bytes, mut end) = (&self.packed[start..self.lists[list].packed_end], 0);
        std::iter::from_fn(move || {
            let ((gap, len), rest) = postcard::take_from_bytes::<(u64, u64)>(bytes).ok()?;
            (bytes, end) = (rest, end + gap + len);
            Some(end - len..end)
        })
    }
}

/// Extends `extent` over `next`, which does not start before it, if the gap is small.
fn join(extent: &mut Range<u64>, next: &Range<u64>) -> bool {
    let is_near = next.start <= extent.end + SMALL_GAP;
    if is_near {
        extent.end = extent.end.max(next.end);
    }
    is_near
}

impl Key {
    fn of(target: &Target) -> Self {
        Self { fewer: !(target.last - target.first), first: target.first }
    }

    fn one(queue: QueueId) -> Self {
        Self { fewer: !0, first: queue }
    }

    fn is_range(self) -> bool {
        self.fewer != !0
    }

    fn has(self, queue: QueueId) -> bool {
        queue.checked_sub(self.first).is_some_and(|above| above <= !self.fewer)
    }
}
