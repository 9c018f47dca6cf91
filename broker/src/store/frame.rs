//! Records in a file: each after its length, a check of that length, and a checksum.

use std::io;
use std::ops::Range;

use super::disk::File;
use super::layout::FileName;
use super::unreadable::{self, BadBlocks, OnReadError};
use crate::engine::record::Record;

pub const HEADER_LEN: usize = 10;
/// How much is read or written at a time.
const CHUNK: usize = 64 * 1024;
/// A scan starts with this much and doubles it, so that a short scan reads little.
const FIRST_CHUNK: usize = 4096;

/// Appends `record`, framed for the file with this `salt`.
pub fn put(salt: u32, record: &[u8], out: &mut Vec<u8>) {
    let len = record.len() as u32;
    out.extend_from_slice(&len.to_le_bytes());
    out.extend_from_slice(&length_check(salt, len).to_le_bytes());
    out.extend_from_slice(&checksum(salt, record).to_le_bytes());
    out.extend_from_slice(record);
}

/// The record that `bytes` start with, if its frame is whole.
#[cfg(feature = "history")]
pub fn take(salt: u32, bytes: &[u8]) -> Option<&[u8]> {
    let (header, rest) = bytes.split_first_chunk()?;
    let (len, sum) = parse_header(salt, header)?;
    rest.get(..len).filter(|record| checksum(salt, record) == sum)
}

/// A record's length and checksum.
#[inline]
fn parse_header(
    salt: u32,
    &[a, b, c, d, e, f, g, h, i, j]: &[u8; HEADER_LEN],
) -> Option<(usize, u32)> {
    let len = u32::from_le_bytes([a, b, c, d]);
    let is_valid = len != 0 && u16::from_le_bytes([e, f]) == length_check(salt, len);
    is_valid.then_some((len as usize, u32::from_le_bytes([g, h, i, j])))
}

/// The framed `End` record, which closes every file that a [`Writer`] makes.
pub fn end(salt: u32) -> Vec<u8> {
    let (mut record, mut frame) = (Vec::new(), Vec::new());
    Record::End.encode(&mut record);
    put(salt, &record, &mut frame);
    frame
}

/// A check of the length alone. With it, a search through damage need not checksum megabytes at
/// each false start.
fn length_check(salt: u32, len: u32) -> u16 {
    ((len ^ salt).wrapping_mul(0x9E37_79B1) >> 16) as u16
}

fn checksum(salt: u32, record: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(salt);
    hasher.update(record);
    hasher.finalize()
}

/// Reads records forward through a file, stepping over damage. It holds one chunk or one record.
pub struct Scanner<'a, F> {
    file: &'a F,
    name: FileName,
    on_error: OnReadError,
    /// The file is trusted up to here, and `tail` follows.
    file_len: u64,
    tail: &'a [u8],
    position: u64,
    end: u64,
    buffer: Vec<u8>,
    buffer_at: u64,
    chunk: usize,
    /// The ranges that held no valid record.
    pub damage: Vec<Range<u64>>,
    pub bad_blocks: BadBlocks,
}

impl<'a, F: File> Scanner<'a, F> {
    pub fn new(file: &'a F, name: FileName, file_len: u64, on_error: OnReadError) -> Self {
        Self {
            file,
            name,
            on_error,
            file_len,
            tail: &[],
            position: 0,
            end: file_len,
            buffer: Vec::new(),
            buffer_at: 0,
            chunk: FIRST_CHUNK,
            damage: Vec::new(),
            bad_blocks: BadBlocks::default(),
        }
    }

    /// Reads `tail` after the file: bytes that may not have reached it.
    pub fn followed_by(self, tail: &'a [u8]) -> Self {
        Self { tail, end: self.file_len + tail.len() as u64, ..self }
    }

