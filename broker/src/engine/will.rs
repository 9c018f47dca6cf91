//! What a client leaves to be said if it vanishes.
//!
//! A named client's will is stored, so that a device that dies while the broker is down does not
//! stay "online" for ever.

use std::collections::BTreeMap;
use std::ops::Bound;

use super::connect::Departure;
use super::model::{ClientId, Content, Holder, Message, NEVER, Name, Qos, Topic};
use super::permit::may_still_publish;
use super::record::{Origin, Record};
use super::state::{Bill, Timer};
use super::{DropCause, Engine};

/// After a restart, clients get at least this long to find the broker again.
const MIN_PATIENCE: u64 = 60_000;

/// A will, as a hello gives it.
#[derive(Clone, Debug)]
pub struct Will<'a> {
    pub topic: Topic,
    pub qos: Qos,
    pub retain: bool,
    pub options: &'a [u8],
    pub payload: &'a [u8],
    /// How long it is held, in case the client's name returns.
    pub delay: u64,
}

#[derive(Debug, Default)]
pub(super) struct Wills {
    by_id: BTreeMap<u64, Kept>,
    by_name: BTreeMap<Name, u64>,
    last_id: u64,
}

#[derive(Debug)]
struct Kept {
    name: Option<Name>,
    message: Message,
    bill: Bill,
    delay: u64,
    /// The delay that applies after a restart.
    patience: u64,
    timer: u64,
    /// Whether its client was last seen before a restart.
    restored: bool,
}

impl Wills {
    /// A record for each stored will after the name `after`.
    pub(super) fn records(&self, after: Option<&str>) -> impl Iterator<Item = (&Name, Record<'_>)> {
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        self.by_name.range::<str, _>((start, Bound::Unbounded)).map(|(name, id)| {
            let Kept { message, patience, .. } = &self.by_id[id];
            (name, Record::Will { name, patience: *patience, content: message.content() })
        })
    }

    fn insert(&mut self, will: Kept) -> u64 {
        self.last_id += 1;
        self.by_name.extend(will.name.clone().map(|name| (name, self.last_id)));
        self.by_id.insert(self.last_id, will);
        self.last_id
    }
}

impl Engine {
    /// Gives a client that has just connected its will, in place of any that its name had.
    pub(super) fn replace_will(&mut self, id: ClientId, will: Option<Will<'_>>, ttl: Option<u64>) {
        let client = &self.clients[id.slot()];
        let (name, keep_alive) = (client.name.clone(), client.terms.keep_alive);
        let account = client.account.clone();
        let earlier = name.as_ref().and_then(|name| self.wills.by_name.get(name).copied());
        let Some(Will { topic, qos, retain, options, payload, delay }) = will else {
            earlier.and_then(|earlier| self.end_will(earlier));
            return;
        };
        let earlier = earlier.and_then(|earlier| self.take_will(earlier));
        let content = Content {
            qos,
            retain,
            owner: account.owner,
            received_at: 0,
            // Its lifetime, until it is published.
            expires_at: ttl,
            topic: &topic,
            options,
            payload,
        };
        let patience = delay.max(keep_alive + keep_alive / 2).max(MIN_PATIENCE);
        // A device that reconnects all day with the same will costs no writes.
        let stored =
            earlier.is_some_and(|e| e.message.content() == content && e.patience == patience);
        if let Some(name) = name.as_ref().filter(|_| !stored) {
            self.write_lazily(&Record::Will { name, patience, content });
        }
        let message = Message::new(0, topic.clone(), &content, &self.state);
        let will = self.wills.insert(Kept {
            name,
            bill: account.bill(message.size().into()),
            message,
            delay,
            patience,
            timer: NEVER,
            restored: false,
        });
        self.clients[id.slot()].will = Some(will);
    }

    /// Makes the client's will wait at least this long after a restart.
    pub(super) fn prolong_will(&mut self, client: ClientId, patience: u64) {
        let will = self.clients[client.slot()].will.and_then(|id| self.wills.by_id.get_mut(&id));
        let Some(will) = will.filter(|will| will.patience < patience) else { return };
        will.patience = patience;
        let content = will.message.content();
        let record = will.name.as_ref().map(|name| Record::Will { name, patience, content });
        let records = record.into_iter().collect();
        self.write_records(records, self.lazy_due());
    }

