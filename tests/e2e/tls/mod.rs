//! TLS and QUIC.

mod accounts;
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
