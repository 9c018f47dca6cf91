//! The messages that are published when a client's connection is lost.
//!
//! A named client's will is stored, so that a device that dies while the broker is down does not
//! stay "online" for ever. Many services take a new name at each start, so a will from before a
//! restart is also dropped once a client publishes to its topic.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use crate::engine::auth::{Bill, Subject};
use crate::engine::clients::{Client, Disconnect};
use crate::engine::context::Context;
use crate::engine::journal::Journal;
use crate::engine::journal::record::Record;
use crate::engine::model::{Content, Message, NEVER, Name, Timers, Topic, Will};
use crate::engine::queues::Queues;
use crate::engine::stats::DropCause;

/// After a restart, clients get at least this long to find the broker again.
const MIN_RESTART_DELAY: u64 = 60_000;

#[derive(Debug, Default)]
pub struct Wills {
    by_id: BTreeMap<u64, Entry>,
    by_name: BTreeMap<Name, u64>,
    /// The wills from before the restart, by topic and id.
    restored: BTreeSet<(Topic, u64)>,
    /// The id of each connected client's will, by the client's slot. 0 is none.
    by_slot: Vec<u64>,
    last_id: u64,
    timers: Timers<u64>,
}

#[derive(Debug)]
struct Entry {
    name: Option<Name>,
    /// Its `expires_at` is a lifetime, until it is published.
    message: Message,
    bill: Bill,
    /// This is `None` if the client was last seen before a restart.
    delay: Option<u64>,
    restart_delay: u64,
    timer: u64,
}

/// A will that is due. Route the message, and only then pass the name to [`Wills::forget`]: a crash
/// in between then repeats the will instead of losing it.
pub struct DueWill {
    /// This is `None` if the account may no longer publish it.
    pub message: Option<Message>,
    pub name: Option<Name>,
}

impl Wills {
    /// Gives a client that has just connected its will, in place of any that its name had.
    pub fn replace(&mut self, client: &Client, will: Option<&Will<'_>>, cx: &mut Context) {
        let (name, keep_alive) = (client.name(), client.settings().keep_alive);
        let earlier = name.and_then(|name| self.take(*self.by_name.get(name)?));
        let Some(&Will { ref topic, qos, retain, options, payload, delay, ttl }) = will else {
            return Self::forget(earlier.and_then(|earlier| earlier.name), &mut cx.journal);
        };
        let owner = client.account().owner();
        let content = Content {
            qos,
            retain,
            owner,
            received_at: 0,
            expires_at: ttl,
            topic,
            options,
            payload,
        };
        let restart_delay = delay.max(keep_alive + keep_alive / 2).max(MIN_RESTART_DELAY);
        // A device that reconnects all day with the same will costs no writes.
        let is_stored = earlier
            .is_some_and(|it| it.message.content() == content && it.restart_delay == restart_delay);
        if let Some(name) = name.filter(|_| !is_stored) {
            cx.journal.write(&Record::Will { name, restart_delay, content });
        }
        let slot = client.id().slot();
        self.by_slot.resize(self.by_slot.len().max(slot + 1), 0);
        self.by_slot[slot] = self.insert(name.cloned(), &content, Some(delay), restart_delay, cx);
    }

    /// Makes a client's will wait at least this long after a restart.
    pub fn prolong(&mut self, client: &Client, restart_delay: u64, journal: &mut Journal) {
        let will = self.by_slot.get(client.id().slot()).and_then(|id| self.by_id.get_mut(id));
        if let Some(will) = will.filter(|will| will.restart_delay < restart_delay) {
            will.restart_delay = restart_delay;
            journal.write_all(will.record().into_iter().collect());
        }
    }

    /// Starts the timer of a client's will, or discards the will. A timer publishes it even with no
    /// delay, so that a disconnect never routes a message in the middle of a publish.
    pub fn handle_disconnect(
        &mut self,
        client: &Client,
        how: Disconnect,
        queues: &Queues,
        cx: &mut Context,
    ) {
        let id = self.by_slot.get_mut(client.id().slot()).map_or(0, std::mem::take);
        let Some(will) = self.by_id.get_mut(&id) else { return };
        let due = match how {
            Disconnect::Lost if client.is_mqtt() => {
                // [MQTT-3.1.2-8]: no later than its session ends.
                let session = will.name.as_ref().and_then(|name| queues.session(name));
                let session_ends = session.map_or(0, |key| queues[key].ends_at(&cx.limits));
                cx.now.after(will.delay.unwrap_or(0)).min(session_ends)
            }
            Disconnect::Lost => cx.now.after(will.delay.unwrap_or(0)),
            // The next connect under its name normally replaces the will before then.
            Disconnect::TakenOver if will.name.is_some() => cx.now.after(will.restart_delay),
            Disconnect::Shutdown if will.name.is_some() => NEVER,
            _ => return Self::forget(self.take(id).and_then(|will| will.name), &mut cx.journal),
        };
        self.timers.arm(id, &mut will.timer, due);
    }

