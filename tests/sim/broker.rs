//! One broker process: the real engine, scheduler and store, taking turns as the server does.

use fastrand::Rng;
use motemq::internals::access::Rules;
use motemq::internals::engine::{
    ClientSettings, Connect, DropCause, Engine, Filter, Message, NEVER, Now, Output, Qos, QueueKind,
};
use motemq::internals::scheduler::{Event, Recovered, Scheduler};
use motemq::internals::store::{Job, Outcome, Store};

use crate::checker::Checker;
use crate::counts::Counts;
use crate::device::Context;
use crate::disk::FakeDisk;
use crate::net::Packet;
use crate::plan::{Plan, RETAINED, SESSION};
use crate::sockets::Sockets;

/// A broker that asks for this many turns in one millisecond is spinning.
const MAX_SPINS: u32 = 2_000;

pub struct Broker {
    pub engine: Engine,
    pub scheduler: Scheduler,
    store: Store<FakeDisk>,
    disk: FakeDisk,
    sockets: Sockets,
    /// The job on the disk thread, and when it is done.
    job: Option<(u64, Job)>,
    /// While this is set, that job does not finish.
    pub disk_is_stuck: bool,
    /// Both clocks at the start: the simulation's, and the engine's steady one.
    started: (u64, u64),
    spins: (u64, u32),
    /// Whether a save was asked for with `stop`, and whether that succeeded.
    pub stopping: bool,
    pub saved: Option<bool>,
    /// When a failure first kept the journal from being synced, and whether any failure since then
    /// was other than a full disk.
    pub failing: Option<(u64, bool)>,
    pub reported_damage: bool,
}

impl Broker {
    pub fn new(
        recovered: Recovered<FakeDisk>,
        disk: FakeDisk,
        rules: Rules,
        now: u64,
        rng: Rng,
    ) -> Self {
        let Recovered { mut engine, scheduler, store, findings } = recovered;
        engine.set_grants(&rules.grants(), |_| false);
        Self {
            started: (now, engine.now().steady),
            engine,
            scheduler,
            store,
            disk,
            sockets: Sockets::new(rules, rng),
            job: None,
            disk_is_stuck: false,
            spins: (now, 0),
            stopping: false,
            saved: None,
            failing: None,
            reported_damage: !findings.damage.is_empty(),
        }
    }

    /// When it next needs a turn, by the simulation's clock.
    pub fn deadline(&self) -> u64 {
        let own = self.engine.deadline().min(self.scheduler.deadline(&self.engine));
        let steady = own.min(self.sockets.deadline());
        let at = steady.saturating_sub(self.started.1).saturating_add(self.started.0);
        let done = self.job.as_ref().filter(|_| !self.disk_is_stuck).map_or(NEVER, |(at, _)| *at);
        done.min(if steady == NEVER { NEVER } else { at })
    }

    pub fn handle_time(&mut self, now: u64, wall: u64) {
        self.engine.handle_time(Now { steady: now - self.started.0 + self.started.1, wall });
    }

    pub fn turn(&mut self, plan: &Plan, cx: &mut Context, wall: u64, packet: Option<Packet>) {
        let now = cx.now;
        self.handle_time(now, wall);
        match packet {
            Some(_) if self.stopping => {}
            Some(packet) => self.sockets.handle_packet(&mut self.engine, cx, packet),
            None => {
                self.spins = (now, if self.spins.0 == now { self.spins.1 + 1 } else { 0 });
                assert!(self.spins.1 < MAX_SPINS, "spin: {:?}", self.scheduler);
            }
        }
        if let Some((_, job)) = self.job.take_if(|(at, _)| *at <= now && !self.disk_is_stuck) {
            self.run(cx, job);
            if self.disk.state().crashed {
                return;
            }
        }
        loop {
            if let Some(job) = self.scheduler.poll_job(&mut self.engine) {
                self.job = Some((now + cx.rng.u64(..=plan.max_job_ms), job));
            }
            self.sockets.drain(&mut self.engine, cx);
            if self.stopping || !self.sockets.read_resumed(&mut self.engine, cx) {
                break;
            }
        }
        if plan.polls_early && self.job.is_none() && self.deadline() > now {
            let job = self.scheduler.poll_job(&mut self.engine);
            assert!(job.is_none(), "missed deadline: no deadline was set for {job:?}");
            self.sockets.drain(&mut self.engine, cx);
        }
        self.check_budget(plan, &mut cx.counts);
    }

    pub fn stop(&mut self) {
        self.engine.close_all();
        self.scheduler.stop();
        self.stopping = true;
    }

    /// Reads the retained values as a new watcher would, and has the checker check them.
    pub fn check_retained(&mut self, checker: &mut Checker) {
        let (engine, frame_len) = (&mut self.engine, |_: &_| 0);
        let settings =
            ClientSettings { epoch: 0, window: 1, max_frame: usize::MAX, frame_len, keep_alive: 0 };
        let hello = Connect { account: None, name: None, session: None, will: None, settings };
        let Ok(id) = engine.connect(hello).map(|connected| connected.id) else { return };
        engine.subscribe(id, 1, Filter::stored("#"), None, Qos::AtMostOnce);
        let mut values = Vec::new();
        let mut refused = false;
        while let Some(output) = engine.poll_output(id) {
            match output {
                Output::Deliver(delivery) => values.push(delivery.message),
                other => refused |= matches!(other, Output::Refuse { .. }),
            }
        }
        engine.goodbye(id);
        engine.release(id);
        for &topic in RETAINED.as_flattened().iter().filter(|_| !refused) {
            let value = values.iter().find(|value| *value.topic == *topic);
            checker.check_retained(topic, value.map(|value| (value.id, value.payload())));
        }
    }

