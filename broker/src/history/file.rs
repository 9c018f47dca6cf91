//! One file of readings: blocks of chunks, then an index of the blocks, then where the index starts.
//! A file is written once, and never changed.

use std::ops::Range;
use std::{fmt, io};

use super::block::{self, Entry};
use super::chunk::{self, MAX_CELLS, MAX_ROWS, Reading};
use super::integers::{put_bytes, put_varint, take_varint};
use crate::store::disk::File;
use crate::store::frame;

pub const FORMAT: u32 = 1;
pub const SALT: u32 = 0x5EAD_1265;
/// A block ends with the first chunk that takes it past this size.
const BLOCK_BYTES: usize = 4096;
/// How much is written at a time.
const WRITE_BYTES: usize = 32 * 1024;
/// The kinds of block.
const CHUNKS: u8 = 0;
const INDEX: u8 = 1;
const TRAILER_LEN: u64 = 4;

/// All that is known of a file without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileName {
    /// The numbers of the first and the last batch that it holds.
    pub first: u64,
    pub last: u64,
    /// The times of its earliest and its latest reading.
    pub from: u64,
    pub to: u64,
    pub topics: u64,
}

impl FileName {
    /// Also returns the file's format.
    pub fn parse(name: &str) -> Option<(Option<Self>, u32)> {
        let (numbers, format) = name.strip_suffix(".readings")?.rsplit_once(".v")?;
        let mut numbers = numbers.split('-').map(|it| it.parse().ok().filter(|&it| it < 1 << 62));
        let mut parse = || {
            let mut next = || numbers.next().flatten();
            Some(Self {
                first: next()?,
                last: next()?,
                from: next()?,
                to: next()?,
                topics: next()?,
            })
        };
        Some((parse().filter(|parsed| parsed.to_string() == name), format.parse().ok()?))
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { first, last, from, to, topics } = self;
        write!(f, "{first:08}-{last:08}-{from}-{to}-{topics}.v{FORMAT}.readings")
    }
}

/// A part of a file that fails its checksum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Damage {
    pub file: FileName,
    pub offset: u64,
    /// Whether it is the index, whose loss costs no reading.
    pub is_index: bool,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, offset, is_index } = self;
        match is_index {
            true => write!(f, "history/{file} has lost its end, so it is read without its index"),
            false => write!(f, "history/{file} is damaged at byte {offset}, and lacks a block"),
        }
    }
}

pub struct Writer<F> {
    file: F,
    written: u64,
    buffer: Vec<u8>,
    block: block::Writer,
    /// The topic and the first time of the block's first chunk.
    block_key: (Vec<u8>, u64),
    index: block::Writer,
    /// Its times and its count of topics so far.
    pub name: FileName,
}

impl<F: File> Writer<F> {
    pub fn new(file: F, batches: (u64, u64)) -> io::Result<Self> {
        file.truncate(0)?;
        let name = FileName { first: batches.0, last: batches.1, from: u64::MAX, to: 0, topics: 0 };
        let (block, index) = (block::Writer::new(CHUNKS), block::Writer::new(INDEX));
        let (written, buffer, block_key) = Default::default();
        Ok(Self { file, written, buffer, block, block_key, index, name })
    }

    /// Adds readings in order of time and field. Calls come in order of topic and time.
    pub fn push(
        &mut self,
        topic: &str,
        names: &[Box<str>],
        mut readings: &[Reading],
    ) -> io::Result<()> {
        let rows = |readings: &[Reading]| readings.chunk_by(|a, b| a.time == b.time).count();
        let (all, most) = (rows(readings), MAX_ROWS.min(MAX_CELLS / names.len().max(1)).max(1));
        // Chunks of equal size leave no small one at the end.
        let rows_each = all.div_ceil(all.div_ceil(most).max(1));
        while !readings.is_empty() {
            let rows = readings.chunk_by(|a, b| a.time == b.time).take(rows_each);
            let chunk;
            (chunk, readings) = readings.split_at(rows.map(<[_]>::len).sum());
            self.push_chunk(topic, names, chunk)?;
        }
        Ok(())
    }

    /// Ends the file and syncs it, and returns its length.
    pub fn finish(mut self) -> io::Result<u64> {
        self.end_block();
        let index_at = self.written + self.buffer.len() as u64;
        frame::put(SALT, &self.index.bytes, &mut self.buffer);
        self.buffer.extend((index_at as u32).to_le_bytes());
        self.flush()?;
        self.file.sync().map(|()| self.written)
    }

    fn push_chunk(
        &mut self,
        topic: &str,
        all: &[Box<str>],
        readings: &[Reading],
    ) -> io::Result<()> {
        let mut is_used = vec![false; all.len()];
        readings.iter().for_each(|reading| is_used[reading.field as usize] = true);
        let fields = Vec::from_iter((0..all.len() as u32).filter(|&field| is_used[field as usize]));
        let (mut names, mut body) = (Vec::new(), Vec::new());
        fields.iter().for_each(|&field| put_bytes(all[field as usize].as_bytes(), &mut names));
        chunk::encode(readings, &fields, &mut body);
        let (first, last) = (readings[0].time, readings[readings.len() - 1].time);
        if self.block.is_empty() {
            self.block_key = (topic.into(), first);
        }
        self.block.push(Entry { topic: topic.as_bytes(), first, last, names: &names, body: &body });
        (self.name.from, self.name.to) = (self.name.from.min(first), self.name.to.max(last));
        if self.block.bytes.len() >= BLOCK_BYTES {
            self.end_block();
        }
        if self.buffer.len() >= WRITE_BYTES { self.flush() } else { Ok(()) }
    }

