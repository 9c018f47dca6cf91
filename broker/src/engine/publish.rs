//! A message's way in: the checks, the routing and the confirm.

use std::rc::Rc;

use motemq_wire::{Code, Receipt};

use super::link::Forwarded;
use super::memory::Share;
use super::model::{
    ClientId, Content, Due, Message, NEVER, Owner, Qos, Refusal, SYSTEM, Topic, WhenFull,
};
use super::permit::permit_bytes;
use super::record::{self, Origin, Record, Records, Seen, Target, Targets};
use super::state::{Answer, Entry, Fact, QueueKey, Verdict};
use super::{DropCause, Engine, Later};

/// A publish, in any protocol.
#[derive(Clone, Copy, Debug)]
pub struct Publish<'a> {
    pub topic: &'a Topic,
    /// Carried options, encoded as on the native wire.
    pub options: &'a [u8],
    pub payload: &'a [u8],
    pub retain: bool,
    pub due: Option<Due>,
    /// Its lifetime, counted from when it is due.
    pub ttl: Option<u64>,
    /// Present for QoS 1, which is answered.
    pub receipt: Option<Receipt>,
}

/// What a confirm must wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Safety {
    /// Nothing durable needs the message.
    Nothing,
    /// The disk, or acks from every group and session. If `patient`, acks are likely to be first.
    DiskOrAcks {
        patient: bool,
    },
    Disk,
}

impl Engine {
    /// Takes in a message. QoS 1 is confirmed or refused; QoS 0 that cannot be taken is counted,
    /// and QoS 0 that is forbidden closes its publisher, which has no other way to learn of that.
    pub fn publish(&mut self, id: ClientId, publish: &Publish<'_>) {
        match (self.try_publish(id, publish, None), publish.receipt) {
            (Ok(()), _) => {}
            (Err(refusal), Some(receipt)) => self.refuse(id, receipt.number, refusal),
            (Err(refusal), None) => self.close(id, refusal),
        }
    }

    /// As [`publish`](Self::publish), but a refusal is the caller's to pass on. With a `ticket` it
    /// is exactly once: until that is [freed](Self::free_ticket), the same one is only confirmed.
    #[inline]
    pub fn try_publish(
        &mut self,
        id: ClientId,
        publish: &Publish<'_>,
        ticket: Option<u16>,
    ) -> Result<(), Refusal> {
        self.permit_publish(id, publish.topic)?;
        match self.clients[id.slot()].link {
            None => self.take_publish(id, publish, ticket, None),
            Some(_) => self.publish_linked(id, publish, ticket),
        }
    }

