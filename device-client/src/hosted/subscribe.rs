//! Subscribing, and taking messages.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::Stream;
use futures_util::future::BoxFuture;
use motemq_wire::Qos;

use super::inbox::{Delivery, Key};
use super::{Client, Error, Message};

/// A subscription about to be made. Awaiting it waits for the broker to accept.
#[derive(Debug)]
#[must_use = "nothing is subscribed until this is awaited"]
pub struct Subscribe<'a> {
    client: &'a Client,
    filter: &'a str,
    group: Option<&'a str>,
    qos: Qos,
    manual_ack: bool,
}

impl<'a> Subscribe<'a> {
    /// Joins a group. Its members share the messages, and it stores them while no member is
    /// connected.
    pub fn group(self, name: &'a str) -> Self {
        Self { group: Some(name), ..self }
    }

    /// Sets the highest QoS to deliver at. It is 1 by default.
    pub fn qos(self, qos: Qos) -> Self {
        Self { qos, ..self }
    }

    /// Leaves it to the application to [ack](Message::ack) or [nack](Message::nack). A message that
    /// gets neither occupies a slot in the window until the broker's ack timeout.
    pub fn manual_ack(self) -> Self {
        Self { manual_ack: true, ..self }
    }

    pub(super) fn new(client: &'a Client, filter: &'a str) -> Self {
        Self { client, filter, group: None, qos: Qos::AtLeastOnce, manual_ack: false }
    }

    async fn send(self) -> Result<Subscription, Error> {
        let Self { client, filter, group, qos, manual_ack } = self;
        let key = (filter.to_owned(), group.map(str::to_owned));
        let queued = client.shared().when_room(|state| {
            state.check_open()?;
            if state.inbox.is_live(&key) {
                return Err(Error::AlreadySubscribed);
            }
            let (number, answer) = match state.inbox.detached(&key, qos) {
                Some(number) => (number, None),
                None => {
                    let number = state.push(|core| core.subscribe(filter, group, qos))?;
                    (number, Some(state.expect_answer(number)))
                }
            };
            state.with_inbox(|inbox| inbox.attach(number, key.clone(), qos));
            Ok((number, answer))
        });
        let (number, answer) = queued.await?;
        // Created before the wait, so that dropping this future unsubscribes.
        let subscription =
            Subscription { client: client.clone(), number, key, manual_ack, finished: false };
        if let Some(answer) = answer {
            answer.await.map_err(|_| Error::Closed)??;
        }
        Ok(subscription)
    }
}

impl<'a> IntoFuture for Subscribe<'a> {
    type Output = Result<Subscription, Error>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.send())
    }
}

/// The messages of one filter. It lasts through reconnects.
///
/// [`handle`](Self::handle) acks each message after the work is done. [`recv`](Self::recv) and the
/// [`Stream`] ack it before, unless acks are [manual](Subscribe::manual_ack).
///
/// Dropping it unsubscribes, except that a session keeps its subscriptions.
#[derive(Debug)]
#[must_use = "dropping a subscription ends it"]
pub struct Subscription {
    client: Client,
    number: u64,
    key: Key,
    manual_ack: bool,
    /// Whether the stream has yielded its last item.
    finished: bool,
}

impl Subscription {
    /// Waits for the next message, and acks it before returning it, unless acks are manual.
    ///
    /// **A worker that is killed after `recv` returns loses that job**: the broker takes the ack to
    /// mean that the work is done, and does not deliver the message again. To ack after the work,
    /// use [`handle`](Self::handle), or subscribe with [`manual_ack`](Subscribe::manual_ack):
    ///
    /// ```no_run
    /// # async fn resize(_: &[u8]) -> std::io::Result<()> { Ok(()) }
    /// # async fn work(client: motemq_client::Client) -> Result<(), motemq_client::Error> {
    /// let mut jobs = client.subscribe("jobs/resize").group("workers").manual_ack().await?;
    /// loop {
    ///     let job = jobs.recv().await?;
    ///     match resize(job.payload()).await {
    ///         Ok(()) => job.ack(),
    ///         Err(_) => job.nack(),
    ///     }
    /// }
    /// # }
    /// ```
    ///
    /// An error means that no more messages will come: the client has closed, or the group was
    /// deleted. Dropping the future before it is ready loses nothing.
    pub async fn recv(&mut self) -> Result<Message, Error> {
        poll_fn(|cx| self.poll_message(cx)).await
    }

    /// Gives each message in turn to `handler`, and acks it after `handler` succeeds. An error or a
    /// panic is a nack. If the worker is killed first, a group or session delivers the message
    /// again. It returns `Ok` when the client is closed or the subscription is unsubscribed.
    pub async fn handle<E, Handling>(
        self,
        mut handler: impl FnMut(Message) -> Handling,
    ) -> Result<(), Error>
    where
        Handling: Future<Output = Result<(), E>>,
    {
        loop {
            let delivery = match poll_fn(|cx| self.poll_delivery(cx, false)).await {
                Err(Error::Closed) => return Ok(()),
                delivery => delivery?,
            };
            let mut attempt = Attempt { client: &self.client, delivery, handled: None };
            let message = Message::new(attempt.delivery.clone(), None);
            attempt.handled = Some(handler(message).await.is_ok());
        }
    }

    /// Unsubscribes, in a session too. A group continues to exist, and to collect messages.
    pub async fn unsubscribe(self) -> Result<(), Error> {
        self.client.unsubscribe(&self.key.0, self.key.1.as_deref()).await
    }

    fn poll_message(&self, cx: &mut Context<'_>) -> Poll<Result<Message, Error>> {
        let delivery = ready!(self.poll_delivery(cx, !self.manual_ack))?;
        Poll::Ready(Ok(Message::new(delivery, self.manual_ack.then(|| self.client.clone()))))
    }

    fn poll_delivery(&self, cx: &mut Context<'_>, ack: bool) -> Poll<Result<Arc<Delivery>, Error>> {
        self.client.shared().lock().with_inbox(|inbox| {
            let delivery = ready!(inbox.poll(self.number, cx.waker()))?;
            if ack {
                inbox.settle(&delivery, true);
            }
            Poll::Ready(Ok(delivery))
        })
    }
}

/// The stream acks as [`recv`](Subscription::recv) does, with the same risk. It ends after yielding
/// an error, or without one when the client is closed or the subscription is unsubscribed.
impl Stream for Subscription {
    type Item = Result<Message, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.finished {
            return Poll::Ready(None);
        }
        let item = ready!(self.poll_message(cx));
        self.finished = item.is_err();
        Poll::Ready(Some(item).filter(|item| !matches!(item, Err(Error::Closed))))
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.client.shared().lock().with_inbox(|inbox| inbox.detach(self.number));
    }
}

/// One run of a handler. If it is cancelled, the message is neither acked nor nacked.
struct Attempt<'a> {
    client: &'a Client,
    delivery: Arc<Delivery>,
    handled: Option<bool>,
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if let Some(handled) = self.handled.or(std::thread::panicking().then_some(false)) {
            self.client.shared().lock().with_inbox(|inbox| inbox.settle(&self.delivery, handled));
        }
    }
}
