//! Mosquitto's ACL file, as the rules of accounts.
//!
//! Mosquitto tries a user's own `topic` lines first, and the `pattern` lines only if none decides.
//! Within each kind, `deny` comes first. In MoteMQ a denial always wins.

use std::collections::BTreeMap;
use std::path::Path;

use motemq_wire::topic::check_filter;

use super::source::{self, Position};
use super::{Report, invalid};
use crate::engine::{Grant, Quoted, covers, overlap};
use crate::error::Error;

#[derive(Default)]
pub struct Acl {
    /// The `topic` lines of each user. Those before the first `user` are for anonymous clients.
    topics: BTreeMap<Option<String>, Vec<Rule>>,
    patterns: Vec<Rule>,
}

struct Rule {
    position: Position,
    /// A filter in MoteMQ's form, with `{key}` and `{client}`.
    filter: String,
    right: Right,
}

#[derive(Clone, Copy, PartialEq)]
enum Right {
    Read,
    Write,
    ReadWrite,
    Deny,
}

impl Acl {
    /// With `name_is_id`, `%c` stands for the user name.
    pub fn read(path: &Path, name_is_id: bool, report: &mut Report) -> Result<Self, Error> {
        let (mut acl, mut user) = (Self::default(), None);
        for (position, line) in source::read_lines(path)? {
            let (keyword, rest) = split(&line);
            let bad = |hint: &str| invalid(format_args!("{position}: {hint}"));
            let (right, filter) = match (keyword, split(rest)) {
                ("user", _) if !rest.is_empty() => {
                    user = Some(rest.to_owned());
                    acl.topics.entry(user.clone()).or_default();
                    continue;
                }
                ("topic" | "pattern", (filter, "")) => (Right::ReadWrite, filter),
                ("topic" | "pattern", ("readwrite", filter)) => (Right::ReadWrite, filter),
                ("topic" | "pattern", ("read", filter)) => (Right::Read, filter),
                ("topic" | "pattern", ("write", filter)) => (Right::Write, filter),
                ("topic" | "pattern", ("deny", filter)) => (Right::Deny, filter),
                ("topic" | "pattern", _) => {
                    return Err(bad("write read, write, readwrite or deny before the topic"));
                }
                _ => return Err(bad("write user, topic or pattern, a space, and its value")),
            };
            check_filter(filter).map_err(|why| bad(&format!("{}: {why}", Quoted(filter))))?;
            let client = if name_is_id { "{key}" } else { "{client}" };
            let client = (keyword == "pattern").then_some(client);
            let Some(filter) = translate(filter, client, right, &position, report) else {
                continue;
            };
            let rules = match client {
                Some(_) => &mut acl.patterns,
                None => acl.topics.entry(user.clone()).or_default(),
            };
            rules.push(Rule { position, filter, right });
        }
        Ok(acl)
    }

    pub fn len(&self) -> usize {
        self.patterns.len() + self.topics.values().map(Vec::len).sum::<usize>()
    }

    pub fn users(&self) -> impl Iterator<Item = &str> {
        self.topics.keys().flatten().map(String::as_str)
    }

    /// Reports the patterns that some clients could use in Mosquitto, and now cannot.
    pub fn report_narrowed(&self, had_unchecked_names: bool, report: &mut Report) {
        for rule in self.patterns.iter().filter(|rule| rule.right != Right::Deny) {
            if had_unchecked_names && rule.filter.contains("{key}") {
                let advice = "a user name that no password proves does not fill this pattern; give \
                              those clients accounts";
                report.leave_out(&rule.position, advice);
            }
        }
        if self.patterns.iter().any(|rule| rule.filter.contains("{client}")) {
            report.note(
                "A client id that holds / or starts with $ does not fill %c. Name such a client's \
                 topics in its account.",
            );
        }
    }

    /// The rules for one user, or for anonymous clients.
    pub fn grant(&self, user: Option<&str>, report: &mut Report) -> Grant {
        let (publish, deny_publish) = self.lists(user, Right::Write, report);
        let (subscribe, deny_subscribe) = self.lists(user, Right::Read, report);
        let (publish, subscribe) = (Some(publish), Some(subscribe));
        Grant { publish, subscribe, deny_publish, deny_subscribe, ..Grant::default() }
    }

