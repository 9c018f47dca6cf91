//! When each client, queue and will next needs attention.

use std::collections::BTreeSet;

use super::queue::QueueKey;
use crate::engine::model::NEVER;

/// At most one timer for each owner, which keeps the time that it is armed for.
///
/// A timer only moves earlier. When a deadline moves later, as a keep-alive does with every frame,
/// the timer fires early and is armed again, so a busy client costs nothing here.
#[derive(Debug, Default)]
pub struct Timers(BTreeSet<(u64, Timer)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Client(usize),
    Queue(QueueKey),
    Will(u64),
}

impl Timers {
    pub fn next(&self) -> u64 {
        self.0.first().map_or(NEVER, |&(at, _)| at)
    }

    /// Makes `timer` fire no later than `at`.
    #[inline]
    pub fn arm(&mut self, timer: Timer, armed: &mut u64, at: u64) {
        if at < *armed {
            self.disarm(timer, armed);
            self.0.insert((at, timer));
            *armed = at;
        }
    }

    pub fn disarm(&mut self, timer: Timer, armed: &mut u64) {
        self.0.remove(&(std::mem::replace(armed, NEVER), timer));
    }

    /// Takes a timer that is due. Its owner must note that it is not armed any more.
    pub fn pop_due(&mut self, now: u64) -> Option<Timer> {
        if self.next() <= now { self.0.pop_first().map(|(_, timer)| timer) } else { None }
    }
}
