//! Compaction: reclaiming space from the segments before the snapshot.
//!
//! It leaves evidence of what it does, so that a start can tell that from a loss. See `lost.rs`.

use std::io;
use std::ops::Range;

use super::damage::Damage;
use super::disk::{self, Disk};
use super::frame::{Scanner, Writer};
use super::{OnReadError, ReadError, Segment, Store};
use crate::engine::record::{LiveSet, Record, Stored};

/// After a segment has failed to be read this often, its failures no longer fail the job. The
/// scheduler would otherwise go through the whole journal again and again for it.
const MAX_FAILURES: u32 = 30;

impl<D: Disk> Store<D> {
    pub(super) fn list_old(&self) -> Vec<(u64, Range<u64>)> {
        (0..self.old_count())
            .map(|index| (self.segments[index].name.number, self.span(index)))
            .collect()
    }

    /// Removes segments in whose spans nothing is needed. `numbers` is in order.
    pub(super) fn remove_old(&mut self, numbers: &[u64]) -> io::Result<()> {
        let indexes: Vec<_> = numbers.iter().filter_map(|&number| self.find_old(number)).collect();
        // No backlog can come to reach across the oldest segments, so they need no mark. On a full
        // disk one may, since the queues' progress may not be stored.
        let is_oldest = |&(n, &index): &(usize, &usize)| n == index && self.has_reserve;
        let oldest = indexes.iter().enumerate().take_while(is_oldest).count();
        self.mark_removed(&indexes[oldest..])?;
        indexes.iter().enumerate().try_for_each(|(removed, index)| self.remove(index - removed))
    }

    pub(super) fn compact(
        &mut self,
        number: u64,
        needs: &LiveSet,
        max_percent: u64,
    ) -> io::Result<()> {
        let Some(index) = self.find_old(number) else { return Ok(()) };
        if self.is_unreadable(self.segments[index].name) {
            return Ok(());
        }
        match self.compact_segment(index, needs, max_percent) {
            Err(error) if ReadError::is_cause_of(&error) => {
                let failures = &mut self.segments[index].failed_compactions;
                *failures = failures.saturating_add(1);
                if *failures > MAX_FAILURES { Ok(()) } else { Err(error) }
            }
            result => result,
        }
    }

    fn compact_segment(
        &mut self,
        index: usize,
        needs: &LiveSet,
        max_percent: u64,
    ) -> io::Result<()> {
        let mut needed = 0;
        self.for_each_message(index, &mut |message, bytes| {
            needed += if needs.includes(message) { bytes.len() as u64 } else { 0 };
            Ok(())
        })?;
        self.segments[index].failed_compactions = 0;
        if needed > 0 {
            // Small leftovers are merged, or each stuck message would come to have its own file.
            let (small, format) = (self.segment_size / 32, self.segments[index].name.format);
            let has_room = |before: &Segment| {
                before.len < small
                    && before.name.format == format
                    && before.failed_compactions == 0
                    && !self.is_unreadable(before.name)
            };
            let merge = needed < small && self.segments[..index].last().is_some_and(has_room);
            if !merge && needed * 100 > self.segments[index].len * max_percent {
                return Ok(());
            }
            self.rewrite(index - usize::from(merge)..index + 1, needs)?;
            if !merge {
                return Ok(());
            }
            // Sync the merged segment's name before the original is removed.
            self.disk.sync()?;
        }
        self.mark_removed(&[index])?;
        self.remove(index)
    }

    /// Replaces the first of these segments with all its messages, and what is needed of the last.
    fn rewrite(&mut self, indexes: Range<usize>, needs: &LiveSet) -> io::Result<()> {
        let name = self.segments[indexes.start].name;
        let temporary = name.temporary();
        let filled = self.disk.create(&temporary).and_then(|file| {
            let mut writer = Writer::new(file, name.salt)?;
            for index in indexes.clone() {
                self.for_each_message(index, &mut |message, bytes| {
                    let is_kept = index + 1 < indexes.end || needs.includes(message);
                    if is_kept { writer.put(bytes) } else { Ok(()) }
                })?;
            }
            writer.finish()
        });
        let len = self.install(&temporary, &name.to_string(), filled)?;
        self.segments[indexes.start] = Segment::new(name, len);
        Ok(())
    }

    fn for_each_message(
        &mut self,
        index: usize,
        visit: &mut dyn FnMut(&Stored<'_>, &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let Some(file) = self.open_segment(index, OnReadError::Fail)? else { return Ok(()) };
        // A merge that a crash cut short leaves copies beyond the segment's span.
        let (Segment { name, len, .. }, end) = (&self.segments[index], self.span(index).end);
        let mut scanner = Scanner::new(&file, *name, *len, OnReadError::Fail);
        while let Some((_, bytes)) = scanner.next_record()? {
            match Record::decode(bytes) {
                Some(Record::Message(message)) if message.seq < end => visit(&message, bytes)?,
                _ => {}
            }
        }
        Damage::of(&scanner).into_iter().for_each(|damage| self.set_aside(damage));
        Ok(())
    }

    /// Stores that these segments are about to be removed.
    fn mark_removed(&mut self, indexes: &[usize]) -> io::Result<()> {
        if indexes.is_empty() {
            return Ok(());
        }
        let marked = indexes.iter().try_for_each(|&index| {
            let name = self.segments[index].name;
            self.removed.insert(name);
            self.disk.create(&name.removed()).map(drop)
        });
        match marked.and_then(|()| self.disk.sync()) {
            // If even a name finds no room, removing the segments is what makes some.
            Err(error) if disk::is_full(&error) => Ok(()),
            marked => marked,
        }
    }

    fn remove(&mut self, index: usize) -> io::Result<()> {
        self.retire(self.segments[index].name)?;
        self.segments.remove(index);
        Ok(())
    }

    fn find_old(&self, number: u64) -> Option<usize> {
        self.segments[..self.old_count()].binary_search_by_key(&number, |s| s.name.number).ok()
    }
}
