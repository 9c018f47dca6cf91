//! Reading a data folder without changing it.

use std::borrow::Borrow;
use std::fmt;
use std::io;
use std::ops::Range;

use super::damage::Damage;
use super::disk::{Disk, File};
use super::frame::Scanner;
use super::layout::{FileName, Layout};
use super::lost::Expected;
use super::unreadable::OnReadError;
use crate::engine::record::Record;

/// What a replay found wrong.
#[derive(Debug, Default)]
pub struct Findings {
    pub damage: Vec<Damage>,
    pub torn: Option<TornTail>,
    /// How much of the journal was replayed.
    pub journal_bytes: u64,
    /// How much of the last segment is known to have been synced.
    pub synced: u64,
    /// The segments from before the snapshot that are not there, with their sequence numbers.
    pub(super) absent: Vec<(Damage, Range<u64>)>,
}

impl Findings {
    /// Counts an absent segment as damage if the restored state needs anything in its span.
    pub fn find_needed(&mut self, is_needed: impl Fn(&Range<u64>) -> bool) {
        let needed = self.absent.drain(..).filter(|(_, seqs)| is_needed(seqs));
        self.damage.extend(needed.map(|(damage, _)| damage));
    }
}

/// The end of the journal, which a crash left unfinished.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TornTail {
    pub file: FileName,
    pub offset: u64,
    pub bytes: u64,
    /// Whether whole records follow the hole. Writes that landed out of order leave that, but so
    /// does damage to the last write.
    pub has_records: bool,
}

/// Passes on each record of the snapshot, and then of the journal since.
pub fn replay<D: Disk>(
    disk: &D,
    layout: &Layout,
    on_error: OnReadError,
    apply: &mut dyn FnMut(Record<'_>),
) -> io::Result<Findings> {
    let open = |name: FileName| {
        let file = disk.open(&name.to_string())?;
        file.size().map(|len| (file, len))
    };
    replay_files::<D::File, _>(layout, last_written(disk, layout)?, &open, on_error, apply)
}

/// The same, where `open` gives each file with its length, and `last` is the last one written.
pub fn replay_files<F: File, H: Borrow<F>>(
    layout: &Layout,
    last: Option<FileName>,
    open: &dyn Fn(FileName) -> io::Result<(H, u64)>,
    on_error: OnReadError,
    apply: &mut dyn FnMut(Record<'_>),
) -> io::Result<Findings> {
    // A segment before the snapshot was synced whole.
    let mut findings = Findings { synced: u64::MAX, ..Findings::default() };
    let (next_seq, mut expected) = (layout.next_seq(), Expected::default());
    let apply = &mut |record: Record<'_>| {
        expected.note(&record);
        apply(record);
    };
    if let Some(&name) = layout.snapshots.last() {
        let ((file, len), mut ended) = (open(name)?, false);
        let damage = read_file(file.borrow(), name, len, next_seq, on_error, &mut |record| {
            ended = record == Record::End;
            apply(record);
        })?;
        let cut_short = (!ended).then_some(Damage::lost(name, len, Some(len)));
        findings.damage.extend(damage.or(cut_short));
    }
    for &name in layout.segments.iter().filter(|name| name.number >= layout.replay_from()) {
        let (file, mut len) = open(name)?;
        // Each segment was synced before the next was written to, so only the last can be torn.
        if Some(name) == last {
            (findings.synced, findings.torn) = examine_tail(file.borrow(), name, len, on_error)?;
            len = findings.torn.as_ref().map_or(len, |torn| torn.offset);
        }
        findings.damage.extend(read_file(file.borrow(), name, len, next_seq, on_error, apply)?);
        findings.journal_bytes += len;
    }
    expected.compare::<F, H>(layout, open, on_error, &mut findings)?;
    Ok(findings)
}

/// Passes on each record in the first `len` bytes of a file.
///
/// One that names `next_seq` or above is damage: those numbers are yet to be given out.
pub fn read_file(
    file: &impl File,
    name: FileName,
    len: u64,
    next_seq: u64,
    on_error: OnReadError,
    apply: &mut dyn FnMut(Record<'_>),
) -> io::Result<Option<Damage>> {
    let mut scanner = Scanner::new(file, name, len, on_error);
    let mut unknown = Vec::new();
    while let Some((place, bytes)) = scanner.next_record()? {
        match Record::decode(bytes).filter(|record| record.highest_seq() < next_seq) {
            Some(record) => apply(record),
            None => unknown.push(place),
        }
    }
    scanner.damage.append(&mut unknown);
    Ok(Damage::of(&scanner))
}

/// The last segment that is not empty.
pub fn last_written(disk: &impl Disk, layout: &Layout) -> io::Result<Option<FileName>> {
    for &name in layout.segments.iter().rev() {
        if disk.open(&name.to_string())?.size()? > 0 {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

/// Finds the first hole that no later `Synced` record covers.
///
/// Records after such a hole must be cut too, even whole ones. No confirm depended on them, and
/// they may depend on what the hole held.
pub fn find_torn_tail(file: &impl File, name: FileName, len: u64) -> io::Result<Option<TornTail>> {
    Ok(examine_tail(file, name, len, OnReadError::Fail)?.1)
}

/// Returns the length that is known to have been synced, and the torn tail if there is one.
fn examine_tail(
    file: &impl File,
    name: FileName,
    len: u64,
    on_error: OnReadError,
) -> io::Result<(u64, Option<TornTail>)> {
    let mut scanner = Scanner::new(file, name, len, on_error);
    let (mut synced, mut last_record) = (0, 0);
    while let Some((place, bytes)) = scanner.next_record()? {
        last_record = place.start;
        if let Some(Record::Synced { offset }) = Record::decode(bytes) {
            synced = offset;
        }
    }
    let torn = scanner.damage.iter().find(|hole| hole.end > synced).map(|hole| {
        let offset = hole.start;
        TornTail { file: name, offset, bytes: len - offset, has_records: last_record > offset }
    });
    // What could not be read may show that the hole was synced.
    Ok((synced, torn.filter(|_| scanner.bad_blocks.is_empty())))
}

impl fmt::Display for TornTail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ends in an unfinished write of {} bytes", self.file, self.bytes)
    }
}
