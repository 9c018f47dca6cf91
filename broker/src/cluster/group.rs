//! Fetches a cluster group's messages for this node's members, and reports each outcome to
//! JetStream.
//!
//! A message that fails is acked in the log and stored again as a retry or dead letter, with its
//! count of failures. JetStream's own count is not used, since it includes messages that a node
//! only returned.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep_until};

use super::envelope::Envelope;
use super::jetstream::Ack;
use super::puller::{Pulled, Puller};
use super::subjects::Stream;
use super::{ACK_WAIT, Node, RETRY_DELAY};
use crate::engine::record::QueueId;
use crate::engine::{Demand, Outcome, Wakeup};

/// The most retries that are asked for at a time.
const RETRIES: u64 = 256;

struct Group<'a> {
    node: &'a Node,
    queue: QueueId,
    consumer: &'a str,
    /// The fetched messages, by the sequence numbers that the engine gave them.
    fetched: BTreeMap<u64, Pulled>,
}

/// Runs until the group ends on this node.
pub async fn run(node: Rc<Node>, queue: QueueId, consumer: String) {
    let mut fresh = Puller::new(&node, Stream::Log, &consumer).await;
    let mut retries = Puller::new(&node, Stream::Held, &consumer).await;
    let mut group = Group { node: &node, queue, consumer: &consumer, fetched: BTreeMap::new() };
    let (notifier, mut extend_at) = (node.notifier(Wakeup::Group(queue)), Instant::now());
    loop {
        let is_idle = fresh.is_idle() && retries.is_idle();
        let ((outcomes, demand), is_stopping) =
            node.engine(|engine| (engine.poll_group(queue), engine.is_stopping()));
        group.settle(outcomes).await;
        match demand {
            Demand::Room(room) => {
                fresh.pull(room).await;
                retries.pull(room.min(RETRIES)).await;
            }
            _ if !is_idle => {}
            Demand::Ended => break,
            Demand::Nobody if is_stopping && group.fetched.is_empty() => break,
            // Return the messages only once no pull is outstanding. Otherwise they would be
            // delivered again, out of order.
            Demand::Nobody => node.engine(|engine| engine.return_fetched(queue)),
        }
        tokio::select! {
            pulled = fresh.next() => group.enqueue(pulled).await,
            pulled = retries.next() => group.enqueue(pulled).await,
            () = notifier.notified() => {}
            () = sleep_until(extend_at), if !group.fetched.is_empty() => {
                extend_at = Instant::now() + ACK_WAIT / 3;
                group.ack_all(Ack::InProgress).await;
            }
        }
    }
    group.ack_all(Ack::Again(0)).await;
    node.state(|state| state.notifiers.remove(&Wakeup::Group(queue)));
}

impl Group<'_> {
    async fn enqueue(&mut self, pulled: Vec<Pulled>) {
        let (mut acks, mut unread) = (Vec::new(), Vec::new());
        self.node.engine(|engine| {
            for pulled in pulled {
                let envelope = match Envelope::decode(&pulled.body) {
                    Ok(envelope) => envelope,
                    Err(unreadable) => {
                        unread.push((pulled.reply, unreadable));
                        continue;
                    }
                };
                let (content, wait) = (envelope.open(engine.now()), envelope.wait(engine.now()));
                let enqueue =
                    || engine.add_fetched(self.queue, envelope.id, &content, envelope.failures);
                match wait.is_none().then(enqueue).flatten() {
                    Some(seq) => drop(self.fetched.insert(seq, pulled)),
                    None => acks.push((pulled.reply, Ack::Again(wait.unwrap_or(0)))),
                }
            }
        });
        for (reply, unreadable) in unread {
            acks.push((reply, self.node.handle_unreadable(unreadable, "a group's message")));
        }
        for (reply, ack) in acks {
            self.node.js.ack(reply, ack).await;
        }
    }

    async fn settle(&mut self, outcomes: Vec<(u64, Outcome)>) {
        let mut failed = Vec::new();
        for (seq, outcome) in outcomes {
            let Some(pulled) = self.fetched.remove(&seq) else { continue };
            match outcome {
                Outcome::Finished => self.node.js.ack(pulled.reply, Ack::Done).await,
                Outcome::Returned => self.node.js.ack(pulled.reply, Ack::Again(0)).await,
                Outcome::Failed { failures, due_at } => failed.push((pulled, failures, due_at)),
            }
        }
        join_all(
            failed
                .into_iter()
                .map(|(pulled, failures, due_at)| self.store_failed(pulled, failures, due_at)),
        )
        .await;
    }

    async fn store_failed(&self, pulled: Pulled, failures: u32, due_at: Option<u64>) {
        let Ok(mut envelope) = Envelope::decode(&pulled.body) else { return };
        let Node { js, subjects, .. } = self.node;
        let key =
            format!("{}-{}-{}", self.consumer, envelope.due_at.is_some(), pulled.positions().0);
        (envelope.failures, envelope.due_at) = (failures, due_at);
        let subject = match due_at {
            Some(_) => subjects.retries(self.consumer),
            None => subjects.dead_letters(self.consumer),
        };
        let ack = match js.store(subject, Some(key), envelope.encode()).await {
            Ok(_) => Ack::Done,
            Err(failure) => {
                self.node.warn(format_args!("a failed attempt goes uncounted: {failure}"));
                Ack::Again(10 * RETRY_DELAY.as_millis() as u64)
            }
        };
        js.ack(pulled.reply, ack).await;
    }

    async fn ack_all(&self, ack: Ack) {
        for pulled in self.fetched.values() {
            self.node.js.ack(pulled.reply.clone(), ack).await;
        }
    }
}
