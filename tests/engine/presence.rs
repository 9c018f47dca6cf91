//! Keep-alives and wills.

use motemq::internals::engine::{ClientId, ClientSettings, Connect, Name, Qos, Topic, Will};
use motemq_test_support::node::START_TIME;
use motemq_wire::Code;

use crate::test_broker::*;

/// A client with a keep-alive of a minute, and a will.
fn device(broker: &mut TestBroker, text: &str, delay: u64) -> ClientId {
    let (topic, payload) = (Topic::stored("state"), text.as_bytes());
    let will = Will {
        ttl: None,
        topic,
        qos: Qos::AtLeastOnce,
        retain: true,
        options: &[],
        payload,
        delay,
    };
    let settings = ClientSettings { keep_alive: MINUTE, ..hello().settings };
    broker.connect(Connect {
        account: None,
        name: Some(Name::stored("pump")),
        session: None,
        will: Some(will),
        settings,
    })
}

fn return_without_will(broker: &mut TestBroker) {
    broker.connect(Connect { name: Some(Name::stored("pump")), ..hello() });
}

fn next_answer(broker: &mut TestBroker, client: ClientId) -> (u64, Answer) {
    let wait = broker.wait_until(|broker| !broker.inbox(client).answers.is_empty());
    (wait, broker.answer(client).unwrap())
}

#[test]
fn silence_is_probed_at_the_keep_alive_and_closed_at_one_and_a_half() {
    let mut broker = TestBroker::new();
    let (watcher, pump) = (broker.watcher("state"), device(&mut broker, "gone", 0));
    assert_eq!(next_answer(&mut broker, pump), (60_000, Answer::Probe));
    broker.wait(29_999);
    broker.node.engine.handle_heard(pump);
    assert_eq!(next_answer(&mut broker, pump), (60_000, Answer::Probe));
    assert_eq!(next_answer(&mut broker, pump), (30_000, Answer::Close(Code::TIMED_OUT)));
    assert_eq!(broker.texts(watcher), ["gone"]);
}

#[test]
fn a_clock_step_disconnects_nobody() {
    let mut broker = TestBroker::new();
    let pump = device(&mut broker, "gone", 0);
    for wall in [START_TIME + 365 * DAY, 0, START_TIME] {
        broker.set_wall(wall);
        broker.wait(SECOND);
    }
    assert_eq!(next_answer(&mut broker, pump), (57_000, Answer::Probe));
}

#[test]
fn a_will_is_published_only_without_a_goodbye() {
    let mut broker = TestBroker::new();
    let watcher = broker.watcher("state");
    let pump = device(&mut broker, "first", 0);
    broker.leave(pump);
    let pump = device(&mut broker, "second", 0);
    broker.drop_connection(pump);
    broker.wait(DAY);
    assert_eq!(
        (broker.texts(watcher).first(), broker.status().retained),
        (Some(&"second".into()), 1)
    );
    assert_eq!(broker.status().stats.published, 1);
}

#[test]
fn a_delayed_will_waits_for_the_name_to_return() {
    let mut broker = TestBroker::new();
    let watcher = broker.watcher("state");
    let pump = device(&mut broker, "first", 10 * SECOND);
    broker.drop_connection(pump);
    broker.wait(10 * SECOND - 1);
    let pump = device(&mut broker, "second", 10 * SECOND);
    broker.drop_connection(pump);
    let (wait, got) = broker.wait_for(watcher);
    assert_eq!((wait, &*got.text), (10_000, "second"));
}

#[test]
fn a_takeover_publishes_no_will() {
    let mut broker = TestBroker::new();
    let pump = device(&mut broker, "gone", 0);
    return_without_will(&mut broker);
    broker.drop_connection(pump);
    broker.wait(DAY);
    assert_eq!(broker.status().stats.published, 0);
}

#[test]
fn after_a_restart_a_will_is_published_unless_its_client_returns() {
    for returns in [false, true] {
        let mut broker = TestBroker::new();
        device(&mut broker, "gone", 0);
        broker.restart_at(START_TIME + DAY);
        let watcher = broker.watcher("state");
        broker.wait(89_999);
        assert_eq!(broker.texts(watcher), NOTHING);
        if returns {
            return_without_will(&mut broker);
        }
        broker.wait(1);
        assert_eq!(broker.texts(watcher).len(), usize::from(!returns));
        broker.restart_at(broker.wall());
        broker.wait(DAY);
        assert_eq!(broker.status().stats.published, 0);
    }
}

#[test]
fn a_will_from_before_a_restart_is_dropped_once_its_topic_is_published_to() {
    for (topic, restarts_again) in [("state", false), ("state", true), ("state/other", false)] {
        let mut broker = TestBroker::new();
        device(&mut broker, "offline", 0);
        broker.restart_at(START_TIME + DAY);
        broker.publish(topic, &["online"]);
        if restarts_again {
            broker.restart_at(broker.wall());
        }
        let watcher = broker.watcher("state");
        broker.wait(DAY);
        assert_eq!(broker.texts(watcher).is_empty(), topic == "state");
    }
}

#[test]
fn a_publish_leaves_the_will_of_a_connected_client_alone() {
    let mut broker = TestBroker::new();
    device(&mut broker, "offline", 0);
    broker.restart_at(START_TIME + DAY);
    let pump = device(&mut broker, "offline", 0);
    broker.publish("state", &["online"]);
    let watcher = broker.watcher("state");
    broker.drop_connection(pump);
    assert_eq!(broker.wait_for(watcher).1.text, "offline");
}
