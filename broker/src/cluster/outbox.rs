//! From this node's outbox to JetStream, in order.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use async_nats::{Message, Subject, Subscriber};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep, sleep_until};

use super::envelope::Envelope;
use super::jetstream::{Failure, KEY_TRIES, code, keyed, read_reply};
use super::subjects::Stream;
use super::{Node, RETRY_DELAY};
use crate::engine::{ClientId, Delivery, Engine, Output};
use crate::hub::Wake;

/// The most publishes, and bytes, in flight.
const WINDOW: usize = 1024;
const WINDOW_BYTES: usize = 2 << 20;
/// In-flight publishes are sent again after this long without an answer.
const RESEND: Duration = Duration::from_secs(2);
/// After this long without an answer, clients' publishes are refused. Electing a leader takes up to
/// nine seconds.
const STALL_TIMEOUT: Duration = Duration::from_secs(12);

struct Outbox<'a> {
    node: &'a Node,
    client: ClientId,
    inbox: Subject,
    answers: Subscriber,
    /// The unconfirmed publishes, from number `first` on. The first `sent` of them have been sent.
    in_flight: VecDeque<InFlight>,
    first: u64,
    sent: usize,
    bytes: usize,
    /// When the front last moved, and when it was last sent.
    moved_at: Instant,
    sent_at: Instant,
    failure: Option<Failure>,
}

/// One publish to JetStream. A retained message takes two.
struct InFlight {
    subject: Subject,
    /// The key by which JetStream recognizes a duplicate.
    key: Option<String>,
    key_tries_left: u8,
    body: Bytes,
    /// The delivery tag to ack in the engine once it is stored, or 0.
    tag: u64,
    is_stored: bool,
}

pub async fn run(node: Rc<Node>) {
    // An operator can disconnect it like any client.
    while !node.engine(|engine| engine.is_stopping()) {
        let (inbox, answers) = node.js.inbox(".*").await;
        if let Ok(client) = node.engine(Engine::attach_outbox) {
            let (in_flight, first, sent, bytes, failure) = Default::default();
            let (moved_at, sent_at) = (Instant::now(), Instant::now());
            let node = &*node;
            Outbox {
                node,
                client,
                inbox,
                answers,
                in_flight,
                first,
                sent,
                bytes,
                moved_at,
                sent_at,
                failure,
            }
            .forward()
            .await;
            node.hub.turn(|core| {
                core.set_waker(client, None);
                core.engine.detach_uplink(client);
            });
        }
        sleep(RETRY_DELAY).await;
    }
}

/// The subjects to store a message under, each with its deduplication key. A retained value has no
/// key, so that after a resend of several the last one still wins.
pub fn destinations(
    node: &Node,
    envelope: &Envelope<'_>,
    key: String,
) -> impl Iterator<Item = (String, Option<String>)> + use<> {
    let (subjects, topic) = (&node.subjects, envelope.content.topic);
    let retains = envelope.content.retain && envelope.due_at.is_none();
    let subject = match envelope.due_at {
        Some(_) => subjects.schedule(envelope.id),
        None => subjects.of(Stream::Log, topic),
    };
    let value = retains.then(|| (subjects.of(Stream::Retained, topic), None));
    value.into_iter().chain([(subject, Some(key))])
}

