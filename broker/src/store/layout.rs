//! The names in a data folder.
//!
//! A name holds all that a header would: the file's number, its first sequence number, its salt and
//! its format. So no damage inside a file can make the rest of it unreadable, or look like a newer
//! format, and an empty file is a valid one.

use std::fmt;

use super::OpenError;
use super::disk::Disk;

/// The format that this build writes, and the newest that it reads.
pub const FORMAT: u32 = 2;
/// A segment's name reserves this many sequence numbers. Messages that were never written use
/// them up too, so each start skips them all, and no id is reused even after a crash.
pub const SEQS_RESERVED: u64 = 1 << 40;
/// Space that is held back for acks, deletes and compaction on a full disk.
pub const RESERVE: &str = "reserve";
/// Ends the name of a file that is still being written.
pub const TEMPORARY: &str = ".partial";
/// Ends the name of a copy of a damaged file. The broker never reads or removes one.
pub const DAMAGED: &str = ".damaged";
/// Ends the name of an empty file that says that compaction removed a segment. It takes no space, so
/// it can be made on a full disk. The next snapshot makes it needless.
pub const REMOVED: &str = ".removed";

/// The name of a journal segment or a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileName {
    /// Orders the segments. A snapshot has the number of the first segment to replay after it.
    pub number: u64,
    /// No message in this segment or a later one has a lower sequence number.
    pub first_seq: u64,
    /// Seeds the checksums, so that a payload that looks like a record is never taken for one.
    pub salt: u32,
    pub is_snapshot: bool,
    /// Each format only adds records to the one before, so an older file is read as it is.
    pub format: u32,
}

/// What a folder holds. Names that are not ours are left out, and left alone.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// In order.
    pub segments: Vec<FileName>,
    /// In order. Only the last is used, and any other was left by a crash.
    pub snapshots: Vec<FileName>,
    /// The segments that are marked as removed, in order.
    pub removed: Vec<FileName>,
    pub temporary: Vec<String>,
    pub set_aside: Vec<String>,
}

impl Layout {
    pub fn read(disk: &impl Disk) -> Result<Self, OpenError> {
        let mut layout = Self::default();
        let mut names = disk.list()?;
        names.sort_unstable();
        for name in names {
            let ours = |suffix: &str| name.strip_suffix(suffix).and_then(FileName::parse).is_some();
            if let Some(format) = format_of(&name).filter(|&format| format > FORMAT) {
                return Err(OpenError::NewerFormat(format));
            } else if let Some(file) = FileName::parse(&name) {
                let files =
                    if file.is_snapshot { &mut layout.snapshots } else { &mut layout.segments };
                files.push(file);
            } else if let Some(file) = name.strip_suffix(REMOVED).and_then(FileName::parse) {
                layout.removed.push(file);
            } else if ours(TEMPORARY) || ours(&format!("{DAMAGED}{TEMPORARY}")) {
                layout.temporary.push(name);
            } else if ours(DAMAGED) {
                layout.set_aside.push(name);
            }
        }
        Ok(layout)
    }

    pub fn files(&self) -> impl Iterator<Item = &FileName> {
        self.segments.iter().chain(&self.snapshots)
    }

    /// The first sequence number that no file has reserved.
    pub fn next_seq(&self) -> u64 {
        self.files().map(|file| file.first_seq + SEQS_RESERVED).max().unwrap_or(0)
    }

    /// The number of the first segment to replay.
    pub fn replay_from(&self) -> u64 {
        self.snapshots.last().map_or(0, |snapshot| snapshot.number)
    }
}

impl FileName {
    pub fn temporary(&self) -> String {
        format!("{self}{TEMPORARY}")
    }

    pub fn removed(&self) -> String {
        format!("{self}{REMOVED}")
    }

    pub(super) fn parse(name: &str) -> Option<Self> {
        let (stem, _) = name.split_once('.')?;
        let mut fields = stem.split('-');
        let file = Self {
            number: fields.next()?.parse().ok()?,
            first_seq: u64::from_str_radix(fields.next()?, 16).ok()?,
            salt: u32::from_str_radix(fields.next()?, 16).ok()?,
            is_snapshot: name.ends_with(".snapshot"),
            format: format_of(name).filter(|&format| format > 0)?,
        };
        (file.to_string() == name).then_some(file)
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { number, first_seq, salt, is_snapshot, format } = self;
        let kind = if *is_snapshot { "snapshot" } else { "journal" };
        write!(f, "{number:012}-{first_seq:016x}-{salt:08x}.v{format}.{kind}")
    }
}

/// Every format, whatever else it changes, ends its names in `.vN.journal` and `.vN.snapshot`.
fn format_of(name: &str) -> Option<u32> {
    let rest = name.strip_suffix(".journal").or_else(|| name.strip_suffix(".snapshot"))?;
    rest.rsplit_once(".v")?.1.parse().ok()
}
