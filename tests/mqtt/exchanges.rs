//! Publishing and delivering at each QoS, retained values, and the topics that start with `$`.

use motemq_test_support::harness::{Broker, assert_has};

use crate::peer::*;

#[test]
fn every_version_delivers_at_the_lower_of_the_two_levels() {
    let broker = Broker::start("");
    for level in 3..=5 {
        let mut publisher = Hello { level, ..v3("publisher") }.connect(&broker);
        for granted in 0..=2 {
            let mut subscriber = Hello { level, ..v3("subscriber") }.connect(&broker);
            assert_eq!(subscriber.subscribe("a/+", granted), granted);
            for qos in 0..=2 {
                assert_eq!(publisher.publish(&message("a/b", qos, "hi")), 0);
                let got = subscriber.take();
                assert_eq!(
                    (got.flags, &*got.topic, &*got.payload),
                    (qos.min(granted) << 1, "a/b", "hi")
                );
            }
            subscriber.unsubscribe("a/+");
            publisher.publish(&message("a/b", 1, "unheard"));
            subscriber.assert_quiet();
        }
    }
}

#[test]
fn acks_keep_their_order_through_a_full_pipeline() {
    let broker = Broker::start("");
    let mut away = kept("away").connect(&broker);
    away.subscribe("stored", 1);
    away.leave(&[]);
    // Most publishes match no queue, so they are done before earlier ones that wait for the disk.
    let mut publisher = v3("").connect(&broker);
    let qos = |id: u16| if id.is_multiple_of(5000) { 2 } else { 1 };
    let publish = |id: u16| {
        let topic = if id % 100 == 1 { "stored" } else { "lost" };
        publisher.encode(&Message { id, ..message(topic, qos(id), "") })
    };
    let all: Vec<_> = (1..=u16::MAX).flat_map(publish).collect();
    publisher.send(&all);
    for id in 1..=u16::MAX {
        publisher.expect_ack(if qos(id) == 1 { PUBACK } else { PUBREC }, id);
    }
}

#[test]
fn a_repeated_qos_2_publish_is_delivered_once_until_it_is_released() {
    let broker = Broker::start("");
    let (mut publisher, mut subscriber) = (v5("p").connect(&broker), v5("s").connect(&broker));
    subscriber.subscribe("a", 0);
    for flag in [0, DUP] {
        publisher.post(&message("a", 2, "first").flagged(flag));
        publisher.expect_ack(PUBREC, 7);
    }
    for code in [0, 0x92] {
        publisher.ack(PUBREL, 7);
        assert_eq!(publisher.expect_ack(PUBCOMP, 7), code);
    }
    publisher.publish(&message("a", 2, "second"));
    assert_eq!([subscriber.take().payload, subscriber.take().payload], ["first", "second"]);
}

#[test]
fn an_unacked_delivery_never_times_out_and_keeps_its_id() {
    let broker = Broker::start("retry.ack_timeout = \"1ms\"\nretry.ladder = [\"1ms\"]");
    let (mut publisher, mut subscriber) = (v3("p").connect(&broker), v3("s").connect(&broker));
    subscriber.subscribe("a", 1);
    publisher.publish(&message("a", 1, "never acked"));
    let first = subscriber.message();
    // After this many messages, the next delivery would get the same packet id.
    publisher.send(&publisher.encode(&message("lost", 0, "")).repeat(usize::from(u16::MAX) - 1));
    publisher.publish(&message("a", 1, "next"));
    let next = subscriber.take();
    assert_eq!(next.payload, "next");
    assert_ne!(next.id, first.id);
    subscriber.assert_quiet();
}

#[test]
fn a_large_message_arrives_whole() {
    let broker = Broker::start("");
    let (mut publisher, mut subscriber) = (v5("p").connect(&broker), v3("s").connect(&broker));
    subscriber.subscribe("a", 1);
    let payload = "0123456".repeat(400_000);
    publisher.publish(&message("a", 1, &payload));
    assert!(subscriber.take().payload == payload);
}

