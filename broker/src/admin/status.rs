//! The broker as a whole: its counts, samples of them, and snapshots.

use motemq_wire::Code;
use serde_json::{Map, Value};
use tokio::sync::oneshot;

use super::call::Call;
use super::reply::{self, Answer, json, object, rounded};
use crate::engine::{Cause, Durability, Refusal, UplinkStatus};
use crate::hub::Core;
use crate::samples::{Sample, Span, Steps};

/// The rates of the status are over this many steps of a second.
const RATE_STEPS: usize = 5;
const MINUTE: u64 = 60_000;
const DAY: u64 = 24 * 60 * MINUTE;

type Measure = (&'static str, fn(&Sample) -> u64);

const COUNTS: [Measure; 7] = [
    ("published", |sample| sample.published),
    ("delivered", |sample| sample.delivered),
    ("unmatched", |sample| sample.unmatched),
    ("dropped", |sample| sample.dropped),
    ("refused", |sample| sample.refused),
    ("written_bytes", |sample| sample.written_bytes),
    ("wear_bytes", |sample| sample.wear_bytes),
];
const LEVELS: [Measure; 4] = [
    ("clients", |sample| sample.clients),
    ("backlog", |sample| sample.backlog),
    ("memory_bytes", |sample| sample.memory_bytes),
    ("disk_bytes", |sample| sample.disk_bytes),
];

pub async fn health(call: Call) -> Answer {
    Ok(crate::health::check(&call.admin.hub))
}

pub async fn status(call: Call) -> Answer {
    let accounts = call.admin.hub.access.rules().has_accounts();
    #[cfg(feature = "history")]
    let history = call.admin.history.as_deref().map(super::readings::status);
    #[cfg(not(feature = "history"))]
    let history = Value::Null;
    json(call.turn(|core| {
        let Core { engine, scheduler, samples, .. } = &*core;
        let (stats, totals, usage) = (engine.stats(), engine.inspect().totals(), scheduler.usage());
        let [dropped, refused, rejected] = stats.causes().map(causes);
        let recent = samples.steps(Span::Minutes).samples;
        let recent = &recent[recent.len().saturating_sub(RATE_STEPS + 1)..];
        let rate = |count: fn(&Sample) -> u64| match recent {
            [first, .., last] => (count(last) - count(first)) as f64 / (recent.len() - 1) as f64,
            _ => 0.0,
        };
        object! {
            "version": env!("CARGO_PKG_VERSION"),
            "time_ms": engine.now().wall,
            "uptime_ms": engine.now().steady - samples.started_at,
            "durability": match engine.limits().durability {
                Durability::Sync => "sync",
                Durability::Interval => "interval",
                Durability::Snapshot => "snapshot",
            },
            "urls": &call.admin.urls[..],
            "accounts": accounts,
            "trouble": scheduler.trouble(engine).map(|error| error.into_reason()),
            "rates": object! {
                "published": rounded(rate(|sample| sample.published)),
                "delivered": rounded(rate(|sample| sample.delivered)),
            },
            "totals": object! {
                "published": stats.published,
                "unmatched": stats.unmatched,
                "duplicates": stats.duplicates,
                "delivered": stats.delivered,
                "acked": stats.acked,
                "dead_lettered": stats.dead_lettered,
                "evicted": stats.evicted,
            },
            "dropped": dropped,
            "refused": refused,
            "turned_away": rejected,
            "clients": object! { "online": totals.online, "asleep": totals.asleep },
            "queues": reply::merge(super::queues::depth(totals.depth), object! {
                "groups": totals.groups,
                "sessions": totals.sessions,
                "watches": totals.watches,
            }),
            "topics": object! {
                "tracked": totals.tracked_topics,
                "untracked_messages": totals.untracked_messages,
                "retained": totals.retained,
            },
            "scheduled": object! { "messages": scheduled(core), "bytes": totals.scheduled_bytes },
            "uplinks": Value::from_iter(engine.inspect().uplinks().iter().map(|it| uplink(it, engine.now().wall))),
            "cluster": cluster(core),
            "history": history,
            "memory": object! {
                "used_bytes": engine.memory_used(),
                "budget_bytes": engine.limits().memory_budget,
            },
            "disk": object! {
                "used_bytes": usage.total,
                "quota_bytes": scheduler.disk_quota(),
                "written_bytes": usage.wear.written_bytes,
                "written_bytes_per_day": per_day(core, usage.wear.written_bytes, |it| it.written_bytes),
                "wear_bytes": usage.wear.page_bytes,
                "wear_bytes_per_day": per_day(core, usage.wear.page_bytes, |it| it.wear_bytes),
                "syncs": usage.wear.syncs,
                "snapshot_at_ms": snapshot_at(&call, core),
            },
        }
    }))
}

pub async fn history(call: Call) -> Answer {
    let spans = [("5m", Span::Minutes), ("1h", Span::Hour), ("24h", Span::Day)];
    let span = call.choice("span", &spans)?.unwrap_or(Span::Minutes);
    let (Steps { step, end, samples }, latest, now) = call.turn(|core| {
        (core.samples.steps(span), Sample::of(&core.engine, &core.scheduler), core.engine.now())
    });
    let (last, elapsed) = (samples[samples.len() - 1], now.steady - end);
    let per_second = |count: u64, time: u64| rounded(count as f64 * 1e3 / time.max(1_000) as f64);
    let (mut answer, mut current, mut totals) = (Map::new(), Map::new(), Map::new());
    for (name, count) in COUNTS {
        let rates =
            samples.windows(2).map(|pair| per_second(count(&pair[1]) - count(&pair[0]), step));
        answer.insert(name.into(), rates.collect());
        current.insert(name.into(), per_second(count(&latest) - count(&last), elapsed));
        totals.insert(name.into(), (count(&latest) - count(&samples[0])).into());
    }
    for (name, level) in LEVELS {
        answer.insert(name.into(), samples[1..].iter().map(level).collect());
        current.insert(name.into(), level(&latest).into());
    }
    let rest = object! { "end_ms": now.wall_at(end), "step_ms": step, "current": current, "totals": totals };
    json(reply::merge(answer.into(), rest))
}

pub async fn save(call: Call) -> Answer {
    let (answer, answered) = oneshot::channel();
    call.turn(|core| core.save(Box::new(|result| drop(answer.send(result)))));
    answered.await.map_err(stopping)??;
    #[cfg(feature = "history")]
    if let Some(history) = call.admin.history.clone() {
        // It has a task of its own, so that it is finished even if the client hangs up.
        let flushed = tokio::task::spawn_local(async move { history.flush().await }).await;
        flushed
            .map_err(std::io::Error::other)
            .flatten()
            .map_err(|error| Refusal::new(Code::STORAGE, error))?;
    }
    reply::done()
}

/// When the last snapshot was taken, by the wall clock.
pub fn snapshot_at(call: &Call, core: &Core) -> Option<u64> {
    let since_start = core.scheduler.saved_at().map(|at| core.engine.now().wall_at(at));
    since_start.or(call.admin.first_snapshot_at)
}

/// The refusal for a callback that was dropped unanswered, which happens as the broker stops.
pub fn stopping(_: oneshot::error::RecvError) -> Refusal {
    Refusal::new(Code::SHUTTING_DOWN, "the broker is stopping")
}

/// The daily pace of a count of bytes, which stands at `total` now.
fn per_day(core: &Core, total: u64, count: fn(&Sample) -> u64) -> u64 {
    let Steps { step, end, samples } = core.samples.steps(Span::Day);
    let written = total - count(&samples[0]);
    let elapsed = core.engine.now().steady - end + (samples.len() as u64 - 1) * step;
    // Assume at least a minute has passed, since the first seconds say little about a day.
    (written as f64 * DAY as f64 / elapsed.max(MINUTE) as f64) as u64
}

/// How many messages wait for their time, on all nodes.
pub fn scheduled(core: &Core) -> u64 {
    let count = core.engine.inspect().totals().scheduled as u64;
    #[cfg(feature = "cluster")]
    let count = count + core.cluster.as_ref().map_or(0, |state| state.view.scheduled);
    count
}

#[cfg(not(feature = "cluster"))]
fn cluster(_: &Core) -> Value {
    Value::Null
}

#[cfg(feature = "cluster")]
fn cluster(core: &Core) -> Value {
    let Some(view) = core.cluster.as_ref().map(|state| &state.view) else { return Value::Null };
    let node = |node: &crate::engine::NodeView| {
        object! {
            "name": &*node.name,
            "up": node.is_up,
            "this": node.is_this,
            "clients": node.clients,
            "unsent": node.unsent,
        }
    };
    object! {
        "name": &*view.name,
        "trouble": core.engine.inspect().cluster_error().map(|it| &*it.reason).or(view.last_error.as_deref()),
        "replicas": view.replicas,
        "used_bytes": view.used_bytes,
        "quota_bytes": view.quota_bytes,
        "nodes": Value::from_iter(view.nodes.iter().map(node)),
    }
}

fn uplink(uplink: &UplinkStatus, wall: u64) -> Value {
    let day = |(day, &bytes): (&u64, &u64)| {
        let start = std::time::UNIX_EPOCH + std::time::Duration::from_millis(day * DAY);
        object! { "date": &humantime::format_rfc3339(start).to_string()[..10], "sent_bytes": bytes }
    };
    object! {
        "name": &*uplink.name,
        "url": &*uplink.url,
        "queue": uplink.queue.to_string(),
        "connected": uplink.connected,
        "last_error": uplink.last_error.as_deref(),
        "last_error_at_ms": uplink.last_error_at_ms,
        "backlog": uplink.backlog,
        "dead": uplink.dead_letters,
        "dropped": uplink.dropped,
        "forwarded": uplink.forwarded,
        "received": uplink.received,
        "sent_bytes": uplink.sent_bytes,
        "received_bytes": uplink.received_bytes,
        "sent_bytes_today": uplink.sent_bytes_on(wall),
        "days": Value::from_iter(uplink.sent_bytes_by_day.iter().map(day)),
    }
}

fn causes(causes: Vec<Cause<'_>>) -> Value {
    let describe = |Cause { name, count, reason, queues }| {
        let queues = (!queues.is_empty()).then(|| {
            Value::from_iter(queues.iter().map(|it| {
                object! { "id": it.id.to_string(), "description": &*it.description, "count": it.count }
            }))
        });
        object! { "cause": name, "count": count, "reason": reason, "queues": queues }
    };
    causes.into_iter().map(describe).collect()
}
