//! What was last published to each topic, and how often. None of it is stored.

use indexmap::IndexMap;
use smallvec::SmallVec;

use crate::engine::model::{Charge, Content, Meter, Topic};

/// How much of a payload is kept, and the most options that are kept with a whole one.
const KEPT_PAYLOAD: usize = 256;
const KEPT_OPTIONS: usize = 512;
/// While half of the limit is free, this much is kept for a topic that is slower than `SLOW`
/// messages in a window. Copying as much from a faster one would cost too much time.
const KEPT_IF_SLOW: usize = 16 * 1024;
const SLOW: u32 = 20;
/// A rate is measured over at least this long.
const WINDOW: u32 = 2_000;
/// A topic that has been silent for this long is evicted for a new one, if room is short.
const STALE: u64 = 10 * 60 * 1_000;
/// How many topics are tried for eviction, for each new one.
const EVICTION_TRIES: usize = 2;

/// Statistics for as many topics as fit a limit.
#[derive(Debug)]
pub struct TopicStats {
    all: IndexMap<Topic, Activity, foldhash::fast::RandomState>,
    /// The index of the latest topic. Publishers repeat topics, and a repeat needs no search.
    latest: usize,
    /// Where the search for a stale topic goes on.
    clock_hand: usize,
    /// In bytes. With 0, nothing is tracked or counted.
    limit: usize,
    /// Messages whose topics found no room.
    untracked: u64,
    charge: Charge,
}

#[derive(Debug, Default)]
pub struct Activity {
    pub messages: u64,
    /// By the steady clock.
    pub heard_at: u64,
    /// The last publisher.
    pub device: u64,
    /// Whether the last message was to be retained.
    pub retain: bool,
    /// Of the last payload.
    pub size: u32,
    options_len: u16,
    /// The last options and the start of the last payload.
    kept: SmallVec<[u8; 16]>,
    /// When the window began, in the steady clock's low bits, and the messages since.
    window: (u32, u32),
    /// Messages a second, in the window before.
    rate: f32,
}

impl TopicStats {
    /// An entry with its hash, its slot in the index, and the header of its name.
    const ENTRY_COST: usize = size_of::<(Topic, Activity)>() + 8 + 16 + 32;

