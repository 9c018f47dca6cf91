//! Kind to SD cards.

use motemq::internals::engine::{Durability, Limits, NEVER};

use crate::rig::*;

/// Lets what is under way be written, and starts counting.
fn rest(rig: &mut Rig) {
    rig.wait(2 * MINUTE);
    rig.wear();
}

#[test]
fn what_only_watches_need_is_never_written() {
    let mut rig = Rig::new();
    rest(&mut rig);
    let watcher = rig.watcher("t");
    for mail in [qos0("t", "x"), qos1("t", "x"), qos1("nobody", "x")] {
        rig.send(mail);
    }
    rig.wait(HOUR);
    rig.vanish(watcher);
    rig.wait(HOUR);
    assert_eq!(rig.wear(), (0, 0));
}

#[test]
fn a_message_that_is_acked_within_5_ms_needs_no_write() {
    let mut rig = Rig::new();
    let worker = rig.worker("t", "g");
    rest(&mut rig);
    for _ in 0..1_000 {
        rig.send(qos0("t", "0"));
        assert_eq!(rig.send(qos1("t", "1")), None);
        rig.wait(4);
        assert_eq!(rig.drain(worker), ["0", "1"]);
        confirmed(rig.answer(rig.publisher));
    }
    rig.wait(HOUR);
    assert_eq!(rig.wear(), (0, 0));
}

#[test]
fn a_slow_consumer_is_no_longer_waited_for_until_it_is_quick_again() {
    let mut rig = Rig::new();
    let worker = rig.worker("t", "g");
    let confirm_time = |rig: &mut Rig| {
        rig.queue_up(qos1("t", "x"));
        rig.settle();
        let time = rig.wait_until(|rig| !rig.inbox(rig.publisher).answers.is_empty());
        confirmed(rig.answer(rig.publisher));
        time
    };
    assert_eq!(confirm_time(&mut rig), 5);
    rig.wait(100);
    rig.drain(worker);
    assert_eq!(confirm_time(&mut rig), 0);
    rig.drain(worker);
    assert_eq!(confirm_time(&mut rig), 5);
}

#[test]
fn one_sync_serves_all_waiting_publishers() {
    let mut rig = Rig::new();
    rig.idle_group("t", "g");
    rest(&mut rig);
    let publishers = [(); 50].map(|()| rig.client());
    for publisher in publishers {
        rig.publisher = publisher;
        rig.queue_up(qos1("t", "x"));
    }
    assert_eq!(publishers.map(|publisher| rig.answers(publisher).len()), [1; 50]);
    assert_eq!(rig.wear().1, 1);
}

#[test]
fn a_body_is_stored_once_however_many_queues_hold_it() {
    let mut rig = Rig::new();
    for name in ["a", "b", "c"] {
        rig.idle_group("t", name);
        rig.idle_session(name, "t");
    }
    rig.publish("t", &["precious"]);
    rig.restart_at(rig.wall());
    assert_eq!(rig.copies_on_disk("precious"), 1);
    assert_eq!(rig.status().queues.iter().map(|queue| queue.backlog).sum::<u64>(), 6);
}

#[test]
fn retained_qos_0_updates_are_coalesced() {
    let mut rig = Rig::new();
    for n in 0..2_000 {
        rig.send(Mail { retain: true, ..qos0("t", &format!("reading {n}")) });
        rig.wait(10);
    }
    rig.wait(41 * SECOND);
    assert_eq!(rig.copies_on_disk("reading"), 1);
    rig.cut_power();
    let watcher = rig.watcher("t");
    assert_eq!(rig.texts(watcher), ["reading 1999"]);
}

#[test]
fn idle_means_no_writes_and_no_deadline() {
    for durability in [Durability::Sync, Durability::Interval, Durability::Snapshot] {
        let mut rig = Rig::with(Limits { durability, ..Limits::default() });
        rig.idle_group("t", "backlog");
        let session = rig.connect(remembered("pump"));
        rig.subscribe(session, "t", None);
        let clients = [session, rig.worker("t", "g"), rig.watcher("t")];
        rig.send(Mail { retain: true, ..qos1("t", "x") });
        assert_eq!(clients.map(|client| rig.drain(client)), [["x"]; 3]);
        rig.wait(HOUR);
        assert_eq!(rig.node.deadline(), NEVER, "{durability:?}");
        rig.wear();
        rig.node.engine.handle_heard(session);
        rig.node.engine.ping(session);
        rig.wait(DAY);
        assert_eq!(rig.wear(), (0, 0), "{durability:?}");
    }
}
