//! A messy site: crowds of dead and silent MQTT clients and floods overload a small broker, while a
//! few bystanders behave well.
//!
//! A bystander must never be refused or lose a message, unless a file is lost. Every loss must be
//! counted once, and nothing else. `world` checks the first, and `audit` the rest.

mod audit;
mod peer;
mod world;

use fastrand::Rng;
use motemq::internals::access::{Account, Anonymous, Rules, Secret};
use motemq::internals::engine::{Limits, QueueKind, QueueRule, QueueStatus, WhenFull};
use motemq::internals::scheduler::Policy;

use crate::counts::Counts;
use crate::plan::{Plan, pick};
use audit::Kind;
use peer::{ACCOUNT, Options, Publish};
use world::{BYSTANDERS, Site};

const STEPS: usize = 16;
/// The crowd's topics. The flood on the last is QoS 0.
const TOPICS: [&str; 3] = ["tele/a", "tele/b", "tele/flood"];
/// The name and the topic of a session that rejects when it is full.
const ORDERS: &str = "orders";
/// Connections that look healthy cannot be closed, so the crowd keeps to this many.
const MAX_CONNECTIONS: usize = 32;

/// The crowd, and what it does in this run.
struct Script {
    site: Site,
    logs_in: bool,
    /// The topics that it uses.
    topics: &'static [&'static str],
    loses_files: bool,
    /// How many of its connections may be open.
    connections: usize,
    /// Whether retained values may fill the memory. They cannot give way to more connections.
    has_values: bool,
}

/// Panics if a check fails.
pub fn run(seed: u64) -> Counts {
    let mut script = Script::new(Rng::with_seed(seed));
    for _ in 0..STEPS {
        script.step();
        let site = &mut script.site;
        let pause = pick(&mut site.cx.rng, &[0, 10, 10, 200, 200, 2_500]);
        site.run_for(pause);
        site.audit.observe(site.cx.now, &site.status());
    }
    script.drain();

    let Site { mut cx, disk, audit, .. } = script.site;
    audit.check(&mut cx.counts);
    cx.counts.merge(&disk.state().counts);
    cx.counts
}

impl Script {
    fn new(mut rng: Rng) -> Self {
        let disk_quota = pick(&mut rng, &[512 << 10, 512 << 10, 64 << 20]);
        let orders = QueueRule {
            session: Some(ORDERS.into()),
            quota: Some(16 << 10),
            when_full: Some(WhenFull::Reject),
            ..QueueRule::default()
        };
        let memory_budget = pick(&mut rng, &[256 << 10, 512 << 10]);
        let limits = Limits {
            memory_budget,
            max_message: 8 << 10,
            queue_quota: pick(&mut rng, &[32 << 10, 1 << 20]),
            watch_quota: memory_budget as u64 / 4,
            queue_rules: vec![orders],
            ..Limits::default()
        };
        let plan = Plan {
            max_job_ms: pick(&mut rng, &[1, 5, 60]),
            crashes: rng.u8(..3) == 0,
            read_errors: rng.u8(..4) == 0,
            ..Plan::calm(limits, Policy { disk_quota, ..Policy::default() })
        };
        let mut rules = Rules { anonymous: Some(Anonymous::Local), ..Rules::default() };
        let account = Account { secret: Some(Secret::new(ACCOUNT.1)), ..Account::default() };
        rules.accounts.insert(ACCOUNT.0.into(), account);
        rules.limits.per_account.bytes = Some(disk_quota.min(2 << 20) / 4 * 3);
        let (logs_in, bystanders_log_in) = (rng.bool(), rng.bool());
        let (topics, loses_files) = (&TOPICS[..rng.usize(2..=3)], rng.u8(..4) == 0);
        trace!(0, "{plan:?}; the crowd logs in: {logs_in}; bystanders do: {bystanders_log_in}");

        let mut site = Site::new(plan, rules, bystanders_log_in, rng);
        site.cx.counts.add_many("site: account", logs_in.into());
        let orders = site.add_peer(ORDERS.into(), Options { v5: true, session: true, logs_in });
        site.subscribe(orders, Kind::Reject, ORDERS, Vec::new());
        site.settle();
        site.peers[orders].leave(&mut site.cx);
        Self { site, logs_in, topics, loses_files, connections: 0, has_values: false }
    }

