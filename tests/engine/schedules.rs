//! Messages for later, and messages that expire.

use motemq::DropCause;
use motemq::internals::engine::{Due, Limits};
use motemq::internals::scheduler::Policy;
use motemq_test_support::node::{Folder, Node, START_TIME};
use motemq_wire::Code;

use crate::test_broker::*;

#[test]
fn a_delay_is_exact_whatever_the_wall_clock_does() {
    for wall in [START_TIME, START_TIME + DAY, 0] {
        let mut broker = TestBroker::new();
        let watcher = broker.watcher("t");
        let id = confirmed(broker.send(Outgoing { due: broker.after(HOUR + 1), ..qos1("t", "x") }));
        broker.set_wall(wall);
        let (wait, got) = broker.wait_for(watcher);
        assert_eq!((wait, got.id), (3_600_001, id));
    }
}

#[test]
fn a_time_follows_the_wall_clock() {
    let steps = [
        (START_TIME, HOUR),
        (START_TIME + 45 * MINUTE, 15 * MINUTE),
        (START_TIME - HOUR, 2 * HOUR),
        (START_TIME + DAY, 0),
    ];
    for (wall, expected) in steps {
        let mut broker = TestBroker::new();
        let watcher = broker.watcher("t");
        broker.send(Outgoing { due: Some(Due::Wall(START_TIME + HOUR)), ..qos1("t", "x") });
        broker.set_wall(wall);
        assert_eq!(broker.wait_for(watcher).0, expected);
    }
}

#[test]
fn a_broker_that_waits_for_a_time_looks_at_the_clock_every_5_seconds() {
    let mut broker = TestBroker::new();
    broker.send(Outgoing { due: Some(Due::Wall(START_TIME + DAY)), ..qos1("t", "x") });
    broker.wait(HOUR);
    assert_eq!(broker.node.engine.deadline() - broker.now(), 5_000);
}

#[test]
fn schedules_fire_by_due_time_and_then_in_publish_order() {
    let mut broker = TestBroker::new();
    let watcher = broker.watcher("t");
    let dues = [
        broker.after(30),
        Some(Due::Wall(START_TIME + 20)),
        broker.after(10),
        broker.after(10),
        Some(Due::Wall(1)),
    ];
    for (due, text) in dues.into_iter().zip(["5", "4", "2", "3", "1"]) {
        broker.send(Outgoing { due, ..qos1("t", text) });
    }
    broker.wait(30);
    assert_eq!(broker.texts(watcher), ["1", "2", "3", "4", "5"]);
}

#[test]
fn a_schedule_is_routed_and_retained_when_due() {
    let mut broker = TestBroker::new();
    let early = broker.watcher("t");
    broker.send(Outgoing { due: broker.after(MINUTE), retain: true, ..qos1("t", "x") });
    broker.unsubscribe(early, "t", None);
    let late = broker.worker("t", "g");
    assert_eq!((broker.status().scheduled, broker.status().retained), (1, 0));
    broker.wait(MINUTE);
    assert_eq!((broker.texts(early).len(), broker.texts(late).len()), (0, 1));
    assert_eq!((broker.status().scheduled, broker.status().retained), (0, 1));
}

#[test]
fn a_schedule_can_be_cancelled_until_it_is_due() {
    let mut broker = TestBroker::new();
    broker.idle_group("t", "g");
    let due = broker.after(MINUTE);
    let [cancelled, fired] =
        ["no", "yes"].map(|text| confirmed(broker.send(Outgoing { due, ..qos1("t", text) })));
    broker.wait(MINUTE - 1);
    assert_eq!(broker.cancel(cancelled), Some(Answer::Done));
    refused(broker.cancel(cancelled), Code::NOT_FOUND);
    broker.cut_power();
    broker.wait(1);
    refused(broker.cancel(fired), Code::NOT_FOUND);
    let worker = broker.worker("t", "g");
    assert_eq!(broker.texts(worker), ["yes"]);
}

