//! Certificates in files: their forms, their faults, and their renewal.

use std::fs;

use motemq_client::{Client, Tls};
use motemq_test_support::harness::*;

use super::{publish_with, with_files};

fn read(setup: &Setup, name: &str) -> String {
    fs::read_to_string(setup.path(name)).unwrap()
}

fn assert_serves(setup: Setup, ca: &str) -> Setup {
    let broker = setup.start();
    for transport in SECURE {
        publish_with(&broker.url(transport), &broker.setup.file(ca), &[]).success();
    }
    broker.stop()
}

#[test]
fn every_form_of_key_is_taken() {
    let mut setup = with_files("");
    for (make, begins) in [
        ("genrsa -traditional -out server.key 2048", "BEGIN RSA PRIVATE KEY"),
        ("genpkey -algorithm RSA -out server.key", "BEGIN PRIVATE KEY"),
        ("ecparam -genkey -name secp384r1 -out server.key", "BEGIN EC PRIVATE KEY"),
        ("genpkey -algorithm ED25519 -out server.key", "BEGIN PRIVATE KEY"),
    ] {
        setup.openssl(make);
        assert_has(&read(&setup, "server.key"), &[begins]);
        setup.make_certificate("server", "root");
        setup = assert_serves(setup, "root.pem");
    }
    assert!(!setup.path("data/tls").exists());
}

#[test]
fn a_chain_and_its_key_may_be_one_file_from_windows() {
    let setup = with_files("").configure("tls.cert = 'all.pem'");
    setup.make_ca("middle");
    setup.openssl(
        "req -x509 -key middle.key -out middle.pem -subj /CN=m -CA root.pem -CAkey root.key",
    );
    setup.make_certificate("server", "middle");
    let parts = ["server.pem", "middle.pem", "server.key"];
    let all = parts.map(|name| format!("\u{FEFF}{}", read(&setup, name))).concat();
    fs::write(setup.path("all.pem"), all.replace('\n', "\r\n")).unwrap();
    assert_serves(setup, "root.pem");
}

#[test]
fn a_self_signed_certificate_is_trusted_only_if_named_and_right() {
    let setup = with_files("").configure("tls.cert = 'root.pem'\ntls.key = 'root.key'");
    setup.make_ca("other");
    let broker = assert_serves(setup, "root.pem").start();
    let (url, setup) = (broker.url("tls"), &broker.setup);
    publish_with(&url, &setup.file("other.pem"), &[]).failure(&["unknown CA"]);
    let setup = broker.stop();
    setup.openssl(
        "req -x509 -key root.key -out root.pem -subj /CN=a -addext subjectAltName=DNS:gate",
    );
    let broker = setup.start();
    for transport in SECURE {
        let ended = publish_with(&broker.url(transport), &broker.setup.file("root.pem"), &[]);
        ended.failure(&["not valid for name", "gate"]);
    }
    let setup = broker.stop();
    fs::write(
        setup.path("names"),
        format!("subjectAltName=IP:{}\nbasicConstraints=CA:TRUE", setup.tcp.ip()),
    )
    .unwrap();
    setup.openssl("x509 -in root.pem -key root.key -out root.pem -days 0 -clrext -extfile names");
    let broker = setup.start();
    wait_until("it to expire", || {
        publish_with(&url, &broker.setup.file("root.pem"), &[]).stderr.contains("expired")
    });
}

#[test]
fn a_bad_file_or_setting_stops_the_start_and_is_named() {
    let mut setup = with_files("");
    setup.openssl("pkey -in server.key -aes128 -passout pass:word -out locked.key");
    setup.openssl("x509 -in server.pem -outform DER -out server.der");
    setup.openssl("genrsa -out weak.key 1024");
    super::make_version_1(&setup, "old", "root");
    fs::write(setup.path("cut.pem"), &read(&setup, "server.pem")[..300]).unwrap();
    let pair = |cert, key| format!("tls.cert = '{cert}'\ntls.key = '{key}'");
    for (settings, parts) in [
        (pair("none.pem", "server.key"), ["none.pem", "check its path"]),
        (pair("server.key", "server.key"), ["server.key", "no certificate"]),
        (pair("server.pem", "server.pem"), ["server.pem", "no whole private key"]),
        (pair("server.pem", "root.key"), ["root.key", "is not that of the first certificate"]),
        (pair("server.pem", "locked.key"), ["locked.key", "passphrase"]),
        (pair("server.pem", "weak.key"), ["weak.key", "2,048"]),
        (pair("server.der", "server.key"), ["server.der", "DER to PEM"]),
        (pair("cut.pem", "server.key"), ["cut.pem", "cut short"]),
        (pair("old.pem", "server.key"), ["old.pem", "is not that of the first certificate"]),
        ("tls.key = 'server.key'".into(), ["tls.cert", "set both"]),
        ("tls.client_ca = 'root.key'".into(), ["root.key", "no certificate"]),
        ("tls.names = ['https://pi']".into(), ["line 1", "no host name"]),
        ("tls.max_record = 100".into(), ["line 1", "too little"]),
    ] {
        setup = setup.configure(&settings);
        Process::spawn(setup.command()).wait().failure(&parts);
    }
    assert_eq!(setup.stored_bytes(), 0);
}

#[tokio::test]
async fn a_renewal_needs_no_signal_and_cuts_nobody() {
    let broker = with_files("").start();
    let tls = Tls::new().ca_file(broker.setup.path("root.pem")).unwrap();
    let client = soon(Client::builder().tls(tls).connect(&broker.url("tls"))).await.unwrap();

    broker.setup.make_ca("next");
    broker.setup.make_certificate("server", "next");
    for transport in SECURE {
        let (url, ca) = (broker.url(transport), broker.setup.file("next.pem"));
        wait_until("the new certificate", || publish_with(&url, &ca, &[]).code == Some(0));
    }
    // The client could not have reconnected, since it trusts only the old certificate.
    soon(client.publish("t", "still here")).await.unwrap();
}

#[test]
fn sighup_reloads_and_a_bad_renewal_leaves_the_old() {
    let mut broker = with_files("").start();
    let url = broker.url("tls");
    // Half a renewal: a new key, and the old certificate.
    broker.setup.make_ca("next");
    fs::copy(broker.setup.path("next.key"), broker.setup.path("server.key")).unwrap();
    broker.process.signal(Signal::HUP);
    broker.process.wait_for_stderr("the old certificate stays in use");
    publish_with(&url, &broker.setup.file("root.pem"), &[]).success();

    broker.setup.make_certificate("server", "next");
    broker.process.signal(Signal::HUP);
    broker.process.wait_for_stderr("reloaded the certificate");
    publish_with(&url, &broker.setup.file("next.pem"), &[]).success();
    publish_with(&url, &broker.setup.file("root.pem"), &[]).failure(&["unknown CA"]);
}
