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
            self.router.subscriptions(topic, self.all[own].id, |subscription| {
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
                queue.check_room(size, self.disk_share(&cx.journal), cx)?;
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
        let (mut targets, mut holders, mut next_id) = (Targets::new(), 0, 0);
        let (mut expects_ack, disk_share) = (true, self.disk_share(&cx.journal));
        for &(key, qos) in route {
            let (queue, qos) = (&mut self.all[key], qos.min(message.qos));
            let live = queue.is_live(head_limit);
            if !live && queue.skips(qos) {
                continue;
            }
            if let Some(cause) = queue.cannot_take(&message, live, origin, disk_share, cx) {
                queue.count_drops(cause, 1, cx);
                continue;
            }
            if live || !queue.is_durable() {
                queue.backlog.push_head(message.clone(), qos);
            } else {
                queue.backlog.push_tail(message.seq, size, message.expires_at, cx);
                self.grown.extend((!std::mem::replace(&mut queue.grown, true)).then_some(queue.id));
            }
            if queue.is_durable() {
                match targets.last_mut() {
                    Some(last) if queue.id == next_id && qos == last.qos => last.last = queue.id,
                    _ => targets.push(Target::one(queue.id, qos)),
                }
                (holders, next_id) = (holders + 1, queue.next_id);
                expects_ack &= live && !queue.acks_late;
                queue.update_bill();
                if route.len() > 1 {
                    self.share_bill(key, message.seq, size);
                }
            }
            let queue = &mut self.all[key];
            if let Some(account) = queue.account().filter(|_| !live) {
                account.list_if_over(queue.trimmable_bytes(), &mut self.over_limit);
            }
            if message.expires_at < queue.expiry_check {
                queue.expiry_check = message.expires_at;
                self.arm(key, cx);
            }
        }
        // The record of a fired schedule also ends the schedule, so it is needed in any case.
        if holders == 0 && !matches!(origin, Origin::Fired { .. }) {
            return ConfirmAfter::Nothing;
        }
        message.holders.set(holders);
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

    /// Whether it gets no more of a short disk. Members that ack in time need none of it.
    #[inline]
    fn is_over_disk_share(&self, live: bool, disk_share: u64) -> bool {
        self.bytes() >= disk_share && self.is_durable() && (!live || self.acks_late)
    }

    #[inline]
    fn account_has_room(&self, size: u32) -> bool {
        self.account().is_none_or(|account| account.has_room(self.bytes(), size.into()))
    }

    #[inline]
    fn check_room(&self, size: u32, disk_share: u64, cx: &Context) -> Result<(), Refusal> {
        let (kind, quota) = (&self.kind, self.limits.quota);
        if self.bytes() + u64::from(size) > quota {
            let why = format_args!(
                "{kind} is at its quota of {quota} bytes; let its members catch up, or raise queue.quota"
            );
            return Err(Refusal::new(Code::QUEUE_FULL, why));
        }
        let live = self.is_live(cx.budget.head_limit());
        if self.is_over_disk_share(live, disk_share) {
            let why = format_args!(
                "the data folder is nearly at its quota, and {kind} is among the largest queues; \
                 let its members catch up, or raise disk.quota"
            );
            return Err(Refusal::new(Code::STORAGE, why));
        }
        if !live && !self.account_has_room(size) {
            let why = format_args!(
                "the account of {kind} has all the bytes that it may store; let its members catch \
                 up, or raise limit.bytes_per_account or the account's max_bytes"
            );
            return Err(Refusal::new(Code::QUEUE_FULL, why));
        }
        Ok(())
    }

    /// Why the queue must drop a new message, if it must. A drop-oldest queue takes whatever it can
    /// make room for. A `reject` queue drops only what has no publisher to refuse.
    #[inline]
    fn cannot_take(
        &self,
        message: &Message,
        live: bool,
        origin: Origin,
        disk_share: u64,
        cx: &Context,
    ) -> Option<DropCause> {
        let (size, rejects) = (message.size(), self.limits.when_full == WhenFull::Reject);
        // A schedule was confirmed long ago, so it gets into a full `reject` queue.
        let is_exempt = rejects && matches!(origin, Origin::Fired { .. });
        if u64::from(size) + if rejects { self.bytes() } else { 0 } > self.limits.quota
            && !is_exempt
        {
            return Some(DropCause::QueueFull);
        }
        // If the disk was too full for a `reject` queue, its publisher has been refused.
        if self.is_over_disk_share(live, disk_share)
            && (!rejects || message.qos == Qos::AtMostOnce)
            && origin == Origin::Published
        {
            return Some(DropCause::Storage);
        }
        if live || !self.is_durable() {
            return None;
        }
        let account_is_full = match rejects {
            true => message.qos == Qos::AtMostOnce && !self.account_has_room(size),
            false => self.account().is_some_and(|it| u64::from(size) > it.room_to_trim()),
        };
        if account_is_full {
            return Some(DropCause::AccountFull);
        }
        (origin == Origin::Published && cx.journal.has_error()).then_some(DropCause::Storage)
    }
}
