//! What the engine stores. `docs/storage.md` gives the format.
//!
//! Each record states a fact outright, so applying one twice does no harm. That lets a snapshot be
//! unacked piece by piece while traffic flows: replaying the journal from where it began corrects
//! whatever changed meanwhile. Any prefix of the journal is a state that loses nothing.
//!
//! A variant's position is its type byte. Variants are only appended, and bytes after a record's
//! last field are ignored, which leaves room for more.

mod buffer;
mod chunk;
mod read;
mod target;

use serde::{Deserialize, Serialize};

use crate::engine::model::{Content, Due, Message, Now, Owner, Qos, QueuePolicy, Subscription};
pub use buffer::Records;
pub use chunk::Chunk;
pub use read::{LiveSet, Read, ReadResult};
pub use target::{Target, Targets};

/// A queue is named by the sequence number at which it was made, so no name is ever reused.
pub type QueueId = u64;

/// One fact, in the journal or in a snapshot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record<'a> {
    /// A message with its body. These are in sequence order, and only in the journal.
    Message(#[serde(borrow)] Stored<'a>),
    /// The file was on disk up to `offset` when this was written. It tells damage from a torn tail.
    Synced {
        offset: u64,
    },
    /// The last record of a snapshot, or of a segment that compaction rewrote.
    End,
    Clock(Now),
    /// A topic's last value, or its removal if the payload is empty.
    Retain {
        id: u64,
        content: Content<'a>,
    },
    /// The message with sequence number `id` waits until `due`.
    Scheduled {
        id: u64,
        due: Due,
        size: u32,
        owner: Owner,
    },
    Unscheduled {
        id: u64,
    },
    Group {
        queue: QueueId,
        name: &'a str,
        filter: &'a str,
    },
    /// `expiry` is the lifetime offline that the client asked for.
    Session {
        queue: QueueId,
        name: &'a str,
        expiry: Option<u64>,
    },
    Deleted {
        queue: QueueId,
    },
    /// A session's filter. If `replaying`, it has not been sent all its retained values yet.
    Subscribed {
        queue: QueueId,
        filter: &'a str,
        qos: Qos,
        replaying: bool,
    },
    Unsubscribed {
        queue: QueueId,
        filter: &'a str,
    },
    Progress(Progress),
    /// A message waits for a retry at `due`, or without one is a dead letter.
    Retry {
        queue: QueueId,
        unacked: Unacked,
        due: Option<u64>,
    },
    RetryRemoved {
        queue: QueueId,
        seq: u64,
    },
    /// The will is published if `name` has not connected within `restart_delay` of a restart.
    Will {
        name: &'a str,
        restart_delay: u64,
        content: Content<'a>,
    },
    WillGone {
        name: &'a str,
    },
    /// A publisher's recent numbers, with the ids that they were given.
    Publisher {
        epoch: u64,
        floor: u64,
        forget_at: u64,
        seen: Vec<Seen>,
    },
    /// Bytes of finished messages that compaction has yet to look for.
    Garbage {
        bytes: u64,
    },
    /// Messages to `topic` with this key, and an id below `before`, are not to be delivered.
    Withdrawn {
        topic: &'a str,
        key: &'a [u8],
        before: u64,
    },
    /// A group that ends with its last session. A later `Group` record makes it permanent.
    EphemeralGroup {
        queue: QueueId,
        name: &'a str,
        filter: &'a str,
    },
    /// As `Subscribed`, for a subscription that has options besides its QoS.
    SubscribedWith {
        queue: QueueId,
        filter: &'a str,
        subscription: Subscription,
        replaying: bool,
    },
    /// A session's subscription to a group, or the end of it.
    Shared {
        queue: QueueId,
        group: QueueId,
        subscription: Option<Subscription>,
    },
    /// The delivery that a session sent with `packet_id`, or that the packet id is free.
    Sent {
        queue: QueueId,
        packet_id: u16,
        sent: Option<Sent>,
    },
    /// Whether a session's QoS 2 publish with `packet_id` still awaits its PUBREL.
    Received {
        queue: QueueId,
        packet_id: u16,
        pending: bool,
    },
    /// The packet ids of all such publishes of a session.
    AllReceived {
        queue: QueueId,
        packet_ids: Vec<u16>,
    },
    /// An account has used a group. The first such account made the group.
    Joined {
        queue: QueueId,
        owner: Owner,
    },
    Policy {
        queue: QueueId,
        policy: QueuePolicy,
    },
    /// The messages from `first` on, up to the next such record, are of this run.
    Run {
        first: u64,
        run: Run,
    },
    /// A file in the folder had `len` bytes. The store writes these, so that it notices a lost file.
    File {
        name: &'a str,
        len: u64,
    },
    /// Details the backlog of the `Progress` before it. Another queue pays for `shared` bytes.
    Backlog {
        queue: QueueId,
        shared: u64,
        chunks: Vec<Chunk>,
    },
    /// A client has come back to this session at least this many `times`.
    Resumed {
        queue: QueueId,
        times: u8,
    },
}

