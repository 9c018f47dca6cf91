//! Failed attempts, and the ladder.

use motemq::internals::engine::Limits;

use crate::rig::*;

const LADDER: [u64; 10] = [
    5_000, 30_000, 180_000, 540_000, 900_000, 1_800_000, 3_600_000, 7_200_000, 7_200_000, 7_200_000,
];

#[test]
fn every_rung_is_exact() {
    assert_eq!(climb(Rig::new(), LADDER.len()), LADDER);
}

#[test]
fn the_ladder_can_be_set_and_without_max_attempts_never_ends() {
    let waits = climb(Rig::with(Limits { retry_ladder: vec![7, 20], ..Limits::default() }), 300);
    assert_eq!((waits[0], &waits[1..]), (7, &[20; 299][..]));
}

/// Nacks one message again and again, and returns the waits.
fn climb(mut rig: Rig, failures: usize) -> Vec<u64> {
    let worker = rig.worker("t", "g");
    rig.publish("t", &["x"]);
    let mut got = rig.one(worker);
    let fail = |failure| {
        rig.nack(worker, &got);
        let (wait, again) = rig.wait_for(worker);
        assert_eq!((again.id, again.attempt as usize), (got.id, failure + 2));
        got = again;
        wait
    };
    (0..failures).map(fail).collect()
}

#[test]
fn an_ack_timeout_after_3_minutes_is_a_failed_attempt() {
    let mut rig = Rig::new();
    let worker = rig.worker("t", "g");
    rig.publish("t", &["x"]);
    let first = rig.one(worker);
    assert_eq!(rig.wait_until(|rig| rig.queue("g").retrying == 1), 180_000);
    rig.ack(worker, &first);
    let (wait, second) = rig.wait_for(worker);
    assert_eq!((wait, second.attempt), (5_000, 2), "the late ack is ignored");
    let (wait, third) = rig.wait_for(worker);
    assert_eq!((wait, third.attempt), (180_000 + 30_000, 3));
}

#[test]
fn an_ack_just_in_time_ends_the_message() {
    let mut rig = Rig::new();
    let worker = rig.worker("t", "g");
    rig.publish("t", &["x"]);
    rig.wait(179_999);
    assert_eq!(rig.drain(worker), ["x"]);
    rig.wait(DAY);
    assert_eq!((rig.texts(worker).len(), rig.queue("g").bytes), (0, 0));
}

#[test]
fn a_retry_does_not_block_those_behind_it() {
    let mut rig = Rig::new();
    let worker = rig.worker("t", "g");
    rig.set_window(worker, 1);
    rig.publish("t", &["bad", "2", "3"]);
    let bad = rig.one(worker);
    rig.nack(worker, &bad);
    assert_eq!(rig.drain(worker), ["2", "3"]);
    assert_eq!(rig.wait_for(worker).1.text, "bad");
}

#[test]
fn sessions_and_watches_use_the_ladder_too() {
    for hello in [hello(), remembered("pump")] {
        let mut rig = Rig::new();
        let client = rig.connect(hello);
        rig.subscribe(client, "t", None);
        rig.publish("t", &["x"]);
        let got = rig.one(client);
        rig.nack(client, &got);
        assert_eq!(rig.wait_for(client).0, 5_000);
    }
}

#[test]
fn a_retry_keeps_its_count_and_its_time_through_a_restart_and_a_clock_step() {
    let mut rig = Rig::new();
    let worker = rig.worker("t", "g");
    rig.publish("t", &["x"]);
    for _ in 0..3 {
        let (_, got) = rig.wait_for(worker);
        rig.nack(worker, &got);
    }
    rig.set_wall(rig.wall() + DAY);
    rig.wait(MINUTE);
    rig.restart_at(rig.wall() + 20 * SECOND);
    let worker = rig.worker("t", "g");
    let (wait, got) = rig.wait_for(worker);
    assert_eq!((wait, got.attempt), (100_000, 4));
}
