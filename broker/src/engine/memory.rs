//! The one memory budget: who may have how much of it, and what gives way when it runs short.

use motemq_wire::Code;

use super::model::{Charge, ClientId, NEVER, Refusal};
use super::state::{Kind, QueueKey, Spares};
use super::{DropCause, Engine};

/// How long after activity the engine gives back what a burst took.
const TIDY_DELAY: u64 = 5_000;
/// A search for memory visits every queue, so a fruitless one is not repeated sooner.
const RECLAIM_INTERVAL: u64 = 20;
/// A watch this small is not what fills the memory.
const SPARED_WATCH: u64 = 32 * 1024;
/// When memory is short, a client that has read nothing for this long is closed.
const STUCK_READER: u64 = 2_000;
/// A queue may always hold this many retries and dead letters.
const ASSURED_HOLDS: usize = 256;

/// The sixteenths of the budget up to which lasting state may grow, for each purpose. The steps
/// keep a glut of one kind from locking out the next, and the last eighth is for traffic.
#[derive(Clone, Copy, Debug)]
pub(super) enum Share {
    /// Retained values and schedules.
    Stored = 12,
    /// Queues and all that they keep: filters, members, retries and dead letters.
    Queues = 13,
    /// Connections.
    Clients = 14,
}

impl Engine {
    /// The bytes that count against the budget.
    #[inline]
    pub fn memory_used(&self) -> usize {
        self.traffic.used() + self.state.used()
    }

    /// Those of them that cannot give way: clients, queues, schedules, retries and retained values.
    pub fn lasting_memory(&self) -> usize {
        self.state.used() + self.retained.bytes()
    }

    /// Whether `bytes` more would fit without anything having to give way.
    #[inline]
    pub fn has_spare_memory(&self, bytes: usize) -> bool {
        self.memory_used() + bytes <= self.limits.memory_budget
    }

    /// An empty charge, for a connection to count its buffers on.
    pub fn new_charge(&self) -> Charge {
        self.traffic.charge(0)
    }

    /// Checks that `bytes` more of messages or buffers fit, making room if it can.
    #[inline]
    pub fn admit_traffic(&mut self, bytes: usize) -> Result<(), Refusal> {
        if self.has_spare_memory(bytes) || self.reclaim(bytes) {
            return Ok(());
        }
        Err(self.out_of_memory("messages in transit; try again shortly,"))
    }

    /// Checks that `more` bytes fit, of a frame of `len` that has yet to arrive whole. Large ones
    /// must leave an eighth of the budget to the rest, since a peer can leave one unfinished.
    pub fn admit_input(&mut self, len: usize, more: usize) -> Result<(), Refusal> {
        let budget = self.limits.memory_budget;
        self.admit_traffic(more + if len > budget / 512 { budget / 8 } else { 0 })
    }

    /// Makes room for such a frame.
    pub fn reserve_input(&mut self, len: usize) -> Result<Charge, Refusal> {
        self.admit_input(len, len).map(|()| self.traffic.charge(len))
    }

    /// Makes room for something that a connection keeps for as long as it lives.
    pub fn reserve_state(&mut self, bytes: usize) -> Result<Charge, Refusal> {
        self.admit_state(bytes, Share::Queues).map(|()| self.state.charge(bytes))
    }

    /// Notes whether a client's connection is `blocked` in writing, and since when it has held a
    /// large unfinished frame. When memory is short, such a client may be closed.
    pub fn handle_holdups(&mut self, id: ClientId, blocked: bool, unfinished_since: u64) {
        let client = &mut self.clients[id.slot()];
        (client.blocked, client.unfinished_since) = (blocked, unfinished_since);
    }

    /// Notes that a connection is getting on with a large delivery.
    pub fn handle_drained(&mut self, id: ClientId) {
        self.clients[id.slot()].drained_at = self.now.steady;
    }

    pub(super) fn admit_state(&mut self, bytes: usize, share: Share) -> Result<(), Refusal> {
        if self.is_over(share, bytes) {
            return Err(self.out_of_memory(
                "clients, queues, schedules, retries and retained values; remove some,",
            ));
        }
        Ok(())
    }

    /// Whether a queue must keep its backlog back, since it could not hold more failures.
    #[inline]
    pub(super) fn has_too_many_held(&self, key: QueueKey) -> bool {
        self.queues[key].held.len() >= ASSURED_HOLDS && self.is_over(Share::Queues, 0)
    }

    /// The memory that one queue's head may keep alive.
    #[inline]
    pub(super) fn head_limit(&self) -> usize {
        (self.limits.memory_budget / 32).min(2 << 20)
    }

    /// How much a read may bring in now, if any.
    pub(super) fn room_to_load(&mut self) -> Option<usize> {
        let budget = self.limits.memory_budget;
        if self.is_too_full_to_load() && !self.reclaim(0) {
            self.note_activity();
            return None;
        }
        Some((budget.saturating_sub(self.memory_used()) / 4).clamp(1, self.head_limit() / 2))
    }

