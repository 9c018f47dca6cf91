//! What one client may do: a [`Grant`] with its placeholders filled in.

use super::grant::{CLIENT, Grant, KEY};

/// The default is no right at all.
#[derive(Debug, Default)]
pub struct Rights {
    publish: Scope,
    subscribe: Scope,
    groups: Option<Rules>,
}

/// A set of topics.
#[derive(Debug, Default)]
struct Scope {
    /// Every topic is allowed, even those under `$`, which `#` leaves out.
    unlimited: bool,
    allow: Rules,
    deny: Rules,
}

type Rules = Box<[Box<str>]>;

/// Whose rights are wanted.
#[derive(Clone, Copy, Debug)]
pub enum Subject<'a> {
    /// A client, with its name if it has one.
    Client(Option<&'a str>),
    /// Whichever client left a group or a schedule behind.
    AnyClient,
}

impl Rights {
    pub fn new(grant: &Grant, key: Option<&str>, subject: Subject<'_>) -> Self {
        let fill = |rules: &[String], denies: bool| -> Rules {
            rules.iter().filter_map(|rule| fill(rule, key, subject, denies)).collect()
        };
        let unlimited = grant.publish.is_none() && grant.subscribe.is_none();
        let scope = |allow: &Option<Vec<String>>, deny: &[String]| Scope {
            unlimited,
            allow: fill(allow.as_deref().unwrap_or_default(), false),
            deny: fill(deny, true),
        };
        Self {
            publish: scope(&grant.publish, &grant.deny_publish),
            subscribe: scope(&grant.subscribe, &grant.deny_subscribe),
            groups: grant.groups.as_deref().map(|names| fill(names, false)),
        }
    }

    #[inline]
    pub fn may_publish(&self, topic: &str) -> bool {
        self.publish.admits(topic)
    }

    /// Whether a topic may be read. A filter passes if it is allowed, and not denied as a whole.
    #[inline]
    pub fn may_read(&self, filter: &str) -> bool {
        self.subscribe.admits(filter)
    }

    /// Whether every topic that `filter` matches may be read.
    pub fn may_read_all(&self, filter: &str) -> bool {
        self.subscribe.allows(filter)
            && !self.subscribe.deny.iter().any(|rule| overlap(rule, filter))
    }

    pub fn may_join(&self, group: &str) -> bool {
        self.groups.is_none() || self.names_group(group)
    }

    pub fn names_group(&self, group: &str) -> bool {
        self.groups.iter().flatten().any(|rule| covers(rule, group))
    }

    /// Whether these take nothing away from `earlier`. When in doubt, they do.
    pub fn include(&self, earlier: &Self) -> bool {
        let groups = match &earlier.groups {
            Some(names) => names.iter().all(|name| self.may_join(name)),
            None => self.groups.is_none(),
        };
        groups
            && self.publish.includes(&earlier.publish)
            && self.subscribe.includes(&earlier.subscribe)
    }
}

impl Scope {
    #[inline]
    fn admits(&self, filter: &str) -> bool {
        self.allows(filter) && !self.denies(filter)
    }

    #[inline]
    fn allows(&self, filter: &str) -> bool {
        let hidden = |rule: &str| filter.starts_with('$') && !rule.starts_with('$');
        self.unlimited || self.allow.iter().any(|rule| covers(rule, filter) && !hidden(rule))
    }

    #[inline]
    fn denies(&self, filter: &str) -> bool {
        self.deny.iter().any(|rule| covers(rule, filter))
    }

    fn includes(&self, earlier: &Self) -> bool {
        (self.unlimited || !earlier.unlimited)
            && earlier.allow.iter().all(|rule| self.allows(rule))
            && self.deny.iter().all(|rule| earlier.denies(rule))
    }
}

