//! Rebuilding the engine from stored records.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::Engine;
use super::model::{Filter, Message, NEVER, Name, Now, Subscription, Topic};
use super::record::{Origin, Progress, QueueId, Receipt, Record, Stored, Taken};
use super::state::{Backlog, Hold, Kind, QueueKey};

/// An engine that is being rebuilt. Apply the snapshot, then the journal from where that began.
///
/// A record that names a queue which isn't there is ignored: the queue was deleted later. So is
/// a session's record that names a group, and the reverse: only a forgery does that.
#[derive(Debug)]
pub struct Restore {
    engine: Engine,
    /// What each queue's members had at its last progress.
    out: BTreeMap<QueueId, Vec<Taken>>,
}

impl Restore {
    pub fn new(limits: super::Limits) -> Self {
        Self { engine: Engine::new(limits), out: BTreeMap::new() }
    }

    pub fn apply(&mut self, record: Record<'_>) {
        let engine = &mut self.engine;
        match record {
            Record::Message(stored) => engine.restore_message(&stored),
            Record::Synced { .. } | Record::End => {}
            Record::Clock(now) if now.steady >= engine.now.steady => engine.now = now,
            Record::Clock(_) => {}
            Record::Garbage { bytes } => engine.journal.garbage = bytes,
            Record::Retain { id, content } => {
                let value =
                    Message::new(id, Topic::stored(content.topic), &content, &engine.traffic);
                engine.retained.set(&Rc::new(value), &mut engine.accounts);
            }
            Record::Scheduled { id, due, size, owner } => {
                engine.schedules.insert(id, due, size, &engine.accounts.by_owner(owner))
            }
            Record::Unscheduled { id } => drop(engine.schedules.remove(id)),
            Record::Will { name, patience, content } => {
                engine.restore_will(name, Some((patience, &content)))
            }
            Record::Withdrawn { topic, key, before } => {
                engine.withdrawals.insert(Topic::stored(topic), key, before, &engine.state);
            }
            Record::Run { first, run } => engine.links.restore(first, run),
            Record::WillGone { name } => engine.restore_will(name, None),
            Record::Publisher { epoch, floor, forget_at, seen } => {
                engine.publishers.merge(epoch, floor, &seen);
                engine.publishers.set_forget_at(epoch, forget_at);
            }
            Record::Group { queue, name, filter }
            | Record::FleetingGroup { queue, name, filter } => {
                let (lasting, new) =
                    (matches!(record, Record::Group { .. }), !engine.durable.contains_key(&queue));
                let (name, filter) = (Name::stored(name), Filter::stored(filter));
                let namesake = engine.groups.get(&(filter.clone(), name.clone())).copied();
                engine.restore_queue(queue, Kind::Group { name, filter }, namesake);
                // A group that has become a lasting one stays so.
                if let Some(&key) = engine.durable.get(&queue).filter(|_| lasting || new) {
                    engine.queues[key].set_fleeting(!lasting, &engine.limits);
                }
            }
            Record::Session { queue, name, expiry } => {
                let namesake = engine.sessions.get(name).copied();
                let kind = Kind::Session { name: Name::stored(name), expiry, vacant_since: None };
                engine.restore_queue(queue, kind, namesake);
            }
            Record::Subscribed { queue, filter, qos, recalling } => {
                let subscription = Subscription::plain(qos);
                self.apply(Record::SubscribedWith { queue, filter, subscription, recalling });
            }
            Record::SubscribedWith { queue, .. }
            | Record::Unsubscribed { queue, .. }
            | Record::Shared { queue, .. }
            | Record::Sent { queue, .. }
            | Record::Received { queue, .. }
            | Record::AllReceived { queue, .. } => {
                if let Some(key) = engine.session_by_id(queue) {
                    self.apply_to_queue(key, record);
                }
            }
            Record::Deleted { queue }
            | Record::Joined { queue, .. }
            | Record::Policy { queue, .. }
            | Record::Progress(Progress { queue, .. })
            | Record::Held { queue, .. }
            | Record::Released { queue, .. } => {
                if let Some(&key) = engine.durable.get(&queue) {
                    self.apply_to_queue(key, record);
                }
            }
        }
    }

    /// Finishes. New sequence numbers come after `last_seq`, and `wall` is the wall clock now.
    pub fn start(self, last_seq: u64, wall: u64) -> Engine {
        let Self { mut engine, mut out } = self;
        engine.now = Now::resume(engine.now, wall);
        engine.last_seq = last_seq;
        engine.journal.start_after(last_seq);
        engine.reports.started_at = engine.now.steady;
        for key in engine.sessions.values().copied().collect::<Vec<_>>() {
            engine.shares(key).into_iter().for_each(|(group, _)| engine.count_sharer(group, 1));
        }
        for (id, key) in engine.durable.clone() {
            engine.start_queue(key, &out.remove(&id).unwrap_or_default());
        }
        let forget_at = engine.now.steady.saturating_add(engine.limits.session_expiry);
        engine.publishers.handle_all_left(forget_at);
        engine.publishers.forget_until(engine.now.steady);
        engine.arm_restored_wills();
        engine
    }

