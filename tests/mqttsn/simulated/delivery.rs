//! Publishes and deliveries, their topic ids, and their resends.

use motemq::DropCause;

use super::network::{A, B, Network};
use super::*;
use crate::packets::*;

#[test]
fn a_publish_is_answered_only_once_it_is_on_disk() {
    let mut net = Network::new();
    net.connect(A, 0, "a");
    net.node.disk_is_stuck = true;
    assert_eq!(net.ask(A, &publish(QOS_1 | RETAIN | PREDEFINED, 1, 7, "x")), NOTHING);
    assert_eq!(net.ask(A, &publish(DUP | QOS_1 | RETAIN | PREDEFINED, 1, 7, "x")), NOTHING);
    net.node.disk_is_stuck = false;
    assert_eq!(net.take(A), [ack(PUBACK, 1, 7, 0)]);
    assert_eq!(net.seen, ["up/fixed x"]);
    net.cut_power();
    assert_eq!(net.status().retained, 1);
}

#[test]
fn qos_2_from_a_client_is_once_through_resends_and_a_power_cut() {
    let mut net = Network::new();
    net.connect(A, 0, "a");
    for dup in [0, DUP] {
        assert_eq!(
            net.ask(A, &publish(dup | QOS_2 | PREDEFINED, 1, 7, "x")),
            [qos2_step(PUBREC, 7)]
        );
    }
    net.cut_power();
    net.connect(A, 0, "a");
    assert_eq!(net.ask(A, &publish(DUP | QOS_2 | PREDEFINED, 1, 7, "x")), [qos2_step(PUBREC, 7)]);
    for _ in 0..2 {
        assert_eq!(net.ask(A, &qos2_step(PUBREL, 7)), [qos2_step(PUBCOMP, 7)]);
    }
    assert_eq!(net.ask(A, &publish(QOS_2 | PREDEFINED, 1, 7, "y")), [qos2_step(PUBREC, 7)]);
    assert_eq!(net.seen, ["up/fixed x", "up/fixed y"]);
}

#[test]
fn qos_2_to_a_client_resends_each_step_even_after_a_power_cut() {
    let mut net = Network::new();
    net.connect(A, 0, "a");
    net.subscribe(A, QOS_2, "down/fixed");
    net.publish("down/fixed", "x", false);
    let first = net.take_one(A);
    net.wait(10 * SECOND);
    assert_eq!(net.take_one(A), Fields { flags: DUP | QOS_2, ..first.clone() });
    assert_eq!(net.ask(A, &first.answer(0)), NOTHING, "a PUBACK does not end it");
    let pubrel = [qos2_step(PUBREL, first.packet_id)];
    assert_eq!(net.ask(A, &qos2_step(PUBREC, first.packet_id)), pubrel);
    net.wait(10 * SECOND);
    assert_eq!(net.take(A), pubrel);
    net.publish("down/fixed", "y", false);
    assert_eq!(net.take(A), NOTHING);

    net.cut_power();
    assert_eq!(net.ask(A, &connect(0, 60, "a")), [CONNACK, &pubrel[0]]);
    assert_eq!(net.ask_one(A, &qos2_step(PUBCOMP, first.packet_id)).text(), "y");
}

#[test]
fn resends_pause_while_a_client_is_silent() {
    let mut net = Network::new();
    assert_eq!(net.ask(A, &connect(0, 3600, "a device with a long name")), [CONNACK]);
    net.subscribe(A, QOS_1, "down/a");
    net.publish("down/a", "x", false);
    assert_eq!(net.take_one(A).flags, QOS_1);
    net.wait(9 * SECOND);
    assert_eq!(net.take(A), NOTHING);
    net.wait(HOUR);
    assert_eq!(net.take(A).len(), 4);
    let [pong, resent] = &net.ask(A, &ping(""))[..] else { panic!() };
    assert_eq!((&**pong, Fields::of(resent).flags), (PINGRESP, DUP | QOS_1));
    assert_eq!(net.ask(A, &Fields::of(resent).answer(0)), NOTHING);
    net.wait(HOUR);
    assert_eq!((net.take(A).len(), net.status().stats.acked), (0, 1));
}

