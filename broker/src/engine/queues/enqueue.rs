//! A message's way into the queues: its route, the check for room, and the backlogs.

use std::rc::Rc;

use motemq_wire::Code;

use super::{Queue, Queues};
use crate::engine::context::Context;
use crate::engine::journal::ConfirmAfter;
use crate::engine::journal::record::{Origin, Receipt, Target, Targets};
use crate::engine::model::{Message, Qos, QueueKey, Refusal, Topic, WhenFull};
use crate::engine::routing::{Route, Router};
use crate::engine::stats::DropCause;

impl Queues {
    /// Finds the queues whose filters match `topic`, and that may take it.
    #[inline(always)]
    pub fn route(&mut self, topic: &Topic) -> Route {
        let mut route = self.router.route(topic);
        let takes = |&(key, _): &(QueueKey, Qos)| self.all[key].takes(topic);
        if self.filters_routes && !route.iter().all(takes) {
            Rc::make_mut(&mut route).retain(takes);
        }
        route
    }

    pub fn router(&self) -> &Router {
        &self.router
    }

    /// Takes a publisher's `own` queue off the route, if all its matching filters say No Local.
    #[inline]
    pub fn apply_no_local(&self, own: QueueKey, topic: &str, route: &mut Route) {
        if self.all[own].has_options
            && let Some(index) = route.iter().position(|&(key, _)| key == own)
        {
            let mut best = None;
            self.router.subscriptions(topic, own, |subscription| {
                best = best.max((!subscription.no_local).then_some(subscription.qos));
            });
            match best {
                Some(qos) if qos == route[index].1 => {}
                Some(qos) => Rc::make_mut(route)[index].1 = qos,
                None => drop(Rc::make_mut(route).remove(index)),
            }
        }
    }

    /// Checks that a message which will be confirmed fits every queue that rejects when full, and
    /// that the disk can take it.
    #[inline]
    pub fn check_room(&self, route: &Route, size: u32, cx: &Context) -> Result<(), Refusal> {
        let mut is_stored = false;
        for queue in route.iter().map(|&(key, _)| &self.all[key]) {
            is_stored |= queue.is_durable();
            if queue.limits.when_full == WhenFull::Reject {
                queue.check_room(size, cx.budget.head_limit())?;
            }
        }
        if is_stored { cx.journal.check() } else { Ok(()) }
    }

    /// Adds a message to the queues on its route, and to the journal if any of them is durable.
    /// Nothing is delivered yet, so that the caller can first register who waits for the message.
    pub fn enqueue(
        &mut self,
        message: Rc<Message>,
        route: &[(QueueKey, Qos)],
        origin: Origin,
        receipt: Option<Receipt>,
        cx: &mut Context,
    ) -> ConfirmAfter {
        let (size, head_limit) = (message.size(), cx.budget.head_limit());
        let is_fired = matches!(origin, Origin::Fired { .. });
        let (mut targets, mut expects_ack) = (Targets::new(), true);
        for &(key, qos) in route {
            let (queue, qos) = (&mut self.all[key], qos.min(message.qos));
            let live = queue.is_live(head_limit);
            if !live && queue.skips(qos) {
                continue;
            }
            if queue.is_too_full(&message, live, is_fired) {
                queue.count_drop(DropCause::QueueFull, cx);
                continue;
            }
            if !live && queue.is_durable() && origin == Origin::Published && cx.journal.has_error()
            {
                queue.count_drop(DropCause::Storage, cx);
                continue;
            }
            if queue.is_durable() {
                targets.push(Target::one(queue.id, qos));
                expects_ack &= live && !queue.acks_late;
            }
            if live || !queue.is_durable() {
                queue.backlog.push_head(message.clone(), qos);
            } else {
                queue.backlog.push_tail(message.seq, size);
            }
            queue.update_bill();
            if message.expires_at < queue.expiry_check {
                queue.expiry_check = message.expires_at;
                self.arm(key, cx);
            }
        }
        // The record of a fired schedule also ends the schedule, so it is needed in any case.
        if targets.is_empty() && !is_fired {
            return ConfirmAfter::Nothing;
        }
        message.holders.set(targets.len() as u32);
        let waits_for_ack = expects_ack && message.qos > Qos::AtMostOnce;
        cx.journal.write_message(message, origin, targets, receipt, waits_for_ack);
        ConfirmAfter::DiskOrAcks { expects_ack }
    }
}

impl Queue {
    /// Whether a new message would go to a member without a trip through the journal.
    #[inline]
    fn is_live(&self, head_limit: usize) -> bool {
        !self.members.is_empty()
            && self.backlog.tail_span().is_none()
            && self.backlog.head_cost() < head_limit
    }

    /// Whether the settings keep a message out because nobody is there to take it now.
    #[inline]
    fn skips(&self, qos: Qos) -> bool {
        qos == Qos::AtMostOnce && !self.limits.offline_qos0 && self.members.is_empty()
    }

    #[inline]
    fn account_has_room(&self, size: u32) -> bool {
        self.account().is_none_or(|account| account.has_room(size.into()))
    }

    #[inline]
    fn check_room(&self, size: u32, head_limit: usize) -> Result<(), Refusal> {
        let (kind, quota) = (&self.kind, self.limits.quota);
        if self.bytes() + u64::from(size) > quota {
            let why = format_args!(
                "{kind} is at its quota of {quota} bytes; let its members catch up, or raise queue.quota"
            );
            return Err(Refusal::new(Code::QUEUE_FULL, why));
        }
        if !self.account_has_room(size) && !self.is_live(head_limit) {
            let why = format_args!(
                "the account of {kind} has all the bytes that it may store; let its members catch \
                 up, or raise limit.bytes_per_account or the account's max_bytes"
            );
            return Err(Refusal::new(Code::QUEUE_FULL, why));
        }
        Ok(())
    }

    /// Whether the queue must drop a new message.
    #[inline]
    fn is_too_full(&self, message: &Message, live: bool, is_fired: bool) -> bool {
        let (size, quota) = (message.size(), self.limits.quota);
        let over_quota = match self.limits.when_full {
            // A schedule was confirmed long ago, so it gets in regardless.
            WhenFull::Reject => !is_fired && self.bytes() + u64::from(size) > quota,
            WhenFull::DropOldest => u64::from(size) > quota,
        };
        // Only QoS 0 and drop-oldest queues may drop for the account's sake. For the rest,
        // `check_room` has already checked.
        let may_drop =
            message.qos == Qos::AtMostOnce || self.limits.when_full == WhenFull::DropOldest;
        over_quota || (!live && may_drop && !self.account_has_room(size))
    }
}
