//! What has yet to be written, in sequence order.

use std::collections::VecDeque;
use std::rc::Rc;

use super::record::{Origin, Receipt, Record, Records, Stored, Targets};
use crate::engine::model::{Charge, Message, Meter, NEVER};

/// The queue in front of the journal. A message that is finished while here is never written.
#[derive(Debug)]
pub struct Pending {
    entries: VecDeque<Entry>,
    /// The memory that the entries keep alive, and roughly how much of that is finished messages.
    bytes: usize,
    finished_bytes: usize,
    finished_entries: usize,
    /// Messages up to here are written even if they are finished, because a record counts on them.
    kept_through: u64,
    /// No entry is due before this.
    due: u64,
    charge: Charge,
}

#[derive(Debug)]
pub struct Entry {
    pub seq: u64,
    /// When it must be written, along with everything before it.
    pub due: u64,
    pub kind: EntryKind,
}

#[derive(Debug)]
pub enum EntryKind {
    Message { message: Rc<Message>, origin: Origin, targets: Targets, receipt: Option<Receipt> },
    Retain(Rc<Message>),
    Encoded(Records),
}

impl Pending {
    pub fn new(meter: &Meter) -> Self {
        let charge = meter.charge(0);
        let entries = VecDeque::new();
        Self {
            entries,
            bytes: 0,
            finished_bytes: 0,
            finished_entries: 0,
            kept_through: 0,
            due: NEVER,
            charge,
        }
    }

    /// The memory that writing everything would free.
    pub fn live_bytes(&self) -> usize {
        self.bytes.saturating_sub(self.finished_bytes)
    }

    /// Roughly what that would take on disk, where an entry has none of its overhead in memory.
    #[inline]
    pub fn disk_bytes(&self) -> usize {
        let live = self.entries.len().saturating_sub(self.finished_entries);
        self.live_bytes().saturating_sub(live * (size_of::<Entry>() + Message::MEMORY_OVERHEAD))
    }

    pub fn first_seq(&self) -> Option<u64> {
        self.entries.front().map(|entry| entry.seq)
    }

    /// The earliest that anything can be due. [`last_due`](Self::last_due) makes it exact.
    pub fn due(&self) -> u64 {
        self.due
    }

