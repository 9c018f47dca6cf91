//! The core over datagrams.

use motemq_client::sans_io::{DatagramLink, Error, Event, Loss, Publication};
use motemq_client::wire::BrokerFrame;
use motemq_client::wire::datagram::{Data, Datagram, MAX_FRAME, Token};
use motemq_client::{Code, Qos};

use crate::peer::{LIMITS, OnDatagrams, SEED, WELCOME, core, datagram, deliver, describe};

const LINK: Token = *b"the link";
const READING: Publication = Publication::new("t", b"21.5");

/// Each datagram that is due: the position of its first frame if ordered, and its frames.
fn sent(client: &mut OnDatagrams) -> Vec<String> {
    let summary = |bytes: Vec<u8>| match Datagram::decode(&bytes).unwrap() {
        (Datagram::Data(Data { first, .. }), frames) => {
            let first = first.map_or("-".into(), |first| first.to_string());
            format!("{first}: {}", describe(frames).join(", "))
        }
        (Datagram::Knock { .. }, _) => "knock".into(),
        (other, _) => format!("{other:?}"),
    };
    client.datagrams().into_iter().map(summary).collect()
}

fn invite(client: &mut OnDatagrams) {
    let knock = client.datagrams().pop().unwrap();
    let (Datagram::Knock { nonce }, _) = Datagram::decode(&knock).unwrap() else { panic!() };
    client.receive(datagram(Datagram::Invite { nonce, link: LINK }, &[]));
}

fn data(packet: u64, ack: u64, first: Option<u64>, frames: &[BrokerFrame]) -> Vec<u8> {
    datagram(Datagram::Data(Data { link: LINK, packet, ack, gap: false, first }), frames)
}

fn connected() -> OnDatagrams {
    let mut client = OnDatagrams::new(core(4096));
    invite(&mut client);
    assert_eq!(sent(&mut client), ["0: hello"]);
    assert_eq!(client.receive(data(1, 1, Some(0), &[WELCOME])), [Event::Connected(LIMITS)]);
    client
}

#[test]
fn connection_attempts_back_off_and_ignore_an_invite_with_another_nonce() {
    let mut client = OnDatagrams::new(core(256));
    let mut waits = Vec::new();
    for _ in 0..20 {
        assert_eq!(sent(&mut client), ["knock"]);
        client.receive(datagram(Datagram::Invite { nonce: [0; 8], link: LINK }, &[]));
        let before = client.now;
        client.wait_for_deadline();
        waits.push(client.now - before);
    }
    assert!(waits[0] <= 100 && waits[12..].iter().all(|wait| (2500..=5000).contains(wait)));
}

#[test]
fn qos_0_frames_wait_for_the_hello_and_their_alias_and_go_once() {
    let mut client = OnDatagrams::new(core(256));
    client.core.publish(&READING.qos(Qos::AtMostOnce)).unwrap();
    let alias = client.core.alias("a").unwrap();
    client.core.publish(&Publication::aliased(alias, b"").qos(Qos::AtMostOnce)).unwrap();
    client.core.publish(&READING).unwrap();
    invite(&mut client);
    assert_eq!(sent(&mut client), ["0: hello"]);
    client.receive(data(1, 1, Some(0), &[WELCOME]));
    assert_eq!(sent(&mut client), ["-: qos0 t", "1: alias @0 a"]);
    client.receive(data(2, 2, None, &[]));
    assert_eq!(sent(&mut client), ["-: brief @0", "2: publish 1-0 t"]);
    client.core.publish(&READING.qos(Qos::AtMostOnce)).unwrap();
    client.core.publish(&READING).unwrap();
    assert_eq!(sent(&mut client), ["-: qos0 t", "3: publish 2-1 t"]);
    client.wait_for_deadline();
    assert_eq!(sent(&mut client), ["2: publish 1-0 t, publish 2-1 t"]);
}

#[test]
fn a_reset_reconnects_and_loses_nothing() {
    let mut client = connected();
    client.core.publish(&READING).unwrap();
    sent(&mut client);
    client.receive(data(2, 2, None, &[]));
    assert_eq!(client.receive(datagram(Datagram::Reset { link: [0; 8] }, &[])), []);
    let events = client.receive(datagram(Datagram::Reset { link: LINK }, &[]));
    assert_eq!(events, [Event::Lost(Loss::Reset)]);
    client.wait_for_deadline();
    invite(&mut client);
    assert_eq!(sent(&mut client), ["0: hello, publish 1-0 t"]);
}

#[test]
fn a_challenge_gets_its_response() {
    let mut client = connected();
    client.receive(datagram(Datagram::Challenge { link: LINK, token: [5; 8] }, &[]));
    assert_eq!(
        client.datagrams(),
        [datagram(Datagram::Response { link: LINK, token: [5; 8] }, &[])]
    );
}

#[test]
fn a_copied_or_resent_delivery_is_reported_once() {
    let mut client = connected();
    let message = [deliver(1, 0, "t", "x")];
    let counts = [2, 2, 3].map(|packet| client.receive(data(packet, 1, Some(1), &message)).len());
    assert_eq!(counts, [1, 0, 0]);
}

#[test]
fn a_close_is_acknowledged_and_a_final_one_stops_reconnecting() {
    for (code, reconnects) in [(Code::SHUTTING_DOWN, true), (Code::TAKEN_OVER, false)] {
        let mut client = connected();
        let events =
            client.receive(data(2, 1, Some(1), &[BrokerFrame::Close { code, reason: "" }]));
        assert_eq!(events, [Event::Lost(Loss::Closed { code, reason: "" })]);
        assert_eq!(sent(&mut client), ["-: "]);
        assert_eq!(client.link.deadline(&client.core).is_some(), reconnects);
    }
}

#[test]
fn an_ack_or_a_reset_finishes_a_goodbye() {
    for answer in [data(2, 2, None, &[]), datagram(Datagram::Reset { link: LINK }, &[])] {
        let mut client = connected();
        client.core.goodbye().unwrap();
        assert_eq!(sent(&mut client), ["1: goodbye"]);
        assert!(!client.core.is_finished());
        assert_eq!(client.receive(answer), []);
        assert!(client.core.is_finished());
        assert_eq!(client.link.deadline(&client.core), None);
    }
}

#[test]
fn a_frame_must_fit_a_datagram() {
    let payload = [0; MAX_FRAME];
    let fitting = Publication::new("t", &payload[11..]);
    let too_large = Publication::new("t", &payload[10..]);
    let error = Error::FrameTooLarge { size: MAX_FRAME + 1, limit: MAX_FRAME };

    let mut client = connected();
    assert_eq!(client.core.publish(&too_large), Err(error));
    client.core.publish(&fitting).unwrap();
    assert_eq!(sent(&mut client), ["1: publish 1-0 t"]);

    let mut early = core(4096);
    early.publish(&too_large).unwrap();
    assert_eq!(DatagramLink::open(&mut early, 0, SEED).unwrap_err(), error);
}