    pub fn new(meter: &Meter) -> Self {
        let (all, charge) = (IndexMap::default(), meter.charge(0));
        Self { all, latest: 0, clock_hand: 0, limit: 0, untracked: 0, charge }
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn untracked(&self) -> u64 {
        self.untracked
    }

    pub fn set_limit(&mut self, bytes: usize) {
        self.limit = bytes;
    }

    pub fn get(&self, topic: &str) -> Option<&Activity> {
        self.all.get(topic)
    }

    /// Finds a topic by its name, and makes it the latest.
    #[inline]
    pub fn look_up(&mut self, name: &str) -> Option<&Topic> {
        let (index, topic, _) = self.all.get_full(name)?;
        self.latest = index;
        Some(topic)
    }

    /// In no order.
    pub fn iter_from(&self, index: usize) -> impl Iterator<Item = (&Topic, &Activity)> {
        self.all.get_range(index..).into_iter().flatten()
    }

    /// Counts a message. It takes at most `spare` more bytes of memory.
    #[inline]
    pub fn note(
        &mut self,
        now: u64,
        device: u64,
        topic: &Topic,
        content: &Content<'_>,
        spare: usize,
    ) {
        let is_latest = |(latest, _): (&Topic, _)| latest.is(topic) || latest == topic;
        if !self.all.get_index(self.latest).is_some_and(is_latest) && !self.find(now, topic, spare)
        {
            return;
        }
        let activity = &mut self.all[self.latest];
        activity.count(now);
        (activity.device, activity.retain) = (device, content.retain);
        let (options, payload) = (content.options, content.payload);
        // A reading mostly has the size of the one before it.
        let is_alike =
            activity.size as usize == payload.len() && activity.kept.len() == payload.len();
        if is_alike
            && options.is_empty()
            && activity.options_len == 0
            && payload.len() <= KEPT_PAYLOAD
        {
            return activity.kept.copy_from_slice(payload);
        }
        let fits = payload.len() <= KEPT_PAYLOAD
            || (payload.len() <= KEPT_IF_SLOW
                && activity.window.1 < SLOW
                && (payload.len() <= activity.kept.capacity()
                    || self.charge.bytes() < self.limit / 2));
        let mut options = if fits && options.len() <= KEPT_OPTIONS { options } else { &[] };
        let mut start = if fits { payload } else { &payload[..KEPT_PAYLOAD] };
        activity.kept.clear();
        let (needed, capacity) = (options.len() + start.len(), activity.kept.capacity());
        if needed > capacity {
            if needed <= spare.min(self.limit.saturating_sub(self.charge.bytes())) {
                self.charge.remove(activity.cost());
                activity.kept.reserve_exact(needed.next_multiple_of(16));
                self.charge.add(activity.cost());
            } else {
                (options, start) = (&[], &start[..start.len().min(capacity)]);
            }
        }
        if !options.is_empty() {
            activity.kept.extend_from_slice(options);
        }
        activity.kept.extend_from_slice(start);
        (activity.options_len, activity.size) = (options.len() as u16, payload.len() as u32);
    }

    /// Forgets topics until `bytes` are free, or none is left.
    pub fn shed(&mut self, bytes: usize) {
        let keep = self.charge.bytes().saturating_sub(bytes);
        while self.charge.bytes() > keep && !self.all.is_empty() {
            self.remove(self.all.len() - 1);
        }
        self.all.shrink_to(2 * self.all.len());
    }

    /// Makes `topic` the latest, unless it is new and there is no room.
    fn find(&mut self, now: u64, topic: &Topic, spare: usize) -> bool {
        if self.limit == 0 {
            return false;
        }
        let found = self.all.get_index_of(topic).or_else(|| self.insert(now, topic, spare));
        self.latest = found.unwrap_or(self.latest);
        self.untracked += u64::from(found.is_none());
        found.is_some()
    }

    #[cold]
    fn insert(&mut self, now: u64, topic: &Topic, spare: usize) -> Option<usize> {
        let cost = Self::ENTRY_COST + topic.len();
        let ceiling = self.limit.min(self.charge.bytes().saturating_add(spare));
        for _ in 0..EVICTION_TRIES {
            if self.charge.bytes() + cost > ceiling && !self.all.is_empty() {
                self.clock_hand = (self.clock_hand + 1) % self.all.len();
                if now - self.all[self.clock_hand].heard_at >= STALE {
                    self.remove(self.clock_hand);
                }
            }
        }
        (self.charge.bytes() + cost <= ceiling).then(|| {
            self.charge.add(cost);
            let activity = Activity { window: (now as u32, 0), ..Activity::default() };
            self.all.insert_full(topic.clone(), activity).0
        })
    }

    fn remove(&mut self, index: usize) {
        if let Some((topic, activity)) = self.all.swap_remove_index(index) {
            self.charge.remove(Self::ENTRY_COST + topic.len() + activity.cost());
        }
    }
}

impl Activity {
    pub fn options(&self) -> &[u8] {
        &self.kept[..self.options_len.into()]
    }

    /// The start of the last payload.
    pub fn payload(&self) -> &[u8] {
        &self.kept[self.options_len.into()..]
    }

    /// Messages a second. It is 0 once three usual intervals have passed in silence.
    pub fn rate(&self, now: u64) -> f32 {
        let (began, count) = self.window;
        let silence = (now - self.heard_at) as f32 / 1e3;
        let current = count as f32 * 1e3 / (now as u32).wrapping_sub(began).max(WINDOW) as f32;
        let recent = silence * 1e3 < WINDOW as f32;
        let previous = if recent || silence * self.rate < 3.0 { self.rate } else { 0.0 };
        previous.max(if recent { current } else { 0.0 })
    }

    #[inline]
    fn count(&mut self, now: u64) {
        // The message that begins a window belongs to the one before.
        self.window.1 = self.window.1.saturating_add((self.messages > 0).into());
        (self.messages, self.heard_at) = (self.messages + 1, now);
        let elapsed = (now as u32).wrapping_sub(self.window.0);
        if elapsed >= WINDOW {
            self.rate = self.window.1 as f32 * 1e3 / elapsed as f32;
            self.window = (now as u32, 0);
        }
    }

    /// What it has on the heap.
    fn cost(&self) -> usize {
        if self.kept.spilled() { self.kept.capacity() + 16 } else { 0 }
    }
}
