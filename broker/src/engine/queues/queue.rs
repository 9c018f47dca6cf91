//! One queue. Groups, sessions and watches differ only in their [`Kind`] and their limits.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use smallvec::SmallVec;

use super::access::PermissionFilter;
use super::backlog::Backlog;
use super::bill::QueueBill;
use super::trim::Trim;
use super::{Kind, Member, QueueLimits, RetainedReplay, Retries};
use crate::engine::auth::Account;
use crate::engine::context::Context;
use crate::engine::journal::record::QueueId;
use crate::engine::model::{
    Charge, Depth, Filter, Limits, NEVER, QueueKey, QueuePolicy, Subscription,
};

/// Other parts of the engine can only read a queue. [`Queues`](super::Queues) makes every change.
#[derive(Debug)]
pub struct Queue {
    pub(super) key: QueueKey,
    pub(super) id: QueueId,
    /// The id of the next group or session, or 0 for the newest.
    pub(super) next_id: QueueId,
    pub(super) kind: Kind,
    pub(super) limits: QueueLimits,
    pub(super) policy: Option<Box<QueuePolicy>>,
    /// For an ephemeral group, how many MQTT sessions are subscribed. It ends with the last one.
    pub(super) subscribed_sessions: Option<u32>,
    /// Whether this is an ephemeral group that has ended, and is kept only for its policy.
    pub(super) is_suspended: bool,
    /// Whether this is a group whose messages a cluster stores.
    pub(super) in_cluster: bool,
    /// How often a client has resumed this session, up to a limit.
    pub(super) times_resumed: u8,

    pub(super) filters: BTreeMap<Filter, Subscription>,
    /// Whether a subscription of its client has ever had options besides a QoS.
    pub(super) has_options: bool,
    pub(super) replays: VecDeque<RetainedReplay>,

    /// Counts its bytes against the account that made it. A watch has no bill.
    pub(super) bill: Option<QueueBill>,
    /// The accounts that have joined a group. It is empty if only anonymous clients have.
    pub(super) users: Vec<Rc<Account>>,
    pub(super) permission_filter: Option<Box<PermissionFilter>>,

    pub(super) backlog: Backlog,
    pub(super) retries: Retries,
    pub(super) in_flight: u64,
    pub(super) in_flight_bytes: u64,
    /// Since when its members have had deliveries, and have answered none. Otherwise `NEVER`.
    pub(super) unanswered_since: u64,
    pub(super) dropped: u64,
    pub(super) trim: Trim,

    pub(super) members: SmallVec<[Member; 1]>,
    /// The index of the member that is offered the next message first.
    pub(super) turn: usize,
    /// No member had room for the next message, and none has made room since.
    pub(super) stalled: bool,
    /// Its acks come too late to save a write.
    pub(super) acks_late: bool,
    /// When the oldest message may have expired.
    pub(super) expiry_check: u64,
    pub(super) timer: u64,

    /// The sequence number of the latest record that changed its definition.
    pub(super) defined_at: u64,
    /// Its last stored progress counted messages up to here.
    pub(super) saved_through: u64,
    pub(super) unsaved: bool,
    /// Whether its tail has grown since its last stored progress.
    pub(super) grown: bool,
    pub(super) wants_read: bool,
    pub(super) charge: Charge,
}

impl Queue {
    /// The struct, and its first nodes in the maps.
    pub const COST: usize = size_of::<Self>() + 520;

    pub(super) fn new(key: QueueKey, id: QueueId, kind: Kind, cx: &Context) -> Self {
        let meter = cx.budget.state();
        Self {
            key,
            id,
            next_id: 0,
            limits: kind.limits(false, QueuePolicy::default(), &cx.limits),
            policy: None,
            subscribed_sessions: None,
            is_suspended: false,
            in_cluster: false,
            times_resumed: 0,
            filters: BTreeMap::new(),
            has_options: false,
            replays: VecDeque::new(),
            bill: None,
            users: Vec::new(),
            permission_filter: None,
            backlog: Backlog::new(&cx.budget),
            retries: Retries::new(kind.name().is_some(), meter),
            in_flight: 0,
            in_flight_bytes: 0,
            unanswered_since: NEVER,
            dropped: 0,
            trim: Trim::NONE,
            members: SmallVec::new(),
            turn: 0,
            stalled: false,
            acks_late: false,
            expiry_check: NEVER,
            timer: NEVER,
            defined_at: id,
            saved_through: id,
            unsaved: false,
            grown: false,
            wants_read: false,
            charge: meter.charge(Self::COST + kind.name().map_or(0, |name| name.len())),
            kind,
        }
    }

    pub fn key(&self) -> QueueKey {
        self.key
    }

