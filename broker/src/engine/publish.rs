//! A message's way in, from a client or from the broker itself.

use std::rc::Rc;

use motemq_wire::Code;
use motemq_wire::topic::matches;

use super::budget::{Margin, Share};
use super::clients::{Client, Room};
use super::journal::{Answer, ConfirmAfter, Waiter};
use super::publishers::Lookup;
use super::record::{Origin, Receipt};
use super::routing::Route;
use super::schedules::{Bodies, Schedules};
use super::wills::{DueWill, Wills};
use super::{
    ClientId, Content, DropCause, Due, Engine, Filter, Message, Now, Output, Owner, Publish, Qos,
    QueueKey, Refusal, SYSTEM, Topic,
};

/// A client's publish, as the steps of [`Engine::publish`] need it.
pub(super) struct Incoming<'a> {
    pub client: ClientId,
    pub topic: &'a Topic,
    pub content: Content<'a>,
    pub due: Option<Due>,
    /// The number that its confirm carries. QoS 0 has none.
    pub number: Option<u64>,
    /// A resend is recognised by this, or at QoS 2 by its packet id.
    pub receipt: Option<Receipt>,
    #[cfg(feature = "mqtt")]
    pub packet_id: Option<u16>,
}

/// A message that has been given its sequence number.
#[derive(Clone, Copy)]
struct Accepted {
    seq: u64,
    /// Whether any queue wanted it.
    matched: bool,
    confirm_after: ConfirmAfter,
}

impl Engine {
    /// Checks a topic to publish to. One that is in use already needs no check and no copy.
    #[inline]
    pub fn parse_topic(&mut self, name: &str) -> Result<Topic, Refusal> {
        #[cfg(feature = "api")]
        if !name.starts_with('$')
            && name.len() <= self.cx.limits.max_topic
            && let Some(known) = self.monitor.known_topic(name)
        {
            return Ok(known.clone());
        }
        Topic::parse(name, self.cx.limits.max_topic)
    }

    /// Takes in a message. QoS 1 is confirmed or refused. QoS 0 that is forbidden closes its
    /// publisher, which has no other way to learn of that.
    pub fn handle_publish(&mut self, id: ClientId, publish: &Publish<'_>) {
        match (self.try_publish(id, publish, None), publish.receipt) {
            (Ok(()), _) => {}
            (Err(refusal), Some(receipt)) => self.refuse(id, receipt.number, refusal),
            (Err(refusal), None) => {
                self.drop_forbidden(id, refusal).unwrap_or_else(|it| self.refuse_and_close(id, it));
            }
        }
    }

    /// Takes in a message, and leaves a refusal for the caller to pass on. A `packet_id` makes it
    /// QoS 2. QoS 0 that finds no room is only counted.
    #[inline]
    pub fn try_publish(
        &mut self,
        id: ClientId,
        publish: &Publish<'_>,
        packet_id: Option<u16>,
    ) -> Result<(), Refusal> {
        let client = &self.clients[id];
        let result = if client.is_peer() || (publish.due.is_some() && self.queues.in_cluster()) {
            self.publish_federated(id, publish, packet_id)
        } else {
            self.publish(&Incoming::new(client, publish, packet_id, self.cx.now))
        };
        let Err(refusal) = &result else { return Ok(()) };
        let cause = match refusal.code {
            code if code == Code::NOT_ALLOWED || publish.receipt.is_some() => return result,
            Code::STORAGE => DropCause::Storage,
            Code::TOO_LARGE => DropCause::TooLarge,
            _ => DropCause::Memory,
        };
        self.cx.count_drop(cause, &"a QoS 0 publisher");
        self.note_refused(id, refusal);
        Ok(())
    }

    /// Checks that the client's publish before the one with this `receipt` was accepted.
    pub fn check_previous(
        &self,
        id: ClientId,
        receipt: Option<motemq_wire::Receipt>,
    ) -> Result<(), Refusal> {
        let epoch = self.clients[id].settings().epoch;
        receipt.map_or(Ok(()), |receipt| self.publishers.check_previous(epoch, receipt.number))
    }

    /// The steps of every publish by a client.
    pub(super) fn publish(&mut self, incoming: &Incoming<'_>) -> Result<(), Refusal> {
        self.clients.permit_publish(incoming.client, incoming.topic)?;
        if self.answer_resend(incoming)? {
            return Ok(());
        }
        // Making room in memory can close a watch, so it comes before the route.
        self.reserve_memory(incoming)?;
        let mut route = match incoming.due {
            None => self.route(incoming.topic, incoming.content.options),
            Some(_) => Route::default(),
        };
        self.check_room(incoming, &route)?;
        if incoming.due.is_none() {
            self.wills.supersede(incoming.topic, &mut self.cx.journal);
        }
        let unwritten = self.cx.journal.pending().live_bytes();
        let accepted = self.enqueue(incoming, &mut route);
        self.count_unwritten(incoming.client, unwritten);
        self.confirm(incoming, &route, accepted);
        self.serve_route(&route);
        Ok(())
    }

