//! The settings that let a device overstep its rights, or give a login that means nothing.

use motemq_test_support::harness::{Broker, assert_has, wait_until};

use crate::peer::*;

const ACCOUNTS: &str = r#"
[account.lamp]
secret = "lamp-secret"
publish = ["lamp/#"]
subscribe = ["lamp/#"]
[account.hub]
secret = "hub-secret"
"#;

fn lamp(hello: Hello<'_>) -> Hello<'_> {
    Hello { login: Some(("lamp", "lamp-secret")), ..hello }
}

fn hub(broker: &Broker) -> Peer {
    Hello { login: Some(("hub", "hub-secret")), ..v3("hub") }.connect(broker)
}

fn connack_code(broker: &Broker, hello: Hello<'_>) -> u8 {
    let mut peer = Peer::open(broker, false);
    peer.send(&hello.bytes());
    peer.expect(0x20)[1]
}

#[test]
fn by_default_what_is_forbidden_is_refused() {
    let broker = Broker::start(ACCOUNTS);
    assert_eq!(connack_code(&broker, lamp(Hello { will: Some((&[], "")), ..v3("d") })), 5);
    let mut device = lamp(v3("d")).connect(&broker);
    assert_eq!(device.subscribe("#", 0), 0x80);
    device.post(&message("door", 1, "open"));
    device.assert_closed(0);
}

#[test]
fn a_forbidden_publish_or_will_can_be_dropped() {
    let broker = Broker::start(&format!("access.forbidden = 'drop'\n{ACCOUNTS}"));
    let mut hub = hub(&broker);
    hub.subscribe("#", 0);
    for (hello, code) in [(v3("d"), 0), (v5("d"), 0x87)] {
        let mut device = lamp(Hello { will: Some((&[], "gone")), ..hello }).connect(&broker);
        for topic in ["door", "$SYS/door"] {
            device.publish(&message(topic, 0, "open"));
            assert_eq!(device.publish(&message(topic, 1, "open").flagged(RETAIN)), code);
            assert_eq!(device.publish(&message(topic, 2, "open")), code);
        }
        device.publish(&message("lamp/state", 1, "on"));
        assert_eq!(hub.message().topic, "lamp/state");
        device.drop_connection();
    }
    wait_until("the wills to be dropped", || broker.log().matches("from the wills").count() == 2);
    hub.subscribe("door", 0);
    hub.assert_quiet();
    assert_has(&broker.log(), &[r#"from client "d" (account "lamp" may not publish to "door""#]);
}

#[test]
fn a_wide_filter_can_get_what_it_may_read() {
    let broker = Broker::start(&format!("access.forbidden = 'drop'\n{ACCOUNTS}"));
    let publish_both = |broker: &Broker, payload| {
        let mut hub = hub(broker);
        for topic in ["door", "lamp/set"] {
            hub.publish(&message(topic, 1, payload).flagged(RETAIN));
        }
    };
    let assert_gets = |device: &mut Peer, payload: &str| {
        let got = device.take();
        assert_eq!((&*got.topic, &*got.payload), ("lamp/set", payload));
        device.assert_quiet();
    };
    publish_both(&broker, "retained");
    let mut device = lamp(v3("watch")).connect(&broker);
    assert_eq!(device.subscribe("$SYS/#", 0), 0);
    assert_eq!(device.subscribe("#", 1), 1);
    assert_gets(&mut device, "retained");
    // A group shares its messages, so it cannot be filtered for one member.
    assert_eq!(device.subscribe("$share/g/#", 1), 0x80);
    publish_both(&broker, "live");
    assert_gets(&mut device, "live");

    let mut device = lamp(kept("session")).connect(&broker);
    assert_eq!(device.subscribe("#", 0x21), 1);
    device.leave(&[]);
    let broker = broker.stop().start();
    publish_both(&broker, "queued");
    assert_gets(&mut lamp(kept("session")).connect(&broker), "queued");
}

#[test]
fn an_unknown_user_can_count_as_anonymous() {
    let code = |broker: &Broker, user| {
        connack_code(broker, Hello { login: Some((user, "DVES_PASS")), ..v3("d") })
    };
    let with = |settings: &str| Broker::start(&format!("[access]\n{settings}\n{ACCOUNTS}"));
    assert_eq!(code(&with("anonymous = 'local'"), "DVES_USER"), 5);
    assert_eq!(code(&with("unknown_users = 'anonymous'"), "DVES_USER"), 5);

    let broker =
        with("anonymous = 'local'\nunknown_users = 'anonymous'\n[anonymous]\npublish = ['tele/#']");
    assert_eq!(code(&broker, "lamp"), 5);
    let mut device = Hello { login: Some(("DVES_USER", "DVES_PASS")), ..v5("d") }.connect(&broker);
    assert!(device.publish(&message("tele/a", 1, "")) < 0x80);
    assert_eq!(device.publish(&message("lamp/a", 1, "")), 0x87);
}
