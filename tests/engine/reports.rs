//! The statistics under `$SYS` that depend on time.

use motemq::internals::engine::NEVER;

use crate::test_broker::*;

/// Subscribes for a moment, and returns the value.
fn read(broker: &mut TestBroker, name: &str) -> f64 {
    let watcher = broker.watcher(&format!("$SYS/broker/{name}"));
    let value = broker.one(watcher).text.parse().unwrap();
    broker.leave(watcher);
    value
}

#[test]
fn a_load_is_a_moving_average_of_events_a_minute() {
    let mut broker = TestBroker::new();
    for _ in 0..300 {
        broker.send(qos0("t", "one"));
        broker.send(qos0("t", "two"));
        broker.wait(SECOND);
    }
    for minutes in [1.0, 5.0, 15.0] {
        let load = read(&mut broker, &format!("load/publish/received/{minutes}min"));
        let expected = 120.0 * (1.0 - f64::exp(-5.0 / minutes));
        assert!((load - expected).abs() < 0.01, "{load} over {minutes} min, not {expected}");
    }
}

#[test]
fn a_load_decays_without_a_wake_up() {
    let mut broker = TestBroker::new();
    read(&mut broker, "load/publish/received/15min");
    (0..1500).for_each(|_| drop(broker.send(qos0("t", "burst"))));
    broker.wait(MINUTE);
    assert_eq!(broker.node.engine.deadline(), NEVER);
    broker.wait(14 * MINUTE);
    let load = read(&mut broker, "load/publish/received/15min");
    assert!((load - 100.0 / std::f64::consts::E).abs() < 0.1, "{load}");
    assert_eq!(read(&mut broker, "load/publish/received/1min"), 0.0);
}

#[test]
fn the_most_clients_and_the_expired_sessions_are_remembered() {
    let mut broker = TestBroker::new();
    let before = read(&mut broker, "clients/maximum");
    [(); 5].map(|()| broker.client()).into_iter().for_each(|client| broker.leave(client));
    broker.idle_session("gone", "t");
    broker.wait(8 * DAY);
    assert_eq!(read(&mut broker, "clients/maximum"), before + 4.0);
    assert_eq!(read(&mut broker, "clients/expired"), 1.0);
}
