//! A client that says exactly what a test tells it to. It shares no code with the broker.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use motemq_test_support::harness::{Broker, Raw};

pub const PUBACK: u8 = 0x40;
pub const PUBREC: u8 = 0x50;
pub const PUBREL: u8 = 0x62;
pub const PUBCOMP: u8 = 0x70;
pub const DUP: u8 = 0x08;
pub const RETAIN: u8 = 0x01;
/// The property for a session that is kept for an hour.
pub const KEPT: &[u8] = &[0x11, 0, 0, 0x0E, 0x10];

#[derive(Clone, Copy, Default)]
pub struct Hello<'a> {
    pub level: u8,
    pub name: &'a str,
    pub resume: bool,
    pub keep_alive: u16,
    pub properties: &'a [u8],
    /// The will's properties and payload. It is published to `will`, at QoS 1.
    pub will: Option<(&'a [u8], &'a str)>,
    /// A user name and a password.
    pub login: Option<(&'a str, &'a str)>,
}

pub struct Peer {
    socket: BufReader<TcpStream>,
    v5: bool,
    /// The CONNACK's body.
    pub welcome: Vec<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// DUP, QoS and RETAIN.
    pub flags: u8,
    pub topic: String,
    pub id: u16,
    pub properties: Vec<u8>,
    pub payload: String,
}

pub fn v3(name: &str) -> Hello<'_> {
    Hello { level: 4, name, ..Hello::default() }
}

pub fn v5(name: &str) -> Hello<'_> {
    Hello { level: 5, name, ..Hello::default() }
}

/// An MQTT 5 client whose session is kept.
pub fn kept(name: &str) -> Hello<'_> {
    Hello { resume: true, properties: KEPT, ..v5(name) }
}

impl Hello<'_> {
    pub fn bytes(self) -> Vec<u8> {
        let listed = |list: &[u8]| if self.level == 5 { counted(list) } else { Vec::new() };
        let flags = if self.resume { 0 } else { 0x02 } | self.will.map_or(0, |_| 0x0C);
        let flags = flags | self.login.map_or(0, |_| 0xC0);
        let login = self.login.map(|(user, password)| [text(user), text(password)].concat());
        let will = self.will.map(|(list, says)| [listed(list), text("will"), text(says)].concat());
        let protocol = text(if self.level & 0x7F == 3 { "MQIsdp" } else { "MQTT" });
        let head = [&protocol[..], &[self.level, flags], &self.keep_alive.to_be_bytes()].concat();
        packet(
            0x10,
            &[
                &head,
                &listed(self.properties),
                &text(self.name),
                &will.unwrap_or_default(),
                &login.unwrap_or_default(),
            ],
        )
    }

    /// Connects, and expects a successful CONNACK.
    #[track_caller]
    pub fn connect(self, broker: &Broker) -> Peer {
        self.connect_to(broker.setup.tcp)
    }

    #[track_caller]
    pub fn connect_to(self, address: SocketAddr) -> Peer {
        let mut peer = Peer::open_at(address, self.level == 5);
        peer.send(&self.bytes());
        peer.welcome = peer.expect(0x20);
        assert_eq!(peer.welcome[1], 0);
        peer
    }
}

impl Peer {
    /// Connects, and sends nothing.
    pub fn open(broker: &Broker, v5: bool) -> Self {
        Self::open_at(broker.setup.tcp, v5)
    }

    pub fn open_at(address: SocketAddr, v5: bool) -> Self {
        let socket = Raw::connect(address).socket;
        socket.set_nodelay(true).unwrap();
        Self { socket: BufReader::new(socket), v5, welcome: Vec::new() }
    }

    pub fn session_present(&self) -> bool {
        self.welcome[0] == 1
    }

    pub fn send(&mut self, bytes: &[u8]) {
        self.socket.get_mut().write_all(bytes).unwrap();
    }

    /// Sends to a broker that may have closed the connection.
    pub fn try_send(&mut self, bytes: &[u8]) {
        let _ = self.socket.get_mut().write_all(bytes);
    }

    /// Ends the stream without a DISCONNECT. What the broker sends can still be read.
    pub fn shut_down(&mut self) {
        let _ = self.socket.get_ref().shutdown(std::net::Shutdown::Write);
    }

    /// As [`receive`](Self::receive), but a reset ends the connection too.
    pub fn receive_or_reset(&mut self) -> Option<(u8, Vec<u8>)> {
        match self.socket.fill_buf() {
            Err(error) if error.kind() == ErrorKind::ConnectionReset => None,
            result => result.unwrap().first().copied().and_then(|_| self.receive()),
        }
    }

    /// The next packet's first byte and body, or `None` if the connection has ended.
    pub fn receive(&mut self) -> Option<(u8, Vec<u8>)> {
        let mut first = [0];
        if self.socket.read(&mut first).unwrap() == 0 {
            return None;
        }
        let mut body = vec![0; varint(&mut self.socket)];
        self.socket.read_exact(&mut body).unwrap();
        Some((first[0], body))
    }

    #[track_caller]
    pub fn expect(&mut self, first: u8) -> Vec<u8> {
        let (got, body) = self.receive().expect("the connection has ended");
        assert_eq!(got, first, "{:?}", String::from_utf8_lossy(&body));
        body
    }

    /// Checks that this ack is next, and returns its reason code.
    #[track_caller]
    pub fn expect_ack(&mut self, first: u8, id: u16) -> u8 {
        let body = self.expect(first);
        assert_eq!(body[..2], id.to_be_bytes());
        body.get(2).copied().unwrap_or(0)
    }

    pub fn ack(&mut self, first: u8, id: u16) {
        self.send(&packet(first, &[&id.to_be_bytes()]));
    }

