//! A file that is lost is reported, and what compaction drops is not.

use motemq::DropCause;
use motemq::internals::engine::{Durability, Limits};
use motemq::internals::scheduler::Policy;
use motemq::internals::store::disk::Disk;
use motemq_test_support::node::{Folder, Node, START_TIME};

use crate::test_broker::*;

type Files = Vec<(String, Vec<u8>)>;

/// Starts a broker with segments of 8 KiB.
fn start(files: Files, durability: Durability) -> TestBroker {
    let policy = Policy { disk_quota: 256 * 1024, ..Policy::default() };
    let limits = Limits { durability, ..Limits::default() };
    TestBroker::on(Node::start(Folder::of(files), limits, policy, START_TIME))
}

fn fill(broker: &mut TestBroker, topic: &str, count: usize) {
    broker.idle_group(topic, topic);
    (0..count).for_each(|n| broker.publish(topic, &[&format!("{n:500}")]));
}

#[test]
fn any_segment_but_the_last_is_missed_if_deleted_emptied_or_shortened() {
    let mut broker = start(Vec::new(), Durability::Sync);
    fill(&mut broker, "t", 150);
    let files = broker.node.folder.synced();
    let segments: Vec<_> = (0..files.len()).filter(|&n| files[n].0.ends_with(".journal")).collect();
    assert!(segments.len() > 8 && files.iter().any(|file| file.0.ends_with(".snapshot")));
    let written = segments.iter().rev().skip_while(|&&n| files[n].1.is_empty());
    for (&n, left) in written.skip(1).flat_map(|n| [None, Some(0), Some(20)].map(|it| (n, it))) {
        let mut changed = files.clone();
        match left {
            Some(left) => changed[n].1.truncate(left),
            None => drop(changed.remove(n)),
        }
        let mut broker = start(changed, Durability::Sync);
        let damage = &broker.node.findings.damage;
        assert!(!damage.is_empty(), "{} with {left:?} bytes", files[n].0);
        assert!(damage.iter().all(|it| it.file.to_string() == files[n].0), "{damage:?}");
        broker.settle();
        assert_eq!(start(broker.node.folder.synced(), Durability::Sync).node.findings.damage, []);
    }
}

#[test]
fn a_segment_that_is_deleted_under_a_running_broker_wedges_nothing() {
    let mut broker = start(Vec::new(), Durability::Sync);
    fill(&mut broker, "t", 150);
    broker.node.stop();
    let mut broker = start(broker.node.folder.synced(), Durability::Sync);
    let (name, bytes) = broker.node.folder.synced().remove(1);
    broker.node.folder.remove(&name).unwrap();
    let lost = String::from_utf8_lossy(&bytes).matches(&" ".repeat(490)).count();
    let worker = broker.worker("t", "t");
    assert_eq!((lost > 0, broker.drain(worker).len()), (true, 150 - lost));
    assert!(format!("{:?}", broker.node.scheduler.poll_event()).contains("Missing"));
    assert_eq!(broker.dropped(), [(DropCause::Missing, lost as u64)]);
}

#[test]
fn lost_messages_are_counted_when_unwritten_ones_follow_them() {
    let mut broker = start(Vec::new(), Durability::Sync);
    fill(&mut broker, "t", 3);
    broker.node.stop();
    let mut broker = start(broker.node.folder.synced(), Durability::Sync);
    let (name, _) = broker.node.folder.synced().remove(0);
    broker.node.folder.remove(&name).unwrap();
    broker.send(qos0("t", "unwritten"));
    let worker = broker.worker("t", "t");
    assert_eq!(broker.drain(worker), ["unwritten"]);
    assert_eq!(broker.dropped(), [(DropCause::Missing, 3)]);
}

#[test]
fn what_damage_takes_from_a_backlog_is_counted_once() {
    let mut broker = TestBroker::new();
    fill(&mut broker, "t", 400);
    for at in [10_000, 100_000, 180_000] {
        let mut files = broker.node.folder.synced();
        let (_, journal) = files.iter_mut().max_by_key(|(_, bytes)| bytes.len()).unwrap();
        journal[at..at + 4096].fill(0);
        let node = Node::start(Folder::of(files), Limits::default(), Policy::default(), START_TIME);
        let mut broker = TestBroker::on(node);
        let worker = broker.worker("t", "t");
        let lost = 400 - broker.drain(worker).len() as u64;
        assert_eq!((lost > 6, broker.dropped()), (true, vec![(DropCause::Missing, lost)]));
        broker.restart_at(broker.wall());
        let worker = broker.worker("t", "t");
        assert_eq!((broker.drain(worker).len(), broker.dropped()), (0, vec![]));
    }
}

