//! Moves the bodies of messages between memory and the journal.

use super::tail::UNKNOWN_EXPIRY;
use super::{Next, Queue, Queues};
use crate::engine::context::Context;
use crate::engine::journal::Journal;
use crate::engine::journal::record::{Read, ReadResult, Target};
use crate::engine::model::{Message, QueueKey};
use crate::engine::stats::DropCause;

/// How many retained values, retries or schedules are loaded at a time.
pub const LOAD_MESSAGES: usize = 256;

impl Queues {
    /// Refills the head of a backlog, if the queue has a use for more. What is unwritten is loaded
    /// at once, and the rest by a read.
    pub fn refill(&mut self, key: QueueKey, cx: &mut Context) {
        self.drop_chunks(key, cx);
        let (queue, head_limit) = (&mut self.all[key], cx.budget.head_limit());
        let Some((first, _)) = queue.backlog.tail_span() else { return };
        let written = first <= cx.journal.written();
        let wanted = match queue.backlog.front_chunk() {
            _ if queue.can_deliver() => queue.backlog.head_cost() < head_limit / 2,
            // An excess that is smaller than its chunk is tolerated, since dropping it takes a read.
            Some(chunk) if written => {
                queue.excess() > queue.capacity() / 16
                    || (queue.expiry_check <= cx.now.steady && chunk.expires_at == UNKNOWN_EXPIRY)
            }
            Some(_) => queue.excess() > 0 || queue.expiry_check <= cx.now.steady,
            None => false,
        };
        if !wanted {
            return;
        }
        if written {
            return self.want_read(key);
        }
        // A chunk that ends here may have begun with written messages that were lost.
        let (mut unwritten, mut missing) = (cx.journal.pending().messages_from(first), 0);
        while queue.backlog.head_cost() < head_limit && queue.backlog.tail_span().is_some() {
            missing += match unwritten.next() {
                Some((message, targets)) => match Target::find(targets, queue.id) {
                    Some(qos) => queue.backlog.load(message.clone(), qos),
                    None => queue.backlog.skip_to(message.seq + 1),
                },
                None => queue.backlog.skip_to(cx.journal.last_seq() + 1),
            };
        }
        drop(unwritten);
        self.count_unread(key, DropCause::Missing, missing, cx);
    }

    /// Loads the body of the next retry. Returns false if that has to wait for a read.
    pub fn load_retry(&mut self, key: QueueKey, cx: &mut Context) -> bool {
        let retries = &mut self.all[key].retries;
        let Some((seq, _)) = retries.due(cx.now.steady).next() else { return false };
        if seq <= cx.journal.written() {
            self.want_read(key);
            return false;
        }
        match cx.journal.pending().message(seq) {
            Some(message) => retries.load(message),
            None => self.drop_unloaded(key, seq, &mut cx.journal),
        }
        true
    }

    pub fn wants_read(&self) -> bool {
        !self.reads.is_empty()
    }

    /// Takes the next queue that asked for a read. It may not need one any more.
    pub fn poll_read(
        &mut self,
        max_bytes: usize,
        cx: &Context,
    ) -> Option<(QueueKey, Option<Read>)> {
        let key =
            std::iter::from_fn(|| self.reads.pop_front()).find_map(|id| self.by_id.get(&id))?;
        let (queue, written) = (&mut self.all[*key], cx.journal.written());
        queue.wants_read = false;
        let due = queue.retries.due(cx.now.steady).filter(|_| !queue.members.is_empty());
        let unloaded = due.take(LOAD_MESSAGES).filter(|(_, retry)| retry.body.is_none());
        let seqs = pick_written(unloaded.map(|(seq, retry)| (seq, retry.size)), max_bytes, written);
        if !seqs.is_empty() {
            return Some((*key, Some(Read::Bodies { queue: Some(queue.id), seqs })));
        }
        let tail = queue.backlog.tail_span().filter(|&(first, _)| first <= written);
        let read = |(first, last): (u64, u64)| Read::Backlog {
            queue: queue.id,
            first,
            last: last.min(written),
            max_bytes,
        };
        Some((*key, tail.map(read)))
    }

