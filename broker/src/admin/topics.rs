//! Topics, as a list and as a tree.

use motemq_wire::topic::matches;
use serde_json::Value;

use super::call::Call;
use super::messages::{SHOWN, describe_payload};
use super::page::{self, Page, SLICE};
use super::reply::{self, Answer, ApiError, json, merge, object, rounded};
use crate::engine::{Filter, Topic, TopicCursor, taken_at};

/// How much of a payload is shown when one topic is asked for.
const WHOLE: usize = 256 * 1024;

/// What is known of one level's name.
#[derive(Default)]
struct Branch {
    topics: usize,
    rate: f64,
    has_children: bool,
    topic: Option<Topic>,
}

pub async fn list(call: Call) -> Answer {
    let filter = call.text("filter").map(|text| Filter::parse(text, call.max_topic())).transpose();
    let filter = filter.map_err(|refusal| ApiError::from(refusal).in_field("filter"))?;
    let named = call.text("topics").map(serde_json::from_str::<Vec<String>>).transpose();
    let named = named.map_err(|_| ApiError::bad("topics", "give a JSON array of strings"))?;
    let (device, rights) = (call.number("device", 1..=u64::MAX)?, call.rights());
    let mut page = Page::<String, Topic>::new(&call)?;
    let visit = &mut |topic: &Topic, _, publisher| {
        if device.is_none_or(|device| device == publisher)
            && filter.as_ref().is_none_or(|filter| matches(filter, topic))
            && rights.as_ref().is_none_or(|rights| rights.may_read(topic))
            && call.matches_search([&**topic])
        {
            page.offer(&**topic, || topic.clone());
        }
    };
    match named {
        None => each_topic(&call, visit).await,
        Some(named) => call.turn(|core| {
            for topic in named.iter().map(|name| Topic::stored(name)) {
                core.engine
                    .inspect()
                    .last_publisher(&topic)
                    .into_iter()
                    .for_each(|it| visit(&topic, 0.0, it));
            }
        }),
    }
    let (topics, paging) = page.finish();
    let mut items = Vec::new();
    for topic in topics.values() {
        items.extend(describe(&call, topic, SHOWN).await);
    }
    json(merge(paging, object! { "items": items }))
}

pub async fn show(call: Call) -> Answer {
    let topic = call.topic()?;
    let may_read = call.rights().is_none_or(|rights| rights.may_read(&topic));
    let found = if may_read { describe(&call, &topic, WHOLE).await } else { None };
    let why =
        format_args!("nothing that you may read has been published to {topic} since the start");
    json(found.ok_or_else(|| ApiError::not_found(why).in_field("topic"))?)
}

pub async fn tree(call: Call) -> Answer {
    let prefix = call.text("under").map_or(String::new(), |under| format!("{under}/"));
    let mut page = Page::<String, Branch>::new(&call)?;
    each_topic(&call, &mut |topic, rate, _| {
        let Some(rest) = topic.strip_prefix(&prefix) else { return };
        let name = rest.split_once('/').map_or(rest, |(name, _)| name);
        let Some(branch) = page.offer(name, Branch::default) else { return };
        (branch.topics, branch.rate) = (branch.topics + 1, branch.rate + f64::from(rate));
        match name.len() == rest.len() {
            true => branch.topic = Some(topic.clone()),
            false => branch.has_children = true,
        }
    })
    .await;
    let (branches, mut paging) = page.finish();
    let mut items = Vec::new();
    for (name, Branch { topics, rate, has_children, topic }) in branches {
        let topic = match topic {
            Some(topic) => describe(&call, &topic, SHOWN).await,
            None => None,
        };
        items.push(object! {
            "path": format!("{prefix}{name}"),
            "name": name,
            "topics": topics,
            "rate": rounded(rate),
            "has_children": has_children,
            "topic": topic,
        });
    }
    json(object! { "items": items, "next": paging["next"].take() })
}

pub async fn clear_retained(call: Call) -> Answer {
    let topic = call.topic()?;
    if !call.turn(|core| core.engine.clear_retained(&topic)) {
        return Err(
            ApiError::not_found(format_args!("{topic} has no retained value")).in_field("topic")
        );
    }
    call.commit(format_args!("cleared the retained value of {topic}")).await?;
    reply::done()
}

async fn each_topic(call: &Call, visit: &mut dyn FnMut(&Topic, f32, u64)) {
    let start = TopicCursor::Tracked(0);
    page::walk(call, start, |core, cursor| core.engine.inspect().walk_topics(cursor, SLICE, visit))
        .await;
}

async fn describe(call: &Call, topic: &Topic, most: usize) -> Option<Value> {
    // Each may reach thousands of queues, so a page of them is too much for one turn.
    tokio::task::coop::consume_budget().await;
    call.turn(|core| {
        let view = core.engine.inspect().topic_view(topic)?;
        let earlier = view.retained.filter(|_| !view.last_is_retained).map(|value| {
            let payload =
                describe_payload(value.options(), value.payload(), value.payload().len(), most);
            merge(payload, object! { "received_at_ms": value.received_at })
        });
        Some(merge(
            describe_payload(view.options, view.payload, view.size, most),
            object! {
                "topic": &**topic,
                "messages": view.messages,
                "rate": rounded(view.rate.into()),
                "retained": view.retained.is_some(),
                "earlier_retained": earlier,
                "queues": view.queues,
                "received_at_ms": view.received_at,
                "taken_at_ms": taken_at(view.options),
            },
        ))
    })
}
