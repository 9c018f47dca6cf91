//! Logins, TLS, and settings that are wrong.

use motemq_test_support::harness::{
    Broker, Process, SECURE, Setup, assert_has, eventually, free_address, http, next, publish_all,
    soon,
};

use crate::mosquitto::Mosquitto;
use crate::{Gateway, uplink};

#[tokio::test]
async fn a_wrong_password_is_shown_and_the_right_one_gets_the_backlog_through() {
    let upstream = Mosquitto::start_with("password_file passwords", &[("passwords", "gw:p@ss\n")]);
    let watcher = upstream.watch("%p");
    let url = |password| format!("uplink = \"mqtt://gw:{password}@{}\"", upstream.address);
    let gateway = Gateway::start(&url("mistaken")).await;
    publish_all(&gateway.client, "t", &["kept"]).await;
    let status = gateway.error("check username, password").await;
    assert!(!format!("{status:?}{}", gateway.broker.banner()).contains("mistaken"));
    let _gateway = Gateway::resume(gateway.stop().configure(&url("p%40ss"))).await;
    assert_eq!(watcher.through("kept").await, ["kept"]);
}

#[tokio::test]
async fn an_account_upstream_limits_what_crosses() {
    let hub = Broker::start(
        "access.anonymous = \"local\"\n[account.gw]\nsecret = \"long enough secret\"\npublish = [\"mine\"]",
    );
    let mut watch = soon(hub.client().await.subscribe("#")).await.unwrap();
    let url = format!("uplink = \"{}?ak=gw&sk=long%20enough%20secret\"", hub.url("tcp"));
    let gateway = Gateway::start(&url).await;
    publish_all(&gateway.client, "theirs", &["no"]).await;
    publish_all(&gateway.client, "mine", &["yes"]).await;
    assert_eq!(next(&mut watch).await.text(), "yes");
    gateway.drained().await;
    assert_eq!(gateway.dead_letters(), ["theirs"]);
}

#[cfg(feature = "tls")]
#[tokio::test]
async fn every_secure_scheme_takes_a_ca_and_a_client_certificate() {
    let setup =
        Setup::new("tls.client_ca = \"ca.pem\"\naccess.anonymous = \"local\"\n[account.gw]");
    setup.make_ca("ca");
    setup.make_certificate("gw", "ca");
    let hub = setup.secure().start();
    let mut watch = soon(hub.client().await.subscribe("t")).await.unwrap();
    let [certificate, key] = ["gw.pem", "gw.key"].map(|name| hub.setup.file(name));
    let files = format!("ca = {:?}\ncertificate = {certificate:?}\nkey = {key:?}", hub.ca());
    for &scheme in SECURE.iter().chain(&["mqtts", "mqtt+wss"]) {
        let address = if scheme == "quic" { hub.setup.quic } else { hub.setup.tls }.unwrap();
        let gateway = Gateway::start(&uplink(scheme, address, "")).await;
        publish_all(&gateway.client, "t", &[scheme]).await;
        gateway.error("certificate").await;
        let setup = gateway.stop().configure(&uplink(scheme, address, &files));
        let _gateway = Gateway::resume(setup).await;
        assert_eq!(next(&mut watch).await.text(), scheme);
    }
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let good = "[[uplink]]\nurl = \"mqtt://127.0.0.1\"\n";
    for (settings, parts) in [
        ("[uplink]\nurl = \"mqtt://a\"".into(), ["line 1", "[[uplink]]"]),
        ("[[uplink]]\nname = \"a\"".into(), ["line 1", "needs a url"]),
        ("uplink = \"http://user:hidden@a\"".into(), ["line 1", "start the URL with mqtt://"]),
        (format!("{good}uot = []"), ["line 3", "\"uot\""]),
        (format!("{good}in = [\"a/#/b\"]"), ["line 3", "bad in"]),
        (format!("{good}remote_prefix = \"a/+\""), ["line 3", "no + or #"]),
        (format!("{good}password = \"hidden\""), ["line 1", "no username"]),
        (format!("{good}ca = \"ca.pem\""), ["line 1", "has no TLS"]),
        (format!("{good}alpn = \"mqtt\""), ["line 1", "alpn is part of TLS"]),
        (format!("{good}proxy = \"socks5://u:hidden@a\""), ["line 3", "http://HOST:PORT"]),
        (format!("{good}state_topic = \"a/#\""), ["line 3", "bad state_topic"]),
        (format!("{good}message_rate = 0"), ["line 3", "at least 1"]),
        ("uplink = \"mqtt+ws://u:hid/den@a\"".into(), ["line 1", "%2F"]),
        ("[[uplink]]\nurl = \"udp://a\"\nproxy = \"http://b\"".into(), ["line 1", "need TCP"]),
        (format!("{good}{good}"), ["line 3", "the same name"]),
    ] {
        let setup = Setup::new(&settings);
        let mut process = Process::spawn(setup.command());
        process.wait().failure(&parts);
        assert!(!process.stderr().contains("hidden"));
    }
}

#[tokio::test]
async fn its_state_is_in_the_api_and_the_metrics() {
    let settings = uplink("mqtt", free_address(), "name = \"cloud\"");
    let gateway = Broker::start(&format!("admin.password = \"sesame\"\n{settings}"));
    publish_all(&gateway.client().await, "t", &["1", "2"]).await;
    let login = "Authorization: Basic YWRtaW46c2VzYW1l\r\n";
    let get = |path| http(gateway.setup.http, path, login).1;
    eventually("an error", || get("/api/v1/status").contains("cannot connect")).await;
    assert_has(&get("/api/v1/status"), &["\"name\":\"cloud\"", "\"backlog\":2"]);
    assert_has(
        &get("/metrics"),
        &[
            "motemq_uplink_connected{uplink=\"cloud\"} 0",
            "motemq_uplink_backlog_messages{uplink=\"cloud\"} 2",
            "motemq_uplink_last_error_info{uplink=\"cloud\",error=\"cannot connect",
        ],
    );
}