    pub fn deadline(&self) -> u64 {
        self.timers.next()
    }

    pub fn poll_due(&mut self, cx: &mut Context) -> Option<DueWill> {
        let id = self.timers.pop_due(cx.now.steady)?;
        self.fire(id, cx)
    }

    /// Takes the will that the last client called `name` left, unless it is delayed and the session
    /// `continues` [MQTT-3.1.2-8] [MQTT-3.1.3-9]. A will from before a restart is left too, because
    /// its client never went away.
    #[cfg(feature = "mqtt")]
    pub fn take_over(&mut self, name: &Name, continues: bool, cx: &mut Context) -> Option<DueWill> {
        let id = *self.by_name.get(name)?;
        self.by_id[&id].delay.filter(|&delay| delay == 0 || !continues)?;
        self.fire(id, cx)
    }

    /// Drops the wills from before the restart on a topic to which a client now publishes. They
    /// would overwrite newer news. Call it before the message is stored, so that no crash can keep
    /// both.
    #[inline(always)]
    pub fn supersede(&mut self, topic: &Topic, journal: &mut Journal) {
        if !self.restored.is_empty() {
            self.drop_restored(topic, journal);
        }
    }

    #[cold]
    fn drop_restored(&mut self, topic: &Topic, journal: &mut Journal) {
        while let Some(&(_, id)) =
            self.restored.range((topic.clone(), 0)..).next().filter(|(other, _)| other == topic)
        {
            Self::forget(self.take(id).and_then(|will| will.name), journal);
        }
    }

    /// Stores that the will of `name` is gone.
    pub fn forget(name: Option<Name>, journal: &mut Journal) {
        if let Some(name) = &name {
            journal.write(&Record::WillGone { name });
        }
    }

    /// A record for each stored will after the name `after`.
    pub fn records(&self, after: Option<&str>) -> impl Iterator<Item = (&Name, Record<'_>)> {
        let names = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        self.by_name
            .range::<str, _>(names)
            .filter_map(|(name, id)| Some((name, self.by_id[id].record()?)))
    }

    /// Applies a stored record, if it sets or removes a will.
    pub fn restore(&mut self, record: &Record<'_>, cx: &mut Context) {
        let (Record::Will { name, .. } | Record::WillGone { name }) = *record else { return };
        self.by_name.get(name).copied().and_then(|earlier| self.take(earlier));
        if let Record::Will { restart_delay, content, .. } = record {
            self.insert(Some(Name::stored(name)), content, None, *restart_delay, cx);
        }
    }

    /// Starts the timers of the restored wills.
    pub fn start(&mut self, cx: &Context) {
        for (&id, will) in &mut self.by_id {
            self.timers.arm(id, &mut will.timer, cx.now.after(will.restart_delay));
            self.restored.insert((will.message.topic.clone(), id));
        }
    }

    fn insert(
        &mut self,
        name: Option<Name>,
        content: &Content<'_>,
        delay: Option<u64>,
        restart_delay: u64,
        cx: &mut Context,
    ) -> u64 {
        let message = Message::from_content(0, content, cx.budget.state());
        let bill = cx.accounts.by_owner(content.owner).bill(message.size().into());
        self.last_id += 1;
        self.by_name.extend(name.clone().map(|name| (name, self.last_id)));
        self.by_id.insert(
            self.last_id,
            Entry { name, message, bill, delay, restart_delay, timer: NEVER },
        );
        self.last_id
    }

    fn take(&mut self, id: u64) -> Option<Entry> {
        let mut will = self.by_id.remove(&id)?;
        self.timers.disarm(id, &mut will.timer);
        self.restored.remove(&(will.message.topic.clone(), id));
        will.name.as_ref().and_then(|name| self.by_name.remove(name));
        Some(will)
    }

    fn fire(&mut self, id: u64, cx: &mut Context) -> Option<DueWill> {
        let Entry { name, message: will, bill, .. } = self.take(id)?;
        if !bill.account().may_publish(Subject::Client(name.as_ref().map(Name::bare)), &will.topic)
        {
            cx.count_drop(DropCause::NotAllowed, &"the wills");
            return Some(DueWill { message: None, name });
        }
        cx.stats.published += 1;
        let expires_at = will.content().expires_at.map(|ttl| cx.now.after(ttl));
        let content = Content { received_at: cx.now.wall, expires_at, ..will.content() };
        let message = Message::from_content(cx.journal.next_seq(), &content, cx.budget.traffic());
        Some(DueWill { message: Some(message), name })
    }
}

impl Entry {
    fn record(&self) -> Option<Record<'_>> {
        let (restart_delay, content) = (self.restart_delay, self.message.content());
        self.name.as_ref().map(|name| Record::Will { name, restart_delay, content })
    }
}
