//! What goes to disk and when, and the answers that wait for it.
//!
//! Everything to be stored joins one queue, in sequence order, each entry with the time by which it
//! must be written. So "safe up to this sequence number" is all that the disk has to report.

use std::collections::VecDeque;
use std::rc::Rc;

use super::Engine;
use super::model::{ClientId, Durability, Message, Meter, NEVER, Output, Refusal};
use super::publish::Safety;
use super::record::{Progress, QueueId, Record, Records, Taken};
use super::state::{Answer, Entry, Fact, Kind, Outcome, Pending, QueueKey, Waiter, Waiters};

/// How long acks and QoS 0 messages may stay unwritten.
const LAZY: u64 = 1_000;
/// How long QoS 0 updates of retained values are coalesced.
const RETAINED_DELAY: u64 = 30_000;
/// How many of a queue's retries are staged at a time.
const STAGE_HOLDS: usize = 8192;

#[derive(Debug)]
pub(super) struct Journal {
    pub pending: Pending,
    pub waiters: Waiters,
    /// Everything up to here is to be written without delay.
    urgent: u64,
    /// Everything up to here has been handed to the disk, so it can be read back.
    pub written: u64,
    /// Everything up to here is as safe as the durability setting asks.
    safe: u64,
    /// Why nothing new can be stored, if so.
    pub trouble: Option<Refusal>,

    /// Queues whose progress has changed, and when that is staged.
    unsaved: Vec<QueueId>,
    progress_due: u64,
    retained_due: u64,

    pub reads: VecDeque<QueueId>,
    pub schedules_want_read: bool,
    pub fired: VecDeque<Fired>,
    /// Bytes of written messages that have been finished, less those that were reclaimed.
    pub garbage: u64,
    /// Counts what a snapshot would save.
    pub changes: u64,
    /// Clients that asked for a snapshot, with their request numbers.
    pub saves: Vec<(ClientId, u64)>,
    /// Tickets whose release waits for their session's progress to be staged.
    pub releases: Vec<(ClientId, u16)>,
}

/// A schedule whose firing is not yet synced. Until it is, its body must stay, and is no garbage.
#[derive(Debug)]
pub struct Fired {
    /// Of the message that it became.
    pub seq: u64,
    pub id: u64,
    pub size: u32,
}

/// Records to append to the journal.
#[derive(Debug)]
pub struct Batch {
    pub records: Records,
    /// With this batch, everything up to this sequence number is written or needs no write.
    pub through: u64,
}

impl Journal {
    pub fn new(meter: &Meter) -> Self {
        Self {
            pending: Pending::new(meter),
            waiters: Waiters::default(),
            urgent: 0,
            written: 0,
            safe: 0,
            trouble: None,
            unsaved: Vec::new(),
            progress_due: NEVER,
            retained_due: NEVER,
            reads: VecDeque::new(),
            schedules_want_read: false,
            fired: VecDeque::new(),
            garbage: 0,
            changes: 0,
            saves: Vec::new(),
            releases: Vec::new(),
        }
    }

    pub fn start_after(&mut self, seq: u64) {
        (self.urgent, self.written, self.safe) = (seq, seq, seq);
    }

    pub fn stage_deadline(&self) -> u64 {
        self.progress_due.min(self.retained_due)
    }
}

impl Engine {
    /// What should be written now, up to about `max_bytes`. The batch may hold no record.
    pub fn poll_batch(&mut self, max_bytes: usize) -> Option<Batch> {
        self.stage_releases();
        let due = self.journal.pending.count_due(self.now.steady).unwrap_or(0);
        let urgent = if self.is_congested() { self.last_seq } else { due };
        self.journal.urgent = self.journal.urgent.max(urgent);
        if self.journal.urgent <= self.journal.written {
            return None;
        }
        // The clock goes first. If a torn tail took it and left a later time, such as a schedule's,
        // a restart could set the steady clock back by a whole earlier downtime.
        let mut records = Records::from_iter([Record::Clock(self.now)]);
        let (mut last, clock_alone) = (0, records.bytes());
        while let Some(seq) = self.journal.pending.first_seq()
            && seq <= self.journal.urgent
            && (records.bytes() < max_bytes || seq == last)
            && let Some(entry) = self.journal.pending.pop()
        {
            last = seq;
            self.note_writing(&entry);
            let (before, is_body) = (records.bytes(), matches!(entry.fact, Fact::Message { .. }));
            entry.write(&mut records);
            // The next snapshot makes everything but bodies obsolete.
            self.journal.garbage += if is_body { 0 } else { (records.bytes() - before) as u64 };
        }
        if records.bytes() == clock_alone {
            records = Records::default();
        }
        self.journal.written =
            self.journal.pending.first_seq().map_or(self.last_seq, |seq| seq - 1);
        Some(Batch { records, through: self.journal.written })
    }