/// Identifies the time from one start of the broker to the next. Uplinks name their streams after
/// the run, because a restored or copied data folder gives out the same sequence numbers again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    /// Subscribers see this one.
    pub public: u64,
    /// Anyone who knew this one could make an upstream drop new messages as duplicates.
    pub secret: u64,
}

/// A message as the journal holds it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored<'a> {
    pub seq: u64,
    pub origin: Origin,
    pub targets: Targets,
    pub receipt: Option<Receipt>,
    #[serde(borrow)]
    pub content: Content<'a>,
}

/// How a message came to be stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    Published,
    /// It waits, and has no targets yet.
    Scheduled(Due),
    /// The schedule `id` came due. One record both ends that and routes the message.
    Fired {
        id: u64,
    },
    /// A copy of the retained value `id`, for a new subscription.
    Retained {
        id: u64,
    },
    /// Message `id` of another node of the cluster.
    Fed {
        id: u64,
    },
    /// How `Fired` and `Retained` are stored since format 2, with the steady time of the routing.
    /// The message's age in its queues counts from that.
    Copied {
        id: u64,
        is_retained: bool,
        routed_at: u64,
    },
}

/// A publisher's number for a message, as in `motemq_wire::Receipt`.
///
/// With an epoch of 0, which no publisher has, it holds a session's QoS 2 packet id instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    #[serde(with = "postcard::fixint::le")]
    pub epoch: u64,
    pub number: u64,
    pub behind: u16,
}

impl Receipt {
    #[cfg(feature = "mqtt")]
    pub fn for_packet_id(session: QueueId, packet_id: u16) -> Self {
        Self { epoch: 0, number: session, behind: packet_id }
    }

    pub fn packet_id(self) -> Option<(QueueId, u16)> {
        (self.epoch == 0).then_some((self.number, self.behind))
    }
}

/// A delivery whose packet id is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sent {
    pub seq: u64,
    pub qos: Qos,
}

/// The answer that a publish was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seen {
    pub number: u64,
    pub id: u64,
    pub matched: bool,
}

/// How far a queue has come. One of these stands for any number of acks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub queue: QueueId,
    /// Messages up to this sequence number are counted here; later ones add to the backlog.
    pub through: u64,
    /// The backlog is every message for this queue from `first` to `last`.
    pub first: Option<u64>,
    pub last: u64,
    pub messages: u64,
    pub bytes: u64,
    /// When the oldest message may have expired.
    pub expiry_check: Option<u64>,
    /// When a session's client left.
    pub offline_since: Option<u64>,
    /// The deliveries that members had not acked.
    pub in_flight: Vec<Unacked>,
}

/// A message that has left the backlog and is not finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unacked {
    pub seq: u64,
    pub size: u32,
    pub failures: u32,
}

impl Unacked {
    pub fn of(message: &Message, failures: u32) -> Self {
        Self { seq: message.seq, size: message.size(), failures }
    }
}

impl<'a> Record<'a> {
    pub fn subscribed(
        queue: QueueId,
        filter: &'a str,
        subscription: Subscription,
        replaying: bool,
    ) -> Self {
        if subscription.is_plain() {
            return Self::Subscribed { queue, filter, qos: subscription.qos, replaying };
        }
        Self::SubscribedWith { queue, filter, subscription, replaying }
    }

    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok().filter(Self::is_plausible)
    }

    /// The highest sequence number that names a body or a new queue in this record, or else 0.
    pub fn highest_seq(&self) -> u64 {
        match self {
            Self::Message(stored) => stored.seq,
            Self::Scheduled { id, .. } => *id,
            Self::Group { queue, .. }
            | Self::EphemeralGroup { queue, .. }
            | Self::Session { queue, .. } => *queue,
            Self::Retry { unacked, .. } => unacked.seq,
            Self::Progress(Progress { through, first, last, in_flight, .. }) => {
                let bounds = [*through, first.unwrap_or(0), *last];
                in_flight.iter().map(|unacked| unacked.seq).chain(bounds).fold(0, u64::max)
            }
            _ => 0,
        }
    }

    /// Whether the numbers that the engine counts on from are far from overflowing. A record that
    /// has a good checksum and fails this was forged, and is damage like any other.
    fn is_plausible(&self) -> bool {
        let count = match self {
            Self::Clock(now) => now.steady,
            Self::Garbage { bytes } => *bytes,
            Self::Progress(progress) => progress.messages.max(progress.bytes),
            Self::Backlog { shared, chunks, .. } => {
                let counts = chunks.iter().flat_map(|chunk| [chunk.messages, chunk.bytes]);
                counts.fold(*shared, u64::saturating_add)
            }
            _ => 0,
        };
        count.max(self.highest_seq()) < 1 << 62
    }
}
