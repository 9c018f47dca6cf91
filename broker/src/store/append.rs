//! Writing to the end of the journal.

use std::io;

use super::disk::{self, Disk, File};
use super::layout::{FORMAT, FileName};
use super::{Segment, Store, frame, lost};
use crate::engine::record::{Record, Records};

/// What is not synced is also held in memory, up to about this much.
const MAX_UNSYNCED: usize = 1 << 20;

/// The last segment's file, and what follows its synced part.
///
/// After a failed sync the system may drop the pages and report the next sync as a success. So
/// after a failure the file is truncated to its synced length, and the rest is written again from
/// `unsynced`.
pub struct Tail<F> {
    pub file: F,
    unsynced: Vec<u8>,
    /// How much of `unsynced` is in the file; `None` after a failure.
    written: Option<usize>,
}

impl<F> Tail<F> {
    pub fn new(file: F) -> Self {
        Self { file, unsynced: Vec::new(), written: Some(0) }
    }

    pub fn unsynced(&self) -> &[u8] {
        &self.unsynced
    }
}

impl<D: Disk> Store<D> {
    /// Returns whether everything is synced now.
    pub(super) fn append(
        &mut self,
        records: &Records,
        first_seq: u64,
        sync: bool,
    ) -> io::Result<bool> {
        if self.active().len >= self.segment_size && self.tail.unsynced.is_empty() {
            // If there can be no new segment just now, the old one grows a little longer.
            let _ = self.roll(first_seq);
        }
        self.stage(records);
        let (len, unsynced) = (self.active().len, self.tail.unsynced.len());
        let sync = sync || unsynced >= MAX_UNSYNCED || len + unsynced as u64 >= self.segment_size;
        self.write_staged(sync).map(|()| sync)
    }

    /// Adds records to what the next write takes.
    pub(super) fn stage(&mut self, records: &Records) {
        let Segment { name, len, .. } = *self.active();
        let mut first = Records::default();
        if self.tail.unsynced.is_empty() && !records.is_empty() {
            first.push(&Record::Synced { offset: len });
            if len == 0 {
                let before = self.segments.iter().rev().skip(1).find(|segment| segment.len > 0);
                let before = before.map(|segment| (segment.name, segment.len));
                first.append(&lost::records(before.into_iter().chain(self.snapshot)));
            }
        }
        for record in first.iter().chain(records.iter()) {
            frame::put(name.salt, record, &mut self.tail.unsynced);
        }
    }

    /// Writes what is staged, in the reserve's space if need be.
    pub(super) fn write_staged(&mut self, sync: bool) -> io::Result<()> {
        match self.write_tail(sync) {
            Err(error) if disk::is_full(&error) && self.has_reserve => {
                self.release_reserve();
                self.write_tail(sync)
            }
            written => written,
        }
    }

    /// Syncs the last segment and begins another.
    pub(super) fn roll(&mut self, first_seq: u64) -> io::Result<FileName> {
        self.write_tail(true)?;
        self.last_number += 1;
        let (number, salt) = (self.last_number, self.salts.u32(..));
        let name = FileName { number, first_seq, salt, is_snapshot: false, format: FORMAT };
        // A failure may leave the file behind. It stays empty, so recovery ignores it.
        let file = self.disk.create(&name.to_string())?;
        self.disk.sync()?;
        self.tail = Tail::new(file);
        self.segments.push(Segment::new(name, 0));
        Ok(name)
    }

    pub(super) fn active(&self) -> &Segment {
        self.segments.last().expect("opening a store begins a segment")
    }

    fn write_tail(&mut self, sync: bool) -> io::Result<()> {
        let synced = self.active().len;
        let Tail { file, unsynced, written } = &mut self.tail;
        if unsynced.is_empty() {
            return Ok(());
        }
        let from = match written.take() {
            Some(from) => from,
            None => file.truncate(synced).map(|()| 0)?,
        };
        if let Err(error) = file.write(synced + from as u64, &unsynced[from..]) {
            // Keep the earlier writes: they succeeded, and with `interval` they were confirmed.
            *written = file.truncate(synced + from as u64).ok().map(|()| from);
            return Err(error);
        }
        if sync && let Err(error) = file.sync() {
            // Truncate now as well, so that a restarted broker does not replay from the page cache.
            let _ = file.truncate(synced);
            return Err(error);
        }
        *written = Some(if sync { 0 } else { unsynced.len() });
        if sync {
            let len = unsynced.len() as u64;
            unsynced.clear();
            unsynced.shrink_to(MAX_UNSYNCED / 4);
            self.segments.last_mut().into_iter().for_each(|segment| segment.len += len);
        }
        Ok(())
    }
}