    /// Answers a publish that was seen before, and returns whether it was.
    #[inline(always)]
    fn answer_resend(&mut self, incoming: &Incoming<'_>) -> Result<bool, Refusal> {
        let (id, Some(number)) = (incoming.client, incoming.number) else { return Ok(false) };
        #[cfg(feature = "mqtt")]
        if let Some(packet_id) = incoming.packet_id {
            return self.answer_qos2_resend(id, number, packet_id);
        }
        match incoming.receipt.map_or(Lookup::New, |receipt| self.publishers.check(&receipt)) {
            Lookup::New => return Ok(false),
            Lookup::Duplicate(seen) => {
                self.cx.stats.duplicates += 1;
                let waiting = self.cx.journal.waiters().answer_for(seen.id);
                let waiting = waiting.filter(|answer| matches!(answer, Answer::Confirm { .. }));
                self.send_confirm(id, number, seen.id, seen.matched, waiting);
            }
            Lookup::Forgotten => {
                let why = "this publish's number was declared finished; use a new number or epoch";
                self.refuse(id, number, Refusal::new(Code::PROTOCOL, why));
            }
        }
        Ok(true)
    }

    #[inline(always)]
    fn reserve_memory(&mut self, incoming: &Incoming<'_>) -> Result<(), Refusal> {
        let content = &incoming.content;
        self.cx.limits.check_size(content.options.len() + content.payload.len())?;
        if self.cx.journal.is_congested() {
            self.clients.check_flooding(incoming.client, &self.cx)?;
        }
        if (incoming.due.is_some() || content.sets_retained())
            && self.check_lasting(incoming).is_err()
        {
            self.end_sessions(content.cost(), Share::Stored, None);
            self.check_lasting(incoming)?;
        }
        let bytes = content.cost();
        self.admit_traffic(bytes).or_else(|refusal| {
            // A client that waits for each confirm is not the cause of the shortage.
            let is_paced = incoming.number.is_some()
                && self.is_open(incoming.client)
                && self.clients[incoming.client].outbox().answers_owed() == 0
                && bytes <= self.cx.limits.memory_budget / 256;
            if is_paced && self.cx.budget.fits(bytes, Margin::Paced) {
                Ok(())
            } else {
                Err(refusal)
            }
        })
    }

    /// Checks that there is room for a schedule or a retained value, which stay in memory.
    fn check_lasting(&mut self, incoming: &Incoming<'_>) -> Result<(), Refusal> {
        match incoming.due {
            Some(_) => Schedules::check_room(&incoming.content, &mut self.cx),
            None => self.retained.check_room(&incoming.content, &mut self.cx),
        }
    }

    #[inline(always)]
    #[cfg_attr(not(feature = "cluster"), expect(unused_variables, unused_mut))]
    fn route(&mut self, topic: &Topic, options: &[u8]) -> Route {
        let mut route = self.queues.route(topic);
        #[cfg(feature = "cluster")]
        if let Some(node) = &self.node {
            node.extend_route(topic, options, &mut route);
        }
        route
    }

    /// Checks that the queues, the disk and the cluster can take what is going to be confirmed.
    #[inline(always)]
    fn check_room(&mut self, incoming: &Incoming<'_>, route: &Route) -> Result<(), Refusal> {
        let content = &incoming.content;
        #[cfg(feature = "cluster")]
        if let Some(node) = &self.node {
            node.check_room(content, self.clients[incoming.client].account(), &self.cx)?;
        }
        self.queues.review_disk(&self.cx);
        if incoming.number.is_some() {
            self.queues.check_room(route, content.size(), &self.cx)?;
            if self.clients.may_be_too_large(content.size()) {
                self.check_deliverable(incoming, route)?;
            }
        }
        if incoming.due.is_some() || (incoming.number.is_some() && content.sets_retained()) {
            self.cx.journal.check()?;
        }
        if content.qos == Qos::ExactlyOnce && !self.is_open(incoming.client) {
            // Making room closed this very client, so no session is left to keep its packet id.
            return Err(self.cx.budget.traffic_refusal());
        }
        Ok(())
    }

