//! Links that are slow, lossy and cut. The ignored tests play the same at the scale of a real site.

use std::time::{Duration, Instant};

use motemq_test_support::harness::{
    Broker, create_group, drain, eventually, next, publish_all, soon,
};

use crate::cloud::{AWS, Cloud};
use crate::link::{Faults, Link};
use crate::mosquitto::Mosquitto;
use crate::{Gateway, numbers, uplink, without_repeats};

/// Sends 20 messages while the link is cut again and again, and mends it once `is_enough`.
async fn check_cuts(faults: Faults, is_enough: impl Fn(&Link) -> bool) {
    let upstream = Mosquitto::start("");
    let (watcher, link) = (upstream.watch("%p"), Link::to(upstream.address, faults));
    let gateway = Gateway::start(&uplink("mqtt", link.address, "")).await;
    let payloads = Vec::from_iter((0..20).map(|number| format!("{number:0200}")));
    publish_all(&gateway.client, "t", &payloads).await;
    wait_long("the cuts", || is_enough(&link)).await;
    link.mend();
    wait_long("the backlog", || gateway.status().backlog == 0).await;
    let status = gateway.status();
    eprintln!("{} cuts, {} forwarded, {} dead", link.cuts(), status.forwarded, status.dead_letters);
    assert_eq!(status.dead_letters, 0);
    assert_eq!(without_repeats(watcher.through(&payloads[19]).await), payloads);
}

/// The connection gets through, and no message does.
fn fragile_links() -> [Faults; 2] {
    [
        Faults { latency: 40, lifetime: Some(90..115), seed: 1, ..Faults::default() },
        Faults { cut_after_bytes: Some(150), ..Faults::default() },
    ]
}

#[tokio::test]
async fn a_broken_link_is_never_held_against_a_message() {
    let [timed, counted] = fragile_links();
    tokio::join!(
        check_cuts(timed, |link| link.cuts() >= 8),
        check_cuts(counted, |link| link.cuts() >= 4)
    );
}

#[tokio::test]
async fn a_link_that_carries_only_small_messages_is_not_held_against_a_large_one() {
    let upstream = Mosquitto::start("");
    let faults = Faults { cut_after_bytes: Some(3000), ..Faults::default() };
    let (watcher, link) = (upstream.watch("%l"), Link::to(upstream.address, faults));
    let gateway = Gateway::start(&uplink("mqtt", link.address, "keep_alive = \"1s\"")).await;
    for _ in 0..3 {
        publish_all(&gateway.client, "camera", &["x".repeat(5000)]).await;
        publish_all(&gateway.client, "temperature", &["21"]).await;
    }
    wait_long("the cuts", || link.cuts() >= 6 || gateway.status().dead_letters > 0).await;
    link.mend();
    publish_all(&gateway.client, "camera", &["x".repeat(6000)]).await;
    assert_eq!(gateway.drained().await.dead_letters, 0);
    assert!(watcher.through("6000").await.iter().filter(|len| *len == "5000").count() >= 3);
}

#[tokio::test]
async fn a_large_message_reaches_an_upstream_that_counts_only_whole_packets() {
    let cloud = Cloud::start(AWS);
    let link =
        Link::to(cloud.address, Faults { bytes_per_second: Some(10_000), ..Faults::default() });
    let gateway = Gateway::start(&uplink("mqtt", link.address, "keep_alive = \"1s\"")).await;
    let payloads = ["x".repeat(25_000), "alarm".into()];
    publish_all(&gateway.client, "t", &payloads).await;
    let status = gateway.drained().await;
    assert_eq!(without_repeats(cloud.payloads()), payloads);
    assert!((2..=3).contains(&status.connections), "{status:?}");
}

#[tokio::test]
#[ignore = "it takes minutes"]
async fn a_link_that_breaks_for_a_minute_is_never_held_against_a_message() {
    let ([timed, counted], start) = (fragile_links(), Instant::now());
    let is_enough = |_: &Link| start.elapsed().as_secs() >= 60;
    tokio::join!(check_cuts(timed, is_enough), check_cuts(counted, is_enough));
}

/// Sends a large message and then an alarm, in one direction, and checks that one connection does.
async fn check_slow_link(scheme: &str, is_up: bool, len: usize, rate: usize, keep_alive_s: u32) {
    let hub = Broker::start("");
    let link =
        Link::to(hub.setup.tcp, Faults { bytes_per_second: Some(rate), ..Faults::default() });
    let more = format!("keep_alive = \"{keep_alive_s}s\"\nout = [\"up\"]\nin = [\"down\"]");
    let gateway = Gateway::start(&uplink(scheme, link.address, &more)).await;
    let there = hub.client().await;
    // The gateway forwards only after it has subscribed.
    publish_all(&gateway.client, "up", &["ready"]).await;
    gateway.drained().await;
    let (from, to, topic) =
        if is_up { (&gateway.client, &there, "up") } else { (&there, &gateway.client, "down") };
    let (mut watch, start) = (soon(to.subscribe(topic)).await.unwrap(), Instant::now());
    publish_all(from, topic, &["x".repeat(len), "alarm".into()]).await;
    let large = tokio::time::timeout(LONG, watch.recv()).await.unwrap().unwrap();
    assert_eq!((large.payload().len(), &*next(&mut watch).await.text()), (len, "alarm"));
    eprintln!("{scheme} {topic}: {len} bytes at {rate} a second took {:?}", start.elapsed());
    let status = gateway.drained().await;
    assert_eq!((status.connections, status.last_error), (1, None), "{scheme} {topic}");
}

