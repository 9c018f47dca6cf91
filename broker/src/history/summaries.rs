//! Sums up each topic's readings by period, to be published when the period ends.

use motemq_wire::topic::matches;

use super::aggregate::Aggregate;
use super::clock::Clock;
use super::export::{json_string, rfc3339};
use super::fields::MAX_FIELDS;
use super::outbox::{Outbox, Outgoing};
use super::settings::SummaryRule;
use super::value::Value;
use super::{Map, Parsed};
use crate::engine::{Charge, Meter, NEVER, Topic};

const ENTRY_COST: usize = 160;

/// What each field of a topic had in one period.
type Summary = Vec<(Box<str>, Aggregate)>;

#[derive(Debug)]
pub struct Summaries {
    rules: Vec<(SummaryRule, Open)>,
    limit: usize,
    charge: Charge,
}

/// A rule's summaries that are yet to be published.
#[derive(Debug)]
struct Open {
    /// By topic and by the start of their period. A late reading has a period of its own.
    all: Map<(Topic, u64), Summary>,
    /// When the period ends in which they were begun, by the steady clock.
    due: u64,
}

impl Summaries {
    pub fn new(rules: &[SummaryRule], memory_budget: usize, meter: &Meter) -> Self {
        let rules = rules.iter().map(|it| (it.clone(), Open { all: Map::default(), due: NEVER }));
        Self { rules: rules.collect(), limit: memory_budget / 16, charge: meter.charge(0) }
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    pub fn deadline(&self) -> u64 {
        self.rules.iter().map(|(_, open)| open.due).min().unwrap_or(NEVER)
    }

    /// Returns false if a value found no room.
    pub fn add(&mut self, parsed: &mut Parsed<'_>, clock: &Clock, arrival: u64) -> bool {
        let (topic, now, mut has_room) = (parsed.message.topic, parsed.message.now, true);
        for (rule, open) in &mut self.rules {
            // Two brokers would otherwise sum up each other's summaries for ever.
            if !matches(&rule.filter, topic) || topic.starts_with(&rule.prefix) {
                continue;
            }
            let time = parsed.taken_at(clock).unwrap_or(arrival);
            let key = (topic.clone(), time - time % rule.period);
            for (path, value) in parsed.fields().iter().filter(|it| it.1 != Value::Gap) {
                let known = open.all.get(&key).map_or(&[][..], |fields| fields);
                let index = known.iter().position(|it| *it.0 == *path).unwrap_or(known.len());
                if index == known.len()
                    && (index == MAX_FIELDS || self.charge.bytes() >= self.limit)
                {
                    has_room = false;
                    continue;
                }
                let fields = open.all.entry(key.clone()).or_default();
                if index == fields.len() {
                    fields.push((path.into(), Aggregate::default()));
                    self.charge.add(ENTRY_COST + path.len() + topic.len());
                }
                fields[index].1.add(value);
                open.due = open.due.min(now.after(rule.period - arrival % rule.period));
            }
        }
        has_room
    }

    /// `time` is that of the history's clock.
    pub fn handle_due(&mut self, now: u64, time: u64, outbox: &mut Outbox) {
        for (rule, open) in self.rules.iter_mut().filter(|(_, open)| open.due <= now) {
            open.due = NEVER;
            for ((topic, start), fields) in std::mem::take(&mut open.all) {
                // A reading can come between the end of a period and this call.
                let is_early = time.wrapping_sub(start) < rule.period;
                if is_early || outbox.is_full() {
                    let wait = if is_early { rule.period - time % rule.period } else { 100 };
                    open.due = open.due.min(now.saturating_add(wait));
                    open.all.insert((topic, start), fields);
                    continue;
                }
                self.charge
                    .remove(fields.iter().map(|it| ENTRY_COST + it.0.len() + topic.len()).sum());
                let (topic, payload) =
                    (format!("{}{}", rule.prefix, &*topic), describe(start, fields));
                outbox.push(Outgoing { topic, payload, retain: false, taken_at: Some(start) });
            }
        }
    }
}

fn describe(start: u64, fields: Summary) -> String {
    let fields = fields.into_iter().map(|(path, aggregate)| {
        let name = json_string(if path.is_empty() { "value" } else { &path });
        let (count, [(_, min), (_, mean), (_, max)]) = (aggregate.count(), aggregate.values());
        format!(r#"{name}:{{"min":{min},"mean":{mean},"max":{max},"count":{count}}}"#)
    });
    format!(r#"{{"time":"{}","fields":{{{}}}}}"#, rfc3339(start), Vec::from_iter(fields).join(","))
}
