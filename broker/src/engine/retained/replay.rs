//! Sends a new subscription the retained values, at the pace at which its client takes them.
//!
//! All replays share one allowance of steps. Once it is used up they wait, and take turns when
//! [`Retained::renew_steps`] has been called.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::Retained;
use crate::engine::context::Context;
use crate::engine::journal::record::Origin;
use crate::engine::model::{Filter, Message, QueueKey};
use crate::engine::queues::{LOAD_MESSAGES, Queue, Queues, RetainedReplay};

/// The allowance, which is about a third of a millisecond's work on a PC. Looking at a value is one
/// step.
const STEPS: usize = 2048;
/// What queueing and sending a value costs.
const STEPS_TO_SEND: usize = 4;
/// A new filter gets this many steps in any case, so that a short replay never waits for long ones.
const FIRST_STEPS: usize = 32;

/// What the replays may still do, and which of them wait.
#[derive(Debug, Default)]
pub(super) struct Turns {
    steps_used: usize,
    /// A key may have outlived its queue, which costs at most a needless turn.
    waiting: BTreeSet<QueueKey>,
    /// The first waiting key from here on has the next turn.
    next: QueueKey,
}

impl Retained {
    /// Whether `filter` matches a value, or it would take too long to be sure.
    pub fn may_match(&self, filter: &Filter) -> bool {
        let mut search = self.search(filter, None).enumerate();
        search.any(|(steps, (_, is_match))| is_match || steps == FIRST_STEPS)
    }

    pub fn has_waiting_replays(&self) -> bool {
        !self.turns.waiting.is_empty()
    }

    /// Renews the allowance. Returns the queue whose turn it is, for the caller to serve.
    pub fn renew_steps(&mut self, queues: &Queues) -> Option<QueueKey> {
        let Turns { steps_used, waiting, next } = &mut self.turns;
        *steps_used = 0;
        loop {
            let key = *waiting.range(*next..).next().or(waiting.first())?;
            waiting.remove(&key);
            *next = key + 1;
            if queues.get(key).is_some() {
                return Some(key);
            }
        }
    }

    /// Queues the next values for a queue's new filters, once the last batch has left its backlog.
    /// Returns whether the replay now waits for acks to make room in the queue.
    pub fn replay(&mut self, key: QueueKey, queues: &mut Queues, cx: &mut Context) -> bool {
        let now = cx.now.steady;
        while let Some(replay) = queues[key].replay().filter(|it| is_ready(it, &queues[key])) {
            let mut replay = replay.clone();
            let qos = queues[key].filters()[&replay.filter].qos;
            let least = if replay.last_topic.is_none() { FIRST_STEPS } else { 0 };
            let allowed = STEPS.saturating_sub(self.turns.steps_used).max(least);
            let mut steps = allowed;
            let (batch, finished) = self.next_batch(&mut replay, &queues[key], &mut steps, cx);
            for value in &batch {
                let mut copy = value.with_seq(cx.journal.next_seq(), cx.budget.traffic());
                (copy.from_retained, copy.routed_at, replay.last_seq) = (true, now, copy.seq);
                queues.enqueue(
                    Rc::new(copy),
                    &[(key, qos)],
                    Origin::Retained { id: value.id },
                    None,
                    cx,
                );
            }
            let is_empty = batch.is_empty();
            self.turns.steps_used += allowed - steps;
            if finished {
                queues.finish_replay(key, &mut cx.journal);
                continue;
            }
            queues.advance_replay(key, replay);
            if steps == 0 {
                self.turns.waiting.insert(key);
                return false;
            }
            // If the whole batch was dropped, nothing else would prompt the next one.
            if is_empty || queues[key].backlog().span().is_some() {
                return is_empty;
            }
        }
        false
    }

    /// Moves `replay` on over the next values. Also returns whether it has reached the end.
    fn next_batch(
        &self,
        replay: &mut RetainedReplay,
        queue: &Queue,
        steps: &mut usize,
        cx: &Context,
    ) -> (Vec<&Rc<Message>>, bool) {
        // A batch must fit beside what is unacked with room to spare, or it would push itself out.
        let room = queue.limits().quota.saturating_sub(queue.in_flight_bytes());
        let max_bytes = (cx.budget.head_limit() as u64 / 4).min(room / 2);
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for (value, is_match) in self.search(&replay.filter, replay.last_topic.as_deref()) {
            let wanted = is_match && value.seq < replay.before && queue.takes(&value.topic);
            bytes += if wanted { u64::from(value.size()) } else { 0 };
            let full = match batch.len() {
                0 => bytes > room && queue.in_flight_bytes() > 0,
                len => len == LOAD_MESSAGES || bytes > max_bytes,
            };
            if full || *steps == 0 {
                return (batch, false);
            }
            *steps = steps.saturating_sub(if wanted { STEPS_TO_SEND } else { 1 });
            replay.last_topic = Some(value.topic.clone());
            batch.extend(wanted.then_some(value));
        }
        (batch, true)
    }
}

fn is_ready(replay: &RetainedReplay, queue: &Queue) -> bool {
    let last_batch_waits = queue.backlog().first_seq().is_some_and(|seq| seq <= replay.last_seq);
    !queue.members().is_empty() && !last_batch_waits && !replay.is_paused
}