    fn step(&mut self) {
        let Site { plan, cx, disk, .. } = &mut self.site;
        match cx.rng.u8(..100) {
            0..16 => self.leave_sessions(),
            16..30 => self.go_silent(),
            30..68 => self.flood(),
            // A smaller budget has too little room left for connections.
            68..71 if plan.limits.memory_budget > 256 << 10 => self.store_values(),
            71..74 => self.set_aliases(),
            74..82 => self.return_briefly(),
            82..88 if plan.read_errors => {
                disk.state().read_failure_percent = pick(&mut cx.rng, &[20, 100]);
                self.return_briefly();
                self.site.disk.state().read_failure_percent = 0;
            }
            88..94 if plan.crashes => self.restart(false),
            88.. => self.restart(true),
            _ => {}
        }
    }

    /// Sessions subscribe, and go away. Some have many filters, as an app with random ids has.
    fn leave_sessions(&mut self) {
        let rng = &mut self.site.cx.rng;
        let (count, filters) = pick(rng, &[(1, 0), (4, 0), (20, 0), (20, 0), (30, 10)]);
        let topic = pick(rng, self.topics);
        trace!(self.site.cx.now, "{count} sessions are left on {topic}");
        for _ in 0..count {
            let peer = self.connect("dead", true);
            let others = (0..filters).map(|number| format!("app/{peer}/{number}/state"));
            self.site.subscribe(peer, Kind::Crowd, topic, others.collect());
            self.site.cx.counts.add("site: dead session");
            if peer.is_multiple_of(4) {
                self.leave_from(peer - 3);
            }
        }
        self.leave_from(self.site.peers.len() - count);
    }

    /// Subscribers stop reading, with their connections open.
    fn go_silent(&mut self) {
        let free = self.free_connections();
        let rng = &mut self.site.cx.rng;
        let (count, session) = (rng.usize(..=free), rng.u8(..3) > 0);
        let (topic, room) = (pick(rng, self.topics), pick(rng, &[0, 4 << 10, usize::MAX]));
        trace!(self.site.cx.now, "{count} clients go silent on {topic}; sessions: {session}");
        let peers: Vec<_> = (0..count).map(|_| self.connect("silent", session)).collect();
        peers.iter().for_each(|&peer| self.site.subscribe(peer, Kind::Crowd, topic, Vec::new()));
        self.site.settle();
        peers.iter().for_each(|&peer| self.site.peers[peer].go_silent(&mut self.site.cx, room));
        self.site.cx.counts.add_many("site: silent client", count as u64);
        self.connections += count;
    }

    /// A publisher sends bursts. At QoS 1 it may wait for the confirms of each.
    fn flood(&mut self) {
        let (largest, rng) = (self.site.plan.max_payload, &mut self.site.cx.rng);
        let topic = if rng.u8(..8) == 0 { ORDERS } else { pick(rng, self.topics) };
        let (len, burst) = pick(rng, &[(20, 30), (1_000, 10), (1_000, 30), (largest, 2)]);
        let (qos, waits) = (u8::from(topic != TOPICS[2]), rng.bool());
        let bursts = rng.usize(1..=10);
        trace!(self.site.cx.now, "{bursts} times {burst} messages of {len} bytes go to {topic}");
        if qos == 0 {
            self.site.cx.counts.add("site: QoS 0 flood");
            self.site.audit.has_other_losses = true;
        }
        let peer = self.connect("flooder", false);
        for _ in 0..bursts {
            self.site.publish(peer, topic, len, qos, burst);
            if waits && qos > 0 { self.site.settle() } else { self.site.run_for(2) }
        }
        self.leave_from(peer);
    }

    /// A client retains more values than fit.
    fn store_values(&mut self) {
        self.has_values = true;
        let count = self.site.plan.limits.memory_budget / 2_000;
        let topics: Vec<_> = (0..count).map(|number| format!("values/{number}")).collect();
        let peer = self.connect("values", false);
        for topics in topics.chunks(8) {
            self.publish_each(peer, topics, |message, _| Publish {
                len: 2_000,
                retain: true,
                ..message
            });
        }
        self.leave_from(peer);
    }

