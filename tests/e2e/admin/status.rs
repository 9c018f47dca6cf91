//! The broker as a whole, and requests that are wrong.

use motemq_test_support::harness::{create_group, eventually, publish_all};
use serde_json::json;

use super::request::DESCRIPTION;
use super::{AdminApi, start};

#[tokio::test]
async fn the_status_and_its_history_count_what_happened() {
    let broker = start("queue.quota = 100");
    let client = broker.client().await;
    create_group(&client, "t", "g").await;
    publish_all(&client, "t", &["1", "2"]).await;
    publish_all(&client, "nobody", &["3"]).await;
    broker.call("POST publish?topic=t", "refused").fails(503, "");
    broker.call("POST publish?topic=t&qos=0", "dropped").ok();

    let status = broker.get("status");
    for (pointer, expected) in [
        ("/totals/published", json!(4)),
        ("/totals/unmatched", json!(1)),
        ("/queues/waiting", json!(2)),
        ("/queues/bytes", json!(84)),
        ("/clients/online", json!(1)),
        ("/dropped/0/cause", json!("queue-full")),
        ("/refused/0/count", json!(1)),
        ("/urls/0", json!(broker.url("tcp"))),
    ] {
        assert_eq!(status.pointer(pointer), Some(&expected), "{pointer}");
    }
    assert!(status["dropped"][0]["reason"].as_str().unwrap().contains(r#"group "g""#));
    let sum = |name: &str| {
        let history = broker.get("history");
        history[name].as_array().unwrap().iter().map(|it| it.as_u64().unwrap()).sum::<u64>()
    };
    eventually("the second to end", || (sum("published"), sum("dropped")) == (4, 1)).await;
    assert_eq!(broker.get("history")["backlog"].as_array().unwrap().last().unwrap(), 2);
    assert_eq!(broker.get("history?span=24h")["step_ms"], 300_000);
}

#[tokio::test]
async fn a_snapshot_is_taken_on_request_and_every_byte_is_counted() {
    let broker = start("");
    let client = broker.client().await;
    create_group(&client, "t", "g").await;
    publish_all(&client, "t", &["x".repeat(1000)]).await;
    assert_eq!(broker.get("status")["disk"].get("snapshot_at_ms"), None);
    broker.call("POST snapshot", "").ok();
    assert_eq!(broker.setup.files(".snapshot").len(), 1);
    assert!(broker.get("status")["disk"]["snapshot_at_ms"].is_u64());
    let counted = || broker.get("status")["disk"]["written_bytes"] == broker.setup.stored_bytes();
    eventually("the count to match the files", counted).await;
    let disk = &broker.get("status")["disk"];
    let [wear, syncs] = ["wear_bytes", "syncs"].map(|field| disk[field].as_u64().unwrap());
    assert!(syncs >= 3 && wear >= 4096 * syncs && wear % 4096 == 0, "{disk}");
    assert!(broker.stop().start().get("status")["disk"]["snapshot_at_ms"].is_u64());
}

#[test]
fn a_bad_request_names_its_field() {
    let broker = start("");
    for (line, status, field) in [
        ("GET queues?limit=0", 400, "limit"),
        ("GET queues?limit=501", 400, "limit"),
        ("GET queues?limit=1&limit=2", 400, "limit"),
        ("GET queues?kind=%3Cb%3E", 400, "kind"),
        ("GET queues?after=1", 400, "after"),
        ("GET queues?limt=5", 400, "limt"),
        ("GET queues/abc", 400, "queue"),
        ("GET queues/7/messages", 404, "queue"),
        ("GET topics?filter=a/%23/b", 400, "filter"),
        ("GET history?span=1y", 400, "span"),
        ("GET socket", 400, "Upgrade"),
        ("POST login", 400, "body"),
        ("POST publish", 400, "topic"),
        ("POST publish?topic=%FF", 400, "topic"),
        ("POST publish?topic=a/%23", 400, "topic"),
        ("POST publish?topic=$SYS/x", 403, "topic"),
        ("POST publish?topic=t&qos=2", 400, "qos"),
        ("POST publish?topic=t&retain=yes", 400, "retain"),
        ("POST publish?topic=t&delay_ms=99999999999999999999", 400, "delay_ms"),
        ("POST publish?topic=t&delay_ms=1&at_ms=1", 400, "at_ms"),
        ("GET nothing", 404, ""),
        ("GET snapshot", 405, ""),
    ] {
        broker.call(line, "").fails(status, field);
    }
    assert_eq!(broker.get("openapi.json"), *DESCRIPTION);
    assert_eq!(broker.get("status")["totals"]["published"], 0);
}
