//! The calls for other brokers: peers at either end of an uplink, and the nodes of a cluster.

use super::federation::{Arrival, MAX_STAMP};
use super::publish::Incoming;
use super::record::Run;
use super::{ClientId, Engine, Output, Publish, Refusal};

impl Engine {
    /// Names this run, with random numbers. Call it before anything is published.
    pub fn begin_run(&mut self, run: Run) {
        self.federation.begin_run(run, &mut self.cx.journal);
    }

    /// Makes a client a peer that has this broker as its upstream, and gives it its `window`. It
    /// must have connected with none.
    pub fn accept_peer(&mut self, id: ClientId, window: u16) {
        self.federation.add_peer(id, &mut self.cx.journal);
        self.clients.make_peer(id, MAX_STAMP);
        self.set_window(id, window);
    }

    /// Stops the sessions of uplinks that are not in the settings from collecting. What they hold is
    /// kept for as long as any session is, in case the setting was removed by mistake.
    pub fn retire_uplinks(&mut self) {
        for key in self.federation.unconfigured(&self.queues) {
            match self.queues[key].messages() {
                0 => self.delete_queue(key),
                _ => self.queues.retire_session(key, &mut self.cx),
            }
        }
    }

    /// Rewrites a peer's stamped publish, or a schedule on a node, and then publishes it.
    pub(super) fn publish_federated(
        &mut self,
        id: ClientId,
        publish: &Publish<'_>,
        packet_id: Option<u16>,
    ) -> Result<(), Refusal> {
        self.clients.permit_publish(id, publish.topic)?;
        let (client, is_qos2) = (&self.clients[id], packet_id.is_some());
        let arrival =
            self.federation.examine(client, publish, is_qos2, &self.publishers, &mut self.cx)?;
        let publish = match (&arrival, publish.receipt.map(|it| it.number)) {
            (Arrival::Ordinary, _) => *publish,
            (Arrival::Unstamped(options), _) => Publish { options, ..*publish },
            (Arrival::New { stamp, options, .. }, _) => {
                Publish { options, retain: stamp.retain, ttl: stamp.ttl, ..*publish }
            }
            (_, None) => return Ok(()),
            (Arrival::Duplicate, Some(number)) => {
                self.confirm_duplicate(id, number, self.last_seq());
                return Ok(());
            }
            (&Arrival::Looped { id: origin }, Some(number)) => {
                self.answer(id, Output::Confirm { number, id: origin, matched: false });
                return Ok(());
            }
        };
        #[cfg(feature = "cluster")]
        let scheduled = publish.due.filter(|_| self.node.is_some());
        #[cfg(feature = "cluster")]
        let options =
            scheduled.map(|due| super::ScheduleOption::prefix(&publish, due, self.cx.now));
        #[cfg(feature = "cluster")]
        let publish = options.as_ref().map_or(publish, |options| Publish {
            options,
            retain: false,
            due: None,
            ttl: None,
            ..publish
        });

        let mut incoming = Incoming::new(client, &publish, packet_id, self.cx.now);
        let Arrival::New { stamp, receipt, .. } = arrival else { return self.publish(&incoming) };
        (incoming.receipt, incoming.content.received_at) = (receipt, stamp.received_at);
        self.publish(&incoming)?;
        if let Some(receipt) = receipt {
            self.publishers
                .set_forget_at(receipt.epoch, self.cx.now.after(self.cx.limits.session_expiry));
        }
        Ok(())
    }
}

/// For the task that empties an uplink's session, or a node's outbox.
#[cfg(any(feature = "cluster", feature = "uplink"))]
impl Engine {
    /// Joins the session of the uplink called `name`, with no window yet. Deliveries get `stamps` if asked.
    pub fn attach_uplink(&mut self, name: &str, stamps: bool) -> Result<ClientId, Refusal> {
        if self.is_stopping() {
            return Err(Refusal::new(motemq_wire::Code::SHUTTING_DOWN, "the broker is stopping"));
        }
        let id = self.connect(super::Federation::uplink_connect(name))?.id;
        self.accept_peer(id, 0);
        self.federation.make_uplink(id, name, stamps);
        Ok(id)
    }