async fn check_slow_link_to_mosquitto(
    is_confirmed: bool,
    len: usize,
    rate: usize,
    keep_alive_s: u32,
) {
    let upstream = Mosquitto::start("");
    let watcher = upstream.watch("%l");
    let link =
        Link::to(upstream.address, Faults { bytes_per_second: Some(rate), ..Faults::default() });
    let more = format!("keep_alive = \"{keep_alive_s}s\"");
    let gateway = Gateway::start(&uplink("mqtt", link.address, &more)).await.connected().await;
    let (large, start) = ("x".repeat(len), Instant::now());
    match is_confirmed {
        true => publish_all(&gateway.client, "t", &[large]).await,
        false => soon(gateway.client.publish("t", &large).at_most_once()).await.unwrap(),
    }
    publish_all(&gateway.client, "t", &["alarm"]).await;
    wait_long("the backlog", || gateway.status().backlog == 0).await;
    eprintln!("Mosquitto: {len} bytes at {rate} a second took {:?}", start.elapsed());
    assert_eq!(watcher.through("5").await, [len.to_string(), "5".into()]);
    assert_eq!(gateway.status().connections, 1);
}

async fn check_slow_links(len: usize, rate: usize, keep_alive_s: u32) {
    let cases =
        ["mqtt", "mqtt+ws", "tcp", "ws"].into_iter().flat_map(|it| [(it, true), (it, false)]);
    let to_motemq =
        cases.map(|(scheme, is_up)| check_slow_link(scheme, is_up, len, rate, keep_alive_s));
    let to_mosquitto =
        [true, false].map(|it| check_slow_link_to_mosquitto(it, len, rate, keep_alive_s));
    let all = futures_util::future::join_all;
    tokio::join!(all(to_motemq), futures_util::future::join_all(to_mosquitto));
}

#[tokio::test]
async fn bytes_that_move_count_as_life() {
    check_slow_links(70_000, 10_000, 3).await;
}

#[tokio::test]
#[ignore = "it takes minutes"]
async fn a_picture_crosses_a_link_of_one_kilobyte_a_second() {
    check_slow_links(100_000, 1_000, 30).await;
}

#[tokio::test]
async fn a_link_with_every_fault_loses_nothing() {
    let seed = std::env::var("LINK_SEED").map_or(7, |seed| seed.parse().unwrap());
    let lifetime = Some(30..600);
    let faults = Faults {
        seed,
        bytes_per_second: Some(60_000),
        latency: 10,
        loss: 0.05,
        lifetime,
        ..Faults::default()
    };
    let mut rng = fastrand::Rng::with_seed(seed);
    let payloads = Vec::from_iter(
        numbers(0..200).iter().map(|it| format!("{}-{it}", "x".repeat(rng.usize(..600)))),
    );
    let to_motemq = async |scheme| {
        let hub = Broker::start("");
        create_group(&hub.client().await, "t", "g").await;
        let link = Link::to(hub.setup.tcp, faults.clone());
        let gateway = Gateway::start(&uplink(scheme, link.address, "")).await;
        publish_all(&gateway.client, "t", &payloads).await;
        assert!(gateway.drained().await.connections > 1, "seed {seed}");
        assert_eq!(drain(&hub.client().await, "t", "g").await, payloads, "{scheme}, seed {seed}");
    };
    let to_mosquitto = async {
        let upstream = Mosquitto::start("");
        let (watcher, link) = (upstream.watch("%p"), Link::to(upstream.address, faults.clone()));
        let gateway = Gateway::start(&uplink("mqtt", link.address, "")).await;
        publish_all(&gateway.client, "t", &payloads).await;
        eventually("cuts", || link.cuts() > 3).await;
        assert_eq!(gateway.drained().await.dead_letters, 0, "seed {seed}");
        assert_eq!(without_repeats(watcher.through(&payloads[199]).await), payloads, "seed {seed}");
    };
    tokio::join!(to_motemq("mqtt"), to_motemq("tcp"), to_mosquitto);
}

/// The timeout for what takes minutes at the scale of a real site.
const LONG: Duration = Duration::from_secs(200);

async fn wait_long(what: &str, condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < LONG, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
