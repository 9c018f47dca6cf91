//! Counts of what happened, and the log lines for what was lost or refused.

use std::collections::BTreeMap;
use std::fmt;

use super::model::{Refusal, Throttle, Topic};

/// Counts since the broker started.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// Messages accepted.
    pub published: u64,
    /// Messages that reached no queue.
    pub unmatched: u64,
    /// Publishes that were sent again, and queued once.
    pub duplicates: u64,
    /// Deliveries, retries included.
    pub delivered: u64,
    /// Deliveries that were acked.
    pub acked: u64,
    /// Messages that became dead letters.
    pub dead_lettered: u64,
    /// Typed messages that did not fit their schemas, and were passed on as bytes.
    pub misfits: u64,
    dropped: BTreeMap<DropCause, Tally>,
    refused: BTreeMap<&'static str, Tally>,
    turned_away: BTreeMap<&'static str, Tally>,
    dead_letter_log: Throttle,
    misfit_log: Throttle,
}

/// Why a queue let a message go without delivering it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum DropCause {
    /// The queue was at its quota.
    QueueFull,
    /// The memory budget was used up.
    Memory,
    /// The disk could not take a QoS 0 message.
    Storage,
    /// Its lifetime ran out.
    Expired,
    /// Its session stayed offline for too long.
    SessionExpired,
    /// It was larger than its watcher can take.
    TooLarge,
    /// Its body was not in the journal, which was damaged or cut short.
    Missing,
    /// Its publisher's account or its queue's no longer has the right.
    NotAllowed,
    /// It had passed too many uplinks.
    Loop,
    /// It was QoS 0, and an upstream would not take it.
    Refused,
}

/// How often something went wrong in one way.
#[derive(Clone, Copy, Debug)]
pub struct Cause<'a> {
    pub name: &'static str,
    pub count: u64,
    /// The latest.
    pub reason: &'a str,
}

#[derive(Clone, Debug, Default)]
struct Tally {
    count: u64,
    reason: String,
    log: Throttle,
}

impl Stats {
    /// Messages dropped, by cause.
    pub fn dropped(&self) -> impl Iterator<Item = (DropCause, u64)> {
        self.dropped.iter().map(|(&cause, tally)| (cause, tally.count))
    }

    /// Requests refused, by the name of their code.
    pub fn refused(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.refused.iter().map(|(&code, tally)| (code, tally.count))
    }

    /// Of dropped messages, refused requests and refused connections.
    pub(crate) fn causes(&self) -> [Vec<Cause<'_>>; 3] {
        let dropped = self.dropped.iter().map(|(cause, tally)| tally.cause(cause.words().0));
        let [refused, turned_away] = [&self.refused, &self.turned_away]
            .map(|tallies| tallies.iter().map(|(name, tally)| tally.cause(name)).collect());
        [dropped.collect(), refused, turned_away]
    }

    pub(super) fn note_turned_away(&mut self, refusal: &Refusal) {
        self.turned_away.entry(refusal.code.name()).or_default().note(refusal);
    }

    #[cold]
    pub(super) fn note_drop(
        &mut self,
        now: u64,
        cause: DropCause,
        from: &dyn fmt::Display,
        n: u64,
    ) {
        let tally = self.dropped.entry(cause).or_default();
        tally.count += n;
        if tally.log.pass(now).is_some() {
            // Only as often as the log's line, since a flood of drops must stay cheap.
            tally.reason = format!("from {from}: {cause}");
            tracing::warn!("dropped {} ({} so far)", tally.reason, tally.count);
        }
    }

    #[cold]
    pub(super) fn note_refusal(&mut self, now: u64, refusal: &Refusal) {
        let tally = self.refused.entry(refusal.code.name()).or_default();
        tally.note(refusal);
        if tally.log.pass(now).is_some() {
            tracing::warn!("refused a request: {refusal} ({} so far)", tally.count);
        }
    }

    #[cold]
    pub(super) fn note_dead_letter(&mut self, now: u64, queue: &dyn fmt::Display, why: &str) {
        self.dead_lettered += 1;
        if self.dead_letter_log.pass(now).is_some() {
            tracing::warn!("a dead letter in {queue}: {why} ({} so far)", self.dead_lettered);
        }
    }
}

impl super::Engine {
    #[cold]
    pub fn note_misfit(&mut self, topic: &Topic, why: &dyn fmt::Display) {
        self.stats.misfits += 1;
        if self.stats.misfit_log.pass(self.now.steady).is_some() {
            tracing::warn!(
                "a message to {topic} stays bytes: {why} ({} so far)",
                self.stats.misfits
            );
        }
    }
}

impl Tally {
    fn cause(&self, name: &'static str) -> Cause<'_> {
        Cause { name, count: self.count, reason: &self.reason }
    }

    fn note(&mut self, refusal: &Refusal) {
        self.count += 1;
        self.reason.clone_from(&refusal.reason);
    }
}

impl DropCause {
    /// Its name, and what it means.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::QueueFull => ("queue-full", "the queue is full; read faster or raise its quota"),
            Self::Memory => ("memory", "memory is short; read faster or raise memory.budget"),
            Self::Storage => {
                ("storage", "the disk cannot take more; free space or raise disk.quota")
            }
            Self::Expired => ("expired", "the message expired"),
            Self::SessionExpired => {
                ("session-expired", "the session expired; raise session.expiry to wait longer")
            }
            Self::TooLarge => {
                ("too-large", "the message is larger than the client's largest frame")
            }
            Self::Missing => ("missing", "the message is not in the journal"),
            Self::NotAllowed => ("not-allowed", "its account no longer has the right"),
            Self::Loop => ("loop", "it has passed too many brokers; look for a loop of uplinks"),
            Self::Refused => ("refused", "the upstream would not take it; see the uplink's error"),
        }
    }
}

impl fmt::Display for DropCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.words().1)
    }
}
