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
    /// HOST:PORT and, for an account, ?ak=KEY&sk=SECRET; MOTEMQ_SECRET stands in for sk; for a cluster, several with commas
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
    #[arg(long, value_name = "TIME", value_parser = parse_time, conflicts_with = "delay")]
    at: Option<SystemTime>,
    /// Discard it if it is undelivered this long after it is due, such as 1h
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    ttl: Option<Duration>,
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

fn parse_time(text: &str) -> Result<SystemTime, &'static str> {
    rfc3339(text).ok_or("write it as 2030-01-31T08:00:00Z, or with an offset such as +01:00 for Z")
}

/// humantime reads only UTC, so an offset is applied here.
fn rfc3339(text: &str) -> Option<SystemTime> {
    let text = text.to_ascii_uppercase().replacen(' ', "T", 1);
    if text.ends_with('Z') {
        return humantime::parse_rfc3339(&text).ok();
    }
    let (local, offset) = text.split_at_checked(text.len().checked_sub("+00:00".len())?)?;
    let &[sign, h1, h0, b':', m1, m0] = offset.as_bytes() else { return None };
    let digit = |byte| char::from(byte).to_digit(10).map(u64::from);
    let (hours, minutes) = (10 * digit(h1)? + digit(h0)?, 10 * digit(m1)? + digit(m0)?);
    let offset = Duration::from_secs(3600 * hours + 60 * minutes);
    let local = humantime::parse_rfc3339(&format!("{local}Z")).ok()?;
    match sign {
        _ if hours > 23 || minutes > 59 => None,
        b'+' => local.checked_sub(offset),
        b'-' => local.checked_add(offset),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_takes_z_or_an_offset() {
        let expected = SystemTime::UNIX_EPOCH + Duration::from_secs(1_896_076_800);
        for text in [
            "2030-01-31T08:00:00Z",
            "2030-01-31t08:00:00.000z",
            "2030-01-31 13:30:00+05:30",
            "2030-01-30T23:00:00-09:00",
        ] {
            assert_eq!(rfc3339(text), Some(expected), "{text}");
        }
    }

    #[test]
    fn a_time_without_a_valid_zone_is_refused() {
        for text in ["", "soon", "2030-01-31T08:00:00", "2030-01-31T08:00:00+24:00", "ééééé:00"]
        {
            assert_eq!(rfc3339(text), None, "{text}");
        }
    }
}
