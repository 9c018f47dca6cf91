//! Groups, sessions and watches, and what an operator does to them.

use std::ops::RangeInclusive;

use serde_json::Value;

use super::call::Call;
use super::messages;
use super::page::{self, Page, Rank, SLICE};
use super::reply::{self, Answer, ApiError, json, merge, object, word};
use crate::engine::record::QueueId;
use crate::engine::{Depth, QueueKind, QueuePolicy, QueueView, Quoted, RetryAction, WhenFull};
#[cfg(feature = "cluster")]
use crate::hub::Change;

const KINDS: [(&str, QueueKind); 3] =
    [("group", QueueKind::Group), ("session", QueueKind::Session), ("watch", QueueKind::Watch)];
/// How many of a queue's filters are shown and searched.
const MAX_FILTERS: usize = 16;
/// For how many queues the age of the oldest message is remembered, to spare the disk a read.
const MAX_REMEMBERED: usize = 1024;

pub async fn list(call: Call) -> Answer {
    let kind = call.choice("kind", &KINDS)?;
    let by_depth = call.choice("order", &[("kind", false), ("depth", true)])? == Some(true);
    let mut page = Page::new(&call)?;
    let visit = &mut |view: QueueView<'_>| {
        let names = view.filters().take(MAX_FILTERS).chain([view.name]);
        if kind.is_none_or(|kind| kind == view.kind) && call.matches_search(names) {
            let inverse_depth = u64::MAX - view.depth.live() - view.depth.dead;
            let rank = Rank(if by_depth { inverse_depth } else { view.kind as u64 }, view.id);
            page.offer(&rank, || view.queue.key());
        }
    };
    page::walk(&call, 0, |core, from| core.engine.inspect().walk_queues(from, SLICE, visit)).await;
    let (queues, paging) = page.finish();
    let mut items = Vec::new();
    for (Rank(_, id), key) in queues {
        items.extend(describe(&call, id, key).await);
    }
    json(merge(paging, object! { "items": items }))
}

pub async fn show(call: Call) -> Answer {
    let Found { id, key, .. } = find(&call)?;
    json(describe(&call, id, key).await.ok_or_else(|| no_queue(id))?)
}

pub async fn delete(call: Call) -> Answer {
    let Found {
        id,
        title,
        #[cfg(feature = "cluster")]
        in_cluster,
        is_uplink,
        ..
    } = find_durable(&call)?;
    if is_uplink {
        return Err(ApiError::bad("queue", "the settings ask for it; purge it, or change them"));
    }
    #[cfg(feature = "cluster")]
    if in_cluster {
        call.change_cluster(Change::Delete(id)).await?;
    }
    // Delete the messages in batches first, since deleting the queue frees all that is left in one
    // turn.
    apply(&call, id, RetryAction::DeleteAll, 0..=u64::MAX).await;
    call.turn(|core| core.engine.delete_durable(id));
    call.commit(format_args!("deleted {title}")).await?;
    reply::done()
}

pub async fn set_policy(mut call: Call) -> Answer {
    let Found { id, title, in_cluster, .. } = find_durable(&call)?;
    if in_cluster {
        let why = "a cluster's group has no policy of its own; give every node a [[queue.rule]]";
        return Err(ApiError::bad("queue", why));
    }
    call.read_json(&["quota_bytes", "when_full", "max_attempts"]).await?;
    let when_full = [("reject", WhenFull::Reject), ("drop-oldest", WhenFull::DropOldest)];
    let policy = QueuePolicy {
        quota: call.number("quota_bytes", 1..=1 << 53)?,
        when_full: call.choice("when_full", &when_full)?,
        max_attempts: call.number("max_attempts", 0..=u32::MAX.into())?.map(|most| most as u32),
    };
    call.turn(|core| core.engine.set_policy(id, policy));
    call.commit(format_args!("set the policy of {title} to {}", describe_policy(policy))).await?;
    show(call).await
}

pub async fn purge(call: Call) -> Answer {
    let Found { id, title, in_cluster, .. } = find_durable(&call)?;
    let waiting = match in_cluster {
        #[cfg(feature = "cluster")]
        true => call.change_cluster(Change::Purge(id)).await?,
        _ => call.turn(|core| core.engine.purge_backlog(id)),
    };
    let count = waiting + apply(&call, id, RetryAction::DeleteAll, 0..=u64::MAX).await;
    call.commit(format_args!("purged {count} messages from {title}")).await?;
    json(object! { "count": count })
}

pub async fn retry(call: Call) -> Answer {
    apply_to_selection(call, RetryAction::RetryNow, "brought forward", "retries").await
}

pub async fn replay(call: Call) -> Answer {
    apply_to_selection(call, RetryAction::Replay, "replayed", "dead letters").await
}

pub async fn delete_dead_letters(call: Call) -> Answer {
    apply_to_selection(call, RetryAction::DeleteDead, "deleted", "dead letters").await
}

/// The queue that a request's path names.
pub struct Found {
    pub id: QueueId,
    key: usize,
    kind: QueueKind,
    is_uplink: bool,
    /// Whether it is a cluster group.
    in_cluster: bool,
    /// What the log calls it.
    title: String,
}

