//! The stream and UDP transports of the `frames` target. Each connects two clients to the broker,
//! and checks everything that the broker sends.

use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;

use motemq::internals::access::Access;
use motemq::internals::engine::{Engine, NEVER};
use motemq::internals::protocol::Connection;
use motemq::internals::transport::udp_connections::{Path, UdpConnections};
use motemq_wire::datagram::{Data, Datagram, MAX_DATAGRAM, MAX_HEADER, Token, VERSION};
use motemq_wire::{BrokerFrame, Frame, split};

use super::framed;
use super::frames::{FOLKMQ, JSON, MQTT};
use crate::node::{MAX_TURNS, Node};

pub trait Transport {
    /// Sends `body` with valid framing. `how` varies the chunk size, or the source address and
    /// flags.
    fn send_frame(&mut self, engine: &mut Engine, peer: usize, how: u8, body: &[u8], pad: usize);
    fn send_raw(&mut self, engine: &mut Engine, peer: usize, how: u8, bytes: &[u8]);
    /// The peer's next bytes start a new connection.
    fn hang_up(&mut self, engine: &mut Engine, peer: usize);
    fn drain(&mut self, engine: &mut Engine, reading: [bool; 2]);
    fn deadline(&self) -> u64;
    fn close(self, node: &mut Node);
}

pub struct Streams {
    mode: u8,
    /// Each connection, with any of its output that is not yet a whole frame.
    peers: [Option<(Connection, Vec<u8>)>; 2],
    /// Whether each connection began with an MQTT CONNECT, which random bytes can do in any mode.
    mqtt: [bool; 2],
}

impl Streams {
    pub fn new(mode: u8) -> Self {
        Self { mode, peers: [None, None], mqtt: [false; 2] }
    }
}

impl Transport for Streams {
    fn send_frame(&mut self, engine: &mut Engine, peer: usize, how: u8, body: &[u8], pad: usize) {
        let filler = "x".repeat(pad);
        let bytes = match self.mode {
            JSON => String::from_utf8_lossy(body).replacen('~', &filler, 1).into_bytes(),
            FOLKMQ => {
                let len = (4 + body.len() + pad) as u32;
                [&len.to_be_bytes(), body, filler.as_bytes()].concat()
            }
            // MQTT's remaining length is the same varint as a native frame's length.
            MQTT => body
                .split_first()
                .map_or(Vec::new(), |(&first, rest)| [vec![first], framed(rest, pad)].concat()),
            _ => framed(body, pad),
        };
        self.send_raw(engine, peer, how, &bytes);
    }

    fn send_raw(&mut self, engine: &mut Engine, peer: usize, how: u8, bytes: &[u8]) {
        if bytes.is_empty() && self.mode != JSON {
            return;
        }
        let (connection, _) = self.peers[peer].get_or_insert_with(|| {
            self.mqtt[peer] = cfg!(feature = "mqtt") && bytes.first() == Some(&0x10);
            let gate = Rc::new(Access::default()).gate(Ipv4Addr::LOCALHOST.into());
            (Connection::new(gate, engine), Vec::new())
        });
        if self.mode == JSON {
            return connection.handle_json(engine, &String::from_utf8_lossy(bytes));
        }
        let piece = if how == 0 { 1400 } else { how.into() };
        bytes.chunks(piece).for_each(|piece| connection.handle_bytes(engine, piece));
    }

    fn hang_up(&mut self, engine: &mut Engine, peer: usize) {
        if let Some((mut connection, _)) = self.peers[peer].take() {
            connection.release(engine);
        }
    }

    fn drain(&mut self, engine: &mut Engine, reading: [bool; 2]) {
        while engine.poll_woken().is_some() {}
        for peer in (0..2).filter(|&peer| reading[peer]) {
            let Some((connection, unread)) = &mut self.peers[peer] else { continue };
            let ends = (0..MAX_TURNS).any(|_| {
                let mut out = Vec::new();
                if self.mode == JSON || connection.needs_whole_frames() {
                    while connection.fill_frame(engine, &mut out, 100) {}
                    check_whole_frame(self.mode, &out);
                } else {
                    connection.fill(engine, &mut out, 700);
                    unread.extend_from_slice(&out);
                    unread.drain(
                        ..if self.mqtt[peer] {
                            read_packets(unread)
                        } else {
                            read_frames(unread).1
                        },
                    );
                }
                out.is_empty()
            });
            assert!(ends && unread.is_empty(), "the output ends with no frame: {unread:02x?}");
            if connection.is_over() {
                self.hang_up(engine, peer);
            }
        }
    }

