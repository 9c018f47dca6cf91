//! Lists and describes groups, sessions and watches.

use serde_json::Value;

use super::call::Call;
use super::messages;
use super::page::{self, Page, Rank, SLICE};
use super::reply::{Answer, ApiError, json, merge, object, word};
use crate::engine::record::QueueId;
use crate::engine::{Depth, QueueKind, QueuePolicy, QueueView, Quoted};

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

/// The queue that a request's path names.
pub struct Found {
    pub id: QueueId,
    key: usize,
    pub kind: QueueKind,
    pub depth: Depth,
    pub is_uplink: bool,
    /// Whether it is a cluster group.
    pub in_cluster: bool,
    /// What the log calls it.
    pub title: String,
}

pub fn find(call: &Call) -> Result<Found, ApiError> {
    let id = call.id("queue")?;
    let found = call.turn(|core| {
        let QueueView { queue, kind, name, depth, .. } =
            core.engine.inspect().queue_view(core.engine.inspect().queue_key(id)?)?;
        let title = format!("{} {} ({id})", KINDS[kind as usize].0, Quoted(name));
        let (key, is_uplink, in_cluster) =
            (queue.key(), queue.kind().is_uplink(), queue.in_cluster());
        Some(Found { id, key, kind, depth, is_uplink, in_cluster, title })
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

/// The age of a group's or session's oldest live message, in milliseconds since it was routed.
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
    let queued_at = match remembered {
        Some((position, queued_at)) if position == request.from => queued_at,
        _ => {
            let first = messages::browse(call, request).await.ok()?.messages.pop()?;
            first.message.queued_at(call.turn(|core| core.engine.now()))
        }
    };
    let mut oldest = call.admin.oldest.borrow_mut();
    if oldest.insert(id, (request.from, queued_at)).is_none() && oldest.len() > MAX_REMEMBERED {
        oldest.clear();
    }
    Some(crate::hub::wall_clock().saturating_sub(queued_at))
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
            "through": (!view.queue.in_cluster()).then(|| core.engine.last_seq().to_string()),
            "unanswered_ms": view.queue.unanswered_for(core.engine.now().steady),
            "quota_bytes": limits.quota,
            "when_full": word(limits.when_full),
            "max_attempts": limits.max_attempts,
            "policy": describe_policy(view.queue.policy()),
            "policy_tag": policy_tag(view.queue.policy()),
        };
        Some(merge(fields, depth(view.depth)))
    })
}

/// Differs whenever the policy does.
pub fn policy_tag(policy: QueuePolicy) -> String {
    crate::admin_password::digest([describe_policy(policy).to_string().as_bytes()])
}

pub fn describe_policy(policy: QueuePolicy) -> Value {
    object! {
        "quota_bytes": policy.quota,
        "when_full": word(policy.when_full),
        "max_attempts": policy.max_attempts,
    }
}

pub fn no_queue(id: QueueId) -> ApiError {
    ApiError::not_found(format_args!("there is no queue {id}; list them again")).in_field("queue")
}
