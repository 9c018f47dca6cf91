//! The engine as a node of a cluster. `docs/cluster.md` describes the whole.
//!
//! What is published here reaches this node's watches and sessions as ever, and one more session,
//! the outbox, whose member passes it to the cluster. What is published elsewhere is
//! [fed](Engine::feed_in) to them. Groups get neither: [`shared`](super::shared) has those.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use motemq_wire::Code;
use motemq_wire::options::AT;
use serde::{Deserialize, Serialize};

use super::link::{prefixed, split_first};
use super::memory::Share;
use super::model::{
    ClientId, Content, Due, Filter, Message, NEVER, Name, Output, Owner, Qos, Refusal, Topic,
    UPLINK,
};
use super::publish::Safety;
use super::record::{Origin, QueueId};
use super::state::{Answer, Kind, Outcome, QueueKey, Waiter, Waiters};
use super::{Engine, Publish};

/// The outbox is kept as an uplink's queue is, under a name that none can have.
pub const OUTBOX: &str = "(cluster)";
/// Each node's ids have a number of their own in the bits from here up.
pub const NODE_BITS: u32 = 52;

#[derive(Debug)]
pub(super) struct Node {
    outbox: QueueKey,
    /// Whether confirms wait for the cluster.
    replicates: bool,
    /// The most that the cluster takes of topic, options and payload.
    max_size: usize,
    trouble: Option<Refusal>,
    /// Confirms that have only the cluster left to wait for.
    parked: Waiters,
    /// Each counts as an answer that its client is owed, which bounds them.
    requests: Vec<Request>,
    bells: BTreeSet<Bell>,
    /// The last outcomes of groups that have ended here.
    pub ended: BTreeMap<QueueId, Vec<(u64, Outcome)>>,
}

/// Which of the cluster's tasks has something to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bell {
    Requests,
    Feed,
    Group(QueueId),
}

/// What a client has asked that only the cluster can do. It is answered by
/// [`grant`](Engine::grant).
#[derive(Debug)]
pub struct Request {
    client: ClientId,
    number: u64,
    pub wish: Wish,
}

#[derive(Debug)]
pub enum Wish {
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

/// What a schedule bears, as an option, until the cluster has it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Later {
    /// By the wall clock.
    pub due_at: u64,
    pub ttl: Option<u64>,
    pub retain: bool,
}

/// The cluster as this node last saw it.
#[derive(Clone, Debug, Default)]
pub struct ClusterView {
    pub name: String,
    pub last_error: Option<String>,
    pub replicas: u64,
    pub used_bytes: u64,
    pub quota_bytes: u64,
    pub scheduled: u64,
    pub nodes: Vec<NodeView>,
}

/// What a node tells the others of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeView {
    pub id: u64,
    pub name: String,
    pub clients: u64,
    /// Messages in its outbox.
    pub unsent: u64,
    /// For each group that has members there: its consumer, those members and their deliveries.
    pub groups: BTreeMap<String, (u64, u64)>,
    #[serde(skip)]
    pub is_up: bool,
    #[serde(skip)]
    pub is_this: bool,
}

impl Later {
    /// The one that `options` start with, and the options after it.
    pub fn split(options: &[u8]) -> Option<(Self, &[u8])> {
        let (value, rest) = split_first(options, AT)?;
        Some((postcard::from_bytes(value).ok()?, rest))
    }
}

impl Engine {
    /// Makes this a node, before any client connects. Returns whether that is for the first time.
    pub fn become_node(&mut self, replicates: bool, max_size: usize) -> Result<bool, Refusal> {
        if let Some(&key) = self.groups.values().find(|&&key| self.queues[key].bytes() > 0) {
            let why = format_args!(
                "{} still has messages, which a cluster cannot take over; start without the \
                 cluster and drain or purge it",
                self.queues[key].kind
            );
            return Err(Refusal::new(Code::UNSUPPORTED, why));
        }
        let name = Name::stored(&format!("{UPLINK}{OUTBOX}")).within(Some(&Name::operator()));
        let is_new = !self.sessions.contains_key(&name);
        let member = self.attach_outbox()?;
        let outbox = self.own_queue(member);
        self.detach_uplink(member);
        self.groups.values().for_each(|&key| self.queues[key].share());
        (self.screens_routes, self.reached_by) = (true, None);
        let (trouble, parked, requests, bells, ended) = Default::default();
        self.node = Some(Box::new(Node {
            outbox,
            replicates,
            max_size,
            trouble,
            parked,
            requests,
            bells,
            ended,
        }));
        Ok(is_new)
    }

    /// Joins the outbox, with no window yet.
    pub fn attach_outbox(&mut self) -> Result<ClientId, Refusal> {
        self.attach_link(OUTBOX, false)
    }

    pub fn is_node(&self) -> bool {
        // The first half lets a build without the feature drop what only a node does.
        cfg!(feature = "cluster") && self.node.is_some()
    }

