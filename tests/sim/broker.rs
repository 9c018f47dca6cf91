//! One life of the broker: the real engine, scheduler and store, taking turns as the server does.

use fastrand::Rng;
use motemq::internals::engine::{
    Connect, DropCause, Engine, Filter, NEVER, Now, Output, Qos, QueueKind, Terms,
};
use motemq::internals::scheduler::{Event, Recovered, Scheduler};
use motemq::internals::store::{Job, Outcome, Store};

use crate::checker::Checker;
use crate::device::Scene;
use crate::disk::FakeDisk;
use crate::net::Packet;
use crate::plan::{Plan, RETAINED, SESSION};
use crate::sockets::Sockets;

/// A broker that asks for this many turns in one millisecond is spinning.
const MAX_SPINS: u32 = 2_000;
/// Room for the records of acks and of clients' arrivals, which are never refused.
const RECORDS: usize = 4 << 10;
/// A link's buffers for one datagram: where it is encoded, which doubles, and its copy to resend.
const DATAGRAM: usize = 3 * motemq_wire::datagram::MAX_FRAME;

pub struct Broker {
    pub engine: Engine,
    pub scheduler: Scheduler,
    store: Store<FakeDisk>,
    disk: FakeDisk,
    sockets: Sockets,
    /// The job on the disk thread, and when it is done.
    job: Option<(u64, Job)>,
    /// Both clocks at the start: the simulation's, and the engine's steady one.
    started: (u64, u64),
    spins: (u64, u32),
    /// The lasting state when the budget last held.
    lasting: usize,
    /// Whether a save was asked for with `stop`, and whether that succeeded.
    pub stopping: bool,
    pub saved: Option<bool>,
    /// Since when the journal may not have been synced because of a failure, and whether the disk
    /// has failed since then for another reason than room.
    pub failing: Option<(u64, bool)>,
    pub reported_damage: bool,
}

