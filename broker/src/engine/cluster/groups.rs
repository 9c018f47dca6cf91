//! The cluster's groups, as one node has them.
//!
//! The cluster stores the messages. A node fetches as many as its members have room for, delivers
//! them as usual, and reports the outcome of each. It stores none of that.

use super::{Node, Wakeup};
use crate::engine::budget::Budget;
use crate::engine::clients::Clients;
use crate::engine::journal::record::QueueId;
use crate::engine::model::{Depth, Filter, Name};
use crate::engine::queues::{Kind, Outcome, Queue};

/// The most messages that one group has fetched at a time.
const MAX_FETCHED: u64 = 4096;

#[derive(Debug, Default)]
pub struct GroupState {
    /// The outcomes of fetched messages, by their sequence numbers, until they are reported.
    outcomes: Vec<(u64, Outcome)>,
    /// The group's messages and members on all nodes, and the position of its oldest message.
    totals: (Depth, usize, u64),
}

/// Says which group of the cluster a queue stands for.
#[derive(Clone, Debug)]
pub struct ClusterGroup {
    pub queue: QueueId,
    pub name: Name,
    pub filter: Filter,
    pub is_permanent: bool,
    /// These two count only this node.
    pub members: u64,
    pub in_flight: u64,
}

/// How many more messages a group's members could take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Demand {
    /// No member takes any.
    Nobody,
    /// The group has ended on this node.
    Ended,
    Room(u64),
}

impl Node {
    pub fn add_outcome(&mut self, group: QueueId, seq: u64, outcome: Outcome) {
        self.groups.entry(group).or_default().outcomes.push((seq, outcome));
        self.wakeups.insert(Wakeup::Group(group));
    }

    /// Wakes the task of a group whose members have changed.
    pub fn wake_group(&mut self, queue: &Queue) {
        self.wakeups.extend(queue.in_cluster().then(|| Wakeup::Group(queue.id())));
    }

    /// Forgets a group that is being deleted, once its last outcomes have been taken.
    pub fn end_group(&mut self, queue: &Queue) {
        self.wake_group(queue);
        if self.groups.get(&queue.id()).is_some_and(|group| group.outcomes.is_empty()) {
            self.groups.remove(&queue.id());
        }
    }

    /// Takes a group's outcomes, and says how many more messages it wants. `queue` is `None` if the
    /// group has ended. [`Wakeup::Group`] comes when either may have changed.
    pub fn poll_group(
        &mut self,
        id: QueueId,
        queue: Option<&Queue>,
        clients: &Clients,
        budget: &Budget,
    ) -> (Vec<(u64, Outcome)>, Demand) {
        let Some(queue) = queue else {
            return (self.groups.remove(&id).unwrap_or_default().outcomes, Demand::Ended);
        };
        let members = queue.members().iter().map(|member| &clients[member.client]);
        let windows =
            members.filter(|it| !it.is_asleep()).map(|it| u64::from(it.settings().window));
        let waiting_bytes = queue.bytes() - queue.in_flight_bytes();
        let demand = match windows.sum::<u64>().min(MAX_FETCHED) {
            0 => Demand::Nobody,
            _ if waiting_bytes > budget.head_limit() as u64 || !budget.has_room(0) => {
                Demand::Room(0)
            }
            window => Demand::Room(window.saturating_sub(queue.messages())),
        };
        (std::mem::take(&mut self.groups.entry(id).or_default().outcomes), demand)
    }

    pub fn set_totals(&mut self, group: QueueId, depth: Depth, members: usize, oldest: u64) {
        self.groups.entry(group).or_default().totals = (depth, members, oldest);
    }

    /// A group's messages and members on all nodes, and the position of its oldest message.
    pub fn totals(&self, group: QueueId) -> (Depth, usize, u64) {
        self.groups.get(&group).map(|group| group.totals).unwrap_or_default()
    }
}

impl ClusterGroup {
    pub fn of(queue: &Queue) -> Option<Self> {
        let Kind::Group { name, filter } = queue.kind() else { return None };
        queue.in_cluster().then(|| Self {
            queue: queue.id(),
            name: name.clone(),
            filter: filter.clone(),
            is_permanent: !queue.is_ephemeral(),
            members: queue.members().len() as u64,
            in_flight: queue.in_flight(),
        })
    }
}
