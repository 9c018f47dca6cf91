//! Groups: sharing, windows, order and members that come and go.

use motemq_wire::Code;

use crate::test_broker::*;

#[test]
fn members_take_turns() {
    let mut broker = TestBroker::new();
    let members = [(); 3].map(|()| broker.worker("t", "g"));
    broker.publish("t", &["1", "2", "3", "4", "5", "6"]);
    assert_eq!(members.map(|member| broker.texts(member)), [["1", "4"], ["2", "5"], ["3", "6"]]);
}

#[test]
fn a_group_is_keyed_by_filter_and_name() {
    let mut broker = TestBroker::new();
    let members = [broker.worker("a/+", "g"), broker.worker("a/#", "g"), broker.worker("a/+", "h")];
    broker.publish("a/b", &["1", "2"]);
    assert_eq!(members.map(|member| broker.texts(member)), [["1", "2"]; 3]);
}

#[test]
fn a_message_goes_to_whichever_member_has_room() {
    let mut broker = TestBroker::new();
    let (busy, free) = (broker.worker("t", "g"), broker.worker("t", "g"));
    broker.set_window(busy, 1);
    broker.publish("t", &["1", "2", "3", "4"]);
    assert_eq!(broker.texts(busy), ["1"]);
    assert_eq!(broker.texts(free), ["2", "3", "4"]);
}

#[test]
fn a_window_bounds_what_is_unacked_and_any_ack_opens_it() {
    let mut broker = TestBroker::new();
    let worker = broker.worker("t", "g");
    broker.set_window(worker, 2);
    broker.publish("t", &["1", "2", "3", "4", "5"]);
    let got = broker.take(worker);
    assert_eq!((got.len(), broker.queue("g").in_flight, broker.queue("g").backlog), (2, 2, 3));
    broker.ack(worker, &got[1]);
    assert_eq!(broker.texts(worker), ["3"]);
    broker.ack(worker, &got[1]);
    assert_eq!(broker.texts(worker), NOTHING, "a repeated ack makes no room");
    broker.set_window(worker, 4);
    assert_eq!(broker.texts(worker), ["4", "5"]);
}

#[test]
fn a_window_of_0_pauses_qos_0_too() {
    let mut broker = TestBroker::new();
    let worker = broker.worker("t", "g");
    broker.set_window(worker, 0);
    broker.send(qos0("t", "1"));
    broker.send(qos0("t", "2"));
    assert_eq!(broker.texts(worker), NOTHING);
    broker.set_window(worker, 1);
    assert_eq!(broker.texts(worker), ["1", "2"]);
}

#[test]
fn a_backlog_waits_unharmed_and_flows_in_order_when_a_member_joins() {
    let mut broker = TestBroker::new();
    broker.idle_group("t", "g");
    broker.send(qos1("t", "1"));
    broker.send(qos0("t", "2"));
    broker.send(qos1("t", "3"));
    broker.wait(365 * DAY);
    let worker = broker.worker("t", "g");
    let got = broker.take(worker);
    let seen: Vec<_> = got.iter().map(|got| (&*got.text, got.attempt, got.tag != 0)).collect();
    assert_eq!(seen, [("1", 1, true), ("2", 1, false), ("3", 1, true)]);
}

#[test]
fn unsubscribing_only_removes_the_member() {
    let mut broker = TestBroker::new();
    let first = broker.worker("t", "g");
    broker.publish("t", &["unacked"]);
    broker.unsubscribe(first, "t", Some("g"));
    broker.publish("t", &["later"]);
    assert_eq!(broker.texts(first), ["unacked"]);
    let second = broker.worker("t", "g");
    let got: Vec<_> = broker.take(second).into_iter().map(|got| (got.text, got.attempt)).collect();
    assert_eq!(got, [("unacked".into(), 1), ("later".into(), 1)]);
}

#[test]
fn leaving_returns_messages_at_once_and_costs_an_attempt_only_without_a_goodbye() {
    for (depart, attempt) in
        [(TestBroker::leave as fn(&mut TestBroker, _), 1), (TestBroker::drop_connection, 2)]
    {
        let mut broker = TestBroker::new();
        let first = broker.worker("t", "g");
        broker.publish("t", &["1", "2"]);
        let second = broker.worker("t", "g");
        depart(&mut broker, first);
        let got: Vec<_> =
            broker.take(second).into_iter().map(|got| (got.text, got.attempt)).collect();
        assert_eq!(got, [("1".into(), attempt), ("2".into(), attempt)]);
    }
}

#[test]
fn a_delivery_that_never_left_the_broker_costs_no_attempt() {
    let mut broker = TestBroker::new();
    let first = broker.worker("t", "g");
    broker.set_reading(first, false);
    broker.publish("t", &["1"]);
    broker.drop_connection(first);
    let second = broker.worker("t", "g");
    assert_eq!(broker.one(second).attempt, 1);
}

#[test]
fn deleting_a_group_ends_its_backlog_and_tells_its_members() {
    let mut broker = TestBroker::new();
    let worker = broker.worker("t", "g");
    broker.set_window(worker, 1);
    broker.publish("t", &["1", "2"]);
    assert_eq!(broker.delete_group("t", "g"), Some(Answer::Done));
    refused(broker.answer(worker), Code::GROUP_DELETED);
    refused(broker.delete_group("t", "g"), Code::NOT_FOUND);
    broker.idle_group("t", "g");
    broker.cut_power();
    let worker = broker.worker("t", "g");
    assert_eq!(broker.texts(worker), NOTHING);
}

#[test]
fn a_member_of_two_busy_groups_serves_them_in_turn() {
    let mut broker = TestBroker::new();
    let worker = broker.worker("a", "g");
    broker.subscribe(worker, "b", Some("g"));
    broker.set_window(worker, 0);
    broker.publish("a", &["a"; 4]);
    broker.publish("b", &["b"; 4]);
    broker.set_window(worker, 1);
    assert_eq!(broker.drain(worker).concat(), "abababab");
}
