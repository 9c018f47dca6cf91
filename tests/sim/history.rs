//! The history on the faulty disk: every reading whose write succeeded comes back exactly, once and
//! in order, and no other reading is made up.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use motemq::internals::history::{Settings, check};
use motemq_test_support::history_node::HistoryNode;
use motemq_test_support::node::START_TIME;

use crate::counts::Counts;
use crate::disk::{FakeDisk, IgnoredSyncs};

/// A reading's topic, time and field.
type Key = (String, u64, String);

struct Run {
    rng: Rng,
    disk: FakeDisk,
    settings: Settings,
    node: HistoryNode<FakeDisk>,
    /// Every reading that was published and may still be there.
    sent: BTreeMap<Key, String>,
    /// Those that must be there, and those that will be after the next write.
    written: BTreeSet<Key>,
    pending: BTreeSet<Key>,
    counts: Counts,
}

pub fn run(seed: u64, ignored_syncs: Option<IgnoredSyncs>) -> Counts {
    let mut rng = Rng::with_seed(seed);
    let disk = FakeDisk::new(rng.fork(), ignored_syncs);
    let settings = Settings { interval: 0, ..Settings::default() };
    let node = HistoryNode::start(disk.clone(), &settings, START_TIME).unwrap();
    let (sent, written, pending, counts) = Default::default();
    let mut run = Run { rng, disk, settings, node, sent, written, pending, counts };
    let (topics, burst) = (run.rng.u8(1..12), [3, 15, 60][run.rng.usize(..3)]);
    for _ in 0..40 {
        (0..run.rng.u32(..burst)).for_each(|_| run.publish(topics));
        run.step();
    }
    run.restart();
    assert_eq!(check(&run.disk).unwrap().damage, [""; 0], "a crash left damage");
    run.counts.merge(&run.disk.state().counts);
    run.counts
}

impl Run {
    fn publish(&mut self, topics: u8) {
        let rng = &mut self.rng;
        self.node.wait(rng.u64(1..20_000));
        let topic = format!("site/{}/state", rng.u8(..topics));
        let time = self.node.now.wall - if rng.u8(..8) == 0 { rng.u64(..50_000_000) } else { 0 };
        let mut members = Vec::new();
        for field in ["a", "b", "c"].into_iter().skip(rng.usize(..3)) {
            let value = match rng.u8(..10) {
                0 => rng.bool().to_string(),
                1 => rng.u64(..).to_string(),
                _ => (f64::from(rng.i16(-300..300)) / 8.0).to_string(),
            };
            let key = (topic.clone(), time, field.to_owned());
            // A second reading for the same time is a resend.
            members.push(format!(r#""{field}":{}"#, self.sent.entry(key.clone()).or_insert(value)));
            self.pending.insert(key);
        }
        self.node.publish_taken(&topic, &format!("{{{}}}", members.join(",")), time);
    }

    fn step(&mut self) {
        {
            let (mut disk, rng) = (self.disk.state(), &mut self.rng);
            disk.crash_after = (rng.u8(..5) == 0).then(|| rng.u32(..10));
            disk.failure_percent = if rng.u8(..6) == 0 { 15 } else { 0 };
            disk.read_failure_percent = if rng.u8(..10) == 0 { 15 } else { 0 };
            disk.set_room((rng.u8(..10) == 0).then(|| rng.usize(..500)));
        }
        if self.node.flush().is_ok() {
            self.written.append(&mut self.pending);
            match self.rng.u8(..12) {
                0 => drop(self.node.save_series()),
                1 => self.delete(),
                _ => {}
            }
        }
        let has_crashed = self.disk.state().crashed;
        if has_crashed || self.rng.u8(..10) == 0 {
            self.restart();
        } else if self.rng.u8(..10) == 0 {
            self.mend_disk();
            self.verify();
        }
    }

    fn delete(&mut self) {
        let doomed = |topic: &str, field: &str| topic == "site/0/state" || field == "a";
        self.written.retain(|key| !doomed(&key.0, &key.2));
        self.node.history.recorder.remove(&doomed);
        if self.node.store.delete(&doomed).and_then(|()| self.node.save_series()).is_ok() {
            self.sent.retain(|key, _| !doomed(&key.0, &key.2));
            self.counts.add("history: series deleted");
        }
    }

    fn mend_disk(&mut self) {
        let mut disk = self.disk.state();
        (disk.crashed, disk.crash_after) = (false, None);
        (disk.failure_percent, disk.read_failure_percent) = (0, 0);
        disk.set_room(None);
    }

    fn restart(&mut self) {
        self.mend_disk();
        if self.rng.u8(..4) > 0 {
            self.disk.state().cut_power();
            self.counts.add("fault: power cut");
        }
        self.pending.clear();
        let wall = self.node.now.wall;
        self.node = HistoryNode::start(self.disk.clone(), &self.settings, wall).unwrap();
        self.verify();
    }

    fn verify(&mut self) {
        let readings = self.node.readings().unwrap();
        assert!(readings.is_sorted_by_key(|it| (&it.0, it.1)), "they are out of order");
        let mut found = BTreeSet::new();
        for (topic, time, field, value) in readings {
            let key = (topic, time, field);
            assert_eq!(self.sent.get(&key), Some(&value), "invented: {key:?}");
            assert!(found.insert(key), "repeated: a reading at {time}");
        }
        let lost = self.written.union(&self.pending).find(|key| !found.contains(key));
        assert!(lost.is_none(), "lost: {lost:?}");
        self.counts.add_many("checked: reading came back", found.len() as u64);
    }
}
