//! Telling systemd that the broker is ready, alive or stopping. Elsewhere this does nothing.

use sd_notify::NotifyState;

pub fn tell(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot reach systemd: {error}; check NOTIFY_SOCKET");
    }
}

/// Waits until the watchdog should be fed, which without one is never.
pub async fn feeding_time() {
    match sd_notify::watchdog_enabled() {
        // Half is what systemd advises.
        Some(limit) => tokio::time::sleep(limit / 2).await,
        None => std::future::pending().await,
    }
}
