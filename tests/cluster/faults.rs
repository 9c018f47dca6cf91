//! Nodes and NATS servers that die, pause and come back.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::StreamExt;
use motemq_client::{Client, Code};
use motemq_test_support::harness::*;

use crate::nats::Nats;
use crate::{NodeExt, numbers};

/// The most that a test publishes.
const MOST: u64 = 200_000;

#[tokio::test]
async fn every_confirmed_message_arrives_whatever_fails_under_load() {
    // Debian's 2.9.10 fails this now and then: see docs/cluster.md.
    let mut nats = Nats::start_current(3);
    let mut nodes = Vec::from_iter((0..3).map(|_| nats.node("").start()));
    let urls = Vec::from_iter(nodes.iter().map(|node| node.url("tcp"))).join(",");
    let first = nodes.remove(0);
    let connect = async || soon(Client::connect(&urls)).await.unwrap();
    let (publisher, worker) = (connect().await, connect().await);
    let mut jobs = soon(worker.subscribe("jobs").group("g")).await.unwrap();
    let (confirmed, arrived) = (RefCell::new(BTreeSet::new()), RefCell::new(BTreeMap::new()));
    let is_over = Cell::new(false);

    let publish = async {
        for first in (0..MOST).step_by(50).take_while(|_| !is_over.get()) {
            let mut pending = Vec::new();
            for number in first..first + 50 {
                let payload = number.to_string();
                let mut publish = publisher.publish("jobs", &payload);
                if number % 25 == 0 {
                    publish = publish.delay(Duration::from_secs(1));
                }
                pending.push((number, soon(publish.pipeline()).await.unwrap()));
            }
            for (number, confirm) in pending {
                let answer = soon(confirm).await;
                confirmed.borrow_mut().extend(answer.map(|_| number));
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let work = async {
        loop {
            let number: u64 = jobs.recv().await.unwrap().text().parse().unwrap();
            *arrived.borrow_mut().entry(number).or_insert(0) += 1;
        }
    };
    let carries_on = async || {
        let (before, got) = (confirmed.borrow().len(), arrived.borrow().len());
        let has_moved =
            || confirmed.borrow().len() > before + 1000 && arrived.borrow().len() > got + 1000;
        eventually("traffic", has_moved).await;
    };
    let fail = async {
        carries_on().await;
        // Both clients are connected to this node, which is never restarted.
        first.end(Signal::KILL);
        carries_on().await;
        let leader = nats.leader().await;
        nats.signal(leader, Signal::STOP);
        carries_on().await;
        nats.signal(leader, Signal::CONT);
        carries_on().await;
        nats.signal(nats.leader().await, Signal::KILL);
        carries_on().await;
        is_over.set(true);
    };
    let account = async {
        tokio::join!(publish, fail);
        let mut missing = confirmed.borrow().clone();
        // Only the first missing message is checked, since a full scan would starve the worker.
        let has_all = || {
            while missing.first().is_some_and(|it| arrived.borrow().contains_key(it)) {
                missing.pop_first();
            }
            missing.is_empty()
        };
        eventually("every confirmed message", has_all).await;
    };
    tokio::select! {
        () = account => {}
        () = work => {}
    }
    let duplicates: usize = arrived.borrow().values().map(|count| count - 1).sum();
    eprintln!("{} confirmed, none lost, {duplicates} duplicates", confirmed.borrow().len());
}

#[tokio::test]
async fn without_a_quorum_replicated_refuses_and_local_goes_on() {
    // After a quorum's return, the consumers of Debian's 2.9.10 now and then skip a message.
    let mut nats = Nats::start_current(3);
    let [strict, lax] =
        ["", "cluster.confirm = 'local'"].map(|settings| nats.node(settings).start());
    let client = strict.client().await;
    create_group(&client, "jobs", "g").await;
    (0..2).for_each(|index| nats.signal(index, Signal::KILL));

    let refused = soon(client.publish("other", "refused")).await.unwrap_err();
    assert_eq!(refused.code(), Some(Code::STORAGE));
    assert_has(&refused.to_string(), &["the cluster is not available"]);
    assert!(strict.api("GET /status")["cluster"]["trouble"].is_string());
    assert_eq!([&strict, &lax].map(|node| http(node.setup.http, "/healthz", "").0), [503, 200]);
    assert_has(&strict.metrics(), &["motemq_can_store 0"]);
    assert_has(&lax.metrics(), &["motemq_can_store 1"]);
    let mut watch = soon(lax.client().await.subscribe("jobs")).await.unwrap();
    publish_all(&lax.client().await, "jobs", &numbers(0..100)).await;
    assert_eq!(next(&mut watch).await.text(), "0");
    let lax = lax.end(Signal::KILL).start();
    publish_all(&lax.client().await, "jobs", &numbers(100..200)).await;

    (0..2).for_each(|index| nats.restart(index));
    soon(async {
        while client.publish("other", "again").await.is_err() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    })
    .await;
    let (mut jobs, mut missing) = (
        soon(client.subscribe("jobs").group("g")).await.unwrap(),
        BTreeSet::from_iter(numbers(0..200)),
    );
    while !missing.is_empty() {
        missing.remove(&*next(&mut jobs).await.text());
    }
}

#[tokio::test]
async fn a_message_id_that_nats_keeps_in_process_blocks_nothing() {
    const STUCK: &str = r#"{"error":{"code":409,"err_code":10158,"description":"in process"}}"#;
    let nats = Nats::start_current(1);
    let node = nats.node("").start();

    // NATS gives this error only in a rare race. So the test moves the log stream to another
    // subject, and answers the node's publishes itself.
    let stand_in = async_nats::connect(nats.addresses[0].to_string()).await.unwrap();
    let call = async |verb, body: String| {
        let subject = format!("$JS.API.STREAM.{verb}.motemq_motemq_log");
        let reply = stand_in.request(subject, body.into()).await.unwrap();
        serde_json::from_slice::<serde_json::Value>(&reply.payload).unwrap()["config"].take()
    };
    let mut stores = stand_in.subscribe("motemq.motemq.log.>").await.unwrap();
    let mut config = call("INFO", String::new()).await;
    config["subjects"][0] = "aside".into();
    assert_eq!(call("UPDATE", config.to_string()).await["subjects"][0], "aside");

    let client = node.client().await;
    for (topic, delay) in [("now", None), ("later", Some(Duration::from_millis(200)))] {
        let answer = async {
            let mut keyed = 0;
            loop {
                let store = stores.next().await.unwrap();
                let has_key = store.headers.is_some_and(|it| it.get("Nats-Msg-Id").is_some());
                let answer = if has_key { STUCK } else { r#"{"stream":"log","seq":1}"# };
                stand_in.publish(store.reply.unwrap(), answer.into()).await.unwrap();
                match (store.subject.contains(topic), has_key) {
                    (true, true) => keyed += 1,
                    (true, false) => return keyed,
                    (false, _) => {}
                }
            }
        };
        let mut publish = client.publish(topic, "hello");
        if let Some(delay) = delay {
            publish = publish.delay(delay);
        }
        let (keyed, confirm) = tokio::join!(soon(answer), soon(publish));
        confirm.unwrap();
        assert!(keyed >= 2, "the key was given up at once");
    }
}

#[tokio::test]
async fn a_node_starts_while_nats_is_down_and_catches_up() {
    let mut nats = Nats::start(1, "");
    let node = nats.node("cluster.confirm = 'local'").start();
    create_group(&node.client().await, "jobs", "g").await;
    let setup = node.stop();
    nats.signal(0, Signal::INT);
    let node = setup.start();
    let client = node.client().await;
    let refused = soon(client.subscribe("jobs").group("new")).await.unwrap_err();
    assert_has(&refused.to_string(), &["no NATS server can be reached"]);
    let mut jobs = soon(client.subscribe("jobs").group("g")).await.unwrap();
    publish_all(&client, "jobs", &numbers(0..100)).await;
    nats.restart(0);
    for number in numbers(0..100) {
        assert_eq!(next(&mut jobs).await.text(), number);
    }
}
