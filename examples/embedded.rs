//! Runs a broker inside this program, sends a message through it, and stops it.
//!
//! `cargo run --example embedded -- [DATA_FOLDER]`

use motemq::{Broker, Config};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::env::args().nth(1).unwrap_or("motemq-data".into());
    let config = Config::default()
        .with("data_dir", &folder)?
        .with("server.listen", "")?
        .with("server.http", "off")?;
    let broker = Broker::start(config)?;
    println!("{}", broker.banner());

    let client = broker.client().await?;
    let mut greetings = client.subscribe("greetings/#").await?;
    client.publish("greetings/en", "hello").await?;
    println!("received: {}", greetings.recv().await?.text());
    client.close().await?;

    broker.stop()?;
    println!("stopped");
    Ok(())
}
