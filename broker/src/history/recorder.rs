//! Knows the series, and keeps their newest readings in memory until the next batch.

use motemq_wire::topic::matches;

use super::batch::{Batch, Pending, Series};
use super::clock::{Clock, LATEST};
use super::fields::{Fields, MAX_FIELDS, MAX_PAYLOAD, is_within};
use super::settings::Settings;
use super::value::Value;
use super::{MAX_TOPIC, Map, Parsed};
use crate::engine::{Charge, Meter, NEVER, Observed, Throttle, Topic};

/// A topic's entry with its hash and its name's header, and a field's.
const TOPIC_COST: usize = size_of::<(Topic, Recorded)>() + 64;
const FIELD_COST: usize = 48;

#[derive(Debug)]
pub struct Recorder {
    settings: Settings,
    topics: Map<Topic, Recorded>,
    /// The index of the latest topic. Publishers repeat topics, and a repeat needs no search.
    latest: usize,
    series: usize,
    memory_budget: usize,
    series_charge: Charge,
    pending_charge: Charge,
    /// When the next batch is due. It is 0 if the pending readings take too much memory to wait.
    deadline: u64,
    /// The values of a message that was held.
    fields: Fields,
    pub skipped: Skipped,
    log: Throttle,
}

/// How many messages were not kept whole, by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Skipped {
    pub series: u64,
    pub memory: u64,
    pub size: u64,
    pub age: u64,
    pub watched: u64,
}

#[derive(Debug, Default)]
struct Recorded {
    fields: Vec<Box<str>>,
    last_at: u64,
    pending: Vec<u8>,
    /// When the interval of the latest message began.
    interval_at: u64,
    /// The last of the messages that have come since in that interval. It is parsed only when the
    /// interval is over, so that a flood costs little, and yet a switch's last state is kept.
    held: Option<Box<Held>>,
}

#[derive(Debug, Default)]
struct Held {
    time: u64,
    is_arrival: bool,
    options_len: usize,
    /// The options, and then the payload.
    bytes: Vec<u8>,
}

impl Skipped {
    /// Each cause's name, its count, and its explanation.
    pub fn causes(self) -> [(&'static str, u64, &'static str); 5] {
        [
            (
                "too-many-series",
                self.series,
                "there is no room for a new series; delete some, narrow history.topics, or raise history.max_series or memory.budget",
            ),
            (
                "memory",
                self.memory,
                "readings come faster than they are written; check the disk, or raise history.interval or memory.budget",
            ),
            (
                "too-large",
                self.size,
                "a payload has over 16 KiB or 256 values, or a name is too long; send less at a time",
            ),
            (
                "too-old",
                self.age,
                "a reading is older than history.retention; check the device's clock",
            ),
            (
                "too-many-watched",
                self.watched,
                "alerts or summaries have too many topics; narrow their filters, or raise memory.budget",
            ),
        ]
    }
}

impl Recorder {
    pub(super) fn new(
        settings: &Settings,
        memory_budget: usize,
        lasting: &Meter,
        passing: &Meter,
    ) -> Self {
        Self {
            settings: settings.clone(),
            topics: Map::default(),
            latest: 0,
            series: 0,
            memory_budget,
            series_charge: lasting.charge(0),
            pending_charge: passing.charge(0),
            deadline: NEVER,
            fields: Fields::default(),
            skipped: Skipped::default(),
            log: Throttle::default(),
        }
    }

    /// Takes the series that the store has. They are kept even if the limits have been lowered.
    pub fn restore(&mut self, all: Vec<Series>) {
        for Series { topic, mut fields, last_at } in all {
            fields.truncate(MAX_FIELDS);
            self.topics
                .insert(Topic::stored(&topic), Recorded { fields, last_at, ..Recorded::default() });
        }
        self.recount();
    }

    pub fn series_count(&self) -> usize {
        self.series
    }

    /// Each topic, in no order, with its fields and the time of its latest reading.
    pub fn topics(&self) -> impl Iterator<Item = (&Topic, &[Box<str>], u64)> {
        self.topics.iter().map(|(topic, recorded)| (topic, &recorded.fields[..], recorded.last_at))
    }

    pub fn all_series(&self) -> Vec<Series> {
        self.topics.iter().map(|(topic, recorded)| recorded.series(topic)).collect()
    }

    /// Takes all that is pending. The charge counts its memory.
    pub fn take_batch(&mut self) -> (Batch, Charge) {
        let mut topics = Vec::new();
        for index in 0..self.topics.len() {
            self.release(index);
            let (topic, recorded) = self.topics.get_index_mut(index).expect("it is in range");
            if !recorded.pending.is_empty() {
                topics.push((recorded.series(topic), std::mem::take(&mut recorded.pending)));
            }
        }
        let empty = self.pending_charge.meter().charge(0);
        self.deadline = NEVER;
        (
            Batch::new(topics, self.settings.interval),
            std::mem::replace(&mut self.pending_charge, empty),
        )
    }

