//! Connections reserve memory, and the parts give it back when it runs short.

use motemq_wire::Code;

use super::budget::Share;
use super::{Charge, ClientId, Engine, NEVER, Refusal};

impl Engine {
    /// The bytes that count against the budget.
    #[inline]
    pub fn memory_used(&self) -> usize {
        self.cx.budget.used()
    }

    /// Those of them that cannot be reclaimed.
    pub fn lasting_memory(&self) -> usize {
        self.cx.budget.lasting()
    }

    /// Whether `bytes` more would fit without reclaiming any.
    #[inline]
    pub fn has_spare_memory(&self, bytes: usize) -> bool {
        self.cx.budget.has_room(bytes)
    }

    /// Makes an empty charge, for a connection to count its buffers on.
    pub fn new_charge(&self) -> Charge {
        self.cx.budget.traffic().charge(0)
    }

    /// Checks that `bytes` more of messages or buffers fit, and reclaims memory if they don't.
    #[inline]
    pub fn admit_traffic(&mut self, bytes: usize) -> Result<(), Refusal> {
        if self.cx.budget.has_room(bytes) || self.reclaim(bytes) {
            return Ok(());
        }
        Err(self.cx.budget.traffic_refusal())
    }

    /// Checks that `more` bytes fit, of a frame of `len` that has yet to arrive whole. A large frame
    /// must leave an eighth of the budget free, since a peer may never finish it.
    pub fn admit_input(&mut self, len: usize, more: usize) -> Result<(), Refusal> {
        let budget = self.cx.limits.memory_budget;
        self.admit_traffic(more + if len > budget / 512 { budget / 8 } else { 0 })
    }

    /// Reserves memory for such a frame.
    pub fn reserve_input(&mut self, len: usize) -> Result<Charge, Refusal> {
        self.admit_input(len, len).map(|()| self.cx.budget.traffic().charge(len))
    }

    /// Reserves memory for something that a connection keeps for as long as it lives.
    pub fn reserve_state(&mut self, bytes: usize) -> Result<Charge, Refusal> {
        self.cx
            .budget
            .check_state(bytes, Share::Queues)
            .map(|()| self.cx.budget.state().charge(bytes))
    }

    /// Notes whether a client's connection cannot write, and since when it has held part of a large
    /// frame. When memory is short, such a client may be closed.
    pub fn handle_stalls(&mut self, id: ClientId, write_blocked: bool, partial_frame_since: u64) {
        self.clients.handle_stalls(id, write_blocked, partial_frame_since);
    }

    /// Notes that a connection is making progress with a large delivery.
    pub fn handle_drained(&mut self, id: ClientId) {
        self.clients.handle_drained(id, self.cx.now.steady);
    }

    /// Frees what can be freed, the cheapest loss first, and returns whether `bytes` fit now.
    #[cold]
    pub(super) fn reclaim(&mut self, bytes: usize) -> bool {
        if self.cx.now.steady < self.cx.budget.reclaim_at() {
            return false;
        }
        let target = self.cx.budget.begin_reclaim(bytes);
        self.cx.journal.drop_finished();
        self.retained.save(&mut self.cx.journal);
        self.cx.journal.write_now();
        self.queues.unload();
        self.clients.unload(&self.queues, self.cx.journal.written());
        self.publishers.keep_within(self.cx.limits.memory_budget / 16);
        #[cfg(feature = "api")]
        self.monitor.shed(self.cx.budget.used().saturating_sub(target));
        self.queues.trim_watches(target, &mut self.cx);
        if self.cx.budget.used() > target {
            for id in self.clients.stuck(&self.queues, &self.cx) {
                let why = "memory is short, and this client holds messages that it does not read, ack or finish";
                self.close(id, Refusal::new(Code::NOT_READING, why));
            }
        }
        self.cx.budget.end_reclaim(bytes, target, self.cx.now.steady)
    }

    /// Frees the spare capacity that a burst left behind, and forgets what has become useless.
    pub(super) fn shrink(&mut self) {
        self.cx.budget.shrink();
        self.clients.shrink();
        #[cfg(feature = "mqtt")]
        self.mqtt.shrink();
        for key in self.queues.keys() {
            // A queue that had too many retries may be free to go on.
            self.serve(key);
            self.queues.shrink(key);
        }
        self.cx.journal.shrink();
        let oldest_schedule = self.schedules.index().range(..).next().map_or(NEVER, |(id, ..)| id);
        self.withdrawals.remove_unneeded(oldest_schedule, &self.queues, &self.clients);
        self.publishers.forget_until(self.cx.now.steady);
        self.publishers.keep_within(self.cx.limits.memory_budget / 16);
    }
}
