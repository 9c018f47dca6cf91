//! Counts what one consumer has received, by the stamp in each payload.

use std::collections::BTreeMap;

use super::{Result, reading};

/// A stamp has 48 bits for the sequence number, below 16 for the publisher.
const SEQUENCE_BITS: u32 = 48;
pub const MAX_COUNT: u64 = (1 << SEQUENCE_BITS) - 1;
/// Keeps the timings of one list within 40 MB.
pub const MAX_TIMINGS: u64 = 10_000_000;

#[derive(Default)]
pub struct Counter {
    /// Messages, not counting duplicates.
    pub received: u64,
    pub duplicated: u64,
    /// Messages that came after a later one from the same publisher.
    pub out_of_order: u64,
    /// How many nanoseconds each message took, if the payloads are readings.
    pub timings: Option<Vec<u32>>,
    size: usize,
    publishers: Vec<Sequence>,
}

#[derive(Clone, Default)]
struct Sequence {
    /// One past the highest number seen.
    next: u64,
    /// The start and end of each run of numbers below `next` that are missing.
    gaps: BTreeMap<u64, u64>,
}

/// Names this publisher's message with this number. Any payload but a reading begins with that.
#[inline]
pub fn stamp(publisher: usize, number: u64) -> u64 {
    (publisher as u64) << SEQUENCE_BITS | number
}

impl Counter {
    pub fn new(publishers: usize, size: usize) -> Self {
        Self { size, publishers: vec![Sequence::default(); publishers], ..Self::default() }
    }

    /// One past the highest number seen from this publisher.
    pub fn high_water_mark(&self, publisher: usize) -> u64 {
        self.publishers[publisher].next
    }

    #[inline]
    pub fn count(&mut self, payload: &[u8]) -> Result<()> {
        let stamp = match &mut self.timings {
            None => payload.first_chunk().map(|bytes| u64::from_le_bytes(*bytes)),
            Some(timings) => reading::read(payload).map(|(stamp, nanos)| {
                timings.extend((self.received < MAX_TIMINGS).then_some(nanos));
                stamp
            }),
        };
        let stamp = stamp.unwrap_or(u64::MAX);
        let publisher = self.publishers.get_mut((stamp >> SEQUENCE_BITS) as usize);
        let Some(sequence) = publisher.filter(|_| payload.len() == self.size) else {
            return Err(foreign_message(payload.len()).into());
        };
        let number = stamp & MAX_COUNT;
        if number >= sequence.next {
            if number > sequence.next {
                sequence.gaps.insert(sequence.next, number);
            }
            sequence.next = number + 1;
            self.received += 1;
        } else if sequence.fill_gap(number) {
            self.received += 1;
            self.out_of_order += 1;
        } else {
            self.duplicated += 1;
        }
        Ok(())
    }
}

#[cold]
fn foreign_message(len: usize) -> String {
    format!("a message of {len} bytes arrived that is not this run's; check --name and --size")
}

impl Sequence {
    /// Whether `number` was missing until now.
    fn fill_gap(&mut self, number: u64) -> bool {
        let nearest = self.gaps.range(..=number).next_back();
        let Some((&start, &end)) = nearest.filter(|&(_, &end)| number < end) else { return false };
        self.gaps.remove(&start);
        let parts = [(start, number), (number + 1, end)];
        self.gaps.extend(parts.into_iter().filter(|(start, end)| start < end));
        true
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn it_agrees_with_a_set_of_all_that_was_seen() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut counter, mut payload) = (Counter::new(2, 9), [0; 9]);
        let (mut seen, mut next, mut late) = (HashSet::new(), [0; 2], 0);
        for turn in 0..2000 {
            let (publisher, number) = (random.usize(..2), turn / 2 + random.u64(..20));
            payload[..8].copy_from_slice(&stamp(publisher, number).to_le_bytes());
            counter.count(&payload).unwrap();
            late += u64::from(seen.insert((publisher, number)) && number < next[publisher]);
            next[publisher] = next[publisher].max(number + 1);
        }
        assert_eq!(counter.received, seen.len() as u64);
        assert_eq!(counter.duplicated, 2000 - counter.received);
        assert_eq!(counter.out_of_order, late);
        assert_eq!([counter.high_water_mark(0), counter.high_water_mark(1)], next);
    }

    #[test]
    fn a_foreign_message_is_an_error() {
        let mut counter = Counter::new(1, 8);
        for payload in [&b""[..], &[0; 9], b"stranger"] {
            assert!(counter.count(payload).is_err());
        }
    }
}