    /// Refuses a message that could only become a dead letter, being too large for every client that
    /// would get it. MQTT is left out on both sides, because its standard has the broker confirm such a
    /// message and discard it.
    #[inline(never)]
    fn check_deliverable(&mut self, incoming: &Incoming<'_>, route: &Route) -> Result<(), Refusal> {
        let (content, publisher) = (&incoming.content, &self.clients[incoming.client]);
        let members = || route.iter().flat_map(|&(key, _)| self.queues[key].members());
        let is_small = |client: &Client| {
            !client.is_mqtt()
                && content.size() as usize + Client::MAX_FRAMING > client.settings().max_frame
        };
        if route.iter().all(|&(key, _)| self.queues[key].is_watch())
            || content.retain
            || publisher.is_mqtt()
            || publisher.is_peer()
            || !members().all(|member| is_small(&self.clients[member.client]))
            || route.iter().any(|&(key, _)| self.queues[key].members().is_empty())
        {
            return Ok(());
        }
        let traffic = self.cx.budget.traffic();
        let message = Rc::new(Message::from_content(self.last_seq() + 1, content, traffic));
        let mut largest = 0;
        for &member in members() {
            let client = &self.clients[member.client];
            if client.room(&message, member, 0, 0, &self.cx.budget) != Room::Never {
                return Ok(());
            }
            largest = largest.max(client.settings().max_frame);
        }
        // A subscriber must not be able to keep a reading out of the history.
        #[cfg(feature = "api")]
        self.monitor.note_message(publisher.device(), incoming.topic, content, &self.cx);
        let why = format_args!(
            "no subscriber takes a frame of over {largest} bytes; send less, or retain the message \
             for a device to fetch in pieces"
        );
        Err(Refusal::new(Code::TOO_LARGE, why))
    }

    #[inline(always)]
    fn enqueue(&mut self, incoming: &Incoming<'_>, route: &mut Route) -> Accepted {
        let &Incoming { topic, ref content, due, receipt, .. } = incoming;
        let own = self.clients[incoming.client].own_queue();
        own.into_iter().for_each(|own| self.queues.apply_no_local(own, topic, route));
        #[cfg(feature = "mqtt")]
        let receipt = receipt.or_else(|| {
            let session = own.filter(|_| incoming.packet_id.is_some()).map(|own| &self.queues[own]);
            Some(Receipt::for_packet_id(
                session.filter(|it| it.is_durable())?.id(),
                incoming.packet_id?,
            ))
        });
        #[cfg(feature = "api")]
        if due.is_none() && content.options.first() != Some(&motemq_wire::options::AT) {
            self.monitor.note_message(
                self.clients[incoming.client].device(),
                topic,
                content,
                &self.cx,
            );
        }
        let (seq, matched) = (self.cx.journal.next_seq(), due.is_some() || !route.is_empty());
        #[cfg(feature = "cluster")]
        self.node.iter_mut().for_each(|node| node.handle_accepted(seq, content, &mut self.cx));
        self.cx.stats.published += 1;
        self.cx.stats.unmatched += u64::from(!matched);
        if !matched && !content.retain {
            return Accepted { seq, matched, confirm_after: ConfirmAfter::Nothing };
        }
        if content.retain || due.is_some() {
            self.queues.note_growth(self.clients[incoming.client].account(), 0);
        }
        let Some(due) = due else {
            let message = self.cx.budget.new_message(seq, self.cx.now.steady, topic, content);
            let needs_disk = content.retain && self.retain(&message, self.is_lazy(incoming, route));
            let after =
                self.queues.enqueue(message, route, Origin::Published, receipt, &mut self.cx);
            let confirm_after = if needs_disk { ConfirmAfter::Disk } else { after };
            return Accepted { seq, matched, confirm_after };
        };
        let message = Message::new(seq, topic.clone(), content, self.cx.budget.traffic());
        self.schedules.add(message, due, receipt, &mut self.cx);
        Accepted { seq, matched, confirm_after: ConfirmAfter::Disk }
    }

    /// Notes whose messages fill a congested journal, so that only they are slowed down. It held
    /// `before` bytes without the latest.
    #[inline(always)]
    fn count_unwritten(&mut self, id: ClientId, before: usize) {
        let journal = &self.cx.journal;
        if journal.is_congested() && journal.pending().live_bytes() > before {
            self.clients.count_unwritten(id, journal.pending().live_bytes() - before, journal);
        }
    }

