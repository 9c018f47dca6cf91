//! Reading messages back from the journal.

use std::io;
use std::ops::{ControlFlow, Range};

use super::damage::{Damage, Kind};
use super::disk::{self, Disk, File};
use super::frame::Scanner;
use super::index::{BLOCK_BYTES, Index};
use super::{OnReadError, ReadError, Segment, Store};
use crate::engine::Message;
use crate::engine::record::{QueueId, Read, ReadResult, Record, Records, Stored, Target};

/// A read of a backlog ends early after this much work, since confirms wait behind it. Work is
/// counted in bytes read.
const MAX_WORK: u64 = 4 << 20;
/// The most work that skipping ahead in a file counts as.
const SEEK_WORK: u64 = 16 * 1024;

/// What one read may do.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    /// The memory that the indexes may take in all.
    pub index_bytes: usize,
    pub on_error: OnReadError,
}

/// A read under way.
struct Reading<F> {
    allowance: Allowance,
    /// The queue that it is for, if the messages of others may be skipped.
    queue: Option<QueueId>,
    /// Every wanted message below this has been passed on.
    next: u64,
    work_left: u64,
    /// The closed segment that it last opened, by its position.
    opened: Option<(usize, F)>,
}

/// A callback that gets a message, both decoded and as stored.
type Visit<'a> = dyn FnMut(&Stored<'_>, &[u8]) -> ControlFlow<()> + 'a;

impl<D: Disk> Store<D> {
    pub(super) fn read(&mut self, read: &Read, allowance: Allowance) -> io::Result<ReadResult> {
        self.reads += 1;
        let reading =
            Reading { allowance, queue: None, next: 0, work_left: u64::MAX, opened: None };
        match *read {
            Read::Backlog { queue, first, last, max_bytes } => {
                let reading =
                    Reading { queue: Some(queue), next: first, work_left: MAX_WORK, ..reading };
                self.read_backlog(reading, queue, last, max_bytes)
            }
            Read::Bodies { ref seqs, .. } => self.read_bodies(reading, seqs),
        }
    }

    /// Drops the indexes that were used longest ago, until the rest take at most `limit` bytes.
    pub(super) fn trim_indexes(&mut self, limit: usize) {
        let mut bytes = self.index_bytes();
        while bytes > limit
            && let Some(oldest) =
                self.segments.iter_mut().filter(|it| it.index.bytes() > 0).min_by_key(|it| it.used)
        {
            bytes -= std::mem::take(&mut oldest.index).bytes();
        }
    }

    pub(super) fn index_bytes(&self) -> usize {
        self.segments.iter().map(|segment| segment.index.bytes()).sum()
    }

    /// Opens a closed segment. Returns `None` if nothing is left of it, and reports any loss.
    pub(super) fn open_segment(
        &mut self,
        position: usize,
        on_error: OnReadError,
    ) -> io::Result<Option<D::File>> {
        let Segment { name, len, .. } = self.segments[position];
        if len == 0 {
            return Ok(None);
        }
        let opened = self.disk.open(&name.to_string()).and_then(|file| Ok((file.size()?, file)));
        let (damage, file) = match opened {
            Ok((size, file)) if size >= len => return Ok(Some(file)),
            Ok((size, file)) => (Damage::lost(name, len, Some(size)), Some(file)),
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.is_deleted(position) => {
                (Damage::lost(name, len, None), None)
            }
            Err(error) if on_error == OnReadError::Skip && !disk::is_exhausted(&error) => {
                (Damage { file: name, kind: Kind::Unreadable, offset: 0, bytes: len }, None)
            }
            Err(error) => return Err(ReadError::wrap(name, 0, error)),
        };
        self.segments[position] = Segment::new(name, damage.offset);
        self.set_aside(damage);
        Ok(file)
    }

    /// Whether a segment has left a folder that is still there, and was not moved or unmounted.
    fn is_deleted(&self, position: usize) -> bool {
        let [own, active] = [&self.segments[position], self.active()].map(|it| it.name.to_string());
        self.disk.list().is_ok_and(|names| names.contains(&active) && !names.contains(&own))
    }

