//! A gateway and its devices. Every datagram is checked against the amplification limit.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;

use motemq::internals::access::{Access, MqttSnRules, Rules};
use motemq::internals::engine::{
    ClientId, ClientSettings, Connect, Filter, Limits, Output, Publish, Qos, Topic,
};
use motemq::internals::protocol::mqttsn::{Gateway, Path, PredefinedTopics};
use motemq::internals::scheduler::Policy;
use motemq::{DropCause, Status};
use motemq_test_support::node::{Folder, MAX_TURNS, Node, START_TIME};
use motemq_wire::Receipt;

use super::WILL;
use crate::packets::*;

pub const A: SocketAddr = device(1);
pub const B: SocketAddr = device(2);

pub const fn device(port: u16) -> SocketAddr {
    SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), port)
}

pub struct Network {
    pub node: Node,
    /// What has been published under `up/`, each as its topic, a space and its payload.
    pub seen: Vec<String>,
    gateway: Gateway,
    rules: Rules,
    /// A client of another protocol, which watches `up/#` and publishes.
    other: ClientId,
    links: BTreeMap<SocketAddr, Link>,
}

#[derive(Default)]
struct Link {
    inbox: Vec<Vec<u8>>,
    from_device: usize,
    to_device: usize,
    /// The ids in the last challenge, and whether the device has ever repeated such.
    challenge: Option<(u16, u16)>,
    is_validated: bool,
}

impl Network {
    pub fn new() -> Self {
        Self::with(Limits::default(), |_| {})
    }

    /// Devices may use every topic. `up/fixed` has the predefined id 1, and `down/fixed` has 2.
    pub fn with(limits: Limits, change: impl FnOnce(&mut Rules)) -> Self {
        let all = vec![String::from("#")];
        let mqttsn = MqttSnRules {
            has_listener: true,
            publish: all.clone(),
            subscribe: all,
            networks: None,
        };
        let mut rules = Rules { mqttsn, ..Rules::default() };
        change(&mut rules);
        Self::on(Folder::default(), limits, rules)
    }

    fn on(folder: Folder, limits: Limits, rules: Rules) -> Self {
        let mut node = Node::start(folder, limits, Policy::default(), START_TIME);
        node.engine.set_grants(&rules.grants(), |_| false);
        let settings = ClientSettings {
            epoch: 0,
            window: 1,
            max_frame: usize::MAX,
            frame_len: |_| 0,
            keep_alive: 0,
        };
        let connect = Connect { account: None, name: None, session: None, will: None, settings };
        let other = node.engine.connect_mqtt(connect, true).unwrap().id;
        node.engine.subscribe(other, 0, Filter::stored("up/#"), None, Qos::AtMostOnce);
        let topics = [(1, "up/fixed".into()), (2, "down/fixed".into())];
        let mut random = fastrand::Rng::with_seed(node.folder.synced().len() as u64);
        let gateway = Gateway::new(
            Access::new(rules.clone()),
            Rc::new(PredefinedTopics::new(&topics.into())),
            Box::new(move || random.u64(..)),
        );
        Self { node, seen: Vec::new(), gateway, rules, other, links: BTreeMap::new() }
    }

    /// Loses all that is not synced, and starts again.
    pub fn cut_power(&mut self) {
        let (folder, limits) = (Folder::of(self.node.folder.synced()), self.node.engine.limits());
        let seen = std::mem::take(&mut self.seen);
        *self = Self { seen, ..Self::on(folder, limits.clone(), self.rules.clone()) };
    }

