//! Schedules two commands, cancels the first, and receives the second when it is due.
//!
//! `cargo run --example scheduled_command -- [URL]`

use std::time::Duration;

use motemq_client::{Client, Error};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let url = std::env::args().nth(1).unwrap_or("tcp://localhost".into());
    let client = Client::connect(&url).await?;
    let mut commands = client.subscribe("commands/valve").await?;

    let open = client.publish("commands/valve", "open").delay(Duration::from_secs(1)).await?;
    client.publish("commands/valve", "close").delay(Duration::from_secs(2)).await?;
    println!("scheduled: open in 1 s, close in 2 s");

    client.cancel(open.id).await?;
    println!("cancelled: open");

    println!("received: {}", commands.recv().await?.text());
    client.close().await
}