    pub(super) fn take_publish(
        &mut self,
        id: ClientId,
        publish: &Publish<'_>,
        ticket: Option<u16>,
        forwarded: Option<Forwarded>,
    ) -> Result<(), Refusal> {
        if let Some(due) = publish.due.filter(|_| self.is_node()) {
            let options = &self.postponed(publish, due);
            let publish = Publish { options, retain: false, due: None, ttl: None, ..*publish };
            return self.take_publish(id, &publish, ticket, forwarded);
        }
        let mut once = None;
        if let Some((ticket, receipt)) = ticket.zip(publish.receipt) {
            let Some(key) = self.check_ticket(id, receipt.number, ticket)? else { return Ok(()) };
            once = Some((key, ticket));
        }
        let epoch = self.clients[id.slot()].terms.epoch;
        let receipt = publish.receipt.filter(|_| epoch != 0 && forwarded.is_none());
        let receipt =
            receipt.map(|Receipt { number, behind }| record::Receipt { epoch, number, behind });
        if receipt.is_some_and(|receipt| self.answer_resend(id, &receipt)) {
            return Ok(());
        }
        let receipt = forwarded.map_or(receipt, |forwarded| forwarded.receipt);
        let content = Content {
            qos: match (publish.receipt, once) {
                (None, _) => Qos::AtMostOnce,
                (_, None) => Qos::AtLeastOnce,
                (_, Some(_)) => Qos::ExactlyOnce,
            },
            retain: publish.retain,
            owner: match publish.retain || publish.due.is_some() || !publish.options.is_empty() {
                true => self.clients[id.slot()].account.owner,
                false => Owner::ANONYMOUS,
            },
            received_at: forwarded.map_or(self.now.wall, |forwarded| forwarded.received_at),
            expires_at: match publish.due {
                Some(_) => publish.ttl,
                None => publish.ttl.map(|ttl| self.now.steady.saturating_add(ttl)),
            },
            topic: publish.topic,
            options: publish.options,
            payload: publish.payload,
        };
        if let Err(refusal) = self.admit(publish.topic, &content, publish.due.is_some()) {
            if publish.receipt.is_some() {
                return Err(refusal);
            }
            self.count_unadmitted(&refusal);
            return Ok(());
        }
        match self.clients[id.slot()].own_queue {
            Some(own) if self.queues[own].has_options => self.spare_publisher(own, publish.topic),
            // Making room closed this very client, and its ticket has nowhere to go.
            None if once.is_some() => return Ok(()),
            _ => {}
        }
        let stored = receipt.or_else(|| {
            let (key, ticket) = once.filter(|&(key, _)| self.queues[key].is_durable())?;
            Some(record::Receipt::for_ticket(self.queues[key].id, ticket))
        });

        self.stats.published += 1;
        if publish.due.is_none() && Later::split(publish.options).is_none() {
            self.note_topic(publish.topic, publish.options, publish.payload);
        }
        let seq = self.next_seq();
        let matched = publish.due.is_some() || !self.reached.is_empty();
        let mut safety = Safety::Nothing;
        if matched || publish.retain {
            let room = self.spares.take_body(content.options.len() + content.payload.len());
            let message =
                Message::new_in(room, seq, publish.topic.clone(), &content, &self.traffic);
            safety = match publish.due {
                Some(due) => self.schedule(message, due, stored),
                None => self.route(message, Origin::Published, stored),
            };
        }
        self.stats.unmatched += u64::from(!matched);
        if let Some(receipt) = &receipt {
            self.publishers.accept(receipt, seq, matched);
            if safety == Safety::Disk && publish.due.is_none() {
                self.store_receipt(receipt, seq, matched);
            }
        }
        if let Some(Receipt { number, .. }) = publish.receipt {
            let (seq, safety) = once
                .map_or((seq, safety), |(key, ticket)| self.hold_ticket(key, ticket, seq, safety));
            self.confirm_when_safe(id, number, seq, matched, safety);
        }
        self.serve_reached();
        Ok(())
    }

    /// Refuses `len` bytes of payload and options if they are over the limit.
    pub fn check_size(&self, len: usize) -> Result<(), Refusal> {
        let max = self.limits.max_message;
        if len > max {
            let why = format_args!(
                "the message has {len} bytes; send at most {max}, or raise message.max_size"
            );
            return Err(Refusal::new(Code::TOO_LARGE, why));
        }
        Ok(())
    }

    /// Routes a message that nobody can be told no about: a will, or a schedule that came due.
    pub(super) fn publish_own(&mut self, message: Message, origin: Origin) {
        self.note_topic(&message.topic, message.options(), message.payload());
        self.find_queues(&message.topic);
        self.stats.unmatched += u64::from(self.reached.is_empty());
        self.route(message, origin, None);
        self.serve_reached();
    }

