//! Queues and totals as an operator sees them, without copying more than is asked for.

use super::inspect::QueueKind;
use super::model::{QueuePolicy, WhenFull};
use super::record::QueueId;
use super::state::{Depth, Kind, Queue, QueueKey};
use super::{Engine, Stats};

/// One queue, borrowed.
#[derive(Clone, Copy, Debug)]
pub struct QueueView<'a> {
    pub id: QueueId,
    /// Where it is, for as long as it lives.
    pub key: QueueKey,
    pub kind: QueueKind,
    /// A watch has its client's, if that has one.
    pub name: &'a str,
    /// Whether it is an uplink's, or the cluster's outbox.
    pub is_uplink: bool,
    pub members: usize,
    pub depth: Depth,
    pub dropped: u64,
    pub quota: u64,
    pub when_full: WhenFull,
    pub max_attempts: Option<u32>,
    pub policy: QueuePolicy,
    queue: &'a Queue,
}

/// What the engine holds, in all.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub online: usize,
    pub asleep: usize,
    pub groups: usize,
    pub sessions: usize,
    pub watches: usize,
    pub depth: Depth,
    pub tracked_topics: usize,
    pub untracked_messages: u64,
    pub retained: usize,
    pub scheduled: usize,
    pub scheduled_bytes: u64,
}

impl Engine {
    pub fn stats(&self) -> &Stats {
        &self.stats
    }

    pub fn totals(&self) -> Totals {
        let mut totals = Totals {
            groups: self.groups.len(),
            sessions: self.sessions.len(),
            watches: self.queues.len() - self.durable.len(),
            tracked_topics: self.topics.len(),
            untracked_messages: self.topics.untracked,
            retained: self.retained.len(),
            scheduled: self.schedules.len(),
            scheduled_bytes: self.schedules.bytes(),
            ..Totals::default()
        };
        for (_, client) in self.clients.iter().filter(|(_, client)| client.open) {
            *if client.is_asleep() { &mut totals.asleep } else { &mut totals.online } += 1;
        }
        for (_, queue) in &self.queues {
            totals.depth.add(queue.depth());
            let vacant = matches!(queue.kind, Kind::Session { vacant_since: Some(_), .. });
            totals.asleep += usize::from(vacant);
        }
        totals
    }

    pub fn queue_key(&self, id: QueueId) -> Option<QueueKey> {
        let watch = || self.queues.iter().find(|(_, queue)| queue.id == id).map(|(key, _)| key);
        self.durable.get(&id).copied().or_else(watch)
    }

    pub fn queue_view(&self, key: QueueKey) -> Option<QueueView<'_>> {
        let queue = self.queues.get(key)?;
        let (kind, name) = match &queue.kind {
            Kind::Group { name, .. } => (QueueKind::Group, Some(name)),
            Kind::Session { name, .. } => (QueueKind::Session, Some(name)),
            Kind::Watch => {
                let client = queue.members.first().map(|one| &self.clients[one.client.slot()]);
                (QueueKind::Watch, client.and_then(|client| client.name.as_ref()))
            }
        };
        Some(QueueView {
            id: queue.id,
            key,
            kind,
            name: name.map_or("", |name| name.bare()),
            is_uplink: queue.kind.is_uplink(),
            members: queue.loan.as_ref().map_or(queue.members.len(), |loan| loan.members),
            depth: queue.depth(),
            dropped: queue.dropped,
            quota: queue.quota,
            when_full: queue.when_full,
            max_attempts: queue.max_attempts,
            policy: queue.policy(),
            queue,
        })
    }

    /// Shows `visit` the queues at up to `most` keys from `from` on, and returns where to go on.
    pub fn walk_queues(
        &self,
        from: QueueKey,
        most: usize,
        visit: &mut dyn FnMut(QueueView<'_>),
    ) -> Option<QueueKey> {
        (from..from + most).filter_map(|key| self.queue_view(key)).for_each(visit);
        (from + most < self.queues.capacity()).then_some(from + most)
    }

    /// The groups, by filter and name.
    pub fn group_views(&self) -> impl Iterator<Item = QueueView<'_>> {
        self.groups.values().filter_map(|&key| self.queue_view(key))
    }
}

impl<'a> QueueView<'a> {
    pub fn filters(&self) -> impl ExactSizeIterator<Item = &'a str> + use<'a> {
        self.queue.filters.keys().map(|filter| &**filter)
    }
}
