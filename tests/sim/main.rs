//! A deterministic simulator: the real broker and client core on a simulated disk, network and
//! clock, all driven by one seed.
//!
//! `script` has the steps of a run, `disk` and `net` list the faults, and `checker` checks the
//! results. `site` is a second kind of run, with MQTT clients that overload the broker, and
//! `history` a third, for the history's files. `scenarios` has runs that are built by hand.
//!
//! `SIM_SEED` is the first seed and `SIM_COUNT` how many to run. `SIM_TRACE=1` prints every event.

macro_rules! trace {
    ($now:expr, $($message:tt)+) => {
        if crate::tracing() {
            println!("{:>7} {}", $now, format_args!($($message)+));
        }
    };
}

mod broker;
mod checker;
mod counts;
mod device;
mod disk;
#[cfg(feature = "history")]
mod history;
mod net;
mod plan;
mod scenarios;
mod script;
mod site;
mod sockets;
mod upgrade;
mod world;

use std::sync::LazyLock;
use std::{env, panic};

use motemq::internals::engine::record::{Record, Records};
use motemq::internals::store::disk::{Disk, File};
use motemq::internals::store::{Job, OnReadError, Store};

use counts::Counts;
use disk::{FakeDisk, IgnoredSyncs};

const BATCH: u64 = 250;
const SITE_BATCH: u64 = 100;
/// A batch stops after this many failures.
const MAX_FAILURES: usize = 30;

/// Events that a full batch must include at least once.
const EXERCISED: &[&str] = &[
    "checked: confirmed message arrived",
    "checked: stuck message arrived",
    "dropped: expired",
    "dropped: queue full",
    "fault: clock set back",
    "fault: clock set forward",
    "fault: clock starts in 1970",
    "fault: datagram dropped",
    "fault: datagram duplicated",
    "fault: datagram reordered",
    "fault: dirty pages dropped",
    "fault: failed folder sync",
    "fault: failed read",
    "fault: failed sync",
    "fault: failed write",
    "fault: flipped bit",
    "fault: forgotten create, rename or remove",
    "fault: link cut",
    "fault: lost write",
    "fault: power cut",
    "fault: recovery cut short",
    "fault: reordered write",
    "fault: torn write",
    "fault: write to a full disk",
    "refused: memory",
    "refused: queue full",
    "refused: storage",
    "stop: clean",
    "storage: damage set aside",
    "storage: read of spilled messages",
    "storage: reserve regained",
    "storage: segment rewritten",
    "storage: segments merged",
    "storage: segments removed",
    "storage: snapshot",
    "storage: torn tail cut",
    "work: dead letter",
    "work: delivery left unacked",
    "work: durability switched",
    "work: group deleted",
    "work: nack",
    "work: resend recognised",
    "work: schedule cancelled",
];

/// The same for a batch of messy sites.
const EXERCISED_ON_SITES: &[&str] = &[
    "checked: bystander's message arrived",
    "checked: bystander's retained value",
    "checked: loss counted exactly",
    "checked: loss to damage counted",
    "checked: reject queue kept its message",
    "dropped: missing",
    "dropped: queue full",
    "dropped: session evicted",
    "dropped: storage",
    "fault: failed read",
    "fault: power cut",
    "fault: sector zeroed",
    "fault: segment emptied",
    "fault: segment removed",
    "site: account",
    "site: crowd's request refused",
    "site: dead session",
    "site: QoS 0 flood",
    "site: silent client",
    "stop: clean",
];

#[test]
fn every_promise_holds() {
    run_batch("every_promise_holds", BATCH, EXERCISED, |seed| script::run(seed, None));
}

#[test]
fn a_messy_site_costs_bystanders_nothing() {
    run_batch("a_messy_site", SITE_BATCH, EXERCISED_ON_SITES, site::run);
}

#[cfg(feature = "history")]
#[test]
fn the_history_keeps_what_it_wrote() {
    let exercised = [
        "checked: reading came back",
        "fault: failed read",
        "fault: failed sync",
        "fault: forgotten create, rename or remove",
        "fault: power cut",
        "fault: write to a full disk",
        "history: series deleted",
    ];
    run_batch("the_history_keeps", SITE_BATCH, &exercised, |seed| history::run(seed, None));
    for ignored in [IgnoredSyncs::Files, IgnoredSyncs::Folders] {
        let run = |seed| catch(move || history::run(seed, Some(ignored)));
        assert!((0..SITE_BATCH).any(|seed| run(seed).is_err_and(|why| why.starts_with("lost:"))));
    }
}

