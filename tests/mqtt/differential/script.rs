//! Scripts made from a seed, and packets that bend the rules.

use fastrand::Rng;

use super::player::{CLIENTS, Step};
use crate::peer::*;

const STEPS: usize = 50;
const TOPICS: &[&str] =
    &["a", "a/", "a/x", "a/y", "a/x/y", "a//x", "b/x", "b/y", "b", "/", "b/ü x"];
/// A client takes its filters from one list, in which none overlap. See "Overlapping filters".
const FILTERS: &[&[&str]] = &[
    &["#"],
    &["a/#", "b/+", "b"],
    &["+", "+/x", "+/y", "+/+/+"],
    &["a/+", "a/+/#x", "b/#", "/+"],
    &["a", "a/", "a/x/#", "a//+", "+/y"],
];
/// A content type, a user property, a response topic and correlation data.
const PROPERTIES: &[&[u8]] =
    &[b"", b"\x03\0\x01t", b"\x26\0\x01k\0\x01v", b"\x08\0\x01r\x09\0\x01c"];

/// A client, which keeps these traits through all its connections.
struct Device {
    index: usize,
    name: String,
    /// The first level of its script's topics.
    root: String,
    level: u8,
    is_restricted: bool,
    filters: &'static [&'static str],
    /// No Local and Retain As Published. See "Subscribing again with other options".
    options: u8,
    /// The subscription identifier of all its filters, or 0.
    subscription_id: u8,
    /// Whether its connection acks each delivery.
    acks: bool,
    has_will: bool,
    /// False if it is sure to be offline.
    may_be_online: bool,
}

pub fn generate(seed: u64) -> Vec<Step> {
    let random = &mut Rng::with_seed(seed);
    let mut devices: [_; CLIENTS] = std::array::from_fn(|index| Device {
        index,
        name: format!("s{seed}-{index}"),
        root: format!("s{seed}"),
        level: pick(random, &[3, 4, 4, 4, 5, 5, 0x83, 0x84]),
        is_restricted: random.u8(..4) == 0,
        filters: pick(random, FILTERS),
        options: random.u8(..4) << 2,
        subscription_id: random.u8(..3),
        acks: true,
        has_will: false,
        may_be_online: false,
    });
    let mut steps = Vec::new();
    while steps.len() < STEPS {
        let (device, number) = (&mut devices[random.usize(..CLIENTS)], steps.len());
        let index = device.index;
        match if device.may_be_online { random.u8(..24) } else { 0 } {
            0..2 => device.connect(random, &mut steps),
            2..7 => steps.push(Step::Send(index, device.subscribe(random))),
            // See "A resend after the subscription has changed".
            7 if device.acks => steps.push(Step::Send(index, device.unsubscribe(random))),
            7..18 => steps.push(Step::Send(index, device.publish(random, number))),
            18..21 => {
                steps.push(Step::Answer(index, pick(random, &[PUBACK, PUBREC, PUBREC, PUBCOMP])))
            }
            21 if device.level != 5 => {
                let odd = odd_packets(&format!("{}/odd/{index}/x/y", device.root));
                let is_subscribe = |bytes: &&Vec<u8>| bytes[0] & 0xF0 == 0x80;
                let odd: Vec<_> = odd.iter().filter(|bytes| !is_subscribe(bytes)).collect();
                steps.push(match pick(random, &odd) {
                    // See "A second CONNECT".
                    bytes if bytes[0] & 0xF0 == 0x10 => Step::Drop(index),
                    bytes => Step::Send(index, bytes.clone()),
                });
            }
            choice => {
                device.may_be_online = false;
                steps.push(if choice == 22 {
                    Step::Drop(index)
                } else {
                    Step::Send(index, vec![0xE0, 0])
                });
            }
        }
    }
    steps
}

impl Device {
    fn connect(&mut self, random: &mut Rng, steps: &mut Vec<Step>) {
        let (resume, has_will, v5) = (random.u8(..3) > 0, random.bool(), self.level == 5);
        if self.may_be_online && self.has_will && resume {
            // See "A will at a takeover".
            steps.push(Step::Drop(self.index));
        }
        (self.may_be_online, self.has_will) = (true, has_will);
        let mut flags = if resume { 0 } else { 0x02 };
        let mut fields = text(&self.name);
        if has_will {
            flags |= 0x04 | random.u8(..3) << 3 | random.u8(..2) << 5;
            fields.extend([self.listed(&[]), self.topic(random), text(&self.name)].concat());
        }
        if self.is_restricted {
            flags |= 0xC0;
            fields.extend([text("lamp"), text("lamp-secret")].concat());
        }
        let protocol = text(if self.level & 0x7F == 3 { "MQIsdp" } else { "MQTT" });
        let properties = self.listed(if resume || random.bool() { KEPT } else { &[] });
        let bytes = packet(0x10, &[&protocol, &[self.level, flags, 0, 0], &properties, &fields]);
        self.acks = random.u8(..3) > 0;
        steps.push(Step::Connect { client: self.index, bytes, v5, acks: self.acks });
    }

    fn subscribe(&self, random: &mut Rng) -> Vec<u8> {
        let options = |random: &mut Rng| self.options | random.u8(..3) << 4;
        let first = random.usize(..self.filters.len());
        let mut filters = Vec::new();
        // A packet with a bad filter has no other. See "A bad filter among good ones".
        let count =
            if self.filters.iter().any(|it| it.ends_with("#x")) { 1 } else { random.usize(1..3) };
        for filter in self.filters[first..].iter().take(count) {
            filters.extend(text(&format!("{}/{filter}", self.root)));
            filters.push(random.u8(..3) | if self.level == 5 { options(random) } else { 0 });
        }
        let id = [0x0B, self.subscription_id];
        packet(0x82, &[&[0, 1], &self.listed(if id[1] > 0 { &id } else { &[] }), &filters])
    }

