//! A set of deadlines, such as one for each client.

use std::collections::BTreeSet;

use super::NEVER;

/// Holds at most one timer for each key. The key's owner stores the time that it is armed for.
///
/// A timer only moves earlier. When a deadline moves later, as a keep-alive does with every frame,
/// the timer fires early and is armed again, so a busy client costs nothing here.
#[derive(Debug)]
pub struct Timers<K>(BTreeSet<(u64, K)>);

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<K: Copy + Ord> Timers<K> {
    pub fn next(&self) -> u64 {
        self.0.first().map_or(NEVER, |&(at, _)| at)
    }

    /// Makes `timer` fire no later than `at`.
    #[inline]
    pub fn arm(&mut self, timer: K, armed: &mut u64, at: u64) {
        if at < *armed {
            self.disarm(timer, armed);
            self.0.insert((at, timer));
            *armed = at;
        }
    }

    pub fn disarm(&mut self, timer: K, armed: &mut u64) {
        self.0.remove(&(std::mem::replace(armed, NEVER), timer));
    }

    /// Takes a timer that is due. Its owner must reset the stored time to `NEVER`.
    pub fn pop_due(&mut self, now: u64) -> Option<K> {
        if self.next() <= now { self.0.pop_first().map(|(_, timer)| timer) } else { None }
    }
}