#[test]
fn retained_values_follow_the_subscriptions_options() {
    const AS_PUBLISHED: u8 = 0x08;
    const IF_NEW: u8 = 0x10;
    const NEVER: u8 = 0x20;
    let broker = Broker::start("");
    let (mut publisher, mut subscriber) = (v5("p").connect(&broker), v5("s").connect(&broker));
    publisher.publish(&message("a", 2, "value").flagged(RETAIN));
    for (filter, options, sent) in
        [("+", NEVER, false), ("a", IF_NEW, true), ("a", IF_NEW, false), ("a", 0, true)]
    {
        subscriber.subscribe(filter, options | 2);
        if sent {
            assert_eq!(subscriber.take().flags, 2 << 1 | RETAIN);
        }
        subscriber.assert_quiet();
    }
    for (options, flags) in [(0, 0), (AS_PUBLISHED, RETAIN)] {
        subscriber.subscribe("a", options | NEVER);
        publisher.publish(&message("a", 0, "").flagged(RETAIN));
        assert_eq!(subscriber.take().flags, flags);
    }
    subscriber.subscribe("#", 0);
    subscriber.assert_quiet();
}

#[test]
fn a_delayed_publish_reaches_its_own_topic_later() {
    let broker = Broker::start("");
    let (mut publisher, mut subscriber) = (v5("p").connect(&broker), v5("s").connect(&broker));
    subscriber.subscribe("a/b", 2);
    publisher.publish(&message("$delayed/3600/a/b", 1, "much later"));
    publisher.publish(&message("a/b", 0, "now"));
    publisher.publish(&message("$delayed/1/a/b", 2, "later"));
    assert_eq!([subscriber.take().payload, subscriber.take().payload], ["now", "later"]);
    assert_eq!(publisher.publish(&message("$delayed/soon/a/b", 1, "")), 0x90);
    subscriber.assert_quiet();
}

#[test]
fn counts_are_under_sys_for_those_who_ask_by_name() {
    let broker = Broker::start("mqtt.sys_interval = \"1s\"");
    let (mut other, mut subscriber) = (v5("o").connect(&broker), v3("s").connect(&broker));
    other.subscribe("#", 0);
    other.subscribe("+/broker/#", 0);
    let before = broker.setup.fingerprint();
    subscriber.subscribe("$SYS/broker/clients/connected", 1);
    let first = subscriber.take();
    assert_eq!((first.flags, &*first.payload), (RETAIN, "2"));
    let _third = v3("").connect(&broker);
    while subscriber.take().payload != "3" {}
    assert_eq!(other.publish(&message("$SYS/broker/uptime", 1, "0")), 0x87);
    assert_eq!(broker.setup.fingerprint(), before);
    assert_has(&broker.log(), &["only the broker publishes under $SYS"]);
}

#[test]
fn a_full_queue_refuses_a_publisher_or_disconnects_it() {
    let broker = Broker::start("[[queue.rule]]\nquota = 100\nwhen_full = \"reject\"");
    let mut away = kept("away").connect(&broker);
    away.subscribe("a", 1);
    away.leave(&[]);
    let large = message("a", 1, &"x".repeat(100));
    let mut new = v5("new").connect(&broker);
    new.post(&large);
    let answer = new.expect(PUBACK);
    assert_eq!(answer[2], 0x97);
    assert_has(&String::from_utf8_lossy(&answer), &["raise queue.quota"]);
    // The refusal has freed the packet id.
    new.post(&Message { flags: 2 << 1, ..large.clone() });
    assert_eq!(new.expect_ack(PUBREC, 7), 0x97);
    assert_eq!(new.publish(&message("a", 2, "fits")), 0);
    assert_eq!(kept("away").connect(&broker).take().payload, "fits");

    let mut terse = Hello { properties: &[0x17, 0], ..v5("terse") }.connect(&broker);
    terse.post(&large);
    assert_eq!(terse.expect(PUBACK), [0, 7, 0x97, 0]);
    let mut old = v3("old").connect(&broker);
    old.post(&large);
    old.assert_closed(0);
}