    /// The same for as long as the data folder is.
    pub fn node_id(&self) -> u64 {
        self.links.first_run().public
    }

    /// How many messages the cluster has yet to take.
    pub fn unsent(&self) -> u64 {
        let outbox = self.node.iter().map(|node| &self.queues[node.outbox]);
        outbox.map(|queue| queue.backlog.messages() + queue.out_messages).sum()
    }

    /// Why the cluster takes nothing, if so.
    pub fn cluster_trouble(&self) -> Option<&Refusal> {
        self.node.as_ref()?.trouble.as_ref()
    }

    /// The same, if confirms wait for the cluster.
    pub fn replication_trouble(&self) -> Option<&Refusal> {
        self.node.as_ref().filter(|node| node.replicates)?.trouble.as_ref()
    }

    pub fn set_cluster_limit(&mut self, max_size: usize) {
        self.node.iter_mut().for_each(|node| node.max_size = max_size);
    }

    /// Refuses the publishes that need the cluster, or with `None` takes them again.
    pub fn set_cluster_trouble(&mut self, trouble: Option<Refusal>) {
        let Some(node) = &mut self.node else { return };
        node.trouble.clone_from(&trouble);
        if let Some(refusal) = trouble {
            for (id, number) in std::mem::take(&mut node.parked).abandon_publishes() {
                self.abandon_request(id, number, &refusal);
            }
        }
    }

    /// Sends the confirms of what has left the outbox.
    pub fn confirm_replicated(&mut self) {
        let through = self.replicated_through();
        while let Some(waiter) = self.node.as_mut().and_then(|node| node.parked.pop_safe(through)) {
            self.answer_waiter(waiter);
        }
    }

    /// The cluster has every message up to this sequence number.
    pub fn replicated_through(&self) -> u64 {
        let Some(node) = &self.node else { return NEVER };
        let queue = &self.queues[node.outbox];
        let flights =
            queue.members.iter().map(|member| &self.clients[member.client.slot()].flights);
        (flights.filter_map(|flights| Some(flights.front()?.taken.seq)))
            .chain(queue.held.due(NEVER).next().map(|(seq, _)| seq))
            .chain(queue.backlog.span().map(|(first, _)| first))
            .min()
            .map_or(NEVER, |oldest| oldest - 1)
    }

    pub fn poll_bell(&mut self) -> Option<Bell> {
        self.node.as_mut()?.bells.pop_first()
    }

    pub fn take_requests(&mut self) -> Vec<Request> {
        self.node.as_mut().map(|node| std::mem::take(&mut node.requests)).unwrap_or_default()
    }

    pub fn grant(&mut self, request: &Request, result: Result<(), Refusal>) {
        let &Request { client: id, number, ref wish } = request;
        let mut defined_at = 0;
        if let Wish::Feed { queue, .. } | Wish::Join(queue) = *wish {
            let own = self.is_open(id).then(|| self.clients[id.slot()].own_queue).flatten();
            let key = own.filter(|&key| self.queues[key].id == queue);
            if let Some(key) = key.or_else(|| self.durable.get(&queue).copied()) {
                // Only now does this node have the cluster's latest retained values.
                for recall in
                    self.queues[key].recalls.iter_mut().filter(|it| it.paused_until == NEVER)
                {
                    (recall.paused_until, recall.before) = (0, self.last_seq + 1);
                }
                defined_at = self.subscribed_at(key, own);
                self.serve(key);
            }
        }
        match result {
            Err(refusal) => self.abandon_request(id, number, &refusal),
            Ok(()) if self.is_open(id) => {
                self.clients[id.slot()].answers_owed -= 1;
                self.answer_when_safe(id, number, defined_at);
            }
            Ok(()) => {}
        }
    }

    /// The filters of this node's watches and sessions.
    pub fn fed_filters(&self) -> impl Iterator<Item = &Filter> {
        let own = self.queues.iter().filter(|(_, queue)| !matches!(queue.kind, Kind::Group { .. }));
        own.flat_map(|(_, queue)| queue.filters.keys())
    }

    /// Routes another node's message. Returns what to pass to [`has_kept`](Self::has_kept).
    pub fn feed_in(&mut self, id: u64, content: &Content<'_>) -> Result<u64, Refusal> {
        self.admit_traffic(content.size() as usize + Message::MEMORY_OVERHEAD)?;
        let topic = Topic::stored(content.topic);
        self.note_topic(&topic, content.options, content.payload);
        self.find_queues(&topic);
        let (mut reached, seq) = (std::mem::take(&mut self.reached), self.next_seq());
        self.reached_by = None;
        reached.retain(|&(key, _)| self.node.as_ref().is_some_and(|node| node.outbox != key));
        let mut message = Message::new(seq, topic, content, &self.traffic);
        (message.id, message.routed_at) = (id, self.now.steady);
        let origin = Origin::Fed { id };
        let safety = self.enqueue(Rc::new(message), &reached, origin, None);
        if safety != Safety::Nothing
            && content.qos != Qos::AtMostOnce
            && self.patient_due() != NEVER
        {
            if safety != (Safety::DiskOrAcks { patient: true }) {
                self.hurry();
            }
            let answer = Answer::Confirm { matched: true, or_acked: true };
            self.journal.waiters.insert(Waiter { seq, client: None, number: 0, answer });
        }
        reached.iter().for_each(|&(key, _)| self.serve(key));
        self.reached = reached;
        Ok(seq)
    }

