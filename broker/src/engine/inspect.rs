//! What a program that embeds the broker can see of it.

use super::state::{Kind, Queue};
use super::{Engine, Peeked, Stats, UplinkStatus};

/// The broker at a glance.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// Connected clients.
    pub clients: usize,
    /// Topics with a retained value.
    pub retained: usize,
    /// Messages that wait for their time.
    pub scheduled: usize,
    /// Their size, in bytes.
    pub scheduled_bytes: u64,
    /// Bytes that count against the memory budget.
    pub memory_bytes: usize,
    /// Every group, session and watch, oldest first.
    pub queues: Vec<QueueStatus>,
    /// Every uplink, in the order of the settings.
    pub uplinks: Vec<UplinkStatus>,
    /// Counts since the start.
    pub stats: Stats,
}

/// One queue at a glance.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueStatus {
    /// Names the queue, and never another.
    pub id: u64,
    /// What made it.
    pub kind: QueueKind,
    /// The group's or session's name; empty for a watch.
    pub name: String,
    /// The key of the account that made it, unless that was anonymous or is gone.
    pub account: Option<String>,
    /// What feeds it.
    pub filters: Vec<String>,
    /// Connected members.
    pub members: usize,
    /// Messages that were never handed out.
    pub backlog: u64,
    /// Messages that await an ack.
    pub in_flight: u64,
    /// Messages that wait for another attempt.
    pub retrying: u64,
    /// Messages that wait for an operator.
    pub dead_letters: u64,
    /// The size of all those, which counts against the quota.
    pub bytes: u64,
    /// Messages that it has dropped since the start.
    pub dropped: u64,
}

/// What made a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QueueKind {
    /// Shared by its members, and kept until deleted.
    Group,
    /// One client's, kept while it is away.
    Session,
    /// One connection's.
    Watch,
}

/// A message that a queue gave up on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetter {
    /// Its place in the queue, by which it is replayed or deleted.
    pub position: u64,
    /// The id that its publisher was told.
    pub id: u64,
    /// The attempts that failed. 0 if it was too large for every member.
    pub failures: u32,
    /// Where it was published.
    pub topic: String,
    /// What it says.
    pub payload: Vec<u8>,
}

impl Engine {
    pub fn status(&self) -> Status {
        let mut queues: Vec<_> = self.queues.iter().map(|(_, queue)| queue_status(queue)).collect();
        queues.sort_unstable_by_key(|queue| queue.id);
        Status {
            clients: self.clients.iter().filter(|(_, client)| client.open).count(),
            retained: self.retained.len(),
            scheduled: self.schedules.len(),
            scheduled_bytes: self.schedules.bytes(),
            memory_bytes: self.memory_used(),
            queues,
            uplinks: self.uplink_statuses(),
            stats: self.stats.clone(),
        }
    }
}

impl From<&Peeked> for DeadLetter {
    fn from(Peeked { message, failures, .. }: &Peeked) -> Self {
        let (topic, payload) = ((*message.topic).into(), message.payload().into());
        Self { position: message.seq, id: message.id, failures: *failures, topic, payload }
    }
}

fn queue_status(queue: &Queue) -> QueueStatus {
    let (kind, name) = match &queue.kind {
        Kind::Group { name, .. } => (QueueKind::Group, &**name),
        Kind::Session { name, .. } => (QueueKind::Session, name.bare()),
        Kind::Watch => (QueueKind::Watch, ""),
    };
    let depth = queue.depth();
    QueueStatus {
        id: queue.id,
        kind,
        name: name.into(),
        account: queue.account().and_then(|account| account.key()).map(|key| (*key).into()),
        filters: queue.filters.keys().map(|filter| (**filter).into()).collect(),
        members: queue.members.len(),
        backlog: depth.waiting,
        in_flight: depth.in_flight,
        retrying: depth.retrying,
        dead_letters: depth.dead,
        bytes: depth.bytes,
        dropped: queue.dropped,
    }
}
