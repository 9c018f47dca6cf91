//! The handshake, and wills.

use motemq::internals::engine::Limits;

use super::network::{A, B, Network};
use super::*;
use crate::packets::*;

#[test]
fn any_step_of_the_handshake_can_be_repeated_without_a_false_will() {
    for flags in [0, CLEAN] {
        let mut net = Network::new();
        for _ in 0..2 {
            assert_eq!(net.ask(A, &connect(flags | WILL, 60, "a")), [b"\x02\x06"]);
        }
        for _ in 0..2 {
            net.wait(15 * SECOND);
            assert_eq!(net.ask(A, b"\x0a\x07\x20up/will"), [b"\x02\x08"]);
        }
        for _ in 0..2 {
            assert_eq!(net.ask(A, b"\x06\x09lost"), [CONNACK]);
        }
        net.connect_with_will(A, flags, "a");
        net.wait(89 * SECOND);
        assert!(net.seen.is_empty());
        net.wait(2 * SECOND);
        assert_eq!(net.take(A), [DISCONNECT]);
        assert_eq!(net.seen, ["up/will lost"]);
    }
}

#[test]
fn a_goodbye_or_an_empty_topic_deletes_the_will() {
    let mut net = Network::new();
    net.connect_with_will(A, 0, "a");
    assert_eq!(net.ask(A, DISCONNECT), [DISCONNECT]);
    assert_eq!(net.ask(A, DISCONNECT), NOTHING);
    net.connect_with_will(B, 0, "b");
    assert_eq!(net.ask(B, b"\x02\x1a"), [b"\x03\x1b\0"]);
    assert_eq!(net.ask(A, &connect(WILL, 60, "c")), [b"\x02\x06"]);
    assert_eq!(net.ask(A, b"\x02\x07"), [CONNACK]);
    net.wait(HOUR);
    assert_eq!((net.seen.len(), net.status().clients), (0, 1));
}

#[test]
fn an_update_is_checked_and_stored() {
    let mut net = Network::with(Limits::default(), |it| it.mqttsn.publish = vec!["up/#".into()]);
    net.connect_with_will(A, 0, "a");
    assert_eq!(net.ask(A, b"\x09\x1a\x30up/new"), [b"\x03\x1b\0"]);
    assert_eq!(net.ask(A, b"\x06\x1cgone"), [b"\x03\x1d\0"]);
    assert_eq!(net.ask(A, b"\x08\x1a\x20other"), [b"\x03\x1b\x03"]);
    assert_eq!(net.ask(A, &packet(0x1c, &[&[0; 1201]])), [b"\x03\x1d\x03"]);
    assert_eq!(net.ask(B, &connect(WILL, 60, "b")), [b"\x02\x06"]);
    assert_eq!(net.ask(B, b"\x08\x07\x20other"), [b"\x02\x08"]);
    assert_eq!(net.ask(B, b"\x06\x09lost"), [b"\x03\x05\x03"]);
    // Nothing waits for a will, so its sync takes half a minute.
    net.wait(40 * SECOND);
    net.cut_power();
    net.wait(HOUR);
    assert_eq!(net.seen, ["up/new gone"]);
    assert_eq!(net.status().retained, 1);
}

#[test]
fn another_device_with_the_same_id_takes_over() {
    let mut net = Network::new();
    net.connect_with_will(A, 0, "a");
    net.connect(B, 0, "a");
    assert_eq!(net.take(A), [DISCONNECT]);
    assert_eq!(net.seen, ["up/will lost"]);
    assert_eq!(net.ask(B, &ping("")), [PINGRESP]);
}
