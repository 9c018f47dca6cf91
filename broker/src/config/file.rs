//! The TOML file. Every error names its line.

use std::io;
use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

#[cfg(feature = "history")]
use super::history;
use super::settings::{RULE_SETTINGS, SETTINGS, Setting};
use super::value::Value;
use super::{Config, StoredAccounts, UplinkSettings, accounts, unknown, uplink};
use crate::access::{Rules, Secret};
use crate::engine::{QueueRule, Quoted};

const RULES: &str = "queue.rule";
const UPLINKS: &str = "uplink";
const ALERTS: &str = "alert";
const SUMMARIES: &str = "summary";

/// What is wrong, and at which byte.
type Problem = (usize, String);

pub fn apply(config: &mut Config, path: &Path, text: &str) -> Result<(), String> {
    parse(path, text, |table| apply_table(config, "", table))
}

/// Reads a file that may hold nothing but accounts.
pub fn accounts(path: &Path, text: &str) -> Result<StoredAccounts, String> {
    let mut rules = Rules::default();
    parse(path, text, |table| {
        in_order(table).into_iter().try_for_each(|(key, item)| {
            match key.get_ref() == accounts::SECTION {
                true => apply_accounts(&mut rules, item),
                false => {
                    Err((key.span().start, "only accounts go here; use the config file".into()))
                }
            }
        })
    })?;
    Ok(rules.accounts)
}

pub fn read(path: &Path) -> Result<String, String> {
    std::fs::read_to_string(path).map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => {
            format!("{} is not UTF-8; save it in that encoding", path.display())
        }
        _ => format!("cannot read {}: {error}; check its path and permissions", path.display()),
    })
}

