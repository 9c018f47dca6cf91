//! Withdrawing a message by the key that its publisher gave it.
//!
//! The message may be anywhere in a backlog on disk, so it is not looked for. A note is kept
//! instead, and the message is let go when it reaches the front of a queue or comes due.

use std::collections::BTreeMap;
use std::ops::Bound;

use motemq_wire::options::{KEY, Options};

use super::Engine;
use super::model::{Charge, Message, Meter, NEVER, Owner, Topic};
use super::record::Record;

/// A topic, and a key behind its owner.
pub(super) type Withdrawn = (Topic, Box<[u8]>);

/// Each note applies to the messages with ids below its number.
#[derive(Debug, Default)]
pub(super) struct Withdrawals(BTreeMap<Withdrawn, (u64, Charge)>);

impl Withdrawals {
    const COST: usize = 160;

    pub(super) fn insert(&mut self, topic: Topic, key: &[u8], before: u64, meter: &Meter) {
        let charge = meter.charge(Self::COST + topic.len() + key.len());
        self.0.insert((topic, key.into()), (before, charge));
    }

    #[inline]
    pub(super) fn covers(&self, message: &Message) -> bool {
        !self.0.is_empty() && self.find(message).is_some()
    }

    /// Whether a schedule that is due was withdrawn. That uses the note up.
    pub(super) fn take(&mut self, message: &Message) -> bool {
        self.find(message).is_some_and(|note| self.0.remove(&note).is_some())
    }

    /// A record for each note after `after`.
    pub(super) fn records(
        &self,
        after: Option<&Withdrawn>,
    ) -> impl Iterator<Item = (&Withdrawn, Record<'_>)> {
        let notes =
            self.0.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        notes.map(|(note @ (topic, key), &(before, _))| {
            (note, Record::Withdrawn { topic, key, before })
        })
    }

    fn find(&self, message: &Message) -> Option<Withdrawn> {
        let key = Options(message.options()).get(KEY)?.value;
        let note = (message.topic.clone(), owned(message.owner, key));
        self.0.get(&note).is_some_and(|&(before, _)| message.id < before).then_some(note)
    }
}

impl Engine {
    /// Withdraws what this account published to `topic` with this key, and is not with a member. Answers
    /// `number`.
    #[cfg(feature = "folkmq")]
    pub fn withdraw(&mut self, id: super::ClientId, number: u64, topic: Topic, key: &[u8]) {
        let mut permitted = self.permit_publish(id, &topic);
        if self.is_node() {
            let why = "a cluster cannot withdraw a message by its key; let it expire";
            permitted = Err(super::Refusal::new(motemq_wire::Code::UNSUPPORTED, why));
        }
        if let Err(refusal) =
            permitted.and(self.admit_state(key.len(), super::memory::Share::Stored))
        {
            return self.refuse(id, number, refusal);
        }
        let key = &owned(self.clients[id.slot()].account.owner, key);
        let before = self.last_seq + 1;
        let seq = self.write_lazily(&Record::Withdrawn { topic: &topic, key, before });
        self.withdrawals.insert(topic, key, before, &self.state);
        self.answer_when_safe(id, number, seq);
    }

    /// Drops the notes that nothing in their topic's queues, and no schedule, is old enough for.
    pub(super) fn retire_withdrawals(&mut self) {
        let oldest_schedule = self.schedules.range(..).next().map_or(NEVER, |(id, ..)| id);
        let mut known: Option<(Topic, u64)> = None;
        self.withdrawals.0.retain(|(topic, _), (before, _)| {
            known.take_if(|(other, _)| other != topic);
            let (_, oldest) = known.get_or_insert_with(|| {
                let mut oldest = oldest_schedule;
                self.router.visit(topic, |queues| {
                    for queue in queues.iter().map(|&(key, _)| &self.queues[key]) {
                        let flights = queue
                            .members
                            .iter()
                            .flat_map(|m| &self.clients[m.client.slot()].flights);
                        let waiting = queue.backlog.span().map(|(first, _)| first);
                        let held = queue.held.range(..).next().map(|(seq, _)| seq);
                        oldest = flights
                            .map(|flight| flight.taken.seq)
                            .chain(waiting)
                            .chain(held)
                            .fold(oldest, u64::min);
                    }
                });
                (topic.clone(), oldest)
            });
            *oldest < *before
        });
    }
}

fn owned(owner: Owner, key: &[u8]) -> Box<[u8]> {
    [&owner.0.to_le_bytes(), key].concat().into()
}
