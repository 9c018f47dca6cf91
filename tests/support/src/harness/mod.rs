//! Starting brokers and other programs, and waiting for them.
//!
//! Nothing here sleeps for a fixed time. Each wait is for a condition, and fails the test after
//! [`TIMEOUT`]. The waits that are not `async` also block the test's own clients.

mod address;
mod broker;
mod client;
mod folder;
mod process;
mod raw;
mod relay;
#[cfg(feature = "tls")]
mod secure;
mod servers;

use std::time::{Duration, Instant};

pub use address::free_address;
pub use broker::{Broker, Setup};
pub use client::{create_group, drain, next, publish_all};
pub use process::{Exited, Process, example, motemq, run};
pub use raw::{HELLO, Raw, encode, http, publish};
pub use relay::Relay;
pub use rustix::process::Signal;
#[cfg(feature = "tls")]
pub use secure::SECURE;
pub use servers::server;

/// Generous, since only a failing test waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(5);

/// Blocks until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "gave up waiting for {what}");
        std::thread::sleep(POLL);
    }
}

/// Waits until `condition` holds, without blocking the test's own clients.
pub async fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "gave up waiting for {what}");
        tokio::time::sleep(POLL).await;
    }
}

/// Awaits `future`, and fails the test after [`TIMEOUT`].
#[track_caller]
pub fn soon<F: IntoFuture>(future: F) -> impl Future<Output = F::Output> {
    let caller = std::panic::Location::caller();
    async move {
        let output = tokio::time::timeout(TIMEOUT, future).await;
        output.unwrap_or_else(|_| panic!("gave up waiting at {caller}"))
    }
}

/// Checks that `text` holds each of `parts`.
#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// The Python that has the clients in `tests/requirements.txt`.
pub fn python() -> std::path::PathBuf {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/test-venv/bin/python");
    assert!(std::fs::exists(path).unwrap(), "the Python clients are not installed; use tests/run");
    path.into()
}
