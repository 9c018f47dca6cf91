//! Watches topics for values past a threshold, and for silence.
//!
//! Each state is published as a retained message, and that message is also where it is stored.

use motemq_wire::topic::matches;

use super::clock::Clock;
use super::export::{json_string, rfc3339};
use super::outbox::{Outbox, Outgoing};
use super::settings::AlertRule;
use super::value::Value;
use super::{Map, Parsed};
use crate::engine::{Charge, Meter, NEVER, Topic};

/// The topic of a state is this, the alert's name, and the topic that it watches.
pub const ALERT_PREFIX: &str = "motemq/alerts/";
/// Has the alerts that were made through the API, and when each topic was last seen.
pub const ALERTS_FILE: &str = "alerts.v1";
/// Timers are checked all at once, and so no more often than this.
const CHECK_INTERVAL: u64 = 100;
/// A check that is this late shows that the broker was paused, and could hear nothing.
const PAUSE: u64 = 2_000;
const STATE_COST: usize = 2 * size_of::<(Topic, AlertState)>();

#[derive(Debug)]
pub struct Alerts {
    all: Vec<(AlertRule, Map<Topic, AlertState>)>,
    /// No timer is due before this.
    check_at: u64,
    /// Whether a topic has been seen since [`take_seen`](Self::take_seen).
    has_seen: bool,
    limit: usize,
    charge: Charge,
}

/// One alert's state for one topic.
#[derive(Clone, Copy, Debug, Default)]
pub struct AlertState {
    /// `None` until a state has been published.
    pub is_firing: Option<bool>,
    /// When that last changed, in milliseconds since 1970.
    pub since: Option<u64>,
    /// When the topic last had a reading, in milliseconds since 1970.
    pub seen_at: Option<u64>,
    pub value: Option<Value>,
    /// The time of that value, if it gave one. An earlier one says nothing about the present.
    taken_at: u64,
    /// When it fires unless a reading prevents that, by the steady clock.
    fires_at: Option<u64>,
}

impl Alerts {
    pub(super) fn new(memory_budget: usize, meter: &Meter) -> Self {
        let (limit, charge) = (memory_budget / 16, meter.charge(0));
        Self { all: Vec::new(), check_at: NEVER, has_seen: false, limit, charge }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&AlertRule, &Map<Topic, AlertState>)> {
        self.all.iter().map(|(rule, states)| (rule, states))
    }

    /// Whether a time of last contact has changed since the last [`take_seen`](Self::take_seen).
    pub fn has_seen(&self) -> bool {
        self.has_seen
    }

    /// When each alert for silence last saw each of its topics.
    pub fn take_seen(&mut self) -> Vec<(String, String, u64)> {
        self.has_seen = false;
        let silent = self.iter().filter(|(rule, _)| rule.silent_for.is_some());
        let states = silent.flat_map(|(rule, states)| states.iter().map(move |it| (rule, it)));
        let seen = |(rule, (topic, state)): (&AlertRule, (&Topic, &AlertState))| {
            Some((rule.name.clone(), (**topic).into(), state.seen_at?))
        };
        states.filter_map(seen).collect()
    }

    /// Adds an alert, or replaces the one with its name. The topics that both watch keep their states.
    pub fn set(&mut self, rule: AlertRule, now: u64, outbox: &mut Outbox) {
        let old =
            self.all.iter().position(|it| it.0.name == rule.name).map(|it| self.all.remove(it).1);
        let (name, filter) = (rule.name.clone(), rule.filter.clone());
        let is_awaited = rule.silent_for.is_some() && !filter.contains(['+', '#']);
        self.all.push((rule, Map::default()));
        if is_awaited {
            // A single topic can be missed even if it was never seen.
            self.restore(&name, &filter, now, |_| {});
        }
        for (topic, state) in old.into_iter().flatten() {
            self.charge.remove(STATE_COST + topic.len());
            if !self.restore(&name, &topic, now, |new| {
                *new = AlertState { fires_at: new.fires_at, ..state }
            }) {
                outbox.push(clearing(&name, &topic));
            }
        }
    }