    /// Whether a message that was fed in is as safe here as a confirmed one. [`Bell::Feed`] rings
    /// when one has become so.
    pub fn has_kept(&self, seq: u64) -> bool {
        self.journal.waiters.answer_for(seq).is_none()
    }

    /// Takes a retained value from the cluster, and delivers nothing.
    pub fn mirror_retained(&mut self, id: u64, content: &Content<'_>) {
        let old = self.retained.get(content.topic);
        // Of two values from one node, the later has the higher id.
        if old.is_some_and(|old| old.id >> NODE_BITS == id >> NODE_BITS && old.id >= id) {
            return;
        }
        let growth = (content.size() as usize).saturating_sub(old.map_or(0, |old| old.cost()));
        if growth > 0 && !content.payload.is_empty() && self.is_over(Share::Stored, growth) {
            let cause = super::DropCause::Memory;
            return self.stats.note_drop(self.now.steady, cause, &"the retained values", 1);
        }
        let seq = self.next_seq();
        let mut value = Message::new(seq, Topic::stored(content.topic), content, &self.traffic);
        value.id = id;
        let value = Rc::new(value);
        if self.retained.set(&value, &mut self.accounts) {
            self.retained.mark_unsaved(&value);
            self.mark_retained_unsaved();
        }
    }

    pub(super) fn ring(&mut self, bell: Bell) {
        self.node.iter_mut().for_each(|node| node.bells.extend([bell]));
    }

    pub(super) fn ask_cluster(&mut self, client: ClientId, number: u64, wish: Wish) {
        self.clients[client.slot()].answers_owed += 1;
        self.node.as_mut().expect("only a node asks").requests.push(Request {
            client,
            number,
            wish,
        });
        self.ring(Bell::Requests);
    }

    /// Where a message goes that is published here, besides this node's own subscribers.
    pub(super) fn outbox(&self) -> Option<QueueKey> {
        self.node.as_ref().map(|node| node.outbox)
    }

    /// The options with which a schedule goes through the outbox at once.
    pub(super) fn postponed(&self, publish: &Publish<'_>, due: Due) -> Vec<u8> {
        let due_at = match due {
            Due::Steady(at) => self.now.wall_at(at),
            Due::Wall(at) => at,
        };
        prefixed(AT, &Later { due_at, ttl: publish.ttl, retain: publish.retain }, publish.options)
    }

    /// Checks that the cluster can take a message, whose queues have been found.
    pub(super) fn admit_to_cluster(&mut self, content: &Content<'_>) -> Result<(), Refusal> {
        let Some(node) = &self.node else { return Ok(()) };
        let len = content.topic.len() + content.options.len() + content.payload.len();
        if len > node.max_size {
            let why = format_args!(
                "the message has {len} bytes with its topic, and NATS's max_payload leaves room \
                 for {}; send less, or raise that",
                node.max_size
            );
            return Err(Refusal::new(Code::TOO_LARGE, why));
        }
        if content.options.first() == Some(&AT) {
            self.reached.retain(|&(key, _)| key == node.outbox);
            self.reached_by = None;
        }
        let waits = node.replicates && content.qos != Qos::AtMostOnce;
        node.trouble.clone().filter(|_| waits).map_or(Ok(()), Err)
    }

    /// Holds a confirm back until the cluster has its message. Returns whether it did.
    pub(super) fn park(&mut self, waiter: Waiter) -> bool {
        let through = self.replicated_through();
        let Some(node) = &mut self.node else { return false };
        let Some(client) = waiter.client else {
            self.ring(Bell::Feed);
            return false;
        };
        let is_confirm = matches!(waiter.answer, Answer::Confirm { .. });
        if !is_confirm || !node.replicates || waiter.seq <= through {
            return false;
        }
        match node.trouble.clone() {
            Some(refusal) => self.abandon_request(client, waiter.number, &refusal),
            None => node.parked.insert(waiter),
        }
        true
    }

    /// Confirms a message that needs nothing more of this node's disk.
    #[inline]
    pub(super) fn confirm(&mut self, id: ClientId, number: u64, seq: u64, matched: bool) {
        if !self.is_node() {
            return self.answer(id, Output::Confirm { number, id: seq, matched });
        }
        self.clients[id.slot()].answers_owed += 1;
        let answer = Answer::Confirm { matched, or_acked: false };
        self.answer_waiter(Waiter { seq, client: Some(id), number, answer });
    }
}
