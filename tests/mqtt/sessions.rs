//! Sessions, takeover, wills and the keep-alive.

use motemq_test_support::harness::{Broker, wait_until};

use crate::peer::*;

const DELAYED: &[u8] = &[0x18, 0, 0, 0x0E, 0x10];

fn will_watcher(broker: &Broker) -> Peer {
    let mut watcher = v5("watcher").connect(broker);
    watcher.subscribe("will", 0);
    watcher
}

#[test]
fn a_session_collects_messages_until_a_clean_start() {
    let broker = Broker::start("");
    let mut publisher = v5("p").connect(&broker);
    for hello in [Hello { resume: true, ..v3("old") }, kept("new")] {
        let mut device = hello.connect(&broker);
        assert!(!device.session_present());
        device.subscribe("a", 2);
        device.leave(&[]);
        for qos in 0..=2 {
            publisher.publish(&message("a", qos, ""));
        }
        let mut device = hello.connect(&broker);
        assert!(device.session_present());
        assert_eq!([(); 3].map(|()| device.message().flags), [0, 1 << 1, 2 << 1]);
        device.leave(&[]);

        let mut device = Hello { resume: false, ..hello }.connect(&broker);
        assert!(!device.session_present());
        assert_eq!(publisher.publish(&message("a", 1, "")), 0x10);
        device.assert_quiet();
    }
}

#[test]
fn unfinished_deliveries_are_resent_in_order_with_their_ids() {
    let broker = Broker::start("retry.max_attempts = 1");
    let (mut publisher, mut device) = (v5("p").connect(&broker), kept("d").connect(&broker));
    device.subscribe("two", 2);
    device.subscribe("one", 1);
    for (topic, qos) in [("two", 2), ("two", 1), ("one", 2), ("two", 2)] {
        publisher.publish(&message(topic, qos, ""));
    }
    let [released, unacked @ ..] = [(); 4].map(|()| device.message());
    device.ack(PUBREC, released.id);
    device.expect_ack(PUBREL, released.id);
    device.drop_connection();

    let mut device = kept("d").connect(&broker);
    let mut packets = [(); 4].map(|()| device.receive().unwrap()).to_vec();
    let release = packets.iter().position(|(first, _)| *first == PUBREL).unwrap();
    assert_eq!(packets.remove(release).1, released.id.to_be_bytes());
    for ((first, body), sent) in packets.into_iter().zip(unacked) {
        assert_eq!(packet(first, &[&body]), device.encode(&sent.flagged(DUP)));
    }
}

#[test]
fn a_session_expires_as_connect_and_disconnect_say() {
    let broker = Broker::start("");
    let passing = Hello { resume: true, ..v5("d") };
    passing.connect(&broker).leave(&[]);
    assert!(!kept("d").connect(&broker).session_present());
    // This resumes the session, and makes it end with the connection.
    let first = passing.connect(&broker);
    assert!(first.session_present());
    assert!(!passing.connect(&broker).session_present());
    first.assert_closed(0x8E);

    let mut device = kept("d").connect(&broker);
    device.subscribe("a", 1);
    device.leave(&[0, 5, 0x11, 0, 0, 0, 1]);
    let mut publisher = v5("p").connect(&broker);
    wait_until("the session to end", || publisher.publish(&message("a", 1, "")) == 0x10);
}

#[test]
fn a_will_is_published_unless_the_client_disconnects_normally() {
    let broker = Broker::start("");
    let mut watcher = will_watcher(&broker);
    let hello = |says| Hello { will: Some((&[], says)), ..v5("d") };
    hello("normal").connect(&broker).leave(&[]);
    hello("asked for").connect(&broker).leave(&[0x04]);
    assert_eq!(watcher.take().payload, "asked for");
    Hello { level: 4, ..hello("vanished") }.connect(&broker).drop_connection();
    assert_eq!(watcher.take().payload, "vanished");
    let first = hello("taken over").connect(&broker);
    let second = Hello { keep_alive: 1, ..hello("silent") }.connect(&broker);
    first.assert_closed(0x8E);
    second.assert_closed(0x8D);
    assert_eq!([watcher.take().payload, watcher.take().payload], ["taken over", "silent"]);
}

