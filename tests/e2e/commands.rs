//! `motemq pub`, `sub` and `bench`.

use std::net::{TcpListener, UdpSocket};
use std::time::{Duration, Instant};

use motemq_test_support::harness::*;
use serde_json::{Value, json};

#[cfg(all(feature = "history", feature = "mqtt"))]
use crate::admin::AdminApi;

fn feed(args: &[&str], input: &[u8]) -> Exited {
    Process::spawn_with_input(motemq(args), input).wait()
}

fn take(url: &str, count: &str, more: &[&str]) -> String {
    run(&[&["sub", url, "t", "--group", "g", "--count", count], more].concat()).success()
}

#[test]
fn pub_feeds_sub_on_each_transport() {
    let broker = Broker::start("");
    for url in ["tcp", "ws", "udp"].map(|transport| broker.url(transport)) {
        assert_eq!(take(&url, "0", &[]), "");
        run(&["pub", &url, "t", "argument"]).success();
        feed(&["pub", &url, "t"], b"all of\ninput").success();
        feed(&["pub", &url, "t", "--lines"], b"one\r\ntwo\nthree").success();
        // Messages that one `sub` does not print stay queued for the next.
        assert_eq!(take(&url, "3", &[]), "argument\nall of\ninput\none\n");
        assert_eq!(take(&url, "2", &[]), "two\nthree\n");
        run(&["pub", &url, "t", "fleeting", "--qos", "0"]).success();
        assert_eq!(take(&url, "1", &[]), "fleeting\n");
    }
}

#[test]
fn sub_nacks_and_prints_json() {
    let broker = Broker::start("retry.ladder = ['1ms']");
    let url = broker.url("tcp");
    take(&url, "0", &[]);
    feed(&["pub", &url, "t"], &[0xff]).success();
    let [first, second] = [&["--json", "--nack"][..], &["--json"]]
        .map(|flags| serde_json::from_str::<Value>(&take(&url, "1", flags)).unwrap());
    let id = first["id"].as_str().unwrap();
    let line = |n| json!({"topic": "t", "payload_base64": "/w==", "id": id, "attempt": n});
    assert_eq!([&first, &second], [&line(1), &line(2)]);
}

#[test]
fn pub_says_when_a_reading_was_taken() {
    let broker = Broker::start("");
    let url = broker.url("tcp");
    take(&url, "0", &[]);
    for time in ["2030-01-31T09:00:00.25+01:00", "1896076800.25", "1896076800250"] {
        run(&["pub", &url, "t", "21.5", "--taken-at", time]).success();
        let line: Value = serde_json::from_str(&take(&url, "1", &["--json"])).unwrap();
        assert_eq!(line["taken_at_ms"], 1_896_076_800_250_u64, "{time}");
    }
    let refused = run(&["pub", &url, "t", "21.5", "--taken-at", "noon"]);
    assert_ne!(refused.code, Some(0));
    assert_has(&refused.stderr, &["--taken-at", "2030-01-31T08:00:00Z"]);
}

#[test]
fn pub_schedules_expires_and_retains() {
    let broker = Broker::start("");
    let url = broker.url("tcp");
    take(&url, "0", &[]);
    for args in [
        ["far off", "--at", "2400-01-01T00:00:00+01:00"],
        ["stale", "--ttl", "1ms"],
        ["overdue", "--at", "2001-01-01T00:00:00Z"],
        ["delayed", "--delay", "300ms"],
    ] {
        run(&[&["pub", &url, "t"], &args[..]].concat()).success();
    }
    assert_eq!(take(&url, "2", &[]), "overdue\ndelayed\n");
    run(&["pub", &url, "value", "last", "--retain"]).success();
    assert_eq!(run(&["sub", &url, "value", "--count", "1"]).success(), "last\n");
}

#[test]
fn exit_codes() {
    let broker = Broker::start("queue.quota = '1KB'");
    let url = broker.url("tcp");
    take(&url, "0", &[]);
    run(&["pub", &url, "t", &"x".repeat(2000)]).failure(&["queue-full"]);
    let lines = format!("fits\n{}\n", "x".repeat(2000));
    feed(&["pub", &url, "t", "--lines"], lines.as_bytes()).failure(&["line 2", "queue-full"]);
    run(&["pub", &url, "a/#", "x"]).failure(&["topic"]);
    run(&["pub", &broker.url("udp"), "t", &"x".repeat(2000)]).failure(&["bytes"]);
    run(&["sub", &url, "a/#/b"]).failure(&["filter"]);
    run(&["pub", "gopher://127.0.0.1", "t", "x"]).failure(&["tcp://"]);
    assert_eq!(run(&["pub", &url, "t", "x", "--qos", "2"]).code, Some(2));
    assert_eq!(run(&["sub", &url, "quiet", "--timeout", "200ms"]).code, Some(1));
    for (count, code) in [(None, 0), (Some("--count=1"), 1)] {
        let mut sub = Process::spawn(motemq(&["sub", &url, "quiet"]).args(count));
        sub.wait_for_stderr("subscribed");
        sub.signal(Signal::INT);
        assert_eq!(sub.wait().code, Some(code));
    }
}

