//! Recent samples of the broker's counters, for charts. It reads no clock and sets no timer.
//!
//! Counters change only during a turn of the hub. So the first turn of each second takes the sample
//! for the last second that had a turn, and a second without a sample repeats the one before. An
//! idle broker is never woken to take one.

use std::collections::VecDeque;

use crate::engine::{Engine, NEVER};
use crate::scheduler::Scheduler;

const SECOND: u64 = 1_000;
/// The step of each span in seconds, and how many steps it has.
const SPANS: [(u64, u64); 3] = [(1, 300), (10, 360), (300, 288)];

#[derive(Debug)]
pub struct Samples {
    /// The steady time from which the next turn takes a sample.
    pub due: u64,
    pub started_at: u64,
    /// The second of the latest turn, counted from the start.
    second: u64,
    /// For each span, oldest first: a number of steps, and the sample after that many.
    samples: [VecDeque<(u64, Sample)>; 3],
}

#[derive(Clone, Copy, Debug)]
pub enum Span {
    Minutes,
    Hour,
    Day,
}

/// The counters at one moment. The first seven are totals that only rise, and the rest are gauges.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    pub published: u64,
    pub delivered: u64,
    pub unmatched: u64,
    pub dropped: u64,
    pub refused: u64,
    pub written_bytes: u64,
    pub wear_bytes: u64,
    pub clients: u64,
    pub backlog: u64,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
}

/// The samples for a span's completed steps.
#[derive(Debug)]
pub struct Steps {
    /// In milliseconds.
    pub step: u64,
    /// By the steady clock.
    pub end: u64,
    /// One sample from before the first step, and one after each step.
    pub samples: Vec<Sample>,
}

impl Samples {
    /// Takes no samples.
    pub fn off() -> Self {
        Self { due: NEVER, started_at: 0, second: 0, samples: Default::default() }
    }

    pub fn start(now: u64, first: Sample) -> Self {
        let samples = [(); 3].map(|()| VecDeque::from([(0, first)]));
        Self { due: now + SECOND, started_at: now, second: 0, samples }
    }

    /// Call this before a turn that is at or past [`due`](Self::due).
    pub fn record(&mut self, now: u64, sample: Sample) {
        let second = (now - self.started_at) / SECOND;
        for (samples, (step, steps)) in self.samples.iter_mut().zip(SPANS) {
            if second / step > self.second / step {
                samples.push_back((self.second / step + 1, sample));
            }
            // Keep the last sample from before the span, since it is the span's starting value.
            while samples.get(1).is_some_and(|&(after, _)| after + steps <= second / step) {
                samples.pop_front();
            }
        }
        (self.second, self.due) = (second, self.started_at + (second + 1) * SECOND);
    }

    /// Call this in a turn.
    pub fn steps(&self, span: Span) -> Steps {
        let ((step, steps), samples) = (SPANS[span as usize], &self.samples[span as usize]);
        let whole = self.second / step;
        let after = |steps| {
            let later = samples.partition_point(|&(after, _)| after <= steps);
            samples.get(later.saturating_sub(1)).map(|&(_, sample)| sample).unwrap_or_default()
        };
        let samples = (whole.saturating_sub(steps)..=whole).map(after).collect();
        Steps { step: step * SECOND, end: self.started_at + whole * step * SECOND, samples }
    }
}

impl Sample {
    pub fn of(engine: &Engine, scheduler: &Scheduler) -> Self {
        let (stats, totals, usage) = (engine.stats(), engine.inspect().totals(), scheduler.usage());
        let [dropped, refused, rejected] =
            stats.causes().map(|causes| causes.iter().map(|cause| cause.count).sum::<u64>());
        Self {
            published: stats.published,
            delivered: stats.delivered,
            unmatched: stats.unmatched,
            dropped,
            refused: refused + rejected,
            written_bytes: usage.wear.written_bytes,
            wear_bytes: usage.wear.page_bytes,
            clients: totals.online as u64,
            backlog: totals.depth.live(),
            memory_bytes: engine.memory_used() as u64,
            disk_bytes: usage.total,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes a turn at each of these times, which publishes one message.
    fn after_turns(times: impl IntoIterator<Item = u64>) -> Samples {
        let mut taken = Samples::start(500, Sample::default());
        for (published, now) in (0..).zip(times) {
            if now + 500 >= taken.due {
                taken.record(now + 500, Sample { published, ..Sample::default() });
            }
        }
        taken
    }

    fn published(taken: &Samples, span: Span) -> Vec<u64> {
        taken.steps(span).samples.iter().map(|sample| sample.published).collect()
    }

    #[test]
    fn what_happened_before_an_idle_time_stays_in_its_own_step() {
        let taken = after_turns([100, 200, 1_500, 5_000]);
        assert_eq!(published(&taken, Span::Minutes), [0, 2, 3, 3, 3, 3]);
        assert_eq!(taken.steps(Span::Minutes).end, 5_500);
        assert_eq!(published(&after_turns([100, 12_000, 35_000]), Span::Hour), [0, 1, 2, 2]);
    }

    #[test]
    fn a_span_keeps_only_its_steps() {
        let taken = after_turns((0..=2 * 86_400).map(|second| second * SECOND));
        assert_eq!(taken.samples.each_ref().map(VecDeque::len), [301, 361, 289]);
        let day = published(&taken, Span::Day);
        assert_eq!((day.len(), day[0], day[288]), (289, 86_400, 2 * 86_400));
        let idle = after_turns([0, 1, 3 * 86_400 * SECOND]);
        assert_eq!(published(&idle, Span::Day), [2; 289]);
    }
}
