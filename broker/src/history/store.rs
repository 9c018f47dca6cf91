//! The history's folder: which files there are, when small ones are merged, and which ones go.
//!
//! Each batch is written as a new file, together with the small files before it if that pays. The
//! new file's name says which batches it holds, so a start can finish a merge that a crash cut short.

use std::io;

use super::Map;
use super::batch::{Batch, Series};
use super::export::Export;
use super::file::{Damage, FORMAT, FileName, SALT, Writer};
use super::scan::{MAX_OPEN, Piece, Scan, Wanted};
use super::settings::Settings;
use crate::store::disk::{Disk, File};
use crate::store::frame;
use crate::store::wear::Wear;

/// The list of series, which saves a start from reading every file.
pub const SERIES: &str = "series.v1";
const PARTIAL: &str = "next.partial";
/// A file with this many bytes for each topic compresses well, and is not merged again.
const FULL_TOPIC_BYTES: u64 = 2048;
/// Files that are so small that rewriting them costs this much for each batch are merged at once.
const SPARE_BYTES: u64 = 2048;
/// The list of series is saved when a start would otherwise have to read this much.
const UNLISTED_BYTES: u64 = 1 << 20;

/// Says whether a topic's field is meant.
type Selection<'a> = &'a dyn Fn(&str, &str) -> bool;

pub struct Store<D: Disk> {
    disk: D,
    quota: u64,
    /// With their lengths, in order of their batches.
    files: Vec<(FileName, u64)>,
    last_batch: u64,
    /// The files up to this batch are not merged, because one of them could not be read.
    merge_after: u64,
    /// The batch up to which the list of series covers the files.
    listed: u64,
    /// Files that a newer one holds, and that can go once its name is synced.
    merged: Vec<FileName>,
    /// All that has been found since the start.
    pub damage: Vec<Damage>,
}

