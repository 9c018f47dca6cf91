//! The application's handle.

use std::fmt;
use std::sync::Arc;

use motemq_wire::options::{CORRELATION, PutOption};
use tokio::sync::watch;

use super::state::{Shared, State};
use super::{Builder, Error, Message, Publish, Request, Status, Subscribe};
use crate::sans_io::{self, Core};

/// A connection to a broker. After a failure it reconnects, resubscribes, and resends what was
/// unconfirmed. Clones share it, and it closes when they and their subscriptions are dropped.
///
/// ```no_run
/// # async fn hello() -> Result<(), motemq_client::Error> {
/// let client = motemq_client::Client::connect("tcp://localhost").await?;
/// let mut greetings = client.subscribe("greetings/#").group("readers").manual_ack().await?;
/// client.publish("greetings/en", "hello").await?;
/// let greeting = greetings.recv().await?;
/// println!("{}", greeting.text());
/// greeting.ack(); // After the work, so that the group keeps the message if this crashes.
/// client.close().await
/// # }
/// ```
///
/// Calls wait through an outage. Dropping one midway is safe: its request is either not queued,
/// or queued whole and then sent.
#[derive(Clone)]
pub struct Client(Arc<Owner>);

struct Owner(Arc<Shared>);

impl Client {
    /// Connects with the default settings, or fails within 10 s. See [`Url`](super::Url).
    pub async fn connect(url: &str) -> Result<Self, Error> {
        Self::builder().connect(url).await
    }

    /// Starts from the default settings.
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// Publishes a message when awaited, and returns its confirm.
    pub fn publish<'a>(
        &'a self,
        topic: &'a str,
        payload: &'a (impl AsRef<[u8]> + ?Sized),
    ) -> Publish<'a> {
        Publish::new(self, topic, payload.as_ref().into())
    }

    /// As [`publish`](Self::publish), for a value that browsers and MQTT subscribers get as JSON.
    #[cfg(feature = "typed")]
    pub fn publish_typed<'a, T: serde::Serialize + crate::typed::Schema + ?Sized>(
        &'a self,
        topic: &'a str,
        value: &T,
    ) -> Result<Publish<'a>, Error> {
        use motemq_wire::options::SCHEMA;

        let (mut schema, mut options) = (Vec::new(), Vec::new());
        crate::typed::describe(T::SCHEMA, &mut |byte| schema.push(byte));
        if schema.len() > motemq_wire::schema::MAX_LEN {
            return Err(sans_io::Error::SchemaTooLong.into());
        }
        options.put_option(SCHEMA, &schema);
        let payload =
            postcard::to_extend(value, Vec::new()).map_err(|_| sans_io::Error::Unserializable)?;
        Ok(Publish::new(self, topic, payload.into()).options(&options))
    }

    /// Publishes a request when awaited, and returns the answer.
    pub fn request<'a>(
        &'a self,
        topic: &'a str,
        payload: &'a (impl AsRef<[u8]> + ?Sized),
    ) -> Request<'a> {
        Request::new(self, topic, payload.as_ref())
    }

    /// As [`publish`](Self::publish), for the answer to `request`. It fails if that message has no
    /// [response topic](Message::response_topic).
    pub fn reply<'a>(
        &'a self,
        request: &'a Message,
        payload: &'a (impl AsRef<[u8]> + ?Sized),
    ) -> Result<Publish<'a>, Error> {
        let topic = request.response_topic().ok_or(sans_io::Error::NoResponseTopic)?;
        let mut options = Vec::new();
        if let Some(correlation) = request.options().get(CORRELATION) {
            options.put_option(CORRELATION, correlation.value);
        }
        Ok(self.publish(topic, payload).options(&options))
    }

    /// Subscribes when awaited.
    pub fn subscribe<'a>(&'a self, filter: &'a str) -> Subscribe<'a> {
        Subscribe::new(self, filter)
    }

    /// Unsubscribes, also from a filter that an earlier run left in the session. A group continues
    /// to exist, and to collect messages.
    pub async fn unsubscribe(&self, filter: &str, group: Option<&str>) -> Result<(), Error> {
        let answer = self.shared().when_room(|state| {
            let number = state.push(|core| core.unsubscribe(filter, group))?;
            state.inbox.unsubscribe(filter, group);
            Ok(state.expect_answer(number))
        });
        answer.await?.await.map_err(|_| Error::Closed)?.map(drop)
    }

    /// Cancels the scheduled message whose confirm had this `id`.
    pub async fn cancel(&self, id: u64) -> Result<(), Error> {
        self.ask(|core| core.cancel(id)).await
    }

    /// Deletes a group with its backlog.
    pub async fn delete_group(&self, filter: &str, group: &str) -> Result<(), Error> {
        self.ask(|core| core.delete_group(filter, group)).await
    }

    /// Has the broker write a snapshot.
    pub async fn save(&self) -> Result<(), Error> {
        self.ask(Core::save).await
    }

    /// Waits until every QoS 1 publish is answered, and QoS 0 publishes and acks have gone out.
    pub async fn flush(&self) -> Result<(), Error> {
        let flushed = |state: &mut State| match state.ended() {
            None => state.is_flushed().then_some(Ok(())),
            Some(error) => Some(Err(error.clone())),
        };
        self.shared().until(flushed).await
    }

    /// Flushes for up to 10 s, and says goodbye: the will is dropped, and unacked messages are
    /// requeued without counting as a failed attempt. It closes every clone.
    pub async fn close(&self) -> Result<(), Error> {
        self.shared().close();
        match self.shared().until(|state| state.ended().cloned()).await {
            Error::Closed => Ok(()),
            error => Err(error),
        }
    }

    /// The state of the connection, now and as it changes.
    pub fn status(&self) -> watch::Receiver<Status> {
        self.shared().lock().status.subscribe()
    }

    /// How many QoS 0 messages were dropped because the application did not take them.
    pub fn dropped(&self) -> u64 {
        self.shared().lock().inbox.dropped()
    }

    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self(Arc::new(Owner(shared)))
    }

    pub(super) fn shared(&self) -> &Shared {
        &self.0.0
    }

    async fn ask(
        &self,
        request: impl Fn(&mut Core<Vec<u8>>) -> Result<u64, sans_io::Error>,
    ) -> Result<(), Error> {
        let answer = self.shared().when_room(|state| {
            let number = state.push(&request)?;
            Ok(state.expect_answer(number))
        });
        answer.await?.await.map_err(|_| Error::Closed)?.map(drop)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("status", &*self.status().borrow()).finish_non_exhaustive()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.close();
    }
}