    /// When [`poll_batch`](Self::poll_batch) may next have something.
    pub fn batch_deadline(&self) -> u64 {
        let hurried = !self.journal.releases.is_empty()
            || self.journal.urgent > self.journal.written
            || self.is_congested();
        if hurried { self.now.steady } else { self.journal.pending.due() }
    }

    /// Whether an answer waits for something that is written and not synced.
    pub fn awaits_sync(&self) -> bool {
        self.limits.durability == Durability::Sync
            && self.journal.waiters.first_seq().is_some_and(|seq| seq <= self.journal.written)
    }

    /// Takes word that the batches up to `through` are written, and perhaps `synced`.
    pub fn handle_written(&mut self, through: u64, synced: bool) {
        if synced {
            while let Some(fired) = self.journal.fired.pop_front_if(|fired| fired.seq <= through) {
                self.journal.garbage += u64::from(fired.size);
            }
        } else if self.limits.durability == Durability::Sync {
            return;
        }
        self.journal.safe = through;
        while let Some(waiter) = self.journal.waiters.pop_safe(through) {
            self.answer_waiter(waiter);
        }
    }

    /// Refuses new durable publishes for this reason, or with `None` takes them again.
    pub fn set_storage_trouble(&mut self, trouble: Option<Refusal>) {
        self.journal.trouble = trouble;
    }

    /// Refuses the publishes that wait for a disk that has failed. Their messages stay queued.
    pub fn abandon_publishes(&mut self, refusal: &Refusal) {
        for (id, number) in self.journal.waiters.abandon_publishes() {
            self.abandon_request(id, number, refusal);
        }
    }

    /// Refuses a request that was waiting.
    pub(super) fn abandon_request(&mut self, id: ClientId, number: u64, refusal: &Refusal) {
        if self.is_open(id) {
            self.clients[id.slot()].answers_owed -= 1;
            match self.clients[id.slot()].resumable {
                // A refusal would tell it that the ticket is free.
                true => self.close(id, refusal.clone()),
                false => self.refuse(id, number, refusal.clone()),
            }
        }
    }

    /// Puts every change so far before the journal, to be written at once. Returns the sequence
    /// number that covers it, or `None` if some is left for another call.
    pub fn flush(&mut self) -> Option<u64> {
        self.stage_retained();
        self.stage_progress();
        self.hurry();
        self.journal.unsaved.is_empty().then_some(self.last_seq)
    }

    /// Has everything that is pending written at once.
    pub(super) fn hurry(&mut self) {
        self.journal.urgent = self.last_seq;
    }

    pub(super) fn check_storage(&self) -> Result<(), Refusal> {
        self.journal.trouble.clone().map_or(Ok(()), Err)
    }

    /// Whether so much is unwritten that it is written whatever its due time.
    #[inline]
    pub fn is_congested(&self) -> bool {
        let share = if self.limits.durability == Durability::Snapshot { 4 } else { 16 };
        self.journal.pending.live_bytes() > self.limits.memory_budget / share
    }

    /// The due time of what nobody waits for. It is rounded, so that such writes go together.
    #[inline]
    pub(super) fn lazy_due(&self) -> u64 {
        self.due_in(LAZY / 2).checked_next_multiple_of(LAZY).unwrap_or(NEVER)
    }

    /// The due time of a message that may be acked first.
    #[inline]
    pub(super) fn patient_due(&self) -> u64 {
        self.due_in(self.limits.ack_wait)
    }

    #[inline]
    pub(super) fn push_entry(&mut self, entry: Entry) {
        self.journal.changes += 1;
        self.journal.pending.push(entry);
    }

    /// Returns the record's sequence number.
    pub(super) fn write_lazily(&mut self, record: &Record<'_>) -> u64 {
        let mut records = Records::default();
        records.push(record);
        self.write_records(records, self.lazy_due())
    }

    pub(super) fn write_records(&mut self, records: Records, due: u64) -> u64 {
        let seq = self.next_seq();
        self.push_entry(Entry { seq, due, fact: Fact::Encoded(records) });
        seq
    }

