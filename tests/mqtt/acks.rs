//! Every ack in every state of a delivery, and the SUBACK's place before deliveries.

use motemq_test_support::harness::Broker;

use crate::peer::*;

#[test]
fn a_wrong_ack_is_a_protocol_error_and_the_exchange_resumes() {
    let broker = Broker::start("");
    let mut publisher = v3("p").connect(&broker);
    let turned_down: &[u8] = &[0x80];
    // The QoS, whether the PUBREC has been sent, the wrong ack and its reason code.
    for (qos, received, wrong, code) in [
        (1, false, PUBREC, &[][..]),
        (1, false, PUBREC, turned_down),
        (1, false, PUBCOMP, &[]),
        (2, false, PUBACK, &[]),
        (2, false, PUBCOMP, &[]),
        (2, true, PUBACK, &[]),
        (2, true, PUBREC, turned_down),
    ] {
        let mut device = kept("d").connect(&broker);
        device.subscribe("a", 2);
        publisher.publish(&message("a", qos, "kept"));
        let sent = device.message();
        if received {
            device.ack(PUBREC, sent.id);
            device.expect_ack(PUBREL, sent.id);
        }
        device.send(&packet(wrong, &[&sent.id.to_be_bytes(), code]));
        device.assert_closed(0x82);

        let mut device = kept("d").connect(&broker);
        if received {
            device.expect_ack(PUBREL, sent.id);
            device.ack(PUBCOMP, sent.id);
        } else {
            assert_eq!(device.take(), sent.flagged(DUP));
        }
        device.leave(&[]);
    }
}

#[test]
fn a_repeated_or_unknown_ack_does_no_harm() {
    let broker = Broker::start("");
    let mut device = kept("d").connect(&broker);
    device.subscribe("a", 2);
    v3("p").connect(&broker).publish(&message("a", 2, ""));
    let id = device.message().id;
    for _ in 0..2 {
        device.ack(PUBREC, id);
        assert_eq!(device.expect_ack(PUBREL, id), 0);
    }
    [PUBCOMP, PUBCOMP, PUBACK, PUBREC].into_iter().for_each(|ack| device.ack(ack, id));
    assert_eq!(device.expect_ack(PUBREL, id), 0x92);
    device.assert_quiet();
}

#[test]
fn a_suback_comes_before_all_that_its_filters_bring() {
    let broker = Broker::start("");
    let mut publisher = v3("p").connect(&broker);
    for topic in ["a", "b"] {
        publisher.publish(&message(topic, 1, "retained").flagged(RETAIN));
    }
    for (index, hello) in
        [v3("clean"), Hello { resume: true, ..v3("old") }, kept("new")].into_iter().enumerate()
    {
        let group = format!("$share/g{index}/work");
        let name = format!("away{index}");
        let mut away = kept(&name).connect(&broker);
        away.subscribe(&group, 1);
        away.leave(&[]);
        publisher.publish(&message("work", 1, "waiting"));

        let mut device = hello.connect(&broker);
        // The SUBACK also waits for the PUBACK before it, and that for the disk.
        let filters = [text("a"), vec![1], text("b"), vec![0], text(&group), vec![1]].concat();
        let subscribe = packet(0x82, &[&[0, 1], &device.listed(&[]), &filters]);
        let publish = device.encode(&message("other", 1, "stored").flagged(RETAIN));
        device.send(&[publish, subscribe].concat());
        device.expect_ack(PUBACK, 7);
        device.expect(0x90);
        let mut topics = [(); 3].map(|()| device.take().topic);
        topics.sort();
        assert_eq!(topics, ["a", "b", "work"]);
    }
}
