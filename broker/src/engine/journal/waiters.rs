//! Requests whose answers wait for the disk.

use std::collections::VecDeque;

use crate::engine::model::ClientId;

/// Waiting requests, in the order of the sequence numbers that they wait for.
#[derive(Debug, Default)]
pub struct Waiters(VecDeque<Waiter>);

#[derive(Clone, Copy, Debug)]
pub struct Waiter {
    pub seq: u64,
    /// `None` once the request was refused. The waiter stays, so that a resend waits too.
    pub client: Option<ClientId>,
    pub number: u64,
    pub answer: Answer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// If `or_acked`, acks from every group and session are enough, without the disk.
    Confirm {
        matched: bool,
        or_acked: bool,
    },
    Done,
    /// Sends nothing, but lets the client's deliveries leave up to the tag in `number`.
    #[cfg(feature = "mqtt")]
    Unblock,
}

impl Waiters {
    pub fn first_seq(&self) -> Option<u64> {
        self.0.front().map(|waiter| waiter.seq)
    }

    #[inline]
    pub fn insert(&mut self, waiter: Waiter) {
        if self.0.back().is_none_or(|last| last.seq <= waiter.seq) {
            return self.0.push_back(waiter);
        }
        self.0.insert(self.0.partition_point(|other| other.seq <= waiter.seq), waiter);
    }

    /// The answer that message `seq` waits for, if it does.
    pub fn answer_for(&self, seq: u64) -> Option<Answer> {
        self.index_of(seq).map(|index| self.0[index].answer)
    }

    /// Takes a waiter that is satisfied now that everything up to `seq` is safe.
    pub fn pop_safe(&mut self, seq: u64) -> Option<Waiter> {
        self.0.pop_front_if(|waiter| waiter.seq <= seq)
    }

    /// Takes a waiter that is satisfied now that message `seq` is acked.
    #[inline]
    pub fn pop_acked(&mut self, seq: u64) -> Option<Waiter> {
        let index = self.index_of(seq)?;
        let satisfied = matches!(self.0[index].answer, Answer::Confirm { or_acked: true, .. });
        if satisfied { self.0.remove(index) } else { None }
    }

    /// Takes the client and number of every waiting publish.
    pub fn abandon_publishes(&mut self) -> Vec<(ClientId, u64)> {
        let publishes = self.0.iter_mut().filter(|waiter| waiter.answer != Answer::Done);
        publishes.filter_map(|waiter| Some((waiter.client.take()?, waiter.number))).collect()
    }

    pub fn shrink(&mut self) {
        self.0.shrink_to(2 * self.0.len());
    }

    #[inline]
    fn index_of(&self, seq: u64) -> Option<usize> {
        // Acks mostly come in order, so the front spares a search.
        if self.first_seq()? >= seq {
            return (self.0[0].seq == seq).then_some(0);
        }
        self.0.binary_search_by_key(&seq, |waiter| waiter.seq).ok()
    }
}
