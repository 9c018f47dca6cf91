//! Records what clients sent, were promised and received, and checks these against each other.

use std::collections::BTreeMap;

use motemq::internals::engine::Durability;
use motemq_wire::{Deliver, topic};

use crate::plan::{QUEUES, Queue};

/// How long `interval` may leave a write unsynced: one second, plus the jobs ahead of the sync.
const INTERVAL_LOSS: u64 = 1_500;

/// An index into [`Checker::messages`]. Each payload starts with its own.
pub type Serial = usize;
/// An index into the checker's promises.
type PromiseId = usize;

#[derive(Default)]
pub struct Checker {
    pub messages: Vec<Message>,
    ids: BTreeMap<u64, Serial>,
    promises: Vec<Promise>,
    /// Promises before this one are durable in every mode, or were made before the last restart.
    saved: PromiseId,
    queues: [QueueState; QUEUES.len()],
    cancels: BTreeMap<u64, PromiseId>,
    /// For each broker process that has ended, whether it stopped cleanly.
    clean_exits: Vec<bool>,
    /// The most that the broker's steady clock may have gained, by counting downtime.
    pub clock_gain: u64,
    /// The broker reported damage or a cut tail after a bit was flipped.
    pub damaged: bool,
    /// The broker has refused something, so a resend may overtake.
    pub refusals: bool,
    /// Dead letters have been given fresh attempts, so first ones come late.
    pub replayed: bool,
}

/// A Confirm or a Done frame that a client has received.
struct Promise {
    at: u64,
    /// The durability mode does not cover it, or the client has since undone the request.
    void: bool,
}

#[derive(Default)]
pub struct Message {
    pub publisher: usize,
    pub topic: &'static str,
    /// 0 clears a retained value.
    pub len: usize,
    pub retain: bool,
    pub scheduled: bool,
    pub delay: u64,
    pub ttl: Option<u64>,
    /// It may have overtaken, or been overtaken by, another of its publisher's.
    pub unordered: bool,
    pub cancelled: bool,
    pub history: History,
}

#[derive(Default)]
pub struct History {
    /// When it was sent, by a clock that is never behind the broker's.
    sent_at: u64,
    sent_in: usize,
    confirm: Option<(PromiseId, u64)>,
    /// The id that it last had. `delivered` has the process and the id of its last delivery.
    last_id: Option<u64>,
    delivered: Option<(usize, u64)>,
    /// For each queue, the promise that it existed at the publish. `acked` is whether a member has
    /// acked.
    expected: [Option<PromiseId>; QUEUES.len()],
    acked: [bool; QUEUES.len()],
    /// For each queue, the id of an ack that the broker is known to have received, and in which
    /// process.
    finished: [Option<(u64, usize)>; QUEUES.len()],
}

#[derive(Default)]
struct QueueState {
    exists: Option<PromiseId>,
    /// Each confirmed delete, and how many promises had been made when it was asked for.
    deletes: Vec<(PromiseId, PromiseId)>,
    /// The queue drops its oldest when full, and the broker has counted such a drop.
    overflowed: bool,
}

/// How a broker process ended.
#[derive(Clone, Copy)]
pub struct Exit {
    pub at: u64,
    pub mode: Durability,
    pub clean: bool,
    /// Whether unsynced writes may have gone, and since when syncs may not have worked.
    pub cache_lost: bool,
    pub failing_since: Option<u64>,
}

impl Checker {
    pub fn payload(serial: Serial, len: usize) -> Vec<u8> {
        let mut payload = vec![serial as u8; len];
        if let Some(start) = payload.first_chunk_mut() {
            *start = (serial as u32).to_le_bytes();
        }
        payload
    }

    /// The number of promises so far, which orders a request among them.
    pub fn mark(&self) -> PromiseId {
        self.promises.len()
    }

    pub fn note_sent(&mut self, now: u64, mut message: Message) {
        let history = &mut message.history;
        (history.sent_at, history.sent_in) = (now + self.clock_gain, self.clean_exits.len());
        for ((expected, state), queue) in history.expected.iter_mut().zip(&self.queues).zip(&QUEUES)
        {
            *expected = state.exists.filter(|_| topic::matches(queue.filter, message.topic));
        }
        self.messages.push(message);
    }

