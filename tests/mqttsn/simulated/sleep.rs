//! Sleeping clients.

use super::network::{A, B, Network, device};
use super::*;
use crate::packets::*;

/// A client with a will and a subscription, at the start of an hour's sleep.
fn asleep(flags: u8, qos: u8) -> Network {
    let mut net = Network::new();
    net.connect_with_will(A, flags, "sleeper");
    net.subscribe(A, qos, "down/a");
    assert_eq!(net.ask(A, &sleep(3600)), [DISCONNECT]);
    net
}

#[test]
fn messages_wait_for_each_wake_from_whatever_port() {
    for (flags, qos) in [(0, 0), (0, QOS_1), (CLEAN, QOS_1)] {
        let mut net = asleep(flags, qos);
        for wake in 0..30 {
            let commands = Vec::from_iter((0..wake * 3).map(|number| format!("{number:0500}")));
            commands.iter().for_each(|command| net.publish("down/a", command, false));
            net.wait(HOUR);
            assert_eq!(net.take(device(wake + 1)), NOTHING);
            net.inject(device(wake + 2), &ping("sleeper"));
            assert_eq!(net.drain(device(wake + 2)), (commands, vec![PINGRESP.into()]));
        }
        assert!(net.seen.is_empty() && net.dropped().is_empty());
    }
}

#[test]
fn a_wake_reads_the_disk_and_ends_after_about_a_thousand_messages() {
    let mut net = asleep(0, QOS_1);
    let commands = Vec::from_iter((0..1500).map(|number| number.to_string()));
    commands.iter().for_each(|command| net.publish("down/a", command, false));
    net.cut_power();
    assert_eq!(net.ask(A, &ping("sleeper")), [DISCONNECT]);
    net.inject(A, &connect(0, 60, "sleeper"));
    net.inject(A, &sleep(3600));
    assert_eq!(net.take(A), [CONNACK, DISCONNECT]);
    let mut received = Vec::new();
    for range in [1000..1100, 1500..1501] {
        net.inject(A, &ping("sleeper"));
        let (payloads, others) = net.drain(A);
        received.extend(payloads);
        assert!(range.contains(&received.len()) && others == [PINGRESP], "{}", received.len());
    }
    assert_eq!(received, commands);
}

#[test]
fn a_wake_ends_only_after_the_last_pubcomp() {
    let mut net = asleep(0, QOS_2);
    net.publish("down/a", "x", false);
    let id = net.ask_one(A, &ping("sleeper")).packet_id;
    assert_eq!(net.ask(A, &qos2_step(PUBREC, id)), [qos2_step(PUBREL, id)]);
    assert_eq!(net.ask(A, &qos2_step(PUBCOMP, id)), [PINGRESP]);
}

#[test]
fn a_sleeper_that_stays_away_leaves_its_will() {
    let mut net = asleep(0, QOS_1);
    net.wait(HOUR + HOUR / 10 + 89 * SECOND);
    assert!(net.seen.is_empty());
    net.wait(2 * SECOND);
    assert_eq!(net.seen, ["up/will lost"]);
}

#[test]
fn a_connect_ends_the_sleep_and_keeps_the_topic_ids_and_the_will() {
    let mut net = asleep(CLEAN, QOS_1);
    let topic = net.ask_one(A, &register("up/a")).topic_id;
    assert_eq!(net.ask(A, &publish(QOS_1, topic, 1, "asleep")), [ack(PUBACK, topic, 1, 0)]);
    net.publish("down/a", "x", false);
    net.wait(HOUR);
    net.inject(B, &connect(0, 10, "sleeper"));
    assert_eq!(net.drain(B), (vec!["x".into()], vec![CONNACK.into()]));
    assert_eq!(net.ask(B, &publish(0, topic, 0, "active")), NOTHING);
    net.wait(14 * SECOND);
    assert_eq!(net.seen, ["up/a asleep", "up/a active"]);
    net.wait(2 * SECOND);
    assert_eq!(net.seen[2..], ["up/will lost"]);
}

#[test]
fn a_sleeper_outlives_the_reuse_of_its_port() {
    let mut net = asleep(0, QOS_1);
    net.publish("down/a", "x", false);
    assert_eq!(net.ask(A, &ping("stranger")), [DISCONNECT]);
    net.connect(A, CLEAN, "stranger");
    net.inject(B, &ping("sleeper"));
    assert_eq!(net.drain(B), (vec!["x".into()], vec![PINGRESP.into()]));
    assert_eq!(net.ask(A, &ping("")), [PINGRESP]);
    assert!(net.seen.is_empty());
}
