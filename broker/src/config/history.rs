//! The `[[alert]]` and `[[summary]]` tables.

use percent_encoding::percent_decode_str;

use super::Config;
use super::settings::{Setting, settings};
use super::uplink::{name, prefix};
use super::value::Value;
use crate::engine::{Quoted, Topic};
use crate::history::{AlertRule, SummaryRule, Webhook};

const YEAR: u64 = 365 * 24 * 3600 * 1000;

/// An alert's keys, each with its value as text.
pub type AlertKeys = Vec<(String, String)>;

pub const ALERT_SETTINGS: &[Setting<AlertRule>] = settings! {
    "name" => |v| name = name(v.text()?)?;
    "filter" => |v| filter = super::settings::filter(v)?;
    "field" => |v| field = Some(v.text()?.into());
    "above" => |v| above = Some(decimal(v)?);
    "below" => |v| below = Some(decimal(v)?);
    "silent_for" => |v| silent_for = Some(v.duration(100..=YEAR)?);
    "hold" => |v| hold = v.duration(0..=YEAR)?;
    "hysteresis" => |v| hysteresis = decimal(v)?;
    "webhook" => |v| webhook = Some(webhook(v)?);
};

pub const SUMMARY_SETTINGS: &[Setting<SummaryRule>] = settings! {
    "filter" => |v| filter = super::settings::filter(v)?;
    "period" => |v| period = v.duration(1_000..=YEAR)?;
    "prefix" => |v| prefix = prefix(v)?;
};

/// Reads an alert that came through the API. An error names the key at fault, if one is.
pub fn alert_from_keys(keys: &AlertKeys) -> Result<AlertRule, (&'static str, String)> {
    let mut rule = AlertRule::default();
    for setting in ALERT_SETTINGS {
        for (_, text) in keys.iter().filter(|it| it.0 == setting.key) {
            (setting.apply)(&mut rule, &Value::Text(text.clone()))
                .map_err(|why| (setting.key, why))?;
        }
    }
    check_alert(&rule, &[]).map(|()| rule).map_err(|why| ("alert", why))
}

pub fn check_alert(rule: &AlertRule, earlier: &[AlertRule]) -> Result<(), String> {
    let has_threshold = rule.above.or(rule.below).is_some();
    let problem = if rule.name.is_empty() {
        "an alert needs a name, as in name = \"freezer\""
    } else if earlier.iter().any(|other| other.name == rule.name) {
        "another alert has the same name; give each its own"
    } else if rule.filter.is_empty() {
        "an alert needs a filter, as in filter = \"freezer/temperature\""
    } else if has_threshold == rule.silent_for.is_some() {
        "give either above, below or both, or else silent_for; use two alerts for both kinds"
    } else if !has_threshold && (rule.hold > 0 || rule.hysteresis != 0.0) {
        "hold and hysteresis are for above and below; remove them, or lengthen silent_for"
    } else if rule.hysteresis < 0.0 {
        "hysteresis is a distance; write it without a minus"
    } else if rule
        .above
        .zip(rule.below)
        .is_some_and(|(above, below)| above - below < 2.0 * rule.hysteresis)
    {
        "no value would end this alert; make above greater than below, by twice the hysteresis"
    } else {
        return Ok(());
    };
    Err(problem.into())
}

pub fn check_summary(rule: &SummaryRule, earlier: &[SummaryRule]) -> Result<(), String> {
    let problem = if rule.filter.is_empty() || rule.period == 0 {
        "a summary needs a filter and a period, as in filter = \"sensors/#\" and period = \"15m\""
    } else if rule.prefix.is_empty() || Topic::parse(&rule.prefix, usize::MAX).is_err() {
        "a summary needs a prefix outside $SYS, as in prefix = \"summary\""
    } else if earlier.iter().any(|it| it.prefix == rule.prefix && it.period != rule.period) {
        "a summary with another period has the same prefix; give each period its own"
    } else {
        return Ok(());
    };
    Err(problem.into())
}

impl Config {
    pub(super) fn check_history(&self) -> Result<(), &'static str> {
        match self.cluster.urls.is_empty()
            || self.history.alerts.len() + self.history.summaries.len() == 0
        {
            true => Ok(()),
            false => Err(
                "a node of a cluster sees only some of the messages, so it can have no [[alert]] or [[summary]]; put those on a broker that an uplink feeds",
            ),
        }
    }
}

fn decimal(value: &Value) -> Result<f64, String> {
    let text = value.text()?;
    let number = text.parse().ok().filter(|number: &f64| number.is_finite());
    number.ok_or_else(|| format!("{} is not a number; write one like -18.5", Quoted(text)))
}

/// No error repeats the URL, which often holds a token.
fn webhook(value: &Value) -> Result<Webhook, String> {
    let usage =
        "write the URL like https://example.com/path, with spaces and the like as %-escapes";
    let url = value.text()?.parse::<hyper::Uri>().map_err(|_| usage)?;
    let is_secure = match url.scheme_str() {
        Some("http") => false,
        Some("https") if cfg!(feature = "tls") => true,
        Some("https") => return Err("https:// was compiled out; build with the feature tls".into()),
        _ => return Err(usage.into()),
    };
    let authority = url.authority().filter(|it| !it.host().is_empty()).ok_or(usage)?;
    let login = authority.as_str().rsplit_once('@').map(|(login, _)| login);
    let query = url.query().map_or(String::new(), |query| format!("?{query}"));
    Ok(Webhook {
        is_secure,
        host: authority.host().trim_matches(['[', ']']).into(),
        port: authority.port_u16().unwrap_or(if is_secure { 443 } else { 80 }),
        target: format!("{}{query}", url.path()),
        login: login.map(|it| percent_decode_str(it).decode_utf8_lossy().into()),
    })
}
