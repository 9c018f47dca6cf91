//! A consistent copy of a data folder, taken while a broker may be using it.
//!
//! It needs no coordination with the broker. Files are only appended to or replaced whole, which
//! leaves an open handle intact. A body is dropped only once it is finished or stored again in a
//! later segment. So handles that were all opened while the listing stayed the same show the folder
//! as a crash would leave it.

use std::io;

use super::disk::{Disk, File};
use super::frame;
use super::layout::{FORMAT, FileName, Layout, SEQS_RESERVED};
use super::replay::{self, Findings};
use super::{OnReadError, OpenError};
use crate::engine::record::Record;

/// How often to start again because the broker began or removed a file at that moment.
const ATTEMPTS: usize = 1_000;

/// The files of a data folder, held open.
pub struct Backup<F> {
    files: Vec<(FileName, F, u64)>,
    /// The segments that are marked as removed.
    removed: Vec<FileName>,
}

impl<F: File> Backup<F> {
    pub fn open(disk: &impl Disk<File = F>) -> Result<(Self, Layout), OpenError> {
        for _ in 0..ATTEMPTS {
            let layout = Layout::read(disk)?;
            let files = match Self::open_all(disk, &layout) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                files => files?,
            };
            if Layout::read(disk)
                .map(|now| now.files().eq(layout.files()) && now.removed == layout.removed)?
            {
                return Ok((files, layout));
            }
        }
        Err(io::Error::other("its files never stopped changing; try again under less load").into())
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|(_, _, len)| len).sum()
    }

    /// Each file, with its length when it was opened.
    pub fn files(&self) -> impl Iterator<Item = (FileName, &F, u64)> {
        self.files.iter().map(|(name, file, len)| (*name, file, *len))
    }

    /// Passes on each record that a start would replay.
    pub fn replay(
        &self,
        layout: &Layout,
        apply: &mut dyn FnMut(Record<'_>),
    ) -> io::Result<Findings> {
        let open =
            |name| self.files().find(|file| file.0 == name).map(|(_, file, len)| (file, len));
        replay::replay_files::<F, _>(
            layout,
            self.last_written(),
            &|name| open(name).ok_or(io::ErrorKind::NotFound.into()),
            OnReadError::Fail,
            apply,
        )
    }

    /// Copies the files, and tells `progress` of each piece's size.
    pub fn copy_to(&self, to: &impl Disk, progress: &mut dyn FnMut(u64)) -> io::Result<()> {
        let last = self.last_written();
        for (name, file, len) in &self.files {
            // A write that is under way would look like a crash in the copy.
            let torn =
                replay::find_torn_tail(file, *name, if Some(*name) == last { *len } else { 0 })?;
            let len = torn.filter(|torn| !torn.has_records).map_or(*len, |torn| torn.offset);
            frame::copy(file, *name, &to.create(&name.temporary())?, len, progress)?;
        }
        self.removed.iter().try_for_each(|name| to.create(&name.removed()).map(drop))?;
        // Rename the files last, so that an interrupted backup is not mistaken for a complete one.
        self.files
            .iter()
            .try_for_each(|(name, ..)| to.rename(&name.temporary(), &name.to_string()))?;
        to.create(&self.reservation().to_string())?;
        to.sync()
    }

    /// An empty segment whose name keeps the copy's message ids apart from the original's.
    ///
    /// Each start skips `SEQS_RESERVED` numbers and uses few. With a fraction of that added, the
    /// copy's numbers fall between the original's, however often either is started.
    fn reservation(&self) -> FileName {
        let names = || self.files.iter().map(|(name, ..)| name);
        FileName {
            number: names().map(|name| name.number).max().unwrap_or(0) + 1,
            first_seq: names().map(|name| name.first_seq).max().unwrap_or(0) + SEQS_RESERVED / 16,
            salt: 0,
            is_snapshot: false,
            format: names().map(|name| name.format).max().unwrap_or(FORMAT),
        }
    }

    fn last_written(&self) -> Option<FileName> {
        self.files.iter().rfind(|(name, _, len)| !name.is_snapshot && *len > 0).map(|file| file.0)
    }

    /// Opens the oldest file first. Whatever left an older segment before that was opened is then
    /// in a later one.
    fn open_all(disk: &impl Disk<File = F>, layout: &Layout) -> io::Result<Self> {
        let open = |&name: &FileName| {
            let file = disk.open(&name.to_string())?;
            file.size().map(|len| (name, file, len))
        };
        layout
            .snapshots
            .last()
            .into_iter()
            .chain(&layout.segments)
            .map(open)
            .collect::<Result<_, _>>()
            .map(|files| Self { files, removed: layout.removed.clone() })
    }
}