    fn deadline(&self) -> u64 {
        NEVER
    }

    fn close(mut self, node: &mut Node) {
        (0..2).for_each(|peer| self.hang_up(&mut node.engine, peer));
    }
}

fn check_whole_frame(mode: u8, frame: &[u8]) {
    let Some(&len) = frame.first_chunk() else { return assert_eq!(frame, [0_u8; 0]) };
    if mode == JSON {
        assert!(serde_json::from_slice::<serde_json::Value>(frame).unwrap()["type"].is_string());
    } else {
        // FolkMQ may send the length twice, and the first length then excludes its own 4 bytes.
        assert!([frame.len(), frame.len() - 4].contains(&(u32::from_be_bytes(len) as usize)));
    }
}

/// Decodes the whole frames that `bytes` starts with, and returns their count and their length.
fn read_frames(bytes: &[u8]) -> (u64, usize) {
    let (mut rest, mut count) = (bytes, 0);
    while let Some(body) = split(&mut rest).unwrap() {
        BrokerFrame::decode(body).unwrap().expect("the type is known");
        count += 1;
    }
    (count, bytes.len() - rest.len())
}

/// Checks the whole MQTT packets that `bytes` starts with, and returns their length.
fn read_packets(bytes: &[u8]) -> usize {
    let mut whole = bytes;
    while let Some((&first, mut rest)) = whole.split_first()
        && let Some(body) = split(&mut rest).unwrap()
    {
        assert!(matches!(
            first,
            0x20 | 0x30..=0x3D | 0x40 | 0x50 | 0x62 | 0x70 | 0x90 | 0xB0 | 0xD0 | 0xE0
        ));
        if first & 0xF0 == 0x30 {
            let (topic, rest) = body[2..].split_at(u16::from_be_bytes([body[0], body[1]]).into());
            assert!(!str::from_utf8(topic).unwrap().contains(['+', '#', '\0']));
            assert!(first & 6 == 0 || rest[..2] != [0, 0], "a packet id of 0");
        }
        whole = rest;
    }
    bytes.len() - whole.len()
}

pub struct Datagrams {
    connections: UdpConnections,
    peers: [Option<Sender>; 2],
    /// How many more bytes the broker may send to [`UNVERIFIED`]: three times what came from there.
    send_limit: usize,
}

/// A client's state for its UDP connection.
#[derive(Default)]
struct Sender {
    link: Token,
    packets: u64,
    sent: u64,
    taken: u64,
}

const HOME: Path = path(1);
/// `VERIFIED` answers the broker's address challenges, and `UNVERIFIED` never does.
const VERIFIED: Path = path(2);
const UNVERIFIED: Path = path(3);

const fn path(port: u16) -> Path {
    Path { remote: SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), port), local: None }
}

pub fn datagram(header: Datagram, frames: &[u8]) -> Vec<u8> {
    let mut bytes = [0; MAX_HEADER];
    let len = header.encode(&mut bytes).unwrap();
    [&bytes[..len], frames].concat()
}

impl Datagrams {
    pub fn new() -> Self {
        let mut count = 0_u64;
        let random = Box::new(move || {
            count += 1;
            count.to_le_bytes()
        });
        Self {
            connections: UdpConnections::new(Rc::default(), random),
            peers: [None, None],
            send_limit: 0,
        }
    }

    /// The client's connection, which is opened with a Knock if there is none.
    fn sender(&mut self, engine: &mut Engine, peer: usize) -> &mut Sender {
        if self.peers[peer].is_none() {
            let knock = datagram(Datagram::Knock { nonce: [peer as u8; 8] }, &[]);
            self.connections.handle_datagram(engine, HOME, &knock);
            self.drain(engine, [false; 2]);
        }
        self.peers[peer].as_mut().expect("a knock is answered")
    }

