//! What the settings give each account. `docs/security.md` explains them.

use std::collections::BTreeMap;

use motemq_wire::topic::check_filter;

use crate::engine::model::Quoted;

/// In a rule, these stand for the account's key and the client's name.
pub const KEY: &str = "{key}";
pub const CLIENT: &str = "{client}";

#[derive(Clone, Debug, Default)]
pub struct Grants {
    pub anonymous: Grant,
    pub accounts: BTreeMap<String, Grant>,
    pub forbidden: Forbidden,
}

/// What the broker does when a client asks for something outside its rights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Forbidden {
    /// It refuses the request, and closes the connection if it has no other way to do that.
    #[default]
    Refuse,
    /// It keeps the client connected. It drops the publish or the will, and gives a filter only the
    /// topics that the client may read.
    Drop,
}

/// With neither `publish` nor `subscribe`, both are unlimited. With one, the other is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    pub publish: Option<Vec<String>>,
    pub subscribe: Option<Vec<String>>,
    pub deny_publish: Vec<String>,
    pub deny_subscribe: Vec<String>,
    /// The names of the groups that it may join and delete. `None` lets it join any.
    pub groups: Option<Vec<String>>,
    pub limits: AccountLimits,
}

/// The most that an account may have. `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AccountLimits {
    pub connections: Option<u32>,
    /// The subscriptions of each of its clients.
    pub subscriptions: Option<u32>,
    /// Groups and sessions.
    pub queues: Option<u32>,
    /// The most that it may store: backlogs, retained values, schedules and wills together.
    pub bytes: Option<u64>,
}

impl Grant {
    /// Checks a filter that may hold placeholders.
    pub fn check_rule(rule: &str) -> Result<(), String> {
        let plain = rule.replace(KEY, "x").replace(CLIENT, "x");
        let why = match check_filter(&plain) {
            Err(error) => error.to_string(),
            // A rule that was meant as a pattern and matches nothing would deny nothing.
            _ if plain.contains(['{', '}']) || ["%u", "%c"].iter().any(|p| plain.contains(p)) => {
                format!("the placeholders are {KEY} and {CLIENT}")
            }
            _ if plain.contains('*') => "the wildcards are + for one level and # for any".into(),
            _ if plain.starts_with("$share/") || plain.starts_with("$delayed/") => {
                "rules apply to what follows that prefix; leave it out".into()
            }
            _ if plain.contains(char::is_control) => "it holds a control character".into(),
            Ok(()) => return Ok(()),
        };
        Err(format!("{}: {why}", Quoted(rule)))
    }

    pub fn is_unrestricted(&self) -> bool {
        *self == Self { limits: self.limits, ..Self::default() }
    }

    pub fn names_client(&self) -> bool {
        let allowed = [&self.publish, &self.subscribe, &self.groups].into_iter().flatten();
        let lists = allowed.chain([&self.deny_publish, &self.deny_subscribe]);
        lists.flatten().any(|rule| rule.contains(CLIENT))
    }
}

impl AccountLimits {
    /// These limits, and `defaults` where it has none.
    pub fn or(self, defaults: Self) -> Self {
        Self {
            connections: self.connections.or(defaults.connections),
            subscriptions: self.subscriptions.or(defaults.subscriptions),
            queues: self.queues.or(defaults.queues),
            bytes: self.bytes.or(defaults.bytes),
        }
    }
}