impl Broker {
    pub fn new(recovered: Recovered<FakeDisk>, disk: FakeDisk, now: u64, rng: Rng) -> Self {
        let Recovered { engine, scheduler, store, findings } = recovered;
        Self {
            started: (now, engine.now().steady),
            lasting: engine.lasting_memory(),
            engine,
            scheduler,
            store,
            disk,
            sockets: Sockets::new(rng),
            job: None,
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
        let done = self.job.as_ref().map_or(NEVER, |(at, _)| *at);
        done.min(if steady == NEVER { NEVER } else { at })
    }

    pub fn handle_time(&mut self, now: u64, wall: u64) {
        self.engine.handle_time(Now { steady: now - self.started.0 + self.started.1, wall });
    }

    pub fn turn(&mut self, plan: &Plan, scene: &mut Scene, wall: u64, packet: Option<Packet>) {
        let now = scene.now;
        self.handle_time(now, wall);
        match packet {
            Some(_) if self.stopping => {}
            Some(packet) => self.sockets.handle_packet(&mut self.engine, scene, packet),
            None => {
                self.spins = (now, if self.spins.0 == now { self.spins.1 + 1 } else { 0 });
                assert!(self.spins.1 < MAX_SPINS, "spin: {:?}", self.scheduler);
            }
        }
        if let Some((_, job)) = self.job.take_if(|(at, _)| *at <= now) {
            self.run(scene, job);
            if self.disk.state().dead {
                return;
            }
        }
        if let Some(job) = self.scheduler.poll_job(&mut self.engine) {
            self.job = Some((now + scene.rng.u64(..=plan.max_job_ms), job));
        }
        self.sockets.drain(&mut self.engine, scene);
        if plan.prods_keeper && self.job.is_none() && self.deadline() > now {
            let job = self.scheduler.poll_job(&mut self.engine);
            assert!(job.is_none(), "overslept: no deadline was set for {job:?}");
            self.sockets.drain(&mut self.engine, scene);
        }
        self.check_budget(plan);
    }

    pub fn stop(&mut self) {
        self.engine.close_all();
        self.scheduler.stop();
        self.stopping = true;
    }

    /// Reads the retained values as a new watcher would, and has the checker check them.
    pub fn check_retained(&mut self, checker: &mut Checker) {
        let (engine, frame_len) = (&mut self.engine, |_: &_| 0);
        let terms = Terms { epoch: 0, window: 1, max_frame: usize::MAX, frame_len, keep_alive: 0 };
        let hello = Connect { account: None, name: None, session: None, will: None, terms };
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

    /// Passes on what the broker has counted. Call it once, as its life ends.
    pub fn account(&self, scene: &mut Scene) {
        let stats = self.engine.status().stats;
        scene.counts.add_many("work: resend recognised", stats.duplicates);
        scene.counts.add_many("work: dead letter", stats.dead_lettered);
        for (cause, count) in stats.dropped() {
            let what = match cause {
                DropCause::Expired => "dropped: expired",
                DropCause::QueueFull => "dropped: queue full",
                _ => "dropped: other",
            };
            scene.counts.add_many(what, count);
        }
    }

    /// Tells the checker of what the broker has owned up to.
    pub fn confess(&self, plan: &Plan, checker: &mut Checker) {
        let status = self.engine.status();
        checker.refusals |= status.stats.refused().any(|(code, _)| code != "not-found");
        let overflowed = status.stats.dropped().any(|(cause, _)| cause == DropCause::QueueFull)
            && status.queues.iter().any(|q| q.kind == QueueKind::Session && q.dropped > 0);
        if overflowed && plan.limits.queue_rules.is_empty() {
            checker.note_overflow(SESSION);
        }
    }

    fn run(&mut self, scene: &mut Scene, job: Job) {
        let what = match &job {
            Job::Append { .. } => "upkeep: append",
            Job::Read(_) => "upkeep: read of spilled messages",
            Job::CommitSnapshot => "upkeep: snapshot",
            Job::Remove(_) => "upkeep: sweep",
            Job::Compact { .. } => "upkeep: compaction",
            Job::Reserve => "upkeep: reserve regained",
            _ => "upkeep: other",
        };
        let observe = |disk: &FakeDisk| {
            let state = disk.state();
            (state.failures, state.errors)
        };
        let (before, told) = (observe(&self.disk), crate::tracing().then(|| describe(&job)));
        let files = matches!(job, Job::Compact { .. }).then(|| self.disk.state().listing().len());
        let rewrites = self.disk.state().counts.get("upkeep: segment rewritten");
        let done = self.store.run(job);
        if files.is_some_and(|files| files > self.disk.state().listing().len()) {
            let merges = self.disk.state().counts.get("upkeep: segment rewritten") - rewrites;
            scene.counts.add_many("upkeep: segments merged", merges);
        }
        let after = observe(&self.disk);
        trace!(scene.now, "{} -> {:?}", told.unwrap_or_default(), done.result.as_ref().err());
        if after != before {
            let (_, errors) = self.failing.get_or_insert((scene.now, false));
            *errors |= after.1 > before.1;
        }
        if self.disk.state().dead {
            return;
        }
        if matches!(done.result, Ok(Outcome::Appended { synced: true })) {
            self.failing = None;
        }
        scene.counts.add_many(what, done.result.is_ok().into());
        self.scheduler.handle_done(&mut self.engine, done);
        while let Some(event) = self.scheduler.poll_event() {
            match event {
                Event::Saved(result) => self.saved = Some(result.is_ok()),
                Event::Damage(_) => self.reported_damage = true,
                Event::Browsed(_) => {}
            }
        }
    }

    /// A read may go over by one message, and a link by one datagram. Clients get in while traffic
    /// waits for the disk.
    fn check_budget(&mut self, plan: &Plan) {
        let (used, budget) = (self.engine.memory_used(), plan.limits.memory_budget);
        if used <= budget {
            self.lasting = self.engine.lasting_memory();
            self.sockets.sent_to.clear();
        }
        let newcomers = self.engine.lasting_memory().saturating_sub(self.lasting);
        let datagrams = self.sockets.sent_to.len() * DATAGRAM;
        let allowed = budget + plan.max_payload + newcomers + datagrams + RECORDS;
        assert!(used <= allowed, "over budget: {used} bytes are in use, of {budget}");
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
