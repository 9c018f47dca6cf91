//! Alerts and summaries, on a simulated clock.

use motemq::internals::history::{AlertRule, Settings, SummaryRule};
use motemq_test_support::history_node::HistoryNode;
use motemq_test_support::node::{Folder, START_TIME};
use serde_json::{Value, json};

const MINUTE: u64 = 60_000;
const NONE: [&str; 0] = [];

type Node = HistoryNode<Folder>;

fn watch(filter: &str, rule: AlertRule) -> Node {
    let alerts = vec![AlertRule { name: "a".into(), filter: filter.into(), ..rule }];
    Node::start(Folder::default(), &Settings { alerts, ..Settings::default() }, START_TIME).unwrap()
}

fn silence() -> AlertRule {
    AlertRule { silent_for: Some(10 * MINUTE), ..AlertRule::default() }
}

/// Each change since the last call, as its topic and its state.
fn changes(node: &mut Node) -> Vec<String> {
    let show = |(topic, payload): (String, String)| {
        let state = serde_json::from_str::<Value>(&payload).unwrap_or_default();
        let topic = topic.strip_prefix("motemq/alerts/a/").unwrap();
        format!("{topic} {}", state["state"].as_str().unwrap_or("cleared"))
    };
    node.published().into_iter().map(show).collect()
}

fn send(node: &mut Node, topic: &str, payload: &str) -> Vec<String> {
    node.publish(topic, payload);
    changes(node)
}

fn wait(node: &mut Node, time: u64) -> Vec<String> {
    node.wait(time);
    changes(node)
}

#[test]
fn a_threshold_fires_after_its_hold_and_ends_past_its_hysteresis() {
    let (field, above) = (Some("t".into()), Some(-15.0));
    let rule = AlertRule { field, above, hold: MINUTE, hysteresis: 2.0, ..AlertRule::default() };
    let node = &mut watch("f/+", rule);
    assert_eq!(send(node, "f/1", r#"{"t":-10}"#), ["f/1 ok"]);
    assert_eq!(wait(node, MINUTE - 1), NONE);
    assert_eq!(send(node, "f/1", r#"{"t":-15}"#), NONE);
    assert_eq!(wait(node, 2 * MINUTE), NONE);
    assert_eq!(send(node, "f/1", r#"{"t":-14.9}"#), NONE);
    assert_eq!(send(node, "f/2", r#"{"t":-20}"#), ["f/2 ok"]);
    assert_eq!(wait(node, MINUTE), ["f/1 firing"]);
    for payload in [r#"{"t":-16.9}"#, r#"{"t":null}"#, r#"{"other":-30}"#, "unavailable"] {
        assert_eq!(send(node, "f/1", payload), NONE, "{payload}");
    }
    assert_eq!(send(node, "f/1", r#"{"t":-17}"#), ["f/1 ok"]);
}

#[test]
fn an_alert_sees_readings_that_the_interval_leaves_out_and_not_those_that_are_late() {
    let node = &mut watch("t", AlertRule { below: Some(1.0), ..AlertRule::default() });
    ["ON", "ON", "OFF", "ON"].into_iter().for_each(|state| node.publish("t", state));
    assert_eq!(changes(node), ["t ok", "t firing", "t ok"]);
    node.publish_taken("t", "5", START_TIME);
    node.publish_taken("t", "0", START_TIME - MINUTE);
    assert_eq!(changes(node), NONE);
}

#[test]
fn silence_fires_for_each_topic_and_any_message_ends_it() {
    let node = &mut watch("s/+", silence());
    assert_eq!([send(node, "s/1", "hello"), send(node, "s/2", "1")], [["s/1 ok"], ["s/2 ok"]]);
    assert_eq!(wait(node, 9 * MINUTE), NONE);
    assert_eq!(send(node, "s/2", "1"), NONE);
    assert_eq!(wait(node, MINUTE), ["s/1 firing"]);
    assert_eq!(send(node, "s/1", "back"), ["s/1 ok"]);
    // Clearing a state says that the device is gone for good.
    node.publish("motemq/alerts/a/s/2", "");
    assert_eq!(wait(node, 60 * MINUTE), ["s/1 firing"]);
}

#[test]
fn a_single_topic_is_missed_though_it_was_never_seen() {
    assert_eq!(wait(&mut watch("pump", silence()), 10 * MINUTE), ["pump firing"]);
}

#[test]
fn downtime_a_pause_and_a_step_of_the_clock_raise_no_alarm() {
    let node = &mut watch("s/+", silence());
    let history = &mut node.history;
    for (topic, state) in [("s/1", "ok"), ("s/2", "firing"), ("gone", "ok")] {
        let (topic, state) = (format!("motemq/alerts/a/{topic}"), json!({"state": state}));
        history.alerts.restore_state(&topic, state.to_string().as_bytes(), 0, &mut history.outbox);
    }
    history.alerts.restore_seen("a", "s/1", START_TIME - 600 * MINUTE);
    assert_eq!(wait(node, 5 * MINUTE), ["gone cleared"]);
    node.now.wall += 600 * MINUTE;
    assert_eq!(wait(node, MINUTE), NONE);
    node.jump(60 * MINUTE);
    assert_eq!(wait(node, 10 * MINUTE - 1), NONE);
    node.wait(1);
    let [(_, state)] = &node.published()[..] else { panic!("only s/1 changes") };
    assert!(state.contains(r#""last_seen":"2029-12-31T14:00:00.000Z""#), "{state}");
}

#[test]
fn a_summary_comes_at_the_end_of_each_period_that_had_readings() {
    let summaries = vec![SummaryRule { filter: "#".into(), period: MINUTE, ..Default::default() }];
    let settings = Settings { summaries, ..Settings::default() };
    let mut node = Node::start(Folder::default(), &settings, START_TIME).unwrap();
    node.publish_taken("late", "7", START_TIME - 1);
    for payload in [r#"{"t":1,"on":true}"#, r#"{"t":2,"on":false}"#, r#"{"t":6,"on":null}"#] {
        node.publish("s", payload);
    }
    node.publish("summary/s", "1");
    node.wait(MINUTE - 1);
    assert_eq!(node.published(), []);
    node.wait(10 * MINUTE);
    let parse = |(topic, payload): (String, String)| {
        json!([topic, serde_json::from_str::<Value>(&payload).unwrap()])
    };
    let expected = [
        json!(["summary/late", {"time": "2029-12-31T23:59:00.000Z", "fields": {
            "value": {"min": 7, "mean": 7, "max": 7, "count": 1},
        }}]),
        json!(["summary/s", {"time": "2030-01-01T00:00:00.000Z", "fields": {
            "t": {"min": 1, "mean": 3, "max": 6, "count": 3},
            "on": {"min": 0, "mean": 0.5, "max": 1, "count": 2},
        }}]),
    ];
    assert_eq!(Vec::from_iter(node.published().into_iter().map(parse)), expected);
}
