//! Queues, topics and totals as the API shows them, without copying more than is asked for.

use super::{Inspector, QueueKind};
use crate::engine::journal::record::QueueId;
use crate::engine::model::{Depth, Message, QueueKey, Topic};
use crate::engine::queues::{Kind, Queue};

#[derive(Clone, Copy, Debug)]
pub struct QueueView<'a> {
    pub id: QueueId,
    pub queue: &'a Queue,
    pub kind: QueueKind,
    /// A watch has the name of its client, if that has one.
    pub name: &'a str,
    pub members: usize,
    pub depth: Depth,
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

/// One topic at a glance.
#[derive(Clone, Copy, Debug)]
pub struct TopicView<'a> {
    pub messages: u64,
    /// Messages a second.
    pub rate: f32,
    pub retained: Option<&'a Message>,
    /// Whether the last message is that retained value.
    pub last_is_retained: bool,
    /// How many queues a message would reach.
    pub queues: usize,
    /// The remaining fields describe its last message. `payload` may be only the start of `size` bytes.
    pub received_at: u64,
    pub size: usize,
    pub options: &'a [u8],
    pub payload: &'a [u8],
}

/// How far a walk through the topics has come.
#[derive(Debug)]
pub enum TopicCursor {
    Tracked(usize),
    Retained(Option<Topic>),
}

impl<'a> Inspector<'a> {
    pub fn totals(self) -> Totals {
        let mut totals = Totals {
            tracked_topics: self.monitor.topics.len(),
            untracked_messages: self.monitor.topics.untracked(),
            retained: self.retained.len(),
            scheduled: self.schedules.index().len(),
            scheduled_bytes: self.schedules.index().bytes(),
            ..Totals::default()
        };
        for client in self.clients.external() {
            *if client.is_asleep() { &mut totals.asleep } else { &mut totals.online } += 1;
        }
        for queue in self.queues.iter() {
            totals.depth.add(self.depth(queue).0);
            match queue.kind() {
                Kind::Group { .. } => totals.groups += 1,
                Kind::Session { offline_since, .. } => {
                    totals.sessions += 1;
                    let may_return = !queue.kind().is_uplink() && !queue.is_revoked();
                    totals.asleep += usize::from(offline_since.is_some() && may_return);
                }
                Kind::Watch => totals.watches += 1,
            }
        }
        totals
    }

    pub fn queue_key(self, id: QueueId) -> Option<QueueKey> {
        self.queues.find(id)
    }

    pub fn queue_view(self, key: QueueKey) -> Option<QueueView<'a>> {
        let queue = self.queues.get(key)?;
        let client_name = || self.clients[queue.members().first()?.client].name();
        let name = queue.kind().name().or_else(client_name).map_or("", |name| name.bare());
        let (depth, members) = self.depth(queue);
        Some(QueueView { id: queue.id(), queue, kind: QueueKind::of(queue), name, members, depth })
    }

    /// Shows `visit` the queues at up to `most` keys from `from` on, and returns where to continue.
    pub fn walk_queues(
        self,
        from: QueueKey,
        most: usize,
        visit: &mut dyn FnMut(QueueView<'_>),
    ) -> Option<QueueKey> {
        (from..from + most).filter_map(|key| self.queue_view(key)).for_each(visit);
        (from + most < self.queues.capacity()).then_some(from + most)
    }

    #[cfg(feature = "history")]
    pub fn retained_under(
        self,
        prefix: &str,
    ) -> impl Iterator<Item = &'a crate::engine::model::Message> {
        self.retained
            .iter(Some(prefix))
            .map(|it| &**it)
            .take_while(move |it| it.topic.starts_with(prefix))
    }

    /// The device that last published to a topic, or 0 if that is not known. An unknown topic has none.
    pub fn last_publisher(self, topic: &Topic) -> Option<u64> {
        let tracked = self.monitor.topics.get(topic).map(|activity| activity.device);
        tracked.or(self.retained.get(topic).map(|_| 0))
    }

    /// Shows `visit` the ids and wall-clock due times of up to `most` schedules from id `from` on,
    /// and returns where to continue.
    pub fn walk_schedules(
        self,
        from: u64,
        most: usize,
        visit: &mut dyn FnMut(u64, u64),
    ) -> Option<u64> {
        let mut all = self.schedules.index().range(from..);
        all.by_ref().take(most).for_each(|(id, due, _)| visit(id, self.cx.now.wall_of(due)));
        all.next().map(|(id, ..)| id)
    }

    /// The groups, in the order of their filters and names.
    pub fn group_views(self) -> impl Iterator<Item = QueueView<'a>> {
        self.queues.groups().filter_map(move |queue| self.queue_view(queue.key()))
    }

    /// Shows `visit` about `most` topics with their rates and last publishers, in no order, and returns where to continue.
    pub fn walk_topics(
        self,
        cursor: TopicCursor,
        most: usize,
        visit: &mut dyn FnMut(&Topic, f32, u64),
    ) -> Option<TopicCursor> {
        let topics = &self.monitor.topics;
        match cursor {
            TopicCursor::Tracked(from) if from >= topics.len() => Some(TopicCursor::Retained(None)),
            TopicCursor::Tracked(from) => {
                let slice = topics.iter_from(from).take(most);
                slice.for_each(|(topic, activity)| {
                    visit(topic, activity.rate(self.cx.now.steady), activity.device)
                });
                Some(TopicCursor::Tracked(from + most))
            }
            TopicCursor::Retained(after) => {
                let mut last = None;
                for value in self.retained.iter(after.as_deref()).take(most) {
                    if topics.get(&value.topic).is_none() {
                        visit(&value.topic, 0.0, 0);
                    }
                    last = Some(&value.topic);
                }
                last.map(|topic| TopicCursor::Retained(Some(topic.clone())))
            }
        }
    }

    pub fn topic_view(self, topic: &Topic) -> Option<TopicView<'a>> {
        let mut reached = std::collections::BTreeSet::new();
        self.queues
            .router()
            .queues(topic, |key| reached.extend(self.queues[key].takes(topic).then_some(key)));
        // On a node of a cluster, every message also reaches the outbox.
        let queues = reached.len() + usize::from(self.queues.in_cluster());
        let (now, retained) = (self.cx.now, self.retained.get(topic).map(|value| &**value));
        let Some(activity) = self.monitor.topics.get(topic) else {
            return retained.map(|value| TopicView {
                messages: 0,
                rate: 0.0,
                retained,
                last_is_retained: true,
                queues,
                received_at: value.received_at,
                size: value.payload().len(),
                options: value.options(),
                payload: value.payload(),
            });
        };
        // The statistics may have only the start of a payload, and a retained value is whole.
        let last = retained.filter(|value| {
            activity.retain
                && value.payload().len() == activity.size as usize
                && value.payload().starts_with(activity.payload())
        });
        Some(TopicView {
            messages: activity.messages,
            rate: activity.rate(now.steady),
            retained,
            last_is_retained: last.is_some(),
            queues,
            received_at: now.wall_at(activity.heard_at),
            size: activity.size as usize,
            options: last.map_or(activity.options(), Message::options),
            payload: last.map_or(activity.payload(), Message::payload),
        })
    }
}

impl<'a> QueueView<'a> {
    pub fn filters(&self) -> impl ExactSizeIterator<Item = &'a str> + use<'a> {
        self.queue.filters().keys().map(|filter| &**filter)
    }
}