    /// Leaves the session. What is unacked goes back to its front.
    pub fn detach_uplink(&mut self, id: ClientId) {
        self.goodbye(id);
        self.release(id);
    }

    /// As [`set_window`](Self::set_window), unless a stop has paused all deliveries.
    pub fn pace_uplink(&mut self, id: ClientId, window: u16) {
        if !self.is_stopping() && self.is_open(id) {
            self.set_window(id, window);
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.clients.is_stopping()
    }

    /// Makes a delivery a dead letter. One at QoS 0, whose tag is 0, is only counted.
    pub fn give_up(&mut self, id: ClientId, tag: u64, why: &str) {
        if let Some(in_flight) = self.clients.take_in_flight(id, tag) {
            let settled = self.queues.dead_letter(in_flight, why, &mut self.cx);
            self.settle(settled);
            self.clients.wake_if_backlogged(id);
        } else if let Some(own) = self.clients[id].own_queue().filter(|_| tag == 0) {
            self.queues.count_drop(own, super::DropCause::Refused, &mut self.cx);
        }
    }
}

#[cfg(feature = "uplink")]
mod uplink {
    use super::super::{DropCause, Filter, Qos, SendRetained, Subscription, UplinkStatus};
    use super::{ClientId, Engine, Refusal};

    impl Engine {
        /// Has an uplink's session collect what matches `filters`, and nothing else. Returns its index.
        pub fn add_uplink(
            &mut self,
            name: &str,
            url: String,
            filters: &[Filter],
        ) -> Result<usize, Refusal> {
            let id = self.attach_uplink(name, false)?;
            let key = self.own_queue(id);
            let index = self.federation.add_uplink(name, url, self.queues[key].id());
            let stale = self.queues[key].filters().keys().filter(|old| !filters.contains(old));
            for filter in stale.cloned().collect::<Vec<_>>() {
                self.unsubscribe(id, 0, filter, None);
            }
            // What comes down an uplink does not go back up it.
            let subscription =
                Subscription { no_local: true, ..Subscription::plain(Qos::AtLeastOnce) };
            let subscribed = filters.iter().try_for_each(|filter| {
                self.try_subscribe(id, 0, filter.clone(), None, subscription, SendRetained::IfNew)
            });
            self.detach_uplink(id);
            subscribed.map(|()| index)
        }

        pub fn uplink_identity(&self, index: usize) -> u64 {
            self.federation.uplink_identity(index)
        }

        pub fn uplink_status(&mut self, index: usize) -> &mut UplinkStatus {
            self.federation.uplink_status(index)
        }

        /// Whether message `seq` is safe from a crash. If not, `number` is answered when it is.
        pub fn await_safety(&mut self, id: ClientId, number: u64, seq: u64) -> bool {
            let safe = self.cx.journal.ensure_safe(seq);
            if !safe {
                self.answer_when_safe(id, number, self.last_seq());
            }
            safe
        }

        /// Finishes a delivery whose lifetime ran out before it could be sent.
        pub fn expire_delivery(&mut self, id: ClientId, tag: u64) {
            self.ack(id, tag);
            if let Some(own) = self.clients[id].own_queue() {
                self.queues.count_drop(own, DropCause::Expired, &mut self.cx);
            }
        }
    }
}

#[cfg(feature = "cluster")]
mod cluster {
    use std::rc::Rc;

    use super::super::auth::Subject;
    use super::super::budget::Share;
    use super::super::cluster::{
        ClusterGroup, Confirm, Demand, NODE_BITS, Node, Request, RequestKind,
    };
    use super::super::federation::OUTBOX;
    use super::super::journal::Waiter;
    use super::super::queues::{Kind, Outcome, Queue};
    use super::super::record::{Origin, QueueId};
    use super::super::{Content, DropCause, Filter, Message, NEVER, Name, Owner, QueueKey, Topic};
    use super::{ClientId, Engine, Refusal};

    impl Engine {
        /// Makes this a node, before any client connects. Returns whether that is for the first time.
        pub fn become_node(&mut self, replicates: bool, max_size: usize) -> Result<bool, Refusal> {
            Node::check_groups(&self.queues)?;
            let (sessions, member) = (self.queues.sessions().count(), self.attach_outbox()?);
            let outbox = self.own_queue(member);
            self.detach_uplink(member);
            self.queues.join_cluster();
            self.node = Some(Box::new(Node::new(outbox, replicates, max_size)));
            Ok(self.queues.sessions().count() > sessions)
        }