    /// The filters that allow reading or writing, and those that deny it.
    fn lists(
        &self,
        user: Option<&str>,
        wanted: Right,
        report: &mut Report,
    ) -> (Vec<String>, Vec<String>) {
        let allows = |rule: &&Rule| [wanted, Right::ReadWrite].contains(&rule.right);
        let denies = |rule: &&Rule| rule.right == Right::Deny;
        let own = self.topics.get(&user.map(Into::into)).map_or(&[][..], Vec::as_slice);
        let filter = |rule: &Rule| rule.filter.clone();
        let mut allowed = Vec::from_iter(own.iter().filter(allows).map(filter));
        let mut denied = Vec::from_iter(own.iter().filter(denies).map(filter));
        for rule in &self.patterns {
            let Some(filter) = rule.for_user(user) else { continue };
            if allows(&rule) {
                allowed.push(filter);
            } else if denies(&rule) {
                let widest = widen(&filter.replace("{key}", user.unwrap_or_default()));
                let mut own = own.iter().filter(allows);
                // `covers` ignores that a wildcard does not match a first level with `$`.
                let outranks = |own: &Rule| {
                    covers(&own.filter, &widest)
                        && own.filter.starts_with('$') == widest.starts_with('$')
                };
                if own.clone().any(outranks) {
                    continue;
                }
                if let Some(own) = own.find(|own| overlap(&own.filter, &widest)) {
                    let advice = format_args!(
                        "the denial in {} now wins where they overlap; narrow it in that account",
                        rule.position
                    );
                    report.leave_out(&own.position, advice);
                }
                denied.push(filter);
            }
        }
        (allowed, denied)
    }
}

impl Rule {
    /// A pattern's filter for one user, unless Mosquitto would not apply it.
    fn for_user(&self, user: Option<&str>) -> Option<String> {
        match user {
            None if self.filter.contains("{key}") => None,
            Some(user) if user.contains(['+', '#']) => None,
            // MoteMQ does not put a key with several levels into a rule, but Mosquitto does.
            Some(user) if user.contains('/') && !user.contains('{') => {
                let filled = self.filter.replace("{key}", user);
                Some(if Grant::check_rule(&filled).is_ok() { filled } else { self.filter.clone() })
            }
            _ => Some(self.filter.clone()),
        }
    }
}

/// Puts a filter in MoteMQ's form. `client` is what stands for `%c`, if this is a pattern.
///
/// A rule cannot hold certain characters. One that allows is then dropped, and one that denies gets
/// a wildcard in place of that level.
fn translate(
    filter: &str,
    client: Option<&str>,
    right: Right,
    position: &Position,
    report: &mut Report,
) -> Option<String> {
    if filter.starts_with("$share/") || filter.starts_with("$delayed/") {
        let advice = "a rule applies to the topic after that prefix; see the account's groups";
        report.leave_out(position, advice);
        return None;
    }
    let mut is_exact = true;
    let level = |level: &str| {
        let ours = client.map_or(level.into(), |it| level.replace("%u", "{key}").replace("%c", it));
        // The config file's reader trims white space at the ends of a rule.
        let is_trimmed = filter.trim() != filter && level.trim() != level;
        let is_odd = level.contains(['{', '}']) || is_trimmed;
        if level.is_empty() || (!is_odd && Grant::check_rule(&ours).is_ok()) {
            return ours;
        }
        is_exact = false;
        "+".into()
    };
    let ours = Vec::from_iter(filter.split('/').map(level)).join("/");
    if !is_exact {
        let outcome = match right {
            Right::Deny => format!("it now denies all of {}", Quoted(&ours)),
            _ => "it allows nothing now".into(),
        };
        let advice = "a rule cannot hold * { } or a literal %u or %c";
        report.leave_out(position, format_args!("{advice}, so {outcome}; use + and #, or pattern"));
    }
    (is_exact || right == Right::Deny).then_some(ours)
}

/// A filter for all that `filter` matches, whatever the client's id is.
fn widen(filter: &str) -> String {
    let levels =
        filter.split('/').map(|level| if level.contains("{client}") { "+" } else { level });
    Vec::from_iter(levels).join("/")
}

/// The first word and the rest. Only a space ends a word, as in Mosquitto.
fn split(text: &str) -> (&str, &str) {
    text.split_once(' ').map_or((text, ""), |(word, rest)| (word, rest.trim_ascii()))
}
