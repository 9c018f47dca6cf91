//! Messages between MQTT and the native protocol.

use motemq_test_support::harness::{Broker, HELLO, Raw};
use motemq_wire::options::{self, Options, PutOption};
use motemq_wire::{BrokerFrame, ClientFrame, Publish, Qos, Receipt, TopicRef};

use crate::peer::*;

#[test]
fn properties_become_options() {
    let broker = Broker::start("");
    let mut native = Raw::hello(&broker, HELLO);
    let (qos, options) = (Qos::AtLeastOnce, Options::NONE);
    native.ask(ClientFrame::Subscribe { number: 1, qos, filter: "a", group: None, options });
    let properties = b"\x03\0\x03x/y\x26\0\x01k\0\x01v\x08\0\x01r\x09\0\x01\xFF\x01\x01";
    v5("p").connect(&broker).publish(&message("a", 2, "hi").with(properties));
    let BrokerFrame::Deliver(got) = native.receive() else { panic!("no delivery") };
    assert_eq!(got.options.0, b"\x20\x03x/y\x21\x03\x01kv\x22\x01r\x23\x01\xFF\x24\x01\x01");
    assert_eq!((got.topic, got.payload, got.tag), ("a", &b"hi"[..], 1));
}

#[test]
fn the_time_of_a_reading_crosses_in_both_directions() {
    let broker = Broker::start("");
    let property = |value: &str| {
        [b"\x26\0\x08taken_at\0", &[value.len() as u8][..], value.as_bytes()].concat()
    };
    let mut native = Raw::hello(&broker, HELLO);
    let (qos, options) = (Qos::AtMostOnce, Options::NONE);
    native.ask(ClientFrame::Subscribe { number: 1, qos, filter: "a", group: None, options });
    let (mut publisher, mut subscriber) = (v5("p").connect(&broker), v5("s").connect(&broker));
    subscriber.subscribe("#", 0);
    let time = 1_896_076_800_250;
    for (text, expected) in [
        ("2030-01-31T09:00:00.25+01:00", Some(time)),
        ("1896076800.25", Some(time)),
        ("noon", None),
    ] {
        publisher.publish(&message("a", 1, "hi").with(&property(text)));
        let BrokerFrame::Deliver(got) = native.receive() else { panic!("no delivery") };
        assert_eq!(got.options.taken_at(), expected);
        assert_eq!(subscriber.take().properties, property(text));
    }

    let mut list = Vec::new();
    list.put_taken_at(time);
    native.ask(ClientFrame::Publish(Publish {
        receipt: Some(Receipt { number: 2, behind: 0 }),
        retain: false,
        topic: TopicRef::Name("b"),
        options: Options(&list),
        payload: b"hi",
    }));
    assert_eq!(subscriber.take().properties, property("1896076800250"));
}

#[test]
fn whatever_a_native_client_sends_arrives_as_valid_mqtt() {
    let broker = Broker::start("");
    let mut subscriber = v5("s").connect(&broker);
    subscriber.subscribe("#", 2);
    let mut list = Vec::new();
    for value in [&b"\xFF"[..], b"\0", &[b'x'; 70_000], b"x/y", b"again"] {
        list.put_option(options::CONTENT_TYPE, value);
    }
    list.put_option(options::HEADER, b"\x7Fcut short");
    list.put_header("nul", "\0");
    list.put_header("k", "v");
    list.put_option(options::RESPONSE_TOPIC, b"a/#");
    list.put_option(options::CORRELATION, &[0; 70_000]);
    for format in [&[][..], &[2], &[1]] {
        list.put_option(options::PAYLOAD_FORMAT, format);
    }
    list.put_option(200, b"unknown");
    let publish = Publish {
        receipt: Some(Receipt { number: 1, behind: 0 }),
        retain: false,
        topic: TopicRef::Name("line\nbreak \u{FFFF} é"),
        options: Options(&list),
        payload: b"\xFF",
    };
    let mut native = Raw::hello(&broker, HELLO);
    assert!(matches!(native.ask(ClientFrame::Publish(publish)), BrokerFrame::Confirm { .. }));
    let got = subscriber.take();
    assert_eq!((&*got.topic, got.qos()), ("line?break ??? é", 1));
    assert_eq!(got.properties, b"\x03\0\x03x/y\x26\0\x01k\0\x01v");
}
