//! Confirmed means safe.

use motemq::internals::engine::{Durability, Limits};

use crate::rig::*;

fn with(durability: Durability) -> Rig {
    Rig::with(Limits { durability, ..Limits::default() })
}

#[test]
fn a_confirm_waits_for_the_sync() {
    let mut rig = Rig::new();
    rig.idle_group("t", "g");
    rig.set_disk_stuck(true);
    assert_eq!(rig.send(qos1("t", "precious")), None);
    rig.wait(HOUR);
    rig.node.engine.ping(rig.publisher);
    assert_eq!(rig.answers(rig.publisher), [Answer::Pong]);
    rig.set_disk_stuck(false);
    let id = confirmed(rig.answer(rig.publisher));
    rig.cut_power();
    let worker = rig.worker("t", "g");
    assert_eq!(rig.one(worker).id, id);
}

#[test]
fn a_sync_confirms_only_what_was_written_before_it_began() {
    let mut rig = Rig::new();
    rig.idle_group("t", "g");
    rig.set_disk_stuck(true);
    rig.publish("t", &["first", "second"]);
    rig.node.disk_is_stuck = false;
    assert!(rig.node.step_disk());
    rig.set_disk_stuck(true);
    assert_eq!(rig.answers(rig.publisher).len(), 1);
    assert_eq!((rig.copies_on_disk("first"), rig.copies_on_disk("second")), (1, 0));
}

#[test]
fn acks_from_every_group_and_session_confirm_without_the_disk() {
    let mut rig = Rig::new();
    let session = rig.connect(remembered("pump"));
    rig.subscribe(session, "t", None);
    let (worker, _watcher) = (rig.worker("t", "g"), rig.watcher("t"));
    rig.set_disk_stuck(true);
    assert_eq!(rig.send(qos1("t", "x")), None);
    rig.drain(worker);
    assert_eq!(rig.answer(rig.publisher), None);
    rig.drain(session);
    confirmed(rig.answer(rig.publisher));
}

#[test]
fn a_nack_does_not_confirm() {
    let mut rig = Rig::new();
    let worker = rig.worker("t", "g");
    rig.set_disk_stuck(true);
    rig.publish("t", &["x"]);
    let got = rig.one(worker);
    rig.nack(worker, &got);
    assert_eq!(rig.answer(rig.publisher), None);
}

#[test]
fn retained_and_scheduled_publishes_wait_for_the_disk_even_when_acked() {
    for retain in [true, false] {
        let mut rig = Rig::new();
        let worker = rig.worker("t", "g");
        rig.set_disk_stuck(true);
        let due = if retain { None } else { rig.after(0) };
        assert_eq!(rig.send(Mail { retain, due, ..qos1("t", "precious") }), None);
        rig.drain(worker);
        assert_eq!(rig.answer(rig.publisher), None);
        rig.set_disk_stuck(false);
        confirmed(rig.answer(rig.publisher));
        assert_ne!(rig.copies_on_disk("precious"), 0);
    }
}

#[test]
fn subscribes_deletes_and_cancels_wait_for_the_disk() {
    let mut rig = Rig::new();
    rig.idle_group("t", "old");
    let id = confirmed(rig.send(Mail { due: rig.after(HOUR), ..qos1("t", "x") }));
    let (session, worker) = (rig.connect(remembered("pump")), rig.client());
    rig.set_disk_stuck(true);
    assert_eq!(rig.subscribe(session, "s", None), None);
    assert_eq!(rig.subscribe(worker, "t", Some("new")), None);
    assert_eq!([rig.delete_group("t", "old"), rig.cancel(id)], [None, None]);
    assert_eq!(rig.subscribe(worker, "w", None), Some(Answer::Done), "a watch is not stored");
    rig.set_disk_stuck(false);
    assert_eq!([session, worker, rig.publisher].map(|client| rig.answers(client).len()), [1, 1, 2]);
    rig.cut_power();
    let status = rig.status();
    let queues: Vec<_> =
        status.queues.iter().map(|queue| (&*queue.name, &*queue.filters[0])).collect();
    assert_eq!((queues, status.scheduled), (vec![("pump", "s"), ("new", "t")], 0));
}

#[test]
fn acks_are_written_lazily_so_a_crash_may_repeat_a_delivery() {
    for (wait, repeated) in [(0, 1), (32 * SECOND, 0)] {
        let mut rig = Rig::new();
        rig.idle_group("t", "g");
        rig.publish("t", &["x"]);
        let worker = rig.worker("t", "g");
        assert_eq!(rig.drain(worker), ["x"]);
        rig.wait(wait);
        rig.cut_power();
        let worker = rig.worker("t", "g");
        assert_eq!(rig.drain(worker).len(), repeated);
    }
}

#[test]
fn interval_writes_before_confirming_and_syncs_within_a_second() {
    let mut rig = with(Durability::Interval);
    rig.idle_group("t", "g");
    rig.wait(MINUTE);
    rig.set_disk_stuck(true);
    assert_eq!(rig.send(qos1("t", "precious")), None);
    rig.set_disk_stuck(false);
    confirmed(rig.answer(rig.publisher));
    assert_eq!(rig.wait_until(|rig| rig.copies_on_disk("precious") == 1), 1_000);
}

#[test]
fn snapshot_waits_for_nothing() {
    let mut rig = with(Durability::Snapshot);
    rig.set_disk_stuck(true);
    let worker = rig.client();
    assert_eq!(rig.subscribe(worker, "t", Some("g")), Some(Answer::Done));
    confirmed(rig.send(Mail { retain: true, ..qos1("t", "x") }));
}

#[test]
fn snapshot_saves_by_its_rules() {
    for (changes, after) in [(1, 900_000), (10, 300_000), (10_000, 60_000)] {
        let mut rig = with(Durability::Snapshot);
        for _ in 0..changes {
            rig.queue_up(Mail { retain: true, ..qos1("t", "precious") });
        }
        rig.wear();
        rig.settle();
        assert_eq!(rig.wait_until(|rig| rig.wear() != (0, 0)), after);
        rig.cut_power();
        assert_eq!(rig.status().retained, 1);
    }
}

#[test]
fn snapshot_saves_on_request_and_at_a_clean_stop() {
    let mut rig = with(Durability::Snapshot);
    rig.idle_group("t", "g");
    rig.publish("t", &["saved"]);
    rig.node.engine.save(rig.publisher, 1);
    assert_eq!(rig.answer(rig.publisher), Some(Answer::Done));
    rig.publish("t", &["lost"]);
    rig.cut_power();
    rig.publish("t", &["stopped"]);
    rig.restart_at(rig.wall());
    let worker = rig.worker("t", "g");
    assert_eq!(rig.texts(worker), ["saved", "stopped"]);
}
