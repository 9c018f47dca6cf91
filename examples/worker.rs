//! Handles sensor readings in the group `workers`. Start several, and they share the work; stop
//! them all, and the broker keeps it for them.
//!
//! `cargo run --example worker -- [URL]`

use std::io::Write;

use motemq_client::{Client, Error};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let url = std::env::args().nth(1).unwrap_or("tcp://localhost".into());
    let client = Client::connect(&url).await?;
    let readings = client.subscribe("sensors/#").group("workers").await?;
    eprintln!("subscribed");

    // `Ok` acks the message. An error nacks it, and the broker tries again later.
    let work = readings.handle(|message| async move {
        writeln!(std::io::stdout(), "{} {}", message.topic(), message.text())
    });
    tokio::select! {
        ended = work => ended?,
        _ = tokio::signal::ctrl_c() => {}
    }
    client.close().await
}
