//! The one memory budget: how much of it is in use, and how much each purpose may have.

mod pool;

use std::rc::Rc;

use motemq_wire::Code;

use crate::engine::model::{Content, Message, Meter, NEVER, Refusal, Topic};
use pool::BufferPool;

/// How long after activity the engine frees the spare capacity that a burst left behind.
const SHRINK_DELAY: u64 = 5_000;
/// Reclaiming memory visits every queue, so a failed try is not repeated sooner than this.
const RECLAIM_INTERVAL: u64 = 20;

#[derive(Debug, Default)]
pub struct Budget {
    limit: usize,
    /// Counts messages and buffers.
    traffic: Meter,
    /// Counts clients, queues, retries and schedules.
    state: Meter,
    /// Counts the part of `traffic` that is retained values, which cannot be freed.
    retained: Meter,
    /// Counts the clients' lists of deliveries: those to be sent, and those to be acked.
    lists: Meter,
    /// Counts what the allocator holds beyond all those, as far as the broker makes up for it.
    overhead: Meter,
    pool: BufferPool,
    /// When each kind of [`Eviction`] may next search.
    evict_at: [u64; 3],
    shrink_at: u64,
    reclaim_at: u64,
    reclaim_failed: bool,
}

/// How many 32nds of the budget lasting state may reach, by what is being added. The steps stop one
/// kind from locking out the next, and the rest is left for traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Share {
    /// Retained values and schedules.
    Stored = 24,
    /// Anything more for a client that already holds much.
    Heavy = 25,
    /// Queues, with their filters, members, retries and dead letters. From here on, the shares are
    /// for clients that hold little.
    Queues = 26,
    /// Connections.
    Clients = 28,
    /// Small changes to the retained values, and a watch's first filters and packet ids.
    Updates = 30,
}

/// By how many 32nds a request may take usage over the budget. The steps stop a crowd of one kind from
/// locking out the next. A fourth 32nd is left for the clients' first deliveries.
#[derive(Clone, Copy, Debug)]
pub enum Margin {
    /// More for a client that holds much. Beyond this, offline sessions give way to new state.
    Heavy = 1,
    /// A client that holds little, since it may drain some.
    Light = 2,
    /// A small publish from a client that waits for each confirm, or anything for which closed
    /// connections are about to free room.
    Paced = 3,
}

impl Share {
    /// The margin for a client whose state falls under this share.
    pub fn margin(self) -> Margin {
        if self > Self::Heavy { Margin::Light } else { Margin::Heavy }
    }
}