    fn end_block(&mut self) {
        let block = std::mem::replace(&mut self.block, block::Writer::new(CHUNKS));
        if !block.is_empty() {
            let start = self.written + self.buffer.len() as u64;
            frame::put(SALT, &block.bytes, &mut self.buffer);
            let (topic, time) = &self.block_key;
            add_to_index(
                &mut self.index,
                topic,
                *time,
                start..self.written + self.buffer.len() as u64,
            );
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.write(self.written, &self.buffer)?;
        self.written += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }
}

fn add_to_index(index: &mut block::Writer, topic: &[u8], time: u64, place: Range<u64>) {
    let mut body = Vec::new();
    [place.start, place.end - place.start].into_iter().for_each(|it| put_varint(it, &mut body));
    index.push(Entry { topic, first: time, last: time, names: &[], body: &body });
}

pub struct Reader<F> {
    file: F,
    name: FileName,
    len: u64,
    index: Vec<u8>,
    /// The block that was read last, in its frame, and where that starts. A damaged one is empty.
    block: (u64, Vec<u8>),
    pub damage: Vec<Damage>,
}

impl<F: File> Reader<F> {
    pub fn open(file: F, name: FileName) -> io::Result<Self> {
        let (len, index, damage) = (file.size()?, Vec::new(), Vec::new());
        let mut reader = Self { file, name, len, index, block: (u64::MAX, Vec::new()), damage };
        reader.index = match reader.read_index()? {
            Some(index) => index,
            None => reader.rebuild_index()?,
        };
        Ok(reader)
    }

    /// Visits the chunks in order, from about the one that would hold `topic` at `time`, for as long
    /// as `visit` returns true. It returns `None` if the chunk is damaged.
    pub fn visit_from(
        &mut self,
        (topic, time): (&[u8], u64),
        visit: &mut dyn FnMut(Entry<'_>) -> Option<bool>,
    ) -> io::Result<()> {
        let index = std::mem::take(&mut self.index);
        let (mut entries, mut before) = (block::Reader::new(&index), None);
        let mut visit_all = || {
            while let Some(Entry { topic: own, first, mut body, .. }) = entries.next_entry() {
                let place = take_varint(&mut body).zip(take_varint(&mut body));
                if (own, first) > (topic, time) && !self.visit_block(before, visit)? {
                    return Ok(());
                }
                before = place;
            }
            self.visit_block(before, visit).map(drop)
        };
        let result = visit_all();
        self.index = index;
        result
    }

    /// Returns whether to go on.
    fn visit_block(
        &mut self,
        place: Option<(u64, u64)>,
        visit: &mut dyn FnMut(Entry<'_>) -> Option<bool>,
    ) -> io::Result<bool> {
        let Some((offset, len)) = place else { return Ok(true) };
        let damage = Damage { file: self.name, offset, is_index: false };
        if self.block.0 != offset {
            let mut bytes = self.read(offset, len)?;
            if frame::take(SALT, &bytes).is_none() {
                self.damage.push(damage);
                bytes.clear();
            }
            self.block = (offset, bytes);
        }
        let mut entries =
            block::Reader::new(self.block.1.get(frame::HEADER_LEN..).unwrap_or_default());
        while let Some(entry) = entries.next_entry() {
            match visit(entry) {
                Some(true) => {}
                Some(false) => return Ok(false),
                None => self.damage.push(damage),
            }
        }
        Ok(true)
    }

    fn read_index(&self) -> io::Result<Option<Vec<u8>>> {
        let end = self.len.saturating_sub(TRAILER_LEN);
        let Ok(trailer) = self.read(end, TRAILER_LEN)?.try_into() else { return Ok(None) };
        let start = u64::from(u32::from_le_bytes(trailer));
        let bytes = self.read(start, end.saturating_sub(start))?;
        Ok(frame::take(SALT, &bytes).filter(|block| block[0] == INDEX).map(Vec::from))
    }

    /// Searches the whole file for blocks.
    fn rebuild_index(&mut self) -> io::Result<Vec<u8>> {
        let (bytes, mut index) = (self.read(0, self.len)?, block::Writer::new(INDEX));
        let (mut start, mut whole_until) = (0, 0);
        while start < bytes.len() {
            let Some(block) = frame::take(SALT, &bytes[start..]) else {
                start += 1;
                continue;
            };
            let place = start as u64..(start + frame::HEADER_LEN + block.len()) as u64;
            if start > whole_until {
                self.damage.push(Damage {
                    file: self.name,
                    offset: whole_until as u64,
                    is_index: false,
                });
            }
            (start, whole_until) = (place.end as usize, place.end as usize);
            if let Some(entry) =
                block::Reader::new(block).next_entry().filter(|_| block[0] == CHUNKS)
            {
                add_to_index(&mut index, entry.topic, entry.first, place);
            }
        }
        self.damage.push(Damage { file: self.name, offset: whole_until as u64, is_index: true });
        Ok(index.bytes)
    }

    /// Reads what the file has of a range.
    fn read(&self, offset: u64, len: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len.min(self.len.saturating_sub(offset)) as usize];
        if !bytes.is_empty() {
            let name = |error: io::Error| {
                io::Error::new(error.kind(), format!("cannot read history/{}: {error}", self.name))
            };
            self.file.read(offset, &mut bytes).map_err(name)?;
        }
        Ok(bytes)
    }
}
