//! A client: the real core, on a stream or on datagrams, that tells the checker what it sees.

use std::collections::BTreeMap;

use fastrand::Rng;
use motemq_client::sans_io::{Config, Core, DatagramLink, Event, Publication, StreamLink, Ticket};
use motemq_wire::datagram::MAX_DATAGRAM;
use motemq_wire::options::Options;
use motemq_wire::{Code, Deliver, Qos, Will};

use crate::checker::{Checker, Message, Serial};
use crate::counts::Counts;
use crate::net::{Body, Net, Packet, Socket};
use crate::plan::{PAIR, QUEUES, Queue, SESSION, STUCK, WATCH};

const WILL: Will = Will { qos: Qos::AtLeastOnce, retain: false, topic: "a/will", payload: b"gone" };
const WINDOW: u16 = 8;

/// The simulation state that the devices and the broker share.
pub struct Context {
    pub now: u64,
    pub rng: Rng,
    pub net: Net,
    pub checker: Checker,
    pub counts: Counts,
}

pub struct Device {
    index: usize,
    /// The queue that it consumes from. A device without one publishes.
    pub queue: Option<Queue>,
    pub ack_faults: AckFaults,
    uses_datagrams: bool,
    core: Core<Vec<u8>>,
    link: Link,
    connections: u64,
    requests: BTreeMap<u64, Request>,
    /// The acks in the outbox that were made as soon as their message arrived.
    acks: Vec<(Queue, u64)>,
    /// The id of the latest first delivery on this connection, and the latest message from each
    /// publisher.
    last_id: u64,
    last_serials: [Option<Serial>; 2],
    /// Its confirmed schedules, with their ids.
    schedules: Vec<(Serial, u64)>,
}

/// The chance, in percent, that a delivery is nacked or left to time out.
#[derive(Clone, Copy, Default)]
pub struct AckFaults {
    pub nacks: u8,
    pub ignores: u8,
}

enum Link {
    Down { until: u64 },
    Stream(StreamLink, Socket, Vec<u8>),
    Datagram(Box<DatagramLink>),
}

/// `asked` is the checker's mark when the request was made.
#[derive(Clone, Copy)]
enum Request {
    Publish(Serial),
    Subscribe,
    Cancel { id: u64 },
    Delete { asked: usize },
    Save { asked: usize },
}

impl Device {
    pub fn new(index: usize, queue: Option<Queue>, uses_datagrams: bool) -> Self {
        let mut config = Config::new(1 + index as u64, 8 << 10);
        config.window = if queue == Some(STUCK) { 0 } else { WINDOW };
        // Pings would wake a broker that had missed a deadline.
        config.keep_alive_s = if uses_datagrams { 30 } else { 0 };
        if queue == Some(SESSION) {
            (config.name, config.session, config.will) = (QUEUES[SESSION].name, true, Some(WILL));
        }
        let outbox = vec![0; if queue.is_some() { 1 << 10 } else { 24 << 10 }];
        let mut device = Self {
            index,
            queue,
            ack_faults: AckFaults::default(),
            uses_datagrams,
            core: Core::new(outbox, &config).unwrap(),
            link: Link::Down { until: 0 },
            connections: 0,
            requests: BTreeMap::new(),
            acks: Vec::new(),
            last_id: 0,
            last_serials: [None; 2],
            schedules: Vec::new(),
        };
        device.subscribe();
        device
    }

    /// Whether it is connected, and has had all its answers.
    pub fn is_settled(&self) -> bool {
        self.core.is_connected() && self.core.is_flushed()
    }

    /// Subscribes, unless it is subscribed or about to delete its group.
    pub fn subscribe(&mut self) {
        let busy =
            |request: &Request| matches!(request, Request::Subscribe | Request::Delete { .. });
        let Some(queue) = self.queue.filter(|_| !self.requests.values().any(busy)) else { return };
        let group = (queue != SESSION && queue != WATCH).then_some(QUEUES[queue].name);
        let number = self.core.subscribe(QUEUES[queue].filter, group, Qos::AtLeastOnce);
        self.requests.extend(number.map(|number| (number, Request::Subscribe)));
    }

    pub fn open_window(&mut self) {
        self.core.set_window(WINDOW);
    }

    /// Returns whether the outbox had room.
    pub fn publish(&mut self, cx: &mut Context, message: Message, qos: Qos, how: Options) -> bool {
        let serial = cx.checker.messages.len();
        let payload = Checker::payload(serial, message.len);
        let publication =
            Publication::new(message.topic, &payload).qos(qos).retain(message.retain).options(how);
        let Ok(number) = self.core.publish(&publication) else { return false };
        trace!(cx.now, "device {} sends {serial} on {} as {number:?}", self.index, message.topic);
        self.requests.extend(number.map(|number| (number, Request::Publish(serial))));
        let unordered = self.uses_datagrams && number.is_none();
        cx.checker.note_sent(cx.now, Message { publisher: self.index, unordered, ..message });
        true
    }

