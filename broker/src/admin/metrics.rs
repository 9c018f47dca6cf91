//! The broker's counts in Prometheus's text format. No label takes its values from topics or
//! clients, and only so many groups are listed, so the number of series is bounded.

use std::fmt::{Display, Write};

use super::call::Call;
use super::reply::{self, Answer};
use super::{queues, status};
#[cfg(feature = "cluster")]
use crate::engine::ClusterView;
use crate::engine::{Depth, QueueView, UplinkStatus};
use crate::hub::Core;

/// The most groups that have series of their own.
const MAX_GROUPS: usize = 200;

/// The text so far, and the name of the metric that is being written.
#[derive(Default)]
pub struct Metrics {
    text: String,
    name: &'static str,
}

pub async fn metrics(call: Call) -> Answer {
    let mut out = Metrics::default();
    let groups: Vec<_> = call.turn(|core| {
        traffic(core, &mut out);
        resources(&call, core, &mut out);
        uplinks(&core.engine.inspect().uplinks(), core.engine.now().wall, &mut out);
        #[cfg(feature = "cluster")]
        core.cluster.iter().for_each(|state| cluster(&state.view, core, &mut out));
        let groups: Vec<_> = core.engine.inspect().group_views().take(MAX_GROUPS).collect();
        self::groups(&groups, core.engine.now().steady, &mut out);
        let own = |group: &QueueView<'_>| labels(group).map(|(name, text)| (name, text.to_owned()));
        groups.iter().map(|group| (group.id, own(group))).collect()
    });
    out.begin("group_oldest_message_age_seconds", "The age of a group's oldest live message.");
    for (id, labels) in &groups {
        let age = queues::oldest_age(&call, *id).await.unwrap_or(0);
        out.sample(&labels.each_ref().map(|(name, text)| (*name, &**text)), age as f64 / 1e3);
    }
    #[cfg(feature = "history")]
    call.admin.history.iter().for_each(|history| super::readings::metrics(history, &mut out));
    Ok(reply::content("text/plain; version=0.0.4; charset=utf-8", out.text))
}

fn traffic(core: &Core, out: &mut Metrics) {
    let (stats, totals) = (core.engine.stats(), core.engine.inspect().totals());
    for (name, value, help) in [
        ("messages_published_total", stats.published, "Messages accepted."),
        ("messages_unmatched_total", stats.unmatched, "Messages that reached no queue."),
        ("messages_duplicate_total", stats.duplicates, "Resent publishes that were queued once."),
        ("messages_delivered_total", stats.delivered, "Deliveries, retries included."),
        ("messages_acked_total", stats.acked, "Deliveries that were acked."),
        ("messages_dead_lettered_total", stats.dead_lettered, "Messages that were given up on."),
        ("messages_misfit_total", stats.misfits, "Typed messages that stayed bytes."),
        ("sessions_evicted_total", stats.evicted, "Offline sessions that were ended to make room."),
        ("messages_untracked_total", totals.untracked_messages, "Messages left out of topics."),
        ("topics", totals.tracked_topics as u64, "Topics with statistics."),
        ("retained_messages", totals.retained as u64, "Topics with a retained value."),
        ("scheduled_messages", status::scheduled(core), "Messages that wait for their time."),
        ("scheduled_bytes", totals.scheduled_bytes, "The size of the scheduled messages."),
        ("queued_bytes", totals.depth.bytes, "The size of the messages in all queues."),
    ] {
        out.begin(name, help).sample(&[], value);
    }
    let kinds = [
        ("messages_dropped_total", "Messages dropped, by cause."),
        ("requests_refused_total", "Requests refused, by cause."),
        ("connections_refused_total", "Connections refused, by cause."),
    ];
    for ((name, help), causes) in kinds.into_iter().zip(stats.causes()) {
        out.begin(name, help);
        causes.iter().for_each(|cause| out.sample(&[("cause", cause.name)], cause.count));
    }
    out.begin("clients", "Clients, by state.");
    out.sample(&[("state", "online")], totals.online);
    out.sample(&[("state", "asleep")], totals.asleep);
    out.begin("queues", "Queues, by kind.");
    out.sample(&[("kind", "group")], totals.groups);
    out.sample(&[("kind", "session")], totals.sessions);
    out.sample(&[("kind", "watch")], totals.watches);
    out.begin("queued_messages", "Messages in all queues, by state.");
    states(totals.depth).iter().for_each(|&(state, count)| out.sample(&[("state", state)], count));
}

fn resources(call: &Call, core: &Core, out: &mut Metrics) {
    let Core { engine, scheduler, samples, .. } = core;
    out.begin("build_info", "The broker's version.");
    out.sample(&[("version", env!("CARGO_PKG_VERSION"))], 1);
    for (name, value, help) in [
        ("uptime_seconds", (engine.now().steady - samples.started_at) / 1000, "Since the start."),
        (
            "can_store",
            crate::health::trouble(core).is_none().into(),
            "1 while new messages can be stored.",
        ),
        ("memory_used_bytes", engine.memory_used() as u64, "What counts against the budget."),
        ("memory_budget_bytes", engine.limits().memory_budget as u64, "The memory budget."),
        ("disk_used_bytes", scheduler.usage().total, "The journal and the snapshot."),
        ("disk_quota_bytes", scheduler.disk_quota(), "The disk quota."),
        (
            "disk_written_bytes_total",
            scheduler.usage().wear.written_bytes,
            "Bytes written to the data folder.",
        ),
        (
            "disk_wear_bytes_total",
            scheduler.usage().wear.page_bytes,
            "Those writes as the card sees them, in 4 KiB pages that count again at each sync.",
        ),
        (
            "disk_syncs_total",
            scheduler.usage().wear.syncs,
            "Syncs of the data folder and its files.",
        ),
    ] {
        out.begin(name, help).sample(&[], value);
    }
    out.begin("last_snapshot_timestamp_seconds", "When the last snapshot was taken, or 0.");
    out.sample(&[], status::snapshot_at(call, core).unwrap_or(0) / 1000);
}

