//! The alerts and summaries that are yet to be published.

use std::collections::VecDeque;

use crate::engine::{Charge, Meter};

#[derive(Debug)]
pub struct Outbox {
    messages: VecDeque<Outgoing>,
    limit: usize,
    charge: Charge,
}

#[derive(Debug)]
pub struct Outgoing {
    pub topic: String,
    /// JSON, or nothing to clear a retained value.
    pub payload: String,
    pub retain: bool,
    pub taken_at: Option<u64>,
}

impl Outbox {
    pub(super) fn new(memory_budget: usize, meter: &Meter) -> Self {
        Self { messages: VecDeque::new(), limit: memory_budget / 32, charge: meter.charge(0) }
    }

    /// While it is full, alerts keep their states, and summaries wait.
    pub(super) fn is_full(&self) -> bool {
        self.charge.bytes() >= self.limit
    }

    pub(super) fn push(&mut self, message: Outgoing) {
        self.charge.add(message.cost());
        self.messages.push_back(message);
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    pub fn pop(&mut self) -> Option<Outgoing> {
        if self.messages.len() == 1 {
            self.messages.shrink_to(16);
        }
        self.messages.pop_front().inspect(|message| self.charge.remove(message.cost()))
    }

    /// Undoes [`pop`](Self::pop).
    pub fn put_back(&mut self, message: Outgoing) {
        self.charge.add(message.cost());
        self.messages.push_front(message);
    }
}

impl Outgoing {
    fn cost(&self) -> usize {
        size_of::<Self>() + self.topic.len() + self.payload.len()
    }
}