    pub fn id(&self) -> QueueId {
        self.id
    }

    pub fn kind(&self) -> &Kind {
        &self.kind
    }

    pub fn limits(&self) -> QueueLimits {
        self.limits
    }

    pub fn policy(&self) -> QueuePolicy {
        self.policy.as_deref().copied().unwrap_or_default()
    }

    pub fn filters(&self) -> &BTreeMap<Filter, Subscription> {
        &self.filters
    }

    pub fn members(&self) -> &[Member] {
        &self.members
    }

    pub fn backlog(&self) -> &Backlog {
        &self.backlog
    }

    pub fn retries(&self) -> &Retries {
        &self.retries
    }

    pub fn in_flight(&self) -> u64 {
        self.in_flight
    }

    pub fn in_flight_bytes(&self) -> u64 {
        self.in_flight_bytes
    }

    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// For how long its members have held messages without acking or failing any.
    #[cfg(feature = "api")]
    pub fn unanswered_for(&self, now: u64) -> Option<u64> {
        now.checked_sub(self.unanswered_since)
    }

    /// Whether the account that made it has been removed.
    #[cfg(feature = "api")]
    pub fn is_revoked(&self) -> bool {
        self.account().is_some_and(|account| !account.exists())
    }

    /// Whether it is an ephemeral group that an operator has given a policy.
    pub fn outlives_its_sessions(&self) -> bool {
        self.is_ephemeral() && self.policy() != QueuePolicy::default()
    }

    /// About how many messages it would drop at once under another policy.
    #[cfg(feature = "api")]
    pub fn excess_under(&self, policy: QueuePolicy, limits: &Limits) -> u64 {
        let limits = self.kind.limits(self.is_ephemeral(), policy, limits);
        let (messages, bytes) =
            (self.messages() - self.in_flight, self.bytes() - self.in_flight_bytes);
        let excess = u128::from(self.bytes().saturating_sub(limits.quota).min(bytes));
        match limits.when_full {
            crate::engine::model::WhenFull::Reject => 0,
            _ => (excess * u128::from(messages)).div_ceil(bytes.max(1).into()) as u64,
        }
    }

    /// The journal must be safe up to here for the queue and its filters to survive a crash.
    pub fn defined_at(&self) -> u64 {
        if self.is_durable() { self.defined_at } else { 0 }
    }

    #[cfg(any(feature = "api", feature = "cluster"))]
    pub fn in_cluster(&self) -> bool {
        self.in_cluster
    }

    pub fn is_watch(&self) -> bool {
        matches!(self.kind, Kind::Watch)
    }

    pub fn is_session(&self) -> bool {
        matches!(self.kind, Kind::Session { .. })
    }

    pub fn is_ephemeral(&self) -> bool {
        self.subscribed_sessions.is_some()
    }

    /// Whether its messages go to this broker's disk.
    pub fn is_durable(&self) -> bool {
        !self.is_watch() && !self.in_cluster
    }

    /// All of its messages: waiting, in flight, retrying and dead.
    pub fn messages(&self) -> u64 {
        self.backlog.messages() + self.retries.len() as u64 + self.in_flight
    }

    /// The size of those, which counts against its quota.
    pub fn bytes(&self) -> u64 {
        self.backlog.bytes() + self.retries.bytes() + self.in_flight_bytes
    }

    pub fn depth(&self) -> Depth {
        let (waiting, dead) = (self.backlog.messages(), self.retries.dead_letters() as u64);
        let retrying = self.retries.len() as u64 - dead;
        Depth { waiting, in_flight: self.in_flight, retrying, dead, bytes: self.bytes() }
    }

    /// When an offline session expires, or 0 for an ephemeral group that has no session left.
    pub fn ends_at(&self, limits: &Limits) -> u64 {
        match self.kind {
            Kind::Session { expiry, offline_since: Some(since), .. } => {
                since.saturating_add(expiry.unwrap_or(limits.session_expiry))
            }
            _ if self.is_suspended && self.outlives_its_sessions() => NEVER,
            _ if self.subscribed_sessions == Some(0) => 0,
            _ => NEVER,
        }
    }

    /// Makes a group ephemeral or permanent. An ephemeral one drops its oldest when it is full.
    pub(super) fn set_ephemeral(&mut self, ephemeral: bool, limits: &Limits) {
        self.subscribed_sessions = ephemeral.then_some(0);
        self.limits = self.kind.limits(ephemeral, self.policy(), limits);
        self.update_bill();
    }

    pub(super) fn set_policy(&mut self, policy: QueuePolicy, limits: &Limits) {
        self.policy = Some(Box::new(policy));
        self.limits = self.kind.limits(self.is_ephemeral(), policy, limits);
        self.update_bill();
    }
}
