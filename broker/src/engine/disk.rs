//! What the storage scheduler asks of the engine: writes, reads, snapshots and what to keep.

use std::ops::Range;

use super::journal::{Batch, LateWrite, Waiter};
use super::record::{LiveSet, QueueId, Read, ReadResult, Record, Records};
use super::withdrawals::TombstoneKey;
use super::{ClientId, Engine, NEVER, Name, Output, Refusal, Topic};

/// How far a snapshot has come. The state may change between pieces; see [`record`](super::record).
#[derive(Debug, Default)]
pub enum SnapshotCursor {
    #[default]
    Start,
    Queues(QueueId),
    Retries(QueueId, u64),
    Schedules(u64),
    Retained(Option<Topic>),
    Publishers(u64),
    Wills(Option<Name>),
    Withdrawals(Option<TombstoneKey>),
    Clock,
    Done,
}

impl Engine {
    /// Takes what should be written now, up to about `max_bytes`. The batch may hold no record.
    pub fn poll_batch(&mut self, max_bytes: usize) -> Option<Batch> {
        #[cfg(feature = "mqtt")]
        self.mqtt.save_for_pubrels(&mut self.queues, &mut self.clients, &mut self.cx);
        let handle_late = |late: LateWrite<'_>, it: &mut _| self.queues.handle_late_write(late, it);
        let batch = self.cx.journal.poll_batch(max_bytes, handle_late);
        if !self.cx.is_disk_behind() {
            self.clients.resume_reading(self.cx.now.steady);
        }
        let batch = batch?;
        let in_flight = |queue: &_| self.clients.unacked(queue);
        self.queues.handle_batch(batch.records.bytes(), in_flight, &mut self.cx);
        Some(batch)
    }

    /// When [`poll_batch`](Self::poll_batch) may next have something.
    pub fn batch_deadline(&self) -> u64 {
        #[cfg(feature = "mqtt")]
        if self.mqtt.has_pubrels() {
            return self.cx.now.steady;
        }
        self.cx.journal.batch_deadline()
    }

    /// Notes that the batches up to `through` are written, and perhaps `synced`.
    pub fn handle_written(&mut self, through: u64, synced: bool) {
        if synced {
            self.schedules.handle_synced(through, &mut self.cx.journal);
        }
        if self.cx.journal.handle_written(through, synced) {
            while let Some(waiter) = self.cx.journal.poll_safe() {
                self.answer_waiter(waiter);
            }
        }
    }

    /// Makes every change so far due at once. Returns the sequence number that covers them, or
    /// `None` if some are left for another call.
    pub fn flush(&mut self) -> Option<u64> {
        self.retained.save(&mut self.cx.journal);
        let complete = self.queues.save_all(|queue| self.clients.unacked(queue), &mut self.cx);
        self.cx.journal.write_now();
        complete.then(|| self.last_seq())
    }

    /// The journal's counts and its state, for the storage scheduler to plan by.
    pub fn journal(&self) -> &super::journal::Journal {
        &self.cx.journal
    }

    pub fn last_seq(&self) -> u64 {
        self.cx.journal.last_seq()
    }

    pub fn set_garbage(&mut self, bytes: u64) {
        self.cx.journal.set_garbage(bytes);
    }

    /// Refuses new durable publishes for this reason, or with `None` takes them again.
    pub fn set_storage_error(&mut self, error: Option<Refusal>) {
        self.cx.journal.set_error(error);
        self.clients.resume_reading(self.cx.now.steady);
    }

    /// Notes how full the data folder is, and how large its `snapshot`. Near its quota, the largest
    /// queues take no more.
    pub fn set_disk_use(&mut self, used: u64, snapshot: u64, quota: u64) {
        // The next snapshot is written beside the last one, after as much again in the journal.
        let next_snapshot = snapshot.max(self.retained.bytes() + self.queues.snapshot_bytes());
        self.cx.journal.set_disk_use(used + 2 * next_snapshot, quota);
    }

    /// Has the largest drop-oldest queues drop an eighth of their messages, if they hold
    /// `worthwhile` bytes between them. Returns whether they do.
    pub fn trim_for_disk(&mut self, worthwhile: u64) -> bool {
        let trimmed = self.queues.trim_for_disk(worthwhile);
        trimmed.iter().for_each(|&key| self.serve(key));
        !trimmed.is_empty()
    }