    /// Remembers the publish against a resend, and confirms it now or when it is safe.
    #[inline(always)]
    fn confirm(&mut self, incoming: &Incoming<'_>, route: &Route, accepted: Accepted) {
        let Accepted { seq, matched, confirm_after: after } = accepted;
        let (id, Some(number)) = (incoming.client, incoming.number) else { return };
        if let Some(receipt) = &incoming.receipt {
            self.publishers.accept(receipt, seq, matched);
            if incoming.content.retain && incoming.due.is_none() && !self.is_lazy(incoming, route) {
                let is_change = self.retained.last_write() == seq;
                self.publishers.save(receipt, is_change.then_some(seq), &mut self.cx.journal);
            }
        }
        #[cfg(feature = "mqtt")]
        let (seq, after) =
            match incoming.packet_id.and_then(|it| Some((it, self.clients[id].own_queue()?))) {
                Some((packet_id, own)) => {
                    self.mqtt.accept(&self.queues[own], packet_id, seq, after, &mut self.cx)
                }
                None => (seq, after),
            };
        let waiting = self.cx.journal.plan_confirm(seq, matched, after);
        self.send_confirm(id, number, seq, matched, waiting);
    }

    /// Confirms a duplicate once the journal is safe up to `seq`.
    pub(super) fn confirm_duplicate(&mut self, id: ClientId, number: u64, seq: u64) {
        let answer = Answer::Confirm { matched: true, or_acked: false };
        let waiting = (!self.cx.journal.ensure_safe(seq)).then_some(answer);
        self.send_confirm(id, number, seq, true, waiting);
    }

    /// Sends a confirm, or has the journal hold it if there is a `waiting` answer.
    #[inline(always)]
    fn send_confirm(
        &mut self,
        id: ClientId,
        number: u64,
        seq: u64,
        matched: bool,
        waiting: Option<Answer>,
    ) {
        if let Some(answer) = waiting {
            self.clients.wait(id, number, seq, answer, &mut self.cx.journal);
        } else if self.queues.in_cluster() {
            self.clients.begin_wait(id);
            let answer = Answer::Confirm { matched, or_acked: false };
            self.answer_waiter(Waiter { seq, client: Some(id), number, answer });
        } else {
            self.answer(id, Output::Confirm { number, id: seq, matched });
        }
    }

    /// Makes a message its topic's value. Returns whether its confirm must wait for the disk.
    fn retain(&mut self, message: &Rc<Message>, is_lazy: bool) -> bool {
        if !self.retained.is_unchanged(message) {
            self.publishers.save_deferred(message.seq, &mut self.cx.journal);
        }
        self.retained.retain(message, is_lazy || message.qos == Qos::AtMostOnce, &mut self.cx)
    }

    /// Whether a retained publish and its receipt wait for the next snapshot. They don't if a queue
    /// may have the journal store both sooner. The resend of an earlier publish to the topic would
    /// then look new after a crash, and replace the later value.
    fn is_lazy(&self, incoming: &Incoming<'_>, route: &Route) -> bool {
        let is_stored = || route.iter().any(|&(key, _)| self.queues[key].is_durable());
        self.cx.journal.waits_for_snapshots() && !(incoming.receipt.is_some() && is_stored())
    }

    /// Routes a message that has no publisher to refuse: a will, or a schedule that came due. `own`
    /// is the session of the client that left it.
    pub(super) fn publish_own(&mut self, message: Message, origin: Origin, own: Option<QueueKey>) {
        #[cfg(feature = "api")]
        self.monitor.note_message(
            0,
            &message.topic,
            &Content { received_at: self.cx.now.wall, ..message.content() },
            &self.cx,
        );
        let mut route = self.route(&message.topic, &[]);
        own.into_iter().for_each(|own| self.queues.apply_no_local(own, &message.topic, &mut route));
        self.cx.stats.unmatched += u64::from(route.is_empty());
        let message = message.routed(self.cx.now.steady);
        if message.retain && self.retained.fits(&message.content(), &mut self.cx) {
            self.retain(&message, self.cx.journal.waits_for_snapshots());
        }
        self.queues.enqueue(message, &route, origin, None, &mut self.cx);
        self.serve_route(&route);
    }

    pub(super) fn publish_will(&mut self, DueWill { message, name }: DueWill) {
        let own = name.as_ref().and_then(|name| self.queues.session(name));
        message.into_iter().for_each(|message| self.publish_own(message, Origin::Published, own));
        Wills::forget(name, &mut self.cx.journal);
    }

    /// Routes a bounded batch of due schedules. The deadline brings the rest, after others' turns.
    pub(super) fn fire_schedules(&mut self, bodies: &Bodies) {
        for id in self.schedules.due(&self.cx) {
            let Some(body) = self.schedules.load(id, bodies, &self.cx.journal) else { return };
            if let Some(message) = self.schedules.fire(&body, &mut self.withdrawals, &mut self.cx) {
                self.publish_own(message, Origin::Fired { id }, None);
                if self.cx.journal.is_congested() {
                    return;
                }
            }
        }
    }

