//! Counts of what happened, and the log lines for what was lost or refused.

use std::collections::BTreeMap;
use std::fmt;

use super::model::{Refusal, Throttle};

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
    dropped: BTreeMap<DropCause, Tally>,
    refused: BTreeMap<&'static str, Tally>,
    dead_letter_log: Throttle,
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
}

#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    count: u64,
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
            tracing::warn!("dropped from {from}: {cause} ({} so far)", tally.count);
        }
    }

    #[cold]
    pub(super) fn note_refusal(&mut self, now: u64, refusal: &Refusal) {
        let tally = self.refused.entry(refusal.code.name()).or_default();
        tally.count += 1;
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

impl fmt::Display for DropCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::QueueFull => "the queue is full; read faster or raise its quota",
            Self::Memory => "memory is short; read faster or raise memory.budget",
            Self::Storage => "the disk cannot take more; free space or raise disk.quota",
            Self::Expired => "the message expired",
            Self::SessionExpired => "the session expired; raise session.expiry to wait longer",
            Self::TooLarge => "the message is larger than the client's largest frame",
            Self::Missing => "the message is not in the journal",
            Self::NotAllowed => "its account no longer has the right",
        })
    }
}
