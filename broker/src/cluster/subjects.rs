//! The names of a cluster's streams, subjects and consumers.

use std::fmt::Write;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};

/// What is escaped in a topic's level.
const SPECIAL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
/// Ends every topic's subject. `a/#` matches `a`, but `a.>` would not.
const END: &str = "$";
/// The consumer that every node reads schedules from.
pub const SCHEDULER: &str = "schedules";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// Messages, until every group and feed that they match has acked them.
    Log,
    /// Schedules, retries and dead letters.
    Held,
    Retained,
    /// Which groups there are, and which numbers nodes have.
    Claims,
}

pub struct Subjects {
    cluster: String,
}

impl Stream {
    pub const ALL: [Self; 4] = [Self::Log, Self::Held, Self::Retained, Self::Claims];

    fn word(self) -> &'static str {
        ["log", "held", "retained", "claims"][self as usize]
    }
}

impl Subjects {
    pub fn new(cluster: &str) -> Self {
        Self { cluster: cluster.into() }
    }

    pub fn stream(&self, stream: Stream) -> String {
        format!("motemq_{}_{}", self.cluster, stream.word())
    }

    /// A subject in `stream`.
    pub fn within(&self, stream: Stream, rest: impl std::fmt::Display) -> String {
        format!("motemq.{}.{}.{rest}", self.cluster, stream.word())
    }

    /// Where nodes say that they are up.
    pub fn heartbeat(&self) -> String {
        format!("motemq.{}.node", self.cluster)
    }

    /// The subject of a topic, or the pattern of a filter.
    pub fn of(&self, stream: Stream, name: &str) -> String {
        // A wildcard at the first level matches no topic that starts with `$`.
        let mut subject = self.within(stream, if name.starts_with('$') { 's' } else { 't' });
        for level in name.split('/') {
            subject.push('.');
            match level {
                "#" => return subject + ">",
                "+" => subject.push('*'),
                "" => subject.push('%'),
                _ => subject.extend(utf8_percent_encode(level, SPECIAL)),
            }
        }
        subject.extend([".", END]);
        subject
    }

    pub fn schedule(&self, id: impl std::fmt::Display) -> String {
        self.within(Stream::Held, format_args!("later.{id}"))
    }

    pub fn retries(&self, group: &str) -> String {
        self.within(Stream::Held, format_args!("failed.retry.{group}"))
    }

    pub fn dead_letters(&self, group: &str) -> String {
        self.within(Stream::Held, format_args!("failed.dead.{group}"))
    }

    /// The subject of a claim on a group. A group exists while it has a claim: a durable one, or
    /// that of a node with sessions in it.
    pub fn claim(&self, group: &str, holder: impl std::fmt::Display) -> String {
        self.within(Stream::Claims, format_args!("group.{group}.{holder}"))
    }
}

/// The holder of a durable group's claim.
pub const DURABLE: &str = "lasting";

/// The name of a group's consumers.
pub fn group(name: &str, filter: &str) -> String {
    let digest = Sha256::digest(format!("{name}/{filter}"));
    digest[..12].iter().fold(String::from("group-"), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

/// How the names of a node's consumers for its watches and sessions start.
pub fn feeds(node: u64) -> String {
    format!("feed-{node:016x}-")
}

/// The narrowest pattern that matches all that either does. Before 2.10 a consumer has only one.
pub fn cover(one: &str, other: &str) -> String {
    let (mut tokens, mut others) = (one.split('.'), other.split('.'));
    let mut covering = Vec::new();
    while let Some(pair) = tokens.next().zip(others.next()) {
        covering.push(match pair {
            (a, b) if a == b => a,
            (">" | END, _) | (_, ">" | END) => ">",
            _ => "*",
        });
        if covering.last() == Some(&">") {
            break;
        }
    }
    covering.join(".")
}

#[cfg(test)]
mod tests {
    use motemq_wire::topic::matches;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn nats_matches(pattern: &str, subject: &str) -> bool {
        let mut tokens = subject.split('.');
        for wanted in pattern.split('.') {
            match (wanted, tokens.next()) {
                (">", Some(_)) => return true,
                (_, Some(token)) if wanted == "*" || wanted == token => {}
                _ => return false,
            }
        }
        tokens.next().is_none()
    }

    const TOPIC: &str = r"[a$%.*> 温]{1,2}(/[a$%.]?){0,2}";
    const FILTER: &str = r"([a$.]|\+)(/[a$%+]?){0,2}(/#)?|#";

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn patterns_match_as_filters_do(topic in TOPIC, one in FILTER, other in FILTER) {
            let of = |name| Subjects::new("c").of(Stream::Log, name);
            let subject = of(&topic);
            prop_assert!(subject.is_ascii() && !subject.contains([' ', '*', '>']) && !subject.contains(".."));
            prop_assert_eq!(nats_matches(&of(&one), &subject), matches(&one, &topic));
            if matches(&one, &topic) || matches(&other, &topic) {
                prop_assert!(nats_matches(&cover(&of(&one), &of(&other)), &subject));
            }
        }
    }
}