    /// Puts a message in the queues that it reached, and before the journal if that is needed.
    /// Nothing is delivered yet, so the caller can first register who waits for it.
    pub(super) fn enqueue(
        &mut self,
        message: Rc<Message>,
        reached: &[(QueueKey, Qos)],
        origin: Origin,
        receipt: Option<record::Receipt>,
    ) -> Safety {
        let (size, head_limit) = (message.size(), self.head_limit());
        let mut targets = Targets::new();
        let mut patient = true;
        for &(key, qos) in reached {
            let qos = qos.min(message.qos);
            let queue = &mut self.queues[key];
            let live = queue.is_live(head_limit);
            let full = match queue.when_full {
                // A schedule was confirmed long ago, so it gets in regardless.
                WhenFull::Reject if matches!(origin, Origin::Fired { .. }) => false,
                WhenFull::Reject => queue.bytes() + u64::from(size) > queue.quota,
                WhenFull::DropOldest => u64::from(size) > queue.quota,
            };
            // Any other was checked as it came, and one that was confirmed must get in.
            let droppable =
                message.qos == Qos::AtMostOnce || queue.when_full == WhenFull::DropOldest;
            let full = full || (!live && droppable && !queue.is_affordable(size));
            let unstorable = origin == Origin::Published && self.journal.trouble.is_some();
            if full || (unstorable && queue.is_durable() && !live) {
                self.count_drop(key, if full { DropCause::QueueFull } else { DropCause::Storage });
                continue;
            }
            if queue.is_durable() {
                targets.push(Target { queue: queue.id, qos });
                patient &= live && !queue.slow;
            }
            if live || !queue.is_durable() {
                queue.backlog.push_head(message.clone(), qos);
            } else {
                queue.backlog.push_tail(message.seq, size);
            }
            queue.rebill();
            if message.expires_at < queue.expiry_check {
                queue.expiry_check = message.expires_at;
                self.arm_queue(key);
            }
        }
        if targets.is_empty() && !matches!(origin, Origin::Fired { .. }) {
            return Safety::Nothing;
        }
        message.holders.set(targets.len() as u32);
        let due = if message.qos > Qos::AtMostOnce && patient {
            self.patient_due()
        } else {
            self.lazy_due()
        };
        let seq = message.seq;
        self.push_entry(Entry {
            seq,
            due,
            fact: Fact::Message { message, origin, targets, receipt },
        });
        Safety::DiskOrAcks { patient }
    }

    /// A retained value is stored even if its message, which bears the receipt, is not. Resent
    /// after a crash, it would then pass for new, and replace a later value that does not.
    fn store_receipt(&mut self, receipt: &record::Receipt, seq: u64, matched: bool) {
        let &record::Receipt { epoch, number, behind } = receipt;
        let floor = number.saturating_sub(behind.into());
        let seen = vec![Seen { number, id: seq, matched }];
        let records =
            Records::from_iter([Record::Publisher { epoch, floor, forget_at: NEVER, seen }]);
        self.journal.pending.push(Entry {
            seq,
            due: self.lazy_due(),
            fact: Fact::Encoded(records),
        });
    }

    /// Answers a publish that was seen before, and returns whether it was.
    #[inline]
    fn answer_resend(&mut self, id: ClientId, receipt: &record::Receipt) -> bool {
        let number = receipt.number;
        match self.publishers.check(receipt) {
            Verdict::New => return false,
            Verdict::Again(seen) => {
                self.stats.duplicates += 1;
                match self.journal.waiters.answer_for(seen.id) {
                    Some(answer @ Answer::Confirm { .. }) => self.wait(id, number, seen.id, answer),
                    _ => self.confirm(id, number, seen.id, seen.matched),
                }
            }
            Verdict::Forgotten => {
                let why = "this publish's number was declared finished; use a new number or epoch";
                self.refuse(id, number, Refusal::new(Code::PROTOCOL, why));
            }
        }
        true
    }

    /// Finds the message's queues, and checks that all of it can be taken.
    #[inline]
    fn admit(
        &mut self,
        topic: &Topic,
        content: &Content<'_>,
        scheduled: bool,
    ) -> Result<(), Refusal> {
        self.check_size(content.options.len() + content.payload.len())?;
        let size = content.size();
        let cost = size as usize + Message::MEMORY_OVERHEAD;
        let clears = content.payload.is_empty() && !scheduled;
        if scheduled {
            self.admit_state(0, Share::Stored)?;
            permit_bytes(&self.accounts.by_owner(content.owner), size.into())?;
        } else if content.retain && !clears {
            let old = self.retained.get(content.topic);
            let replaced = old.map_or(0, |old| old.cost());
            let refund = old.filter(|old| old.owner == content.owner).map_or(0, |old| old.size());
            if cost > replaced {
                self.admit_state(cost - replaced, Share::Stored)?;
            }
            if size > refund {
                permit_bytes(&self.accounts.by_owner(content.owner), (size - refund).into())?;
            }
        }
        // Making room can close a watch, so the queues are found after it.
        self.admit_traffic(cost)?;
        if scheduled {
            self.reached.clear();
            self.reached_by = None;
            return self.check_storage();
        }
        self.find_queues(topic);
        if self.is_node() {
            self.admit_to_cluster(content)?;
        }
        if content.qos == Qos::AtMostOnce {
            return Ok(());
        }
        let mut stored = content.retain && !clears;
        for &(key, _) in &self.reached {
            let queue = &self.queues[key];
            stored |= queue.is_durable();
            if queue.when_full == WhenFull::Reject && queue.bytes() + u64::from(size) > queue.quota
            {
                let why = format_args!(
                    "{} is at its quota of {} bytes; let its members catch up, or raise queue.quota",
                    queue.kind, queue.quota
                );
                return Err(Refusal::new(Code::QUEUE_FULL, why));
            }
            if queue.when_full == WhenFull::Reject
                && !queue.is_affordable(size)
                && !queue.is_live(self.head_limit())
            {
                let why = format_args!(
                    "the account of {} has all the bytes that it may store; let its members catch \
                     up, or raise limit.bytes_per_account or the account's max_bytes",
                    queue.kind
                );
                return Err(Refusal::new(Code::QUEUE_FULL, why));
            }
        }
        if stored { self.check_storage() } else { Ok(()) }
    }

