//! Writing a snapshot. The one before it stays until it is complete.

use std::io;

use super::disk::Disk;
use super::frame::Writer;
use super::layout::FileName;
use super::{Store, lost};
use crate::engine::record::Records;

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
        let segments = self.segments.iter().map(|segment| (segment.name, segment.len));
        self.extend_snapshot(&lost::records(segments.filter(|&(_, len)| len > 0)))?;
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
            let _ = self.retire(old);
        }
        for name in std::mem::take(&mut self.removed) {
            // A mark that is left does no harm, and the next start finds it again.
            let _ = self.disk.remove(&name.removed());
        }
        // The journal names the snapshot, so that its loss shows. That is not worth a sync, and the
        // next append writes it if this cannot.
        self.stage(&lost::records(self.snapshot.into_iter()));
        let _ = self.write_staged(false);
        Ok(())
    }

    fn abandon_snapshot(&mut self) {
        if let Some((name, _)) = self.next_snapshot.take() {
            // The next start removes it if this cannot.
            let _ = self.disk.remove(&name.temporary());
        }
    }
}