    /// Copies what is pending for some topics.
    pub fn copy_batch(&mut self, topics: &[Box<str>]) -> Batch {
        let copies = topics.iter().filter_map(|topic| {
            let index = self.topics.get_index_of(&**topic)?;
            self.release(index);
            let (topic, recorded) = self.topics.get_index(index)?;
            (!recorded.pending.is_empty())
                .then(|| (recorded.series(topic), recorded.pending.clone()))
        });
        Batch::new(copies.collect(), self.settings.interval)
    }

    /// Forgets the `doomed` series, and returns how many they were. Nothing may be pending.
    pub fn remove(&mut self, doomed: &dyn Fn(&str, &str) -> bool) -> usize {
        let before = self.series;
        self.retain(&mut |topic, recorded| {
            recorded.fields.retain(|field| !doomed(topic, field));
            !recorded.fields.is_empty()
        });
        before - self.series
    }

    /// Forgets the topics that have had no reading since `time`.
    pub fn expire(&mut self, time: u64) {
        self.retain(&mut |_, it| it.last_at >= time || !it.pending.is_empty() || it.held.is_some());
    }

    pub(super) fn deadline(&self) -> u64 {
        self.deadline
    }

    /// Holds a plain message that is not the first of its interval, and returns whether it is one.
    #[inline(always)]
    pub(super) fn thin(&mut self, message: &Observed<'_>) -> bool {
        let &Observed { topic, options, received_at, now, .. } = message;
        let is_plain =
            options.is_empty() && received_at == now.wall && self.settings.time_field.is_none();
        let is_held = |it: &Recorded| {
            it.held.is_some() && now.wall.wrapping_sub(it.interval_at) < self.settings.interval
        };
        let is_next = is_plain && find(&self.topics, &mut self.latest, topic).is_some_and(is_held);
        is_next
            && Fields::may_be_in(options, message.payload)
            && (self.hold(message, now.wall, true), true).1
    }

    pub(super) fn record(&mut self, parsed: &mut Parsed<'_>, clock: &Clock, arrival: u64) {
        let (message, interval) = (parsed.message, self.settings.interval);
        if !self.settings.topics.iter().any(|filter| matches(filter, message.topic)) {
            return;
        }
        let (before, taken_at) = (self.skipped, parsed.taken_at(clock));
        let (time, is_arrival) = (taken_at.unwrap_or(arrival), taken_at.is_none());
        match find(&self.topics, &mut self.latest, message.topic) {
            Some(known) if time.wrapping_sub(known.interval_at) < interval => {
                self.hold(message, time, is_arrival)
            }
            known => {
                let (is_known, fields) = (known.is_some(), parsed.fields());
                self.skipped.size += u64::from(fields.is_cut_short());
                if fields.iter().all(|(_, value)| value == Value::Gap && !is_known) {
                    // There is nothing to record.
                } else if message.topic.len() > MAX_TOPIC {
                    self.skipped.size += 1;
                } else if time < arrival.saturating_sub(self.settings.retention) {
                    self.skipped.age += 1;
                } else if self.pending_charge.bytes() >= self.pending_limit(message) {
                    self.skipped.memory += 1;
                } else if is_known || self.add_topic(message) {
                    self.release(self.latest);
                    self.add(self.latest, fields, time, is_arrival, message.spare_memory > 0);
                    self.topics[self.latest].interval_at = time - time % interval.max(1);
                }
            }
        }
        match self.pending_charge.bytes() {
            0 => {}
            bytes if bytes >= self.pending_limit(message) / 2 => self.deadline = 0,
            _ => self.deadline = self.deadline.min(message.now.after(self.settings.flush)),
        }
        if self.skipped != before {
            self.log_skipped(before, message);
        }
    }

    /// Moves what is pending by a `step` of the clock, and has it written.
    pub(super) fn shift(&mut self, step: i64, now: u64) {
        for index in 0..self.topics.len() {
            self.release(index);
            let recorded = &mut self.topics[index];
            let (old, mut latest) = (std::mem::take(&mut recorded.pending), None);
            for mut pending in Pending::all(&old) {
                if pending.is_arrival {
                    pending.time = pending.time.saturating_add_signed(step).min(LATEST);
                    latest = latest.max(Some(pending.time));
                }
                pending.put(&mut recorded.pending);
            }
            (recorded.last_at, recorded.interval_at) =
                (recorded.last_at.max(latest.unwrap_or(0)), 0);
            self.pending_charge.remove(old.capacity());
            self.pending_charge.add(recorded.pending.capacity());
        }
        if self.deadline != NEVER {
            self.deadline = self.deadline.min(now);
        }
    }

    /// Holds a message of the latest topic.
    #[inline]
    fn hold(&mut self, message: &Observed<'_>, time: u64, is_arrival: bool) {
        let (&Observed { options, payload, .. }, limit) = (message, self.pending_limit(message));
        let recorded = &mut self.topics[self.latest];
        let (len, slot) = (options.len() + payload.len(), &mut recorded.held);
        let room = slot.as_ref().map_or(0, |held| held.bytes.capacity());
        if len > room {
            if len > MAX_PAYLOAD || self.pending_charge.bytes() + len > limit {
                return;
            }
            let new = Held { bytes: Vec::with_capacity(len + 16), ..Held::default() };
            self.pending_charge.add(new.cost());
            self.pending_charge.remove(slot.replace(Box::new(new)).map_or(0, |old| old.cost()));
        }
        let Some(held) = slot else { return };
        recorded.last_at = recorded.last_at.max(time);
        (held.time, held.is_arrival, held.options_len) = (time, is_arrival, options.len());
        held.bytes.clear();
        if !options.is_empty() {
            held.bytes.extend_from_slice(options);
        }
        held.bytes.extend_from_slice(payload);
    }

