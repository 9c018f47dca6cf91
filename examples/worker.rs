//! Handles sensor readings in the group `workers`. Several workers share the readings between
//! them. While none is running, the broker keeps the readings for them.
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

    // The ack is sent after the work, so a worker that is killed loses no message.
    // `Ok` acks the message. An error nacks it, and the broker delivers it again later.
    let work = readings.handle(|message| async move {
        writeln!(std::io::stdout(), "{} {}", message.topic(), message.text())
            .inspect_err(|error| eprintln!("attempt {} failed: {error}", message.attempt()))
    });
    tokio::select! {
        ended = work => ended?,
        _ = tokio::signal::ctrl_c() => {}
    }
    client.close().await
}
