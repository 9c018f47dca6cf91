//! Full queues, and that nothing is lost in silence.

use motemq::DropCause;
use motemq::internals::engine::{Limits, QueueRule, WhenFull};
use motemq::internals::scheduler::Policy;
use motemq_wire::Code;

use crate::node::{Folder, Node, WALL};
use crate::rig::*;

/// Every queue holds three messages of 100 bytes.
fn small_queues(queue_rules: Vec<QueueRule>) -> Rig {
    Rig::with(Limits { queue_quota: 300, watch_quota: 300, queue_rules, ..Limits::default() })
}

fn fill(rig: &mut Rig, count: usize) {
    (1..=count).for_each(|n| rig.publish("t", &[&sized(n, 100)]));
}

#[test]
fn reject_refuses_the_whole_publish_with_a_reason() {
    let mut rig = small_queues(vec![]);
    rig.idle_group("t", "full");
    fill(&mut rig, 3);
    let others = [rig.watcher("t"), rig.worker("t", "other")];
    let reason = refused(rig.send(Mail { retain: true, ..qos1("t", "x") }), Code::QUEUE_FULL);
    assert!(reason.starts_with(r#"group "full" on "t" is at its quota of 300 bytes"#), "{reason}");
    assert_eq!(others.map(|client| rig.texts(client)), [NOTHING; 2]);
    let status = rig.status();
    assert_eq!((status.retained, status.stats.refused().collect()), (0, vec![("queue-full", 1)]));
    assert_eq!(rig.dropped(), []);
}

#[test]
fn unacked_and_retrying_messages_count_against_the_quota() {
    let mut rig = small_queues(vec![]);
    let worker = rig.worker("t", "g");
    fill(&mut rig, 3);
    let got = rig.take(worker);
    rig.nack(worker, &got[0]);
    refused(rig.send(qos1("t", "x")), Code::QUEUE_FULL);
    rig.ack(worker, &got[1]);
    rig.publish("t", &["fits"]);
    assert_eq!(rig.texts(worker), ["fits"]);
}

#[test]
fn qos_0_at_a_full_queue_costs_only_that_queue() {
    let mut rig = small_queues(vec![]);
    rig.idle_group("t", "full");
    fill(&mut rig, 3);
    let other = rig.worker("t", "other");
    rig.send(qos0("t", "4"));
    assert_eq!(rig.texts(other), ["4"]);
    assert_eq!((rig.queue("full").dropped, rig.queue("other").dropped), (1, 0));
    assert_eq!(rig.dropped(), [(DropCause::QueueFull, 1)]);
    let worker = rig.worker("t", "full");
    assert_eq!(numbers(rig.drain(worker)), [1, 2, 3]);
}

#[test]
fn sessions_and_watches_drop_their_oldest_at_no_cost_to_others() {
    let roomy = QueueRule { group: Some("g".into()), quota: Some(500), ..QueueRule::default() };
    let mut rig = small_queues(vec![roomy]);
    rig.idle_session("pump", "t");
    rig.idle_group("t", "g");
    let watcher = rig.watcher("t");
    rig.set_window(watcher, 0);
    fill(&mut rig, 5);
    assert_eq!(["pump", "", "g"].map(|name| rig.queue(name).dropped), [2, 2, 0]);
    assert_eq!(rig.dropped(), [(DropCause::QueueFull, 4)]);
    rig.set_window(watcher, 1);
    let (session, worker) = (rig.connect(remembered("pump")), rig.worker("t", "g"));
    assert_eq!([session, watcher].map(|client| numbers(rig.drain(client))), [[3, 4, 5]; 2]);
    assert_eq!(numbers(rig.drain(worker)), [1, 2, 3, 4, 5]);
}

#[test]
fn the_policy_can_be_set_per_queue() {
    let rule = |when_full| QueueRule { when_full: Some(when_full), ..QueueRule::default() };
    let mut rig = small_queues(vec![
        QueueRule { filter: Some("t".into()), ..rule(WhenFull::DropOldest) },
        QueueRule { session: Some("pump".into()), ..rule(WhenFull::Reject) },
    ]);
    rig.idle_group("t", "g");
    fill(&mut rig, 4);
    rig.idle_session("pump", "t");
    fill(&mut rig, 3);
    assert!(refused(rig.send(qos1("t", "x")), Code::QUEUE_FULL).starts_with(r#"session "pump""#));
    assert_eq!(rig.queue("g").dropped, 4);
}

#[test]
fn a_confirmed_schedule_gets_into_a_full_group() {
    let mut rig = small_queues(vec![]);
    rig.idle_group("t", "g");
    confirmed(rig.send(Mail { due: rig.after(SECOND), ..qos1("t", "4") }));
    fill(&mut rig, 3);
    rig.wait(SECOND);
    let worker = rig.worker("t", "g");
    assert_eq!(numbers(rig.drain(worker)), [1, 2, 3, 4]);
}

#[test]
fn a_watcher_that_never_reads_slows_nobody() {
    let mut rig = small_queues(vec![]);
    let (stuck, lively) = (rig.watcher("t"), rig.watcher("t"));
    rig.set_reading(stuck, false);
    for n in 0..2_000 {
        confirmed(rig.send(qos1("t", &sized(n, 100))));
        assert_eq!(numbers(rig.drain(lively)), [n]);
    }
    assert_eq!(rig.dropped(), [(DropCause::QueueFull, 1_997)]);
}

#[test]
fn a_message_over_the_size_limit_is_refused_or_counted() {
    let mut rig = Rig::new();
    let text = "x".repeat(4 * 1024 * 1024 + 1);
    confirmed(rig.send(qos1("t", &text[1..])));
    refused(rig.send(qos1("t", &text)), Code::TOO_LARGE);
    rig.send(qos0("t", &text));
    assert_eq!(rig.dropped(), [(DropCause::TooLarge, 1)]);
}

#[test]
fn at_the_disk_quota_acks_and_pings_work_and_make_room() {
    let policy = Policy { disk_quota: 64 * 1024, ..Policy::default() };
    let mut rig = Rig::on(Node::start(Folder::default(), Limits::default(), policy, WALL));
    rig.idle_group("t", "g");
    let accepted = |answer| matches!(answer, Some(Answer::Confirm { .. }));
    let count = (0..1_000).take_while(|&n| accepted(rig.send(qos1("t", &sized(n, 1_000))))).count();
    assert!((55..=66).contains(&count), "{count}");
    assert!(refused(rig.send(qos1("t", "x")), Code::STORAGE).contains("disk.quota"));
    rig.send(qos0("t", "x"));
    assert_eq!(rig.dropped(), [(DropCause::Storage, 1)]);

    rig.node.engine.ping(rig.publisher);
    assert_eq!(rig.answer(rig.publisher), Some(Answer::Pong));
    let worker = rig.worker("t", "g");
    assert_eq!(numbers(rig.drain(worker)), Vec::from_iter(0..count));
    rig.leave(worker);
    rig.wait(10 * SECOND);
    confirmed(rig.send(qos1("t", "x")));
}
