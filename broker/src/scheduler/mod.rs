//! The storage scheduler, which decides what the store does next. Like the engine, it does no I/O
//! and reads no clock.
//!
//! The store runs one job at a time. Whatever is published meanwhile forms the next batch, so one
//! sync serves every publisher that is waiting. Writes, reads and compaction take turns.

mod compaction;
mod reads;
mod wear;

use std::collections::VecDeque;
use std::io;

use motemq_wire::Code;

use crate::engine::record::{Record, Records};
use crate::engine::{
    Browse, Durability, Engine, Limits, MessagePage, NEVER, Refusal, Restore, Throttle,
};
use crate::store::disk::Disk;
use crate::store::replay::Findings;
use crate::store::wear::Wear;
use crate::store::{Damage, Done, Job, OnReadError, OpenError, Opened, Outcome, Store, Usage};
use compaction::Compaction;
use reads::{Attempt, Reads};
use wear::WearAlarm;

/// The most that one job writes, which bounds how long the engine spends preparing it.
const BATCH_BYTES: usize = 512 * 1024;
/// How long modes other than `interval` leave a write unsynced if no confirm waits for it. The page
/// cache merges these small writes meanwhile.
const LAZY_SYNC: u64 = 30_000;
/// How often a disk that is full or failing is tried again.
const RETRY_INTERVAL: u64 = 1_000;

/// How much may be stored, when `interval` syncs, and when `snapshot` saves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    pub disk_quota: u64,
    /// How many milliseconds `interval` leaves a write unsynced.
    pub sync_interval: u64,
    /// Save once this many milliseconds have passed, given this many changes.
    pub save_rules: Vec<(u64, u64)>,
    /// The least that a new sequence number may be.
    pub first_seq: u64,
    /// What recovery does about a block that it cannot read.
    pub on_read_error: OnReadError,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            disk_quota: 2 << 30,
            sync_interval: 1_000,
            save_rules: vec![(900_000, 1), (300_000, 10), (60_000, 10_000)],
            first_seq: 1,
            on_read_error: OnReadError::Fail,
        }
    }
}

impl Policy {
    /// The size of a journal segment. It is small so that rewriting one delays confirms only
    /// briefly, and so that many fit in the quota.
    pub fn segment_size(&self) -> u64 {
        (self.disk_quota / 32).min(4 << 20)
    }
}

/// Takes work from the engine, gives it to the store as jobs, and hands the results back.
#[derive(Debug)]
pub struct Scheduler {
    policy: Policy,
    running: Option<JobKind>,
    /// Which kind of job is polled first next time, so that the kinds take turns.
    next_poll: usize,
    usage: Usage,
    /// The journal was handed everything up to `through`, and has synced up to `synced`.
    through: u64,
    synced: u64,
    sync_at: u64,
    /// Why the journal cannot be written, from the second failure in a row.
    failure: Option<String>,
    /// When the next try is, after a failed write, or with the reserve gone.
    write_retry: Option<u64>,
    reserve_retry: u64,
    storage_error: Option<Refusal>,
    compaction: Compaction,
    reads: Reads,
    wear_alarm: WearAlarm,
    /// What the broker has written to the same disk, besides the journal.
    other_wear: Wear,
    browses: VecDeque<Browse>,
    events: VecDeque<Event>,
    log: Throttle,
}

/// The result of a request to the scheduler. Results of one kind come in the order requested.
#[derive(Debug)]
pub enum Event {
    Saved(Result<(), Refusal>),
    Browsed(Result<MessagePage, Refusal>),
    /// A job found damage. This event answers no request.
    Damage(Damage),
    /// The disk is written too much. This is a line for the log, and answers no request.
    Wear(String),
}

/// What the running job is for.
#[derive(Debug)]
enum JobKind {
    Write,
    Read(Attempt),
    TrimIndexes,
    Browse(Browse),
    Compaction,
    Reserve,
}

/// The engine, scheduler and store, as rebuilt from a data folder.
pub struct Recovered<D: Disk> {
    pub engine: Engine,
    pub scheduler: Scheduler,
    pub store: Store<D>,
    pub findings: Findings,
}

