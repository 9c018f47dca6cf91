//! Plays a script against one broker, and notes what each client sees after each step.
//!
//! It never sleeps. After a step, each client that has sent something waits for the answer to an
//! UNSUBSCRIBE. Then a retained publish waits for the disk, and a message to `$sync` follows all
//! others through each client's queue. That repeats until no client has anything more to send.

use std::fmt;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::peer::*;

pub const CLIENTS: usize = 4;
/// The packet id of the player's own requests.
const OWN_ID: [u8; 2] = [0xEE, 0xEE];

static FLUSHES: AtomicU64 = AtomicU64::new(0);

pub enum Step {
    /// A client that `acks` completes every delivery. Any other leaves that to [`Step::Answer`].
    Connect {
        client: usize,
        bytes: Vec<u8>,
        v5: bool,
        acks: bool,
    },
    Send(usize, Vec<u8>),
    /// Sends this kind of ack, right or wrong, for one of the client's latest deliveries.
    Answer(usize, u8),
    /// Ends the connection without a DISCONNECT.
    Drop(usize),
}

struct Client {
    peer: Peer,
    v5: bool,
    acks: bool,
    /// The packet id that [`Step::Answer`] answers.
    latest_id: Option<u16>,
    /// The deliveries of this step that need an ack, with their packet ids.
    deliveries: Vec<(String, u16)>,
    /// Whether it has sent something that the broker may have yet to act on.
    has_sent: bool,
    is_open: bool,
    seen: Vec<String>,
}

/// For each step, what the clients saw.
pub fn play(steps: &[Step], address: SocketAddr) -> Vec<Vec<String>> {
    let mut player = v3("").connect_to(address);
    let mut clients: [Option<Client>; CLIENTS] = Default::default();
    let mut play_step = |step: &Step| {
        let mut seen = Vec::new();
        match *step {
            Step::Connect { client, ref bytes, v5, acks } => {
                let new = Client::connect(address, bytes, v5, acks);
                // The earlier connection stays open until now, so that it is taken over.
                if let Some(mut earlier) = clients[client].replace(new) {
                    earlier.peer.shut_down();
                    while earlier.peer.receive_or_reset().is_some() {}
                }
            }
            Step::Send(client, ref bytes) => {
                clients[client].iter_mut().for_each(|it| it.send(bytes))
            }
            Step::Answer(client, kind) => clients[client].iter_mut().for_each(|it| it.answer(kind)),
            Step::Drop(client) => clients[client].iter_mut().for_each(Client::drop_connection),
        }
        settle(&mut player, &mut clients);
        for (index, client) in clients.iter_mut().enumerate() {
            let lines = client.as_mut().map(Client::take_seen).unwrap_or_default();
            seen.extend(lines.into_iter().map(|line| format!("{index}: {line}")));
            client.take_if(|client| !client.is_open);
        }
        seen
    };
    let seen = steps.iter().map(&mut play_step).collect();
    clients.iter_mut().flatten().for_each(Client::drop_connection);
    seen
}

fn settle(player: &mut Peer, clients: &mut [Option<Client>]) {
    loop {
        clients.iter_mut().flatten().for_each(Client::await_answers);
        // A value that has not changed would need no write, and so would wait for nothing.
        let value = FLUSHES.fetch_add(1, Ordering::Relaxed).to_string();
        player.publish(&message("$flush", 1, &value).flagged(RETAIN));
        player.post(&message("$sync", 0, ""));
        for client in clients.iter_mut().flatten() {
            client.read_until(|first, body| first == 0x30 && body.starts_with(&text("$sync")));
        }
        if clients.iter().flatten().all(|client| !client.has_sent || !client.is_open) {
            return;
        }
    }
}

impl Step {
    pub fn connect(client: usize, hello: Hello<'_>) -> Self {
        Self::Connect { client, bytes: hello.bytes(), v5: hello.level == 5, acks: true }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Connect { client, bytes, acks, .. } => {
                write!(f, "{client} connects (acks: {acks}) with {}", bytes.escape_ascii())
            }
            Self::Send(client, bytes) => {
                write!(f, "{client} sends {:02X} {}", bytes[0], bytes[1..].escape_ascii())
            }
            Self::Answer(client, kind) => write!(f, "{client} answers with {kind:02X}"),
            Self::Drop(client) => write!(f, "{client} is cut off"),
        }
    }
}

