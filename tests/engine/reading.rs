//! Reading backlogs back: how much is read, and what follows a read that fails.

use motemq::internals::engine::Limits;
use motemq::internals::scheduler::{Event, Policy, recover};
use motemq::internals::store::OnReadError;
use motemq::internals::store::disk::{Disk, File};
use motemq_test_support::node::{Folder, Handle, Node, START_TIME};

use crate::test_broker::*;

fn text(queue: usize, n: usize) -> String {
    format!("{:<200}", format!("message {n} of {queue}."))
}

/// A broker that has restarted, whose groups each have a topic and have taken turns to get messages.
fn interleaved(memory_budget: usize, groups: usize, each: usize) -> TestBroker {
    let mut broker = TestBroker::with(Limits { memory_budget, ..Limits::default() });
    (0..groups).for_each(|queue| broker.idle_group(&queue.to_string(), "g"));
    for (n, queue) in (0..each).flat_map(|n| (0..groups).map(move |queue| (n, queue))) {
        broker.publish(&queue.to_string(), &[&text(queue, n)]);
    }
    broker.restart_at(broker.wall());
    broker.node.folder.bytes_read.take();
    broker
}

#[track_caller]
fn assert_drains(broker: &mut TestBroker, queue: usize, each: usize) {
    let worker = broker.worker(&queue.to_string(), "g");
    assert!(broker.drain(worker).into_iter().eq((0..each).map(|n| text(queue, n))));
    broker.leave(worker);
}

/// Makes the bytes of this text unreadable, and returns the file with its name and contents.
fn break_block(folder: &Folder, text: &str) -> (Handle, (String, Vec<u8>)) {
    let found = folder.synced().into_iter().find_map(|(name, bytes)| {
        let at = bytes.windows(text.len()).position(|window| window == text.as_bytes())?;
        let file = folder.open(&name).unwrap();
        file.unreadable.replace(at..at + text.len());
        Some((file, (name, bytes)))
    });
    found.unwrap()
}

fn reported(broker: &mut TestBroker) -> Vec<String> {
    let events = std::iter::from_fn(|| broker.node.scheduler.poll_event());
    events
        .filter_map(|it| if let Event::Damage(it) = it { Some(it.to_string()) } else { None })
        .collect()
}

#[test]
fn each_queue_reads_only_its_own_messages() {
    let mut broker = interleaved(64 << 20, 200, 20);
    let stored = broker.node.scheduler.usage().total as usize;
    (0..200).for_each(|queue| assert_drains(&mut broker, queue, 20));
    let read = broker.node.folder.bytes_read.get();
    assert!(read < 3 * stored, "{read} bytes were read, of {stored}");
}

#[test]
fn a_long_backlog_is_read_once() {
    let mut broker = interleaved(64 << 20, 1, 10_000);
    let stored = broker.node.scheduler.usage().total as usize;
    assert_drains(&mut broker, 0, 10_000);
    let read = broker.node.folder.bytes_read.get();
    assert!(read < stored + stored / 10, "{read} bytes were read, of {stored}");
}

#[test]
fn the_index_counts_against_the_budget_and_has_a_ceiling() {
    // With the smaller budget, the index of one segment is already too large.
    for (budget, fits) in [(64 << 20, true), (256 << 10, false)] {
        let mut broker = interleaved(budget, 150, 20);
        broker.node.engine.handle_heard(broker.publisher);
        broker.wait(MINUTE);
        let before = broker.node.engine.memory_used();
        for queue in 0..5 {
            assert_drains(&mut broker, queue, 20);
            broker.wait(MINUTE);
            let index = broker.node.scheduler.usage().index;
            assert!(index <= budget / 8 && (index > 10_000) == fits, "{index} bytes");
            // A drained queue frees its two chunks.
            assert!(!fits || broker.node.engine.memory_used() + 5 * 2 * 32 >= before + index);
        }
    }
}

