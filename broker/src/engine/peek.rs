//! Looking at messages, and leaving them where they are.

use std::rc::Rc;

use super::Engine;
use super::model::{Due, Message};
use super::record::{Found, QueueId, Read, Target};
use super::state::{Flight, Queue, QueueKey};

/// How many retries or dead letters one look passes over, in search of the other kind.
const MAX_PASSED: usize = 16 * 1024;

/// A request for a page of messages, in the order of their positions.
#[derive(Clone, Copy, Debug)]
pub struct Peek {
    pub place: Place,
    pub from: u64,
    pub limit: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Queue(QueueId, Standing),
    Schedules,
}

/// What has become of a queue's message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Waiting,
    InFlight,
    Retrying,
    Dead,
}

/// The answer to a [`Peek`]. Even an empty one may have a `next`.
#[derive(Debug, Default)]
pub struct Glimpse {
    pub messages: Vec<Peeked>,
    /// The position to go on from, if there may be more.
    pub next: Option<u64>,
}

#[derive(Debug)]
pub struct Peeked {
    pub message: Rc<Message>,
    pub failures: u32,
    /// Of a retry or a schedule, by the wall clock.
    pub due_at: Option<u64>,
}

/// A message that is known by itself, and not as part of a backlog.
struct Single<'a> {
    seq: u64,
    size: u32,
    failures: u32,
    due_at: Option<u64>,
    body: Option<&'a Rc<Message>>,
}

impl Engine {
    /// What has to be read before [`peek`](Self::peek) can give a page, if anything.
    pub fn peek_read(&self, peek: &Peek) -> Option<Read> {
        let max_bytes = self.head_limit() / 2;
        let Place::Queue(id, Standing::Waiting) = peek.place else {
            let unloaded = self.singles(peek).0.into_iter().filter(|single| single.body.is_none());
            let seqs = self.pick_written(unloaded.map(|one| (one.seq, one.size)), max_bytes);
            return (!seqs.is_empty()).then_some(Read::Bodies { queue: None, seqs });
        };
        let backlog = &self.queues[self.queue_key(id)?].backlog;
        let wanted = peek.limit - backlog.head_from(peek.from).take(peek.limit).count();
        let (first, last) = backlog.tail_span().filter(|_| wanted > 0)?;
        let (first, last) = (first.max(peek.from), last.min(self.journal.written));
        let usual = (backlog.bytes() / backlog.messages().max(1)) as usize;
        let enough = (wanted - 1).saturating_mul(usual + Message::MEMORY_OVERHEAD + 32) + 1;
        let max_bytes = max_bytes.min(enough);
        (first <= last).then_some(Read::Backlog { queue: id, first, last, max_bytes })
    }

    /// The page, given that read and what it found.
    pub fn peek(&self, peek: &Peek, found: Option<(&Read, &Found)>) -> Glimpse {
        let mut page = Page { glimpse: Glimpse::default(), room: self.head_limit(), peek };
        page.glimpse.next = match peek.place {
            Place::Queue(id, Standing::Waiting) => (self.queue_key(id))
                .and_then(|key| self.peek_backlog(&self.queues[key], found, &mut page).err()),
            _ => self.peek_singles(found, &mut page).err(),
        };
        page.glimpse
    }

    /// The request for a queue's oldest message that is not a dead letter.
    pub fn oldest(&self, key: QueueKey) -> Option<Peek> {
        let queue = &self.queues[key];
        if let Some(loan) = &queue.loan {
            let place = Place::Queue(queue.id, Standing::Waiting);
            return (loan.depth.waiting > 0).then_some(Peek { place, from: loan.next, limit: 1 });
        }
        let mut held = queue.held.range(..).take(MAX_PASSED);
        let retry = held.find(|(_, hold)| hold.due.is_some());
        // Behind that many dead letters, the next to be tried stands in for it.
        let retry = retry.or_else(|| queue.held.due(u64::MAX).next()).map(|(seq, _)| seq);
        let firsts = [
            (queue.backlog.span().map(|(first, _)| first), Standing::Waiting),
            (self.flights(key).map(|flight| flight.taken.seq).min(), Standing::InFlight),
            (retry, Standing::Retrying),
        ];
        let firsts = firsts.into_iter().filter_map(|(seq, standing)| Some((seq?, standing)));
        let (from, standing) = firsts.min_by_key(|&(seq, _)| seq)?;
        Some(Peek { place: Place::Queue(queue.id, standing), from, limit: 1 })
    }