#[test]
fn pub_waits_for_room_and_no_line_overtakes_a_refused_one() {
    let broker = Broker::start("queue.quota = '20KB'");
    // A short line often fits where the long one before it did not.
    let line =
        |n: usize| format!("{n:0width$}\n", width = if n.is_multiple_of(7) { 900 } else { 4 });
    let lines = String::from_iter((0..400).map(line));
    for url in ["tcp", "udp"].map(|transport| broker.url(transport)) {
        take(&url, "0", &[]);
        let command = motemq(&["pub", &url, "t", "--lines"]);
        let mut publisher = Process::spawn_with_input(command, lines.as_bytes());
        publisher.wait_for_stderr("waiting at line");
        assert!(take(&broker.url("tcp"), "400", &[]) == lines);
        publisher.wait().success();
    }
}

#[test]
fn with_no_broker_they_give_up_and_say_why() {
    // A port that refuses connections, and sockets that never answer.
    let broker = Broker::start("");
    let mut urls = ["tcp", "ws", "udp"].map(|transport| broker.url(transport)).to_vec();
    broker.stop();
    let (tcp, udp) = (TcpListener::bind("127.0.0.1:0"), UdpSocket::bind("127.0.0.1:0"));
    let (tcp, udp) = (tcp.unwrap(), udp.unwrap());
    urls.extend(["tcp", "ws"].map(|scheme| format!("{scheme}://{}", tcp.local_addr().unwrap())));
    urls.push(format!("udp://{}", udp.local_addr().unwrap()));

    let mut running = Vec::new();
    for url in &urls {
        running.push((url, Process::spawn(motemq(&["pub", url, "t", "x"]))));
        running.push((url, Process::spawn(motemq(&["sub", url, "t"]))));
    }
    let start = Instant::now();
    for (url, mut process) in running {
        process.wait().failure(&["cannot connect", url]);
    }
    // The limit is 10 s, and the rest is for a busy machine.
    assert!(start.elapsed() < Duration::from_secs(18));
    let bench = run(&["bench", &urls[0]]);
    assert_eq!(bench.code, Some(1));
    assert_has(&bench.stderr, &["refused"]);
}

fn bench(url: &str, args: &str) -> Value {
    let mut command = motemq(&["bench", url, "--json", "--timeout", "60s"]);
    serde_json::from_str(&Process::spawn(command.args(args.split(' '))).wait().success()).unwrap()
}

#[test]
fn bench_accounts_for_every_message_in_each_scenario() {
    let broker = Broker::start("");
    for url in ["tcp", "ws", "udp"].map(|transport| broker.url(transport)) {
        for (scenario, received) in [
            ("one-to-one --durable", 300),
            ("fan-in --clients 3", 300),
            ("fan-out --clients 3", 900),
            ("one-to-one --topics 7", 300),
            ("site --clients 20", 900),
            ("round-trip --alias", 300),
            ("fill --name b", 0),
            ("drain --name b", 300),
        ] {
            let report = bench(&url, &format!("--qos 1 --count 300 --scenario {scenario}"));
            let counts = ["published", "received", "lost", "duplicated", "out_of_order"];
            assert_eq!(counts.map(|key| &report[key]), [300, received, 0, 0, 0], "{report}");
            let is_timed = scenario.starts_with("round") || scenario.starts_with("site");
            assert_eq!(report["round_trip_us"].is_object(), is_timed);
        }
        assert_eq!(bench(&url, "--scenario idle --clients 20 --duration 50ms")["clients"], 20);
    }
    assert_eq!(bench(&broker.url("tcp"), "--count 5000")["received"], 5000);
}

#[test]
#[cfg(all(feature = "history", feature = "mqtt"))]
fn each_device_of_the_benchs_site_sends_readings_to_its_own_topic() {
    let broker = Broker::start("admin.password = 'correct horse'");
    assert_eq!(
        bench(&broker.url("mqtt"), "--scenario site --clients 20 --count 60")["received"],
        180
    );
    assert_eq!(broker.get("status")["history"]["series"], 20);
}
