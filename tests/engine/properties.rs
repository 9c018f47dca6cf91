//! Invariants under random operations. A failure prints the seed that reproduces it.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use motemq::internals::engine::{
    ClientId, Durability, Limits, NEVER, QueueRule, RetryAction, WhenFull,
};
use motemq_wire::topic::matches;

use crate::test_broker::*;

fn for_seeds(count: u64, check: fn(&mut Rng)) {
    for seed in 0..count {
        let passed = std::panic::catch_unwind(|| check(&mut Rng::with_seed(seed))).is_ok();
        assert!(passed, "seed {seed}");
    }
}

#[test]
fn routing_agrees_with_matches() {
    fn path(rng: &mut Rng, levels: &[&str]) -> String {
        let levels: Vec<_> = (0..rng.u8(1..4)).map(|_| *rng.choice(levels).unwrap()).collect();
        Some(levels.join("/")).filter(|path| !path.is_empty()).unwrap_or("/".into())
    }

    for_seeds(30, |rng| {
        let mut broker = TestBroker::new();
        let mut clients = [(); 4].map(|()| (broker.client(), BTreeSet::<String>::new()));
        let baseline = broker.node.engine.memory_used();
        for _ in 0..300 {
            let (client, filters) = &mut clients[rng.usize(..4)];
            if rng.bool() {
                let tail = ["", "", "/#"][rng.usize(..3)];
                let filter = path(rng, &["a", "b", "", "$s", "+", "+"]) + tail;
                let filter = if rng.u8(..20) == 0 { "#".into() } else { filter };
                broker.subscribe(*client, &filter, None);
                filters.insert(filter);
            } else if let Some(filter) = rng.choice(&*filters).cloned() {
                broker.unsubscribe(*client, &filter, None);
                filters.remove(&filter);
            }
            let topic = path(rng, &["a", "b", "", "$s"]);
            broker.send(qos0(&topic, "x"));
            for (client, filters) in &clients {
                let expected = filters.iter().any(|filter| matches(filter, &topic));
                assert_eq!(
                    broker.take(*client).len(),
                    usize::from(expected),
                    "{topic} for {filters:?}"
                );
            }
        }
        for (client, _) in clients {
            broker.drop_connection(client);
            broker.client();
        }
        broker.wait(6_000);
        assert_eq!(broker.node.engine.memory_used(), baseline);
    });
}

#[test]
fn every_message_is_accounted_for_and_memory_returns() {
    for_seeds(60, |rng| {
        let mut world = World::new(rng);
        for _ in 0..400 {
            world.act(rng);
            world.check();
        }
        world.finish();
    });
}

const QUOTA: u64 = 6_000;
/// One queue rejects when it is full, and the others drop their oldest.
const QUEUES: [&str; 3] = ["strict", "lossy", "session"];

/// Three queues on one topic, whose members act at random.
struct World {
    broker: TestBroker,
    baseline: usize,
    members: Vec<Member>,
    /// For each queue, the messages that it has finished.
    finished: [BTreeSet<u64>; 3],
    delivered: u64,
    sent: usize,
}

struct Member {
    client: ClientId,
    queue: usize,
    window: usize,
    /// By tag.
    unacked: BTreeMap<u64, Received>,
}

impl World {
    fn new(rng: &mut Rng) -> Self {
        let lossy = Some(WhenFull::DropOldest);
        let lossy =
            QueueRule { group: Some("lossy".into()), when_full: lossy, ..QueueRule::default() };
        let mut broker = TestBroker::with(Limits {
            durability: [Durability::Sync, Durability::Interval, Durability::Snapshot]
                [rng.usize(..3)],
            memory_budget: [48 << 10, 1 << 20][rng.usize(..2)],
            queue_quota: QUOTA,
            max_attempts: rng.choice([None, Some(1), Some(3)]).unwrap(),
            queue_rules: vec![lossy],
            ..Limits::default()
        });
        // The broker remembers a publisher's last number for as long as it is connected.
        broker.publish("nobody", &["x"]);
        broker.node.engine.handle_heard(broker.publisher);
        broker.wait(HOUR);
        let baseline = broker.node.engine.memory_used();
        broker.idle_group("t", "strict");
        broker.idle_group("t", "lossy");
        broker.idle_session("session", "t");
        let (members, finished, delivered) = Default::default();
        Self { broker, baseline, members, finished, delivered, sent: 0 }
    }

