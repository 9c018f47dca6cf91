//! Loss and garbage, from seeds.

use fastrand::Rng;
use motemq::internals::engine::Limits;

use super::network::{A, Network, device};
use super::*;
use crate::packets::*;

const COUNT: u16 = 40;

/// A client that sends and receives numbers at QoS 2, and resends its request until it is answered.
#[derive(Default)]
struct Client {
    is_connected: bool,
    is_subscribed: bool,
    sent: u16,
    has_pubrec: bool,
    awaits_pubrel: Option<u16>,
    received: Vec<String>,
}

impl Client {
    fn request(&self) -> Vec<u8> {
        match self.sent + 1 {
            _ if !self.is_connected => connect(0, 600, "a"),
            _ if !self.is_subscribed => subscribe(DUP | QOS_2, "down/#"),
            id if id > COUNT => ping(""),
            id if self.has_pubrec => qos2_step(PUBREL, id),
            id => publish(DUP | QOS_2 | PREDEFINED, 1, id, &self.sent.to_string()),
        }
    }

    fn handle(&mut self, packet: &[u8]) -> Option<Vec<u8>> {
        let fields = Fields::of(packet);
        match (fields.kind, fields.packet_id) {
            _ if packet == CONNACK || packet == DISCONNECT => self.is_connected = packet == CONNACK,
            (SUBACK, _) => self.is_subscribed = true,
            (PUBREC, id) if id == self.sent + 1 => self.has_pubrec = true,
            (PUBCOMP, id) if id == self.sent + 1 => (self.sent, self.has_pubrec) = (id, false),
            (REGISTER, _) => return Some(fields.answer(0)),
            (PUBLISH, id) => {
                if self.awaits_pubrel.replace(id) != Some(id) {
                    self.received.push(fields.text().into());
                }
                return Some(qos2_step(PUBREC, id));
            }
            (PUBREL, id) => {
                self.awaits_pubrel.take_if(|awaited| *awaited == id);
                return Some(qos2_step(PUBCOMP, id));
            }
            _ => {}
        }
        None
    }
}

#[test]
fn qos_2_is_exactly_once_through_loss_copies_and_power_cuts() {
    for seed in 0..30 {
        let (mut random, mut net, mut client) =
            (Rng::with_seed(seed), Network::new(), Client::default());
        // A fifth of the datagrams are lost, and a tenth arrive twice.
        let copies = |random: &mut Rng| [0, 0, 2, 1, 1, 1, 1, 1, 1, 1][random.usize(..10)];
        let commands = Vec::from_iter((0..COUNT).map(|number| format!("{number:0200}")));
        let mut unpublished = commands.iter().enumerate();
        for round in 0.. {
            assert!(round < 5000, "seed {seed} does not finish");
            if client.sent == COUNT && client.received.len() >= commands.len() {
                break;
            }
            if client.is_subscribed
                && let Some((index, command)) = unpublished.next()
            {
                net.publish(&format!("down/{}", index % 7), command, false);
            }
            let mut outgoing = vec![client.request()];
            while !outgoing.is_empty() {
                for packet in std::mem::take(&mut outgoing) {
                    (0..copies(&mut random)).for_each(|_| net.inject(A, &packet));
                }
                for packet in net.take(A) {
                    (0..copies(&mut random)).for_each(|_| outgoing.extend(client.handle(&packet)));
                }
            }
            net.wait(4 * SECOND);
            if random.u8(..50) == 0 {
                net.cut_power();
            }
        }
        assert_eq!(client.received, commands, "seed {seed}");
        let readings = Vec::from_iter((0..COUNT).map(|number| format!("up/fixed {number}")));
        assert_eq!(net.seen, readings, "seed {seed}");
    }
}

/// A packet that is likely to mean something, if `last` is the last one that its sender received.
fn plausible(random: &mut Rng, last: &Fields) -> Vec<u8> {
    let flags = random.u8(..) & !1;
    let id = ["a", "b", "c"][random.usize(..3)];
    let topic =
        ["up/a", "up/will", "ab", "#", "up/+", "$SYS/#", "$share/g/#", ""][random.usize(..8)];
    let payload = "x".repeat([0, 5, 300, 1300][random.usize(..4)]);
    match random.u8(..20) {
        0 | 1 => connect(flags, random.u16(..100), id),
        2 => packet([0x07, 0x1a][random.usize(..2)], &[&[flags], topic.as_bytes()]),
        3 => packet([0x09, 0x1c][random.usize(..2)], &[payload.as_bytes()]),
        4 => register(topic),
        5 | 6 => publish(flags & !3 | PREDEFINED, random.u16(..3), random.u16(..3), &payload),
        7 => publish(flags, last.topic_id, random.u16(..3), &payload),
        8 | 9 => subscribe(flags & !3, topic),
        10 => packet(0x14, &[&[0, 0, 1], topic.as_bytes()]),
        11..=13 => last.answer([0, 0, 0, 1, 2, 3][random.usize(..6)]),
        14 | 15 => qos2_step([PUBREC, PUBREL, PUBCOMP][random.usize(..3)], last.packet_id),
        16 | 17 => ping(["", id][random.usize(..2)]),
        18 => sleep(random.u16(..40)),
        _ => packet(
            random.u8(..0x20),
            &[&Vec::from_iter((0..random.u8(..9)).map(|_| random.u8(..)))],
        ),
    }
}

#[test]
fn garbage_breaks_nothing_and_leaves_nothing_behind() {
    for seed in 0..20 {
        let limits = Limits { session_expiry: HOUR, ..Limits::default() };
        let (mut random, mut net) = (Rng::with_seed(seed), Network::with(limits, |_| {}));
        let mut last: [Fields; 4] = Default::default();
        for _ in 0..3000 {
            let port = random.usize(..last.len());
            let mut datagram = plausible(&mut random, &last[port]);
            let at = random.usize(..datagram.len());
            match random.u8(..20) {
                0 => datagram.truncate(at),
                1 | 2 => datagram[at] = random.u8(..),
                _ => {}
            }
            net.inject(device(port as u16), &datagram);
            match random.u8(..100) {
                0 => net.wait(random.u64(..30 * SECOND)),
                1 => net.node.disk_is_stuck = random.u8(..4) == 0,
                2..40 => {}
                _ => {
                    net.take(device(port as u16)).iter().for_each(|it| last[port] = Fields::of(it))
                }
            }
        }
        net.node.disk_is_stuck = false;
        let stats = net.status().stats;
        assert!(stats.published > 50 && stats.delivered > 50, "seed {seed} did little: {stats:?}");
        net.wait(72 * HOUR);
        let status = net.status();
        assert_eq!((status.clients, status.queues.len()), (1, 1), "seed {seed}");
        assert!(status.memory_bytes < 64 * 1024, "seed {seed}: {}", status.memory_bytes);
        net.take(A);
        net.connect(A, CLEAN, "a");
    }
}
