//! Publishes this Linux host's load and memory over UDP, once a second.
//!
//! `cargo run --example sensor -- [URL]`

use std::error::Error;
use std::fs::read_to_string;
use std::time::Duration;

use motemq_client::Client;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = std::env::args().nth(1).unwrap_or("udp://localhost".into());
    let client = Client::connect(&url).await?;
    let hostname = read_to_string("/proc/sys/kernel/hostname")?;
    let topic = format!("sensors/{}/system", hostname.trim());

    let mut seconds = tokio::time::interval(Duration::from_secs(1));
    loop {
        seconds.tick().await;
        let reading = reading()?;
        // Not waiting for the confirm here keeps readings coming while the broker is away.
        let publish = client.publish(&topic, &reading).content_type("application/json");
        let confirm = publish.pipeline().await?;
        tokio::spawn(async move {
            match confirm.await {
                Ok(_) => println!("{reading}"),
                Err(error) => eprintln!("{error}"),
            }
        });
    }
}

fn reading() -> Result<String, Box<dyn Error>> {
    let (loadavg, meminfo) = (read_to_string("/proc/loadavg")?, read_to_string("/proc/meminfo")?);
    let load: f64 = loadavg.split(' ').next().unwrap_or_default().parse()?;
    let kib = |name| meminfo.split_once(name)?.1.split_whitespace().next()?.parse::<u64>().ok();
    let reading = serde_json::json!({
        "load": load,
        "memory_total_kib": kib("MemTotal:"),
        "memory_available_kib": kib("MemAvailable:"),
    });
    Ok(reading.to_string())
}
