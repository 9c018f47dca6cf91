//! Stores the queues. Acks are coalesced into one progress record for each queue and second.
//!
//! Clients hold the deliveries that are in flight, so the caller passes those in.

use std::ops::Range;

use super::{Kind, Queue, Queues};
use crate::engine::context::Context;
use crate::engine::journal::record::{Progress, QueueId, Record, Records, Unacked};
use crate::engine::journal::{Journal, LAZY, LateWrite};
use crate::engine::model::{NEVER, QueueKey, QueuePolicy};

/// How many of a queue's retries are saved at a time.
const SAVED_RETRIES: usize = 8192;
/// Growing queues are saved once the journal has grown by this many bytes for each of them.
const GROWTH_PER_SAVE: usize = 16 * 1024;

impl Queues {
    /// Stores a change to a queue's definition.
    pub fn redefine(&mut self, key: QueueKey, record: &Record<'_>, journal: &mut Journal) {
        self.all[key].defined_at = journal.write(record);
    }

    /// When [`save_all`](Self::save_all) is due.
    pub fn save_at(&self) -> u64 {
        self.save_at
    }

    pub fn postpone_save(&mut self, until: u64) {
        self.save_at = self.save_at.max(until);
    }

    /// Saves the progress of the queues that have changed. Returns false if some is left.
    pub fn save_all(
        &mut self,
        in_flight: impl Fn(&Queue) -> Vec<Unacked>,
        cx: &mut Context,
    ) -> bool {
        self.save_at = NEVER;
        for id in std::mem::take(&mut self.unsaved) {
            if let Some(key) = self.stored(id)
                && !self.save(key, &in_flight, cx)
            {
                self.unsaved.push(id);
                self.save_at = cx.now.steady + 1;
            }
        }
        self.unsaved.is_empty()
    }

    /// Notes that the journal has grown, and now and then saves the queues that have. Their counts
    /// tell a restart how many messages a damaged stretch of the journal held.
    pub fn handle_batch(
        &mut self,
        bytes: usize,
        in_flight: impl Fn(&Queue) -> Vec<Unacked>,
        cx: &mut Context,
    ) {
        self.grown_by = if self.grown.is_empty() { 0 } else { self.grown_by + bytes };
        if self.grown_by <= self.grown.len() * GROWTH_PER_SAVE {
            return;
        }
        self.grown_by = 0;
        for id in std::mem::take(&mut self.grown) {
            if let Some(key) = self.stored(id) {
                self.all[key].grown = false;
                let was_unsaved = std::mem::replace(&mut self.all[key].unsaved, true);
                if !self.save(key, &in_flight, cx) && !was_unsaved {
                    self.unsaved.push(id);
                }
            }
        }
    }

    /// Saves a queue's progress, if that has changed. Returns false if some is left.
    ///
    /// The order makes every prefix safe: a retry is stored before the progress that passes it, and
    /// removed only after the progress that lists it as in flight.
    pub fn save(
        &mut self,
        key: QueueKey,
        in_flight: impl Fn(&Queue) -> Vec<Unacked>,
        cx: &mut Context,
    ) -> bool {
        let queue = &mut self.all[key];
        if !queue.unsaved {
            return true;
        }
        let inserted = queue.retries.take_inserted(SAVED_RETRIES);
        let retries =
            inserted.iter().filter_map(|&seq| Some(queue.retries.get(seq)?.record(queue.id, seq)));
        let mut records: Records = queue.definition().into_iter().chain(retries).collect();
        let complete = inserted.len() < SAVED_RETRIES;
        if complete {
            queue.save_progress(in_flight(queue), &mut records, cx);
            (queue.unsaved, queue.saved_through) = (false, cx.journal.last_seq());
            for seq in queue.retries.take_removed() {
                records.push(&Record::RetryRemoved { queue: queue.id, seq });
            }
        }
        cx.journal.keep_through(inserted.last().copied().unwrap_or(0));
        cx.journal.save_progress(records);
        complete
    }

