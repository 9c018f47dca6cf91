//! Snapshots, and the compaction that follows each one to reclaim space.

use std::collections::VecDeque;
use std::io;
use std::ops::{Range, RangeInclusive};

use motemq_wire::Code;

use super::{Event, JobKind, Scheduler};
use crate::engine::{Durability, Engine, NEVER, Refusal, SnapshotCursor};
use crate::store::{Job, Outcome, SEQS_RESERVED, disk};

/// How much of a snapshot one job writes. Traffic never waits for more than one such job.
const CHUNK_BYTES: usize = 128 * 1024;
/// How long compaction waits when there is little garbage, in case more follows.
const COMPACTION_DELAY: u64 = 5_000;
/// The wait after a snapshot or a compaction failed.
const RETRY_DELAY: u64 = 10_000;
/// How often a full disk is checked for queues to trim, while there is none.
const TRIM_INTERVAL: u64 = 1_000;
/// How many segments one step checks and removes.
const COMPACTION_STEP: usize = 32;
/// About how many entries of live sets wait for one sync, which bounds their memory.
const MAX_PLANNED: usize = 8192;

#[derive(Debug)]
pub(super) struct Compaction {
    step: Step,
    /// The segments that the compaction under way has yet to check.
    segments: VecDeque<(u64, Range<u64>)>,
    /// Its jobs for those that it has checked.
    planned: VecDeque<Job>,
    /// Calls of [`Scheduler::save`] that are unanswered.
    saves_wanted: usize,
    /// How many of those, and of the engine's, the snapshot under way answers.
    saving: (usize, usize),
    /// A snapshot is wanted whatever the rules say.
    forced: bool,
    /// Roughly the first sequence number of the segment that the last snapshot began. A segment's
    /// name reserves `SEQS_RESERVED` numbers from there.
    reserved_from: u64,
    /// The time and the engine's count of changes as the last snapshot began.
    saved: (u64, u64),
    began: (u64, u64),
    has_saved: bool,
    /// The garbage that the last compaction left.
    garbage_left: u64,
    /// The garbage that the running deep compaction took off the estimate as it began. It is
    /// added back if that compaction does not finish.
    garbage_deducted: u64,
    /// A body counts as garbage once for each queue that held it, so the count is divided by this.
    /// It doubles after each deep compaction that finds little.
    overcount: u64,
    /// What the running deep compaction has yet to free to have been worthwhile.
    expected: u64,
    /// When the queues may be trimmed for a full disk. That is only after a compaction has had its try.
    trim_at: u64,
    compact_at: u64,
    not_before: u64,
    stopping: bool,
}

#[derive(Debug)]
enum Step {
    Idle,
    /// Waits for all changes up to `mark` to be synced.
    AwaitSync {
        mark: Option<u64>,
        then: AfterSync,
    },
    Write(SnapshotCursor),
    Commit,
    /// Lists the segments from before the snapshot. A `deep` compaction reads them, and rewrites
    /// those that are mostly garbage. Any other only removes those that are all garbage.
    List {
        deep: bool,
    },
    /// Checks what the segments hold that is needed, and plans jobs.
    Plan {
        deep: bool,
    },
    /// Runs the planned jobs.
    Compact {
        deep: bool,
    },
}

#[derive(Clone, Copy, Debug)]
enum AfterSync {
    /// The sync lets the segments behind the snapshot go.
    BeginSnapshot,
    /// The sync makes the snapshot valid.
    CommitSnapshot,
    /// The sync stores that the bodies to be dropped are finished. Without it, a restart would look
    /// for them and count them as missing.
    Compact { deep: bool },
}

impl Compaction {
    pub fn new(engine: &Engine, forced: bool) -> Self {
        let saved = (engine.now().steady, engine.journal().changes());
        Self {
            step: Step::Idle,
            segments: VecDeque::new(),
            planned: VecDeque::new(),
            saves_wanted: 0,
            saving: (0, 0),
            forced,
            reserved_from: engine.last_seq(),
            saved,
            began: saved,
            has_saved: false,
            garbage_left: 0,
            garbage_deducted: 0,
            overcount: 1,
            expected: 0,
            trim_at: NEVER,
            compact_at: NEVER,
            not_before: 0,
            stopping: false,
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping
    }

    pub fn awaits_sync(&self, unsynced: RangeInclusive<u64>) -> bool {
        matches!(self.step, Step::AwaitSync { mark: Some(mark), .. } if unsynced.contains(&mark))
    }
}

impl Scheduler {
    /// Asks for a snapshot. [`Event::Saved`] follows.
    pub fn save(&mut self) {
        self.compaction.saves_wanted += 1;
    }

