//! The banner that a broker prints as it starts.

use std::time::Duration;

use super::bind::Listener;
use crate::access::{Rules, Secret};
use crate::config::{Config, Scheme};
use crate::engine::Durability;

pub struct Banner {
    lines: Vec<(&'static str, String)>,
    access: String,
}

impl Banner {
    pub fn new(config: &Config, rules: &Rules, listeners: &[Listener]) -> Self {
        let mut lines = Vec::from_iter(listeners.iter().map(describe));
        lines.extend(config.serial_ports().map(|url| ("messages", url.to_string())));
        lines.extend(config.uplinks.iter().map(|it| ("uplink", it.upstream.to_string())));
        if !config.cluster.urls.is_empty() {
            let cluster = &config.cluster;
            let confirm = if cluster.replicates { "wait for JetStream" } else { "are local" };
            let urls = cluster.urls.join(",");
            lines.push(("cluster", format!("{} on {urls} (confirms {confirm})", cluster.name)));
        }
        let folder =
            std::path::absolute(&config.data_dir).unwrap_or_else(|_| config.data_dir.clone());
        let unsynced = match config.policy.sync_interval {
            1_000 => "second".into(),
            millis => humantime::format_duration(Duration::from_millis(millis)).to_string(),
        };
        let durability = match config.limits.durability {
            Durability::Sync => "sync: confirmed means safe from a power cut",
            Durability::Interval => &format!("interval: a power cut can lose the last {unsynced}"),
            Durability::Snapshot => "snapshot: a crash loses what came since the last save",
        };
        lines.push(("data", format!("{} ({durability})", folder.display())));
        #[cfg(feature = "history")]
        lines.extend(describe_history(&config.history).map(|text| ("history", text)));
        #[cfg(feature = "tls")]
        if config.tls.cert.is_none() && listeners.iter().any(|it| it.scheme.is_secure()) {
            lines.push(("trust", format!("{} (for --ca)", crate::tls::ca_file(&folder).display())));
        }
        Self { lines, access: rules.to_string() }
    }

    /// `password` is the admin's, if it has just been made.
    pub fn finish(mut self, password: Option<Secret>) -> String {
        let note = "is the admin password; it is shown only this once";
        self.lines.extend(password.map(|it| ("password", format!("{} {note}", it.expose()))));
        self.lines.push(("access", self.access));
        let lines = self.lines.iter().map(|(label, text)| format!("\n  {label:8}  {text}"));
        format!("MoteMQ {}{}", env!("CARGO_PKG_VERSION"), String::from_iter(lines))
    }
}

fn describe(Listener { scheme, address, .. }: &Listener) -> (&'static str, String) {
    let (label, also) = match scheme {
        Scheme::Tcp => ("messages", " (and ws://)"),
        Scheme::Tls => ("messages", " (and wss://)"),
        Scheme::Udp | Scheme::Quic => ("messages", ""),
        #[cfg(feature = "mqttsn")]
        Scheme::MqttSn => ("messages", " (no login; mqttsn.* sets its rights)"),
        Scheme::Http | Scheme::Https if cfg!(feature = "console") => ("console", " (and the API)"),
        Scheme::Http | Scheme::Https if cfg!(feature = "api") => ("http", " (the API)"),
        Scheme::Http | Scheme::Https => ("http", " (/healthz and ws://)"),
    };
    (label, format!("{scheme}://{address}{also}"))
}

#[cfg(feature = "history")]
fn describe_history(settings: &crate::history::Settings) -> Option<String> {
    const DAY: u64 = 24 * 3600 * 1000;
    let topics = match &settings.topics[..] {
        [] => return None,
        [all] if all == "#" => "all topics".into(),
        filters => filters.join(", "),
    };
    let retention = match settings.retention {
        millis if millis > DAY && millis.is_multiple_of(DAY) => format!("{} days", millis / DAY),
        millis => humantime::format_duration(Duration::from_millis(millis)).to_string(),
    };
    let quota = bytesize::ByteSize(settings.quota);
    Some(format!(
        "numbers on {topics}, for {retention} or {quota} (history.topics = [] turns it off)"
    ))
}
