//! Makes sure that the broker was listening before it finds a peer silent.

use super::NEVER;

/// A timeout counts only if the broker has been running for a grace period before it.
///
/// After a pause or a stall, timers are due while the input that would have met them still waits in
/// the sockets. So the owner of a timeout looks at it one grace period early. If that look comes
/// late, the timeout moves by as much, and the input is read meanwhile.
#[derive(Clone, Copy, Debug)]
pub struct Grace {
    /// When the running grace period ends, or `NEVER` if none runs.
    ends_at: u64,
    period: u16,
    /// Whether the running period follows one that a stall cut into. There is no third, or a broker
    /// that is always busy would keep dead clients for ever.
    is_second: bool,
}

impl Grace {
    /// In milliseconds. It is ample for reading every socket once.
    pub const PERIOD: u64 = 500;
    /// A look that is later than this many milliseconds shows a stall.
    pub const STALL: u64 = 100;

    /// Makes one for timeouts that are at least `shortest` long.
    pub fn new(shortest: u64) -> Self {
        Self { ends_at: NEVER, period: Self::PERIOD.min(shortest / 2) as u16, is_second: false }
    }

    /// When to call [`has_passed`](Self::has_passed) for `timeout`, at the latest.
    #[inline]
    pub fn next_look(&self, timeout: u64) -> u64 {
        match (self.ends_at, timeout) {
            (NEVER, NEVER) => NEVER,
            (NEVER, _) => timeout.saturating_sub(self.period.into()),
            (ends_at, _) => ends_at,
        }
    }

    /// Whether `timeout` has passed while the broker was listening.
    pub fn has_passed(&mut self, timeout: u64, now: u64) -> bool {
        let full_period = now + u64::from(self.period);
        let has_stalled = now.saturating_sub(self.ends_at) > Self::STALL;
        (self.ends_at, self.is_second) = match self.ends_at {
            _ if timeout > full_period => (NEVER, false),
            NEVER => (full_period, false),
            _ if has_stalled && !self.is_second => (full_period, true),
            ends_at if timeout > ends_at.max(now) => (timeout, false),
            ends_at => return ends_at <= now,
        };
        self.ends_at <= now
    }
}