    /// Refuses the publishes that wait for a disk that has failed. Their messages stay queued.
    pub fn abandon_publishes(&mut self, refusal: &Refusal) {
        for (id, number) in self.cx.journal.abandon_publishes() {
            self.abandon_request(id, number, refusal);
        }
    }

    /// Refuses a request that was waiting.
    pub(super) fn abandon_request(&mut self, id: ClientId, number: u64, refusal: &Refusal) {
        if self.clients.end_wait(id) {
            match self.clients[id].is_mqtt() {
                // A refusal would tell an MQTT client that its packet id is free.
                true => self.close(id, refusal.clone()),
                false => self.refuse(id, number, refusal.clone()),
            }
        }
    }

    pub(super) fn answer_when_safe(&mut self, id: ClientId, number: u64, seq: u64) {
        self.clients.answer_when_safe(id, number, seq, &mut self.cx.journal);
    }

    /// Answers a request that this broker's disk no longer holds up.
    #[inline]
    pub(super) fn answer_waiter(&mut self, waiter: Waiter) {
        #[cfg(feature = "cluster")]
        if self.node.is_some() {
            return self.answer_when_replicated(waiter);
        }
        self.clients.answer_waiter(waiter, self.cx.now.steady);
    }

    /// Takes a request for bodies. Pass its result to [`handle_read`](Self::handle_read). That may
    /// be much later, if the disk fails, and a queue may ask again meanwhile.
    pub fn poll_read(&mut self) -> Option<Read> {
        if !self.wants_read() || !self.make_room_to_read() {
            return None;
        }
        let max_bytes = self.cx.budget.read_limit();
        self.schedules.poll_read(max_bytes, &self.cx).or_else(|| {
            loop {
                match self.queues.poll_read(max_bytes, &self.cx)? {
                    (key, None) => self.serve(key),
                    (_, read) => return read,
                }
            }
        })
    }

    /// When [`poll_read`](Self::poll_read) may next have something.
    pub fn read_deadline(&self) -> u64 {
        if self.wants_read() { self.room_to_read_at() } else { NEVER }
    }

    /// Reclaims memory if a read needs that, and returns whether the read may begin.
    pub fn make_room_to_read(&mut self) -> bool {
        let has_room = !self.cx.budget.is_too_full_to_read() || self.reclaim(0);
        self.cx.budget.note_activity(self.cx.now.steady);
        has_room
    }

    /// When [`make_room_to_read`](Self::make_room_to_read) may next succeed.
    pub fn room_to_read_at(&self) -> u64 {
        let budget = &self.cx.budget;
        if budget.is_too_full_to_read() { budget.reclaim_at() } else { self.cx.now.steady }
    }

    pub fn handle_read(&mut self, read: &Read, result: &ReadResult) {
        self.cx.budget.note_activity(self.cx.now.steady);
        match read {
            Read::Bodies { queue: None, seqs } => {
                let bodies = self.schedules.handle_read(seqs, result, &mut self.cx);
                self.fire_schedules(&bodies);
            }
            Read::Backlog { queue, .. } | Read::Bodies { queue: Some(queue), .. } => {
                let Some(key) = self.queues.stored(*queue) else { return };
                self.queues.handle_read(key, read, result, &mut self.cx);
                self.serve(key);
            }
        }
    }

    fn wants_read(&self) -> bool {
        self.schedules.wants_read() || self.queues.wants_read()
    }

    /// Asks for a snapshot, and answers `number` when one that began after this is complete.
    pub fn save(&mut self, id: ClientId, number: u64) {
        if let Err(refusal) = self.clients[id].permissions().check_save() {
            return self.refuse(id, number, refusal);
        }
        self.clients.begin_wait(id);
        self.cx.journal.wait_for_snapshot(id, number);
    }

    /// Answers the oldest `count` requests for a snapshot.
    pub fn handle_saved(&mut self, count: usize, result: &Result<(), Refusal>) {
        for (id, number) in self.cx.journal.take_snapshot_requests(count) {
            match result {
                _ if !self.clients.end_wait(id) => {}
                Ok(()) => self.answer(id, Output::Done { number }),
                Err(refusal) => self.refuse(id, number, refusal.clone()),
            }
        }
    }

    /// Takes the next piece of a snapshot, of about `max_bytes`, or `None` after the last.
    ///
    /// The snapshot is valid once a [`flush`](Self::flush) made after its last piece is synced.
    pub fn poll_snapshot(
        &mut self,
        cursor: &mut SnapshotCursor,
        max_bytes: usize,
    ) -> Option<Records> {
        let mut piece = Records::default();
        self.cx.journal.keep_through(self.last_seq());
        while piece.bytes() < max_bytes && !matches!(cursor, SnapshotCursor::Done) {
            *cursor = self.continue_snapshot(std::mem::take(cursor), &mut piece, max_bytes);
        }
        (!piece.is_empty()).then_some(piece)
    }

