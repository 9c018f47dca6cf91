//! A broker starts whatever has happened to its files, or else touches nothing.

use std::fs;
use std::path::{Path, PathBuf};

use motemq_test_support::harness::*;

/// A broker with a backlog, each message of which was synced before the next came.
async fn backlog() -> (Broker, Vec<String>) {
    let broker = Broker::start("");
    let client = broker.client().await;
    create_group(&client, "jobs", "g").await;
    let payloads: Vec<_> = (0..10).map(|n| format!("job number {n}")).collect();
    for payload in &payloads {
        soon(client.publish("jobs", payload)).await.unwrap();
    }
    soon(client.close()).await.unwrap();
    (broker, payloads)
}

/// The file of this kind that holds `text`, its bytes, and where `text` is in them.
fn find(setup: &Setup, suffix: &str, text: &str) -> (PathBuf, Vec<u8>, usize) {
    let found = setup.files(suffix).into_iter().find_map(|path| {
        let bytes = fs::read(&path).unwrap();
        let at = bytes.windows(text.len()).position(|window| window == text.as_bytes())?;
        Some((path, bytes, at))
    });
    found.unwrap()
}

fn flip_a_bit(setup: &Setup, suffix: &str, text: &str) -> (PathBuf, Vec<u8>) {
    let (path, mut bytes, at) = find(setup, suffix, text);
    bytes[at] ^= 1;
    fs::write(&path, &bytes).unwrap();
    (path, bytes)
}

fn name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

fn set_aside(path: &Path) -> Vec<u8> {
    fs::read(path.with_added_extension("damaged")).unwrap()
}

#[tokio::test]
async fn a_damaged_snapshot_is_set_aside_and_never_overwritten() {
    let (mut broker, payloads) = backlog().await;
    let mut damaged = Vec::new();
    for _ in 0..2 {
        soon(broker.client().await.publish("value", "will be hit").retain()).await.unwrap();
        let setup = broker.stop();
        let (path, bytes) = flip_a_bit(&setup, ".snapshot", "will be hit");
        broker = setup.start();
        assert_has(&broker.log(), &[name(&path), "damaged bytes", "set aside"]);
        damaged.push((path, bytes));
    }
    assert_eq!(drain(&broker.client().await, "jobs", "g").await, payloads);
    let setup = broker.stop().start().stop();
    for (path, bytes) in damaged {
        assert_eq!(set_aside(&path), bytes);
    }
    assert_has(&setup.data(&["check"]).success(), &["set aside earlier", "no damage"]);
}

#[tokio::test]
async fn a_snapshot_of_noise_does_not_stop_the_start() {
    let setup = backlog().await.0.stop();
    let path = setup.files(".snapshot").remove(0);
    let mut noise = vec![0; 5000];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    fs::write(&path, &noise).unwrap();
    let broker = setup.start();
    assert_has(&broker.log(), &[name(&path), "set aside"]);
    let client = broker.client().await;
    create_group(&client, "new", "g").await;
    soon(client.publish("new", "life")).await.unwrap();
    assert_eq!(drain(&client, "new", "g").await, ["life"]);
    let _setup = broker.stop();
    assert_eq!(set_aside(&path), noise);
}

#[tokio::test]
async fn damage_in_the_journal_costs_only_its_record() {
    // After a stop the segment is behind a snapshot, and is not read until it is needed.
    for signal in [Signal::KILL, Signal::TERM] {
        let (broker, mut payloads) = backlog().await;
        let setup = broker.end(signal);
        let (path, bytes) = flip_a_bit(&setup, ".journal", &payloads.remove(4));
        let before = setup.fingerprint();
        let check = setup.data(&["check"]);
        assert_has(&check.stdout, &[&format!("DAMAGED: {}", name(&path))]);
        check.failure(&["there is damage"]);
        assert_eq!(setup.fingerprint(), before);

        let mut broker = setup.start();
        assert_eq!(drain(&broker.client().await, "jobs", "g").await, payloads);
        broker.process.wait_for_stderr("set aside");
        assert_eq!(set_aside(&path), bytes);
    }
}

