//! The history's readings and series.

use std::io;
use std::rc::Rc;

use futures_util::stream::unfold;
use hyper::body::Bytes;
use hyper::header;
use motemq_wire::Code;
use motemq_wire::topic::matches;
use serde_json::Value;

use super::call::Call;
use super::page::Page;
use super::reply::{self, Answer, ApiError, json, merge, object};
use crate::engine::{Filter, Quoted, Refusal, Rights, rfc3339};
use crate::history::{Export, Format, Query};
use crate::history_service::HistoryService;
use crate::transport::http::Body;

const DAY: u64 = 24 * 3600 * 1000;
/// About the most memory that an export takes while it reads and sends a part.
const EXPORT_BYTES: usize = 512 * 1024;

pub async fn export(call: Call) -> Answer {
    let (service, filter) = (service(&call)?, filter(&call, call.required("topic")?)?);
    let rights = rights(&call, &filter)?;
    let (now, expired) = service.times();
    let (from, to) = (time(&call, "from", now)?, time(&call, "to", now)?);
    // A device's clock may be a little ahead, so there is no end unless one is given.
    let (from, to) =
        (from.unwrap_or(to.unwrap_or(now).saturating_sub(DAY)), to.unwrap_or(u64::MAX));
    if to < from {
        return Err(ApiError::bad("to", "it is before from; give a later time"));
    }
    let formats = [("json", Format::Json), ("csv", Format::Csv)];
    let format = call.choice("format", &formats)?.unwrap_or(Format::Json);
    let (field, from) = (call.text("field").filter(|it| !it.is_empty()), from.max(expired));
    let query =
        Query { field: field.map(Into::into), times: from..=to, step: step(&call)?, format };

    let mut topics = Vec::<Box<str>>::new();
    service.with(|history, _| {
        for (topic, fields, last_at) in history.recorder.topics() {
            let has_field = field.is_none_or(|field| fields.iter().any(|it| **it == *field));
            if last_at >= from && has_field && is_readable(topic, &filter, rights.as_deref()) {
                topics.push((**topic).into());
            }
        }
    });
    topics.sort_unstable();
    let bytes = EXPORT_BYTES + topics.iter().map(|topic| 32 + topic.len()).sum::<usize>();
    let charge = call.turn(|core| {
        core.engine.reserve_input(bytes.min(core.engine.limits().memory_budget / 8))
    })?;

    // The first part comes before the head, so that a failure can still be told in words.
    let (export, first) = service.export(Export::new(query, topics)).await.map_err(failed)?;
    let media_type =
        if format == Format::Csv { "text/csv; charset=utf-8" } else { "application/json" };
    let mut reply = reply::content(media_type, "");
    *reply.body_mut() = match export.is_done() {
        true => Body::whole(first),
        false => Body::parts(unfold(
            (Some(first), Some(export), service, charge),
            async |(first, export, service, charge)| {
                let (export, part) = match first {
                    Some(first) => (export, Ok(first)),
                    None => match service.export(export.filter(|it| !it.is_done())?).await {
                        Ok((export, part)) => (Some(export), Ok(part)),
                        Err(error) => {
                            (None, Err(error).inspect_err(|error| tracing::error!("{error}")))
                        }
                    },
                };
                Some((part.map(Bytes::from), (None, export, service, charge)))
            },
        )),
    };
    if format == Format::Csv {
        reply::set_header(
            &mut reply,
            header::CONTENT_DISPOSITION,
            "attachment; filename=readings.csv",
        );
    }
    Ok(reply)
}

pub async fn list(call: Call) -> Answer {
    let (service, filter) = (service(&call)?, filter(&call, call.text("topic").unwrap_or("#"))?);
    let (rights, expired) = (rights(&call, &filter)?, service.times().1);
    let mut page = Page::<String, Value>::new(&call)?;
    service.with(|history, _| {
        for (topic, fields, last_at) in history.recorder.topics() {
            if last_at >= expired
                && !fields.is_empty()
                && is_readable(topic, &filter, rights.as_deref())
            {
                let fields = || Value::from_iter(fields.iter().map(|field| &**field));
                page.offer(
                    &**topic,
                    || object! { "topic": &**topic, "fields": fields(), "last_at_ms": last_at },
                );
            }
        }
    });
    let (items, paging) = page.finish();
    json(merge(paging, object! { "items": Value::from_iter(items.into_values()) }))
}

pub async fn delete(call: Call) -> Answer {
    let filter = filter(&call, call.required("topic")?)?;
    let (wanted, field) = ((*filter).to_owned(), call.text("field").map(str::to_owned));
    let doomed = move |topic: &str, own: &str| {
        matches(&wanted, topic) && field.as_deref().is_none_or(|it| it == own)
    };
    // It has a task of its own, so that it is finished even if the client hangs up.
    let deleted = tokio::task::spawn_local(service(&call)?.delete(doomed)).await;
    let count = deleted.map_err(io::Error::other).flatten().map_err(failed)?;
    call.commit(format_args!("deleted {count} series on {filter}")).await?;
    json(object! { "count": count })
}

