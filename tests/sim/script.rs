//! The steps of a run: random work and faults, then a phase without faults in which the broker must
//! recover.

use motemq::internals::engine::{NEVER, QueueKind, QueueStatus, RetryAction};
use motemq_wire::Qos;
use motemq_wire::options::{self, Options, PutOption};

use crate::broker::Broker;
use crate::checker::{Checker, Message};
use crate::counts::Counts;
use crate::device::{AckFaults, Device};
use crate::disk::{IgnoredSyncs, is_data};
use crate::plan::{
    DAY, HOUR, PAIR, QUEUES, RECREATED, RETAINED, SESSION, SOLO, STUCK, TOPICS, pick,
};
use crate::world::{CONSUMERS, PUBLISHERS, World};

const STEPS: usize = 100;
/// Longer than any delay, retry, backoff or lazy write of a run.
const TIMEOUT: u64 = 120_000;

/// Panics if a checker fails.
pub fn run(seed: u64, ignored_syncs: Option<IgnoredSyncs>) -> Counts {
    let mut world = World::new(seed, ignored_syncs);
    world.run_for(50);
    world.publish(0, Message { topic: "s", len: 20, ..Message::default() }, Qos::AtLeastOnce, &[]);
    for _ in 0..STEPS {
        world.step();
        let longest = pick(&mut world.cx.rng, &[0, 3, 3, 10, 10, 100, 100, 1_500, 1_500, 8_000]);
        let pause = world.cx.rng.u64(..=longest);
        world.run_for(pause);
    }
    world.finish()
}

impl World {
    /// Ends the faults, checks that the broker recovers, and returns what the run exercised.
    pub fn finish(mut self) -> Counts {
        self.stop_faults();
        self.drain();
        self.check_idle();
        self.check_resumed();
        self.check_stuck_message();
        self.kill();

        let mut counts = self.cx.counts;
        counts.merge(&self.cx.net.counts);
        counts.merge(&self.disk.state().counts);
        counts
    }

    fn step(&mut self) {
        let Self { plan, cx, devices, disk, .. } = self;
        let (now, rng) = (cx.now, &mut cx.rng);
        let (publisher, consumer) = (rng.usize(..PUBLISHERS), rng.usize(PUBLISHERS..devices.len()));
        match rng.u8(..100) {
            0..48 => {
                let most = pick(rng, &[1, 1, 4, 4, 30]);
                (0..rng.u8(1..=most)).for_each(|_| self.publish_any(publisher));
            }
            48..58 => {
                let device = rng.usize(..devices.len());
                let away = if device < PUBLISHERS { 1 } else { pick(rng, &[1, 2_000, 30_000]) };
                let tells_broker = rng.u8(..4) > 0;
                cx.counts.add("fault: link cut");
                trace!(now, "device {device} is cut off");
                devices[device].cut(cx, now + away, tells_broker);
            }
            58..63 => {
                let (nacks, ignores) = (pick(rng, &[0, 0, 20, 60]), pick(rng, &[0, 0, 10]));
                devices[consumer].ack_faults = AckFaults { nacks, ignores };
            }
            63..67 => devices[publisher].cancel(&mut cx.checker),
            67..69 => devices[publisher].save(&cx.checker),
            69..71 => (devices.iter_mut().filter(|device| device.queue == Some(RECREATED)))
                .for_each(|device| device.delete_group(&mut cx.checker)),
            71..73 => {
                self.loses_power = rng.bool();
                self.operate(|broker, _| broker.stop());
            }
            73..75 if plan.crashes => {
                self.loses_power = rng.u8(..4) > 0;
                self.kill();
            }
            75..80 if plan.crashes => {
                (disk.state().crash_after, self.loses_power) =
                    (Some(rng.u32(..25)), rng.u8(..4) > 0);
            }
            80..86 if plan.fills => disk.state().set_room(rng.bool().then(|| rng.usize(..2_000))),
            86..90 if plan.errors => disk.state().failure_percent = pick(rng, &[0, 0, 5, 30, 100]),
            90..93 if plan.read_errors => {
                disk.state().read_failure_percent = pick(rng, &[0, 5, 30, 100]);
            }
            93 if plan.flips => self.has_damage |= disk.state().flip_bit(),
            // A running broker would not notice the loss of a file that it has open.
            94 if plan.flips => {
                self.kill();
                let lost = self.disk.state().lose_segment();
                self.has_damage |= lost;
                self.cx.checker.damaged |= lost;
            }
            95..99 if plan.jumps => {
                let skew = rng.u64(..2 * DAY);
                self.set_wall(skew);
            }
            _ => devices.iter_mut().for_each(Device::subscribe),
        }
        self.devices.iter_mut().for_each(|device| device.transmit(&mut self.cx));
    }

    fn publish_any(&mut self, publisher: usize) {
        let (wall, rng) = (self.wall(), &mut self.cx.rng);
        let len = rng.usize(4..=self.plan.max_payload);
        let mut message = Message { topic: pick(rng, &TOPICS), len, ..Message::default() };
        let mut how = Vec::new();
        match rng.u8(..100) {
            0..12 => {
                (message.topic, message.retain) = (pick(rng, &RETAINED[publisher]), true);
                message.len = if rng.u8(..10) == 0 { 0 } else { len };
            }
            12..20 => {
                (message.scheduled, message.delay) = (true, pick(rng, &[1, 300, 20_000]));
                how.put_number(options::DELAY, message.delay);
            }
            20..22 => {
                message.scheduled = true;
                how.put_number(options::AT, wall + rng.u64(..20_000));
            }
            _ => {}
        }
        if !message.retain && rng.u8(..6) == 0 {
            let ttl = pick(rng, &[20, 2_000, 6 * HOUR, 6 * HOUR]);
            how.put_number(options::TTL, *message.ttl.insert(ttl));
        }
        let qos = if rng.u8(..5) == 0 { Qos::AtMostOnce } else { Qos::AtLeastOnce };
        self.publish(publisher, message, qos, &how);
    }

