//! Computes password hashes on another thread, so that logins do not hold up messages.

use std::future::poll_fn;
use std::rc::Rc;

use crate::access::Access;

/// One batch runs at a time, so hashes take at most one core.
pub async fn run(access: Rc<Access>) {
    loop {
        let checks = poll_fn(|cx| access.poll_checks(cx)).await;
        let attempts = Vec::from_iter(checks.iter().map(|check| check.attempt().clone()));
        let work = move || Vec::from_iter(attempts.iter().map(|attempt| attempt.run()));
        // This fails only while the runtime shuts down.
        let Ok(verdicts) = tokio::task::spawn_blocking(work).await else { return };
        checks.iter().zip(verdicts).for_each(|(check, verdict)| check.finish(verdict));
    }
}
