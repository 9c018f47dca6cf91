//! Counts of what happened, and the log lines for what was lost or refused.

use std::collections::BTreeMap;
use std::fmt;

use crate::engine::model::{Refusal, Throttle, Topic};

/// How many queues each cause of drops names. One gives way to another after `QUIET` without a drop.
const NAMED_QUEUES: usize = 16;
const QUIET: u64 = 60_000;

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
    /// Offline sessions that were ended early, to make room for others.
    pub evicted: u64,
    dropped: BTreeMap<DropCause, Counter>,
    refused: BTreeMap<&'static str, Counter>,
    rejected: BTreeMap<&'static str, Counter>,
    dead_letter_log: Throttle,
    misfit_log: Throttle,
    eviction_log: Throttle,
}

/// Why a queue let a message go without delivering it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum DropCause {
    /// The queue was at its quota.
    QueueFull,
    /// The memory budget was used up.
    Memory,
    /// The disk was full, or could not be written.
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
    /// A newer node of the cluster stored it, and this node's subscribers could not wait for it.
    NewerFormat,
    /// Its publisher had no right to send it, and `access.forbidden` is `drop`.
    Forbidden,
    /// Its queue's account had all the bytes that it may store.
    AccountFull,
    /// Its session was offline, and was ended to make room for others.
    SessionEvicted,
    /// It was QoS 0, and its MQTT-SN client rejected it, or left before it could be sent.
    #[cfg(feature = "mqttsn")]
    Undelivered,
}

/// How often something went wrong in one way.
#[cfg(feature = "api")]
#[derive(Clone, Copy, Debug)]
pub struct Cause<'a> {
    pub name: &'static str,
    pub count: u64,
    /// The latest reason that was given.
    pub reason: &'a str,
    /// Some of the queues that have dropped messages for this cause.
    pub queues: &'a [QueueDrops],
}

/// What one queue has dropped for one cause.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "api"), expect(dead_code))]
pub struct QueueDrops {
    pub id: u64,
    pub description: String,
    pub count: u64,
    last_at: u64,
}

#[derive(Clone, Debug, Default)]
struct Counter {
    count: u64,
    reason: String,
    log: Throttle,
    queues: Vec<QueueDrops>,
}

impl Stats {
    /// Messages dropped, by cause.
    pub fn dropped(&self) -> impl Iterator<Item = (DropCause, u64)> {
        self.dropped.iter().map(|(&cause, counter)| (cause, counter.count))
    }

    /// Requests refused, by the name of their code.
    pub fn refused(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.refused.iter().map(|(&code, counter)| (code, counter.count))
    }

    /// The causes of dropped messages, of refused requests and of rejected connections.
    #[cfg(feature = "api")]
    pub(crate) fn causes(&self) -> [Vec<Cause<'_>>; 3] {
        let dropped = self.dropped.iter().map(|(cause, counter)| counter.cause(cause.words().0));
        let [refused, rejected] = [&self.refused, &self.rejected]
            .map(|counters| counters.iter().map(|(name, counter)| counter.cause(name)).collect());
        [dropped.collect(), refused, rejected]
    }

    pub(crate) fn note_rejected(&mut self, refusal: &Refusal) {
        self.rejected.entry(refusal.code.name()).or_default().note(refusal);
    }

    #[cold]
    pub(crate) fn note_drop(
        &mut self,
        now: u64,
        cause: DropCause,
        queue: Option<u64>,
        from: &dyn fmt::Display,
        n: u64,
    ) {
        let counter = self.dropped.entry(cause).or_default();
        counter.count += n;
        let is_new = queue.is_some_and(|id| counter.count_for(id, from, n, now));
        if is_new || counter.log.pass(now).is_some() {
            // The reason is formatted only for a log line, so that a flood of drops stays cheap.
            counter.reason = format!("from {from}: {cause}");
            tracing::warn!("dropped {} ({} so far)", counter.reason, counter.count);
        }
    }