#[test]
fn a_delay_counts_downtime_only_if_the_wall_clock_moved_forward() {
    for (wall, left) in [
        (START_TIME + 25 * MINUTE, 35 * MINUTE),
        (START_TIME - DAY, 50 * MINUTE),
        (START_TIME + DAY, 0),
    ] {
        let mut broker = TestBroker::new();
        broker.idle_group("t", "g");
        let id = confirmed(broker.send(Outgoing { due: broker.after(HOUR), ..qos1("t", "x") }));
        broker.wait(10 * MINUTE);
        broker.restart_at(wall);
        let worker = broker.worker("t", "g");
        let (wait, got) = broker.wait_for(worker);
        assert_eq!((wait, got.id), (left, id));
    }
}

#[test]
fn expiry_is_counted_from_when_a_message_is_due() {
    for delay in [None, Some(HOUR)] {
        for (age, delivered) in [(MINUTE - 1, 1), (MINUTE, 0)] {
            let mut broker = TestBroker::new();
            broker.idle_group("t", "g");
            let due = delay.and_then(|delay| broker.after(delay));
            broker.send(Outgoing { due, ttl: Some(MINUTE), ..qos1("t", "x") });
            broker.wait(delay.unwrap_or(0) + age);
            let worker = broker.worker("t", "g");
            assert_eq!(broker.texts(worker).len(), delivered, "{delay:?} {age}");
        }
    }
}

#[test]
fn expired_messages_leave_an_idle_queue_and_are_counted() {
    let mut broker = TestBroker::new();
    broker.idle_group("t", "g");
    broker.send(Outgoing { ttl: Some(MINUTE), ..qos1("t", "1") });
    broker.send(Outgoing { ttl: Some(HOUR), ..qos1("t", "2") });
    broker.send(qos1("t", "3"));
    broker.set_wall(START_TIME + DAY);
    assert_eq!(broker.wait_until(|broker| broker.queue("g").backlog == 2), MINUTE);
    assert_eq!(broker.wait_until(|broker| broker.queue("g").backlog == 1), 59 * MINUTE);
    assert_eq!(broker.dropped(), [(DropCause::Expired, 2)]);
}

#[test]
fn a_message_that_expires_between_attempts_is_not_retried() {
    let mut broker = TestBroker::new();
    let worker = broker.worker("t", "g");
    broker.send(Outgoing { ttl: Some(SECOND), ..qos1("t", "x") });
    let got = broker.one(worker);
    broker.nack(worker, &got);
    broker.wait(5 * SECOND);
    assert_eq!(broker.texts(worker), NOTHING);
    assert_eq!(broker.dropped(), [(DropCause::Expired, 1)]);
}

#[test]
fn a_torn_write_and_a_start_in_1970_do_not_stretch_a_delay() {
    let mut broker = TestBroker::new();
    broker.idle_group("t", "g");
    broker.restart_at(START_TIME + DAY);
    confirmed(broker.send(Outgoing { due: broker.after(MINUTE), ..qos1("t", "soon") }));
    for torn in 0..40 {
        let mut files = broker.node.folder.synced();
        let (_, last) = files.iter_mut().rfind(|(name, _)| name.ends_with(".journal")).unwrap();
        last.truncate(last.len() - torn);
        let node = Node::start(Folder::of(files), Limits::default(), Policy::default(), 0);
        let mut after = TestBroker::on(node);
        after.wait(MINUTE);
        assert_eq!(after.status().scheduled, 0, "with {torn} bytes torn off");
    }
}

#[test]
fn a_paused_watch_drops_what_expires_behind_a_message_that_does_not() {
    let mut broker = TestBroker::new();
    let watcher = broker.watcher("t");
    broker.set_window(watcher, 0);
    broker.send(qos0("t", "lasting"));
    broker.send(Outgoing { ttl: Some(SECOND), ..qos0("t", "brief") });
    broker.wait(MINUTE);
    broker.set_window(watcher, 8);
    assert_eq!(broker.texts(watcher), ["lasting"]);
    assert_eq!(broker.dropped(), [(DropCause::Expired, 1)]);
}
