//! What holds under any operations. A failure names the seed that repeats it.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use motemq::internals::engine::{
    ClientId, Durability, Limits, NEVER, QueueRule, Treatment, WhenFull,
};
use motemq_wire::topic::matches;

use crate::rig::*;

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
        let mut rig = Rig::new();
        let mut clients = [(); 4].map(|()| (rig.client(), BTreeSet::<String>::new()));
        let baseline = rig.node.engine.memory_used();
        for _ in 0..300 {
            let (client, filters) = &mut clients[rng.usize(..4)];
            if rng.bool() {
                let tail = ["", "", "/#"][rng.usize(..3)];
                let filter = path(rng, &["a", "b", "", "$s", "+", "+"]) + tail;
                let filter = if rng.u8(..20) == 0 { "#".into() } else { filter };
                rig.subscribe(*client, &filter, None);
                filters.insert(filter);
            } else if let Some(filter) = rng.choice(&*filters).cloned() {
                rig.unsubscribe(*client, &filter, None);
                filters.remove(&filter);
            }
            let topic = path(rng, &["a", "b", "", "$s"]);
            rig.send(qos0(&topic, "x"));
            for (client, filters) in &clients {
                let expected = filters.iter().any(|filter| matches(filter, &topic));
                assert_eq!(
                    rig.take(*client).len(),
                    usize::from(expected),
                    "{topic} for {filters:?}"
                );
            }
        }
        for (client, _) in clients {
            rig.vanish(client);
            rig.client();
        }
        rig.wait(6_000);
        assert_eq!(rig.node.engine.memory_used(), baseline);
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
/// One rejects, and the others drop their oldest.
const QUEUES: [&str; 3] = ["strict", "lossy", "session"];

/// Three queues on one topic, with members that do as they please.
struct World {
    rig: Rig,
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
    unacked: BTreeMap<u64, Got>,
}

impl World {
    fn new(rng: &mut Rng) -> Self {
        let lossy = Some(WhenFull::DropOldest);
        let lossy =
            QueueRule { group: Some("lossy".into()), when_full: lossy, ..QueueRule::default() };
        let mut rig = Rig::with(Limits {
            durability: [Durability::Sync, Durability::Interval, Durability::Snapshot]
                [rng.usize(..3)],
            memory_budget: [48 << 10, 1 << 20][rng.usize(..2)],
            queue_quota: QUOTA,
            max_attempts: rng.choice([None, Some(1), Some(3)]).unwrap(),
            queue_rules: vec![lossy],
            ..Limits::default()
        });
        // The broker remembers a publisher's last number for as long as it is connected.
        rig.publish("nobody", &["x"]);
        rig.wait(HOUR);
        let baseline = rig.node.engine.memory_used();
        rig.idle_group("t", "strict");
        rig.idle_group("t", "lossy");
        rig.idle_session("session", "t");
        let (members, finished, delivered) = Default::default();
        Self { rig, baseline, members, finished, delivered, sent: 0 }
    }

    fn act(&mut self, rng: &mut Rng) {
        let member = rng.choice(0..self.members.len());
        match (rng.u8(..20), member) {
            (0, _) => self.join(rng.usize(..3), rng.u16(1..6)),
            (1, Some(member)) if rng.bool() => self.rig.leave(self.members.remove(member).client),
            (1, Some(member)) => self.rig.vanish(self.members.remove(member).client),
            (2 | 3, _) => self.rig.wait(rng.choice([1, 6, SECOND, 5 * SECOND, MINUTE]).unwrap()),
            (4, _) => self.rig.set_disk_stuck(rng.u8(..3) == 0),
            (5, _) if rng.bool() => self.rig.node.scheduler.save(),
            (5, _) => {
                let queue = self.rig.queue(QUEUES[rng.usize(..3)]).id;
                self.rig.node.engine.treat_all(queue, Treatment::Replay, None);
            }
            (6..=13, Some(member)) => {
                let tag = rng.choice(self.members[member].unacked.keys()).copied();
                tag.into_iter().for_each(|tag| self.answer(member, tag, rng.u8(..4) > 0));
            }
            _ => {
                self.sent += 1;
                let text = sized(self.sent, rng.usize(50..600));
                let mail = if rng.u8(..4) == 0 { qos0("t", &text) } else { qos1("t", &text) };
                self.rig.send(Mail { ttl: (rng.u8(..6) == 0).then_some(3 * SECOND), ..mail });
            }
        }
        self.rig.settle();
    }

    fn join(&mut self, queue: usize, window: u16) {
        let is_session = QUEUES[queue] == "session";
        if is_session && self.members.iter().any(|member| member.queue == queue) {
            return;
        }
        let mut hello = if is_session { remembered("session") } else { hello() };
        hello.terms.window = window;
        let Ok(connected) = self.rig.node.engine.connect(hello) else { return };
        if !is_session {
            self.rig.subscribe(connected.id, "t", Some(QUEUES[queue]));
        }
        let (client, window) = (connected.id, window.into());
        self.members.push(Member { client, queue, window, unacked: BTreeMap::new() });
    }

    fn answer(&mut self, member: usize, tag: u64, ack: bool) {
        let member = &mut self.members[member];
        let got = member.unacked.remove(&tag).unwrap();
        if ack {
            assert!(self.finished[member.queue].insert(got.id), "{got:?} was acked twice");
            self.rig.ack(member.client, &got);
        } else {
            self.rig.nack(member.client, &got);
        }
    }

    fn check(&mut self) {
        let now = self.rig.now();
        for Member { client, queue, window, unacked } in &mut self.members {
            for got in self.rig.take(*client) {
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
        let status = self.rig.status();
        assert!(status.memory_bytes <= self.rig.node.engine.limits().memory_budget);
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
            // Dropping what is on disk takes a read, which waits for a sixteenth to gather.
            if queue.name == "strict" {
                assert!(queue.bytes <= QUOTA, "{queue:?}");
            } else if !self.rig.node.disk_is_stuck {
                assert!(queue.bytes <= QUOTA + QUOTA / 16, "{queue:?}");
            }
        }
    }

    fn finish(mut self) {
        self.rig.set_disk_stuck(false);
        self.check();
        while let Some(member) = self.members.pop() {
            self.rig.leave(member.client);
            self.check();
        }
        (0..3).for_each(|queue| self.join(queue, 4));
        for _ in 0..2 {
            self.rig.settle();
            self.check();
            while let Some(member) = self.members.iter().position(|m| !m.unacked.is_empty()) {
                self.answer(member, *self.members[member].unacked.keys().next().unwrap(), true);
                self.check();
            }
            self.rig.node.jump_to(self.rig.now() + 2 * HOUR);
        }
        for queue in self.rig.status().queues {
            assert_eq!((queue.backlog, queue.in_flight, queue.retrying), (0, 0, 0), "{queue:?}");
        }
        self.members.drain(..).for_each(|member| self.rig.leave(member.client));
        self.rig.delete_group("t", "strict");
        self.rig.delete_group("t", "lossy");
        self.rig.wait(8 * DAY);
        assert_eq!(self.rig.node.engine.memory_used(), self.baseline);
        assert_eq!(self.rig.node.deadline(), NEVER);
    }
}
