//! One budget, which no flood gets past.

use motemq::DropCause;
use motemq::internals::engine::{ClientId, Limits, Refusal};
use motemq_wire::Code;

use crate::rig::*;

const BUDGET: usize = 256 * 1024;

fn small_budget() -> Rig {
    Rig::with(Limits { memory_budget: BUDGET, ..Limits::default() })
}

#[track_caller]
fn check_budget(rig: &Rig) {
    let used = rig.node.engine.memory_used();
    assert!(used <= BUDGET, "{used} bytes are in use");
}

/// Sends until the broker says that memory is short, and returns how many it took.
fn flood(rig: &mut Rig, send: impl Fn(&mut Rig, usize) -> Option<Answer>) -> usize {
    for n in 0..50_000 {
        let answer = send(rig, n);
        check_budget(rig);
        if matches!(answer, Some(Answer::Refuse(..))) {
            assert!(refused(answer, Code::OVERLOADED).contains("memory.budget"));
            return n;
        }
    }
    panic!("nothing was refused");
}

/// Takes and acks everything, within the budget.
fn drain(rig: &mut Rig, client: ClientId) -> Vec<usize> {
    let mut texts = Vec::new();
    while !rig.inbox(client).got.is_empty() {
        check_budget(rig);
        for got in rig.take(client) {
            rig.node.engine.ack(client, got.tag);
            texts.push(got.text);
        }
        rig.settle();
    }
    numbers(texts)
}

#[test]
fn a_body_is_in_memory_once_however_many_queues_hold_it() {
    let mut rig = Rig::new();
    for _ in 0..20 {
        rig.watcher("t");
    }
    let before = rig.node.engine.memory_used();
    rig.publish("t", &[&sized(0, 10_000)]);
    assert!((10_000..11_000).contains(&(rig.node.engine.memory_used() - before)));
}

#[test]
fn a_backlog_does_not_spend_the_budget() {
    let mut rig = small_budget();
    rig.idle_group("t", "g");
    for n in 0..3_000 {
        confirmed(rig.send(qos1("t", &sized(n, 1_000))));
    }
    assert!(rig.node.engine.memory_used() < BUDGET / 8);
    rig.cut_power();
    assert!(rig.node.engine.memory_used() < BUDGET / 8);
    let worker = rig.worker("t", "g");
    assert_eq!(drain(&mut rig, worker), Vec::from_iter(0..3_000));
}

#[test]
fn a_flood_of_schedules_is_refused_and_those_accepted_all_fire() {
    let mut rig = small_budget();
    rig.idle_group("t", "g");
    let due = rig.after(HOUR);
    let count = flood(&mut rig, |rig, n| rig.send(Mail { due, ..qos1("t", &sized(n, 200)) }));
    assert!(count > 4_000, "{count}");
    confirmed(rig.send(qos1("other", "ordinary messages still pass")));
    let worker = rig.worker("t", "g");
    rig.wait(HOUR);
    assert_eq!(drain(&mut rig, worker), Vec::from_iter(0..count));
}

#[test]
fn a_flood_of_retained_values_is_refused_and_clearing_makes_room() {
    let mut rig = small_budget();
    let retain = |rig: &mut Rig, n: usize, text| {
        rig.send(Mail { retain: true, ..qos1(&n.to_string(), text) })
    };
    let count = flood(&mut rig, |rig, n| retain(rig, n, "on"));
    assert_eq!(rig.status().retained, count);
    confirmed(retain(&mut rig, 0, "no"));
    for n in 0..2 {
        confirmed(retain(&mut rig, n, ""));
    }
    confirmed(retain(&mut rig, count, "on"));
}

#[test]
fn a_flood_of_filters_is_refused() {
    let mut rig = small_budget();
    let client = rig.client();
    assert!(flood(&mut rig, |rig, n| rig.subscribe(client, &format!("a/{n}/#"), None)) > 100);
    confirmed(rig.send(qos1("a/0", "x")));
}

#[test]
fn a_flood_of_retries_holds_the_backlog_back_and_loses_nothing() {
    const COUNT: usize = 6_000;
    let mut rig = small_budget();
    rig.idle_group("t", "g");
    (0..COUNT).for_each(|n| rig.publish("t", &[&sized(n, 100)]));
    let worker = rig.worker("t", "g");
    while !rig.inbox(worker).got.is_empty() {
        rig.take(worker).iter().for_each(|got| rig.node.engine.nack(worker, got.tag));
        rig.settle();
        check_budget(&rig);
    }
    let queue = rig.queue("g");
    assert!(queue.backlog > 0 && queue.backlog + queue.retrying == COUNT as u64, "{queue:?}");
    rig.wait(5 * SECOND);
    let mut all = drain(&mut rig, worker);
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..COUNT));
}

#[test]
fn a_paused_watch_gives_way_and_its_losses_are_counted() {
    let mut rig = small_budget();
    let watcher = rig.watcher("t");
    rig.set_window(watcher, 0);
    for n in 0..1_000 {
        confirmed(rig.send(qos1("t", &sized(n, 1_000))));
        check_budget(&rig);
    }
    let [(DropCause::Memory, lost)] = rig.dropped()[..] else { panic!("{:?}", rig.dropped()) };
    rig.set_window(watcher, 8);
    assert_eq!(drain(&mut rig, watcher), Vec::from_iter(lost as usize..1_000));
}

#[test]
fn a_stuck_disk_refuses_publishes_and_confirms_those_it_took() {
    let mut rig = small_budget();
    rig.idle_group("t", "g");
    rig.set_disk_stuck(true);
    let count = flood(&mut rig, |rig, n| rig.send(qos1("t", &sized(n, 1_000))));
    rig.set_disk_stuck(false);
    assert_eq!(rig.answers(rig.publisher).len(), count);
    let worker = rig.worker("t", "g");
    assert_eq!(drain(&mut rig, worker), Vec::from_iter(0..count));
}

#[test]
fn a_flood_of_groups_leaves_room_for_their_workers() {
    let mut rig = small_budget();
    let client = rig.client();
    flood(&mut rig, |rig, n| rig.subscribe(client, "t", Some(&format!("g{n}"))));
    flood(&mut rig, |rig, n| {
        let connected = rig.node.engine.connect(remembered(&n.to_string()));
        let left = connected.map(|connected| rig.leave(connected.id));
        left.err().map(|refusal| Answer::Refuse(refusal.code, refusal.reason))
    });
    let worker = rig.client();
    assert_eq!(rig.subscribe(worker, "t", Some("g0")), Some(Answer::Done));
}

#[test]
fn a_client_that_was_closed_in_mid_request_joins_nothing() {
    let mut rig = Rig::new();
    rig.idle_group("t", "g");
    let client = rig.client();
    rig.node.engine.close(client, Refusal::new(Code::OVERLOADED, "memory is short"));
    rig.subscribe(client, "t", Some("g"));
    rig.vanish(client);
    rig.publish("t", &["kept"]);
    let worker = rig.worker("t", "g");
    assert_eq!(rig.drain(worker), ["kept"]);
}

#[test]
fn a_publisher_that_reads_is_not_closed_for_a_slow_disk() {
    let mut rig = Rig::new();
    rig.idle_group("t", "g");
    rig.set_disk_stuck(true);
    for _ in 0..10_000 {
        rig.queue_up(qos1("t", "x"));
        rig.node.engine.enforce_reading(rig.publisher);
    }
    rig.set_disk_stuck(false);
    let answers = rig.answers(rig.publisher);
    assert_eq!(answers.iter().filter(|a| matches!(a, Answer::Confirm { .. })).count(), 10_000);
}
