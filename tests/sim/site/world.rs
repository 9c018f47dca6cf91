//! The broker and its MQTT clients, and the bystanders' routine.

use fastrand::Rng;
use motemq::internals::access::Rules;
use motemq::internals::engine::Status;
use motemq::internals::scheduler::recover;

use super::audit::{Audit, Kind};
use super::peer::{Event, Options, Peer, Publish, Serial};
use crate::broker::Broker;
use crate::device::Context;
use crate::disk::FakeDisk;
use crate::net::{Net, Packet};
use crate::plan::{Plan, pick};
use crate::world::EPOCH;

/// The bystanders, which are the first peers.
const PUBLISHER: usize = 0;
const LIVE: usize = 1;
/// It is mostly offline.
const DEVICE: usize = 2;
/// It connects, reads the retained value, and leaves.
const VISITOR: usize = 3;
pub const BYSTANDERS: usize = 4;

const LIVE_TOPIC: &str = "home/live";
const COMMAND_TOPIC: &str = "home/command";
const STATE_TOPIC: &str = "home/state";
/// Longer than a sound broker takes for any response, even after failed reads.
const TIMEOUT: u64 = 60_000;

pub struct Site {
    pub plan: Plan,
    pub cx: Context,
    pub disk: FakeDisk,
    pub peers: Vec<Peer>,
    pub audit: Audit,
    broker: Option<Broker>,
    rules: Rules,
    /// When the bystanders next act, and when they last had all their responses.
    routine_at: u64,
    answered_at: u64,
    /// The retained value that was last confirmed, and the one that the visitor must at least get.
    state: Option<Serial>,
    visitor_expects: Option<Serial>,
}

impl Site {
    pub fn new(plan: Plan, rules: Rules, logs_in: bool, mut rng: Rng) -> Self {
        let (disk, net) = (FakeDisk::new(rng.fork(), None), Net::new(rng.fork()));
        let (checker, counts, peers, audit) = Default::default();
        let cx = Context { now: 0, rng, net, checker, counts };
        let mut site = Self {
            plan,
            cx,
            disk,
            peers,
            audit,
            broker: None,
            rules,
            routine_at: u64::MAX,
            answered_at: 0,
            state: None,
            visitor_expects: None,
        };
        site.start();
        let names = [("publisher", false), ("live", true), ("device", true), ("visitor", false)];
        for (name, session) in names {
            site.add_peer(name.into(), Options { v5: true, session, logs_in });
        }
        site.subscribe(LIVE, Kind::Bystander, LIVE_TOPIC, Vec::new());
        site.subscribe(DEVICE, Kind::Bystander, COMMAND_TOPIC, Vec::new());
        site.publish(PUBLISHER, STATE_TOPIC, 4, 1, 1);
        site.settle();
        site.resume_bystanders();
        site.routine_at = site.cx.now;
        site
    }

    /// Shows the broker that these sessions are in use. Until then, they look like the crowd's.
    pub fn resume_bystanders(&mut self) {
        for peer in [DEVICE, LIVE] {
            self.peers[peer].connect(&mut self.cx);
            let is_in = |site: &Self| !site.peers[peer].is_waiting();
            assert!(self.run_until(TIMEOUT, is_in), "stall: a bystander cannot connect");
        }
    }

    /// Connects a new client, and returns its index.
    pub fn add_peer(&mut self, name: String, options: Options) -> usize {
        let index = self.peers.len();
        self.peers.push(Peer::new(index, name, options));
        self.peers[index].connect(&mut self.cx);
        index
    }

    /// Subscribes to `topic`, and to `others` on which nothing is published.
    pub fn subscribe(&mut self, peer: usize, kind: Kind, topic: &'static str, others: Vec<String>) {
        let peer = &mut self.peers[peer];
        match peer.options.session {
            true => self.audit.note_subscribing(self.cx.now, &peer.name, kind, topic),
            false => self.audit.has_other_losses = true,
        }
        let qos = if topic == LIVE_TOPIC { 2 } else { 1 };
        peer.subscribe(&mut self.cx, &[vec![topic.into()], others].concat(), qos);
    }

    pub fn publish(&mut self, peer: usize, topic: &'static str, len: usize, qos: u8, count: usize) {
        let retain = topic == STATE_TOPIC;
        let serials = (0..count).map(|_| self.audit.note_sent(self.cx.now, topic));
        let messages =
            serials.map(|serial| Publish { topic, serial, len, qos, retain, alias: None });
        let messages: Vec<_> = messages.collect();
        self.peers[peer].publish(&mut self.cx, &messages);
    }

    pub fn status(&self) -> Status {
        self.broker.as_ref().expect("it is started at once").engine.inspect().status()
    }

    pub fn run_for(&mut self, duration: u64) {
        self.run_until(duration, |_| false);
    }

    /// Runs until the requests that have been made have their responses.
    pub fn settle(&mut self) {
        let first = if self.routine_at == u64::MAX { 0 } else { BYSTANDERS };
        let waiting: Vec<_> =
            (first..self.peers.len()).filter(|&peer| self.peers[peer].is_waiting()).collect();
        let done = |site: &Self| !waiting.iter().any(|&peer| site.peers[peer].is_waiting());
        assert!(self.run_until(TIMEOUT, done), "stall: a request has no response");
    }

    pub fn end_routine(&mut self) {
        self.routine_at = u64::MAX;
    }