    pub fn name(&self) -> FileName {
        self.name
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// Goes to a stretch of whole records, and reads nothing beyond it.
    pub fn seek(&mut self, stretch: Range<u64>) {
        (self.position, self.buffer_at, self.chunk) = (stretch.start, stretch.start, FIRST_CHUNK);
        self.end = stretch.end.min(self.file_len + self.tail.len() as u64);
        self.buffer.clear();
    }

    /// The next whole record, with the place of its frame.
    pub fn next_record(&mut self) -> io::Result<Option<(Range<u64>, &[u8])>> {
        let (start, mut found) = (self.position, None);
        while found.is_none() && self.position < self.end {
            found = self.frame_len()?;
            self.position += u64::from(found.is_none());
        }
        let offset = self.position;
        if offset > start {
            self.damage.push(start..offset);
        }
        let Some(len) = found else { return Ok(None) };
        self.position += len as u64;
        let frame = &self.buffer[(offset - self.buffer_at) as usize..][..len];
        Ok(Some((offset..self.position, &frame[HEADER_LEN..])))
    }

    /// The length of the frame here, if there is a whole one.
    fn frame_len(&mut self) -> io::Result<Option<usize>> {
        let salt = self.name.salt;
        let header = self.peek(HEADER_LEN)?.and_then(<[u8]>::first_chunk);
        let Some((len, sum)) = header.and_then(|it| parse_header(salt, it)) else {
            return Ok(None);
        };
        let frame = self.peek(HEADER_LEN.saturating_add(len))?;
        Ok(frame.filter(|frame| checksum(salt, &frame[HEADER_LEN..]) == sum).map(<[u8]>::len))
    }

    #[inline]
    fn peek(&mut self, len: usize) -> io::Result<Option<&[u8]>> {
        let left = self.end - self.position;
        if len as u64 > left {
            return Ok(None);
        }
        if (self.position - self.buffer_at) as usize + len > self.buffer.len() {
            // A bad block that is only read ahead must not fail the records before it.
            self.fill(left.min(len.max(self.chunk) as u64) as usize).or_else(|_| self.fill(len))?;
            self.chunk = CHUNK.min(2 * self.chunk);
        }
        Ok(Some(&self.buffer[(self.position - self.buffer_at) as usize..][..len]))
    }

    /// Makes the buffer hold `len` bytes from the position on. It keeps those that it has.
    fn fill(&mut self, len: usize) -> io::Result<()> {
        // `resize` would write the zeros one by one, in a build that is optimised for size.
        let old = std::mem::replace(&mut self.buffer, vec![0; len]);
        let old = &old[(self.position - self.buffer_at) as usize..];
        let (kept, offset) = (old.len(), self.position + old.len() as u64);
        self.buffer[..kept].copy_from_slice(old);
        self.buffer_at = self.position;
        let in_file = self.file_len.saturating_sub(offset).min((len - kept) as u64);
        let (from_file, from_tail) = self.buffer[kept..].split_at_mut(in_file as usize);
        let in_tail = offset.saturating_sub(self.file_len) as usize;
        from_tail.copy_from_slice(&self.tail[in_tail..][..from_tail.len()]);
        if from_file.is_empty() {
            return Ok(());
        }
        let read = self.bad_blocks.read((self.file, self.name), offset, from_file, self.on_error);
        read.inspect_err(|_| self.buffer.truncate(kept))
    }
}

/// Copies the first `len` bytes of the file `name`, and syncs the copy. Tells `progress` of each
/// piece.
pub fn copy(
    from: &impl File,
    name: FileName,
    to: &impl File,
    len: u64,
    progress: &mut dyn FnMut(u64),
) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK];
    to.truncate(0)?;
    for offset in (0..len).step_by(CHUNK) {
        let piece = &mut buffer[..(len - offset).min(CHUNK as u64) as usize];
        unreadable::read(from, name, offset, piece)?;
        to.write(offset, piece)?;
        progress(piece.len() as u64);
    }
    to.sync()
}

/// Writes part of the file `name` over itself.
pub fn rewrite_in_place(file: &impl File, name: FileName, range: Range<u64>) -> io::Result<()> {
    let mut buffer = Vec::new();
    for offset in range.clone().step_by(CHUNK) {
        buffer.resize((range.end - offset).min(CHUNK as u64) as usize, 0);
        unreadable::read(file, name, offset, &mut buffer)?;
        file.write(offset, &buffer)?;
    }
    Ok(())
}

/// Writes framed records to a new file, a chunk at a time.
pub struct Writer<F> {
    file: F,
    salt: u32,
    written: u64,
    buffer: Vec<u8>,
}

impl<F: File> Writer<F> {
    pub fn new(file: F, salt: u32) -> io::Result<Self> {
        file.truncate(0)?;
        Ok(Self { file, salt, written: 0, buffer: Vec::new() })
    }

    pub fn put(&mut self, record: &[u8]) -> io::Result<()> {
        put(self.salt, record, &mut self.buffer);
        if self.buffer.len() >= CHUNK { self.flush() } else { Ok(()) }
    }

    /// Ends the file and syncs it, and returns its length.
    pub fn finish(mut self) -> io::Result<u64> {
        self.buffer.extend(end(self.salt));
        self.flush()?;
        self.file.sync()?;
        Ok(self.written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.write(self.written, &self.buffer)?;
        self.written += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }
}
