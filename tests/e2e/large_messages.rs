//! The largest message that the default settings allow, in each protocol.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::TcpStream;

use motemq_test_support::harness::*;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

const LARGEST: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Protocol {
    Mqtt,
    Folkmq,
}

enum Stream {
    Tcp(TcpStream),
    WebSocket(Box<WebSocket<TcpStream>>, VecDeque<u8>),
}

/// A client of the topic `cam`, at QoS 1.
struct Peer(Stream, Protocol);

impl Stream {
    fn open(broker: &Broker, websocket: bool) -> Self {
        let socket = Raw::connect(broker.setup.tcp).socket;
        if !websocket {
            return Self::Tcp(socket);
        }
        let config = Some(WebSocketConfig::default().max_frame_size(None));
        let opened = tungstenite::client::client_with_config(broker.url("ws"), socket, config);
        Self::WebSocket(Box::new(opened.unwrap().0), VecDeque::new())
    }

    fn write(&mut self, bytes: Vec<u8>) {
        match self {
            Self::Tcp(socket) => socket.write_all(&bytes).unwrap(),
            Self::WebSocket(socket, _) => socket.send(Message::binary(bytes)).unwrap(),
        }
    }

    fn read(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        match self {
            Self::Tcp(socket) => socket.read_exact(&mut bytes).unwrap(),
            Self::WebSocket(socket, unread) => {
                while unread.len() < len {
                    unread.write_all(&socket.read().unwrap().into_data()).unwrap();
                }
                unread.read_exact(&mut bytes).unwrap();
            }
        }
        bytes
    }
}

impl Peer {
    /// In MQTT, a client with a name has a persistent session. A FolkMQ client always has a group.
    fn connect(broker: &Broker, (protocol, websocket): (Protocol, bool), name: &str) -> Self {
        let mut peer = Self(Stream::open(broker, websocket), protocol);
        let flags = [if name.is_empty() { 2 } else { 0 }, 0, 0, 0, name.len() as u8];
        match protocol {
            Protocol::Mqtt => peer.send(0x10, &[b"\0\x04MQTT\x04", &flags, name.as_bytes()]),
            Protocol::Folkmq => peer.send(10, &[b"c\0\ntcp://pi\0\nfolkmq-version=3\0\n"]),
        }
        peer.receive();
        peer
    }

    fn subscribe(&mut self) {
        match self.1 {
            Protocol::Mqtt => self.send(0x82, &[b"\0\x01\0\x03cam\x01"]),
            Protocol::Folkmq => {
                self.send(41, &[b"q\0\nmq.event.subscribe\0\nmq.topic=cam&mq.consumer=g\0\n"]);
            }
        }
        self.receive();
    }

    fn publish(&mut self, payload: &[u8]) {
        let (kind, head, confirm): (_, &[u8], &[u8]) = match self.1 {
            Protocol::Mqtt => (0x32, b"\0\x03cam\0\x01", b"\0\x01"),
            Protocol::Folkmq => (41, b"q\0\nmq.event.publish\0\nt1=cam\0\n", b"mq.confirm=1\0\n"),
        };
        self.send(kind, &[head, payload]);
        assert!(self.receive().ends_with(confirm));
    }

    /// Checks that this payload comes next, and acks it.
    fn expect(&mut self, payload: &[u8]) {
        let body = self.receive();
        let head = body.strip_suffix(payload).expect("another payload came");
        match self.1 {
            Protocol::Mqtt => self.send(0x40, &[&head[5..]]),
            Protocol::Folkmq => {
                let sid = head.split(|&byte| byte == 0).next().unwrap();
                self.send(49, &[sid, b"\0\nmq.event.distribute\0\nmq.ack=1\0\n"]);
            }
        }
    }

    fn send(&mut self, kind: u8, parts: &[&[u8]]) {
        let len: usize = parts.iter().map(|part| part.len()).sum();
        let header = match self.1 {
            Protocol::Mqtt => postcard::to_allocvec(&(kind, len)).unwrap(),
            Protocol::Folkmq => [len as u32 + 8, kind.into()].map(u32::to_be_bytes).concat(),
        };
        self.0.write([&[&header[..]], parts].concat().concat());
    }

