//! Publishing a request, and waiting for its answer.

use std::time::Duration;

use futures_util::future::BoxFuture;
use motemq_wire::options::Options;
use tokio::time::{Instant, timeout_at};

use super::inbox::Outgoing;
use super::state::millis_until;
use super::{Client, Error, Message, millis};
use crate::sans_io::{Publication, RequestError, put_request};

/// A request about to be published. Awaiting it gives the first answer.
///
/// It fails at once if it reaches no queue. It waits in the queue of a device that is asleep or
/// offline, and is discarded there when the timeout ends, so it is never carried out later.
#[derive(Debug)]
#[must_use = "nothing is published until this is awaited"]
pub struct Request<'a> {
    client: &'a Client,
    topic: &'a str,
    payload: &'a [u8],
    timeout_ms: u32,
    response_prefix: &'a str,
}

impl<'a> Request<'a> {
    /// How long to wait for the answer: 10 s by default, and at most 49 days.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout_ms: millis(timeout).try_into().unwrap_or(u32::MAX), ..self }
    }

    /// Has the answer come to a random topic below this one, and not below `replies`. This client
    /// must be allowed to subscribe there, and the one that answers to publish there.
    pub fn response_prefix(self, response_prefix: &'a str) -> Self {
        Self { response_prefix, ..self }
    }

    pub(super) fn new(client: &'a Client, topic: &'a str, payload: &'a [u8]) -> Self {
        Self { client, topic, payload, timeout_ms: 10_000, response_prefix: "replies" }
    }

    async fn send(self, deadline: Instant) -> Result<Message, Error> {
        let id = format!("{:016x}", getrandom::u64().map_err(Error::lost)?);
        let response_topic = format!("{}/{id}", self.response_prefix);
        motemq_wire::topic::check_topic(&response_topic).map_err(crate::sans_io::Error::from)?;
        let _unsubscribe = Unsubscribe { client: self.client, filter: &response_topic };
        let mut answers = self.client.subscribe(&response_topic).await?;
        let queued = self.client.shared().when_room(|state| {
            let mut options = Vec::new();
            put_request(&mut options, millis_until(deadline), &response_topic, id.as_bytes());
            let publication = Publication::new(self.topic, self.payload).options(Options(&options));
            let number = state.push(|core| core.publish(&publication))?;
            Ok(state.expect_request(number.expect("QoS 1 has a number"), deadline))
        });
        if !queued.await?.await.map_err(|_| Error::Closed)??.matched {
            return Err(Error::Unanswered(RequestError::NoSubscriber));
        }
        answers.recv().await
    }
}

impl<'a> IntoFuture for Request<'a> {
    type Output = Result<Message, Error>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let deadline = Instant::now() + Duration::from_millis(self.timeout_ms.into());
        Box::pin(async move {
            let timed_out = Err(Error::Unanswered(RequestError::TimedOut));
            timeout_at(deadline, self.send(deadline)).await.unwrap_or(timed_out)
        })
    }
}

/// Takes the response topic out of a session, which keeps the subscriptions that are only dropped.
struct Unsubscribe<'a> {
    client: &'a Client,
    filter: &'a str,
}

impl Drop for Unsubscribe<'_> {
    fn drop(&mut self) {
        self.client.shared().lock().with_inbox(|inbox| {
            if inbox.is_session() {
                inbox.unsubscribe(self.filter, None);
                inbox.outgoing.push_back(Outgoing::Unsubscribe((self.filter.into(), None)));
            }
        });
    }
}