    /// Says `Done` once the journal is safe up to `seq`.
    pub(super) fn answer_when_safe(&mut self, id: ClientId, number: u64, seq: u64) {
        if self.hurry_to(seq) {
            return self.answer(id, Output::Done { number });
        }
        self.wait(id, number, seq, Answer::Done);
    }

    /// Confirms a publish that came before, once the journal is safe up to `seq`.
    pub(super) fn confirm_repeat(&mut self, id: ClientId, number: u64, seq: u64) {
        if self.hurry_to(seq) {
            return self.confirm(id, number, seq, true);
        }
        self.wait(id, number, seq, Answer::Confirm { matched: true, or_acked: false });
    }

    /// Returns whether the journal is safe up to `seq`, and if not has that written at once.
    pub(super) fn hurry_to(&mut self, seq: u64) -> bool {
        let safe = seq <= self.journal.safe || self.limits.durability == Durability::Snapshot;
        if !safe {
            self.journal.urgent = self.journal.urgent.max(seq);
        }
        safe
    }

    #[inline]
    pub(super) fn confirm_when_safe(
        &mut self,
        id: ClientId,
        number: u64,
        seq: u64,
        matched: bool,
        safety: Safety,
    ) {
        // With snapshots a confirm waits only to slow a publisher down to the disk's pace.
        let unhurried = self.limits.durability == Durability::Snapshot && !self.is_congested();
        if safety == Safety::Nothing || unhurried {
            return self.confirm(id, number, seq, matched);
        }
        if safety != (Safety::DiskOrAcks { patient: true }) || self.patient_due() == NEVER {
            self.journal.urgent = seq;
        }
        self.wait(id, number, seq, Answer::Confirm { matched, or_acked: safety != Safety::Disk });
    }

    #[inline]
    pub(super) fn wait(&mut self, id: ClientId, number: u64, seq: u64, answer: Answer) {
        self.clients[id.slot()].answers_owed += 1;
        self.journal.waiters.insert(Waiter { seq, client: Some(id), number, answer });
    }

    /// Notes that a queue is done with a message, whether it was acked or dropped.
    #[inline]
    pub(super) fn finish(&mut self, key: QueueKey, taken: Taken, body: Option<&Rc<Message>>) {
        let queue = &mut self.queues[key];
        if !queue.is_durable() {
            return self.settle_loan(key, taken.seq, Outcome::Finished);
        }
        queue.rebill();
        let written = taken.seq <= self.journal.written;
        // If the journal never heard of the message, it need not hear of this.
        if written || taken.seq <= queue.saved_through {
            self.mark_unsaved(key);
        }
        if written {
            self.journal.garbage += u64::from(taken.size);
        }
        if let Some(message) = body.filter(|message| message.release()) {
            if !written {
                self.journal.pending.handle_finished(message);
            }
            while let Some(waiter) = self.journal.waiters.pop_acked(taken.seq) {
                self.answer_waiter(waiter);
            }
        }
    }

    #[inline]
    pub(super) fn mark_unsaved(&mut self, key: QueueKey) {
        let queue = &mut self.queues[key];
        if !queue.is_durable() {
            return;
        }
        self.journal.changes += 1;
        // Even with snapshots, the list of changed retries must not grow without end.
        if queue.held.unsaved() > queue.held.len() + STAGE_HOLDS {
            self.journal.progress_due = self.now.steady;
        }
        if !std::mem::replace(&mut queue.unsaved, true) {
            self.journal.unsaved.push(queue.id);
            self.journal.progress_due = self.journal.progress_due.min(self.due_in(LAZY));
        }
    }

    pub(super) fn mark_retained_unsaved(&mut self) {
        self.journal.changes += 1;
        self.journal.retained_due = self.journal.retained_due.min(self.due_in(RETAINED_DELAY));
    }

    /// Puts coalesced changes before the journal, if their time has come.
    pub(super) fn stage_due(&mut self) {
        if self.journal.stage_deadline() > self.now.steady {
            return;
        }
        if self.is_congested() {
            // The disk is behind, or has failed. The changes keep coalescing where they are.
            let later = self.now.steady + LAZY;
            self.journal.progress_due = self.journal.progress_due.max(later);
            self.journal.retained_due = self.journal.retained_due.max(later);
            return;
        }
        if self.journal.retained_due <= self.now.steady {
            self.stage_retained();
        }
        if self.journal.progress_due <= self.now.steady {
            self.stage_progress();
        }
    }

