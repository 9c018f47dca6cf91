//! The data folder: a journal in segments, and a snapshot of the state that points into it.
//!
//! The segments also hold the backlogs. [`Store`] runs one [`Job`] at a time, on the disk thread.
//! It has no clock, and the scheduler decides what it does. `docs/storage.md` has the format.

mod append;
pub mod backup;
mod compact;
mod damage;
pub mod disk;
pub mod frame;
mod index;
pub mod layout;
mod lost;
mod open;
mod read;
pub mod replay;
mod snapshot;
mod unreadable;
pub mod wear;

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;

pub use damage::Damage;
pub use layout::{FORMAT, FileName, Layout, SEQS_RESERVED};
pub use open::{OpenError, Opened};
pub use read::Allowance;
pub use unreadable::{OnReadError, ReadError};

use crate::engine::record::{LiveSet, Read, ReadResult, Records};
use disk::{Disk, File};

/// An open data folder.
pub struct Store<D: Disk> {
    disk: D,
    /// A segment is closed once it has this many bytes.
    segment_size: u64,
    salts: fastrand::Rng,
    last_number: u64,
    /// In order. The last is being appended to.
    segments: Vec<Segment>,
    tail: append::Tail<D::File>,
    /// The latest complete snapshot, and its length.
    snapshot: Option<(FileName, u64)>,
    next_snapshot: Option<(FileName, frame::Writer<D::File>)>,
    /// The segments that are marked as removed.
    removed: BTreeSet<FileName>,
    /// False from when the disk fills until there is room again.
    has_reserve: bool,
    /// The files that were found damaged, and how, so that each fault is reported once.
    damaged: BTreeSet<(FileName, damage::Kind)>,
    unreported: Vec<Damage>,
    /// Counts the reads.
    reads: u64,
}

#[derive(Debug)]
struct Segment {
    name: FileName,
    /// How much of it is synced.
    len: u64,
    index: index::Index,
    /// The read that last used the index.
    used: u64,
    bad_blocks: unreadable::BadBlocks,
    /// How many compactions in a row could not read it.
    failed_compactions: u32,
}

impl Segment {
    fn new(name: FileName, len: u64) -> Self {
        let (index, bad_blocks) = Default::default();
        Self { name, len, index, used: 0, bad_blocks, failed_compactions: 0 }
    }
}

/// A piece of work for the disk thread.
#[derive(Debug)]
pub enum Job {
    /// Appends records, none with a sequence number below `first_seq`. After a failure, the store
    /// keeps all that was not synced, and the next append writes that again.
    Append {
        records: Records,
        first_seq: u64,
        sync: bool,
    },
    Read(Read, Allowance),
    /// Shrinks the indexes to this many bytes.
    TrimIndexes(usize),
    /// Starts a new segment, and a snapshot that the journal continues from there.
    BeginSnapshot {
        first_seq: u64,
    },
    ExtendSnapshot(Records),
    CommitSnapshot,
    /// Lists the segments that recovery does not replay, which only hold bodies.
    ListOld,
    Remove(Vec<u64>),
    /// Rewrites a segment with what is needed of it, unless that is over `max_percent`.
    Compact {
        number: u64,
        needs: LiveSet,
        max_percent: u64,
    },
    /// Tries to get the reserve back after a full disk.
    Reserve,
}

/// The result of a job.
#[derive(Debug)]
pub struct Done {
    pub result: io::Result<Outcome>,
    pub usage: Usage,
    /// Damage that it came across, and set aside.
    pub damage: Vec<Damage>,
}

#[derive(Debug)]
pub enum Outcome {
    Ok,
    Appended {
        synced: bool,
    },
    Found(Read, ReadResult),
    /// Each segment's number, and the sequence numbers that it may hold.
    Old(Vec<(u64, Range<u64>)>),
}

