//! Writes records to a new data folder, as a broker's disk thread would.

use crate::engine::record::{Record, Records};
use crate::error::{Error, ErrorKind};
use crate::scheduler::Policy;
use crate::store::disk::Folder;
use crate::store::{Job, OnReadError, Store};

const BATCH_BYTES: usize = 512 * 1024;

pub struct Journal {
    /// A dry run has none.
    store: Option<Store<Folder>>,
    batch: Records,
    /// The highest sequence number that was given out, and the highest that is in the store.
    last_seq: u64,
    written_seq: u64,
}

impl Journal {
    pub fn new(folder: Option<Folder>) -> Result<Self, Error> {
        let (policy, seed) = (Policy::default(), getrandom::u64().map_err(unwritable)?);
        let (size, first_seq) = (policy.segment_size(), policy.first_seq);
        let open = |it| Store::open(it, size, first_seq, seed, OnReadError::Fail, &mut |_| {});
        let opened = folder.map(open).transpose().map_err(unwritable)?;
        let last_seq = opened.as_ref().map_or(0, |opened| opened.last_seq);
        let store = opened.map(|opened| opened.store);
        Ok(Self { store, batch: Records::default(), last_seq, written_seq: last_seq })
    }

    /// The next record must be the one that uses it.
    pub fn next_seq(&mut self) -> u64 {
        self.last_seq += 1;
        self.last_seq
    }

    pub fn write(&mut self, record: &Record<'_>) -> Result<(), Error> {
        self.batch.push(record);
        if self.batch.bytes() >= BATCH_BYTES { self.append(false) } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<(), Error> {
        self.append(true)
    }

    fn append(&mut self, sync: bool) -> Result<(), Error> {
        let (records, first_seq) = (std::mem::take(&mut self.batch), self.written_seq + 1);
        self.written_seq = self.last_seq;
        let Some(store) = &mut self.store else { return Ok(()) };
        store.run(Job::Append { records, first_seq, sync }).result.map(drop).map_err(unwritable)
    }
}

fn unwritable(error: impl std::fmt::Display) -> Error {
    let hint = "make room, or name another folder with --data-dir";
    Error::new(ErrorKind::Data, format_args!("cannot write the data: {error}; {hint}"))
}
