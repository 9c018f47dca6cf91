//! Shared subscriptions, which are groups.

use motemq_test_support::harness::{Broker, Signal, create_group, drain, soon};

use crate::peer::*;

const SHARE: &str = "$share/workers/jobs";

#[test]
fn members_take_turns_and_take_over_what_one_leaves() {
    let broker = Broker::start("");
    let mut publisher = v5("p").connect(&broker);
    let [mut first, mut second] = [v3("1"), v5("2")].map(|hello| hello.connect(&broker));
    assert_eq!([first.subscribe(SHARE, 2), second.subscribe(SHARE, 1)], [1, 1]);
    for job in ["a", "b"] {
        publisher.publish(&message("jobs", 2, job));
    }
    assert_eq!([first.message().payload, second.take().payload], ["a", "b"]);
    first.drop_connection();
    assert_eq!(second.take().payload, "a");
    assert_eq!([second.unsubscribe(SHARE), second.unsubscribe(SHARE)], [0, 0x11]);
    assert_eq!(publisher.publish(&message("jobs", 1, "")), 0x10);
}

#[test]
fn a_group_lives_while_any_session_is_subscribed() {
    for end in [Signal::KILL, Signal::TERM] {
        let broker = Broker::start("");
        let mut worker = kept("worker").connect(&broker);
        worker.ask_to_subscribe(&[0x0B, 5], &[(SHARE, 1)]);
        worker.expect(0x90);
        worker.leave(&[]);
        let mut passing = v5("passing").connect(&broker);
        passing.subscribe("$share/workers/other", 1);
        v5("p").connect(&broker).publish(&message("jobs", 1, "waited"));

        let broker = broker.end(end).start();
        let mut publisher = v5("p").connect(&broker);
        assert_eq!(publisher.publish(&message("other", 1, "")), 0x10);
        let job = kept("worker").connect(&broker).take();
        assert_eq!((&*job.payload, &job.properties[..]), ("waited", &[0x0B, 5][..]));
        v5("worker").connect(&broker);
        assert_eq!(publisher.publish(&message("jobs", 1, "")), 0x10);
    }
}

#[test]
fn a_group_that_only_mqtt_made_drops_its_oldest() {
    let broker = Broker::start("queue.quota = 100");
    let mut worker = kept("worker").connect(&broker);
    worker.subscribe(SHARE, 1);
    worker.leave(&[]);
    let mut publisher = v5("p").connect(&broker);
    for job in ["a", "b", "c"] {
        assert_eq!(publisher.publish(&message("jobs", 1, job)), 0);
    }
    let mut worker = kept("worker").connect(&broker);
    assert_eq!([worker.take().payload, worker.take().payload], ["b", "c"]);
}

#[tokio::test]
async fn a_native_member_makes_a_group_permanent() {
    let broker = Broker::start("queue.quota = 150");
    let mut worker = v5("worker").connect(&broker);
    worker.subscribe(SHARE, 1);
    create_group(&broker.client().await, "jobs", "workers").await;
    worker.leave(&[]);

    let broker = broker.end(Signal::KILL).start();
    let mut publisher = v5("p").connect(&broker);
    assert_eq!(publisher.publish(&message("jobs", 2, "kept")), 0);
    assert_eq!(publisher.publish(&message("jobs", 1, &"x".repeat(100))), 0x97);
    assert_eq!(drain(&broker.client().await, "jobs", "workers").await, ["kept"]);
}

#[tokio::test]
async fn deleting_a_group_disconnects_its_mqtt_members() {
    let broker = Broker::start("");
    let mut worker = kept("worker").connect(&broker);
    worker.subscribe(SHARE, 1);
    soon(broker.client().await.delete_group("jobs", "workers")).await.unwrap();
    worker.assert_closed(0x98);
    assert_eq!(kept("worker").connect(&broker).unsubscribe(SHARE), 0x11);
}
