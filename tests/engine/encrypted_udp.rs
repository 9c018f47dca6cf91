//! Encrypted UDP, against an attacker who records, replays and alters datagrams.

use std::collections::BTreeSet;

use motemq_client::sans_io::Account;
use motemq_test_support::udp_network::{ACCOUNT, KEY, Packet, SECRET, UdpNetwork};
use motemq_wire::Qos::{AtLeastOnce, AtMostOnce};
use motemq_wire::datagram::{Data, Datagram, MAX_FRAME, TAG_LEN};

use crate::test_broker::{MINUTE, NOTHING, SECOND};

fn connected(account: Option<Account<'static>>) -> UdpNetwork {
    let mut net = UdpNetwork::new(account);
    net.wait(SECOND);
    assert_eq!(net.seen.connects, 1);
    net
}

fn header(packet: &Packet) -> Datagram {
    Datagram::decode(&packet.bytes).unwrap().0
}

/// Every way to cut a datagram short, to lengthen it by a byte, and to flip one of its bits.
fn damaged(packet: &Packet) -> impl Iterator<Item = Packet> {
    let whole = &packet.bytes;
    let cut = (0..whole.len()).map(|len| whole[..len].to_vec());
    let flipped = (0..8 * whole.len()).map(|bit| {
        let mut bytes = whole.clone();
        bytes[bit / 8] ^= 1 << (bit % 8);
        bytes
    });
    let all = cut.chain(flipped).chain([[whole, &[0][..]].concat()]);
    all.map(|bytes| Packet { bytes, ..*packet })
}

#[test]
fn nothing_but_the_key_crosses_in_clear() {
    for (account, is_plain) in [(ACCOUNT, false), (None, true)] {
        let mut net = connected(account);
        net.publish("pressed", AtLeastOnce).unwrap();
        net.publish("loosely", AtMostOnce).unwrap();
        net.command("open up");
        net.wait(SECOND);
        assert_eq!(net.seen.readings, ["pressed", "loosely"]);
        assert_eq!(net.seen.commands, ["open up"]);
        for text in ["pressed", "loosely", "open up", "readings", "commands", "valve"] {
            assert_eq!(net.has_leaked(text), is_plain, "{text}");
        }
        assert_eq!((net.has_leaked(SECRET), net.has_leaked(KEY)), (false, !is_plain));
    }
}

#[test]
fn encryption_adds_only_a_tag_and_the_largest_frames_still_fit() {
    let [plain, sealed] = [None, ACCOUNT].map(|account| {
        let mut net = connected(account);
        net.capture.clear();
        net.publish(&"r".repeat(MAX_FRAME - 10), AtLeastOnce).unwrap();
        net.wait(SECOND);
        net.command(&"c".repeat(MAX_FRAME - 18));
        net.wait(SECOND);
        assert_eq!((net.seen.confirms, net.seen.commands.len()), (1, 1));
        net.capture.iter().map(|packet| packet.bytes.len()).collect::<Vec<_>>()
    });
    assert_eq!(sealed, plain.iter().map(|len| len + TAG_LEN).collect::<Vec<_>>());
}

#[test]
fn a_wrong_secret_and_an_unknown_key_get_the_same_denial() {
    let accounts =
        [Account::new(KEY, "wrong"), Account::new("who", SECRET), Account::new("who", "")];
    for account in accounts {
        let mut net = UdpNetwork::new(Some(account));
        net.publish("21.5", AtLeastOnce).unwrap();
        net.settle();
        let denial = "the broker denied access: the access key or the secret is wrong; check both";
        assert_eq!(net.seen.losses, [format!("{denial} (not-allowed)")]);
        net.wait(10 * SECOND);
        assert!(net.seen.losses.len() > 3, "a denial proves nothing, so it tries again");
        assert_eq!((net.seen.connects, net.seen.readings.len()), (0, 0));
    }
}