#[test]
fn each_kind_of_topic_is_delivered_as_the_client_knows_it() {
    let mut net = Network::new();
    net.publish("down/named", "kept", true);
    net.connect(A, CLEAN, "a");
    let [suback, kept] = &net.ask(A, &subscribe(0, "down/named"))[..] else { panic!() };
    assert_eq!(*kept, publish(RETAIN, Fields::of(suback).topic_id, 0, "kept"));
    assert_eq!(net.ask_one(A, &subscribe(DUP, "down/named")), Fields::of(suback));
    assert_eq!(net.subscribe(A, PREDEFINED, "\0\x02"), 2);
    net.subscribe(A, SHORT, "ab");
    net.connect(B, CLEAN, "b");
    assert_eq!(net.subscribe(B, 0, "down/fixed/#"), 0);

    net.publish("ab", "x", false);
    net.publish("down/fixed", "y", false);
    assert_eq!(net.take(A), [publish(SHORT, 0x6162, 0, "x"), publish(PREDEFINED, 2, 0, "y")]);
    let register = net.take_one(B);
    assert_eq!((register.kind, register.text()), (REGISTER, "down/fixed"));
    assert_eq!(net.ask(B, &ping("")), [PINGRESP], "answers do not wait behind it");
    net.wait(10 * SECOND);
    assert_eq!(net.take_one(B), register);
    assert_eq!(net.ask(B, &register.answer(0)), [publish(0, register.topic_id, 0, "y")]);

    assert_eq!(net.ask(A, b"\x07\x14\x02\0\x09ab"), [b"\x04\x15\0\x09"]);
    net.publish("ab", "x", false);
    assert_eq!(net.take(A), NOTHING);
}

#[test]
fn an_id_that_either_side_has_forgotten_is_registered_again() {
    let mut net = Network::new();
    net.connect(A, 0, "a");
    let stale = net.ask_one(A, &register("up/old")).topic_id;
    net.subscribe(A, QOS_1, "down/a");
    net.publish("down/a", "x", false);
    let rejection = net.take_one(A).answer(2);
    net.inject(A, &rejection);
    let registration = net.ask_one(A, &rejection);
    assert_eq!((registration.kind, registration.text()), (REGISTER, "down/a"));
    net.inject(A, &registration.answer(0));
    assert_eq!(net.drain(A).0, ["x"]);

    assert_eq!(net.ask(A, DISCONNECT), [DISCONNECT]);
    net.connect(A, 0, "a");
    net.ask_one(A, &register("up/new"));
    for qos in [0, QOS_1, QOS_2] {
        assert_eq!(net.ask(A, &publish(qos, stale, 9, "x")), [ack(PUBACK, stale, 9, 2)]);
    }
    assert!(net.seen.is_empty());
}

#[test]
fn what_a_client_cannot_take_is_counted_and_holds_up_nothing() {
    let mut net = Network::new();
    net.connect(A, 0, "a");
    net.subscribe(A, QOS_1, "down/#");
    net.connect(B, CLEAN, "b");
    net.subscribe(B, 0, "down/#");
    net.publish("down/a", &"x".repeat(1192), false);
    net.publish(&format!("down/{}", "t".repeat(1190)), "x", false);
    assert_eq!(
        (net.status().stats.dead_lettered, net.dropped()),
        (2, vec![(DropCause::TooLarge, 2)])
    );

    net.publish("down/unwanted", "x", false);
    for device in [A, B] {
        let rejection = net.take_one(device).answer(3);
        assert_eq!(net.ask(device, &rejection), NOTHING);
    }
    assert_eq!(
        (net.status().stats.dead_lettered, net.dropped()[1]),
        (3, (DropCause::Undelivered, 1))
    );

    // The client's buffer is too small for the first of these, so it never sees it.
    let (large, mut sends) = ("x".repeat(300), 0);
    net.publish("down/a", &large, false);
    net.publish("down/a", "small", false);
    while net.status().stats.acked == 0 {
        assert!(net.node.now() < HOUR);
        for fields in net.take(A).iter().map(|packet| Fields::of(packet)) {
            match fields.kind {
                PUBLISH if fields.text() == large => sends += 1,
                PUBLISH | REGISTER => net.inject(A, &fields.answer(0)),
                _ => {}
            }
        }
        net.inject(A, &ping(""));
        net.wait(5 * SECOND);
    }
    assert_eq!((sends, net.status().stats.dead_lettered), (10, 4));
}
