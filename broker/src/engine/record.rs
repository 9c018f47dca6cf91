//! What the engine stores. `docs/storage.md` gives the format.
//!
//! Each record states a fact outright, so applying one twice does no harm. That lets a snapshot be
//! taken piece by piece while traffic flows: replaying the journal from where it began puts right
//! whatever changed meanwhile. Any prefix of the journal is a state that loses nothing.
//!
//! A variant's position is its type byte. Variants are only appended, and bytes after a record's
//! last field are ignored, which leaves room for more.

use postcard::ser_flavors::Flavor;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::model::{Content, Due, Message, Now, Owner, Qos, QueuePolicy, Subscription};

/// A queue is named by the sequence number at which it was made, so no name is ever reused.
pub type QueueId = u64;

/// One fact, in the journal or in a snapshot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record<'a> {
    /// A body. These stand in sequence order, and only in the journal.
    Message(#[serde(borrow)] Stored<'a>),
    /// The file was on disk up to `offset` when this was written. It tells damage from a torn tail.
    Synced {
        offset: u64,
    },
    /// The last record of a snapshot.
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
    /// A session's filter. It is still owed retained values if `recalling`.
    Subscribed {
        queue: QueueId,
        filter: &'a str,
        qos: Qos,
        recalling: bool,
    },
    Unsubscribed {
        queue: QueueId,
        filter: &'a str,
    },
    Progress(Progress),
    /// A message waits for a retry at `due`, or without one is a dead letter.
    Held {
        queue: QueueId,
        taken: Taken,
        due: Option<u64>,
    },
    Released {
        queue: QueueId,
        seq: u64,
    },
    /// Published if `name` is not back `patience` after a restart.
    Will {
        name: &'a str,
        patience: u64,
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
    /// A group that ends with its last session. A later `Group` makes it a lasting one.
    FleetingGroup {
        queue: QueueId,
        name: &'a str,
        filter: &'a str,
    },
    /// As `Subscribed`, for a subscription that is more than a QoS.
    SubscribedWith {
        queue: QueueId,
        filter: &'a str,
        subscription: Subscription,
        recalling: bool,
    },
    /// A session's subscription to a group, or the end of it.
    Shared {
        queue: QueueId,
        group: QueueId,
        subscription: Option<Subscription>,
    },
    /// What a session's delivery under `ticket` is, or that the ticket is free.
    Sent {
        queue: QueueId,
        ticket: u16,
        sent: Option<Sent>,
    },
    /// Whether a session holds the ticket of an exactly-once publish.
    Received {
        queue: QueueId,
        ticket: u16,
        held: bool,
    },
    /// Every such ticket that it holds.
    AllReceived {
        queue: QueueId,
        tickets: Vec<u16>,
    },
    /// An account has used a group. The first made it.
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
}

/// The time from one start to the next. Links name their streams for it, and not for the data
/// folder, since a folder that is restored or copied gives out the same sequence numbers again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    /// Subscribers see this one.
    pub public: u64,
    /// Whoever knew this one could have an upstream take new messages for repeats.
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
    Recalled {
        id: u64,
    },
    /// Message `id` of another node of the cluster.
    Fed {
        id: u64,
    },
}

/// The groups and sessions that a message reached.
pub type Targets = SmallVec<[Target; 1]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    pub queue: QueueId,
    pub qos: Qos,
}

/// A publisher's number for a message, as in `motemq_wire::Receipt`.
///
/// With an epoch of 0, which no publisher has, it is a session's ticket instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    #[serde(with = "postcard::fixint::le")]
    pub epoch: u64,
    pub number: u64,
    pub behind: u16,
}

impl Receipt {
    pub fn for_ticket(session: QueueId, ticket: u16) -> Self {
        Self { epoch: 0, number: session, behind: ticket }
    }

    pub fn ticket(self) -> Option<(QueueId, u16)> {
        (self.epoch == 0).then_some((self.number, self.behind))
    }
}

/// A delivery whose ticket is stored.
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
    pub vacant_since: Option<u64>,
    /// What members had, unacked.
    pub out: Vec<Taken>,
}

/// A message that has left the backlog and is not finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Taken {
    pub seq: u64,
    pub size: u32,
    pub failures: u32,
}

impl Taken {
    pub fn of(message: &Message, failures: u32) -> Self {
        Self { seq: message.seq, size: message.size(), failures }
    }
}

