//! Looking into queues and schedules, and changing them. Each change outlasts a kill.

use std::time::Duration;

use motemq_client::Client;
use motemq_test_support::harness::{
    Signal, create_group, drain, eventually, next, publish_all, soon,
};
use serde_json::json;

use super::{AdminApi, ODD, column, encode, fail_once, start};

#[tokio::test]
async fn queues_are_listed_searched_and_paged() {
    let broker = start("");
    let client = soon(Client::builder().name("viewer").connect(&broker.url("tcp"))).await.unwrap();
    let _watch = soon(client.subscribe("w/#")).await.unwrap();
    let _session = soon(Client::builder().name("door").session().connect(&broker.url("tcp"))).await;
    for (filter, group) in [("a", "one"), (ODD, "Two"), ("c", "three")] {
        create_group(&client, filter, group).await;
    }
    publish_all(&client, "c", &["1", "2"]).await;
    publish_all(&client, "a", &["1"]).await;

    let names = |query: &str| column(&broker.list(&format!("queues?{query}")), "name");
    assert_eq!(names("limit=2"), ["one", "Two", "three", "door", "viewer"]);
    assert_eq!(names("limit=1&order=depth&kind=group"), ["three", "one", "Two"]);
    assert_eq!(names("search=tWO"), ["Two"]);
    assert_eq!(names(&format!("search={}", encode("温度"))), ["Two"]);
    assert_eq!(broker.get("queues?limit=1")["total"], 5);
    assert_eq!(broker.get(&broker.queue_route("Two"))["filters"], json!([ODD]));
    broker.call(&format!("DELETE {}", broker.queue_route("viewer")), "").fails(400, "queue");
}

#[tokio::test]
async fn a_backlog_on_disk_is_browsed_and_left_whole() {
    let broker = start("");
    let client = broker.client().await;
    create_group(&client, "jobs", "g").await;
    let payloads = Vec::from_iter((0..250).map(|n| n.to_string()));
    publish_all(&client, "jobs", &payloads).await;
    let broker = broker.stop().start();

    let queue = broker.queue_route("g");
    let messages = broker.list(&format!("{queue}/messages?limit=60"));
    assert_eq!(column(&messages, "payload"), payloads);
    let before = broker.get("status")["time_ms"].as_u64().unwrap();
    let age = broker.get(&queue)["oldest_age_ms"].as_u64().unwrap();
    let after = broker.get("status")["time_ms"].as_u64().unwrap();
    assert!((before..=after).contains(&(messages[0]["received_at_ms"].as_u64().unwrap() + age)));
    assert_eq!(drain(&broker.client().await, "jobs", "g").await, payloads);
}

#[tokio::test]
async fn payloads_are_shown_as_text_or_base64_and_fetched_whole() {
    let broker = start("");
    let client = broker.client().await;
    create_group(&client, "jobs", "g").await;
    let long = "温".repeat(400);
    publish_all(&client, "jobs", &[ODD.as_bytes(), b"\xff\x00", long.as_bytes()]).await;
    let queue = broker.queue_route("g");
    let messages = broker.list(&format!("{queue}/messages?"));
    assert_eq!(column(&messages, "payload"), [ODD, "null", &"温".repeat(341)]);
    assert_eq!(messages[1]["payload_base64"], "/wA=");
    assert_eq!(column(&messages, "truncated"), ["false", "false", "true"]);
    let whole =
        broker.call(&format!("GET {queue}/messages/{}", column(&messages, "position")[2]), "");
    assert_eq!((whole.text(), whole.header("content-type")), (&*long, "application/octet-stream"));
    broker.call(&format!("GET {queue}/messages/0"), "").fails(404, "position");
}

#[tokio::test]
async fn a_retry_can_be_made_due_at_once() {
    let broker = start("retry.ladder = ['1h']");
    let client = broker.client().await;
    let queue = fail_once(&broker, &client, &["1", "2"]).await;
    let retries = broker.list(&format!("{queue}/messages?state=retrying"));
    let wait =
        retries[1]["due_at_ms"].as_u64().unwrap() - retries[1]["received_at_ms"].as_u64().unwrap();
    assert_eq!(((wait + 1000) / 3_600_000, &retries[1]["failures"]), (1, &json!(1)));

    let mut jobs = soon(client.subscribe("jobs").group("g").manual_ack()).await.unwrap();
    let hurry = format!("POST {queue}/retry?position={}", column(&retries, "position")[1]);
    assert_eq!(broker.call(&hurry, "").ok()["count"], 1);
    let again = next(&mut jobs).await;
    assert_eq!((&*again.text(), again.attempt()), ("2", 2));
    broker.call(&hurry, "").fails(404, "position");
    let in_flight = broker.list(&format!("{queue}/messages?state=in_flight"));
    assert_eq!(column(&in_flight, "payload"), ["2"]);
}

