//! TLS and QUIC.

mod accounts;
#[cfg(feature = "mqtt")]
mod devices;
mod files;
mod local_ca;
#[cfg(feature = "quic")]
mod quic;
mod records;
mod serving;
mod stalls;

use motemq_test_support::harness::*;

/// Runs `motemq pub`, trusting `ca`.
fn publish_with(url: &str, ca: &str, more: &[&str]) -> Exited {
    run(&[&["pub", url, "t", "hello", "--ca", ca], more].concat())
}

/// A broker whose certificate is in `server.pem`, with the key in `server.key`, from `root.pem`.
fn with_files(more_settings: &str) -> Setup {
    let settings = format!("tls.cert = 'server.pem'\ntls.key = 'server.key'\n{more_settings}");
    let setup = Setup::new(&settings).secure();
    setup.make_ca("root");
    setup.make_certificate("server", "root");
    setup
}

/// Makes `NAME.pem` and `NAME.key` as tutorials do, which gives X.509 version 1.
fn make_version_1(setup: &Setup, name: &str, ca: &str) {
    let (key, signed) =
        (format!("{name}.key"), format!("-CA {ca}.pem -CAkey {ca}.key -out {name}.pem"));
    setup.openssl(&format!(
        "req -newkey ec -pkeyopt group:P-256 -nodes -keyout {key} -subj /CN={name} -out {name}.csr"
    ));
    // Which of these writes version 1 depends on openssl's own version.
    setup.openssl(&format!("x509 -req -in {name}.csr {signed}"));
    let newer = format!("req -x509v1 -config /dev/null -key {key} -subj /CN={name} {signed}");
    Process::spawn(setup.openssl_command(&newer)).wait();
    assert_has(&setup.openssl(&format!("x509 -text -in {name}.pem")), &["Version: 1"]);
}
