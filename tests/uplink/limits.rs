//! Upstream brokers whose limits are lower than MoteMQ's.

use std::time::Instant;

use motemq_test_support::harness::{
    Relay, assert_has, eventually, free_address, next, publish_all, soon,
};

use crate::mosquitto::Mosquitto;
use crate::{Gateway, numbers, uplink, without_repeats};

/// Sends one message that the upstream will never take, between two that it will.
async fn check_dead_letter(upstream: &Mosquitto, more: &str, topic: &str, len: usize, why: &str) {
    let watcher = upstream.watch("%p");
    let gateway = Gateway::start(&uplink("mqtt", upstream.address, more)).await;
    publish_all(&gateway.client, "t", &["before"]).await;
    publish_all(&gateway.client, topic, &["x".repeat(len)]).await;
    publish_all(&gateway.client, "t", &["after"]).await;
    assert_eq!(without_repeats(watcher.through("after").await), ["before", "after"]);
    let status = gateway.drained().await;
    assert_eq!((status.dead_letters, gateway.dead_letters()), (1, vec![topic.into()]));
    assert_has(&status.last_error.unwrap(), &[why]);
}

#[tokio::test]
async fn a_message_over_the_stated_packet_size_is_a_dead_letter() {
    let upstream = Mosquitto::start("max_packet_size 500");
    check_dead_letter(&upstream, "", "big", 600, "takes at most 500").await;
}

#[tokio::test]
async fn a_message_that_is_refused_for_good_is_a_dead_letter() {
    let acl = [("acl", "topic t\ntopic ready\ntopic read #\n")];
    let upstream = Mosquitto::start_with("acl_file acl\nmessage_size_limit 500", &acl);
    // Some versions close after the refusal, which is then the last error.
    check_dead_letter(&upstream, "", "forbidden", 1, "the upstream").await;
    check_dead_letter(&upstream, "", "t", 600, "the upstream").await;
    check_dead_letter(&upstream, "", "bell\u{7}", 1, "its topic has a character").await;
}

#[tokio::test]
async fn a_message_that_always_ends_the_connection_is_a_dead_letter() {
    // Before MQTT 5, Mosquitto cannot announce this limit, and can only close the connection.
    let upstream = Mosquitto::start("max_packet_size 500");
    check_dead_letter(&upstream, "mqtt_version = \"3.1.1\"", "big", 600, "this message alone")
        .await;
}

#[tokio::test]
async fn the_upstreams_window_is_kept() {
    let upstream = Mosquitto::start("max_inflight_messages 3");
    let (watcher, relay) = (upstream.watch("%p"), Relay::to(upstream.address));
    let gateway = Gateway::start(&uplink("mqtt", relay.address, "")).await.connected().await;
    relay.stall_answers();
    publish_all(&gateway.client, "t", &numbers(0..50)).await;
    watcher.through("2").await;
    upstream.publish("t", "marker", &[]);
    assert_eq!(watcher.through("marker").await, ["0", "1", "2", "marker"]);
    assert_eq!(gateway.status().backlog, 50);
}

#[tokio::test]
async fn an_upstream_without_qos_1_or_retain_still_gets_everything() {
    let second = free_address();
    let listener = format!("listener {} {}\nmax_qos 0", second.port(), second.ip());
    let upstream = Mosquitto::start(&format!("retain_available false\n{listener}"));
    let (watcher, relay) = (upstream.watch("%q%r %p"), Relay::to(second));
    let gateway = Gateway::start(&uplink("mqtt", relay.address, "")).await.connected().await;
    relay.stall();
    let before = relay.bytes_sent();
    soon(gateway.client.publish("t", "lost once").retain()).await.unwrap();
    eventually("it to be sent", || relay.bytes_sent() > before).await;
    assert_eq!(gateway.status().backlog, 1);
    relay.cut();
    relay.restore();
    assert_eq!(watcher.through("lost once").await, ["00 lost once"]);
    assert_eq!(gateway.drained().await.forwarded, 1);
}

#[tokio::test]
async fn an_upstream_from_before_mqtt_5_gets_3_1_1() {
    let upstream = Mosquitto::start("");
    let (watcher, relay) = (upstream.watch("%r %p"), Relay::to(upstream.address));
    relay.refuse_mqtt5();
    upstream.publish("down/large", &"x".repeat(100_000), &["-r"]);
    upstream.publish("down/small", "fits", &["-r"]);
    let more = uplink("mqtt", relay.address, "out = [\"up\"]\nin = [\"down/#\"]");
    let gateway = Gateway::start(&format!("message.max_size = 1000\n{more}")).await;
    let mut local = soon(gateway.client.subscribe("down/#")).await.unwrap();
    soon(gateway.client.publish("up", "old").header("left", "out").retain()).await.unwrap();
    assert_eq!(watcher.through("old").await.last().unwrap(), "1 old");
    assert_eq!(next(&mut local).await.text(), "fits");
    assert_eq!(gateway.error("raise message.max_size").await.connections, 1);
    assert!(upstream.log().contains("(p2, c0, k30)"));
}

#[tokio::test]
async fn the_rate_cap_holds() {
    let upstream = Mosquitto::start("");
    let watcher = upstream.watch("%l");
    let gateway = Gateway::start(&uplink("mqtt", upstream.address, "rate = \"20kB/s\"")).await;
    let began = Instant::now();
    publish_all(&gateway.client, "t", &vec!["x".repeat(1000); 24]).await;
    publish_all(&gateway.client, "t", &["end"]).await;
    assert_eq!(watcher.through("3").await.len(), 25);
    // A slow machine can only make the elapsed time longer.
    assert!(began.elapsed().as_millis() >= 1100);
}