#[tokio::test]
async fn dead_letters_are_replayed_and_deleted() {
    let broker = start("retry.max_attempts = 1");
    let queue = fail_once(&broker, &broker.client().await, &["1", "2", "3", "4"]).await;
    let dead = column(&broker.list(&format!("{queue}/messages?state=dead&limit=3")), "position");
    broker.call(&format!("POST {queue}/replay?position={}", dead[2]), "").ok();
    broker.call(&format!("DELETE {queue}/dead-letters?position={}", dead[0]), "").ok();

    let broker = broker.end(Signal::KILL).start();
    assert_eq!(
        column(&broker.list(&format!("{queue}/messages?state=dead")), "payload"),
        ["2", "4"]
    );
    assert_eq!(broker.call(&format!("DELETE {queue}/dead-letters"), "").ok()["count"], 2);
    assert_eq!(drain(&broker.client().await, "jobs", "g").await, ["3"]);
}

#[tokio::test]
async fn a_purge_empties_one_queue_and_a_delete_ends_it() {
    let broker = start("");
    let client = broker.client().await;
    create_group(&client, "jobs", "other").await;
    let queue = fail_once(&broker, &client, &["1"]).await;
    publish_all(&client, "jobs", &["2", "3"]).await;
    assert_eq!(broker.call(&format!("DELETE {queue}/messages"), "").ok()["count"], 3);

    let broker = broker.end(Signal::KILL).start();
    assert_eq!(broker.get(&queue)["bytes"], 0);
    broker.call(&format!("DELETE {queue}"), "").ok();
    let broker = broker.end(Signal::KILL).start();
    broker.call(&format!("GET {queue}"), "").fails(404, "queue");
    assert_eq!(drain(&broker.client().await, "jobs", "other").await, ["1", "2", "3"]);
}

#[tokio::test]
async fn a_session_is_deleted_under_its_client() {
    let broker = start("");
    let client = Client::builder().name("door").session();
    let _client = soon(client.connect(&broker.url("tcp"))).await.unwrap();
    let queue = broker.queue_route("door");
    broker.call(&format!("DELETE {queue}"), "").ok();
    eventually("its return", || broker.get("queues")["total"] == 1).await;
    assert_ne!(broker.queue_route("door"), queue);
}

#[tokio::test]
async fn a_policy_applies_at_once_and_is_kept() {
    let broker = start("retry.max_attempts = 5");
    let client = broker.client().await;
    create_group(&client, "jobs", "g").await;
    publish_all(&client, "jobs", &["1", "2", "3"]).await;
    let queue = broker.queue_route("g");
    let set = format!("PUT {queue}/policy");
    broker.call(&set, r#"{"quota_bytes": 100}"#).ok();
    broker.call("POST publish?topic=jobs", "4").fails(503, "");

    let policy = json!({ "quota_bytes": 100, "when_full": "drop-oldest", "max_attempts": 0 });
    assert!(broker.call(&set, policy.to_string()).ok().get("max_attempts").is_none());
    eventually("a drop", || broker.get(&queue)["waiting"] == 2).await;
    // From the journal, and then from a snapshot.
    let broker = broker.end(Signal::KILL).start().stop().start();
    assert_eq!(broker.get(&queue)["policy"], policy);
    let plain = broker.call(&set, r#"{"when_full": null}"#).ok();
    assert_eq!((&plain["when_full"], &plain["max_attempts"]), (&json!("reject"), &json!(5)));
    for (body, field) in [
        (r#"{"quota_bytes": 0}"#, "quota_bytes"),
        (r#"{"max_attempts": -1}"#, "max_attempts"),
        (r#"{"when_full": []}"#, "when_full"),
        (r#"{"quota": 1}"#, "quota"),
        ("[", "body"),
    ] {
        broker.call(&set, body).fails(400, field);
    }
}

#[tokio::test]
async fn schedules_are_listed_and_cancelled() {
    let broker = start("");
    let client = broker.client().await;
    for text in ["1", "2", "3"] {
        soon(client.publish("later", text).delay(Duration::from_secs(3600))).await.unwrap();
    }
    let cancel = format!("DELETE schedules/{}", column(&broker.list("schedules?limit=2"), "id")[1]);
    broker.call(&cancel, "").ok();
    let broker = broker.end(Signal::KILL).start();
    assert_eq!(column(&broker.list("schedules?limit=1"), "payload"), ["1", "3"]);
    broker.call(&cancel, "").fails(404, "id");
}

#[tokio::test]
async fn a_purge_of_the_oldest_takes_exactly_so_many_from_a_backlog_on_disk() {
    let broker = start("");
    let client = broker.client().await;
    create_group(&client, "jobs", "g").await;
    let payloads = Vec::from_iter((0..3000).map(|n| format!("{n:0900}")));
    publish_all(&client, "jobs", &payloads).await;
    let broker = broker.stop().start();
    let queue = broker.queue_route("g");
    for most in [0, 1, 1234, 1500] {
        assert_eq!(
            broker.call(&format!("DELETE {queue}/messages?most={most}"), "").ok()["count"],
            most
        );
    }
    let broker = broker.end(Signal::KILL).start();
    assert_eq!(drain(&broker.client().await, "jobs", "g").await, payloads[2735..]);
    assert_eq!(broker.get("status")["dropped"], json!([]));
}