    fn apply_to_queue(&mut self, key: QueueKey, record: Record<'_>) {
        let engine = &mut self.engine;
        let queue = &mut engine.queues[key];
        match record {
            Record::Deleted { .. } => engine.remove_queue(key),
            Record::Shared { group, subscription, .. } => {
                queue.has_options |= subscription.is_some_and(|new| !new.is_plain());
                engine.ledger(key).set_share(group, subscription);
            }
            Record::Policy { policy, .. } => queue.set_policy(policy, &engine.limits),
            Record::Joined { owner, .. } if matches!(queue.kind, Kind::Group { .. }) => {
                let user = engine.accounts.by_owner(owner);
                engine.add_user(key, user);
            }
            Record::Sent { ticket, sent, .. } => engine.ledger(key).set_sent(ticket, sent),
            Record::Received { ticket, held, .. } => {
                engine.ledger(key).set_received(ticket, held);
            }
            Record::AllReceived { tickets, .. } => engine.ledger(key).replace_received(tickets),
            Record::SubscribedWith { filter, subscription, recalling, .. } => {
                let filter = Filter::stored(filter);
                queue.recalls.retain(|recall| recall.filter != filter);
                engine.insert_filter(key, filter.clone(), subscription);
                if recalling {
                    engine.start_recall(key, filter, NEVER);
                }
            }
            Record::Unsubscribed { filter, .. } => {
                engine.remove_filter(key, &Filter::stored(filter));
            }
            Record::Progress(progress) => {
                let Progress { first, last, messages, bytes, .. } = progress;
                queue.backlog = Backlog::stored(first, last, messages, bytes);
                queue.saved_through = progress.through;
                queue.expiry_check = progress.expiry_check.unwrap_or(NEVER);
                if let Kind::Session { vacant_since, .. } = &mut queue.kind {
                    *vacant_since = progress.vacant_since;
                }
                self.out.insert(queue.id, progress.out);
            }
            Record::Held { taken, due, .. } => {
                queue.held.restore(taken.seq, Some(Hold::new(taken, due, None)))
            }
            Record::Released { seq, .. } => queue.held.restore(seq, None),
            _ => {}
        }
    }
}

impl Engine {
    fn session_by_id(&self, id: QueueId) -> Option<QueueKey> {
        let key = *self.durable.get(&id)?;
        matches!(self.queues[key].kind, Kind::Session { .. }).then_some(key)
    }

    fn restore_message(&mut self, stored: &Stored<'_>) {
        let size = stored.content.size();
        match stored.origin {
            Origin::Scheduled(due) => {
                let account = self.accounts.by_owner(stored.content.owner);
                self.schedules.insert(stored.seq, due, size, &account);
            }
            Origin::Fired { id } => drop(self.schedules.remove(id)),
            Origin::Published | Origin::Recalled { .. } | Origin::Fed { .. } => {}
        }
        // Its resend will only be confirmed, and with snapshots its value may not have been saved.
        if stored.content.retain && stored.receipt.is_some() && stored.origin == Origin::Published {
            self.retained.set(&self.revive(stored, &mut None), &mut self.accounts);
        }
        if let Some((session, ticket)) = stored.receipt.and_then(Receipt::ticket) {
            if let Some(key) = self.session_by_id(session) {
                self.ledger(key).set_received(ticket, true);
            }
        } else if let Some(receipt) = &stored.receipt {
            self.publishers.accept(receipt, stored.seq, true);
        }
        for target in &stored.targets {
            let Some(&key) = self.durable.get(&target.queue) else { continue };
            let queue = &mut self.queues[key];
            if stored.seq > queue.saved_through {
                queue.backlog.push_tail(stored.seq, size);
                queue.expiry_check =
                    queue.expiry_check.min(stored.content.expires_at.unwrap_or(NEVER));
            }
        }
    }

    /// `namesake` has the same name. Of two such queues, the one made first has been deleted.
    fn restore_queue(&mut self, id: QueueId, kind: Kind, namesake: Option<QueueKey>) {
        if let Some(key) = namesake {
            let queue = &mut self.queues[key];
            if queue.id == id {
                // A session counts as occupied from here, until its progress says otherwise.
                queue.kind = kind;
                return;
            }
            if queue.id > id {
                return;
            }
            self.remove_queue(key);
        }
        if !self.durable.contains_key(&id) {
            self.insert_queue(id, kind);
        }
    }

    fn start_queue(&mut self, key: QueueKey, out: &[Taken]) {
        let queue = &mut self.queues[key];
        // A message that is held and in the backlog too lost its progress to a torn tail.
        let first = queue.backlog.span().map_or(NEVER, |(first, _)| first);
        let doubled: Vec<_> = queue.held.range(first..).map(|(seq, _)| seq).collect();
        doubled.into_iter().for_each(|seq| drop(queue.held.remove(seq)));
        for &taken in out {
            if queue.held.get(taken.seq).is_none() {
                queue.held.insert(taken.seq, Hold::new(taken, Some(0), None));
            }
        }
        queue.recalls.iter_mut().for_each(|recall| recall.before = self.last_seq + 1);
        queue.rebill();
        let mut changed = queue.held.unsaved() > 0;
        if let Kind::Session { vacant_since: vacant_since @ None, .. } = &mut queue.kind {
            (*vacant_since, changed) = (Some(self.now.steady), true);
            queue.maybe_sent = self.last_seq;
        }
        if changed {
            self.mark_unsaved(key);
        }
        self.serve(key);
        self.arm_queue(key);
    }
}
