//! Snapshots, and the sweeps that follow them to get space back.

use std::collections::VecDeque;
use std::io;
use std::ops::{Range, RangeInclusive};

use motemq_wire::Code;

use super::{Errand, Event, Keeper};
use crate::engine::{Durability, Engine, NEVER, Refusal, SnapshotCursor};
use crate::store::{Job, Outcome, SEQS_RESERVED};

/// One piece of a snapshot, which is all that traffic ever waits for.
const PIECE_BYTES: usize = 128 * 1024;
/// How long a little garbage is left, in case more follows.
const SWEEP_DELAY: u64 = 5_000;
/// The wait after upkeep failed.
const RETRY_DELAY: u64 = 10_000;
/// How many segments are judged, or removed, in one go.
const SWEEP_STEP: usize = 32;

#[derive(Debug)]
pub(super) struct Upkeep {
    step: Step,
    /// Calls of [`Keeper::save`] that are unanswered.
    saves_wanted: usize,
    /// How many of those, and of the engine's, the snapshot under way answers.
    saving: (usize, usize),
    /// A snapshot is wanted whatever the rules say.
    forced: bool,
    /// About where the last snapshot's segment began, whose name reserves sequence numbers.
    reserved_from: u64,
    /// The time and the engine's count of changes as the last snapshot began.
    saved: (u64, u64),
    began: (u64, u64),
    has_saved: bool,
    /// The garbage that the last sweep left.
    swept_garbage: u64,
    /// What the deep sweep under way wrote off. It counts again if that sweep leaves work undone.
    written_off: u64,
    sweep_at: u64,
    not_before: u64,
    stopping: bool,
}

#[derive(Debug)]
enum Step {
    Idle,
    /// Waits for all changes up to `mark` to be synced: before a snapshot, so that the segments
    /// behind it can go, and after its last piece, which makes it valid.
    Settle {
        mark: Option<u64>,
        then_commit: bool,
    },
    Write(SnapshotCursor),
    Commit,
    /// A deep sweep reads the segments, to rewrite those of which little is needed.
    List {
        deep: bool,
    },
    Sweep {
        segments: VecDeque<(u64, Range<u64>)>,
        deep: bool,
    },
}

impl Upkeep {
    pub fn new(engine: &Engine, forced: bool) -> Self {
        let saved = (engine.now().steady, engine.changes());
        Self {
            step: Step::Idle,
            saves_wanted: 0,
            saving: (0, 0),
            forced,
            reserved_from: engine.last_seq(),
            saved,
            began: saved,
            has_saved: false,
            swept_garbage: 0,
            written_off: 0,
            sweep_at: NEVER,
            not_before: 0,
            stopping: false,
        }
    }

    pub fn awaits_sync(&self, unsynced: RangeInclusive<u64>) -> bool {
        matches!(self.step, Step::Settle { mark: Some(mark), .. } if unsynced.contains(&mark))
    }
}

impl Keeper {
    /// Asks for a snapshot. [`Event::Saved`] follows.
    pub fn save(&mut self) {
        self.upkeep.saves_wanted += 1;
    }

    /// Asks for the last snapshot, and drops work that can wait for the next start.
    pub fn stop(&mut self) {
        self.upkeep.stopping = true;
        self.save();
    }

    /// When the last snapshot since the start began, by the steady clock.
    pub fn saved_at(&self) -> Option<u64> {
        self.upkeep.has_saved.then_some(self.upkeep.saved.0)
    }

    /// Whether no job is running, and no snapshot or sweep is under way.
    pub fn is_idle(&self) -> bool {
        self.running.is_none() && matches!(self.upkeep.step, Step::Idle)
    }

    pub(super) fn upkeep_deadline(&self, engine: &Engine) -> u64 {
        match self.upkeep.step {
            Step::Idle if self.upkeep.saves_wanted + engine.saves_wanted() == 0 => {
                self.sweep_at(engine).min(self.snapshot_at(engine)).max(self.upkeep.not_before)
            }
            Step::Settle { mark: Some(mark), .. } if self.synced < mark => NEVER,
            Step::Settle { mark: None, .. } if self.write_retry.is_some() => NEVER,
            _ => engine.now().steady,
        }
    }

