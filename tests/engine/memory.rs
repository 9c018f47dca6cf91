//! The memory budget, under floods of each kind.

use motemq::DropCause;
use motemq::internals::engine::{ClientId, Limits, Refusal};
use motemq_wire::Code;

use crate::test_broker::*;

const BUDGET: usize = 256 * 1024;

fn small_budget() -> TestBroker {
    TestBroker::with(Limits { memory_budget: BUDGET, ..Limits::default() })
}

#[track_caller]
fn check_budget(broker: &TestBroker) {
    let used = broker.node.engine.memory_used();
    assert!(used <= BUDGET, "{used} bytes are in use");
}

/// Sends until the broker says that memory is short, and returns how many it took.
fn flood(
    broker: &mut TestBroker,
    send: impl Fn(&mut TestBroker, usize) -> Option<Answer>,
) -> usize {
    for n in 0..50_000 {
        let answer = send(broker, n);
        check_budget(broker);
        if matches!(answer, Some(Answer::Refuse(..))) {
            assert!(refused(answer, Code::OVERLOADED).contains("memory.budget"));
            return n;
        }
    }
    panic!("nothing was refused");
}

/// Takes and acks everything, within the budget.
fn drain(broker: &mut TestBroker, client: ClientId) -> Vec<usize> {
    let mut texts = Vec::new();
    while !broker.inbox(client).got.is_empty() {
        check_budget(broker);
        for got in broker.take(client) {
            broker.node.engine.ack(client, got.tag);
            texts.push(got.text);
        }
        broker.settle();
    }
    numbers(texts)
}

#[test]
fn a_body_is_in_memory_once_however_many_queues_hold_it() {
    let mut broker = TestBroker::new();
    for _ in 0..20 {
        broker.watcher("t");
    }
    let before = broker.node.engine.memory_used();
    broker.publish("t", &[&sized(0, 10_000)]);
    assert!((10_000..20_000).contains(&(broker.node.engine.memory_used() - before)));
}

#[test]
fn a_backlog_does_not_spend_the_budget() {
    let mut broker = small_budget();
    broker.idle_group("t", "g");
    for n in 0..3_000 {
        confirmed(broker.send(qos1("t", &sized(n, 1_000))));
    }
    assert!(broker.node.engine.memory_used() < BUDGET / 8);
    broker.cut_power();
    assert!(broker.node.engine.memory_used() < BUDGET / 8);
    let worker = broker.worker("t", "g");
    assert_eq!(drain(&mut broker, worker), Vec::from_iter(0..3_000));
}

#[test]
fn a_flood_of_schedules_is_refused_and_those_accepted_all_fire() {
    let mut broker = small_budget();
    broker.idle_group("t", "g");
    let due = broker.after(HOUR);
    let count =
        flood(&mut broker, |broker, n| broker.send(Outgoing { due, ..qos1("t", &sized(n, 200)) }));
    assert!(count > 4_000, "{count}");
    confirmed(broker.send(qos1("other", "ordinary messages still pass")));
    let worker = broker.worker("t", "g");
    broker.wait(HOUR);
    assert_eq!(drain(&mut broker, worker), Vec::from_iter(0..count));
}

#[test]
fn a_flood_of_retained_values_is_refused_and_clearing_makes_room() {
    let mut broker = small_budget();
    let retain = |broker: &mut TestBroker, n: usize, text| {
        broker.send(Outgoing { retain: true, ..qos1(&n.to_string(), text) })
    };
    let count = flood(&mut broker, |broker, n| retain(broker, n, "on"));
    assert_eq!(broker.status().retained, count);
    confirmed(retain(&mut broker, 0, "no"));
    for n in 0..2 {
        confirmed(retain(&mut broker, n, ""));
    }
    confirmed(retain(&mut broker, count, "on"));
}

