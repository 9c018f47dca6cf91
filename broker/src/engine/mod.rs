//! Topics, queues, retries, schedules and retained values. No socket, file or clock.
//!
//! [`Engine`] is one struct, with its methods spread over files by concept. Follow a message
//! through `publish`, `deliver` and `journal`; `model` has the values and `state` the structures.
//!
//! A driver takes turns. In each it calls [`handle_time`](Engine::handle_time), passes in what
//! clients asked for, and then drains what came of it: [`poll_woken`](Engine::poll_woken) and
//! [`poll_output`](Engine::poll_output) for clients, [`poll_batch`](Engine::poll_batch) and
//! [`poll_read`](Engine::poll_read) for the disk. With nothing to pass in, it sleeps until
//! [`deadline`](Engine::deadline).

mod connect;
mod deliver;
mod inspect;
mod journal;
mod link;
mod load;
mod memory;
mod model;
mod node;
mod operate;
mod peek;
mod permit;
mod publish;
mod recall;
pub mod record;
mod report;
mod restore;
mod resume;
mod revoke;
mod roll;
mod schedule;
mod shared;
mod sleep;
mod snapshot;
mod state;
mod stats;
mod subscribe;
mod survey;
mod tickets;
mod topics;
mod uplink;
mod will;
mod withdraw;

use std::collections::{BTreeMap, VecDeque};

use slab::Slab;

pub use connect::{Connect, MAX_PIPELINE, Session};
pub use inspect::{DeadLetter, QueueKind, QueueStatus, Status};
pub use link::Stamp;
pub use model::{
    Allowance, Charge, ClientId, Content, Delivery, Due, Durability, Filter, Grant, Grants, Limits,
    Message, NEVER, Name, Now, Output, Owner, Qos, QueuePolicy, QueueRule, Quoted, Refusal,
    SendRetained, Subscription, Throttle, Topic, UPLINK, WhenFull,
};
pub use node::{Bell, ClusterView, Later, NODE_BITS, NodeView, OUTBOX, Request, Wish};
pub use operate::Treatment;
pub use peek::{Glimpse, Peek, Peeked, Place, Standing};
pub use publish::Publish;
pub use restore::Restore;
pub use resume::Resume;
pub use roll::{ClientView, Contact, Presence, Protocol, Transport};
pub use shared::{Demand, GroupName};
pub use snapshot::SnapshotCursor;
pub use state::{Depth, Outcome, Terms};
pub use stats::{Cause, DropCause, Stats};
pub use survey::QueueView;
pub use tickets::RELEASE;
pub use topics::TopicCursor;
pub use uplink::UplinkStatus;
pub use will::Will;

use journal::Journal;
use link::Links;
use model::Meter;
use node::Node;
use record::QueueId;
use report::Reports;
use roll::Roll;
use state::{
    Accounts, Client, Publishers, Queue, QueueKey, Retained, Router, Schedules, Spares, Timer,
    Timers, Topics,
};
use will::Wills;
use withdraw::Withdrawals;

/// The whole queue model.
#[derive(Debug)]
pub struct Engine {
    limits: Limits,
    now: Now,
    /// Messages, queues and records all draw from this one sequence, which orders the journal.
    last_seq: u64,

    accounts: Accounts,
    clients: Slab<Client>,
    last_serial: u32,
    by_name: BTreeMap<Name, ClientId>,
    by_epoch: BTreeMap<u64, ClientId>,
    woken: VecDeque<ClientId>,

    queues: Slab<Queue>,
    durable: BTreeMap<QueueId, QueueKey>,
    groups: BTreeMap<(Filter, Name), QueueKey>,
    sessions: BTreeMap<Name, QueueKey>,
    router: Router<QueueKey, Subscription>,
    /// The queues that the current message reached. Kept between messages for its allocation.
    reached: Vec<(QueueKey, Qos)>,
    /// The topic that `reached` is right for. Topics come in runs, and a repeat needs no search.
    reached_by: Option<Topic>,
    /// Whether any queue has ever had a filter that matches more than it may take.
    screens_routes: bool,

    spares: Spares,
    retained: Retained,
    schedules: Schedules,
    publishers: Publishers,
    wills: Wills,
    withdrawals: Withdrawals,
    journal: Journal,
    links: Links,
    node: Option<Box<Node>>,
    reports: Reports,
    topics: Topics,
    roll: Roll,

    timers: Timers,
    tidy_at: u64,
    reclaim_at: u64,
    /// Memory that passes: messages and buffers.
    traffic: Meter,
    /// Memory that stays: clients, queues, retries and schedules.
    state: Meter,
    stats: Stats,
}

impl Engine {
    /// An empty engine, for a [`Restore`] to fill.
    fn new(limits: Limits) -> Self {
        let (traffic, state) = (Meter::default(), Meter::default());
        Self {
            limits,
            now: Now::default(),
            last_seq: 0,
            accounts: Accounts::new(),
            clients: Slab::new(),
            last_serial: 0,
            by_name: BTreeMap::new(),
            by_epoch: BTreeMap::new(),
            woken: VecDeque::new(),
            queues: Slab::new(),
            durable: BTreeMap::new(),
            groups: BTreeMap::new(),
            sessions: BTreeMap::new(),
            router: Router::default(),
            reached: Vec::new(),
            reached_by: None,
            screens_routes: false,
            spares: Spares::default(),
            retained: Retained::new(&state),
            schedules: Schedules::new(&state),
            publishers: Publishers::new(&state),
            wills: Wills::default(),
            withdrawals: Withdrawals::default(),
            journal: Journal::new(&traffic),
            links: Links::default(),
            node: None,
            reports: Reports::default(),
            topics: Topics::new(&traffic),
            roll: Roll::new(&state),
            timers: Timers::default(),
            tidy_at: NEVER,
            reclaim_at: 0,
            traffic,
            state,
            stats: Stats::default(),
        }
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    pub fn now(&self) -> Now {
        self.now
    }

    /// Moves the clocks on, and does what has come due. `now.steady` must never go back.
    pub fn handle_time(&mut self, now: Now) {
        let earlier = std::mem::replace(&mut self.now, now);
        if now == earlier && self.deadline() > now.steady {
            return;
        }
        if now.stepped_since(earlier) {
            // Otherwise a restart would take the step for downtime.
            self.write_lazily(&record::Record::Clock(now));
        }
        while let Some(timer) = self.timers.pop_due(now.steady) {
            match timer {
                Timer::Client(slot) => self.handle_client_timer(slot),
                Timer::Queue(key) => self.handle_queue_timer(key),
                Timer::Will(id) => self.publish_will(id),
            }
        }
        self.retained.expire(now.steady);
        self.fire_schedules();
        if self.reports.due <= now.steady {
            self.report();
        }
        self.stage_due();
        if self.tidy_at <= now.steady {
            self.tidy();
        }
    }

    /// When [`handle_time`](Self::handle_time) is next needed, by the steady clock.
    pub fn deadline(&self) -> u64 {
        let own = self.timers.next().min(self.tidy_at).min(self.retained.next_expiry());
        own.min(self.reports.due).min(self.schedule_deadline()).min(self.journal.stage_deadline())
    }

    fn next_seq(&mut self) -> u64 {
        self.last_seq += 1;
        self.last_seq
    }
}