    pub fn handle_read(
        &mut self,
        key: QueueKey,
        read: &Read,
        result: &ReadResult,
        cx: &mut Context,
    ) {
        let queue = &mut self.all[key];
        match read {
            // If the head was unloaded during the read, the result is not what comes next.
            Read::Backlog { first, .. }
                if queue.backlog.tail_span().is_none_or(|it| it.0 < *first) => {}
            Read::Backlog { last, .. } => {
                let (first, mut missing) = (queue.backlog.first_seq(), 0);
                for (message, targets) in result.messages(cx.budget.traffic()) {
                    let qos = Target::find(&targets, queue.id)
                        .filter(|_| queue.kind.may_hold(&message.topic));
                    missing += qos.map_or(0, |qos| queue.backlog.load(message, qos));
                }
                missing += queue.backlog.skip_to(result.next.min(last + 1));
                // Compaction may remove the segments that it has passed. A restart must not miss them.
                if queue.backlog.first_seq() != first {
                    self.mark_unsaved(key, &mut cx.journal);
                }
                self.count_unread(key, DropCause::Missing, missing, cx);
            }
            Read::Bodies { seqs, .. } => {
                result.messages(cx.budget.traffic()).for_each(|(body, _)| queue.retries.load(body));
                for &seq in seqs.iter().filter(|&&seq| seq < result.next) {
                    if self.all[key].retries.get(seq).is_some_and(|retry| retry.body.is_none()) {
                        self.drop_unloaded(key, seq, &mut cx.journal);
                        self.count_drop(key, DropCause::Missing, cx);
                    }
                }
            }
        }
    }

    /// Frees every body that the journal has or will have.
    pub fn unload(&mut self, cx: &Context) {
        for (_, queue) in self.all.iter_mut().filter(|(_, queue)| queue.is_durable()) {
            queue.backlog.unload(cx);
            queue.retries.unload();
        }
    }

    /// Frees a queue's spare capacity, and its head if no member needs that.
    pub fn shrink(&mut self, key: QueueKey, cx: &Context) {
        let queue = &mut self.all[key];
        if queue.members.is_empty() && queue.is_durable() {
            queue.backlog.unload(cx);
        }
        queue.backlog.shrink();
    }

    fn want_read(&mut self, key: QueueKey) {
        let queue = &mut self.all[key];
        if !std::mem::replace(&mut queue.wants_read, true) {
            self.reads.push_back(queue.id);
        }
    }

    /// Drops a retry whose body is gone. No publisher can still be waiting for it.
    fn drop_unloaded(&mut self, key: QueueKey, seq: u64, journal: &mut Journal) {
        let _ = self.drop_retry(key, seq, journal);
    }
}

impl Queue {
    /// Whether it has messages in the journal, or retained values, that are not in its head yet.
    #[inline]
    pub fn has_more_to_load(&self) -> bool {
        self.backlog.tail_span().is_some() || !self.replays.is_empty()
    }

    /// Whether its next message is still to be loaded.
    pub fn is_loading(&self, now: u64) -> bool {
        match self.next(now, true) {
            Next::Message(..) => false,
            Next::Unloaded => true,
            Next::Nothing => self.has_more_to_load(),
        }
    }
}

/// Picks the sequence numbers up to `written`, for about `max_bytes`, in the journal's order.
pub fn pick_written(
    candidates: impl Iterator<Item = (u64, u32)>,
    max_bytes: usize,
    written: u64,
) -> Vec<u64> {
    let (mut seqs, mut bytes) = (Vec::new(), 0);
    for (seq, size) in candidates.filter(|&(seq, _)| seq <= written) {
        if bytes >= max_bytes {
            break;
        }
        bytes += size as usize + Message::MEMORY_OVERHEAD;
        seqs.push(seq);
    }
    seqs.sort_unstable();
    seqs
}
