//! Cuts the power at each disk operation of the first start and snapshot on a folder of format 1.

use std::fs;

use motemq::internals::engine::Limits;
use motemq::internals::engine::record::{Read, Records};
use motemq::internals::scheduler::{Policy, Recovered, recover};
use motemq::internals::store::disk::{Disk, File};
use motemq::internals::store::{Allowance, Job, OnReadError, Outcome};

use crate::disk::FakeDisk;

#[test]
fn a_power_cut_during_an_upgrade_loses_nothing() {
    let whole = contents(&old_folder(0));
    assert!(whole.iter().any(|line| line.contains("wake up")), "{whole:?}");
    for crash_after in 0.. {
        let mut has_crashed = false;
        for seed in 0..8 {
            let disk = old_folder(seed);
            disk.state().crash_after = Some(crash_after);
            if let Some(Recovered { mut engine, mut scheduler, mut store, .. }) = start(&disk) {
                scheduler.save();
                while !disk.state().crashed {
                    match scheduler.poll_job(&mut engine) {
                        Some(job) => scheduler.handle_done(&mut engine, store.run(job)),
                        None if scheduler.is_idle() => break,
                        None => {}
                    }
                }
            }
            has_crashed |= std::mem::take(&mut disk.state().crashed);
            disk.state().crash_after = None;
            let has_saved = disk.list().unwrap().iter().any(|it| it.ends_with(".v2.snapshot"));
            disk.state().cut_power();
            assert_eq!(contents(&disk), whole, "after {crash_after} operations, seed {seed}");
            if !has_crashed {
                return assert!(has_saved);
            }
        }
    }
}

fn old_folder(seed: u64) -> FakeDisk {
    let disk = FakeDisk::new(fastrand::Rng::with_seed(seed), None);
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/format-1");
    for entry in fs::read_dir(fixture).unwrap().map(Result::unwrap) {
        let file = disk.create(entry.file_name().to_str().unwrap()).unwrap();
        file.write(0, &fs::read(entry.path()).unwrap()).and_then(|()| file.sync()).unwrap();
    }
    disk.sync().unwrap();
    disk
}

/// Starts with a wall clock of 1970, so that nothing has come due.
fn start(disk: &FakeDisk) -> Option<Recovered<FakeDisk>> {
    let policy = Policy { disk_quota: 64 * 1024, ..Policy::default() };
    recover(disk.clone(), Limits::default(), policy, 0, 1).ok()
}

/// The counts that a start finds, and every body that it needs.
fn contents(disk: &FakeDisk) -> Vec<String> {
    let Recovered { engine, mut store, findings, .. } = start(disk).unwrap();
    assert_eq!(findings.damage, []);
    let (status, live) = (engine.inspect().status(), engine.live_set(&(0..u64::MAX)));
    let mut lines = vec![format!("{} {}", status.scheduled, status.retained)];
    lines.extend(status.queues.iter().map(|queue| {
        format!(
            "{:?}",
            (&queue.name, &queue.filters, queue.backlog, queue.retrying, queue.dead_letters)
        )
    }));
    let (last, max_bytes) = (engine.last_seq(), usize::MAX);
    let backlog = |&(queue, first)| Read::Backlog { queue, first, last, max_bytes };
    let others = Read::Bodies { queue: None, seqs: live.others };
    let mut bodies = Records::default();
    for read in live.backlogs.iter().map(backlog).chain([others]) {
        let allowance = Allowance { index_bytes: usize::MAX, on_error: OnReadError::Fail };
        let result = store.run(Job::Read(read, allowance)).result;
        let Ok(Outcome::Found(_, found)) = result else { panic!("{result:?}") };
        bodies.append(&found.records);
    }
    lines.extend(bodies.iter().map(|body| String::from_utf8_lossy(body).into()));
    lines
}
