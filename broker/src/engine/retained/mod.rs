//! The last value of each topic.

mod replay;
mod search;

use std::collections::btree_map::Range;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::rc::Rc;

use motemq_wire::Code;
use sha2::{Digest, Sha256};

use crate::engine::auth::{Accounts, Bill};
use crate::engine::budget::{Budget, Share};
use crate::engine::context::Context;
use crate::engine::journal::Journal;
use crate::engine::journal::record::{Origin, Record};
use crate::engine::model::{Charge, Content, Message, NEVER, Qos, Refusal, Topic};
use crate::engine::stats::DropCause;
use replay::Turns;

/// How long QoS 0 changes are coalesced before they are written.
const SAVE_DELAY: u64 = 30_000;
/// A value that grows by no more than this is taken for a change of state.
const SMALL_GROWTH: usize = 256;
/// A value's entry in the tree.
const ENTRY_COST: usize = 88;
/// The hash of a payload that is longer than this is remembered, and adds little to its cost.
const LONG_PAYLOAD: usize = 4096;

#[derive(Debug)]
pub struct Retained {
    values: BTreeMap<Topic, Value>,
    by_expiry: BTreeSet<(u64, Topic)>,
    /// The latest change to each topic that the journal lacks. However often a topic changes, it
    /// costs one write.
    unsaved: BTreeMap<Topic, Rc<Message>>,
    /// The hashes of the long values that have been read in pieces.
    hashes: BTreeMap<Topic, [u8; 32]>,
    save_at: u64,
    /// Once the journal is safe up to here, so is every value that is not in `unsaved`.
    last_write: u64,
    /// The size of the values.
    bytes: u64,
    values_charge: Charge,
    entries_charge: Charge,
    turns: Turns,
}

type Value = (Rc<Message>, Bill);