fn parse(
    path: &Path,
    text: &str,
    apply: impl FnOnce(&DeTable<'_>) -> Result<(), Problem>,
) -> Result<(), String> {
    let parsed = DeTable::parse(text).map_err(|error| {
        let at = error.span().map_or(0, |span| span.start);
        (at, format!("{}; {}", error.message().trim_end(), syntax_hint(text, at)))
    });
    parsed.and_then(|table| apply(table.get_ref())).map_err(|(at, why)| {
        let line = 1 + text.bytes().take(at).filter(|&byte| byte == b'\n').count();
        format!("{}, line {line}: {why}", path.display())
    })
}

/// The advice for a syntax error. It points out any invisible or look-alike character on the line,
/// which the parser's message would not.
fn syntax_hint(text: &str, at: usize) -> String {
    let (before, after) = text.split_at(text.floor_char_boundary(at));
    let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
    let line = &text[line_start..before.len() + after.find('\n').unwrap_or(after.len())];
    match line
        .trim_end_matches('\r')
        .chars()
        .find(|&c| !c.is_ascii() || (c.is_control() && c != '\t'))
    {
        Some(odd) => {
            format!("the line holds U+{:04X}, so retype it in a plain text editor", u32::from(odd))
        }
        None => "the file is TOML, with lines like quota = \"64MiB\"".into(),
    }
}

fn apply_table(config: &mut Config, prefix: &str, table: &DeTable<'_>) -> Result<(), Problem> {
    for (key, item) in in_order(table) {
        let (at, key) = (key.span().start, format!("{prefix}{}", key.get_ref()));
        let is_section = SETTINGS.iter().any(|setting| setting.key.starts_with(&format!("{key}.")));
        if let Some(key) =
            [RULES, UPLINKS, ALERTS, SUMMARIES].into_iter().find(|tables| *tables == key)
        {
            config.fixed.insert(key, Secret::new(&contents(item.get_ref())));
        }
        match item.get_ref() {
            DeValue::Array(rules) if key == RULES => {
                config.limits.queue_rules = rules.iter().map(rule).collect::<Result<_, _>>()?;
            }
            _ if key == RULES => {
                return Err((at, format!("start each rule with [[{RULES}]], in double brackets")));
            }
            DeValue::Array(items)
                if key == UPLINKS && items.iter().any(|it| it.get_ref().is_table()) =>
            {
                config.uplinks.clear();
                for item in items {
                    config.uplinks.push(uplink(item, &config.uplinks)?);
                }
            }
            DeValue::Table(_) if key == UPLINKS => {
                return Err((
                    at,
                    format!("start each uplink with [[{UPLINKS}]], in double brackets"),
                ));
            }
            #[cfg(feature = "history")]
            _ if key == ALERTS => {
                config.history.alerts =
                    tables(ALERTS, item, history::ALERT_SETTINGS, history::check_alert)?
            }
            #[cfg(feature = "history")]
            _ if key == SUMMARIES => {
                config.history.summaries =
                    tables(SUMMARIES, item, history::SUMMARY_SETTINGS, history::check_summary)?
            }
            #[cfg(not(feature = "history"))]
            _ if key == ALERTS || key == SUMMARIES => {
                return Err((
                    at,
                    "this build has no history; build with the feature `history`".into(),
                ));
            }
            _ if key == accounts::SECTION => apply_accounts(&mut config.access, item)?,
            DeValue::Table(table) if is_section || !table.is_empty() => {
                apply_table(config, &format!("{key}."), table)?
            }
            _ if is_section => {
                return Err((
                    at,
                    format!("{} is a section; write [{key}], and settings below it", Quoted(&key)),
                ));
            }
            other if key.ends_with(".password") && !other.is_str() => {
                return Err((at, "put the password in quotes".into()));
            }
            other => config.set(&key, &value(other)).map_err(|why| (at, why))?,
        }
    }
    Ok(())
}

fn apply_accounts(rules: &mut Rules, section: &Spanned<DeValue<'_>>) -> Result<(), Problem> {
    let form = |at| (at, "start each account with [account.KEY], and settings below it".into());
    let section = section.get_ref().as_table().ok_or_else(|| form(section.span().start))?;
    for (key, item) in in_order(section) {
        let (at, key) = (key.span().start, key.get_ref());
        let table = item.get_ref().as_table().ok_or_else(|| form(at))?;
        accounts::entry(rules, key).map_err(|why| (at, why))?;
        for (name, item) in in_order(table) {
            let (at, name) = (name.span().start, name.get_ref());
            match item.get_ref() {
                DeValue::Table(_) => {
                    Err("put a key that has a dot in quotes: [account.\"a.b\"]".into())
                }
                // TOML would read 0x10 or 1e3 as a number, which is then spelt otherwise.
                item if name == "secret" && !item.is_str() => {
                    Err("put the secret in quotes".into())
                }
                item => accounts::set(rules, key, name, &value(item)),
            }
            .map_err(|why| (at, why))?;
        }
    }
    Ok(())
}

fn rule(item: &Spanned<DeValue<'_>>) -> Result<QueueRule, Problem> {
    let DeValue::Table(table) = item.get_ref() else {
        return Err((item.span().start, format!("start each rule with [[{RULES}]]")));
    };
    let mut rule = QueueRule::default();
    fill(&mut rule, RULES, RULE_SETTINGS, table)?;
    if rule.session.is_some() && (rule.group.is_some() || rule.filter.is_some()) {
        return Err((
            item.span().start,
            "a rule is for a session, or for a group and filter; write two".into(),
        ));
    }
    Ok(rule)
}

fn uplink(
    item: &Spanned<DeValue<'_>>,
    earlier: &[UplinkSettings],
) -> Result<UplinkSettings, Problem> {
    let (at, mut table) =
        (item.span().start, item.get_ref().as_table().cloned().unwrap_or_default());
    let Some(url) = table.remove("url") else {
        return Err((at, "an uplink needs a url, as in url = \"mqtt://example.com\"".into()));
    };
    let mut settings = (value(url.get_ref()).text().and_then(uplink::from_url))
        .map_err(|why| (url.span().start, format!("bad url: {why}")))?;
    fill(&mut settings, UPLINKS, uplink::UPLINK_SETTINGS, &table)?;
    uplink::check(&settings, earlier).map(|()| settings).map_err(|why| (at, why))
}

/// Reads the tables that are headed `[[heading]]`, and checks each against those before it.
#[cfg(feature = "history")]
fn tables<T: Default>(
    heading: &str,
    items: &Spanned<DeValue<'_>>,
    settings: &[Setting<T>],
    check: fn(&T, &[T]) -> Result<(), String>,
) -> Result<Vec<T>, Problem> {
    let form = |at| (at, format!("start each {heading} with [[{heading}]], in double brackets"));
    let mut all = Vec::new();
    for item in items.get_ref().as_array().ok_or_else(|| form(items.span().start))?.iter() {
        let (at, mut target) = (item.span().start, T::default());
        fill(&mut target, heading, settings, item.get_ref().as_table().ok_or_else(|| form(at))?)?;
        check(&target, &all).map_err(|why| (at, why))?;
        all.push(target);
    }
    Ok(all)
}

/// Applies one of the tables that are headed `[[heading]]`.
fn fill<T>(
    target: &mut T,
    heading: &str,
    settings: &[Setting<T>],
    table: &DeTable<'_>,
) -> Result<(), Problem> {
    for (key, item) in in_order(table) {
        let (at, key) = (key.span().start, key.get_ref());
        let Some(setting) = settings.iter().find(|setting| setting.key == key) else {
            let known = settings.iter().map(|setting| setting.key.to_owned());
            return Err((at, unknown(&format!("key of [[{heading}]]"), key, known)));
        };
        if key == "password" && !item.get_ref().is_str() {
            return Err((at, "put the password in quotes".into()));
        }
        (setting.apply)(target, &value(item.get_ref()))
            .map_err(|why| (at, format!("bad {key}: {why}")))?;
    }
    Ok(())
}

/// A table's entries in file order, so that the first mistake is the one reported.
fn in_order<'a, 'i>(
    table: &'a DeTable<'i>,
) -> Vec<(&'a Spanned<std::borrow::Cow<'i, str>>, &'a Spanned<DeValue<'i>>)> {
    let mut entries: Vec<_> = table.iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    entries
}

/// All that a value or a table says, without its comments and its layout.
fn contents(item: &DeValue<'_>) -> String {
    match item {
        DeValue::Array(items) => items.iter().map(|it| contents(it.get_ref()) + "\n").collect(),
        DeValue::Table(table) => {
            table.iter().map(|(key, it)| format!("{key}={}\n", contents(it.get_ref()))).collect()
        }
        other => value(other).to_string(),
    }
}

fn value(item: &DeValue<'_>) -> Value {
    Value::Text(match item {
        DeValue::Array(items) => {
            return Value::List(items.iter().map(|item| value(item.get_ref())).collect());
        }
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => number.to_string(),
        DeValue::Float(number) => number.to_string(),
        DeValue::Boolean(flag) => flag.to_string(),
        DeValue::Datetime(time) => time.to_string(),
        DeValue::Table(_) => String::new(),
    })
}
