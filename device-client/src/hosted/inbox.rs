//! Deliveries on their way to the application: whose they are, and when to pause them.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Poll, Waker};

use motemq_wire::{Deliver, Qos, topic};

use super::Error;
use crate::sans_io::Ticket;

/// How long a session's message waits for its subscription while holding up others.
const CLAIM_MS: u64 = 10_000;
/// What may still arrive after a pause, from the broker's and the kernels' buffers.
const OVERRUN_BYTES: usize = 64 << 20;
/// How many of a session's undone filters are remembered, to discard their remaining messages.
const MAX_UNDONE: usize = 64;

/// A filter and a group.
pub(super) type Key = (String, Option<String>);

pub(super) struct Inbox {
    /// What must be told to the broker, in order.
    pub chores: VecDeque<Chore>,
    /// By the number of their subscribe.
    queues: HashMap<u64, Queue>,
    live: HashMap<Key, u64>,
    /// The live subscriptions without a group, which share the client's own queue at the broker.
    own: Vec<(String, u64)>,
    session: Option<Session>,
    window: u16,
    paused: bool,
    held_bytes: usize,
    limit_bytes: usize,
    dropped: u64,
}

pub(super) enum Chore {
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

/// A session has subscriptions at the broker that the program has not made yet, or has dropped.
#[derive(Default)]
struct Session {
    /// Until the first subscribe, the backlog is safest at the broker.
    started: bool,
    /// Messages that match no subscription, oldest first.
    unclaimed: VecDeque<Arc<Delivery>>,
    /// QoS 0 messages unclaimed for too long. They no longer pause others, and the oldest go.
    strays: VecDeque<Arc<Delivery>>,
    stray_bytes: usize,
    /// Dropped subscriptions, by filter. The core still repeats their subscribe.
    parked: HashMap<String, (u64, Qos)>,
    undone: VecDeque<String>,
}

impl Inbox {
    pub fn new(session: bool, window: u16, limit_bytes: usize) -> Self {
        Self {
            chores: VecDeque::new(),
            queues: HashMap::new(),
            live: HashMap::new(),
            own: Vec::new(),
            session: session.then(Session::default),
            window,
            paused: false,
            held_bytes: 0,
            limit_bytes,
            dropped: 0,
        }
    }

    /// The window that the broker should be given.
    pub fn window(&self) -> u16 {
        let waiting = self.session.as_ref().is_some_and(|session| !session.started);
        if self.paused || waiting { 0 } else { self.window }
    }

    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    pub fn is_live(&self, key: &Key) -> bool {
        self.live.contains_key(key)
    }

    /// The number of a subscribe that is still in force and would do for this one.
    pub fn parked(&self, (filter, group): &Key, qos: Qos) -> Option<u64> {
        let &(number, parked_qos) = self.session.as_ref()?.parked.get(filter)?;
        (group.is_none() && parked_qos == qos).then_some(number)
    }

    /// Starts a queue for the subscribe with this `number`.
    pub fn attach(&mut self, number: u64, key: Key, qos: Qos) {
        let accepted = self.parked(&key, qos).is_some();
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
        session.parked.remove(filter);
        session.undone.retain(|undone| undone != filter);
        let split = |waiting: &mut VecDeque<Arc<Delivery>>| {
            let (claimed, rest): (VecDeque<_>, _) =
                waiting.drain(..).partition(|delivery| topic::matches(filter, &delivery.topic));
            *waiting = rest;
            claimed
        };
        let mut claimed = split(&mut session.strays);
        let bytes = claimed.iter().map(|delivery| delivery.cost()).sum();
        session.stray_bytes -= bytes;
        claimed.append(&mut split(&mut session.unclaimed));
        self.hold(bytes);
        claimed
    }

    pub fn handle_accepted(&mut self, number: u64) {
        if let Some(queue) = self.queues.get_mut(&number) {
            queue.accepted = true;
        }
    }

