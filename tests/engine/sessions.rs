//! Persistent sessions.

use motemq::DropCause;
use motemq::internals::engine::{Connect, Session};
use motemq_test_support::node::START_TIME;
use motemq_wire::Code;

use crate::test_broker::*;

#[test]
fn a_session_keeps_its_filters_and_both_qos_while_away() {
    let mut broker = TestBroker::new();
    let first = broker.node.engine.connect(persistent("pump")).unwrap();
    assert!(!first.session_present);
    broker.subscribe(first.id, "t", None);
    broker.leave(first.id);
    broker.send(qos0("t", "1"));
    broker.send(qos1("t", "2"));
    broker.cut_power();
    let second = broker.node.engine.connect(persistent("pump")).unwrap();
    assert!(second.session_present);
    broker.publish("t", &["3"]);
    assert_eq!(broker.drain(second.id), ["1", "2", "3"]);
}

#[test]
fn a_session_needs_a_name() {
    let refusal =
        TestBroker::new().node.engine.connect(Connect { name: None, ..persistent("pump") });
    assert_eq!(refusal.unwrap_err().code, Code::INVALID_NAME);
}

#[test]
fn a_session_ends_after_7_days_offline_and_its_messages_are_counted() {
    let mut broker = TestBroker::new();
    broker.idle_session("pump", "t");
    broker.publish("t", &["1", "2"]);
    assert_eq!(broker.wait_until(|broker| broker.status().queues.is_empty()), 604_800_000);
    assert_eq!(broker.dropped(), [(DropCause::SessionExpired, 2)]);
    assert!(!broker.node.engine.connect(persistent("pump")).unwrap().session_present);
}

#[test]
fn a_client_may_choose_its_expiry_and_only_time_offline_counts() {
    let brief = || Connect { session: Some(Session { expiry: Some(HOUR) }), ..persistent("pump") };
    let mut broker = TestBroker::new();
    for _ in 0..2 {
        let client = broker.connect(brief());
        broker.wait(DAY);
        broker.drop_connection(client);
        broker.wait(HOUR - 1);
    }
    assert_eq!(broker.wait_until(|broker| broker.status().queues.is_empty()), 1);
}

#[test]
fn downtime_counts_only_if_the_wall_clock_moved_forward() {
    for (wall, left) in [(START_TIME + 3 * DAY, 4 * DAY), (0, 6 * DAY)] {
        let mut broker = TestBroker::new();
        broker.idle_session("pump", "t");
        broker.wait(DAY);
        broker.restart_at(wall);
        assert_eq!(broker.wait_until(|broker| broker.status().queues.is_empty()), left);
    }
}

#[test]
fn a_clock_that_is_first_set_during_downtime_expires_nothing() {
    let mut broker = TestBroker::new();
    broker.set_wall(5);
    broker.idle_session("pump", "t");
    broker.restart_at(START_TIME);
    assert_eq!(broker.wait_until(|broker| broker.status().queues.is_empty()), 7 * DAY);
}

#[test]
fn a_later_client_takes_the_name_and_the_unacked_messages() {
    let mut broker = TestBroker::new();
    let first = broker.connect(persistent("pump"));
    broker.subscribe(first, "t", None);
    broker.publish("t", &["1"]);
    let second = broker.connect(persistent("pump"));
    assert_eq!(broker.answers(first), [Answer::Close(Code::TAKEN_OVER)]);
    assert_eq!(broker.one(second).attempt, 2);
    broker.drop_connection(first);
    broker.publish("t", &["2"]);
    assert_eq!(broker.texts(second), ["2"]);
}
