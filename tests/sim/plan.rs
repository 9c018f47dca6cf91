//! What a seed decides before its run begins.

use fastrand::Rng;
use motemq::internals::engine::{Durability, Limits, QueueRule, WhenFull};
use motemq::internals::scheduler::Policy;

pub const HOUR: u64 = 3_600_000;
pub const DAY: u64 = 24 * HOUR;

/// An index into [`QUEUES`].
pub type Queue = usize;

pub const SOLO: Queue = 0;
pub const PAIR: Queue = 1;
/// Its member deletes it now and then, and makes it again.
pub const RECREATED: Queue = 2;
/// Its member takes no delivery until the end, so its one message outlives all others.
pub const STUCK: Queue = 3;
pub const SESSION: Queue = 4;
pub const WATCH: Queue = 5;

pub const QUEUES: [Subscription; 6] = [
    Subscription { name: "solo", filter: "a/#" },
    Subscription { name: "pair", filter: "+/x" },
    Subscription { name: "doomed", filter: "a/y" },
    Subscription { name: "stuck", filter: "s" },
    Subscription { name: "session", filter: "b/#" },
    Subscription { name: "watch", filter: "+/+" },
];

pub const TOPICS: [&str; 6] = ["a/x", "a/y", "a/z", "b/x", "b/y", "nobody"];
/// The retained topics of each publisher.
pub const RETAINED: [[&str; 2]; 2] = [["b/r0", "r/0"], ["b/r1", "r/1"]];

pub struct Subscription {
    pub name: &'static str,
    pub filter: &'static str,
}

impl Subscription {
    pub fn is_durable(&self) -> bool {
        self.name != QUEUES[WATCH].name
    }
}

#[derive(Debug)]
pub struct Plan {
    pub limits: Limits,
    pub policy: Policy,
    pub switches_mode: bool,
    pub max_payload: usize,
    pub max_job_ms: u64,
    pub datagram_percent: u8,
    /// Whether to poll the scheduler before its deadline, to check that it has no job. Only some
    /// runs do, since polling could hide a stall.
    pub polls_early: bool,
    /// Which kinds of fault the run injects. With fewer of them, the checks are stricter.
    pub crashes: bool,
    pub fills: bool,
    pub errors: bool,
    pub read_errors: bool,
    pub flips: bool,
    pub jumps: bool,
}

impl Plan {
    /// A plan with no faults.
    pub fn calm(limits: Limits, policy: Policy) -> Self {
        Self {
            max_payload: limits.max_message,
            limits,
            policy,
            switches_mode: false,
            max_job_ms: 5,
            datagram_percent: 0,
            polls_early: false,
            crashes: false,
            fills: false,
            errors: false,
            read_errors: false,
            flips: false,
            jumps: false,
        }
    }

    pub fn new(rng: &mut Rng) -> Self {
        let never_drops = QueueRule { when_full: Some(WhenFull::Reject), ..QueueRule::default() };
        let limits = Limits {
            durability: durability(rng),
            memory_budget: pick(rng, &[48 << 10, 64 << 10, 256 << 10, 64 << 20]),
            max_message: 4 << 10,
            queue_quota: pick(rng, &[8 << 10, 64 << 10, 1 << 20, 1 << 20]),
            watch_quota: pick(rng, &[8 << 10, 1 << 20]),
            ack_timeout: pick(rng, &[2_000, 180_000]),
            retry_ladder: vec![pick(rng, &[1, 50, 5_000]), 500, 8_000],
            max_attempts: pick(rng, &[None, None, Some(1), Some(3)]),
            ack_wait: pick(rng, &[0, 5, 5, 50]),
            queue_rules: Vec::from_iter((rng.u8(..4) > 0).then_some(never_drops)),
            ..Limits::default()
        };
        let policy = Policy {
            disk_quota: pick(rng, &[32 << 10, 64 << 10, 64 << 10, 256 << 10, 2 << 20]),
            save_rules: vec![(30_000, 1), (5_000, 50)],
            ..Policy::default()
        };
        let datagram_percent = pick(rng, &[0, 0, 30]);
        // The largest must fit a datagram, if the run has any.
        let largest = if datagram_percent > 0 { 1_000 } else { 3_000 };
        Self {
            limits,
            policy,
            switches_mode: rng.u8(..3) == 0,
            max_payload: pick(rng, &[16, 100, 400, 1_000, largest]),
            max_job_ms: pick(rng, &[1, 5, 60]),
            datagram_percent,
            polls_early: rng.bool(),
            crashes: rng.u8(..8) > 0,
            fills: rng.u8(..3) == 0,
            errors: rng.u8(..3) == 0,
            read_errors: rng.u8(..4) == 0,
            flips: rng.u8(..8) == 0,
            jumps: rng.u8(..3) == 0,
        }
    }
}

pub fn durability(rng: &mut Rng) -> Durability {
    pick(rng, &[Durability::Sync, Durability::Sync, Durability::Interval, Durability::Snapshot])
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
