//! Alerts, their webhooks, and summaries.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use motemq_client::Subscription;
use motemq_test_support::harness::*;
use serde_json::{Value, json};

use super::{AdminApi, start};

const WARM: &str = "[[alert]]\nname = 'warm'\nfilter = 'freezer/+'\nfield = 't'\nabove = -15";

async fn next_json(subscription: &mut Subscription) -> (String, Value) {
    let message = next(subscription).await;
    (message.topic().into(), serde_json::from_slice(message.payload()).unwrap_or_default())
}

/// Answers one request with `status`, and returns its head and its body.
fn answer(server: &TcpListener, status: &str) -> (String, Value) {
    server.set_nonblocking(true).unwrap();
    let mut socket = None;
    wait_until("the webhook", || (socket = server.accept().ok(), socket.is_some()).1);
    let (mut reader, mut head) = (BufReader::new(socket.unwrap().0), String::new());
    reader.get_ref().set_read_timeout(Some(TIMEOUT)).unwrap();
    while reader.read_line(&mut head).unwrap() > "\r\n".len() {}
    let length = head.lines().find_map(|line| line.strip_prefix("Content-Length: ")).unwrap();
    let mut body = vec![0; length.parse().unwrap()];
    reader.read_exact(&mut body).unwrap();
    write!(reader.get_mut(), "HTTP/1.1 {status}\r\nContent-Length: 0\r\n\r\n").unwrap();
    (head, serde_json::from_slice(&body).unwrap())
}

#[tokio::test]
async fn a_state_is_retained_and_outlasts_a_kill() {
    let broker = start(WARM);
    let client = broker.client().await;
    let mut states = soon(client.subscribe("motemq/alerts/#")).await.unwrap();
    publish_all(&client, "freezer/1", &[r#"{"t":-9.5}"#]).await;
    let (topic, state) = next_json(&mut states).await;
    assert_eq!(topic, "motemq/alerts/warm/freezer/1");
    assert_eq!((&state["state"], &state["value"]), (&json!("firing"), &json!(-9.5)));
    broker.call("POST snapshot", "").ok();

    let broker = broker.end(Signal::KILL).start();
    assert_eq!(broker.get("alerts")["items"][0]["firing"], 1);
    let client = broker.client().await;
    let mut states = soon(client.subscribe("motemq/alerts/#")).await.unwrap();
    assert_eq!(next_json(&mut states).await.1, state);
    publish_all(&client, "freezer/1", &[r#"{"t":-9}"#, r#"{"t":-20}"#]).await;
    let state = next_json(&mut states).await.1;
    assert_eq!((&state["state"], &state["previous"]), (&json!("ok"), &json!("firing")));
}

#[tokio::test]
async fn the_api_adds_and_removes_alerts() {
    let broker = start(WARM);
    let put =
        |name: &str, rule: Value| broker.call(&format!("PUT alerts/{name}"), rule.to_string());
    put("quiet", json!({"filter": "pump", "silent_for": "soon"})).fails(400, "silent_for");
    put("quiet", json!({"filter": "pump"})).fails(400, "alert");
    assert_eq!(put("warm", json!({"filter": "t", "below": 1})).status, 403);
    put("quiet", json!({"filter": "pump", "silent_for": "100ms"})).ok();

    let broker = broker.end(Signal::KILL).start();
    let client = broker.client().await;
    let mut states = soon(client.subscribe("motemq/alerts/quiet/#")).await.unwrap();
    assert_eq!(next_json(&mut states).await.1["state"], "firing");
    broker.call("DELETE alerts/quiet", "").ok();
    assert_eq!(next_json(&mut states).await.1, Value::Null);
    assert_eq!(broker.call("DELETE alerts/quiet", "").status, 404);
    assert_eq!(broker.stop().start().get("alerts")["items"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_webhook_is_tried_until_it_succeeds_even_across_a_restart() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://me:pass@{}/hook?token=s3cret", server.local_addr().unwrap());
    let broker = start(&format!("retry.ladder = ['100ms']\n{WARM}\nwebhook = '{url}'"));
    publish_all(&broker.client().await, "freezer/1", &[r#"{"t":-20}"#, r#"{"t":0}"#]).await;
    let (head, state) = answer(&server, "503 Busy");
    assert_has(&head, &["POST /hook?token=s3cret HTTP/1.1", "Basic bWU6cGFzcw=="]);
    assert_eq!(state["state"], "firing");
    assert_eq!(answer(&server, "500 Oops").1, state);
    let (log, listed) = (broker.log(), broker.get("alerts").to_string());
    assert!(log.contains("answered 503") && !(log + &listed).contains("s3cret"));

    let setup = broker.stop();
    while server.accept().is_ok() {}
    let broker = setup.start();
    assert_eq!(answer(&server, "204 No Content").1, state);
    let queue = broker.queue_route("$webhook");
    wait_until("the ack", || broker.get(&queue)["bytes"] == 0);
}

#[tokio::test]
async fn a_stop_publishes_the_unfinished_summary() {
    let broker = start("[[summary]]\nfilter = 's/#'\nperiod = '300days'\nprefix = 'slow'");
    let client = broker.client().await;
    create_group(&client, "slow/#", "uplink").await;
    publish_all(&client, "s/1", &["1", "2", "6"]).await;
    let broker = broker.stop().start();
    let client = broker.client().await;
    let mut summaries = soon(client.subscribe("slow/#").group("uplink")).await.unwrap();
    let (topic, summary) = next_json(&mut summaries).await;
    assert_eq!(topic, "slow/s/1");
    assert_eq!(summary["fields"], json!({"value": {"min": 1, "mean": 3, "max": 6, "count": 3}}));
}

#[test]
fn a_mistake_in_a_rule_names_its_cure() {
    for (settings, cure) in [
        (format!("{WARM}\nsilent_for = '1m'"), "use two alerts"),
        (format!("{WARM}\n{WARM}"), "give each its own"),
        (format!("{WARM}\nwebhook = 'example.com/x'"), "like https://example.com/path"),
        (format!("{WARM}\nabvoe = 1"), "abvoe"),
        ("[[summary]]\nfilter = '#'".into(), "period = \"15m\""),
    ] {
        Process::spawn(Setup::new(&settings).command()).wait().failure(&[cure]);
    }
}
