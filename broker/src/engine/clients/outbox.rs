//! What is ready to be sent to one client.

use std::collections::VecDeque;

use super::client::is_at_capacity;
use crate::engine::budget::Budget;
use crate::engine::context::Context;
use crate::engine::model::{Charge, Delivery, Output, Qos};

#[derive(Debug)]
pub struct Outbox {
    outputs: VecDeque<Output>,
    charge: Charge,
    /// The size of the deliveries among the outputs, and of the last one that was taken.
    bytes: usize,
    taken_bytes: usize,
    /// Counts the answers among the outputs, and the requests whose answers wait for the disk.
    answers_owed: usize,
    /// When the connection last took an output, or the outbox was last empty.
    drained_at: u64,
    /// Whether all output waits for the disk.
    blocked: bool,
    /// Whether it takes no deliveries for now, because an answer must go first.
    held: bool,
    /// QoS 2 deliveries with tags above this wait for the disk.
    unblocked_tag: u64,
}

impl Outbox {
    /// Enough for one good write. Further messages wait in their queues, where quotas apply.
    const MAX_BYTES: usize = 32 * 1024;

    pub(super) fn new(cx: &Context) -> Self {
        Self {
            outputs: VecDeque::new(),
            charge: cx.budget.lists().charge(0),
            bytes: 0,
            taken_bytes: 0,
            answers_owed: 0,
            drained_at: cx.now.steady,
            blocked: false,
            held: false,
            unblocked_tag: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.outputs.is_empty()
    }

    #[cfg(feature = "mqtt")]
    pub(super) fn set_held(&mut self, held: bool) {
        self.held = held;
    }

    /// A short outbox slows nobody, since it is filled again as soon as it is empty.
    #[inline(always)]
    pub fn is_full(&self, budget: &Budget) -> bool {
        self.bytes >= Self::MAX_BYTES
            || self.held
            || (is_at_capacity(&self.outputs) && !budget.may_grow_list(false))
    }

    /// Whether more QoS 0 messages should wait in their queues, where each takes a third of the
    /// memory. The outboxes of a broadcast then stay within the processor's cache.
    #[inline(always)]
    pub fn is_long(&self) -> bool {
        self.outputs.len() >= 64
    }

    /// The memory that it keeps alive. A connection that has `unsent` bytes also holds its last delivery.
    pub(super) fn cost(&self, unsent: Option<u32>) -> usize {
        self.charge.bytes() + self.bytes + unsent.map_or(0, |it| it as usize + self.taken_bytes)
    }

    #[cfg(feature = "mqtt")]
    pub fn is_blocked(&self) -> bool {
        self.blocked
    }

    pub fn answers_owed(&self) -> usize {
        self.answers_owed
    }

    pub(super) fn count_waiting(&mut self, change: isize) {
        self.answers_owed = self.answers_owed.wrapping_add_signed(change);
    }

    pub(super) fn drained_at(&self) -> u64 {
        self.drained_at
    }

    pub(super) fn note_drained(&mut self, now: u64) {
        self.drained_at = now;
    }

    #[cfg(feature = "mqtt")]
    pub(super) fn block(&mut self) {
        self.blocked = true;
    }

    /// Lets QoS 2 deliveries up to `tag` leave. A tag of 0 undoes `block` instead.
    pub(super) fn unblock(&mut self, tag: u64) {
        self.blocked &= tag != 0;
        self.unblocked_tag = self.unblocked_tag.max(tag);
    }

    #[inline(always)]
    pub(super) fn push(&mut self, output: Output, now: u64) {
        if self.outputs.is_empty() {
            self.drained_at = now;
        }
        match &output {
            Output::Deliver(delivery) => self.bytes += delivery.message.size() as usize,
            _ => self.answers_owed += 1,
        }
        // Writing it in place is faster than a copy, which must wait for the writes of its fields.
        let slot = self.charge.push(&mut self.outputs, Output::Pong);
        std::mem::forget(std::mem::replace(slot, output));
    }

    /// Passes the outputs that may leave to `take`, for as long as that returns true. Returns
    /// whether there was one.
    #[inline(always)]
    pub(super) fn drain(&mut self, now: u64, mut take: impl FnMut(&mut Output) -> bool) -> bool {
        let before = self.outputs.len();
        while let Some(output) = self.outputs.front_mut().filter(|_| !self.blocked) {
            match output {
                Output::Deliver(it)
                    if it.qos == Qos::ExactlyOnce && it.tag > self.unblocked_tag =>
                {
                    break;
                }
                Output::Deliver(delivery) => {
                    self.taken_bytes = delivery.message.size() as usize;
                    self.bytes -= self.taken_bytes;
                }
                _ => self.answers_owed -= 1,
            }
            self.drained_at = now;
            let wants_more = take(output);
            self.outputs.pop_front();
            if !wants_more {
                break;
            }
        }
        self.outputs.len() < before
    }

    /// Takes out the deliveries whose tags are `chosen`, in order.
    pub(super) fn take_deliveries(&mut self, chosen: impl Fn(u64) -> bool) -> Vec<Delivery> {
        let mut taken = Vec::new();
        for _ in 0..self.outputs.len() {
            match self.outputs.pop_front() {
                Some(Output::Deliver(delivery)) if chosen(delivery.tag) => {
                    self.bytes -= delivery.message.size() as usize;
                    taken.push(delivery);
                }
                kept => self.outputs.extend(kept),
            }
        }
        taken
    }

    pub(super) fn shrink(&mut self) {
        self.charge.shrink(&mut self.outputs);
    }
}
