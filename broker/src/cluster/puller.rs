//! Pulls messages from a JetStream consumer, and counts how many are still outstanding.

use std::collections::VecDeque;
use std::time::Duration;

use async_nats::{Message, StatusCode, Subject, Subscriber};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep_until};

use super::subjects::Stream;
use super::{Node, RETRY_DELAY};

/// How long a pull lasts. A stop, or a group that its members have left, waits this out.
const EXPIRY: Duration = Duration::from_secs(1);
/// How long after its expiry a pull with no answer counts as lost.
const GRACE: Duration = Duration::from_secs(1);
/// With the bytes that each may bring, this bounds what waits in the subscription.
const MAX_PULLS: usize = 4;
/// How many messages are taken at a time.
const BATCH: usize = 256;

pub struct Puller<'a> {
    node: &'a Node,
    /// The most messages that the server allows one pull.
    max_batch: u64,
    subject: Subject,
    inbox: Subject,
    subscription: Subscriber,
    /// For each outstanding pull, how many messages it may still bring, and when it counts as lost.
    pulls: VecDeque<(u64, Instant)>,
    paused_until: Option<Instant>,
    /// Whether a pull has gone unanswered, or was turned down. The caller may clear it.
    pub has_failed: bool,
}

pub struct Pulled {
    pub reply: Subject,
    pub body: Bytes,
}

impl<'a> Puller<'a> {
    pub async fn new(node: &'a Node, stream: Stream, consumer: &str) -> Self {
        let stream = node.subjects.stream(stream);
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}").into();
        let (inbox, subscription) = node.js.inbox("").await;
        let (pulls, paused_until, has_failed) = Default::default();
        Self {
            node,
            max_batch: u64::MAX,
            subject,
            inbox,
            subscription,
            pulls,
            paused_until,
            has_failed,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.pulls.is_empty()
    }

    /// Pulls enough to have `room` messages outstanding, unless that would add only a few.
    pub async fn pull(&mut self, room: u64) {
        let coming: u64 = self.pulls.iter().map(|(left, _)| left).sum();
        let batch = room.saturating_sub(coming);
        if batch == 0
            || batch < coming
            || self.pulls.len() >= MAX_PULLS
            || self.paused_until.is_some()
        {
            return;
        }
        let (js, batch, expires) = (&self.node.js, batch.min(self.max_batch), EXPIRY.as_nanos());
        let max_bytes = js.client().max_payload().max(1 << 20) + 8192;
        let request = format!(r#"{{"batch":{batch},"expires":{expires},"max_bytes":{max_bytes}}}"#);
        self.pulls.push_back((batch, Instant::now() + EXPIRY + GRACE));
        let (subject, inbox) = (self.subject.clone(), self.inbox.clone());
        if js.is_connected() {
            let _ = js.client().publish_with_reply(subject, inbox, request.into()).await;
        }
    }

    /// Waits for messages. It returns none if the caller should pull again. It is cancel-safe.
    pub async fn next(&mut self) -> Vec<Pulled> {
        let deadline = self.paused_until.or(self.pulls.front().map(|&(_, deadline)| deadline));
        let mut received = tokio::select! {
            biased;
            received = self.subscription.next() => received,
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => None,
        };
        if received.is_none() && self.paused_until.take().is_none() {
            self.pulls.pop_front();
            self.has_failed = true;
        }
        let mut pulled = Vec::new();
        while let Some(message) = received {
            pulled.extend(self.handle(message));
            let more = (pulled.len() < BATCH).then(|| self.subscription.next().now_or_never());
            received = more.flatten().flatten();
        }
        pulled
    }

    fn handle(&mut self, message: Message) -> Option<Pulled> {
        if let Some(status) = message.status {
            let why = message.description.unwrap_or_default();
            let most = why.strip_prefix("Exceeded MaxRequestBatch of ").map(str::parse);
            if let Some(Ok(most @ 1..)) = most {
                self.max_batch = most;
                // The server turns such a pull down at once, so it is the latest.
                self.pulls.pop_back();
                return None;
            }
            self.pulls.pop_front();
            if status != StatusCode::TIMEOUT
                && !why.contains("Exceeds MaxBytes")
                && !why.contains("Batch Completed")
            {
                (self.paused_until, self.has_failed) = (Some(Instant::now() + RETRY_DELAY), true);
                // Other answers come with failovers and deleted groups, which mend themselves.
                if why.starts_with("Exceeded") || status.as_u16() == 400 {
                    let subject = &self.subject;
                    self.node
                        .warn(format_args!("NATS turns down {subject}: {why:?}; raise that limit"));
                }
            }
            return None;
        }
        if let Some((left, _)) = self.pulls.front_mut() {
            *left -= 1;
        }
        self.pulls.pop_front_if(|(left, _)| *left == 0);
        Some(Pulled { reply: message.reply?, body: message.payload })
    }
}

impl Pulled {
    /// Its sequence number in the stream, and among the consumer's deliveries.
    pub fn positions(&self) -> (u64, u64) {
        // $JS.ACK.[domain.account.]stream.consumer.deliveries.position.delivery.time.left
        let skipped = if self.reply.split('.').count() == 9 { 5 } else { 7 };
        let mut numbers = self.reply.split('.').skip(skipped).map(|it| it.parse().unwrap_or(0));
        (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
    }
}
