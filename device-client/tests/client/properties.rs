//! Seeded runs: any input is survived, and nothing unconfirmed is lost.

use std::collections::{BTreeSet, VecDeque};

use fastrand::Rng;
use motemq_client::Qos;
use motemq_client::sans_io::{Event, Publication, StreamLink};
use motemq_client::wire::datagram::{Data, Datagram};
use motemq_client::wire::link::Link;
use motemq_client::wire::{BrokerFrame, ClientFrame, Frame, MAGIC, split};

use crate::peer::{
    OnDatagrams, OnStream, TestCore, WELCOME, confirm, core, datagram, deliver, encode,
};

/// Records what the client published and what the broker received, and checks that they agree.
#[derive(Default)]
struct Checker {
    unconfirmed: BTreeSet<u64>,
    published: Vec<u64>,
    /// Publish numbers, in the order in which the broker first received them.
    arrived: Vec<u64>,
    qos0_published: u64,
    qos0_arrived: BTreeSet<Vec<u8>>,
    /// What the broker has yet to confirm on this connection.
    to_confirm: Vec<u64>,
}

fn payload(number: u64) -> Vec<u8> {
    vec![number as u8; (number * 37 % 150) as usize]
}

impl Checker {
    fn publish(&mut self, core: &mut TestCore, rng: &mut Rng) {
        let (number, serial) = (self.published.len() as u64 + 1, self.qos0_published.to_le_bytes());
        let outcome = match rng.u8(..4) {
            0 => core.publish(&Publication::new("t", &serial).qos(Qos::AtMostOnce)),
            _ => core.publish(&Publication::new("t", &payload(number))),
        };
        match outcome {
            Ok(Some(given)) => {
                self.published.push(given);
                self.unconfirmed.insert(given);
            }
            Ok(None) => self.qos0_published += 1,
            Err(error) => assert!(error.is_transient(), "{error}"),
        }
    }

    fn handle_frame(&mut self, body: &[u8]) {
        let frame = ClientFrame::decode(body).unwrap().unwrap();
        assert_ne!(frame, ClientFrame::Padding);
        let ClientFrame::Publish(publish) = frame else { return };
        let Some(receipt) = publish.receipt else {
            return assert!(self.qos0_arrived.insert(publish.payload.into()), "QoS 0 came twice");
        };
        assert_eq!(publish.payload, payload(receipt.number));
        assert!(self.unconfirmed.contains(&receipt.number), "a confirmed publish came again");
        assert!(self.unconfirmed.first() >= Some(&(receipt.number - u64::from(receipt.behind))));
        if self.arrived.last() < Some(&receipt.number) {
            self.arrived.push(receipt.number);
        }
        self.to_confirm.push(receipt.number);
    }

    /// Confirms one publish: usually the oldest, and sometimes a random one.
    fn answer(&mut self, rng: &mut Rng) -> Option<BrokerFrame<'static>> {
        let last = self.to_confirm.len().checked_sub(1)?;
        Some(confirm(self.to_confirm.remove(if rng.bool() { 0 } else { rng.usize(..=last) })))
    }

    fn handle_events(&mut self, events: Vec<Event>) {
        for event in events {
            if let Event::Confirmed { number, .. } = event {
                assert!(self.unconfirmed.remove(&number), "confirmed twice");
            }
        }
    }

    fn check(&self, core: &TestCore) {
        assert!(core.is_flushed() && self.unconfirmed.is_empty());
        assert!(self.published.len() > 10);
        assert_eq!(self.arrived, self.published);
    }
}

#[test]
fn a_stream_loses_nothing_over_partial_writes_reconnects_and_compaction() {
    for seed in 0..100 {
        println!("seed {seed}");
        let (mut rng, mut checker) = (Rng::with_seed(seed), Checker::default());
        let mut client = OnStream::connected(core(rng.usize(256..10_000)));
        let (mut written, mut magic_len) = (Vec::new(), 0);
        for step in 0..4000 {
            let is_draining = step >= 2000;
            match rng.u8(..100) {
                0 if !is_draining => {
                    client.reconnect();
                    client.receive(&[WELCOME]);
                    (written, magic_len, checker.to_confirm) =
                        (Vec::new(), MAGIC.len(), Vec::new());
                }
                1 => drop(client.core.replace_buffer(vec![0; rng.usize(256..10_000)])),
                2..45 if !is_draining => checker.publish(&mut client.core, &mut rng),
                45..70 => {
                    let bytes = client.link.poll_transmit(&mut client.core);
                    let len = bytes.len().min(rng.usize(..600));
                    written.extend(&bytes[..len]);
                    client.link.handle_sent(&mut client.core, 0, len);
                    let Some(mut input) = written.get(magic_len..) else { continue };
                    while let Some(body) = split(&mut input).unwrap() {
                        checker.handle_frame(body);
                    }
                    (written, magic_len) = (input.to_vec(), 0);
                }
                _ => {
                    let events = client.receive(checker.answer(&mut rng).as_slice());
                    checker.handle_events(events);
                }
            }
        }
        checker.check(&client.core);
        assert_eq!(checker.qos0_arrived.len() as u64, checker.qos0_published);
    }
}

