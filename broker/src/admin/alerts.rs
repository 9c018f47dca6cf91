//! Alerts: their rules and their states.

use serde_json::Value;

use super::call::Call;
use super::readings::service;
use super::reply::{self, Answer, ApiError, json, object};
use crate::config::alert_from_keys;
use crate::engine::Quoted;
use crate::history::AlertRule;

/// The most firing topics that are listed for one alert. The retained messages have them all.
const MAX_LISTED: usize = 100;
const KEYS: &[&str] =
    &["filter", "field", "above", "below", "silent_for", "hold", "hysteresis", "webhook"];

pub async fn list(call: Call) -> Answer {
    let service = service(&call)?;
    let items = service.with(|history, _| {
        Value::from_iter(history.alerts.iter().map(|(rule, states)| {
            let firing = || states.iter().filter(|it| it.1.is_firing == Some(true));
            let listed = firing().take(MAX_LISTED).map(|(topic, state)| {
                object! { "topic": &**topic, "value": state.value.and_then(|it| it.to_f64()), "last_seen_at_ms": state.seen_at, "since_ms": state.since }
            });
            reply::merge(describe(rule), object! {
                "configured": service.settings.alerts.iter().any(|it| it.name == rule.name),
                "topics": states.len(),
                "firing": firing().count(),
                "firing_topics": Value::from_iter(listed),
            })
        }))
    });
    json(object! { "items": items })
}

pub async fn put(mut call: Call) -> Answer {
    let name = call.required("name")?.to_owned();
    call.read_json(KEYS).await?;
    let given = call.params.iter().filter(|(key, _)| *key != "keep_webhook");
    let mut keys = Vec::from_iter(given.map(|(key, text)| (key.to_string(), text.clone())));
    // The API never shows a webhook's URL, which may hold a secret, so an editor cannot repeat it.
    if call.flag("keep_webhook")? && call.text("webhook").is_none() {
        keys.extend(service(&call)?.stored_key(&name, "webhook"));
    }
    let rule = alert_from_keys(&keys).map_err(|(key, why)| ApiError::bad(key, why))?;
    service(&call)?.put_alert(rule, keys).await?;
    call.commit(format_args!("set the alert {}", Quoted(&name))).await?;
    reply::done()
}

pub async fn delete(call: Call) -> Answer {
    let name = call.required("name")?;
    service(&call)?.remove_alert(name).await?;
    call.commit(format_args!("deleted the alert {}", Quoted(name))).await?;
    reply::done()
}

fn describe(rule: &AlertRule) -> Value {
    object! {
        "name": &*rule.name,
        "filter": &*rule.filter,
        "field": rule.field.as_deref(),
        "above": rule.above,
        "below": rule.below,
        "silent_for_ms": rule.silent_for,
        "hold_ms": rule.hold,
        "hysteresis": rule.hysteresis,
        "webhook": rule.webhook.as_ref().map(|it| format!("{it:?}")),
    }
}
