//! Groups, sessions and watches, with their backlogs, retries, dead letters and quotas.
//!
//! This file makes, finds and removes queues. A message goes in through `enqueue` and out through
//! `deliver`; `save` and `load` take it to the journal and back.

mod access;
mod backlog;
mod bill;
#[cfg(feature = "cluster")]
mod cluster;
mod deliver;
mod enqueue;
mod evict;
mod kind;
mod load;
mod operate;
mod plain;
mod queue;
mod restore;
mod retries;
mod save;
mod subscribe;
mod tail;
mod trim;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Index;
use std::rc::Rc;

use slab::Slab;

use crate::engine::auth::Account;
use crate::engine::budget::Budget;
use crate::engine::context::Context;
use crate::engine::journal::record::{QueueId, Record};
use crate::engine::model::{Filter, NEVER, Name, Qos, QueueKey, Subscription, Timers};
use crate::engine::routing::Router;
use crate::engine::stats::DropCause;
#[cfg(feature = "cluster")]
pub use cluster::Outcome;
pub use deliver::{InFlight, Next, Offer, Settled};
pub use kind::{Kind, QueueLimits};
pub use load::{LOAD_MESSAGES, pick_written};
pub use operate::RetryAction;
pub use plain::PlainWatch;
pub use queue::Queue;
pub use restore::InFlightAtCrash;
pub use retries::{Retries, Retry};
pub use subscribe::{Member, RetainedReplay};

#[derive(Debug)]
pub struct Queues {
    /// A slab never shrinks, so the queues are boxed for their memory to be of use once they end.
    all: Slab<Box<Queue>>,
    /// Holds the groups and sessions, but no watches.
    by_id: BTreeMap<QueueId, QueueKey>,
    groups: BTreeMap<(Filter, Name), QueueKey>,
    sessions: BTreeMap<Name, QueueKey>,
    router: Router,
    /// Whether any queue has ever had a filter that matches more than the queue may take.
    filters_routes: bool,
    /// Whether a cluster stores the messages of the groups.
    in_cluster: bool,
    timers: Timers<QueueKey>,
    /// The queues whose progress the journal lacks, and when that is saved.
    unsaved: Vec<QueueId>,
    save_at: u64,
    /// The queues whose tails have grown, and the bytes written since such queues were last saved.
    grown: Vec<QueueId>,
    grown_by: usize,
    /// The accounts whose queues are about to be trimmed.
    over_limit: Vec<Rc<Account>>,
    /// While the disk is nearly full, a queue of this size takes no more. It is found once a second.
    large_queue: u64,
    large_queue_until: u64,
    /// The queues that wait for a read of the journal.
    reads: VecDeque<QueueId>,
}

