//! When a publish is confirmed, in each durability mode.

use motemq::internals::engine::{Durability, Limits};
use motemq::internals::scheduler::Policy;
use motemq_test_support::node::{Folder, Node, START_TIME};

use crate::test_broker::*;

fn with(durability: Durability) -> TestBroker {
    TestBroker::with(Limits { durability, ..Limits::default() })
}

#[test]
fn a_confirm_waits_for_the_sync() {
    let mut broker = TestBroker::new();
    broker.idle_group("t", "g");
    broker.set_disk_stuck(true);
    assert_eq!(broker.send(qos1("t", "precious")), None);
    broker.wait(HOUR);
    broker.node.engine.ping(broker.publisher);
    assert_eq!(broker.answers(broker.publisher), [Answer::Pong]);
    broker.set_disk_stuck(false);
    let id = confirmed(broker.answer(broker.publisher));
    broker.cut_power();
    let worker = broker.worker("t", "g");
    assert_eq!(broker.one(worker).id, id);
}

#[test]
fn a_sync_confirms_only_what_was_written_before_it_began() {
    let mut broker = TestBroker::new();
    broker.idle_group("t", "g");
    broker.set_disk_stuck(true);
    broker.publish("t", &["first", "second"]);
    broker.node.disk_is_stuck = false;
    assert!(broker.node.step_disk());
    broker.set_disk_stuck(true);
    assert_eq!(broker.answers(broker.publisher).len(), 1);
    assert_eq!((broker.copies_on_disk("first"), broker.copies_on_disk("second")), (1, 0));
}

#[test]
fn acks_from_every_group_and_session_confirm_without_the_disk() {
    let mut broker = TestBroker::new();
    let session = broker.connect(persistent("pump"));
    broker.subscribe(session, "t", None);
    let (worker, _watcher) = (broker.worker("t", "g"), broker.watcher("t"));
    broker.set_disk_stuck(true);
    assert_eq!(broker.send(qos1("t", "x")), None);
    broker.drain(worker);
    assert_eq!(broker.answer(broker.publisher), None);
    broker.drain(session);
    confirmed(broker.answer(broker.publisher));
}

#[test]
fn a_nack_does_not_confirm() {
    let mut broker = TestBroker::new();
    let worker = broker.worker("t", "g");
    broker.set_disk_stuck(true);
    broker.publish("t", &["x"]);
    let got = broker.one(worker);
    broker.nack(worker, &got);
    assert_eq!(broker.answer(broker.publisher), None);
}

#[test]
fn retained_and_scheduled_publishes_wait_for_the_disk_even_when_acked() {
    for retain in [true, false] {
        let mut broker = TestBroker::new();
        let worker = broker.worker("t", "g");
        broker.set_disk_stuck(true);
        let due = if retain { None } else { broker.after(0) };
        assert_eq!(broker.send(Outgoing { retain, due, ..qos1("t", "precious") }), None);
        broker.drain(worker);
        assert_eq!(broker.answer(broker.publisher), None);
        broker.set_disk_stuck(false);
        confirmed(broker.answer(broker.publisher));
        assert_ne!(broker.copies_on_disk("precious"), 0);
    }
}

#[test]
fn subscribes_deletes_and_cancels_wait_for_the_disk() {
    let mut broker = TestBroker::new();
    broker.idle_group("t", "old");
    let id = confirmed(broker.send(Outgoing { due: broker.after(HOUR), ..qos1("t", "x") }));
    let (session, worker) = (broker.connect(persistent("pump")), broker.client());
    broker.set_disk_stuck(true);
    assert_eq!(broker.subscribe(session, "s", None), None);
    assert_eq!(broker.subscribe(worker, "t", Some("new")), None);
    assert_eq!([broker.delete_group("t", "old"), broker.cancel(id)], [None, None]);
    assert_eq!(broker.subscribe(worker, "w", None), Some(Answer::Done), "a watch is not stored");
    broker.set_disk_stuck(false);
    assert_eq!(
        [session, worker, broker.publisher].map(|client| broker.answers(client).len()),
        [1, 1, 2]
    );
    broker.cut_power();
    let status = broker.status();
    let queues: Vec<_> =
        status.queues.iter().map(|queue| (&*queue.name, &*queue.filters[0])).collect();
    assert_eq!((queues, status.scheduled), (vec![("pump", "s"), ("new", "t")], 0));
}

#[test]
fn acks_are_written_lazily_so_a_crash_may_repeat_a_delivery() {
    for (wait, repeated) in [(0, 1), (32 * SECOND, 0)] {
        let mut broker = TestBroker::new();
        broker.idle_group("t", "g");
        broker.publish("t", &["x"]);
        let worker = broker.worker("t", "g");
        assert_eq!(broker.drain(worker), ["x"]);
        broker.wait(wait);
        broker.cut_power();
        let worker = broker.worker("t", "g");
        assert_eq!(broker.drain(worker).len(), repeated);
    }
}

#[test]
fn interval_writes_before_confirming_and_syncs_within_a_second() {
    let mut broker = with(Durability::Interval);
    broker.idle_group("t", "g");
    broker.wait(MINUTE);
    broker.set_disk_stuck(true);
    assert_eq!(broker.send(qos1("t", "precious")), None);
    broker.set_disk_stuck(false);
    confirmed(broker.answer(broker.publisher));
    assert_eq!(broker.wait_until(|broker| broker.copies_on_disk("precious") == 1), 1_000);
}

#[test]
fn interval_syncs_as_seldom_as_it_is_set_to() {
    let limits = Limits { durability: Durability::Interval, ..Limits::default() };
    let policy = Policy { sync_interval: 45 * SECOND, ..Policy::default() };
    let mut broker = TestBroker::on(Node::start(Folder::default(), limits, policy, START_TIME));
    broker.idle_group("t", "g");
    broker.wait(MINUTE);
    confirmed(broker.send(qos1("t", "precious")));
    assert_eq!(broker.wait_until(|broker| broker.copies_on_disk("precious") == 1), 45 * SECOND);
}

#[test]
fn snapshot_waits_for_nothing() {
    let mut broker = with(Durability::Snapshot);
    broker.set_disk_stuck(true);
    let worker = broker.client();
    assert_eq!(broker.subscribe(worker, "t", Some("g")), Some(Answer::Done));
    confirmed(broker.send(Outgoing { retain: true, ..qos1("t", "x") }));
}

#[test]
fn snapshot_saves_by_its_rules() {
    for (changes, after) in [(1, 900_000), (10, 300_000), (10_000, 60_000)] {
        let mut broker = with(Durability::Snapshot);
        for _ in 0..changes {
            broker.send_in_turn(Outgoing { retain: true, ..qos1("t", "precious") });
        }
        broker.wear();
        broker.settle();
        assert_eq!(broker.wait_until(|broker| broker.wear() != (0, 0)), after);
        broker.cut_power();
        assert_eq!(broker.status().retained, 1);
    }
}

#[test]
fn snapshot_saves_on_request_and_at_a_clean_stop() {
    let mut broker = with(Durability::Snapshot);
    broker.idle_group("t", "g");
    broker.publish("t", &["saved"]);
    broker.node.engine.save(broker.publisher, 1);
    assert_eq!(broker.answer(broker.publisher), Some(Answer::Done));
    broker.publish("t", &["lost"]);
    broker.cut_power();
    broker.publish("t", &["stopped"]);
    broker.restart_at(broker.wall());
    let worker = broker.worker("t", "g");
    assert_eq!(broker.texts(worker), ["saved", "stopped"]);
}