    pub fn publish(&mut self, publisher: usize, message: Message, qos: Qos, how: &[u8]) {
        self.devices[publisher].publish(&mut self.cx, message, qos, Options(how));
        self.devices[publisher].transmit(&mut self.cx);
    }

    /// Ends every fault, and reconnects every client. From now on they ack everything.
    fn stop_faults(&mut self) {
        trace!(self.cx.now, "faults stop");
        let mut disk = self.disk.state();
        (disk.crash_after, disk.failure_percent, self.injects_faults) = (None, 0, false);
        disk.read_failure_percent = 0;
        disk.set_room(None);
        drop(disk);
        self.cx.net.fault_percent = 0;
        let is_up = |world: &Self| world.broker.as_ref().is_some_and(|broker| !broker.stopping);
        assert!(self.run_until(TIMEOUT, is_up), "stall: the broker did not finish stopping");
        if self.plan.jumps {
            // This is later than every time that a message was scheduled for.
            self.set_wall(2 * DAY + HOUR);
        }
        self.reconnect_all(0);
    }

    /// Lets every queue but the stuck one run empty, and checks that nothing was lost.
    fn drain(&mut self) {
        let moving = |queue: &&QueueStatus| queue.name != QUEUES[STUCK].name;
        for round in 0.. {
            self.devices.iter_mut().for_each(Device::subscribe);
            self.devices.iter_mut().for_each(|device| device.transmit(&mut self.cx));
            self.operate(replay_dead_letters);
            self.run_for(5_000);
            let status = self.broker().engine.inspect().status();
            let left = |q: &QueueStatus| q.backlog + q.in_flight + q.retrying + q.dead_letters;
            let empty = status.queues.iter().filter(moving).all(|queue| left(queue) == 0);
            if empty && status.scheduled == 0 && self.devices.iter().all(Device::is_settled) {
                break;
            }
            assert!(round < TIMEOUT / 5_000, "stall: {status:#?} {:?}", self.broker().scheduler);
        }
        self.run_for(10);
        self.operate(Broker::check_retained);
        // The session may have expired if the clock has gained this much.
        let session = (self.cx.checker.clock_gain < 6 * DAY).then_some(SESSION);
        for queue in [SOLO, PAIR, RECREATED].into_iter().chain(session) {
            let checked = self.cx.checker.check_drained(self.cx.now, queue);
            self.cx.counts.add_many("checked: confirmed message arrived", checked);
        }
    }

    /// Checks that once every client has left, the broker frees its disk space and then stops using
    /// the disk.
    fn check_idle(&mut self) {
        self.reconnect_all(NEVER);
        self.run_for(2 * TIMEOUT);
        // The session's will is published by then, and waits in a queue.
        let status = self.broker().engine.inspect().status();
        let live: u64 = status.queues.iter().map(|queue| queue.bytes).sum();
        let journal = self.disk.state().bytes(|name| name.ends_with(".journal")) as u64;
        let snapshot = self.disk.state().bytes(is_data) as u64 - journal;
        let allowed = 2 * live + 2 * snapshot + 4 * self.plan.policy.segment_size();
        let listing = self.disk.state().listing();
        assert!(journal <= allowed, "space: {live} bytes are live, in {listing:#?}");

        let operations = self.disk.state().operations;
        self.run_for(HOUR);
        assert_eq!(
            self.disk.state().operations,
            operations,
            "not idle: an idle broker used the disk"
        );
    }

    fn check_resumed(&mut self) {
        self.reconnect_all(0);
        let confirmed = self.cx.counts.get("work: publish confirmed");
        let message = Message { topic: "a/x", len: 20, ..Message::default() };
        self.publish(0, message, Qos::AtLeastOnce, &[]);
        let resumed = |world: &Self| world.cx.counts.get("work: publish confirmed") > confirmed;
        assert!(self.run_until(TIMEOUT, resumed), "stall: {:?}", self.broker().scheduler);
    }

    /// The oldest message has been moved by every compaction, and must outlive one more power cut.
    fn check_stuck_message(&mut self) {
        self.loses_power = true;
        self.kill();
        let device = PUBLISHERS + CONSUMERS.iter().position(|&queue| queue == STUCK).unwrap();
        self.devices[device].open_window();
        self.run_for(500);
        self.reconnect_all(0);
        self.run_for(1_000);
        // The reconnect may have cost it its only attempt.
        self.operate(replay_dead_letters);
        self.run_for(2_000);
        let checked = self.cx.checker.check_drained(self.cx.now, STUCK);
        self.cx.counts.add_many("checked: stuck message arrived", checked);
    }

    fn reconnect_all(&mut self, at: u64) {
        for device in &mut self.devices {
            device.ack_faults = AckFaults::default();
            device.cut(&mut self.cx, at, true);
        }
    }

    pub fn broker(&self) -> &Broker {
        self.broker.as_ref().expect("nothing stops the broker once the faults have ended")
    }
}

fn replay_dead_letters(broker: &mut Broker, checker: &mut Checker) {
    for queue in broker.engine.inspect().status().queues {
        if queue.kind != QueueKind::Watch {
            checker.replayed |=
                broker.engine.change_all_retries(queue.id, RetryAction::Replay, None) > 0;
        }
    }
}
