//! A misbehaving client must not affect the others.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::process::Command;

use motemq_test_support::harness::*;
use motemq_wire::options::Options;
use motemq_wire::{BrokerFrame, ClientFrame, Code, MAGIC, Qos};

/// Checks that a connection made earlier still works, and that the broker stops in good order.
fn assert_unharmed(mut bystander: Raw, broker: Broker) {
    let confirm = bystander.ask(publish(Some(1), "fine", b"fine"));
    assert!(matches!(confirm, BrokerFrame::Confirm { .. }), "{confirm:?}");
    drop(bystander);
    broker.stop();
}

fn start(settings: &str) -> (Raw, Broker) {
    let broker = Broker::start(settings);
    (Raw::hello(&broker, HELLO), broker)
}

#[test]
fn each_bad_frame_is_closed_with_its_code() {
    let (bystander, broker) = start("message.max_size = '1KiB'");
    let after_magic = |bytes: &[u8]| [&MAGIC, bytes].concat();
    let openings = [
        (vec![0xb7, b'x', b'y', b'z'], Code::UNSUPPORTED),
        (vec![0xb7, b'M', b'Q', 99], Code::UNSUPPORTED),
        (after_magic(&encode(ClientFrame::Ping)), Code::PROTOCOL),
        (after_magic(&[0xff, 0xff, 0xff, 0x7f]), Code::TOO_LARGE),
    ];
    for (bytes, code) in openings {
        let mut peer = Raw::connect(broker.setup.tcp);
        peer.write(&bytes);
        peer.assert_closed(code);
    }
    // This frame claims 256 MiB, and is refused from its header alone.
    let huge = [&[0xff, 0xff, 0xff, 0x7f, 4, 0, 0, 0, 1, b't', 0][..], &[0; 64]].concat();
    let frames = [
        (vec![0], Code::MALFORMED),
        (vec![0xff; 5], Code::MALFORMED),
        (vec![2, 4, 9], Code::MALFORMED),
        (vec![7, 4, 0, 0, 0, 1, 0xff, 0], Code::MALFORMED),
        (encode(ClientFrame::Hello(HELLO)), Code::PROTOCOL),
        (encode(ClientFrame::Brief { alias: 1, payload: b"" }), Code::PROTOCOL),
        (encode(publish(None, "a/#", b"")), Code::INVALID_NAME),
        (encode(publish(None, "a", &[0; 1025])), Code::TOO_LARGE),
        (huge, Code::TOO_LARGE),
    ];
    for (bytes, code) in frames {
        let mut peer = Raw::hello(&broker, HELLO);
        peer.write(&bytes);
        peer.assert_closed(code);
    }
    let mut truncated = Raw::hello(&broker, HELLO);
    truncated.write(&encode(publish(Some(1), "a", b"whole"))[..8]);
    truncated.socket.shutdown(Shutdown::Write).unwrap();
    truncated.assert_closed(Code::MALFORMED);
    assert_unharmed(bystander, broker);
}

#[test]
fn a_bad_request_is_refused_and_an_unknown_frame_skipped() {
    let broker = Broker::start("message.max_size = '1KiB'");
    let mut peer = Raw::hello(&broker, HELLO);
    let (long_topic, far_too_large) = ("t".repeat(1025), vec![0; 1 << 20]);
    let requests = [
        ("a", &far_too_large[..1025], Code::TOO_LARGE),
        ("a", &far_too_large, Code::TOO_LARGE),
        ("a/+", b"", Code::INVALID_NAME),
        (&long_topic, b"", Code::INVALID_NAME),
    ];
    for (sent, (topic, payload, expected)) in (1..).zip(requests) {
        match peer.ask(publish(Some(sent), topic, payload)) {
            BrokerFrame::Refuse { number, code, .. } => {
                assert_eq!((number, code), (sent, expected))
            }
            other => panic!("{other:?}"),
        }
    }
    peer.write(&[3, 0x7e, 1, 2]);
    assert_eq!(peer.ask(ClientFrame::Ping), BrokerFrame::Pong);
}

#[test]
fn noise_harms_nobody_and_the_log_stays_short() {
    let (bystander, broker) = start("");
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..300 {
        let mut peer = match round % 3 {
            0 => Raw::hello(&broker, HELLO),
            1 => Raw::connect(broker.setup.tcp),
            _ => Raw::connect(broker.setup.http),
        };
        let mut noise = vec![0; random.usize(1..200)];
        random.fill(&mut noise);
        peer.write(&noise);
        // The broker may have hung up already.
        let _ = peer.socket.shutdown(Shutdown::Write);
        let _ = peer.socket.read_to_end(&mut Vec::new());
    }
    let log = broker.log();
    assert_has(&log, &["closed 127.0.0.1:"]);
    assert!(log.lines().count() < 20, "{log}");
    assert_unharmed(bystander, broker);
}

#[test]
fn a_silent_connection_is_closed() {
    let (bystander, broker) = start("");
    let [silent, mut slow_http] = [broker.setup.tcp; 2].map(Raw::connect);
    let silent_http = Raw::connect(broker.setup.http);
    slow_http.write(b"GET / HT");
    silent.assert_closed(Code::TIMED_OUT);
    for mut peer in [slow_http, silent_http] {
        peer.socket.read_to_end(&mut Vec::new()).unwrap();
    }
    assert_unharmed(bystander, broker);
}

