//! Topics, as a list and as a tree.

use motemq_test_support::harness::{Signal, create_group, publish_all, soon};
use serde_json::json;

use super::{AdminApi, ODD, column, encode, start};

#[tokio::test]
async fn a_topic_shows_its_last_value_and_whether_anyone_takes_it() {
    let broker = start("");
    let client = broker.client().await;
    create_group(&client, "a/+", "g").await;
    publish_all(&client, "a/1", &["20", "21"]).await;
    publish_all(&client, ODD, &[ODD]).await;
    publish_all(&client, "b", &[[0xff; 3000]]).await;

    let topics = broker.list("topics?limit=1");
    assert_eq!(column(&topics, "topic"), [ODD, "a/1", "b"]);
    assert_eq!(column(&topics, "payload"), [ODD, "21", "null"]);
    assert_eq!(column(&topics, "messages"), ["1", "2", "1"]);
    assert_eq!(column(&topics, "queues"), ["0", "1", "0"]);
    assert_eq!((&topics[2]["size"], &topics[2]["truncated"]), (&json!(3000), &json!(true)));
    assert_eq!(broker.get("topic?topic=b")["payload_base64"], "/".repeat(4000));
    let named = encode(r#"["b", "unknown", "a/1"]"#);
    assert_eq!(column(&broker.list(&format!("topics?topics={named}")), "topic"), ["a/1", "b"]);
    assert_eq!(column(&broker.list("topics?filter=%2B/1"), "topic"), ["a/1"]);
    assert_eq!(column(&broker.list("topics?search=IMG+SRC"), "topic"), [ODD]);
}

#[tokio::test]
async fn the_tree_opens_a_level_at_a_time() {
    let broker = start("");
    let client = broker.client().await;
    for topic in ["a/x/1", "a-b", "a", "/root", "a/x/2", "a/", "c/d"] {
        publish_all(&client, topic, &[topic]).await;
    }
    let root = broker.list("tree?limit=1");
    assert_eq!(column(&root, "name"), ["", "a", "a-b", "c"]);
    assert_eq!(column(&root, "topics"), ["1", "4", "1", "1"]);
    assert_eq!(column(&root, "has_children"), ["true", "true", "false", "true"]);
    assert_eq!((&root[1]["topic"]["payload"], root[3].get("topic")), (&json!("a"), None));
    assert_eq!(column(&broker.list("tree?under=a"), "path"), ["a/", "a/x"]);
    assert_eq!(column(&broker.list("tree?under="), "path"), ["/root"]);
}

#[tokio::test]
async fn a_retained_value_is_listed_after_a_restart_and_can_be_cleared() {
    let broker = start("");
    let client = broker.client().await;
    for topic in [ODD, "kept"] {
        soon(client.publish(topic, "on").retain()).await.unwrap();
    }
    assert_eq!(column(&broker.list("topics?"), "retained"), ["true", "true"]);
    let clear = format!("DELETE retained?topic={}", encode(ODD));
    broker.call(&clear, "").ok();
    assert!(!broker.log().contains('\u{1b}') && broker.log().contains("cleared"));

    let broker = broker.end(Signal::KILL).start();
    let topics = broker.list("topics?");
    assert_eq!([column(&topics, "topic"), column(&topics, "payload")], [["kept"], ["on"]]);
    broker.call(&clear, "").fails(404, "topic");
}

#[tokio::test]
async fn topics_past_their_memory_are_counted_and_still_delivered() {
    let broker = start("admin.topic_memory = '1KiB'");
    let client = broker.client().await;
    create_group(&client, "#", "g").await;
    for number in 0..30 {
        publish_all(&client, &format!("t/{number}"), &["x"]).await;
    }
    let status = broker.get("status");
    let [tracked, untracked] =
        ["tracked", "untracked_messages"].map(|n| status["topics"][n].as_u64().unwrap());
    assert!((1..10).contains(&tracked) && tracked + untracked == 30, "{status}");
    assert_eq!(status["queues"]["waiting"], 30);
}

#[tokio::test]
async fn a_plain_value_is_not_taken_for_the_retained_one_that_it_resembles() {
    let broker = start("");
    let client = broker.client().await;
    let long = |end| "x".repeat(17_000) + end;
    soon(client.publish("a", &long("old")).retain()).await.unwrap();
    assert_eq!(broker.get("topic?topic=a")["payload"], long("old"));
    publish_all(&client, "a", &[long("new")]).await;
    let topic = broker.get("topic?topic=a");
    assert_eq!(topic["truncated"], true);
    assert_eq!(topic["earlier_retained"]["payload"], long("old"));
}