    /// Appends a queue to a snapshot, all but its retries. `session_state` is that of MQTT.
    pub fn snapshot(
        &mut self,
        key: QueueKey,
        session_state: Records,
        in_flight: Vec<Unacked>,
        out: &mut Records,
        cx: &mut Context,
    ) {
        let queue = &self.all[key];
        let mut records: Records = queue.definition().into_iter().collect();
        for (filter, &subscription) in queue.filters.iter().filter(|_| queue.is_session()) {
            let replaying = queue.replays.iter().any(|replay| replay.filter == *filter);
            records.push(&Record::subscribed(queue.id, filter, subscription, replaying));
        }
        records.append(&session_state);
        if queue.policy() != QueuePolicy::default() {
            records.push(&Record::Policy { queue: queue.id, policy: queue.policy() });
        }
        if queue.times_resumed > 0 {
            records.push(&Record::Resumed { queue: queue.id, times: queue.times_resumed });
        }
        for user in &queue.users {
            records.push(&Record::Joined { queue: queue.id, owner: user.owner() });
        }
        out.append(&records);
        if queue.is_durable() {
            queue.save_progress(in_flight, out, cx);
        }
        // The journal gets a copy too, so that a backlog survives even a destroyed snapshot.
        cx.journal.without_counting(|journal| {
            journal.write_all(records);
            self.mark_unsaved(key, journal);
        });
    }

    /// Each queue whose backlog reaches into `seqs`, and where that backlog starts.
    pub fn backlogs_in(&self, seqs: &Range<u64>) -> impl Iterator<Item = (QueueId, u64)> {
        self.stored_from(0).filter_map(|queue| {
            let (first, last) = queue.backlog.span()?;
            (first < seqs.end && last >= seqs.start).then_some((queue.id, first))
        })
    }

    pub fn handle_late_write(&mut self, late: LateWrite<'_>, journal: &mut Journal) {
        let queues = late.targets.iter().flat_map(|target| self.by_id.range(target.queues()));
        for key in queues.map(|(_, &key)| key).collect::<smallvec::SmallVec<[_; 4]>>() {
            self.all[key].acks_late |= late.timed_out;
            // The record also names the queues that have finished it, so their progress must follow.
            if late.partly_acked {
                self.mark_unsaved(key, journal);
            }
        }
    }

    pub(super) fn define(&mut self, key: QueueKey, journal: &mut Journal) {
        if let Some(definition) = self.all[key].definition() {
            self.all[key].defined_at = journal.write(&definition);
            // Its progress repeats the definition, so one damaged record cannot lose the queue.
            self.mark_unsaved(key, journal);
        }
    }

    #[inline]
    pub(super) fn mark_unsaved(&mut self, key: QueueKey, journal: &mut Journal) {
        let queue = &mut self.all[key];
        if !queue.is_durable() {
            return;
        }
        journal.note_change();
        // Even with snapshots, the list of changed retries must not grow without end.
        if queue.retries.unsaved() > queue.retries.len() + SAVED_RETRIES {
            self.save_at = journal.now();
        }
        if !std::mem::replace(&mut queue.unsaved, true) {
            self.unsaved.push(queue.id);
            self.save_at = self.save_at.min(journal.due_in(LAZY));
        }
    }
}

impl Queue {
    /// The record that makes this queue, unless it is a watch.
    pub(super) fn definition(&self) -> Option<Record<'_>> {
        let queue = self.id;
        match &self.kind {
            Kind::Group { name, filter } if self.is_ephemeral() => {
                Some(Record::EphemeralGroup { queue, name, filter })
            }
            Kind::Group { name, filter } => Some(Record::Group { queue, name, filter }),
            &Kind::Session { ref name, expiry, .. } => {
                Some(Record::Session { queue, name, expiry })
            }
            Kind::Watch => None,
        }
    }

    fn save_progress(&self, in_flight: Vec<Unacked>, out: &mut Records, cx: &mut Context) {
        let last = self.backlog.span().map_or(0, |(_, last)| last);
        cx.journal.keep_through(in_flight.iter().map(|unacked| unacked.seq).fold(last, u64::max));
        out.push(&Record::Progress(Progress {
            queue: self.id,
            through: cx.journal.last_seq(),
            first: self.backlog.first_seq(),
            last,
            messages: self.backlog.messages(),
            bytes: self.backlog.bytes(),
            expiry_check: (self.expiry_check != NEVER).then_some(self.expiry_check),
            offline_since: self.kind.offline_since(),
            in_flight,
        }));
        let (shared, chunks) = (self.shared(), self.backlog.chunks(cx));
        if shared > 0 || chunks.len() > 1 || chunks.iter().any(|chunk| chunk.expires_at != NEVER) {
            out.push(&Record::Backlog { queue: self.id, shared, chunks });
        }
    }
}
