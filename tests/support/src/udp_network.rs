//! A simulated UDP network between the real client and a [`Node`]. The test decides when each
//! datagram arrives. A worker on a stream receives the readings and the will, and sends commands.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;

use motemq::internals::access::{self, Access, Anonymous, Rules, Secret};
use motemq::internals::engine::{Limits, NEVER};
use motemq::internals::protocol::Connection;
use motemq::internals::scheduler::Policy;
use motemq::internals::transport::udp_connections::{Path, UdpConnections, UdpEvent};
use motemq_client::sans_io::{
    Account, Alias, Config, Core, DatagramLink, Error, Event, Publication, SLEEP_STATE_BYTES,
    StreamLink,
};
use motemq_wire::datagram::MAX_DATAGRAM;
use motemq_wire::{Qos, Will};

use crate::node::{Folder, MAX_TURNS, Node, START_TIME};

pub const KEY: &str = "sensor-7";
pub const SECRET: &str = "Zq3vXk8RtB1mWc5NhJ0yLd7F";
pub const ACCOUNT: Option<Account> = Some(Account::new(KEY, SECRET));

pub struct UdpNetwork {
    pub node: Node,
    connections: UdpConnections,
    worker: Worker,
    /// `None` while it is in deep sleep.
    pub device: Option<Device>,
    pub config: Config<'static>,
    /// The schema of the device's alias.
    pub schema: &'static [u8],
    /// More of the device's program.
    pub firmware: Option<Firmware>,
    pub rtc: [u8; SLEEP_STATE_BYTES],
    /// Where the device's datagrams seem to come from, and the only port that reaches it.
    pub port: u16,
    /// Datagrams that have been sent and not delivered. `capture` has every one that was sent.
    pub in_transit: VecDeque<Packet>,
    pub capture: Vec<Packet>,
    /// Whether datagrams are dropped: `[to the device, to the broker]`.
    pub blocked: [bool; 2],
    pub seen: Seen,
    /// The device's clock. Unlike the broker's, it keeps running through a restart.
    pub now: u64,
    /// Counts starts of either side, so that no two have the same random numbers.
    starts: u64,
}

/// It is called with the time and each event, and without an event before the device sends.
pub type Firmware = Box<dyn FnMut(&mut Core<Vec<u8>>, u64, Option<&Event>)>;

pub struct Device {
    pub core: Core<Vec<u8>>,
    pub link: DatagramLink,
    pub readings: Alias,
}

#[derive(Clone, Debug)]
pub struct Packet {
    pub up: bool,
    pub port: u16,
    pub bytes: Vec<u8>,
}

#[derive(Debug, Default)]
pub struct Seen {
    /// What the device has seen.
    pub connects: usize,
    pub confirms: usize,
    pub commands: Vec<String>,
    pub losses: Vec<String>,
    pub time_ms: u64,
    /// What the worker has seen.
    pub readings: Vec<String>,
    pub reading_options: Vec<Vec<u8>>,
    pub wills: usize,
}

struct Worker {
    core: Core<Vec<u8>>,
    link: StreamLink,
    connection: Connection,
}

/// Starting and stopping.
impl UdpNetwork {
    /// The device is on, and has sent nothing yet.
    pub fn new(account: Option<Account<'static>>) -> Self {
        let mut config = Config::new(0, 1142);
        (config.account, config.name, config.session) = (account, "valve", true);
        let (qos, retain) = (Qos::AtLeastOnce, false);
        config.will = Some(Will { qos, retain, topic: "gone", payload: b"gone" });
        let (node, connections, worker) = start_broker(Folder::default(), START_TIME, 0);
        let (in_transit, capture, blocked, seen) = Default::default();
        let (device, rtc, port, now, starts) = (None, [0; _], 1, 0, 0);
        let mut net = Self {
            node,
            connections,
            worker,
            device,
            config,
            schema: &[],
            firmware: None,
            rtc,
            port,
            in_transit,
            capture,
            blocked,
            seen,
            now,
            starts,
        };
        net.emit();
        assert_eq!(net.boot(), Err(Error::NothingSaved));
        net
    }

    pub fn device(&mut self) -> &mut Device {
        self.device.as_mut().expect("the device is on")
    }