    pub fn handle_delivery(&mut self, now: u64, deliver: &Deliver, ticket: Ticket) {
        if deliver.tag == 0 && self.held_bytes > self.limit_bytes.saturating_add(OVERRUN_BYTES) {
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
        self.hold(copies * delivery.cost());
        if copies > 0 {
            delivery.owed.store(copies, Relaxed);
        } else {
            self.orphan(delivery);
        }
    }

    /// Deals with a copy that no subscription will take.
    fn orphan(&mut self, delivery: Arc<Delivery>) {
        if !delivery.own {
            // Leaving a group returns its unacked messages.
            return;
        }
        let wanted = |session: &&mut Session| {
            !session.undone.iter().any(|filter| topic::matches(filter, &delivery.topic))
        };
        let Some(session) = self.session.as_mut().filter(wanted) else {
            return self.settle(&delivery, true);
        };
        let cost = delivery.cost();
        let place = session.unclaimed.partition_point(|other| other.arrived <= delivery.arrived);
        session.unclaimed.insert(place, delivery);
        self.hold(cost);
    }

    /// A subscription's next message, or why there will be none.
    pub fn poll(&mut self, number: u64, waker: &Waker) -> Poll<Result<Arc<Delivery>, Error>> {
        let Some(queue) = self.queues.get_mut(&number) else {
            return Poll::Ready(Err(Error::Closed));
        };
        if let Some(delivery) = queue.deliveries.pop_front() {
            self.release(delivery.cost());
            return Poll::Ready(Ok(delivery));
        }
        if let Some(error) = &queue.ended {
            return Poll::Ready(Err(error.clone()));
        }
        queue.waker = Some(waker.clone());
        Poll::Pending
    }

    /// Finishes one copy. The last ack is the broker's ack, and the first nack its nack.
    pub fn settle(&mut self, delivery: &Delivery, handled: bool) {
        let owed = delivery.owed.load(Relaxed);
        if owed == 0 || delivery.qos == Qos::AtMostOnce {
            return;
        }
        delivery.owed.store(if handled { owed - 1 } else { 0 }, Relaxed);
        if !handled {
            self.chores.push_back(Chore::Nack(delivery.ticket));
        } else if owed == 1 {
            self.chores.push_back(Chore::Ack(delivery.ticket));
        }
    }

    /// Forgets a subscription that the application has dropped. A session's stays at the broker.
    pub fn detach(&mut self, number: u64) {
        if self.queues.get(&number).is_some_and(|queue| queue.ended.is_none()) {
            self.end(number, Error::Closed);
            self.leave(number);
        }
        if let Some(queue) = self.queues.remove(&number) {
            self.release(queue.deliveries.iter().map(|delivery| delivery.cost()).sum());
        }
    }

    fn leave(&mut self, number: u64) {
        let Some(queue) = self.queues.get(&number) else { return };
        match (&mut self.session, &queue.key) {
            (Some(session), (filter, None)) if queue.accepted => {
                session.parked.insert(filter.clone(), (number, queue.qos));
            }
            (Some(_), (_, None)) => {}
            _ => self.chores.push_back(Chore::Unsubscribe(queue.key.clone())),
        }
    }

    /// Ends whatever subscription an unsubscribe undoes.
    pub fn unsubscribe(&mut self, filter: &str, group: Option<&str>) {
        if let (Some(session), None) = (&mut self.session, group) {
            session.parked.remove(filter);
            if session.undone.len() == MAX_UNDONE {
                session.undone.pop_front();
            }
            session.undone.push_back(filter.into());
        }
        if let Some(&number) = self.live.get(&(filter.into(), group.map(Into::into))) {
            self.end(number, Error::Closed);
        }
    }

    /// Ends the subscription with this `number`, if there is one.
    pub fn end(&mut self, number: u64, error: Error) {
        if let Some(session) = &mut self.session {
            session.parked.retain(|_, (parked, _)| *parked != number);
        }
        let Some(queue) = self.queues.get_mut(&number).filter(|q| q.ended.is_none()) else {
            return;
        };
        queue.ended = Some(error);
        queue.wake();
        self.live.remove(&queue.key);
        self.own.retain(|&(_, other)| other != number);
        for delivery in std::mem::take(&mut queue.deliveries) {
            self.release(delivery.cost());
            self.orphan(delivery);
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

    /// Forgets the messages that the broker will deliver again. A watch's are gone there, so stay.
    pub fn handle_disconnect(&mut self) {
        let durable = self.session.is_some();
        let queued = self.queues.values_mut().map(|queue| &mut queue.deliveries);
        let mut freed = 0;
        for deliveries in queued.chain(self.session.as_mut().map(|s| &mut s.unclaimed)) {
            deliveries.retain(|delivery| {
                let returns = delivery.qos != Qos::AtMostOnce && (durable || !delivery.own);
                freed += if returns { delivery.cost() } else { 0 };
                !returns
            });
        }
        self.release(freed);
        self.chores.retain(|chore| matches!(chore, Chore::Unsubscribe(_)));
    }

    pub fn deadline(&self) -> Option<u64> {
        Some(self.session.as_ref()?.unclaimed.front()?.arrived + CLAIM_MS)
    }

    /// Moves long unclaimed messages out of the way. The broker retries those that it can.
    pub fn handle_timeout(&mut self, now: u64) {
        while let Some(session) = &mut self.session
            && let Some(delivery) = session.unclaimed.pop_front_if(|d| d.arrived + CLAIM_MS <= now)
        {
            if delivery.qos == Qos::AtMostOnce {
                session.stray_bytes += delivery.cost();
                session.strays.push_back(delivery.clone());
                while session.stray_bytes > self.limit_bytes
                    && let Some(oldest) = session.strays.pop_front()
                {
                    session.stray_bytes -= oldest.cost();
                    self.dropped += 1;
                }
            }
            self.settle(&delivery, false);
            self.release(delivery.cost());
        }
    }

    fn hold(&mut self, bytes: usize) {
        self.held_bytes += bytes;
        self.paused |= self.held_bytes > self.limit_bytes;
    }

    fn release(&mut self, bytes: usize) {
        self.held_bytes -= bytes;
        self.paused &= self.held_bytes > self.limit_bytes / 2;
    }
}

impl Queue {
    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

/// What the broker delivered once, however many subscriptions it matches.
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
    owed: AtomicUsize,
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
            owed: AtomicUsize::new(1),
        }
    }

    fn cost(&self) -> usize {
        size_of::<Self>() + self.topic.len() + self.options.len() + self.payload.len()
    }
}
