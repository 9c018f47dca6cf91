//! What operators can see of the engine. Nothing here is stored.
//!
//! [`Monitor`] owns what is recorded only to be shown. An [`Inspector`] borrows it together with
//! the other parts, and gives read-only views of them all.

mod browse;
#[cfg(feature = "api")]
mod browse_backlog;
#[cfg(feature = "api")]
mod client_log;
#[cfg(feature = "api")]
mod client_views;
mod connection;
#[cfg(feature = "mqtt")]
mod load;
#[cfg(feature = "cluster")]
mod node;
#[cfg(feature = "api")]
mod reconnects;
#[cfg(feature = "api")]
mod refusals;
mod reports;
mod status;
#[cfg(feature = "api")]
mod topic_stats;
#[cfg(feature = "api")]
mod views;

use crate::engine::clients::Clients;
#[cfg(feature = "cluster")]
use crate::engine::cluster::Node;
use crate::engine::context::Context;
use crate::engine::federation::Federation;
use crate::engine::queues::Queues;
use crate::engine::retained::Retained;
use crate::engine::schedules::Schedules;
pub use browse::{Browse, MessagePage, MessageState, Preview, Source};
#[cfg(feature = "api")]
pub use client_views::{ClientView, Presence};
pub use connection::{Claim, ConnectionInfo, Protocol, Transport};
pub use status::{DeadLetter, QueueKind, QueueStatus, Status};
#[cfg(feature = "api")]
pub use views::{QueueView, TopicCursor};

#[derive(Debug)]
pub struct Monitor {
    reports: reports::Reports,
    #[cfg(feature = "mqtt")]
    load: load::Load,
    #[cfg(feature = "api")]
    topics: topic_stats::TopicStats,
    #[cfg(feature = "api")]
    log: client_log::ClientLog,
    #[cfg(feature = "api")]
    refusals: refusals::Refusals,
    #[cfg(feature = "history")]
    observer: Option<std::rc::Rc<dyn crate::engine::model::Observer>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Inspector<'a> {
    pub(super) cx: &'a Context,
    pub(super) queues: &'a Queues,
    pub(super) clients: &'a Clients,
    pub(super) retained: &'a Retained,
    pub(super) schedules: &'a Schedules,
    pub(super) federation: &'a Federation,
    #[cfg(feature = "cluster")]
    pub(super) node: Option<&'a Node>,
    pub(super) monitor: &'a Monitor,
}

impl Monitor {
    pub fn new(cx: &Context) -> Self {
        Self {
            reports: reports::Reports::new(cx.now.steady),
            #[cfg(feature = "mqtt")]
            load: load::Load::new(cx.now.steady),
            #[cfg(feature = "api")]
            topics: topic_stats::TopicStats::new(cx.budget.traffic()),
            #[cfg(feature = "api")]
            log: client_log::ClientLog::new(cx.budget.state()),
            #[cfg(feature = "api")]
            refusals: refusals::Refusals::new(cx.budget.state()),
            #[cfg(feature = "history")]
            observer: None,
        }
    }
}

#[cfg(feature = "api")]
impl Monitor {
    /// Keeps the client log from now on, and topic statistics in at most `topic_bytes`.
    pub fn enable(&mut self, topic_bytes: usize, cx: &Context) {
        self.topics.set_limit(topic_bytes);
        self.log.enable(cx.limits.memory_budget / 64);
        self.refusals.enable(cx.limits.memory_budget / 256);
    }

    pub fn client_log(&mut self) -> &mut client_log::ClientLog {
        &mut self.log
    }

    pub fn refusals(&mut self) -> &mut refusals::Refusals {
        &mut self.refusals
    }

    /// A topic that has been published to, if its statistics are kept.
    #[inline]
    pub fn known_topic(&mut self, name: &str) -> Option<&crate::engine::model::Topic> {
        self.topics.look_up(name)
    }

    /// Counts a message that is being routed, from `device` or with 0 from none. Statistics never
    /// take the budget's last quarter.
    #[inline]
    pub fn note_message(
        &mut self,
        device: u64,
        topic: &crate::engine::model::Topic,
        content: &crate::engine::model::Content<'_>,
        cx: &Context,
    ) {
        let spare = (cx.limits.memory_budget / 4 * 3).saturating_sub(cx.budget.used());
        self.topics.note(cx.now.steady, device, topic, content, spare);
        #[cfg(feature = "history")]
        if let Some(observer) = &self.observer {
            let (now, spare_memory) = (cx.now, spare);
            let crate::engine::model::Content { options, payload, received_at, .. } = *content;
            use crate::engine::model::Observed;
            observer.handle_message(&Observed {
                topic,
                options,
                payload,
                received_at,
                now,
                spare_memory,
            });
        }
    }

    #[cfg(feature = "history")]
    pub fn set_observer(&mut self, observer: std::rc::Rc<dyn crate::engine::model::Observer>) {
        self.observer = Some(observer);
    }

    /// Forgets topics until `bytes` are free.
    pub fn shed(&mut self, bytes: usize) {
        self.topics.shed(bytes);
    }
}
