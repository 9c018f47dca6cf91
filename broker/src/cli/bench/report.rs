//! A run's result, for people or as JSON.

use std::io::Write;

use clap::ValueEnum;
use serde::Serialize;

use super::{Plan, Result, Scenario};

#[derive(Serialize)]
pub struct Report {
    pub url: String,
    pub scenario: Scenario,
    pub name: String,
    pub qos: u8,
    pub size: usize,
    pub clients: usize,
    pub topics: usize,
    pub window: usize,
    pub durable: bool,
    pub alias: bool,
    #[serde(flatten)]
    pub messages: Option<Messages>,
    #[serde(flatten)]
    pub connections: Option<Connections>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub round_trip_us: Option<Latency>,
}

#[derive(Serialize)]
pub struct Messages {
    /// From the first publish to the last delivery or confirm.
    pub seconds: f64,
    /// At QoS 1, all of them were confirmed. For drain, how many were expected.
    pub published: u64,
    /// Summed over all consumers, without duplicates.
    pub received: u64,
    pub lost: u64,
    pub duplicated: u64,
    pub out_of_order: u64,
    /// Messages received; for fill, messages confirmed.
    pub per_second: f64,
    /// The bench's own CPU time. If it is close to `seconds`, the bench may have been the
    /// bottleneck.
    pub load_cpu_seconds: f64,
}

#[derive(Serialize)]
pub struct Connections {
    pub connect_seconds: f64,
    pub held_seconds: f64,
}

/// Percentiles, in microseconds.
#[derive(Debug, PartialEq, Serialize)]
pub struct Latency {
    p50: f64,
    p90: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

impl Report {
    pub fn new(plan: &Plan) -> Self {
        let Plan { scenario, qos, size, clients, topics, window, durable, alias, .. } = *plan;
        Self {
            url: plan.target.to_string(),
            scenario,
            name: plan.name.clone(),
            qos,
            size,
            clients,
            topics,
            window,
            durable,
            alias,
            messages: None,
            connections: None,
            round_trip_us: None,
        }
    }

    pub fn print(&self, json: bool) -> Result<()> {
        let mut out = std::io::stdout().lock();
        if json {
            return Ok(writeln!(out, "{}", serde_json::to_string(self)?)?);
        }
        writeln!(out, "{}", self.title())?;
        for (label, value) in self.rows() {
            writeln!(out, "  {label:<20}{value:>14}")?;
        }
        if let (Scenario::Fill, Some(Messages { published, .. })) = (self.scenario, &self.messages)
        {
            let Self { url, name, size, topics, .. } = self;
            let mut flags = format!("--name {name} --count {published} --size {size}");
            flags.extend((*topics > 1).then(|| format!(" --topics {topics}")));
            writeln!(out, "To take them: motemq bench {url} --scenario drain {flags}")?;
        }
        Ok(())
    }

    fn title(&self) -> String {
        let Self { url, qos, size, window, .. } = self;
        let scenario = self.scenario.to_possible_value().unwrap_or_else(|| "".into());
        let scenario = scenario.get_name();
        if self.messages.is_none() {
            return format!("{scenario} on {url}");
        }
        let durable = if self.durable { ", durable" } else { "" };
        let alias = if self.alias { ", aliased" } else { "" };
        format!("{scenario} on {url}: QoS {qos}, {size} bytes, window {window}{durable}{alias}")
    }

    fn rows(&self) -> Vec<(&'static str, String)> {
        let seconds = |seconds: f64| format!("{seconds:.3} s");
        let mut rows = Vec::new();
        if self.clients > 1 {
            rows.push(("clients", count(self.clients as u64)));
        }
        if let Some(connections) = &self.connections {
            rows.push(("connected in", seconds(connections.connect_seconds)));
            rows.push(("held for", seconds(connections.held_seconds)));
        }
        if let Some(messages) = &self.messages {
            rows.push(("messages a second", count(messages.per_second as u64)));
            rows.push(("time", seconds(messages.seconds)));
            rows.push(("this tool's CPU time", seconds(messages.load_cpu_seconds)));
            let label = if self.scenario == Scenario::Drain { "expected" } else { "published" };
            rows.push((label, count(messages.published)));
            if self.scenario != Scenario::Fill {
                rows.push(("received", count(messages.received)));
                rows.push(("lost", count(messages.lost)));
                rows.push(("duplicated", count(messages.duplicated)));
                rows.push(("out of order", count(messages.out_of_order)));
            }
        }
        if let Some(Latency { p50, p90, p99, p999, max }) = self.round_trip_us {
            let times =
                [("median", p50), ("90%", p90), ("99%", p99), ("99.9%", p999), ("slowest", max)];
            rows.extend(times.map(|(label, micros)| (label, format!("{micros:.1} µs"))));
        }
        rows
    }
}

impl Latency {
    /// Nearest-rank percentiles, if there is any sample.
    pub fn of(mut nanos: Vec<u32>) -> Option<Self> {
        nanos.sort_unstable();
        let at = |thousandths: u64| {
            let rank = (nanos.len() as u64 * thousandths).div_ceil(1000) as usize;
            Some(f64::from(nanos[rank.checked_sub(1)?]) / 1000.0)
        };
        Some(Self { p50: at(500)?, p90: at(900)?, p99: at(990)?, p999: at(999)?, max: at(1000)? })
    }
}

/// A number with commas between its thousands.
pub fn count(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", count(thousands), number % 1000),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let latency = Latency::of((1..=200).rev().map(|micros| micros * 1000).collect());
        let expected = Latency { p50: 100.0, p90: 180.0, p99: 198.0, p999: 200.0, max: 200.0 };
        assert_eq!(latency, Some(expected));
        assert_eq!(Latency::of(Vec::new()), None);
    }
}
