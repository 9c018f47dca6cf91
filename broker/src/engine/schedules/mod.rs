//! Messages that are routed later. Only a small entry is in memory; the body is in the journal.

mod index;

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use crate::engine::auth::Subject;
use crate::engine::budget::Share;
use crate::engine::context::Context;
use crate::engine::journal::Journal;
use crate::engine::journal::record::{Origin, Read, ReadResult, Receipt, Record, Stored, Targets};
use crate::engine::model::{Content, Due, Message, Meter, NEVER, Owner, Refusal};
use crate::engine::queues::{LOAD_MESSAGES, pick_written};
use crate::engine::stats::DropCause;
use crate::engine::withdrawals::Withdrawals;
use index::Index;

/// The bodies of due schedules that were read from the journal, by their ids.
pub type Bodies = BTreeMap<u64, Rc<Message>>;

#[derive(Debug)]
pub struct Schedules {
    index: Index,
    /// Whether firing waits for bodies to be read.
    wants_read: bool,
    /// Whether that read has been taken.
    is_reading: bool,
    /// The schedules that have fired, until that is synced. Their bodies must stay until then.
    fired: VecDeque<Fired>,
}

#[derive(Debug)]
struct Fired {
    /// The sequence number of the message that the schedule became.
    seq: u64,
    id: u64,
    size: u32,
}

impl Schedules {
    pub fn new(meter: &Meter) -> Self {
        Self {
            index: Index::new(meter),
            wants_read: false,
            is_reading: false,
            fired: VecDeque::new(),
        }
    }

    pub fn index(&self) -> &Index {
        &self.index
    }

    /// Checks that the budget and the publisher's account have room for another schedule.
    pub fn check_room(content: &Content<'_>, cx: &mut Context) -> Result<(), Refusal> {
        cx.budget.check_state(0, Share::Stored)?;
        cx.accounts.by_owner(content.owner).check_bytes(content.size().into())
    }

    pub fn add(&mut self, message: Message, due: Due, receipt: Option<Receipt>, cx: &mut Context) {
        self.index.insert(message.seq, due, message.size(), &cx.accounts.by_owner(message.owner));
        message.holders.set(1);
        cx.journal.write_message(
            Rc::new(message),
            Origin::Scheduled(due),
            Targets::new(),
            receipt,
            false,
        );
    }

    /// Cancels a schedule of `owner`, or without one anybody's. Returns whether it was waiting.
    pub fn cancel(&mut self, id: u64, owner: Option<Owner>, journal: &mut Journal) -> bool {
        let is_own =
            owner.is_none_or(|owner| self.index.account(id).is_some_and(|it| it.owner() == owner));
        let Some(size) = is_own.then(|| self.index.remove(id)).flatten() else { return false };
        journal.add_garbage(size.into());
        journal.write(&Record::Unscheduled { id });
        true
    }

    /// When the next schedule can fire. None can while bodies are being read, or the disk is behind.
    pub fn deadline(&self, cx: &Context) -> u64 {
        if self.wants_read || cx.journal.is_congested() {
            NEVER
        } else {
            self.index.deadline(cx.now)
        }
    }

    /// The ids of a batch of schedules that are due, earliest first.
    pub fn due(&self, cx: &Context) -> impl Iterator<Item = u64> + use<> {
        self.index.due(cx.now, LOAD_MESSAGES).into_iter().map(|(id, _)| id)
    }

    /// Finds a schedule's body in memory, or else asks for a read.
    pub fn load(&mut self, id: u64, bodies: &Bodies, journal: &Journal) -> Option<Rc<Message>> {
        let body = bodies.get(&id).cloned().or_else(|| journal.pending().message(id));
        self.wants_read |= body.is_none();
        body
    }

    /// Ends a due schedule. Returns the message to route, unless it was withdrawn or is now forbidden.
    pub fn fire(
        &mut self,
        body: &Rc<Message>,
        withdrawals: &mut Withdrawals,
        cx: &mut Context,
    ) -> Option<Message> {
        let id = body.seq;
        let withdrawn = withdrawals.take(body);
        if withdrawn
            || !cx.accounts.by_owner(body.owner).may_publish(Subject::AnyClient, &body.topic)
        {
            self.cancel(id, None, &mut cx.journal);
            if !withdrawn {
                cx.count_drop(DropCause::NotAllowed, &"the schedule");
            }
            return None;
        }
        let (size, seq) = (self.index.remove(id)?, cx.journal.next_seq());
        self.fired.push_back(Fired { seq, id, size });
        let mut message = body.with_seq(seq, cx.budget.traffic());
        message.expires_at = cx.now.after(body.expires_at);
        Some(message)
    }

    pub fn wants_read(&self) -> bool {
        self.wants_read && !self.is_reading
    }

    pub fn poll_read(&mut self, max_bytes: usize, cx: &Context) -> Option<Read> {
        let due = self.wants_read().then(|| self.index.due(cx.now, LOAD_MESSAGES))?;
        let seqs = pick_written(due.into_iter(), max_bytes, cx.journal.written());
        (self.wants_read, self.is_reading) = (!seqs.is_empty(), !seqs.is_empty());
        self.wants_read.then_some(Read::Bodies { queue: None, seqs })
    }

    /// Returns the bodies that a read of `ids` found, and drops the schedules whose bodies are gone.
    pub fn handle_read(&mut self, ids: &[u64], result: &ReadResult, cx: &mut Context) -> Bodies {
        (self.wants_read, self.is_reading) = (false, false);
        let bodies: Bodies =
            result.messages(cx.budget.traffic()).map(|(it, _)| (it.seq, it)).collect();
        for &id in ids.iter().filter(|&id| *id < result.next && !bodies.contains_key(id)) {
            if self.cancel(id, None, &mut cx.journal) {
                cx.count_drop(DropCause::Missing, &"the schedule");
            }
        }
        bodies
    }

    /// Lets go of the bodies of schedules whose firing is synced, which is up to `through`.
    pub fn handle_synced(&mut self, through: u64, journal: &mut Journal) {
        while let Some(fired) = self.fired.pop_front_if(|fired| fired.seq <= through) {
            journal.add_garbage(fired.size.into());
        }
    }

    /// The ids of the schedules that have fired, and whose bodies must still be kept.
    pub fn fired(&self) -> impl Iterator<Item = u64> {
        self.fired.iter().map(|fired| fired.id)
    }

    /// A record for each schedule from id `first` on.
    pub fn records(&self, first: u64) -> impl Iterator<Item = (u64, Record<'static>)> {
        self.index.range(first..).filter_map(|(id, due, size)| {
            Some((id, Record::Scheduled { id, due, size, owner: self.index.account(id)?.owner() }))
        })
    }

    /// Applies a stored record, if it begins or ends a schedule.
    pub fn restore(&mut self, record: &Record<'_>, cx: &mut Context) {
        let mut insert =
            |id, due, size, owner| self.index.insert(id, due, size, &cx.accounts.by_owner(owner));
        match *record {
            Record::Scheduled { id, due, size, owner } => insert(id, due, size, owner),
            Record::Message(Stored { seq, origin: Origin::Scheduled(due), content, .. }) => {
                insert(seq, due, content.size(), content.owner);
            }
            Record::Unscheduled { id }
            | Record::Message(Stored {
                origin: Origin::Fired { id } | Origin::Copied { id, is_retained: false, .. },
                ..
            }) => {
                self.index.remove(id);
            }
            _ => {}
        }
    }
}