    /// Removes an alert and clears its states. Returns whether there was one.
    pub fn remove(&mut self, name: &str, outbox: &mut Outbox) -> bool {
        let Some(index) = self.all.iter().position(|it| it.0.name == name) else { return false };
        for topic in self.all.remove(index).1.keys() {
            self.charge.remove(STATE_COST + topic.len());
            outbox.push(clearing(name, topic));
        }
        true
    }

    /// Takes a retained message from before the start, or clears it if no alert watches its topic.
    pub fn restore_state(
        &mut self,
        state_topic: &str,
        payload: &[u8],
        now: u64,
        outbox: &mut Outbox,
    ) {
        let Some((name, topic)) = split(state_topic) else { return };
        let state = serde_json::from_slice::<serde_json::Value>(payload).unwrap_or_default();
        let since = state["time"].as_str().and_then(crate::engine::rfc3339);
        let is_firing = Some(state["state"] == "firing");
        if !self.restore(name, topic, now, |it| (it.is_firing, it.since) = (is_firing, since)) {
            outbox.push(clearing(name, topic));
        }
    }

    pub fn restore_seen(&mut self, name: &str, topic: &str, time: u64) {
        let states = self.all.iter_mut().find(|it| it.0.name == name).map(|it| &mut it.1);
        states.and_then(|it| it.get_mut(topic)).into_iter().for_each(|it| it.seen_at = Some(time));
    }

    pub(super) fn deadline(&self) -> u64 {
        self.check_at
    }

    /// Returns false if an alert had no room for the message's topic.
    pub(super) fn evaluate(
        &mut self,
        parsed: &mut Parsed<'_>,
        clock: &Clock,
        time: u64,
        outbox: &mut Outbox,
    ) -> bool {
        let (message, mut has_room) = (parsed.message, true);
        if let Some((name, topic)) = split(message.topic) {
            // Whoever clears a state says that its device is gone for good.
            let states =
                self.all.iter_mut().find(|it| it.0.name == name && message.payload.is_empty());
            if states.and_then(|it| it.1.swap_remove(topic)).is_some() {
                self.charge.remove(STATE_COST + topic.len());
            }
            return true;
        }
        for (rule, states) in self.all.iter_mut().filter(|it| matches(&it.0.filter, message.topic))
        {
            let (field, known) = (rule.field.as_deref(), states.contains_key(message.topic));
            let value = parsed.fields().get(field.unwrap_or_default());
            let counts = match (rule.silent_for, value) {
                (Some(_), _) if field.is_none() => !message.payload.is_empty(),
                (None, Some(Value::Gap)) => known,
                (_, value) => value.is_some_and(|value| value != Value::Gap),
            };
            if !counts {
                continue;
            } else if outbox.is_full() || (!known && self.charge.bytes() >= self.limit) {
                has_room = false;
                continue;
            } else if !known {
                self.charge.add(STATE_COST + message.topic.len());
            }
            let (state, taken_at) =
                (states.entry(message.topic.clone()).or_default(), parsed.taken_at(clock));
            (state.seen_at, self.has_seen) =
                (Some(time), self.has_seen || rule.silent_for.is_some());
            if rule.silent_for.is_none() && taken_at.is_some_and(|it| it < state.taken_at) {
                continue;
            }
            (state.value, state.taken_at) = (value, taken_at.unwrap_or(0).min(time));
            let is_firing = state.judge(rule, message.now.steady);
            state.change(is_firing, rule, message.topic, time, outbox);
            self.check_at = self.check_at.min(state.fires_at.unwrap_or(NEVER));
        }
        has_room
    }

