//! The real history and its store, on any folder and a simulated clock.

use std::io;

use motemq::internals::engine::{Meter, Now, Observed, Topic};
use motemq::internals::history::{Batch, Export, Format, History, Query, Settings, Store};
use motemq::internals::store::disk::Disk;
use motemq_wire::options::PutOption;

pub const BUDGET: usize = 64 << 20;

pub struct HistoryNode<D: Disk> {
    pub history: History,
    pub store: Store<D>,
    pub now: Now,
    pub memory: Meter,
    retention: u64,
    /// A batch whose write has failed.
    unwritten: Option<Batch>,
}

impl<D: Disk> HistoryNode<D> {
    pub fn start(disk: D, settings: &Settings, wall: u64) -> io::Result<Self> {
        let ((store, series), memory) = (Store::open(disk, settings)?, Meter::default());
        let (now, newest) = (Now { steady: 0, wall }, store.span().map_or(0, |span| span.1));
        let mut history = History::new(settings, BUDGET, (&memory, &memory), newest, now);
        history.recorder.restore(series);
        for rule in &settings.alerts {
            history.alerts.set(rule.clone(), 0, &mut history.outbox);
        }
        Ok(Self { history, store, now, memory, retention: settings.retention, unwritten: None })
    }

    pub fn publish(&mut self, topic: &str, payload: impl AsRef<[u8]>) {
        self.publish_with(topic, &[], payload.as_ref());
    }

    pub fn publish_taken(&mut self, topic: &str, payload: &str, taken_at: u64) {
        let mut options = Vec::new();
        options.put_taken_at(taken_at);
        self.publish_with(topic, &options, payload.as_bytes());
    }

    pub fn publish_with(&mut self, topic: &str, options: &[u8], payload: &[u8]) {
        let (topic, now, spare_memory) = (&Topic::stored(topic), self.now, BUDGET);
        let message =
            Observed { topic, options, payload, received_at: now.wall, now, spare_memory };
        if !self.history.ignores(&message) {
            self.history.handle_message(&message);
        }
    }

    /// Moves both clocks on, and stops at each deadline on the way.
    pub fn wait(&mut self, time: u64) {
        let until = self.now.steady + time;
        while self.now.steady < until {
            self.jump(self.history.deadline().clamp(self.now.steady + 1, until) - self.now.steady);
        }
    }

    /// Moves both clocks on at once, as when the broker was paused.
    pub fn jump(&mut self, time: u64) {
        self.now = Now { steady: self.now.steady + time, wall: self.now.wall + time };
        self.history.handle_due(self.now);
    }

    /// The topics and payloads of the alerts and summaries since the last call.
    pub fn published(&mut self) -> Vec<(String, String)> {
        std::iter::from_fn(|| self.history.outbox.pop()).map(|it| (it.topic, it.payload)).collect()
    }

    /// Writes all that is pending.
    pub fn flush(&mut self) -> io::Result<()> {
        self.write_unwritten()?;
        self.unwritten = Some(self.history.recorder.take_batch().0).filter(|it| !it.is_empty());
        self.write_unwritten()
    }

    pub fn save_series(&mut self) -> io::Result<()> {
        self.store.save_series(&self.history.recorder.all_series())
    }

    /// Every topic's readings as JSON, from the files and from memory.
    pub fn export(&mut self, query: Query) -> io::Result<String> {
        let mut topics = Vec::from_iter(self.history.recorder.topics().map(|it| (**it.0).into()));
        topics.sort();
        let (mut export, mut out) = (Export::new(query, topics), String::new());
        while !export.is_done() {
            let (pending, mut part) =
                (self.history.recorder.copy_batch(export.next_topics()), String::new());
            let recent = Vec::from_iter(self.unwritten.iter().chain([&pending]));
            self.store.export(&mut export, &recent, &mut part)?;
            out += &part;
        }
        Ok(out)
    }

    /// Every reading's topic, time, field and value.
    pub fn readings(&mut self) -> io::Result<Vec<(String, u64, String, String)>> {
        let query = Query { field: None, times: 0..=u64::MAX, step: None, format: Format::Json };
        let json = self.export(query)?;
        let row = |line: &str| {
            let line = line.trim_end_matches(',');
            let row: serde_json::Value = serde_json::from_str(line).expect("each row is JSON");
            let text = |name: &str| row[name].as_str().unwrap().to_owned();
            // The value is taken as text, since a JSON parser would round it.
            let value = line.rsplit_once(':').unwrap().1.trim_end_matches('}');
            (text("topic"), row["time"].as_u64().unwrap(), text("field"), value.to_owned())
        };
        Ok(json.lines().filter(|line| line.starts_with('{')).map(row).collect())
    }

    fn write_unwritten(&mut self) -> io::Result<()> {
        let expired = self.history.time(self.now).saturating_sub(self.retention);
        if let Some(batch) = &self.unwritten {
            self.store.write(batch, expired)?;
            self.history
                .recorder
                .expire(self.store.span().map_or(u64::MAX, |it| it.0.max(expired)));
        }
        self.unwritten = None;
        Ok(())
    }
}