#[test]
fn a_flood_of_filters_is_refused() {
    let mut broker = small_budget();
    let client = broker.client();
    assert!(
        flood(&mut broker, |broker, n| broker.subscribe(client, &format!("a/{n}/#"), None)) > 100
    );
    confirmed(broker.send(qos1("a/0", "x")));
}

#[test]
fn a_flood_of_retries_holds_the_backlog_back_and_loses_nothing() {
    const COUNT: usize = 6_000;
    let mut broker = small_budget();
    broker.idle_group("t", "g");
    (0..COUNT).for_each(|n| broker.publish("t", &[&sized(n, 100)]));
    let worker = broker.worker("t", "g");
    while !broker.inbox(worker).got.is_empty() {
        broker.take(worker).iter().for_each(|got| broker.node.engine.nack(worker, got.tag));
        broker.settle();
        check_budget(&broker);
    }
    let queue = broker.queue("g");
    assert!(queue.backlog > 0 && queue.backlog + queue.retrying == COUNT as u64, "{queue:?}");
    broker.wait(5 * SECOND);
    let mut all = drain(&mut broker, worker);
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..COUNT));
}

#[test]
fn a_paused_watch_gives_way_and_its_losses_are_counted() {
    let mut broker = small_budget();
    let watcher = broker.watcher("t");
    broker.set_window(watcher, 0);
    for n in 0..1_000 {
        confirmed(broker.send(qos1("t", &sized(n, 1_000))));
        check_budget(&broker);
    }
    let [(DropCause::Memory, lost)] = broker.dropped()[..] else {
        panic!("{:?}", broker.dropped())
    };
    broker.set_window(watcher, 8);
    assert_eq!(drain(&mut broker, watcher), Vec::from_iter(lost as usize..1_000));
}

#[test]
fn a_stuck_disk_refuses_publishes_and_confirms_those_it_took() {
    let mut broker = small_budget();
    broker.idle_group("t", "g");
    broker.set_disk_stuck(true);
    let count = flood(&mut broker, |broker, n| broker.send(qos1("t", &sized(n, 1_000))));
    broker.set_disk_stuck(false);
    assert_eq!(broker.answers(broker.publisher).len(), count);
    let worker = broker.worker("t", "g");
    assert_eq!(drain(&mut broker, worker), Vec::from_iter(0..count));
}

#[test]
fn a_flood_of_groups_leaves_room_for_their_workers() {
    let mut broker = small_budget();
    let client = broker.client();
    flood(&mut broker, |broker, n| broker.subscribe(client, "t", Some(&format!("g{n}"))));
    flood(&mut broker, |broker, n| {
        let connected = broker.node.engine.connect(persistent(&n.to_string()));
        let left = connected.map(|connected| broker.leave(connected.id));
        left.err().map(|refusal| Answer::Refuse(refusal.code, refusal.into_reason()))
    });
    let worker = broker.client();
    assert_eq!(broker.subscribe(worker, "t", Some("g0")), Some(Answer::Done));
}

#[test]
fn a_client_that_was_closed_in_mid_request_joins_nothing() {
    let mut broker = TestBroker::new();
    broker.idle_group("t", "g");
    let client = broker.client();
    broker.node.engine.close(client, Refusal::new(Code::OVERLOADED, "memory is short"));
    broker.subscribe(client, "t", Some("g"));
    broker.drop_connection(client);
    broker.publish("t", &["kept"]);
    let worker = broker.worker("t", "g");
    assert_eq!(broker.drain(worker), ["kept"]);
}

#[test]
fn a_publisher_that_reads_is_not_closed_for_a_slow_disk() {
    let mut broker = TestBroker::new();
    broker.idle_group("t", "g");
    broker.set_disk_stuck(true);
    for _ in 0..10_000 {
        broker.send_in_turn(qos1("t", "x"));
        broker.node.engine.enforce_reading(broker.publisher);
    }
    broker.set_disk_stuck(false);
    let answers = broker.answers(broker.publisher);
    assert_eq!(answers.iter().filter(|a| matches!(a, Answer::Confirm { .. })).count(), 10_000);
}
