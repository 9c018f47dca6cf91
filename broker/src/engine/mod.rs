//! Topics, queues, retries, schedules and retained values. It touches no socket, file or clock.
//!
//! Each folder here has one main type, which owns its state. [`Engine`] holds those parts, and only
//! orders the calls among them, in the files beside this one. `docs/architecture.md` lists the
//! parts. To follow a message, read `publish`, then `deliver`, then `disk`.
//!
//! A driver takes turns. In each it calls [`set_time`](Engine::set_time), passes in what clients
//! asked for, and then drains what came of it: [`poll_woken`](Engine::poll_woken) and
//! [`poll_output`](Engine::poll_output) for clients, [`poll_batch`](Engine::poll_batch) and
//! [`poll_read`](Engine::poll_read) for the disk. Once the [`deadline`](Engine::deadline) has come,
//! it gives a turn to [`handle_due`](Engine::handle_due).

// What a driver does.
mod connect;
mod deliver;
mod disk;
mod federate;
mod memory;
#[cfg(feature = "mqtt")]
mod mqtt;
mod operate;
mod publish;
mod restore;
mod subscribe;

// The parts.
mod auth;
mod budget;
mod clients;
#[cfg(feature = "cluster")]
mod cluster;
mod context;
mod federation;
mod inspect;
mod journal;
mod model;
mod mqtt_session;
mod publishers;
mod queues;
mod retained;
mod routing;
mod schedules;
mod stats;
mod wills;
mod withdrawals;

#[cfg(feature = "api")]
pub use auth::Rights;
pub use auth::{AccountLimits, Forbidden, Grant, Grants};
#[cfg(feature = "import")]
pub use auth::{covers, overlap};
#[cfg(feature = "cluster")]
pub use cluster::{
    ClusterGroup, ClusterView, Demand, NODE_BITS, NodeView, Request, RequestKind, ScheduleOption,
    Wakeup,
};
pub use disk::SnapshotCursor;
#[cfg(feature = "uplink")]
pub use federation::Stamp;
pub use federation::{OUTBOX, UplinkStatus};
#[cfg(any(feature = "api", feature = "cluster"))]
pub use inspect::Preview;
pub use inspect::{
    Browse, Claim, ConnectionInfo, DeadLetter, MessagePage, MessageState, Protocol, QueueKind,
    QueueStatus, Source, Status, Transport,
};
pub use journal::record;
pub use model::*;
#[cfg(feature = "cluster")]
pub use queues::Outcome;
pub use queues::RetryAction;
pub use restore::Restore;
pub use stats::{DropCause, Stats};
#[cfg(feature = "mqtt")]
pub use {
    clients::MAX_PIPELINE,
    mqtt_session::{Ack, PUBREL, WrongAck},
};
#[cfg(feature = "api")]
pub use {
    inspect::{ClientView, Presence, QueueView, TopicCursor},
    stats::Cause,
};

use clients::Clients;
use context::Context;
use federation::Federation;
use inspect::{Inspector, Monitor};
use journal::LAZY;
use mqtt_session::MqttSessions;
use publishers::Publishers;
use queues::Queues;
use retained::Retained;
use schedules::{Bodies, Schedules};
use wills::Wills;
use withdrawals::Withdrawals;

#[derive(Debug)]
pub struct Engine {
    cx: Context,
    publishers: Publishers,
    queues: Queues,
    clients: Clients,
    retained: Retained,
    withdrawals: Withdrawals,
    schedules: Schedules,
    wills: Wills,
    mqtt: MqttSessions,
    federation: Federation,
    #[cfg(feature = "cluster")]
    node: Option<Box<cluster::Node>>,
    monitor: Monitor,
    /// After [`close_all`](Self::close_all), nothing more comes due. What was dropped after the last
    /// snapshot would be counted again at the next start.
    is_closed: bool,
}

impl Engine {
    /// Makes an empty engine, for a [`Restore`] to fill.
    fn new(limits: Limits) -> Self {
        let cx = Context::new(limits);
        Self {
            publishers: Publishers::new(cx.budget.state()),
            queues: Queues::new(&cx.budget),
            clients: Clients::default(),
            retained: Retained::new(&cx.budget),
            withdrawals: Withdrawals::default(),
            schedules: Schedules::new(cx.budget.state()),
            wills: Wills::default(),
            mqtt: MqttSessions::default(),
            federation: Federation::default(),
            #[cfg(feature = "cluster")]
            node: None,
            monitor: Monitor::new(&cx),
            is_closed: false,
            cx,
        }
    }

