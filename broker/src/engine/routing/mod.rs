//! Finds the queues that a topic reaches.

mod tree;

use std::rc::Rc;

use crate::engine::model::{Qos, QueueKey, Subscription, Topic};
use tree::Tree;

/// The queues that a message reaches, each once, with the highest QoS of its matching filters.
///
/// The router's cache shares the list, so change it only through `Rc::make_mut`.
pub type Route = Rc<Vec<(QueueKey, Qos)>>;

/// The filters of all queues, and a cache of the last topic's route.
#[derive(Debug, Default)]
pub struct Router {
    tree: Tree<QueueKey, Subscription>,
    cached_topic: Option<Topic>,
    cached_route: Route,
}

impl Router {
    /// The most memory that `filter` can add.
    pub fn cost(filter: &str) -> usize {
        Tree::<QueueKey, Subscription>::cost(filter)
    }

    pub fn insert(&mut self, filter: &str, key: QueueKey, subscription: Subscription) {
        self.tree.insert(filter, key, subscription);
        self.cached_topic = None;
    }

    pub fn remove(&mut self, filter: &str, key: QueueKey) {
        self.tree.remove(filter, &key);
        self.cached_topic = None;
    }

    #[inline(always)]
    pub fn route(&mut self, topic: &Topic) -> Route {
        if !self.cached_topic.as_ref().is_some_and(|cached| cached.is(topic)) {
            self.search(topic);
        }
        self.cached_route.clone()
    }

    /// Calls `found` with the queue of each filter that matches `topic`.
    pub fn queues(&self, topic: &str, mut found: impl FnMut(QueueKey)) {
        self.tree.visit(topic, |queues| queues.iter().for_each(|&(key, _)| found(key)));
    }

    /// Calls `found` with each subscription of queue `key` that matches `topic`.
    pub fn subscriptions(&self, topic: &str, key: QueueKey, found: impl FnMut(&Subscription)) {
        self.tree.visit_key(topic, &key, found);
    }

    fn search(&mut self, topic: &Topic) {
        let (route, mut filters) = (Rc::make_mut(&mut self.cached_route), 0);
        route.clear();
        self.tree.visit(topic, |queues| {
            filters += 1;
            route.extend(queues.iter().map(|(key, subscription)| (*key, subscription.qos)));
        });
        if filters > 1 {
            route.sort_unstable_by_key(|&(key, qos)| (key, std::cmp::Reverse(qos)));
            route.dedup_by_key(|&mut (key, _)| key);
        }
        self.cached_topic = Some(topic.clone());
    }
}
