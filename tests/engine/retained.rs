//! The last value of each topic.

use motemq::internals::engine::Limits;

use crate::rig::*;

fn retain(rig: &mut Rig, topic: &str, text: &str) {
    rig.send(Mail { retain: true, ..qos1(topic, text) });
}

#[test]
fn a_new_watch_or_session_gets_the_last_values_and_a_group_none() {
    let mut rig = Rig::new();
    for (topic, text) in [("a/1", "old"), ("a/1", "new"), ("a/2", "two"), ("b", "other")] {
        retain(&mut rig, topic, text);
    }
    rig.publish("a/2", &["not retained"]);
    rig.cut_power();
    let session = rig.connect(remembered("pump"));
    rig.subscribe(session, "a/+", None);
    for client in [session, rig.watcher("a/+")] {
        let got = rig.take(client);
        let seen: Vec<_> = got.iter().map(|got| (&*got.topic, &*got.text, got.recalled)).collect();
        assert_eq!(seen, [("a/1", "new", true), ("a/2", "two", true)]);
    }
    let worker = rig.worker("a/+", "g");
    assert_eq!(rig.texts(worker), NOTHING);
}

#[test]
fn a_live_value_is_not_marked_and_a_repeated_subscribe_recalls_nothing() {
    let mut rig = Rig::new();
    let watcher = rig.watcher("t");
    retain(&mut rig, "t", "x");
    assert!(!rig.one(watcher).recalled);
    rig.subscribe(watcher, "t", None);
    assert_eq!(rig.texts(watcher), NOTHING);
}

#[test]
fn an_empty_payload_clears_the_value() {
    let mut rig = Rig::new();
    retain(&mut rig, "t", "x");
    retain(&mut rig, "t", "");
    assert_eq!(rig.status().retained, 0);
    rig.cut_power();
    assert_eq!(rig.status().retained, 0);
}

#[test]
fn a_value_expires() {
    let mut rig = Rig::new();
    rig.send(Mail { retain: true, ttl: Some(HOUR), ..qos1("t", "x") });
    rig.cut_power();
    assert_eq!(rig.wait_until(|rig| rig.status().retained == 0), HOUR);
}

#[test]
fn a_hundred_thousand_values_reach_a_watch_with_a_small_quota() {
    let mut rig = Rig::with(Limits { watch_quota: 8 * 1024, ..Limits::default() });
    let texts: Vec<_> = (0..100_000).map(|n| format!("{n:06}")).collect();
    for text in &texts {
        rig.queue_up(Mail { retain: true, ..qos0(text, text) });
    }
    let watcher = rig.watcher("#");
    assert!(rig.drain(watcher) == texts);
    assert_eq!(rig.dropped(), []);
    let worker = rig.worker("#", "g");
    assert_eq!(rig.texts(worker), NOTHING);
}

#[test]
fn a_value_that_changes_during_a_recall_is_not_followed_by_its_old_one() {
    let mut rig = Rig::new();
    for n in 0..1_000 {
        retain(&mut rig, &format!("{n:03}"), "old");
    }
    let watcher = rig.watcher("#");
    retain(&mut rig, "999", "new");
    let texts = rig.drain(watcher);
    let count = |wanted| texts.iter().filter(|text| *text == wanted).count();
    assert_eq!((count("old"), count("new")), (999, 1));
}

#[test]
fn a_session_that_is_owed_values_gets_them_after_a_power_cut() {
    let mut rig = Rig::new();
    for n in 0..1_000 {
        retain(&mut rig, &format!("{n:03}"), &n.to_string());
    }
    rig.idle_session("pump", "#");
    rig.cut_power();
    let session = rig.connect(remembered("pump"));
    let got: std::collections::BTreeSet<_> = rig.drain(session).into_iter().collect();
    assert_eq!(got.len(), 1_000);
}

#[test]
fn values_wait_for_acks_when_the_window_is_wider_than_the_quota() {
    let mut rig = Rig::with(Limits { watch_quota: 10_000, ..Limits::default() });
    for n in 0..100 {
        rig.send(Mail { retain: true, ..qos1(&format!("{n:03}"), &sized(n, 1_000)) });
    }
    let watcher = rig.watcher("#");
    assert_eq!(numbers(rig.drain(watcher)), Vec::from_iter(0..100));
    assert_eq!(rig.dropped(), []);
}

#[test]
fn a_search_through_many_values_lets_others_have_turns() {
    let mut rig = Rig::new();
    for n in 0..10_000 {
        rig.queue_up(Mail { retain: true, ..qos0(&format!("{n:05}/other"), "no") });
    }
    rig.send(Mail { retain: true, ..qos1("last/wanted", "yes") });
    let watcher = rig.watcher("+/wanted");
    let (took, got) = rig.wait_for(watcher);
    assert_eq!((took, &*got.text), (2, "yes"));
}