impl<'a> Record<'a> {
    pub fn subscribed(
        queue: QueueId,
        filter: &'a str,
        subscription: Subscription,
        recalling: bool,
    ) -> Self {
        if subscription.is_plain() {
            return Self::Subscribed { queue, filter, qos: subscription.qos, recalling };
        }
        Self::SubscribedWith { queue, filter, subscription, recalling }
    }

    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok().filter(Self::is_plausible)
    }

    /// The highest sequence number by which it finds a body or makes a queue, or else 0.
    pub fn highest_seq(&self) -> u64 {
        match self {
            Self::Message(stored) => stored.seq,
            Self::Scheduled { id, .. } => *id,
            Self::Group { queue, .. }
            | Self::FleetingGroup { queue, .. }
            | Self::Session { queue, .. } => *queue,
            Self::Held { taken, .. } => taken.seq,
            Self::Progress(Progress { through, first, last, out, .. }) => {
                let bounds = [*through, first.unwrap_or(0), *last];
                out.iter().map(|taken| taken.seq).chain(bounds).fold(0, u64::max)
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
            _ => 0,
        };
        count.max(self.highest_seq()) < 1 << 62
    }

    /// Appends the record to `out`.
    pub fn encode(&self, out: &mut Vec<u8>) {
        postcard::serialize_with_flavor(self, Append(out)).expect("a Vec takes any record");
    }
}

/// Encoded records on their way to or from the disk thread, each after its length.
#[derive(Clone, Debug, Default)]
pub struct Records(Vec<u8>);

impl Records {
    pub fn push(&mut self, record: &Record<'_>) {
        let start = self.0.len();
        self.0.extend_from_slice(&[0; 4]);
        record.encode(&mut self.0);
        let len = (self.0.len() - start - 4) as u32;
        self.0[start..start + 4].copy_from_slice(&len.to_le_bytes());
    }

    pub fn push_encoded(&mut self, record: &[u8]) {
        self.0.extend_from_slice(&(record.len() as u32).to_le_bytes());
        self.0.extend_from_slice(record);
    }

    pub fn append(&mut self, more: &Self) {
        self.0.extend_from_slice(&more.0);
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each record, still encoded.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut bytes = self.0.as_slice();
        std::iter::from_fn(move || {
            let (len, rest) = bytes.split_first_chunk()?;
            let record;
            (record, bytes) = rest.split_at(u32::from_le_bytes(*len) as usize);
            Some(record)
        })
    }

    /// The bodies among them.
    pub fn messages(&self) -> impl Iterator<Item = Stored<'_>> {
        self.iter().filter_map(|bytes| match Record::decode(bytes)? {
            Record::Message(stored) => Some(stored),
            _ => None,
        })
    }
}

impl<'a> FromIterator<Record<'a>> for Records {
    fn from_iter<I: IntoIterator<Item = Record<'a>>>(records: I) -> Self {
        let mut all = Self::default();
        records.into_iter().for_each(|record| all.push(&record));
        all
    }
}

/// Lets postcard write to the end of a borrowed `Vec`.
struct Append<'a>(&'a mut Vec<u8>);

impl Flavor for Append<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        // Most are short varints, for which a call to copy would cost the most.
        match bytes.len() {
            ..4 => bytes.iter().for_each(|&byte| self.0.push(byte)),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// Bodies that the engine wants back from the journal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Read {
    /// The messages for `queue` from `first` to `last`, until they come to about `max_bytes`.
    Backlog { queue: QueueId, first: u64, last: u64, max_bytes: usize },
    /// These messages, in rising order: retries of `queue`, or without one, schedules.
    Bodies { queue: Option<QueueId>, seqs: Vec<u64> },
}

/// What a [`Read`] found.
#[derive(Debug)]
pub struct Found {
    pub records: Records,
    /// Everything wanted below this sequence number is in `records`, or is gone.
    pub next: u64,
}

/// Which bodies in a stretch of the journal are still needed.
#[derive(Clone, Debug, Default)]
pub struct Needs {
    /// Each queue with backlog there, and where that starts. Sorted.
    pub backlogs: Vec<(QueueId, u64)>,
    /// Messages that are in flight, held or scheduled. Sorted.
    pub singles: Vec<u64>,
}

impl Needs {
    pub fn includes(&self, message: &Stored<'_>) -> bool {
        let in_backlog = |target: &Target| {
            let found = self.backlogs.binary_search_by_key(&target.queue, |&(queue, _)| queue);
            found.is_ok_and(|index| self.backlogs[index].1 <= message.seq)
        };
        message.targets.iter().any(in_backlog) || self.singles.binary_search(&message.seq).is_ok()
    }
}
