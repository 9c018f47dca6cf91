//! Groups: sharing, windows, order and members that come and go.

use motemq_wire::Code;

use crate::rig::*;

#[test]
fn members_take_turns() {
    let mut rig = Rig::new();
    let members = [(); 3].map(|()| rig.worker("t", "g"));
    rig.publish("t", &["1", "2", "3", "4", "5", "6"]);
    assert_eq!(members.map(|member| rig.texts(member)), [["1", "4"], ["2", "5"], ["3", "6"]]);
}

#[test]
fn a_group_is_keyed_by_filter_and_name() {
    let mut rig = Rig::new();
    let members = [rig.worker("a/+", "g"), rig.worker("a/#", "g"), rig.worker("a/+", "h")];
    rig.publish("a/b", &["1", "2"]);
    assert_eq!(members.map(|member| rig.texts(member)), [["1", "2"]; 3]);
}

#[test]
fn a_message_goes_to_whichever_member_has_room() {
    let mut rig = Rig::new();
    let (busy, free) = (rig.worker("t", "g"), rig.worker("t", "g"));
    rig.set_window(busy, 1);
    rig.publish("t", &["1", "2", "3", "4"]);
    assert_eq!(rig.texts(busy), ["1"]);
    assert_eq!(rig.texts(free), ["2", "3", "4"]);
}

#[test]
fn a_window_bounds_what_is_unacked_and_any_ack_opens_it() {
    let mut rig = Rig::new();
    let worker = rig.worker("t", "g");
    rig.set_window(worker, 2);
    rig.publish("t", &["1", "2", "3", "4", "5"]);
    let got = rig.take(worker);
    assert_eq!((got.len(), rig.queue("g").in_flight, rig.queue("g").backlog), (2, 2, 3));
    rig.ack(worker, &got[1]);
    assert_eq!(rig.texts(worker), ["3"]);
    rig.ack(worker, &got[1]);
    assert_eq!(rig.texts(worker), NOTHING, "a repeated ack makes no room");
    rig.set_window(worker, 4);
    assert_eq!(rig.texts(worker), ["4", "5"]);
}

#[test]
fn a_window_of_0_pauses_qos_0_too() {
    let mut rig = Rig::new();
    let worker = rig.worker("t", "g");
    rig.set_window(worker, 0);
    rig.send(qos0("t", "1"));
    rig.send(qos0("t", "2"));
    assert_eq!(rig.texts(worker), NOTHING);
    rig.set_window(worker, 1);
    assert_eq!(rig.texts(worker), ["1", "2"]);
}

#[test]
fn a_backlog_waits_unharmed_and_flows_in_order_when_a_member_joins() {
    let mut rig = Rig::new();
    rig.idle_group("t", "g");
    rig.send(qos1("t", "1"));
    rig.send(qos0("t", "2"));
    rig.send(qos1("t", "3"));
    rig.wait(365 * DAY);
    let worker = rig.worker("t", "g");
    let got = rig.take(worker);
    let seen: Vec<_> = got.iter().map(|got| (&*got.text, got.attempt, got.tag != 0)).collect();
    assert_eq!(seen, [("1", 1, true), ("2", 1, false), ("3", 1, true)]);
}

#[test]
fn unsubscribing_only_removes_the_member() {
    let mut rig = Rig::new();
    let first = rig.worker("t", "g");
    rig.publish("t", &["unacked"]);
    rig.unsubscribe(first, "t", Some("g"));
    rig.publish("t", &["later"]);
    assert_eq!(rig.texts(first), ["unacked"]);
    let second = rig.worker("t", "g");
    let got: Vec<_> = rig.take(second).into_iter().map(|got| (got.text, got.attempt)).collect();
    assert_eq!(got, [("unacked".into(), 1), ("later".into(), 1)]);
}

#[test]
fn leaving_returns_messages_at_once_and_costs_an_attempt_only_without_a_goodbye() {
    for (depart, attempt) in [(Rig::leave as fn(&mut Rig, _), 1), (Rig::vanish, 2)] {
        let mut rig = Rig::new();
        let first = rig.worker("t", "g");
        rig.publish("t", &["1", "2"]);
        let second = rig.worker("t", "g");
        depart(&mut rig, first);
        let got: Vec<_> = rig.take(second).into_iter().map(|got| (got.text, got.attempt)).collect();
        assert_eq!(got, [("1".into(), attempt), ("2".into(), attempt)]);
    }
}

#[test]
fn a_delivery_that_never_left_the_broker_costs_no_attempt() {
    let mut rig = Rig::new();
    let first = rig.worker("t", "g");
    rig.set_reading(first, false);
    rig.publish("t", &["1"]);
    rig.vanish(first);
    let second = rig.worker("t", "g");
    assert_eq!(rig.one(second).attempt, 1);
}

#[test]
fn deleting_a_group_ends_its_backlog_and_tells_its_members() {
    let mut rig = Rig::new();
    let worker = rig.worker("t", "g");
    rig.set_window(worker, 1);
    rig.publish("t", &["1", "2"]);
    assert_eq!(rig.delete_group("t", "g"), Some(Answer::Done));
    refused(rig.answer(worker), Code::GROUP_DELETED);
    refused(rig.delete_group("t", "g"), Code::NOT_FOUND);
    rig.idle_group("t", "g");
    rig.cut_power();
    let worker = rig.worker("t", "g");
    assert_eq!(rig.texts(worker), NOTHING);
}

#[test]
fn a_member_of_two_busy_groups_serves_them_in_turn() {
    let mut rig = Rig::new();
    let worker = rig.worker("a", "g");
    rig.subscribe(worker, "b", Some("g"));
    rig.set_window(worker, 0);
    rig.publish("a", &["a"; 4]);
    rig.publish("b", &["b"; 4]);
    rig.set_window(worker, 1);
    assert_eq!(rig.drain(worker).concat(), "abababab");
}