/// Why the engine looks for sessions to end, or for clients to close.
#[derive(Clone, Copy, Debug)]
pub enum Eviction {
    /// An account is at its limit of queues.
    Account,
    Memory,
    /// Memory for a client that holds little, to which more has to give way.
    LightClient,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { limit, shrink_at: NEVER, ..Self::default() }
    }

    pub fn traffic(&self) -> &Meter {
        &self.traffic
    }

    pub fn state(&self) -> &Meter {
        &self.state
    }

    pub fn retained(&self) -> &Meter {
        &self.retained
    }

    pub fn overhead(&self) -> &Meter {
        &self.overhead
    }

    pub fn lists(&self) -> &Meter {
        &self.lists
    }

    #[inline]
    pub fn used(&self) -> usize {
        self.traffic.used() + self.state.used() + self.lists.used() + self.overhead.used()
    }

    /// Whether a client's list may grow. Clients that have gone silent never get more than a
    /// sixteenth of the budget for that, so the rest of a quarter is left for those that are `active`.
    pub fn may_grow_list(&self, active: bool) -> bool {
        self.lists.used() < self.limit / if active { 4 } else { 16 }
    }

    /// The bytes that cannot be reclaimed: clients, queues, schedules, retries and retained values.
    pub fn lasting(&self) -> usize {
        self.state.used() + self.retained.used()
    }

    /// Whether `bytes` more fit without reclaiming any.
    #[inline]
    pub fn has_room(&self, bytes: usize) -> bool {
        self.used() + bytes <= self.limit
    }

    pub fn size(&self, share: Share) -> usize {
        self.limit / 32 * share as usize
    }

    /// The share for more state of a client that would then hold `bytes`.
    pub fn share_for_client(&self, bytes: usize) -> Share {
        if bytes > (self.limit / 4096).max(4096) { Share::Heavy } else { Share::Queues }
    }

    /// Whether `more` bytes fit in the budget and its `margin`.
    pub fn fits(&self, more: usize, margin: Margin) -> bool {
        self.used() + more <= self.limit + self.limit / 32 * margin as usize
    }

    /// Whether `more` bytes would go beyond the first step of the margin, though reclaiming was tried.
    pub fn is_crowded(&self, more: usize) -> bool {
        self.reclaim_failed && !self.fits(more, Margin::Heavy)
    }

    pub fn is_over(&self, share: Share, more: usize) -> bool {
        self.shortfall(share, more) > 0
    }

    /// By how many bytes `more` of lasting state would exceed its share. In the shares of those that
    /// hold much, the allocator's overhead counts too.
    pub fn shortfall(&self, share: Share, more: usize) -> usize {
        let overhead = if share <= Share::Heavy { self.overhead.used() } else { 0 };
        (self.lasting() + overhead + more).saturating_sub(self.size(share))
    }

    /// Whether to search now. A search that found nothing is not repeated at once.
    pub fn may_evict(&self, eviction: Eviction, now: u64) -> bool {
        self.evict_at[eviction as usize] <= now
    }

    pub fn note_nothing_to_evict(&mut self, eviction: Eviction, now: u64) {
        self.evict_at[eviction as usize] = now + 5 * RECLAIM_INTERVAL;
    }

    /// Checks that `bytes` more of lasting state fit.
    pub fn check_state(&self, bytes: usize, share: Share) -> Result<(), Refusal> {
        let state = "clients, queues, schedules, retries and retained values; remove some,";
        if self.is_over(share, bytes) { Err(self.refusal(state)) } else { Ok(()) }
    }

    pub fn traffic_refusal(&self) -> Refusal {
        self.refusal("messages in transit; try again shortly,")
    }

    #[cold]
    fn refusal(&self, taken_by: &str) -> Refusal {
        let why = format_args!(
            "the memory budget of {} bytes is taken by {taken_by} or raise memory.budget",
            self.limit
        );
        Refusal::new(Code::OVERLOADED, why)
    }

    /// The memory that the head of one queue's backlog may keep alive.
    #[inline]
    pub fn head_limit(&self) -> usize {
        (self.limit / 32).min(2 << 20)
    }

    /// How many bytes one read of the journal may load.
    pub fn read_limit(&self) -> usize {
        (self.limit.saturating_sub(self.used()) / 4).clamp(1, self.head_limit() / 2)
    }

    /// Whether reads must wait. They don't if lasting state alone fills the budget, as after the
    /// budget was lowered, because the queues would then never move.
    pub fn is_too_full_to_read(&self) -> bool {
        self.used() > self.limit && self.traffic.used() - self.retained.used() > self.limit / 8
    }

    /// Makes a message that is routed `now`, in the memory of an earlier one if that is free.
    #[inline(always)]
    pub fn new_message(
        &mut self,
        seq: u64,
        now: u64,
        topic: &Topic,
        content: &Content<'_>,
    ) -> Rc<Message> {
        self.pool.make((seq, now), topic, content, &self.traffic, self.head_limit())
    }

    #[inline]
    pub fn note_activity(&mut self, now: u64) {
        self.shrink_at = self.shrink_at.min(now + SHRINK_DELAY);
    }

    /// When spare capacity should next be freed.
    pub fn shrink_at(&self) -> u64 {
        self.shrink_at
    }

    pub fn shrink(&mut self) {
        (self.shrink_at, self.pool) = (NEVER, BufferPool::default());
    }

    /// When memory may next be reclaimed.
    pub fn reclaim_at(&self) -> u64 {
        self.reclaim_at
    }

    /// Starts to make room for `bytes`, and returns the usage to get down to. That lies some way
    /// below the budget, so that the next message doesn't have to reclaim again.
    pub fn begin_reclaim(&mut self, bytes: usize) -> usize {
        self.pool = BufferPool::default();
        (self.limit - self.limit / 16).saturating_sub(bytes)
    }

    /// Returns whether `bytes` fit now, and delays the next try if the `target` was missed. Closed
    /// connections are about to free `promised` bytes, and the margin is lent on that.
    pub fn end_reclaim(&mut self, bytes: usize, target: usize, promised: usize, now: u64) -> bool {
        let fits = self.used() + bytes <= self.limit + promised && self.fits(bytes, Margin::Paced);
        self.reclaim_failed = !fits;
        if self.used() > target {
            self.reclaim_at = now + if fits { 1 } else { RECLAIM_INTERVAL };
        }
        fits
    }
}
