//! The engine as a node of a cluster. `docs/cluster.md` describes the whole.
//!
//! What is published here reaches this node's watches and sessions as usual, and also the outbox: a
//! session whose member passes it on to the cluster. What is published on other nodes is fed in to
//! the same watches and sessions. Groups get neither: they fetch from the cluster, in `groups`.

mod groups;
mod outbox;
mod schedules;
mod view;

use std::collections::{BTreeMap, BTreeSet};

use motemq_wire::Code;

use crate::engine::clients::Clients;
use crate::engine::journal::Waiters;
use crate::engine::journal::record::QueueId;
use crate::engine::model::{ClientId, Filter, Owner, QueueKey, Refusal};
use crate::engine::queues::{Queue, Queues};
pub use groups::{ClusterGroup, Demand};
pub use outbox::{Confirm, ScheduleOption};
use schedules::ScheduleBills;
pub use view::{ClusterView, NodeView};

/// Each node's message ids have a number of their own in the bits from here up.
pub const NODE_BITS: u32 = 52;

#[derive(Debug, Default)]
pub struct Node {
    outbox: QueueKey,
    /// Whether confirms wait for the cluster.
    replicates: bool,
    /// The most that the cluster takes of topic, options and payload together.
    max_size: usize,
    /// Why the cluster takes nothing, if so.
    error: Option<Refusal>,
    /// The confirms that wait only for the cluster.
    unreplicated: Waiters,
    /// Each counts as an answer that its client is owed, which bounds their number.
    requests: Vec<Request>,
    wakeups: BTreeSet<Wakeup>,
    groups: BTreeMap<QueueId, groups::GroupState>,
    schedules: ScheduleBills,
}

/// Names the task of the cluster layer that has something to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wakeup {
    Requests,
    Feed,
    Group(QueueId),
}

/// A client's request that only the cluster can carry out.
#[derive(Debug)]
pub struct Request {
    pub client: ClientId,
    pub number: u64,
    pub kind: RequestKind,
}

#[derive(Debug)]
pub enum RequestKind {
    /// A watch or a session has a new filter.
    Feed {
        queue: QueueId,
        filter: Filter,
    },
    Join(QueueId),
    Delete(QueueId),
    /// Without an `owner`, anyone's schedule may be cancelled.
    Cancel {
        id: u64,
        owner: Option<Owner>,
    },
}

impl Node {
    pub fn new(outbox: QueueKey, replicates: bool, max_size: usize) -> Self {
        Self { outbox, replicates, max_size, ..Self::default() }
    }

    /// Checks that the groups are empty, since the cluster cannot take their messages over.
    pub fn check_groups(queues: &Queues) -> Result<(), Refusal> {
        let Some(group) = queues.groups().find(|group| group.bytes() > 0) else { return Ok(()) };
        let why = format_args!(
            "{} still has messages, which a cluster cannot take over; start without the cluster \
             and drain or purge it",
            group.kind()
        );
        Err(Refusal::new(Code::UNSUPPORTED, why))
    }

    pub fn ask(&mut self, client: ClientId, number: u64, kind: RequestKind, clients: &mut Clients) {
        clients.begin_wait(client);
        self.requests.push(Request { client, number, kind });
        self.wakeups.insert(Wakeup::Requests);
    }

    pub fn schedules(&mut self) -> &mut ScheduleBills {
        &mut self.schedules
    }

    pub fn take_requests(&mut self) -> Vec<Request> {
        std::mem::take(&mut self.requests)
    }

    pub fn poll_wakeup(&mut self) -> Option<Wakeup> {
        self.wakeups.pop_first()
    }
}

impl RequestKind {
    /// The request for a subscription to `queue`.
    pub fn subscribe(queue: &Queue, filter: Filter) -> Self {
        if queue.in_cluster() {
            Self::Join(queue.id())
        } else {
            Self::Feed { queue: queue.id(), filter }
        }
    }
}
