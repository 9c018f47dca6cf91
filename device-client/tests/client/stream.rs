//! The core over a stream.

use motemq_client::sans_io::{Config, Core, Error, Event, Loss, Publication, StreamLink, Ticket};
use motemq_client::wire::options::Options;
use motemq_client::wire::topic::NameError;
use motemq_client::wire::{BrokerFrame, PUBLISH_WINDOW};
use motemq_client::{Code, Qos};

use crate::peer::{OnStream, WELCOME, confirm, core, deliver, encode};

const READING: Publication = Publication::new("t", b"21.5");

fn ticket(client: &mut OnStream, tag: u64) -> Ticket {
    match client.receive(&[deliver(tag, 0, "t", "x")])[..] {
        [Event::Message(_, ticket)] => ticket,
        ref other => panic!("{other:?}"),
    }
}

#[test]
fn a_reconnect_resends_aliases_subscribes_and_unanswered_requests() {
    let mut client = OnStream::connected(core(512));
    let alias = client.core.alias("long/topic").unwrap();
    client.core.subscribe("a/#", Some("g"), Qos::AtLeastOnce).unwrap();
    client.core.publish(&READING).unwrap();
    client.core.publish(&Publication::aliased(alias, b"1")).unwrap();
    client.core.publish(&READING.qos(Qos::AtMostOnce)).unwrap();
    client.core.cancel(9).unwrap();
    client.core.save().unwrap();
    client.core.delete_group("b", "old").unwrap();
    assert_eq!(client.sent().len(), 8);
    client.receive(&[BrokerFrame::Done { number: 5 }, confirm(2), BrokerFrame::Done { number: 1 }]);
    let ticket = ticket(&mut client, 1);
    client.core.ack(ticket).unwrap();
    client.core.publish(&Publication::aliased(alias, b"2").qos(Qos::AtMostOnce)).unwrap();

    client.reconnect();
    let expected = [
        "hello",
        "alias @0 long/topic",
        "subscribe 1 a/#",
        "publish 3-1 @0",
        "cancel 4 9",
        "delete 6 old",
        "brief @0",
    ];
    assert_eq!(client.sent(), expected);
}

#[test]
fn a_confirm_is_reported_once_and_behind_follows_the_oldest() {
    let mut client = OnStream::connected(core(512));
    (0..3).for_each(|_| assert!(client.core.publish(&READING).is_ok()));
    assert_eq!(client.sent(), ["publish 1-0 t", "publish 2-1 t", "publish 3-2 t"]);
    let events = client.receive(&[confirm(2), confirm(2), confirm(77)]);
    assert_eq!(events, [Event::Confirmed { number: 2, id: 102, matched: true }]);
    client.receive(&[confirm(1)]);
    client.core.publish(&READING).unwrap();
    assert_eq!(client.sent(), ["publish 4-1 t"]);
    client.receive(&[confirm(4), confirm(3)]);
    assert!(client.core.is_flushed());
}

#[test]
fn one_unconfirmed_publish_holds_the_window() {
    let mut client = OnStream::connected(core(256));
    for number in 1..=u64::from(PUBLISH_WINDOW) {
        assert_eq!(client.core.publish(&READING), Ok(Some(number)));
        client.sent();
        client.receive(&[confirm(number.max(2))]);
    }
    assert_eq!(client.core.publish(&READING), Err(Error::WindowFull));
    client.receive(&[confirm(1)]);
    assert!(client.core.publish(&READING).is_ok());
}

#[test]
fn an_undone_or_refused_subscribe_is_not_repeated() {
    let mut client = OnStream::connected(core(512));
    for (filter, group) in [("a", None), ("a", Some("g")), ("b", Some("g"))] {
        client.core.subscribe(filter, group, Qos::AtLeastOnce).unwrap();
    }
    client.core.unsubscribe("a", None).unwrap();
    client.core.subscribe("a", None, Qos::AtMostOnce).unwrap();
    client.sent();
    client.receive(&[1, 2, 3, 5, 4].map(|number| BrokerFrame::Done { number }));
    client.receive(&[BrokerFrame::Refuse { number: 3, code: Code::GROUP_DELETED, reason: "" }]);
    client.reconnect();
    assert_eq!(client.sent(), ["hello", "subscribe 2 a", "subscribe 5 a"]);
}

#[test]
fn a_ticket_is_invalid_after_a_reconnect() {
    let mut client = OnStream::connected(core(256));
    let old = ticket(&mut client, 1);
    client.reconnect();
    client.receive(&[WELCOME]);
    let (new, qos0) = (ticket(&mut client, 1), ticket(&mut client, 0));
    client.core.ack(old).unwrap();
    client.core.ack(qos0).unwrap();
    client.core.nack(new).unwrap();
    assert_eq!(client.sent(), ["hello", "nack 1"]);
}

#[test]
fn a_full_outbox_still_takes_a_window_of_acks() {
    let mut client = OnStream::connected(core(256));
    while client.core.publish(&READING).is_ok() {}
    assert_eq!(client.core.publish(&READING), Err(Error::Full));
    for round in 0..50 {
        client.sent();
        for tag in 0..4 {
            let ticket = ticket(&mut client, u64::MAX - 4 * round - tag);
            assert_eq!(client.core.ack(ticket), Ok(()));
        }
    }
}