#[test]
fn guessing_runs_into_the_limit_on_failed_logins() {
    let mut net = UdpNetwork::new(Some(Account::new("who", "guess")));
    net.wait(5 * MINUTE);
    assert!(net.seen.losses.iter().any(|loss| loss.contains("limit.failed_logins")));
}

#[test]
fn a_replayed_conversation_repeats_nothing_and_evicts_nobody() {
    let mut net = connected(ACCOUNT);
    net.publish("once", AtLeastOnce).unwrap();
    net.publish("loose", AtMostOnce).unwrap();
    net.command("once");
    net.wait(SECOND);
    let capture = net.capture.clone();
    for port in [net.port, 9] {
        for packet in capture.iter().chain(capture.iter().rev()) {
            net.deliver(Packet { port, ..packet.clone() });
        }
    }
    net.command("still here");
    net.wait(MINUTE);
    assert_eq!(net.seen.readings, ["once", "loose"]);
    assert_eq!(net.seen.commands, ["once", "still here"]);
    assert_eq!((net.seen.connects, net.seen.wills), (1, 0));

    // A broker that has forgotten the connection has forgotten its replay window too.
    net.restart_broker();
    net.device = None;
    capture.into_iter().for_each(|packet| net.deliver(packet));
    net.settle();
    assert_eq!((net.seen.readings.len(), net.node.engine.inspect().status().clients), (2, 1));
}

#[test]
fn a_recorded_offer_is_denied_on_a_new_link() {
    let mut net = connected(ACCOUNT);
    let [knock, _, offer] = net.capture.first_chunk().unwrap().clone();
    net.deliver(Packet { port: 9, ..knock });
    let Datagram::Invite { link, .. } = header(&net.in_transit.pop_front().unwrap()) else {
        panic!()
    };
    let bytes = [&offer.bytes[..2], &link, &offer.bytes[10..]].concat();
    net.deliver(Packet { up: true, port: 9, bytes });
    assert!(matches!(header(&net.in_transit[0]), Datagram::Deny { .. }));
}

#[test]
fn a_handshake_alone_evicts_nobody_and_is_forgotten() {
    let mut net = connected(ACCOUNT);
    let first = net.device.take();
    (net.port, _) = (2, net.boot());
    net.emit();
    while !matches!(header(&net.in_transit[0]), Datagram::Accept { .. }) {
        let packet = net.in_transit.pop_front().unwrap();
        net.deliver(packet);
    }
    let offer = net.capture.iter().rfind(|packet| packet.up).unwrap().clone();
    (net.port, net.device) = (1, first);
    net.wait(MINUTE);
    assert_eq!(net.seen.losses, NOTHING);
    net.deliver(offer);
    assert!(matches!(header(&net.in_transit[0]), Datagram::Reset { .. }));
}

#[test]
fn reordered_datagrams_all_count_and_keep_qos_1_in_order() {
    let mut net = connected(ACCOUNT);
    for (text, qos) in
        [("a", AtLeastOnce), ("1", AtMostOnce), ("b", AtLeastOnce), ("2", AtMostOnce)]
    {
        net.publish(text, qos).unwrap();
        net.emit();
    }
    net.in_transit.make_contiguous().reverse();
    net.wait(SECOND);
    assert_eq!(net.seen.readings, ["2", "1", "a", "b"]);
}

#[test]
fn a_damaged_datagram_has_no_effect_in_either_direction() {
    let mut net = connected(ACCOUNT);
    net.publish("21.5", AtLeastOnce).unwrap();
    net.command("open");
    let genuine: Vec<_> = net.in_transit.drain(..).collect();
    assert_eq!(genuine.iter().filter(|packet| packet.up).count(), 1);
    for packet in genuine.iter().flat_map(damaged) {
        // One bit turns the type into a Reset, which anyone on the path can send.
        if !matches!(Datagram::decode(&packet.bytes), Ok((Datagram::Reset { .. }, _))) {
            net.deliver(Packet { port: if packet.up { 9 } else { packet.port }, ..packet });
        }
    }
    assert!(net.in_transit.iter().all(|packet| matches!(header(packet), Datagram::Reset { .. })));
    assert_eq!((net.seen.readings.len(), net.seen.commands.len()), (0, 0));
    // The damaged datagrams have not used up a packet number, or changed the client's address.
    net.in_transit.extend(genuine);
    net.settle();
    assert_eq!((&*net.seen.readings[0], &*net.seen.commands[0]), ("21.5", "open"));
    assert_eq!((net.seen.confirms, net.seen.connects), (1, 1));
}

