//! What `pub`, `sub` and `request` share.

use std::error::Error;
use std::fmt::Display;
use std::io::Write;

use motemq_client::{Builder, Client, Status};

use super::serve::variable;
use super::{Outcome, tls};

/// Runs a command on one thread.
pub fn block_on(command: impl Future<Output = Outcome>) -> Outcome {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(command);
    // A stuck name lookup, read of standard input or write to a pipe must not delay the exit.
    runtime.shutdown_background();
    outcome
}

/// Connects, and from then on reports each outage and its end on standard error.
pub async fn connect(
    builder: Builder,
    url: &str,
    tls: &tls::Flags,
) -> Result<Client, Box<dyn Error>> {
    let builder = secret().into_iter().fold(tls.apply(builder, url)?, Builder::secret);
    let client = builder.connect(url).await?;
    let mut status = client.status();
    tokio::spawn(async move {
        let mut away = false;
        while status.changed().await.is_ok() {
            let current = status.borrow_and_update().clone();
            match &current {
                Status::Reconnecting(reason) if !away => {
                    notice(format_args!("reconnecting: {reason}"));
                }
                Status::Connected => notice("reconnected"),
                _ => {}
            }
            away = current != Status::Connected;
        }
    });
    Ok(client)
}

/// The secret for a URL that has only `ak`. It comes from the environment, since other users can
/// read a command line.
pub fn secret() -> Option<String> {
    variable("MOTEMQ_SECRET").map(|secret| secret.to_string_lossy().into())
}

/// Writes a line to standard error, which may be a closed pipe.
pub fn notice(line: impl Display) {
    let _ = writeln!(std::io::stderr(), "{line}");
}