#[test]
fn a_message_that_is_acked_just_after_its_queue_is_saved_is_not_missed() {
    let mut broker = TestBroker::new();
    let worker = broker.worker("t", "g");
    broker.send(qos1("t", "saved in flight"));
    broker.node.engine.flush();
    let got = broker.one(worker);
    broker.node.engine.ack(worker, got.tag);
    broker.idle_group("forces", "sync");
    broker.cut_power();
    let worker = broker.worker("t", "g");
    assert_eq!((broker.drain(worker).len(), broker.dropped()), (1, vec![]));
}

#[test]
fn compaction_drops_only_what_the_stored_progress_has_passed() {
    for durability in [Durability::Sync, Durability::Interval, Durability::Snapshot] {
        let mut broker = start(Vec::new(), durability);
        fill(&mut broker, "stuck", 1);
        fill(&mut broker, "t", 150);
        broker.node.stop();
        let mut broker = start(broker.node.folder.synced(), durability);
        broker.send(qos0("stuck", "reaches across the rest"));
        let (worker, before) = (broker.worker("t", "t"), broker.node.scheduler.usage().total);
        while broker.queue("t").backlog > 0 {
            broker.take(worker).iter().for_each(|got| broker.ack(worker, got));
            let mut after_cut = start(broker.node.folder.synced(), durability);
            assert_eq!(after_cut.node.findings.damage, []);
            let counted = after_cut.queue("t").backlog + after_cut.queue("t").retrying;
            let worker = after_cut.worker("t", "t");
            assert_eq!(after_cut.drain(worker).len() as u64, counted, "{durability:?}");
        }
        assert!(broker.node.scheduler.usage().total < before * 3 / 4, "{durability:?}");
    }
}

#[test]
fn segments_that_only_a_read_has_passed_are_not_missed() {
    let mut broker = start(Vec::new(), Durability::Sync);
    broker.idle_group("sparse", "sparse");
    broker.send(Outgoing { ttl: Some(MINUTE), ..qos1("sparse", "expires") });
    fill(&mut broker, "t", 150);
    broker.publish("sparse", &["far behind"]);
    broker.wait(2 * MINUTE);
    broker.node.stop();
    let mut broker = start(broker.node.folder.synced(), Durability::Sync);
    let (reader, before) = (broker.worker("sparse", "sparse"), broker.node.scheduler.usage().total);
    assert_eq!(broker.texts(reader), ["far behind"]);
    let worker = broker.worker("t", "t");
    broker.drain(worker);
    broker.wait(MINUTE);
    assert!(broker.node.scheduler.usage().total < before / 2);
    assert_eq!(start(broker.node.folder.synced(), Durability::Sync).node.findings.damage, []);
}

#[test]
fn a_segment_that_compaction_took_from_the_middle_of_a_backlog_is_not_missed() {
    let mut broker = start(Vec::new(), Durability::Sync);
    fill(&mut broker, "stuck", 1);
    fill(&mut broker, "t", 150);
    let worker = broker.worker("t", "t");
    broker.drain(worker);
    broker.wait(MINUTE);
    broker.publish("stuck", &["reaches across the rest"]);
    let mut files = broker.node.folder.synced();
    assert_eq!(start(files.clone(), Durability::Sync).node.findings.damage, []);
    files.retain(|file| !file.0.ends_with(".removed"));
    assert_ne!(start(files, Durability::Sync).node.findings.damage, []);
}

#[test]
fn a_snapshot_whose_first_record_is_damaged_still_has_the_clock() {
    let mut broker = TestBroker::new();
    broker.wait(DAY);
    broker.node.stop();
    let mut files = broker.node.folder.synced();
    files.retain(|file| file.0.ends_with(".snapshot"));
    files[0].1[..8].fill(0);
    let broker = start(files, Durability::Sync);
    assert_ne!(broker.node.findings.damage, []);
    assert!(broker.now() >= DAY);
}
