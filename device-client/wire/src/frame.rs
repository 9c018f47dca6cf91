//! The frames that a client and the broker exchange.
//!
//! A variant's position is its type byte, and a field's position is its order on the wire, so
//! variants are only ever appended and fields never change. Anything new travels in `options`.
//! A new variant needs a case in `quick.rs` too.

use serde::{Deserialize, Serialize};

use crate::Code;
use crate::codec::Frame;
use crate::fields::Writer;
use crate::options::Options;
use crate::quick;

/// A frame from a client.
///
/// A frame with a `number` is a request, and gets one answer that repeats the number. Numbers
/// start at 1 and rise through the client's [epoch](Hello::epoch), across reconnects. Answers can
/// overtake each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum ClientFrame<'a> {
    /// Means nothing. Setting any frame's type byte to 0 cancels it in place.
    Padding,
    /// The first frame. More may follow at once, without waiting for the welcome.
    Hello(#[serde(borrow)] Hello<'a>),
    /// Disconnects cleanly: the will is dropped, and unacked messages do not count as failed
    /// attempts.
    Goodbye,
    /// Asks for a [`BrokerFrame::Pong`].
    Ping,
    /// Publishes a message.
    Publish(Publish<'a>),
    /// Publishes at QoS 0 to an aliased topic, in the fewest bytes.
    Brief {
        alias: u8,
        #[serde(skip)]
        payload: &'a [u8],
    },
    /// Binds `alias` to `topic` for this connection. An alias is never bound to a second topic.
    /// Unless the [`schema`](crate::schema) is empty, every message to the alias has that schema.
    Alias {
        alias: u8,
        topic: &'a str,
        #[serde(skip)]
        schema: &'a [u8],
    },
    /// Joins `group`; without one, adds `filter` to the client's own queue, which is its session
    /// or else its watch. Deliveries have at most this `qos`. Repeating it changes only the `qos`.
    /// With the option [`SCHEMA`](crate::options::SCHEMA), JSON is delivered in that layout.
    Subscribe {
        number: u64,
        qos: Qos,
        filter: &'a str,
        group: Option<&'a str>,
        options: Options<'a>,
    },
    /// Unsubscribes, if subscribed. A group continues to exist, and to collect messages.
    Unsubscribe { number: u64, filter: &'a str, group: Option<&'a str> },
    /// Finishes the delivery with this `tag`. An unknown tag is ignored.
    Ack { tag: u64 },
    /// Fails the delivery with this `tag`, so that it is retried later.
    Nack { tag: u64 },
    /// Cancels the scheduled message with this `id`.
    Cancel { number: u64, id: u64 },
    /// Deletes a group with its backlog.
    DeleteGroup { number: u64, filter: &'a str, group: &'a str },
    /// Asks for a snapshot, and is answered when that is on disk.
    Save { number: u64 },
    /// Replaces [`Hello::window`].
    Window { window: u16 },
    /// Over UDP only: the client will be silent for `seconds`, once it has the
    /// [`BrokerFrame::Asleep`] that repeats this `round`. Any later ordered frame cancels the
    /// sleep.
    Sleep { round: u8, seconds: u32 },
    /// Asks for up to `len` bytes of `topic`'s retained value, from `offset` on. The answer is a
    /// [`BrokerFrame::Piece`]. It needs [`capability::PIECES`].
    #[cfg(feature = "pieces")]
    Read { number: u64, topic: &'a str, offset: u32, len: u16 },
}

/// A frame from the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum BrokerFrame<'a> {
    /// Means nothing.
    Padding,
    /// Accepts the hello.
    Welcome(Welcome),
    /// The last frame. `reason` is for people, and is cut to fit [`Hello::max_frame`].
    Close { code: Code, reason: &'a str },
    /// Answers a ping.
    Pong,
    /// Accepts a QoS 1 publish as message `id`. `matched` is false if it reached no queue.
    Confirm { number: u64, id: u64, matched: bool },
    /// Accepts any other request.
    Done { number: u64 },
    /// Refuses a request. With [`Code::GROUP_DELETED`] it ends a subscribe that was accepted.
    Refuse { number: u64, code: Code, reason: &'a str },
    /// Delivers a message.
    Deliver(#[serde(borrow)] Deliver<'a>),
    /// Answers the sleep of this `round`, when nothing else is left to send. `time_ms` is as in
    /// [`Welcome::time_ms`].
    Asleep { round: u8, time_ms: u64 },
    /// Answers a read.
    #[cfg(feature = "pieces")]
    Piece(#[serde(borrow)] Piece<'a>),
}

/// Part of a retained value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Piece<'a> {
    /// The number of the read.
    pub number: u64,
    /// Where in the value it starts.
    pub offset: u32,
    /// The length of the whole value.
    pub total: u32,
    /// The SHA-256 of the whole value.
    #[serde(serialize_with = "crate::codec::serialize_bytes")]
    pub hash: &'a [u8],
    /// The rest of the frame.
    #[serde(skip)]
    pub payload: &'a [u8],
}

impl Piece<'_> {
    /// The most that its frame takes beyond the payload, in bytes.
    pub const OVERHEAD: usize = 57;
}

/// A client's identity and limits, sent as its first frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello<'a> {
    /// The [`capability`] bits that the client wants.
    pub capabilities: u32,
    /// A random number, new whenever request numbers start again at 1. The broker uses it to detect
    /// a resent publish, and to end this client's earlier connection. 0 turns both off.
    #[serde(with = "postcard::fixint::le")]
    pub epoch: u64,
    /// The largest frame that the client can take, length prefix included. At least 64.
    pub max_frame: u32,
    /// How many QoS 1 deliveries may await an ack. 0 pauses all deliveries, QoS 0 included.
    pub window: u16,
    /// The client sends something at least this often, and is dropped after one and a half times
    /// as long. 0 turns that off on a stream, and lets the broker choose over UDP.
    pub keep_alive_s: u16,
    /// The client's name, or empty for none. A later client with the same name takes over.
    pub name: &'a str,
    /// Whether the broker keeps the client's own queue, under its name, while it is away.
    pub session: bool,
    /// The message that the broker publishes if the connection ends without a goodbye.
    pub will: Option<Will<'a>>,
    /// [`SESSION_EXPIRY`](crate::options::SESSION_EXPIRY),
    /// [`WILL_DELAY`](crate::options::WILL_DELAY), and the account.
    pub options: Options<'a>,
}

/// A message that the broker publishes if the client's connection ends without a goodbye.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Will<'a> {
    /// Whether subscribers must ack it.
    pub qos: Qos,
    /// Whether it becomes the topic's last value.
    pub retain: bool,
    /// The topic to publish to.
    pub topic: &'a str,
    /// The payload.
    #[serde(serialize_with = "crate::codec::serialize_bytes")]
    pub payload: &'a [u8],
}

/// The broker's answer to a hello: the limits and settings of this connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Welcome {
    /// Those of the client's [`capability`] bits that the broker grants.
    pub capabilities: u32,
    /// The most that a publish's payload and options may add up to, in bytes.
    pub max_message: u32,
    /// The keep-alive in force.
    pub keep_alive_s: u16,
    /// Whether the session was already there.
    pub session_present: bool,
    /// Milliseconds since 1970 by the broker's clock, or 0 if that clock is not set.
    pub time_ms: u64,
}

