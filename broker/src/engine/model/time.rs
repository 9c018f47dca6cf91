//! Time as the engine is told it. Everything is in milliseconds.

use serde::{Deserialize, Serialize};

/// A deadline that never comes.
pub const NEVER: u64 = u64::MAX;

/// 2025-01-01. A wall clock that reads earlier was never set.
const EARLIEST_PLAUSIBLE: u64 = 1_735_689_600_000;

/// A reading of both clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Now {
    /// Never steps, and carries on across restarts. Timeouts, delays and lifetimes use it.
    pub steady: u64,
    /// Since 1970. It may be wrong, and may step either way.
    pub wall: u64,
}

impl Now {
    /// The wall clock, if it has been set.
    pub fn plausible_wall(self) -> Option<u64> {
        (self.wall >= EARLIEST_PLAUSIBLE).then_some(self.wall)
    }

    /// What the steady clock will read after `delay`.
    #[inline]
    pub fn after(self, delay: u64) -> u64 {
        self.steady.saturating_add(delay)
    }

    /// What the wall clock reads when the steady clock reads `steady`.
    #[cfg(any(feature = "api", feature = "cluster"))]
    pub fn wall_at(self, steady: u64) -> u64 {
        self.wall.saturating_add(steady).saturating_sub(self.steady)
    }

    /// The time at a restart, given that `self` is the last reading stored.
    ///
    /// Downtime counts only if a clock that was set has moved forward. A clock that gets set while
    /// the broker is down would otherwise make it 55 years.
    pub fn resume(self, wall: u64) -> Self {
        let downtime = self.plausible_wall().map_or(0, |then| wall.saturating_sub(then));
        Self { steady: self.steady.saturating_add(downtime), wall }
    }

    /// When something is `due`, by the wall clock.
    #[cfg(any(feature = "api", feature = "cluster"))]
    pub fn wall_of(self, due: Due) -> u64 {
        match due {
            Due::Steady(at) => self.wall_at(at),
            Due::Wall(at) => at,
        }
    }

    /// Whether the wall clock was stepped since `earlier`.
    pub fn stepped_since(self, earlier: Self) -> bool {
        let expected = earlier.wall.saturating_add(self.steady.saturating_sub(earlier.steady));
        expected.abs_diff(self.wall) > 2_000
    }
}

/// When a scheduled message is routed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Due {
    /// At this reading of the steady clock: the end of a delay.
    Steady(u64),
    /// At this reading of the wall clock.
    Wall(u64),
}

/// Keeps a kind of log line from flooding the log.
#[derive(Clone, Copy, Debug, Default)]
pub struct Throttle {
    /// When a whole burst is allowed again.
    refilled_at: u64,
    skipped: u64,
}

impl Throttle {
    const BURST: u64 = 5;
    const INTERVAL: u64 = 10_000;

    /// If a line may be written now, returns how many were skipped before it.
    pub fn pass(&mut self, now: u64) -> Option<u64> {
        let refilled_at = self.refilled_at.max(now) + Self::INTERVAL;
        if refilled_at > now + Self::BURST * Self::INTERVAL {
            self.skipped += 1;
            return None;
        }
        self.refilled_at = refilled_at;
        Some(std::mem::take(&mut self.skipped))
    }
}
