//! A message that has arrived.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use motemq_wire::options::{CONTENT_TYPE, HEADER, Options, RECEIVED_AT, SCHEMA};
use motemq_wire::{Origin, Qos};

use super::Client;
#[cfg(feature = "json")]
use super::Error;
use super::inbox::Delivery;

/// A message from a [`Subscription`](super::Subscription).
pub struct Message {
    delivery: Arc<Delivery>,
    /// Present if the subscription has manual acks.
    client: Option<Client>,
}

impl Message {
    /// The topic that it was published to.
    pub fn topic(&self) -> &str {
        &self.delivery.topic
    }

    /// The payload.
    pub fn payload(&self) -> &[u8] {
        &self.delivery.payload
    }

    /// The payload as text, with U+FFFD for whatever is not UTF-8.
    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.payload())
    }

    /// The value in a typed message, if its publisher's type has the same members as `T`. For
    /// types that may differ, the feature `json` adds `decode_by_name`.
    #[cfg(feature = "typed")]
    pub fn decode<'a, T: serde::Deserialize<'a> + crate::typed::Schema>(
        &'a self,
    ) -> Result<T, crate::typed::DecodeError> {
        crate::typed::decode_parts(self.options(), self.payload())
    }

    /// The payload of a typed message as JSON, or `None` if it is untyped or does not fit its schema.
    #[cfg(feature = "json")]
    pub fn to_json(&self) -> Option<String> {
        super::json::payload_to_json(self.schema()?, self.payload())
    }

    /// Reads a typed or a JSON payload by the names of its fields, as serde_json does. So a field
    /// that `T` lacks is skipped, and one that the message lacks must be an `Option` or have a
    /// default. A float that is not finite reads as null.
    #[cfg(feature = "json")]
    pub fn decode_by_name<T: serde::de::DeserializeOwned>(&self) -> Result<T, Error> {
        let typed = self.to_json();
        serde_json::from_slice(typed.as_ref().map_or(self.payload(), String::as_bytes))
            .map_err(|error| Error::Decode { reason: error.to_string() })
    }

    /// Where its sender wants the answer, if it is a request. See [`Client::reply`].
    pub fn response_topic(&self) -> Option<&str> {
        self.options().response_topic()
    }

    /// How the payload is laid out, if it is typed.
    pub fn schema(&self) -> Option<&[u8]> {
        Some(self.options().get(SCHEMA)?.value)
    }

    /// The message's id, as in its publisher's confirm. A redelivery has the same id.
    pub fn id(&self) -> u64 {
        self.delivery.id
    }

    /// If it was first published to another broker, a random number that identifies that broker's
    /// run. Its [`id`](Self::id) is then that broker's, and is unique only together with this.
    pub fn origin(&self) -> Option<u64> {
        Origin::of(self.options()).map(|origin| origin.run)
    }

    /// The delivery attempt: 1, plus the number of attempts that failed.
    pub fn attempt(&self) -> u32 {
        self.delivery.attempt
    }

    /// The QoS of this delivery. At QoS 1 the broker waits for an ack.
    pub fn qos(&self) -> Qos {
        self.delivery.qos
    }

    /// Whether it is a topic's last value, sent because a subscription is new.
    pub fn is_retained(&self) -> bool {
        self.delivery.retained
    }

    /// The payload's media type, if the publisher gave one.
    pub fn content_type(&self) -> Option<&str> {
        self.options().get(CONTENT_TYPE)?.text().ok()
    }

    /// The names and values of its headers, in the publisher's order.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        let headers = self.options().iter().flatten().filter(|entry| entry.tag == HEADER);
        headers.filter_map(|entry| entry.header().ok())
    }

    /// When the broker received it, if [`receive_time`](super::Builder::receive_time) is on.
    pub fn received_at(&self) -> Option<SystemTime> {
        let millis = self.options().get(RECEIVED_AT)?.number().ok()?;
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis))
    }

    /// When the reading was taken, if its publisher said so.
    pub fn taken_at(&self) -> Option<SystemTime> {
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(self.options().taken_at()?))
    }

    /// Tells the broker that the message is dealt with. It does nothing without
    /// [`manual_ack`](super::Subscribe::manual_ack), or once the connection that brought the
    /// message is gone: a group or session then delivers it again.
    pub fn ack(self) {
        self.settle(true);
    }

    /// Has the broker retry the message later. Like [`ack`](Self::ack), it needs manual acks and
    /// the same connection.
    pub fn nack(self) {
        self.settle(false);
    }

    pub(super) fn new(delivery: Arc<Delivery>, client: Option<Client>) -> Self {
        Self { delivery, client }
    }

    fn settle(&self, handled: bool) {
        if let Some(client) = &self.client {
            client.shared().lock().with_inbox(|inbox| inbox.settle(&self.delivery, handled));
        }
    }

    /// For a broker's uplink: all options, as they are encoded.
    #[doc(hidden)]
    pub fn options(&self) -> Options<'_> {
        Options(&self.delivery.options)
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("topic", &self.topic())
            .field("payload", &self.text())
            .field("id", &self.id())
            .field("attempt", &self.attempt())
            .finish_non_exhaustive()
    }
}
