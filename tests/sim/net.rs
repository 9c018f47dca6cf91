//! The network. Streams are delayed and split. Datagrams are dropped, duplicated and reordered.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::counts::Counts;
use crate::plan::Queue;

/// The id of a stream connection. Ids are never reused.
pub type Socket = u64;

pub struct Net {
    rng: Rng,
    /// By time of arrival, and then of sending.
    packets: BTreeMap<(u64, u64), Packet>,
    sent: u64,
    /// When the last bytes of each device's stream arrive, up and down.
    arrivals: BTreeMap<(usize, bool), u64>,
    /// The chance of each kind of datagram fault, in percent.
    pub fault_percent: u8,
    pub counts: Counts,
}

#[derive(Clone)]
pub struct Packet {
    pub device: usize,
    /// Whether it goes to the broker.
    pub up: bool,
    pub body: Body,
}

#[derive(Clone)]
pub enum Body {
    /// Part of a stream, with the queue and id of each prompt ack that it completes.
    Bytes(Socket, Vec<u8>, Vec<(Queue, u64)>),
    End(Socket),
    /// The device stops reading, and the socket takes only this many more bytes.
    Stall(Socket, usize),
    Datagram(Vec<u8>),
}

impl Net {
    pub fn new(rng: Rng) -> Self {
        let (packets, arrivals, counts) = Default::default();
        Self { rng, packets, sent: 0, arrivals, fault_percent: 5, counts }
    }

    pub fn send(&mut self, now: u64, mut packet: Packet) {
        match &mut packet.body {
            Body::Datagram(_) => return self.send_datagram(now, packet),
            Body::Bytes(socket, bytes, _) if bytes.len() > 1 && self.rng.u8(..8) == 0 => {
                let first = bytes.drain(..self.rng.usize(1..bytes.len())).collect();
                let body = Body::Bytes(*socket, first, Vec::new());
                self.send(now, Packet { body, ..packet });
            }
            _ => {}
        }
        let last = self.arrivals.entry((packet.device, packet.up)).or_default();
        *last = (now + self.rng.u64(..3)).max(*last);
        let at = *last;
        self.insert(at, packet);
    }

    pub fn deadline(&self) -> u64 {
        self.packets.first_key_value().map_or(u64::MAX, |(&(at, _), _)| at)
    }

    pub fn poll(&mut self, now: u64) -> Option<Packet> {
        self.packets.first_entry().filter(|entry| entry.key().0 <= now).map(|entry| entry.remove())
    }

    /// Drops the packets in transit on one stream, or with `None` all packets.
    pub fn lose(&mut self, socket: Option<Socket>) {
        self.packets.retain(|_, packet| match packet.body {
            Body::Bytes(on, ..) | Body::End(on) | Body::Stall(on, _) => {
                socket.is_some_and(|socket| socket != on)
            }
            Body::Datagram(_) => socket.is_some(),
        });
    }

    fn send_datagram(&mut self, now: u64, packet: Packet) {
        let mut at = now + 1;
        if self.injects("fault: datagram dropped") {
            return;
        }
        if self.injects("fault: datagram duplicated") {
            let at = at + self.rng.u64(..200);
            self.insert(at, packet.clone());
        }
        if self.injects("fault: datagram reordered") {
            at += self.rng.u64(..50);
        }
        self.insert(at, packet);
    }

    fn injects(&mut self, fault: &'static str) -> bool {
        let injects = self.rng.u8(..100) < self.fault_percent;
        if injects {
            self.counts.add(fault);
        }
        injects
    }

    fn insert(&mut self, at: u64, packet: Packet) {
        self.sent += 1;
        self.packets.insert((at, self.sent), packet);
    }
}