    /// How far a queue has come, as of now.
    pub(super) fn progress(&self, key: QueueKey) -> Record<'static> {
        let queue = &self.queues[key];
        let flights = queue.members.iter().flat_map(|m| &self.clients[m.client.slot()].flights);
        let span = queue.backlog.span();
        Record::Progress(Progress {
            queue: queue.id,
            through: self.last_seq,
            first: span.map(|(first, _)| first),
            last: span.map_or(0, |(_, last)| last),
            messages: queue.backlog.messages(),
            bytes: queue.backlog.bytes(),
            expiry_check: (queue.expiry_check != NEVER).then_some(queue.expiry_check),
            vacant_since: match queue.kind {
                Kind::Session { vacant_since, .. } => vacant_since,
                _ => None,
            },
            out: flights.filter(|flight| flight.queue == key).map(|flight| flight.taken).collect(),
        })
    }

    pub(super) fn stage_retained(&mut self) {
        self.journal.retained_due = NEVER;
        for message in self.retained.take_unsaved() {
            let (seq, due) = (self.next_seq(), self.patient_due());
            self.journal.pending.push(Entry { seq, due, fact: Fact::Retain(message) });
        }
    }

    fn stage_progress(&mut self) {
        self.journal.progress_due = NEVER;
        for id in std::mem::take(&mut self.journal.unsaved) {
            if let Some(&key) = self.durable.get(&id)
                && self.queues[key].unsaved
                && !self.stage_queue(key)
            {
                self.journal.unsaved.push(id);
                self.journal.progress_due = self.now.steady + 1;
            }
        }
    }

    /// Returns whether all of the queue's changes are staged.
    ///
    /// The order makes every prefix safe: a message is held before the progress that passes it,
    /// and released only after the progress that lists it as out.
    pub(super) fn stage_queue(&mut self, key: QueueKey) -> bool {
        let queue = &mut self.queues[key];
        let inserted = queue.held.take_inserted(STAGE_HOLDS);
        let mut records: Records = queue.definition().into_iter().collect();
        for (seq, hold) in inserted.iter().filter_map(|&seq| Some((seq, queue.held.get(seq)?))) {
            records.push(&Record::Held { queue: queue.id, taken: hold.taken(seq), due: hold.due });
        }
        let complete = inserted.len() < STAGE_HOLDS;
        if complete {
            records.push(&self.progress(key));
            let queue = &mut self.queues[key];
            (queue.unsaved, queue.saved_through) = (false, self.last_seq);
            for seq in queue.held.take_removed() {
                records.push(&Record::Released { queue: queue.id, seq });
            }
        }
        // By then the messages before it have been acked, or are due anyway.
        let (seq, due) = (self.next_seq(), self.patient_due());
        self.journal.pending.push(Entry { seq, due, fact: Fact::Encoded(records) });
        complete
    }

    /// Learns what it can from a message that has to be written after all.
    #[inline]
    fn note_writing(&mut self, entry: &Entry) {
        let Fact::Message { message, targets, .. } = &entry.fact else { return };
        let holders = message.holders.get() as usize;
        let waited =
            entry.due <= self.now.steady && entry.due - message.routed_at <= self.limits.ack_wait;
        if holders == 0 || (holders >= targets.len() && !waited) {
            return;
        }
        for target in targets {
            let Some(&key) = self.durable.get(&target.queue) else { continue };
            self.queues[key].slow |= waited;
            // The record names queues that have finished it too, so their progress must follow.
            if holders < targets.len() {
                self.mark_unsaved(key);
            }
        }
    }

    #[inline]
    pub(super) fn answer_waiter(&mut self, waiter: Waiter) {
        if self.is_node() && self.park(waiter) {
            return;
        }
        if let Some(id) = waiter.client.filter(|&id| self.is_open(id)) {
            self.clients[id.slot()].answers_owed -= 1;
            if waiter.answer == Answer::Clear {
                self.clients[id.slot()].clear(waiter.number);
                return self.wake(id);
            }
            self.send(id, waiter.output());
        }
    }

    #[inline]
    fn due_in(&self, delay: u64) -> u64 {
        match self.limits.durability {
            Durability::Snapshot => NEVER,
            Durability::Sync | Durability::Interval => self.now.steady + delay,
        }
    }
}
