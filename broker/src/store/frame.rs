//! Records in a file: each after its length, a check of that length, and a checksum.

use std::io;
use std::ops::Range;

use super::disk::File;

const HEADER_LEN: usize = 10;
/// How much is read at a time.
const CHUNK: usize = 64 * 1024;
/// The unit in which a disk fails to read.
const BLOCK: u64 = 4096;

/// Appends `record`, framed for the file with this `salt`.
pub fn put(salt: u32, record: &[u8], out: &mut Vec<u8>) {
    let len = record.len() as u32;
    out.extend_from_slice(&len.to_le_bytes());
    out.extend_from_slice(&length_check(salt, len).to_le_bytes());
    out.extend_from_slice(&checksum(salt, record).to_le_bytes());
    out.extend_from_slice(record);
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
    salt: u32,
    /// The file is trusted up to here, and `tail` follows.
    file_len: u64,
    tail: &'a [u8],
    position: u64,
    buffer: Vec<u8>,
    buffer_at: u64,
    /// The ranges that held no valid record.
    pub damage: Vec<Range<u64>>,
}

impl<'a, F: File> Scanner<'a, F> {
    pub fn new(file: &'a F, salt: u32, file_len: u64) -> Self {
        let (buffer, damage) = (Vec::new(), Vec::new());
        Self { file, salt, file_len, tail: &[], position: 0, buffer, buffer_at: 0, damage }
    }

    /// Reads `tail` after the file: bytes that may not have reached it.
    pub fn followed_by(self, tail: &'a [u8]) -> Self {
        Self { tail, ..self }
    }

    /// Goes to where a record starts.
    pub fn seek(&mut self, position: u64) {
        (self.position, self.buffer_at) = (position, position);
        self.buffer.clear();
    }

    /// The next whole record, with the offset of its frame.
    pub fn next_record(&mut self) -> Option<(u64, &[u8])> {
        let (start, end) = (self.position, self.end());
        let mut found = None;
        while found.is_none() && self.position < end {
            found = self.record_len();
            self.position += u64::from(found.is_none());
        }
        let offset = self.position;
        if offset > start {
            self.damage.push(start..offset);
        }
        let len = HEADER_LEN + found?;
        self.position += len as u64;
        let in_buffer = (offset - self.buffer_at) as usize;
        Some((offset, &self.buffer[in_buffer + HEADER_LEN..in_buffer + len]))
    }

    fn end(&self) -> u64 {
        self.file_len + self.tail.len() as u64
    }

    /// The length of the record here, if there is a whole one.
    fn record_len(&mut self) -> Option<usize> {
        let salt = self.salt;
        let &[a, b, c, d, e, f, g, h, i, j] = self.peek(HEADER_LEN)? else { return None };
        let len = u32::from_le_bytes([a, b, c, d]);
        if len == 0 || u16::from_le_bytes([e, f]) != length_check(salt, len) {
            return None;
        }
        let frame = self.peek(HEADER_LEN.checked_add(len as usize)?)?;
        let whole = checksum(salt, &frame[HEADER_LEN..]) == u32::from_le_bytes([g, h, i, j]);
        whole.then_some(len as usize)
    }

    fn peek(&mut self, len: usize) -> Option<&[u8]> {
        let left = self.end() - self.position;
        if len as u64 > left {
            return None;
        }
        if (self.position - self.buffer_at) as usize + len > self.buffer.len() {
            self.buffer_at = self.position;
            self.buffer.resize(left.min(len.max(CHUNK) as u64) as usize, 0);
            let in_file = self.file_len.saturating_sub(self.position).min(self.buffer.len() as u64);
            let (from_file, from_tail) = self.buffer.split_at_mut(in_file as usize);
            read_or_zero(self.file, self.position, from_file);
            let in_tail = self.position.saturating_sub(self.file_len) as usize;
            from_tail.copy_from_slice(&self.tail[in_tail..][..from_tail.len()]);
        }
        Some(&self.buffer[(self.position - self.buffer_at) as usize..][..len])
    }
}

/// Reads, with zeros for the blocks that fail twice. A bad block is then damage like any other.
pub fn read_or_zero(file: &impl File, offset: u64, out: &mut [u8]) {
    if file.read(offset, out).is_ok() {
        return;
    }
    let (first, rest) = out.split_at_mut(out.len().min((BLOCK - offset % BLOCK) as usize));
    let mut offset = offset;
    for block in std::iter::once(first).chain(rest.chunks_mut(BLOCK as usize)) {
        if file.read(offset, block).is_err() {
            block.fill(0);
        }
        offset += block.len() as u64;
    }
}

/// Copies the first `len` bytes of a file, and syncs the copy. Tells `progress` of each piece.
pub fn copy(
    from: &impl File,
    to: &impl File,
    len: u64,
    progress: &mut dyn FnMut(u64),
) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK];
    to.truncate(0)?;
    for offset in (0..len).step_by(CHUNK) {
        let piece = &mut buffer[..(len - offset).min(CHUNK as u64) as usize];
        read_or_zero(from, offset, piece);
        to.write(offset, piece)?;
        progress(piece.len() as u64);
    }
    to.sync()
}

/// Writes part of a file over itself.
pub fn rewrite_in_place(file: &impl File, range: Range<u64>) -> io::Result<()> {
    let mut buffer = Vec::new();
    for offset in range.clone().step_by(CHUNK) {
        buffer.resize((range.end - offset).min(CHUNK as u64) as usize, 0);
        // What cannot be read is damage, and stays as it is.
        if file.read(offset, &mut buffer).is_ok() {
            file.write(offset, &buffer)?;
        }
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

    /// Syncs the file, and returns its length.
    pub fn finish(mut self) -> io::Result<u64> {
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
