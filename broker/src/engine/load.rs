//! Bringing bodies back into memory from the journal.

use std::rc::Rc;

use super::model::{Message, NEVER, Qos, Topic};
use super::record::{Found, Origin, QueueId, Read, Stored, Target};
use super::state::QueueKey;
use super::{DropCause, Engine};

/// How many retained values, retries or schedules are brought in at a time.
pub(super) const LOAD_MESSAGES: usize = 256;

impl Engine {
    /// Bodies to fetch. Pass the result to [`handle_found`](Self::handle_found) before polling for
    /// another read or a batch.
    pub fn poll_read(&mut self) -> Option<Read> {
        if !self.wants_read() {
            return None;
        }
        let max_bytes = self.room_to_load()?;
        if let Some(read) = self.schedule_read(max_bytes) {
            return Some(read);
        }
        while let Some(id) = self.journal.reads.pop_front() {
            let Some(&key) = self.durable.get(&id) else { continue };
            self.queues[key].wants_read = false;
            let queue = &self.queues[key];
            let due = queue.held.due(self.now.steady).filter(|_| !queue.members.is_empty());
            let unloaded = due.take(LOAD_MESSAGES).filter(|(_, hold)| hold.body.is_none());
            let seqs = self.pick_written(unloaded.map(|(seq, hold)| (seq, hold.size)), max_bytes);
            if !seqs.is_empty() {
                return Some(Read::Bodies { queue: Some(id), seqs });
            }
            let tail = self.queues[key].backlog.tail_span();
            if let Some((first, last)) = tail.filter(|&(first, _)| first <= self.journal.written) {
                let last = last.min(self.journal.written);
                return Some(Read::Backlog { queue: id, first, last, max_bytes });
            }
            self.serve(key);
        }
        None
    }

    /// When [`poll_read`](Self::poll_read) may next have something.
    pub fn read_deadline(&self) -> u64 {
        if !self.wants_read() {
            return NEVER;
        }
        if self.is_too_full_to_load() { self.reclaim_at } else { self.now.steady }
    }

    pub fn handle_found(&mut self, read: &Read, found: &Found) {
        self.note_activity();
        let (Read::Backlog { queue: id, .. } | Read::Bodies { queue: Some(id), .. }) = read else {
            return self.fire_found(read, found);
        };
        let Some(&key) = self.durable.get(id) else { return };
        match read {
            Read::Backlog { first, .. } => self.load_backlog(key, *first, found),
            Read::Bodies { seqs, .. } => self.load_held(key, seqs, found),
        }
        self.serve(key);
    }

    /// Refills a queue's head, if it has a use for more.
    pub(super) fn top_up(&mut self, key: QueueKey) {
        self.recall(key);
        let head_limit = self.head_limit();
        let queue = &mut self.queues[key];
        let Some((first, _)) = queue.backlog.tail_span() else { return };
        let written = first <= self.journal.written;
        // A queue with no members runs up some excess first, so that one read serves many drops.
        let tolerated = if written && queue.members.is_empty() { queue.quota / 16 } else { 0 };
        let wanted = if !queue.members.is_empty() && !queue.stalled {
            queue.backlog.head_cost() < head_limit / 2
        } else {
            queue.backlog.front().is_none()
                && (queue.excess() > tolerated || queue.expiry_check <= self.now.steady)
        };
        if !wanted {
            return;
        }
        if written {
            return self.want_read(key);
        }
        for (message, targets) in self.journal.pending.messages_from(first) {
            if queue.backlog.head_cost() >= head_limit || queue.backlog.tail_span().is_none() {
                return;
            }
            match qos_for(targets, queue.id) {
                Some(qos) => queue.backlog.load(message.clone(), qos),
                None => queue.backlog.skip_to(message.seq + 1),
            }
        }
        queue.backlog.skip_to(self.last_seq + 1);
    }

    /// Finds the body of the retry that is next, and returns whether it is in memory now.
    pub(super) fn load_retries(&mut self, key: QueueKey) -> bool {
        let held = &mut self.queues[key].held;
        let Some((seq, _)) = held.due(self.now.steady).next() else { return false };
        if seq <= self.journal.written {
            self.want_read(key);
            return false;
        }
        match self.journal.pending.message(seq) {
            Some(message) => held.load(message),
            None => self.drop_held(key, seq),
        }
        true
    }

    /// Those of `candidates` that are written, up to about `max_bytes`, in the journal's order.
    pub(super) fn pick_written(
        &self,
        candidates: impl Iterator<Item = (u64, u32)>,
        max_bytes: usize,
    ) -> Vec<u64> {
        let mut bytes = 0;
        let mut seqs = Vec::new();
        for (seq, size) in candidates.filter(|&(seq, _)| seq <= self.journal.written) {
            if bytes >= max_bytes {
                break;
            }
            bytes += size as usize + Message::MEMORY_OVERHEAD;
            seqs.push(seq);
        }
        seqs.sort_unstable();
        seqs
    }

    /// A stored message, back in memory. `topic` is the one before it, which is often the same.
    pub(super) fn revive(&self, stored: &Stored<'_>, topic: &mut Option<Topic>) -> Rc<Message> {
        topic.take_if(|topic| **topic != *stored.content.topic);
        let topic = topic.get_or_insert_with(|| Topic::stored(stored.content.topic)).clone();
        let mut message = Message::new(stored.seq, topic, &stored.content, &self.traffic);
        if let Origin::Fired { id } | Origin::Recalled { id } | Origin::Fed { id } = stored.origin {
            message.id = id;
        }
        message.recalled = matches!(stored.origin, Origin::Recalled { .. });
        Rc::new(message)
    }

    fn wants_read(&self) -> bool {
        self.journal.schedules_want_read || !self.journal.reads.is_empty()
    }

    fn want_read(&mut self, key: QueueKey) {
        let queue = &mut self.queues[key];
        if !std::mem::replace(&mut queue.wants_read, true) {
            self.journal.reads.push_back(queue.id);
        }
    }

    fn load_backlog(&mut self, key: QueueKey, first: u64, found: &Found) {
        // If the head was unloaded meanwhile, this is not what comes next.
        if self.queues[key].backlog.tail_span().is_none_or(|span| span.0 != first) {
            return;
        }
        let mut topic = None;
        for stored in found.records.messages() {
            let message = self.revive(&stored, &mut topic);
            let queue = &mut self.queues[key];
            if let Some(qos) = qos_for(&stored.targets, queue.id) {
                queue.backlog.load(message, qos);
            }
        }
        self.queues[key].backlog.skip_to(found.next);
    }

    fn load_held(&mut self, key: QueueKey, seqs: &[u64], found: &Found) {
        let mut topic = None;
        for stored in found.records.messages() {
            let message = self.revive(&stored, &mut topic);
            self.queues[key].held.load(message);
        }
        for &seq in seqs.iter().filter(|&&seq| seq < found.next) {
            if self.queues[key].held.get(seq).is_some_and(|hold| hold.body.is_none()) {
                self.drop_held(key, seq);
                self.count_drop(key, DropCause::Missing);
            }
        }
    }
}

fn qos_for(targets: &[Target], queue: QueueId) -> Option<Qos> {
    targets.iter().find(|target| target.queue == queue).map(|target| target.qos)
}
