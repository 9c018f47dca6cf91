//! What has yet to be written to disk, and the answers that wait for it.
//!
//! Everything to be stored joins one queue, in sequence order, each entry with the time by which it
//! must be written. So "safe up to this sequence number" is all that the disk has to report.

mod confirm;
mod pending;
pub mod record;
mod waiters;

use std::rc::Rc;

use crate::engine::model::{ClientId, Durability, Limits, Message, Meter, NEVER, Now, Refusal};
pub use confirm::ConfirmAfter;
use pending::{Entry, EntryKind, Pending};
use record::{Origin, Receipt, Record, Records, Targets, Unacked};
pub use waiters::{Answer, Waiter, Waiters};

/// How long acks and QoS 0 messages may stay unwritten.
pub const LAZY: u64 = 1_000;

#[derive(Debug)]
pub struct Journal {
    durability: Durability,
    ack_wait: u64,
    /// With more than this many bytes pending, everything is written at once.
    congestion_bytes: usize,
    /// The reading of the clocks that the next batch begins with.
    now: Now,
    /// Messages, queues and records all draw from this one sequence.
    last_seq: u64,
    pending: Pending,
    waiters: Waiters,
    /// Everything up to here is to be written without delay.
    urgent: u64,
    /// Everything up to here has been handed to the disk, so it can be read back.
    written: u64,
    /// Everything up to here is as safe as the durability setting asks.
    safe: u64,
    /// Why nothing new can be stored, if so.
    error: Option<Refusal>,
    disk_quota: u64,
    /// How much of the quota is unused.
    disk_room: u64,
    /// Bytes of written messages that have been finished, less those that compaction freed.
    garbage: u64,
    /// Counts the changes that a snapshot would save.
    changes: u64,
    /// The clients that asked for a snapshot, with their request numbers.
    saves: Vec<(ClientId, u64)>,
}

/// Records to append to the journal.
#[derive(Debug)]
pub struct Batch {
    pub records: Records,
    /// With this batch, everything up to this sequence number is written or needs no write.
    pub through: u64,
}

/// A message that has to be written although its consumers were expected to ack it first.
pub struct LateWrite<'a> {
    pub targets: &'a Targets,
    /// Whether its acks did not come within `ack_wait`.
    pub timed_out: bool,
    /// Whether some of its queues have finished it.
    pub partly_acked: bool,
}

impl Journal {
    pub fn new(limits: &Limits, meter: &Meter) -> Self {
        let share = if limits.durability == Durability::Snapshot { 4 } else { 16 };
        Self {
            durability: limits.durability,
            ack_wait: limits.ack_wait,
            congestion_bytes: limits.memory_budget / share,
            now: Now::default(),
            last_seq: 0,
            pending: Pending::new(meter),
            waiters: Waiters::default(),
            urgent: 0,
            written: 0,
            safe: 0,
            error: None,
            disk_quota: u64::MAX,
            disk_room: u64::MAX,
            garbage: 0,
            changes: 0,
            saves: Vec::new(),
        }
    }

    /// Continues after a restart, with everything up to `seq` on disk.
    pub fn start(&mut self, seq: u64, now: Now) {
        (self.last_seq, self.urgent, self.written, self.safe, self.now) = (seq, seq, seq, seq, now);
    }

    pub fn handle_time(&mut self, now: Now) {
        if now.stepped_since(std::mem::replace(&mut self.now, now)) {
            // Otherwise a restart would take the step of the wall clock for downtime.
            self.write(&Record::Clock(now));
        }
    }

    /// The steady clock, which due times are counted from.
    pub fn now(&self) -> u64 {
        self.now.steady
    }

    pub fn next_seq(&mut self) -> u64 {
        self.last_seq += 1;
        self.last_seq
    }

