//! Counts writes as a card sees them: in whole pages, and again each time that a page is synced.

/// The unit in which the system writes to a card.
pub const PAGE: u64 = 4096;

/// What has been written since the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wear {
    /// The bytes that were written to files.
    pub written_bytes: u64,
    /// The bytes of the pages that those writes and the syncs cost.
    pub page_bytes: u64,
    pub syncs: u64,
}

/// Counts the wear of files that are written from front to back.
#[derive(Debug, Default)]
pub struct WearCounter {
    wear: Wear,
    /// For each file that was written since its last sync, its id and its latest page. A further
    /// write to that page costs nothing, since the page cache merges the two.
    unsynced: Vec<(u64, u64)>,
}

impl WearCounter {
    pub fn wear(&self) -> Wear {
        self.wear
    }

    /// `file` is any number that no other open file has.
    pub fn note_write(&mut self, file: u64, offset: u64, len: usize) {
        if len > 0 {
            let (first, last) = (offset / PAGE, (offset + len as u64 - 1) / PAGE);
            let merged = self.take_unsynced(file) == Some(first);
            self.unsynced.push((file, last));
            self.wear.written_bytes += len as u64;
            self.wear.page_bytes += (last + 1 - first - u64::from(merged)) * PAGE;
        }
    }

    /// A sync with no data to write, such as a folder's, still costs a page of metadata.
    pub fn note_sync(&mut self, file: u64) {
        self.wear.syncs += 1;
        if self.take_unsynced(file).is_none() {
            self.wear.page_bytes += PAGE;
        }
    }

    fn take_unsynced(&mut self, file: u64) -> Option<u64> {
        let index = self.unsynced.iter().position(|&(id, _)| id == file)?;
        Some(self.unsynced.swap_remove(index).1)
    }
}

impl std::ops::AddAssign for Wear {
    fn add_assign(&mut self, more: Self) {
        self.written_bytes += more.written_bytes;
        self.page_bytes += more.page_bytes;
        self.syncs += more.syncs;
    }
}

impl std::ops::Sub for Wear {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            written_bytes: self.written_bytes - earlier.written_bytes,
            page_bytes: self.page_bytes - earlier.page_bytes,
            syncs: self.syncs - earlier.syncs,
        }
    }
}