    /// Stops the broker cleanly or kills it. The caller starts the next.
    pub fn stop(&mut self, cleanly: bool) {
        trace!(self.cx.now, "the broker is stopped; cleanly: {cleanly}");
        self.audit.note_all_cut_off(self.cx.now);
        self.peers.iter_mut().for_each(|peer| _ = peer.forget());
        self.cx.net.lose(None);
        self.visitor_expects = None;
        if cleanly {
            let routine_at = std::mem::replace(&mut self.routine_at, u64::MAX);
            self.broker.iter_mut().for_each(Broker::stop);
            self.turn(None);
            let is_saved = |it: &Broker| it.saved == Some(true) && it.scheduler.is_idle();
            let stopped = self.run_until(TIMEOUT, |site| site.broker.iter().all(is_saved));
            assert!(stopped, "stall: the broker did not finish stopping");
            self.routine_at = routine_at;
        }
        self.cx.counts.add(if cleanly { "stop: clean" } else { "stop: crash" });
        self.audit.crashed |= !cleanly;
        self.audit.note_exit(self.cx.now, &self.status());
        self.broker.take().into_iter().for_each(|broker| broker.add_stats(&mut self.cx));
        let missing = self.cx.counts.get("dropped: missing");
        assert!(self.audit.damaged || missing == 0, "false loss: {missing} counted as missing");
    }

    pub fn start(&mut self) {
        let Context { now, rng, .. } = &mut self.cx;
        let (limits, policy) = (self.plan.limits.clone(), self.plan.policy.clone());
        trace!(*now, "starting on {:?}", self.disk.state().listing());
        let recovered = recover(self.disk.clone(), limits, policy, EPOCH + *now, rng.u64(..));
        let recovered = recovered.unwrap_or_else(|error| panic!("did not start: {error}"));
        let (disk, rules) = (self.disk.clone(), self.rules.clone());
        self.broker = Some(Broker::new(recovered, disk, rules, *now, rng.fork()));
        self.answered_at = *now;
        self.turn(None);
    }

    fn run_until(&mut self, limit: u64, done: impl Fn(&Self) -> bool) -> bool {
        let end = self.cx.now + limit;
        while !done(self) {
            let broker = self.broker.as_ref().map_or(u64::MAX, Broker::deadline);
            let next = broker.min(self.routine_at).min(self.cx.net.deadline());
            self.cx.now = next.clamp(self.cx.now, end);
            if next > end {
                return false;
            }
            match self.cx.net.poll(self.cx.now) {
                Some(packet) if packet.up => self.turn(Some(packet)),
                Some(Packet { device, body, .. }) => {
                    for event in self.peers[device].handle_packet(&mut self.cx, body) {
                        self.handle_event(device, event);
                    }
                }
                None if self.routine_at < broker => self.follow_routine(),
                None => self.turn(None),
            }
        }
        true
    }

    fn turn(&mut self, packet: Option<Packet>) {
        let (Some(broker), wall) = (&mut self.broker, EPOCH + self.cx.now) else { return };
        broker.turn(&self.plan, &mut self.cx, wall, packet);
        let false_alarm = broker.reported_damage && !self.audit.damaged;
        assert!(!false_alarm, "damage was reported, and none was done");
    }

    /// The bystanders publish a little, and wait for each response before they go on.
    fn follow_routine(&mut self) {
        let now = self.cx.now;
        self.routine_at = now + self.cx.rng.u64(1..150);
        if self.peers[..BYSTANDERS].iter().any(Peer::is_waiting) || self.visitor_expects.is_some() {
            return assert!(now < self.answered_at + TIMEOUT, "stall: a bystander still waits");
        }
        self.answered_at = now;
        for peer in [PUBLISHER, LIVE] {
            if !self.peers[peer].is_online() {
                self.peers[peer].connect(&mut self.cx);
            }
        }
        let rng = &mut self.cx.rng;
        let (topic, len) = (pick(rng, &[LIVE_TOPIC, COMMAND_TOPIC, STATE_TOPIC]), rng.usize(4..40));
        let (qos, other) = (rng.u8(1..=2), rng.u8(..12));
        self.publish(PUBLISHER, topic, len, qos, 1);
        match other {
            0 => self.peers[DEVICE].connect(&mut self.cx),
            1..3 => {
                self.visitor_expects = self.state;
                self.peers[VISITOR].connect(&mut self.cx);
                self.peers[VISITOR].subscribe(&mut self.cx, &[STATE_TOPIC.into()], 1);
            }
            _ => self.peers[DEVICE].leave(&mut self.cx),
        }
    }

    fn handle_event(&mut self, peer: usize, event: Event) {
        let (now, name) = (self.cx.now, &self.peers[peer].name);
        trace!(now, "{name}: {event:?}");
        match event {
            Event::Refused(_, why) if peer < BYSTANDERS => {
                panic!("bystander refused: {name}: {why}")
            }
            Event::Closed if peer < BYSTANDERS => panic!("bystander refused: {name} was closed"),
            Event::Refused(serial, _) => {
                self.cx.counts.add("site: crowd's request refused");
                serial
                    .into_iter()
                    .for_each(|serial| _ = self.audit.note_answer(now, serial, false));
            }
            Event::Closed => self.audit.note_cut_off(now, name),
            Event::Connected { session_present: true } => {}
            Event::Connected { session_present: false } => self.audit.note_no_session(now, name),
            Event::Subscribed => self.audit.note_subscribed(now, name),
            Event::Confirmed(serial) => {
                if self.audit.note_answer(now, serial, true) == STATE_TOPIC {
                    self.state = Some(serial);
                }
            }
            Event::Received(serial) if peer == VISITOR => {
                let expected = self.visitor_expects.take();
                assert!(Some(serial) >= expected, "lost: {serial} is retained, not {expected:?}");
                self.cx.counts.add("checked: bystander's retained value");
                self.peers[VISITOR].leave(&mut self.cx);
            }
            Event::Received(serial) => self.audit.note_received(now, name, serial),
        }
    }
}
