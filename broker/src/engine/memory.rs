//! Connections reserve memory, and the parts give it back when it runs short.

use motemq_wire::Code;

use super::auth::Account;
use super::budget::{Eviction, Share};
use super::queues::Queue;
use super::{Charge, ClientId, Engine, NEVER, QueueKey, Refusal};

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

    /// Makes an empty charge for the allocator's overhead. Offline sessions give way to that.
    pub fn new_overhead_charge(&self) -> Charge {
        self.cx.budget.overhead().charge(0)
    }

    /// The meters for what must stay in memory, and for what passes through it.
    #[cfg(feature = "history")]
    pub fn meters(&self) -> (&super::Meter, &super::Meter) {
        (self.cx.budget.state(), self.cx.budget.traffic())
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

    /// Reserves memory for a connection that is not a client yet.
    #[cfg(feature = "tls")]
    pub fn reserve_connection(&mut self, bytes: usize) -> Result<Charge, Refusal> {
        self.make_room(bytes, Share::Clients, None, None);
        let budget = &self.cx.budget;
        budget.check_state(bytes, Share::Clients).map(|()| budget.state().charge(bytes))
    }

    /// Reserves memory for something that lasts, beyond the `held` bytes that its owner has
    /// reserved already. It closes no client.
    #[cfg(feature = "mqtt")]
    pub fn reserve_state(&mut self, held: usize, bytes: usize) -> Result<Charge, Refusal> {
        let share = self.cx.budget.share_for_client(held + bytes);
        self.end_sessions(bytes, share, None);
        self.cx.budget.check_state(bytes, share).map(|()| self.cx.budget.state().charge(bytes))
    }

    /// Counts something that a client's connection keeps, such as an alias, until the connection ends.
    pub fn add_client_state(&mut self, id: ClientId, bytes: usize) -> Result<(), Refusal> {
        self.admit_client_state(id, bytes, Share::Queues)?;
        self.clients.count_state(id, bytes as isize);
        Ok(())
    }

    pub fn remove_client_state(&mut self, id: ClientId, bytes: usize) {
        self.clients.count_state(id, -(bytes as isize));
    }

    /// Checks that a client may hold `bytes` more. The `widest` share applies only to a client that
    /// holds little and has no session, so that what it holds ends with its connection.
    pub(super) fn admit_client_state(
        &mut self,
        id: ClientId,
        bytes: usize,
        widest: Share,
    ) -> Result<(), Refusal> {
        let client = &self.clients[id];
        let own = client.own_queue().map(|key| &self.queues[key]);
        let groups = client.queues().len() - usize::from(own.is_some());
        let held = own.map_or(0, |own| own.estimated_cost() + self.mqtt.cost(own))
            + groups * Queue::COST
            + client.state_bytes();
        let share = match self.cx.budget.share_for_client(held + bytes) {
            Share::Queues if !own.is_some_and(Queue::is_durable) => widest,
            share => share,
        };
        self.make_room(bytes, share, Some(id), None);
        if !self.cx.budget.fits(bytes, share.margin()) {
            return Err(self.cx.budget.traffic_refusal());
        }
        self.cx.budget.check_state(bytes, share)
    }

    /// Whether a client's connection should stop reading until it is woken, because the client
    /// publishes faster than the disk writes.
    #[inline]
    pub fn pause_reading(&mut self, id: ClientId) -> bool {
        self.cx.is_disk_behind() && self.clients.pause_reading(id, &self.cx.journal)
    }

    /// Whether a client was closed for the memory that it holds. Its connection should not wait
    /// for it to read.
    pub fn is_abandoned(&self, id: ClientId) -> bool {
        self.clients[id].is_abandoned()
    }

    /// Notes how many bytes a client's connection holds, if it cannot write them, and since when it
    /// has held part of a large frame. When memory is short, such a client may be closed.
    pub fn handle_stalls(&mut self, id: ClientId, unsent: Option<u32>, partial_frame_since: u64) {
        self.clients.handle_stalls(id, unsent, partial_frame_since);
    }

    /// Notes that a connection is making progress with a large delivery.
    pub fn handle_drained(&mut self, id: ClientId) {
        self.clients.handle_drained(id, self.cx.now.steady);
    }

    /// Makes `bytes` more of lasting state fit in `share`, if it can. It spares the client that asks,
    /// and the `session` that is coming back.
    ///
    /// For a client that holds little, idle clients give way too, and so do offline sessions that
    /// hold over a sixteenth of the budget. Of those two kinds, the one that holds more goes first.
    pub(super) fn make_room(
        &mut self,
        bytes: usize,
        share: Share,
        client: Option<ClientId>,
        session: Option<QueueKey>,
    ) {
        self.end_sessions(bytes, share.min(Share::Queues), session);
        let (budget, now) = (self.cx.limits.memory_budget, self.cx.now.steady);
        // Traffic that cannot be reclaimed has taken the room, so the new state replaces some old.
        if self.cx.budget.is_crowded(bytes)
            && self.cx.budget.may_evict(Eviction::Memory, now)
            && !self.evict_for_memory(bytes, budget / 4, session)
        {
            self.cx.budget.note_nothing_to_evict(Eviction::Memory, now);
        }
        while let shortfall @ 1.. = self.cx.budget.shortfall(share, bytes)
            && share >= Share::Queues
            && self.cx.budget.may_evict(Eviction::LightClient, now)
        {
            let find_idle = |engine: &Self, is_urgent| {
                let mut idle = engine.clients.idle(is_urgent, &engine.queues, &engine.cx);
                idle.retain(|&(id, _)| Some(id) != client);
                idle
            };
            let mut idle = find_idle(self, false);
            let assured = idle.iter().map(|(_, held)| held).sum::<usize>().max(budget / 16);
            if self.evict_for_memory(shortfall, assured, session) {
                continue;
            }
            if idle.is_empty() {
                idle = find_idle(self, true);
            }
            if idle.is_empty() {
                self.cx.budget.note_nothing_to_evict(Eviction::LightClient, now);
            }
            let mut wanted = shortfall + budget / 256;
            while let Some((id, held)) = idle.pop_if(|_| wanted > 0) {
                let why = "memory is short, and this client is silent while it holds much or owes \
                           an ack; raise memory.budget";
                self.abandon(id, Refusal::new(Code::OVERLOADED, why));
                wanted = wanted.saturating_sub(held);
            }
        }
    }

    /// Ends offline sessions, if `bytes` more of lasting state don't fit in `share` and such sessions
    /// hold over a quarter of the budget. The allocator's overhead counts against both.
    pub(super) fn end_sessions(&mut self, bytes: usize, share: Share, spared: Option<QueueKey>) {
        let (budget, now) = (self.cx.limits.memory_budget, self.cx.now.steady);
        let overhead = self.cx.budget.overhead().used();
        let bytes = if share <= Share::Heavy { bytes } else { bytes + overhead };
        let assured = budget / 4 - overhead.min(budget / 8);
        while let shortfall @ 1.. = self.cx.budget.shortfall(share, bytes)
            && self.cx.budget.may_evict(Eviction::Memory, now)
        {
            if !self.evict_for_memory(shortfall, assured, spared) {
                self.cx.budget.note_nothing_to_evict(Eviction::Memory, now);
            }
        }
    }

    /// Ends offline sessions of an account that is at its limit of queues, and wants another.
    pub(super) fn make_room_for_queue(&mut self, account: &Account) {
        let why = "its account has all the queues that it may; raise limit.queues_per_account";
        let now = self.cx.now.steady;
        if account.check_new_queue().is_err()
            && self.cx.budget.may_evict(Eviction::Account, now)
            && !self.evict(self.queues.choose_of_account(account, now), why)
        {
            self.cx.budget.note_nothing_to_evict(Eviction::Account, now);
        }
    }

    /// Ends offline sessions, and returns whether there were any. It frees somewhat more than `bytes`,
    /// so that the next request doesn't have to search again.
    fn evict_for_memory(&mut self, bytes: usize, assured: usize, spared: Option<QueueKey>) -> bool {
        let (wanted, now) = (bytes + self.cx.limits.memory_budget / 64, self.cx.now.steady);
        let cost = |it: &Queue| self.mqtt.cost(it);
        let chosen = self.queues.choose_for_memory(wanted, assured, spared, now, cost);
        self.evict(chosen, "memory is short; raise memory.budget")
    }

    /// Ends these sessions, and returns whether there were any.
    fn evict(&mut self, sessions: Vec<QueueKey>, why: &str) -> bool {
        for &key in &sessions {
            self.queues.count_evicted(key, why, &mut self.cx);
            self.delete_queue(key);
        }
        if !sessions.is_empty() {
            self.queues.unused_groups().into_iter().for_each(|key| self.end_queue(key));
        }
        !sessions.is_empty()
    }

    fn abandon(&mut self, id: ClientId, refusal: Refusal) {
        self.close(id, refusal);
        self.clients.abandon(id);
    }

    #[inline(always)]
    pub(super) fn keep_within_budget(&mut self) {
        if !self.cx.budget.has_room(0) {
            self.reclaim(0);
        }
    }

    /// Frees what can be freed, the cheapest loss first, and returns whether `bytes` fit now.
    #[cold]
    pub(super) fn reclaim(&mut self, bytes: usize) -> bool {
        let budget = self.cx.limits.memory_budget;
        // A large request costs its sender more than another try costs the broker.
        if self.cx.now.steady < self.cx.budget.reclaim_at() && bytes < budget / 64 {
            return false;
        }
        let target = self.cx.budget.begin_reclaim(bytes);
        self.cx.journal.shrink();
        self.retained.save(&mut self.cx.journal);
        self.cx.journal.write_now();
        self.queues.unload(&self.cx);
        self.clients.unload(&self.queues, self.cx.journal.written());
        #[cfg(feature = "mqtt")]
        self.mqtt.shrink();
        self.publishers.keep_within(budget / 16);
        #[cfg(feature = "api")]
        self.monitor.shed(self.cx.budget.used().saturating_sub(target));
        let small = self.queues.small_watch(&self.cx);
        self.queues.trim_watches(target, small.max(budget / 32), &mut self.cx);
        let mut promised = self.close_stuck(target, usize::MAX);
        self.queues.trim_watches(target + promised, small, &mut self.cx);
        promised += self.close_stuck(budget.saturating_sub(bytes) + promised, budget / 64);
        // New clients have begun to use up the margin, which must not run out.
        promised += self.close_stuck(budget + budget / 64 + promised, small);
        self.cx.budget.end_reclaim(bytes, target, promised, self.cx.now.steady)
    }

    /// Closes stuck clients until memory use will be down to `target`. Returns the bytes that their
    /// connections have yet to free.
    fn close_stuck(&mut self, target: usize, much: usize) -> usize {
        let mut promised = 0;
        let is_short = self.cx.budget.used() > target;
        let stuck = is_short.then(|| self.clients.stuck(much, &self.queues, &self.cx));
        for (id, held) in stuck.into_iter().flatten() {
            let used = self.cx.budget.used();
            if used <= target + promised {
                break;
            }
            let why = "memory is short, and this client holds messages that it does not read, ack or finish";
            self.abandon(id, Refusal::new(Code::NOT_READING, why));
            promised += held.saturating_sub(used.saturating_sub(self.cx.budget.used()));
        }
        promised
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
            self.queues.shrink(key, &self.cx);
        }
        self.cx.journal.shrink();
        let oldest_schedule = self.schedules.index().range(..).next().map_or(NEVER, |(id, ..)| id);
        self.withdrawals.remove_unneeded(oldest_schedule, &self.queues, &self.clients);
        self.publishers.forget_until(self.cx.now.steady);
        self.publishers.keep_within(self.cx.limits.memory_budget / 16);
    }
}
