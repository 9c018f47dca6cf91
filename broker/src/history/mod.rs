//! The history: the numbers and booleans in messages, kept as series of readings, and watched.
//!
//! [`History`] is shown every message, and like the engine it touches no file and no clock. What it
//! has recorded goes to the [`Store`] in batches, and an [`Export`] reads from both.
//! `docs/history.md` has the format of the files.

mod aggregate;
mod alerts;
mod batch;
mod block;
mod chunk;
mod clock;
mod export;
mod fields;
mod file;
mod inspect;
mod integers;
mod outbox;
mod recorder;
mod scan;
mod settings;
mod store;
mod summaries;
mod value;

use crate::engine::{Meter, NEVER, Now, Observed};
pub use alerts::{ALERT_PREFIX, ALERTS_FILE, Alerts};
pub use batch::Batch;
use clock::Clock;
pub use export::{Export, Format, Query};
pub use fields::Fields;
#[cfg(feature = "internals")]
pub use file::SALT;
pub use inspect::{check, copy};
pub use outbox::Outbox;
pub use recorder::Recorder;
pub use settings::{AlertRule, Settings, SummaryRule, Webhook};
pub use store::Store;
use summaries::Summaries;

/// The history's folder in the data folder.
pub const FOLDER: &str = "history";
/// A longer topic is neither recorded nor watched.
const MAX_TOPIC: usize = 1024;

/// Every kind of `BTreeMap` would add about 15 kB to the binary, and these share their code.
pub type Map<K, V> = indexmap::IndexMap<K, V, foldhash::fast::RandomState>;

#[derive(Debug)]
pub struct History {
    pub recorder: Recorder,
    pub alerts: Alerts,
    summaries: Summaries,
    pub outbox: Outbox,
    /// Whether any topic is recorded or summed up.
    reads_values: bool,
    clock: Clock,
    time_field: Option<String>,
    /// The values of the latest message that was parsed.
    fields: Fields,
}

/// A message, which is parsed only when someone asks for its values.
struct Parsed<'a> {
    message: &'a Observed<'a>,
    time_field: Option<&'a str>,
    fields: &'a mut Fields,
    is_read: bool,
}

impl History {
    /// `newest` is the time of the newest stored reading. What must stay in memory is counted on
    /// `lasting`, and what waits to be written on `passing`.
    pub fn new(
        settings: &Settings,
        memory_budget: usize,
        (lasting, passing): (&Meter, &Meter),
        newest: u64,
        now: Now,
    ) -> Self {
        Self {
            recorder: Recorder::new(settings, memory_budget, lasting, passing),
            alerts: Alerts::new(memory_budget, lasting),
            summaries: Summaries::new(&settings.summaries, memory_budget, passing),
            outbox: Outbox::new(memory_budget, passing),
            reads_values: !settings.topics.is_empty() || !settings.summaries.is_empty(),
            clock: Clock::new(newest, now),
            time_field: settings.time_field.clone(),
            fields: Fields::default(),
        }
    }

    /// Whether a message can be passed over. That is the case for most of a flood.
    #[inline(always)]
    pub fn ignores(&self, message: &Observed<'_>) -> bool {
        let is_wanted = self.reads_values && Fields::may_be_in(message.options, message.payload);
        !is_wanted && self.alerts.is_empty()
    }

    /// Returns whether a deadline or the outbox may have changed.
    #[inline(always)]
    pub fn handle_message(&mut self, message: &Observed<'_>) -> bool {
        let is_held = self.recorder.thin(message);
        let is_done = is_held && self.alerts.is_empty() && self.summaries.is_empty();
        if !is_done {
            self.examine(message, !is_held);
        }
        !is_done
    }

    /// The time by which readings are kept, in milliseconds since 1970.
    pub fn time(&mut self, now: Now) -> u64 {
        if let Some(step) = self.clock.update(now) {
            self.recorder.shift(step, now.steady);
        }
        self.clock.time(now)
    }

    /// When the next batch is due, by the steady clock. Until the wall clock is set, the readings
    /// wait for as long as they fit, so that they can still be moved to their true times.
    pub fn batch_deadline(&self) -> u64 {
        match self.recorder.deadline() {
            1.. if !self.clock.is_set() => NEVER,
            deadline => deadline,
        }
    }

    /// When [`handle_due`](Self::handle_due) is next needed, by the steady clock.
    pub fn deadline(&self) -> u64 {
        self.alerts.deadline().min(self.summaries.deadline())
    }

    /// Puts the alerts and summaries that have come due in the outbox.
    pub fn handle_due(&mut self, now: Now) {
        let time = self.time(now);
        self.alerts.handle_due(now.steady, time, &mut self.outbox);
        self.summaries.handle_due(now.steady, time, &mut self.outbox);
    }

    /// Puts the summaries of unfinished periods in the outbox, since a stop would lose them.
    pub fn stop(&mut self) {
        self.summaries.handle_due(NEVER, NEVER, &mut self.outbox);
    }

    fn examine(&mut self, message: &Observed<'_>, records: bool) {
        let arrival = self.time(message.now);
        let time_field = self.time_field.as_deref();
        let parsed = &mut Parsed { message, time_field, fields: &mut self.fields, is_read: false };
        if records && Fields::may_be_in(message.options, message.payload) {
            self.recorder.record(parsed, &self.clock, arrival);
        }
        if message.topic.len() <= MAX_TOPIC {
            let is_skipped = !self.alerts.evaluate(parsed, &self.clock, arrival, &mut self.outbox)
                | !self.summaries.add(parsed, &self.clock, arrival);
            self.recorder.skipped.watched += u64::from(is_skipped);
        }
    }
}

impl Parsed<'_> {
    fn fields(&mut self) -> &Fields {
        if !std::mem::replace(&mut self.is_read, true) {
            self.fields.read(self.message.options, self.message.payload, self.time_field);
        }
        self.fields
    }

    /// When the message says that it was taken, if that can be true. A message from another broker
    /// was taken no later than that broker received it.
    fn taken_at(&mut self, clock: &Clock) -> Option<u64> {
        let &Observed { options, received_at, now, .. } = self.message;
        let in_payload = self.time_field.and_then(|_| self.fields().time());
        let upstream = (received_at != now.wall).then_some(received_at);
        let times = [crate::engine::taken_at(options), in_payload, upstream];
        times.into_iter().flatten().find(|&time| clock.is_plausible(time, now))
    }
}