#[tokio::test]
async fn a_torn_tail_is_cut_and_writing_goes_on() {
    for filler in [&[][..], &[0; 4096], &[0xa5; 100]] {
        let (broker, mut payloads) = backlog().await;
        let setup = broker.end(Signal::KILL);
        let (path, bytes, at) = find(&setup, ".journal", &payloads[9]);
        fs::write(path, [&bytes[..at + 3], filler].concat()).unwrap();
        assert_has(&setup.data(&["check"]).success(), &["unfinished write", "9 waiting"]);

        let broker = setup.start();
        assert_has(&broker.log(), &["cut off"]);
        payloads[9] = "after the tear".into();
        soon(broker.client().await.publish("jobs", &payloads[9])).await.unwrap();
        let broker = broker.end(Signal::KILL).start();
        assert_eq!(drain(&broker.client().await, "jobs", "g").await, payloads);
        assert_eq!((broker.log(), broker.setup.files(".damaged")), (String::new(), vec![]));
    }
}

#[tokio::test]
async fn a_newer_format_stops_the_start_and_is_not_touched() {
    let setup = backlog().await.0.end(Signal::KILL);
    fs::write(setup.path("data/000000000009-anything.v99.journal"), "from the future").unwrap();
    let before = setup.fingerprint();
    Process::spawn(setup.command()).wait().failure(&["format 99", "newer MoteMQ"]);
    setup.data(&["check"]).failure(&["format 99", "newer MoteMQ"]);
    assert_eq!(setup.fingerprint(), before);
}

#[tokio::test]
async fn a_lost_segment_is_logged_and_its_messages_are_counted_by_the_check() {
    let broker = Broker::start("disk.quota = '1MiB'");
    let client = broker.client().await;
    create_group(&client, "jobs", "g").await;
    for n in 0..100 {
        soon(client.publish("jobs", &format!("job {n:03}{:1000}", ""))).await.unwrap();
    }
    let setup = broker.stop();
    let (path, bytes, _) = find(&setup, ".journal", "job 050");
    let lost = String::from_utf8_lossy(&bytes).matches("job 0").count();
    fs::remove_file(&path).unwrap();
    let (check, missing) = (setup.data(&["check"]), format!("{} is missing", name(&path)));
    let count = format!("DAMAGED: group \"g\" is missing {lost} of its 100 waiting messages");
    assert_has(&check.stdout, &[&format!("DAMAGED: {missing}"), &count]);
    check.failure(&["there is damage"]);

    let broker = setup.start();
    assert_has(&broker.log(), &[&missing]);
    assert_eq!(drain(&broker.client().await, "jobs", "g").await.len(), 100 - lost);
    assert_has(&broker.stop().data(&["check"]).success(), &["no damage"]);
}

#[tokio::test]
async fn a_lost_snapshot_is_reported() {
    let setup = backlog().await.0.stop();
    let path = setup.files(".snapshot").remove(0);
    fs::remove_file(&path).unwrap();
    let (check, missing) = (setup.data(&["check"]), format!("{} is missing", name(&path)));
    assert_has(&check.stdout, &[&format!("DAMAGED: {missing}")]);
    check.failure(&["there is damage"]);
    assert_has(&setup.start().log(), &[&missing]);
}

#[tokio::test]
async fn a_restored_backup_gives_out_no_id_that_the_original_did() {
    let (mut original, copy) = (backlog().await.0, Setup::new(""));
    original.setup.data(&["backup", copy.path("data").to_str().unwrap()]).success();
    let (mut restored, mut ids) = (copy.start(), std::collections::BTreeSet::new());
    for _ in 0..3 {
        for broker in [&original, &restored] {
            let client = broker.client().await;
            for _ in 0..20 {
                assert!(ids.insert(soon(client.publish("jobs", "x")).await.unwrap().id));
            }
        }
        [original, restored] = [original, restored].map(|it| it.end(Signal::KILL).start());
    }
}