    #[cold]
    fn count_unadmitted(&mut self, refusal: &Refusal) {
        let cause = match refusal.code {
            Code::STORAGE => DropCause::Storage,
            Code::TOO_LARGE => DropCause::TooLarge,
            _ => DropCause::Memory,
        };
        self.stats.note_drop(self.now.steady, cause, &"a QoS 0 publisher", 1);
    }

    /// Fills `reached`, with each queue once, at the highest QoS of its filters that match.
    #[inline]
    pub(super) fn find_queues(&mut self, topic: &Topic) {
        if self.reached_by.as_ref().is_some_and(|last| last.is(topic)) {
            return;
        }
        self.reached_by = Some(topic.clone());
        self.reached.clear();
        let mut filters = 0;
        self.router.visit(topic, |queues| {
            filters += 1;
            self.reached.extend(queues.iter().map(|(key, subscription)| (*key, subscription.qos)));
        });
        if filters > 1 {
            self.reached.sort_unstable_by_key(|&(key, qos)| (key, std::cmp::Reverse(qos)));
            self.reached.dedup_by_key(|&mut (key, _)| key);
        }
        if self.screens_routes {
            self.reached.retain(|&(key, _)| self.queues[key].takes(topic));
            let outbox = self.outbox().filter(|_| topic.split('/').next() != Some(SYSTEM));
            self.reached.extend(outbox.map(|key| (key, Qos::AtLeastOnce)));
        }
    }

    #[inline]
    fn route(
        &mut self,
        mut message: Message,
        origin: Origin,
        receipt: Option<record::Receipt>,
    ) -> Safety {
        message.routed_at = self.now.steady;
        let message = self.spares.share(message, self.head_limit());
        let retained = message.retain && self.retain(&message);
        let reached = std::mem::take(&mut self.reached);
        let safety = self.enqueue(message, &reached, origin, receipt);
        self.reached = reached;
        if retained { Safety::Disk } else { safety }
    }

    /// Makes `message` its topic's last value, and returns whether that awaits a write.
    fn retain(&mut self, message: &Rc<Message>) -> bool {
        // Others were admitted as they came. A will or a schedule was not, and is still routed.
        let growth = message
            .cost()
            .saturating_sub(self.retained.get(&message.topic).map_or(0, |old| old.cost()));
        if growth > 0 && !message.payload().is_empty() && self.is_over(Share::Stored, growth) {
            self.stats.note_drop(self.now.steady, DropCause::Memory, &"the retained values", 1);
            return false;
        }
        let changed = self.retained.set(message, &mut self.accounts);
        if message.qos == Qos::AtMostOnce || self.lazy_due() == NEVER {
            if changed {
                self.retained.mark_unsaved(message);
                self.mark_retained_unsaved();
            }
            return false;
        }
        // Even a clear that changes nothing is written: the clear before it may not be safe yet.
        self.retained.mark_saved(&message.topic);
        let (seq, fact) = (message.seq, Fact::Retain(message.clone()));
        self.push_entry(Entry { seq, due: self.lazy_due(), fact });
        true
    }

    #[inline]
    fn serve_reached(&mut self) {
        for index in 0..self.reached.len() {
            let key = self.reached[index].0;
            if !self.queues[key].only_waits() {
                self.serve(key);
            }
        }
    }
}