    /// Counts a refusal that is logged elsewhere.
    pub(crate) fn count_refusal(&mut self, refusal: &Refusal) {
        self.refused.entry(refusal.code.name()).or_default().note(refusal);
    }

    #[cold]
    pub(crate) fn note_refusal(&mut self, now: u64, refusal: &Refusal) {
        self.count_refusal(refusal);
        let counter = self.refused.entry(refusal.code.name()).or_default();
        if counter.log.pass(now).is_some() {
            tracing::warn!("refused a request: {refusal} ({} so far)", counter.count);
        }
    }

    #[cold]
    pub(crate) fn note_dead_letter(&mut self, now: u64, queue: &dyn fmt::Display, why: &str) {
        self.dead_lettered += 1;
        if self.dead_letter_log.pass(now).is_some() {
            tracing::warn!("a dead letter in {queue}: {why} ({} so far)", self.dead_lettered);
        }
    }

    #[cold]
    pub(crate) fn note_evicted(&mut self, now: u64, session: &dyn fmt::Display, why: &str) {
        self.evicted += 1;
        if self.eviction_log.pass(now).is_some() {
            tracing::warn!("ended the offline {session}: {why} ({} so far)", self.evicted);
        }
    }

    #[cold]
    pub(crate) fn note_misfit(&mut self, now: u64, topic: &Topic, why: &dyn fmt::Display) {
        self.misfits += 1;
        if self.misfit_log.pass(now).is_some() {
            tracing::warn!("a message to {topic} stays bytes: {why} ({} so far)", self.misfits);
        }
    }
}

impl Counter {
    #[cfg(feature = "api")]
    fn cause(&self, name: &'static str) -> Cause<'_> {
        Cause { name, count: self.count, reason: &self.reason, queues: &self.queues }
    }

    /// Counts drops against a queue, if there is room to name it. Returns whether it is newly named.
    fn count_for(&mut self, id: u64, description: &dyn fmt::Display, count: u64, now: u64) -> bool {
        if let Some(named) = self.queues.iter_mut().find(|named| named.id == id) {
            (named.count, named.last_at) = (named.count + count, now);
            return false;
        }
        if self.queues.len() == NAMED_QUEUES {
            let quiet = self.queues.iter().position(|named| named.last_at + QUIET <= now);
            let Some(index) = quiet else { return false };
            self.queues.remove(index);
        }
        self.queues.push(QueueDrops {
            id,
            description: description.to_string(),
            count,
            last_at: now,
        });
        true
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
            Self::AccountFull => (
                "account-full",
                "the account has all the bytes that it may store; read faster, or raise \
                 limit.bytes_per_account or the account's max_bytes",
            ),
            Self::Memory => ("memory", "memory is short; read faster or raise memory.budget"),
            Self::Storage => {
                ("storage", "the disk cannot take more; free space or raise disk.quota")
            }
            Self::Expired => ("expired", "the message expired"),
            Self::SessionExpired => {
                ("session-expired", "the session expired; raise session.expiry to wait longer")
            }
            Self::SessionEvicted => (
                "session-evicted",
                "the session was ended to make room; raise memory.budget or limit.queues_per_account",
            ),
            Self::TooLarge => {
                ("too-large", "the message is larger than the client's largest frame")
            }
            Self::Missing => ("missing", "the message is not in the journal"),
            Self::NotAllowed => ("not-allowed", "its account does not have the right"),
            Self::Forbidden => ("forbidden", "the publish is not allowed"),
            Self::NewerFormat => ("newer-format", "a newer node stored it; upgrade this one"),
            Self::Loop => ("loop", "it has passed too many brokers; look for a loop of uplinks"),
            Self::Refused => ("refused", "the upstream would not take it; see the uplink's error"),
            #[cfg(feature = "mqttsn")]
            Self::Undelivered => ("undelivered", "the client rejected it or left; QoS 1 is kept"),
        }
    }
}

impl fmt::Display for DropCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.words().1)
    }
}