/// Opens a data folder. `wall` is the wall clock, and `seed` is random.
pub fn recover<D: Disk>(
    disk: D,
    limits: Limits,
    policy: Policy,
    wall: u64,
    seed: u64,
) -> Result<Recovered<D>, OpenError> {
    let mut restore = Restore::new(limits);
    let apply = &mut |record: Record<'_>| restore.apply(record);
    let Opened { store, last_seq, mut findings } = Store::open(
        disk,
        policy.segment_size(),
        policy.first_seq,
        seed,
        policy.on_read_error,
        apply,
    )?;
    let mut engine = restore.start(last_seq, wall);
    findings.find_needed(|seqs| engine.is_any_live(seqs));
    // The whole replayed journal counts as garbage, since any of it may have been acked.
    engine.set_garbage(engine.journal().garbage() + findings.journal_bytes);
    let mut scheduler = Scheduler {
        compaction: Compaction::new(&engine, !findings.damage.is_empty()),
        wear_alarm: WearAlarm::new(engine.now().steady),
        other_wear: Wear::default(),
        policy,
        running: None,
        next_poll: 0,
        // Wear is counted for each thread, and recovery ran on another one.
        usage: Usage { wear: Default::default(), ..store.usage() },
        through: last_seq,
        synced: last_seq,
        sync_at: NEVER,
        failure: None,
        write_retry: None,
        reads: Reads::new(&engine),
        reserve_retry: 0,
        storage_error: None,
        browses: VecDeque::new(),
        events: VecDeque::new(),
        log: Throttle::default(),
    };
    scheduler.update_storage_error(&mut engine);
    Ok(Recovered { engine, scheduler, store, findings })
}

impl Scheduler {
    /// The next job, unless one is running. Pass its result to [`handle_done`](Self::handle_done).
    pub fn poll_job(&mut self, engine: &mut Engine) -> Option<Job> {
        type Poll = fn(&mut Scheduler, &mut Engine) -> Option<(JobKind, Job)>;
        const POLLS: [Poll; 4] = [
            Scheduler::poll_write,
            Scheduler::poll_read,
            Scheduler::poll_compaction,
            Scheduler::poll_reserve,
        ];
        if self.running.is_some() {
            return None;
        }
        // One kind can create work for another without returning a job. The deadline brings that.
        for _ in 0..POLLS.len() {
            let poll = POLLS[self.next_poll];
            self.next_poll = (self.next_poll + 1) % POLLS.len();
            if let Some((kind, job)) = poll(self, engine) {
                self.running = Some(kind);
                return Some(job);
            }
        }
        None
    }

    pub fn handle_done(&mut self, engine: &mut Engine, done: Done) {
        let Done { result, mut usage, damage } = done;
        usage.wear += self.other_wear;
        let freed = self.usage.total.saturating_sub(usage.total);
        self.usage = usage;
        self.reads.set_index_bytes(usage.index);
        self.events
            .extend(self.wear_alarm.check(usage.wear, self.other_wear, engine).map(Event::Wear));
        self.events.extend(damage.into_iter().map(Event::Damage));
        let now = engine.now().steady;
        match (self.running.take(), result) {
            (Some(JobKind::Write), result) => self.handle_written(engine, result),
            (Some(JobKind::Compaction), result) => self.handle_compaction(engine, result, freed),
            (Some(JobKind::Read(_)), Ok(Outcome::Found(read, found))) => {
                engine.handle_read(&read, &found)
            }
            (Some(JobKind::Read(attempt)), Err(error)) => {
                self.handle_failed_read(now, attempt, &error)
            }
            (Some(JobKind::Browse(request)), Ok(Outcome::Found(read, found))) => {
                self.events.push_back(Event::Browsed(Ok(engine
                    .inspect()
                    .browse(&request, Some((&read, &found))))));
            }
            (Some(JobKind::Browse(..)), Err(error)) => {
                self.events.push_back(Event::Browsed(Err(Refusal::new(Code::STORAGE, error))));
            }
            _ => {}
        }
        self.update_storage_error(engine);
        self.trim_queues(engine);
    }

