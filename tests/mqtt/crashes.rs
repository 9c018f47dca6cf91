//! What survives `kill -9`, from the journal alone and from a snapshot.

use std::collections::BTreeSet;

use motemq_test_support::harness::{Broker, Signal};

use crate::peer::*;

/// The ways to end the broker. A clean stop leaves a snapshot, and a kill only the journal.
const ENDS: [Signal; 2] = [Signal::KILL, Signal::TERM];

#[test]
fn a_qos_2_publish_is_taken_once_across_a_restart() {
    for end in ENDS {
        let broker = Broker::start("");
        let mut away = kept("away").connect(&broker);
        away.subscribe("a", 1);
        away.leave(&[]);
        let mut publisher = kept("p").connect(&broker);
        publisher.post(&message("a", 2, "first"));
        publisher.expect_ack(PUBREC, 7);

        let broker = broker.end(end).start();
        kept("p").connect(&broker).publish(&message("a", 2, "first").flagged(DUP));
        // The id is free for good once the PUBCOMP has come.
        let broker = broker.end(end).start();
        kept("p").connect(&broker).publish(&message("a", 2, "second"));
        let mut back = kept("away").connect(&broker);
        assert_eq!([back.take().payload, back.take().payload], ["first", "second"]);
    }
}

#[test]
fn each_step_of_a_qos_2_delivery_is_resumed_after_a_restart() {
    for end in ENDS {
        let broker = Broker::start("");
        let mut device = kept("d").connect(&broker);
        device.subscribe("a", 2);
        v5("p").connect(&broker).publish(&message("a", 2, "once"));
        let sent = device.message();

        let broker = broker.end(end).start();
        let mut device = kept("d").connect(&broker);
        assert_eq!(device.message(), sent.clone().flagged(DUP));
        device.ack(PUBREC, sent.id);
        device.expect_ack(PUBREL, sent.id);

        let broker = broker.end(end).start();
        let mut device = kept("d").connect(&broker);
        device.expect_ack(PUBREL, sent.id);
        device.ack(PUBCOMP, sent.id);
        v5("p").connect(&broker).publish(&message("a", 2, "next"));
        assert_eq!(device.take().payload, "next");
    }
}

#[test]
fn qos_1_deliveries_keep_their_order_ids_and_options() {
    for end in ENDS {
        let broker = Broker::start("");
        let (mut publisher, mut device) = (v5("p").connect(&broker), kept("d").connect(&broker));
        device.ask_to_subscribe(&[0x0B, 9], &[("a", 1)]);
        device.expect(0x90);
        let sent = [1, 2, 1].map(|qos| {
            publisher.publish(&message("a", qos, &format!("at {qos}")));
            device.message()
        });
        let broker = broker.end(end).start();
        let mut device = kept("d").connect(&broker);
        assert_eq!([(); 3].map(|()| device.take()), sent.map(|sent| sent.flagged(DUP)));
    }
}

#[test]
fn a_discarded_session_stays_discarded() {
    let broker = Broker::start("");
    kept("d").connect(&broker).subscribe("a", 1);
    let _clean = v5("d").connect(&broker);
    let broker = broker.end(Signal::KILL).start();
    assert!(!kept("d").connect(&broker).session_present());
}

/// Both clients follow section 4.3.3, and the broker dies with exchanges at every stage.
#[test]
fn a_stream_is_exactly_once_however_the_broker_dies() {
    const BURST: u16 = 40;
    let mut random = fastrand::Rng::with_seed(4);
    let mut broker = Broker::start("");
    kept("d").connect(&broker).subscribe("a", 2);
    let (mut receiving, mut received) = (BTreeSet::new(), Vec::new());
    let (mut unconfirmed, mut unreleased) = (Vec::<Message>::new(), BTreeSet::new());
    let mut count = 0;
    for round in (0..12).rev() {
        let (mut publisher, mut device) = (kept("p").connect(&broker), kept("d").connect(&broker));
        unreleased.iter().for_each(|&id| publisher.ack(PUBREL, id));
        unconfirmed.iter().for_each(|sent| publisher.post(&sent.clone().flagged(DUP)));
        for id in 1..=BURST {
            if !unreleased.contains(&id) && unconfirmed.iter().all(|sent| sent.id != id) {
                unconfirmed.push(Message { id, ..message("a", 2, &count.to_string()) });
                publisher.post(unconfirmed.last().unwrap());
                count += 1;
            }
        }
        // The last round runs to the end.
        let mut steps = || if round == 0 { usize::MAX } else { random.usize(..3 * BURST as usize) };
        for _ in 0..steps().min(2 * unconfirmed.len() + unreleased.len()) {
            let (first, body) = publisher.receive().unwrap();
            let id = u16::from_be_bytes([body[0], body[1]]);
            if first == PUBREC {
                assert_eq!(unconfirmed.remove(0).id, id);
                unreleased.insert(id);
                publisher.ack(PUBREL, id);
            } else {
                assert!(first == PUBCOMP && unreleased.remove(&id));
            }
        }
        for _ in 0..steps() {
            if received.len() == count && receiving.is_empty() {
                break;
            }
            let (first, body) = device.receive().unwrap();
            if first == PUBREL {
                let id = u16::from_be_bytes([body[0], body[1]]);
                receiving.remove(&id);
                device.ack(PUBCOMP, id);
            } else {
                let id = u16::from_be_bytes([body[3], body[4]]);
                if receiving.insert(id) {
                    received.push(str::from_utf8(&body[6..]).unwrap().parse::<usize>().unwrap());
                }
                device.ack(PUBREC, id);
            }
        }
        broker = broker.end(Signal::KILL).start();
    }
    assert_eq!(received, (0..count).collect::<Vec<_>>());
}
