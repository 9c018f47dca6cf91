//! What MQTT 5 adds to a subscription and to a message.

use motemq_test_support::harness::{Broker, wait_until};

use crate::peer::*;

#[test]
fn properties_reach_an_mqtt_5_subscriber_unchanged() {
    let broker = Broker::start("");
    let (mut new, mut old) = (v5("new").connect(&broker), v3("old").connect(&broker));
    new.subscribe("a", 0);
    old.subscribe("a", 0);
    let properties =
        b"\x01\x01\x03\0\x03x/y\x26\0\x01k\0\x012\x08\0\x01r\x09\0\x02\xFF\0\x26\0\x01k\0\x011";
    let sent = Message { id: 0, ..message("a", 0, "hi").with(properties) };
    v5("p").connect(&broker).publish(&sent);
    assert_eq!(new.take(), sent);
    assert_eq!(old.take(), sent.with(&[]));
}

#[test]
fn a_message_expires_and_shows_what_is_left_of_its_time() {
    let broker = Broker::start("");
    let mut away = kept("away").connect(&broker);
    away.subscribe("a", 1);
    away.leave(&[]);
    let mut publisher = v5("p").connect(&broker);
    publisher.publish(&message("a", 1, "brief").with(&[0x02, 0, 0, 0, 2]));
    publisher.publish(&message("a", 1, "lasting").with(&[0x02, 0, 0, 0, 200]));
    wait_until("the drop", || broker.log().contains("the message expired"));
    let got = kept("away").connect(&broker).take();
    assert_eq!(got.payload, "lasting");
    assert!(matches!(got.properties[..], [0x02, 0, 0, 0, 100..200]), "{got:?}");
}

#[test]
fn one_delivery_has_the_identifier_of_each_subscription_that_matches() {
    let broker = Broker::start("");
    let mut subscriber = v5("s").connect(&broker);
    for (label, filter, qos) in [(1, "a/+", 0), (2, "a/#", 1), (3, "b", 2), (4, "a/+", 0)] {
        subscriber.ask_to_subscribe(&[0x0B, label], &[(filter, qos)]);
        subscriber.expect(0x90);
    }
    v5("p").connect(&broker).publish(&message("a/b", 2, ""));
    let got = subscriber.take();
    assert!(matches!(got.properties[..], [0x0B, 2, 0x0B, 4] | [0x0B, 4, 0x0B, 2]), "{got:?}");
    assert_eq!(got.qos(), 1);
    subscriber.assert_quiet();
}

#[test]
fn no_local_leaves_out_only_the_clients_own_messages() {
    const NO_LOCAL: u8 = 0x04;
    let broker = Broker::start("");
    let mut bridge = v5("bridge").connect(&broker);
    bridge.subscribe("a", NO_LOCAL | 1);
    assert_eq!(bridge.publish(&message("a", 1, "own")), 0x10);
    v5("p").connect(&broker).publish(&message("a", 0, "other"));
    assert_eq!(bridge.take().payload, "other");
    bridge.subscribe("+", 0);
    bridge.post(&message("a", 1, "by the other filter"));
    bridge.expect_ack(PUBACK, 7);
    assert_eq!(bridge.take().qos(), 0);
}

#[test]
fn topic_aliases_work_both_ways() {
    let broker = Broker::start("");
    let mut subscriber = Hello { properties: &[0x22, 0, 1], ..v5("s") }.connect(&broker);
    subscriber.subscribe("#", 0);
    let mut publisher = v5("p").connect(&broker);
    for topic in ["a", "", "b", ""] {
        publisher.publish(&message(topic, 0, "").with(&[0x23, 0, 64]));
    }
    for (topic, alias) in [("a", &[0x23, 0, 1][..]), ("", &[0x23, 0, 1]), ("b", &[]), ("b", &[])] {
        let got = subscriber.take();
        assert_eq!((&*got.topic, &*got.properties), (topic, alias));
    }
}

#[test]
fn the_receive_maximum_holds_until_an_exchange_is_complete() {
    let broker = Broker::start("");
    let mut subscriber = Hello { properties: &[0x21, 0, 1], ..v5("s") }.connect(&broker);
    subscriber.subscribe("a", 2);
    let mut publisher = v5("p").connect(&broker);
    for payload in ["first", "second", "third"] {
        publisher.publish(&message("a", 2, payload));
    }
    let first = subscriber.message();
    subscriber.ack(PUBREC, first.id);
    subscriber.expect_ack(PUBREL, first.id);
    subscriber.assert_quiet();
    subscriber.ack(PUBCOMP, first.id);
    // A PUBREC with an error code ends the exchange at once.
    let second = subscriber.message();
    subscriber.send(&packet(PUBREC, &[&second.id.to_be_bytes(), &[0x80]]));
    assert_eq!(subscriber.take().payload, "third");
}

#[test]
fn nothing_over_the_clients_maximum_packet_size_is_sent() {
    let broker = Broker::start("");
    let hello = Hello { properties: &[0x27, 0, 0, 0, 64, 0x22, 0, 9], ..v5("s") };
    let mut subscriber = hello.connect(&broker);
    subscriber.ask_to_subscribe(&[0x0B, 1], &[("a", 0)]);
    subscriber.expect(0x90);
    let mut publisher = v5("p").connect(&broker);
    for len in [57, 56] {
        publisher.publish(&message("a", 0, &"x".repeat(len)));
    }
    assert_eq!(subscriber.expect(0x30).len(), 62);
    subscriber.assert_quiet();
}

#[test]
fn a_suback_has_a_code_for_each_filter() {
    let broker = Broker::start("message.max_topic = 8");
    let filters = [("a", 2), ("far too long", 1), ("$share/g/b", 1), ("c", 0)];
    for (hello, refused) in [(v3("old"), 0x80), (kept("new"), 0x8F)] {
        let mut subscriber = hello.connect(&broker);
        subscriber.ask_to_subscribe(&[], &filters);
        assert!(subscriber.expect(0x90).ends_with(&[2, refused, 1, 0]));
    }
}
