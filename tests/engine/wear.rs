//! How much the broker writes and syncs, which wears out SD cards.

use motemq::internals::engine::{Durability, Limits, NEVER};

use crate::test_broker::*;

/// Lets pending writes finish, and resets the counts.
fn reset_wear(broker: &mut TestBroker) {
    broker.wait(2 * MINUTE);
    broker.wear();
}

#[test]
fn what_only_watches_need_is_never_written() {
    let mut broker = TestBroker::new();
    reset_wear(&mut broker);
    let watcher = broker.watcher("t");
    for message in [qos0("t", "x"), qos1("t", "x"), qos1("nobody", "x")] {
        broker.send(message);
    }
    broker.wait(HOUR);
    broker.drop_connection(watcher);
    broker.wait(HOUR);
    assert_eq!(broker.wear(), (0, 0));
}

#[test]
fn a_message_that_is_acked_within_5_ms_needs_no_write() {
    let mut broker = TestBroker::new();
    let worker = broker.worker("t", "g");
    reset_wear(&mut broker);
    for _ in 0..1_000 {
        broker.send(qos0("t", "0"));
        assert_eq!(broker.send(qos1("t", "1")), None);
        broker.wait(4);
        assert_eq!(broker.drain(worker), ["0", "1"]);
        confirmed(broker.answer(broker.publisher));
    }
    broker.wait(HOUR);
    assert_eq!(broker.wear(), (0, 0));
}

#[test]
fn a_slow_consumer_is_no_longer_waited_for_until_it_is_quick_again() {
    let mut broker = TestBroker::new();
    let worker = broker.worker("t", "g");
    let confirm_time = |broker: &mut TestBroker| {
        broker.send_in_turn(qos1("t", "x"));
        broker.settle();
        let time = broker.wait_until(|broker| !broker.inbox(broker.publisher).answers.is_empty());
        confirmed(broker.answer(broker.publisher));
        time
    };
    assert_eq!(confirm_time(&mut broker), 5);
    broker.wait(100);
    broker.drain(worker);
    assert_eq!(confirm_time(&mut broker), 0);
    broker.drain(worker);
    assert_eq!(confirm_time(&mut broker), 5);
}

#[test]
fn one_sync_serves_all_waiting_publishers() {
    let mut broker = TestBroker::new();
    broker.idle_group("t", "g");
    reset_wear(&mut broker);
    let publishers = [(); 50].map(|()| broker.client());
    for publisher in publishers {
        broker.publisher = publisher;
        broker.send_in_turn(qos1("t", "x"));
    }
    assert_eq!(publishers.map(|publisher| broker.answers(publisher).len()), [1; 50]);
    assert_eq!(broker.wear().1, 1);
}

#[test]
fn a_body_is_stored_once_however_many_queues_hold_it() {
    let mut broker = TestBroker::new();
    for name in ["a", "b", "c"] {
        broker.idle_group("t", name);
        broker.idle_session(name, "t");
    }
    broker.publish("t", &["precious"]);
    broker.restart_at(broker.wall());
    assert_eq!(broker.copies_on_disk("precious"), 1);
    assert_eq!(broker.status().queues.iter().map(|queue| queue.backlog).sum::<u64>(), 6);
}

#[test]
fn retained_qos_0_updates_are_coalesced() {
    let mut broker = TestBroker::new();
    for n in 0..2_000 {
        broker.send(Outgoing { retain: true, ..qos0("t", &format!("reading {n}")) });
        broker.wait(10);
    }
    broker.wait(41 * SECOND);
    assert_eq!(broker.copies_on_disk("reading"), 1);
    broker.cut_power();
    let watcher = broker.watcher("t");
    assert_eq!(broker.texts(watcher), ["reading 1999"]);
}

#[test]
fn idle_means_no_writes_and_no_deadline() {
    for durability in [Durability::Sync, Durability::Interval, Durability::Snapshot] {
        let mut broker = TestBroker::with(Limits { durability, ..Limits::default() });
        broker.idle_group("t", "backlog");
        let session = broker.connect(persistent("pump"));
        broker.subscribe(session, "t", None);
        let clients = [session, broker.worker("t", "g"), broker.watcher("t")];
        broker.send(Outgoing { retain: true, ..qos1("t", "x") });
        assert_eq!(clients.map(|client| broker.drain(client)), [["x"]; 3]);
        broker.wait(HOUR);
        assert_eq!(broker.node.deadline(), NEVER, "{durability:?}");
        broker.wear();
        broker.node.engine.handle_heard(session);
        broker.node.engine.ping(session);
        broker.wait(DAY);
        assert_eq!(broker.wear(), (0, 0), "{durability:?}");
    }
}
