//! Uplinks to stand-ins for AWS IoT Core and Azure Event Grid. The ignored tests are at full scale.

use std::time::Instant;

use motemq_test_support::harness::{assert_has, eventually, next, publish_all, soon};

use crate::cloud::{AWS, Cloud, EVENT_GRID, Forbidden, Limits};
use crate::link::{Faults, Link};
use crate::{Gateway, numbers, uplink, without_repeats};

async fn check_throttling(count: usize, latency: u64) {
    let cloud = Cloud::start(EVENT_GRID);
    let link = Link::to(cloud.address, Faults { latency, ..Faults::default() });
    let gateway = Gateway::start(&uplink("mqtt", link.address, "")).await.connected().await;
    let start = Instant::now();
    publish_all(&gateway.client, "t", &numbers(0..count)).await;
    let status = gateway.drained().await;
    let mut arrived =
        Vec::from_iter(cloud.payloads().iter().map(|it| it.parse::<usize>().unwrap()));
    let (late, refused) =
        (arrived.windows(2).filter(|it| it[0] > it[1]).count(), cloud.log().over_rate);
    eprintln!(
        "{count} in {:?} at {latency} ms, {refused} refused, {late} out of order",
        start.elapsed()
    );
    assert_eq!((status.connections, status.forwarded as usize, status.dead_letters), (1, count, 0));
    assert_has(&status.last_error.unwrap(), &["slows down", "0x97"]);
    // Over a long round trip, messages in flight can overtake one that is refused.
    if latency > 0 {
        arrived.sort();
    }
    assert_eq!(arrived, Vec::from_iter(0..count));
    assert!(refused < 120 + count / 10, "{refused}");
}

#[tokio::test]
async fn it_slows_to_the_upstreams_rate_on_one_connection() {
    check_throttling(300, 0).await;
}

#[tokio::test]
#[ignore = "it takes 20 s"]
async fn it_keeps_to_the_upstreams_rate_for_long() {
    tokio::join!(check_throttling(1500, 0), check_throttling(1500, 50));
}

async fn check_message_rate(count: usize, rate: usize, is_confirmed: bool) {
    let cloud = Cloud::start(AWS);
    let more = format!("message_rate = \"{rate}/s\"");
    let gateway = Gateway::start(&uplink("mqtt", cloud.address, &more)).await.connected().await;
    let start = Instant::now();
    for payload in numbers(0..count) {
        match is_confirmed {
            true => drop(soon(gateway.client.publish("t", &payload).pipeline()).await.unwrap()),
            false => soon(gateway.client.publish("t", &payload).at_most_once()).await.unwrap(),
        }
    }
    eventually("every message", || cloud.log().messages.len() == count).await;
    eprintln!("{count} in {:?}, confirmed: {is_confirmed}", start.elapsed());
    assert_eq!((cloud.payloads(), gateway.drained().await.connections), (numbers(0..count), 1));
}

#[tokio::test]
async fn a_message_rate_keeps_below_an_upstream_that_discards() {
    // The margin is for a busy machine, on which the stand-in reads late and in bunches.
    tokio::join!(check_message_rate(150, 60, true), check_message_rate(150, 60, false));
}

#[tokio::test]
#[ignore = "it takes 35 s"]
async fn a_message_rate_holds_for_long() {
    tokio::join!(check_message_rate(3000, 90, true), check_message_rate(3000, 90, false));
}

#[tokio::test]
async fn an_upstream_that_discards_is_named_and_loses_nothing_confirmed() {
    let cloud = Cloud::start(AWS);
    let gateway = Gateway::start(&uplink("mqtt", cloud.address, "keep_alive = \"1s\"")).await;
    publish_all(&gateway.client, "t", &numbers(0..150)).await;
    gateway.error("set message_rate").await;
    assert_eq!(gateway.drained().await.dead_letters, 0);
    let mut arrived = without_repeats(cloud.payloads());
    arrived.sort_by_key(|payload| payload.parse::<usize>().unwrap());
    assert_eq!(arrived, numbers(0..150));
}

