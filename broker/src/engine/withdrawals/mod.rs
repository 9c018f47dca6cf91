//! Withdraws a message by the key that its publisher gave it, as FolkMQ's clients can.
//!
//! The message may be anywhere in a backlog on disk, so the broker does not look for it. It keeps a
//! tombstone instead, and drops the message when that reaches the front of a queue or comes due.

use std::collections::BTreeMap;
use std::ops::Bound;

use motemq_wire::options::{KEY, Options};

use crate::engine::clients::Clients;
use crate::engine::journal::record::Record;
use crate::engine::model::{Charge, Message, Meter, Owner, Topic};
use crate::engine::queues::Queues;

const TOMBSTONE_COST: usize = 160;

/// Names a tombstone: a topic, and the publisher's account followed by the key.
pub type TombstoneKey = (Topic, Box<[u8]>);

/// Each tombstone applies to the messages with ids below its number.
#[derive(Debug, Default)]
pub struct Withdrawals(BTreeMap<TombstoneKey, (u64, Charge)>);

impl Withdrawals {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Withdraws what `owner` has published so far to `topic` with this key.
    #[cfg(feature = "folkmq")]
    pub fn add(
        &mut self,
        topic: &Topic,
        owner: Owner,
        key: &[u8],
        cx: &mut crate::engine::context::Context,
    ) {
        let (key, before) = (&owned(owner, key), cx.journal.last_seq() + 1);
        cx.journal.write(&Record::Withdrawn { topic, key, before });
        self.insert(topic, key, before, cx.budget.state());
    }

    pub fn insert(&mut self, topic: &str, key: &[u8], before: u64, meter: &Meter) {
        let charge = meter.charge(TOMBSTONE_COST + topic.len() + key.len());
        self.0.insert((Topic::stored(topic), key.into()), (before, charge));
    }

    #[inline]
    pub fn covers(&self, message: &Message) -> bool {
        !self.0.is_empty() && self.find(message).is_some()
    }

    /// Whether a schedule that is due was withdrawn. That uses the tombstone up.
    pub fn take(&mut self, message: &Message) -> bool {
        self.find(message).is_some_and(|key| self.0.remove(&key).is_some())
    }

    /// A record for each tombstone after `after`.
    pub fn records(
        &self,
        after: Option<&TombstoneKey>,
    ) -> impl Iterator<Item = (&TombstoneKey, Record<'_>)> {
        let all = self.0.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        all.map(|(name @ (topic, key), &(before, _))| {
            (name, Record::Withdrawn { topic, key, before })
        })
    }

    /// Drops the tombstones that are older than every schedule, and than every message in their
    /// topic's queues.
    pub fn remove_unneeded(&mut self, oldest_schedule: u64, queues: &Queues, clients: &Clients) {
        let mut known: Option<(Topic, u64)> = None;
        self.0.retain(|(topic, _), (before, _)| {
            known.take_if(|(other, _)| other != topic);
            let (_, oldest) = known.get_or_insert_with(|| {
                let mut oldest = oldest_schedule;
                queues.router().queues(topic, |key| {
                    let queue = &queues[key];
                    let members = queue.members().iter().map(|member| &clients[member.client]);
                    oldest =
                        (members.flat_map(|client| client.in_flight()).map(|it| it.unacked.seq))
                            .chain(queue.backlog().first_seq())
                            .chain(queue.retries().first_seq())
                            .fold(oldest, u64::min);
                });
                (topic.clone(), oldest)
            });
            *oldest < *before
        });
    }

    fn find(&self, message: &Message) -> Option<TombstoneKey> {
        let key = Options(message.options()).get(KEY)?.value;
        let name = (message.topic.clone(), owned(message.owner, key));
        self.0.get(&name).is_some_and(|&(before, _)| message.id < before).then_some(name)
    }
}

fn owned(owner: Owner, key: &[u8]) -> Box<[u8]> {
    [&owner.0.to_le_bytes(), key].concat().into()
}