    /// Starts the firmware, which restores the state saved in `rtc`.
    pub fn boot(&mut self) -> Result<(), Error> {
        self.starts += 1;
        self.config.epoch = 1000 + self.starts;
        let mut core = Core::new(vec![0; 2048], &self.config).unwrap();
        let readings = core.alias_with_schema("readings", self.schema).unwrap();
        core.subscribe("commands", None, Qos::AtLeastOnce).unwrap();
        let mut rng = fastrand::Rng::with_seed(self.starts);
        let mut link =
            DatagramLink::open(&mut core, self.now, [(); 32].map(|()| rng.u8(..))).unwrap();
        let restored = link.restore(&mut core, self.now, &mut self.rtc);
        self.device = Some(Device { core, link, readings });
        restored
    }

    /// Saves to `rtc` and switches the device off, unless there is too much to save.
    pub fn power_down(&mut self) -> Result<usize, Error> {
        let Device { core, link, .. } = self.device.as_mut().expect("the device is on");
        link.save(core, &mut self.rtc).inspect(|_| self.device = None)
    }

    pub fn restart_broker(&mut self) {
        self.node.stop();
        self.starts += 1;
        let (folder, wall) = (Folder::of(self.node.folder.synced()), self.node.engine.now().wall);
        (self.node, self.connections, self.worker) = start_broker(folder, wall, self.starts);
    }
}

/// Requests.
impl UdpNetwork {
    pub fn publish(&mut self, reading: &str, qos: Qos) -> Result<(), Error> {
        let Device { core, readings, .. } = self.device();
        core.publish(&Publication::aliased(*readings, reading.as_bytes()).qos(qos)).map(drop)
    }

    pub fn sleep(&mut self, seconds: u32) {
        let Device { core, link, .. } = self.device();
        link.sleep(core, seconds);
    }

    pub fn may_sleep(&self) -> bool {
        self.device.as_ref().is_some_and(|device| device.link.may_sleep(&device.core))
    }

    pub fn retain(&mut self, topic: &str, payload: &[u8]) {
        self.worker.core.replace_buffer(vec![0; payload.len() + (64 << 10)]).unwrap();
        self.worker.core.publish(&Publication::new(topic, payload).retain(true)).unwrap();
        self.emit();
    }

    pub fn command(&mut self, text: &str) {
        self.worker.core.publish(&Publication::new("commands", text.as_bytes())).unwrap();
        self.emit();
    }
}

/// Delivering datagrams, and advancing the clock.
impl UdpNetwork {
    /// Runs both sides until they need a datagram to arrive or time to pass.
    pub fn emit(&mut self) {
        let is_idle = (0..MAX_TURNS).any(|_| {
            let (captured, mut busy) =
                (self.capture.len(), self.worker.turn(&mut self.node, &mut self.seen));
            if let Some(Device { core, link, .. }) = &mut self.device {
                let event = link.handle_timeout(core, self.now);
                event.into_iter().for_each(|event| self.seen.note(core, event));
                self.firmware.iter_mut().for_each(|firmware| firmware(core, self.now, None));
                let out = &mut [0; MAX_DATAGRAM];
                let bytes = link.poll_transmit(core, self.now, out).map(<[u8]>::to_vec);
                self.capture.extend(bytes.map(|bytes| Packet { up: true, port: self.port, bytes }));
            }
            self.node.jump_to(0);
            while let Some(client) = self.node.engine.poll_woken() {
                self.connections.handle_woken(client);
                busy = true;
            }
            let mut bytes = Vec::new();
            let path = self.connections.poll_transmit(&mut self.node.engine, &mut bytes);
            assert!(bytes.len() <= MAX_DATAGRAM);
            self.capture.extend(path.map(|to| Packet { up: false, port: to.remote.port(), bytes }));
            while let Some(event) = self.connections.poll_event() {
                if let UdpEvent::Exchange(link, exchange) = event {
                    self.connections.handle_exchanged(&mut self.node.engine, link, exchange.run());
                    busy = true;
                }
            }
            self.in_transit.extend(self.capture[captured..].iter().cloned());
            !(self.node.step_disk() || busy || self.capture.len() > captured)
        });
        assert!(is_idle, "one side never stops");
    }

    pub fn deliver(&mut self, Packet { up, port, mut bytes }: Packet) {
        if up {
            let remote = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
            self.connections.handle_datagram(
                &mut self.node.engine,
                Path { remote, local: None },
                &bytes,
            );
        } else if let Some(Device { core, link, .. }) =
            self.device.as_mut().filter(|_| port == self.port)
        {
            let mut incoming = link.handle_datagram(core, self.now, &mut bytes);
            while let Some(event) = link.poll_event(core, self.now, &mut incoming) {
                self.firmware.iter_mut().for_each(|it| it(core, self.now, Some(&event)));
                self.seen.note(core, event);
            }
        }
        self.emit();
    }

