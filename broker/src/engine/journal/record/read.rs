//! What the engine asks the store to read, and what the store must keep.

use std::rc::Rc;

use super::{Origin, QueueId, Records, Stored, Target, Targets};
use crate::engine::model::{Message, Meter, Topic};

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
pub struct ReadResult {
    pub records: Records,
    /// Everything wanted below this sequence number is in `records`, or is gone.
    pub next: u64,
}

/// Which bodies in a stretch of the journal are still needed.
#[derive(Clone, Debug, Default)]
pub struct LiveSet {
    /// Each queue with backlog there, and where that starts. Sorted.
    pub backlogs: Vec<(QueueId, u64)>,
    /// Messages that are in flight, retried, dead or scheduled. Sorted.
    pub others: Vec<u64>,
}

impl ReadResult {
    /// Decodes each message, with the queues that it reached.
    pub fn messages(&self, meter: &Meter) -> impl Iterator<Item = (Rc<Message>, Targets)> {
        let mut last: Option<Topic> = None;
        self.records.messages().map(move |stored| {
            // Consecutive messages often have one topic, and then share its allocation.
            last.take_if(|topic| **topic != *stored.content.topic);
            let topic = last.get_or_insert_with(|| Topic::stored(stored.content.topic)).clone();
            let mut message = Message::new(stored.seq, topic, &stored.content, meter);
            (message.id, message.from_retained, message.routed_at) = match stored.origin {
                Origin::Published | Origin::Scheduled(_) => (stored.seq, false, 0),
                Origin::Fired { id } | Origin::Fed { id } => (id, false, 0),
                Origin::Retained { id } => (id, true, 0),
                Origin::Copied { id, is_retained, routed_at } => (id, is_retained, routed_at),
            };
            (Rc::new(message), stored.targets)
        })
    }
}

impl LiveSet {
    pub fn includes(&self, message: &Stored<'_>) -> bool {
        let in_backlog = |target: &Target| {
            let from = self.backlogs.partition_point(|&(queue, _)| queue < target.first);
            let mut reached = self.backlogs[from..].iter().take_while(|it| it.0 <= target.last);
            reached.any(|&(_, first)| first <= message.seq)
        };
        message.targets.iter().any(in_backlog) || self.others.binary_search(&message.seq).is_ok()
    }
}
