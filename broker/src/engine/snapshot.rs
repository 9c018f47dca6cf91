//! The engine's state as records, a piece at a time, and what it needs of the old journal.

use std::ops::Range;

use super::Engine;
use super::model::{ClientId, Name, Output, QueuePolicy, Refusal, Topic};
use super::record::{Needs, QueueId, Record, Records};
use super::state::{Kind, QueueKey};
use super::withdraw::Withdrawn;

/// How far a snapshot has come. The state may change between pieces; see [`record`](super::record).
#[derive(Debug, Default)]
pub struct SnapshotCursor(Stage);

#[derive(Debug, Default)]
enum Stage {
    #[default]
    Start,
    Queues(QueueId),
    Held(QueueId, u64),
    Schedules(u64),
    Retained(Option<Topic>),
    Publishers(u64),
    Wills(Option<Name>),
    Withdrawals(Option<Withdrawn>),
    Done,
}

impl Engine {
    /// Asks for a snapshot, and answers `number` when one that began after this is complete.
    pub fn save(&mut self, id: ClientId, number: u64) {
        if let Err(refusal) = self.permit_save(id) {
            return self.refuse(id, number, refusal);
        }
        self.clients[id.slot()].answers_owed += 1;
        self.journal.saves.push((id, number));
    }

    /// How many requests for a snapshot are unanswered.
    pub fn saves_wanted(&self) -> usize {
        self.journal.saves.len()
    }

    /// Answers the oldest `count` of them.
    pub fn handle_saved(&mut self, count: usize, result: &Result<(), Refusal>) {
        for (id, number) in self.journal.saves.drain(..count).collect::<Vec<_>>() {
            if self.is_open(id) {
                self.clients[id.slot()].answers_owed -= 1;
                match result {
                    Ok(()) => self.answer(id, Output::Done { number }),
                    Err(refusal) => self.refuse(id, number, refusal.clone()),
                }
            }
        }
    }

    /// How many changes there have been to what is stored.
    pub fn changes(&self) -> u64 {
        self.journal.changes
    }

    pub fn last_seq(&self) -> u64 {
        self.last_seq
    }

    /// Roughly how many bytes of the journal hold finished messages.
    pub fn garbage(&self) -> u64 {
        self.journal.garbage
    }

    /// Roughly the most that unfinished messages take in the journal.
    pub fn live_bytes(&self) -> u64 {
        let queued: u64 = self.durable.values().map(|&key| self.queues[key].bytes()).sum();
        queued + self.schedules.bytes()
    }

    pub fn set_garbage(&mut self, bytes: u64) {
        self.journal.garbage = bytes;
    }

    /// The next piece, of about `max_bytes`, or `None` after the last.
    ///
    /// The snapshot is valid once a [`flush`](Self::flush) made after its last piece is synced.
    pub fn poll_snapshot(
        &mut self,
        cursor: &mut SnapshotCursor,
        max_bytes: usize,
    ) -> Option<Records> {
        let mut piece = Piece { records: Records::default(), max_bytes };
        while !piece.is_full() && !matches!(cursor.0, Stage::Done) {
            cursor.0 = self.continue_snapshot(std::mem::take(&mut cursor.0), &mut piece);
        }
        (!piece.records.is_empty()).then_some(piece.records)
    }

    /// Whether any body with a sequence number in `seqs` may still be needed.
    pub fn needs_any(&self, seqs: &Range<u64>) -> bool {
        self.backlogs_in(seqs).next().is_some() || self.singles_in(seqs).next().is_some()
    }

    pub fn needs(&self, seqs: &Range<u64>) -> Needs {
        let mut singles: Vec<_> = self.singles_in(seqs).collect();
        singles.sort_unstable();
        Needs { backlogs: self.backlogs_in(seqs).collect(), singles }
    }

    fn backlogs_in(&self, seqs: &Range<u64>) -> impl Iterator<Item = (QueueId, u64)> {
        self.durable.iter().filter_map(|(&id, &key)| {
            let (first, last) = self.queues[key].backlog.span()?;
            (first < seqs.end && last >= seqs.start).then_some((id, first))
        })
    }

    fn singles_in(&self, seqs: &Range<u64>) -> impl Iterator<Item = u64> {
        let held = self.durable.values().flat_map(|&key| self.queues[key].held.range(seqs.clone()));
        let flights = self.clients.iter().flat_map(|(_, client)| &client.flights);
        let flights = flights.filter(|flight| self.queues[flight.queue].is_durable());
        let fired = self.journal.fired.iter().map(|fired| fired.id);
        (self.schedules.range(seqs.clone()).map(|(id, ..)| id))
            .chain(held.map(|(seq, _)| seq))
            .chain(
                flights
                    .map(|flight| flight.taken.seq)
                    .chain(fired)
                    .filter(|seq| seqs.contains(seq)),
            )
    }

