//! Recovery: from whatever a crash left, to a store that can be written.

use std::collections::BTreeSet;
use std::io;

use super::append::Tail;
use super::disk::{self, Disk, File};
use super::layout::{FORMAT, FileName, Layout, RESERVE};
use super::replay::{self, Findings};
use super::{OnReadError, ReadError, Segment, Store, frame};
use crate::engine::record::Record;

/// A store that has just been recovered.
pub struct Opened<D: Disk> {
    pub store: Store<D>,
    /// New sequence numbers come after this.
    pub last_seq: u64,
    pub findings: Findings,
}

/// Why a data folder cannot be used. Damage is never the reason.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("it has format {0}, and this build reads up to {FORMAT}; run a newer MoteMQ on it")]
    NewerFormat(u32),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl<D: Disk> Store<D> {
    /// Passes every stored record to `apply`, cuts a torn tail, and begins a new segment, with
    /// sequence numbers from `floor` or above.
    pub fn open(
        disk: D,
        segment_size: u64,
        floor: u64,
        seed: u64,
        on_error: OnReadError,
        apply: &mut dyn FnMut(Record<'_>),
    ) -> Result<Opened<D>, OpenError> {
        let layout = Layout::read(&disk)?;
        let findings = replay::replay(&disk, &layout, on_error, apply)?;
        layout.temporary.iter().try_for_each(|name| disk.remove(name))?;

        let mut salts = fastrand::Rng::with_seed(seed);
        let name = FileName {
            number: layout.files().map(|file| file.number).max().unwrap_or(0) + 1,
            first_seq: layout.next_seq().max(floor),
            salt: salts.u32(..),
            is_snapshot: false,
            format: FORMAT,
        };
        let file = match disk.create(&name.to_string()) {
            Err(error) if disk::is_full(&error) => {
                disk.remove(RESERVE).and_then(|()| disk.create(&name.to_string()))
            }
            created => created,
        }?;
        disk.sync()?;
        let mut store = Self {
            disk,
            segment_size,
            salts,
            last_number: name.number,
            segments: Vec::new(),
            tail: Tail::new(file),
            snapshot: None,
            next_snapshot: None,
            removed: layout.removed.iter().copied().collect(),
            has_reserve: false,
            damaged: BTreeSet::new(),
            unreported: Vec::new(),
            reads: 0,
        };
        store.repair(&layout, &findings, on_error)?;
        store.segments.push(Segment::new(name, 0));
        if store.reserve().is_err() {
            store.release_reserve();
        }
        Ok(Opened { store, last_seq: name.first_seq - 1, findings })
    }

    /// Cuts a torn tail and removes leftover files, so that the folder holds exactly what was
    /// replayed. It also lists the segments and the snapshot.
    fn repair(
        &mut self,
        layout: &Layout,
        findings: &Findings,
        on_error: OnReadError,
    ) -> io::Result<()> {
        findings.damage.iter().for_each(|damage| self.set_aside(damage.clone()));
        self.unreported.clear();
        let must_fail =
            |error: &io::Error| on_error == OnReadError::Fail && ReadError::is_cause_of(error);
        if let Some(last) = replay::last_written(&self.disk, layout)? {
            let file = self.disk.create(&last.to_string())?;
            if let Some(torn) = &findings.torn {
                // A copy may help a person recover the records, but the start must not fail for lack
                // of room for it.
                if torn.has_records
                    && let Err(error) = self.copy_aside(last)
                    && must_fail(&error)
                {
                    return Err(error);
                }
                file.truncate(torn.offset)?;
            }
            // After a killed process, replayed records may be in the page cache only. If their sync
            // failed, the next sync covers them only if they are written again.
            match frame::rewrite_in_place(&file, last, findings.synced..file.size()?) {
                // A file system that copies on write needs room even for that.
                Err(error) if disk::is_full(&error) => {}
                Err(error) if ReadError::is_cause_of(&error) && !must_fail(&error) => {}
                written => written?,
            }
            file.sync()?;
        }
        for &name in &layout.segments {
            match self.disk.open(&name.to_string())?.size()? {
                0 => self.disk.remove(&name.to_string())?,
                len => self.segments.push(Segment::new(name, len)),
            }
        }
        // Sync the removals. A segment that was empty only in the page cache must not reappear,
        // with contents, before a later segment.
        if self.segments.len() < layout.segments.len() {
            self.disk.sync()?;
        }
        if let Some((&name, stale)) = layout.snapshots.split_last() {
            self.snapshot = Some((name, self.disk.open(&name.to_string())?.size()?));
            stale.iter().try_for_each(|&name| self.retire(name))?;
        }
        Ok(())
    }
}
