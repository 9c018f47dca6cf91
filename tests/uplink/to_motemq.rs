//! Uplinks between two MoteMQ brokers, which recognise each other's resends.

use std::time::{Duration, UNIX_EPOCH};

use motemq_client::Client;
use motemq_test_support::harness::{
    Broker, Relay, Setup, Signal, create_group, drain, eventually, free_address, next, publish_all,
    soon,
};

use crate::{Gateway, numbers, uplink};

#[tokio::test]
async fn ids_times_and_options_are_kept_on_every_scheme() {
    for scheme in ["mqtt", "tcp", "ws", "udp"] {
        let hub = Broker::start("");
        let timed = async |url: &str| soon(Client::builder().receive_time().connect(url)).await;
        let there = timed(&hub.url("tcp")).await.unwrap();
        // This makes the hub's own ids differ from the gateway's.
        publish_all(&there, "other", &numbers(0..50)).await;
        let gateway = Gateway::start(&uplink("mqtt", free_address(), "")).await;
        let here = timed(&gateway.broker.urls()[0]).await.unwrap();
        let mut local = soon(here.subscribe("t")).await.unwrap();
        let publish = here.publish("t", "21.5").retain().header("unit", "°C").content_type("a/b");
        let taken_at = UNIX_EPOCH + Duration::from_millis(1_700_000_000_123);
        let id = soon(publish.taken_at(taken_at)).await.unwrap().id;
        let received_at = next(&mut local).await.received_at();
        soon(here.publish("stale", "x").retain().ttl(Duration::from_millis(1))).await.unwrap();

        let address = if scheme == "udp" { hub.setup.udp } else { hub.setup.tcp };
        let gateway = Gateway::resume(gateway.stop().configure(&uplink(scheme, address, ""))).await;
        assert_eq!(gateway.drained().await.forwarded, 1, "{scheme}");
        let mut remote = soon(there.subscribe("#")).await.unwrap();
        let message = next(&mut remote).await;
        assert_eq!((message.id(), message.received_at()), (id, received_at), "{scheme}");
        assert_eq!(message.taken_at(), Some(taken_at), "{scheme}");
        assert!(message.is_retained() && message.origin().is_some());
        assert_eq!(message.headers().collect::<Vec<_>>(), [("unit", "°C")]);
        assert_eq!((message.content_type(), &*message.text()), (Some("a/b"), "21.5"));
    }
}

#[tokio::test]
async fn lost_acks_and_kills_at_either_end_make_no_duplicates() {
    for scheme in ["mqtt", "tcp"] {
        let mut hub = Broker::start("");
        create_group(&hub.client().await, "t", "g").await;
        let relay = Relay::to(hub.setup.tcp);
        let mut gateway = Broker::start(&uplink(scheme, relay.address, ""));
        for round in 0..4 {
            let (here, there) = (gateway.client().await, hub.client().await);
            let mut watch = soon(there.subscribe("t")).await.unwrap();
            let batch = numbers(round * 600..(round + 1) * 600);
            publish_all(&here, "t", &batch[..300]).await;
            while next(&mut watch).await.text() != batch[299] {}
            relay.stall_answers();
            publish_all(&here, "t", &batch[300..]).await;
            while next(&mut watch).await.text() != batch[599] {}
            match round {
                0 => relay.cut(),
                1 => gateway = gateway.end(Signal::KILL).start(),
                2 => gateway = gateway.stop().start(),
                _ => {
                    hub = hub.end(Signal::KILL).start();
                    relay.cut();
                }
            }
            relay.restore();
        }
        let mut last = soon(hub.client().await.subscribe("last")).await.unwrap();
        publish_all(&gateway.client().await, "last", &["x"]).await;
        next(&mut last).await;
        assert_eq!(drain(&hub.client().await, "t", "g").await, numbers(0..2400), "{scheme}");
    }
}

#[tokio::test]
async fn what_comes_down_is_in_order_and_comes_once() {
    for scheme in ["mqtt", "tcp"] {
        let hub = Broker::start("");
        let (there, relay) = (hub.client().await, Relay::to(hub.setup.tcp));
        let settings = uplink(scheme, relay.address, "in = [\"c/a\", \"c/b\", \"c/+\"]");
        let gateway = Broker::start(&settings);
        let here = gateway.client().await;
        let mut up = soon(there.subscribe("up")).await.unwrap();
        create_group(&here, "c/#", "g").await;
        let mut watch = soon(here.subscribe("c/#")).await.unwrap();
        // The gateway forwards only after it has subscribed.
        publish_all(&here, "up", &["x"]).await;
        next(&mut up).await;
        let mut confirms = Vec::new();
        for (index, number) in numbers(0..3000).iter().enumerate() {
            let publish = there.publish(["c/a", "c/b", "c/c"][index % 3], number);
            confirms.push(soon(publish.pipeline()).await.unwrap());
        }
        next(&mut watch).await;
        let gateway = gateway.end(Signal::KILL).start();
        soon(there.publish("c/a", "end").retain()).await.unwrap();
        let mut member = soon(gateway.client().await.subscribe("c/#").group("g")).await.unwrap();
        for expected in numbers(0..3000).into_iter().chain(["end".into()]) {
            assert_eq!(next(&mut member).await.text(), expected, "{scheme}");
        }
        let mut retained = soon(gateway.client().await.subscribe("c/a")).await.unwrap();
        assert_eq!(next(&mut retained).await.text(), "end");
    }
}

#[tokio::test]
async fn a_ring_of_one_way_uplinks_delivers_once() {
    assert_eq!(publish_to_ring("").await, [1, 1, 1]);
}