impl<D: Disk> Store<D> {
    /// Also returns the series that it has.
    pub fn open(disk: D, settings: &Settings) -> io::Result<(Self, Vec<Series>)> {
        let (names, merged) = list(&disk)?;
        let size = |name: FileName| Ok((name, disk.open(&name.to_string())?.size()?));
        let files = names.into_iter().map(size).collect::<io::Result<Vec<_>>>()?;
        let stored = load(&disk, SERIES).ok().flatten();
        let list = stored.and_then(|bytes| postcard::from_bytes(&bytes).ok());
        let (listed, series): (u64, Vec<Series>) = list.unwrap_or_default();
        let last_batch = files.last().map_or(0, |file| file.0.last).max(listed);
        let (quota, damage) = (settings.quota, Vec::new());
        let mut store =
            Self { disk, quota, files, last_batch, merge_after: 0, listed, merged, damage };
        let series = store.complete(series);
        Ok((store, series))
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.1).sum()
    }

    /// The times of the earliest and the latest reading.
    pub fn span(&self) -> Option<(u64, u64)> {
        let names = || self.files.iter().map(|file| file.0);
        names().map(|it| it.from).min().zip(names().map(|it| it.to).max())
    }

    pub fn wear(&self) -> Wear {
        self.disk.wear()
    }

    /// Stores a batch, and drops what is over the quota or from before the time `expired`. After an
    /// error, pass the same batch again.
    pub fn write(&mut self, batch: &Batch, expired: u64) -> io::Result<()> {
        self.last_batch += 1;
        let start = self.choose_merge(batch);
        let inputs = Vec::from_iter(self.files[start..].iter().map(|file| file.0));
        let batches = (inputs.first().map_or(self.last_batch, |it| it.first), self.last_batch);
        let written = self.rewrite(&inputs, batch, batches, expired, &|_, _| false);
        let written = written.inspect_err(|_| self.merge_after = self.last_batch)?;
        if let Some((name, _)) = written {
            self.disk.rename(PARTIAL, &name.to_string())?;
        }
        self.files.truncate(start);
        self.files.extend(written);
        self.merged.extend(inputs);
        self.disk.sync()?;
        while let Some(&name) = self.merged.last() {
            self.remove(name)?;
            self.merged.pop();
        }
        while let Some(index) = (0..self.files.len()).min_by_key(|&index| self.files[index].0.to)
            && (self.files[index].0.to < expired || self.bytes() > self.quota)
        {
            self.remove(self.files[index].0)?;
            self.files.remove(index);
        }
        Ok(())
    }

    /// Rewrites each file that has any of the `doomed` series, without them.
    pub fn delete(&mut self, doomed: Selection<'_>) -> io::Result<()> {
        for index in (0..self.files.len()).rev() {
            let (name, mut has_any) = (self.files[index].0, false);
            Scan::new(&self.disk, [name].into_iter(), &mut self.damage).visit_all(
                &mut |entry| {
                    let topic = str::from_utf8(entry.topic).ok()?;
                    has_any |= entry.fields().any(|field| doomed(topic, field));
                    Some(())
                },
            )?;
            if !has_any {
                continue;
            }
            match self.rewrite(&[name], &Batch::default(), (name.first, name.last), 0, doomed)? {
                // It keeps its name, so that one rename replaces it.
                Some((_, len)) => {
                    self.disk.rename(PARTIAL, &name.to_string())?;
                    self.files[index].1 = len;
                }
                None => {
                    self.disk.remove(&name.to_string())?;
                    self.files.remove(index);
                }
            }
        }
        self.disk.sync()
    }

    /// Adds the next part of an export to `out`. `recent` are the batches that are not stored yet.
    pub fn export(
        &mut self,
        export: &mut Export,
        recent: &[&Batch],
        out: &mut String,
    ) -> io::Result<()> {
        let times = export.times();
        let names = self.files.iter().map(|file| file.0);
        let names = names.filter(|it| it.from <= *times.end() && it.to >= *times.start());
        export.fill(&mut Scan::new(&self.disk, names, &mut self.damage), recent, out)
    }

    /// Whether it is time for [`save_series`](Self::save_series).
    pub fn wants_series(&self) -> bool {
        let unlisted = self.files.iter().filter(|file| file.0.last > self.listed);
        unlisted.map(|file| file.1).sum::<u64>() >= UNLISTED_BYTES
    }

    /// `series` must include all that the files have.
    pub fn save_series(&mut self, series: &[Series]) -> io::Result<()> {
        let bytes = postcard::to_extend(&(self.last_batch, series), Vec::new());
        self.save(SERIES, &bytes.map_err(io::Error::other)?)?;
        self.listed = self.last_batch;
        Ok(())
    }

    /// Replaces a small file, whole or not at all.
    pub fn save(&mut self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let (file, mut framed) = (self.disk.create(PARTIAL)?, Vec::new());
        frame::put(SALT, bytes, &mut framed);
        file.truncate(0)?;
        file.write(0, &framed)?;
        file.sync()?;
        self.disk.rename(PARTIAL, name)?;
        self.disk.sync()
    }

    pub fn load(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        load(&self.disk, name)
    }

    /// Chooses the files that are written again with `batch`, and returns the index of the first.
    fn choose_merge(&self, batch: &Batch) -> usize {
        let largest = (self.quota / 32).min(4 << 20);
        let is_full = |bytes: u64, topics: u64| bytes >= largest.min(topics * FULL_TOPIC_BYTES);
        let is_small = |file: &&(FileName, u64)| {
            !is_full(file.1, file.0.topics) && file.0.last > self.merge_after
        };
        let small = self.files.iter().rev().take(MAX_OPEN).take_while(is_small).count();
        let (mut bytes, mut topics) = (batch.file_bytes(), batch.topics().len() as u64);
        let (mut cheap, mut balanced) = (0, 0);
        for (&(name, len), count) in self.files.iter().rev().zip(1..=small) {
            // A file joins smaller ones only when they add up to its size, which keeps the work low.
            balanced = if len <= bytes { count } else { balanced };
            (bytes, topics) = (bytes + len, topics.max(name.topics));
            cheap = if bytes <= SPARE_BYTES * (1 + self.last_batch - name.last) {
                count
            } else {
                cheap
            };
        }
        // Merging takes away up to half of the size, with the names and the times of the chunks.
        let is_due = small == MAX_OPEN || is_full(bytes / 2, topics);
        self.files.len() - if is_due { balanced.max(cheap) } else { cheap }
    }

    /// Writes the readings of some files and a batch to the partial file. Returns its name and its
    /// length, unless it has none.
    fn rewrite(
        &mut self,
        inputs: &[FileName],
        batch: &Batch,
        batches: (u64, u64),
        expired: u64,
        doomed: Selection<'_>,
    ) -> io::Result<Option<(FileName, u64)>> {
        let mut writer = Writer::new(self.disk.create(PARTIAL)?, batches)?;
        let mut scan = Scan::new(&self.disk, inputs.iter().copied(), &mut self.damage);
        let (mut new, mut done) = (batch.topics().peekable(), None::<String>);
        let mut piece = Piece::default();
        while let Some(topic) = scan
            .next_topic(done.as_deref())?
            .into_iter()
            .chain(new.peek().map(|&it| it.into()))
            .min()
        {
            new.next_if_eq(&&*topic);
            let recent = batch.read(&topic);
            let wanted =
                Wanted { topic: &topic, field: None, recent: recent.as_slice(), limit: 8192 };
            let (mut from, mut has_any) = (Some(expired), false);
            while let Some(start) = from {
                from = scan.read(&wanted, start..=u64::MAX, &mut piece)?.checked_add(1);
                let is_doomed = Vec::from_iter(piece.fields.iter().map(|it| doomed(&topic, it)));
                piece
                    .readings
                    .retain(|it| !is_doomed[it.field as usize] && it.time <= super::clock::LATEST);
                has_any |= !piece.readings.is_empty();
                writer.push(&topic, &piece.fields, &piece.readings)?;
            }
            writer.name.topics += u64::from(has_any);
            done = Some(topic);
        }
        let name = writer.name;
        if name.topics == 0 { Ok(None) } else { writer.finish().map(|len| Some((name, len))) }
    }

    /// Adds the series in the files that are newer than their list.
    fn complete(&mut self, series: Vec<Series>) -> Vec<Series> {
        let mut all = Map::default();
        series.into_iter().for_each(|series| drop(all.insert(series.topic.clone(), series)));
        for &(name, _) in self.files.iter().filter(|file| file.0.last > self.listed) {
            let mut scan = Scan::new(&self.disk, [name].into_iter(), &mut self.damage);
            let read = scan.visit_all(&mut |entry| {
                let topic = str::from_utf8(entry.topic).ok()?;
                let new = || Series { topic: topic.into(), ..Series::default() };
                let series = all.entry(topic.into()).or_insert_with(new);
                for field in entry.fields() {
                    if !series.fields.iter().any(|known| **known == *field) {
                        series.fields.push(field.into());
                    }
                }
                series.last_at = series.last_at.max(entry.last);
                Some(())
            });
            if let Err(error) = read {
                tracing::error!("{error}; series that only this file has are not listed");
            }
        }
        all.into_values().collect()
    }

    /// Keeps a damaged file under another name, in case more can be saved from it.
    fn remove(&self, name: FileName) -> io::Result<()> {
        let is_damaged = self.damage.iter().any(|it| it.file == name);
        let removed = match is_damaged && self.merged.contains(&name) {
            true => self.disk.rename(&name.to_string(), &format!("{name}.damaged")),
            false => self.disk.remove(&name.to_string()),
        };
        removed
            .or_else(|error| (error.kind() == io::ErrorKind::NotFound).then_some(()).ok_or(error))
    }
}

