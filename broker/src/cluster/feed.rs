//! From JetStream to this node's watches and sessions.
//!
//! A node's feed is one consumer, whose pattern covers all their filters. nats-server 2.9 cannot
//! change a pattern, so a wider consumer is made instead, and read once the old has caught up.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use super::envelope::Envelope;
use super::jetstream::{Ack, Failure, oldest, unacked};
use super::puller::{Pulled, Puller};
use super::subjects::{self, Stream};
use super::{Node, RETRY_DELAY, streams};
use crate::engine::{DropCause, Wakeup};

/// How many messages may be coming, or waiting for this node's disk.
const WINDOW: usize = 2048;
/// How often a consumer that has a successor is asked whether it has caught up.
const HANDOVER_POLL: Duration = Duration::from_millis(20);

/// One of a node's consumers. There are several only during a handover.
#[derive(Clone)]
pub struct Feed {
    pub name: String,
    pattern: String,
    /// Messages before this position come from the earlier consumers.
    start: u64,
}

impl Feed {
    pub fn of(info: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        Self {
            name: text(&info["name"]),
            pattern: text(&info["config"]["filter_subject"]),
            start: oldest(info),
        }
    }
}

/// Widens the feed to cover these patterns too.
pub async fn widen(node: &Node, patterns: impl Iterator<Item = String>) -> Result<(), Failure> {
    // The lock pauses the feed, so everything delivered so far precedes the new consumer's start.
    let mut feeds = node.feeds.lock().await;
    let pattern = feeds.back().map(|feed| feed.pattern.clone());
    let wanted = patterns.chain(pattern.clone()).reduce(|a, b| subjects::cover(&a, &b));
    let Some(wanted) = wanted.filter(|wanted| pattern.as_ref() != Some(wanted)) else {
        return Ok(());
    };
    let (lifetime, serial) =
        node.engine(|engine| (engine.limits().session_expiry, engine.last_seq()));
    let mut config = streams::consumer(&wanted);
    config["inactive_threshold"] = (lifetime.clamp(60_000, 1 << 40) * 1_000_000).into();
    config["deliver_policy"] = "new".into();
    // Names sort in order of creation, also across restarts.
    let name = format!("{}{serial:016x}{:04x}", subjects::feeds(node.id), node.feeds_made.get());
    node.feeds_made.update(|count| count.wrapping_add(1));
    let made = node.js.put_consumer(&node.subjects.stream(Stream::Log), &name, config).await?;
    feeds.push_back(Feed::of(&made));
    node.notifier(Wakeup::Feed).notify_one();
    Ok(())
}

pub async fn run(node: Rc<Node>) {
    while !node.engine(|engine| engine.is_stopping()) {
        let first = node.feeds.lock().await.front().map(|feed| feed.name.clone());
        match first {
            Some(name) => read(&node, &name).await,
            None => node.notifier(Wakeup::Feed).notified().await,
        }
    }
}

/// Reads a consumer for as long as it is the first.
async fn read(node: &Node, name: &str) {
    let mut puller = Puller::new(node, Stream::Log, name).await;
    let (notifier, mut poll_at) = (node.notifier(Wakeup::Feed), Instant::now());
    let (mut pulled, mut unstored, mut acks) = (Vec::<Pulled>::new(), VecDeque::new(), Vec::new());
    loop {
        let end = match &*node.feeds.lock().await {
            feeds if feeds.front().is_none_or(|first| first.name != name) => return,
            feeds => feeds.get(1).map(|next| next.start),
        };
        let mut unread = Vec::new();
        let is_stopping = node.engine(|engine| {
            for pulled in pulled.drain(..) {
                let is_due = end.is_none_or(|end| pulled.positions().0 < end);
                match Envelope::decode(&pulled.body) {
                    Err(unreadable) if is_due => unread.push((pulled.reply, unreadable)),
                    Err(_) => acks.push((pulled.reply, Ack::Done)),
                    Ok(it) if !is_due || it.node == node.id => acks.push((pulled.reply, Ack::Done)),
                    Ok(_) if engine.is_stopping() => acks.push((pulled.reply, Ack::Again(0))),
                    Ok(it) => match engine.feed_in(it.id, &it.open(engine.now())) {
                        Ok(seq) => unstored.push_back((seq, pulled.reply)),
                        Err(_) => {
                            acks.push((pulled.reply, Ack::Again(RETRY_DELAY.as_millis() as u64)))
                        }
                    },
                }
            }
            while let Some((_, reply)) = unstored.pop_front_if(|(seq, _)| engine.has_kept(*seq)) {
                acks.push((reply, Ack::Done));
            }
            engine.is_stopping()
        });
        for (reply, unreadable) in unread {
            let ack = match (
                node.handle_unreadable(unreadable, "a message for this node's subscribers"),
                end,
            ) {
                // No other node reads this consumer, and all later messages wait for it to end.
                (Ack::Again(_), Some(_)) => {
                    node.engine(|engine| engine.count_cluster_drop(DropCause::NewerFormat));
                    Ack::Done
                }
                (ack, _) => ack,
            };
            acks.push((reply, ack));
        }
        for (reply, ack) in acks.drain(..) {
            node.js.ack(reply, ack).await;
        }
        if !is_stopping {
            puller.pull(WINDOW.saturating_sub(unstored.len()) as u64).await;
        } else if puller.is_idle() && unstored.is_empty() {
            return;
        }
        if let Some(end) = end.filter(|_| poll_at <= Instant::now()) {
            let _ = hand_over(node, name, end).await;
            poll_at = Instant::now() + HANDOVER_POLL;
        }
        tokio::select! {
            more = puller.next() => pulled = more,
            () = notifier.notified() => {}
            () = sleep_until(poll_at), if end.is_some() => {}
        }
    }
}

/// Ends a consumer, if it has nothing left from before `end`.
async fn hand_over(node: &Node, name: &str, end: u64) -> Result<(), Failure> {
    let log = node.subjects.stream(Stream::Log);
    if node.js.consumer(&log, name).await?.is_none_or(|it| unacked(&it) == 0 || oldest(&it) >= end)
    {
        node.js.delete_consumer(&log, name).await?;
        node.feeds.lock().await.retain(|feed| feed.name != name);
        node.notifier(Wakeup::Feed).notify_one();
    }
    Ok(())
}
