//! NATS servers that fail over, hide from clients, and set limits.

use std::time::{Duration, Instant};

use motemq_test_support::harness::*;

use crate::nats::Nats;
use crate::{NodeExt, numbers};

async fn check_failover(mut nats: Nats) {
    let [node, other] = [(); 2].map(|()| nats.node("").start());
    let client = node.client().await;
    create_group(&client, "old", "doomed").await;
    let later =
        soon(client.publish("later", "x").delay(Duration::from_secs(600))).await.unwrap().id;
    soon(other.client().await.publish("state", "kept").retain()).await.unwrap();
    nats.signal(nats.leader().await, Signal::KILL);

    let (url, killed_at) = (node.url("tcp"), Instant::now());
    let mut command =
        Process::spawn(motemq(&["sub", &url, "jobs", "--group", "g", "--count", "0"]));
    let (watch, cancelled, deleted) = tokio::join!(
        soon(client.subscribe("state")),
        soon(client.cancel(later)),
        soon(client.delete_group("old", "doomed")),
    );
    command.wait().success();
    eprintln!("every request was answered {:?} after the kill", killed_at.elapsed());
    cancelled.and(deleted).unwrap();
    let mut watch = watch.unwrap();
    assert_eq!(next(&mut watch).await.text(), "kept");
    let publisher = other.client().await;
    publish_all(&publisher, "state", &["new"]).await;
    while next(&mut watch).await.text() != "new" {}
    publish_all(&publisher, "jobs", &["job"]).await;
    assert_eq!(
        next(&mut soon(client.subscribe("jobs").group("g")).await.unwrap()).await.text(),
        "job"
    );
}

#[tokio::test]
async fn every_request_waits_through_a_failover() {
    check_failover(Nats::start_current(3)).await;
}

#[tokio::test]
#[ignore = "it takes minutes"]
async fn every_request_waits_through_many_failovers() {
    for _ in 0..5 {
        check_failover(Nats::start_current(3)).await;
        check_failover(Nats::start(3, "")).await;
    }
}

async fn wait_for_replicas(nats: &Nats, node: &Broker, count: u64) {
    let line = format!("motemq_cluster_replicas {count}\n");
    eventually(&line, || node.metrics().contains(&line)).await;
    assert_eq!(node.api("GET /status")["cluster"]["replicas"], count);
    for stream in ["log", "held", "retained", "claims"] {
        assert_eq!(nats.stream(stream).await["config"]["num_replicas"], count, "{stream}");
    }
}

#[tokio::test]
async fn servers_that_do_not_advertise_get_three_replicas() {
    let nats = Nats::start_hidden(3, false);
    wait_for_replicas(&nats, &nats.node("").start(), 3).await;
}

#[tokio::test]
async fn too_few_replicas_are_shown_and_raised_when_a_server_is_added() {
    let mut nats = Nats::start_hidden(2, true);
    let node = nats.node("").start();
    wait_for_replicas(&nats, &node, 2).await;
    assert_has(&node.log(), &["only 2 of 3 replicas"]);
    let client = node.client().await;
    create_group(&client, "jobs", "g").await;
    publish_all(&client, "jobs", &numbers(0..100)).await;
    nats.add_server();
    wait_for_replicas(&nats, &node, 3).await;
    assert_eq!(drain(&client, "jobs", "g").await, numbers(0..100));
}

#[tokio::test]
async fn pulls_keep_to_max_request_batch() {
    let nats = Nats::start_with(1, |_| {
        "jetstream { store_dir: store, limits { max_request_batch: 5 } }".into()
    });
    let [one, other] = [(); 2].map(|()| nats.node("").start());
    let (publisher, client) = (one.client().await, other.client().await);
    soon(publisher.publish("state", "kept").retain()).await.unwrap();
    assert_eq!(next(&mut soon(client.subscribe("state")).await.unwrap()).await.text(), "kept");
    let mut member = soon(client.subscribe("jobs").group("g")).await.unwrap();
    let mut watch = soon(other.client().await.subscribe("jobs")).await.unwrap();
    publish_all(&publisher, "jobs", &numbers(0..200)).await;
    soon(publisher.publish("jobs", "200").delay(Duration::from_millis(50))).await.unwrap();
    for number in numbers(0..201) {
        assert_eq!(next(&mut member).await.text(), number);
        assert_eq!(next(&mut watch).await.text(), number);
    }
}