/// The files of readings in order, and those that another one holds too.
pub fn list(disk: &impl Disk) -> io::Result<(Vec<FileName>, Vec<FileName>)> {
    let (mut current, mut merged) = (Vec::<FileName>::new(), Vec::new());
    for (name, format) in disk.list()?.iter().filter_map(|name| FileName::parse(name)) {
        if format > FORMAT {
            let why = format!("it has format {format}, and this build reads up to {FORMAT}");
            return Err(io::Error::other(why + "; run a newer MoteMQ on it"));
        }
        let Some(name) = name else { continue };
        let holds = |outer: FileName, inner: FileName| {
            outer.first <= inner.first && inner.last <= outer.last
        };
        if current.iter().any(|&other| holds(other, name)) {
            merged.push(name);
        } else {
            current.retain(|&other| !holds(name, other) || (merged.push(other), false).1);
            current.insert(current.partition_point(|other| other.last < name.last), name);
        }
    }
    Ok((current, merged))
}

/// Reads what [`Store::save`] wrote, if there is such a file.
pub fn load(disk: &impl Disk, name: &str) -> io::Result<Option<Vec<u8>>> {
    let file = match disk.open(name) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    let mut bytes = vec![0; file.size()?.min(64 << 20) as usize];
    file.read(0, &mut bytes)?;
    let damaged =
        || io::Error::new(io::ErrorKind::InvalidData, format!("history/{name} is damaged"));
    frame::take(SALT, &bytes).map(|bytes| Some(bytes.into())).ok_or_else(damaged)
}
