//! The last value of each topic.

use motemq::internals::engine::Limits;

use crate::test_broker::*;

fn retain(broker: &mut TestBroker, topic: &str, text: &str) {
    broker.send(Outgoing { retain: true, ..qos1(topic, text) });
}

#[test]
fn a_new_watch_or_session_gets_the_last_values_and_a_group_none() {
    let mut broker = TestBroker::new();
    for (topic, text) in [("a/1", "old"), ("a/1", "new"), ("a/2", "two"), ("b", "other")] {
        retain(&mut broker, topic, text);
    }
    broker.publish("a/2", &["not retained"]);
    broker.cut_power();
    let session = broker.connect(persistent("pump"));
    broker.subscribe(session, "a/+", None);
    for client in [session, broker.watcher("a/+")] {
        let got = broker.take(client);
        let seen: Vec<_> =
            got.iter().map(|got| (&*got.topic, &*got.text, got.from_retained)).collect();
        assert_eq!(seen, [("a/1", "new", true), ("a/2", "two", true)]);
    }
    let worker = broker.worker("a/+", "g");
    assert_eq!(broker.texts(worker), NOTHING);
}

#[test]
fn a_live_value_is_not_marked_and_a_repeated_subscribe_replays_nothing() {
    let mut broker = TestBroker::new();
    let watcher = broker.watcher("t");
    retain(&mut broker, "t", "x");
    assert!(!broker.one(watcher).from_retained);
    broker.subscribe(watcher, "t", None);
    assert_eq!(broker.texts(watcher), NOTHING);
}

#[test]
fn an_empty_payload_clears_the_value() {
    let mut broker = TestBroker::new();
    retain(&mut broker, "t", "x");
    retain(&mut broker, "t", "");
    assert_eq!(broker.status().retained, 0);
    broker.cut_power();
    assert_eq!(broker.status().retained, 0);
}

#[test]
fn a_value_expires() {
    let mut broker = TestBroker::new();
    broker.send(Outgoing { retain: true, ttl: Some(HOUR), ..qos1("t", "x") });
    broker.cut_power();
    assert_eq!(broker.wait_until(|broker| broker.status().retained == 0), HOUR);
}

#[test]
fn a_hundred_thousand_values_reach_a_watch_with_a_small_quota() {
    let mut broker = TestBroker::with(Limits { watch_quota: 8 * 1024, ..Limits::default() });
    let texts: Vec<_> = (0..100_000).map(|n| format!("{n:06}")).collect();
    for text in &texts {
        broker.send_in_turn(Outgoing { retain: true, ..qos0(text, text) });
    }
    let watcher = broker.watcher("#");
    assert!(broker.drain(watcher) == texts);
    assert_eq!(broker.dropped(), []);
    let worker = broker.worker("#", "g");
    assert_eq!(broker.texts(worker), NOTHING);
}

#[test]
fn a_value_that_changes_during_a_replay_is_not_followed_by_its_old_one() {
    let mut broker = TestBroker::new();
    for n in 0..1_000 {
        retain(&mut broker, &format!("{n:03}"), "old");
    }
    let watcher = broker.watcher("#");
    retain(&mut broker, "999", "new");
    let texts = broker.drain(watcher);
    let count = |wanted| texts.iter().filter(|text| *text == wanted).count();
    assert_eq!((count("old"), count("new")), (999, 1));
}

#[test]
fn a_session_that_is_owed_values_gets_them_after_a_power_cut() {
    let mut broker = TestBroker::new();
    for n in 0..1_000 {
        retain(&mut broker, &format!("{n:03}"), &n.to_string());
    }
    broker.idle_session("pump", "#");
    broker.cut_power();
    let session = broker.connect(persistent("pump"));
    let got: std::collections::BTreeSet<_> = broker.drain(session).into_iter().collect();
    assert_eq!(got.len(), 1_000);
}

#[test]
fn values_wait_for_acks_when_the_window_is_wider_than_the_quota() {
    let mut broker = TestBroker::with(Limits { watch_quota: 10_000, ..Limits::default() });
    for n in 0..100 {
        broker.send(Outgoing { retain: true, ..qos1(&format!("{n:03}"), &sized(n, 1_000)) });
    }
    let watcher = broker.watcher("#");
    assert_eq!(numbers(broker.drain(watcher)), Vec::from_iter(0..100));
    assert_eq!(broker.dropped(), []);
}

/// Making room for the message turns backlogs into lasting state, after the value's own check.
#[test]
fn a_value_that_is_confirmed_at_the_edge_of_the_budget_is_kept() {
    let is_confirmed = |len: usize| {
        let mut broker = TestBroker::with(Limits { memory_budget: 64 << 10, ..Limits::default() });
        for group in 0..8 {
            let worker = broker.worker("work", &group.to_string());
            broker.set_window(worker, 0);
        }
        broker.publish("work", &[&sized(0, 5_000)]);
        broker.wait(SECOND);
        let answer = broker.send(Outgoing { retain: true, ..qos1("t", &sized(0, len)) });
        let is_confirmed = matches!(answer, Some(Answer::Confirm { .. }));
        assert_eq!((broker.status().retained == 1, broker.dropped()), (is_confirmed, vec![]));
        is_confirmed
    };
    let outcomes = Vec::from_iter((20_000..45_000).step_by(500).map(is_confirmed));
    assert!(outcomes.contains(&true) && outcomes.contains(&false));
}