#[test]
fn a_delayed_will_waits_for_the_client_but_not_beyond_its_session() {
    let broker = Broker::start("");
    let mut watcher = will_watcher(&broker);
    let hello = |says| Hello { will: Some((DELAYED, says)), ..kept("d") };
    hello("came back").connect(&broker).drop_connection();
    hello("started afresh").connect(&broker).drop_connection();
    watcher.assert_quiet();
    let brief = Hello { resume: false, properties: &[0x11, 0, 0, 0, 1], ..hello("expired") };
    brief.connect(&broker).drop_connection();
    assert_eq!([watcher.take().payload, watcher.take().payload], ["started afresh", "expired"]);

    let properties = [&[0x18, 0, 0, 0, 1, 0x02, 0, 0, 1, 0, 0x03], &text("x/y")[..]].concat();
    Hello { will: Some((&properties, "late")), ..kept("d") }.connect(&broker).drop_connection();
    let will = watcher.take();
    assert_eq!((&*will.payload, &will.properties[..]), ("late", &properties[5..]));
}

#[test]
fn the_connack_assigns_a_name_and_a_keep_alive() {
    let broker = Broker::start("mqtt.max_keep_alive = \"60s\"");
    let has = |peer: &Peer, part: &[u8]| peer.welcome.windows(part.len()).position(|w| w == part);
    for (keep_alive, imposed) in [(0, true), (60, false), (61, true)] {
        let peer = Hello { keep_alive, ..v5("d") }.connect(&broker);
        assert_eq!(has(&peer, &[0x13, 0, 60]).is_some(), imposed);
    }
    let nameless = kept("").connect(&broker);
    let start = has(&nameless, b"\x12\0\x16motemq").unwrap() + 3;
    let name = str::from_utf8(&nameless.welcome[start..][..0x16]).unwrap();
    assert!(kept(name).connect(&broker).session_present());
}

#[test]
fn any_user_name_and_password_get_in() {
    let broker = Broker::start("");
    let (head, secret) = (text("MQTT"), text("hunter2"));
    for rest in [&b"\x04\xC2\0\0\0\0\0\x01u"[..], b"\x05\x42\0\0\0\0\0"] {
        let mut peer = Peer::open(&broker, false);
        peer.send(&packet(0x10, &[&head, rest, &secret]));
        assert_eq!(peer.expect(0x20)[1], 0);
    }
    assert!(!broker.log().contains("hunter2"));
}

#[test]
fn a_stopping_broker_says_so() {
    let broker = Broker::start("");
    let device = v5("d").connect(&broker);
    broker.stop();
    device.assert_closed(0x8B);
}

#[test]
fn qos_0_can_be_kept_out_of_offline_sessions() {
    let rule = |value| format!("[[queue.rule]]\nsession = 'b'\noffline_qos0 = '{value}'");
    for (settings, keeps) in [
        (rule("skip"), [true, false, true]),
        (format!("session.offline_qos0 = 'skip'\n{}", rule("keep")), [false, true, false]),
    ] {
        let broker = Broker::start(&settings);
        let sessions = [("a", "cmd"), ("b", "cmd"), ("c", "$share/g/cmd")];
        let mut hub = v3("hub").connect(&broker);
        for (name, filter) in sessions {
            let mut device = kept(name).connect(&broker);
            device.subscribe(filter, 1);
            device.leave(&[]);
        }
        hub.publish(&message("cmd", 0, "stale"));
        hub.publish(&message("cmd", 1, "kept"));
        let mut devices = sessions.map(|(name, _)| kept(name).connect(&broker));
        hub.publish(&message("cmd", 0, "live"));
        for (device, keeps) in devices.iter_mut().zip(keeps) {
            for payload in &["stale", "kept", "live"][usize::from(!keeps)..] {
                assert_eq!(device.take().payload, *payload, "{settings}");
            }
        }
    }
}
