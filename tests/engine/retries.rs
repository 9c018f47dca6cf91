//! Failed attempts, and the delays of `retry.ladder`.

use motemq::internals::engine::Limits;

use crate::test_broker::*;

const LADDER: [u64; 10] = [
    5_000, 30_000, 180_000, 540_000, 900_000, 1_800_000, 3_600_000, 7_200_000, 7_200_000, 7_200_000,
];

#[test]
fn every_retry_delay_is_exact() {
    assert_eq!(retry_delays(TestBroker::new(), LADDER.len()), LADDER);
}

#[test]
fn the_ladder_can_be_set_and_without_max_attempts_never_ends() {
    let waits = retry_delays(
        TestBroker::with(Limits { retry_ladder: vec![7, 20], ..Limits::default() }),
        300,
    );
    assert_eq!((waits[0], &waits[1..]), (7, &[20; 299][..]));
}

/// Nacks one message again and again, and returns the waits.
fn retry_delays(mut broker: TestBroker, failures: usize) -> Vec<u64> {
    let worker = broker.worker("t", "g");
    broker.publish("t", &["x"]);
    let mut got = broker.one(worker);
    let fail = |failure| {
        broker.nack(worker, &got);
        let (wait, again) = broker.wait_for(worker);
        assert_eq!((again.id, again.attempt as usize), (got.id, failure + 2));
        got = again;
        wait
    };
    (0..failures).map(fail).collect()
}

#[test]
fn an_ack_timeout_after_3_minutes_is_a_failed_attempt() {
    let mut broker = TestBroker::new();
    let worker = broker.worker("t", "g");
    broker.publish("t", &["x"]);
    let first = broker.one(worker);
    assert_eq!(broker.wait_until(|broker| broker.queue("g").retrying == 1), 180_000);
    broker.ack(worker, &first);
    let (wait, second) = broker.wait_for(worker);
    assert_eq!((wait, second.attempt), (5_000, 2), "the late ack is ignored");
    let (wait, third) = broker.wait_for(worker);
    assert_eq!((wait, third.attempt), (180_000 + 30_000, 3));
}

#[test]
fn an_ack_just_in_time_ends_the_message() {
    let mut broker = TestBroker::new();
    let worker = broker.worker("t", "g");
    broker.publish("t", &["x"]);
    broker.wait(179_999);
    assert_eq!(broker.drain(worker), ["x"]);
    broker.wait(DAY);
    assert_eq!((broker.texts(worker).len(), broker.queue("g").bytes), (0, 0));
}

#[test]
fn a_retry_does_not_block_those_behind_it() {
    let mut broker = TestBroker::new();
    let worker = broker.worker("t", "g");
    broker.set_window(worker, 1);
    broker.publish("t", &["bad", "2", "3"]);
    let bad = broker.one(worker);
    broker.nack(worker, &bad);
    assert_eq!(broker.drain(worker), ["2", "3"]);
    assert_eq!(broker.wait_for(worker).1.text, "bad");
}

#[test]
fn sessions_and_watches_use_the_ladder_too() {
    for hello in [hello(), persistent("pump")] {
        let mut broker = TestBroker::new();
        let client = broker.connect(hello);
        broker.subscribe(client, "t", None);
        broker.publish("t", &["x"]);
        let got = broker.one(client);
        broker.nack(client, &got);
        assert_eq!(broker.wait_for(client).0, 5_000);
    }
}

#[test]
fn a_retry_keeps_its_count_and_its_time_through_a_restart_and_a_clock_step() {
    let mut broker = TestBroker::new();
    let worker = broker.worker("t", "g");
    broker.publish("t", &["x"]);
    for _ in 0..3 {
        let (_, got) = broker.wait_for(worker);
        broker.nack(worker, &got);
    }
    broker.set_wall(broker.wall() + DAY);
    broker.wait(MINUTE);
    broker.restart_at(broker.wall() + 20 * SECOND);
    let worker = broker.worker("t", "g");
    let (wait, got) = broker.wait_for(worker);
    assert_eq!((wait, got.attempt), (100_000, 4));
}
