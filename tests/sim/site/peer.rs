//! An MQTT client on the simulated network. It shares no code with the broker.

use std::collections::BTreeMap;

use crate::device::Context;
use crate::net::{Body, Packet, Socket};

pub const ACCOUNT: (&str, &str) = ("site", "a secret that nobody guesses");

/// Numbers a message of the run. Each payload starts with its own.
pub type Serial = u32;

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub v5: bool,
    pub session: bool,
    pub logs_in: bool,
}

#[derive(Clone, Copy)]
pub struct Publish<'a> {
    pub topic: &'a str,
    pub serial: Serial,
    pub len: usize,
    pub qos: u8,
    pub retain: bool,
    /// An MQTT 5 topic alias to set.
    pub alias: Option<u8>,
}

#[derive(Debug)]
pub enum Event {
    Connected {
        session_present: bool,
    },
    Subscribed,
    Confirmed(Serial),
    /// With the message, if it was a publish, and the broker's reason.
    Refused(Option<Serial>, String),
    Received(Serial),
    /// The broker ended the connection.
    Closed,
}

pub struct Peer {
    pub name: String,
    pub options: Options,
    index: usize,
    socket: Option<Socket>,
    connections: u64,
    input: Vec<u8>,
    /// Its requests that have no response yet, by packet id. The CONNECT has id 0.
    requests: BTreeMap<u16, Option<Serial>>,
    last_id: u16,
}

impl Peer {
    pub fn new(index: usize, name: String, options: Options) -> Self {
        let (input, requests) = Default::default();
        Self { name, options, index, socket: None, connections: 0, input, requests, last_id: 0 }
    }

    pub fn is_online(&self) -> bool {
        self.socket.is_some()
    }

    pub fn is_waiting(&self) -> bool {
        !self.requests.is_empty()
    }

    pub fn connect(&mut self, cx: &mut Context) {
        self.leave(cx);
        self.connections += 1;
        self.socket = Some(self.connections << 16 | self.index as u64);
        let Options { v5, session, logs_in } = self.options;
        let flags = if session { 0 } else { 0x02 } | if logs_in { 0xC0 } else { 0 };
        let mut body = b"\0\x04MQTT".to_vec();
        body.extend([4 + u8::from(v5), flags, 0, 0]);
        if v5 {
            // The session expires after 12 days, or at once.
            body.extend([5, 0x11, 0, 0x10 * u8::from(session), 0, 0]);
        }
        put_text(&mut body, &self.name);
        if logs_in {
            put_text(&mut body, ACCOUNT.0);
            put_text(&mut body, ACCOUNT.1);
        }
        self.requests.insert(0, None);
        self.send(cx, packet(0x10, &body));
    }

    /// Closes the connection. What it has sent still arrives.
    pub fn leave(&mut self, cx: &mut Context) {
        if let Some(socket) = self.forget() {
            cx.net.send(cx.now, Packet { device: self.index, up: true, body: Body::End(socket) });
        }
    }

    /// Stops reading for good, and leaves the connection open. Its socket takes `room` more bytes.
    pub fn go_silent(&mut self, cx: &mut Context, room: usize) {
        if let Some(socket) = self.forget() {
            let body = Body::Stall(socket, room);
            cx.net.send(cx.now, Packet { device: self.index, up: true, body });
        }
    }

    /// Forgets its connection, and tells nobody.
    pub fn forget(&mut self) -> Option<Socket> {
        self.input.clear();
        self.requests.clear();
        self.socket.take()
    }

    pub fn subscribe(&mut self, cx: &mut Context, filters: &[String], qos: u8) {
        let mut body = self.begin_request(None).to_vec();
        body.extend(self.options.v5.then_some(0));
        for filter in filters {
            put_text(&mut body, filter);
            body.push(qos);
        }
        self.send(cx, packet(0x82, &body));
    }