#[tokio::test]
async fn a_ring_of_two_way_uplinks_delivers_once_for_each_direction() {
    assert_eq!(publish_to_ring("in = [\"#\"]").await, [1, 2, 2]);
}

/// Publishes one message in a ring of three, and returns how often each broker has it in the end.
async fn publish_to_ring(more: &str) -> Vec<u64> {
    let addresses = [(); 3].map(|()| free_address());
    let mut ring = Vec::new();
    for (index, scheme) in ["mqtt", "tcp", "mqtt"].into_iter().enumerate() {
        // The state is published after the subscriptions, and no filter matches it.
        let more = format!("{more}\nstate_topic = \"$state\"");
        let mut setup = Setup::new(&uplink(scheme, addresses[(index + 1) % 3], &more));
        setup.tcp = addresses[index];
        ring.push(Gateway::resume(setup).await);
    }
    for gateway in &ring {
        next(&mut soon(gateway.client.subscribe("$state")).await.unwrap()).await;
    }
    publish_all(&ring[0].client, "t", &["once"]).await;
    let counts = || ring.iter().map(|it| it.broker.status().unwrap()).collect::<Vec<_>>();
    // If the message looped, some queue would always hold it, or some count would keep rising.
    let mut before = Vec::new();
    eventually("rest", || {
        let all = counts();
        let published: Vec<_> = all.iter().map(|status| status.stats.published - 1).collect();
        let empty = all.iter().flat_map(|status| &status.queues).all(|queue| queue.bytes == 0);
        std::mem::replace(&mut before, published.clone()) == published && empty
    })
    .await;
    before
}

#[tokio::test]
async fn a_full_upstream_holds_the_backlog_back_in_order() {
    for scheme in ["mqtt", "tcp"] {
        let hub = Broker::start("queue.quota = 2000");
        let there = hub.client().await;
        create_group(&there, "t", "g").await;
        let gateway = Gateway::start(&uplink(scheme, hub.setup.tcp, "")).await;
        // The small ones would fit where the large one does not.
        let payloads = [vec!["x".repeat(1200), "y".repeat(1200)], numbers(0..10)].concat();
        publish_all(&gateway.client, "t", &payloads).await;
        assert_eq!(gateway.error("at its quota").await.dead_letters, 0);
        let mut member = soon(there.subscribe("t").group("g")).await.unwrap();
        for payload in payloads {
            assert_eq!(next(&mut member).await.text(), payload, "{scheme}");
        }
    }
}

#[tokio::test]
async fn a_full_queue_here_holds_back_only_what_comes_down() {
    let hub = Broker::start("");
    let there = hub.client().await;
    let more = uplink("mqtt", hub.setup.tcp, "out = [\"up\"]\nin = [\"down\"]");
    let rule = "[[queue.rule]]\ngroup = \"g\"\nquota = 400";
    let gateway = Gateway::start(&format!("{more}{rule}")).await;
    create_group(&gateway.client, "down", "g").await;
    let mut up = soon(there.subscribe("up")).await.unwrap();
    publish_all(&gateway.client, "up", &["first"]).await;
    next(&mut up).await;
    publish_all(&there, "down", &numbers(0..12)).await;
    gateway.error("has to wait there").await;
    publish_all(&gateway.client, "up", &["second"]).await;
    assert_eq!(next(&mut up).await.text(), "second");
    let mut member = soon(gateway.client.subscribe("down").group("g")).await.unwrap();
    for number in numbers(0..12) {
        assert_eq!(next(&mut member).await.text(), number);
    }
}

#[tokio::test]
async fn a_dead_letter_can_be_replayed_after_later_messages() {
    for scheme in ["mqtt", "tcp"] {
        let hub = Broker::start("message.max_size = 500");
        create_group(&hub.client().await, "t", "g").await;
        let gateway = Gateway::start(&uplink(scheme, hub.setup.tcp, "")).await;
        let large = "x".repeat(600);
        publish_all(&gateway.client, "t", &[&large, "small"]).await;
        assert_eq!(gateway.drained().await.dead_letters, 1);
        let setup = hub.stop();
        gateway.until("the stop", |status| !status.connected).await;
        gateway.broker.replay_dead_letters(gateway.status().queue, None).unwrap();
        let hub = setup.configure("").start();
        assert_eq!(gateway.drained().await.dead_letters, 0);
        assert_eq!(drain(&hub.client().await, "t", "g").await, ["small", &large], "{scheme}");
    }
}

#[tokio::test]
async fn messages_of_a_gateway_restored_from_a_backup_are_not_mistaken_for_resends() {
    let hub = Broker::start("");
    create_group(&hub.client().await, "t", "g").await;
    let setup = Gateway::start(&uplink("tcp", hub.setup.tcp, "")).await.stop();
    let backup: Vec<_> = setup.files("").into_iter().map(|p| (std::fs::read(&p), p)).collect();
    let gateway = Gateway::resume(setup).await;
    publish_all(&gateway.client, "t", &numbers(0..100)).await;
    gateway.drained().await;
    let setup = gateway.stop();
    setup.files("").into_iter().for_each(|path| std::fs::remove_file(path).unwrap());
    backup.into_iter().for_each(|(bytes, path)| std::fs::write(path, bytes.unwrap()).unwrap());
    let gateway = Gateway::resume(setup).await;
    publish_all(&gateway.client, "t", &numbers(100..110)).await;
    gateway.drained().await;
    assert_eq!(drain(&hub.client().await, "t", "g").await, numbers(0..110));
}
