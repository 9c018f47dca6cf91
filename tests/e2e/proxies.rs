//! Whose address counts, behind a proxy. `tests/web/proxy.test.js` puts a real nginx in front.

use std::io::{BufRead, BufReader};

use motemq_test_support::harness::*;

/// Asks for a WebSocket, and returns the status, with the socket to keep it open.
fn upgrade(broker: &Broker, headers: &str) -> (String, Raw) {
    let mut raw = Raw::connect(broker.setup.http);
    let handshake = "GET / HTTP/1.1\r\nHost: pi\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\
                     Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==";
    raw.write(format!("{handshake}\r\n{headers}\r\n\r\n").as_bytes());
    let line = BufReader::new(&raw.socket).lines().next().unwrap().unwrap();
    (line.split(' ').nth(1).unwrap().into(), raw)
}

#[test]
fn only_what_a_trusted_proxy_appended_is_believed() {
    let untrusting = Broker::start("access.trusted_proxies = ['192.0.2.0/24']");
    let mut broker = Broker::start("access.trusted_proxies = ['127.0.0.0/8', '198.51.100.1']");
    for (headers, status) in [
        ("X-Forwarded-For: 192.168.1.5", "101"),
        ("X-Forwarded-For: 192.168.1.5:4711, 198.51.100.1", "101"),
        ("X-Forwarded-For: 203.0.113.9, fd00::1", "101"),
        ("X-Forwarded-For: 192.168.1.5, 203.0.113.9", "403"),
        ("X-Forwarded-For: 192.168.1.5\r\nX-Forwarded-For: 203.0.113.9", "403"),
        ("X-Forwarded-For: 192.168.1.5, unknown", "403"),
        ("X-Real-IP: 192.168.1.5", "403"),
    ] {
        assert_eq!(upgrade(&broker, headers).0, status, "{headers}");
        assert_eq!(upgrade(&untrusting, headers).0, "403", "{headers}");
    }
    broker.process.wait_for_stderr("closed 203.0.113.9:");
    assert_has(&untrusting.log(), &["access.trusted_proxies"]);
}

#[test]
fn limits_count_each_of_a_proxys_clients_apart() {
    let broker = Broker::start(
        "access.trusted_proxies = ['127.0.0.0/8']\nadmin.password = 'right'\n\
         limit.connections_per_address = 2\nlimit.failed_logins = 1",
    );
    let from = |last: u8| format!("X-Forwarded-For: 10.0.0.{last}");
    let sockets = [1, 1, 2, 1].map(|last| upgrade(&broker, &from(last)));
    assert_eq!(sockets.each_ref().map(|it| &*it.0), ["101", "101", "101", "503"]);
    let status = |last, password| {
        let headers = format!("{}\r\nAuthorization: Bearer {password}\r\n", from(last));
        http(broker.setup.http, "/api/v1/status", &headers).0
    };
    assert_eq!([status(3, "wrong"), status(3, "right"), status(4, "right")], [401, 429, 200]);
    // A proxy on this machine does not make its clients programs on this machine.
    assert_eq!(http(broker.setup.http, "/metrics", "X-Forwarded-For: 127.0.0.1\r\n").0, 401);
}

#[test]
fn a_private_address_is_a_stranger_unless_it_is_in_the_local_networks() {
    let image = include_str!("../../cross/Containerfile");
    let variable =
        image.lines().find_map(|it| it.strip_prefix("ENV MOTEMQ_ACCESS_LOCAL_NETWORKS="));
    let setup = Setup::new("access.trusted_proxies = ['127.0.0.0/8']");
    let mut command = setup.command();
    command.env("MOTEMQ_ACCESS_LOCAL_NETWORKS", variable.unwrap());
    let mut broker = setup.start_with(command);
    assert_eq!(upgrade(&broker, "X-Forwarded-For: 172.17.0.1").0, "403");
    broker.process.wait_for_stderr("172.17.0.1 is not in access.local_networks");
    run(&["pub", &broker.url("tcp"), "t", "from inside"]).success();
}
