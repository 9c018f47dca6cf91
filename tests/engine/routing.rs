//! Which queues a message reaches, and how often.

use motemq::internals::engine::{Filter, Name, Qos, Topic};
use motemq_wire::Code;
use motemq_wire::topic::matches;

use crate::test_broker::*;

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
    let mut broker = TestBroker::new();
    let live = cases.map(|(filter, _)| broker.watcher(filter));
    for topic in topics {
        broker.send(Outgoing { retain: true, ..qos1(topic, topic) });
    }
    for ((filter, expected), live) in cases.into_iter().zip(live) {
        assert_eq!(broker.texts(live), expected, "{filter}");
        let (late, mut sorted) = (broker.watcher(filter), expected.to_vec());
        sorted.sort_unstable();
        assert_eq!(broker.texts(late), sorted, "retained values for {filter}");
    }
}

/// The router reuses a route for a topic that starts as the last one did.
#[test]
fn a_route_does_not_depend_on_the_topic_before() {
    let topics = ["a", "a/", "ab", "a/b", "a/bc", "a/b/", "a/b/c", "a/b/d", "a/c/c", "$a/b", "/"];
    for filter in ["#", "a/#", "a/b/#", "a/+", "a/+/#", "+/b/c", "a/b", "a"] {
        let mut broker = TestBroker::new();
        let watcher = broker.watcher(filter);
        for pair in topics.iter().flat_map(|&first| topics.map(|second| [first, second])) {
            pair.iter().for_each(|topic| broker.publish(topic, &[topic]));
            let expected = Vec::from_iter(pair.into_iter().filter(|topic| matches(filter, topic)));
            assert_eq!(broker.drain(watcher), expected, "{filter}");
        }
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
    for hello in [hello(), persistent("pump")] {
        let mut broker = TestBroker::new();
        let client = broker.connect(hello);
        for (filter, qos) in
            [("#", Qos::AtMostOnce), ("a/+", Qos::AtLeastOnce), ("a/b", Qos::AtMostOnce)]
        {
            broker.node.engine.subscribe(client, 1, Filter::stored(filter), None, qos);
        }
        broker.publish("a/b", &["all three"]);
        assert_ne!(broker.one(client).tag, 0);
        broker.publish("z", &["only the first"]);
        assert_eq!(broker.one(client).tag, 0);
    }
}

#[test]
fn each_queue_gets_its_own_copy_under_one_id() {
    let mut broker = TestBroker::new();
    let session = broker.connect(persistent("pump"));
    broker.subscribe(session, "t", None);
    let clients = [session, broker.worker("t", "g"), broker.worker("t", "h"), broker.watcher("t")];
    broker.publish("t", &["hello"]);
    broker.wait(5);
    let id = confirmed(broker.answer(broker.publisher));
    assert_eq!(clients.map(|client| broker.one(client).id), [id; 4]);
}

#[test]
fn a_publish_that_matches_nothing_is_confirmed_as_such_and_counted() {
    let mut broker = TestBroker::new();
    broker.watcher("here");
    assert!(matches!(
        broker.send(qos1("there", "x")),
        Some(Answer::Confirm { matched: false, .. })
    ));
    assert!(matches!(broker.send(qos1("here", "x")), Some(Answer::Confirm { matched: true, .. })));
    assert_eq!(broker.send(qos0("there", "x")), None);
    let stats = broker.status().stats;
    assert_eq!((stats.published, stats.unmatched), (3, 2));
}

#[test]
fn qos_0_has_no_confirm_and_no_ack() {
    let mut broker = TestBroker::new();
    let worker = broker.worker("t", "g");
    broker.send(qos0("t", "once"));
    assert_eq!(broker.one(worker).tag, 0);
    broker.wait(DAY);
    assert_eq!(broker.texts(worker), NOTHING);
    assert_eq!(broker.answers(broker.publisher), []);
}

#[test]
fn a_watch_lives_as_long_as_its_connection() {
    let mut broker = TestBroker::new();
    let watcher = broker.watcher("t");
    broker.subscribe(watcher, "u", None);
    broker.unsubscribe(watcher, "t", None);
    broker.publish("t", &["no"]);
    broker.publish("u", &["yes"]);
    assert_eq!(broker.texts(watcher), ["yes"]);
    broker.drop_connection(watcher);
    assert_eq!(broker.status().queues, []);
}

#[test]
fn ids_are_not_reused_after_a_crash_even_if_never_written() {
    let mut broker = TestBroker::new();
    let mut last = 0;
    for _ in 0..3 {
        for _ in 0..3 {
            let id = confirmed(broker.send(qos1("nobody", "x")));
            assert!(id > last);
            last = id;
        }
        broker.cut_power();
    }
}