    fn read_backlog(
        &mut self,
        mut reading: Reading<D::File>,
        queue: QueueId,
        last: u64,
        max_bytes: usize,
    ) -> io::Result<ReadResult> {
        let (first, mut records, mut taken) = (reading.next, Records::default(), 0);
        let scanned = self.scan(&mut reading, last, &mut |message, bytes| {
            if Target::find(&message.targets, queue).is_some() {
                records.push_encoded(bytes);
                taken += bytes.len() + Message::MEMORY_OVERHEAD;
            }
            if taken >= max_bytes { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        match scanned {
            // What came before an error is delivered, and the next read starts at the error.
            Err(error) if reading.next == first => Err(error),
            _ => Ok(ReadResult { records, next: reading.next }),
        }
    }

    fn read_bodies(
        &mut self,
        mut reading: Reading<D::File>,
        mut seqs: &[u64],
    ) -> io::Result<ReadResult> {
        let (mut records, last) = (Records::default(), seqs.last().copied().unwrap_or(0));
        while let Some(&first) = seqs.first() {
            let mut skipped = 0;
            reading.next = first;
            self.scan(&mut reading, last, &mut |message, bytes| {
                skipped += bytes.len() as u64;
                if seqs.binary_search(&message.seq).is_ok() {
                    records.push_encoded(bytes);
                    skipped = 0;
                }
                // Stop if the next wanted message is far ahead, since seeking by the index is
                // faster.
                if skipped > BLOCK_BYTES {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            })?;
            seqs = &seqs[seqs.partition_point(|&seq| seq < reading.next)..];
        }
        Ok(ReadResult { records, next: last + 1 })
    }

    /// Calls `visit` with the messages from `reading.next` to `last`, until it stops the scan or
    /// the work is used up. Unless it fails, it always moves `reading.next` on.
    fn scan(
        &mut self,
        reading: &mut Reading<D::File>,
        last: u64,
        visit: &mut Visit<'_>,
    ) -> io::Result<()> {
        let start = self.segments.partition_point(|it| it.name.first_seq <= reading.next);
        for position in start.saturating_sub(1)..self.segments.len() {
            let (span, limit) = (self.span(position), reading.allowance.index_bytes);
            if span.start > last {
                break;
            }
            let segment = &mut self.segments[position];
            segment.index.handle_limit(limit);
            segment.used = self.reads;
            let before = segment.index.bytes();
            let flow = self.scan_segment(position, reading, last, visit);
            if self.segments[position].index.bytes() > before {
                self.trim_indexes(limit);
            }
            if flow?.is_break() {
                return Ok(());
            }
            reading.next = reading.next.max(span.end.min(last + 1));
            if reading.work_left == 0 {
                return Ok(());
            }
        }
        reading.next = last + 1;
        Ok(())
    }

    /// Like `scan`, within one segment. It reads what the index points to, and then indexes on.
    fn scan_segment(
        &mut self,
        position: usize,
        reading: &mut Reading<D::File>,
        last: u64,
        visit: &mut Visit<'_>,
    ) -> io::Result<ControlFlow<()>> {
        let Allowance { index_bytes, on_error } = reading.allowance;
        let is_closed = position + 1 < self.segments.len();
        let Segment { index, len, .. } = &self.segments[position];
        let (mut stretches, len) = (index.find(reading.next, reading.queue), *len);
        if is_closed && stretches.is_empty() && index.end() >= len {
            return Ok(ControlFlow::Continue(()));
        }
        if is_closed && reading.opened.as_ref().is_none_or(|opened| opened.0 != position) {
            reading.opened = self.open_segment(position, on_error)?.map(|file| (position, file));
            if self.segments[position].len != len {
                stretches.clear();
            }
        }
        // A merge that a crash cut short leaves copies beyond the segment's span.
        let span_end = self.span(position).end;
        let Segment { name, len, index, bad_blocks, .. } = &mut self.segments[position];
        let mut scanner = match &reading.opened {
            _ if !is_closed => Scanner::new(&self.tail.file, *name, *len, on_error)
                .followed_by(self.tail.unsynced()),
            Some((_, file)) => Scanner::new(file, *name, *len, on_error),
            None => return Ok(ControlFlow::Continue(())),
        };
        scanner.bad_blocks = std::mem::take(bad_blocks);
        let (next, work_left, mut reached) = (&mut reading.next, &mut reading.work_left, 0);
        let mut pass = |place: Range<u64>, message: &Stored<'_>, bytes: &[u8]| {
            let work = (place.start - reached).min(SEEK_WORK) + (place.end - place.start);
            (*work_left, reached) = (work_left.saturating_sub(work), place.end);
            if !(*next..span_end).contains(&message.seq) {
                return ControlFlow::Continue(());
            }
            *next = message.seq.min(last) + 1;
            if message.seq <= last {
                visit(message, bytes)?;
            }
            if *next > last || *work_left == 0 {
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        };
        let flow = scan_and_index(&mut scanner, stretches, (index, index_bytes), &mut pass);
        if matches!(flow, Ok(ControlFlow::Continue(()))) {
            index.note_end(scanner.position(), is_closed);
        }
        let damage = Damage::of(&scanner);
        *bad_blocks = scanner.bad_blocks;
        if let Some(damage) = damage {
            if damage.kind == Kind::Unreadable {
                // It was this segment that kept failing. The next gets its own tries.
                reading.allowance.on_error = OnReadError::Fail;
            }
            self.set_aside(damage);
        }
        flow
    }
}

/// Passes on the messages in `stretches`, and then those beyond the index, which it adds to that.
fn scan_and_index<F: File>(
    scanner: &mut Scanner<'_, F>,
    stretches: Vec<Range<u64>>,
    (index, limit): (&mut Index, usize),
    pass: &mut impl FnMut(Range<u64>, &Stored<'_>, &[u8]) -> ControlFlow<()>,
) -> io::Result<ControlFlow<()>> {
    let indexed = index.end();
    for stretch in stretches.into_iter().chain(std::iter::once(indexed..u64::MAX)) {
        scanner.seek(stretch);
        while let Some((place, bytes)) = scanner.next_record()? {
            let Some(Record::Message(message)) = Record::decode(bytes) else { continue };
            if place.start >= indexed {
                index.note(place.clone(), &message, limit);
            }
            if pass(place, &message, bytes).is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
    }
    Ok(ControlFlow::Continue(()))
}