    /// Sends the counts under `$SYS` to the queues that have a member.
    pub(super) fn publish_reports(&mut self) {
        let mut wanted = false;
        for report in self.inspect().reports() {
            let mut route = self.queues.route(&report.0);
            Rc::make_mut(&mut route).retain(|&(key, _)| !self.queues[key].members().is_empty());
            if !route.is_empty() {
                let message = Rc::new(report.into_message(&mut self.cx));
                self.queues.enqueue(message, &route, Origin::Published, None, &mut self.cx);
                route.iter().for_each(|&(key, _)| self.serve(key));
                wanted = true;
            }
        }
        self.monitor.handle_reported(wanted, &self.cx);
    }

    /// Queues the counts that a new filter matches, as if they were retained values.
    pub(super) fn replay_reports(&mut self, key: QueueKey, filter: &Filter) {
        let mut reports =
            if filter.starts_with(SYSTEM) { self.inspect().reports() } else { return };
        reports.retain(|report| matches(filter, &report.0) && self.queues[key].takes(&report.0));
        for report in reports {
            let mut message = report.into_message(&mut self.cx);
            message.from_retained = true;
            let origin = Origin::Retained { id: message.id };
            self.queues.enqueue(
                Rc::new(message),
                &[(key, Qos::AtMostOnce)],
                origin,
                None,
                &mut self.cx,
            );
        }
    }

    /// Cancels a scheduled message. Answers `number`.
    pub fn cancel(&mut self, client: ClientId, number: u64, id: u64) {
        let account = self.clients[client].account();
        let owner = (!account.is_operator()).then(|| account.owner());
        if self.schedules.cancel(id, owner, &mut self.cx.journal) {
            return self.answer_when_safe(client, number, self.last_seq());
        }
        #[cfg(feature = "cluster")]
        if let Some(node) = &mut self.node {
            return node.ask(
                client,
                number,
                super::RequestKind::Cancel { id, owner },
                &mut self.clients,
            );
        }
        self.refuse(client, number, Refusal::not_scheduled(id));
    }

    /// Withdraws the undelivered messages that this account published to `topic` with `key`.
    /// Answers `number`.
    #[cfg(feature = "folkmq")]
    pub fn withdraw(&mut self, id: ClientId, number: u64, topic: Topic, key: &[u8]) {
        let why = "a cluster cannot withdraw a message by its key; let it expire";
        let permitted = match self.queues.in_cluster() {
            true => Err(Refusal::new(Code::UNSUPPORTED, why)),
            false => self.clients.permit_publish(id, &topic),
        };
        if let Err(refusal) = permitted.and(self.cx.budget.check_state(key.len(), Share::Stored)) {
            return self.refuse(id, number, refusal);
        }
        self.withdrawals.add(&topic, self.clients[id].account().owner(), key, &mut self.cx);
        self.answer_when_safe(id, number, self.last_seq());
    }

    /// Counts a typed message that does not fit its schema.
    pub fn note_misfit(&mut self, topic: &Topic, why: &dyn std::fmt::Display) {
        self.cx.stats.note_misfit(self.cx.now.steady, topic, why);
    }
}

impl<'a> Incoming<'a> {
    #[inline(always)]
    pub fn new(client: &Client, publish: &Publish<'a>, packet_id: Option<u16>, now: Now) -> Self {
        let &Publish { topic, options, payload, retain, due, ttl, receipt } = publish;
        let (epoch, needs_owner) =
            (client.settings().epoch, retain || due.is_some() || !options.is_empty());
        let content = Content {
            qos: match (receipt, packet_id) {
                (None, _) => Qos::AtMostOnce,
                (_, None) => Qos::AtLeastOnce,
                (_, Some(_)) => Qos::ExactlyOnce,
            },
            retain,
            owner: if needs_owner { client.account().owner() } else { Owner::ANONYMOUS },
            received_at: now.wall,
            expires_at: if due.is_some() { ttl } else { ttl.map(|ttl| now.after(ttl)) },
            topic,
            options,
            payload,
        };
        Self {
            client: client.id(),
            topic,
            content,
            due,
            number: receipt.map(|it| it.number),
            receipt: receipt.filter(|_| epoch != 0).map(|it| Receipt {
                epoch,
                number: it.number,
                behind: it.behind,
            }),
            #[cfg(feature = "mqtt")]
            packet_id,
        }
    }
}
