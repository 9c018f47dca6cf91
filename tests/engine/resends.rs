//! A publish that is sent again is queued once.

use motemq::internals::engine::{ClientSettings, Connect, Durability, Limits};
use motemq_wire::{Code, Receipt};

use crate::test_broker::*;

/// A publish whose text is its number.
fn send(broker: &mut TestBroker, number: u64, behind: u16) -> Option<Answer> {
    broker.send(Outgoing {
        receipt: Some(Receipt { number, behind }),
        ..qos1("t", &number.to_string())
    })
}

fn reconnect(broker: &mut TestBroker, epoch: u64) {
    broker.publisher = broker
        .connect(Connect { settings: ClientSettings { epoch, ..hello().settings }, ..hello() });
}

fn backlog(broker: &mut TestBroker) -> Vec<String> {
    let worker = broker.worker("t", "g");
    let texts = broker.drain(worker);
    broker.leave(worker);
    texts
}

#[test]
fn a_resend_gets_the_same_id_across_reconnects_and_restarts() {
    let mut broker = TestBroker::new();
    broker.idle_group("t", "g");
    let id = confirmed(send(&mut broker, 1, 0));
    assert_eq!(confirmed(send(&mut broker, 1, 0)), id);
    reconnect(&mut broker, 1);
    assert_eq!(confirmed(send(&mut broker, 1, 0)), id);
    assert_eq!(broker.status().stats.duplicates, 2);
    broker.cut_power();
    assert_eq!(confirmed(send(&mut broker, 1, 0)), id);
    broker.restart_at(broker.wall());
    assert_eq!(confirmed(send(&mut broker, 1, 0)), id);
    assert_eq!(backlog(&mut broker), ["1"]);
}

#[test]
fn numbers_count_within_an_epoch_and_epoch_0_asks_for_no_check() {
    let mut broker = TestBroker::new();
    broker.idle_group("t", "g");
    for epoch in [1, 2, 0, 0] {
        reconnect(&mut broker, epoch);
        confirmed(send(&mut broker, 1, 0));
    }
    assert_eq!(backlog(&mut broker), ["1"; 4]);
}

#[test]
fn a_hole_can_be_filled_later() {
    let mut broker = TestBroker::new();
    broker.idle_group("t", "g");
    for (number, behind) in [(1, 0), (3, 2), (2, 1), (3, 2), (2, 1)] {
        confirmed(send(&mut broker, number, behind));
    }
    assert_eq!(backlog(&mut broker), ["1", "3", "2"]);
}

#[test]
fn a_refused_publish_may_be_sent_again() {
    let mut broker = TestBroker::with(Limits { queue_quota: 50, ..Limits::default() });
    broker.idle_group("t", "g");
    confirmed(send(&mut broker, 1, 0));
    refused(send(&mut broker, 2, 0), Code::QUEUE_FULL);
    assert_eq!(backlog(&mut broker), ["1"]);
    confirmed(send(&mut broker, 3, 1));
    assert_eq!(backlog(&mut broker), ["3"]);
    confirmed(send(&mut broker, 2, 0));
    assert_eq!(backlog(&mut broker), ["2"]);
}

#[test]
fn a_number_that_was_declared_finished_is_refused() {
    let mut broker = TestBroker::new();
    confirmed(send(&mut broker, 1, 0));
    confirmed(send(&mut broker, 2, 0));
    refused(send(&mut broker, 1, 0), Code::PROTOCOL);
}

#[test]
fn a_resends_confirm_waits_for_the_originals() {
    let mut broker = TestBroker::new();
    broker.idle_group("t", "g");
    broker.set_disk_stuck(true);
    assert_eq!(send(&mut broker, 1, 0), None);
    reconnect(&mut broker, 1);
    assert_eq!(send(&mut broker, 1, 0), None);
    broker.wait(MINUTE);
    assert_eq!(broker.answer(broker.publisher), None);
    broker.set_disk_stuck(false);
    confirmed(broker.answer(broker.publisher));
    broker.cut_power();
    assert_eq!(backlog(&mut broker), ["1"]);
}

#[test]
fn an_ack_confirms_the_resend_too() {
    let mut broker = TestBroker::new();
    let worker = broker.worker("t", "g");
    assert_eq!([send(&mut broker, 1, 0), send(&mut broker, 1, 0)], [None, None]);
    let got = broker.one(worker);
    broker.ack(worker, &got);
    let confirm = Answer::Confirm { id: got.id, matched: true };
    assert_eq!(broker.answers(broker.publisher), [confirm.clone(), confirm]);
}

#[test]
fn a_retained_value_is_stored_with_the_number_that_would_confirm_its_resend() {
    let (durability, memory_budget) = (Durability::Snapshot, 256 * 1024);
    let mut broker = TestBroker::with(Limits { durability, memory_budget, ..Limits::default() });
    broker.idle_group("t", "g");
    broker.send(Outgoing { retain: true, ..qos1("t", "on") });
    // These messages spill to the journal, which is eventually synced. No snapshot is due.
    (0..100).for_each(|n| drop(broker.send(qos0("t", &sized(n, 1_000)))));
    broker.wait(MINUTE);
    broker.cut_power();
    let watcher = broker.watcher("t");
    assert_eq!(broker.texts(watcher), ["on"]);
}

#[test]
fn resends_after_a_crash_between_snapshots_leave_the_later_value() {
    let (durability, memory_budget) = (Durability::Snapshot, 256 * 1024);
    let mut broker = TestBroker::with(Limits { durability, memory_budget, ..Limits::default() });
    let retain = |broker: &mut TestBroker, number, text| {
        let receipt = Some(Receipt { number, behind: number as u16 - 1 });
        confirmed(broker.send(Outgoing { retain: true, receipt, ..qos1("t", text) }));
    };
    // The first message is acked before it is written. The second spills to the journal.
    let worker = broker.worker("t", "g");
    retain(&mut broker, 1, "earlier");
    broker.drain(worker);
    broker.leave(worker);
    retain(&mut broker, 2, "later");
    (0..100).for_each(|n| drop(broker.send(qos0("t", &sized(n, 1_000)))));
    broker.wait(MINUTE);
    broker.cut_power();
    assert_eq!(broker.copies_on_disk("later"), 1);

    retain(&mut broker, 1, "earlier");
    retain(&mut broker, 2, "later");
    let watcher = broker.watcher("t");
    assert_eq!(broker.texts(watcher), ["later"]);
}