impl Outbox<'_> {
    async fn forward(&mut self) {
        let mut timer = std::pin::pin!(sleep_until(Instant::now()));
        loop {
            let is_open = poll_fn(|cx| {
                let mut busy = false;
                while let Poll::Ready(Some(answer)) = self.answers.poll_next_unpin(cx) {
                    self.handle_answer(&answer);
                }
                if !self.in_flight.is_empty() && timer.poll_unpin(cx).is_ready() {
                    self.handle_timeout();
                    timer.as_mut().reset(Instant::now() + RETRY_DELAY);
                    busy = true;
                }
                let is_open = self.node.hub.turn(|core| {
                    core.set_waker(self.client, Some(Wake::Task(cx.waker().clone())));
                    self.take_turn(&mut core.engine)
                });
                if busy || !is_open || self.sent < self.in_flight.len() {
                    Poll::Ready(is_open)
                } else {
                    Poll::Pending
                }
            });
            if !is_open.await {
                return;
            }
            self.send().await;
        }
    }

    /// Acks what is stored, and takes more. Returns whether it is still the outbox's member.
    fn take_turn(&mut self, engine: &mut Engine) -> bool {
        while let Some(publish) = self.in_flight.pop_front_if(|publish| publish.is_stored) {
            (self.first, self.sent) = (self.first + 1, self.sent.saturating_sub(1));
            (self.bytes, self.moved_at) = (self.bytes - publish.body.len(), Instant::now());
            engine.ack(self.client, publish.tag);
            self.failure = None;
            if engine.inspect().cluster_error().is_some() {
                tracing::info!("cluster: JetStream takes messages again");
                engine.set_cluster_error(None);
            }
        }
        let is_open = loop {
            let is_full = self.in_flight.len() >= WINDOW || self.bytes >= WINDOW_BYTES;
            engine.pace_uplink(self.client, if is_full { 0 } else { WINDOW as u16 });
            match engine.poll_output(self.client) {
                Some(Output::Deliver(delivery)) => self.take(engine, &delivery),
                Some(Output::Close(_)) => break false,
                Some(_) => {}
                None => break true,
            }
        };
        engine.confirm_replicated();
        is_open
    }

    fn take(&mut self, engine: &mut Engine, Delivery { message, tag, .. }: &Delivery) {
        let envelope = Envelope::new(message, self.node.id, engine.now());
        let body = envelope.encode();
        // An oversized message is a will, or was confirmed before the limit was known. Small ones
        // skip the check, since reading the limit copies the server's info.
        if body.len() > 1024 && body.len() > self.node.js.max_size() + super::envelope::OVERHEAD / 2
        {
            return engine.give_up(self.client, *tag, "it is over NATS's max_payload");
        }
        if self.in_flight.is_empty() {
            (self.moved_at, self.sent_at) = (Instant::now(), Instant::now());
        }
        let key = format!("{:x}-{:x}", self.node.id, message.seq);
        for (subject, key) in destinations(self.node, &envelope, key) {
            let (subject, tag) = (subject.into(), if key.is_some() { *tag } else { 0 });
            self.bytes += body.len();
            self.in_flight.push_back(InFlight {
                subject,
                key,
                key_tries_left: KEY_TRIES,
                body: body.clone(),
                tag,
                is_stored: false,
            });
        }
    }

    async fn send(&mut self) {
        let client = &self.node.js.client();
        // Send nothing while disconnected, or resends would pile up in the NATS client.
        let is_connected = self.node.js.is_connected();
        let takes_keys = self.node.js.takes_keys();
        let unsent = (self.first..).zip(&self.in_flight).skip(self.sent);
        for (number, publish) in unsent.filter(|(_, publish)| is_connected && !publish.is_stored) {
            let (subject, reply) = (publish.subject.clone(), format!("{}.{number}", self.inbox));
            let headers =
                keyed(publish.key.clone().filter(|_| takes_keys && publish.key_tries_left > 0));
            let body = publish.body.clone();
            let _ = client.publish_with_reply_and_headers(subject, reply, headers, body).await;
        }
        self.sent = self.in_flight.len();
    }

    fn handle_answer(&mut self, answer: &Message) {
        let number = answer.subject.rsplit('.').next().and_then(|it| it.parse::<u64>().ok());
        let index = number.and_then(|number| number.checked_sub(self.first));
        let Some(publish) = index.and_then(|index| self.in_flight.get_mut(index as usize)) else {
            return;
        };
        // Recognize success by its prefix. Parsing every answer would cost more than all the other
        // work for a message.
        match answer.payload.starts_with(br#"{"stream":"#) {
            true => publish.is_stored = true,
            false => match read_reply(&answer.payload) {
                Ok(_) => publish.is_stored = true,
                Err(failure) if failure.code == code::KEY_IN_PROCESS => {
                    publish.key_tries_left = publish.key_tries_left.saturating_sub(1);
                }
                Err(failure) => self.failure = Some(failure),
            },
        }
    }

    fn handle_timeout(&mut self) {
        if self.in_flight[0].is_stored {
            return;
        }
        let is_full = self.failure.as_ref().is_some_and(Failure::is_full);
        if is_full || self.moved_at.elapsed() >= STALL_TIMEOUT {
            let refusal = self.failure.clone().unwrap_or_else(Failure::no_answer).into();
            self.node.engine(|engine| {
                if engine.inspect().cluster_error().is_none() {
                    tracing::warn!("{refusal}");
                }
                engine.set_cluster_error(Some(refusal));
            });
        }
        if self.moved_at.max(self.sent_at).elapsed() >= RESEND {
            (self.sent, self.sent_at) = (0, Instant::now());
            // Retained values all go again, so that an older one cannot end up last.
            self.in_flight
                .iter_mut()
                .for_each(|publish| publish.is_stored &= publish.key.is_some());
        }
    }
}