    pub(super) fn settle_will(&mut self, client: ClientId, how: Departure) {
        let Some(id) = self.clients[client.slot()].will.take() else { return };
        let Some(will) = self.wills.by_id.get_mut(&id) else { return };
        match how {
            // Published by its timer, so that a departure never routes in the middle of a publish.
            Departure::Vanished => {
                let mut due = self.now.steady.saturating_add(will.delay);
                if self.clients[client.slot()].resumable {
                    // [MQTT-3.1.2-8]: no later than its session ends.
                    let session = will.name.as_ref().and_then(|name| self.sessions.get(name));
                    due = due.min(session.map_or(0, |&key| self.queues[key].ends_at(&self.limits)));
                }
                self.timers.arm(Timer::Will(id), &mut will.timer, due);
            }
            // The next hello under its name replaces it. After a restart, its patience runs out.
            Departure::Replaced | Departure::Shutdown if will.name.is_some() => {
                if how == Departure::Replaced {
                    let due = self.now.steady.saturating_add(will.patience);
                    self.timers.arm(Timer::Will(id), &mut will.timer, due);
                }
            }
            _ => drop(self.end_will(id)),
        }
    }

    /// Publishes the will that `name`'s last client left, unless it is delayed and the session
    /// `continues` [MQTT-3.1.2-8] [MQTT-3.1.3-9]. A client that is back after a restart never went away.
    pub(super) fn publish_will_left(&mut self, name: &Name, continues: bool) {
        let Some(&id) = self.wills.by_name.get(name) else { return };
        let will = &self.wills.by_id[&id];
        if !will.restored && (will.delay == 0 || !continues) {
            self.publish_will(id);
        }
    }

    pub(super) fn publish_will(&mut self, id: u64) {
        let Some(Kept { name, message: will, bill, .. }) = self.take_will(id) else { return };
        let expires_at = will.content().expires_at.map(|ttl| self.now.steady.saturating_add(ttl));
        let content = Content { received_at: self.now.wall, expires_at, ..will.content() };
        let holder = Holder::Client(name.as_ref().map(Name::bare));
        if may_still_publish(&bill.account, holder, &will.topic) {
            self.stats.published += 1;
            let message =
                Message::new(self.next_seq(), will.topic.clone(), &content, &self.traffic);
            self.publish_own(message, Origin::Published);
        } else {
            self.stats.note_drop(self.now.steady, DropCause::NotAllowed, &"the wills", 1);
        }
        // After the message, so that a crash in between repeats the will instead of losing it.
        if let Some(name) = &name {
            self.write_lazily(&Record::WillGone { name });
        }
    }

    pub(super) fn restore_will(&mut self, name: &str, will: Option<(u64, &Content<'_>)>) {
        if let Some(&earlier) = self.wills.by_name.get(name) {
            self.take_will(earlier);
        }
        if let Some((patience, content)) = will {
            let message = Message::new(0, Topic::stored(content.topic), content, &self.state);
            let name = Some(Name::stored(name));
            self.wills.insert(Kept {
                name,
                bill: self.accounts.by_owner(content.owner).bill(message.size().into()),
                message,
                delay: 0,
                patience,
                timer: NEVER,
                restored: true,
            });
        }
    }

    pub(super) fn arm_restored_wills(&mut self) {
        for (&id, will) in &mut self.wills.by_id {
            let due = self.now.steady.saturating_add(will.patience);
            self.timers.arm(Timer::Will(id), &mut will.timer, due);
        }
    }

    fn end_will(&mut self, id: u64) -> Option<Kept> {
        let will = self.take_will(id)?;
        if let Some(name) = &will.name {
            self.write_lazily(&Record::WillGone { name });
        }
        Some(will)
    }

    fn take_will(&mut self, id: u64) -> Option<Kept> {
        let mut will = self.wills.by_id.remove(&id)?;
        self.timers.disarm(Timer::Will(id), &mut will.timer);
        if let Some(name) = &will.name {
            self.wills.by_name.remove(name);
        }
        Some(will)
    }
}
