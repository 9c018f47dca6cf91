//! Cases that random runs rarely reach. Each is built directly, because any change to the broker
//! gives a seed another run, and each asserts that its case came about.

use fastrand::Rng;
use motemq::internals::engine::{Durability, Limits, NEVER};
use motemq::internals::scheduler::Policy;
use motemq_wire::Qos;
use motemq_wire::options::{self, PutOption};

use crate::checker::Message;
use crate::plan::{Plan, Queue, SESSION};
use crate::world::{PUBLISHERS, World};

const BUDGET: usize = 48 << 10;

/// Segments are removed after schedules have fired, and before that is synced.
#[test]
fn the_space_of_fired_schedules_comes_back() {
    let mut happened = 0;
    for lead in (0..600).step_by(40) {
        let limits = Limits { durability: Durability::Interval, ..Limits::default() };
        let policy = Policy { disk_quota: 64 << 10, ..Policy::default() };
        let mut world = start(Plan { max_job_ms: 60, ..Plan::calm(limits, policy) }, lead);
        let (due, mut how) = (world.cx.now + 5_000, Vec::new());
        how.put_number(options::DELAY, 5_000);
        for _ in 0..16 {
            let message = Message { scheduled: true, delay: 5_000, ..message("nobody", 1_000) };
            world.publish(0, message, Qos::AtLeastOnce, &how);
        }
        // A backlog that is acked just before the schedules fire starts a compaction.
        for device in &mut world.devices[PUBLISHERS..] {
            device.cut(&mut world.cx, due - lead, true);
        }
        world.run_for(1_000);
        (0..16).for_each(|_| world.publish(1, message("a/z", 1_000), Qos::AtLeastOnce, &[]));
        world.run_for(due - lead / 2 - world.cx.now);
        world.devices[0].save(&world.cx.checker);
        world.devices[0].transmit(&mut world.cx);

        let fired = |world: &World| world.broker().engine.inspect().status().scheduled < 16;
        assert!(world.run_until(5_000, fired), "no schedule fired");
        let counts = |world: &World| {
            ["storage: sync", "storage: segments removed"].map(|what| world.cx.counts.get(what))
        };
        let before = counts(&world);
        world.run_until(5_000, |world| counts(world) != before);
        happened += u32::from(counts(&world)[1] > before[1]);
        world.finish();
    }
    assert!(happened > 0, "no segment was removed between a firing and its sync");
}

#[test]
fn clients_that_connect_to_a_full_broker_keep_it_within_its_bound() {
    let mut world = start_with_stuck_disk(0, |_| true);
    // Publishers are held back at half the budget, so the rest is taken as buffers would take it.
    for publisher in (0..PUBLISHERS).cycle().take(50) {
        world.publish(publisher, message("a/x", 1_000), Qos::AtLeastOnce, &[]);
        world.run_for(5);
    }
    let mut buffers = world.broker().engine.new_charge();
    buffers.set(BUDGET.saturating_sub(world.broker().engine.memory_used()));
    let clients = |world: &World| world.broker().engine.inspect().status().clients;
    let before = clients(&world);
    for device in &mut world.devices[PUBLISHERS..] {
        device.cut(&mut world.cx, 0, true);
    }
    world.run_for(100);
    assert!(clients(&world) > before, "no client got in");
    assert!(world.cx.counts.get("memory: turn that ended over the budget") > 0);
    drop(buffers);
    resume_disk(world);
}

/// One message goes out on several UDP connections while the memory is full.
#[test]
fn datagrams_from_a_full_broker_keep_it_within_its_bound() {
    let mut world = start_with_stuck_disk(100, |queue| queue == SESSION);
    let delivered = |world: &World| world.cx.counts.get("work: first delivery");
    let mut happened = false;
    for publisher in (0..PUBLISHERS).cycle().take(120) {
        // This waits for the disk, since the session is away.
        world.publish(publisher, message("b/y", 300), Qos::AtLeastOnce, &[]);
        world.run_for(20);
        let (was_full, before) = (is_full(&world), delivered(&world));
        world.publish(publisher, message("a/x", 900), Qos::AtMostOnce, &[]);
        world.run_for(20);
        happened |= was_full && delivered(&world) >= before + 3;
    }
    assert!(happened, "no message went out on three connections while the memory was full");
    resume_disk(world);
}

/// A world with a small budget, in which the consumers of some queues are away.
fn start_with_stuck_disk(datagram_percent: u8, is_away: fn(Queue) -> bool) -> World {
    let limits = Limits { memory_budget: BUDGET, max_message: 1_000, ..Limits::default() };
    let mut world = start(Plan { datagram_percent, ..Plan::calm(limits, Policy::default()) }, 0);
    for device in world.devices.iter_mut().filter(|device| device.queue.is_some_and(is_away)) {
        device.cut(&mut world.cx, NEVER, true);
    }
    // The broker notices that a UDP client has gone only when its keep-alive ends.
    world.run_for(100_000);
    world.operate(|broker, _| broker.disk_is_stuck = true);
    world
}

/// Whether the broker is within an eighth of its budget, or over it.
fn is_full(world: &World) -> bool {
    world.broker().engine.memory_used() > BUDGET - BUDGET / 8
}

fn resume_disk(mut world: World) {
    world.operate(|broker, _| broker.disk_is_stuck = false);
    world.finish();
}

/// A world in which every client has connected and subscribed.
fn start(plan: Plan, seed: u64) -> World {
    let mut world = World::with_plan(plan, Rng::with_seed(seed), None);
    world.cx.net.fault_percent = 0;
    world.run_for(2_000);
    world
}

fn message(topic: &'static str, len: usize) -> Message {
    Message { topic, len, ..Message::default() }
}
