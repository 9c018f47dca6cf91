//! QoS 2 on a simulated disk and clock. A power cut can leave any prefix of the unsynced bytes.

use std::collections::{BTreeSet, VecDeque};
use std::net::Ipv4Addr;
use std::rc::Rc;

use fastrand::Rng;
use motemq::internals::access::Access;
use motemq::internals::engine::{Engine, Limits, NEVER};
use motemq::internals::protocol::Connection;
use motemq::internals::scheduler::Policy;
use motemq::internals::store::disk::{Disk, File};
use motemq_test_support::node::{Folder, Node, START_TIME};

use crate::peer::{DUP, PUBCOMP, PUBREC, PUBREL, kept, packet, text};

/// Few enough that each id is reused many times.
const PACKET_IDS: u16 = 5;

/// A client that follows section 4.3.3, and subscribes to what every device publishes.
#[derive(Default)]
struct Device {
    name: u8,
    connection: Option<Connection>,
    up: VecDeque<Vec<u8>>,
    down: Vec<u8>,
    published: u16,
    /// Its unfinished publishes in order, each with its number until its PUBREC has come.
    sending: Vec<(u16, Option<u16>)>,
    receiving: BTreeSet<u16>,
    /// The numbers that have come from each device.
    received: [Vec<u16>; 2],
}

#[test]
fn qos_2_is_exactly_once_and_in_order() {
    for seed in 0..24 {
        let mut rng = Rng::with_seed(seed);
        let mut node = start(Folder::default());
        let mut devices = [0, 1].map(|name| Device { name, ..Device::default() });
        for device in &mut devices {
            device.connect(&mut node.engine);
            device.up.push_back(packet(0x82, &[&[0, 1, 0], &text("a"), &[2]]));
        }
        settle(&mut node, &mut devices);

        for _ in 0..1500 {
            let device = &mut devices[rng.usize(..2)];
            match rng.u8(..200) {
                0..2 => {
                    node = start(cut(&node.folder, &mut rng));
                    for device in &mut devices {
                        device.connection = None;
                        device.connect(&mut node.engine);
                    }
                }
                2..4 => device.connect(&mut node.engine),
                4 => node.scheduler.save(),
                5..15 => node.jump_to(node.now() + rng.u64(..600)),
                15..35 => device.publish(),
                35..60 => drop(node.step_disk()),
                60..130 => drop(device.send(&mut node.engine)),
                _ => drop(device.receive(&mut node.engine)),
            }
        }
        settle(&mut node, &mut devices);
        let sent = devices.each_ref().map(|device| (0..device.published).collect::<Vec<_>>());
        for device in &devices {
            assert_eq!(device.received, sent, "seed {seed}");
            assert!(device.sending.is_empty() && device.receiving.is_empty(), "seed {seed}");
        }
        assert!(sent.iter().all(|numbers| numbers.len() > PACKET_IDS.into()), "seed {seed}");
    }
}

#[test]
fn the_counts_cost_nothing_once_their_subscriber_has_left() {
    let mut node = start(Folder::default());
    let mut device = Device::default();
    device.connect(&mut node.engine);
    device.up.push_back(packet(0x82, &[&[0, 1, 0], &text("$SYS/#"), &[0]]));
    while device.send(&mut node.engine) {}
    let rest = |node: &mut Node| {
        for _ in 0..600 {
            node.jump_to(node.now() + 100);
            node.run_disk();
        }
    };
    rest(&mut node);
    assert!(node.engine.deadline() <= node.now() + node.engine.limits().report_interval);
    device.connection.take().unwrap().release(&mut node.engine);
    rest(&mut node);
    // The only deadline left is the session's expiry, after an hour.
    assert!((node.now() + 3_000_000..NEVER).contains(&node.engine.deadline()));
    let written = node.folder.wear();
    rest(&mut node);
    assert_eq!(node.folder.wear(), written);
}

fn start(folder: Folder) -> Node {
    Node::start(folder, Limits::default(), Policy::default(), START_TIME)
}

fn cut(folder: &Folder, rng: &mut Rng) -> Folder {
    Folder::of(folder.synced().into_iter().map(|(name, synced)| {
        let file = folder.open(&name).unwrap();
        let mut bytes = vec![0; rng.usize(synced.len()..=file.size().unwrap() as usize)];
        file.read(0, &mut bytes).unwrap();
        (name, bytes)
    }))
}

/// Runs until nothing moves, with the clock standing still.
fn settle(node: &mut Node, devices: &mut [Device]) {
    loop {
        let mut moved = node.step_disk();
        for device in &mut *devices {
            moved |= device.send(&mut node.engine) | device.receive(&mut node.engine);
        }
        if !moved && !node.step_disk() && devices.iter_mut().all(|d| !d.receive(&mut node.engine)) {
            return;
        }
    }
}

impl Device {
    /// Reconnects. Bytes in transit in either direction are lost.
    fn connect(&mut self, engine: &mut Engine) {
        if let Some(mut old) = self.connection.take() {
            old.release(engine);
        }
        let gate = Rc::new(Access::default()).gate(Ipv4Addr::LOCALHOST.into());
        self.connection = Some(Connection::new(gate, engine));
        self.down.clear();
        self.up = [kept(&self.name.to_string()).bytes()].into();
        for (id, number) in self.sending.clone() {
            match number {
                Some(number) => self.put_publish(DUP, id, number),
                None => self.put_ack(PUBREL, id),
            }
        }
    }

    fn publish(&mut self) {
        let is_free = |id: &u16| self.sending.iter().all(|(used, _)| used != id);
        if let Some(id) = (1..=PACKET_IDS).find(is_free) {
            self.sending.push((id, Some(self.published)));
            self.put_publish(0, id, self.published);
            self.published += 1;
        }
    }

    fn send(&mut self, engine: &mut Engine) -> bool {
        let connection = self.connection.as_mut().unwrap();
        self.up.pop_front().map(|bytes| connection.handle_bytes(engine, &bytes)).is_some()
    }

    fn receive(&mut self, engine: &mut Engine) -> bool {
        self.connection.as_mut().unwrap().fill(engine, &mut self.down, usize::MAX);
        let Some(&len) = self.down.get(1) else { return false };
        let packet: Vec<_> = self.down.drain(..2 + usize::from(len)).collect();
        let number = u16::from_be_bytes;
        match packet[..] {
            [0x20 | 0x90, ..] => {}
            [0x34 | 0x3C, _, 0, 1, b'a', high, low, 0, name, a, b] => {
                if self.receiving.insert(number([high, low])) {
                    self.received[usize::from(name)].push(number([a, b]));
                }
                self.put_ack(PUBREC, number([high, low]));
            }
            [PUBREL, _, high, low] => {
                self.receiving.remove(&number([high, low]));
                self.put_ack(PUBCOMP, number([high, low]));
            }
            [PUBREC, _, high, low] => {
                let id = number([high, low]);
                self.sending.iter_mut().find(|(used, _)| *used == id).unwrap().1 = None;
                self.put_ack(PUBREL, id);
            }
            [PUBCOMP, _, high, low, ..] => {
                self.sending.retain(|(id, _)| *id != number([high, low]))
            }
            _ => panic!("{packet:?}"),
        }
        true
    }

    fn put_publish(&mut self, flag: u8, id: u16, number: u16) {
        let (id, number) = (id.to_be_bytes(), number.to_be_bytes());
        self.up.push_back(packet(0x34 | flag, &[&text("a"), &id, &[0, self.name], &number]));
    }

    fn put_ack(&mut self, first: u8, id: u16) {
        self.up.push_back(packet(first, &[&id.to_be_bytes()]));
    }
}