impl Queues {
    pub fn new(budget: &Budget) -> Self {
        Self {
            all: Slab::new(),
            by_id: BTreeMap::new(),
            groups: BTreeMap::new(),
            sessions: BTreeMap::new(),
            router: Router::new(budget.state()),
            filters_routes: false,
            in_cluster: false,
            timers: Timers::default(),
            unsaved: Vec::new(),
            save_at: NEVER,
            grown: Vec::new(),
            grown_by: 0,
            over_limit: Vec::new(),
            large_queue: 0,
            large_queue_until: 0,
            reads: VecDeque::new(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Queue> {
        self.all.iter().map(|(_, queue)| &**queue)
    }

    /// Returns a copy of the keys, for a caller that changes queues as it goes.
    pub fn keys(&self) -> Vec<QueueKey> {
        self.iter().map(Queue::key).collect()
    }

    /// The groups and sessions from id `first` on, oldest first.
    pub fn stored_from(&self, first: QueueId) -> impl Iterator<Item = &Queue> {
        self.by_id.range(first..).map(|(_, &key)| &self[key])
    }

    /// Finds a group or a session.
    pub fn stored(&self, id: QueueId) -> Option<QueueKey> {
        self.by_id.get(&id).copied()
    }

    /// Finds a queue of any kind. Finding a watch takes a search.
    pub fn find(&self, id: QueueId) -> Option<QueueKey> {
        self.stored(id).or_else(|| self.iter().find(|queue| queue.id == id).map(Queue::key))
    }

    pub fn group(&self, filter: &Filter, name: &Name) -> Option<QueueKey> {
        self.groups.get(&(filter.clone(), name.clone())).copied()
    }

    pub fn session(&self, name: &str) -> Option<QueueKey> {
        self.sessions.get(name).copied()
    }

    pub fn sessions(&self) -> impl Iterator<Item = &Queue> {
        self.sessions.values().map(|&key| &self[key])
    }

    /// The groups, in the order of their filters and names.
    #[cfg(any(feature = "api", feature = "cluster"))]
    pub fn groups(&self) -> impl Iterator<Item = &Queue> {
        self.groups.values().map(|&key| &self[key])
    }

    pub fn get(&self, key: QueueKey) -> Option<&Queue> {
        self.all.get(key).map(Box::as_ref)
    }

    /// Every key is below this.
    #[cfg(feature = "api")]
    pub fn capacity(&self) -> usize {
        self.all.capacity()
    }

    /// Roughly how much of a snapshot the groups and sessions take.
    pub fn snapshot_bytes(&self) -> u64 {
        512 * self.by_id.len() as u64
    }

    pub fn in_cluster(&self) -> bool {
        self.in_cluster
    }

    /// Makes a queue, and stores its definition.
    pub fn create(&mut self, kind: Kind, ephemeral: bool, cx: &mut Context) -> QueueKey {
        let key = self.insert(cx.journal.next_seq(), kind, cx);
        self.all[key].set_ephemeral(ephemeral, &cx.limits);
        self.define(key, &mut cx.journal);
        key
    }

    /// Deletes a queue that has no members, with all its messages.
    pub fn delete(&mut self, key: QueueKey, cx: &mut Context) {
        let queue = self.remove(key);
        if !queue.is_watch() {
            cx.journal.add_garbage(queue.bytes());
            cx.journal.write(&Record::Deleted { queue: queue.id });
        }
    }

    pub fn deadline(&self) -> u64 {
        self.timers.next()
    }

    /// Takes a queue whose timer is due, and says whether the queue has ended. The caller deletes
    /// one that has ended. It serves any other, and then calls [`arm`](Self::arm).
    pub fn poll_timer(&mut self, cx: &mut Context) -> Option<(QueueKey, bool)> {
        let now = cx.now.steady;
        let queue = &mut self.all[self.timers.pop_due(now)?];
        // A retry may suit a member that the message at the front did not.
        (queue.timer, queue.stalled) = (NEVER, false);
        let (ended, left) = (queue.ends_at(&cx.limits) <= now, queue.messages() - queue.in_flight);
        if ended && left > 0 {
            cx.stats.note_drop(now, DropCause::SessionExpired, Some(queue.id), &queue.kind, left);
        }
        Some((queue.key, ended))
    }

    /// Sets a queue's timer for its next retry, expiry check or end.
    pub fn arm(&mut self, key: QueueKey, cx: &Context) {
        let (now, queue) = (cx.now.steady, &mut self.all[key]);
        // An expiry check that is already due waits for a read, which will arm the next check.
        let waits = [queue.retries.next_due(now), Some(queue.expiry_check)];
        let deadline = waits.into_iter().flatten().filter(|&at| at > now);
        let deadline = deadline.fold(queue.ends_at(&cx.limits), u64::min);
        self.timers.arm(key, &mut queue.timer, deadline);
    }

    /// Adds a new or restored queue to the tables.
    fn insert(&mut self, id: QueueId, kind: Kind, cx: &mut Context) -> QueueKey {
        let key = self.all.insert(Box::new(Queue::new(self.all.vacant_key(), id, kind, cx)));
        let account = match &self.all[key].kind {
            Kind::Watch => return key,
            Kind::Session { name, .. } => {
                self.sessions.insert(name.clone(), key);
                cx.accounts.by_key(name.account())
            }
            Kind::Group { name, filter } => {
                self.groups.insert((filter.clone(), name.clone()), key);
                self.insert_filter(key, filter.clone(), Subscription::plain(Qos::AtLeastOnce));
                #[cfg(feature = "cluster")]
                if self.in_cluster {
                    self.all[key].move_to_cluster();
                }
                cx.accounts.by_key(None)
            }
        };
        self.all[key].set_account(&account);
        self.all[key].next_id = self.by_id.range(id..).next().map_or(0, |(&next, _)| next);
        self.set_next_id(id, id);
        self.by_id.insert(id, key);
        key
    }

    fn remove(&mut self, key: QueueKey) -> Box<Queue> {
        let mut queue = self.all.remove(key);
        self.timers.disarm(key, &mut queue.timer);
        queue.filters.keys().for_each(|filter| self.router.remove(filter, queue.id));
        if self.by_id.remove(&queue.id).is_some() {
            self.set_next_id(queue.id, queue.next_id);
        }
        match &queue.kind {
            Kind::Group { name, filter } => self.groups.remove(&(filter.clone(), name.clone())),
            Kind::Session { name, .. } => self.sessions.remove(name),
            Kind::Watch => None,
        };
        queue
    }

    /// Tells the queue before `id` which one follows it now.
    fn set_next_id(&mut self, id: QueueId, next_id: QueueId) {
        if let Some((_, &key)) = self.by_id.range(..id).next_back() {
            self.all[key].next_id = next_id;
        }
    }
}

impl Index<QueueKey> for Queues {
    type Output = Queue;

    #[inline(always)]
    fn index(&self, key: QueueKey) -> &Queue {
        &self.all[key]
    }
}
