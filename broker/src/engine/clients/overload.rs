//! Finds the clients that cause an overload: those that flood, have stopped reading, or sit idle.

use motemq_wire::Code;

use super::{Client, Clients};
use crate::engine::budget::Share;
use crate::engine::context::Context;
use crate::engine::journal::Journal;
use crate::engine::model::{ClientId, NEVER, Refusal};
use crate::engine::queues::{Queue, Queues, Retries};

/// When memory is short, a client that has made no progress for this long may be closed.
const STUCK_AFTER: u64 = 2_000;
/// The same for one that holds much, when a request would otherwise be refused.
const STUCK_WITH_MUCH_AFTER: u64 = 20;
/// The least that an unfinished frame holds, if its connection reports it.
const LARGE_FRAME: usize = 64 * 1024;

/// Roughly how many bytes of a client's messages are unwritten. Only a congested journal counts them.
#[derive(Debug, Default)]
pub struct Unwritten {
    /// The bytes of its messages up to this sequence number, and of those after it.
    mark: u64,
    older: usize,
    newer: usize,
    last_seq: u64,
}

impl Unwritten {
    fn add(&mut self, bytes: usize, journal: &Journal) {
        if self.mark <= journal.written() {
            *self = Self { mark: self.last_seq, older: self.bytes(journal), ..Self::default() };
        }
        (self.newer, self.last_seq) = (self.newer + bytes, journal.last_seq());
    }

    fn bytes(&self, journal: &Journal) -> usize {
        let unless_written = |seq, bytes| if seq > journal.written() { bytes } else { 0 };
        unless_written(self.mark, self.older) + unless_written(self.last_seq, self.newer)
    }
}

impl Clients {
    /// Counts a message that a client has just added to a congested journal.
    pub fn count_unwritten(&mut self, id: ClientId, bytes: usize, journal: &Journal) {
        self.all[id.slot()].unwritten.add(bytes, journal);
    }

    /// Whether a client's connection should stop reading, because the disk is far behind and the
    /// client has more than its share of what waits. [`resume_reading`](Self::resume_reading) ends that.
    pub fn pause_reading(&mut self, id: ClientId, journal: &Journal) -> bool {
        let share = journal.pending().live_bytes() / 2 / self.all.len().max(8);
        let client = &mut self.all[id.slot()];
        if !client.is_paused && client.unwritten.bytes(journal) > share {
            client.is_paused = true;
            self.paused.push(id);
        }
        client.is_paused
    }

    #[inline]
    pub fn resume_reading(&mut self, now: u64) {
        while let Some(id) = self.paused.pop() {
            if self.is_open(id) {
                let client = &mut self.all[id.slot()];
                (client.is_paused, client.woken) = (false, false);
                self.handle_heard(id, now);
                self.wake(id);
            }
        }
    }

    /// Refuses a flooder that pausing has not stopped, while half the budget is left for the others.
    pub fn check_flooding(&self, id: ClientId, cx: &Context) -> Result<(), Refusal> {
        let budget = cx.limits.memory_budget;
        if cx.journal.pending().live_bytes() > budget / 2
            && self[id].unwritten.bytes(&cx.journal) > budget / 64
        {
            let why = "this client publishes faster than the disk writes; slow down, or raise memory.budget";
            return Err(Refusal::new(Code::OVERLOADED, why));
        }
        Ok(())
    }

    /// Finds the clients that pin memory: they don't read, don't ack what they watch, or don't finish
    /// a frame. Each comes with the bytes that it holds. Those to close first come first.
    ///
    /// A client that holds over `much` is listed even though it has only just stalled.
    pub fn stuck(&self, much: usize, queues: &Queues, cx: &Context) -> Vec<(ClientId, usize)> {
        let mut stuck = Vec::new();
        for client in self.iter() {
            let (since, held) = client.stalls(queues, cx);
            let stalled_for = cx.now.steady.saturating_sub(since);
            if stalled_for > STUCK_AFTER {
                stuck.push(((true, held as u64), client.id, held));
            } else if held > much && stalled_for > STUCK_WITH_MUCH_AFTER {
                stuck.push(((false, stalled_for), client.id, held));
            }
        }
        stuck.sort_by_key(|&(rank, ..)| std::cmp::Reverse(rank));
        stuck.into_iter().map(|(_, id, held)| (id, held)).collect()
    }

    /// Finds the clients that may have to make way for another: they have gone silent though they owe
    /// an answer, or they hold much and don't use it. Each comes with the lasting bytes that its end frees.
    /// Those to close first come last.
    ///
    /// If it `is_urgent`, a client that holds much is listed even though it has only just gone silent.
    pub fn idle(&self, is_urgent: bool, queues: &Queues, cx: &Context) -> Vec<(ClientId, usize)> {
        let mut idle = Vec::new();
        for client in self.external().filter(|client| !client.is_paused && !client.is_asleep()) {
            let watch = client.own_queue.map(|key| &queues[key]).filter(|queue| queue.is_watch());
            let held = client.state_bytes() + watch.map_or(0, Queue::estimated_cost);
            let is_heavy = cx.budget.share_for_client(held) == Share::Heavy;
            let since = (client.stalls(queues, cx).0.min(client.unacked_since(cx)))
                .min(if is_heavy { client.outbox.drained_at() } else { NEVER });
            let idle_for = cx.now.steady.saturating_sub(since.max(client.heard_at));
            // What it has not acked to a group or a session would be kept as retries.
            let retries = client.in_flight.len() - watch.map_or(0, Queue::in_flight) as usize;
            let held = (held + Client::COST).saturating_sub(retries * Retries::ENTRY_COST);
            let allowed = if is_urgent && is_heavy { STUCK_WITH_MUCH_AFTER } else { STUCK_AFTER };
            if idle_for > allowed && held > 0 {
                idle.push((idle_for.saturating_mul(held as u64), client.id, held));
            }
        }
        idle.sort_unstable();
        idle.into_iter().map(|(_, id, held)| (id, held)).collect()
    }

    /// Frees a client's unsent deliveries, and has its connection end without waiting for it to read.
    /// The client's own memory leaves the budget at once. Call it after closing the client.
    pub fn abandon(&mut self, id: ClientId) {
        let client = &mut self.all[id.slot()];
        client.outbox.take_deliveries(|_| true);
        client.charge.set(0);
        client.is_abandoned = true;
    }
}

impl Client {
    pub fn is_abandoned(&self) -> bool {
        self.is_abandoned
    }

    /// Since when it has made no progress, and roughly how much memory it keeps alive.
    fn stalls(&self, queues: &Queues, cx: &Context) -> (u64, usize) {
        let (mut since, mut held) = (self.partial_frame_since, self.outbox.cost(self.unsent));
        if since <= cx.now.steady {
            held += LARGE_FRAME;
        }
        if !self.outbox.is_empty() || self.unsent.is_some() {
            since = since.min(self.outbox.drained_at());
        }
        let watch = self.own_queue.map(|key| &queues[key]).filter(|queue| queue.is_watch());
        let unacked = watch.map_or(0, |watch| watch.in_flight_bytes() as usize);
        if unacked > queues.small_watch(cx) {
            since = since.min(self.unacked_since(cx));
        }
        (since, held.max(unacked))
    }

    /// When its oldest unacked delivery was made.
    fn unacked_since(&self, cx: &Context) -> u64 {
        self.in_flight.front().map_or(NEVER, |it| it.deadline.saturating_sub(cx.limits.ack_timeout))
    }
}
