//! Encrypted links, against someone who records, repeats and changes their datagrams.

use std::collections::BTreeSet;

use motemq_client::sans_io::Account;
use motemq_wire::Qos::{AtLeastOnce, AtMostOnce};
use motemq_wire::datagram::{Data, Datagram, MAX_FRAME, TAG_LEN};

use crate::radio::{ACCOUNT, KEY, Packet, Radio, SECRET};
use crate::rig::{MINUTE, NOTHING, SECOND};

fn connected(account: Option<Account<'static>>) -> Radio {
    let mut radio = Radio::new(account);
    radio.wait(SECOND);
    assert_eq!(radio.seen.connects, 1);
    radio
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
        let mut radio = connected(account);
        radio.publish("pressed", AtLeastOnce).unwrap();
        radio.publish("loosely", AtMostOnce).unwrap();
        radio.command("open up");
        radio.wait(SECOND);
        assert_eq!(radio.seen.readings, ["pressed", "loosely"]);
        assert_eq!(radio.seen.commands, ["open up"]);
        for text in ["pressed", "loosely", "open up", "readings", "commands", "valve"] {
            assert_eq!(radio.has_leaked(text), is_plain, "{text}");
        }
        assert_eq!((radio.has_leaked(SECRET), radio.has_leaked(KEY)), (false, !is_plain));
    }
}

#[test]
fn encryption_adds_only_a_tag_and_the_largest_frames_still_fit() {
    let [plain, sealed] = [None, ACCOUNT].map(|account| {
        let mut radio = connected(account);
        radio.tape.clear();
        radio.publish(&"r".repeat(MAX_FRAME - 10), AtLeastOnce).unwrap();
        radio.wait(SECOND);
        radio.command(&"c".repeat(MAX_FRAME - 18));
        radio.wait(SECOND);
        assert_eq!((radio.seen.confirms, radio.seen.commands.len()), (1, 1));
        radio.tape.iter().map(|packet| packet.bytes.len()).collect::<Vec<_>>()
    });
    assert_eq!(sealed, plain.iter().map(|len| len + TAG_LEN).collect::<Vec<_>>());
}

#[test]
fn a_wrong_secret_and_an_unknown_key_get_the_same_denial() {
    let accounts =
        [Account::new(KEY, "wrong"), Account::new("who", SECRET), Account::new("who", "")];
    for account in accounts {
        let mut radio = Radio::new(Some(account));
        radio.publish("21.5", AtLeastOnce).unwrap();
        radio.settle();
        let denial = "the broker denied access: the access key or the secret is wrong; check both";
        assert_eq!(radio.seen.losses, [format!("{denial} (not-allowed)")]);
        radio.wait(10 * SECOND);
        assert!(radio.seen.losses.len() > 3, "a denial proves nothing, so it tries again");
        assert_eq!((radio.seen.connects, radio.seen.readings.len()), (0, 0));
    }
}

#[test]
fn guessing_runs_into_the_limit_on_failed_logins() {
    let mut radio = Radio::new(Some(Account::new("who", "guess")));
    radio.wait(5 * MINUTE);
    assert!(radio.seen.losses.iter().any(|loss| loss.contains("limit.failed_logins")));
}

#[test]
fn a_replayed_conversation_repeats_nothing_and_evicts_nobody() {
    let mut radio = connected(ACCOUNT);
    radio.publish("once", AtLeastOnce).unwrap();
    radio.publish("loose", AtMostOnce).unwrap();
    radio.command("once");
    radio.wait(SECOND);
    let tape = radio.tape.clone();
    for port in [radio.port, 9] {
        for packet in tape.iter().chain(tape.iter().rev()) {
            radio.deliver(Packet { port, ..packet.clone() });
        }
    }
    radio.command("still here");
    radio.wait(MINUTE);
    assert_eq!(radio.seen.readings, ["once", "loose"]);
    assert_eq!(radio.seen.commands, ["once", "still here"]);
    assert_eq!((radio.seen.connects, radio.seen.wills), (1, 0));

    // A broker that has forgotten the link has forgotten its replay window too.
    radio.restart_broker();
    radio.device = None;
    tape.into_iter().for_each(|packet| radio.deliver(packet));
    radio.settle();
    assert_eq!((radio.seen.readings.len(), radio.node.engine.status().clients), (2, 1));
}

#[test]
fn a_recorded_offer_is_denied_on_a_new_link() {
    let mut radio = connected(ACCOUNT);
    let [knock, _, offer] = radio.tape.first_chunk().unwrap().clone();
    radio.deliver(Packet { port: 9, ..knock });
    let Datagram::Invite { link, .. } = header(&radio.air.pop_front().unwrap()) else { panic!() };
    let bytes = [&offer.bytes[..2], &link, &offer.bytes[10..]].concat();
    radio.deliver(Packet { up: true, port: 9, bytes });
    assert!(matches!(header(&radio.air[0]), Datagram::Deny { .. }));
}

#[test]
fn a_handshake_alone_evicts_nobody_and_is_forgotten() {
    let mut radio = connected(ACCOUNT);
    let first = radio.device.take();
    (radio.port, _) = (2, radio.boot());
    radio.emit();
    while !matches!(header(&radio.air[0]), Datagram::Accept { .. }) {
        let packet = radio.air.pop_front().unwrap();
        radio.deliver(packet);
    }
    let offer = radio.tape.iter().rfind(|packet| packet.up).unwrap().clone();
    (radio.port, radio.device) = (1, first);
    radio.wait(MINUTE);
    assert_eq!(radio.seen.losses, NOTHING);
    radio.deliver(offer);
    assert!(matches!(header(&radio.air[0]), Datagram::Reset { .. }));
}

