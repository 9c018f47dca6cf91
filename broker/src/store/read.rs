//! Reading messages back from the journal.

use std::io;
use std::ops::ControlFlow;

use super::Store;
use super::disk::Disk;
use super::frame::Scanner;
use super::index::BLOCK_BYTES;
use super::replay::Damage;
use crate::engine::Message;
use crate::engine::record::{QueueId, Read, ReadResult, Record, Records, Stored, Target};

/// A read ends early after skipping this many bytes, since confirms wait behind it.
const MAX_SKIPPED: usize = 4 << 20;

impl<D: Disk> Store<D> {
    pub(super) fn read(&mut self, read: &Read) -> io::Result<ReadResult> {
        match *read {
            Read::Backlog { queue, first, last, max_bytes } => {
                self.read_backlog(queue, first, last, max_bytes)
            }
            Read::Bodies { ref seqs, .. } => self.read_bodies(seqs),
        }
    }

    fn read_backlog(
        &mut self,
        queue: QueueId,
        first: u64,
        last: u64,
        max_bytes: usize,
    ) -> io::Result<ReadResult> {
        let mut found = ReadResult { records: Records::default(), next: last + 1 };
        let (mut taken, mut skipped) = (0, 0);
        self.scan(first, Some(queue), &mut |message, bytes| {
            if message.seq > last {
                return ControlFlow::Break(());
            }
            if Target::find(&message.targets, queue).is_some() {
                found.records.push_encoded(bytes);
                taken += bytes.len() + Message::MEMORY_OVERHEAD;
            } else {
                skipped += bytes.len();
            }
            if message.seq == last || taken >= max_bytes || skipped >= MAX_SKIPPED {
                found.next = message.seq + 1;
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        })?;
        Ok(found)
    }

    fn read_bodies(&mut self, mut seqs: &[u64]) -> io::Result<ReadResult> {
        let mut found =
            ReadResult { records: Records::default(), next: seqs.last().map_or(0, |seq| seq + 1) };
        while let Some(&first) = seqs.first() {
            let mut skipped = 0;
            let broke = self.scan(first, None, &mut |message, bytes| {
                skipped += bytes.len() as u64;
                while let Some(&seq) = seqs.first().filter(|&&seq| seq <= message.seq) {
                    if seq == message.seq {
                        found.records.push_encoded(bytes);
                    }
                    (seqs, skipped) = (&seqs[1..], 0);
                }
                // Stop if the next wanted message is far ahead, since seeking by the index is
                // faster.
                let done = seqs.is_empty() || skipped > 2 * BLOCK_BYTES;
                if done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })?;
            if !broke {
                break;
            }
        }
        Ok(found)
    }

    /// Calls `visit` with each message from `first` on, and returns whether `visit` stopped the
    /// scan. Given a `queue`, it may skip the messages of other queues.
    fn scan(
        &mut self,
        first: u64,
        queue: Option<QueueId>,
        visit: &mut Visit<'_>,
    ) -> io::Result<bool> {
        let start = self.segments.partition_point(|segment| segment.name.first_seq <= first);
        for index in start.saturating_sub(1)..self.segments.len() {
            if self.scan_segment(index, first, queue, visit)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Like `scan`, within one segment.
    pub(super) fn scan_segment(
        &mut self,
        index: usize,
        first: u64,
        queue: Option<QueueId>,
        visit: &mut Visit<'_>,
    ) -> io::Result<bool> {
        // A merge that a crash cut short leaves copies beyond the segment's span.
        let end = self.span(index).end;
        let is_active = index + 1 == self.segments.len();
        let segment = &mut self.segments[index];
        let opened;
        let (file, tail) = if is_active {
            (&self.tail.file, self.tail.unsynced())
        } else {
            opened = self.disk.open(&segment.name.to_string())?;
            (&opened, &[][..])
        };
        let mut scanner = Scanner::new(file, segment.name.salt, segment.len).followed_by(tail);
        let mut range = segment.index.find(0, first, queue);
        scanner.seek(range.start);
        let mut broke = false;
        while !broke {
            let Some((offset, bytes)) = scanner.next_record() else {
                if !is_active {
                    segment.index.note_end(segment.len);
                }
                break;
            };
            if offset >= range.end {
                range = segment.index.find(offset, first, queue);
                scanner.seek(range.start);
            } else if let Some(Record::Message(message)) = Record::decode(bytes) {
                segment.index.note(offset, &message);
                broke = (first..end).contains(&message.seq) && visit(&message, bytes).is_break();
            }
        }
        if let Some(damage) = Damage::of(segment.name, &scanner) {
            self.set_aside(damage);
        }
        Ok(broke)
    }
}

/// A callback that gets a message, both decoded and as stored.
pub(super) type Visit<'a> = dyn FnMut(&Stored<'_>, &[u8]) -> ControlFlow<()> + 'a;