    /// Sends the messages in one write.
    pub fn publish(&mut self, cx: &mut Context, messages: &[Publish<'_>]) {
        let (mut bytes, mut body) = (Vec::new(), Vec::new());
        for &Publish { topic, serial, len, qos, retain, alias } in messages {
            body.clear();
            put_text(&mut body, topic);
            if qos > 0 {
                body.extend(self.begin_request(Some(serial)));
            }
            match alias.filter(|_| self.options.v5) {
                Some(alias) => body.extend([3, 0x23, 0, alias]),
                None => body.extend(self.options.v5.then_some(0)),
            }
            body.extend_from_slice(&serial.to_le_bytes());
            body.extend_from_slice(&vec![0; len.saturating_sub(4)]);
            bytes.extend_from_slice(&packet(0x30 | qos << 1 | u8::from(retain), &body));
        }
        self.send(cx, bytes);
    }

    /// Takes what the broker sent, and acks each delivery at once.
    pub fn handle_packet(&mut self, cx: &mut Context, body: Body) -> Vec<Event> {
        match body {
            Body::Bytes(on, bytes, _) if Some(on) == self.socket => self.input.extend(bytes),
            Body::End(on) if Some(on) == self.socket => {
                self.forget();
                return vec![Event::Closed];
            }
            _ => {}
        }
        let (input, mut events, mut out) = (std::mem::take(&mut self.input), vec![], vec![]);
        let mut rest = &input[..];
        while let Some((first, body)) = take_packet(&mut rest) {
            events.extend(self.handle(first, body, &mut out));
        }
        self.input = rest.to_vec();
        self.send(cx, out);
        events
    }

    fn handle(&mut self, first: u8, body: &[u8], out: &mut Vec<u8>) -> Option<Event> {
        let number = |at: usize| u16::from_be_bytes([body[at], body[at + 1]]);
        let refused = |serial| Event::Refused(serial, body.escape_ascii().to_string());
        let mut finish = |id| self.requests.remove(&id).expect("invented: a response to nothing");
        Some(match first >> 4 {
            2 => match (finish(0), body[1]) {
                (_, 0) => Event::Connected { session_present: body[0] == 1 },
                _ => refused(None),
            },
            3 => {
                let mut at = 2 + usize::from(number(0));
                if first & 6 != 0 {
                    out.extend([
                        if first & 2 != 0 { 0x40 } else { 0x50 },
                        2,
                        body[at],
                        body[at + 1],
                    ]);
                    at += 2;
                }
                at += if self.options.v5 { 1 + usize::from(body[at]) } else { 0 };
                Event::Received(Serial::from_le_bytes(*body[at..].first_chunk().unwrap()))
            }
            4 | 5 => match finish(number(0)) {
                serial if body.get(2).is_some_and(|&code| code >= 0x80) => refused(serial),
                serial => {
                    if first >> 4 == 5 {
                        out.extend([0x62, 2, body[0], body[1]]);
                    }
                    Event::Confirmed(serial.unwrap())
                }
            },
            6 => {
                out.extend([0x70, 2, body[0], body[1]]);
                return None;
            }
            7 => return None,
            9 => {
                finish(number(0));
                let codes = &body[2..];
                if codes.iter().any(|&code| code >= 0x80) {
                    refused(None)
                } else {
                    Event::Subscribed
                }
            }
            14 => refused(None),
            _ => panic!("invented: a packet that starts with {first:#x}"),
        })
    }

    fn begin_request(&mut self, serial: Option<Serial>) -> [u8; 2] {
        self.last_id = self.last_id % u16::MAX + 1;
        self.requests.insert(self.last_id, serial);
        self.last_id.to_be_bytes()
    }

    fn send(&mut self, cx: &mut Context, bytes: Vec<u8>) {
        match self.socket {
            Some(_) if bytes.is_empty() => {}
            Some(socket) => {
                let body = Body::Bytes(socket, bytes, Vec::new());
                cx.net.send(cx.now, Packet { device: self.index, up: true, body });
            }
            None => self.requests.clear(),
        }
    }
}

fn put_text(out: &mut Vec<u8>, text: &str) {
    out.extend((text.len() as u16).to_be_bytes());
    out.extend_from_slice(text.as_bytes());
}

fn packet(first: u8, body: &[u8]) -> Vec<u8> {
    let (mut bytes, mut left) = (vec![first], body.len());
    while left > 127 {
        bytes.push(left as u8 | 128);
        left >>= 7;
    }
    bytes.push(left as u8);
    bytes.extend_from_slice(body);
    bytes
}

/// Takes a packet's first byte and its body, if all of it is there.
fn take_packet<'a>(input: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    let (&first, rest) = input.split_first()?;
    let digits = rest.iter().position(|&byte| byte < 128)? + 1;
    let len = rest[..digits].iter().rfold(0, |len, &byte| len << 7 | usize::from(byte & 127));
    let body;
    (body, *input) = rest[digits..].split_at_checked(len)?;
    Some((first, body))
}