/// The broker's end of one link.
struct Peer {
    link: Link,
    /// Every ordered frame of the link, by position.
    frames: Vec<BrokerFrame<'static>>,
}

impl Peer {
    fn handle(
        peer: &mut Option<Self>,
        checker: &mut Checker,
        now: u64,
        bytes: &[u8],
    ) -> Option<Datagram> {
        match Datagram::decode(bytes).unwrap() {
            (Datagram::Knock { nonce }, _) => {
                let this = peer.get_or_insert_with(|| Self {
                    link: Link::new(now.to_le_bytes()),
                    frames: Vec::new(),
                });
                Some(Datagram::Invite { nonce, link: this.link.id() })
            }
            (Datagram::Data(data), mut frames) => {
                let Some(this) = peer.as_mut().filter(|this| this.link.id() == data.link) else {
                    return Some(Datagram::Reset { link: data.link });
                };
                let mut arrival = this.link.handle_header(now, &data)?;
                while let Some(body) = split(&mut frames).unwrap() {
                    if !this.link.take(&mut arrival) {
                        continue;
                    }
                    match ClientFrame::decode(body).unwrap().unwrap() {
                        ClientFrame::Hello(_) => this.frames.push(WELCOME),
                        ClientFrame::Ping => this.frames.push(BrokerFrame::Pong),
                        _ => assert!(!this.frames.is_empty(), "a frame overtook the hello"),
                    }
                    checker.handle_frame(body);
                }
                None
            }
            (other, _) => panic!("{other:?}"),
        }
    }

    fn transmit(&mut self, now: u64) -> Option<Vec<u8>> {
        self.link.handle_timeout(now);
        let unsent = &self.frames[self.link.next() as usize..];
        let frames = &unsent[..unsent.len().min(50)];
        (!frames.is_empty() || self.link.owes_ack(now))
            .then(|| datagram(Datagram::Data(self.link.header(now, frames.len() as u64)), frames))
    }
}

/// One direction of a network that drops 30%, duplicates and reorders.
#[derive(Default)]
struct Path(VecDeque<Vec<u8>>);

impl Path {
    fn send(&mut self, rng: &mut Rng, bytes: Vec<u8>) {
        for _ in 0..[0, 0, 0, 1, 1, 1, 1, 1, 1, 2][rng.usize(..10)] {
            self.0.insert(self.0.len().saturating_sub(rng.usize(..3)), bytes.clone());
        }
    }
}

#[test]
fn datagrams_lose_nothing_over_a_bad_network_and_broker_restarts() {
    for seed in 0..60 {
        println!("seed {seed}");
        let (mut rng, mut checker) = (Rng::with_seed(seed), Checker::default());
        let mut client = OnDatagrams::new(core(rng.usize(256..20_000)));
        let (mut peer, mut up, mut down) = (None::<Peer>, Path::default(), Path::default());
        while client.now < 20_000 || !client.core.is_flushed() {
            assert!(client.now < 600_000, "stuck");
            client.now += 10;
            let now = client.now;
            if now < 20_000 {
                checker.publish(&mut client.core, &mut rng);
            }
            let timed_out = client.link.handle_timeout(&mut client.core, now).is_some();
            if timed_out || (now < 20_000 && rng.u16(..500) == 0) {
                (peer, checker.to_confirm) = (None, Vec::new());
            }
            client.datagrams().into_iter().for_each(|bytes| up.send(&mut rng, bytes));
            for bytes in up.0.drain(..up.0.len().div_ceil(2)) {
                if let Some(reply) = Peer::handle(&mut peer, &mut checker, now, &bytes) {
                    down.send(&mut rng, datagram(reply, &[]));
                }
            }
            if let Some(peer) = &mut peer {
                peer.frames.extend((0..2).filter_map(|_| checker.answer(&mut rng)));
                peer.transmit(now).into_iter().for_each(|bytes| down.send(&mut rng, bytes));
            }
            for bytes in down.0.drain(..down.0.len().div_ceil(2)) {
                checker.handle_events(client.receive(bytes));
            }
        }
        checker.check(&client.core);
    }
}

