//! Answers requests to a pump, and sends one.
//!
//! `cargo run --example request -- [URL]`

use std::time::Duration;

use motemq_client::{Client, Error};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let url = std::env::args().nth(1).unwrap_or("tcp://localhost".into());
    let pump = Client::connect(&url).await?;
    let mut requests = pump.subscribe("pumps/1/command").await?;
    tokio::spawn(async move {
        let request = requests.recv().await?;
        pump.reply(&request, "running")?.await
    });

    let client = Client::connect(&url).await?;
    let request = client.request("pumps/1/command", "status");
    let answer = request.timeout(Duration::from_secs(5)).await?;
    println!("{}", answer.text());
    client.close().await
}