    fn continue_snapshot(&mut self, stage: Stage, piece: &mut Piece) -> Stage {
        match stage {
            Stage::Start => {
                piece.records.push(&Record::Clock(self.now));
                piece.records.push(&Record::Garbage { bytes: self.journal.garbage });
                self.links.records().for_each(|record| piece.records.push(&record));
                Stage::Queues(0)
            }
            Stage::Queues(first) => match self.durable.range(first..).next() {
                Some((&id, &key)) => {
                    self.snapshot_queue(key, &mut piece.records);
                    Stage::Held(id, 0)
                }
                None => Stage::Schedules(0),
            },
            Stage::Held(queue, first) => {
                let holds =
                    self.durable.get(&queue).map(|&key| self.queues[key].held.range(first..));
                let records = holds.into_iter().flatten().map(|(seq, hold)| {
                    (seq, Record::Held { queue, taken: hold.taken(seq), due: hold.due })
                });
                piece
                    .fill(records)
                    .map_or(Stage::Queues(queue + 1), |seq| Stage::Held(queue, seq + 1))
            }
            Stage::Schedules(first) => {
                let schedules = self.schedules.range(first..);
                let records = schedules.filter_map(|(id, due, size)| {
                    let owner = self.schedules.account(id)?.owner;
                    Some((id, Record::Scheduled { id, due, size, owner }))
                });
                piece.fill(records).map_or(Stage::Retained(None), |id| Stage::Schedules(id + 1))
            }
            Stage::Retained(after) => {
                let records = self.retained.iter(after.as_deref()).map(|value| {
                    (&value.topic, Record::Retain { id: value.id, content: value.content() })
                });
                piece
                    .fill(records)
                    .map_or(Stage::Publishers(0), |t| Stage::Retained(Some(t.clone())))
            }
            Stage::Publishers(first) => {
                let next =
                    piece.fill(self.publishers.records(first)).and_then(|e| e.checked_add(1));
                next.map_or(Stage::Wills(None), Stage::Publishers)
            }
            Stage::Wills(after) => {
                let last = piece.fill(self.wills.records(after.as_deref()));
                last.map_or(Stage::Withdrawals(None), |name| Stage::Wills(Some(name.clone())))
            }
            Stage::Withdrawals(after) => {
                let last = piece.fill(self.withdrawals.records(after.as_ref()));
                last.map_or(Stage::Done, |note| Stage::Withdrawals(Some(note.clone())))
            }
            Stage::Done => Stage::Done,
        }
    }

    /// The journal gets a copy too, so that a backlog outlives even a snapshot that is destroyed.
    fn snapshot_queue(&mut self, key: QueueKey, out: &mut Records) {
        let queue = &self.queues[key];
        let mut records: Records = queue.definition().into_iter().collect();
        if matches!(queue.kind, Kind::Session { .. }) {
            for (filter, &subscription) in &queue.filters {
                let recalling = queue.recalls.iter().any(|recall| recall.filter == *filter);
                records.push(&Record::subscribed(queue.id, filter, subscription, recalling));
            }
            let ledger = queue.ledger.iter().flat_map(|ledger| ledger.records(queue.id));
            ledger.for_each(|record| records.push(&record));
        }
        if queue.policy() != QueuePolicy::default() {
            records.push(&Record::Policy { queue: queue.id, policy: queue.policy() });
        }
        for user in &queue.users {
            records.push(&Record::Joined { queue: queue.id, owner: user.owner });
        }
        out.append(&records);
        if queue.is_durable() {
            out.push(&self.progress(key));
        }
        // The copy is no change, and must not prompt another snapshot.
        let changes = self.journal.changes;
        self.write_records(records, self.lazy_due());
        self.mark_unsaved(key);
        self.journal.changes = changes;
    }
}

struct Piece {
    records: Records,
    max_bytes: usize,
}

impl Piece {
    fn is_full(&self) -> bool {
        self.records.bytes() >= self.max_bytes
    }

    /// Adds records until it is full, and then returns the key of the last one added.
    fn fill<'a, K>(&mut self, mut records: impl Iterator<Item = (K, Record<'a>)>) -> Option<K> {
        records.find_map(|(key, record)| {
            self.records.push(&record);
            self.is_full().then_some(key)
        })
    }
}