    pub fn note_confirm(&mut self, now: u64, serial: Serial, id: u64) {
        self.check_id(serial, id);
        self.messages[serial].history.confirm = Some((self.promise(now), id));
    }

    pub fn note_subscribed(&mut self, now: u64, queue: Queue) {
        if self.queues[queue].exists.is_none() && QUEUES[queue].is_durable() {
            self.queues[queue].exists = Some(self.promise(now));
        }
    }

    pub fn note_deleting(&mut self, queue: Queue) {
        if let Some(promise) = self.queues[queue].exists.take() {
            self.promises[promise].void = true;
        }
    }

    pub fn note_deleted(&mut self, now: u64, queue: Queue, asked: PromiseId) {
        let promise = self.promise(now);
        self.queues[queue].deletes.push((promise, asked));
    }

    pub fn note_cancelled(&mut self, now: u64, id: u64) {
        let promise = self.promise(now);
        self.cancels.insert(id, promise);
    }

    pub fn note_saved(&mut self, asked: PromiseId) {
        self.saved = self.saved.max(asked);
    }

    pub fn note_overflow(&mut self, queue: Queue) {
        self.queues[queue].overflowed = true;
    }

    pub fn note_acked(&mut self, serial: Serial, queue: Queue) {
        self.messages[serial].history.acked[queue] = true;
    }

    /// Notes an ack that the broker has received in time.
    pub fn note_finished(&mut self, id: u64, queue: Queue) {
        self.messages[self.ids[&id]].history.finished[queue] = Some((id, self.clean_exits.len()));
    }

    /// Voids the promises that the durability mode does not cover for this kind of exit.
    pub fn note_exit(&mut self, exit: Exit) {
        let unsafe_from = match exit.mode {
            _ if exit.clean => u64::MAX,
            Durability::Snapshot => 0,
            Durability::Interval if exit.cache_lost => {
                exit.failing_since.unwrap_or(exit.at).saturating_sub(INTERVAL_LOSS)
            }
            _ => u64::MAX,
        };
        for promise in &mut self.promises[self.saved..] {
            promise.void |= promise.at >= unsafe_from;
        }
        self.saved = self.mark();
        self.clean_exits.push(exit.clean);
        for state in &mut self.queues {
            state.exists.take_if(|&mut promise| self.promises[promise].void);
        }
    }

    /// Checks a delivery, and returns its message, unless it is one that clears a retained value.
    pub fn check_delivery(&mut self, now: u64, queue: Queue, got: &Deliver) -> Option<Serial> {
        let serial = self.identify(got.topic, got.payload)?;
        let (id, name, process) = (got.id, QUEUES[queue].name, self.clean_exits.len());
        let matches = topic::matches(QUEUES[queue].filter, got.topic);
        assert!(matches, "invented: {name} got message {serial}, which is not for it");
        if got.retained {
            self.check_unique(serial, id);
            return Some(serial);
        }
        self.check_id(serial, id);
        let Message { delay, history, .. } = &mut self.messages[serial];
        let other = history.delivered.replace((process, id)).filter(|&(then, _)| then == process);
        let early = now + self.clock_gain < history.sent_at + *delay;
        assert!(!early, "early: message {serial} came before its delay had passed");
        if self.damaged {
            return Some(serial);
        }
        let twice = other.is_some_and(|(_, other)| other != id);
        assert!(!twice, "queued twice: both copies of message {serial} are being delivered");

        let history = &self.messages[serial].history;
        let repeated = history.finished[queue]
            .is_some_and(|(acked, then)| acked == id && self.clean_exits.get(then) == Some(&true));
        assert!(!repeated, "repeated: {name} acked message {serial} before a clean stop");
        let cancelled = self.cancels.get(&id).is_some_and(|&cancel| self.holds(cancel));
        assert!(!cancelled, "revived: message {serial} was cancelled");
        if let Some((confirm, _)) = history.confirm.filter(|_| !self.messages[serial].scheduled) {
            let deletes = &self.queues[queue].deletes;
            let deleted = deletes.iter().any(|&(done, asked)| confirm < asked && self.holds(done));
            assert!(!deleted, "revived: message {serial} was deleted with {name}");
        }
        Some(serial)
    }