    /// Fills the page from the head, the journal and what is unwritten. `Err` is where it stopped.
    fn peek_backlog(
        &self,
        queue: &Queue,
        found: Option<(&Read, &Found)>,
        page: &mut Page<'_>,
    ) -> Result<(), u64> {
        let from = page.peek.from;
        queue.backlog.head_from(from).try_for_each(|message| page.add(message.clone(), 0, None))?;
        let Some((first, last)) = queue.backlog.tail_span() else { return Ok(()) };
        let mut next = first.max(from);
        // If the head was unloaded meanwhile, what was read is not what comes next.
        if let Some((&Read::Backlog { first, .. }, found)) = found
            && first <= next
        {
            let mut topic = None;
            for stored in found.records.messages().filter(|stored| stored.seq >= next) {
                page.add(self.revive(&stored, &mut topic), 0, None)?;
            }
            next = next.max(found.next);
        }
        if next <= last.min(self.journal.written) {
            return Err(next);
        }
        let is_ours = |targets: &[Target]| targets.iter().any(|target| target.queue == queue.id);
        for (passed, (message, targets)) in self.journal.pending.messages_from(next).enumerate() {
            match message.seq {
                seq if seq > last => break,
                seq if passed == MAX_PASSED => return Err(seq),
                _ if is_ours(targets) => page.add(message.clone(), 0, None)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn peek_singles(&self, found: Option<(&Read, &Found)>, page: &mut Page<'_>) -> Result<(), u64> {
        let mut topic = None;
        let stored = found.into_iter().flat_map(|(_, found)| found.records.messages());
        let read: Vec<_> = stored.map(|stored| self.revive(&stored, &mut topic)).collect();
        let was_sought =
            |seq| matches!(found, Some((Read::Bodies { seqs, .. }, _)) if seqs.contains(&seq));
        let (singles, next) = self.singles(page.peek);
        for Single { seq, failures, due_at, body, .. } in singles {
            let in_read = read.binary_search_by_key(&seq, |message| message.seq).ok();
            let body = body.or(in_read.map(|index| &read[index])).cloned();
            match body.or_else(|| self.journal.pending.message(seq)) {
                Some(body) => page.add(body, failures, due_at)?,
                // The journal has lost it.
                None if was_sought(seq) || seq > self.journal.written => {}
                None => return Err(seq),
            }
        }
        next.map_or(Ok(()), Err)
    }

    /// Those that a request is for, and where any more begin.
    fn singles(&self, peek: &Peek) -> (Vec<Single<'_>>, Option<u64>) {
        let (mut singles, mut next) = (Vec::new(), None);
        let one_more = peek.limit + 1;
        match peek.place {
            Place::Schedules => {
                for (seq, due, size) in self.schedules.range(peek.from..).take(one_more) {
                    let due_at = Some(match due {
                        Due::Steady(at) => self.now.wall_at(at),
                        Due::Wall(at) => at,
                    });
                    singles.push(Single { seq, size, failures: 0, due_at, body: None });
                }
            }
            Place::Queue(id, Standing::InFlight) => {
                let flights = self.queue_key(id).into_iter().flat_map(|key| self.flights(key));
                for Flight { taken, body, .. } in flights.filter(|f| f.taken.seq >= peek.from) {
                    let (seq, size, failures) = (taken.seq, taken.size, taken.failures);
                    let at = singles.partition_point(|other| other.seq < seq);
                    let body = body.as_ref();
                    singles.insert(at, Single { seq, size, failures, due_at: None, body });
                    singles.truncate(one_more);
                }
            }
            Place::Queue(id, standing) => {
                let holds = self.queue_key(id).map(|key| self.queues[key].held.range(peek.from..));
                for (passed, (seq, hold)) in holds.into_iter().flatten().enumerate() {
                    if passed == MAX_PASSED || singles.len() == one_more {
                        next = Some(seq);
                        break;
                    }
                    if hold.due.is_none() == (standing == Standing::Dead) {
                        let due_at = hold.due.map(|at| self.now.wall_at(at.max(self.now.steady)));
                        let (size, failures, body) = (hold.size, hold.failures, hold.body.as_ref());
                        singles.push(Single { seq, size, failures, due_at, body });
                    }
                }
            }
        }
        if singles.len() == one_more {
            next = singles.pop().map(|single| single.seq);
        }
        (singles, next)
    }

    fn flights(&self, key: QueueKey) -> impl Iterator<Item = &Flight> {
        let queue = &self.queues[key];
        let members = queue.members.iter().take_while(|_| queue.out_messages > 0);
        let flights = members.flat_map(|member| &self.clients[member.client.slot()].flights);
        flights.filter(move |flight| flight.queue == key)
    }
}

/// A page that is being filled.
struct Page<'a> {
    glimpse: Glimpse,
    /// How much more memory it may keep alive.
    room: usize,
    peek: &'a Peek,
}

impl Page<'_> {
    /// Adds a message, or returns its position if the page is full.
    fn add(&mut self, message: Rc<Message>, failures: u32, due_at: Option<u64>) -> Result<(), u64> {
        if self.room == 0 || self.glimpse.messages.len() == self.peek.limit {
            return Err(message.seq);
        }
        self.room = self.room.saturating_sub(message.cost());
        self.glimpse.messages.push(Peeked { message, failures, due_at });
        Ok(())
    }
}