/// A message from a client to the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Publish<'a> {
    /// Present for QoS 1.
    pub receipt: Option<Receipt>,
    /// Whether it becomes the topic's last value. An empty payload clears that value.
    pub retain: bool,
    /// The topic to publish to.
    #[serde(borrow)]
    pub topic: TopicRef<'a>,
    /// Its schedule and lifetime, and metadata for subscribers, such as headers.
    pub options: Options<'a>,
    /// The rest of the frame.
    #[serde(skip)]
    pub payload: &'a [u8],
}

/// Asks for a confirm, and lets the broker recognise the publish if it is sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    /// The request's number.
    pub number: u64,
    /// No publish numbered below `number - behind` will be sent again, so the broker may forget
    /// those. Less than [`PUBLISH_WINDOW`](crate::PUBLISH_WINDOW).
    pub behind: u16,
}

/// A topic, spelled out or aliased.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TopicRef<'a> {
    /// The topic itself.
    Name(&'a str),
    /// What a [`ClientFrame::Alias`] bound.
    Alias(u8),
}

/// A message from the broker to a subscriber.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Deliver<'a> {
    /// The delivery tag to ack or nack, valid on this connection only. 0 for QoS 0.
    pub tag: u64,
    /// The number of the subscribe that joined the group, or 0 for the client's own queue.
    pub subscription: u64,
    /// The message's id, as its publisher was told.
    pub id: u64,
    /// The delivery attempt: 1, plus the number of attempts that failed.
    pub attempt: u32,
    /// Whether this is a topic's last value, sent because the subscription is new.
    pub retained: bool,
    /// Where it was published.
    pub topic: &'a str,
    /// Its metadata, such as headers.
    pub options: Options<'a>,
    /// The rest of the frame.
    #[serde(skip)]
    pub payload: &'a [u8],
}