    /// If lasting state alone fills the budget, as after it was lowered, queues must still move.
    pub(super) fn is_too_full_to_load(&self) -> bool {
        let budget = self.limits.memory_budget;
        self.memory_used() > budget && self.traffic.used() - self.retained.bytes() > budget / 8
    }

    #[inline]
    pub(super) fn note_activity(&mut self) {
        self.tidy_at = self.tidy_at.min(self.now.steady + TIDY_DELAY);
    }

    pub(super) fn tidy(&mut self) {
        (self.tidy_at, self.spares) = (NEVER, Spares::default());
        self.clients.iter_mut().for_each(|(_, client)| client.shrink());
        for key in self.queue_keys() {
            // A queue that was held back for its retries' sake may be free to go on.
            self.serve(key);
            let queue = &mut self.queues[key];
            if queue.members.is_empty() && queue.is_durable() {
                queue.backlog.unload();
            }
            queue.backlog.shrink();
        }
        self.journal.pending.drop_finished();
        self.journal.pending.shrink();
        self.journal.waiters.shrink();
        self.retire_withdrawals();
        self.publishers.forget_until(self.now.steady);
        self.publishers.keep_within(self.limits.memory_budget / 16);
    }

    pub(super) fn is_over(&self, share: Share, more: usize) -> bool {
        self.lasting_memory() + more > self.limits.memory_budget / 16 * share as usize
    }

    #[cold]
    fn out_of_memory(&self, taken_by: &str) -> Refusal {
        let budget = self.limits.memory_budget;
        let why = format_args!(
            "the memory budget of {budget} bytes is taken by {taken_by} or raise memory.budget"
        );
        Refusal::new(Code::OVERLOADED, why)
    }

    /// Frees what it can, cheapest first, and returns whether `bytes` fit now.
    #[cold]
    fn reclaim(&mut self, bytes: usize) -> bool {
        let budget = self.limits.memory_budget;
        if self.now.steady < self.reclaim_at {
            return false;
        }
        // Some way below the budget, so that the next message doesn't start this again.
        let target = (budget - budget / 16).saturating_sub(bytes);
        self.spares = Spares::default();
        self.unload_stored();
        self.publishers.keep_within(budget / 16);
        self.topics.shed(self.memory_used().saturating_sub(target));
        if self.memory_used() > target {
            self.shed_watches(target);
        }
        if self.memory_used() > target {
            self.close_stuck_readers();
        }
        let fits = self.memory_used() + bytes <= budget;
        if self.memory_used() > target {
            self.reclaim_at = self.now.steady + if fits { 1 } else { RECLAIM_INTERVAL };
        }
        fits
    }

    /// Lets go of every body that the journal has or will have, and hurries the writing.
    fn unload_stored(&mut self) {
        self.journal.pending.drop_finished();
        self.stage_retained();
        self.hurry();
        for (_, queue) in self.queues.iter_mut().filter(|(_, queue)| queue.is_durable()) {
            queue.backlog.unload();
            queue.held.unload();
        }
        for flight in self.clients.iter_mut().flat_map(|(_, client)| &mut client.flights) {
            if flight.taken.seq <= self.journal.written && self.queues[flight.queue].is_durable() {
                flight.body = None;
            }
        }
    }

    /// Halves the largest watches, again and again. They often share bodies, so all shrink together.
    fn shed_watches(&mut self, target: usize) {
        let mut watches = self.queue_keys();
        watches.retain(|&key| matches!(self.queues[key].kind, Kind::Watch));
        let mut limit = watches.iter().map(|&key| self.queues[key].bytes()).max().unwrap_or(0);
        while self.memory_used() > target && limit > SPARED_WATCH {
            limit = (limit / 2).max(SPARED_WATCH);
            for &key in &watches {
                while self.queues[key].bytes() > limit && self.drop_oldest(key, DropCause::Memory) {
                }
            }
        }
    }

    /// Closes those that pin memory by not reading, not acking what they watch, or not ending a frame.
    fn close_stuck_readers(&mut self) {
        let long_ago = self.now.steady.saturating_sub(STUCK_READER);
        let sent_long_ago = long_ago.saturating_add(self.limits.ack_timeout);
        let stuck = self.clients.iter().map(|(_, client)| client).filter(|client| {
            let watch = client.own_queue.map(|key| &self.queues[key]).filter(|q| !q.is_durable());
            let not_acking = watch.is_some_and(|watch| watch.out_bytes > SPARED_WATCH)
                && client.flights.front().is_some_and(|flight| flight.deadline < sent_long_ago);
            let not_reading =
                (client.has_output() || client.blocked) && client.drained_at < long_ago;
            not_acking || not_reading || client.unfinished_since < long_ago
        });
        for id in stuck.map(|client| client.id).collect::<Vec<_>>() {
            let why = "memory is short, and this client holds messages that it does not read, ack or finish";
            self.close(id, Refusal::new(Code::NOT_READING, why));
        }
    }

    pub(super) fn queue_keys(&self) -> Vec<QueueKey> {
        self.queues.iter().map(|(key, _)| key).collect()
    }
}
