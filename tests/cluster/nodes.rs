//! What crosses from one node to another.

use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use motemq_client::{Client, Code};
use motemq_test_support::harness::*;
use motemq_test_support::model::Deployment;

use crate::nats::Nats;
use crate::{Cluster, NodeExt, numbers};

#[tokio::test]
async fn odd_topics_and_all_options_come_back_unchanged() {
    let cluster = Cluster::start("");
    let (here, there) = cluster.clients().await;
    let topics = ["a.b", "a b/ c", "*", ">", "a/*/>", "/", "a//b/", "温度/室内", "%", "a/$", "a"];
    let mut watch = soon(there.subscribe("#")).await.unwrap();
    let mut member = soon(cluster.nodes[1].client().await.subscribe("#").group("g")).await.unwrap();
    soon(here.publish("$hidden", "from wildcards")).await.unwrap();
    for topic in topics {
        let publish = here.publish(topic, &[0, 255]).header("unit", "°C").content_type("a/b");
        let taken_at = UNIX_EPOCH + Duration::from_millis(1_700_000_000_123);
        let id = soon(publish.taken_at(taken_at)).await.unwrap().id;
        for message in [next(&mut watch).await, next(&mut member).await] {
            assert_eq!(
                (message.topic(), message.id(), message.payload()),
                (topic, id, &[0, 255][..])
            );
            assert_eq!(message.headers().collect::<Vec<_>>(), [("unit", "°C")]);
            assert_eq!(message.content_type(), Some("a/b"));
            assert_eq!(message.taken_at(), Some(taken_at));
        }
    }
}

#[tokio::test]
async fn a_feed_widens_and_each_watch_gets_one_copy_in_order() {
    let cluster = Cluster::start("");
    let (here, there) = cluster.clients().await;
    let mut watches = Vec::new();
    for topic in ["a/1", "a/2", "b", "$x/y"] {
        let mut pair = [
            soon(here.subscribe(topic)).await.unwrap(),
            soon(there.subscribe(topic)).await.unwrap(),
        ];
        publish_all(&here, topic, &numbers(0..500)).await;
        for watch in &mut pair {
            for number in numbers(0..500) {
                assert_eq!(next(watch).await.text(), number, "{topic}");
            }
        }
        watches.push(pair);
    }
    let ids = [&here, &there].map(|client| soon(client.publish("b", "x")));
    let [one, other] = futures_util::future::join_all(ids).await.try_into().unwrap();
    assert_ne!(one.unwrap().id, other.unwrap().id);
}

#[tokio::test]
async fn a_group_delivers_each_message_once_over_all_nodes() {
    let cluster = Cluster::start("");
    let mut members = Vec::new();
    for node in &cluster.nodes {
        members.push(soon(node.worker().await.subscribe("jobs/+").group("g")).await.unwrap());
    }
    let (here, there) = cluster.clients().await;
    publish_all(&here, "jobs/a", &numbers(0..300)).await;
    publish_all(&there, "jobs/b", &numbers(300..600)).await;
    let [one, other] = &mut members[..] else { unreachable!() };
    let mut shares = [Vec::new(), Vec::new()];
    for _ in 0..600 {
        let (index, message) =
            tokio::select! { it = next(one) => (0, it), it = next(other) => (1, it) };
        shares[index].push(message.text().parse::<usize>().unwrap());
    }
    assert!(shares.iter().all(|share| !share.is_empty() && share.is_sorted()));
    let mut all = shares.concat();
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..600));
}

