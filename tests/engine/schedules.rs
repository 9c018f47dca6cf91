//! Messages for later, and messages that expire.

use motemq::DropCause;
use motemq::internals::engine::{Due, Limits};
use motemq::internals::scheduler::Policy;
use motemq_wire::Code;

use crate::node::{Folder, Node, WALL};
use crate::rig::*;

#[test]
fn a_delay_is_exact_whatever_the_wall_clock_does() {
    for wall in [WALL, WALL + DAY, 0] {
        let mut rig = Rig::new();
        let watcher = rig.watcher("t");
        let id = confirmed(rig.send(Mail { due: rig.after(HOUR + 1), ..qos1("t", "x") }));
        rig.set_wall(wall);
        let (wait, got) = rig.wait_for(watcher);
        assert_eq!((wait, got.id), (3_600_001, id));
    }
}

#[test]
fn a_time_follows_the_wall_clock() {
    let steps =
        [(WALL, HOUR), (WALL + 45 * MINUTE, 15 * MINUTE), (WALL - HOUR, 2 * HOUR), (WALL + DAY, 0)];
    for (wall, expected) in steps {
        let mut rig = Rig::new();
        let watcher = rig.watcher("t");
        rig.send(Mail { due: Some(Due::Wall(WALL + HOUR)), ..qos1("t", "x") });
        rig.set_wall(wall);
        assert_eq!(rig.wait_for(watcher).0, expected);
    }
}

#[test]
fn a_broker_that_waits_for_a_time_looks_at_the_clock_every_5_seconds() {
    let mut rig = Rig::new();
    rig.send(Mail { due: Some(Due::Wall(WALL + DAY)), ..qos1("t", "x") });
    rig.wait(HOUR);
    assert_eq!(rig.node.engine.deadline() - rig.now(), 5_000);
}

#[test]
fn schedules_fire_by_due_time_and_then_in_publish_order() {
    let mut rig = Rig::new();
    let watcher = rig.watcher("t");
    let dues = [
        rig.after(30),
        Some(Due::Wall(WALL + 20)),
        rig.after(10),
        rig.after(10),
        Some(Due::Wall(1)),
    ];
    for (due, text) in dues.into_iter().zip(["5", "4", "2", "3", "1"]) {
        rig.send(Mail { due, ..qos1("t", text) });
    }
    rig.wait(30);
    assert_eq!(rig.texts(watcher), ["1", "2", "3", "4", "5"]);
}

#[test]
fn a_schedule_is_routed_and_retained_when_due() {
    let mut rig = Rig::new();
    let early = rig.watcher("t");
    rig.send(Mail { due: rig.after(MINUTE), retain: true, ..qos1("t", "x") });
    rig.unsubscribe(early, "t", None);
    let late = rig.worker("t", "g");
    assert_eq!((rig.status().scheduled, rig.status().retained), (1, 0));
    rig.wait(MINUTE);
    assert_eq!((rig.texts(early).len(), rig.texts(late).len()), (0, 1));
    assert_eq!((rig.status().scheduled, rig.status().retained), (0, 1));
}

#[test]
fn a_schedule_can_be_cancelled_until_it_is_due() {
    let mut rig = Rig::new();
    rig.idle_group("t", "g");
    let due = rig.after(MINUTE);
    let [cancelled, fired] =
        ["no", "yes"].map(|text| confirmed(rig.send(Mail { due, ..qos1("t", text) })));
    rig.wait(MINUTE - 1);
    assert_eq!(rig.cancel(cancelled), Some(Answer::Done));
    refused(rig.cancel(cancelled), Code::NOT_FOUND);
    rig.cut_power();
    rig.wait(1);
    refused(rig.cancel(fired), Code::NOT_FOUND);
    let worker = rig.worker("t", "g");
    assert_eq!(rig.texts(worker), ["yes"]);
}

#[test]
fn a_delay_counts_downtime_only_if_the_wall_clock_moved_forward() {
    for (wall, left) in
        [(WALL + 25 * MINUTE, 35 * MINUTE), (WALL - DAY, 50 * MINUTE), (WALL + DAY, 0)]
    {
        let mut rig = Rig::new();
        rig.idle_group("t", "g");
        let id = confirmed(rig.send(Mail { due: rig.after(HOUR), ..qos1("t", "x") }));
        rig.wait(10 * MINUTE);
        rig.restart_at(wall);
        let worker = rig.worker("t", "g");
        let (wait, got) = rig.wait_for(worker);
        assert_eq!((wait, got.id), (left, id));
    }
}

#[test]
fn expiry_is_counted_from_when_a_message_is_due() {
    for delay in [None, Some(HOUR)] {
        for (age, delivered) in [(MINUTE - 1, 1), (MINUTE, 0)] {
            let mut rig = Rig::new();
            rig.idle_group("t", "g");
            let due = delay.and_then(|delay| rig.after(delay));
            rig.send(Mail { due, ttl: Some(MINUTE), ..qos1("t", "x") });
            rig.wait(delay.unwrap_or(0) + age);
            let worker = rig.worker("t", "g");
            assert_eq!(rig.texts(worker).len(), delivered, "{delay:?} {age}");
        }
    }
}

#[test]
fn expired_messages_leave_an_idle_queue_and_are_counted() {
    let mut rig = Rig::new();
    rig.idle_group("t", "g");
    rig.send(Mail { ttl: Some(MINUTE), ..qos1("t", "1") });
    rig.send(Mail { ttl: Some(HOUR), ..qos1("t", "2") });
    rig.send(qos1("t", "3"));
    rig.set_wall(WALL + DAY);
    assert_eq!(rig.wait_until(|rig| rig.queue("g").backlog == 2), MINUTE);
    assert_eq!(rig.wait_until(|rig| rig.queue("g").backlog == 1), 59 * MINUTE);
    assert_eq!(rig.dropped(), [(DropCause::Expired, 2)]);
}

#[test]
fn a_message_that_expires_between_attempts_is_not_retried() {
    let mut rig = Rig::new();
    let worker = rig.worker("t", "g");
    rig.send(Mail { ttl: Some(SECOND), ..qos1("t", "x") });
    let got = rig.one(worker);
    rig.nack(worker, &got);
    rig.wait(5 * SECOND);
    assert_eq!(rig.texts(worker), NOTHING);
    assert_eq!(rig.dropped(), [(DropCause::Expired, 1)]);
}

#[test]
fn a_torn_write_and_a_start_in_1970_do_not_stretch_a_delay() {
    let mut rig = Rig::new();
    rig.idle_group("t", "g");
    rig.restart_at(WALL + DAY);
    confirmed(rig.send(Mail { due: rig.after(MINUTE), ..qos1("t", "soon") }));
    for torn in 0..40 {
        let mut files = rig.node.folder.synced();
        let (_, last) = files.iter_mut().rfind(|(name, _)| name.ends_with(".journal")).unwrap();
        last.truncate(last.len() - torn);
        let node = Node::start(Folder::of(files), Limits::default(), Policy::default(), 0);
        let mut after = Rig::on(node);
        after.wait(MINUTE);
        assert_eq!(after.status().scheduled, 0, "with {torn} bytes torn off");
    }
}
