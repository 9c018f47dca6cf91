//! What an operator can do to queues, schedules and retained values.
//!
//! Each change joins the journal lazily. [`Engine::secure`] has it written at once.

use std::ops::RangeInclusive;
use std::rc::Rc;

use motemq_wire::Code;

use super::Engine;
use super::model::{Content, Durability, Message, Qos, QueuePolicy, Refusal, Topic};
use super::record::{Origin, QueueId, Record, Taken};
use super::state::{Answer, Kind, Waiter};

/// How many retries and dead letters one call of [`Engine::treat`] looks at.
const SLICE: usize = 1024;

/// What to do with a queue's retries or dead letters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    /// Makes retries due.
    RetryNow,
    /// Gives dead letters fresh attempts.
    Replay,
    DeleteDead,
    DeleteAll,
}

impl Engine {
    /// Treats a slice of the messages at `positions`. Returns how many, and the positions left.
    pub fn treat(
        &mut self,
        queue: QueueId,
        treatment: Treatment,
        positions: RangeInclusive<u64>,
    ) -> (usize, Option<RangeInclusive<u64>>) {
        let Some(key) = self.queue_key(queue) else { return (0, None) };
        let mut holds = self.queues[key].held.range(positions.clone());
        let slice = holds.by_ref().take(SLICE).filter(|(_, hold)| match treatment {
            Treatment::RetryNow => hold.due.is_some(),
            Treatment::Replay | Treatment::DeleteDead => hold.due.is_none(),
            Treatment::DeleteAll => true,
        });
        let seqs: Vec<_> = slice.map(|(seq, _)| seq).collect();
        let left = holds.next().map(|(seq, _)| seq..=*positions.end());
        drop(holds);
        for &seq in &seqs {
            if matches!(treatment, Treatment::DeleteDead | Treatment::DeleteAll) {
                self.drop_held(key, seq);
            } else if let Some(hold) = self.queues[key].held.remove(seq) {
                // An uplink must know that the message is out of turn, or it passes for a repeat.
                let fresh = self.queues[key].kind.is_uplink().into();
                let failures = if treatment == Treatment::Replay { fresh } else { hold.failures };
                self.hold(key, Taken { failures, ..hold.taken(seq) }, Some(0), hold.body);
            }
        }
        // Left to pile up, the changes would be staged in one long turn.
        if left.is_some() && self.queues[key].unsaved {
            self.stage_queue(key);
        }
        self.queues[key].stalled = false;
        self.serve(key);
        (seqs.len(), left)
    }

    /// Treats the message at `position`, or all, in one go. Returns how many.
    pub fn treat_all(
        &mut self,
        queue: QueueId,
        treatment: Treatment,
        position: Option<u64>,
    ) -> usize {
        let (mut total, mut left) = (0, Some(position.unwrap_or(0)..=position.unwrap_or(u64::MAX)));
        while let Some(positions) = left {
            let count;
            (count, left) = self.treat(queue, treatment, positions);
            total += count;
        }
        total
    }

    /// Discards the messages that a queue has never handed out. Returns how many.
    pub fn purge_backlog(&mut self, queue: QueueId) -> u64 {
        let Some(key) = self.queue_key(queue) else { return 0 };
        let count = self.queues[key].backlog.messages();
        while let Some(message) = self.queues[key].backlog.pop() {
            self.finish(key, Taken::of(&message, 0), Some(&message));
        }
        let tail = std::mem::take(&mut self.queues[key].backlog);
        self.journal.garbage += tail.bytes();
        self.queues[key].rebill();
        self.mark_unsaved(key);
        self.serve(key);
        count
    }

    /// Deletes a group or a session, if it is there. A session's client is closed.
    pub fn delete_durable(&mut self, queue: QueueId) {
        let Some(&key) = self.durable.get(&queue) else { return };
        if let (Kind::Session { .. }, Some(member)) =
            (&self.queues[key].kind, self.queues[key].members.first())
        {
            let why = "an operator deleted this client's session";
            self.close(member.client, Refusal::new(Code::DISMISSED, why));
        }
        if let Some(&key) = self.durable.get(&queue) {
            self.delete_queue(key);
        }
    }

    /// Replaces the policy of a group or a session, if it is there.
    pub fn set_policy(&mut self, queue: QueueId, policy: QueuePolicy) {
        let Some(&key) = self.durable.get(&queue) else { return };
        self.queues[key].set_policy(policy, &self.limits);
        self.redefine(key, &Record::Policy { queue, policy });
        self.serve(key);
    }

    /// Clears a topic's retained value, and returns whether it had one. Only in a cluster is
    /// anything delivered.
    pub fn clear_retained(&mut self, topic: &Topic) -> bool {
        let Some(old) = self.retained.get(topic).cloned() else { return false };
        let content = Content { qos: Qos::AtMostOnce, options: &[], payload: &[], ..old.content() };
        if self.is_node() {
            // The other nodes learn of it as of any publish.
            let content = Content { qos: Qos::AtLeastOnce, expires_at: None, ..content };
            let message = Message::new(self.next_seq(), topic.clone(), &content, &self.traffic);
            self.publish_own(message, Origin::Published);
            return true;
        }
        let cleared = Rc::new(Message::new(old.id, topic.clone(), &content, &self.traffic));
        self.retained.set(&cleared, &mut self.accounts);
        self.retained.mark_saved(topic);
        self.write_lazily(&Record::Retain { id: old.id, content });
        true
    }

    /// Has every change so far made as safe as the durability setting asks. Returns what to pass to
    /// [`is_safe`](Self::is_safe), or `None` if some is left for another call.
    pub fn secure(&mut self) -> Option<u64> {
        if self.limits.durability == Durability::Snapshot {
            return Some(0);
        }
        let seq = if self.is_congested() { None } else { self.flush() }?;
        if !self.hurry_to(seq) {
            let waiter = Waiter { seq, client: None, number: 0, answer: Answer::Done };
            self.journal.waiters.insert(waiter);
        }
        Some(seq)
    }

    pub fn is_safe(&mut self, seq: u64) -> bool {
        self.hurry_to(seq)
    }
}
