//! Reads a topic from many files at once, in order of time and in pieces of bounded size.

use std::io;
use std::ops::RangeInclusive;

use super::block::Entry;
use super::chunk::{Decoder, MAX_CELLS, Reading};
use super::file::{Damage, FileName, Reader};
use crate::store::disk::Disk;

/// No more files than this stay open.
pub const MAX_OPEN: usize = 48;

/// Some readings of one topic.
#[derive(Debug, Default)]
pub struct Piece {
    pub fields: Vec<Box<str>>,
    pub readings: Vec<Reading>,
}

pub struct Scan<'a, D: Disk> {
    disk: &'a D,
    /// In order of their earliest readings.
    files: Vec<(FileName, Option<Reader<D::File>>)>,
    open: usize,
    decoder: Decoder,
    /// How many rows and readings it has decoded.
    pub work: usize,
    damage: &'a mut Vec<Damage>,
}

/// What [`Scan::read`] is to find.
pub struct Wanted<'a> {
    pub topic: &'a str,
    pub field: Option<&'a str>,
    /// Readings that are newer than all files, from the oldest batch on.
    pub recent: &'a [Piece],
    /// A piece ends soon after it has this many readings.
    pub limit: usize,
}

impl<'a, D: Disk> Scan<'a, D> {
    pub fn new(
        disk: &'a D,
        files: impl Iterator<Item = FileName>,
        damage: &'a mut Vec<Damage>,
    ) -> Self {
        let mut sorted = Vec::<(FileName, _)>::new();
        for name in files {
            sorted.insert(sorted.partition_point(|it| it.0.from <= name.from), (name, None));
        }
        Self { disk, files: sorted, open: 0, decoder: Decoder::default(), work: 0, damage }
    }

    /// Replaces `piece` with the first readings in `times`, in order. Returns the time up to which
    /// it has them all.
    pub fn read(
        &mut self,
        wanted: &Wanted<'_>,
        times: RangeInclusive<u64>,
        piece: &mut Piece,
    ) -> io::Result<u64> {
        let (from, mut until) = times.into_inner();
        let (topic, limit, enough) =
            (wanted.topic.as_bytes(), wanted.limit, self.work + wanted.limit);
        piece.fields.clear();
        piece.readings.clear();
        let (mut decoder, mut work) = (std::mem::take(&mut self.decoder), self.work);
        // The numbers of batches lie close together, so ranks count from the lowest.
        let lowest = self.files.iter().map(|file| file.0.last).min().unwrap_or(0);
        for index in 0..self.files.len() {
            let name = self.files[index].0;
            if name.from > until {
                break;
            } else if name.to < from {
                continue;
            }
            let rank = (name.last - lowest).min(u64::from(u32::MAX / 2)) as u32;
            self.visit(index, (topic, from), &mut |entry| {
                if entry.topic != topic || entry.first > until || entry.last < from {
                    return Some((entry.topic, entry.first) <= (topic, until));
                }
                let before = piece.readings.len();
                let rows = piece.add(entry, wanted.field, from..=until, rank, &mut decoder)?;
                work += rows.max(piece.readings.len() - before);
                if work >= enough {
                    until = until.min(entry.last);
                }
                Some(entry.last < until)
            })?;
            // Many files can overlap, and each adds a chunk.
            if piece.readings.len() > 2 * limit + MAX_CELLS {
                until = piece.cut(limit, until);
            }
        }
        for (recent, rank) in wanted.recent.iter().zip(u32::MAX / 2 + 1..) {
            let start = recent.readings.partition_point(|it| it.time < from);
            until = until.min(recent.readings.get(start + limit).map_or(until, |it| it.time));
            let ids =
                Vec::from_iter(recent.fields.iter().map(|name| piece.id_of(name, wanted.field)));
            for reading in recent.readings[start..].iter().take_while(|it| it.time <= until) {
                let field = ids[reading.field as usize];
                piece.readings.extend(field.map(|field| Reading { field, rank, ..*reading }));
                work += 1;
            }
        }
        (self.decoder, self.work) = (decoder, work);
        Ok(piece.cut(usize::MAX, until))
    }