#[tokio::test]
async fn attempts_follow_a_message_to_another_node_and_any_node_can_replay_it() {
    let cluster = Cluster::start("retry.ladder = ['300ms']\nretry.max_attempts = 2");
    let id =
        soon(cluster.node().client().await.publish("jobs", "before the group")).await.unwrap().id;
    for (attempt, node) in (1..).zip(&cluster.nodes) {
        let client = node.client().await;
        let mut jobs = soon(client.subscribe("jobs").group("g").manual_ack()).await.unwrap();
        if attempt == 1 {
            publish_all(&client, "jobs", &["hard"]).await;
        }
        let message = next(&mut jobs).await;
        assert_eq!((&*message.text(), message.attempt()), ("hard", attempt));
        assert_ne!(message.id(), id);
        message.nack();
        soon(client.close()).await.unwrap();
    }
    let late = cluster.extra_node("").start();
    eventually("a dead letter", || late.group("g")["dead"] == 1).await;
    let route = format!("/queues/{}", late.group("g")["id"].as_str().unwrap());
    let dead = late.api(&format!("GET {route}/messages?state=dead"))["items"][0].take();
    assert_eq!((&dead["payload"], &dead["failures"]), (&"hard".into(), &2.into()));
    assert_eq!(late.api(&format!("POST {route}/replay"))["count"], 1);
    let mut jobs = soon(cluster.node().client().await.subscribe("jobs").group("g")).await.unwrap();
    assert_eq!(next(&mut jobs).await.attempt(), 1);
}