    /// A few clients set every topic alias to a long topic, and stay.
    fn set_aliases(&mut self) {
        let topics: Vec<_> = (0..64).map(|number| format!("alias/{number:0900}")).collect();
        for _ in 0..self.free_connections().min(4) {
            let peer = self.add_peer("aliases", true, false);
            self.publish_each(peer, &topics, |message, at| Publish {
                alias: Some(at + 1),
                ..message
            });
            self.site.peers[peer].go_silent(&mut self.site.cx, usize::MAX);
        }
        // The aliases may fill the memory, for as long as their connections last.
        self.connections = MAX_CONNECTIONS;
    }

    /// Some sessions of the crowd come back for a moment.
    fn return_briefly(&mut self) {
        let site = &mut self.site;
        for _ in 0..4 {
            let peer = site.cx.rng.usize(BYSTANDERS..site.peers.len());
            if site.peers[peer].options.session {
                site.peers[peer].connect(&mut site.cx);
            }
        }
        let stay = pick(&mut site.cx.rng, &[10, 100, 1_500]);
        site.run_for(stay);
        site.peers[BYSTANDERS..].iter_mut().for_each(|peer| peer.leave(&mut site.cx));
    }

    fn restart(&mut self, cleanly: bool) {
        let site = &mut self.site;
        site.stop(cleanly);
        if site.cx.rng.bool() {
            site.cx.counts.add("fault: power cut");
            site.disk.state().cut_power();
        }
        // After a crash, nothing says what the last segment held.
        if cleanly && self.loses_files {
            site.audit.damaged |= site.disk.state().lose_segment();
        }
        site.start();
        site.resume_bystanders();
        self.connections = 0;
    }

    /// Lets every session that is left return and take its backlog, a few at a time.
    fn drain(&mut self) {
        let site = &mut self.site;
        site.end_routine();
        site.settle();
        site.peers.iter_mut().for_each(|peer| peer.leave(&mut site.cx));
        let holds_messages = |queue: &QueueStatus| {
            queue.kind == QueueKind::Session && queue.backlog + queue.in_flight + queue.retrying > 0
        };
        let (mut least, mut progress_at) = (u64::MAX, 0);
        for round in 0.. {
            site.run_for(500);
            let status = site.status();
            site.audit.observe(site.cx.now, &status);
            let left = status.queues.iter().map(|queue| queue.backlog).sum::<u64>();
            if left < least {
                (least, progress_at) = (left, round);
            }
            let names: Vec<_> = status.queues.into_iter().filter(holds_messages).take(6).collect();
            if names.is_empty() {
                break;
            }
            assert!(round < progress_at + 100, "stall: the backlogs do not drain: {names:?}");
            for peer in &mut site.peers {
                match names.iter().any(|queue| queue.name == peer.name) {
                    true if peer.is_online() => {}
                    true => peer.connect(&mut site.cx),
                    false => peer.leave(&mut site.cx),
                }
            }
        }
        site.stop(true);
    }

    /// Publishes to each topic, and waits for the responses.
    fn publish_each(
        &mut self,
        peer: usize,
        topics: &[String],
        change: impl Fn(Publish<'_>, u8) -> Publish<'_>,
    ) {
        let Site { cx, audit, peers, .. } = &mut self.site;
        let messages = topics.iter().zip(0..).map(|(topic, at)| {
            let serial = audit.note_sent(cx.now, "");
            change(Publish { topic, serial, len: 4, qos: 1, retain: false, alias: None }, at)
        });
        let messages: Vec<_> = messages.collect();
        peers[peer].publish(cx, &messages);
        self.site.settle();
    }

    fn free_connections(&self) -> usize {
        if self.has_values { 0 } else { MAX_CONNECTIONS - self.connections }
    }

    fn connect(&mut self, role: &str, session: bool) -> usize {
        let v5 = self.site.cx.rng.bool();
        self.add_peer(role, v5, session)
    }

    fn add_peer(&mut self, role: &str, v5: bool, session: bool) -> usize {
        let name = format!("{role}{}", self.site.peers.len());
        self.site.add_peer(name, Options { v5, session, logs_in: self.logs_in })
    }

    /// The crowd's peers from `first` on wait for their responses, and leave.
    fn leave_from(&mut self, first: usize) {
        let site = &mut self.site;
        site.settle();
        site.peers[first.max(BYSTANDERS)..].iter_mut().for_each(|peer| peer.leave(&mut site.cx));
    }
}