        /// Joins the outbox, with no window yet.
        pub fn attach_outbox(&mut self) -> Result<ClientId, Refusal> {
            self.attach_uplink(OUTBOX, false)
        }

        pub fn node(&self) -> Option<&Node> {
            self.node.as_deref()
        }

        pub fn node_mut(&mut self) -> &mut Node {
            self.node.as_deref_mut().expect("the cluster's tasks start after become_node")
        }

        pub fn poll_wakeup(&mut self) -> Option<super::super::Wakeup> {
            self.node.as_mut()?.poll_wakeup()
        }

        /// This stays the same for as long as the data folder does.
        pub fn node_id(&self) -> u64 {
            self.federation.first_run().public
        }

        /// Refuses the publishes that need the cluster, or with `None` takes them again.
        pub fn set_cluster_error(&mut self, error: Option<Refusal>) {
            let waiting = self.node_mut().set_error(error.clone());
            for ((id, number), refusal) in waiting.into_iter().zip(error.iter().cycle()) {
                self.abandon_request(id, number, refusal);
            }
        }

        /// The cluster has every message up to this sequence number.
        pub fn replicated_through(&self) -> u64 {
            self.node().map_or(NEVER, |node| node.replicated_through(&self.queues, &self.clients))
        }

        /// Sends the confirms of the messages that have left the outbox.
        pub fn confirm_replicated(&mut self) {
            if let Some(node) = &mut self.node {
                node.confirm_replicated(&self.queues, &mut self.clients, self.cx.now.steady);
            }
        }

        pub(in crate::engine) fn answer_when_replicated(&mut self, waiter: Waiter) {
            match self
                .node
                .as_mut()
                .map(|node| node.handle_safe(waiter, &self.queues, &self.clients))
            {
                None | Some(Confirm::Send) => {
                    self.clients.answer_waiter(waiter, self.cx.now.steady)
                }
                Some(Confirm::Wait) => {}
                Some(Confirm::Refuse(id, refusal)) => {
                    self.abandon_request(id, waiter.number, &refusal)
                }
            }
        }

        /// Answers a request that the cluster has carried out, or could not.
        pub fn answer_request(&mut self, request: &Request, result: Result<(), Refusal>) {
            let (&Request { client: id, number, .. }, mut defined_at) = (request, 0);
            let own = self.is_open(id).then(|| self.clients[id].own_queue()).flatten();
            if let RequestKind::Feed { queue, .. } | RequestKind::Join(queue) = request.kind
                && let Some(key) =
                    own.filter(|&key| self.queues[key].id() == queue).or(self.queues.stored(queue))
            {
                // Only now does this node have the cluster's latest retained values.
                self.queues.resume_replays(key, self.last_seq() + 1);
                defined_at = self.queues[key]
                    .defined_at()
                    .max(own.map_or(0, |own| self.queues[own].defined_at()));
                self.serve(key);
            }
            match result {
                Err(refusal) => self.abandon_request(id, number, &refusal),
                Ok(()) if self.clients.end_wait(id) => {
                    self.answer_when_safe(id, number, defined_at)
                }
                Ok(()) => {}
            }
        }

        /// Routes another node's message. Returns what to pass to [`has_kept`](Self::has_kept).
        pub fn feed_in(&mut self, id: u64, content: &Content<'_>) -> Result<u64, Refusal> {
            self.admit_traffic(content.size() as usize + Message::MEMORY_OVERHEAD)?;
            let seq = self.cx.journal.next_seq();
            let mut message = self.cluster_message(seq, id, content);
            message.routed_at = self.cx.now.steady;
            #[cfg(feature = "api")]
            self.monitor.note_message(0, &message.topic, content, &self.cx);
            let route = self.queues.route(&message.topic);
            let after = self.queues.enqueue(
                Rc::new(message),
                &route,
                Origin::Fed { id },
                None,
                &mut self.cx,
            );
            Node::wait_until_kept(seq, content.qos, after, &mut self.cx.journal);
            route.iter().for_each(|&(key, _)| self.serve(key));
            Ok(seq)
        }