    pub(super) fn handle_due(&mut self, now: u64, time: u64, outbox: &mut Outbox) {
        if now < self.check_at {
            return;
        }
        let was_paused = now - std::mem::replace(&mut self.check_at, NEVER) >= PAUSE;
        for (rule, states) in &mut self.all {
            for (topic, state) in states.iter_mut().filter(|it| it.1.fires_at.is_some()) {
                if was_paused {
                    state.fires_at = Some(now + rule.silent_for.unwrap_or(PAUSE));
                } else if state.fires_at <= Some(now) && !outbox.is_full() {
                    state.fires_at = None;
                    state.change(true, rule, topic, time, outbox);
                }
                self.check_at = self.check_at.min(state.fires_at.unwrap_or(NEVER));
            }
        }
        self.check_at = self.check_at.max(now + CHECK_INTERVAL);
    }

    /// Gives an alert a state for `topic`, if it watches that. Its silence is counted from `now`, since
    /// nothing could be heard before.
    fn restore(
        &mut self,
        name: &str,
        topic: &str,
        now: u64,
        change: impl FnOnce(&mut AlertState),
    ) -> bool {
        let watches = |it: &&mut (AlertRule, _)| it.0.name == name && matches(&it.0.filter, topic);
        let Some((rule, states)) = self.all.iter_mut().find(watches) else { return false };
        if !states.contains_key(topic) {
            self.charge.add(STATE_COST + topic.len());
        }
        let state = states.entry(Topic::stored(topic)).or_default();
        state.fires_at = rule.silent_for.map(|silence| now + silence);
        change(state);
        self.check_at = self.check_at.min(state.fires_at.unwrap_or(NEVER));
        true
    }
}

impl AlertState {
    /// Sets the timer after a reading, and returns whether the alert fires now.
    fn judge(&mut self, rule: &AlertRule, now: u64) -> bool {
        let was_firing = self.is_firing == Some(true);
        if let Some(silence) = rule.silent_for {
            self.fires_at = Some(now + silence);
            return false;
        }
        let Some(value) = self.value.and_then(Value::to_f64) else {
            // A gap neither proves the fault nor ends it.
            self.fires_at = None;
            return was_firing;
        };
        let margin = if was_firing { rule.hysteresis } else { 0.0 };
        let is_past = rule.above.is_some_and(|limit| value > limit - margin)
            || rule.below.is_some_and(|limit| value < limit + margin);
        let waits = is_past && !was_firing && rule.hold > 0;
        self.fires_at = waits.then(|| self.fires_at.unwrap_or(now + rule.hold));
        is_past && !waits
    }

    /// Publishes the state, if it is another than before.
    fn change(
        &mut self,
        is_firing: bool,
        rule: &AlertRule,
        topic: &str,
        time: u64,
        outbox: &mut Outbox,
    ) {
        let previous = self.is_firing.replace(is_firing);
        if previous == Some(is_firing) {
            return;
        }
        self.since = Some(time);
        let word = |is_firing| if is_firing { "\"firing\"".to_owned() } else { "\"ok\"".into() };
        let quoted_time = |time| format!("\"{}\"", rfc3339(time));
        let members = [
            ("state", Some(word(is_firing))),
            ("previous", previous.map(word)),
            ("alert", Some(json_string(&rule.name))),
            ("topic", Some(json_string(topic))),
            ("field", rule.field.as_deref().map(json_string)),
            ("value", self.value.map(|value| value.to_string())),
            ("time", Some(quoted_time(time))),
            ("last_seen", self.seen_at.map(quoted_time)),
        ];
        let members =
            members.into_iter().filter_map(|(name, json)| Some(format!("\"{name}\":{}", json?)));
        let payload = format!("{{{}}}", Vec::from_iter(members).join(","));
        outbox.push(Outgoing { payload, ..clearing(&rule.name, topic) });
    }
}

/// The alert's name and the watched topic, if this is the topic of a state.
fn split(state_topic: &str) -> Option<(&str, &str)> {
    state_topic.strip_prefix(ALERT_PREFIX)?.split_once('/')
}

fn clearing(name: &str, topic: &str) -> Outgoing {
    let topic = format!("{ALERT_PREFIX}{name}/{topic}");
    Outgoing { topic, payload: String::new(), retain: true, taken_at: None }
}
