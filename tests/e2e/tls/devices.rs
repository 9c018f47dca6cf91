//! Old certificates, old cipher suites and small buffers. Each works, or the log names the cure.

use std::net::SocketAddr;

use motemq_test_support::harness::*;

use super::records::tap;
use super::{make_version_1, with_files};

/// Has openssl connect with these options, and subscribe to `t` in MQTT.
fn subscribe(broker: &Broker, address: SocketAddr, options: &str) -> Process {
    let args = format!("s_client -connect {address} -ign_eof {options}");
    let packets = b"\x10\x0c\0\x04MQTT\x04\x02\0\x3c\0\0\x82\x06\0\x01\0\x01t\0";
    Process::spawn_with_input(broker.setup.openssl_command(&args), packets)
}

#[test]
fn a_version_1_certificate_serves_the_clients_that_take_it() {
    let setup = with_files("");
    make_version_1(&setup, "server", "root");
    let mut broker = setup.start();
    run(&["pub", &broker.url("tcp"), "t", "the value", "--retain"]).success();
    let checks = "-CAfile root.pem -verify_return_error -verify_hostname server";
    subscribe(&broker, broker.setup.tls.unwrap(), checks).wait_for_stdout("the value");
    broker.process.wait_for_stderr("server.pem is X.509 version 1");
}

#[test]
fn a_client_that_asks_for_small_records_gets_them() {
    let broker = Broker::start_secure("");
    let payload = format!("{}end", "x".repeat(5000));
    run(&["pub", &broker.url("tcp"), "t", &payload, "--retain"]).success();
    for (options, sizes) in [
        ("-tls1_2 -maxfraglen 512", 500..512 + 30),
        ("-tls1_3 -maxfraglen 2048", 2000..2048 + 30),
        ("", 5000..6000),
    ] {
        let (address, seen) = tap(broker.setup.tls.unwrap());
        subscribe(&broker, address, options).wait_for_stdout(&payload);
        let largest = seen.try_iter().max().unwrap();
        assert!(sizes.contains(&largest), "{largest} bytes with {options:?}");
    }
}

#[test]
fn the_log_says_what_a_client_lacks() {
    let mut setup = with_files("tls.client_ca = 'root.pem'");
    make_version_1(&setup, "old", "root");
    setup.make_ca("other");
    setup.make_certificate("stranger", "other");
    for (options, cause) in [
        ("-tls1_1 -cipher ALL:@SECLEVEL=0", "only TLS 1.1 or older"),
        ("-tls1_2 -cipher AES128-SHA:ECDHE-ECDSA-AES128-SHA", "only older cipher suites"),
        ("-tls1_2 -cipher ECDHE-RSA-AES128-GCM-SHA256", "need an RSA certificate"),
        ("-tls1_3 -groups P-521", "none of the broker's curves"),
        ("-cert old.pem -key old.key", "X.509 version 1; sign its request again"),
        ("-cert stranger.pem -key stranger.key", "not from tls.client_ca"),
    ] {
        // Each gets a broker of its own, because repeated warnings are held back.
        let mut broker = setup.start();
        subscribe(&broker, broker.setup.tls.unwrap(), options).wait();
        broker.process.wait_for_stderr("TLS failed");
        assert_has(&broker.log(), &[cause]);
        setup = broker.stop();
    }
}