    fn unsubscribe(&self, random: &mut Rng) -> Vec<u8> {
        let filter = format!("{}/{}", self.root, pick(random, self.filters));
        packet(0xA2, &[&[0, 2], &self.listed(&[]), &text(&filter)])
    }

    /// A QoS 2 publish comes with its PUBREL. See "When QoS 2 is passed on".
    fn publish(&self, random: &mut Rng, number: usize) -> Vec<u8> {
        let (qos, id) = (random.u8(..3), random.u16(1..1000).to_be_bytes());
        let first = 0x30 | qos << 1 | u8::from(random.u8(..3) == 0);
        let payload = if random.u8(..8) == 0 { String::new() } else { format!("step {number}") };
        let (topic, properties) = (self.topic(random), self.listed(pick(random, PROPERTIES)));
        let id_field = &id[..if qos == 0 { 0 } else { 2 }];
        let publish = packet(first, &[&topic, id_field, &properties, payload.as_bytes()]);
        [publish, if qos == 2 { packet(PUBREL, &[&id]) } else { Vec::new() }].concat()
    }

    fn topic(&self, random: &mut Rng) -> Vec<u8> {
        text(&format!("{}/{}", self.root, pick(random, TOPICS)))
    }

    fn listed(&self, properties: &[u8]) -> Vec<u8> {
        if self.level == 5 { [&[properties.len() as u8], properties].concat() } else { Vec::new() }
    }
}

/// Packets for 3.1 and 3.1.1: each type with stray flags, with a byte too many or too few, with a
/// packet id of 0, and with topics and filters that are on the edge.
pub fn odd_packets(topic: &str) -> Vec<Vec<u8>> {
    let id = [0xDD, 0xDD];
    let body = |kind: u8, id: &[u8]| match kind {
        0x40..=0x70 => id.to_vec(),
        0x80 => [id, &text(topic), &[1]].concat(),
        0xA0 => [id, &text(topic)].concat(),
        _ => Vec::new(),
    };
    let mut packets = Vec::new();
    // PUBLISH comes below. For the other two, see "A SUBACK or an UNSUBACK from a client".
    for kind in (0..=0xF0).step_by(0x10).filter(|kind| ![0x30, 0x90, 0xB0].contains(kind)) {
        let first = kind | if [0x60, 0x80, 0xA0].contains(&kind) { 2 } else { 0 };
        let usual = body(kind, &id);
        packets.extend([0, 1, 2, 8, 10].map(|flags| packet(kind | flags, &[&usual])));
        packets.push(packet(first, &[&usual, &[0]]));
        if let Some((_, shorter)) = usual.split_last() {
            packets.extend([shorter, &id, &body(kind, &[0, 0])].map(|it| packet(first, &[it])));
        }
    }
    for flags in [0, DUP, DUP | 2, 6] {
        packets.push(packet(0x30 | flags, &[&text(topic), &id, b"odd"]));
    }
    packets.push(packet(0x32, &[&text(topic), &[0, 0]]));
    // A remaining length with needless bytes.
    packets.push(vec![0xC0, 0x80, 0]);
    let ends =
        ["/", "//", "/ ", "/+", "/#", "/#/x", "x+", "\0", "\n", "\u{7F}", "\u{FFFF}", "\u{FEFF}"];
    let names = ends.map(|end| text(&format!("{topic}{end}")));
    for name in
        names.iter().chain(&[text(""), text("$SYS/odd"), text("$share/odd/x"), vec![0, 1, 0xFF]])
    {
        packets.push(packet(0x32, &[name, &id, b"odd"]));
        packets.push(packet(0x82, &[&id, name, &[0]]));
        packets.push(packet(0xA2, &[&id, name]));
    }
    packets.extend([3, 4, 0x80].map(|qos| packet(0x82, &[&id, &text(topic), &[qos]])));
    packets
}

/// CONNECTs for 3.1 or 3.1.1 with flags that disagree with their fields, and with odd fields.
pub fn odd_connects(level: u8) -> Vec<Vec<u8>> {
    let (own, other) = if level == 3 { ("MQIsdp", "MQTT") } else { ("MQTT", "MQIsdp") };
    let connect = |first, protocol, level, flags, fields: &[&str]| {
        let fields: Vec<_> = fields.iter().flat_map(|field| text(field)).collect();
        packet(first, &[&text(protocol), &[level, flags, 0, 0], &fields])
    };
    let fields = ["odd", "lamp", "lamp-secret", "lamp", "lamp-secret"];
    let mut packets = Vec::new();
    for flags in [0x02, 0x03, 0x0A, 0x22, 0x06, 0x1E, 0x42, 0xC2, 0xC6] {
        // A user name alone is left out, since Mosquitto has no password file here.
        packets.extend([1, 3, 5].map(|count| connect(0x10, own, level, flags, &fields[..count])));
    }
    for name in ["", " ", "a/+/#", "ü", &"x".repeat(200)] {
        packets.push(connect(0x10, own, level, 0x02, &[name]));
    }
    for will in ["", "odd/+", "$SYS/odd", "$SYS/broker/connection/odd/state"] {
        packets.push(connect(0x10, own, level, 0x06, &["odd", will, ""]));
    }
    packets.extend([0x11, 0x12, 0x1A].map(|first| connect(first, own, level, 0x02, &["odd"])));
    packets.extend([2, 6, 0x80 | level].map(|level| connect(0x10, own, level, 0x02, &["odd"])));
    packets.push(connect(0x10, other, level, 0x02, &["odd"]));
    packets.push(connect(0x10, own, level, 0x00, &[""]));
    packets
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}
