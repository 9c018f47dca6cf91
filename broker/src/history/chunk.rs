//! A chunk: some rows of one topic, stored by column. A row is one time, with a value for any of the
//! chunk's fields.

use super::integers::{self, BitReader, BitWriter, put_bytes, put_varint, take_bytes, take_varint};
use super::value::{Number, Value};

/// The most rows in a chunk, and the most rows times fields.
pub const MAX_ROWS: usize = 1024;
pub const MAX_CELLS: usize = 16 * 1024;

/// What a cell holds. Kinds that often share a column are next to each other, so they take one bit.
const ABSENT: u8 = 0;
const NUMBER: u8 = 1;
const GAP: u8 = 2;
const FALSE: u8 = 3;
const TRUE: u8 = 4;
/// Set in a column's first byte if its numbers have no common exponent that keeps them small.
const IS_WIDE: u8 = 0x20;

/// One value of one field, which is known by its position in a list of names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub time: u64,
    pub field: u32,
    /// Of two readings with the same time and field, the one with the higher rank counts.
    pub rank: u32,
    pub value: Value,
}

/// Encodes readings, which are in order of time. There is a column for each of `fields`.
pub fn encode(readings: &[Reading], fields: &[u32], out: &mut Vec<u8>) {
    let rows = || readings.chunk_by(|a, b| a.time == b.time);
    let times = Vec::from_iter(rows().map(|row| (row[0].time - readings[0].time) as i64));
    put_varint(times.len() as u64, out);
    integers::put(&times, out);
    let mut column = Vec::new();
    for &field in fields {
        let cell = |row: &[Reading]| {
            row.binary_search_by_key(&field, |it| it.field).ok().map(|index| row[index].value)
        };
        column.clear();
        put_column(&Vec::from_iter(rows().map(cell)), &mut column);
        put_bytes(&column, out);
    }
}

fn put_column(cells: &[Option<Value>], out: &mut Vec<u8>) {
    let (mut kinds, mut numbers) = (Vec::new(), Vec::new());
    for cell in cells {
        kinds.push(match *cell {
            None => ABSENT,
            Some(Value::Number(number)) => (NUMBER, numbers.push(number.parts())).0,
            Some(Value::Gap) => GAP,
            Some(Value::Bool(is_on)) => FALSE + u8::from(is_on),
        });
    }
    let exponent = numbers.iter().filter(|it| it.1 != 0).map(|it| it.2).min().unwrap_or(0);
    let scale = |&(is_negative, digits, own): &(bool, u64, i64)| {
        let power = if digits == 0 { 1 } else { 10_i64.checked_pow((own - exponent) as u32)? };
        let size = i64::try_from(digits).ok()?.checked_mul(power)?;
        (size < integers::LIMIT).then_some(if is_negative { -size } else { size })
    };
    let scaled: Option<Vec<_>> = numbers.iter().map(scale).collect();

    let least = kinds.iter().copied().min().unwrap_or(0);
    let width = 8 - kinds.iter().fold(0, |all, kind| all | (kind - least)).leading_zeros();
    out.push(least | (width as u8) << 3 | if scaled.is_none() { IS_WIDE } else { 0 });
    let mut writer = BitWriter::new(out);
    kinds.iter().for_each(|kind| writer.put((kind - least).into(), width));
    writer.finish();
    match scaled {
        _ if numbers.is_empty() => {}
        Some(scaled) => {
            put_varint(integers::zigzag(exponent), out);
            integers::put(&scaled, out);
        }
        None => {
            for part in 0..3 {
                let parts = numbers.iter().map(|&(is_negative, digits, exponent)| {
                    let sign_and_exponent = exponent << 1 | i64::from(is_negative);
                    [sign_and_exponent, (digits >> 32) as i64, (digits as u32).into()][part]
                });
                integers::put(&Vec::from_iter(parts), out);
            }
        }
    }
}

/// Reads a chunk, column by column. Each method returns `None` if the bytes are no chunk.
#[derive(Default)]
pub struct Decoder {
    times: Vec<i64>,
    kinds: Vec<u8>,
    parts: [Vec<i64>; 3],
}

impl Decoder {
    /// Reads the times from the front of a chunk, and returns how many rows it has.
    pub fn take_times(&mut self, chunk: &mut &[u8]) -> Option<usize> {
        let rows = take_varint(chunk).filter(|&rows| rows <= MAX_ROWS as u64)? as usize;
        integers::take(chunk, rows, &mut self.times).map(|()| rows)
    }

    /// Takes the next column, for [`read_column`](Self::read_column) if it is wanted.
    pub fn take_column<'a>(chunk: &mut &'a [u8]) -> Option<&'a [u8]> {
        take_bytes(chunk)
    }

    /// Passes on each value in a column, with its time from the chunk's first.
    pub fn read_column(
        &mut self,
        mut column: &[u8],
        mut visit: impl FnMut(u64, Value),
    ) -> Option<()> {
        let head = *column.split_off_first()?;
        let (least, width, is_wide) = (head & 7, u32::from(head >> 3 & 3), head & IS_WIDE != 0);
        let mut reader = BitReader::new(column);
        self.kinds.clear();
        self.kinds.resize(self.times.len(), least);
        if width > 0 {
            self.kinds.iter_mut().for_each(|kind| *kind += reader.take(width) as u8);
        }
        column = reader.finish()?;
        let count = self.kinds.iter().filter(|&&kind| kind == NUMBER).count();
        let exponent = if is_wide || count == 0 { 0 } else { take_varint(&mut column)? };
        for part in &mut self.parts[..if is_wide { 3 } else { 1 }] {
            integers::take(&mut column, count, part)?;
        }
        let ([first, high, low], mut index) = (&self.parts, 0);
        for (&time, &kind) in self.times.iter().zip(&self.kinds) {
            let value = match kind {
                ABSENT => continue,
                NUMBER => {
                    let (at, first) = (index, first[index]);
                    index += 1;
                    Value::Number(match is_wide {
                        true => {
                            let digits = (high[at] as u64) << 32 | low[at] as u64;
                            Number::new(first & 1 == 1, digits, first >> 1)?
                        }
                        false => Number::new(
                            first < 0,
                            first.unsigned_abs(),
                            integers::unzigzag(exponent),
                        )?,
                    })
                }
                GAP => Value::Gap,
                FALSE | TRUE => Value::Bool(kind == TRUE),
                _ => return None,
            };
            visit(time as u64, value);
        }
        Some(())
    }
}
