//! A block: entries in order of topic and time, each of which stores only how its key differs from
//! the one before it. An entry holds a chunk, or in a file's index the place of a block.

use super::integers::{put_bytes, put_varint, take_bytes, take_varint, unzigzag, zigzag};

#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub topic: &'a [u8],
    /// The times of its first and last rows.
    pub first: u64,
    pub last: u64,
    /// The names of its fields, each after its length.
    pub names: &'a [u8],
    pub body: &'a [u8],
}

impl<'a> Entry<'a> {
    pub fn fields(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let mut names = self.names;
        std::iter::from_fn(move || str::from_utf8(take_bytes(&mut names)?).ok())
    }
}

pub struct Writer {
    pub bytes: Vec<u8>,
    topic: Vec<u8>,
    first: u64,
    names: Vec<u8>,
}

impl Writer {
    /// `kind` is the block's first byte.
    pub fn new(kind: u8) -> Self {
        Self { bytes: vec![kind], topic: Vec::new(), first: 0, names: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.len() == 1
    }

    pub fn push(&mut self, entry: Entry<'_>) {
        let same = |pair: &(&u8, &u8)| pair.0 == pair.1;
        let prefix = self.topic.iter().zip(entry.topic).take_while(same).count();
        let (old, new) = (&self.topic[prefix..], &entry.topic[prefix..]);
        let suffix = old.iter().rev().zip(new.iter().rev()).take_while(same).count();
        let out = &mut self.bytes;
        put_varint(prefix as u64, out);
        put_varint(suffix as u64, out);
        put_bytes(&new[..new.len() - suffix], out);
        put_varint(zigzag(entry.first.wrapping_sub(self.first) as i64), out);
        put_varint(entry.last - entry.first, out);
        // No chunk lacks fields, so an empty list can mean the same as before.
        put_bytes(if entry.names == self.names { &[] } else { entry.names }, out);
        put_bytes(entry.body, out);
        entry.topic.clone_into(&mut self.topic);
        entry.names.clone_into(&mut self.names);
        self.first = entry.first;
    }
}

/// Reads the entries of a block whose checksum was right. It stops at anything that is no entry.
pub struct Reader<'a> {
    rest: &'a [u8],
    topic: Vec<u8>,
    first: u64,
    names: &'a [u8],
}

impl<'a> Reader<'a> {
    /// `block` starts with its kind.
    pub fn new(block: &'a [u8]) -> Self {
        Self { rest: block.get(1..).unwrap_or_default(), topic: Vec::new(), first: 0, names: &[] }
    }

    pub fn next_entry(&mut self) -> Option<Entry<'_>> {
        let rest = &mut self.rest;
        let prefix = usize::try_from(take_varint(rest)?).ok()?;
        let suffix_at = self.topic.len().checked_sub(take_varint(rest)?.try_into().ok()?)?;
        let (middle, changed) =
            (take_bytes(rest)?, (prefix <= suffix_at).then_some(prefix..suffix_at)?);
        if middle.len() == changed.len() {
            self.topic[changed].copy_from_slice(middle);
        } else {
            self.topic = [&self.topic[..prefix], middle, &self.topic[suffix_at..]].concat();
        }
        self.first = self.first.wrapping_add(unzigzag(take_varint(rest)?) as u64);
        let last = self.first.checked_add(take_varint(rest)?)?;
        let names = take_bytes(rest)?;
        self.names = if names.is_empty() { self.names } else { names };
        let body = take_bytes(rest)?;
        Some(Entry { topic: &self.topic, first: self.first, last, names: self.names, body })
    }
}