#[test]
fn a_read_that_fails_for_a_while_loses_nothing() {
    let mut broker = interleaved(64 << 20, 1, 100);
    let (file, _) = break_block(&broker.node.folder, &text(0, 50));
    let worker = broker.worker("0", "g");
    let mut texts = broker.drain(worker);
    broker.wait(9 * MINUTE);
    assert_eq!(texts.len(), 50);
    file.unreadable.take();
    broker.wait(SECOND);
    texts.extend(broker.drain(worker));
    assert!(texts.into_iter().eq((0..100).map(|n| text(0, n))));
    assert_eq!((broker.dropped(), reported(&mut broker)), (vec![], vec![]));
}

#[test]
fn reads_that_are_tried_again_together_keep_to_the_budget() {
    let (memory_budget, len) = (256 << 10, 20_000);
    let mut broker = TestBroker::with(Limits { memory_budget, ..Limits::default() });
    (0..30).for_each(|group| broker.idle_group("t", &group.to_string()));
    broker.publish("t", &[&format!("{:len$}", "large body")]);
    broker.restart_at(broker.wall());
    let (file, _) = break_block(&broker.node.folder, "large body");
    let workers = Vec::from_iter((0..30).map(|group| broker.worker("t", &group.to_string())));
    file.unreadable.take();
    broker.wait(SECOND);
    assert!(broker.node.engine.memory_used() <= memory_budget + memory_budget / 8 + len);
    broker.wait(SECOND);
    assert!(workers.into_iter().all(|worker| broker.drain(worker).len() == 1));
}

#[test]
fn a_block_that_stays_unreadable_holds_up_nobody_for_ever_and_its_file_is_kept() {
    let mut broker = interleaved(64 << 20, 2, 200);
    broker.idle_group("2", "g");
    broker.publish("2", &[&text(2, 0)]);
    broker.restart_at(broker.wall());
    let (_, (name, bytes)) = break_block(&broker.node.folder, "message 100 of 0.");
    let workers = ["0", "1"].map(|topic| broker.worker(topic, "g"));
    assert_eq!(workers.map(|worker| broker.drain(worker).len()), [100; 2]);
    assert_drains(&mut broker, 2, 1);

    broker.wait(10 * MINUTE + 2 * SECOND);
    for worker in workers {
        // One block holds parts of at most 18 messages, and the bytes may lie in two.
        assert!((82..100).contains(&broker.drain(worker).len()));
    }
    let [report] = reported(&mut broker).try_into().unwrap();
    assert!(report.starts_with(&name) && report.contains("unreadable"), "{report}");
    broker.restart_at(broker.wall());
    assert!(broker.node.folder.synced().contains(&(format!("{name}.damaged"), bytes)));
}

#[test]
fn an_unreadable_schedule_does_not_hold_up_a_backlog() {
    let mut broker = interleaved(64 << 20, 1, 10);
    broker.idle_group("later", "g");
    broker.send(Outgoing { due: broker.after(MINUTE), ..qos1("later", "scheduled body") });
    broker.restart_at(broker.wall());
    let (file, _) = break_block(&broker.node.folder, "scheduled body");
    let worker = broker.worker("later", "g");
    broker.wait(2 * MINUTE);
    assert_drains(&mut broker, 0, 10);
    assert_eq!(broker.texts(worker), NOTHING);
    file.unreadable.take();
    assert_eq!(broker.wait_for(worker).1.text, "scheduled body");
}

#[test]
fn a_start_changes_nothing_that_it_cannot_read() {
    let mut broker = TestBroker::new();
    broker.idle_group("0", "g");
    (0..100).for_each(|n| broker.publish("0", &[&text(0, n)]));
    let files = broker.node.folder.synced();
    let folder = Folder::of(files.clone());
    // A hole in the last write would be cut off.
    let (file, (_, bytes)) = break_block(&folder, "message 99 of 0.");
    let failed = recover(folder.clone(), Limits::default(), Policy::default(), START_TIME, 1);
    assert!(failed.is_err_and(|error| error.to_string().contains("cannot read")));
    assert!(folder.synced() == files);

    let policy = Policy { on_read_error: OnReadError::Skip, ..Policy::default() };
    let broker = TestBroker::on(Node::start(folder, Limits::default(), policy, START_TIME));
    assert!(broker.node.findings.damage[0].to_string().contains("unreadable"));
    assert!((65..100).contains(&broker.queue("g").backlog));
    assert_eq!(file.size().unwrap(), bytes.len() as u64);
}
