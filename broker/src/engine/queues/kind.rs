//! The three kinds of queue, and the limits that the settings give each.

use std::fmt;

use motemq_wire::topic::matches;

use crate::engine::model::{
    Filter, Limits, Name, QueuePolicy, QueueRule, Quoted, UPLINK, WhenFull,
};

#[derive(Debug)]
pub enum Kind {
    Group {
        name: Name,
        filter: Filter,
    },
    /// `expiry` is the lifetime offline that the client asked for.
    Session {
        name: Name,
        expiry: Option<u64>,
        offline_since: Option<u64>,
    },
    Watch,
}

/// The limits that are in force for one queue.
#[derive(Clone, Copy, Debug)]
pub struct QueueLimits {
    pub quota: u64,
    pub when_full: WhenFull,
    pub max_attempts: Option<u32>,
    /// Whether it collects QoS 0 messages while it has no member.
    pub offline_qos0: bool,
}

impl Kind {
    pub fn name(&self) -> Option<&Name> {
        match self {
            Self::Group { name, .. } | Self::Session { name, .. } => Some(name),
            Self::Watch => None,
        }
    }

    /// When a session's client left, if it is offline.
    pub fn offline_since(&self) -> Option<u64> {
        match *self {
            Self::Session { offline_since, .. } => offline_since,
            _ => None,
        }
    }

    /// Whether a stored message can be this queue's. A record names a range of queues, which takes
    /// in the deleted ones between them, and damage can bring those back.
    pub fn may_hold(&self, topic: &str) -> bool {
        !matches!(self, Self::Group { filter, .. } if !matches(filter, topic))
    }

    pub fn is_uplink(&self) -> bool {
        matches!(self, Self::Session { name, .. } if name.bare().starts_with(UPLINK))
    }

    /// The operator's `policy` overrides a rule in the settings, which overrides the defaults.
    pub fn limits(&self, ephemeral: bool, policy: QueuePolicy, limits: &Limits) -> QueueLimits {
        let (quota, when_full) = match self {
            Self::Group { .. } if !ephemeral => (limits.queue_quota, WhenFull::Reject),
            Self::Watch => (limits.watch_quota, WhenFull::DropOldest),
            _ => (limits.queue_quota, WhenFull::DropOldest),
        };
        let rule = limits.queue_rules.iter().find(|rule| self.is_named_by(rule));
        let attempts = policy.max_attempts.or(rule.and_then(|rule| rule.max_attempts));
        // An ephemeral group is the shared subscription of some sessions, so it does as they do.
        let follows_sessions = ephemeral || matches!(self, Self::Session { .. });
        let offline_qos0 = limits.offline_qos0 || !follows_sessions || self.is_uplink();
        QueueLimits {
            offline_qos0: rule.and_then(|rule| rule.offline_qos0).unwrap_or(offline_qos0),
            quota: policy.quota.or(rule.and_then(|rule| rule.quota)).unwrap_or(quota),
            when_full: policy.when_full.or(rule.and_then(|it| it.when_full)).unwrap_or(when_full),
            max_attempts: attempts.or(limits.max_attempts).filter(|&most| most > 0),
        }
    }

    fn is_named_by(&self, rule: &QueueRule) -> bool {
        let fits = |wanted: &Option<String>, text: &str| wanted.as_ref().is_none_or(|w| w == text);
        match self {
            Self::Group { name, filter } => {
                rule.session.is_none() && fits(&rule.group, name) && fits(&rule.filter, filter)
            }
            Self::Session { name, .. } => {
                rule.group.is_none() && rule.filter.is_none() && fits(&rule.session, name.bare())
            }
            Self::Watch => false,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Group { name, filter } => write!(f, "group {name} on {filter}"),
            Self::Session { name, .. } => {
                write!(f, "session {}", Quoted(name.bare()))?;
                name.account().map_or(Ok(()), |key| write!(f, " of account {}", Quoted(key)))
            }
            Self::Watch => f.write_str("a watch"),
        }
    }
}