    /// Checks a topic's retained value, given as its id and payload.
    pub fn check_retained(&mut self, topic: &str, value: Option<(u64, &[u8])>) {
        let value = value.and_then(|(id, payload)| Some((id, self.identify(topic, payload)?)));
        value.into_iter().for_each(|(id, serial)| self.check_unique(serial, id));
        let sent = || self.messages.iter().enumerate().filter(|(_, m)| m.topic == topic);
        let mut confirms = sent().filter_map(|(serial, m)| Some((serial, m.history.confirm?)));
        let last = confirms.rfind(|&(_, (promise, _))| self.holds(promise));
        let Some((last, (_, last_id))) = last.filter(|_| !self.damaged) else { return };
        let overtook = |message: &Message| {
            message.unordered && (self.refusals || message.history.confirm.is_none())
        };
        let survives = match value {
            Some((id, serial)) => {
                serial >= last || (id > last_id && overtook(&self.messages[serial]))
            }
            None => sent().any(|(serial, m)| m.len == 0 && (serial >= last || overtook(m))),
        };
        assert!(survives, "lost: {topic} retains {value:?}, but message {last} was confirmed");
    }

    /// Checks that a drained queue has had every message that it must, and returns how much that was.
    pub fn check_drained(&self, now: u64, queue: Queue) -> u64 {
        if self.damaged || self.queues[queue].overflowed {
            return 0;
        }
        let mut checked = 0;
        for (serial, message) in self.messages.iter().enumerate() {
            let History { sent_at, confirm, expected, acked, .. } = &message.history;
            let Some(((confirm, id), exists)) = confirm.zip(expected[queue]) else { continue };
            let expired = message.ttl.is_some_and(|ttl| sent_at + ttl <= now + self.clock_gain);
            let excused = expired || message.cancelled || message.len == 0;
            if self.holds(confirm) && self.holds(exists) && !excused {
                let (name, ttl) = (QUEUES[queue].name, message.ttl);
                assert!(acked[queue], "lost: {name} lacks message {serial} (id {id}, ttl {ttl:?})");
                checked += 1;
            }
        }
        checked
    }

    fn identify(&self, topic: &str, payload: &[u8]) -> Option<Serial> {
        if payload.is_empty() {
            let cleared = self.messages.iter().any(|m| m.topic == topic && m.len == 0);
            assert!(cleared, "invented: an empty message on {topic}");
            return None;
        }
        let serial = payload.first_chunk().map_or(usize::MAX, |&n| u32::from_le_bytes(n) as usize);
        let sent = self.messages.get(serial).filter(|message| message.topic == topic);
        let same = sent.is_some_and(|message| payload == Self::payload(serial, message.len));
        assert!(same, "invented: nobody published {payload:?} on {topic}");
        Some(serial)
    }

    fn check_unique(&mut self, serial: Serial, id: u64) {
        let first = *self.ids.entry(id).or_insert(serial);
        assert_eq!(first, serial, "reused: two messages have id {id}");
    }

    /// Only a crash may make the broker take a resend for a new message.
    fn check_id(&mut self, serial: Serial, id: u64) {
        self.check_unique(serial, id);
        let history = &mut self.messages[serial].history;
        let changed = history.last_id.replace(id).is_some_and(|last| last != id);
        let excused = self.damaged || self.clean_exits[history.sent_in..].contains(&false);
        assert!(!changed || excused, "queued twice: message {serial} has a second id, {id}");
    }

    fn promise(&mut self, at: u64) -> PromiseId {
        self.promises.push(Promise { at, void: false });
        self.promises.len() - 1
    }

    fn holds(&self, promise: PromiseId) -> bool {
        !self.promises[promise].void
    }
}
