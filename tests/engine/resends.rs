//! A publish that is sent again is queued once.

use motemq::internals::engine::{Connect, Durability, Limits, Terms};
use motemq_wire::{Code, Receipt};

use crate::rig::*;

/// A publish whose text is its number.
fn send(rig: &mut Rig, number: u64, behind: u16) -> Option<Answer> {
    rig.send(Mail { receipt: Some(Receipt { number, behind }), ..qos1("t", &number.to_string()) })
}

fn reconnect(rig: &mut Rig, epoch: u64) {
    rig.publisher = rig.connect(Connect { terms: Terms { epoch, ..hello().terms }, ..hello() });
}

fn backlog(rig: &mut Rig) -> Vec<String> {
    let worker = rig.worker("t", "g");
    let texts = rig.drain(worker);
    rig.leave(worker);
    texts
}

#[test]
fn a_resend_gets_the_same_id_across_reconnects_and_restarts() {
    let mut rig = Rig::new();
    rig.idle_group("t", "g");
    let id = confirmed(send(&mut rig, 1, 0));
    assert_eq!(confirmed(send(&mut rig, 1, 0)), id);
    reconnect(&mut rig, 1);
    assert_eq!(confirmed(send(&mut rig, 1, 0)), id);
    assert_eq!(rig.status().stats.duplicates, 2);
    rig.cut_power();
    assert_eq!(confirmed(send(&mut rig, 1, 0)), id);
    rig.restart_at(rig.wall());
    assert_eq!(confirmed(send(&mut rig, 1, 0)), id);
    assert_eq!(backlog(&mut rig), ["1"]);
}

#[test]
fn numbers_count_within_an_epoch_and_epoch_0_asks_for_no_check() {
    let mut rig = Rig::new();
    rig.idle_group("t", "g");
    for epoch in [1, 2, 0, 0] {
        reconnect(&mut rig, epoch);
        confirmed(send(&mut rig, 1, 0));
    }
    assert_eq!(backlog(&mut rig), ["1"; 4]);
}

#[test]
fn a_hole_can_be_filled_later() {
    let mut rig = Rig::new();
    rig.idle_group("t", "g");
    for (number, behind) in [(1, 0), (3, 2), (2, 1), (3, 2), (2, 1)] {
        confirmed(send(&mut rig, number, behind));
    }
    assert_eq!(backlog(&mut rig), ["1", "3", "2"]);
}

#[test]
fn a_refused_publish_may_be_sent_again() {
    let mut rig = Rig::with(Limits { queue_quota: 50, ..Limits::default() });
    rig.idle_group("t", "g");
    confirmed(send(&mut rig, 1, 0));
    refused(send(&mut rig, 2, 0), Code::QUEUE_FULL);
    assert_eq!(backlog(&mut rig), ["1"]);
    confirmed(send(&mut rig, 3, 1));
    assert_eq!(backlog(&mut rig), ["3"]);
    confirmed(send(&mut rig, 2, 0));
    assert_eq!(backlog(&mut rig), ["2"]);
}

#[test]
fn a_number_that_was_declared_finished_is_refused() {
    let mut rig = Rig::new();
    confirmed(send(&mut rig, 1, 0));
    confirmed(send(&mut rig, 2, 0));
    refused(send(&mut rig, 1, 0), Code::PROTOCOL);
}

#[test]
fn a_resends_confirm_waits_for_the_originals() {
    let mut rig = Rig::new();
    rig.idle_group("t", "g");
    rig.set_disk_stuck(true);
    assert_eq!(send(&mut rig, 1, 0), None);
    reconnect(&mut rig, 1);
    assert_eq!(send(&mut rig, 1, 0), None);
    rig.wait(MINUTE);
    assert_eq!(rig.answer(rig.publisher), None);
    rig.set_disk_stuck(false);
    confirmed(rig.answer(rig.publisher));
    rig.cut_power();
    assert_eq!(backlog(&mut rig), ["1"]);
}

#[test]
fn an_ack_confirms_the_resend_too() {
    let mut rig = Rig::new();
    let worker = rig.worker("t", "g");
    assert_eq!([send(&mut rig, 1, 0), send(&mut rig, 1, 0)], [None, None]);
    let got = rig.one(worker);
    rig.ack(worker, &got);
    let confirm = Answer::Confirm { id: got.id, matched: true };
    assert_eq!(rig.answers(rig.publisher), [confirm.clone(), confirm]);
}

#[test]
fn a_retained_value_is_stored_with_the_number_that_would_confirm_its_resend() {
    let (durability, memory_budget) = (Durability::Snapshot, 256 * 1024);
    let mut rig = Rig::with(Limits { durability, memory_budget, ..Limits::default() });
    rig.idle_group("t", "g");
    rig.send(Mail { retain: true, ..qos1("t", "on") });
    // Enough to spill to the journal, which is synced in the end. No snapshot is due.
    (0..100).for_each(|n| drop(rig.send(qos0("t", &sized(n, 1_000)))));
    rig.wait(MINUTE);
    rig.cut_power();
    let watcher = rig.watcher("t");
    assert_eq!(rig.texts(watcher), ["on"]);
}
