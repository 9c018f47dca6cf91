//! Buffers deliveries for the application, routes them to subscriptions, and pauses the broker when
//! too many are waiting.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Poll, Waker};

use motemq_wire::{Deliver, Qos, topic};

use super::Error;
use crate::sans_io::Ticket;

/// How long a session's message may wait for a matching subscription while it holds up others.
const CLAIM_TIMEOUT_MS: u64 = 10_000;
/// How far the inbox may exceed its limit before it drops QoS 0 messages. Data in the broker's and
/// the kernels' buffers still arrives after a pause.
const OVERRUN_BYTES: usize = 64 << 20;
/// How many of a session's unsubscribed filters are remembered, to discard their remaining
/// messages.
const MAX_UNSUBSCRIBED: usize = 64;

/// A filter and a group.
pub(super) type Key = (String, Option<String>);

pub(super) struct Inbox {
    /// Acks, nacks and unsubscribes that are not yet in the outbox, in order.
    pub outgoing: VecDeque<Outgoing>,
    /// Each subscription's queue, by the request number of its subscribe.
    queues: HashMap<u64, Queue>,
    live: HashMap<Key, u64>,
    /// The live subscriptions without a group, which share the client's own queue at the broker.
    own: Vec<(String, u64)>,
    session: Option<Session>,
    window: u16,
    paused: bool,
    buffered_bytes: usize,
    limit_bytes: usize,
    dropped: u64,
}

pub(super) enum Outgoing {
    Ack(Ticket),
    Nack(Ticket),
    Unsubscribe(Key),
}

/// One subscription's messages.
struct Queue {
    key: Key,
    qos: Qos,
    accepted: bool,
    deliveries: VecDeque<Arc<Delivery>>,
    waker: Option<Waker>,
    ended: Option<Error>,
}

/// Extra state for a session. The broker may deliver for subscriptions that the program has not
/// made yet in this run, or has dropped.
#[derive(Default)]
struct Session {
    /// Whether the program has subscribed yet. Until then the window is 0, so that the backlog
    /// stays at the broker.
    started: bool,
    /// Messages that match no subscription, oldest first.
    unclaimed: VecDeque<Arc<Delivery>>,
    /// QoS 0 messages that stayed unclaimed past the timeout. They no longer count towards a pause,
    /// and the oldest are dropped beyond the inbox's limit.
    overdue: VecDeque<Arc<Delivery>>,
    overdue_bytes: usize,
    /// Dropped subscriptions, by filter. The core still repeats their subscribe.
    detached: HashMap<String, (u64, Qos)>,
    unsubscribed: VecDeque<String>,
}

impl Inbox {
    pub fn new(session: bool, window: u16, limit_bytes: usize) -> Self {
        Self {
            outgoing: VecDeque::new(),
            queues: HashMap::new(),
            live: HashMap::new(),
            own: Vec::new(),
            session: session.then(Session::default),
            window,
            paused: false,
            buffered_bytes: 0,
            limit_bytes,
            dropped: 0,
        }
    }

    /// The window that the broker should be given.
    pub fn window(&self) -> u16 {
        let waiting = self.session.as_ref().is_some_and(|session| !session.started);
        if self.paused || waiting { 0 } else { self.window }
    }

    pub fn is_session(&self) -> bool {
        self.session.is_some()
    }

    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    pub fn is_live(&self, key: &Key) -> bool {
        self.live.contains_key(key)
    }

    /// The number of a detached subscription with this filter and QoS, which can be reused.
    pub fn detached(&self, (filter, group): &Key, qos: Qos) -> Option<u64> {
        let &(number, detached_qos) = self.session.as_ref()?.detached.get(filter)?;
        (group.is_none() && detached_qos == qos).then_some(number)
    }

    /// Starts a queue for the subscribe with this `number`.
    pub fn attach(&mut self, number: u64, key: Key, qos: Qos) {
        let accepted = self.detached(&key, qos).is_some();
        let mut deliveries = VecDeque::new();
        if let (filter, None) = &key {
            self.own.push((filter.clone(), number));
            deliveries = self.claim(filter);
        }
        if let Some(session) = &mut self.session {
            session.started = true;
        }
        self.live.insert(key.clone(), number);
        self.queues
            .insert(number, Queue { key, qos, accepted, deliveries, waker: None, ended: None });
    }

    /// Takes the session's waiting messages that match `filter`.
    fn claim(&mut self, filter: &str) -> VecDeque<Arc<Delivery>> {
        let Some(session) = &mut self.session else { return VecDeque::new() };
        session.detached.remove(filter);
        session.unsubscribed.retain(|unsubscribed| unsubscribed != filter);
        let split = |waiting: &mut VecDeque<Arc<Delivery>>| {
            let (claimed, rest): (VecDeque<_>, _) =
                waiting.drain(..).partition(|delivery| topic::matches(filter, &delivery.topic));
            *waiting = rest;
            claimed
        };
        let mut claimed = split(&mut session.overdue);
        let bytes = claimed.iter().map(|delivery| delivery.size()).sum();
        session.overdue_bytes -= bytes;
        claimed.append(&mut split(&mut session.unclaimed));
        self.add_buffered(bytes);
        claimed
    }

