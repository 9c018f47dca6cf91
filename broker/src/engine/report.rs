//! The broker's counts as messages under `$SYS/broker/`, with the names that Mosquitto gives them.
//!
//! They are made only for queues that have a member, and are never retained. So while nobody
//! subscribes they cost no wake-up and no write.

use std::ops::Bound;
use std::rc::Rc;

use motemq_wire::topic::matches;

use super::Engine;
use super::model::{Content, Filter, Message, NEVER, Owner, Qos, SYSTEM, Topic};
use super::record::Origin;
use super::state::{Kind, QueueKey};

#[derive(Debug)]
pub(super) struct Reports {
    pub due: u64,
    pub started_at: u64,
    bytes_received: u64,
    bytes_sent: u64,
}

impl Default for Reports {
    fn default() -> Self {
        Self { due: NEVER, started_at: 0, bytes_received: 0, bytes_sent: 0 }
    }
}

impl Engine {
    /// Counts bytes of a stream.
    pub fn note_bytes(&mut self, received: usize, sent: usize) {
        self.reports.bytes_received += received as u64;
        self.reports.bytes_sent += sent as u64;
    }

    /// Starts the reports if a queue, which has a member, may want them.
    pub(super) fn arm_reports(&mut self, key: QueueKey) {
        let from = (Bound::Included(SYSTEM), Bound::Unbounded);
        let first = self.queues[key].filters.range::<str, _>(from).next();
        if first.is_some_and(|(filter, _)| filter.starts_with(SYSTEM)) {
            self.reports.due = self.reports.due.min(self.now.steady + self.limits.report_interval);
        }
    }

    /// Queues the counts that a new filter matches, as if they were retained.
    pub(super) fn recall_report(&mut self, key: QueueKey, filter: &Filter) {
        if !filter.starts_with(SYSTEM) {
            return;
        }
        let mut counts = self.counts();
        counts.retain(|(topic, _)| matches(filter, topic) && self.queues[key].takes(topic));
        for (topic, value) in counts {
            let mut message = self.report_message(topic, &value);
            message.recalled = true;
            let origin = Origin::Recalled { id: message.id };
            self.enqueue(Rc::new(message), &[(key, Qos::AtMostOnce)], origin, None);
        }
    }

    pub(super) fn report(&mut self) {
        self.reports.due = NEVER;
        for (topic, value) in self.counts() {
            self.find_queues(&topic);
            let mut reached = std::mem::take(&mut self.reached);
            reached.retain(|&(key, _)| !self.queues[key].members.is_empty());
            if !reached.is_empty() {
                self.reports.due = self.now.steady + self.limits.report_interval;
                let message = Rc::new(self.report_message(topic, &value));
                self.enqueue(message, &reached, Origin::Published, None);
                reached.iter().for_each(|&(key, _)| self.serve(key));
            }
            (self.reached, self.reached_by) = (reached, None);
        }
    }

    fn report_message(&mut self, topic: Topic, value: &str) -> Message {
        let content = Content {
            qos: Qos::AtMostOnce,
            retain: false,
            owner: Owner::ANONYMOUS,
            received_at: self.now.wall,
            expires_at: None,
            topic: &topic,
            options: &[],
            payload: value.as_bytes(),
        };
        let mut message = Message::new(self.next_seq(), topic.clone(), &content, &self.traffic);
        message.routed_at = self.now.steady;
        message
    }

    fn counts(&self) -> Vec<(Topic, String)> {
        let queues = || self.queues.iter().map(|(_, queue)| queue);
        let connected = self.clients.iter().filter(|(_, client)| client.open).count() as u64;
        let away =
            queues().filter(|q| matches!(q.kind, Kind::Session { .. }) && q.members.is_empty());
        let away = away.count() as u64;
        let stored = queues().map(|q| q.backlog.messages() + q.held.len() as u64 + q.out_messages);
        let numbers = [
            ("clients/connected", connected),
            ("clients/disconnected", away),
            ("clients/total", connected + away),
            ("subscriptions/count", queues().map(|queue| queue.filters.len() as u64).sum()),
            ("bytes/received", self.reports.bytes_received),
            ("bytes/sent", self.reports.bytes_sent),
            ("messages/received", self.stats.published),
            ("messages/sent", self.stats.delivered),
            ("publish/messages/received", self.stats.published),
            ("publish/messages/sent", self.stats.delivered),
            ("publish/messages/dropped", self.stats.dropped().map(|(_, count)| count).sum()),
            ("retained messages/count", self.retained.len() as u64),
            ("store/messages/count", stored.sum()),
            ("store/messages/bytes", queues().map(|queue| queue.bytes()).sum()),
            ("heap/current", self.memory_used() as u64),
        ];
        let texts = [
            ("version", concat!("motemq version ", env!("CARGO_PKG_VERSION")).into()),
            ("uptime", format!("{} seconds", (self.now.steady - self.reports.started_at) / 1000)),
        ];
        (texts.into_iter().chain(numbers.map(|(name, number)| (name, number.to_string()))))
            .map(|(name, value)| (Topic::stored(&format!("{SYSTEM}/broker/{name}")), value))
            .collect()
    }
}