    #[inline]
    pub fn push(&mut self, entry: Entry) {
        self.due = self.due.min(entry.due);
        self.bytes += entry.weight();
        self.charge.add(entry.own_cost());
        self.entries.push_back(entry);
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Entry> {
        let entry = self.entries.pop_front()?;
        self.bytes -= entry.weight();
        self.charge.remove(entry.own_cost());
        if self.entries.is_empty() {
            (self.finished_bytes, self.finished_entries, self.due) = (0, 0, NEVER);
        } else if entry.is_finished(self.kept_through) {
            self.finished_bytes = self.finished_bytes.saturating_sub(entry.weight());
            self.finished_entries = self.finished_entries.saturating_sub(1);
        }
        Some(entry)
    }

    /// Notes that `message`, which is here, has lost its last holder.
    #[inline]
    pub fn handle_finished(&mut self, message: &Message) {
        if message.seq <= self.kept_through {
            return;
        }
        self.finished_bytes += message.cost() + size_of::<Entry>();
        self.finished_entries += 1;
        while self.entries.front().is_some_and(|entry| entry.is_finished(self.kept_through)) {
            self.pop();
        }
        // A live entry at the front must not keep a long run of finished ones in memory.
        if self.finished_bytes > self.live_bytes().max(256 * 1024) {
            self.drop_finished();
        }
    }

    /// Has the unfinished messages up to `seq` written, even if they are finished first.
    pub fn keep_through(&mut self, seq: u64) {
        if seq > self.kept_through && self.first_seq().is_some_and(|first| first <= seq) {
            if self.finished_bytes > 0 {
                self.drop_finished();
            }
            self.kept_through = seq;
        }
    }

    pub fn kept_through(&self) -> u64 {
        self.kept_through
    }

    pub fn drop_finished(&mut self) {
        self.entries.retain(|entry| !entry.is_finished(self.kept_through));
        (self.finished_bytes, self.finished_entries) = (0, 0);
        self.bytes = self.entries.iter().map(Entry::weight).sum();
        self.charge.set(self.entries.iter().map(Entry::own_cost).sum());
    }

    /// The sequence number of the last entry that is due. The caller must write up to there.
    pub fn last_due(&mut self, now: u64) -> Option<u64> {
        if self.due > now {
            return None;
        }
        self.due = NEVER;
        for entry in self.entries.iter().rev().filter(|entry| !entry.is_finished(self.kept_through))
        {
            if entry.due <= now {
                return Some(entry.seq);
            }
            self.due = self.due.min(entry.due);
        }
        None
    }

    /// The messages from `seq` on, each with the queues that it reached.
    pub fn messages_from(&self, seq: u64) -> impl Iterator<Item = (&Rc<Message>, &Targets)> {
        let start = self.entries.partition_point(|entry| entry.seq < seq);
        self.entries.range(start..).filter_map(|entry| match &entry.kind {
            EntryKind::Message { message, targets, .. } => Some((message, targets)),
            _ => None,
        })
    }

    pub fn message(&self, seq: u64) -> Option<Rc<Message>> {
        let (message, _) = self.messages_from(seq).next()?;
        (message.seq == seq).then(|| message.clone())
    }

    pub fn shrink(&mut self) {
        self.entries.shrink_to(2 * self.entries.len());
    }
}

impl Entry {
    /// Adds whatever is still worth writing to `out`.
    pub fn write(self, kept_through: u64, out: &mut Records) {
        let is_needed = self.needs_body(kept_through);
        match self.kind {
            EntryKind::Message { message, origin, targets, receipt } => match origin {
                Origin::Fired { id } if !is_needed => out.push(&Record::Unscheduled { id }),
                _ if !is_needed => {}
                _ => {
                    let (content, routed_at) = (message.content(), message.routed_at);
                    let origin = match origin {
                        Origin::Fired { id } => {
                            Origin::Copied { id, is_retained: false, routed_at }
                        }
                        Origin::Retained { id } => {
                            Origin::Copied { id, is_retained: true, routed_at }
                        }
                        other => other,
                    };
                    let stored = Stored { seq: self.seq, origin, targets, receipt, content };
                    out.push(&Record::Message(stored));
                }
            },
            // The message's own record comes next, and sets the value as well.
            EntryKind::Retain(message) if message.id == self.seq && message.holders.get() > 0 => {}
            EntryKind::Retain(message) => {
                out.push(&Record::Retain { id: message.id, content: message.content() });
            }
            EntryKind::Encoded(records) => out.append(&records),
        }
    }

    #[inline]
    pub fn needs_body(&self, kept_through: u64) -> bool {
        matches!(&self.kind, EntryKind::Message { message, .. }
            if message.holders.get() > 0 || self.seq <= kept_through)
    }

    #[inline]
    fn is_finished(&self, kept_through: u64) -> bool {
        matches!(&self.kind, EntryKind::Message { origin, .. }
            if !self.needs_body(kept_through) && !matches!(origin, Origin::Fired { .. }))
    }

    /// Its memory, apart from a message, which is counted by itself.
    fn own_cost(&self) -> usize {
        size_of::<Self>()
            + match &self.kind {
                EntryKind::Message { targets, .. } if targets.spilled() => {
                    size_of_val(&targets[..])
                }
                EntryKind::Encoded(records) => records.bytes(),
                _ => 0,
            }
    }

    fn weight(&self) -> usize {
        match &self.kind {
            EntryKind::Message { message, .. } | EntryKind::Retain(message) => {
                self.own_cost() + message.cost()
            }
            EntryKind::Encoded(_) => self.own_cost(),
        }
    }
}
