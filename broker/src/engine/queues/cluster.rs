//! Groups whose messages a cluster stores. Such a queue holds only what this node has fetched.

use std::rc::Rc;

use super::{Queue, Queues, Retries, Retry};
use crate::engine::journal::record::Unacked;
use crate::engine::model::{Message, QueueKey};

/// What became of a message that was fetched from the cluster.
#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    Finished,
    Returned,
    /// It waits until `due_at` by the wall clock, or without that is a dead letter.
    Failed {
        failures: u32,
        due_at: Option<u64>,
    },
}

impl Queues {
    /// Hands all groups, which must be empty, over to the cluster.
    pub fn join_cluster(&mut self) {
        self.groups.values().for_each(|&key| self.all[key].move_to_cluster());
        (self.in_cluster, self.filters_routes) = (true, true);
    }

    pub fn add_fetched(&mut self, key: QueueKey, message: Rc<Message>, failures: u32) {
        let (queue, qos) = (&mut self.all[key], message.qos);
        if failures == 0 {
            return queue.backlog.push_head(message, qos);
        }
        let unacked = Unacked::of(&message, failures);
        queue.retries.insert(unacked.seq, Retry::new(unacked, Some(0), Some(message)));
    }

    /// Removes the fetched messages that are not in flight, and returns their sequence numbers.
    pub fn take_fetched(&mut self, key: QueueKey) -> Vec<u64> {
        let queue = &mut self.all[key];
        let mut seqs: Vec<_> = queue.retries.range(..).map(|(seq, _)| seq).collect();
        seqs.iter().for_each(|&seq| drop(queue.retries.remove(seq)));
        seqs.extend(std::iter::from_fn(|| queue.backlog.pop()).map(|message| message.seq));
        seqs
    }

    /// Starts the retained replays that waited for the cluster's latest values.
    pub fn resume_replays(&mut self, key: QueueKey, before: u64) {
        for replay in self.all[key].replays.iter_mut().filter(|it| it.is_paused) {
            (replay.is_paused, replay.before) = (false, before);
        }
    }
}

impl Queue {
    pub(super) fn move_to_cluster(&mut self) {
        (self.retries, self.in_cluster) = (Retries::new(false, self.charge.meter()), true);
    }
}
