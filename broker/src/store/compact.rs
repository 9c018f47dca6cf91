//! Compaction: reclaiming space from the segments before the snapshot.

use std::io;
use std::ops::{ControlFlow, Range};

use super::disk::Disk;
use super::frame::Writer;
use super::{Segment, Store};
use crate::engine::record::LiveSet;

impl<D: Disk> Store<D> {
    pub(super) fn list_old(&self) -> Vec<(u64, Range<u64>)> {
        (0..self.old_count())
            .map(|index| (self.segments[index].name.number, self.span(index)))
            .collect()
    }

    pub(super) fn remove_old(&mut self, number: u64) -> io::Result<()> {
        if let Some(index) = self.find_old(number) {
            self.disk.remove(&self.segments[index].name.to_string())?;
            self.segments.remove(index);
        }
        Ok(())
    }

    pub(super) fn compact(
        &mut self,
        number: u64,
        needs: &LiveSet,
        max_percent: u64,
    ) -> io::Result<()> {
        let Some(index) = self.find_old(number) else { return Ok(()) };
        let mut needed = 0;
        self.scan_segment(index, 0, None, &mut |message, bytes| {
            needed += if needs.includes(message) { bytes.len() as u64 } else { 0 };
            ControlFlow::Continue(())
        })?;
        if needed == 0 {
            return self.remove_old(number);
        }
        // Small leftovers are merged, or each stuck message would come to have a file of its own.
        let small = self.segment_size / 32;
        let format = self.segments[index].name.format;
        let has_room = |before: &Segment| before.len < small && before.name.format == format;
        let merge = needed < small && self.segments[..index].last().is_some_and(has_room);
        if !merge && needed * 100 > self.segments[index].len * max_percent {
            return Ok(());
        }
        let first = index - usize::from(merge);
        self.rewrite(first..index + 1, needs)?;
        if merge {
            // Sync the merged segment's name before the original is removed.
            self.disk.sync()?;
            self.remove_old(number)?;
        }
        Ok(())
    }

    /// Replaces the first of these segments with all its messages, and what is needed of the last.
    fn rewrite(&mut self, indexes: Range<usize>, needs: &LiveSet) -> io::Result<()> {
        let name = self.segments[indexes.start].name;
        let temporary = name.temporary();
        let filled = self.disk.create(&temporary).and_then(|file| {
            let mut writer = Writer::new(file, name.salt)?;
            for index in indexes.clone() {
                let mut written = Ok(());
                self.scan_segment(index, 0, None, &mut |message, bytes| {
                    if index + 1 < indexes.end || needs.includes(message) {
                        written = writer.put(bytes);
                    }
                    if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
                })?;
                written?;
            }
            writer.finish()
        });
        let len = self.install(&temporary, &name.to_string(), filled)?;
        let segment = &mut self.segments[indexes.start];
        (segment.len, segment.index) = (len, Default::default());
        Ok(())
    }

    fn find_old(&self, number: u64) -> Option<usize> {
        self.segments[..self.old_count()].binary_search_by_key(&number, |s| s.name.number).ok()
    }
}