    fn continue_snapshot(
        &mut self,
        cursor: SnapshotCursor,
        out: &mut Records,
        max: usize,
    ) -> SnapshotCursor {
        use SnapshotCursor::*;
        match cursor {
            Start => {
                let counts = [
                    Record::Clock(self.cx.now),
                    Record::Garbage { bytes: self.cx.journal.garbage() },
                ];
                counts.into_iter().chain(self.federation.records()).for_each(|it| out.push(&it));
                Queues(0)
            }
            Queues(first) => {
                let Some(queue) = self.queues.stored_from(first).next() else {
                    return Schedules(0);
                };
                let (id, key, in_flight) = (queue.id(), queue.key(), self.clients.unacked(queue));
                self.queues.snapshot(key, self.mqtt.records(id), in_flight, out, &mut self.cx);
                Retries(id, 0)
            }
            Retries(id, first) => {
                let queue = self.queues.stored(id).map(|key| &self.queues[key]);
                let retries = queue.into_iter().flat_map(|queue| queue.retries().range(first..));
                let last = out.fill(retries.map(|(seq, retry)| (seq, retry.record(id, seq))), max);
                last.map_or(Queues(id + 1), |seq| Retries(id, seq + 1))
            }
            Schedules(first) => out
                .fill(self.schedules.records(first), max)
                .map_or(Retained(None), |id| Schedules(id + 1)),
            Retained(after) => {
                let values = self.retained.iter(after.as_deref());
                let records = values
                    .map(|it| (&it.topic, Record::Retain { id: it.id, content: it.content() }));
                out.fill(records, max).map_or(Publishers(0), |topic| Retained(Some(topic.clone())))
            }
            Publishers(first) => {
                let last = out.fill(self.publishers.records(first), max);
                last.and_then(|epoch| epoch.checked_add(1)).map_or(Wills(None), Publishers)
            }
            Wills(after) => {
                let last = out.fill(self.wills.records(after.as_deref()), max);
                last.map_or(Withdrawals(None), |name| Wills(Some(name.clone())))
            }
            Withdrawals(after) => {
                let last = out.fill(self.withdrawals.records(after.as_ref()), max);
                last.map_or(Clock, |key| Withdrawals(Some(key.clone())))
            }
            // Every stored deadline counts from the clock, so one damaged record must not lose it.
            Clock => {
                out.push(&Record::Clock(self.cx.now));
                Done
            }
            Done => Done,
        }
    }

    /// Roughly the least and the most that unfinished messages take in the journal. The queues may
    /// share all their bodies, or none.
    pub fn live_bytes(&self) -> (u64, u64) {
        let sizes = || self.queues.stored_from(0).map(|queue| queue.bytes());
        let scheduled = self.schedules.index().bytes();
        (scheduled + sizes().max().unwrap_or(0), scheduled + sizes().sum::<u64>())
    }

    /// Whether any body with a sequence number in `seqs` may still be needed.
    pub fn is_any_live(&self, seqs: &Range<u64>) -> bool {
        self.queues.backlogs_in(seqs).next().is_some()
            || self.live_outside_backlogs(seqs).next().is_some()
    }

    pub fn live_set(&self, seqs: &Range<u64>) -> LiveSet {
        let mut others: Vec<_> = self.live_outside_backlogs(seqs).collect();
        others.sort_unstable();
        LiveSet { backlogs: self.queues.backlogs_in(seqs).collect(), others }
    }

    fn live_outside_backlogs(&self, seqs: &Range<u64>) -> impl Iterator<Item = u64> {
        let retries =
            self.queues.stored_from(0).flat_map(|queue| queue.retries().range(seqs.clone()));
        let in_flight = self.clients.iter().flat_map(|client| client.in_flight());
        let in_flight =
            in_flight.filter(|it| self.queues[it.queue].is_durable()).map(|it| it.unacked.seq);
        (self.schedules.index().range(seqs.clone()).map(|(id, ..)| id))
            .chain(retries.map(|(seq, _)| seq))
            .chain(in_flight.chain(self.schedules.fired()).filter(|seq| seqs.contains(seq)))
    }
}
