//! What a site's network asks for: WebSocket, a proxy, an online state, and a count of the bytes.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};

use motemq_test_support::harness::{
    Broker, Relay, Signal, assert_has, eventually, http, next, publish_all, soon,
};

use crate::mosquitto::Mosquitto;
use crate::{Gateway, uplink};

#[tokio::test]
async fn mqtt_goes_over_a_websocket_to_mosquitto() {
    // Its WebSocket library listens only on an address that an interface has.
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let upstream = Mosquitto::start(&format!(
        "listener {port} 127.0.0.1\nprotocol websockets\nsocket_domain ipv4"
    ));
    let (watcher, url) =
        (upstream.watch("%l"), format!("mqtt+ws://127.0.0.1:{port}/mqtt?token=hidden"));
    upstream.publish("down", "command", &["-r"]);
    let gateway = Gateway::start(&format!("[[uplink]]\nurl = \"{url}\"\nin = [\"down\"]")).await;
    publish_all(&gateway.client, "t", &["x".repeat(100_000), "end".into()]).await;
    assert_eq!(watcher.through("3").await, ["7", "100000", "3"]);
    let status = gateway.until("the command", |status| status.received == 1).await;
    assert!(
        status.url.ends_with("/mqtt") && !gateway.broker.banner().to_string().contains("hidden")
    );
}

/// An HTTP proxy that wants the login `site:p@ss`, and leads only to `allowed`. It knows that
/// server as `upstream.invalid:1`, which nothing else can look up.
fn start_proxy(allowed: SocketAddr) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let serve = move |mut client: TcpStream| -> std::io::Result<()> {
        let (mut request, mut byte) = (String::new(), [0]);
        while !request.ends_with("\r\n\r\n") {
            client.read_exact(&mut byte)?;
            request.push(byte[0].into());
        }
        if !request.contains("\r\nProxy-Authorization: Basic c2l0ZTpwQHNz\r\n") {
            return client.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n");
        }
        let is_for =
            |to: &str| request.starts_with(&format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n"));
        if !is_for("upstream.invalid:1") && !is_for(&allowed.to_string()) {
            return client.write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n");
        }
        let server = TcpStream::connect(allowed)?;
        client.write_all(b"HTTP/1.1 200 Connection established\r\nVia: test\r\n\r\n")?;
        std::thread::scope(|scope| {
            for (mut from, mut to) in [(&client, &server), (&server, &client)] {
                scope.spawn(move || {
                    (std::io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write))
                });
            }
        });
        Ok(())
    };
    std::thread::spawn(move || {
        listener
            .incoming()
            .flatten()
            .for_each(|client| drop(std::thread::spawn(move || serve(client))));
    });
    address
}

#[tokio::test]
async fn a_proxy_carries_every_scheme_on_tcp_and_its_refusals_are_named() {
    let hub = Broker::start("");
    let mut watch = soon(hub.client().await.subscribe("t")).await.unwrap();
    let proxy = start_proxy(hub.setup.tcp);
    let settings = |url: &str, login| {
        format!("[[uplink]]\nurl = \"{url}\"\nproxy = \"http://{login}@{proxy}\"")
    };
    for url in [
        "mqtt://upstream.invalid:1",
        "tcp://upstream.invalid:1",
        &hub.url("ws"),
        &hub.url("mqtt+ws"),
    ] {
        let gateway = Gateway::start(&settings(url, "site:p%40ss")).await;
        publish_all(&gateway.client, "t", &[url]).await;
        assert_eq!(next(&mut watch).await.text(), url);
    }
    let gateway = Gateway::start(&settings("mqtt://upstream.invalid:1", "site:mistaken")).await;
    let error = gateway.error("407").await.last_error.unwrap();
    assert!(error.contains("the password in proxy") && !error.contains("mistaken"), "{error}");
    let gateway = Gateway::start(&settings("mqtt://upstream.invalid:2", "site:p%40ss")).await;
    gateway.error("allows that host and port").await;
}