    pub fn handle_accepted(&mut self, number: u64) {
        if let Some(queue) = self.queues.get_mut(&number) {
            queue.accepted = true;
        }
    }

    pub fn handle_delivery(&mut self, now: u64, deliver: &Deliver, ticket: Ticket) {
        if deliver.tag == 0 && self.buffered_bytes > self.limit_bytes.saturating_add(OVERRUN_BYTES)
        {
            self.dropped += 1;
            return;
        }
        let delivery = Arc::new(Delivery::new(now, deliver, ticket));
        let matching = self.own.iter().filter(|(filter, _)| topic::matches(filter, deliver.topic));
        let own = matching.map(|(_, number)| *number);
        let numbers = delivery.own.then_some(own).into_iter().flatten();
        let mut copies = 0;
        for number in numbers.chain((!delivery.own).then_some(deliver.subscription)) {
            if let Some(queue) = self.queues.get_mut(&number).filter(|q| q.ended.is_none()) {
                queue.deliveries.push_back(delivery.clone());
                queue.wake();
                copies += 1;
            }
        }
        self.add_buffered(copies * delivery.size());
        if copies > 0 {
            delivery.pending_acks.store(copies, Relaxed);
        } else {
            self.handle_unclaimed(delivery);
        }
    }

    /// Handles a delivery that no subscription will take.
    fn handle_unclaimed(&mut self, delivery: Arc<Delivery>) {
        if !delivery.own {
            // The broker requeues a group's unacked messages when the client leaves the group.
            return;
        }
        let wanted = |session: &&mut Session| {
            !session.unsubscribed.iter().any(|filter| topic::matches(filter, &delivery.topic))
        };
        let Some(session) = self.session.as_mut().filter(wanted) else {
            return self.settle(&delivery, true);
        };
        let size = delivery.size();
        let position = session.unclaimed.partition_point(|other| other.arrived <= delivery.arrived);
        session.unclaimed.insert(position, delivery);
        self.add_buffered(size);
    }

    /// A subscription's next message, or why there will be none.
    pub fn poll(&mut self, number: u64, waker: &Waker) -> Poll<Result<Arc<Delivery>, Error>> {
        let Some(queue) = self.queues.get_mut(&number) else {
            return Poll::Ready(Err(Error::Closed));
        };
        if let Some(delivery) = queue.deliveries.pop_front() {
            self.remove_buffered(delivery.size());
            return Poll::Ready(Ok(delivery));
        }
        if let Some(error) = &queue.ended {
            return Poll::Ready(Err(error.clone()));
        }
        queue.waker = Some(waker.clone());
        Poll::Pending
    }

    /// Acks or nacks one subscription's copy of a delivery. The broker gets an ack once every copy
    /// is acked, or a nack at the first nack.
    pub fn settle(&mut self, delivery: &Delivery, handled: bool) {
        let pending_acks = delivery.pending_acks.load(Relaxed);
        if pending_acks == 0 || delivery.qos == Qos::AtMostOnce {
            return;
        }
        delivery.pending_acks.store(if handled { pending_acks - 1 } else { 0 }, Relaxed);
        if !handled {
            self.outgoing.push_back(Outgoing::Nack(delivery.ticket));
        } else if pending_acks == 1 {
            self.outgoing.push_back(Outgoing::Ack(delivery.ticket));
        }
    }

    /// Forgets a subscription that the application has dropped. A session's stays at the broker.
    pub fn detach(&mut self, number: u64) {
        if self.queues.get(&number).is_some_and(|queue| queue.ended.is_none()) {
            self.end(number, Error::Closed);
            self.leave(number);
        }
        if let Some(queue) = self.queues.remove(&number) {
            self.remove_buffered(queue.deliveries.iter().map(|delivery| delivery.size()).sum());
        }
    }

    fn leave(&mut self, number: u64) {
        let Some(queue) = self.queues.get(&number) else { return };
        match (&mut self.session, &queue.key) {
            (Some(session), (filter, None)) if queue.accepted => {
                session.detached.insert(filter.clone(), (number, queue.qos));
            }
            (Some(_), (_, None)) => {}
            _ => self.outgoing.push_back(Outgoing::Unsubscribe(queue.key.clone())),
        }
    }