#[tokio::test]
async fn a_retained_value_that_was_discarded_does_not_end_up_as_the_last() {
    let cloud = Cloud::start(Limits { publishes_per_second: 2, ..AWS });
    let gateway = Gateway::start(&uplink("mqtt", cloud.address, "keep_alive = \"2s\"")).await;
    publish_all(&gateway.client, "t", &["1", "2"]).await;
    soon(gateway.client.publish("door", "open").retain()).await.unwrap();
    eventually("the discard", || cloud.log().over_rate == 1).await;
    tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
    soon(gateway.client.publish("door", "closed").retain()).await.unwrap();
    gateway.drained().await;
    assert_eq!(cloud.payloads().last().unwrap(), "closed");
}

#[tokio::test]
async fn a_forbidden_branch_costs_few_connections_however_many_topics_it_has() {
    let cloud = Cloud::start(Limits { publishes_per_second: usize::MAX, ..AWS });
    let gateway = Gateway::start(&uplink("mqtt", cloud.address, "")).await;
    for payload in numbers(0..200) {
        for branch in ["forbidden", "allowed"] {
            let topic = format!("{branch}/device{payload}/state");
            drop(soon(gateway.client.publish(&topic, &payload).pipeline()).await.unwrap());
        }
    }
    publish_all(&gateway.client, "allowed", &["last"]).await;
    let status = gateway.drained().await;
    eprintln!("200 forbidden topics: {} connections", status.connections);
    assert_eq!((status.dead_letters, without_repeats(cloud.payloads()).len()), (200, 201));
    assert!(status.connections <= 25, "{status:?}");
}

/// Mixes 100 forbidden messages with 100 others, and returns the gateway once all are settled.
async fn check_forbidden(forbidden: Forbidden, most_connections: usize) -> (Cloud, Gateway) {
    let cloud = Cloud::start(Limits { forbidden, publishes_per_second: usize::MAX, ..AWS });
    let gateway = Gateway::start(&uplink("mqtt", cloud.address, "")).await;
    for payload in numbers(0..100) {
        drop(soon(gateway.client.publish("forbidden/a", &payload).pipeline()).await.unwrap());
        drop(soon(gateway.client.publish("allowed", &payload).pipeline()).await.unwrap());
    }
    publish_all(&gateway.client, "forbidden/a", &["last"]).await;
    let status = gateway.drained().await;
    eprintln!("{forbidden:?}: {} connections", status.connections);
    assert_eq!((status.dead_letters, without_repeats(cloud.payloads())), (101, numbers(0..100)));
    assert!(cloud.log().connections <= most_connections, "{forbidden:?}: {status:?}");
    assert_has(&status.last_error.unwrap(), &["\"forbidden/a\"", "check that it allows the topic"]);
    (cloud, gateway)
}

#[tokio::test]
async fn a_forbidden_topic_costs_few_connections_and_is_named() {
    let ((cloud, gateway), ..) = tokio::join!(
        check_forbidden(Forbidden::Nothing, 12),
        check_forbidden(Forbidden::Disconnect, 6),
        check_forbidden(Forbidden::Puback, 6),
    );
    cloud.log().allows_all = true;
    gateway.broker.replay_dead_letters(gateway.status().queue, None).unwrap();
    eventually("the replay", || cloud.payloads().ends_with(&["last".into()])).await;
    assert_eq!(gateway.drained().await.dead_letters, 0);
}

