//! Keeping this node's copy of the retained values.

use std::rc::Rc;

use serde_json::json;
use tokio::time::{sleep, timeout};

use super::envelope::Envelope;
use super::jetstream::{FAILOVER_TIMEOUT, Failure, number};
use super::puller::Puller;
use super::subjects::Stream;
use super::{Node, RETRY_DELAY};

const WINDOW: u64 = 1024;

/// Reads all retained values at each start, and then every change.
pub async fn run(node: Rc<Node>) {
    let stream = node.subjects.stream(Stream::Retained);
    loop {
        // The consumer lives in one server's memory, and is replaced after any error or gap.
        let config = json!({
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": *node.mirrored.borrow() + 1,
            "ack_policy": "none",
            "mem_storage": true,
            "num_replicas": 1,
            "inactive_threshold": 30_000_000_000_u64,
        });
        let request = json!({ "stream_name": stream, "config": config });
        if let Ok(made) = node.js.call("CONSUMER.CREATE", &stream, request).await {
            read_consumer(&node, made["name"].as_str().unwrap_or_default()).await;
        }
        sleep(RETRY_DELAY).await;
    }
}

/// Waits until this node has every value that the cluster has now.
pub async fn catch_up(node: &Node) -> Result<(), Failure> {
    let stream = node.subjects.stream(Stream::Retained);
    let last =
        number(&node.js.call("STREAM.INFO", &stream, json!(null)).await?["state"]["last_seq"]);
    let mut mirrored = node.mirrored.subscribe();
    let caught_up =
        timeout(FAILOVER_TIMEOUT, mirrored.wait_for(|&position| position >= last)).await;
    caught_up.map(drop).map_err(|_| Failure::new("the retained values are still being read"))
}

async fn read_consumer(node: &Node, consumer: &str) {
    let (mut puller, mut delivered) = (Puller::new(node, Stream::Retained, consumer).await, 0);
    while !puller.has_failed {
        puller.pull(WINDOW).await;
        for pulled in puller.next().await {
            let (position, delivery) = pulled.positions();
            delivered += 1;
            if delivery != delivered {
                return;
            }
            match Envelope::decode(&pulled.body) {
                Ok(it) => {
                    node.engine(|engine| engine.mirror_retained(it.id, &it.open(engine.now())))
                }
                // It stays in the stream, which an upgraded node reads from the start.
                Err(unreadable) => _ = node.handle_unreadable(unreadable, "a retained value"),
            }
            node.mirrored.send_replace(position);
        }
    }
}