#[test]
fn a_client_that_never_reads_its_answers_is_closed() {
    let (bystander, mut broker) = start("");
    let mut not_reading = Raw::hello(&broker, HELLO);
    // A refusal is much longer than its request, so the socket's buffers fill soon.
    let cancels = (1..1000).flat_map(|number| encode(ClientFrame::Cancel { number, id: 1 }));
    let cancels: Vec<_> = cancels.collect();
    let _ = (0..2_000).try_for_each(|_| not_reading.socket.write_all(&cancels));
    broker.process.wait_for_stderr("not-reading");
    assert_unharmed(bystander, broker);
}

#[tokio::test]
async fn a_watcher_that_never_reads_slows_nobody() {
    let broker = Broker::start("watch.quota = '1MiB'");
    let mut not_reading = Raw::hello(&broker, HELLO);
    let (qos, options) = (Qos::AtMostOnce, Options::NONE);
    let subscribe = ClientFrame::Subscribe { number: 1, qos, filter: "t", group: None, options };
    assert_eq!(not_reading.ask(subscribe), BrokerFrame::Done { number: 1 });
    let client = broker.client().await;
    let mut watch = soon(client.subscribe("t")).await.unwrap();
    let payload = vec![7; 100_000];
    for _ in 0..300 {
        let id = soon(client.publish("t", &payload)).await.unwrap().id;
        assert_eq!(next(&mut watch).await.id(), id);
    }
    assert_has(&broker.log(), &["dropped from", "the queue is full"]);
    assert!(broker.log().lines().count() < 20);
}

const UPGRADE: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\n\
    Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n";

#[test]
fn foreign_pages_and_proxied_requests_need_permission() {
    let mut broker = Broker::start("access.origins = ['https://listed.example']");
    let upgrade = |address, header: &str| http(address, "/", &format!("{UPGRADE}{header}\r\n"));
    for address in [broker.setup.tcp, broker.setup.http] {
        for (header, status, advice) in [
            ("Origin: http://localhost:3000", 101, ""),
            ("Origin: https://listed.example", 101, ""),
            ("Origin: https://foreign.example", 403, "access.origins"),
            ("Origin: null", 403, "access.origins"),
            ("Origin: file://\r\nSec-WebSocket-Protocol: arduino", 101, ""),
            ("X-Forwarded-For: 192.0.2.1", 403, "access.anonymous"),
            ("Forwarded: for=192.0.2.1", 403, "access.anonymous"),
            ("Sec-WebSocket-Protocol: chat", 400, "motemq.json"),
        ] {
            let answer = upgrade(address, header);
            assert!(answer.0 == status && answer.1.contains(advice), "{header}: {answer:?}");
        }
    }
    broker.process.wait_for_stderr("foreign.example");

    let open = Broker::start("access.anonymous = 'everyone'");
    assert_has(&open.process.stdout(), &["ANYWHERE"]);
    assert_eq!(upgrade(open.setup.http, "X-Forwarded-For: 192.0.2.1").0, 101);
    assert_eq!(upgrade(open.setup.http, "Origin: https://foreign.example").0, 403);
}

#[test]
fn the_origin_that_a_refusal_names_can_be_listed() {
    let origins =
        ["null", "http://rebound.example:8602", "https://A.example/", "http://b.example/mqtt"];
    let upgrade = |broker: &Broker, origin| {
        http(broker.setup.tcp, "/", &format!("{UPGRADE}Origin: {origin}\r\n"))
    };
    let broker = Broker::start("");
    let named = origins.map(|origin| {
        let (status, reason) = upgrade(&broker, origin);
        assert_eq!(status, 403);
        reason.split('"').nth(1).unwrap().to_owned()
    });
    let settings = format!("access.origins = {:?}", [&named[..], &["file://".into()]].concat());
    let broker = broker.stop().configure(&settings).start();
    assert_eq!(origins.map(|origin| upgrade(&broker, origin).0), [101; 4]);
}

#[test]
fn a_refused_websocket_version_is_told_the_right_one() {
    let broker = Broker::start("");
    let mut raw = Raw::connect(broker.setup.tcp);
    let headers = UPGRADE.replace("13", "8");
    raw.write(format!("GET / HTTP/1.1\r\n{headers}Connection: close\r\n\r\n").as_bytes());
    let mut reply = String::new();
    raw.socket.read_to_string(&mut reply).unwrap();
    assert_has(&reply, &["HTTP/1.1 400", "\r\nsec-websocket-version: 13\r\n"]);
}

#[test]
fn out_of_descriptors_it_rejects_new_connections_and_still_saves() {
    let setup = Setup::new("");
    let serve = setup.command();
    let mut limited = Command::new("/bin/sh");
    limited.args(["-c", "ulimit -n 64 && exec \"$@\"", "sh"]).env_clear();
    limited.arg(serve.get_program()).args(serve.get_args()).current_dir(setup.path(""));
    let mut broker = setup.start_with(limited);
    let mut bystander = Raw::hello(&broker, HELLO);

    let crowd: Vec<_> = (0..100).map(|_| Raw::connect(broker.setup.tcp)).collect();
    assert_eq!((&crowd[99].socket).read(&mut [0]).unwrap(), 0);
    broker.process.wait_for_stderr("ulimit -n");
    assert_eq!(bystander.ask(ClientFrame::Save { number: 9 }), BrokerFrame::Done { number: 9 });
    assert!(broker.log().lines().count() < 20);

    drop(crowd);
    let url = broker.url("tcp");
    wait_until("room for a newcomer", || run(&["pub", &url, "t", "hi"]).code == Some(0));
    assert_unharmed(bystander, broker);
}
