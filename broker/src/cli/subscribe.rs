//! `motemq sub`: prints messages, and acks each once it is printed.

use std::io::ErrorKind;
use std::pin::{Pin, pin};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::FutureExt;
use motemq_client::{Client, Message};
use motemq_wire::topic;
use serde::Serialize;
use tokio::io::{AsyncWriteExt, stdout};
use tokio::signal::unix::{SignalKind, signal};

use super::Outcome;
use super::connection::{block_on, connect, notice};

/// A group's window is small, so that its members share the work fairly. A watch shares with
/// nobody.
const GROUP_WINDOW: u16 = 16;
const WATCH_WINDOW: u16 = 1024;
/// Messages that have already arrived are printed in one write, of about this size at most.
const BATCH_BYTES: usize = 64 << 10;
/// How long a write may take to finish after a signal, so that what it printed is acked.
const LAST_WRITE_TIME: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// The broker: tcp://, ws://, udp://, tls://, wss:// or quic://, then
    /// HOST:PORT and, for an account, ?ak=KEY&sk=SECRET; MOTEMQ_SECRET stands in for sk; or serial:///PATH; for a cluster, several with commas
    url: String,
    /// Which topics: + stands for one level, and a final # for any number
    filter: String,
    /// Join this group, which shares messages among its members and keeps them while it has none
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Exit after this many messages; 0 only creates the group
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Fail after this long, such as 10s
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    /// Nack each message after printing it, so that the broker retries it
    #[arg(long)]
    nack: bool,
    /// Print each message as a JSON object: topic, payload, id, attempt
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    tls: super::tls::Flags,
}

pub fn run(args: Args) -> Outcome {
    topic::check_filter(&args.filter).map_err(|error| format!("bad filter: {error}"))?;
    block_on(async {
        let mut stop = pin!(stop(args.timeout)?);
        let window = if args.group.is_some() { GROUP_WINDOW } else { WATCH_WINDOW };
        let window = args.count.map_or(window, |count| count.min(window.into()) as u16);
        let client = tokio::select! {
            client = connect(Client::builder().window(window), &args.url, &args.tls) => client?,
            _ = &mut stop => return Err("stopped with no answer from the broker".into()),
        };
        let printed = print_messages(&client, &args, stop).await;
        // A goodbye returns the unprinted messages to their queue without counting an attempt.
        let closed = client.close().await;
        printed?;
        Ok(closed?)
    })
}

enum Stop {
    Signal,
    Timeout(Duration),
}

impl Stop {
    fn outcome(self, args: &Args, printed: u64) -> Outcome {
        let progress = match args.count {
            Some(count) => format!("{printed} of {count}"),
            None => printed.to_string(),
        };
        match self {
            Self::Signal if args.count.is_none() => Ok(()),
            Self::Signal => Err(format!("interrupted; messages received: {progress}").into()),
            Self::Timeout(limit) => {
                let limit = humantime::format_duration(limit);
                Err(format!("timed out after {limit}; messages received: {progress}").into())
            }
        }
    }
}

fn stop(timeout: Option<Duration>) -> std::io::Result<impl Future<Output = Stop>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let limit = timeout.unwrap_or_default();
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => Stop::Signal,
            _ = terminate.recv() => Stop::Signal,
            () = tokio::time::sleep(limit), if timeout.is_some() => Stop::Timeout(limit),
        }
    })
}

async fn print_messages(
    client: &Client,
    args: &Args,
    mut stop: Pin<&mut impl Future<Output = Stop>>,
) -> Outcome {
    let mut subscribe = client.subscribe(&args.filter).manual_ack();
    if let Some(group) = &args.group {
        subscribe = subscribe.group(group);
    }
    let mut subscription = tokio::select! {
        subscription = subscribe => subscription?,
        stop = &mut stop => return stop.outcome(args, 0),
    };
    notice("subscribed");

    let wanted = args.count.unwrap_or(u64::MAX);
    let (mut out, mut text, mut batch, mut printed) = (stdout(), Vec::new(), Vec::new(), 0);
    while printed < wanted {
        let mut next = tokio::select! {
            biased;
            stop = &mut stop => return stop.outcome(args, printed),
            message = subscription.recv() => Some(message?),
        };
        text.clear();
        while let Some(message) = next {
            render(&message, args.json, &mut text)?;
            batch.push(message);
            printed += 1;
            let has_room = printed < wanted && text.len() < BATCH_BYTES;
            // An error comes again at the next `recv`, after this batch is printed.
            next = has_room.then(|| subscription.recv().now_or_never()?.ok()).flatten();
        }

        // The write runs on another thread, so a slow reader cannot starve the connection.
        let mut write = pin!(async { out.write_all(&text).await.and(out.flush().await) });
        let (written, stopped) = tokio::select! {
            written = &mut write => (written, None),
            stop = &mut stop => match tokio::time::timeout(LAST_WRITE_TIME, write).await {
                Ok(written) => (written, Some(stop)),
                Err(_) => return stop.outcome(args, printed - batch.len() as u64),
            },
        };
        match written {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
            Err(error) => return Err(format!("cannot write standard output: {error}").into()),
            Ok(()) => {
                batch.drain(..).for_each(if args.nack { Message::nack } else { Message::ack });
            }
        }
        if let Some(stop) = stopped.filter(|_| printed < wanted) {
            return stop.outcome(args, printed);
        }
    }
    Ok(())
}

fn render(message: &Message, json: bool, out: &mut Vec<u8>) -> serde_json::Result<()> {
    let typed = message.to_json();
    let bytes = typed.as_ref().map_or(message.payload(), String::as_bytes);
    if json {
        let payload = str::from_utf8(bytes).ok();
        let line = JsonLine {
            topic: message.topic(),
            payload,
            payload_base64: payload.is_none().then(|| STANDARD.encode(bytes)),
            id: message.id().to_string(),
            origin: message.origin().map(|origin| format!("{origin:016x}")),
            attempt: message.attempt(),
            taken_at_ms: message.options().taken_at(),
        };
        serde_json::to_writer(&mut *out, &line)?;
    } else {
        out.extend(bytes);
    }
    out.push(b'\n');
    Ok(())
}

#[derive(Serialize)]
struct JsonLine<'a> {
    topic: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload_base64: Option<String>,
    /// Text, since JavaScript's numbers lose the low bits of a large id.
    id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    origin: Option<String>,
    attempt: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    taken_at_ms: Option<u64>,
}