#[test]
fn reordered_datagrams_all_count_and_keep_qos_1_in_order() {
    let mut radio = connected(ACCOUNT);
    for (text, qos) in
        [("a", AtLeastOnce), ("1", AtMostOnce), ("b", AtLeastOnce), ("2", AtMostOnce)]
    {
        radio.publish(text, qos).unwrap();
        radio.emit();
    }
    radio.air.make_contiguous().reverse();
    radio.wait(SECOND);
    assert_eq!(radio.seen.readings, ["2", "1", "a", "b"]);
}

#[test]
fn a_damaged_datagram_has_no_effect_in_either_direction() {
    let mut radio = connected(ACCOUNT);
    radio.publish("21.5", AtLeastOnce).unwrap();
    radio.command("open");
    let genuine: Vec<_> = radio.air.drain(..).collect();
    assert_eq!(genuine.iter().filter(|packet| packet.up).count(), 1);
    for packet in genuine.iter().flat_map(damaged) {
        // One bit turns the type into a Reset, which anyone on the path can send.
        if !matches!(Datagram::decode(&packet.bytes), Ok((Datagram::Reset { .. }, _))) {
            radio.deliver(Packet { port: if packet.up { 9 } else { packet.port }, ..packet });
        }
    }
    assert!(radio.air.iter().all(|packet| matches!(header(packet), Datagram::Reset { .. })));
    assert_eq!((radio.seen.readings.len(), radio.seen.commands.len()), (0, 0));
    // Nor have they used up a packet number, or moved the link.
    radio.air.extend(genuine);
    radio.settle();
    assert_eq!((&*radio.seen.readings[0], &*radio.seen.commands[0]), ("21.5", "open"));
    assert_eq!((radio.seen.confirms, radio.seen.connects), (1, 1));
}

#[test]
fn a_damaged_or_lost_handshake_only_delays_the_link() {
    for turn in 0..4 {
        let mut radio = Radio::new(ACCOUNT);
        radio.publish("21.5", AtLeastOnce).unwrap();
        radio.emit();
        for _ in 0..turn {
            let packet = radio.air.pop_front().unwrap();
            radio.deliver(packet);
        }
        let lost = radio.air.pop_front().unwrap();
        damaged(&lost).step_by(7).for_each(|packet| radio.deliver(packet));
        assert!(!radio.tape.iter().any(|packet| matches!(header(packet), Datagram::Sealed(_))));
        radio.wait(10 * SECOND);
        assert_eq!(radio.seen.readings, ["21.5"], "turn {turn}");
    }
}

#[test]
fn plain_data_is_not_taken_on_an_encrypted_link() {
    let mut radio = connected(ACCOUNT);
    let Datagram::Sealed(last) = header(radio.tape.last().unwrap()) else { panic!() };
    let mut bytes = [0; 64];
    let len = Datagram::Data(Data { packet: 99, ack: 0, first: None, ..last }).encode(&mut bytes);
    let (brief, deliver) = (b"\x03\x05\0x", b"\x0a\x07\0\0\x01\x01\0\x01t\0x");
    for (up, frame) in [(true, &brief[..]), (false, deliver)] {
        radio.deliver(Packet { up, port: 1, bytes: [&bytes[..len.unwrap()], frame].concat() });
    }
    radio.publish("genuine", AtLeastOnce).unwrap();
    radio.wait(SECOND);
    assert_eq!(radio.seen.readings, ["genuine"]);
    assert_eq!(radio.seen.commands, NOTHING);
}

#[test]
fn a_link_follows_a_changed_port_within_three_times_its_bytes() {
    let mut radio = connected(ACCOUNT);
    (radio.port, radio.jammed[0]) = (2, true);
    radio.tape.clear();
    radio.publish("moved", AtLeastOnce).unwrap();
    radio.settle();
    radio.command(&"x".repeat(1000));
    radio.wait(2 * SECOND);
    let bytes = |up| radio.tape.iter().filter(|p| p.up == up).map(|p| p.bytes.len()).sum::<usize>();
    assert!(bytes(false) <= 3 * bytes(true) && bytes(false) < 1000);
    radio.jammed[0] = false;
    radio.wait(20 * SECOND);
    assert_eq!((radio.seen.confirms, radio.seen.commands.len(), radio.seen.connects), (1, 1, 1));
}

#[test]
fn a_resend_takes_a_new_nonce_and_a_restart_new_keys() {
    let mut radio = connected(ACCOUNT);
    radio.jammed[0] = true;
    radio.publish("21.5", AtLeastOnce).unwrap();
    radio.wait(5 * SECOND);
    radio.jammed[0] = false;
    radio.restart_broker();
    radio.wait(20 * SECOND);
    assert_eq!((radio.seen.connects, radio.seen.confirms), (2, 1));
    let mut used = BTreeSet::new();
    for packet in &radio.tape {
        let part = match header(packet) {
            Datagram::Sealed(data) => [data.link, data.packet.to_le_bytes()].concat(),
            Datagram::Offer { .. } | Datagram::Accept { .. } => packet.bytes[10..42].to_vec(),
            _ => continue,
        };
        assert!(used.insert((packet.up, part)), "{packet:?}");
    }
    assert!(used.len() > 20);
}
