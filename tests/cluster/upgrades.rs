//! Clusters whose nodes are of different versions. CONTRIBUTING.md says how to run the ignored test.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::StreamExt;
use motemq_test_support::harness::*;

use crate::nats::Nats;
use crate::{NodeExt, numbers};

#[tokio::test]
async fn a_newer_format_is_left_for_a_node_that_can_read_it() {
    let nats = Nats::start(1, "");
    let node = nats.node("").start();
    let (client, newer) = (node.client().await, nats.client().await);
    let mut member = soon(client.subscribe("jobs").group("g")).await.unwrap();
    for (subject, body) in [
        ("motemq.motemq.log.t.jobs.$", "no envelope"),
        ("motemq.motemq.log.t.jobs.$", "\x02job"),
        ("motemq.motemq.held.later.7", "\x02schedule"),
    ] {
        newer.request(subject, body.into()).await.unwrap();
    }
    publish_all(&client, "jobs", &["readable"]).await;
    assert_eq!(next(&mut member).await.text(), "readable");
    eventually("the warning", || node.log().contains("newer format 2, and is left")).await;
    let metrics = node.metrics();
    let count = metrics.lines().find_map(|it| it.strip_prefix("motemq_cluster_unreadable_total "));
    assert_ne!(count.unwrap(), "0");
    // Wait for the acks of the other two.
    soon(async { while nats.stream("log").await["state"]["messages"] != 1 {} }).await;
    node.stop();

    // The test plays the newer node, and takes both from the consumers that all nodes share.
    let names = newer.request("$JS.API.CONSUMER.NAMES.motemq_motemq_log", "".into()).await.unwrap();
    let names: serde_json::Value = serde_json::from_slice(&names.payload).unwrap();
    let group = format!("log.{}", names["consumers"][0].as_str().unwrap());
    for (consumer, body) in [(&*group, "\x02job"), ("held.schedules", "\x02schedule")] {
        let mut inbox = newer.subscribe(format!("inbox.{consumer}")).await.unwrap();
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.motemq_motemq_{consumer}");
        newer.publish_with_reply(subject, format!("inbox.{consumer}"), "1".into()).await.unwrap();
        assert_eq!(soon(inbox.next()).await.unwrap().payload, body);
    }
}

#[tokio::test]
async fn a_newer_format_does_not_hold_up_new_subscriptions() {
    let nats = Nats::start(1, "");
    let [node, other] = [(); 2].map(|()| nats.node("").start());
    let client = node.client().await;
    let _first = soon(client.subscribe("a")).await.unwrap();
    nats.client().await.request("motemq.motemq.log.t.a.$", "\x02".into()).await.unwrap();
    eventually("the warning", || node.log().contains("newer format")).await;
    assert_eq!(nats.stream("log").await["state"]["messages"], 1);
    let mut second = soon(client.subscribe("b")).await.unwrap();
    publish_all(&other.client().await, "b", &["arrives"]).await;
    assert_eq!(next(&mut second).await.text(), "arrives");
    assert_has(&node.metrics(), &["cause=\"newer-format\"} 1"]);
}

#[tokio::test]
#[ignore = "it needs RELEASED_MOTEMQ"]
async fn a_released_node_and_a_new_one_work_in_one_cluster() {
    for is_released_first in [true, false] {
        let nats = Nats::start_current(3);
        let start = |is_released| match is_released {
            true => nats.node("retry.ladder = ['50ms']").start_released(),
            false => nats.node("retry.ladder = ['50ms']").start(),
        };
        let nodes = [start(is_released_first), start(!is_released_first)];
        for (round, (from, to)) in
            [(&nodes[0], &nodes[1]), (&nodes[1], &nodes[0])].into_iter().enumerate()
        {
            let (publisher, client, topic) =
                (from.client().await, to.client().await, format!("t{round}"));
            create_group(&publisher, &topic, "g").await;
            soon(publisher.publish(&topic, "retained").retain()).await.unwrap();
            let mut watch = soon(to.client().await.subscribe(&topic)).await.unwrap();
            assert_eq!(next(&mut watch).await.text(), "retained");
            publish_all(&publisher, &topic, &numbers(0..100)).await;
            soon(publisher.publish(&topic, "100").delay(Duration::from_millis(200))).await.unwrap();
            let never = soon(publisher.publish(&topic, "never").delay(Duration::from_secs(600)));
            soon(client.cancel(never.await.unwrap().id)).await.unwrap();

            let mut member = soon(client.subscribe(&topic).group("g").manual_ack()).await.unwrap();
            next(&mut member).await.nack();
            let mut missing =
                BTreeSet::from_iter(numbers(0..101).into_iter().chain(["retained".into()]));
            while !missing.is_empty() {
                let message = next(&mut member).await;
                assert!(missing.remove(&*message.text()), "{}", message.text());
                message.ack();
            }
            while next(&mut watch).await.text() != "100" {}
            let count = || to.api("GET /status")["cluster"]["nodes"].as_array().unwrap().len();
            eventually("both nodes", || count() == 2).await;
        }
        // The released node is upgraded in place, and still has the group.
        let [first, second] = nodes;
        let (released, new) = if is_released_first { (first, second) } else { (second, first) };
        publish_all(&new.client().await, "t0", &["across the upgrade"]).await;
        let upgraded = released.stop().start();
        assert_has(
            &drain(&upgraded.client().await, "t0", "g").await.concat(),
            &["across the upgrade"],
        );
    }
}