pub fn find(call: &Call) -> Result<Found, ApiError> {
    let id = call.id("queue")?;
    let found = call.turn(|core| {
        let QueueView { queue, kind, name, .. } =
            core.engine.inspect().queue_view(core.engine.inspect().queue_key(id)?)?;
        let title = format!("{} {} ({id})", KINDS[kind as usize].0, Quoted(name));
        let (key, is_uplink, in_cluster) =
            (queue.key(), queue.kind().is_uplink(), queue.in_cluster());
        Some(Found { id, key, kind, is_uplink, in_cluster, title })
    });
    found.ok_or_else(|| no_queue(id))
}

pub fn depth(depth: Depth) -> Value {
    object! {
        "waiting": depth.waiting,
        "in_flight": depth.in_flight,
        "retrying": depth.retrying,
        "dead": depth.dead,
        "bytes": depth.bytes,
    }
}

/// The age of a group's or session's oldest live message, in milliseconds.
pub async fn oldest_age(call: &Call, id: QueueId) -> Option<u64> {
    age_at(call, id, call.turn(|core| core.engine.inspect().queue_key(id))?).await
}

async fn age_at(call: &Call, id: QueueId, key: usize) -> Option<u64> {
    tokio::task::coop::consume_budget().await;
    let request = call.turn(|core| {
        let inspector = core.engine.inspect();
        inspector.oldest(inspector.queue_view(key).filter(|view| view.id == id)?.queue)
    })?;
    let remembered = call.admin.oldest.borrow().get(&id).copied();
    let received_at = match remembered {
        Some((position, received_at)) if position == request.from => received_at,
        _ => messages::browse(call, request).await.ok()?.messages.first()?.message.received_at,
    };
    let mut oldest = call.admin.oldest.borrow_mut();
    if oldest.insert(id, (request.from, received_at)).is_none() && oldest.len() > MAX_REMEMBERED {
        oldest.clear();
    }
    Some(crate::hub::wall_clock().saturating_sub(received_at))
}

async fn describe(call: &Call, id: QueueId, key: usize) -> Option<Value> {
    let age = age_at(call, id, key).await;
    call.turn(|core| {
        let view = core.engine.inspect().queue_view(key).filter(|view| view.id == id)?;
        let limits = view.queue.limits();
        let fields = object! {
            "id": id.to_string(),
            "kind": KINDS[view.kind as usize].0,
            "name": view.name,
            "filters": Value::from_iter(view.filters().take(MAX_FILTERS)),
            "filter_count": view.filters().len(),
            "members": view.members,
            "dropped": view.queue.dropped(),
            "oldest_age_ms": age,
            "quota_bytes": limits.quota,
            "when_full": word(limits.when_full),
            "max_attempts": limits.max_attempts,
            "policy": describe_policy(view.queue.policy()),
        };
        Some(merge(fields, depth(view.depth)))
    })
}

fn describe_policy(policy: QueuePolicy) -> Value {
    object! {
        "quota_bytes": policy.quota,
        "when_full": word(policy.when_full),
        "max_attempts": policy.max_attempts,
    }
}

/// Applies `action` to the message at the request's position, or to all if it gives none.
async fn apply_to_selection(call: Call, action: RetryAction, verb: &str, what: &str) -> Answer {
    let Found { id, title, in_cluster, .. } = find(&call)?;
    let position = call.number("position", 0..=u64::MAX)?;
    let positions = position.unwrap_or(0)..=position.unwrap_or(u64::MAX);
    let count = match in_cluster {
        #[cfg(feature = "cluster")]
        true => call.change_cluster(Change::Apply { queue: id, action, position }).await?,
        _ => apply(&call, id, action, positions).await,
    };
    if let (Some(position), 0) = (position, count) {
        let why = format_args!("none of the {what} is at position {position}; list them again");
        return Err(ApiError::not_found(why).in_field("position"));
    }
    call.commit(format_args!("{verb} {count} {what} of {title}")).await?;
    json(object! { "count": count })
}

/// Applies `action` to a range of positions, in batches. It leaves out messages that arrive
/// meanwhile, so that it ends.
async fn apply(call: &Call, id: QueueId, action: RetryAction, at: RangeInclusive<u64>) -> u64 {
    let last = call.turn(|core| core.engine.last_seq()).min(*at.end());
    let mut total = 0;
    if *at.start() <= last {
        page::walk(call, *at.start()..=last, |core, positions| {
            let (count, left) = core.engine.change_retries(id, action, positions);
            total += count as u64;
            left
        })
        .await;
    }
    total
}

fn find_durable(call: &Call) -> Result<Found, ApiError> {
    let found = find(call)?;
    let why = "it is a watch, which ends with its connection; disconnect its client instead";
    if found.kind == QueueKind::Watch { Err(ApiError::bad("queue", why)) } else { Ok(found) }
}

fn no_queue(id: QueueId) -> ApiError {
    ApiError::not_found(format_args!("there is no queue {id}; list them again")).in_field("queue")
}
