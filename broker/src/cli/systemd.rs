//! Telling systemd that the broker is ready, alive or stopping. Elsewhere this does nothing.

use sd_notify::NotifyState;

pub fn notify(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot reach systemd: {error}; check NOTIFY_SOCKET");
    }
}

/// Waits until the next watchdog notification is due. Without a watchdog it never returns.
pub async fn watchdog_due() {
    match sd_notify::watchdog_enabled() {
        // systemd advises notifying at half the timeout.
        Some(limit) => tokio::time::sleep(limit / 2).await,
        None => std::future::pending().await,
    }
}