    /// Asks for the last snapshot, and drops work that can wait for the next start.
    pub fn stop(&mut self) {
        self.compaction.stopping = true;
        self.save();
    }

    /// When the last snapshot since the start began, by the steady clock.
    #[cfg(feature = "api")]
    pub fn saved_at(&self) -> Option<u64> {
        self.compaction.has_saved.then_some(self.compaction.saved.0)
    }

    /// Whether no job is running, and no snapshot or compaction is under way.
    pub fn is_idle(&self) -> bool {
        self.running.is_none() && matches!(self.compaction.step, Step::Idle)
    }

    pub(super) fn compaction_deadline(&self, engine: &Engine) -> u64 {
        match self.compaction.step {
            Step::Idle
                if self.compaction.saves_wanted + engine.journal().snapshot_requests() == 0 =>
            {
                self.compact_at(engine)
                    .min(self.snapshot_at(engine))
                    .max(self.compaction.not_before)
            }
            Step::AwaitSync { mark: Some(mark), .. } if self.synced < mark => NEVER,
            Step::AwaitSync { mark: None, .. } if self.write_retry.is_some() => NEVER,
            _ => engine.now().steady,
        }
    }

    pub(super) fn poll_compaction(&mut self, engine: &mut Engine) -> Option<(JobKind, Job)> {
        if matches!(self.compaction.step, Step::Idle) {
            self.start_compaction(engine);
        }
        let job = match &mut self.compaction.step {
            Step::Idle => return None,
            Step::AwaitSync { mark: mark @ None, .. } => {
                // Staging more while the disk is behind would only take memory.
                if !engine.journal().is_congested() {
                    *mark = engine.flush();
                }
                return None;
            }
            Step::AwaitSync { mark: Some(mark), .. } if self.synced < *mark => return None,
            Step::AwaitSync { then: AfterSync::BeginSnapshot, .. } => {
                self.compaction.step = Step::Write(SnapshotCursor::default());
                Job::BeginSnapshot { first_seq: self.through + 1 }
            }
            Step::AwaitSync { then: AfterSync::CommitSnapshot, .. } | Step::Commit => {
                self.compaction.step = Step::Commit;
                Job::CommitSnapshot
            }
            Step::Write(cursor) => {
                let Some(chunk) = engine.poll_snapshot(cursor, CHUNK_BYTES) else {
                    self.compaction.step =
                        Step::AwaitSync { mark: engine.flush(), then: AfterSync::CommitSnapshot };
                    return None;
                };
                Job::ExtendSnapshot(chunk)
            }
            Step::List { .. } => Job::ListOld,
            &mut Step::Plan { deep } => self.plan(engine, deep)?,
            &mut (Step::AwaitSync { then: AfterSync::Compact { deep }, .. }
            | Step::Compact { deep }) => self.compact(engine, deep)?,
        };
        Some((JobKind::Compaction, job))
    }

    pub(super) fn handle_compaction(
        &mut self,
        engine: &mut Engine,
        result: io::Result<Outcome>,
        freed: u64,
    ) {
        match (&mut self.compaction.step, result) {
            (Step::Commit, Ok(_)) => {
                (self.compaction.reserved_from, self.compaction.has_saved) = (self.through, true);
                (self.compaction.saved, self.compaction.forced) = (self.compaction.began, false);
                self.answer_saves(engine, &Ok(()));
                self.compaction.step = Step::List { deep: false };
            }
            (Step::List { deep }, Ok(Outcome::Old(segments))) => {
                self.compaction.step = Step::Plan { deep: *deep };
                self.compaction.segments = segments.into();
            }
            (Step::List { .. } | Step::Compact { .. }, result) => {
                self.compaction.expected = self.compaction.expected.saturating_sub(freed);
                // A deep compaction took its garbage off the estimate as it began.
                if !matches!(self.compaction.step, Step::Compact { deep: true, .. }) {
                    engine.set_garbage(engine.journal().garbage().saturating_sub(freed));
                }
                if let Err(error) = result {
                    self.retry_compaction(engine, &error);
                }
            }
            (_, Ok(_)) => {}
            (_, Err(error)) => self.abandon_save(engine, &error),
        }
    }

    /// Stops waiting for a journal that cannot be written.
    pub(super) fn handle_failed_sync(&mut self, engine: &mut Engine, error: &io::Error) {
        match self.compaction.step {
            // On a full disk, only compaction can make room for the write that it waits for.
            Step::AwaitSync { then: AfterSync::Compact { deep }, .. } if disk::is_full(error) => {
                self.compaction.step = Step::Compact { deep };
            }
            Step::AwaitSync { then: AfterSync::Compact { .. }, .. } => {
                self.abandon_compaction(engine);
                self.retry_compaction(engine, error);
            }
            _ => self.abandon_save(engine, error),
        }
    }