    pub(super) fn poll_upkeep(&mut self, engine: &mut Engine) -> Option<(Errand, Job)> {
        if matches!(self.upkeep.step, Step::Idle) {
            self.start_upkeep(engine);
        }
        let job = match &mut self.upkeep.step {
            Step::Idle => return None,
            Step::Settle { mark: mark @ None, .. } => {
                // Staging more while the disk is behind would only take memory.
                if !engine.is_congested() {
                    *mark = engine.flush();
                }
                return None;
            }
            Step::Settle { mark: Some(mark), .. } if self.synced < *mark => return None,
            Step::Settle { then_commit: false, .. } => {
                self.upkeep.step = Step::Write(SnapshotCursor::default());
                Job::BeginSnapshot { first_seq: self.through + 1 }
            }
            Step::Settle { then_commit: true, .. } | Step::Commit => {
                self.upkeep.step = Step::Commit;
                Job::CommitSnapshot
            }
            Step::Write(cursor) => {
                let Some(piece) = engine.poll_snapshot(cursor, PIECE_BYTES) else {
                    self.upkeep.step = Step::Settle { mark: engine.flush(), then_commit: true };
                    return None;
                };
                Job::ExtendSnapshot(piece)
            }
            Step::List { .. } => Job::ListOld,
            Step::Sweep { .. } => self.sweep(engine)?,
        };
        Some((Errand::Upkeep, job))
    }

    pub(super) fn handle_upkeep(
        &mut self,
        engine: &mut Engine,
        result: io::Result<Outcome>,
        freed: u64,
    ) {
        match (&mut self.upkeep.step, result) {
            (Step::Commit, Ok(_)) => {
                (self.upkeep.reserved_from, self.upkeep.has_saved) = (self.through, true);
                (self.upkeep.saved, self.upkeep.forced) = (self.upkeep.began, false);
                self.answer_saves(engine, &Ok(()));
                self.upkeep.step = Step::List { deep: false };
            }
            (Step::List { deep }, Ok(Outcome::Old(segments))) => {
                self.upkeep.step = Step::Sweep { segments: segments.into(), deep: *deep };
            }
            (Step::List { .. } | Step::Sweep { .. }, result) => {
                // A deep sweep wrote its garbage off as it began.
                if !matches!(self.upkeep.step, Step::Sweep { deep: true, .. }) {
                    engine.set_garbage(engine.garbage().saturating_sub(freed));
                }
                if let Err(error) = result {
                    self.recount_garbage(engine);
                    self.log_error(engine.now().steady, "compact the journal", &error);
                    self.upkeep.not_before = engine.now().steady + RETRY_DELAY;
                    self.upkeep.sweep_at = self.upkeep.not_before;
                }
            }
            (_, Ok(_)) => {}
            (_, Err(error)) => self.abandon_save(engine, &error),
        }
    }

    /// Gives up the snapshot under way, if any. The sweep still follows, since it may make room.
    pub(super) fn abandon_save(&mut self, engine: &mut Engine, error: &io::Error) {
        if matches!(self.upkeep.step, Step::Settle { .. } | Step::Write(_) | Step::Commit) {
            let now = engine.now().steady;
            self.log_error(now, "save a snapshot", error);
            let why =
                format_args!("the snapshot failed: {error}; check the disk and its free space");
            self.answer_saves(engine, &Err(Refusal::new(Code::STORAGE, why)));
            self.upkeep.not_before = now + RETRY_DELAY;
            self.upkeep.step = Step::List { deep: false };
        }
    }

    fn answer_saves(&mut self, engine: &mut Engine, result: &Result<(), Refusal>) {
        let (own, clients) = std::mem::take(&mut self.upkeep.saving);
        self.upkeep.saves_wanted -= own;
        self.events.extend((0..own).map(|_| Event::Saved(result.clone())));
        engine.handle_saved(clients, result);
    }

    /// When a snapshot is due that nobody asked for.
    fn snapshot_at(&self, engine: &Engine) -> u64 {
        // Recovery replays this much at most, and a large snapshot is rewritten no more often than
        // it pays.
        let journal_limit = (4 * self.policy.segment_size()).max(2 * self.usage.snapshot);
        let upkeep = &self.upkeep;
        if upkeep.stopping {
            return NEVER;
        }
        let out_of_seqs = engine.last_seq() - upkeep.reserved_from >= SEQS_RESERVED / 4;
        if upkeep.forced || self.usage.since_snapshot >= journal_limit || out_of_seqs {
            return 0;
        }
        if engine.limits().durability != Durability::Snapshot {
            return NEVER;
        }
        let (saved_at, changes) = (upkeep.saved.0, engine.changes() - upkeep.saved.1);
        let met = self.policy.save_rules.iter().filter(|&&(_, needed)| changes >= needed);
        met.map(|&(after, _)| saved_at.saturating_add(after)).min().unwrap_or(NEVER)
    }

