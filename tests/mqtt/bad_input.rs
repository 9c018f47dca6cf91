//! Each broken rule gets its reason code and a close, and costs nobody else anything.

use motemq_test_support::harness::{Broker, assert_has, wait_until};

use crate::peer::*;

const MALFORMED: u8 = 0x81;
const PROTOCOL: u8 = 0x82;

/// What is sent after the CONNECT, the code that it gets in MQTT 5, and part of the reason.
const VIOLATIONS: &[(&[u8], u8, &str)] = &[
    (b"\x00\x00", MALFORMED, "section 2.1.2"),
    (b"\x30\xFF\xFF\xFF\xFF\x01", MALFORMED, "section 1.5.5"),
    (b"\xC0\x80\x00", MALFORMED, "MQTT-1.5.5-1"),
    (b"\xC1\x00", MALFORMED, "MQTT-2.1.3-1"),
    (b"\xC0\x01\x00", MALFORMED, "bytes follow"),
    (b"\x10\x00", PROTOCOL, "MQTT-3.1.0-2"),
    (b"\x20\x02\0\0", PROTOCOL, "only a broker"),
    (b"\xF0\x00", PROTOCOL, "AUTH"),
    (b"\x30\x02\0\x05", MALFORMED, "middle of a field"),
    (b"\x36\x06\0\x01a\0\x01\0", MALFORMED, "MQTT-3.3.1-4"),
    (b"\x38\x04\0\x01a\0", MALFORMED, "MQTT-3.3.1-2"),
    (b"\x32\x06\0\x01a\0\0\0", PROTOCOL, "MQTT-2.2.1-3"),
    (b"\x40\x02\0\0", PROTOCOL, "MQTT-2.2.1-3"),
    (b"\x32\x06\0\x01#\0\x01\0", PROTOCOL, "MQTT-3.3.2-2"),
    (b"\x30\x03\0\0\0", PROTOCOL, "MQTT-4.7.3-1"),
    (b"\x30\x04\0\x01\xFF\0", MALFORMED, "MQTT-1.5.4-1"),
    (b"\x30\x04\0\x01\0\0", MALFORMED, "MQTT-1.5.4-2"),
    (b"\x30\x07\0\x01a\x03\x23\0\0", 0x94, "MQTT-3.3.2-8"),
    (b"\x30\x07\0\x01a\x03\x23\0\x41", 0x94, "MQTT-3.3.2-9"),
    (b"\x30\x06\0\0\x03\x23\0\x01", PROTOCOL, "is not set"),
    (b"\x30\x06\0\x01a\x02\x0B\x01", PROTOCOL, "MQTT-3.3.4-6"),
    (b"\x30\x08\0\x01a\x04\x01\0\x01\0", PROTOCOL, "comes twice"),
    (b"\x30\x08\0\x01a\x04\x08\0\x01+", PROTOCOL, "MQTT-3.3.2-14"),
    (b"\x30\x06\0\x01a\x02\x24\0", MALFORMED, "section 2.2.2.2"),
    (b"\x30\x07\0\x01a\x02\x01\x01\xFF", 0x99, "not UTF-8"),
    (b"\x30\x07\0\x04$SYS\0", 0x87, "only the broker"),
    (b"\x80\x07\0\x01\0\0\x01a\0", MALFORMED, "MQTT-2.1.3-1"),
    (b"\x82\x03\0\x01\0", MALFORMED, "at least one"),
    (b"\x82\x07\0\x01\0\0\x01a\x03", MALFORMED, "QoS"),
    (b"\x82\x07\0\x01\0\0\x01a\x40", MALFORMED, "Reserved"),
    (b"\x82\x08\0\x01\0\0\x02a#\0", PROTOCOL, "section 4.7"),
    (b"\x82\x09\0\x01\x02\x0B\0\0\x01a\0", PROTOCOL, "above 0"),
    (b"\x82\x0E\0\x01\0\0\x08$share/g\0", PROTOCOL, "MQTT-4.8.2-1"),
    (b"\x82\x10\0\x01\0\0\x0A$share/g/a\x04", PROTOCOL, "MQTT-3.8.3-4"),
    (b"\x82\xFF\xFF\x7F", 0x95, "only a PUBLISH"),
    (b"\xE0\x07\0\x05\x11\0\0\0\x01", PROTOCOL, "needs one in CONNECT"),
];

