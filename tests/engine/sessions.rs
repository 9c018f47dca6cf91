//! Clients that ask to be remembered.

use motemq::DropCause;
use motemq::internals::engine::{Connect, Session};
use motemq_wire::Code;

use crate::rig::*;

#[test]
fn a_session_keeps_its_filters_and_both_qos_while_away() {
    let mut rig = Rig::new();
    let first = rig.node.engine.connect(remembered("pump")).unwrap();
    assert!(!first.session_present);
    rig.subscribe(first.id, "t", None);
    rig.leave(first.id);
    rig.send(qos0("t", "1"));
    rig.send(qos1("t", "2"));
    rig.cut_power();
    let second = rig.node.engine.connect(remembered("pump")).unwrap();
    assert!(second.session_present);
    rig.publish("t", &["3"]);
    assert_eq!(rig.drain(second.id), ["1", "2", "3"]);
}

#[test]
fn a_session_needs_a_name() {
    let refusal = Rig::new().node.engine.connect(Connect { name: None, ..remembered("pump") });
    assert_eq!(refusal.unwrap_err().code, Code::INVALID_NAME);
}

#[test]
fn a_session_ends_after_7_days_offline_and_its_messages_are_counted() {
    let mut rig = Rig::new();
    rig.idle_session("pump", "t");
    rig.publish("t", &["1", "2"]);
    assert_eq!(rig.wait_until(|rig| rig.status().queues.is_empty()), 604_800_000);
    assert_eq!(rig.dropped(), [(DropCause::SessionExpired, 2)]);
    assert!(!rig.node.engine.connect(remembered("pump")).unwrap().session_present);
}

#[test]
fn a_client_may_choose_its_expiry_and_only_time_offline_counts() {
    let brief = || Connect { session: Some(Session { expiry: Some(HOUR) }), ..remembered("pump") };
    let mut rig = Rig::new();
    for _ in 0..2 {
        let client = rig.connect(brief());
        rig.wait(DAY);
        rig.vanish(client);
        rig.wait(HOUR - 1);
    }
    assert_eq!(rig.wait_until(|rig| rig.status().queues.is_empty()), 1);
}

#[test]
fn downtime_counts_only_if_the_wall_clock_moved_forward() {
    for (wall, left) in [(crate::node::WALL + 3 * DAY, 4 * DAY), (0, 6 * DAY)] {
        let mut rig = Rig::new();
        rig.idle_session("pump", "t");
        rig.wait(DAY);
        rig.restart_at(wall);
        assert_eq!(rig.wait_until(|rig| rig.status().queues.is_empty()), left);
    }
}

#[test]
fn a_clock_that_is_first_set_during_downtime_expires_nothing() {
    let mut rig = Rig::new();
    rig.set_wall(5);
    rig.idle_session("pump", "t");
    rig.restart_at(crate::node::WALL);
    assert_eq!(rig.wait_until(|rig| rig.status().queues.is_empty()), 7 * DAY);
}

#[test]
fn a_later_client_takes_the_name_and_the_unacked_messages() {
    let mut rig = Rig::new();
    let first = rig.connect(remembered("pump"));
    rig.subscribe(first, "t", None);
    rig.publish("t", &["1"]);
    let second = rig.connect(remembered("pump"));
    assert_eq!(rig.answers(first), [Answer::Close(Code::TAKEN_OVER)]);
    assert_eq!(rig.one(second).attempt, 2);
    rig.vanish(first);
    rig.publish("t", &["2"]);
    assert_eq!(rig.texts(second), ["2"]);
}