    /// Hands the gateway a datagram, and leaves its answers unsent.
    pub fn inject(&mut self, from: SocketAddr, datagram: &[u8]) {
        let link = self.links.entry(from).or_default();
        link.from_device += datagram.len();
        if let [7, REGACK, a, b, c, d, _] = *datagram {
            let ids = (u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d]));
            link.is_validated |= link.challenge == Some(ids);
        }
        let path = Path { remote: from, local: None };
        self.gateway.handle_datagram(&mut self.node.engine, path, datagram);
    }

    /// Sends a datagram, and takes all that has come for its sender.
    pub fn ask(&mut self, from: SocketAddr, datagram: &[u8]) -> Vec<Vec<u8>> {
        self.inject(from, datagram);
        self.take(from)
    }

    /// The same, where exactly one packet must come.
    #[track_caller]
    pub fn ask_one(&mut self, from: SocketAddr, datagram: &[u8]) -> Fields {
        self.inject(from, datagram);
        self.take_one(from)
    }

    /// Lets a confirm's write come due, and takes all that has come for a device.
    pub fn take(&mut self, device: SocketAddr) -> Vec<Vec<u8>> {
        self.wait(self.node.engine.limits().ack_wait);
        std::mem::take(&mut self.links.entry(device).or_default().inbox)
    }

    #[track_caller]
    pub fn take_one(&mut self, device: SocketAddr) -> Fields {
        let packets = self.take(device);
        assert_eq!(packets.len(), 1, "{packets:x?}");
        Fields::of(&packets[0])
    }

    /// Connects a device with a keep-alive of a minute.
    #[track_caller]
    pub fn connect(&mut self, from: SocketAddr, flags: u8, id: &str) {
        assert_eq!(self.ask(from, &connect(flags, 60, id)), [CONNACK]);
    }

    /// The same, with the will `lost` on `up/will`.
    #[track_caller]
    pub fn connect_with_will(&mut self, from: SocketAddr, flags: u8, id: &str) {
        assert_eq!(self.ask(from, &connect(flags | WILL, 60, id)), [b"\x02\x06"]);
        assert_eq!(self.ask(from, b"\x0a\x07\x20up/will"), [b"\x02\x08"]);
        assert_eq!(self.ask(from, b"\x06\x09lost"), [CONNACK]);
    }

    /// Returns the topic id in the SUBACK.
    #[track_caller]
    pub fn subscribe(&mut self, from: SocketAddr, flags: u8, filter: &str) -> u16 {
        let suback = self.ask_one(from, &subscribe(flags, filter));
        assert_eq!((suback.kind, suback.flags, &*suback.rest), (SUBACK, flags & 0x60, &[0][..]));
        suback.topic_id
    }

    /// Acts as a good client until nothing more comes. Returns the payloads, and any other packets.
    pub fn drain(&mut self, device: SocketAddr) -> (Vec<String>, Vec<Vec<u8>>) {
        let (mut payloads, mut others) = (Vec::new(), Vec::new());
        loop {
            self.wait(20);
            let packets = self.take(device);
            if packets.is_empty() {
                return (payloads, others);
            }
            for packet in packets {
                let fields = Fields::of(&packet);
                match fields.kind {
                    PUBLISH => payloads.push(fields.text().into()),
                    REGISTER => {}
                    _ => others.push(packet),
                }
                if fields.kind == REGISTER || (fields.kind == PUBLISH && fields.flags & QOS_1 != 0)
                {
                    self.inject(device, &fields.answer(0));
                }
            }
        }
    }

    /// Publishes at QoS 2, as a client of another protocol.
    pub fn publish(&mut self, topic: &str, payload: &str, retain: bool) {
        let (topic, payload) = (&Topic::stored(topic), payload.as_bytes());
        let receipt = Some(Receipt { number: 1, behind: 0 });
        let publish =
            Publish { topic, options: &[], payload, retain, due: None, ttl: None, receipt };
        self.node.engine.try_publish(self.other, &publish, Some(1)).unwrap();
        self.node.engine.handle_pubrel(self.other, 1, 1);
        self.wait(self.node.engine.limits().ack_wait);
    }

    pub fn status(&self) -> Status {
        self.node.engine.inspect().status()
    }

    pub fn dropped(&self) -> Vec<(DropCause, u64)> {
        self.status().stats.dropped().collect()
    }

    pub fn wait(&mut self, ms: u64) {
        let end = self.node.now() + ms;
        self.settle();
        while self.node.now() < end {
            self.node.jump_to(self.node.deadline().min(self.gateway.deadline()).min(end));
            self.settle();
        }
    }

    /// Like the server, it polls only what was woken, so a missing wake-up shows as missing output.
    fn settle(&mut self) {
        let rests = (0..MAX_TURNS).any(|_| {
            self.node.jump_to(0);
            let mut is_busy = false;
            while let Some(client) = self.node.engine.poll_woken() {
                self.gateway.handle_woken(client);
            }
            while let Some(output) = self.node.engine.poll_output(self.other) {
                if let Output::Deliver(it) = output {
                    let payload = String::from_utf8_lossy(it.message.payload());
                    self.seen.push(format!("{} {payload}", &*it.message.topic));
                }
            }
            let mut out = Vec::new();
            while let Some(path) = self.gateway.poll_transmit(&mut self.node.engine, &mut out) {
                self.links.get_mut(&path.remote).unwrap().receive(std::mem::take(&mut out));
            }
            while self.gateway.poll_event().is_some() {}
            while let Some(client) = self.node.engine.poll_woken() {
                self.gateway.handle_woken(client);
                is_busy = true;
            }
            let is_due = self.node.deadline().min(self.gateway.deadline()) <= self.node.now();
            !(self.node.step_disk() || is_busy || is_due)
        });
        assert!(rests, "the broker spins");
    }
}

impl Link {
    fn receive(&mut self, packet: Vec<u8>) {
        self.to_device += packet.len();
        assert!(packet.len() <= 1200);
        assert!(self.is_validated || self.to_device <= 3 * self.from_device, "it amplifies");
        let fields = Fields::of(&packet);
        if (fields.kind, &*fields.rest) == (REGISTER, b"$") {
            self.challenge = Some((fields.topic_id, fields.packet_id));
        }
        self.inbox.push(packet);
    }
}
