//! Reads that fail. An I/O error is not damage, so it is passed on until the caller gives up.

use std::collections::BTreeSet;
use std::io;

use super::disk::File;
use super::layout::FileName;

/// The unit in which a disk fails to read.
const BLOCK: u64 = 4096;

/// What to do about a block that cannot be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnReadError {
    #[default]
    Fail,
    /// Go on without the records in it. This is only for a read that has kept failing for long.
    Skip,
}

/// A failure to get at a file's contents.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {file} from byte {offset}: {error}")]
pub struct ReadError {
    file: FileName,
    offset: u64,
    error: io::Error,
}

impl ReadError {
    pub(super) fn wrap(file: FileName, offset: u64, error: io::Error) -> io::Error {
        io::Error::other(Self { file, offset, error })
    }

    pub fn is_cause_of(error: &io::Error) -> bool {
        error.get_ref().is_some_and(|cause| cause.is::<Self>())
    }
}

/// Reads from the file `name`, and names it in any error.
pub fn read(file: &impl File, name: FileName, offset: u64, out: &mut [u8]) -> io::Result<()> {
    file.read(offset, out).map_err(|error| ReadError::wrap(name, offset, error))
}

/// The blocks of one file that were given up, by their numbers. They are not tried again.
#[derive(Debug, Default)]
pub struct BadBlocks(BTreeSet<u64>);

impl BadBlocks {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Reads around the bad blocks. Zeros, which are never a record, stand in for them.
    pub fn read(
        &mut self,
        (file, name): (&impl File, FileName),
        mut offset: u64,
        out: &mut [u8],
        on_error: OnReadError,
    ) -> io::Result<()> {
        let blocks = offset / BLOCK..(offset + out.len() as u64).div_ceil(BLOCK);
        if self.0.range(blocks).next().is_none() {
            match read(file, name, offset, out) {
                Err(_) if on_error == OnReadError::Skip => {}
                result => return result,
            }
        }
        let (first, rest) = out.split_at_mut(out.len().min((BLOCK - offset % BLOCK) as usize));
        for block in std::iter::once(first).chain(rest.chunks_mut(BLOCK as usize)) {
            let number = offset / BLOCK;
            match (!self.0.contains(&number)).then(|| read(file, name, offset, block)) {
                Some(Ok(())) => {}
                Some(Err(error)) if on_error == OnReadError::Fail => return Err(error),
                _ => {
                    self.0.insert(number);
                    block.fill(0);
                }
            }
            offset += block.len() as u64;
        }
        Ok(())
    }
}