/// What a chart needs to know of the history's settings.
pub fn settings(service: &HistoryService) -> Value {
    let settings = &service.settings;
    object! {
        "topics": &settings.topics[..],
        "retention_ms": settings.retention,
        "time_field": settings.time_field.as_deref(),
    }
}

/// The history's part of the broker's status.
pub fn status(service: &HistoryService) -> Value {
    let (files, settings) = (service.files_status(), &service.settings);
    let (series, skipped) =
        service.with(|history, _| (history.recorder.series_count(), history.recorder.skipped));
    let skipped = skipped.causes().into_iter().filter(|it| it.1 > 0);
    let skipped = skipped
        .map(|(cause, count, reason)| object! { "cause": cause, "count": count, "reason": reason });
    object! {
        "topics": &settings.topics[..],
        "series": series,
        "max_series": settings.max_series,
        "used_bytes": files.bytes,
        "quota_bytes": settings.quota,
        "retention_ms": settings.retention,
        "skipped": Value::from_iter(skipped),
        "damaged": files.damaged,
        "trouble": files.error,
    }
}

pub fn metrics(service: &HistoryService, out: &mut super::metrics::Metrics) {
    let files = service.files_status();
    let (series, skipped, firing) = service.with(|history, _| {
        let states = history.alerts.iter().flat_map(|(_, states)| states.values());
        let firing = states.filter(|state| state.is_firing == Some(true)).count();
        (history.recorder.series_count(), history.recorder.skipped, firing)
    });
    for (name, value, help) in [
        ("history_series", series as u64, "Series that the history has."),
        ("history_used_bytes", files.bytes, "The size of the history's files."),
        ("history_quota_bytes", service.settings.quota, "The history's quota."),
        ("history_can_store", files.error.is_none().into(), "1 unless its last write failed."),
        ("history_damaged_total", files.damaged as u64, "Damaged places found in its files."),
        ("alerts_firing", firing as u64, "Alerts that are firing, one for each topic."),
    ] {
        out.begin(name, help).sample(&[], value);
    }
    out.begin(
        "history_skipped_total",
        "Messages that were not recorded or watched whole, by cause.",
    );
    skipped.causes().iter().for_each(|&(cause, count, _)| out.sample(&[("cause", cause)], count));
}

pub fn service(call: &Call) -> Result<Rc<HistoryService>, Refusal> {
    let why = "the history's folder could not be opened; see the log of the broker's start";
    call.admin.history.clone().ok_or_else(|| Refusal::new(Code::STORAGE, why))
}

fn filter(call: &Call, text: &str) -> Result<Filter, ApiError> {
    Filter::parse(text, call.max_topic()).map_err(|it| ApiError::from(it).in_field("topic"))
}

/// What the requester may read, which is refused just as a subscription would be.
fn rights(call: &Call, filter: &Filter) -> Result<Option<Rc<Rights>>, ApiError> {
    let rights = call.turn(|core| core.engine.rights_to_read(call.account.as_deref(), filter));
    rights.map_err(|refusal| ApiError::from(refusal).in_field("topic"))
}

fn is_readable(topic: &str, filter: &Filter, rights: Option<&Rights>) -> bool {
    matches(filter, topic) && rights.is_none_or(|rights| rights.may_read(topic))
}

fn time(call: &Call, name: &str, now: u64) -> Result<Option<u64>, ApiError> {
    let Some(text) = call.text(name).filter(|it| !it.is_empty()) else { return Ok(None) };
    // In a query, the plus of an offset that was not escaped has become a space.
    let with_plus =
        || text.rsplit_once(' ').and_then(|(time, offset)| rfc3339(&format!("{time}+{offset}")));
    let time = match text.strip_prefix('-') {
        Some(ago) => milliseconds(ago).map(|ago| now.saturating_sub(ago)),
        None if text == "now" => Some(now),
        None => text.parse().ok().or_else(|| rfc3339(text)).or_else(with_plus),
    };
    let hint = "write one like -24h, 2030-01-31T08:00:00Z, or Unix milliseconds";
    time.map(Some)
        .ok_or_else(|| ApiError::bad(name, format_args!("{} is no time; {hint}", Quoted(text))))
}

fn step(call: &Call) -> Result<Option<u64>, ApiError> {
    let Some(text) = call.text("step").filter(|it| !it.is_empty()) else { return Ok(None) };
    let step = text.parse().ok().or_else(|| milliseconds(text)).filter(|&step| step > 0);
    let why =
        format_args!("{} is no length of time; write one like 5m, or milliseconds", Quoted(text));
    step.map(Some).ok_or_else(|| ApiError::bad("step", why))
}

fn milliseconds(text: &str) -> Option<u64> {
    humantime::parse_duration(text).ok()?.as_millis().try_into().ok()
}

fn failed(error: io::Error) -> Refusal {
    Refusal::new(Code::STORAGE, format_args!("{error}; try again, and check the disk"))
}
