//! Answers a query as JSON or CSV, a part at a time.

use std::fmt::{self, Write};
use std::io;
use std::ops::RangeInclusive;
use std::time::{Duration, UNIX_EPOCH};

use super::aggregate::Aggregate;
use super::batch::Batch;
use super::clock::LATEST;
use super::scan::{Piece, Scan, Wanted};
use super::value::Value;
use crate::store::disk::Disk;

/// A part ends once it has this much text, has decoded this many readings, or has this many topics.
const PART_BYTES: usize = 64 * 1024;
const PART_READINGS: usize = 128 * 1024;
const PART_TOPICS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Csv,
}

#[derive(Clone, Debug)]
pub struct Query {
    pub field: Option<String>,
    pub times: RangeInclusive<u64>,
    /// With this, each row sums up a stretch of that length. The stretches are counted from 1970.
    pub step: Option<u64>,
    pub format: Format,
}

#[derive(Debug)]
pub struct Export {
    query: Query,
    topics: Vec<Box<str>>,
    /// The topic that is being read, and the time from which it goes on.
    position: (usize, u64),
    has_begun: bool,
    has_rows: bool,
    /// The start of the unfinished step, and what each field has in it.
    step_at: u64,
    step: Vec<(String, Aggregate)>,
}

/// A time in RFC 3339, with milliseconds.
pub fn rfc3339(time: u64) -> impl fmt::Display {
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(time.min(LATEST)))
}

pub fn json_string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

impl Export {
    /// The rows come in the order of `topics`, and then of time.
    pub fn new(query: Query, topics: Vec<Box<str>>) -> Self {
        let position = (0, *query.times.start());
        Self {
            query,
            topics,
            position,
            has_begun: false,
            has_rows: false,
            step_at: 0,
            step: Vec::new(),
        }
    }

    pub fn is_done(&self) -> bool {
        self.has_begun && self.position.0 == self.topics.len()
    }

    /// The topics that the next part may read.
    pub fn next_topics(&self) -> &[Box<str>] {
        let rest = &self.topics[self.position.0..];
        &rest[..rest.len().min(PART_TOPICS)]
    }

    pub(super) fn times(&self) -> RangeInclusive<u64> {
        self.query.times.clone()
    }

    pub(super) fn fill<D: Disk>(
        &mut self,
        scan: &mut Scan<'_, D>,
        recent: &[&Batch],
        out: &mut String,
    ) -> io::Result<()> {
        let Query { times, step, format, .. } = self.query.clone();
        if !std::mem::replace(&mut self.has_begun, true) {
            *out += match (format, step) {
                (Format::Json, _) => "[",
                (Format::Csv, None) => "time,topic,field,value\r\n",
                (Format::Csv, Some(_)) => "time,topic,field,min,mean,max\r\n",
            };
        }
        let (end, mut piece) = (self.position.0 + self.next_topics().len(), Piece::default());
        let (mut pending, mut pending_of) = (Vec::new(), None);
        while let (index, from) = self.position
            && index < end
            && out.len() < PART_BYTES
            && scan.work < PART_READINGS
        {
            let topic = &self.topics[index];
            if pending_of.replace(index) != Some(index) {
                pending = Vec::from_iter(recent.iter().filter_map(|batch| batch.read(topic)));
            }
            let (field, limit) =
                (self.query.field.as_deref(), if step.is_some() { 4096 } else { 1024 });
            let wanted = Wanted { topic, field, recent: &pending, limit };
            let until = scan.read(&wanted, from..=*times.end(), &mut piece)?;
            let labels =
                Vec::from_iter(piece.fields.iter().map(|field| label(format, topic, field)));
            match step {
                Some(step) => self.add_to_steps(&piece, &labels, step, out),
                None => piece.readings.iter().for_each(|reading| {
                    self.begin_row(reading.time, &labels[reading.field as usize], out);
                    self.end_row(&[("value", reading.value)], out);
                }),
            }
            self.position = match until < *times.end() {
                true => (index, until + 1),
                false => {
                    self.end_step(out);
                    self.step.clear();
                    (index + 1, *times.start())
                }
            };
        }
        if self.is_done() && format == Format::Json {
            *out += "\n]\n";
        }
        Ok(())
    }

    fn add_to_steps(&mut self, piece: &Piece, labels: &[String], step: u64, out: &mut String) {
        let slots = Vec::from_iter(labels.iter().map(|label| {
            self.step.iter().position(|it| it.0 == *label).unwrap_or_else(|| {
                self.step.push((label.clone(), Aggregate::default()));
                self.step.len() - 1
            })
        }));
        for reading in &piece.readings {
            if reading.time.wrapping_sub(self.step_at) >= step {
                self.end_step(out);
                self.step_at = reading.time - reading.time % step;
            }
            self.step[slots[reading.field as usize]].1.add(reading.value);
        }
    }

    fn end_step(&mut self, out: &mut String) {
        let mut step = std::mem::take(&mut self.step);
        for (label, aggregate) in step.iter_mut().filter(|it| !it.1.is_empty()) {
            self.begin_row(self.step_at, label, out);
            self.end_row(&std::mem::take(aggregate).values(), out);
        }
        self.step = step;
    }

    fn begin_row(&mut self, time: u64, label: &str, out: &mut String) {
        let separator = if std::mem::replace(&mut self.has_rows, true) { ",\n" } else { "\n" };
        let _ = match self.query.format {
            Format::Json => write!(out, "{separator}{{\"time\":{time}{label}"),
            Format::Csv => write!(out, "{}{label}", rfc3339(time)),
        };
    }

    fn end_row(&self, values: &[(&str, Value)], out: &mut String) {
        for (name, value) in values {
            let _ = match (self.query.format, value) {
                (Format::Json, _) => write!(out, ",\"{name}\":{value}"),
                (Format::Csv, Value::Gap) => write!(out, ","),
                (Format::Csv, _) => write!(out, ",{value}"),
            };
        }
        *out += if self.query.format == Format::Json { "}" } else { "\r\n" };
    }
}

/// The part of a row that names its series.
fn label(format: Format, topic: &str, field: &str) -> String {
    match format {
        Format::Json => {
            format!(",\"topic\":{},\"field\":{}", json_string(topic), json_string(field))
        }
        Format::Csv => format!(",{},{}", csv_cell(topic), csv_cell(field)),
    }
}

/// A spreadsheet takes a cell that starts like a formula for one, unless an apostrophe comes first.
/// Some split at semicolons and tabs too.
fn csv_cell(text: &str) -> String {
    let is_formula = text.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r']);
    let cell = format!("{}{}", if is_formula { "'" } else { "" }, text.replace('"', "\"\""));
    if text.contains([',', ';', '"', '\t', '\r', '\n']) { format!("\"{cell}\"") } else { cell }
}