#[test]
fn a_seed_always_runs_the_same() {
    (0..5).for_each(|seed| assert_eq!(run(seed, None), run(seed, None)));
    (0..3).for_each(|seed| assert_eq!(site::run(seed), site::run(seed)));
}

#[test]
fn a_disk_that_ignores_file_syncs_is_caught() {
    assert_loses(IgnoredSyncs::Files);
}

#[test]
fn a_disk_that_ignores_folder_syncs_is_caught() {
    assert_loses(IgnoredSyncs::Folders);
}

/// One start truncates a segment to zero bytes and is killed. The next removes it, and loses power.
#[test]
fn a_removed_empty_segment_does_not_come_back() {
    for seed in 0..20 {
        let disk = FakeDisk::new(fastrand::Rng::with_seed(seed), None);
        let open =
            || Store::open(disk.clone(), 4096, 1, seed, OnReadError::Fail, &mut |_| {}).unwrap();
        open();
        let name = disk.list().unwrap().into_iter().find(|name| disk::is_data(name)).unwrap();
        let file = disk.open(&name).unwrap();
        file.write(0, b"torn").and_then(|()| file.sync()).and_then(|()| file.truncate(0)).unwrap();
        let records = Records::from_iter([Record::Garbage { bytes: 0 }]);
        open().store.run(Job::Append { records, first_seq: 0, sync: true }).result.unwrap();
        disk.state().cut_power();
        assert_eq!(open().findings.damage, []);
    }
}

/// Checks that some seed loses a message on a disk that ignores syncs, and passes on a sound one.
fn assert_loses(ignored_syncs: IgnoredSyncs) {
    let loses =
        |&seed: &u64| run(seed, Some(ignored_syncs)).is_err_and(|why| why.starts_with("lost:"));
    let seed = (0..BATCH).find(loses).expect("no checker saw a loss");
    run(seed, None).unwrap();
}

/// Runs the seeds that the environment asks for, or else the first `batch`.
fn run_batch(test: &str, batch: u64, exercised: &[&str], run: fn(u64) -> Counts) {
    let (first, count) = (setting("SIM_SEED", 0), setting("SIM_COUNT", batch));
    let mut total = Counts::default();
    let outcomes = (first..first + count).map(|seed| (seed, catch(|| run(seed))));
    let failures: Vec<_> = outcomes
        .filter_map(|(seed, outcome)| {
            let why = outcome.map(|counts| total.merge(&counts)).err()?;
            // Printed at once, since a long run may be interrupted.
            eprintln!("seed {seed} failed");
            Some(format!(
                "seed {seed}: {:.200}\n  SIM_SEED={seed} SIM_COUNT=1 SIM_TRACE=1 \
                 cargo test -p motemq --features internals --test sim {test}",
                why.lines().next().unwrap_or_default()
            ))
        })
        .take(MAX_FAILURES)
        .collect();
    println!("{count} seeds from {first}:\n{total}");
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
    for what in exercised.iter().filter(|_| count >= batch) {
        assert!(total.get(what) > 0, "no run had this: {what}");
    }
}

fn run(seed: u64, ignored_syncs: Option<IgnoredSyncs>) -> Result<Counts, String> {
    catch(|| script::run(seed, ignored_syncs))
}

fn catch(run: impl FnOnce() -> Counts + panic::UnwindSafe) -> Result<Counts, String> {
    panic::catch_unwind(run).map_err(|panic| match panic.downcast() {
        Ok(text) => *text,
        Err(panic) => panic.downcast_ref::<&str>().copied().unwrap_or_default().into(),
    })
}

fn setting(name: &str, default: u64) -> u64 {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} must be a number"));
    env::var(name).map_or(default, parse)
}

fn tracing() -> bool {
    static TRACING: LazyLock<bool> = LazyLock::new(|| setting("SIM_TRACE", 0) > 0);
    *TRACING
}
