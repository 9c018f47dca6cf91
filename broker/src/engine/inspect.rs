//! What an operator can see and do.

use std::rc::Rc;

use super::model::Message;
use super::record::{Found, QueueId, Read, Taken};
use super::state::{Hold, Kind, Queue};
use super::{Engine, Stats};

/// The broker at a glance.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// Connected clients.
    pub clients: usize,
    /// Topics with a retained value.
    pub retained: usize,
    /// Messages that wait for their time.
    pub scheduled: usize,
    /// Their size, in bytes.
    pub scheduled_bytes: u64,
    /// Bytes that count against the memory budget.
    pub memory_bytes: usize,
    /// Every group, session and watch, oldest first.
    pub queues: Vec<QueueStatus>,
    /// Counts since the start.
    pub stats: Stats,
}

/// One queue at a glance.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueStatus {
    /// Names the queue, and never another.
    pub id: u64,
    /// What made it.
    pub kind: QueueKind,
    /// The group's or session's name; empty for a watch.
    pub name: String,
    /// The key of the account that made it, unless that was anonymous or is gone.
    pub account: Option<String>,
    /// What feeds it.
    pub filters: Vec<String>,
    /// Connected members.
    pub members: usize,
    /// Messages that were never handed out.
    pub backlog: u64,
    /// Messages that await an ack.
    pub in_flight: u64,
    /// Messages that wait for another attempt.
    pub retrying: u64,
    /// Messages that wait for an operator.
    pub dead_letters: u64,
    /// The size of all those, which counts against the quota.
    pub bytes: u64,
    /// Messages that it has dropped since the start.
    pub dropped: u64,
}

/// What made a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QueueKind {
    /// Shared by its members, and kept until deleted.
    Group,
    /// One client's, kept while it is away.
    Session,
    /// One connection's.
    Watch,
}

/// A message that a queue gave up on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetter {
    /// Its place in the queue, by which it is replayed or deleted.
    pub position: u64,
    /// The id that its publisher was told.
    pub id: u64,
    /// The attempts that failed. 0 if it was too large for every member.
    pub failures: u32,
    /// Where it was published.
    pub topic: String,
    /// What it says.
    pub payload: Vec<u8>,
}

impl Engine {
    pub fn status(&self) -> Status {
        let mut queues: Vec<_> = self.queues.iter().map(|(_, queue)| queue_status(queue)).collect();
        queues.sort_unstable_by_key(|queue| queue.id);
        Status {
            clients: self.clients.iter().filter(|(_, client)| client.open).count(),
            retained: self.retained.len(),
            scheduled: self.schedules.len(),
            scheduled_bytes: self.schedules.bytes(),
            memory_bytes: self.memory_used(),
            queues,
            stats: self.stats.clone(),
        }
    }

    /// The read that fetches a page of a group's or session's dead letters, from `position` on.
    pub fn dead_letter_read(&self, queue: QueueId, position: u64) -> Read {
        let page = self.dead_letters_from(queue, position).map(|(seq, hold)| (seq, hold.size));
        Read::Bodies { queue: Some(queue), seqs: self.pick_written(page, self.head_limit()) }
    }

    /// That page, given what the read found.
    pub fn dead_letters(&self, queue: QueueId, position: u64, found: &Found) -> Vec<DeadLetter> {
        let mut topic = None;
        let read: Vec<_> = found.records.messages().map(|m| self.revive(&m, &mut topic)).collect();
        let mut page = Vec::new();
        let mut bytes = 0;
        for (seq, hold) in self.dead_letters_from(queue, position) {
            let in_read = read.binary_search_by_key(&seq, |message| message.seq).ok();
            let body: Option<Rc<Message>> = (hold.body.clone())
                .or_else(|| in_read.map(|index| read[index].clone()))
                .or_else(|| self.journal.pending.message(seq));
            match body {
                Some(body) if bytes < self.head_limit() => {
                    bytes += body.cost();
                    let (topic, payload) = ((*body.topic).into(), body.payload().into());
                    page.push(DeadLetter {
                        position: seq,
                        id: body.id,
                        failures: hold.failures,
                        topic,
                        payload,
                    });
                }
                None if seq < found.next => {}
                _ => break,
            }
        }
        page
    }

    /// Gives dead letters fresh attempts: the one at `position`, or all. Returns how many.
    pub fn replay_dead_letters(&mut self, queue: QueueId, position: Option<u64>) -> usize {
        let Some(&key) = self.durable.get(&queue) else { return 0 };
        let seqs = self.select_dead_letters(queue, position);
        for &seq in &seqs {
            if let Some(hold) = self.queues[key].held.remove(seq) {
                self.hold(key, Taken { failures: 0, ..hold.taken(seq) }, Some(0), hold.body);
            }
        }
        self.queues[key].stalled = false;
        self.serve(key);
        seqs.len()
    }

    /// Deletes dead letters: the one at `position`, or all. Returns how many.
    pub fn delete_dead_letters(&mut self, queue: QueueId, position: Option<u64>) -> usize {
        let Some(&key) = self.durable.get(&queue) else { return 0 };
        let seqs = self.select_dead_letters(queue, position);
        seqs.iter().for_each(|&seq| self.drop_held(key, seq));
        self.serve(key);
        seqs.len()
    }

    fn select_dead_letters(&self, queue: QueueId, position: Option<u64>) -> Vec<u64> {
        let seqs = self.dead_letters_from(queue, position.unwrap_or(0)).map(|(seq, _)| seq);
        seqs.take_while(|&seq| position.is_none_or(|position| position == seq)).collect()
    }

    fn dead_letters_from(
        &self,
        queue: QueueId,
        position: u64,
    ) -> impl Iterator<Item = (u64, &Hold)> {
        let holds = self.durable.get(&queue).map(|&key| self.queues[key].held.range(position..));
        holds.into_iter().flatten().filter(|(_, hold)| hold.due.is_none())
    }
}

fn queue_status(queue: &Queue) -> QueueStatus {
    let (kind, name) = match &queue.kind {
        Kind::Group { name, .. } => (QueueKind::Group, &**name),
        Kind::Session { name, .. } => (QueueKind::Session, name.bare()),
        Kind::Watch => (QueueKind::Watch, ""),
    };
    let dead_letters = queue.held.dead_letters() as u64;
    QueueStatus {
        id: queue.id,
        kind,
        name: name.into(),
        account: queue.account().and_then(|account| account.key()).map(|key| (*key).into()),
        filters: queue.filters.keys().map(|filter| (**filter).into()).collect(),
        members: queue.members.len(),
        backlog: queue.backlog.messages(),
        in_flight: queue.out_messages,
        retrying: queue.held.len() as u64 - dead_letters,
        dead_letters,
        bytes: queue.bytes(),
        dropped: queue.dropped,
    }
}