        /// Whether a message that was fed in is as safe here as a confirmed one. The feed is woken
        /// when one has become so.
        pub fn has_kept(&self, seq: u64) -> bool {
            self.cx.journal.waiters().answer_for(seq).is_none()
        }

        /// Whether a schedule's account still has the right to publish it.
        pub fn may_publish(&mut self, content: &Content<'_>) -> bool {
            let account = self.cx.accounts.by_owner(content.owner);
            account.may_publish(Subject::AnyClient, &Topic::stored(content.topic))
        }

        /// Counts a schedule that the cluster holds against its account.
        pub fn bill_schedule(&mut self, id: u64, due_at: u64, content: &Content<'_>) {
            self.node
                .iter_mut()
                .for_each(|it| it.schedules().add(id, due_at, content, &mut self.cx));
        }

        /// Stops counting the schedules that are due. Returns the accounts whose schedules count.
        pub fn review_schedules(&mut self) -> Vec<Owner> {
            self.node.iter_mut().for_each(|node| node.schedules().remove_due(self.cx.now.wall));
            self.cx.accounts.limited()
        }

        pub fn count_cluster_drop(&mut self, cause: DropCause) {
            self.cx.count_drop(cause, &"the cluster");
        }

        /// Takes a retained value from the cluster, and delivers nothing.
        pub fn mirror_retained(&mut self, id: u64, content: &Content<'_>) {
            // Of two values from one node, the later has the higher id.
            let old = self.retained.get(content.topic);
            if !old.is_some_and(|old| old.id >> NODE_BITS == id >> NODE_BITS && old.id >= id) {
                self.retained.mirror(id, content, &mut self.cx);
            }
        }

        /// Notes that the cluster has this group, and that it is permanent.
        pub fn adopt_group(&mut self, name: Name, filter: Filter) -> Result<QueueId, Refusal> {
            let key = match self.queues.group(&filter, &name) {
                Some(key) => key,
                None => {
                    self.cx.budget.check_state(Queue::COST + filter.len(), Share::Queues)?;
                    self.queues.create(Kind::Group { name, filter }, false, &mut self.cx)
                }
            };
            self.queues.make_permanent(key, &mut self.cx);
            Ok(self.queues[key].id())
        }

        pub fn cluster_group(&self, id: QueueId) -> Option<ClusterGroup> {
            ClusterGroup::of(&self.queues[self.queues.stored(id)?])
        }

        /// Takes the outcomes of a group's fetched messages, and says how many more it wants.
        pub fn poll_group(&mut self, id: QueueId) -> (Vec<(u64, Outcome)>, Demand) {
            let queue = self.cluster_key(id).map(|key| &self.queues[key]);
            let node = self.node.as_mut().expect("only a node has a task for each group");
            node.poll_group(id, queue, &self.clients, &self.cx.budget)
        }

        /// Gives a group a fetched message, and returns the number that its outcome will have.
        pub fn add_fetched(
            &mut self,
            queue: QueueId,
            id: u64,
            content: &Content<'_>,
            failures: u32,
        ) -> Option<u64> {
            let (key, seq) = (self.cluster_key(queue)?, self.cx.journal.next_seq());
            self.queues.add_fetched(key, Rc::new(self.cluster_message(seq, id, content)), failures);
            self.serve(key);
            Some(seq)
        }

        /// Gives the fetched messages that no member has back to the cluster, in order.
        pub fn return_fetched(&mut self, id: QueueId) {
            if let Some((key, node)) = self.cluster_key(id).zip(self.node.as_mut()) {
                self.queues
                    .take_fetched(key)
                    .into_iter()
                    .for_each(|seq| node.add_outcome(id, seq, Outcome::Returned));
            }
        }

        /// Makes a message of the cluster's, which counts against the budget.
        pub fn cluster_message(&self, seq: u64, id: u64, content: &Content<'_>) -> Message {
            let mut message = Message::from_content(seq, content, self.cx.budget.traffic());
            message.id = id;
            message
        }

        fn cluster_key(&self, id: QueueId) -> Option<QueueKey> {
            self.queues.stored(id).filter(|&key| self.queues[key].in_cluster())
        }
    }
}
