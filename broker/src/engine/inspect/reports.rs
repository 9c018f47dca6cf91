//! The broker's counts as messages under `$SYS/broker/`, with the names that Mosquitto gives them.
//!
//! They are made only for queues that have a member, and are never retained. So while nobody
//! subscribes they cost no wake-up and no write.

use std::ops::Bound;

use super::{Inspector, Monitor};
use crate::engine::context::Context;
use crate::engine::model::{Content, Message, NEVER, Owner, Qos, SYSTEM, Topic};
use crate::engine::queues::Queue;

#[derive(Debug)]
pub struct Reports {
    due: u64,
    started_at: u64,
    bytes_received: u64,
    bytes_sent: u64,
}

/// One count: a topic and its value.
pub struct Report(pub Topic, String);

impl Reports {
    pub fn new(started_at: u64) -> Self {
        Self { due: NEVER, started_at, bytes_received: 0, bytes_sent: 0 }
    }
}

impl Report {
    pub fn into_message(self, cx: &mut Context) -> Message {
        let content = Content {
            qos: Qos::AtMostOnce,
            retain: false,
            owner: Owner::ANONYMOUS,
            received_at: cx.now.wall,
            expires_at: None,
            topic: &self.0,
            options: &[],
            payload: self.1.as_bytes(),
        };
        let mut message =
            Message::new(cx.journal.next_seq(), self.0.clone(), &content, cx.budget.traffic());
        message.routed_at = cx.now.steady;
        message
    }
}

impl Monitor {
    pub fn note_bytes(&mut self, received: usize, sent: usize) {
        self.reports.bytes_received += received as u64;
        self.reports.bytes_sent += sent as u64;
    }

    #[cfg(feature = "mqtt")]
    pub fn load(&mut self) -> &mut super::load::Load {
        &mut self.load
    }

    /// Keeps the moving averages up to date. Call it at the start of each turn.
    #[cfg(feature = "mqtt")]
    #[inline]
    pub fn sample_load(&mut self, cx: &Context) {
        if self.load.is_due(cx.now.steady) {
            self.load.sample([self.reports.bytes_received, self.reports.bytes_sent], cx);
        }
    }

    pub fn reports_due(&self) -> u64 {
        self.reports.due
    }

    /// Starts the reports if a queue, which has a member, may want them.
    pub fn arm_reports(&mut self, queue: &Queue, cx: &Context) {
        let first =
            queue.filters().range::<str, _>((Bound::Included(SYSTEM), Bound::Unbounded)).next();
        if first.is_some_and(|(filter, _)| filter.starts_with(SYSTEM)) {
            self.reports.due = self.reports.due.min(cx.now.after(cx.limits.report_interval));
        }
    }

    /// Plans the next reports, if any queue `wanted` the last ones.
    pub fn handle_reported(&mut self, wanted: bool, cx: &Context) {
        self.reports.due = if wanted { cx.now.after(cx.limits.report_interval) } else { NEVER };
    }
}

impl Inspector<'_> {
    pub fn reports(self) -> Vec<Report> {
        let (queues, stats, reports) =
            (|| self.queues.iter(), &self.cx.stats, &self.monitor.reports);
        let connected = self.clients.external().count() as u64;
        let is_offline = |queue: &&Queue| queue.members().is_empty() && !queue.kind().is_uplink();
        let offline = self.queues.sessions().filter(is_offline).count() as u64;
        let numbers = [
            ("clients/connected", connected),
            ("clients/disconnected", offline),
            ("clients/total", connected + offline),
            ("subscriptions/count", queues().map(|queue| queue.filters().len() as u64).sum()),
            ("bytes/received", reports.bytes_received),
            ("bytes/sent", reports.bytes_sent),
            ("messages/received", stats.published),
            ("messages/sent", stats.delivered),
            ("publish/messages/received", stats.published),
            ("publish/messages/sent", stats.delivered),
            ("publish/messages/dropped", stats.dropped().map(|(_, count)| count).sum()),
            ("retained messages/count", self.retained.len() as u64),
            ("store/messages/count", queues().map(Queue::messages).sum()),
            ("store/messages/bytes", queues().map(Queue::bytes).sum()),
            ("heap/current", self.cx.budget.used() as u64),
        ];
        let mut all = Vec::new();
        let put = &mut |name: &str, value| {
            all.push(Report(Topic::stored(&format!("{SYSTEM}/broker/{name}")), value));
        };
        put("version", concat!("motemq version ", env!("CARGO_PKG_VERSION")).into());
        put("uptime", format!("{} seconds", (self.cx.now.steady - reports.started_at) / 1000));
        numbers.into_iter().for_each(|(name, number)| put(name, number.to_string()));
        #[cfg(feature = "mqtt")]
        self.report_for_dashboards(&numbers, put);
        all
    }

    /// The rest of Mosquitto's tree, which only dashboards made for it read.
    #[cfg(feature = "mqtt")]
    fn report_for_dashboards(self, numbers: &[(&str, u64)], put: &mut dyn FnMut(&str, String)) {
        for &(name, number) in numbers {
            let older_name = match name {
                "clients/connected" => "clients/active",
                "clients/disconnected" => "clients/inactive",
                "store/messages/count" => "messages/stored",
                _ => continue,
            };
            put(older_name, number.to_string());
        }
        let queues = || self.queues.iter();
        put("messages/inflight", queues().map(Queue::in_flight).sum::<u64>().to_string());
        let groups = queues().filter(|queue| !queue.is_session() && !queue.is_watch());
        let members = groups.map(|group| group.members().len()).sum::<usize>();
        put("shared_subscriptions/count", members.to_string());
        for uplink in self.federation.uplink_statuses(self.queues) {
            put(
                &format!("connection/{}/state", uplink.name),
                u8::from(uplink.connected).to_string(),
            );
        }
        self.monitor.load.report(self.cx, put);
    }
}
