//! What a program that embeds the broker can see of it.

use super::{Inspector, Preview};
use crate::engine::federation::UplinkStatus;
use crate::engine::model::Depth;
use crate::engine::queues::{Kind, Queue};
use crate::engine::stats::Stats;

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
    /// The topic filters that feed it.
    pub filters: Vec<String>,
    /// Connected members.
    pub members: usize,
    /// Messages that were never delivered.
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
    /// Its position in the queue, by which it is replayed or deleted.
    pub position: u64,
    /// The id that its publisher was told.
    pub id: u64,
    /// The attempts that failed. 0 if it was too large for every member.
    pub failures: u32,
    /// Where it was published.
    pub topic: String,
    /// Its payload.
    pub payload: Vec<u8>,
}

impl Inspector<'_> {
    pub fn status(self) -> Status {
        let mut queues: Vec<_> = self.queues.iter().map(|queue| self.queue_status(queue)).collect();
        queues.sort_unstable_by_key(|queue| queue.id);
        Status {
            clients: self.clients.external().count(),
            retained: self.retained.len(),
            scheduled: self.schedules.index().len(),
            scheduled_bytes: self.schedules.index().bytes(),
            memory_bytes: self.cx.budget.used(),
            queues,
            uplinks: self.uplinks(),
            stats: self.cx.stats.clone(),
        }
    }

    pub fn uplinks(self) -> Vec<UplinkStatus> {
        self.federation.uplink_statuses(self.queues)
    }

    /// A queue's messages and members. For a cluster's group, those are the totals of all nodes.
    pub(super) fn depth(self, queue: &Queue) -> (Depth, usize) {
        #[cfg(feature = "cluster")]
        if let Some(node) = self.node.filter(|_| queue.in_cluster()) {
            let (depth, members, _) = node.totals(queue.id());
            return (depth, members);
        }
        (queue.depth(), queue.members().len())
    }

    fn queue_status(self, queue: &Queue) -> QueueStatus {
        let (depth, _) = self.depth(queue);
        QueueStatus {
            id: queue.id(),
            kind: QueueKind::of(queue),
            name: queue.kind().name().map_or("", |name| name.bare()).into(),
            account: queue.account().and_then(|account| account.key()).map(|key| (*key).into()),
            filters: queue.filters().keys().map(|filter| (**filter).into()).collect(),
            members: queue.members().len(),
            backlog: depth.waiting,
            in_flight: depth.in_flight,
            retrying: depth.retrying,
            dead_letters: depth.dead,
            bytes: depth.bytes,
            dropped: queue.dropped(),
        }
    }
}

impl QueueKind {
    pub(super) fn of(queue: &Queue) -> Self {
        match queue.kind() {
            Kind::Group { .. } => Self::Group,
            Kind::Session { .. } => Self::Session,
            Kind::Watch => Self::Watch,
        }
    }
}

impl From<&Preview> for DeadLetter {
    fn from(Preview { message, failures, .. }: &Preview) -> Self {
        let (topic, payload) = ((*message.topic).into(), message.payload().into());
        Self { position: message.seq, id: message.id, failures: *failures, topic, payload }
    }
}
