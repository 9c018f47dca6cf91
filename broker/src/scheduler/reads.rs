//! Reads of the journal: the memory of their indexes, and what follows when one fails.

use std::collections::VecDeque;
use std::io;

use super::{Event, JobKind, RETRY_INTERVAL, Scheduler};
use crate::engine::record::Read;
use crate::engine::{Charge, Engine, NEVER};
use crate::store::{Allowance, Job, OnReadError};

/// A read skips what it cannot get once it has failed for this long, and over this many tries.
const PATIENCE: u64 = 10 * 60_000;
const MIN_TRIES: u64 = 100;

#[derive(Debug)]
pub(super) struct Reads {
    /// The memory of the store's indexes. While a read runs, it includes what that may add.
    index: Charge,
    /// The reads that failed, one at most of each kind for a queue. They take turns.
    failed: VecDeque<Attempt>,
    retry_at: u64,
    /// How many tries have failed again, of all reads together.
    failed_retries: u64,
}

#[derive(Debug)]
pub(super) struct Attempt {
    read: Read,
    /// The time and `failed_retries` when it first failed.
    failing_since: Option<(u64, u64)>,
}

impl Reads {
    pub fn new(engine: &Engine) -> Self {
        Self { index: engine.new_charge(), failed: VecDeque::new(), retry_at: 0, failed_retries: 0 }
    }

    pub fn set_index_bytes(&mut self, bytes: usize) {
        self.index.set(bytes);
    }

    /// The next read that the engine wants, other than those that wait to be tried again.
    fn poll_fresh(&mut self, engine: &mut Engine) -> Option<Attempt> {
        loop {
            let read = engine.poll_read()?;
            match self.failed.iter_mut().find(|failed| is_same_need(&failed.read, &read)) {
                Some(failed) => failed.read = read,
                None => return Some(Attempt { read, failing_since: None }),
            }
        }
    }

    /// Makes the job for a read, and sets memory aside for the indexes to grow.
    fn job(&mut self, engine: &Engine, read: Read, on_error: OnReadError) -> Job {
        let budget = engine.limits().memory_budget;
        let grown = self.index.bytes() + budget.saturating_sub(engine.memory_used()) / 4;
        // With no index at all, each read would begin at the start of a segment.
        let index_bytes = grown.max(budget / 1024).min(index_ceiling(engine));
        self.index.set(index_bytes.max(self.index.bytes()));
        Job::Read(read, Allowance { index_bytes, on_error })
    }
}

impl Scheduler {
    pub(super) fn read_deadline(&self, engine: &Engine) -> u64 {
        if self.compaction.is_stopping() {
            return NEVER;
        }
        if self.usage.index > index_ceiling(engine) {
            return engine.now().steady;
        }
        if self.reads.failed.is_empty() {
            return engine.read_deadline();
        }
        self.reads.retry_at.max(engine.room_to_read_at()).min(engine.read_deadline())
    }

    pub(super) fn poll_read(&mut self, engine: &mut Engine) -> Option<(JobKind, Job)> {
        // What a read made a queue drop would not be stored, so the next start would count it again.
        if self.compaction.is_stopping() {
            return None;
        }
        let (now, reads) = (engine.now().steady, &mut self.reads);
        if self.usage.index > index_ceiling(engine) {
            return Some((JobKind::TrimIndexes, Job::TrimIndexes(index_ceiling(engine))));
        }
        if let Some(request) = self.browses.pop_front() {
            if let Some(read) = engine.inspect().browse_read(&request) {
                return Some((
                    JobKind::Browse(request),
                    reads.job(engine, read, OnReadError::Fail),
                ));
            }
            self.events.push_back(Event::Browsed(Ok(engine.inspect().browse(&request, None))));
        }
        let retry =
            reads.failed.pop_front_if(|_| reads.retry_at <= now && engine.make_room_to_read());
        let attempt = retry.or_else(|| reads.poll_fresh(engine))?;
        let is_hopeless = attempt.failing_since.is_some_and(|(since, tries)| {
            now - since >= PATIENCE && reads.failed_retries - tries >= MIN_TRIES
        });
        // A disk that cannot be written either has more wrong than a bad block, and may come back.
        let gives_up = is_hopeless && self.failure.is_none();
        let on_error = if gives_up { OnReadError::Skip } else { OnReadError::Fail };
        let job = reads.job(engine, attempt.read.clone(), on_error);
        Some((JobKind::Read(attempt), job))
    }

    pub(super) fn handle_failed_read(&mut self, now: u64, mut attempt: Attempt, error: &io::Error) {
        self.log_error(now, "read the journal", error);
        let reads = &mut self.reads;
        if attempt.failing_since.is_some() || reads.failed.is_empty() {
            reads.retry_at = now + RETRY_INTERVAL;
            reads.failed_retries += 1;
        }
        attempt.failing_since.get_or_insert((now, reads.failed_retries));
        reads.failed.push_back(attempt);
    }
}

/// The most memory that the indexes may take. They give way to clients and queues, and always leave
/// room for traffic.
fn index_ceiling(engine: &Engine) -> usize {
    let budget = engine.limits().memory_budget;
    (budget.saturating_sub(engine.lasting_memory()) / 4).clamp(budget / 64, budget / 8)
}

fn is_same_need(a: &Read, b: &Read) -> bool {
    match (a, b) {
        (Read::Backlog { queue: a, .. }, Read::Backlog { queue: b, .. }) => a == b,
        (Read::Bodies { queue: a, .. }, Read::Bodies { queue: b, .. }) => a == b,
        _ => false,
    }
}
