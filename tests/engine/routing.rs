//! Which queues a message reaches, and how often.

use motemq::internals::engine::{Filter, Name, Qos, Topic};
use motemq_wire::Code;

use crate::rig::*;

#[test]
fn wildcards_match_as_in_mqtt() {
    let topics = ["a", "a/", "a/b", "a/b/c", "/b", "é/b", "A/b", "$own/b"];
    let cases: [(&str, &[&str]); 10] = [
        ("a/b", &["a/b"]),
        ("a/+", &["a/", "a/b"]),
        ("a/#", &["a", "a/", "a/b", "a/b/c"]),
        ("+", &["a"]),
        ("+/b", &["a/b", "/b", "é/b", "A/b"]),
        ("+/+/c", &["a/b/c"]),
        ("a/+/#", &["a/", "a/b", "a/b/c"]),
        ("#", &["a", "a/", "a/b", "a/b/c", "/b", "é/b", "A/b"]),
        ("$own/#", &["$own/b"]),
        ("$own/+", &["$own/b"]),
    ];
    let mut rig = Rig::new();
    let live = cases.map(|(filter, _)| rig.watcher(filter));
    for topic in topics {
        rig.send(Mail { retain: true, ..qos1(topic, topic) });
    }
    for ((filter, expected), live) in cases.into_iter().zip(live) {
        assert_eq!(rig.texts(live), expected, "{filter}");
        let (late, mut sorted) = (rig.watcher(filter), expected.to_vec());
        sorted.sort_unstable();
        assert_eq!(rig.texts(late), sorted, "retained values for {filter}");
    }
}

#[test]
fn bad_names_are_refused() {
    for topic in ["", "a/+", "a/#", "a\0", &"t".repeat(1025)] {
        assert_eq!(Topic::parse(topic, 1024).unwrap_err().code, Code::INVALID_NAME, "{topic}");
    }
    for filter in ["", "a+", "#/a", "a/#b"] {
        assert_eq!(Filter::parse(filter, 1024).unwrap_err().code, Code::INVALID_NAME, "{filter}");
    }
    assert_eq!(Name::group("a/b").unwrap_err().code, Code::INVALID_NAME);
    assert!(Topic::parse(&"t".repeat(1024), 1024).is_ok());
}

#[test]
fn overlapping_filters_give_one_copy_at_the_highest_qos() {
    for hello in [hello(), remembered("pump")] {
        let mut rig = Rig::new();
        let client = rig.connect(hello);
        for (filter, qos) in
            [("#", Qos::AtMostOnce), ("a/+", Qos::AtLeastOnce), ("a/b", Qos::AtMostOnce)]
        {
            rig.node.engine.subscribe(client, 1, Filter::stored(filter), None, qos);
        }
        rig.publish("a/b", &["all three"]);
        assert_ne!(rig.one(client).tag, 0);
        rig.publish("z", &["only the first"]);
        assert_eq!(rig.one(client).tag, 0);
    }
}

#[test]
fn each_queue_gets_its_own_copy_under_one_id() {
    let mut rig = Rig::new();
    let session = rig.connect(remembered("pump"));
    rig.subscribe(session, "t", None);
    let clients = [session, rig.worker("t", "g"), rig.worker("t", "h"), rig.watcher("t")];
    rig.publish("t", &["hello"]);
    rig.wait(5);
    let id = confirmed(rig.answer(rig.publisher));
    assert_eq!(clients.map(|client| rig.one(client).id), [id; 4]);
}

#[test]
fn a_publish_that_matches_nothing_is_confirmed_as_such_and_counted() {
    let mut rig = Rig::new();
    rig.watcher("here");
    assert!(matches!(rig.send(qos1("there", "x")), Some(Answer::Confirm { matched: false, .. })));
    assert!(matches!(rig.send(qos1("here", "x")), Some(Answer::Confirm { matched: true, .. })));
    assert_eq!(rig.send(qos0("there", "x")), None);
    let stats = rig.status().stats;
    assert_eq!((stats.published, stats.unmatched), (3, 2));
}

#[test]
fn qos_0_has_no_confirm_and_no_ack() {
    let mut rig = Rig::new();
    let worker = rig.worker("t", "g");
    rig.send(qos0("t", "once"));
    assert_eq!(rig.one(worker).tag, 0);
    rig.wait(DAY);
    assert_eq!(rig.texts(worker), NOTHING);
    assert_eq!(rig.answers(rig.publisher), []);
}

#[test]
fn a_watch_lives_as_long_as_its_connection() {
    let mut rig = Rig::new();
    let watcher = rig.watcher("t");
    rig.subscribe(watcher, "u", None);
    rig.unsubscribe(watcher, "t", None);
    rig.publish("t", &["no"]);
    rig.publish("u", &["yes"]);
    assert_eq!(rig.texts(watcher), ["yes"]);
    rig.vanish(watcher);
    assert_eq!(rig.status().queues, []);
}

#[test]
fn ids_are_not_reused_after_a_crash_even_if_never_written() {
    let mut rig = Rig::new();
    let mut last = 0;
    for _ in 0..3 {
        for _ in 0..3 {
            let id = confirmed(rig.send(qos1("nobody", "x")));
            assert!(id > last);
            last = id;
        }
        rig.cut_power();
    }
}