    /// Counts writes that did not go through the store.
    #[cfg(feature = "history")]
    pub fn add_wear(&mut self, wear: Wear, engine: &Engine) {
        self.other_wear += wear;
        self.usage.wear += wear;
        self.events.extend(
            self.wear_alarm.check(self.usage.wear, self.other_wear, engine).map(Event::Wear),
        );
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// When [`poll_job`](Self::poll_job) may next have something, by the steady clock.
    pub fn deadline(&self, engine: &Engine) -> u64 {
        if self.running.is_some() {
            return NEVER;
        }
        // Work can arise after the last poll, as when taking a client's output empties a head.
        if !self.browses.is_empty() {
            return engine.now().steady;
        }
        let owes_sync = self.sync_at != NEVER && self.is_sync_awaited(engine);
        let sync_at = if owes_sync { engine.now().steady } else { self.sync_at };
        let write = self.write_retry.unwrap_or(sync_at.min(engine.batch_deadline()));
        let read = self.read_deadline(engine);
        let reserve = if self.usage.disk_full { self.reserve_retry } else { NEVER };
        write.min(read).min(reserve).min(self.compaction_deadline(engine))
    }

    /// Asks for a page of messages. [`Event::Browsed`] follows.
    pub fn browse(&mut self, request: Browse) {
        self.browses.push_back(request);
    }

    #[cfg(any(feature = "api", feature = "internals"))]
    pub fn usage(&self) -> Usage {
        self.usage
    }

    #[cfg(feature = "api")]
    pub fn disk_quota(&self) -> u64 {
        self.policy.disk_quota
    }

    /// Why nothing new can be stored, or nothing more for the largest queues.
    pub fn trouble(&self, engine: &Engine) -> Option<Refusal> {
        let why = "the data folder is nearly at its quota, so the largest queues take no more; let \
                   consumers catch up, or raise disk.quota";
        let is_short = engine.journal().stays_disk_short();
        self.storage_error.clone().or_else(|| is_short.then(|| Refusal::new(Code::STORAGE, why)))
    }

    fn poll_write(&mut self, engine: &mut Engine) -> Option<(JobKind, Job)> {
        let (now, first_seq) = (engine.now().steady, self.through + 1);
        let mut records = Records::default();
        if let Some(at) = self.write_retry {
            return (at <= now)
                .then_some((JobKind::Write, Job::Append { records, first_seq, sync: true }));
        }
        if let Some(batch) = engine.poll_batch(BATCH_BYTES) {
            (records, self.through) = (batch.records, batch.through);
            if records.is_empty() {
                self.note_written(engine, self.sync_at == NEVER);
            }
        }
        let wanted = self.is_sync_awaited(engine) || self.sync_at <= now;
        let sync = wanted && (self.sync_at != NEVER || !records.is_empty());
        (sync || !records.is_empty())
            .then_some((JobKind::Write, Job::Append { records, first_seq, sync }))
    }

    fn is_sync_awaited(&self, engine: &Engine) -> bool {
        engine.journal().awaits_sync()
            || self.compaction.awaits_sync(self.synced + 1..=self.through)
    }

    fn handle_written(&mut self, engine: &mut Engine, result: io::Result<Outcome>) {
        let now = engine.now().steady;
        match result {
            Ok(outcome) => {
                (self.write_retry, self.failure) = (None, None);
                let synced = matches!(outcome, Outcome::Appended { synced: true });
                let interval = engine.limits().durability == Durability::Interval;
                let sync_at = now + if interval { self.policy.sync_interval } else { LAZY_SYNC };
                self.sync_at = if synced { NEVER } else { self.sync_at.min(sync_at) };
                self.note_written(engine, synced);
            }
            // The first failure is retried at once, and no publisher is told of it.
            Err(error) if self.write_retry.is_none() => {
                self.log_error(now, "write the journal", &error);
                self.write_retry = Some(now);
            }
            Err(error) => {
                self.write_retry = Some(now + RETRY_INTERVAL);
                let why = format_args!(
                    "the disk failed ({error}); the message is not safe, but may still be delivered"
                );
                let refusal = Refusal::new(Code::STORAGE, why);
                engine.abandon_publishes(&refusal);
                self.handle_failed_sync(engine, &error);
                self.failure = Some(error.to_string());
            }
        }
    }

    fn note_written(&mut self, engine: &mut Engine, synced: bool) {
        if synced {
            self.synced = self.through;
        }
        engine.handle_written(self.through, synced);
    }

    fn poll_reserve(&mut self, engine: &mut Engine) -> Option<(JobKind, Job)> {
        let now = engine.now().steady;
        if !self.usage.disk_full || self.reserve_retry > now {
            return None;
        }
        self.reserve_retry = now + RETRY_INTERVAL;
        Some((JobKind::Reserve, Job::Reserve))
    }

    /// Tells the engine and the log when storing stops or starts being possible.
    fn update_storage_error(&mut self, engine: &mut Engine) {
        let quota = self.policy.disk_quota;
        engine.set_disk_use(self.usage.total, self.usage.snapshot, quota);
        let why = match &self.failure {
            _ if self.usage.disk_full => Some("the disk is full; free some space, or let consumers catch up".into()),
            Some(error) => Some(format!("the disk cannot be written ({error}); check the card and the data folder")),
            None => (self.usage.total >= quota).then(|| {
                format!("the data folder is at its quota of {quota} bytes; let consumers catch up, or raise disk.quota")
            }),
        };
        let storage_error = why.map(|why| Refusal::new(Code::STORAGE, why));
        if storage_error == self.storage_error {
            return;
        }
        if self.log.pass(engine.now().steady).is_some() {
            match &storage_error {
                Some(error) => tracing::error!("refusing durable publishes: {}", error.reason),
                None => tracing::info!("taking durable publishes again"),
            }
        }
        engine.set_storage_error(storage_error.clone());
        self.storage_error = storage_error;
    }

    fn log_error(&mut self, now: u64, doing: &str, error: &io::Error) {
        if self.log.pass(now).is_some() {
            tracing::error!("cannot {doing}: {error}; will try again");
        }
    }
}
