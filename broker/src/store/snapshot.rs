//! Writing a snapshot. The one before it stays until it is complete.

use std::io;

use super::Store;
use super::disk::Disk;
use super::frame::Writer;
use super::layout::{DAMAGED, FileName};
use crate::engine::record::{Record, Records};

impl<D: Disk> Store<D> {
    pub(super) fn begin_snapshot(&mut self, first_seq: u64) -> io::Result<()> {
        self.abandon_snapshot();
        let name =
            FileName { salt: self.salts.u32(..), is_snapshot: true, ..self.roll(first_seq)? };
        let writer = Writer::new(self.disk.create(&name.temporary())?, name.salt)?;
        self.next_snapshot = Some((name, writer));
        Ok(())
    }

    pub(super) fn extend_snapshot(&mut self, records: &Records) -> io::Result<()> {
        let (_, writer) = self.next_snapshot.as_mut().ok_or(io::ErrorKind::NotFound)?;
        let written = records.iter().try_for_each(|record| writer.put(record));
        written.inspect_err(|_| self.abandon_snapshot())
    }

    pub(super) fn commit_snapshot(&mut self) -> io::Result<()> {
        self.extend_snapshot(&Records::from_iter([Record::End]))?;
        let (name, writer) = self.next_snapshot.take().ok_or(io::ErrorKind::NotFound)?;
        let len = self.install(&name.temporary(), &name.to_string(), writer.finish())?;
        // Sync the new snapshot's name before anything that the old snapshot needs is removed.
        self.disk.sync().inspect_err(|_| {
            // Either snapshot is valid, but the store goes on with the old one and would never
            // remove the new one.
            let _ = self.disk.remove(&name.to_string());
        })?;
        if let Some((old, _)) = self.snapshot.replace((name, len)) {
            // The next start retires it if this cannot.
            let _ = self.retire_snapshot(old);
        }
        Ok(())
    }

    /// Removes a snapshot that a later one has replaced. A damaged one is kept.
    pub(super) fn retire_snapshot(&self, name: FileName) -> io::Result<()> {
        if self.damaged.contains(&name) {
            return self.disk.rename(&name.to_string(), &format!("{name}{DAMAGED}"));
        }
        self.disk.remove(&name.to_string())
    }

    fn abandon_snapshot(&mut self) {
        if let Some((name, _)) = self.next_snapshot.take() {
            // The next start removes it if this cannot.
            let _ = self.disk.remove(&name.temporary());
        }
    }
}