/// Plausible frames, often out of turn, with some bytes changed.
fn random_frames(rng: &mut Rng) -> Vec<u8> {
    let frame = |_| match (rng.u8(..6), rng.u64(..40)) {
        (0, _) => WELCOME,
        (1, number) => BrokerFrame::Done { number },
        (2, number) => BrokerFrame::Refuse { number, code: motemq_client::Code(9), reason: "no" },
        (3, number) => deliver(number, number, "t", "x"),
        (_, number) => confirm(number),
    };
    let mut bytes = encode(&(0..4).map(frame).collect::<Vec<_>>());
    for _ in 0..[0, 0, 1, 30][rng.usize(..4)] {
        let at = rng.usize(..bytes.len());
        bytes[at] = rng.u8(..);
    }
    bytes
}

fn any_request(core: &mut TestCore, rng: &mut Rng, event: Option<&Event>) {
    core.set_window(rng.u16(..2));
    // A full outbox is as good an outcome as any.
    let _ = match (event, rng.u8(..5)) {
        (Some(Event::Message(_, ticket)), _) => core.ack(*ticket),
        (_, 0) => core.subscribe("a", None, Qos::AtMostOnce).map(drop),
        (_, 1) => core.unsubscribe("a", None).map(drop),
        (_, 2) => core.publish(&Publication::new("t", b"0").qos(Qos::AtMostOnce)).map(drop),
        _ => core.publish(&Publication::new("t", b"1")).map(drop),
    };
}

#[test]
fn no_input_panics_a_stream_or_damages_the_outbox() {
    for seed in 0..300 {
        println!("seed {seed}");
        let (mut rng, mut client) = (Rng::with_seed(seed), OnStream::connected(core(300)));
        for _ in 0..60 {
            let (bytes, OnStream { core, link, .. }) = (random_frames(&mut rng), &mut client);
            any_request(core, &mut rng, None);
            link.poll_transmit(core);
            link.handle_sent(core, 0, rng.usize(..30));
            let mut input = &bytes[..];
            while let Some(event) = link.handle_input(core, 0, &mut input) {
                any_request(core, &mut rng, Some(&event));
                if let Event::Lost(_) = event {
                    (*link, input) = (StreamLink::open(core, 0), &[]);
                }
            }
        }
        client.reconnect();
        let sent = client.sent();
        let publishes = sent.iter().filter(|frame| frame.starts_with("publish")).count();
        assert_eq!((&*sent[0], publishes), ("hello", client.core.unconfirmed()));
    }
}

#[test]
fn no_input_panics_datagrams_or_damages_the_outbox() {
    for seed in 0..300 {
        println!("seed {seed}");
        let (mut rng, mut client) = (Rng::with_seed(seed), OnDatagrams::new(core(300)));
        let link = [1; 8];
        for packet in 1..60 {
            client.now += rng.u64(..300);
            client.link.handle_timeout(&mut client.core, client.now);
            for bytes in client.datagrams() {
                if let (Datagram::Knock { nonce }, _) = Datagram::decode(&bytes).unwrap() {
                    client.receive(datagram(Datagram::Invite { nonce, link }, &[]));
                }
            }
            let first = [None, Some(rng.u64(..8)), Some(u64::MAX)][rng.usize(..3)];
            let data = Data { link, packet, ack: rng.u64(..packet), gap: rng.bool(), first };
            let header =
                if rng.u8(..10) == 0 { vec![1] } else { datagram(Datagram::Data(data), &[]) };
            let events = client.receive([header, random_frames(&mut rng)].concat());
            any_request(&mut client.core, &mut rng, events.first());
        }
        let mut core = client.core;
        let mut client = OnStream { link: StreamLink::open(&mut core, 0), core, now: 0 };
        let sent = client.sent();
        let publishes = sent.iter().filter(|frame| frame.starts_with("publish")).count();
        assert_eq!((&*sent[0], publishes), ("hello", client.core.unconfirmed()));
    }
}