    pub fn cancel(&mut self, checker: &mut Checker) {
        if let Some((serial, id)) = self.schedules.pop()
            && let Ok(number) = self.core.cancel(id)
        {
            checker.messages[serial].cancelled = true;
            self.requests.insert(number, Request::Cancel { id });
        }
    }

    pub fn delete_group(&mut self, checker: &mut Checker) {
        if let Some(queue) = self.queue.filter(|_| !self.is_deleting())
            && let Ok(number) = self.core.delete_group(QUEUES[queue].filter, QUEUES[queue].name)
        {
            checker.note_deleting(queue);
            self.requests.insert(number, Request::Delete { asked: checker.mark() });
        }
    }

    pub fn save(&mut self, checker: &Checker) {
        let request = Request::Save { asked: checker.mark() };
        self.requests.extend(self.core.save().map(|number| (number, request)));
    }

    /// Drops the connection, and reconnects at `until`. The broker notices only if `tells_broker`.
    pub fn cut(&mut self, cx: &mut Context, until: u64, tells_broker: bool) {
        match std::mem::replace(&mut self.link, Link::Down { until }) {
            Link::Down { .. } => {}
            Link::Datagram(link) => link.close(&mut self.core),
            Link::Stream(link, socket, _) => {
                link.close(&mut self.core);
                cx.net.lose(Some(socket));
                if tells_broker {
                    self.send(cx, Body::End(socket));
                }
            }
        }
        self.handle_lost(&mut cx.checker);
    }

    /// Tells a stream that the broker has gone. A UDP client has to detect that itself.
    pub fn handle_outage(&mut self, cx: &mut Context) {
        if matches!(self.link, Link::Stream(..)) {
            self.reconnect(cx);
        }
    }

    pub fn deadline(&self) -> u64 {
        match &self.link {
            Link::Down { until } => Some(*until),
            Link::Stream(link, ..) => link.deadline(&self.core),
            Link::Datagram(link) => link.deadline(&self.core),
        }
        .unwrap_or(u64::MAX)
    }

    pub fn handle_deadline(&mut self, cx: &mut Context) {
        let (core, now) = (&mut self.core, cx.now);
        let lost = match &mut self.link {
            Link::Stream(link, ..) => link.handle_timeout(core, now),
            Link::Datagram(link) => link.handle_timeout(core, now),
            link @ Link::Down { .. } => {
                self.connections += 1;
                *link = if self.uses_datagrams {
                    let seed = std::array::from_fn(|_| cx.rng.u8(..));
                    Link::Datagram(DatagramLink::open(core, now, seed).unwrap().into())
                } else {
                    let socket = self.connections << 8 | self.index as u64;
                    Link::Stream(StreamLink::open(core, now), socket, Vec::new())
                };
                None
            }
        };
        if lost.is_some() {
            self.reconnect(cx);
        }
        self.transmit(cx);
    }

    pub fn handle_packet(&mut self, cx: &mut Context, body: Body) {
        let (mut link, now) = (std::mem::replace(&mut self.link, Link::Down { until: 0 }), cx.now);
        let mut lost = false;
        match (&mut link, body) {
            (Link::Stream(link, socket, unread), Body::Bytes(on, bytes, _)) if on == *socket => {
                unread.extend(bytes);
                let mut input = &unread[..];
                while let Some(event) = link.handle_input(&mut self.core, now, &mut input) {
                    lost |= self.handle_event(cx, event);
                }
                unread.drain(..unread.len() - input.len());
            }
            (Link::Stream(_, socket, _), Body::End(on)) => lost = on == *socket,
            (Link::Datagram(link), Body::Datagram(mut bytes)) => {
                let mut incoming = link.handle_datagram(&mut self.core, now, &mut bytes);
                while let Some(event) = link.poll_event(&mut self.core, now, &mut incoming) {
                    lost |= self.handle_event(cx, event);
                }
            }
            _ => {}
        }
        self.link = link;
        if lost {
            self.reconnect(cx);
        }
        self.transmit(cx);
    }

    pub fn transmit(&mut self, cx: &mut Context) {
        loop {
            let body = match &mut self.link {
                Link::Down { .. } => return,
                Link::Stream(link, socket, _) => {
                    let bytes = link.poll_transmit(&mut self.core).to_vec();
                    if bytes.is_empty() {
                        return;
                    }
                    link.handle_sent(&mut self.core, cx.now, bytes.len());
                    Body::Bytes(*socket, bytes, std::mem::take(&mut self.acks))
                }
                Link::Datagram(link) => {
                    match link.poll_transmit(&mut self.core, cx.now, &mut [0; MAX_DATAGRAM]) {
                        Some(datagram) => Body::Datagram(datagram.to_vec()),
                        None => return,
                    }
                }
            };
            self.send(cx, body);
        }
    }

    fn send(&self, cx: &mut Context, body: Body) {
        cx.net.send(cx.now, Packet { device: self.index, up: true, body });
    }