    /// Records the message that a topic holds, if any.
    fn release(&mut self, index: usize) {
        let Some(held) = self.topics[index].held.take() else { return };
        self.pending_charge.remove(held.cost());
        let (mut fields, (options, payload)) =
            (std::mem::take(&mut self.fields), held.bytes.split_at(held.options_len));
        fields.read(options, payload, self.settings.time_field.as_deref());
        self.add(index, &fields, held.time, held.is_arrival, true);
        self.fields = fields;
    }

    fn add(&mut self, index: usize, fields: &Fields, time: u64, is_arrival: bool, may_grow: bool) {
        let recorded = &mut self.topics[index];
        let (capacity, mut lacks_series) = (recorded.pending.capacity(), false);
        for (position, (path, value)) in fields.iter().enumerate() {
            let mut put = |field: usize| {
                Pending { time, is_arrival, field: field as u8, value }.put(&mut recorded.pending);
            };
            // Fields mostly come in the same order each time.
            let is_it = |&field: &usize| recorded.fields.get(field).is_some_and(|it| **it == *path);
            if value == Value::Gap {
                let fields = 0..recorded.fields.len();
                fields.filter(|&field| is_within(&recorded.fields[field], path)).for_each(put);
            } else if let Some(field) =
                [position].into_iter().chain(0..recorded.fields.len()).find(is_it)
            {
                put(field);
            } else if self.series < self.settings.max_series
                && recorded.fields.len() < MAX_FIELDS
                && self.series_charge.bytes() < self.memory_budget / 8
                && may_grow
            {
                put(recorded.fields.len());
                recorded.fields.push(path.into());
                self.series += 1;
                self.series_charge.add(FIELD_COST + path.len());
            } else {
                lacks_series = true;
            }
        }
        recorded.last_at = recorded.last_at.max(time);
        self.pending_charge.add(recorded.pending.capacity() - capacity);
        self.skipped.series += u64::from(lacks_series);
    }

    /// Makes a new topic the latest, if there is room for it and its first series.
    fn add_topic(&mut self, message: &Observed<'_>) -> bool {
        let cost = TOPIC_COST + message.topic.len();
        let has_room = self.series < self.settings.max_series
            && self.series_charge.bytes() + cost < self.memory_budget / 8
            && message.spare_memory > cost;
        if has_room {
            self.series_charge.add(cost);
            self.latest = self.topics.insert_full(message.topic.clone(), Recorded::default()).0;
        }
        self.skipped.series += u64::from(!has_room);
        has_room
    }

    /// The most memory for pending readings. The batch that is being written takes as much again.
    #[inline]
    fn pending_limit(&self, message: &Observed<'_>) -> usize {
        self.memory_budget / if message.spare_memory > 0 { 16 } else { 128 }
    }

    fn retain(&mut self, keep: &mut dyn FnMut(&Topic, &mut Recorded) -> bool) {
        self.topics.retain(keep);
        self.recount();
    }

    fn recount(&mut self) {
        let fields = || self.topics.values().flat_map(|recorded| &recorded.fields);
        let topics = self.topics.keys().map(|topic| TOPIC_COST + topic.len());
        self.series = fields().count();
        self.series_charge.set(topics.chain(fields().map(|it| FIELD_COST + it.len())).sum());
    }

    #[cold]
    fn log_skipped(&mut self, before: Skipped, message: &Observed<'_>) {
        let mut causes = self.skipped.causes().into_iter().zip(before.causes());
        // A limit that stays reached is logged less and less often.
        if let Some(((_, count, why), _)) = causes.find(|(now, before)| now.1 > before.1)
            && count.is_power_of_two()
            && self.log.pass(message.now.steady).is_some()
        {
            tracing::warn!(
                "the history skipped readings on {}: {why} ({count} so far)",
                message.topic
            );
        }
    }
}

/// Finds a topic, and makes it the `latest`.
#[inline(always)]
fn find<'a>(
    topics: &'a Map<Topic, Recorded>,
    latest: &mut usize,
    topic: &Topic,
) -> Option<&'a Recorded> {
    match topics.get_index(*latest) {
        Some((own, recorded)) if own.is(topic) || own == topic => Some(recorded),
        _ => topics.get_full(topic).map(|(index, _, recorded)| (*latest = index, recorded).1),
    }
}

impl Recorded {
    fn series(&self, topic: &Topic) -> Series {
        Series { topic: (**topic).into(), fields: self.fields.clone(), last_at: self.last_at }
    }
}

impl Held {
    fn cost(&self) -> usize {
        size_of::<Self>() + self.bytes.capacity()
    }
}
