//! Publishing, and waiting for the confirm.

use std::borrow::Cow;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;
use motemq_wire::Qos;
use motemq_wire::options::{AT, CONTENT_TYPE, DELAY, Options, PutOption, TTL};

use super::state::Answer;
use super::{Client, Confirm, Error, millis};
use crate::sans_io::Publication;

/// A message about to be published. Finish with one of:
///
/// - `.await`, for QoS 1 and its confirm;
/// - [`pipeline`](Self::pipeline), for QoS 1 and a confirm to await later;
/// - [`at_most_once`](Self::at_most_once), for QoS 0.
///
/// Each waits while the outbox is full, or 4,096 publishes are unconfirmed.
#[derive(Debug)]
#[must_use = "nothing is published until this is awaited"]
pub struct Publish<'a> {
    client: &'a Client,
    topic: &'a str,
    payload: Cow<'a, [u8]>,
    retain: bool,
    /// An option's tag and value.
    schedule: Option<(u8, u64)>,
    ttl_ms: Option<u64>,
    taken_at_ms: Option<u64>,
    content_type: Option<&'a str>,
    options: Vec<u8>,
}

impl<'a> Publish<'a> {
    /// Makes it the topic's last value. An empty payload clears that value.
    pub fn retain(self) -> Self {
        Self { retain: true, ..self }
    }

    /// Has the broker hold it for this long. It replaces [`at`](Self::at).
    pub fn delay(self, delay: Duration) -> Self {
        Self { schedule: Some((DELAY, millis(delay))), ..self }
    }

    /// Has the broker hold it until this time by its clock. It replaces [`delay`](Self::delay).
    pub fn at(self, time: SystemTime) -> Self {
        Self { schedule: Some((AT, unix_millis(time))), ..self }
    }

    /// Discards it if it is still undelivered this long after it was due.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl_ms: Some(millis(ttl)), ..self }
    }

    /// States when the reading was taken, so that one that is sent late keeps its time.
    pub fn taken_at(self, time: SystemTime) -> Self {
        Self { taken_at_ms: Some(unix_millis(time)), ..self }
    }

    /// States the payload's media type.
    pub fn content_type(self, content_type: &'a str) -> Self {
        Self { content_type: Some(content_type), ..self }
    }

    /// Adds a header. A name may repeat.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.options.put_header(name, value);
        self
    }

    /// For a broker's uplink: adds options that are encoded already.
    #[doc(hidden)]
    pub fn options(mut self, encoded: &[u8]) -> Self {
        self.options.extend_from_slice(encoded);
        self
    }

    /// Queues it at QoS 1, behind earlier publishes, without waiting for the confirm.
    pub async fn pipeline(mut self) -> Result<Pending, Error> {
        self.encode_options();
        let publication = self.publication();
        let queued = self.client.shared().when_room(|state| {
            let number = state.push(|core| core.publish(&publication))?;
            Ok(Pending(state.expect_answer(number.expect("QoS 1 has a number"))))
        });
        queued.await
    }

    /// Queues it at QoS 0: it is sent once, and there is no confirm.
    pub async fn at_most_once(mut self) -> Result<(), Error> {
        self.encode_options();
        let publication = self.publication().qos(Qos::AtMostOnce);
        let shared = self.client.shared();
        shared.when_room(|state| state.push(|core| core.publish(&publication))).await.map(drop)
    }

    pub(super) fn new(client: &'a Client, topic: &'a str, payload: Cow<'a, [u8]>) -> Self {
        Self {
            client,
            topic,
            payload,
            retain: false,
            schedule: None,
            ttl_ms: None,
            taken_at_ms: None,
            content_type: None,
            options: Vec::new(),
        }
    }

    fn publication(&self) -> Publication<'_> {
        Publication::new(self.topic, &self.payload)
            .retain(self.retain)
            .options(Options(&self.options))
    }

    fn encode_options(&mut self) {
        for (tag, number) in self.schedule.into_iter().chain(self.ttl_ms.map(|ttl| (TTL, ttl))) {
            self.options.put_number(tag, number);
        }
        if let Some(time) = self.taken_at_ms {
            self.options.put_taken_at(time);
        }
        if let Some(content_type) = self.content_type {
            self.options.put_option(CONTENT_TYPE, content_type.as_bytes());
        }
    }
}

fn unix_millis(time: SystemTime) -> u64 {
    millis(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}

impl<'a> IntoFuture for Publish<'a> {
    type Output = Result<Confirm, Error>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { self.pipeline().await?.await })
    }
}

/// A confirm that is on its way. Dropping it does not stop the publish, but hides a refusal.
#[derive(Debug)]
pub struct Pending(Answer);

impl Future for Pending {
    type Output = Result<Confirm, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx).map(|answer| answer.unwrap_or(Err(Error::Closed)))
    }
}
