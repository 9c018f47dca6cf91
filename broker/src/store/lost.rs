//! Noticing that a file was deleted or cut short, by what other files say of it.
//!
//! A segment begins by naming the one before it and the snapshot, and a snapshot names every
//! segment. Compaction is told from a loss in three ways: a segment that it rewrote ends in `End`,
//! it marks a removal first, or it removes the oldest segment when no queue reaches into that.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use super::damage::Damage;
use super::disk::File;
use super::frame;
use super::layout::{FileName, Layout};
use super::replay::Findings;
use super::unreadable::{BadBlocks, OnReadError};
use crate::engine::record::{Record, Records};

/// A record for each file and its length.
pub fn records(files: impl Iterator<Item = (FileName, u64)>) -> Records {
    let mut records = Records::default();
    files.for_each(|(name, len)| records.push(&Record::File { name: &name.to_string(), len }));
    records
}

/// The files that the replayed records name, with their lengths.
#[derive(Default)]
pub struct Expected(BTreeMap<FileName, u64>);

impl Expected {
    pub fn note(&mut self, record: &Record<'_>) {
        if let Record::File { name, len } = *record {
            self.0.extend(FileName::parse(name).map(|name| (name, len)));
        }
    }

    /// Adds to `findings` whatever the folder lacks. `open` gives a file with its length.
    pub fn compare<F: File, H: Borrow<F>>(
        &self,
        layout: &Layout,
        open: &dyn Fn(FileName) -> io::Result<(H, u64)>,
        on_error: OnReadError,
        findings: &mut Findings,
    ) -> io::Result<()> {
        let files = self.0.iter().map(|(&name, &len)| (name, len));
        let lost_snapshot =
            files.clone().rfind(|(name, _)| name.is_snapshot && name.number > layout.replay_from());
        findings.damage.extend(lost_snapshot.map(|(name, len)| Damage::lost(name, len, None)));
        let replay_from = lost_snapshot.map_or(layout.replay_from(), |(name, _)| name.number);
        for (name, len) in files.filter(|(name, _)| !name.is_snapshot) {
            if layout.segments.binary_search(&name).is_ok() {
                let (file, size) = open(name)?;
                let torn = findings.torn.as_ref().filter(|torn| torn.file == name);
                let left = torn.map_or(size, |torn| torn.offset);
                if left < len && !was_rewritten(file.borrow(), name, left, on_error)? {
                    findings.damage.push(Damage::lost(name, len, Some(left)));
                }
            } else if name.number >= replay_from {
                findings.damage.push(Damage::lost(name, len, None));
            } else if lost_snapshot.is_none() && layout.removed.binary_search(&name).is_err() {
                findings.absent.push((Damage::lost(name, len, None), self.span(layout, name)));
            }
        }
        Ok(())
    }

    /// The sequence numbers that belonged to a segment.
    fn span(&self, layout: &Layout, name: FileName) -> Range<u64> {
        let later = self.0.keys().chain(layout.files()).filter(|it| it.number > name.number);
        name.first_seq..later.map(|it| it.first_seq).min().unwrap_or(u64::MAX).max(name.first_seq)
    }
}

fn was_rewritten(
    file: &impl File,
    name: FileName,
    len: u64,
    on_error: OnReadError,
) -> io::Result<bool> {
    let end = frame::end(name.salt);
    let Some(offset) = len.checked_sub(end.len() as u64) else { return Ok(false) };
    let mut found = vec![0; end.len()];
    BadBlocks::default().read((file, name), offset, &mut found, on_error)?;
    Ok(found == end)
}