    /// The first topic after `after` that any file has.
    pub fn next_topic(&mut self, after: Option<&str>) -> io::Result<Option<String>> {
        let (mut next, start) = (None::<String>, after.unwrap_or_default().as_bytes());
        for index in 0..self.files.len() {
            self.visit(index, (start, if after.is_some() { u64::MAX } else { 0 }), &mut |entry| {
                if after.is_some() && entry.topic <= start {
                    return Some(true);
                }
                if next.as_ref().is_none_or(|next| entry.topic < next.as_bytes()) {
                    next = Some(str::from_utf8(entry.topic).ok()?.into());
                }
                Some(false)
            })?;
        }
        Ok(next)
    }

    /// Visits every chunk. `visit` returns `None` if one is damaged.
    pub fn visit_all(&mut self, visit: &mut dyn FnMut(Entry<'_>) -> Option<()>) -> io::Result<()> {
        (0..self.files.len()).try_for_each(|index| {
            self.visit(index, (&[], 0), &mut |entry| visit(entry).map(|()| true))
        })
    }

    fn visit(
        &mut self,
        index: usize,
        key: (&[u8], u64),
        visit: &mut dyn FnMut(Entry<'_>) -> Option<bool>,
    ) -> io::Result<()> {
        let (name, slot) = &mut self.files[index];
        let mut reader = match slot.take() {
            Some(reader) => (reader, self.open -= 1).0,
            None => match self.disk.open(&name.to_string()) {
                // Deleting old files is a fair way to make room.
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
                file => Reader::open(file?, *name)?,
            },
        };
        let result = reader.visit_from(key, visit);
        for damage in reader.damage.drain(..) {
            if !self.damage.contains(&damage) {
                self.damage.push(damage);
            }
        }
        if self.open < MAX_OPEN {
            (*slot, self.open) = (Some(reader), self.open + 1);
        }
        result
    }
}

impl Piece {
    /// Puts the readings in order of time and field, and keeps one of each.
    pub fn sort(&mut self) {
        if !self.readings.is_sorted_by(|a, b| (a.time, a.field) < (b.time, b.field)) {
            self.readings.sort_by_key(|it| (it.time, it.field, !it.rank));
            self.readings.dedup_by_key(|it| (it.time, it.field));
        }
    }

    /// Sorts, and keeps what is no later than `until`, and about `limit` readings at most. Returns
    /// the time up to which that is all.
    fn cut(&mut self, limit: usize, until: u64) -> u64 {
        self.sort();
        let until = self.readings.get(limit).map_or(until, |it| it.time.min(until));
        self.readings.truncate(self.readings.partition_point(|it| it.time <= until));
        until
    }

    /// Adds the readings that a chunk has in `times`, and returns how many rows it has.
    pub fn add(
        &mut self,
        entry: Entry<'_>,
        wanted: Option<&str>,
        times: RangeInclusive<u64>,
        rank: u32,
        decoder: &mut Decoder,
    ) -> Option<usize> {
        let (mut body, from, until) = (entry.body, *times.start(), entry.last.min(*times.end()));
        let rows = decoder.take_times(&mut body)?;
        for (name, count) in entry.fields().zip(1..) {
            let column = Decoder::take_column(&mut body)?;
            // A single row may have any number of fields.
            (rows == 1 || rows * count <= MAX_CELLS).then_some(())?;
            let Some(field) = self.id_of(name, wanted) else { continue };
            self.readings.reserve(rows);
            decoder.read_column(column, |offset, value| {
                let time = entry.first.wrapping_add(offset);
                if from <= time && time <= until {
                    self.readings.push(Reading { time, field, rank, value });
                }
            })?;
        }
        Some(rows)
    }

    /// The position of a field, unless another one is `wanted`.
    fn id_of(&mut self, name: &str, wanted: Option<&str>) -> Option<u32> {
        wanted.is_none_or(|wanted| wanted == name).then(|| {
            self.fields.iter().position(|known| **known == *name).unwrap_or_else(|| {
                self.fields.push(name.into());
                self.fields.len() - 1
            }) as u32
        })
    }
}