#[cfg(feature = "tls")]
#[tokio::test]
async fn tls_goes_through_a_proxy() {
    let hub = motemq_test_support::harness::Setup::new("").secure().start();
    let mut watch = soon(hub.client().await.subscribe("t")).await.unwrap();
    let address = hub.setup.tls.unwrap();
    let more =
        format!("ca = {:?}\nproxy = \"http://site:p%40ss@{}\"", hub.ca(), start_proxy(address));
    let gateway = Gateway::start(&uplink("mqtt+wss", address, &more)).await;
    publish_all(&gateway.client, "t", &["through"]).await;
    assert_eq!(next(&mut watch).await.text(), "through");
}

#[tokio::test]
async fn the_state_upstream_follows_cuts_stops_and_kills() {
    for scheme in ["mqtt", "tcp"] {
        let hub = Broker::start("");
        let (there, relay) = (hub.client().await, Relay::to(hub.setup.tcp));
        let mut states = soon(there.subscribe("site/7/state")).await.unwrap();
        let mut expect =
            async |state| assert_eq!(next(&mut states).await.text(), state, "{scheme}");
        let more = "remote_prefix = \"site/7\"\nstate_topic = \"state\"\nstate_offline = \"0\"";
        let gateway = Broker::start(&uplink(scheme, relay.address, more));
        expect("online").await;
        relay.cut();
        expect("0").await;
        relay.restore();
        expect("online").await;
        let setup = gateway.stop();
        expect("0").await;
        let gateway = setup.start();
        expect("online").await;
        let retained =
            async || next(&mut soon(hub.client().await.subscribe("#")).await.unwrap()).await;
        assert_eq!(retained().await.text(), "online");
        gateway.end(Signal::KILL);
        expect("0").await;
        assert_eq!(retained().await.text(), "0");
    }
}

#[tokio::test]
async fn mosquitto_keeps_the_state() {
    for version in ["5", "3.1.1"] {
        let upstream = Mosquitto::start("");
        let watcher = upstream.watch("%r %p");
        let more = format!("state_topic = \"state\"\nmqtt_version = \"{version}\"");
        let gateway = Gateway::start(&uplink("mqtt", upstream.address, &more)).await;
        watcher.through("online").await;
        gateway.stop();
        assert_eq!(watcher.through("offline").await, ["1 online", "1 offline"]);
    }
}

#[tokio::test]
async fn the_bytes_sent_are_those_on_the_link() {
    let hub = Broker::start("");
    for scheme in ["mqtt", "mqtt+ws", "tcp", "udp"] {
        let relay = Relay::to(hub.setup.tcp);
        let address = if scheme == "udp" { hub.setup.udp } else { relay.address };
        let gateway = Gateway::start(&uplink(scheme, address, "")).await;
        publish_all(&gateway.client, "t", &vec!["x".repeat(500); 20]).await;
        let status = gateway.drained().await;
        assert!(status.sent_bytes > 10_000 && status.received_bytes > 0, "{scheme}: {status:?}");
        assert_eq!(status.sent_bytes_by_day.values().sum::<u64>(), status.sent_bytes);
        if scheme != "udp" {
            eventually(scheme, || gateway.status().sent_bytes == relay.bytes_sent() as u64).await;
        }
    }
    let gateway = Broker::start(&format!(
        "admin.password = \"sesame\"\n{}",
        uplink("mqtt", hub.setup.tcp, "")
    ));
    let get = |path| http(gateway.setup.http, path, "Authorization: Basic YWRtaW46c2VzYW1l\r\n").1;
    eventually("a day", || get("/api/v1/status").contains("\"days\":[{\"date\":\"20")).await;
    assert_has(&get("/metrics"), &["motemq_uplink_sent_today_bytes{uplink=\"main\"} "]);
    let (metrics, name) = (get("/metrics"), "motemq_uplink_sent_bytes_total{uplink=\"main\"} ");
    assert_ne!(metrics.lines().find_map(|line| line.strip_prefix(name)).unwrap(), "0");
}
