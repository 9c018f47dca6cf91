//! Sends a new subscription the retained values, at the pace at which its client takes them.

use std::ops::Bound;
use std::rc::Rc;

use motemq_wire::topic::matches;

use super::Retained;
use crate::engine::context::Context;
use crate::engine::journal::record::Origin;
use crate::engine::model::{Filter, Message, QueueKey};
use crate::engine::queues::{LOAD_MESSAGES, Queue, Queues, RetainedReplay};

/// How many values a queue may look at in one go. A filter like `+/x` has to look at them all, and
/// pauses for a millisecond after this many.
const VISITS: usize = 4096;

impl Retained {
    /// Whether `filter` matches a value, or it would take too long to be sure.
    pub fn may_match(&self, filter: &Filter) -> bool {
        let mut candidates = self.candidates(filter, None).enumerate();
        candidates.any(|(visits, value)| visits == LOAD_MESSAGES || matches(filter, &value.topic))
    }

    /// Queues the next values for a queue's new filters, once the last batch has left its backlog.
    /// Returns whether the replay now waits for acks to make room in the queue.
    pub fn replay(&self, key: QueueKey, queues: &mut Queues, cx: &mut Context) -> bool {
        let (now, mut visits) = (cx.now.steady, VISITS);
        while let Some(replay) = queues[key].replay().filter(|it| is_ready(it, &queues[key], now)) {
            let mut replay = replay.clone();
            let qos = queues[key].filters()[&replay.filter].qos;
            let (batch, finished) = self.next_batch(&mut replay, &queues[key], &mut visits, cx);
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
            if finished {
                queues.finish_replay(key, &mut cx.journal);
                continue;
            }
            replay.paused_until = if visits == 0 { now + 1 } else { 0 };
            queues.advance_replay(key, replay, cx);
            // If the whole batch was dropped, nothing else would prompt the next one.
            if visits == 0 || batch.is_empty() || queues[key].backlog().span().is_some() {
                return visits > 0 && batch.is_empty();
            }
        }
        false
    }

    /// Moves `replay` on over the next values. Also returns whether it has reached the end.
    fn next_batch(
        &self,
        replay: &mut RetainedReplay,
        queue: &Queue,
        visits: &mut usize,
        cx: &Context,
    ) -> (Vec<&Rc<Message>>, bool) {
        // A batch must fit beside what is unacked with room to spare, or it would push itself out.
        let room = queue.limits().quota.saturating_sub(queue.in_flight_bytes());
        let max_bytes = (cx.budget.head_limit() as u64 / 4).min(room / 2);
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for value in self.candidates(&replay.filter, replay.last_topic.clone().as_deref()) {
            let wanted = value.seq < replay.before
                && matches(&replay.filter, &value.topic)
                && queue.takes(&value.topic);
            bytes += if wanted { u64::from(value.size()) } else { 0 };
            let full = match batch.len() {
                0 => bytes > room && queue.in_flight_bytes() > 0,
                len => len == LOAD_MESSAGES || bytes > max_bytes,
            };
            if full || *visits == 0 {
                return (batch, false);
            }
            *visits -= 1;
            replay.last_topic = Some(value.topic.clone());
            batch.extend(wanted.then_some(value));
        }
        (batch, true)
    }

    /// The values after the topic `after` that start as `filter` does, in order.
    fn candidates<'a, 'f>(
        &'a self,
        filter: &'f Filter,
        after: Option<&str>,
    ) -> impl Iterator<Item = &'a Rc<Message>> + use<'a, 'f> {
        let prefix = filter.prefix();
        let most = if prefix.len() == filter.len() { 1 } else { usize::MAX };
        self.from(after.map_or(Bound::Included(prefix), Bound::Excluded))
            .take(most)
            .take_while(move |message| message.topic.starts_with(prefix))
    }
}

fn is_ready(replay: &RetainedReplay, queue: &Queue, now: u64) -> bool {
    let last_batch_waits = queue.backlog().first_seq().is_some_and(|seq| seq <= replay.last_seq);
    !queue.members().is_empty() && !last_batch_waits && replay.paused_until <= now
}
