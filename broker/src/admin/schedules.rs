//! The messages that wait for their time.

use serde_json::Value;

use super::call::Call;
use super::page::{self, Page, Rank, SLICE};
use super::reply::{self, Answer, ApiError, json, merge, object};
use super::{messages, status};
use crate::engine::{Browse, Preview, Source};
#[cfg(feature = "cluster")]
use crate::hub::Change;

pub async fn list(call: Call) -> Answer {
    let by_due = call.choice("order", &[("published", false), ("due", true)])? == Some(true);
    if !by_due && call.search().is_none() {
        let page = messages::page(&call, Source::Schedules).await?;
        return json(merge(page, object! { "total": call.turn(|core| status::scheduled(core)) }));
    }
    let mut page = Page::<Rank, Option<Value>>::new(&call)?;
    let rank = |position, due_at| Rank(if by_due { due_at } else { 0 }, position);
    if call.search().is_none() && !call.turn(|core| core.is_node()) {
        // The due times are in memory, so only the page's own messages have to be read.
        let visit = &mut |id, due_at| {
            page.offer(&rank(id, due_at), || None);
        };
        page::walk(&call, 0, |core, from| core.engine.inspect().walk_schedules(from, SLICE, visit))
            .await;
    } else {
        let visit = &mut |preview @ Preview { message, due_at, .. }: &Preview| {
            let text = str::from_utf8(message.payload()).ok();
            if call.matches_search([&*message.topic].into_iter().chain(text)) {
                page.offer(&rank(message.seq, due_at.unwrap_or(0)), || {
                    Some(messages::describe(preview, &call))
                });
            }
        };
        messages::for_each(&call, Source::Schedules, 0..=u64::MAX, visit).await?;
    }
    let (found, paging) = page.finish();
    let mut items = Vec::new();
    for (Rank(_, id), described) in found {
        items.extend(match described {
            None => read(&call, id).await?,
            described => described,
        });
    }
    json(merge(paging, object! { "items": items }))
}

pub async fn cancel(call: Call) -> Answer {
    let id = call.id("id")?;
    let cancelled = match call.turn(|core| core.engine.unschedule(id)) {
        #[cfg(feature = "cluster")]
        false if call.turn(|core| core.cluster.is_some()) => {
            call.change_cluster(Change::Cancel(id)).await? > 0
        }
        cancelled => cancelled,
    };
    if !cancelled {
        let why = format_args!("message {id} is not waiting: it was routed or cancelled");
        return Err(ApiError::not_found(why).in_field("id"));
    }
    call.commit(format_args!("cancelled the scheduled message {id}")).await?;
    reply::done()
}

async fn read(call: &Call, id: u64) -> Result<Option<Value>, ApiError> {
    let page =
        messages::browse(call, Browse { source: Source::Schedules, from: id, limit: 1 }).await?;
    Ok(page.messages.iter().find(|it| it.message.seq == id).map(|it| messages::describe(it, call)))
}