    /// Adds the broker's statistics to the run's counts. Call it once, when the process ends.
    pub fn add_stats(&self, cx: &mut Context) {
        let stats = self.engine.inspect().status().stats;
        cx.counts.add_many("work: resend recognised", stats.duplicates);
        cx.counts.add_many("work: dead letter", stats.dead_lettered);
        for (cause, count) in stats.dropped() {
            let what = match cause {
                DropCause::Expired => "dropped: expired",
                DropCause::QueueFull => "dropped: queue full",
                DropCause::Memory => "dropped: memory",
                DropCause::Missing => "dropped: missing",
                DropCause::SessionEvicted => "dropped: session evicted",
                DropCause::Storage => "dropped: storage",
                _ => "dropped: other",
            };
            cx.counts.add_many(what, count);
        }
    }

    /// Tells the checker about the refusals and drops that the broker has counted.
    pub fn report_losses(&self, plan: &Plan, checker: &mut Checker) {
        let status = self.engine.inspect().status();
        checker.refusals |= status.stats.refused().any(|(code, _)| code != "not-found");
        let is_full = |cause| matches!(cause, DropCause::QueueFull | DropCause::Storage);
        let overflowed = status.stats.dropped().any(|(cause, _)| is_full(cause))
            && status.queues.iter().any(|q| q.kind == QueueKind::Session && q.dropped > 0);
        if overflowed && plan.limits.queue_rules.is_empty() {
            checker.note_overflow(SESSION);
        }
    }

    fn run(&mut self, cx: &mut Context, job: Job) {
        let what = match &job {
            Job::Append { .. } => "storage: append",
            Job::Read(..) => "storage: read of spilled messages",
            Job::CommitSnapshot => "storage: snapshot",
            Job::Remove(_) => "storage: segments removed",
            Job::Compact { .. } => "storage: compaction",
            Job::Reserve => "storage: reserve regained",
            _ => "storage: other",
        };
        let observe = |disk: &FakeDisk| {
            let state = disk.state();
            (state.failures, state.errors)
        };
        let (before, description) = (observe(&self.disk), crate::tracing().then(|| describe(&job)));
        let segments = |disk: &FakeDisk| {
            disk.state().listing().iter().filter(|(name, _)| name.ends_with(".journal")).count()
        };
        let files = matches!(job, Job::Compact { .. }).then(|| segments(&self.disk));
        let rewrites = self.disk.state().counts.get("storage: segment rewritten");
        let done = self.store.run(job);
        if files.is_some_and(|files| files > segments(&self.disk)) {
            let merges = self.disk.state().counts.get("storage: segment rewritten") - rewrites;
            cx.counts.add_many("storage: segments merged", merges);
        }
        let after = observe(&self.disk);
        let (error, total) = (done.result.as_ref().err(), done.usage.total);
        trace!(cx.now, "{} -> {error:?}, {total} bytes", description.unwrap_or_default());
        if after != before {
            let (_, errors) = self.failing.get_or_insert((cx.now, false));
            *errors |= after.1 > before.1;
        }
        if self.disk.state().crashed {
            return;
        }
        if matches!(done.result, Ok(Outcome::Appended { synced: true })) {
            cx.counts.add("storage: sync");
            self.failing = None;
        }
        cx.counts.add_many(what, done.result.is_ok().into());
        self.scheduler.handle_done(&mut self.engine, done);
        while let Some(event) = self.scheduler.poll_event() {
            match event {
                Event::Saved(result) => self.saved = Some(result.is_ok()),
                Event::Damage(_) => self.reported_damage = true,
                Event::Browsed(_) | Event::Wear(_) => {}
            }
        }
    }

    /// Checks the bound that `docs/queues.md` states.
    fn check_budget(&self, plan: &Plan, counts: &mut Counts) {
        let (used, budget) = (self.engine.memory_used(), plan.limits.memory_budget);
        if used > budget {
            counts.add("memory: turn that ended over the budget");
            let allowed = budget + budget / 8 + plan.max_payload + Message::MEMORY_OVERHEAD;
            let (lasting, unwritten) =
                (self.engine.lasting_memory(), self.engine.journal().pending().live_bytes());
            assert!(
                used <= allowed,
                "over budget: {used} of {budget} bytes, {lasting} lasting and {unwritten} unwritten"
            );
        }
    }
}

fn describe(job: &Job) -> String {
    use motemq::internals::engine::record::{Record, Records};
    let list = |records: &Records| {
        let lines = records.iter().filter_map(Record::decode).map(|record| match record {
            Record::Message(m) => format!("\n\tMessage {} {:?} {:?}", m.seq, m.origin, m.targets),
            Record::Retain { id, content } => format!("\n\tRetain {id} {}", content.topic),
            other => format!("\n\t{other:?}"),
        });
        lines.collect::<String>()
    };
    match job {
        Job::Append { records, sync, .. } => format!("Append, sync: {sync}{}", list(records)),
        Job::ExtendSnapshot(records) => format!("ExtendSnapshot{}", list(records)),
        other => format!("{other:?}"),
    }
}