    fn send(&mut self, engine: &mut Engine, how: u8, bytes: &[u8]) {
        let path = [HOME, HOME, VERIFIED, UNVERIFIED][usize::from(how % 4)];
        self.send_limit += if path == UNVERIFIED { 3 * bytes.len() } else { 0 };
        self.connections.handle_datagram(engine, path, bytes);
    }

    fn receive(&mut self, engine: &mut Engine, path: Path, bytes: &[u8], reading: [bool; 2]) {
        assert!(bytes.len() <= MAX_DATAGRAM);
        if path == UNVERIFIED {
            self.send_limit = self.send_limit.checked_sub(bytes.len()).expect("over three times");
        }
        match Datagram::decode(bytes).unwrap() {
            (Datagram::Invite { nonce, link }, _) => {
                self.peers[usize::from(nonce[0] % 2)] = Some(Sender { link, ..Sender::default() });
            }
            (Datagram::Challenge { link, token }, _) if path != UNVERIFIED => {
                let response = datagram(Datagram::Response { link, token }, &[]);
                self.connections.handle_datagram(engine, path, &response);
            }
            (Datagram::Data(Data { link, first, .. }), frames) => {
                let (count, len) = read_frames(frames);
                assert_eq!(len, frames.len(), "a datagram ends in the middle of a frame");
                let readers = self.peers.iter_mut().zip(reading).filter(|(_, reading)| *reading);
                for sender in readers.filter_map(|(sender, _)| sender.as_mut()) {
                    if let Some(first) = first.filter(|&n| sender.link == link && n <= sender.taken)
                    {
                        sender.taken = sender.taken.max(first + count);
                    }
                }
            }
            _ => {}
        }
    }
}

impl Transport for Datagrams {
    fn send_frame(&mut self, engine: &mut Engine, peer: usize, how: u8, body: &[u8], pad: usize) {
        let sender = self.sender(engine, peer);
        let (loose, gap) = (how & 4 != 0, how & 8 != 0);
        let first = (!loose).then_some(sender.sent);
        sender.packets += 1;
        sender.sent += u64::from(!loose);
        let data =
            Data { link: sender.link, packet: sender.packets, ack: sender.taken, gap, first };
        self.send(engine, how, &datagram(Datagram::Data(data), &framed(body, pad % 1150)));
    }

    /// Sends `bytes` as all that follows the link's id, or else as the whole datagram.
    fn send_raw(&mut self, engine: &mut Engine, peer: usize, how: u8, bytes: &[u8]) {
        const DATA: u8 = 2;
        if how >= 128 {
            return self.send(engine, 0, bytes);
        }
        let link = self.sender(engine, peer).link;
        self.send(engine, how, &[&[VERSION, DATA], &link[..], bytes].concat());
    }

    fn hang_up(&mut self, _: &mut Engine, peer: usize) {
        self.peers[peer] = None;
    }

    fn drain(&mut self, engine: &mut Engine, reading: [bool; 2]) {
        let ends = (0..MAX_TURNS).any(|_| {
            while let Some(client) = engine.poll_woken() {
                self.connections.handle_woken(client);
            }
            let mut out = Vec::new();
            let path = self.connections.poll_transmit(engine, &mut out);
            path.inspect(|&path| self.receive(engine, path, &out, reading)).is_none()
        });
        assert!(ends, "the connections never stop sending");
        while self.connections.poll_event().is_some() {}
    }

    fn deadline(&self) -> u64 {
        self.connections.deadline()
    }

    /// Waits for the connections to time out: the longest sleep plus a tenth, 1.5 times the longest
    /// keep-alive, and then the time allowed for a Close to arrive.
    fn close(mut self, node: &mut Node) {
        let sleep = node.engine.limits().session_expiry;
        let longest = sleep + sleep / 10 + 1_500 * u64::from(u16::MAX);
        for wait in [longest, longest, longest, 10_000] {
            // A jump past a timeout looks like a stall, so the last seconds pass in steps.
            for step in [wait].into_iter().chain([250; 8]) {
                node.jump_to(node.now() + step);
                self.drain(&mut node.engine, [false; 2]);
            }
        }
        assert_eq!(self.connections.deadline(), NEVER, "a silent connection never timed out");
    }
}
