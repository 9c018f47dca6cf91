//! Who may connect, how much an address is sent, and what a client can make the broker hold.

use std::net::SocketAddr;

use motemq::DropCause;
use motemq::internals::access;
use motemq::internals::engine::Limits;

use super::network::{A, B, Network, device};
use super::*;
use crate::packets::*;

const CONGESTION: &[u8] = b"\x03\x05\x01";
const NOT_SUPPORTED: &[u8] = b"\x03\x05\x03";

#[test]
fn only_local_networks_are_served_unless_others_are_listed() {
    let stranger: SocketAddr = "192.0.2.1:1".parse().unwrap();
    let mut net = Network::new();
    assert_eq!(net.ask(stranger, &connect(0, 60, "a")), [NOT_SUPPORTED]);
    net.connect(A, 0, "a");
    net.ask(A, &sleep(60));
    let reading = publish(QOS_MINUS_1 | PREDEFINED, 1, 0, "x");
    for packet in [&reading, &ping("a"), &b"\x03\x01\0".to_vec()] {
        assert_eq!(net.ask(stranger, packet), NOTHING);
    }
    assert!(net.seen.is_empty());

    let listed = Some(vec![access::Network::parse("192.0.2.0/24").unwrap()]);
    let mut net = Network::with(Limits::default(), |rules| rules.mqttsn.networks = listed);
    assert_eq!(net.ask(stranger, &reading), NOTHING);
    assert_eq!(net.seen, ["up/fixed x"]);
    net.connect(stranger, 0, "a");
    assert_eq!(net.ask(A, &connect(0, 60, "b")), [NOT_SUPPORTED]);
}

#[test]
fn a_large_delivery_waits_until_its_address_has_proved_itself() {
    let (mut net, large) = (Network::new(), "x".repeat(1000));
    net.connect(A, 0, "a");
    net.subscribe(A, 0, "down/a");
    net.publish("down/a", &large, false);
    let challenge = net.take_one(A);
    assert_eq!((challenge.kind, challenge.text()), (REGISTER, "$"));
    let (topic_id, packet_id) = (challenge.topic_id, challenge.packet_id);
    assert_eq!(net.ask(A, &ack(REGACK, topic_id ^ 1, packet_id, 0)), NOTHING);
    assert_eq!(net.ask(A, &ack(REGACK, topic_id, packet_id ^ 1, 0)), NOTHING);
    assert_eq!(net.ask(B, &challenge.answer(0)), [DISCONNECT]);
    assert_eq!(net.ask_one(A, &challenge.answer(3)).text(), large);

    // The proof holds for that address alone.
    net.ask(A, &sleep(60));
    net.publish("down/a", &large, false);
    assert_eq!(net.ask_one(B, &ping("a")).text(), "$");
    assert_eq!(net.ask(B, &challenge.answer(0)), NOTHING);
    net.wait(HOUR);
    assert_eq!(net.dropped(), [(DropCause::Undelivered, 1)]);
}

#[test]
fn a_client_that_ignores_the_challenge_is_sent_what_it_has_paid_for() {
    let (mut net, command) = (Network::new(), "x".repeat(200));
    net.connect(A, CLEAN, "a");
    let topic = net.subscribe(A, 0, "down/a");
    net.publish("down/a", &command, false);
    let mut packets = Vec::new();
    for id in 1..10 {
        net.wait(30 * SECOND);
        packets.extend(net.ask(A, &publish(QOS_1 | PREDEFINED, 1, id, "21.5 degrees")));
        assert!(packets.contains(&ack(PUBACK, 1, id, 0)));
    }
    assert!(packets.contains(&publish(0, topic, 0, &command)));
}

#[test]
fn connections_and_handshakes_count_against_the_limits_until_they_time_out() {
    let mut net = Network::with(Limits::default(), |rules| rules.limits.connections = 2);
    assert_eq!(net.ask(A, &connect(CLEAN, 0, "a")), [CONNACK]);
    assert_eq!(net.ask(B, &connect(WILL, 60, "b")), [b"\x02\x06"]);
    assert_eq!(net.ask(device(3), &connect(CLEAN, 60, "c")), [CONGESTION]);
    net.wait(40 * SECOND);
    net.connect(device(3), CLEAN, "c");
    net.wait(28 * HOUR);
    assert_eq!(net.take(A), [DISCONNECT], "even a keep-alive of 0 ends");
    for bad in [&connect(0, 60, "")[..], b"\x07\x04\0\x02\0\x3ca", b"\x07\x04\0\x01\0\x3c\xff"] {
        assert_eq!(net.ask(A, bad), [NOT_SUPPORTED]);
    }
}

#[test]
fn clients_and_their_topics_stay_within_the_memory_budget() {
    let memory_budget = 1 << 20;
    let mut net = Network::with(Limits { memory_budget, ..Limits::default() }, |_| {});
    net.wait(SECOND);
    let idle = net.status().memory_bytes;
    net.connect(A, CLEAN, "a");
    let name = |number| format!("up/{number:01000}");
    let ids = Vec::from_iter((0..257).map(|it| net.ask_one(A, &register(&name(it))).topic_id));
    assert!(net.status().memory_bytes > idle + 256_000);
    assert_eq!(net.ask(A, &publish(QOS_1, ids[0], 1, "x")), [ack(PUBACK, ids[0], 1, 2)]);
    assert_eq!(net.ask(A, &publish(QOS_1, ids[1], 1, "x")), [ack(PUBACK, ids[1], 1, 0)]);

    let answers =
        (2..1000).map(|port| net.ask(device(port), &connect(CLEAN, 60, &port.to_string())));
    let accepted = answers.take_while(|answer| *answer == [CONNACK]).count();
    assert!((100..400).contains(&accepted), "{accepted}");
    assert_eq!(net.ask_one(A, &register(&name(300))).rest, [1]);
    assert!(net.status().memory_bytes <= memory_budget);
    net.wait(HOUR);
    assert!(net.status().memory_bytes < idle + 4096, "{}", net.status().memory_bytes);
}

#[test]
fn a_wildcard_with_many_topics_pushes_out_none_of_the_clients_own() {
    let mut net = Network::new();
    net.connect(A, CLEAN, "a");
    let own = net.ask_one(A, &register("up/a")).topic_id;
    net.subscribe(A, QOS_1, "down/#");
    (0..600).for_each(|number| net.publish(&format!("down/{}", number % 300), "x", false));
    assert_eq!(net.drain(A).0.len(), 600);
    assert_eq!(net.ask(A, &publish(QOS_1, own, 1, "x")), [ack(PUBACK, own, 1, 0)]);
}

#[test]
fn requests_beyond_32_unanswered_ones_are_left_to_be_resent() {
    let mut net = Network::new();
    net.connect(A, CLEAN, "a");
    net.node.disk_is_stuck = true;
    (1..=100).for_each(|id| net.inject(A, &publish(QOS_1 | RETAIN | PREDEFINED, 1, id, "x")));
    net.node.disk_is_stuck = false;
    assert_eq!(net.take(A), Vec::from_iter((1..=32).map(|id| ack(PUBACK, 1, id, 0))));
    assert_eq!(net.seen.len(), 32);
}
