//! Finds the queues that a topic reaches.

mod tree;

use std::cmp::Reverse;
use std::rc::Rc;

use smallvec::SmallVec;

use crate::engine::journal::record::QueueId;
use crate::engine::model::{Charge, Meter, Qos, QueueKey, Subscription, Topic};
use tree::Tree;

/// The queues that a message reaches, oldest first. Each comes once, with the highest QoS of its
/// matching filters.
///
/// The router's cache shares the list, so change it only through `Rc::make_mut`.
pub type Route = Rc<Vec<(QueueKey, Qos)>>;

type Filters = Tree<QueueId, (QueueKey, Subscription)>;

/// The filters of all queues, and a cache of the last topic's route.
#[derive(Debug)]
pub struct Router {
    tree: Filters,
    cached_topic: Option<Topic>,
    /// Every topic that starts with this many of the cached topic's bytes has its route. Under a
    /// filter such as `sensors/#`, that spares most searches.
    decisive: usize,
    cached_route: Route,
    charge: Charge,
}

impl Router {
    pub fn new(meter: &Meter) -> Self {
        let (tree, cached_topic, cached_route) = Default::default();
        Self { tree, cached_topic, decisive: 0, cached_route, charge: meter.charge(0) }
    }

    /// The most memory that `filter` can add.
    pub fn cost(filter: &str) -> usize {
        Filters::cost(filter)
    }

    pub fn bytes(&self) -> usize {
        self.charge.bytes()
    }

    pub fn insert(&mut self, filter: &str, id: QueueId, key: QueueKey, subscription: Subscription) {
        self.tree.insert(filter, id, (key, subscription));
        self.note_change();
    }

    pub fn remove(&mut self, filter: &str, id: QueueId) {
        self.tree.remove(filter, &id);
        self.note_change();
    }

    #[inline(always)]
    pub fn route(&mut self, topic: &Topic) -> Route {
        let starts_alike = |cached: &Topic| {
            let start = cached.as_bytes().get(..self.decisive);
            start.is_some_and(|start| topic.as_bytes().starts_with(start))
        };
        if !self.cached_topic.as_ref().is_some_and(|it| it.is(topic) || starts_alike(it)) {
            self.search(topic);
        }
        self.cached_route.clone()
    }

    /// Calls `found` with the queue of each filter that matches `topic`.
    pub fn queues(&self, topic: &str, mut found: impl FnMut(QueueKey)) {
        self.tree.visit(topic, |queues| queues.iter().for_each(|&(_, (key, _))| found(key)));
    }

    /// Calls `found` with each subscription of queue `id` that matches `topic`.
    pub fn subscriptions(&self, topic: &str, id: QueueId, mut found: impl FnMut(&Subscription)) {
        self.tree.visit_key(topic, &id, |(_, subscription)| found(subscription));
    }

    fn note_change(&mut self) {
        self.cached_topic = None;
        self.charge.set(self.tree.bytes());
    }

    fn search(&mut self, topic: &Topic) {
        let (route, mut filters) =
            (Rc::make_mut(&mut self.cached_route), SmallVec::<[_; 4]>::new());
        route.clear();
        self.decisive = self.tree.visit(topic, |queues| filters.push(queues));
        if let [queues] = filters[..] {
            route.extend(queues.iter().map(|&(_, (key, subscription))| (key, subscription.qos)));
        } else {
            let mut all: SmallVec<[_; 8]> = filters.iter().copied().flatten().collect();
            all.sort_unstable_by_key(|(id, (_, subscription))| (*id, Reverse(subscription.qos)));
            all.dedup_by_key(|(id, _)| *id);
            route.extend(all.iter().map(|&&(_, (key, subscription))| (key, subscription.qos)));
        }
        self.cached_topic = Some(topic.clone());
    }
}