/// How much the store takes, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub total: u64,
    pub snapshot: u64,
    /// What recovery would replay.
    pub since_snapshot: u64,
    /// The memory of the indexes.
    pub index: usize,
    /// The disk filled up, and the store has released its reserve.
    pub disk_full: bool,
    pub wear: wear::Wear,
}

impl<D: Disk> Store<D> {
    pub fn run(&mut self, job: Job) -> Done {
        let ok = |()| Outcome::Ok;
        let result = match job {
            Job::Append { records, first_seq, sync } => {
                self.append(&records, first_seq, sync).map(|synced| Outcome::Appended { synced })
            }
            Job::Read(read, allowance) => {
                self.read(&read, allowance).map(|found| Outcome::Found(read, found))
            }
            Job::TrimIndexes(limit) => {
                self.trim_indexes(limit);
                Ok(Outcome::Ok)
            }
            Job::BeginSnapshot { first_seq } => self.begin_snapshot(first_seq).map(ok),
            Job::ExtendSnapshot(records) => self.extend_snapshot(&records).map(ok),
            Job::CommitSnapshot => self.commit_snapshot().map(ok),
            Job::ListOld => Ok(Outcome::Old(self.list_old())),
            Job::Remove(numbers) => self.remove_old(&numbers).map(ok),
            Job::Compact { number, needs, max_percent } => {
                self.compact(number, &needs, max_percent).map(ok)
            }
            Job::Reserve => self.reserve().map(ok),
        };
        if result.as_ref().is_err_and(disk::is_full) {
            self.release_reserve();
        }
        Done { result, usage: self.usage(), damage: std::mem::take(&mut self.unreported) }
    }

    pub fn usage(&self) -> Usage {
        let snapshot = self.snapshot.map_or(0, |(_, len)| len);
        let sum = |segments: &[Segment]| segments.iter().map(|segment| segment.len).sum::<u64>();
        let (old, new) = self.segments.split_at(self.old_count());
        let since_snapshot = sum(new) + self.tail.unsynced().len() as u64;
        let total = sum(old) + since_snapshot + snapshot;
        Usage {
            total,
            snapshot,
            since_snapshot,
            index: self.index_bytes(),
            disk_full: !self.has_reserve,
            wear: self.disk.wear(),
        }
    }

    /// How many segments come before the snapshot.
    fn old_count(&self) -> usize {
        let replay_from = self.snapshot.map_or(0, |(name, _)| name.number);
        self.segments.partition_point(|segment| segment.name.number < replay_from)
    }

    /// The range of sequence numbers that belongs to a segment.
    fn span(&self, index: usize) -> Range<u64> {
        let end = self.segments.get(index + 1).map_or(u64::MAX, |next| next.name.first_seq);
        self.segments[index].name.first_seq..end
    }

    /// Claims space for a snapshot and a compaction. It asks for a segment more than it keeps, so
    /// that the disk is not full again with the next write.
    fn reserve(&mut self) -> io::Result<()> {
        let size = 2 * self.segment_size;
        let file = self.disk.create(layout::RESERVE)?;
        if file.size()? != size {
            match file.allocate(size + self.segment_size) {
                // Do without a reserve on such a file system, since writing one out would wear the
                // card.
                Err(error) if error.kind() == io::ErrorKind::Unsupported => {}
                allocated => allocated.and_then(|()| file.truncate(size))?,
            }
        }
        self.has_reserve = true;
        Ok(())
    }

    fn release_reserve(&mut self) {
        self.has_reserve = false;
        // If it is not there, there is nothing more to be done.
        let _ = self.disk.remove(layout::RESERVE);
    }

    /// Gives a temporary file its real name if it was `filled` and synced, or else removes it.
    fn install<T>(&self, temporary: &str, name: &str, filled: io::Result<T>) -> io::Result<T> {
        let renamed = filled.and_then(|value| self.disk.rename(temporary, name).map(|()| value));
        if renamed.is_err() {
            // The next start removes it if this cannot.
            let _ = self.disk.remove(temporary);
        }
        renamed
    }
}
