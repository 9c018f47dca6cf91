//! Browsing the messages in queues, and describing messages.

use std::ops::RangeInclusive;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header;
use motemq_wire::options::{self, Options};
use serde_json::Value;
use tokio::sync::oneshot;

use super::call::Call;
use super::reply::{self, Answer, ApiError, json, merge, object};
use super::{page, queues, status};
use crate::engine::{Browse, MessagePage, MessageState, NEVER, Preview, Refusal, Source};
use crate::typed;

const STATES: [(&str, MessageState); 4] = [
    ("waiting", MessageState::Waiting),
    ("in_flight", MessageState::InFlight),
    ("retrying", MessageState::Retrying),
    ("dead", MessageState::Dead),
];
/// How much of a payload a list shows.
pub const SHOWN: usize = 1024;
/// How many reads may find nothing before an empty page is returned.
const MAX_READS: usize = 64;

pub async fn list(call: Call) -> Answer {
    let state = call.choice("state", &STATES)?.unwrap_or(MessageState::Waiting);
    json(page(&call, Source::Queue(queues::find(&call)?.id, state)).await?)
}

pub async fn payload(call: Call) -> Answer {
    let (queue, position) = (queues::find(&call)?.id, call.id("position")?);
    for (_, state) in STATES {
        let request = Browse { source: Source::Queue(queue, state), from: position, limit: 1 };
        let found = browse(&call, request).await?.messages.pop();
        if let Some(Preview { message, .. }) = found.filter(|it| it.message.seq == position) {
            let mut reply = reply::content("application/octet-stream", message.payload().to_vec());
            let name = format!("attachment; filename=\"message-{}\"", message.shown_id());
            reply::set_header(&mut reply, header::CONTENT_DISPOSITION, &name);
            return Ok(reply);
        }
    }
    let why = format_args!("the queue has no message at position {position}; list them again");
    Err(ApiError::not_found(why).in_field("position"))
}

/// Reads until it has a page with a message on it, reaches the end, or has made `MAX_READS` reads.
pub async fn browse(call: &Call, mut request: Browse) -> Result<MessagePage, Refusal> {
    for _ in 0..MAX_READS {
        let (answer, answered) = oneshot::channel();
        call.turn(|core| core.browse(request, Box::new(|page| drop(answer.send(page)))));
        match answered.await.map_err(status::stopping)?? {
            MessagePage { messages, next: Some(next) } if messages.is_empty() => {
                request.from = next
            }
            page => return Ok(page),
        }
        tokio::task::yield_now().await;
    }
    Ok(MessagePage { messages: Vec::new(), next: Some(request.from) })
}

/// Shows `visit` every message at these positions, a page at a time.
pub async fn for_each(
    call: &Call,
    source: Source,
    positions: RangeInclusive<u64>,
    visit: &mut dyn FnMut(&Preview),
) -> Result<(), Refusal> {
    let limit = (positions.end() - positions.start()).min(499) as usize + 1;
    let mut next = Some(*positions.start());
    while let Some(from) = next.filter(|next| positions.contains(next)) {
        let page = browse(call, Browse { source, from, limit }).await?;
        page.messages.iter().filter(|it| positions.contains(&it.message.seq)).for_each(&mut *visit);
        next = page.next;
        tokio::task::yield_now().await;
    }
    Ok(())
}

/// The fields for a payload of `size` bytes, of which `start` is at hand and `most` are shown.
pub fn describe_payload(options: &[u8], start: &[u8], size: usize, most: usize) -> Value {
    let json = (start.len() == size).then(|| typed::to_json(options, start)).flatten();
    let (start, whole) = json.as_ref().map_or((start, size), |json| (json.as_bytes(), json.len()));
    let shown = &start[..start.len().min(most)];
    let truncated = shown.len() < whole;
    let text = match str::from_utf8(shown) {
        // The cut went through a character.
        Err(error) if truncated && error.error_len().is_none() => {
            str::from_utf8(&shown[..error.valid_up_to()]).ok()
        }
        text => text.ok(),
    };
    object! {
        "size": size,
        "truncated": truncated,
        "payload": text,
        "payload_base64": text.is_none().then(|| BASE64_STANDARD.encode(shown)),
    }
}

pub async fn page(call: &Call, source: Source) -> Result<Value, ApiError> {
    let from = page::after::<u64>(call)?.map_or(0, |after| after.saturating_add(1));
    let page = browse(call, Browse { source, from, limit: page::limit(call)? }).await?;
    let mut items = Vec::new();
    for preview in &page.messages {
        tokio::task::coop::consume_budget().await;
        items.push(describe(preview, call));
    }
    let next = page.next.map(|next| next.saturating_sub(1).to_string());
    Ok(object! { "items": items, "next": next })
}

pub fn describe(Preview { message, failures, due_at }: &Preview, call: &Call) -> Value {
    // While a message is scheduled, it has only a lifetime, and no time at which it expires.
    let expires = message.expires_at != NEVER && (due_at.is_none() || *failures > 0);
    let content_type = Options(message.options()).get(options::CONTENT_TYPE);
    let content_type = content_type.and_then(|entry| entry.text().ok());
    let fields = object! {
        "position": message.seq.to_string(),
        "id": message.shown_id().to_string(),
        "topic": &*message.topic,
        "qos": message.qos as u8,
        "retain": message.retain,
        "received_at_ms": message.received_at,
        "failures": *failures,
        "due_at_ms": *due_at,
        "expires_at_ms": expires.then(|| call.turn(|core| core.engine.now().wall_at(message.expires_at))),
        "content_type": content_type.map(|text| &text[..text.floor_char_boundary(SHOWN)]),
    };
    merge(
        fields,
        describe_payload(message.options(), message.payload(), message.payload().len(), SHOWN),
    )
}