    fn reconnect(&mut self, cx: &mut Context) {
        let until = cx.now + cx.rng.u64(1..300);
        self.cut(cx, until, true);
    }

    fn is_deleting(&self) -> bool {
        self.requests.values().any(|request| matches!(request, Request::Delete { .. }))
    }

    fn handle_lost(&mut self, checker: &mut Checker) {
        self.acks.clear();
        (self.last_id, self.last_serials) = (0, [None; 2]);
        for request in self.requests.values() {
            if let &Request::Publish(serial) = request {
                checker.messages[serial].unordered = true;
            }
        }
    }

    /// Returns whether the link is lost.
    fn handle_event(&mut self, cx: &mut Context, event: Event) -> bool {
        let Context { now, checker, counts, .. } = cx;
        if !matches!(event, Event::Message(..)) {
            trace!(*now, "device {}: {event:?}", self.index);
        }
        match event {
            Event::Message(delivery, ticket) => self.handle_delivery(cx, &delivery, ticket),
            Event::Confirmed { number, id, .. } => {
                let Some(Request::Publish(serial)) = self.requests.remove(&number) else {
                    panic!("invented: a confirm of request {number}");
                };
                counts.add("work: publish confirmed");
                checker.note_confirm(*now, serial, id);
                self.schedules.extend(checker.messages[serial].scheduled.then_some((serial, id)));
            }
            Event::Done { number } => self.handle_done(cx, number),
            Event::Refused { number, code, reason } => {
                counts.add(match code {
                    Code::STORAGE => "refused: storage",
                    Code::QUEUE_FULL => "refused: queue full",
                    Code::OVERLOADED => "refused: memory",
                    Code::NOT_FOUND | Code::GROUP_DELETED => "refused: gone",
                    _ => panic!("a sound request was refused: {reason} ({code})"),
                });
                self.requests.remove(&number);
            }
            _ => {}
        }
        matches!(event, Event::Lost(_))
    }

    fn handle_done(&mut self, cx: &mut Context, number: u64) {
        let Context { now, checker, counts, .. } = cx;
        match (self.requests.remove(&number), self.queue) {
            (Some(Request::Subscribe), Some(queue)) => {
                self.requests.insert(number, Request::Subscribe);
                if !self.is_deleting() {
                    checker.note_subscribed(*now, queue);
                }
            }
            (Some(Request::Delete { asked }), Some(queue)) => {
                counts.add("work: group deleted");
                checker.note_deleted(*now, queue, asked);
            }
            (Some(Request::Cancel { id }), _) => {
                counts.add("work: schedule cancelled");
                checker.note_cancelled(*now, id);
            }
            (Some(Request::Save { asked }), _) => checker.note_saved(asked),
            _ => {}
        }
    }

    fn handle_delivery(&mut self, cx: &mut Context, delivery: &Deliver, ticket: Ticket) {
        let Context { now, rng, checker, counts, .. } = cx;
        let queue = self.queue.expect("invented: a delivery to a publisher");
        let is_will = (delivery.topic, delivery.payload) == (WILL.topic, WILL.payload);
        let serial = if is_will { None } else { checker.check_delivery(*now, queue, delivery) };
        let (chance, Deliver { id, attempt, tag, .. }) = (rng.u8(..100), *delivery);
        trace!(*now, "{} gets {serial:?}: id {id}, try {attempt}, tag {tag}", QUEUES[queue].name);
        counts.add(if attempt == 1 { "work: first delivery" } else { "work: retry" });
        if let Some(serial) = serial.filter(|_| attempt == 1 && !delivery.retained) {
            self.check_order(checker, queue, serial, delivery);
        }
        if tag != 0 && chance < self.ack_faults.nacks {
            counts.add("work: nack");
            self.core.nack(ticket).unwrap();
        } else if tag != 0 && chance < self.ack_faults.nacks + self.ack_faults.ignores {
            counts.add("work: delivery left unacked");
        } else {
            self.core.ack(ticket).unwrap();
            if let Some(serial) = serial.filter(|_| !delivery.retained && tag != 0) {
                checker.note_acked(serial, queue);
                self.acks.extend((queue != WATCH && !self.uses_datagrams).then_some((queue, id)));
            }
        }
    }

    fn check_order(&mut self, checker: &Checker, queue: Queue, serial: Serial, got: &Deliver) {
        let Message { scheduled, unordered, publisher, .. } = checker.messages[serial];
        // A message that one member returns unsent reaches the other late, and still as a first
        // delivery.
        let returned = queue == PAIR || checker.replayed;
        if scheduled || returned || checker.damaged || (self.uses_datagrams && got.tag == 0) {
            return;
        }
        let in_order = std::mem::replace(&mut self.last_id, got.id) < got.id
            && (unordered || self.last_serials[publisher].replace(serial) < Some(serial));
        assert!(in_order, "out of order: {} got message {serial} late", QUEUES[queue].name);
    }
}