#[tokio::test]
async fn a_forbidden_topic_at_qos_0_is_found_too() {
    let cloud = Cloud::start(Limits { publishes_per_second: usize::MAX, ..AWS });
    let gateway = Gateway::start(&uplink("mqtt", cloud.address, "")).await.connected().await;
    soon(async {
        while gateway.status().dropped < 20 {
            for topic in ["allowed", "forbidden/a"] {
                gateway.client.publish(topic, "x").at_most_once().await.unwrap();
            }
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    })
    .await;
    let status = gateway.error("check that it allows the topic").await;
    assert!(
        status.connections <= 12 && status.last_error.as_ref().unwrap().contains("forbidden/a"),
        "{status:?}"
    );
}

#[tokio::test]
async fn a_forbidden_message_with_nothing_behind_it_is_given_up_in_the_end() {
    let cloud = Cloud::start(AWS);
    let gateway = Gateway::start(&uplink("mqtt", cloud.address, "keep_alive = \"2s\"")).await;
    publish_all(&gateway.client, "forbidden/a", &["1", "2"]).await;
    gateway.error("while a message to \"forbidden/a\" was unanswered").await;
    assert_eq!(gateway.drained().await.dead_letters, 2);
}

#[tokio::test]
async fn many_filters_and_a_state_work_with_both_clouds() {
    let check = async |limits, version| {
        let cloud = Cloud::start(limits);
        let filters = Vec::from_iter((0..50).map(|number| format!("down/{number}")));
        let more =
            format!("in = {filters:?}\nstate_topic = \"state\"\nmqtt_version = \"{version}\"");
        let gateway = Gateway::start(&uplink("mqtt", cloud.address, &more)).await;
        let mut last = soon(gateway.client.subscribe("down/49")).await.unwrap();
        soon(gateway.client.publish("up", "21.5").retain()).await.unwrap();
        assert_eq!(next(&mut last).await.text(), "hello");
        let status = gateway.drained().await;
        assert_eq!((status.connections, status.received, status.last_error), (1, 50, None));
        assert_eq!(cloud.payloads(), ["online", "21.5"]);
        assert_eq!(cloud.log().filters, filters);
    };
    tokio::join!(check(AWS, "5"), check(AWS, "3.1.1"), check(EVENT_GRID, "5"));
}

#[tokio::test]
async fn a_filter_that_the_upstream_closes_on_is_named() {
    let cloud = Cloud::start(AWS);
    let gateway = Gateway::start(&uplink("mqtt", cloud.address, "in = [\"forbidden/#\"]")).await;
    gateway.error("the subscription to \"forbidden/#\" was unanswered").await;
}

/// Starts a stand-in that asks for a client certificate and for `alpn`, with the settings that the
/// guide shows for a host.
#[cfg(feature = "tls")]
async fn check_guide(host: &str, limits: Limits, alpn: Option<&'static str>) {
    use std::sync::Arc;

    use motemq_client::internals::{pem, provider};
    use motemq_test_support::harness::Setup;
    use rustls::server::WebPkiClientVerifier;

    let files = Setup::new("");
    files.make_ca("ca");
    ["cloud", "site"].iter().for_each(|name| files.make_certificate(name, "ca"));
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(pem::authorities(&files.path("ca.pem")).unwrap());
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build();
    let identity = pem::identity(&files.path("cloud.pem"), &files.path("cloud.key")).unwrap();
    let mut config = (rustls::ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap())
    .with_client_cert_verifier(clients.unwrap())
    .with_cert_resolver(Arc::new(rustls::sign::SingleCertAndKey::from(identity)));
    config.alpn_protocols = Vec::from_iter(alpn.map(Vec::from));
    let config = Arc::new(config);
    let cloud = Cloud::start_with(files.tcp, limits, move |mut socket| {
        let mut tls = rustls::ServerConnection::new(config.clone()).unwrap();
        tls.complete_io(&mut socket).ok()?;
        (tls.alpn_protocol() == alpn.map(str::as_bytes)).then_some(())?;
        Some(Box::new(rustls::StreamOwned::new(tls, socket)))
    });

    let mut blocks = include_str!("../../docs/guides/cloud.md").split("```toml\n").skip(1);
    let block = blocks.find(|block| block.split("```").next().unwrap().contains(host)).unwrap();
    let localize = |line: &str| match line.split(' ').next().unwrap() {
        "url" => format!("url = \"mqtts://{}\"\n", cloud.address),
        "certificate" => format!("certificate = {:?}\n", files.file("site.pem")),
        "key" => format!("key = {:?}\nca = {:?}\n", files.file("site.key"), files.file("ca.pem")),
        _ => format!("{line}\n"),
    };
    let settings = String::from_iter(block.lines().take_while(|line| *line != "```").map(localize));
    let gateway = Gateway::start(&settings).await;
    publish_all(&gateway.client, "sensors/attic", &["21.5"]).await;
    assert_eq!(gateway.drained().await.last_error, None);
    let log = cloud.log();
    assert_eq!(log.messages.last().unwrap(), &("site/7/sensors/attic".into(), "21.5".into()));
    assert_eq!(log.filters, ["site/7/commands/#"]);
}

#[cfg(feature = "tls")]
#[tokio::test]
async fn the_settings_in_the_guide_work() {
    check_guide("amazonaws.com:443", AWS, Some("x-amzn-mqtt-ca")).await;
    check_guide("eventgrid.azure.net", EVENT_GRID, None).await;
}