    fn abandon_compaction(&mut self, engine: &mut Engine) {
        self.compaction.step = Step::Idle;
        (self.compaction.segments, self.compaction.planned) = Default::default();
        self.recount_garbage(engine);
    }

    fn retry_compaction(&mut self, engine: &mut Engine, error: &io::Error) {
        self.recount_garbage(engine);
        self.log_error(engine.now().steady, "compact the journal", error);
        self.compaction.not_before = engine.now().steady + RETRY_DELAY;
        self.compaction.compact_at = self.compaction.not_before;
    }

    /// Gives up the snapshot under way, if any. Compaction still follows, since it may make room.
    fn abandon_save(&mut self, engine: &mut Engine, error: &io::Error) {
        if matches!(self.compaction.step, Step::AwaitSync { .. } | Step::Write(_) | Step::Commit) {
            let now = engine.now().steady;
            self.log_error(now, "save a snapshot", error);
            let why =
                format_args!("the snapshot failed: {error}; check the disk and its free space");
            self.answer_saves(engine, &Err(Refusal::new(Code::STORAGE, why)));
            self.compaction.not_before = now + RETRY_DELAY;
            self.compaction.step = Step::List { deep: false };
        }
    }

    fn answer_saves(&mut self, engine: &mut Engine, result: &Result<(), Refusal>) {
        let (own, clients) = std::mem::take(&mut self.compaction.saving);
        self.compaction.saves_wanted -= own;
        self.events.extend((0..own).map(|_| Event::Saved(result.clone())));
        engine.handle_saved(clients, result);
    }

    /// When a snapshot is due that nobody asked for.
    fn snapshot_at(&self, engine: &Engine) -> u64 {
        // This limit bounds what recovery replays. It grows with the snapshot, so that a large
        // snapshot is not rewritten for the sake of a short journal.
        let journal_limit = (4 * self.policy.segment_size()).max(2 * self.usage.snapshot);
        let compaction = &self.compaction;
        if compaction.stopping {
            return NEVER;
        }
        let out_of_seqs = engine.last_seq() - compaction.reserved_from >= SEQS_RESERVED / 4;
        if compaction.forced || self.usage.since_snapshot >= journal_limit || out_of_seqs {
            return 0;
        }
        if engine.limits().durability != Durability::Snapshot {
            return NEVER;
        }
        let (saved_at, changes) =
            (compaction.saved.0, engine.journal().changes() - compaction.saved.1);
        let met = self.policy.save_rules.iter().filter(|&&(_, needed)| changes >= needed);
        met.map(|&(after, _)| saved_at.saturating_add(after)).min().unwrap_or(NEVER)
    }

    fn compact_at(&self, engine: &Engine) -> u64 {
        let (now, segment) = (engine.now().steady, self.policy.segment_size());
        let garbage = engine.journal().garbage().saturating_sub(self.compaction.garbage_left);
        if self.compaction.stopping {
            return NEVER;
        }
        if self.is_nearly_full(engine) && self.compaction.trim_at == NEVER {
            return now;
        }
        if garbage < segment / 4 {
            return self.compaction.compact_at;
        }
        let urgent = garbage >= 4 * segment || self.is_nearly_full(engine);
        self.compaction.compact_at.min(if urgent { now } else { now + COMPACTION_DELAY })
    }

    fn is_nearly_full(&self, engine: &Engine) -> bool {
        self.usage.disk_full || engine.journal().is_disk_nearly_full()
    }

    /// Has the largest drop-oldest queues give way, if compaction could not make enough room.
    pub(super) fn trim_queues(&mut self, engine: &mut Engine) {
        let now = engine.now().steady;
        if !self.is_nearly_full(engine) {
            self.compaction.trim_at = NEVER;
        } else if self.compaction.trim_at.max(self.compaction.not_before) <= now
            && !self.compaction.stopping
            && matches!(self.compaction.step, Step::Idle)
        {
            // Other programs may have filled the disk, and small queues must not pay for that.
            let worthwhile = (self.usage.total / 16).max(self.policy.disk_quota / 64);
            let trimmed = engine.trim_for_disk(worthwhile);
            self.compaction.trim_at = if trimmed { NEVER } else { now + TRIM_INTERVAL };
        }
    }