fn groups(groups: &[QueueView<'_>], now: u64, out: &mut Metrics) {
    out.begin("group_messages", "Messages in a group, by state.");
    for group in groups {
        let [name, filter] = labels(group);
        for (state, count) in states(group.depth) {
            out.sample(&[name, filter, ("state", state)], count);
        }
    }
    let mut each = |name, help, value: fn(&QueueView<'_>) -> u64| {
        out.begin(name, help);
        groups.iter().for_each(|group| out.sample(&labels(group), value(group)));
    };
    each("group_members", "A group's connected members.", |group| group.members as u64);
    each("group_bytes", "What counts against a group's quota.", |group| group.depth.bytes);
    each("group_quota_bytes", "A group's quota.", |group| group.queue.limits().quota);
    each("group_dropped_total", "Messages that a group dropped.", |group| group.queue.dropped());
    out.begin(
        "group_unanswered_seconds",
        "For how long a group's members have held messages and answered none.",
    );
    for group in groups {
        out.sample(&labels(group), group.queue.unanswered_for(now).unwrap_or(0) as f64 / 1e3);
    }
}

#[cfg(feature = "cluster")]
fn cluster(view: &ClusterView, core: &Core, out: &mut Metrics) {
    let is_healthy = core.engine.inspect().cluster_error().is_none() && view.last_error.is_none();
    let up = view.nodes.iter().filter(|node| node.is_up).count() as u64;
    for (name, value, help) in [
        ("cluster_connected", is_healthy.into(), "1 while JetStream answers and takes messages."),
        ("cluster_nodes", up, "Nodes that are up."),
        (
            "cluster_unsent_messages",
            core.engine.inspect().unsent(),
            "Messages that JetStream has yet to take.",
        ),
        ("cluster_replicas", view.replicas, "The replicas of the stream that has the fewest."),
        ("cluster_unreadable_total", view.unreadable, "Deliveries in a format that is not known."),
        ("cluster_used_bytes", view.used_bytes, "The size of the cluster's log."),
        ("cluster_quota_bytes", view.quota_bytes, "The quota of the cluster's log."),
    ] {
        out.begin(name, help).sample(&[], value);
    }
}

fn uplinks(uplinks: &[UplinkStatus], wall: u64, out: &mut Metrics) {
    let mut each = |name, help, value: fn(&UplinkStatus) -> u64| {
        out.begin(name, help);
        uplinks.iter().for_each(|uplink| out.sample(&[("uplink", &uplink.name)], value(uplink)));
    };
    each("uplink_connected", "1 while an uplink is connected.", |it| it.connected.into());
    each("uplink_backlog_messages", "Messages that its upstream has yet to take.", |it| it.backlog);
    each("uplink_dead_letters", "Messages that its upstream would not take.", |it| it.dead_letters);
    each("uplink_dropped_total", "Messages dropped from its queue.", |it| it.dropped);
    each("uplink_forwarded_total", "Messages that its upstream took.", |it| it.forwarded);
    each("uplink_received_total", "Messages from its upstream.", |it| it.received);
    each("uplink_connections_total", "How often it has connected.", |it| it.connections);
    each("uplink_sent_bytes_total", "Bytes that it sent.", |it| it.sent_bytes);
    each("uplink_received_bytes_total", "Bytes that it received.", |it| it.received_bytes);
    each("uplink_last_error_timestamp_seconds", "When it last failed, or 0.", |it| {
        it.last_error_at_ms.unwrap_or(0) / 1000
    });
    out.begin("uplink_sent_today_bytes", "Bytes that an uplink sent since midnight, UTC.");
    uplinks.iter().for_each(|it| out.sample(&[("uplink", &it.name)], it.sent_bytes_on(wall)));
    out.begin("uplink_last_error_info", "What last went wrong with an uplink.");
    for (uplink, error) in uplinks.iter().filter_map(|it| Some((it, it.last_error.as_ref()?))) {
        out.sample(&[("uplink", &uplink.name), ("error", error)], 1);
    }
}

fn labels<'a>(group: &QueueView<'a>) -> [(&'static str, &'a str); 2] {
    [("group", group.name), ("filter", group.filters().next().unwrap_or(""))]
}

fn states(depth: Depth) -> [(&'static str, u64); 4] {
    let Depth { waiting, in_flight, retrying, dead, .. } = depth;
    [("waiting", waiting), ("in_flight", in_flight), ("retrying", retrying), ("dead", dead)]
}

impl Metrics {
    /// Starts a counter if `name` ends in `_total`, and otherwise a gauge.
    pub fn begin(&mut self, name: &'static str, help: &str) -> &mut Self {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.text, "# HELP motemq_{name} {help}\n# TYPE motemq_{name} {kind}");
        self.name = name;
        self
    }

    pub fn sample(&mut self, labels: &[(&str, &str)], value: impl Display) {
        self.text.extend(["motemq_", self.name]);
        for (index, (name, text)) in labels.iter().enumerate() {
            let text = text.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
            self.text.extend([if index == 0 { "{" } else { "," }, name, "=\"", &text, "\""]);
        }
        let _ = writeln!(self.text, "{} {value}", if labels.is_empty() { "" } else { "}" });
    }
}