    /// Ends the subscription with this filter and group, if there is one.
    pub fn unsubscribe(&mut self, filter: &str, group: Option<&str>) {
        if let (Some(session), None) = (&mut self.session, group) {
            session.detached.remove(filter);
            if session.unsubscribed.len() == MAX_UNSUBSCRIBED {
                session.unsubscribed.pop_front();
            }
            session.unsubscribed.push_back(filter.into());
        }
        if let Some(&number) = self.live.get(&(filter.into(), group.map(Into::into))) {
            self.end(number, Error::Closed);
        }
    }

    /// Ends the subscription with this `number`, if there is one.
    pub fn end(&mut self, number: u64, error: Error) {
        if let Some(session) = &mut self.session {
            session.detached.retain(|_, (detached, _)| *detached != number);
        }
        let Some(queue) = self.queues.get_mut(&number).filter(|q| q.ended.is_none()) else {
            return;
        };
        queue.ended = Some(error);
        queue.wake();
        self.live.remove(&queue.key);
        self.own.retain(|&(_, other)| other != number);
        for delivery in std::mem::take(&mut queue.deliveries) {
            self.remove_buffered(delivery.size());
            self.handle_unclaimed(delivery);
        }
    }

    /// Ends every subscription, once the application has taken what it holds.
    pub fn end_all(&mut self, error: &Error) {
        self.handle_disconnect();
        for queue in self.queues.values_mut() {
            queue.ended.get_or_insert_with(|| error.clone());
            queue.wake();
        }
    }

    /// Drops the messages that the broker will deliver again. A watch's messages are kept, because
    /// the broker deletes its queue on disconnect.
    pub fn handle_disconnect(&mut self) {
        let durable = self.session.is_some();
        let queued = self.queues.values_mut().map(|queue| &mut queue.deliveries);
        let mut freed = 0;
        for deliveries in queued.chain(self.session.as_mut().map(|s| &mut s.unclaimed)) {
            deliveries.retain(|delivery| {
                let is_redelivered = delivery.qos != Qos::AtMostOnce && (durable || !delivery.own);
                freed += if is_redelivered { delivery.size() } else { 0 };
                !is_redelivered
            });
        }
        self.remove_buffered(freed);
        self.outgoing.retain(|outgoing| matches!(outgoing, Outgoing::Unsubscribe(_)));
    }

    pub fn deadline(&self) -> Option<u64> {
        Some(self.session.as_ref()?.unclaimed.front()?.arrived + CLAIM_TIMEOUT_MS)
    }

    /// Handles messages that stayed unclaimed past the timeout. QoS 1 is nacked, so that the broker
    /// retries it, and QoS 0 moves to `overdue`.
    pub fn handle_timeout(&mut self, now: u64) {
        while let Some(session) = &mut self.session
            && let Some(delivery) =
                session.unclaimed.pop_front_if(|d| d.arrived + CLAIM_TIMEOUT_MS <= now)
        {
            if delivery.qos == Qos::AtMostOnce {
                session.overdue_bytes += delivery.size();
                session.overdue.push_back(delivery.clone());
                while session.overdue_bytes > self.limit_bytes
                    && let Some(oldest) = session.overdue.pop_front()
                {
                    session.overdue_bytes -= oldest.size();
                    self.dropped += 1;
                }
            }
            self.settle(&delivery, false);
            self.remove_buffered(delivery.size());
        }
    }

    fn add_buffered(&mut self, bytes: usize) {
        self.buffered_bytes += bytes;
        self.paused |= self.buffered_bytes > self.limit_bytes;
    }

    fn remove_buffered(&mut self, bytes: usize) {
        self.buffered_bytes -= bytes;
        self.paused &= self.buffered_bytes > self.limit_bytes / 2;
    }
}

impl Queue {
    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

/// One delivery from the broker, shared by all the subscriptions that it matches.
#[derive(Debug)]
pub(super) struct Delivery {
    pub id: u64,
    pub attempt: u32,
    pub retained: bool,
    pub qos: Qos,
    pub topic: Box<str>,
    pub options: Box<[u8]>,
    pub payload: Box<[u8]>,
    /// Whether it came from the client's own queue, and not from a group.
    own: bool,
    arrived: u64,
    ticket: Ticket,
    /// How many copies have yet to be acked. It changes only under the state's lock.
    pending_acks: AtomicUsize,
}

impl Delivery {
    fn new(now: u64, deliver: &Deliver, ticket: Ticket) -> Self {
        Self {
            id: deliver.id,
            attempt: deliver.attempt,
            retained: deliver.retained,
            qos: if deliver.tag == 0 { Qos::AtMostOnce } else { Qos::AtLeastOnce },
            topic: deliver.topic.into(),
            options: deliver.options.0.into(),
            payload: deliver.payload.into(),
            own: deliver.subscription == 0,
            arrived: now,
            ticket,
            pending_acks: AtomicUsize::new(1),
        }
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.topic.len() + self.options.len() + self.payload.len()
    }
}