    fn start_compaction(&mut self, engine: &Engine) {
        let (now, segment) = (engine.now().steady, self.policy.segment_size());
        self.compaction.compact_at = self.compact_at(engine);
        let asked = (self.compaction.saves_wanted, engine.journal().snapshot_requests());
        let allowed = self.compaction.not_before <= now;
        let compact = allowed && self.compaction.compact_at <= now;
        // Compaction cannot touch segments newer than the snapshot, so a new snapshot may pay.
        let frees_enough = self.usage.since_snapshot >= (segment / 4).max(self.usage.snapshot);
        if asked != (0, 0)
            || (allowed && self.snapshot_at(engine) <= now)
            || (compact && frees_enough)
        {
            self.compaction.saving = asked;
            self.compaction.began = (now, engine.journal().changes());
            self.compaction.step = Step::AwaitSync { mark: None, then: AfterSync::BeginSnapshot };
        } else if compact {
            self.compaction.step = Step::List { deep: false };
        } else {
            return;
        }
        self.compaction.compact_at = NEVER;
    }

    /// Takes the next planned job.
    fn compact(&mut self, engine: &mut Engine, deep: bool) -> Option<Job> {
        // Someone is waiting for a snapshot, and compaction follows that anyway.
        if deep && (self.compaction.saves_wanted > 0 || engine.journal().snapshot_requests() > 0) {
            self.abandon_compaction(engine);
            return None;
        }
        let job = self.compaction.planned.pop_front();
        self.compaction.step =
            if job.is_some() { Step::Compact { deep } } else { Step::Plan { deep } };
        job
    }

    /// Plans the jobs for some more segments, or with none left, decides what follows.
    fn plan(&mut self, engine: &mut Engine, deep: bool) -> Option<Job> {
        let max_percent = if self.is_nearly_full(engine) { 80 } else { 50 };
        let Compaction { segments, planned, step, .. } = &mut self.compaction;
        if !segments.is_empty() {
            if deep {
                let mut entries = 0;
                while planned.len() < COMPACTION_STEP
                    && entries < MAX_PLANNED
                    && let Some((number, seqs)) = segments.pop_front()
                {
                    let needs = engine.live_set(&seqs);
                    entries += needs.backlogs.len() + needs.others.len();
                    planned.push_back(Job::Compact { number, needs, max_percent });
                }
            } else {
                let checked = segments.drain(..segments.len().min(COMPACTION_STEP));
                let unneeded = checked.filter(|(_, seqs)| !engine.is_any_live(seqs));
                let numbers: Vec<_> = unneeded.map(|(number, _)| number).collect();
                planned.extend((!numbers.is_empty()).then_some(Job::Remove(numbers)));
            }
            if !planned.is_empty() && (deep || segments.is_empty()) {
                *step = Step::AwaitSync { mark: None, then: AfterSync::Compact { deep } };
            }
            return None;
        }
        // A deep compaction reads every segment, so it runs only when the remaining garbage is a
        // fair share of the total. That keeps the total work linear.
        let segment = self.policy.segment_size();
        let worthwhile = match self.is_nearly_full(engine) {
            _ if self.storage_error.is_some() => segment / 4,
            true => self.usage.total / 32,
            false => segment.max(self.usage.total / 4),
        };
        // The garbage estimate is too low after a crash, so the file sizes are considered too.
        let old = self.usage.total - self.usage.snapshot - self.usage.since_snapshot;
        let (least_live, most_live) = engine.live_bytes();
        let overcount = if self.storage_error.is_some() { 1 } else { self.compaction.overcount };
        let counted = (engine.journal().garbage() / overcount)
            .min(self.usage.total.saturating_sub(least_live));
        let garbage = counted.max(old.saturating_sub(2 * most_live));
        if !deep && !self.compaction.stopping && garbage >= worthwhile {
            self.compaction.garbage_deducted = engine.journal().garbage();
            engine.set_garbage(0);
            (self.compaction.garbage_left, self.compaction.expected) = (0, worthwhile / 4);
            self.compaction.step = Step::List { deep: true };
            return Some(Job::ListOld);
        }
        let compaction = &mut self.compaction;
        match deep {
            false => compaction.garbage_left = engine.journal().garbage(),
            true if compaction.expected > 0 => {
                compaction.overcount = (2 * compaction.overcount).min(1 << 16)
            }
            true => compaction.overcount = compaction.overcount.div_ceil(2),
        }
        compaction.trim_at = compaction.trim_at.min(engine.now().steady);
        (self.compaction.step, self.compaction.garbage_deducted) = (Step::Idle, 0);
        self.trim_queues(engine);
        None
    }

    fn recount_garbage(&mut self, engine: &mut Engine) {
        engine.set_garbage(
            engine.journal().garbage() + std::mem::take(&mut self.compaction.garbage_deducted),
        );
    }
}
