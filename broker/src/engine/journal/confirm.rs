//! Decides when a request is safe enough to be answered.

use super::{Answer, Journal, Waiter, Waiters};
use crate::engine::model::{ClientId, Durability};

/// What the confirm of a publish must wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConfirmAfter {
    /// No group or session took the message.
    Nothing,
    /// The disk, or acks from every group and session. If `expects_ack`, acks will likely be first.
    DiskOrAcks {
        expects_ack: bool,
    },
    Disk,
}

impl Journal {
    pub fn is_safe(&self, seq: u64) -> bool {
        seq <= self.safe || self.waits_for_snapshots()
    }

    /// Returns whether the journal is safe up to `seq`. If it is not, that is written at once.
    pub fn ensure_safe(&mut self, seq: u64) -> bool {
        let safe = self.is_safe(seq);
        if !safe {
            self.urgent = self.urgent.max(seq);
        }
        safe
    }

    /// Returns the answer that must wait for message `seq`, or `None` if it can be confirmed now.
    #[inline]
    pub fn plan_confirm(&mut self, seq: u64, matched: bool, after: ConfirmAfter) -> Option<Answer> {
        // With snapshots, a confirm waits only to slow a publisher down to the disk's pace.
        if after == ConfirmAfter::Nothing || (self.waits_for_snapshots() && !self.is_congested()) {
            return None;
        }
        if after != (ConfirmAfter::DiskOrAcks { expects_ack: true }) || self.waits_for_snapshots() {
            self.urgent = seq;
        }
        Some(Answer::Confirm { matched, or_acked: after != ConfirmAfter::Disk })
    }

    #[inline]
    pub fn wait(&mut self, waiter: Waiter) {
        self.waiters.insert(waiter);
    }

    pub fn waiters(&self) -> &Waiters {
        &self.waiters
    }

    /// Whether an answer waits for something that is written and not synced.
    pub fn awaits_sync(&self) -> bool {
        self.durability == Durability::Sync
            && self.waiters.first_seq().is_some_and(|seq| seq <= self.written)
    }

    /// Notes that the batches up to `through` are written. Returns whether that makes them safe.
    pub fn handle_written(&mut self, through: u64, synced: bool) -> bool {
        let is_safe = synced || self.durability != Durability::Sync;
        if is_safe {
            self.safe = through;
        }
        is_safe
    }

    /// Takes a waiter whose records are safe.
    pub fn poll_safe(&mut self) -> Option<Waiter> {
        self.waiters.pop_safe(self.safe)
    }

    /// Takes a waiter that needs no disk, now that every queue has finished message `seq`.
    #[inline]
    pub fn poll_acked(&mut self, seq: u64) -> Option<Waiter> {
        self.waiters.pop_acked(seq)
    }

    /// Takes the client and number of every waiting publish, for the caller to refuse.
    pub fn abandon_publishes(&mut self) -> Vec<(ClientId, u64)> {
        self.waiters.abandon_publishes()
    }

    /// Notes a request that is answered when the next snapshot is complete.
    pub fn wait_for_snapshot(&mut self, client: ClientId, number: u64) {
        self.saves.push((client, number));
    }

    pub fn snapshot_requests(&self) -> usize {
        self.saves.len()
    }

    pub fn take_snapshot_requests(&mut self, count: usize) -> Vec<(ClientId, u64)> {
        self.saves.drain(..count).collect()
    }
}
