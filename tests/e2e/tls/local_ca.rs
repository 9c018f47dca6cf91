//! The certificate that the broker makes for itself.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use motemq_test_support::harness::*;

use super::publish_with;

fn names(setup: &Setup) -> String {
    setup.openssl("x509 -in data/tls/server.pem -noout -ext subjectAltName")
}

#[test]
fn it_is_for_this_machine_and_its_keys_are_private() {
    let broker = Broker::start_secure("");
    assert_has(&broker.process.stdout(), &["data/tls/ca.pem"]);
    let host = rustix::system::uname().nodename().to_str().unwrap().to_owned();
    let interfaces = if_addrs::get_if_addrs().unwrap();
    let addresses = interfaces.iter().map(|it| it.ip()).filter(|ip| ip.is_ipv4());
    for name in addresses.map(|ip| format!("IP Address:{ip}")).chain([format!("DNS:{host}")]) {
        assert_has(&names(&broker.setup), &[&name, "DNS:localhost", "IP Address:127.0.0.1"]);
    }
    for file in ["data/tls/ca.key", "data/tls/server.pem"] {
        assert_eq!(broker.setup.path(file).metadata().unwrap().permissions().mode() & 0o077, 0);
    }
    // As on a device that does not know the date.
    broker.setup.openssl("verify -attime 60 -CAfile data/tls/ca.pem data/tls/server.pem");
}

#[test]
fn a_restart_keeps_it_and_a_new_name_keeps_its_key_and_ca() {
    let setup = Broker::start_secure("").stop();
    let files = |setup: &Setup| {
        let read = |name| fs::read_to_string(setup.path(name)).unwrap();
        let key = setup.openssl("x509 -in data/tls/server.pem -noout -pubkey");
        (read("data/tls/ca.pem"), key, read("data/tls/server.pem"))
    };
    let first = files(&setup);
    let setup = setup.start().stop();
    assert_eq!(files(&setup), first);

    let broker = setup.configure("tls.names = ['gate.example.com', '192.0.2.7']").start();
    assert_has(&names(&broker.setup), &["DNS:gate.example.com", "IP Address:192.0.2.7"]);
    let second = files(&broker.setup);
    assert_eq!((second.0, second.1), (first.0, first.1));
    publish_with(&broker.url("tls"), &broker.ca(), &[]).success();
}

#[test]
fn clients_keep_their_trust_when_one_of_its_files_is_lost() {
    let mut setup = Broker::start_secure("").stop();
    let copy = setup.file("copy.pem");
    fs::copy(setup.path("data/tls/ca.pem"), &copy).unwrap();
    for lost in ["ca.pem", "server.pem", "ca.key"] {
        fs::remove_file(setup.path("data/tls").join(lost)).unwrap();
        let broker = setup.start();
        publish_with(&broker.url("tls"), &copy, &[]).success();
        publish_with(&broker.url("tls"), &broker.ca(), &[]).success();
        setup = broker.stop();
    }
    // Without the CA's key the broker cannot sign a new name, so it serves the old certificate.
    let broker = setup.configure("tls.names = ['gate.example.com']").start();
    assert_has(&broker.log(), &["cannot make a certificate", "ca.key"]);
    publish_with(&broker.url("tls"), &copy, &[]).success();
}
