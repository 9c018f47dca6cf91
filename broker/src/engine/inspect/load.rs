//! Moving averages and peaks, for the reports under `$SYS`.
//!
//! They need no timer. The first turn in each second takes a sample, so all that was counted since
//! the last sample happened within a second of it, however long the broker then slept.

use crate::engine::context::Context;

/// What is averaged, in the order of [`Load::sample`]'s counts.
const NAMES: [&str; 7] = [
    "bytes/received",
    "bytes/sent",
    "publish/received",
    "publish/sent",
    "publish/dropped",
    "connections",
    "sockets",
];
/// The minutes over which each is averaged.
const SPANS: [u8; 3] = [1, 5, 15];
const SAMPLE_MS: u64 = 1_000;

#[derive(Debug, Default)]
pub struct Load {
    /// When the next sample is due.
    due: u64,
    /// The counts at the last sample.
    counts: [u64; NAMES.len()],
    /// Events a minute.
    averages: [[f64; SPANS.len()]; NAMES.len()],
    connections: u64,
    rejections: u64,
    connected: u64,
    most_connected: u64,
    most_memory: usize,
    expired_sessions: u64,
}

impl Load {
    pub fn new(now: u64) -> Self {
        Self { due: now + SAMPLE_MS, ..Self::default() }
    }

    pub fn note_connect(&mut self) {
        self.connections += 1;
        self.connected += 1;
        self.most_connected = self.most_connected.max(self.connected);
    }

    pub fn note_disconnect(&mut self) {
        self.connected -= 1;
    }

    pub fn note_rejection(&mut self) {
        self.rejections += 1;
    }

    pub fn note_expired_session(&mut self) {
        self.expired_sessions += 1;
    }

    #[inline]
    pub(super) fn is_due(&self, now: u64) -> bool {
        self.due <= now
    }

    /// Brings the averages up to now. Call it when it [is due](Self::is_due), before the turn's work.
    #[cold]
    pub(super) fn sample(&mut self, [received, sent]: [u64; 2], cx: &Context) {
        let (stats, connections) = (&cx.stats, self.connections);
        let dropped = stats.dropped().map(|(_, count)| count).sum();
        let sockets = connections + self.rejections;
        let counts =
            [received, sent, stats.published, stats.delivered, dropped, connections, sockets];
        let idle_samples = (cx.now.steady - self.due) / SAMPLE_MS;
        let samples_a_minute = 60_000.0 / SAMPLE_MS as f64;
        for (span, minutes) in SPANS.into_iter().enumerate() {
            let decay =
                |samples: u64| (-(samples as f64) / samples_a_minute / f64::from(minutes)).exp();
            let (one, idle) = (decay(1), decay(idle_samples));
            for (index, averages) in self.averages.iter_mut().enumerate() {
                let rate = (counts[index] - self.counts[index]) as f64 * samples_a_minute;
                averages[span] = (rate + (averages[span] - rate) * one) * idle;
            }
        }
        self.counts = counts;
        self.due += (idle_samples + 1) * SAMPLE_MS;
        self.most_memory = self.most_memory.max(cx.budget.used());
    }

    /// Gives `put` each name under `$SYS/broker/`, and its value.
    pub(super) fn report(&self, cx: &Context, put: &mut dyn FnMut(&str, String)) {
        put("clients/maximum", self.most_connected.to_string());
        put("clients/expired", self.expired_sessions.to_string());
        put("heap/maximum", self.most_memory.max(cx.budget.used()).to_string());
        for (name, averages) in NAMES.into_iter().zip(self.averages) {
            for (minutes, average) in SPANS.into_iter().zip(averages) {
                let hundredths = (average * 100.0).round() as u64;
                let value = format!("{}.{:02}", hundredths / 100, hundredths % 100);
                if let Some(way @ ("received" | "sent")) = name.strip_prefix("publish/") {
                    put(&format!("load/messages/{way}/{minutes}min"), value.clone());
                }
                put(&format!("load/{name}/{minutes}min"), value);
            }
        }
    }
}