impl Client {
    fn connect(address: SocketAddr, bytes: &[u8], v5: bool, acks: bool) -> Self {
        let (peer, seen) = (Peer::open_at(address, v5), Vec::new());
        let mut client = Self {
            peer,
            v5,
            acks,
            latest_id: None,
            deliveries: Vec::new(),
            has_sent: false,
            is_open: true,
            seen,
        };
        client.send(bytes);
        client.read_until(|first, body| first == 0x20 && body[1] == 0);
        client.request(0x82, &[text("$sync"), vec![0]].concat());
        client
    }

    fn send(&mut self, bytes: &[u8]) {
        self.has_sent = true;
        self.peer.try_send(bytes);
    }

    fn answer(&mut self, kind: u8) {
        if let Some(id) = self.latest_id {
            self.ack(kind, id);
        }
    }

    fn ack(&mut self, kind: u8, id: u16) {
        self.send(&packet(kind, &[&id.to_be_bytes()]));
    }

    fn drop_connection(&mut self) {
        self.peer.shut_down();
        self.read_until(|_, _| false);
    }

    fn await_answers(&mut self) {
        if std::mem::take(&mut self.has_sent) {
            self.request(0xA2, &text("$none"));
        }
    }

    /// Sends a SUBSCRIBE or an UNSUBSCRIBE of the player's own, and waits for its answer.
    fn request(&mut self, first: u8, rest: &[u8]) {
        self.peer.try_send(&packet(first, &[&OWN_ID, &self.peer.listed(&[]), rest]));
        self.read_until(|got, body| got == (first & 0xF0) + 0x10 && body.starts_with(&OWN_ID));
    }

    fn read_until(&mut self, is_last: impl Fn(u8, &[u8]) -> bool) {
        while self.is_open {
            let Some((first, body)) = self.peer.receive_or_reset() else {
                self.is_open = false;
                return self.seen.push("closed".into());
            };
            let line = self.handle(first, &body);
            self.seen.extend(line);
            if is_last(first, &body) {
                return;
            }
        }
    }

    /// Acks a packet if need be, and describes it without what each broker may choose for itself:
    /// packet ids of deliveries, the order of properties, the CONNACK's limits, and reason strings.
    fn handle(&mut self, first: u8, body: &[u8]) -> Option<String> {
        let code = body.get(2).copied().unwrap_or(0);
        match first {
            0x20 => Some(format!("CONNACK {:02X?}", &body[..2])),
            0x30..0x40 => {
                let Message { flags, topic, id, mut properties, payload } =
                    self.peer.decode(first, body);
                properties.sort_unstable();
                let line = format!("PUBLISH {flags:04b} {topic} {payload:?} {properties:?}");
                if flags & 6 != 0 {
                    self.deliveries.push((line.clone(), id));
                    self.acks.then(|| self.ack(if flags & 4 == 0 { PUBACK } else { PUBREC }, id));
                }
                (topic != "$sync").then_some(line)
            }
            PUBREL => {
                let id = u16::from_be_bytes([body[0], body[1]]);
                self.acks.then(|| self.ack(PUBCOMP, id));
                Some("PUBREL".into())
            }
            // "Optional reason codes" in `known` covers the DISCONNECT, and the codes left out here.
            0xE0 => None,
            PUBACK | PUBREC | PUBCOMP => {
                let code = if [0x10, 0x92].contains(&code) { 0 } else { code };
                Some(format!("ack {first:02X} {:?} {code:02X}", &body[..2]))
            }
            _ if body.starts_with(&OWN_ID) => None,
            0x90 | 0xB0 => {
                let codes = &body[if self.v5 { 3 + usize::from(code) } else { 2 }..];
                Some(format!("{} {codes:02X?}", if first == 0x90 { "SUBACK" } else { "UNSUBACK" }))
            }
            _ => Some(format!("{first:02X} {body:02X?}")),
        }
    }

    /// What it saw, in one order where MQTT leaves the order open: retained values are sorted, and
    /// acks are kept apart from deliveries. A SUBACK keeps its place before them.
    fn take_seen(&mut self) -> Vec<String> {
        let mut seen = std::mem::take(&mut self.seen);
        let latest = self.deliveries.drain(..).max_by(|one, other| one.0.cmp(&other.0));
        self.latest_id = latest.map(|(_, id)| id).or(self.latest_id);
        let is_retained = |line: &str| line.starts_with("PUBLISH") && &line[11..12] == "1";
        let runs = seen.chunk_by_mut(|one, next| is_retained(one) && is_retained(next));
        runs.for_each(<[_]>::sort);
        seen.sort_by_key(|line| (line.starts_with("ack"), line == "PUBREL"));
        seen
    }
}