    pub fn limits(&self) -> &Limits {
        &self.cx.limits
    }

    pub fn now(&self) -> Now {
        self.cx.now
    }

    /// Gives read-only views of queues, clients, topics and messages.
    pub fn inspect(&self) -> Inspector<'_> {
        Inspector {
            cx: &self.cx,
            queues: &self.queues,
            clients: &self.clients,
            retained: &self.retained,
            schedules: &self.schedules,
            federation: &self.federation,
            #[cfg(feature = "cluster")]
            node: self.node.as_deref(),
            monitor: &self.monitor,
        }
    }

    /// Moves the clocks on. `now.steady` must never go back.
    pub fn set_time(&mut self, now: Now) {
        self.cx.now = now;
        self.cx.journal.handle_time(now);
        #[cfg(feature = "mqtt")]
        self.monitor.sample_load(&self.cx);
    }

    /// Moves the clocks on, and does all that has come due, for a driver whose clock is pretend.
    #[cfg(feature = "internals")]
    pub fn handle_time(&mut self, now: Now) {
        self.set_time(now);
        self.handle_due(&mut || true);
    }

    /// Does what has come due, in small pieces, while `has_time`. Each kind of work gets at least
    /// one piece. The deadline brings what is left.
    pub fn handle_due(&mut self, has_time: &mut dyn FnMut() -> bool) {
        if self.is_closed {
            return;
        }
        let now = self.cx.now;
        while self.fire_timer() && has_time() {}
        while self.retained.expire_one(now.steady) && has_time() {}
        while let Some(key) = self.retained.renew_steps(&self.queues) {
            self.serve(key);
            if !has_time() {
                break;
            }
        }
        if self.schedules.deadline(&self.cx) <= now.steady {
            self.fire_schedules(&Bodies::new());
        }
        if self.monitor.reports_due() <= now.steady {
            self.publish_reports();
        }
        if self.save_at() <= now.steady {
            self.save_changes();
        }
        if self.cx.budget.shrink_at() <= now.steady {
            self.shrink();
        }
    }

    /// When [`handle_due`](Self::handle_due) is next needed, by the steady clock.
    pub fn deadline(&self) -> u64 {
        if self.is_closed {
            return NEVER;
        } else if self.retained.has_waiting_replays() {
            return self.cx.now.steady;
        }
        (self.next_timer().min(self.retained.next_expiry()))
            .min(self.schedules.deadline(&self.cx))
            .min(self.monitor.reports_due())
            .min(self.save_at())
            .min(self.cx.budget.shrink_at())
    }

    fn next_timer(&self) -> u64 {
        self.clients.deadline().min(self.queues.deadline()).min(self.wills.deadline())
    }

    /// Handles the earliest timer of a client, a queue or a will. Returns false if none is due.
    fn fire_timer(&mut self) -> bool {
        let (at, now) = (self.next_timer(), self.cx.now.steady);
        if at > now {
            return false;
        } else if self.clients.deadline() == at {
            match self.clients.poll_timer(now) {
                Some((id, Err(refusal))) => self.close(id, refusal),
                Some((id, Ok(()))) => self.fail_overdue(id),
                None => {}
            }
        } else if self.queues.deadline() == at {
            match self.queues.poll_timer(&mut self.cx) {
                Some((key, true)) => {
                    #[cfg(feature = "mqtt")]
                    if self.queues[key].is_session() {
                        self.monitor.load().note_expired_session();
                    }
                    self.end_queue(key);
                }
                Some((key, false)) => self.serve_and_arm(key),
                None => {}
            }
        } else if let Some(will) = self.wills.poll_due(&mut self.cx) {
            self.publish_will(will);
        }
        true
    }

    fn save_at(&self) -> u64 {
        self.retained.save_at().min(self.queues.save_at())
    }

    /// Passes the coalesced changes that are due to the journal.
    fn save_changes(&mut self) {
        let now = self.cx.now.steady;
        if self.cx.journal.is_congested() {
            // The disk is behind, or has failed. The changes keep coalescing where they are.
            self.retained.postpone_save(now + LAZY);
            self.queues.postpone_save(now + LAZY);
        }
        if self.retained.save_at() <= now {
            self.retained.save(&mut self.cx.journal);
        }
        if self.queues.save_at() <= now {
            self.queues.save_all(|queue| self.clients.unacked(queue), &mut self.cx);
        }
    }
}
