//! Links that are down, cut and half open.

use motemq_test_support::harness::{Broker, Relay, Setup, Signal, free_address, publish_all, soon};

use crate::mosquitto::Mosquitto;
use crate::{Gateway, numbers, uplink, without_repeats};

#[tokio::test]
async fn a_backlog_from_before_the_first_connection_survives_a_kill() {
    let upstream = Mosquitto::start("");
    let (watcher, relay) = (upstream.watch("%p"), Relay::to(upstream.address));
    relay.cut();
    let start = |setup: Setup| {
        let mut command = setup.command();
        command.args(["--uplink", &format!("mqtt://{}", relay.address)]);
        setup.start_with(command)
    };
    let gateway = start(Setup::new("memory.budget = \"1MiB\"\nmessage.max_size = 1000"));
    assert!(gateway.process.stdout().contains(&format!("uplink    mqtt://{}", relay.address)));
    publish_all(&gateway.client().await, "plant/line 1", &numbers(0..3000)).await;
    let gateway = start(gateway.end(Signal::KILL));
    publish_all(&gateway.client().await, "plant/line 1", &numbers(3000..4000)).await;
    relay.restore();
    let lines: Vec<_> = (0..4000).map(|number| format!("plant/line 1 {number}")).collect();
    assert_eq!(watcher.lines_through(" 3999").await, lines);
}

#[tokio::test]
async fn cuts_and_kills_lose_nothing_and_keep_the_order() {
    let upstream = Mosquitto::start("");
    let (watcher, relay) = (upstream.watch("%p"), Relay::to(upstream.address));
    let mut gateway = Broker::start(&uplink("mqtt", relay.address, ""));
    for round in 0..6 {
        publish_all(&gateway.client().await, "t", &numbers(round * 500..(round + 1) * 500)).await;
        watcher.through(&(round * 500).to_string()).await;
        if round % 2 == 0 {
            relay.cut();
            relay.restore();
        } else {
            gateway = gateway.end(Signal::KILL).start();
        }
    }
    assert_eq!(without_repeats(watcher.through("2999").await), numbers(0..3000));
}

#[tokio::test]
async fn a_half_open_link_is_noticed_and_acks_nothing() {
    let upstream = Mosquitto::start("");
    let (watcher, relay) = (upstream.watch("%p"), Relay::to(upstream.address));
    let settings = uplink("mqtt", relay.address, "keep_alive = \"2s\"");
    let gateway = Gateway::start(&settings).await.connected().await;
    relay.stall();
    publish_all(&gateway.client, "t", &numbers(0..100)).await;
    assert_eq!(watcher.through("99").await, numbers(0..100));
    let status = gateway.drained().await;
    assert_eq!((status.forwarded, status.dead_letters), (100, 0));
    assert!(status.connections >= 2);
    assert_eq!(status.last_error.unwrap(), "the upstream was silent for 4 s");
}

#[tokio::test]
async fn a_full_queue_drops_its_oldest_and_the_site_goes_on() {
    let upstream = Mosquitto::start("");
    let (watcher, relay) = (upstream.watch("%p"), Relay::to(upstream.address));
    relay.cut();
    let gateway = Gateway::start(&uplink("mqtt", relay.address, "quota = \"10kB\"")).await;
    publish_all(&gateway.client, "t", &numbers(1000..3000)).await;
    let status = gateway.error("gave no CONNACK").await;
    assert!(!status.connected);
    relay.restore();
    let arrived = watcher.through("2999").await;
    // A message counts 45 bytes.
    assert_eq!(arrived, numbers(3000 - 10_000 / 45..3000));
    assert_eq!(gateway.drained().await.dropped as usize, 2000 - arrived.len());
}

#[tokio::test]
async fn a_full_queue_can_reject_instead() {
    let more = "quota = 100\nwhen_full = \"reject\"";
    let gateway = Gateway::start(&uplink("mqtt", free_address(), more)).await;
    publish_all(&gateway.client, "t", &numbers(0..2)).await;
    let refused = soon(gateway.client.publish("t", "2")).await.unwrap_err();
    assert_eq!(refused.code(), Some(motemq_client::Code::QUEUE_FULL));
    gateway.error("cannot connect to mqtt://").await;
}

#[tokio::test]
async fn a_backlog_outlives_a_wrong_url_and_a_start_without_the_uplink() {
    let upstream = Mosquitto::start("");
    let watcher = upstream.watch("%p");
    let gateway = Gateway::start(&uplink("mqtt", free_address(), "")).await;
    publish_all(&gateway.client, "t", &["kept"]).await;
    let gateway = Gateway::resume(gateway.stop().configure("")).await;
    assert!(!soon(gateway.client.publish("t", "not collected")).await.unwrap().matched);
    let setup = gateway.stop().configure(&uplink("mqtt", upstream.address, ""));
    let gateway = Gateway::resume(setup).await;
    publish_all(&gateway.client, "t", &["new"]).await;
    assert_eq!(watcher.through("new").await, ["kept", "new"]);
    gateway.drained().await;
    let gateway = Gateway::resume(gateway.stop().configure("")).await;
    assert_eq!(gateway.broker.status().unwrap().queues, []);
}
