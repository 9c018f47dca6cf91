//! Full queues. Every message that is dropped or refused must be counted.

use motemq::DropCause;
use motemq::internals::engine::{Limits, QueueRule, WhenFull};
use motemq::internals::scheduler::Policy;
use motemq_test_support::node::{Folder, Node, START_TIME};
use motemq_wire::Code;

use crate::test_broker::*;

/// Every queue holds three messages of 100 bytes.
fn small_queues(queue_rules: Vec<QueueRule>) -> TestBroker {
    TestBroker::with(Limits {
        queue_quota: 300,
        watch_quota: 300,
        queue_rules,
        ..Limits::default()
    })
}

fn fill(broker: &mut TestBroker, count: usize) {
    (1..=count).for_each(|n| broker.publish("t", &[&sized(n, 100)]));
}

#[test]
fn reject_refuses_the_whole_publish_with_a_reason() {
    let mut broker = small_queues(vec![]);
    broker.idle_group("t", "full");
    fill(&mut broker, 3);
    let others = [broker.watcher("t"), broker.worker("t", "other")];
    let reason =
        refused(broker.send(Outgoing { retain: true, ..qos1("t", "x") }), Code::QUEUE_FULL);
    assert!(reason.starts_with(r#"group "full" on "t" is at its quota of 300 bytes"#), "{reason}");
    assert_eq!(others.map(|client| broker.texts(client)), [NOTHING; 2]);
    let status = broker.status();
    assert_eq!((status.retained, status.stats.refused().collect()), (0, vec![("queue-full", 1)]));
    assert_eq!(broker.dropped(), []);
}

#[test]
fn unacked_and_retrying_messages_count_against_the_quota() {
    let mut broker = small_queues(vec![]);
    let worker = broker.worker("t", "g");
    fill(&mut broker, 3);
    let got = broker.take(worker);
    broker.nack(worker, &got[0]);
    refused(broker.send(qos1("t", "x")), Code::QUEUE_FULL);
    broker.ack(worker, &got[1]);
    broker.publish("t", &["fits"]);
    assert_eq!(broker.texts(worker), ["fits"]);
}

#[test]
fn qos_0_at_a_full_queue_costs_only_that_queue() {
    let mut broker = small_queues(vec![]);
    broker.idle_group("t", "full");
    fill(&mut broker, 3);
    let other = broker.worker("t", "other");
    broker.send(qos0("t", "4"));
    assert_eq!(broker.texts(other), ["4"]);
    assert_eq!((broker.queue("full").dropped, broker.queue("other").dropped), (1, 0));
    assert_eq!(broker.dropped(), [(DropCause::QueueFull, 1)]);
    let worker = broker.worker("t", "full");
    assert_eq!(numbers(broker.drain(worker)), [1, 2, 3]);
}

#[test]
fn sessions_and_watches_drop_their_oldest_at_no_cost_to_others() {
    let roomy = QueueRule { group: Some("g".into()), quota: Some(500), ..QueueRule::default() };
    let mut broker = small_queues(vec![roomy]);
    broker.idle_session("pump", "t");
    broker.idle_group("t", "g");
    let watcher = broker.watcher("t");
    broker.set_window(watcher, 0);
    fill(&mut broker, 5);
    assert_eq!(["pump", "", "g"].map(|name| broker.queue(name).dropped), [2, 2, 0]);
    assert_eq!(broker.dropped(), [(DropCause::QueueFull, 4)]);
    broker.set_window(watcher, 1);
    let (session, worker) = (broker.connect(persistent("pump")), broker.worker("t", "g"));
    assert_eq!([session, watcher].map(|client| numbers(broker.drain(client))), [[3, 4, 5]; 2]);
    assert_eq!(numbers(broker.drain(worker)), [1, 2, 3, 4, 5]);
}

#[test]
fn the_policy_can_be_set_per_queue() {
    let rule = |when_full| QueueRule { when_full: Some(when_full), ..QueueRule::default() };
    let mut broker = small_queues(vec![
        QueueRule { filter: Some("t".into()), ..rule(WhenFull::DropOldest) },
        QueueRule { session: Some("pump".into()), ..rule(WhenFull::Reject) },
    ]);
    broker.idle_group("t", "g");
    fill(&mut broker, 4);
    broker.idle_session("pump", "t");
    fill(&mut broker, 3);
    assert!(
        refused(broker.send(qos1("t", "x")), Code::QUEUE_FULL).starts_with(r#"session "pump""#)
    );
    assert_eq!(broker.queue("g").dropped, 4);
}

#[test]
fn a_confirmed_schedule_gets_into_a_full_group() {
    let mut broker = small_queues(vec![]);
    broker.idle_group("t", "g");
    confirmed(broker.send(Outgoing { due: broker.after(SECOND), ..qos1("t", "4") }));
    fill(&mut broker, 3);
    broker.wait(SECOND);
    let worker = broker.worker("t", "g");
    assert_eq!(numbers(broker.drain(worker)), [1, 2, 3, 4]);
}

#[test]
fn a_watcher_that_never_reads_slows_nobody() {
    let mut broker = small_queues(vec![]);
    let (stuck, lively) = (broker.watcher("t"), broker.watcher("t"));
    broker.set_reading(stuck, false);
    for n in 0..2_000 {
        confirmed(broker.send(qos1("t", &sized(n, 100))));
        assert_eq!(numbers(broker.drain(lively)), [n]);
    }
    assert_eq!(broker.dropped(), [(DropCause::QueueFull, 1_997)]);
}

#[test]
fn a_message_over_the_size_limit_is_refused_or_counted() {
    let mut broker = TestBroker::new();
    let text = "x".repeat(16 * 1024 * 1024 + 1);
    confirmed(broker.send(qos1("t", &text[1..])));
    refused(broker.send(qos1("t", &text)), Code::TOO_LARGE);
    broker.send(qos0("t", &text));
    assert_eq!(broker.dropped(), [(DropCause::TooLarge, 1)]);
}

#[test]
fn at_the_disk_quota_acks_and_pings_work_and_make_room() {
    let policy = Policy { disk_quota: 64 * 1024, ..Policy::default() };
    let mut broker =
        TestBroker::on(Node::start(Folder::default(), Limits::default(), policy, START_TIME));
    broker.idle_group("t", "g");
    let accepted = |answer| matches!(answer, Some(Answer::Confirm { .. }));
    let count =
        (0..1_000).take_while(|&n| accepted(broker.send(qos1("t", &sized(n, 1_000))))).count();
    // The last sixteenth is kept for smaller queues, and more room for the next snapshot.
    assert!((48..=52).contains(&count), "{count}");
    assert!(refused(broker.send(qos1("t", "x")), Code::STORAGE).contains("disk.quota"));
    broker.send(qos0("t", "x"));
    assert_eq!(broker.dropped(), [(DropCause::Storage, 1)]);

    broker.node.engine.ping(broker.publisher);
    assert_eq!(broker.answer(broker.publisher), Some(Answer::Pong));
    let worker = broker.worker("t", "g");
    assert_eq!(numbers(broker.drain(worker)), Vec::from_iter(0..count));
    broker.leave(worker);
    broker.wait(10 * SECOND);
    confirmed(broker.send(qos1("t", "x")));
}
