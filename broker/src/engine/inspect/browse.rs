//! Shows pages of messages, and leaves the messages where they are.

use std::rc::Rc;

use super::Inspector;
use crate::engine::journal::record::{QueueId, Read, ReadResult};
use crate::engine::model::Message;
use crate::engine::queues::pick_written;

/// How many messages of other kinds one page passes over, in search of its own.
pub(super) const MAX_PASSED: usize = 16 * 1024;

/// A request for a page of messages, in the order of their positions.
#[derive(Clone, Copy, Debug)]
pub struct Browse {
    pub source: Source,
    pub from: u64,
    pub limit: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Queue(QueueId, MessageState),
    #[cfg(feature = "api")]
    Schedules,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageState {
    #[cfg(feature = "api")]
    Waiting,
    #[cfg(feature = "api")]
    InFlight,
    #[cfg(feature = "api")]
    Retrying,
    Dead,
}

/// The answer to a [`Browse`]. Even an empty page may have a `next`.
#[derive(Debug, Default)]
pub struct MessagePage {
    pub messages: Vec<Preview>,
    /// The position to continue from, if there may be more.
    pub next: Option<u64>,
}

#[derive(Debug)]
pub struct Preview {
    pub message: Rc<Message>,
    pub failures: u32,
    /// When a retry or a schedule is due, by the wall clock.
    #[cfg(feature = "api")]
    pub due_at: Option<u64>,
}

/// A message that has an entry of its own in memory, as those of a backlog do not.
struct Entry<'a> {
    seq: u64,
    size: u32,
    failures: u32,
    #[cfg(feature = "api")]
    due_at: Option<u64>,
    body: Option<&'a Rc<Message>>,
}

/// A page that is being filled.
pub(super) struct PageBuilder {
    messages: Vec<Preview>,
    /// How much more memory the page may keep alive.
    room: usize,
    limit: usize,
}

impl<'a> Inspector<'a> {
    /// What has to be read before [`browse`](Self::browse) can give a page, if anything.
    pub fn browse_read(self, request: &Browse) -> Option<Read> {
        let max_bytes = self.cx.budget.head_limit() / 2;
        #[cfg(feature = "api")]
        if let Source::Queue(id, MessageState::Waiting) = request.source {
            return self.backlog_read(id, request, max_bytes);
        }
        let unloaded = self.entries(request).0.into_iter().filter(|entry| entry.body.is_none());
        let seqs = pick_written(
            unloaded.map(|it| (it.seq, it.size)),
            max_bytes,
            self.cx.journal.written(),
        );
        (!seqs.is_empty()).then_some(Read::Bodies { queue: None, seqs })
    }

    /// Gives the page, from memory and from that read with its result.
    pub fn browse(self, request: &Browse, read: Option<(&Read, &ReadResult)>) -> MessagePage {
        let room = self.cx.budget.head_limit();
        let mut page = PageBuilder { messages: Vec::new(), room, limit: request.limit };
        let stopped_at = match request.source {
            #[cfg(feature = "api")]
            Source::Queue(id, MessageState::Waiting) => {
                self.browse_backlog(id, request.from, read, &mut page)
            }
            _ => self.browse_entries(request, read, &mut page),
        };
        MessagePage { messages: page.messages, next: stopped_at.err() }
    }

    /// `Err` is the position at which the page ended early.
    fn browse_entries(
        self,
        request: &Browse,
        read: Option<(&Read, &ReadResult)>,
        page: &mut PageBuilder,
    ) -> Result<(), u64> {
        let loaded =
            read.into_iter().flat_map(|(_, result)| result.messages(self.cx.budget.traffic()));
        let loaded: Vec<_> = loaded.map(|(message, _)| message).collect();
        let was_sought =
            |seq| matches!(read, Some((Read::Bodies { seqs, .. }, _)) if seqs.contains(&seq));
        let (entries, next) = self.entries(request);
        for entry @ Entry { seq, failures, body, .. } in &entries {
            let index = loaded.binary_search_by_key(seq, |message| message.seq).ok();
            let body = body.or(index.map(|index| &loaded[index])).cloned();
            match body.or_else(|| self.cx.journal.pending().message(*seq)) {
                Some(message) => page.add(Preview {
                    message,
                    failures: *failures,
                    #[cfg(feature = "api")]
                    due_at: entry.due_at,
                })?,
                // The journal has lost the body.
                None if was_sought(*seq) || *seq > self.cx.journal.written() => {}
                None => return Err(entry.seq),
            }
        }
        next.map_or(Ok(()), Err)
    }

    /// The entries that a request is for, and the position at which any more begin.
    fn entries(self, request: &Browse) -> (Vec<Entry<'a>>, Option<u64>) {
        let (mut entries, mut next, one_more) = (Vec::new(), None, request.limit + 1);
        let queue = |id| self.queues.find(id).map(|key| &self.queues[key]).into_iter();
        match request.source {
            #[cfg(feature = "api")]
            Source::Schedules => {
                for (seq, due, size) in self.schedules.index().range(request.from..).take(one_more)
                {
                    let due_at = Some(self.cx.now.wall_of(due));
                    entries.push(Entry { seq, size, failures: 0, due_at, body: None });
                }
            }
            #[cfg(feature = "api")]
            Source::Queue(id, MessageState::InFlight) => {
                let all = queue(id).flat_map(|queue| self.clients.in_flight(queue));
                for in_flight in all.filter(|it| it.unacked.seq >= request.from) {
                    let (it, body) = (in_flight.unacked, in_flight.body.as_ref());
                    let entry = Entry {
                        seq: it.seq,
                        size: it.size,
                        failures: it.failures,
                        due_at: None,
                        body,
                    };
                    entries.insert(entries.partition_point(|other| other.seq < it.seq), entry);
                    entries.truncate(one_more);
                }
            }
            Source::Queue(id, state) => {
                let retries = queue(id).flat_map(|queue| queue.retries().range(request.from..));
                for (passed, (seq, retry)) in retries.enumerate() {
                    if passed == MAX_PASSED || entries.len() == one_more {
                        next = Some(seq);
                        break;
                    }
                    if retry.due.is_none() == (state == MessageState::Dead) {
                        entries.push(Entry {
                            seq,
                            size: retry.size,
                            failures: retry.failures,
                            #[cfg(feature = "api")]
                            due_at: retry
                                .due
                                .map(|at| self.cx.now.wall_at(at.max(self.cx.now.steady))),
                            body: retry.body.as_ref(),
                        });
                    }
                }
            }
        }
        if entries.len() == one_more {
            next = entries.pop().map(|entry| entry.seq);
        }
        (entries, next)
    }
}

impl PageBuilder {
    /// Adds a message, or returns its position if the page is full.
    pub fn add(&mut self, preview: Preview) -> Result<(), u64> {
        if self.room == 0 || self.messages.len() == self.limit {
            return Err(preview.message.seq);
        }
        self.room = self.room.saturating_sub(preview.message.cost());
        self.messages.push(preview);
        Ok(())
    }
}