    pub fn last_seq(&self) -> u64 {
        self.last_seq
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    pub fn pending(&self) -> &Pending {
        &self.pending
    }

    /// Fails if nothing new can be stored.
    pub fn check(&self) -> Result<(), Refusal> {
        self.error.clone().map_or(Ok(()), Err)
    }

    pub fn has_error(&self) -> bool {
        self.error.is_some()
    }

    pub fn set_error(&mut self, error: Option<Refusal>) {
        self.error = error;
    }

    /// Whether so much is unwritten that it is written whatever its due time.
    #[inline]
    pub fn is_congested(&self) -> bool {
        self.pending.live_bytes() > self.congestion_bytes
    }

    /// Whether half as much again is unwritten.
    #[inline]
    pub fn is_far_behind(&self) -> bool {
        self.pending.live_bytes() > self.congestion_bytes + self.congestion_bytes / 2
    }

    pub fn set_disk_use(&mut self, used: u64, quota: u64) {
        (self.disk_quota, self.disk_room) = (quota, quota.saturating_sub(used));
    }

    pub fn disk_quota(&self) -> u64 {
        self.disk_quota
    }

    /// How much of the disk's quota is left, after what is written and what is pending.
    #[inline]
    pub fn disk_room(&self) -> u64 {
        self.disk_room.saturating_sub(self.pending.disk_bytes() as u64)
    }

    /// Whether that is under a sixteenth.
    #[inline]
    pub fn is_disk_short(&self) -> bool {
        self.disk_room() <= self.disk_quota / 16
    }

    /// Whether under an eighth of the quota is left, so that it is time to make room.
    pub fn is_disk_nearly_full(&self) -> bool {
        self.disk_room <= self.disk_quota / 8
    }

    /// Whether under a sixteenth would be left even with nothing pending.
    pub fn stays_disk_short(&self) -> bool {
        self.disk_room <= self.disk_quota / 16
    }

    /// Whether writes wait for the next snapshot, and not for a due time.
    #[inline]
    pub fn waits_for_snapshots(&self) -> bool {
        self.durability == Durability::Snapshot
    }

    /// The due time of a write that may wait for `delay`.
    #[inline]
    pub fn due_in(&self, delay: u64) -> u64 {
        if self.waits_for_snapshots() { NEVER } else { self.now.steady + delay }
    }

    /// Adds a record that nobody waits for yet, and returns its sequence number.
    pub fn write(&mut self, record: &Record<'_>) -> u64 {
        let mut records = Records::default();
        records.push(record);
        self.write_all(records)
    }

    pub fn write_all(&mut self, records: Records) -> u64 {
        let seq = self.next_seq();
        self.push(seq, self.lazy_due(), EntryKind::Encoded(records));
        seq
    }

    /// Adds records that belong to message `seq`, the latest.
    pub fn write_with(&mut self, seq: u64, records: Records) {
        self.pending.push(Entry { seq, due: self.lazy_due(), kind: EntryKind::Encoded(records) });
    }

    /// Adds a message. If its consumers are expected to ack it soon, the write waits for that.
    #[inline]
    pub fn write_message(
        &mut self,
        message: Rc<Message>,
        origin: Origin,
        targets: Targets,
        receipt: Option<Receipt>,
        expects_ack: bool,
    ) {
        let due = if expects_ack { self.due_in(self.ack_wait) } else { self.lazy_due() };
        self.push(message.seq, due, EntryKind::Message { message, origin, targets, receipt });
    }

    /// Adds the latest message as its topic's retained value.
    pub fn write_retained(&mut self, message: Rc<Message>) {
        self.push(message.seq, self.lazy_due(), EntryKind::Retain(message));
    }

    /// Has the messages up to `seq` written, since a record is about to count on them. A restart
    /// would otherwise miss those that are finished in the meantime.
    pub fn keep_through(&mut self, seq: u64) {
        self.pending.keep_through(seq);
    }

    /// Adds a queue's progress, whose changes were counted as they happened.
    pub fn save_progress(&mut self, records: Records) {
        self.push_coalesced(EntryKind::Encoded(records));
    }

    /// Adds a retained value whose changes were counted as they happened.
    pub fn save_retained(&mut self, message: Rc<Message>) {
        self.push_coalesced(EntryKind::Retain(message));
    }

    /// Makes everything that is pending due at once.
    pub fn write_now(&mut self) {
        self.urgent = self.last_seq;
    }

    /// Notes that a queue has finished a message. Returns whether all its queues now have.
    #[inline]
    pub fn finish(&mut self, unacked: Unacked, body: Option<&Rc<Message>>) -> bool {
        let written = unacked.seq <= self.written;
        if written {
            self.garbage += u64::from(unacked.size);
        }
        let Some(message) = body.filter(|message| message.release()) else { return false };
        if !written {
            self.pending.handle_finished(message);
        }
        true
    }

    /// Takes what should be written now, up to about `max_bytes`. The batch may hold no record.
    pub fn poll_batch(
        &mut self,
        max_bytes: usize,
        mut handle_late: impl FnMut(LateWrite<'_>, &mut Self),
    ) -> Option<Batch> {
        let due = self.pending.last_due(self.now.steady).unwrap_or(0);
        self.urgent = self.urgent.max(if self.is_congested() { self.last_seq } else { due });
        if self.urgent <= self.written {
            return None;
        }
        // The clock goes first. If a torn tail took it and left a later time, such as a schedule's,
        // a restart could set the steady clock back by a whole earlier downtime.
        let mut records = Records::from_iter([Record::Clock(self.now)]);
        let (mut last, clock_alone) = (0, records.bytes());
        while let Some(seq) = self.pending.first_seq()
            && seq <= self.urgent
            && (records.bytes() < max_bytes || seq == last)
            && let Some(entry) = self.pending.pop()
        {
            last = seq;
            if let Some(late) = self.late_write(&entry) {
                handle_late(late, self);
            }
            let (before, is_body) =
                (records.bytes(), matches!(entry.kind, EntryKind::Message { .. }));
            entry.write(self.pending.kept_through(), &mut records);
            // The next snapshot makes everything but bodies obsolete.
            self.garbage += if is_body { 0 } else { (records.bytes() - before) as u64 };
        }
        if records.bytes() == clock_alone {
            records = Records::default();
        }
        // Until the disk reports back, the batch counts neither as pending nor as stored.
        self.disk_room = self.disk_room.saturating_sub(records.bytes() as u64);
        self.written = self.pending.first_seq().map_or(self.last_seq, |seq| seq - 1);
        Some(Batch { records, through: self.written })
    }

    /// When [`poll_batch`](Self::poll_batch) may next have something.
    pub fn batch_deadline(&self) -> u64 {
        let at_once = self.urgent > self.written || self.is_congested();
        if at_once { self.now.steady } else { self.pending.due() }
    }

    /// Roughly how many bytes on disk hold finished messages.
    pub fn garbage(&self) -> u64 {
        self.garbage
    }

    pub fn set_garbage(&mut self, bytes: u64) {
        self.garbage = bytes;
    }

    pub fn add_garbage(&mut self, bytes: u64) {
        self.garbage += bytes;
    }

    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// Counts a change that will be written later, together with others.
    #[inline]
    pub fn note_change(&mut self) {
        self.changes += 1;
    }

    /// Runs `work`, whose writes repeat what is stored and so must not prompt a snapshot.
    pub fn without_counting(&mut self, work: impl FnOnce(&mut Self)) {
        let changes = self.changes;
        work(self);
        self.changes = changes;
    }

    /// Frees the pending messages that need no write any more, and the spare capacity.
    pub fn shrink(&mut self) {
        self.pending.drop_finished();
        self.pending.shrink();
        self.waiters.shrink();
    }

    /// The due time of what nobody waits for. It is rounded, so that such writes go together.
    #[inline]
    fn lazy_due(&self) -> u64 {
        self.due_in(LAZY / 2).checked_next_multiple_of(LAZY).unwrap_or(NEVER)
    }

    #[inline]
    fn push(&mut self, seq: u64, due: u64, kind: EntryKind) {
        self.changes += 1;
        self.pending.push(Entry { seq, due, kind });
    }

    /// The entry is due after `ack_wait`, when the messages before it are acked or due anyway.
    fn push_coalesced(&mut self, kind: EntryKind) {
        let (seq, due) = (self.next_seq(), self.due_in(self.ack_wait));
        self.pending.push(Entry { seq, due, kind });
    }

    #[inline]
    fn late_write<'a>(&self, entry: &'a Entry) -> Option<LateWrite<'a>> {
        let EntryKind::Message { message, targets, .. } = &entry.kind else { return None };
        let timed_out = message.holders.get() > 0
            && entry.due <= self.now.steady
            && entry.due - message.routed_at <= self.ack_wait;
        let partly_acked = message.is_partly_finished();
        let is_late = entry.needs_body(self.pending.kept_through()) && (timed_out || partly_acked);
        is_late.then_some(LateWrite { targets, timed_out, partly_acked })
    }
}
