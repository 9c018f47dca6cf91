//! What can be wrong with a file, and what the store does about it.

use std::{fmt, io};

use super::Store;
use super::disk::{Disk, File};
use super::frame::{self, Scanner};
use super::layout::{DAMAGED, FileName, TEMPORARY};

/// Bytes that were on disk, and cannot be had as they were written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub file: FileName,
    pub kind: Kind,
    /// Where it starts, and how much there is in all. A length that is not known is 0.
    pub offset: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Changed,
    CutShort,
    Missing,
    /// Reads failed for so long that they were given up. The bytes may well be intact.
    Unreadable,
}

impl Damage {
    /// Sums up what a scan stepped over.
    pub fn of<F: File>(scanner: &Scanner<'_, F>) -> Option<Self> {
        let offset = scanner.damage.iter().map(|hole| hole.start).min()?;
        let bytes = scanner.damage.iter().map(|hole| hole.end - hole.start).sum();
        let kind = if scanner.bad_blocks.is_empty() { Kind::Changed } else { Kind::Unreadable };
        Some(Self { file: scanner.name(), kind, offset, bytes })
    }

    /// A file that had `len` bytes, and now has `left` or is gone.
    pub fn lost(file: FileName, len: u64, left: Option<u64>) -> Self {
        let (kind, offset) = left.map_or((Kind::Missing, 0), |left| (Kind::CutShort, left));
        Self { file, kind, offset, bytes: len - offset }
    }

    /// What the store does about it, as a clause for the log.
    pub fn outcome(&self) -> String {
        let file = self.file;
        match self.kind {
            Kind::Unreadable => format!(
                "the rest is in use, and the file is kept as it is, at last as {file}{DAMAGED}; \
                 check the card"
            ),
            _ if self.needs_copy() => {
                format!("the rest is in use, and a copy is set aside as {file}{DAMAGED}")
            }
            _ => "what was in it is lost, and the rest is in use".into(),
        }
    }

    fn needs_copy(&self) -> bool {
        self.kind == Kind::Changed || (self.kind == Kind::CutShort && self.offset > 0)
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, kind, offset, bytes } = self;
        match kind {
            Kind::Changed => write!(f, "{file} has {bytes} damaged bytes, from byte {offset}"),
            Kind::CutShort if *bytes == 0 => write!(f, "{file} is cut short at byte {offset}"),
            Kind::CutShort => {
                write!(f, "{file} is cut short at byte {offset} of {}", offset + bytes)
            }
            Kind::Missing => write!(f, "{file} is missing, with its {bytes} bytes"),
            Kind::Unreadable => {
                write!(f, "{file} has {bytes} unreadable bytes, from byte {offset}")
            }
        }
    }
}

impl<D: Disk> Store<D> {
    /// Has damage reported once, and keeps a copy of the file for whoever wants to look.
    pub(super) fn set_aside(&mut self, damage: Damage) {
        if !self.damaged.insert((damage.file, damage.kind)) {
            return;
        }
        if damage.needs_copy()
            && let Err(error) = self.copy_aside(damage.file)
        {
            tracing::error!("cannot keep a copy of {}: {error}", damage.file);
        }
        self.unreported.push(damage);
    }

    pub(super) fn copy_aside(&self, name: FileName) -> io::Result<()> {
        let aside = format!("{name}{DAMAGED}");
        if self.disk.open(&aside).is_ok() {
            return Ok(());
        }
        let original = self.disk.open(&name.to_string())?;
        let temporary = format!("{aside}{TEMPORARY}");
        let copy = |file| frame::copy(&original, name, &file, original.size()?, &mut |_| {});
        self.install(&temporary, &aside, self.disk.create(&temporary).and_then(copy))
    }

    /// Whether reads of this file were given up. Such a file is never changed or removed.
    pub(super) fn is_unreadable(&self, name: FileName) -> bool {
        self.damaged.contains(&(name, Kind::Unreadable))
    }

    /// Removes a file that nothing needs. An unreadable one, or a damaged snapshot, is set aside.
    pub(super) fn retire(&self, name: FileName) -> io::Result<()> {
        let is_damaged = self.damaged.iter().any(|&(file, _)| file == name);
        let retired = if self.is_unreadable(name) || (name.is_snapshot && is_damaged) {
            self.disk.rename(&name.to_string(), &format!("{name}{DAMAGED}"))
        } else {
            self.disk.remove(&name.to_string())
        };
        retired
            .or_else(|error| (error.kind() == io::ErrorKind::NotFound).then_some(()).ok_or(error))
    }
}
