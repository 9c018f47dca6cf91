//! `motemq pub`: publishes one message, or each line of standard input.

mod lines;

use std::ffi::OsString;
use std::time::{Duration, SystemTime};

use motemq_client::{Client, Pending};
use motemq_wire::options::AFTER_PREVIOUS;
use motemq_wire::topic;
use tokio::io::{AsyncReadExt, stdin};

use super::Outcome;
use super::connection::{block_on, connect};

/// The most that is read for one message. The broker's own limit is usually lower.
const MAX_MESSAGE_BYTES: usize = 64 << 20;
const READ_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub struct Args {
    /// The broker: tcp://, ws://, udp://, tls://, wss:// or quic://, then
    /// HOST:PORT and, for an account, ?ak=KEY&sk=SECRET; MOTEMQ_SECRET stands in for sk; or serial:///PATH; for a cluster, several with commas
    url: String,
    /// Where the message goes, such as sensors/kitchen/temperature
    topic: String,
    /// The payload [default: all of standard input]
    #[arg(allow_negative_numbers = true)]
    message: Option<OsString>,
    /// 1 waits for the broker's confirm; 0 sends once
    #[arg(long, value_name = "0|1", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u8).range(0..=1))]
    qos: u8,
    /// Have the broker hold it for this long, such as 30s
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    delay: Option<Duration>,
    /// Have the broker hold it until this time, such as 2030-01-31T08:00:00+01:00
    #[arg(long, value_name = "TIME", value_parser = parse_at, conflicts_with = "delay")]
    at: Option<SystemTime>,
    /// Discard it if it is undelivered this long after it is due, such as 1h
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    ttl: Option<Duration>,
    /// When the reading was taken: a time as for --at, or seconds or milliseconds since 1970
    #[arg(long, value_name = "TIME", value_parser = parse_taken_at, conflicts_with = "lines")]
    taken_at: Option<SystemTime>,
    /// Keep it as the topic's last value; an empty message clears that
    #[arg(long)]
    retain: bool,
    /// Publish each line of standard input as a message, and wait while the broker has no room
    #[arg(long, conflicts_with = "message")]
    lines: bool,
    #[command(flatten)]
    tls: super::tls::Flags,
}

pub fn run(args: Args) -> Outcome {
    topic::check_topic(&args.topic).map_err(|error| format!("bad topic: {error}"))?;
    block_on(async {
        let builder = Client::builder().outbox_limit(MAX_MESSAGE_BYTES + READ_BYTES);
        let client = connect(builder, &args.url, &args.tls).await?;
        let published = if args.lines {
            lines::publish_all(&client, &args).await
        } else {
            publish_one(&client, &args).await
        };
        let closed = client.close().await;
        published?;
        Ok(closed?)
    })
}

async fn publish_one(client: &Client, args: &Args) -> Outcome {
    let mut input = Vec::new();
    let payload = match &args.message {
        Some(message) => message.as_encoded_bytes(),
        None => {
            let mut bounded = stdin().take(MAX_MESSAGE_BYTES as u64 + 1);
            bounded.read_to_end(&mut input).await.map_err(unreadable)?;
            &input
        }
    };
    if let Some(confirm) = publish(client, args, payload, false).await? {
        confirm.await?;
    }
    Ok(client.flush().await?)
}

/// Sends a payload. A line that `follows` is refused unless the one sent before it was accepted.
/// QoS 0 returns no confirm.
async fn publish(
    client: &Client,
    args: &Args,
    payload: &[u8],
    follows: bool,
) -> Result<Option<Pending>, Box<dyn std::error::Error>> {
    if payload.len() > MAX_MESSAGE_BYTES {
        let limit = MAX_MESSAGE_BYTES >> 20;
        return Err(format!("the message is over {limit} MiB; send less at a time").into());
    }
    let mut publish = client.publish(&args.topic, payload);
    if let Some(delay) = args.delay {
        publish = publish.delay(delay);
    }
    if let Some(time) = args.at {
        publish = publish.at(time);
    }
    if let Some(ttl) = args.ttl {
        publish = publish.ttl(ttl);
    }
    if let Some(time) = args.taken_at {
        publish = publish.taken_at(time);
    }
    if args.retain {
        publish = publish.retain();
    }
    if args.qos == 0 {
        publish.at_most_once().await?;
        return Ok(None);
    }
    if follows {
        publish = publish.options(&[AFTER_PREVIOUS, 0]);
    }
    Ok(Some(publish.pipeline().await?))
}

fn unreadable(error: std::io::Error) -> String {
    format!("cannot read standard input: {error}")
}

fn parse_at(text: &str) -> Result<SystemTime, &'static str> {
    let cure = "write it as 2030-01-31T08:00:00Z, or with an offset such as +01:00 for Z";
    motemq::rfc3339(text).and_then(system_time).ok_or(cure)
}

fn parse_taken_at(text: &str) -> Result<SystemTime, &'static str> {
    let cure = "write it as 2030-01-31T08:00:00Z, or as seconds or milliseconds since 1970";
    motemq::parse_time(text).and_then(system_time).ok_or(cure)
}

fn system_time(unix_ms: u64) -> Option<SystemTime> {
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(unix_ms))
}