#[test]
fn a_violation_is_named_and_closes_only_its_sender() {
    let broker = Broker::start("");
    let mut bystander = v5("bystander").connect(&broker);
    bystander.subscribe("#", 0);
    for &(bytes, code, rule) in VIOLATIONS {
        let mut peer = v5("bad").connect(&broker);
        peer.send(bytes);
        let body = peer.expect(0xE0);
        let reason = String::from_utf8_lossy(&body);
        assert_eq!(body[0], code, "{bytes:?}: {reason}");
        assert_has(&reason, &[rule]);
        assert_eq!(peer.receive(), None);
    }
    bystander.assert_quiet();
    assert_has(&broker.log(), &["MQTT-1.5.5-1", "MQTT-2.1.3-1"]);
}

#[test]
fn what_only_mqtt_5_allows_closes_an_older_client() {
    let broker = Broker::start("");
    for bytes in [&b"\x82\x06\0\x01\0\x01a\x04"[..], b"\xE0\x01\0", b"\xF0\0", b"\x6A\x02\0\x01"] {
        let mut peer = v3("bad").connect(&broker);
        peer.send(bytes);
        peer.assert_closed(0);
    }
}

#[test]
fn a_bad_connect_is_refused_in_its_own_version() {
    let broker = Broker::start("");
    let with = |properties| Hello { properties, ..v5("d") }.bytes();
    for (bytes, code) in [
        (Hello { level: 6, ..v3("d") }.bytes(), Some(1)),
        (Hello { resume: true, ..v3("") }.bytes(), Some(2)),
        (Hello { level: 3, ..v3("") }.bytes(), Some(2)),
        (packet(0x10, &[&text("hj"), b"\x04\x02\0\0\0\0"]), None),
        (packet(0x10, &[&text("MQTT"), b"\x04\x03\0\0\0\0"]), None),
        (packet(0x10, &[&text("MQTT"), b"\x05\x03\0\0\0\0\0"]), Some(MALFORMED)),
        (v5(&"x".repeat(256)).bytes(), Some(0x85)),
        (with(b"\x15\0\x05SCRAM"), Some(0x8C)),
        (with(&[0x21, 0, 0]), Some(PROTOCOL)),
        (with(&[0x17, 2]), Some(PROTOCOL)),
        (with(&[0x23, 0, 1]), Some(MALFORMED)),
        (with(&[0x27, 0, 0, 0, 8]), Some(0x83)),
        (Hello { will: Some((&[0x23, 0, 1], "")), ..v5("d") }.bytes(), Some(MALFORMED)),
        (b"\x10\xFF\xFF\x7F".into(), None),
    ] {
        let mut peer = Peer::open(&broker, false);
        peer.send(&bytes);
        assert_eq!(code.map(|_| peer.expect(0x20)[1]), code, "{bytes:?}");
        assert_eq!(peer.receive(), None, "{bytes:?}");
    }
}

#[test]
fn a_packet_over_the_limit_is_refused_from_its_first_bytes() {
    let broker = Broker::start("message.max_size = 1000");
    let mut peer = v5("d").connect(&broker);
    assert_eq!(peer.publish(&message("a", 1, &"x".repeat(1001))), 0x97);
    peer.post(&message("a", 1, &"x".repeat(3000)));
    peer.assert_closed(0x95);
    let mut peer = v5("d").connect(&broker);
    peer.send(&[&b"\x30\xFF\xFF\xFF\x7F"[..], &[0; 64]].concat());
    peer.assert_closed(0x95);
    wait_until("the log line", || broker.log().contains("raise message.max_size"));
}

#[test]
fn too_many_unreleased_publishes_are_over_the_receive_maximum() {
    let broker = Broker::start("");
    let mut peer = v5("d").connect(&broker);
    let all = (1..=1025).flat_map(|id| peer.encode(&Message { id, ..message("a", 2, "") }));
    peer.send(&all.collect::<Vec<_>>());
    for id in 1..=1024 {
        peer.expect_ack(PUBREC, id);
    }
    peer.assert_closed(0x93);
}
