//! Giving a new subscription the retained values, at the pace that its client takes them.

use std::rc::Rc;

use motemq_wire::topic::matches;

use super::Engine;
use super::load::LOAD_MESSAGES;
use super::model::Filter;
use super::record::{Origin, Record};
use super::state::{QueueKey, Recall};

/// How many values a queue may look at in one go. A filter like `+/x` has to look at them all, and
/// pauses for a millisecond after so many.
const VISITS: usize = 4096;

impl Engine {
    /// Whether `filter` matches a retained value, or it would take too long to be sure.
    pub(super) fn may_recall(&self, filter: &Filter) -> bool {
        let mut candidates = self.retained.candidates(filter, None).enumerate();
        candidates.any(|(visits, value)| visits == LOAD_MESSAGES || matches(filter, &value.topic))
    }

    /// Starts sending a queue the retained values that match `filter`.
    pub(super) fn start_recall(&mut self, key: QueueKey, filter: Filter, before: u64) {
        let recall = Recall { filter, before, last_topic: None, last_seq: 0, paused_until: 0 };
        self.queues[key].recalls.push_back(recall);
    }

    /// Queues the next retained values that new filters are owed, once the last ones have gone.
    pub(super) fn recall(&mut self, key: QueueKey) {
        let mut visits = VISITS;
        while self.recall_batch(key, &mut visits) {}
    }

    /// Returns whether to call it again.
    fn recall_batch(&mut self, key: QueueKey, visits: &mut usize) -> bool {
        let (now, queue) = (self.now.steady, &self.queues[key]);
        let Some(recall) = queue.recalls.front().filter(|_| !queue.members.is_empty()) else {
            return false;
        };
        let last_batch_waits = queue.backlog.span().is_some_and(|span| span.0 <= recall.last_seq);
        if last_batch_waits || recall.paused_until > now {
            return false;
        }
        let subscription = queue.filters[&recall.filter];
        // A batch must fit beside what is unacked with room to spare, or it would push itself out.
        let room = queue.quota.saturating_sub(queue.out_bytes);
        let max_bytes = (self.head_limit() as u64 / 4).min(room / 2);
        let (mut batch, mut bytes, mut last_topic, mut finished) = (Vec::new(), 0, None, true);
        for value in self.retained.candidates(&recall.filter, recall.last_topic.as_deref()) {
            let wanted = value.seq < recall.before
                && matches(&recall.filter, &value.topic)
                && queue.takes(&value.topic);
            bytes += if wanted { u64::from(value.size()) } else { 0 };
            let full = match batch.len() {
                0 => bytes > room && queue.out_bytes > 0,
                len => len == LOAD_MESSAGES || bytes > max_bytes,
            };
            if full || *visits == 0 {
                finished = false;
                break;
            }
            *visits -= 1;
            last_topic = Some(&value.topic);
            batch.extend(wanted.then(|| value.clone()));
        }
        let last_topic = last_topic.cloned();
        for value in &batch {
            let seq = self.next_seq();
            let mut copy = value.reissued(seq, &self.traffic);
            (copy.recalled, copy.routed_at) = (true, now);
            let reached = [(key, subscription.qos)];
            self.enqueue(Rc::new(copy), &reached, Origin::Recalled { id: value.id }, None);
        }

        let queue = &mut self.queues[key];
        if finished {
            if let Some(recall) = queue.recalls.pop_front().filter(|_| queue.is_durable()) {
                let (queue, filter) = (queue.id, &*recall.filter);
                self.write_lazily(&Record::subscribed(queue, filter, subscription, false));
            }
            return true;
        }
        let recall = &mut queue.recalls[0];
        recall.last_topic = last_topic.or(recall.last_topic.take());
        if !batch.is_empty() {
            recall.last_seq = self.last_seq;
        }
        if *visits == 0 {
            recall.paused_until = now + 1;
            self.arm_queue(key);
            return false;
        }
        if batch.is_empty() {
            // The next ack makes room, and then has the queue served.
            queue
                .members
                .iter()
                .for_each(|member| self.clients[member.client.slot()].starved = true);
            return false;
        }
        // If the whole batch was dropped, nothing would prompt the next.
        queue.backlog.span().is_none()
    }
}