    /// Delivers datagrams in order until none is in transit, and returns how many there were.
    pub fn settle(&mut self) -> usize {
        self.emit();
        let count = (0..MAX_TURNS).find(|_| {
            let Some(packet) = self.in_transit.pop_front() else { return true };
            if !self.blocked[usize::from(packet.up)] {
                self.deliver(packet);
            }
            false
        });
        count.expect("the two sides never stop")
    }

    /// Lets time pass, and returns how many datagrams were sent.
    pub fn wait(&mut self, ms: u64) -> usize {
        let (end, mut count) = (self.now + ms, self.settle());
        while self.now < end {
            let broker = self.node.deadline().min(self.connections.deadline()) - self.node.now();
            let device = self.device.as_ref().and_then(|device| device.link.deadline(&device.core));
            let step = broker.min(device.unwrap_or(NEVER).min(end).saturating_sub(self.now));
            self.jump(step.max(1));
            count += self.settle();
        }
        count
    }

    /// Advances the clock in one step, and delivers nothing.
    pub fn jump(&mut self, ms: u64) {
        self.now += ms;
        self.node.jump_to(self.node.now() + ms);
        self.emit();
    }

    /// Whether any datagram held `text` unencrypted.
    pub fn has_leaked(&self, text: &str) -> bool {
        self.capture
            .iter()
            .any(|packet| packet.bytes.windows(text.len()).any(|w| w == text.as_bytes()))
    }
}

fn start_broker(folder: Folder, wall: u64, seed: u64) -> (Node, UdpConnections, Worker) {
    let mut node = Node::start(folder, Limits::default(), Policy::default(), wall);
    let account = access::Account { secret: Some(Secret::new(SECRET)), ..Default::default() };
    let (anonymous, accounts) = (Some(Anonymous::Local), [(KEY.into(), account)].into());
    let access: Rc<_> = Access::new(Rules { anonymous, accounts, ..Rules::default() });
    node.engine.set_grants(&access.rules().grants(), |_| false);
    let mut config = Config::new(1 + seed, 4096);
    config.keep_alive_s = 0;
    let mut core = Core::new(vec![0; 64 << 10], &config).unwrap();
    for topic in ["readings", "gone"] {
        core.subscribe(topic, Some("workers"), Qos::AtLeastOnce).unwrap();
    }
    let connection = Connection::new(access.gate(Ipv4Addr::LOCALHOST.into()), &node.engine);
    let worker = Worker { link: StreamLink::open(&mut core, 0), core, connection };
    let mut rng = fastrand::Rng::with_seed(!seed);
    (node, UdpConnections::new(access, Box::new(move || rng.u64(..).to_le_bytes())), worker)
}

impl Worker {
    /// Returns whether anything moved.
    fn turn(&mut self, node: &mut Node, seen: &mut Seen) -> bool {
        let sent = self.link.poll_transmit(&mut self.core).to_vec();
        self.link.handle_sent(&mut self.core, 0, sent.len());
        self.connection.handle_bytes(&mut node.engine, &sent);
        let mut received = Vec::new();
        self.connection.fill(&mut node.engine, &mut received, usize::MAX);
        let mut input = &received[..];
        while let Some(event) = self.link.handle_input(&mut self.core, 0, &mut input) {
            match event {
                Event::Message(message, ticket) => {
                    match message.topic {
                        "gone" => seen.wills += 1,
                        _ => {
                            seen.readings.push(String::from_utf8_lossy(message.payload).into());
                            seen.reading_options.push(message.options.0.into());
                        }
                    }
                    self.core.ack(ticket).unwrap();
                }
                Event::Lost(_) | Event::Refused { .. } => panic!("the worker got {event:?}"),
                _ => {}
            }
        }
        !(sent.is_empty() && received.is_empty())
    }
}

impl Seen {
    fn note(&mut self, core: &mut Core<Vec<u8>>, event: Event<'_>) {
        match event {
            Event::Connected(_) => self.connects += 1,
            Event::Confirmed { .. } => self.confirms += 1,
            Event::Asleep { time_ms } => self.time_ms = time_ms,
            Event::Lost(loss) => self.losses.push(loss.to_string()),
            Event::Message(message, ticket) => {
                self.commands.push(String::from_utf8_lossy(message.payload).into());
                core.ack(ticket).unwrap();
            }
            Event::Refused { .. } => panic!("the device got {event:?}"),
            _ => {}
        }
    }
}
