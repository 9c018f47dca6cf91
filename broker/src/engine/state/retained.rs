//! The last value of each topic.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::rc::Rc;

use super::accounts::{Accounts, Bill};
use crate::engine::model::{Charge, Filter, Message, Meter, NEVER, Topic};

#[derive(Debug)]
pub struct Retained {
    values: BTreeMap<Topic, (Rc<Message>, Bill)>,
    by_expiry: BTreeSet<(u64, Topic)>,
    /// The latest change to each topic that the journal lacks. However often a topic changes, it
    /// costs one write.
    unsaved: BTreeMap<Topic, Rc<Message>>,
    /// The memory of the values, which are on the traffic meter.
    bytes: usize,
    charge: Charge,
}

impl Retained {
    const ENTRY_COST: usize = 88;

    pub fn new(meter: &Meter) -> Self {
        Self {
            values: BTreeMap::new(),
            by_expiry: BTreeSet::new(),
            unsaved: BTreeMap::new(),
            bytes: 0,
            charge: meter.charge(0),
        }
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn get(&self, topic: &str) -> Option<&Rc<Message>> {
        self.values.get(topic).map(|(message, _)| message)
    }

    /// Makes `message` its topic's value, or clears that if the payload is empty. Returns whether
    /// anything changed.
    pub fn set(&mut self, message: &Rc<Message>, accounts: &mut Accounts) -> bool {
        let replaced = self.remove(&message.topic);
        if message.payload().is_empty() {
            return replaced;
        }
        if message.expires_at != NEVER {
            self.by_expiry.insert((message.expires_at, message.topic.clone()));
        }
        self.bytes += message.cost();
        self.charge.add(Self::ENTRY_COST);
        let bill = accounts.by_owner(message.owner).bill(message.size().into());
        self.values.insert(message.topic.clone(), (message.clone(), bill));
        true
    }

    /// Every value after the topic `after`, in order.
    pub fn iter(&self, after: Option<&str>) -> impl Iterator<Item = &Rc<Message>> {
        self.from(after.map_or(Bound::Unbounded, Bound::Excluded))
    }

    /// The values after the topic `after` that start as `filter` does, in order.
    pub fn candidates<'a>(
        &'a self,
        filter: &'a Filter,
        after: Option<&str>,
    ) -> impl Iterator<Item = &'a Rc<Message>> {
        let prefix = filter.prefix();
        let most = if prefix.len() == filter.len() { 1 } else { usize::MAX };
        self.from(after.map_or(Bound::Included(prefix), Bound::Excluded))
            .take(most)
            .take_while(move |message| message.topic.starts_with(prefix))
    }

    pub fn next_expiry(&self) -> u64 {
        self.by_expiry.first().map_or(NEVER, |(at, _)| *at)
    }

    /// Needs no record: a stored value carries its expiry.
    pub fn expire(&mut self, now: u64) {
        while let Some((_, topic)) = self.by_expiry.first().filter(|(at, _)| *at <= now) {
            self.remove(&topic.clone());
        }
    }

    pub fn mark_unsaved(&mut self, message: &Rc<Message>) {
        self.unsaved.insert(message.topic.clone(), message.clone());
    }

    /// Returns whether the topic had an unsaved change.
    pub fn mark_saved(&mut self, topic: &str) -> bool {
        self.unsaved.remove(topic).is_some()
    }

    pub fn take_unsaved(&mut self) -> impl Iterator<Item = Rc<Message>> + use<> {
        std::mem::take(&mut self.unsaved).into_values()
    }

    fn from<'a>(&'a self, start: Bound<&str>) -> impl Iterator<Item = &'a Rc<Message>> + use<'a> {
        self.values.range::<str, _>((start, Bound::Unbounded)).map(|(_, (message, _))| message)
    }

    fn remove(&mut self, topic: &Topic) -> bool {
        let Some((old, _)) = self.values.remove(topic) else { return false };
        if old.expires_at != NEVER {
            self.by_expiry.remove(&(old.expires_at, topic.clone()));
        }
        self.bytes -= old.cost();
        self.charge.remove(Self::ENTRY_COST);
        true
    }
}