/// Fills in a rule's placeholders. A value that is not plain text within one level counts as
/// missing. A rule that allows is then dropped, and a rule that denies does so for every value.
fn fill(rule: &str, key: Option<&str>, subject: Subject<'_>, denies: bool) -> Option<Box<str>> {
    let is_text = |value: &&str| !value.contains(['/', '+', '#']) && !value.starts_with('$');
    let level = |level: &str| {
        let with_client = |part: &str| match subject {
            _ if !part.contains(CLIENT) => Some(part.to_owned()),
            Subject::Client(name) => name.filter(is_text).map(|name| part.replace(CLIENT, name)),
            Subject::AnyClient => None,
        };
        // Split first, so that one placeholder's value is never searched for the other.
        let parts: Option<Vec<_>> = level.split(KEY).map(with_client).collect();
        let key = if level.contains(KEY) { key.filter(is_text) } else { Some("") };
        let widens = match subject {
            Subject::AnyClient if key.is_some() => !denies,
            _ => denies,
        };
        parts.zip(key).map(|(parts, key)| parts.join(key)).or(widens.then(|| "+".into()))
    };
    Some(rule.split('/').map(level).collect::<Option<Vec<_>>>()?.join("/").into())
}

/// Whether `rule` matches every topic that `filter` does. A topic is a filter too.
#[inline]
pub fn covers(rule: &str, filter: &str) -> bool {
    let (mut rule, mut filter) = (rule.as_bytes(), filter.as_bytes());
    loop {
        match (rule, filter) {
            ([b'#'], _) | ([] | [b'/', b'#'], []) => return true,
            (_, [b'#']) => return false,
            ([b'+', rest @ ..], _) => {
                let level = filter.iter().position(|&byte| byte == b'/').unwrap_or(filter.len());
                (rule, filter) = (rest, &filter[level..]);
            }
            ([wanted, more @ ..], [byte, rest @ ..]) if wanted == byte => {
                (rule, filter) = (more, rest)
            }
            _ => return false,
        }
    }
}

/// Whether some topic matches both.
pub fn overlap(one: &str, other: &str) -> bool {
    let (mut one, mut other) = (one.split('/'), other.split('/'));
    loop {
        match (one.next(), other.next()) {
            (Some("#"), _) | (_, Some("#")) | (None, None) => return true,
            (Some(a), Some(b)) if a == b || a == "+" || b == "+" => {}
            _ => return false,
        }
    }
}

#[cfg(test)]
mod tests {
    use motemq_wire::topic::matches;

    use super::*;

    /// Every name of up to `depth` of these levels.
    fn names(levels: &[&str], depth: usize) -> Vec<String> {
        let shorter = if depth > 1 { names(levels, depth - 1) } else { Vec::new() };
        let longer = shorter.iter().filter(|name| !name.ends_with('#'));
        let longer =
            longer.flat_map(|name| levels.iter().map(move |last| format!("{name}/{last}")));
        levels.iter().map(ToString::to_string).chain(longer).collect()
    }

    #[test]
    fn filters_compare_as_the_topics_that_they_match() {
        let (filters, topics) =
            (names(&["a", "ab", "", "+", "#"], 3), names(&["a", "ab", "", "z"], 4));
        let matched = |filter: &String| topics.iter().map(|topic| matches(filter, topic)).collect();
        let matched: Vec<Vec<bool>> = filters.iter().map(matched).collect();
        for (rule, by_rule) in filters.iter().zip(&matched) {
            for (topic, &expected) in topics.iter().zip(by_rule) {
                assert_eq!(covers(rule, topic), expected, "{rule} and {topic}");
            }
            for (filter, by_filter) in filters.iter().zip(&matched) {
                let mut pairs = by_rule.iter().zip(by_filter);
                let within = pairs.clone().all(|(&rule, &filter)| rule || !filter);
                // Only `+/#` and `#` are the same without looking it.
                let alike = (&**rule, &**filter) != ("+/#", "#");
                assert_eq!(covers(rule, filter), within && alike, "{rule} and {filter}");
                let shared = pairs.any(|(&rule, &filter)| rule && filter);
                assert_eq!(overlap(rule, filter), shared, "{rule} and {filter}");
            }
        }
    }

    #[test]
    fn a_value_is_text_or_nothing() {
        let filled =
            |rule, name, denies| fill(rule, Some("k{client}"), Subject::Client(name), denies);
        let both = filled("{key}/to-{client}/#", Some("{key}"), false);
        assert_eq!(both.as_deref(), Some("k{client}/to-{key}/#"));
        for name in [None, Some("#"), Some("+"), Some("a/b"), Some("$SYS")] {
            assert_eq!(filled("{client}/x", name, false), None, "{name:?}");
            assert_eq!(filled("{client}/x", name, true).as_deref(), Some("+/x"), "{name:?}");
        }
    }
}
