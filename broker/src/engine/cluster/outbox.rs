//! What is published on this node, on its way to the cluster, and the confirms that wait for that.

use std::rc::Rc;

use motemq_wire::Code;
use motemq_wire::options::AT;
use serde::{Deserialize, Serialize};

use super::{Node, Wakeup};
use crate::engine::auth::Account;
use crate::engine::budget::Share;
use crate::engine::clients::Clients;
use crate::engine::context::Context;
use crate::engine::journal::{Answer, ConfirmAfter, Journal, Waiter};
use crate::engine::model::options::{prefixed, split_first};
use crate::engine::model::{ClientId, Content, Due, NEVER, Now, Publish, Qos, Refusal, SYSTEM};
use crate::engine::queues::Queues;
use crate::engine::routing::Route;

/// The option with which a scheduled message goes through the outbox at once. The cluster holds it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ScheduleOption {
    /// By the wall clock.
    pub due_at: u64,
    pub ttl: Option<u64>,
    pub retain: bool,
}

/// What to do with an answer that this node's disk no longer holds up.
pub enum Confirm {
    Send,
    /// The node keeps it until the cluster has the message.
    Wait,
    Refuse(ClientId, Refusal),
}

impl ScheduleOption {
    /// Returns the options of `publish`, with this one in front.
    pub fn prefix(publish: &Publish<'_>, due: Due, now: Now) -> Vec<u8> {
        let option = Self { due_at: now.wall_of(due), ttl: publish.ttl, retain: publish.retain };
        prefixed(AT, &option, publish.options)
    }

    /// Returns the one that `options` start with, and the options after it.
    pub fn split(options: &[u8]) -> Option<(Self, &[u8])> {
        split_first(options, AT)
    }
}

impl Node {
    /// Adds the outbox to a message's route. A scheduled message goes only there.
    pub fn extend_route(&self, topic: &str, options: &[u8], route: &mut Route) {
        if options.first() == Some(&AT) {
            *route = Route::default();
        }
        if topic.split('/').next() != Some(SYSTEM) {
            Rc::make_mut(route).push((self.outbox, Qos::AtLeastOnce));
        }
    }

    /// Counts a message against its account, if it is a schedule.
    #[inline]
    pub fn handle_accepted(&mut self, id: u64, content: &Content<'_>, cx: &mut Context) {
        if let Some((later, options)) = ScheduleOption::split(content.options) {
            self.schedules.add(id, later.due_at, &Content { options, ..*content }, cx);
        }
    }

    /// Checks that the cluster can take a message, and that `account` has room if it is a schedule.
    pub fn check_room(
        &self,
        content: &Content<'_>,
        account: &Account,
        cx: &Context,
    ) -> Result<(), Refusal> {
        if let Some((_, options)) =
            ScheduleOption::split(content.options).filter(|_| account.limits_bytes())
        {
            cx.budget.check_state(0, Share::Stored)?;
            account.check_bytes(Content { options, ..*content }.size().into())?;
        }
        let len = content.topic.len() + content.options.len() + content.payload.len();
        if len > self.max_size {
            let why = format_args!(
                "the message has {len} bytes with its topic, and NATS's max_payload leaves room \
                 for {}; send less, or raise that",
                self.max_size
            );
            return Err(Refusal::new(Code::TOO_LARGE, why));
        }
        self.replication_error()
            .filter(|_| content.qos != Qos::AtMostOnce)
            .cloned()
            .map_or(Ok(()), Err)
    }

    /// Has the journal wake the feed once message `seq`, which was fed in, is safe on this node.
    pub fn wait_until_kept(seq: u64, qos: Qos, after: ConfirmAfter, journal: &mut Journal) {
        if qos != Qos::AtMostOnce
            && !journal.waits_for_snapshots()
            && let Some(answer) = journal.plan_confirm(seq, true, after)
        {
            journal.wait(Waiter { seq, client: None, number: 0, answer });
        }
    }

    pub fn set_max_size(&mut self, max_size: usize) {
        self.max_size = max_size;
    }

    /// Why the cluster takes nothing, if so.
    pub fn error(&self) -> Option<&Refusal> {
        self.error.as_ref()
    }

    /// The same, if confirms wait for the cluster.
    pub fn replication_error(&self) -> Option<&Refusal> {
        self.error.as_ref().filter(|_| self.replicates)
    }

    /// Sets or clears the error. Returns the client and number of each publish that must be refused.
    pub fn set_error(&mut self, error: Option<Refusal>) -> Vec<(ClientId, u64)> {
        self.error = error;
        if self.error.is_some() {
            std::mem::take(&mut self.unreplicated).abandon_publishes()
        } else {
            Vec::new()
        }
    }

    /// How many messages the cluster has yet to take.
    pub fn unsent(&self, queues: &Queues) -> u64 {
        queues[self.outbox].backlog().messages() + queues[self.outbox].in_flight()
    }

    /// The cluster has every message up to this sequence number.
    pub fn replicated_through(&self, queues: &Queues, clients: &Clients) -> u64 {
        let queue = &queues[self.outbox];
        (clients.in_flight(queue).next().map(|in_flight| in_flight.unacked.seq).into_iter())
            .chain(queue.retries().due(NEVER).next().map(|(seq, _)| seq))
            .chain(queue.backlog().first_seq())
            .min()
            .map_or(NEVER, |oldest| oldest - 1)
    }

    pub fn handle_safe(&mut self, waiter: Waiter, queues: &Queues, clients: &Clients) -> Confirm {
        let Some(client) = waiter.client else {
            // It stands for a message that was fed in, which can now be acked to the cluster.
            self.wakeups.insert(Wakeup::Feed);
            return Confirm::Send;
        };
        let waits = self.replicates && matches!(waiter.answer, Answer::Confirm { .. });
        if !waits || waiter.seq <= self.replicated_through(queues, clients) {
            return Confirm::Send;
        }
        if let Some(error) = &self.error {
            return Confirm::Refuse(client, error.clone());
        }
        self.unreplicated.insert(waiter);
        Confirm::Wait
    }

    /// Sends the confirms of the messages that have left the outbox.
    pub fn confirm_replicated(&mut self, queues: &Queues, clients: &mut Clients, now: u64) {
        let through = self.replicated_through(queues, clients);
        while let Some(waiter) = self.unreplicated.pop_safe(through) {
            clients.answer_waiter(waiter, now);
        }
    }
}