    /// Checks that the broker has acted on all that was sent, and has nothing ready to send.
    #[track_caller]
    pub fn assert_quiet(&mut self) {
        self.send(&[0xC0, 0]);
        self.expect(0xD0);
    }

    /// Checks that the connection ends, in MQTT 5 with this reason code.
    #[track_caller]
    pub fn assert_closed(mut self, code: u8) {
        if self.v5 {
            let body = self.expect(0xE0);
            assert_eq!(body[0], code, "{:?}", String::from_utf8_lossy(&body));
        }
        assert_eq!(self.receive(), None);
    }

    /// Sends a DISCONNECT with this body, and waits until the broker has acted on it.
    pub fn leave(mut self, body: &[u8]) {
        self.send(&packet(0xE0, &[body]));
        while self.receive().is_some() {}
    }

    /// Ends the stream without a DISCONNECT, and waits until the broker has noticed.
    pub fn drop_connection(mut self) {
        self.shut_down();
        while self.receive().is_some() {}
    }

    pub fn ask_to_subscribe(&mut self, properties: &[u8], filters: &[(&str, u8)]) {
        let filters =
            filters.iter().map(|&(filter, options)| [text(filter), vec![options]].concat());
        let filters: Vec<_> = filters.flatten().collect();
        self.send(&packet(0x82, &[&[0, 1], &self.listed(properties), &filters]));
    }

    /// Returns the SUBACK's last code.
    #[track_caller]
    pub fn subscribe(&mut self, filter: &str, options: u8) -> u8 {
        self.ask_to_subscribe(&[], &[(filter, options)]);
        self.expect(0x90).pop().unwrap()
    }

    /// Returns the UNSUBACK's last byte, which in MQTT 5 is its code.
    #[track_caller]
    pub fn unsubscribe(&mut self, filter: &str) -> u8 {
        self.send(&packet(0xA2, &[&[0, 2], &self.listed(&[]), &text(filter)]));
        self.expect(0xB0).pop().unwrap()
    }

    pub fn encode(&self, message: &Message) -> Vec<u8> {
        let id = &message.id.to_be_bytes()[..if message.flags & 6 == 0 { 0 } else { 2 }];
        let (topic, properties) = (text(&message.topic), self.listed(&message.properties));
        packet(0x30 | message.flags, &[&topic, id, &properties, message.payload.as_bytes()])
    }

    pub fn post(&mut self, message: &Message) {
        self.send(&self.encode(message));
    }

    /// Publishes, and goes through the whole exchange. Returns the first answer's reason code.
    #[track_caller]
    pub fn publish(&mut self, message: &Message) -> u8 {
        self.post(message);
        match message.qos() {
            0 => {
                self.assert_quiet();
                0
            }
            1 => self.expect_ack(PUBACK, message.id),
            _ => {
                let code = self.expect_ack(PUBREC, message.id);
                self.ack(PUBREL, message.id);
                self.expect_ack(PUBCOMP, message.id);
                code
            }
        }
    }

    /// The next packet, which must be a PUBLISH. It is left unacked.
    #[track_caller]
    pub fn message(&mut self) -> Message {
        let (first, body) = self.receive().expect("the connection has ended");
        assert_eq!(first & 0xF0, 0x30, "{body:?}");
        self.decode(first, &body)
    }

    pub fn decode(&self, first: u8, mut rest: &[u8]) -> Message {
        let number = |rest: &mut &[u8]| u16::from_be_bytes(take(rest, 2).try_into().unwrap());
        let len = number(&mut rest).into();
        let topic = String::from_utf8(take(&mut rest, len)).unwrap();
        let id = if first & 6 == 0 { 0 } else { number(&mut rest) };
        let len = if self.v5 { varint(&mut rest) } else { 0 };
        let properties = take(&mut rest, len);
        let payload = String::from_utf8_lossy(rest).into();
        Message { flags: first & 0x0F, topic, id, properties, payload }
    }

    /// Receives the next PUBLISH, and completes its acks.
    #[track_caller]
    pub fn take(&mut self) -> Message {
        let message = self.message();
        match message.qos() {
            0 => {}
            1 => self.ack(PUBACK, message.id),
            _ => {
                self.ack(PUBREC, message.id);
                self.expect_ack(PUBREL, message.id);
                self.ack(PUBCOMP, message.id);
            }
        }
        message
    }

    pub fn listed(&self, properties: &[u8]) -> Vec<u8> {
        if self.v5 { counted(properties) } else { Vec::new() }
    }
}

pub fn message(topic: &str, qos: u8, payload: &str) -> Message {
    let (topic, payload) = (topic.into(), payload.into());
    Message { flags: qos << 1, topic, id: 7, properties: Vec::new(), payload }
}

impl Message {
    pub fn qos(&self) -> u8 {
        self.flags >> 1 & 3
    }

    pub fn flagged(self, flag: u8) -> Self {
        Self { flags: self.flags | flag, ..self }
    }

    pub fn with(self, properties: &[u8]) -> Self {
        Self { properties: properties.into(), ..self }
    }
}

pub fn packet(first: u8, parts: &[&[u8]]) -> Vec<u8> {
    [vec![first], counted(&parts.concat())].concat()
}

pub fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

/// `bytes` after their length, as a variable byte integer.
fn counted(bytes: &[u8]) -> Vec<u8> {
    [&postcard::to_allocvec(&bytes.len()).unwrap(), bytes].concat()
}

fn varint(input: &mut impl Read) -> usize {
    let mut byte = [0];
    input.read_exact(&mut byte).unwrap();
    usize::from(byte[0] & 0x7F) + if byte[0] < 0x80 { 0 } else { 128 * varint(input) }
}

fn take(rest: &mut &[u8], len: usize) -> Vec<u8> {
    rest.split_off(..len).unwrap().into()
}