#[tokio::test]
async fn an_operator_sees_and_changes_the_whole_cluster_from_any_node() {
    let cluster = Cluster::start("");
    let (here, there) = (cluster.nodes[0].client().await, &cluster.nodes[1]);
    create_group(&here, "jobs", "g").await;
    publish_all(&here, "jobs", &numbers(0..50)).await;
    let later = soon(here.publish("jobs", "later").delay(Duration::from_secs(3600))).await.unwrap();
    soon(here.publish("state", "on").retain()).await.unwrap();
    eventually("the depth", || there.group("g")["waiting"] == 50).await;
    eventually("both nodes", || there.metrics().contains("motemq_cluster_nodes 2")).await;
    assert_has(&there.metrics(), &[r#"filter="jobs",state="waiting"} 50"#]);
    let status = there.api("GET /status")["cluster"].take();
    let nodes = status["nodes"].as_array().unwrap().iter();
    let nodes = Vec::from_iter(nodes.map(|it| (it["name"].as_str().unwrap(), it["this"] == true)));
    assert_eq!(nodes, [("a", false), ("b", true)]);

    let route = format!("/queues/{}", there.group("g")["id"].as_str().unwrap());
    let page = there.api(&format!("GET {route}/messages?limit=2"));
    assert_eq!([0, 1].map(|index| page["items"][index]["payload"].clone()), ["0", "1"]);
    assert_eq!(there.api("GET /schedules")["items"][0]["id"], later.id.to_string());
    assert_eq!(there.api("GET /schedules?order=due&search=LATER")["total"], 1);
    there.api(&format!("DELETE /schedules/{}", later.id));
    assert_eq!(soon(here.cancel(later.id)).await.unwrap_err().code(), Some(Code::NOT_FOUND));
    assert_eq!(there.api(&format!("DELETE {route}/messages?most=50"))["count"], 50);
    assert_eq!(drain(&here, "jobs", "g").await, [""; 0]);

    there.api("DELETE /retained?topic=state");
    there.api(&format!("DELETE {route}"));
    eventually("the group to go", || cluster.nodes[0].group("g").is_null()).await;
    assert_eq!(cluster.nodes[0].api("GET /status")["topics"]["retained"], 0);
}

#[tokio::test]
async fn retained_values_reach_other_nodes_and_later_ones() {
    let cluster = Cluster::start("");
    let (here, there) = cluster.clients().await;
    for round in numbers(0..20) {
        soon(here.publish("state", &round).retain()).await.unwrap();
        let client = cluster.nodes[1].client().await;
        let mut watch = soon(client.subscribe("state")).await.unwrap();
        assert_eq!(next(&mut watch).await.text(), round);
    }
    soon(there.publish("state", "").retain()).await.unwrap();
    soon(there.publish("zone", "last").retain()).await.unwrap();
    let late = cluster.extra_node("").start();
    let mut watch = soon(late.client().await.subscribe("#")).await.unwrap();
    assert_eq!(next(&mut watch).await.topic(), "zone");
}

#[tokio::test]
async fn a_session_gets_what_was_published_while_its_node_was_down() {
    let nats = Nats::start(1, "");
    let (other, mut own) = (nats.node("").start(), nats.node("").start());
    let wake = |node: &Broker| {
        let url = node.url("tcp");
        async move {
            let device =
                soon(Client::builder().name("valve").session().connect(&url)).await.unwrap();
            (soon(device.subscribe("valve/#")).await.unwrap(), device)
        }
    };
    soon(wake(&own).await.1.close()).await.unwrap();
    let setup = own.stop();
    publish_all(&other.client().await, "valve/a", &numbers(0..100)).await;
    own = setup.start();
    eventually("the backlog", || own.api("GET /status")["queues"]["waiting"] == 100).await;
    let (mut commands, _device) = wake(&own).await;
    for number in numbers(0..100) {
        assert_eq!(next(&mut commands).await.text(), number);
    }
}

#[tokio::test]
async fn mqtt_clients_share_a_group_that_ends_with_the_last_of_them() {
    let cluster = Cluster::start("");
    let mqtt = |program: &str, node: &Broker, args: &str| {
        let (host, port) = (node.setup.tcp.ip().to_string(), node.setup.tcp.port().to_string());
        Process::spawn(Command::new(program).args(["-h", &host, "-p", &port]).args(args.split(' ')))
    };
    mqtt("mosquitto_sub", &cluster.nodes[0], "-i w -c -q 1 -t $share/g/jobs -E").wait().success();
    mqtt("mosquitto_pub", &cluster.nodes[1], "-q 2 -t jobs -m one").wait().success();
    let got =
        mqtt("mosquitto_sub", &cluster.nodes[1], "-q 1 -t $share/g/jobs -C 1").wait().success();
    assert_eq!(got, "one\n");
    eventually("it to end on one node", || cluster.nodes[1].group("g").is_null()).await;
    mqtt("mosquitto_pub", &cluster.nodes[1], "-q 1 -t $delayed/1/jobs -m two").wait().success();
    let got = mqtt("mosquitto_sub", &cluster.nodes[0], "-i w -c -q 1 -t $share/g/jobs -C 1")
        .wait()
        .success();
    assert_eq!(got, "two\n");
    mqtt("mosquitto_sub", &cluster.nodes[0], "-i w -t other -E").wait().success();
    let nats = async_nats::connect(cluster.nats.addresses[0].to_string()).await.unwrap();
    let names = || nats.request("$JS.API.CONSUMER.NAMES.motemq_motemq_log", "".into());
    soon(async {
        while str::from_utf8(&names().await.unwrap().payload).unwrap().contains("group-") {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    })
    .await;
}

#[tokio::test]
async fn clusters_with_other_names_share_nothing() {
    let cluster = Cluster::start("");
    let stranger = cluster.extra_node("cluster.name = 'other'").start();
    let mut watch = soon(cluster.node().client().await.subscribe("#")).await.unwrap();
    publish_all(&stranger.client().await, "t", &["theirs"]).await;
    publish_all(&cluster.node().client().await, "t", &["ours"]).await;
    assert_eq!(next(&mut watch).await.text(), "ours");
}

#[tokio::test]
async fn nats_limits_are_named_and_a_full_cluster_resumes() {
    let nats = Nats::start(1, "max_payload: 100000");
    let node = nats.node("cluster.quota = '1MiB'").start();
    let client = node.client().await;
    create_group(&client, "jobs", "g").await;
    let refused = soon(client.publish("jobs", &vec![0; 100_000])).await.unwrap_err();
    assert_eq!(refused.code(), Some(Code::TOO_LARGE));
    assert_has(&refused.to_string(), &["max_payload", "99808"]);
    let (largest, mut taken) = (vec![0; 99_804], 0);
    let refused = loop {
        match soon(client.publish("jobs", &largest)).await {
            Ok(_) => taken += 1,
            Err(refused) => break refused,
        }
    };
    assert_eq!((taken, refused.code()), (10, Some(Code::QUEUE_FULL)));
    assert_has(&refused.to_string(), &["cluster.quota"]);
    let mut jobs = soon(client.subscribe("jobs").group("g")).await.unwrap();
    for _ in 0..taken {
        next(&mut jobs).await;
    }
    soon(async { while client.publish("jobs", "again").await.is_err() {} }).await;
}