/// The quality of service: a message's delivery guarantee.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Qos {
    /// QoS 0: no confirm and no ack.
    AtMostOnce,
    /// QoS 1: confirmed to the publisher, and delivered until acked.
    AtLeastOnce,
}

/// The bits of [`Hello::capabilities`] and [`Welcome::capabilities`].
pub mod capability {
    /// Deliveries carry [`RECEIVED_AT`](crate::options::RECEIVED_AT).
    pub const RECEIVE_TIME: u32 = 1;
    /// The broker answers `ClientFrame::Read`.
    pub const PIECES: u32 = 2;
    /// The client is another broker's uplink, and messages in both directions carry a
    /// [`STAMP`](crate::options::STAMP).
    pub const LINK: u32 = 16;
}

impl<'a> Frame<'a> for ClientFrame<'a> {
    const TYPES: u8 = if cfg!(feature = "pieces") { 17 } else { 16 };

    #[inline(always)]
    fn write_quickly(&self, out: &mut Writer<'_>) -> Option<()> {
        quick::write_client_frame(self, out);
        Some(())
    }

    #[inline]
    fn payload(&self) -> &'a [u8] {
        match self {
            Self::Publish(Publish { payload, .. })
            | Self::Brief { payload, .. }
            | Self::Alias { schema: payload, .. } => payload,
            _ => &[],
        }
    }

    #[inline]
    fn set_payload(&mut self, rest: &'a [u8]) {
        if let Self::Publish(Publish { payload, .. })
        | Self::Brief { payload, .. }
        | Self::Alias { schema: payload, .. } = self
        {
            *payload = rest;
        }
    }
}

impl<'a> Frame<'a> for BrokerFrame<'a> {
    const TYPES: u8 = if cfg!(feature = "pieces") { 10 } else { 9 };

    #[inline(always)]
    fn read(body: &'a [u8]) -> Option<Self> {
        quick::read_broker_frame(body)
    }

    #[inline(always)]
    fn write_quickly(&self, out: &mut Writer<'_>) -> Option<()> {
        quick::write_broker_frame(self, out)
    }

    #[inline]
    fn payload(&self) -> &'a [u8] {
        match self {
            Self::Deliver(deliver) => deliver.payload,
            #[cfg(feature = "pieces")]
            Self::Piece(piece) => piece.payload,
            _ => &[],
        }
    }

    #[inline]
    fn set_payload(&mut self, rest: &'a [u8]) {
        match self {
            Self::Deliver(deliver) => deliver.payload = rest,
            #[cfg(feature = "pieces")]
            Self::Piece(piece) => piece.payload = rest,
            _ => {}
        }
    }
}