    /// The body of the next frame.
    fn receive(&mut self) -> Vec<u8> {
        if self.1 == Protocol::Folkmq {
            let len = u32::from_be_bytes(self.0.read(8)[..4].try_into().unwrap());
            if let Stream::WebSocket(_, unread) = &self.0 {
                assert_eq!(unread.len(), len as usize - 8, "a message must hold one whole frame");
            }
            return self.0.read(len as usize - 8);
        }
        let mut header = self.0.read(2);
        while header[header.len() - 1] >= 0x80 {
            header.extend(self.0.read(1));
        }
        self.0.read(postcard::from_bytes(&header[1..]).unwrap())
    }
}

fn picture(len: usize) -> Vec<u8> {
    let mut picture = b"0123456".repeat(len / 7 + 1);
    picture.truncate(len);
    picture
}

/// Sends the largest message, and a small one behind it, to a live and to an offline subscriber.
fn deliver_largest(kind: (Protocol, bool)) {
    let (broker, picture) = (Broker::start(""), picture(LARGEST));
    let mut away = Peer::connect(&broker, (Protocol::Mqtt, kind.1), "away");
    away.subscribe();
    away.send(0xE0, &[]);
    let mut live = Peer::connect(&broker, kind, "");
    live.subscribe();
    let mut camera = Peer::connect(&broker, kind, "");
    camera.publish(&picture);
    camera.publish(b"small");
    live.expect(&picture);
    live.expect(b"small");

    let mut back = Peer::connect(&broker, (Protocol::Mqtt, kind.1), "away");
    back.expect(&picture);
    back.expect(b"small");
    assert!(!broker.log().contains("dropped"));
}

#[test]
fn mqtt_carries_the_largest_message() {
    deliver_largest((Protocol::Mqtt, false));
}

#[test]
fn mqtt_over_websocket_carries_the_largest_message() {
    deliver_largest((Protocol::Mqtt, true));
}

#[test]
fn folkmq_over_websocket_carries_the_largest_message() {
    deliver_largest((Protocol::Folkmq, true));
}

#[test]
fn a_folkmq_group_keeps_the_largest_message_through_a_crash() {
    let (broker, kind) = (Broker::start(""), (Protocol::Folkmq, false));
    Peer::connect(&broker, kind, "").subscribe();
    let (broker, picture) = (broker.stop().start(), picture(LARGEST));
    Peer::connect(&broker, kind, "").publish(&picture);
    let broker = broker.end(Signal::KILL).start();
    let mut worker = Peer::connect(&broker, kind, "");
    worker.subscribe();
    worker.expect(&picture);
}

#[test]
fn a_large_json_frame_is_one_websocket_message() {
    let broker = Broker::start("");
    let Stream::WebSocket(mut page, _) = Stream::open(&broker, true) else { unreachable!() };
    for frame in [r#"{"type":"hello"}"#, r#"{"type":"subscribe","number":1,"filter":"cam"}"#] {
        page.send(Message::text(frame)).unwrap();
        page.read().unwrap();
    }
    // Fragments end in the middle of a character.
    let text = "€".repeat(400_000);
    Peer::connect(&broker, (Protocol::Mqtt, false), "").publish(text.as_bytes());
    let frame: serde_json::Value = page.read().unwrap().to_text().unwrap().parse().unwrap();
    assert!(frame.as_object().unwrap().values().any(|value| *value == text));
}

#[test]
fn the_default_limit_follows_a_smaller_budget() {
    for (settings, limit) in [
        ("", LARGEST),
        ("memory.budget = '1GiB'", LARGEST),
        ("memory.budget = '32MiB'", 8 << 20),
        ("memory.budget = '16MiB'", 4 << 20),
        ("message.max_size = 1000\nmemory.budget = '32MiB'", 1000),
    ] {
        let broker = Broker::start(settings);
        let mut raw = Raw::connect(broker.setup.tcp);
        raw.write(&motemq_wire::MAGIC);
        let answer = raw.ask(motemq_wire::ClientFrame::Hello(HELLO));
        let motemq_wire::BrokerFrame::Welcome(welcome) = answer else { panic!("{answer:?}") };
        assert_eq!(welcome.max_message as usize, limit, "{settings}");
    }
}
