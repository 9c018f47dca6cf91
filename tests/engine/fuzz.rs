//! The fuzz targets, on their seeds and on seeded changes to those.

use fastrand::Rng;
use motemq::internals::engine::record::{Record, Unacked};
use motemq::internals::engine::{Due, Owner, Qos, Subscription};
use motemq_test_support::fuzz::{frames, handshake, recovery, step, typed};

#[test]
fn every_frames_seed_gets_a_message_delivered() {
    for seed in frames::seeds() {
        let is_built = match seed[0] {
            frames::FOLKMQ => cfg!(feature = "folkmq"),
            frames::MQTT => cfg!(feature = "mqtt"),
            _ => true,
        };
        assert_eq!(frames::run(&seed) > 0, is_built, "mode {}", seed[0]);
    }
}

#[test]
fn a_client_that_declares_the_longest_sleep_is_dropped_in_the_end() {
    let hello = b"\x01\x01\x01\0\0\0\0\0\0\0\x80\x20\x04\xFF\xFF\x03\x04pump\0\0\0";
    let sleep = b"\x0F\x01\xFF\xFF\xFF\xFF\x0F";
    let steps = [&hello[..], sleep].map(|frame| step(frames::FRAME, 0, frame));
    frames::run(&[&[frames::DATAGRAMS], &steps.concat()[..]].concat());
}

#[test]
fn an_undamaged_folder_gives_more_than_a_lost_one() {
    let lost = step(recovery::LOSE, 0, &[0, 0]).repeat(20);
    assert_eq!(recovery::run(&lost), 1);
    assert!(recovery::run(&[]) > 30);
}

#[test]
fn a_forged_record_changes_no_filter_of_a_group() {
    let whole = recovery::run(&[]);
    // The group's id is among these.
    for queue in 1..10 {
        let qos = Qos::AtMostOnce;
        let subscription = Subscription { no_local: true, ..Subscription::plain(qos) };
        for record in [
            Record::Subscribed { queue, filter: "", qos, replaying: false },
            Record::SubscribedWith { queue, filter: "a", subscription, replaying: true },
            Record::Unsubscribed { queue, filter: "a/#" },
        ] {
            assert_eq!(run_forged(&record), whole, "{record:?}");
        }
    }
}

#[test]
fn a_forged_record_that_names_a_message_yet_to_come_changes_no_delivery() {
    let whole = recovery::run(&[]);
    let next = recovery::next_seq_once_forged();
    for seq in [next, next + 1, next + 2, next + 3, 1 << 61] {
        let unacked = Unacked { seq, size: 1, failures: 0 };
        let mut records = vec![
            Record::Scheduled { id: seq, due: Due::Steady(7), size: 0, owner: Owner(0) },
            Record::Group { queue: seq, name: "late", filter: "a/#" },
            Record::Session { queue: seq, name: "late", expiry: None },
        ];
        records.extend((1..10).map(|queue| Record::Retry { queue, unacked, due: Some(0) }));
        for record in records {
            assert_eq!(run_forged(&record), whole, "{record:?}");
        }
    }
}

#[test]
fn changed_frames_do_no_harm() {
    run_changed(&frames::seeds(), 500, frames::run);
}

#[test]
fn changed_folders_are_recovered() {
    run_changed(&recovery::seeds(), 300, recovery::run);
}

#[test]
fn tampering_with_encrypted_udp_does_no_harm() {
    assert!(handshake::seeds().iter().all(|seed| handshake::run(seed) == 2));
    run_changed(&handshake::seeds(), 100, handshake::run);
}

#[test]
fn changed_schemas_and_payloads_give_json_or_nothing() {
    assert!(typed::seeds().iter().all(|seed| typed::run(seed)));
    run_changed(&typed::seeds(), 20_000, typed::run);
}

#[cfg(feature = "history")]
#[test]
fn changed_payloads_and_files_do_the_history_no_harm() {
    use motemq_test_support::fuzz::history;

    let counts = Vec::from_iter(history::seeds().iter().map(|seed| history::run(seed)));
    assert!(counts[0] > 40 && counts.iter().any(|&count| count < counts[0]), "{counts:?}");
    run_changed(&history::seeds(), 2_000, history::run);
}

fn run_forged(record: &Record<'_>) -> usize {
    let mut bytes = Vec::new();
    record.encode(&mut bytes);
    recovery::run(&step(recovery::FORGE, 0, &bytes))
}

fn run_changed<T>(seeds: &[Vec<u8>], runs: u64, run: fn(&[u8]) -> T) {
    for seed in 0..runs {
        let mut rng = Rng::with_seed(seed);
        let mut input = rng.choice(seeds).unwrap().clone();
        for _ in 0..rng.u8(1..6) {
            let at = rng.usize(..input.len());
            input[at] = [rng.u8(..), rng.u8(..16), 0xFF][rng.usize(..3)];
        }
        assert!(std::panic::catch_unwind(|| run(&input)).is_ok(), "seed {seed}: {input:?}");
    }
}
