//! Readings on their way from memory to a file, and the list of a topic's series.

use serde::{Deserialize, Serialize};

use super::chunk::Reading;
use super::scan::Piece;
use super::value::Value;

/// The series of one topic. This is also its stored form.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Series {
    pub topic: Box<str>,
    pub fields: Vec<Box<str>>,
    /// The time of the topic's latest reading.
    pub last_at: u64,
}

/// A reading that is yet to be written. They are kept in postcard, at about 12 bytes each.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Pending {
    pub time: u64,
    /// Whether `time` is by the broker's clock, and so moves when that is set.
    pub is_arrival: bool,
    pub field: u8,
    pub value: Value,
}

impl Pending {
    pub fn put(&self, out: &mut Vec<u8>) {
        let mut buffer = [0; 32];
        out.extend_from_slice(
            postcard::to_slice(self, &mut buffer).expect("it has 27 bytes at most"),
        );
    }

    pub fn all(mut bytes: &[u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let pending;
            (pending, bytes) = postcard::take_from_bytes(bytes).ok()?;
            Some(pending)
        })
    }
}

/// The pending readings of some topics.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// In order of topic.
    topics: Vec<(Series, Vec<u8>)>,
    /// A series keeps its last reading in each stretch of this length.
    interval: u64,
}

impl Batch {
    pub(super) fn new(mut topics: Vec<(Series, Vec<u8>)>, interval: u64) -> Self {
        topics.sort_unstable_by(|a, b| a.0.topic.cmp(&b.0.topic));
        Self { topics, interval }
    }

    pub fn is_empty(&self) -> bool {
        self.topics.is_empty()
    }

    pub(super) fn topics(&self) -> impl ExactSizeIterator<Item = &str> {
        self.topics.iter().map(|(series, _)| &*series.topic)
    }

    /// About how large a file it makes.
    pub(super) fn file_bytes(&self) -> u64 {
        self.topics.iter().map(|(_, pending)| 16 + pending.len() as u64 / 8).sum()
    }

    pub(super) fn read(&self, topic: &str) -> Option<Piece> {
        let index = self.topics.binary_search_by(|it| (*it.0.topic).cmp(topic)).ok()?;
        let ((series, pending), interval) = (&self.topics[index], self.interval.max(1));
        let readings = Pending::all(pending).zip(0..).map(|(it, rank)| Reading {
            time: it.time,
            field: it.field.into(),
            rank,
            value: it.value,
        });
        let mut piece = Piece { fields: series.fields.clone(), readings: readings.collect() };
        piece.sort();
        // Going back in time, the first reading of a field in each interval is the one to keep.
        let mut kept = vec![u64::MAX; series.fields.len()];
        piece.readings.reverse();
        piece.readings.retain(|it| {
            std::mem::replace(&mut kept[it.field as usize], it.time / interval)
                != it.time / interval
        });
        piece.readings.reverse();
        Some(piece)
    }
}
