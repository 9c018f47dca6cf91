//! The topics that an upstream has lately closed on, and those that it has taken.

use std::collections::{BTreeMap, BTreeSet};

use super::subject::{SMALL, Subject};

/// How long a ban lasts before its topic is tried again.
const BAN_TIME: u64 = 10 * 60_000;
/// How long a ban that a replayed dead letter has renewed holds for the rest of that replay.
const REPLAY_MEMORY: u64 = 10_000;
/// The most topics that are remembered as banned, and as accepted.
const MAX_TOPICS: usize = 1024;
/// This many banned topics ban their common branch, unless something in it has got through.
const BANS_FOR_BRANCH: usize = 3;

#[derive(Default)]
pub struct Bans {
    topics: BTreeMap<Box<str>, Ban>,
    /// Each key ends in a `/`.
    branches: BTreeMap<Box<str>, Ban>,
    accepted: BTreeSet<Box<str>>,
}

/// Messages like one that the upstream closed on are given up without being sent.
#[derive(Clone, Copy)]
struct Ban {
    min_size: u32,
    only_retained: bool,
    until: u64,
    replays_until: u64,
}

impl Bans {
    /// Whether the upstream has closed on a message like this one, even if that ban has ended.
    pub fn resembles(&self, subject: &Subject) -> bool {
        self.like(subject).next().is_some()
    }

    /// An operator replays dead letters after mending the cause, so a replay gets a new trial.
    pub fn covers(&self, subject: &Subject, now: u64) -> bool {
        let until = |ban: &Ban| if subject.is_replay { ban.replays_until } else { ban.until };
        self.like(subject).any(|ban| now < until(ban))
    }

    pub fn has_accepted(&self, topic: &str) -> bool {
        self.accepted.contains(topic)
    }

    pub fn handle_accepted(&mut self, subject: &Subject) {
        let lift = |bans: &mut BTreeMap<Box<str>, Ban>, key: &str| {
            if bans.get(key).is_some_and(|ban| ban.resembles(subject)) {
                bans.remove(key);
            }
        };
        lift(&mut self.topics, &subject.topic);
        branches(&subject.topic).for_each(|branch| lift(&mut self.branches, branch));
        if self.accepted.len() == MAX_TOPICS {
            // There are too many topics to check each only once.
            self.accepted.pop_first();
        }
        self.accepted.insert((*subject.topic).into());
    }

    /// Bans messages like this one. The upstream has taken none over `largest_accepted` bytes.
    pub fn add(&mut self, subject: &Subject, largest_accepted: u32, now: u64) {
        let may_be_size = subject.size > largest_accepted.max(SMALL);
        // If the topic has just got through, something else about this one message was the cause.
        if self.accepted.remove(&*subject.topic) && !may_be_size && !subject.retain {
            return;
        }
        let ban = Ban {
            min_size: if may_be_size { subject.size } else { 0 },
            only_retained: subject.retain,
            until: now + BAN_TIME,
            replays_until: if subject.is_replay { now + REPLAY_MEMORY } else { 0 },
        };
        insert(&mut self.topics, &subject.topic, ban);
        // A policy forbids whole branches, and a trial for each device's topic would never end.
        for branch in branches(&subject.topic).rev() {
            if self.accepted.iter().any(|topic| topic.starts_with(branch)) {
                return;
            }
            let banned = || self.topics.iter().filter(|(topic, _)| topic.starts_with(branch));
            if banned().count() >= BANS_FOR_BRANCH {
                let min_size = banned().map(|(_, it)| it.min_size).min().unwrap_or(0);
                return insert(&mut self.branches, branch, Ban { min_size, ..ban });
            }
        }
    }

    fn like(&self, subject: &Subject) -> impl Iterator<Item = &Ban> {
        let above = branches(&subject.topic).filter_map(|branch| self.branches.get(branch));
        above.chain(self.topics.get(&*subject.topic)).filter(|ban| ban.resembles(subject))
    }
}

impl Ban {
    fn resembles(&self, subject: &Subject) -> bool {
        subject.size >= self.min_size && (subject.retain || !self.only_retained)
    }
}

fn insert(bans: &mut BTreeMap<Box<str>, Ban>, key: &str, ban: Ban) {
    if bans.len() == MAX_TOPICS {
        bans.pop_first();
    }
    bans.insert(key.into(), ban);
}

/// The branches that a topic is in, from the widest.
fn branches(topic: &str) -> impl DoubleEndedIterator<Item = &str> {
    topic.match_indices('/').map(|(at, _)| &topic[..=at])
}
