//! A secure listener does all that a plain one does, and a mistake about it is explained.

use motemq_test_support::harness::*;
use serde_json::Value;

use super::publish_with;

#[test]
fn pub_feeds_sub_on_each_secure_transport() {
    let broker = Broker::start_secure("");
    let ca = broker.ca();
    for url in SECURE.iter().chain(&["https"]).map(|transport| broker.url(transport)) {
        let take = |count| run(&["sub", &url, "t", "--group", "g", "--count", count, "--ca", &ca]);
        take("0").success();
        publish_with(&url, &ca, &[]).success();
        publish_with(&url, &ca, &["--qos", "0"]).success();
        assert_eq!(take("2").success(), "hello\nhello\n");
    }
    assert!(!broker.log().contains("WARN"), "{}", broker.log());
}

#[tokio::test]
async fn a_large_message_crosses_each_to_plain_tcp_and_back() {
    let broker = Broker::start_secure("");
    let mut payload = vec![0; 4 << 20];
    fastrand::Rng::with_seed(1).fill(&mut payload);
    for transport in SECURE {
        let clients = [broker.client_over(transport).await, broker.client().await];
        for (from, to) in [(0, 1), (1, 0)] {
            let topic = format!("{transport}/{from}");
            let mut group = soon(clients[to].subscribe(&topic).group("g")).await.unwrap();
            soon(clients[from].publish(&topic, &payload)).await.unwrap();
            assert!(next(&mut group).await.payload() == payload);
        }
    }
}

#[test]
fn bench_loses_nothing_on_any() {
    let broker = Broker::start_secure("");
    let mut urls: Vec<_> = SECURE.iter().map(|transport| broker.url(transport)).collect();
    urls.extend(cfg!(feature = "mqtt").then(|| broker.url("tls").replace("tls:", "mqtts:")));
    for url in urls {
        let load = ["--qos=1", "--count=3000", "--size=500", "--timeout=60s", "--json"];
        let report = run(&[&["bench", &url, "--ca", &broker.ca()], &load[..]].concat()).success();
        let report: Value = serde_json::from_str(&report).unwrap();
        assert_eq!((&report["received"], &report["lost"]), (&3000.into(), &0.into()), "{url}");
    }
}

#[cfg(feature = "mqtt")]
#[test]
fn mosquittos_clients_connect() {
    let broker = Broker::start_secure("");
    let address = broker.setup.tls.unwrap();
    let mosquitto = |program, args: &str| {
        let mut command = std::process::Command::new(program);
        command.args(["-h", &address.ip().to_string(), "-p", &address.port().to_string()]);
        command.args(["--cafile", &broker.ca(), "-t", "t", "-q", "1"]).args(args.split(' '));
        Process::spawn(command).wait().success()
    };
    mosquitto("mosquitto_pub", "-r -m kept");
    assert_eq!(mosquitto("mosquitto_sub", "-V 5 -C 1"), "kept\n");
}

#[test]
fn the_site_is_served_over_https_in_both_versions() {
    let broker = Broker::start_secure("");
    let address = broker.setup.https.unwrap();
    for version in ["-tls1_2", "-tls1_3"] {
        let command = broker.setup.openssl_command(&format!(
            "s_client -quiet {version} -connect {address} -CAfile data/tls/ca.pem -x509_strict \
             -verify_return_error -verify_ip {}",
            address.ip()
        ));
        let request = b"GET /healthz HTTP/1.1\r\nHost: pi\r\nConnection: close\r\n\r\n";
        let answer = Process::spawn_with_input(command, request).wait().success();
        assert_has(&answer, &["200 OK", "ok"]);
    }
}

#[test]
fn without_a_ca_the_systems_roots_are_trusted() {
    let broker = Broker::start_secure("");
    broker.setup.make_ca("other");
    for transport in SECURE {
        let with_roots = |file: String| {
            let mut command = motemq(&["pub", &broker.url(transport), "t", "hello"]);
            Process::spawn(command.env("SSL_CERT_FILE", file)).wait()
        };
        with_roots(broker.ca()).success();
        with_roots(broker.setup.file("other.pem")).failure(&["unknown CA", "--ca"]);
        with_roots(broker.setup.file("none.pem")).failure(&["no root certificates", "--ca"]);
    }
}

#[test]
fn the_wrong_scheme_for_a_port_is_explained() {
    let mut broker = Broker::start_secure("");
    let (tls, tcp, ca) = (broker.url("tls"), broker.url("tcp"), broker.ca());
    run(&["pub", &tls.replace("tls:", "tcp:"), "t", "hello"]).failure(&["needs TLS", "tls://"]);
    broker.process.wait_for_stderr("needs TLS");
    assert_eq!(http(broker.setup.https.unwrap(), "/", "").0, 400);
    publish_with(&tcp.replace("tcp:", "tls:"), &ca, &[]).failure(&["does not speak TLS"]);
    publish_with(&tcp, &ca, &[]).failure(&["--ca", "tls://"]);
}

#[test]
fn a_broker_with_no_secure_listener_makes_nothing_for_one() {
    let broker = Broker::start("");
    assert!(!broker.setup.path("data/tls").exists());
    assert!(!broker.process.stdout().contains("https://"));
}
