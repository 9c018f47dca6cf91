//! What an operator does to a queue, and to its messages.

use std::ops::RangeInclusive;

use super::call::Call;
use super::queues::{Found, describe_policy, find, no_queue, policy_tag, show};
use super::reply::{self, Answer, ApiError, json, object};
use super::{messages, page};
use crate::engine::record::QueueId;
use crate::engine::{
    Browse, MessageState, Preview, QueueKind, QueuePolicy, RetryAction, Source, WhenFull,
};
#[cfg(feature = "cluster")]
use crate::hub::Change;

const ALL: RangeInclusive<u64> = 0..=u64::MAX;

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
    apply(&call, id, RetryAction::DeleteAll, ALL, u64::MAX).await;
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
    let dry_run = call.flag("dry_run")?;
    let would_drop = call.turn(|core| {
        let inspector = core.engine.inspect();
        let view = inspector.queue_key(id).and_then(|key| inspector.queue_view(key));
        let queue = view.ok_or_else(|| no_queue(id))?.queue;
        if call.text("expected").is_some_and(|tag| tag != policy_tag(queue.policy())) {
            let why = "someone else has changed this policy meanwhile; look at it again";
            return Err(ApiError::conflict(why).in_field("expected"));
        }
        let would_drop = queue.excess_under(policy, core.engine.limits());
        (!dry_run).then(|| core.engine.set_policy(id, policy));
        Ok(would_drop)
    })?;
    if dry_run {
        return json(object! { "would_drop": would_drop });
    }
    call.commit(format_args!("set the policy of {title} to {}", describe_policy(policy))).await?;
    show(call).await
}

pub async fn purge(call: Call) -> Answer {
    let Found { id, title, in_cluster, depth, .. } = find_durable(&call)?;
    let most = most(&call, in_cluster, depth.waiting + depth.retrying + depth.dead)?;
    let through = call.number("through", ALL)?.unwrap_or(u64::MAX);
    if in_cluster && through != u64::MAX {
        return Err(ApiError::bad(
            "through",
            "a cluster can only purge a whole group; leave it out",
        ));
    }
    let mut count = apply(&call, id, RetryAction::DeleteAll, 0..=through, most).await;
    count += match in_cluster {
        #[cfg(feature = "cluster")]
        true => call.change_cluster(Change::Purge(id)).await?,
        _ if most.min(through) == u64::MAX => call.turn(|core| core.engine.purge_backlog(id)),
        _ => purge_oldest(&call, id, most - count, through).await?,
    };
    call.commit(format_args!("purged {count} messages from {title}")).await?;
    json(object! { "count": count })
}

pub async fn retry(call: Call) -> Answer {
    let queue = find(&call)?;
    let count = apply_to_selection(&call, &queue, RetryAction::RetryNow, "retries").await?;
    call.commit(format_args!("brought forward {count} retries of {}", queue.title)).await?;
    json(object! { "count": count })
}

/// Leaves the dead letters that have expired, since a replay would only discard them.
pub async fn replay(call: Call) -> Answer {
    let (queue, action) = (find(&call)?, RetryAction::Replay);
    let (mut fresh, mut expired, now) = (Vec::new(), 0, call.turn(|core| core.engine.now().steady));
    let sort = &mut |Preview { message, .. }: &Preview| match message.expires_at <= now {
        true => expired += 1,
        false => fresh.push(message.seq),
    };
    let positions = position(&call)?.map_or(ALL, |position| position..=position);
    messages::for_each(&call, Source::Queue(queue.id, MessageState::Dead), positions, sort).await?;
    let mut count = 0;
    if expired == 0 {
        count = apply_to_selection(&call, &queue, action, "dead letters").await?;
    }
    for position in fresh.into_iter().filter(|_| expired > 0) {
        tokio::task::coop::consume_budget().await;
        count += apply_anywhere(&call, &queue, action, Some(position), 1).await?;
    }
    call.commit(format_args!("replayed {count} dead letters of {}", queue.title)).await?;
    json(object! { "count": count, "expired": (expired > 0).then_some(expired) })
}

pub async fn delete_dead_letters(call: Call) -> Answer {
    let queue = find(&call)?;
    let count = apply_to_selection(&call, &queue, RetryAction::DeleteDead, "dead letters").await?;
    call.commit(format_args!("deleted {count} dead letters of {}", queue.title)).await?;
    json(object! { "count": count })
}

async fn purge_oldest(call: &Call, id: QueueId, most: u64, through: u64) -> Result<u64, ApiError> {
    let through = through.min(call.turn(|core| core.engine.last_seq()));
    let request = Browse { source: Source::Queue(id, MessageState::Waiting), from: 0, limit: 500 };
    let mut total = 0;
    while total < most {
        let first = messages::browse(call, request).await?;
        match call.turn(|core| core.engine.purge_oldest(id, most - total, through, first)) {
            0 => break,
            count => total += count,
        }
        tokio::task::yield_now().await;
    }
    Ok(total)
}

/// Applies `action` to the message at the request's position, or to all if it gives none.
async fn apply_to_selection(
    call: &Call,
    queue: &Found,
    action: RetryAction,
    what: &str,
) -> Result<u64, ApiError> {
    let (position, most) = (position(call)?, most(call, queue.in_cluster, queue.depth.dead)?);
    match (position, apply_anywhere(call, queue, action, position, most).await?) {
        (Some(position), 0) => {
            let why = format_args!("none of the {what} is at position {position}; list them again");
            Err(ApiError::not_found(why).in_field("position"))
        }
        (_, count) => Ok(count),
    }
}

async fn apply_anywhere(
    call: &Call,
    queue: &Found,
    action: RetryAction,
    position: Option<u64>,
    most: u64,
) -> Result<u64, ApiError> {
    #[cfg(feature = "cluster")]
    if queue.in_cluster {
        return Ok(call
            .change_cluster(Change::Apply { queue: queue.id, action, position })
            .await?);
    }
    Ok(apply(call, queue.id, action, position.map_or(ALL, |it| it..=it), most).await)
}

/// Applies `action` to a range of positions, in batches. It leaves out messages that arrive
/// meanwhile, so that it ends.
async fn apply(
    call: &Call,
    id: QueueId,
    action: RetryAction,
    at: RangeInclusive<u64>,
    most: u64,
) -> u64 {
    let last = call.turn(|core| core.engine.last_seq()).min(*at.end());
    let mut total = 0;
    if *at.start() <= last {
        page::walk(call, *at.start()..=last, |core, positions| {
            let most = usize::try_from(most - total).unwrap_or(usize::MAX);
            let (count, left) = core.engine.change_retries(id, action, positions, most);
            total += count as u64;
            left
        })
        .await;
    }
    total
}

fn position(call: &Call) -> Result<Option<u64>, ApiError> {
    call.number("position", ALL)
}

/// How many messages may be deleted. A cluster deletes all or none, so it must not have `present` more.
fn most(call: &Call, in_cluster: bool, present: u64) -> Result<u64, ApiError> {
    let most = call.number("most", ALL)?.unwrap_or(u64::MAX);
    if in_cluster && present > most {
        let why = format_args!(
            "the group has {present} of them now, and a cluster can only delete them all; ask again"
        );
        return Err(ApiError::conflict(why).in_field("most"));
    }
    Ok(most)
}

fn find_durable(call: &Call) -> Result<Found, ApiError> {
    let found = find(call)?;
    let why = "it is a watch, which ends with its connection; disconnect its client instead";
    if found.kind == QueueKind::Watch { Err(ApiError::bad("queue", why)) } else { Ok(found) }
}
