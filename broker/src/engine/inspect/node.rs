//! What the tasks of a cluster's node read of the engine.

use super::{Inspector, Source};
use crate::engine::cluster::ClusterGroup;
use crate::engine::model::{Filter, Refusal};

impl<'a> Inspector<'a> {
    /// How many messages the cluster has yet to take.
    pub fn unsent(self) -> u64 {
        self.node.map_or(0, |node| node.unsent(self.queues))
    }

    /// How many clients are online, apart from the outbox's own.
    pub fn node_clients(self) -> u64 {
        self.clients.iter().filter(|client| !client.is_asleep()).count().saturating_sub(1) as u64
    }

    /// Why the cluster takes nothing, if so.
    pub fn cluster_error(self) -> Option<&'a Refusal> {
        self.node?.error()
    }

    /// The filters of this node's watches and sessions, which the cluster must feed.
    pub fn fed_filters(self) -> impl Iterator<Item = &'a Filter> {
        self.queues
            .iter()
            .filter(|queue| !queue.in_cluster())
            .flat_map(|queue| queue.filters().keys())
    }

    pub fn cluster_groups(self) -> Vec<ClusterGroup> {
        self.queues.groups().filter_map(ClusterGroup::of).collect()
    }

    /// Whether it is the cluster that stores these messages.
    pub fn is_in_cluster(self, source: Source) -> bool {
        match source {
            #[cfg(feature = "api")]
            Source::Schedules => self.node.is_some(),
            #[cfg(feature = "api")]
            Source::Queue(_, super::MessageState::InFlight) => false,
            Source::Queue(id, _) => {
                self.queues.stored(id).is_some_and(|key| self.queues[key].in_cluster())
            }
        }
    }
}