    fn sweep_at(&self, engine: &Engine) -> u64 {
        let (now, segment) = (engine.now().steady, self.policy.segment_size());
        let garbage = engine.garbage().saturating_sub(self.upkeep.swept_garbage);
        if self.upkeep.stopping {
            return NEVER;
        }
        if garbage < segment / 4 {
            return self.upkeep.sweep_at;
        }
        let pressing = garbage >= 4 * segment || self.trouble.is_some();
        self.upkeep.sweep_at.min(if pressing { now } else { now + SWEEP_DELAY })
    }

    fn start_upkeep(&mut self, engine: &Engine) {
        let (now, segment) = (engine.now().steady, self.policy.segment_size());
        self.upkeep.sweep_at = self.sweep_at(engine);
        let asked = (self.upkeep.saves_wanted, engine.saves_wanted());
        let allowed = self.upkeep.not_before <= now;
        let sweep = allowed && self.upkeep.sweep_at <= now;
        // A sweep cannot touch the segments since the snapshot, so it may be worth another.
        let frees_enough = self.usage.since_snapshot >= (segment / 4).max(self.usage.snapshot);
        if asked != (0, 0)
            || (allowed && self.snapshot_at(engine) <= now)
            || (sweep && frees_enough)
        {
            self.upkeep.saving = asked;
            self.upkeep.began = (now, engine.changes());
            self.upkeep.step = Step::Settle { mark: None, then_commit: false };
        } else if sweep {
            self.upkeep.step = Step::List { deep: false };
        } else {
            return;
        }
        self.upkeep.sweep_at = NEVER;
    }

    fn sweep(&mut self, engine: &mut Engine) -> Option<Job> {
        let max_percent = if self.trouble.is_some() { 80 } else { 50 };
        let Step::Sweep { segments, deep } = &mut self.upkeep.step else { return None };
        // Someone is waiting for a snapshot, and a sweep follows that anyway.
        if *deep && (self.upkeep.saves_wanted > 0 || engine.saves_wanted() > 0) {
            self.upkeep.step = Step::Idle;
            self.recount_garbage(engine);
            return None;
        }
        if *deep && let Some((number, seqs)) = segments.pop_front() {
            return Some(Job::Compact { number, needs: engine.needs(&seqs), max_percent });
        }
        if !segments.is_empty() {
            let judged = segments.drain(..segments.len().min(SWEEP_STEP));
            let unneeded = judged.filter(|(_, seqs)| !engine.needs_any(seqs));
            let numbers: Vec<_> = unneeded.map(|(number, _)| number).collect();
            return (!numbers.is_empty()).then_some(Job::Remove(numbers));
        }
        // Reading everything must be paid for by the garbage that is left, which keeps it linear.
        let segment = self.policy.segment_size();
        let worthwhile =
            if self.trouble.is_some() { segment / 4 } else { segment.max(self.usage.total / 4) };
        // The count of garbage falls short after a crash, so the sizes get a say too.
        let old = self.usage.total - self.usage.snapshot - self.usage.since_snapshot;
        let garbage = engine.garbage().max(old.saturating_sub(2 * engine.live_bytes()));
        if !*deep && !self.upkeep.stopping && garbage >= worthwhile {
            self.upkeep.written_off = engine.garbage();
            engine.set_garbage(0);
            self.upkeep.swept_garbage = 0;
            self.upkeep.step = Step::List { deep: true };
            return Some(Job::ListOld);
        }
        if !*deep {
            self.upkeep.swept_garbage = engine.garbage();
        }
        (self.upkeep.step, self.upkeep.written_off) = (Step::Idle, 0);
        None
    }

    fn recount_garbage(&mut self, engine: &mut Engine) {
        engine.set_garbage(engine.garbage() + std::mem::take(&mut self.upkeep.written_off));
    }
}