#[test]
fn the_size_that_an_error_asks_for_is_exactly_enough() {
    let Err(Error::BufferTooSmall { needed }) = Core::new([0; 8], &Config::new(7, 256)) else {
        panic!("8 bytes hold no hello");
    };
    assert!(Core::new(vec![0; needed - 1], &Config::new(7, 256)).is_err());
    let (mut core, large) = (core(needed), Publication::new("t", &[0; 300]));
    let Err(Error::BufferTooSmall { needed }) = core.publish(&large) else { panic!("it fits") };
    core.replace_buffer(vec![0; needed - 1]).unwrap();
    assert_eq!(core.publish(&large), Err(Error::BufferTooSmall { needed }));
    core.replace_buffer(vec![0; needed]).unwrap();
    assert_eq!(core.publish(&large), Ok(Some(1)));
}

#[test]
fn what_would_close_the_connection_is_refused_locally() {
    let mut client = OnStream::connected(core(4096));
    let mut publish = |p: Publication| client.core.publish(&p.qos(Qos::AtMostOnce)).unwrap_err();
    assert_eq!(publish(Publication::new("a/#", b"")), Error::Name(NameError::WildcardInTopic));
    assert_eq!(
        publish(Publication::new(&"t".repeat(1025), b"")),
        Error::NameTooLong { limit: 1024 }
    );
    assert_eq!(publish(READING.options(Options(&[1, 9]))), Error::BadOptions);
    let (size, limit) = ((1 << 20) + 1, 1 << 20);
    assert_eq!(
        publish(Publication::new("t", &vec![0; size])),
        Error::MessageTooLarge { size, limit }
    );
    assert_eq!(client.core.alias(""), Err(Error::Name(NameError::Empty)));
    assert!(client.sent().is_empty());
}

#[test]
fn a_changed_window_is_restated_after_a_reconnect() {
    let mut client = OnStream::connected(core(256));
    client.core.set_window(0);
    client.core.set_window(0);
    assert_eq!(client.sent(), ["window 0"]);
    client.reconnect();
    assert_eq!(client.sent(), ["hello", "window 0"]);
}

#[test]
fn a_quiet_connection_is_pinged_and_then_given_up() {
    let mut client = OnStream::connected(core(256));
    assert_eq!((client.wait_for_deadline(), client.now), (None, 30_000));
    assert_eq!(client.sent(), ["ping"]);
    client.receive(&[BrokerFrame::Pong]);
    assert_eq!((client.wait_for_deadline(), client.now), (None, 60_000));
    assert_eq!(client.sent(), ["ping"]);
    assert_eq!(client.wait_for_deadline(), Some(Event::Lost(Loss::TimedOut)));
    assert_eq!(client.now, 75_000);
}

#[test]
fn sending_only_qos_0_does_not_hide_a_dead_link() {
    let mut client = OnStream::connected(core(256));
    let lost_at = (1..100).find(|second| {
        client.now = 1000 * second;
        client.core.publish(&READING.qos(Qos::AtMostOnce)).unwrap();
        let event = client.link.handle_timeout(&mut client.core, client.now);
        client.sent();
        event.is_some()
    });
    assert_eq!(lost_at, Some(45));
}

#[test]
fn a_slow_transfer_in_either_direction_is_not_a_dead_link() {
    let mut client = OnStream::connected(core(512));
    client.core.publish(&Publication::new("t", &[0; 200])).unwrap();
    let OnStream { core, link, .. } = &mut client;
    for now in (1..200).map(|second| 1000 * second) {
        assert_eq!(link.handle_timeout(core, now), None);
        link.poll_transmit(core);
        link.handle_sent(core, now, 1);
    }
    let download = encode(&[deliver(1, 0, "t", &"x".repeat(200))]);
    for len in 1..download.len() {
        let now = 1000 * (200 + len as u64);
        assert_eq!(link.handle_input(core, now, &mut &download[..len]), None);
        assert_eq!(link.handle_timeout(core, now), None);
    }
}

#[test]
fn an_oversized_frame_ends_the_connection_at_its_prefix() {
    let mut core = core(256);
    let mut link = StreamLink::open(&mut core, 0);
    let event = link.handle_input(&mut core, 0, &mut &[0x80, 0x02][..]);
    assert_eq!(event, Some(Event::Lost(Loss::Malformed)));
}

#[test]
fn goodbye_comes_last_and_ends_requests() {
    let mut client = OnStream::connected(core(256));
    client.core.publish(&READING.qos(Qos::AtMostOnce)).unwrap();
    client.core.goodbye().unwrap();
    assert_eq!(client.core.publish(&READING), Err(Error::Closed));
    assert!(!client.core.is_finished());
    assert_eq!(client.sent(), ["qos0 t", "goodbye"]);
    assert!(client.core.is_finished());
}

#[test]
fn the_core_is_small() {
    type Borrowing = Core<&'static mut [u8]>;
    assert!(size_of::<Borrowing>() + size_of::<motemq_client::sans_io::DatagramLink>() <= 512);
}
