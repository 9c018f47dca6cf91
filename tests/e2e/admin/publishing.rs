//! Publishing over HTTP.

use std::process::Command;

use motemq_test_support::harness::{Process, Signal, create_group, drain, next, soon};
use serde_json::json;

use super::request::{admin, basic};
use super::{AdminApi, ODD, column, encode, start};

#[tokio::test]
async fn a_confirmed_publish_is_safe() {
    let broker = start("");
    create_group(&broker.client().await, ODD, "g").await;
    assert_eq!(broker.call("POST publish?topic=nobody", "x").ok()["matched"], false);
    assert_eq!(
        broker.call(&format!("POST publish?topic={}", encode(ODD)), ODD).ok()["matched"],
        true
    );
    assert_eq!(
        broker.get("status")["clients"]["online"],
        broker.get("clients?state=online")["total"]
    );
    let broker = broker.end(Signal::KILL).start();
    assert_eq!(drain(&broker.client().await, ODD, "g").await, [ODD]);
}

#[tokio::test]
async fn a_publish_takes_a_type_a_time_and_retain() {
    let broker = start("");
    let typed = admin() + "Content-Type: image/png\r\n";
    let quiet = broker.request(
        "POST /api/v1/publish?topic=t&retain=true&qos=0&taken_at_ms=1700000000123",
        &typed,
        b"\x89\0",
    );
    assert_eq!(quiet.ok(), json!({}));
    let client = broker.client().await;
    let mut watch = soon(client.subscribe("t")).await.unwrap();
    let kept = next(&mut watch).await;
    assert_eq!((kept.payload(), kept.content_type()), (&b"\x89\0"[..], Some("image/png")));
    assert_eq!(kept.options().taken_at(), Some(1_700_000_000_123));

    broker.call("POST publish?topic=t&at_ms=4000000000000", "much later").ok();
    broker.call("POST publish?topic=t&delay_ms=20&ttl_ms=600000", "soon").ok();
    assert_eq!(next(&mut watch).await.text(), "soon");
    assert_eq!(column(&broker.list("schedules?"), "due_at_ms"), ["4000000000000"]);
}

#[test]
fn an_account_publishes_with_one_curl_within_its_rights() {
    let broker =
        start("[account.sensor]\nsecret = 'a-secret-that-is-long-enough'\npublish = ['own/#']");
    let url = format!("http://{}/api/v1/publish?topic=own/temp", broker.setup.http);
    let mut curl = Command::new("curl");
    curl.env_clear().args(["-sf", "-u", "sensor:a-secret-that-is-long-enough", "-d", "21.5", &url]);
    assert!(Process::spawn(curl).wait().success().contains(r#""matched":false"#));

    let sensor = basic("sensor", "a-secret-that-is-long-enough");
    for query in ["topic=other", "topic=other&qos=0"] {
        broker.request(&format!("POST /api/v1/publish?{query}"), &sensor, b"x").fails(403, "");
    }
    broker.request("POST /api/v1/publish?topic=own/x", &basic("sensor", "no"), b"x").fails(401, "");
    assert_eq!(column(&broker.list("topics?"), "payload"), ["21.5"]);
}

#[test]
fn a_body_is_bounded_whether_or_not_its_size_is_announced() {
    let broker = start("message.max_size = 10");
    let publish = |headers: &str, body: &[u8]| {
        broker.request("POST /api/v1/publish?topic=t", &(admin() + headers), body)
    };
    publish("", b"0123456789").ok();
    publish("Content-Length: 99999999999\r\n", b"").fails(413, "body");
    let chunked = "Transfer-Encoding: chunked\r\n";
    publish(chunked, b"5\r\n01234\r\n5\r\n56789\r\n0\r\n\r\n").ok();
    publish(chunked, b"6\r\n012345\r\n5\r\n56789\r\n0\r\n\r\n").fails(413, "body");
    broker.request("POST /api/v1/login", "Content-Length: 5000\r\n", b"").fails(413, "body");
}