impl Retained {
    pub fn new(budget: &Budget) -> Self {
        let (values, by_expiry, unsaved, hashes, turns) = Default::default();
        let (values_charge, entries_charge) =
            (budget.retained().charge(0), budget.state().charge(0));
        Self {
            values,
            by_expiry,
            unsaved,
            hashes,
            save_at: NEVER,
            last_write: 0,
            bytes: 0,
            values_charge,
            entries_charge,
            turns,
        }
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn get(&self, topic: &str) -> Option<&Rc<Message>> {
        self.values.get(topic).map(|(message, _)| message)
    }

    /// A topic's value, with the SHA-256 of its payload.
    pub fn get_with_hash(&mut self, topic: &Topic) -> Option<(Rc<Message>, [u8; 32])> {
        let value = self.get(topic)?.clone();
        let hash = || Sha256::digest(value.payload()).into();
        let hash = match value.payload().len() > LONG_PAYLOAD {
            true => *self.hashes.entry(value.topic.clone()).or_insert_with(hash),
            false => hash(),
        };
        Some((value, hash))
    }

    /// Every value after the topic `after`, in order.
    pub fn iter(&self, after: Option<&str>) -> impl Iterator<Item = &Rc<Message>> {
        self.from(after.map_or(Bound::Unbounded, Bound::Excluded)).map(|(_, (value, _))| value)
    }

    /// Checks that the budget and the publisher's account have room for a new value.
    pub fn check_room(&self, content: &Content<'_>, cx: &mut Context) -> Result<(), Refusal> {
        let (size, old) = (content.size(), self.get(content.topic));
        // The last sixteenth of the disk is kept for those that hold little. A value takes three
        // times its size there, since the next snapshot needs room for it twice.
        let holds_much = self.bytes > cx.journal.disk_quota() / 64 && size as usize > SMALL_GROWTH;
        if holds_much && cx.journal.is_disk_short() {
            let why = "the data folder is nearly at its quota, and retained values take much of it; \
                       try again shortly, or raise disk.quota";
            return Err(Refusal::new(Code::STORAGE, why));
        }
        self.check_growth(content, cx)?;
        let refund = old.filter(|old| old.owner == content.owner).map_or(0, |old| old.size());
        if size > refund {
            cx.accounts.by_owner(content.owner).check_bytes((size - refund).into())?;
        }
        Ok(())
    }

    /// Whether `message` says just what its topic's value says, so that storing it would add nothing.
    /// A clear never does, since a value that has expired leaves no record.
    pub fn is_unchanged(&self, message: &Message) -> bool {
        self.get(&message.topic).is_some_and(|old| {
            old.content() == Content { received_at: old.received_at, ..message.content() }
        })
    }

    /// The sequence number of the latest change that was passed to the journal.
    pub fn last_write(&self) -> u64 {
        self.last_write
    }

    /// Makes a message its topic's value, after [`check_room`](Self::check_room) or
    /// [`fits`](Self::fits). If it `is_lazy`, the next change may replace it before it is written.
    /// Returns whether its confirm must wait for the disk.
    pub fn retain(&mut self, message: &Rc<Message>, is_lazy: bool, cx: &mut Context) -> bool {
        if self.is_unchanged(message) && !self.unsaved.contains_key(&message.topic) {
            // Only its id and its time are new, and a restart may bring back the earlier ones.
            self.set(message, &mut cx.accounts);
            return !is_lazy && !cx.journal.is_safe(self.last_write);
        }
        if is_lazy {
            self.set_lazily(message, cx);
            return false;
        }
        self.set(message, &mut cx.accounts);
        self.unsaved.remove(&message.topic);
        cx.journal.write_retained(message.clone());
        self.last_write = message.seq;
        true
    }

    /// Takes a value from the cluster.
    #[cfg(feature = "cluster")]
    pub fn mirror(&mut self, id: u64, content: &Content<'_>, cx: &mut Context) {
        if self.fits(content, cx) {
            let mut value =
                Message::from_content(cx.journal.next_seq(), content, cx.budget.traffic());
            value.id = id;
            self.set_lazily(&Rc::new(value), cx);
        }
    }

    /// Removes a value for an operator.
    #[cfg(feature = "api")]
    pub fn clear(&mut self, old: &Message, journal: &mut Journal) {
        self.remove(&old.topic);
        self.unsaved.remove(&old.topic);
        let content = Content { qos: Qos::AtMostOnce, options: &[], payload: &[], ..old.content() };
        journal.write(&Record::Retain { id: old.id, content });
    }

    /// Applies a stored record, if it holds a value.
    pub fn restore(&mut self, record: &Record<'_>, cx: &mut Context) {
        let (id, content) = match record {
            Record::Retain { id, content } => (*id, content),
            // A confirmed message that is written stands for its value too.
            Record::Message(it)
                if it.content.retain
                    && it.content.qos > Qos::AtMostOnce
                    && it.origin == Origin::Published =>
            {
                (it.seq, &it.content)
            }
            _ => return,
        };
        self.set(
            &Rc::new(Message::from_content(id, content, cx.budget.traffic())),
            &mut cx.accounts,
        );
    }

    pub fn next_expiry(&self) -> u64 {
        self.by_expiry.first().map_or(NEVER, |(at, _)| *at)
    }

    /// Removes one expired value, and returns whether there was one. That needs no record, because
    /// a stored value carries its expiry.
    pub fn expire_one(&mut self, now: u64) -> bool {
        let expired = self.by_expiry.first().filter(|(at, _)| *at <= now).cloned();
        expired.is_some_and(|(_, topic)| self.remove(&topic))
    }

    /// When [`save`](Self::save) is due.
    pub fn save_at(&self) -> u64 {
        self.save_at
    }

    pub fn postpone_save(&mut self, until: u64) {
        self.save_at = self.save_at.max(until);
    }

    pub fn save(&mut self, journal: &mut Journal) {
        self.save_at = NEVER;
        for value in std::mem::take(&mut self.unsaved).into_values() {
            journal.save_retained(value);
            self.last_write = journal.last_seq();
        }
    }

    /// Checks that memory and the disk have room for what a value adds to the one that it replaces.
    fn check_growth(&self, content: &Content<'_>, cx: &mut Context) -> Result<(), Refusal> {
        let old = self.get(content.topic).map(|old| old.size());
        let growth = content.size().saturating_sub(old.unwrap_or(0)) as usize;
        if growth == 0 || content.payload.is_empty() {
            return Ok(());
        }
        // A flood of values must stop neither a change of state, nor another account's values.
        let (budget, account) = (cx.limits.memory_budget, cx.accounts.by_owner(content.owner));
        let is_light = (old.is_some() && growth <= SMALL_GROWTH)
            || account.stored_bytes() + growth as u64 <= budget as u64 / 1024;

        // The disk holds two snapshots at a time, and a journal of up to three times their size.
        let quota = cx.journal.disk_quota();
        if self.bytes + growth as u64 > quota / if is_light { 5 } else { 6 } {
            let why =
                "the retained values have their sixth of the disk; clear some, or raise disk.quota";
            return Err(Refusal::new(Code::STORAGE, why));
        }
        let cost = self.values_charge.bytes() + self.entries_charge.bytes();
        let has_margin = cost < if is_light { cx.budget.size(Share::Heavy) } else { budget / 32 };
        let overhead = if old.is_none() { Message::MEMORY_OVERHEAD } else { 0 };
        cx.budget
            .check_state(growth + overhead, if has_margin { Share::Updates } else { Share::Stored })
    }

    /// Whether there is room for a value that has no publisher to refuse. If not, that counts as a drop.
    pub fn fits(&self, content: &Content<'_>, cx: &mut Context) -> bool {
        let Err(refusal) = self.check_growth(content, cx) else { return true };
        let cause =
            if refusal.code == Code::STORAGE { DropCause::Storage } else { DropCause::Memory };
        cx.count_drop(cause, &"the retained values");
        false
    }

    fn set_lazily(&mut self, message: &Rc<Message>, cx: &mut Context) {
        if self.set(message, &mut cx.accounts) {
            self.unsaved.insert(message.topic.clone(), message.clone());
            self.save_at = self.save_at.min(cx.journal.due_in(SAVE_DELAY));
            cx.journal.note_change();
        }
    }

    /// Sets a topic's value, or clears it if the payload is empty. Returns whether anything changed.
    fn set(&mut self, message: &Rc<Message>, accounts: &mut Accounts) -> bool {
        let replaced = self.remove(&message.topic);
        if message.payload().is_empty() {
            return replaced;
        }
        if message.expires_at != NEVER {
            self.by_expiry.insert((message.expires_at, message.topic.clone()));
        }
        self.bytes += u64::from(message.size());
        self.values_charge.add(message.cost());
        self.entries_charge.add(ENTRY_COST);
        let bill = accounts.by_owner(message.owner).bill(message.size().into());
        self.values.insert(message.topic.clone(), (message.clone(), bill));
        true
    }

    fn remove(&mut self, topic: &Topic) -> bool {
        let Some((old, _)) = self.values.remove(topic) else { return false };
        self.hashes.remove(topic);
        if old.expires_at != NEVER {
            self.by_expiry.remove(&(old.expires_at, topic.clone()));
        }
        self.bytes -= u64::from(old.size());
        self.values_charge.remove(old.cost());
        self.entries_charge.remove(ENTRY_COST);
        true
    }

    fn from(&self, start: Bound<&str>) -> Range<'_, Topic, Value> {
        self.values.range::<str, _>((start, Bound::Unbounded))
    }
}
