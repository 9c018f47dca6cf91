//! The time by which readings are kept. It is the wall clock, once that has been set.

use crate::engine::Now;

/// 2001-09-09. A device that gives an earlier time has a clock that was never set.
const EARLIEST: u64 = 1_000_000_000_000;
/// 2025-01-01, where time starts for a broker with no clock and no readings.
const FIRST_GUESS: u64 = 1_735_689_600_000;
/// In the year 4199. No time is later, so all of them can be written in RFC 3339.
pub const LATEST: u64 = 1 << 46;
/// How far ahead a device's clock may be, as when it mistakes its time zone.
const MAX_AHEAD: u64 = 24 * 60 * 60 * 1000;

#[derive(Debug)]
pub struct Clock {
    /// The latest reading, with this clock's time as its `wall`.
    last: Now,
    is_set: bool,
}

impl Clock {
    /// Without a wall clock, time goes on from the `newest` stored reading.
    pub fn new(newest: u64, now: Now) -> Self {
        let wall = now.plausible_wall().unwrap_or(FIRST_GUESS.max(newest + 1));
        Self { last: Now { wall, ..now }, is_set: now.plausible_wall().is_some() }
    }

    pub fn is_set(&self) -> bool {
        self.is_set
    }

    pub fn time(&self, now: Now) -> u64 {
        now.plausible_wall().unwrap_or_else(|| self.last.wall_at(now.steady)).min(LATEST)
    }

    /// Returns by how much the time has stepped since the last call, if it has.
    pub fn update(&mut self, now: Now) -> Option<i64> {
        let (earlier, is_set) = (self.last, now.plausible_wall().is_some());
        let now = Now { wall: self.time(now), ..now };
        let has_stepped = now.stepped_since(earlier) || (is_set && !self.is_set);
        (self.last, self.is_set) = (now, is_set);
        has_stepped.then(|| now.wall.wrapping_sub(earlier.wall_at(now.steady)) as i64)
    }

    /// Whether a device can have taken a reading at `time`.
    pub fn is_plausible(&self, time: u64, now: Now) -> bool {
        let latest = now.plausible_wall().map_or(LATEST, |wall| LATEST.min(wall + MAX_AHEAD));
        (EARLIEST..=latest).contains(&time)
    }
}
