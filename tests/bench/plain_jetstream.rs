//! A baseline for the cluster benchmark: a plain async-nats client that does what a cluster does
//! for a group. It publishes with a message id and awaits the ack, pulls from a durable consumer,
//! and acks each message. It prints messages a second.
//!
//! Usage: plain_jetstream URL SECONDS

use std::time::{Duration, Instant};

use async_nats::HeaderMap;
use futures_util::StreamExt;
use serde_json::json;

const WINDOW: u64 = 1024;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, url, seconds] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: plain_jetstream URL SECONDS".into());
    };
    let client = async_nats::connect(url).await?;
    let stream = json!({ "name": "plain", "subjects": ["plain.>"], "num_replicas": 3, "retention": "interest" });
    let consumer = json!({ "stream_name": "plain", "config": {
        "durable_name": "g", "filter_subject": "plain.jobs", "ack_policy": "explicit", "max_ack_pending": -1,
    }});
    for (verb, body) in
        [("STREAM.CREATE.plain", stream), ("CONSUMER.DURABLE.CREATE.plain.g", consumer)]
    {
        let reply = client.request(format!("$JS.API.{verb}"), body.to_string().into()).await?;
        if let Some(error) =
            serde_json::from_slice::<serde_json::Value>(&reply.payload)?.get("error")
        {
            return Err(error.to_string().into());
        }
    }
    let (mut confirms, mut messages) =
        (client.subscribe("confirms").await?, client.subscribe("messages").await?);
    let (mut published, mut confirmed, mut asked, mut received) = (0, 0, 0, 0);
    let (began, duration) = (Instant::now(), Duration::from_secs_f64(seconds.parse()?));
    while began.elapsed() < duration || received < published {
        while published < confirmed.min(received) + WINDOW && began.elapsed() < duration {
            let mut headers = HeaderMap::new();
            headers.insert("Nats-Msg-Id", published.to_string());
            client
                .publish_with_reply_and_headers(
                    "plain.jobs",
                    "confirms",
                    headers,
                    vec![0; 64].into(),
                )
                .await?;
            published += 1;
        }
        if asked <= received + WINDOW / 2 {
            let (subject, batch) = ("$JS.API.CONSUMER.MSG.NEXT.plain.g", (WINDOW / 2).to_string());
            client.publish_with_reply(subject, "messages", batch.into()).await?;
            asked += WINDOW / 2;
        }
        tokio::select! {
            _ = confirms.next() => confirmed += 1,
            Some(message) = messages.next() => {
                client.publish(message.reply.ok_or("a pull was refused")?, "".into()).await?;
                received += 1;
            }
            () = tokio::time::sleep(Duration::from_secs(10)) => return Err("JetStream has stopped".into()),
        }
    }
    println!("{}", received as f64 / began.elapsed().as_secs_f64());
    Ok(())
}