    fn act(&mut self, rng: &mut Rng) {
        let member = rng.choice(0..self.members.len());
        match (rng.u8(..20), member) {
            (0, _) => self.join(rng.usize(..3), rng.u16(1..6)),
            (1, Some(member)) if rng.bool() => {
                self.broker.leave(self.members.remove(member).client)
            }
            (1, Some(member)) => self.broker.drop_connection(self.members.remove(member).client),
            (2 | 3, _) => self.broker.wait(rng.choice([1, 6, SECOND, 5 * SECOND, MINUTE]).unwrap()),
            (4, _) => self.broker.set_disk_stuck(rng.u8(..3) == 0),
            (5, _) if rng.bool() => self.broker.node.scheduler.save(),
            (5, _) => {
                let queue = self.broker.queue(QUEUES[rng.usize(..3)]).id;
                self.broker.node.engine.change_all_retries(queue, RetryAction::Replay, None);
            }
            (6..=13, Some(member)) => {
                let tag = rng.choice(self.members[member].unacked.keys()).copied();
                tag.into_iter().for_each(|tag| self.answer(member, tag, rng.u8(..4) > 0));
            }
            _ => {
                self.sent += 1;
                let text = sized(self.sent, rng.usize(50..600));
                let message = if rng.u8(..4) == 0 { qos0("t", &text) } else { qos1("t", &text) };
                self.broker
                    .send(Outgoing { ttl: (rng.u8(..6) == 0).then_some(3 * SECOND), ..message });
            }
        }
        self.broker.settle();
    }

    fn join(&mut self, queue: usize, window: u16) {
        let is_session = QUEUES[queue] == "session";
        if is_session && self.members.iter().any(|member| member.queue == queue) {
            return;
        }
        let mut hello = if is_session { persistent("session") } else { hello() };
        hello.settings.window = window;
        let Ok(connected) = self.broker.node.engine.connect(hello) else { return };
        if !is_session {
            self.broker.subscribe(connected.id, "t", Some(QUEUES[queue]));
        }
        let (client, window) = (connected.id, window.into());
        self.members.push(Member { client, queue, window, unacked: BTreeMap::new() });
    }

    fn answer(&mut self, member: usize, tag: u64, ack: bool) {
        let member = &mut self.members[member];
        let got = member.unacked.remove(&tag).unwrap();
        if ack {
            assert!(self.finished[member.queue].insert(got.id), "{got:?} was acked twice");
            self.broker.ack(member.client, &got);
        } else {
            self.broker.nack(member.client, &got);
        }
    }

    fn check(&mut self) {
        let now = self.broker.now();
        for Member { client, queue, window, unacked } in &mut self.members {
            for got in self.broker.take(*client) {
                assert!(!self.finished[*queue].contains(&got.id), "{got:?} was finished");
                self.delivered += 1;
                match got.tag {
                    0 => _ = self.finished[*queue].insert(got.id),
                    tag => _ = unacked.insert(tag, got),
                }
            }
            unacked.retain(|_, got| got.at + 3 * MINUTE > now);
            assert!(unacked.len() <= *window, "a window overflows");
        }
        let status = self.broker.status();
        assert!(status.memory_bytes <= self.broker.node.engine.limits().memory_budget);
        assert_eq!(self.delivered, status.stats.delivered);
        for (index, queue) in status.queues.iter().enumerate() {
            let members = self.members.iter().filter(|member| member.queue == index);
            assert_eq!(
                queue.in_flight,
                members.map(|m| m.unacked.len() as u64).sum::<u64>(),
                "{queue:?}"
            );
            let held = queue.backlog + queue.in_flight + queue.retrying + queue.dead_letters;
            let accounted = held + queue.dropped + self.finished[index].len() as u64;
            assert_eq!(accounted, status.stats.published - status.stats.unmatched, "{queue:?}");
            // Dropping messages on disk needs a read, which waits until the excess is a 16th of the
            // quota.
            if queue.name == "strict" {
                assert!(queue.bytes <= QUOTA, "{queue:?}");
            } else if !self.broker.node.disk_is_stuck {
                assert!(queue.bytes <= QUOTA + QUOTA / 16, "{queue:?}");
            }
        }
    }

    fn finish(mut self) {
        self.broker.set_disk_stuck(false);
        self.check();
        while let Some(member) = self.members.pop() {
            self.broker.leave(member.client);
            self.check();
        }
        (0..3).for_each(|queue| self.join(queue, 4));
        for _ in 0..2 {
            self.broker.settle();
            self.check();
            while let Some(member) = self.members.iter().position(|m| !m.unacked.is_empty()) {
                self.answer(member, *self.members[member].unacked.keys().next().unwrap(), true);
                self.check();
            }
            self.broker.node.jump_to(self.broker.now() + 2 * HOUR);
        }
        for queue in self.broker.status().queues {
            assert_eq!((queue.backlog, queue.in_flight, queue.retrying), (0, 0, 0), "{queue:?}");
        }
        self.members.drain(..).for_each(|member| self.broker.leave(member.client));
        self.broker.delete_group("t", "strict");
        self.broker.delete_group("t", "lossy");
        self.broker.wait(8 * DAY);
        // The index of a segment lasts as long as the segment.
        let index = self.broker.node.scheduler.usage().index;
        assert_eq!(self.broker.node.engine.memory_used(), self.baseline + index);
        assert_eq!(self.broker.node.deadline(), NEVER);
    }
}