#[test]
fn a_damaged_or_lost_handshake_only_delays_the_link() {
    for turn in 0..4 {
        let mut net = UdpNetwork::new(ACCOUNT);
        net.publish("21.5", AtLeastOnce).unwrap();
        net.emit();
        for _ in 0..turn {
            let packet = net.in_transit.pop_front().unwrap();
            net.deliver(packet);
        }
        let lost = net.in_transit.pop_front().unwrap();
        damaged(&lost).step_by(7).for_each(|packet| net.deliver(packet));
        assert!(!net.capture.iter().any(|packet| matches!(header(packet), Datagram::Sealed(_))));
        net.wait(10 * SECOND);
        assert_eq!(net.seen.readings, ["21.5"], "turn {turn}");
    }
}

#[test]
fn plain_data_is_not_taken_on_an_encrypted_link() {
    let mut net = connected(ACCOUNT);
    let Datagram::Sealed(last) = header(net.capture.last().unwrap()) else { panic!() };
    let mut bytes = [0; 64];
    let len = Datagram::Data(Data { packet: 99, ack: 0, first: None, ..last }).encode(&mut bytes);
    let (brief, deliver) = (b"\x03\x05\0x", b"\x0a\x07\0\0\x01\x01\0\x01t\0x");
    for (up, frame) in [(true, &brief[..]), (false, deliver)] {
        net.deliver(Packet { up, port: 1, bytes: [&bytes[..len.unwrap()], frame].concat() });
    }
    net.publish("genuine", AtLeastOnce).unwrap();
    net.wait(SECOND);
    assert_eq!(net.seen.readings, ["genuine"]);
    assert_eq!(net.seen.commands, NOTHING);
}

#[test]
fn a_link_follows_a_changed_port_within_three_times_its_bytes() {
    let mut net = connected(ACCOUNT);
    (net.port, net.blocked[0]) = (2, true);
    net.capture.clear();
    net.publish("moved", AtLeastOnce).unwrap();
    net.settle();
    net.command(&"x".repeat(1000));
    net.wait(2 * SECOND);
    let bytes =
        |up| net.capture.iter().filter(|p| p.up == up).map(|p| p.bytes.len()).sum::<usize>();
    assert!(bytes(false) <= 3 * bytes(true) && bytes(false) < 1000);
    net.blocked[0] = false;
    net.wait(20 * SECOND);
    assert_eq!((net.seen.confirms, net.seen.commands.len(), net.seen.connects), (1, 1, 1));
}

#[test]
fn a_resend_takes_a_new_nonce_and_a_restart_new_keys() {
    let mut net = connected(ACCOUNT);
    net.blocked[0] = true;
    net.publish("21.5", AtLeastOnce).unwrap();
    net.wait(5 * SECOND);
    net.blocked[0] = false;
    net.restart_broker();
    net.wait(20 * SECOND);
    assert_eq!((net.seen.connects, net.seen.confirms), (2, 1));
    let mut used = BTreeSet::new();
    for packet in &net.capture {
        let part = match header(packet) {
            Datagram::Sealed(data) => [data.link, data.packet.to_le_bytes()].concat(),
            Datagram::Offer { .. } | Datagram::Accept { .. } => packet.bytes[10..42].to_vec(),
            _ => continue,
        };
        assert!(used.insert((packet.up, part)), "{packet:?}");
    }
    assert!(used.len() > 20);
}
