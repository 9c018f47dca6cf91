//! The broker's end of the network: its real protocol layer, on simulated sockets.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;

use fastrand::Rng;
use motemq::internals::access::{Access, Rules};
use motemq::internals::engine::{ClientId, Engine, NEVER};
use motemq::internals::protocol::Connection;
use motemq::internals::transport::udp_connections::{Path, UdpConnections};

use crate::device::Context;
use crate::net::{Body, Packet, Socket};

/// How much one read takes. It is less than the server's, since the budgets are smaller too.
const READ_BYTES: usize = 4 << 10;

pub struct Sockets {
    access: Rc<Access>,
    streams: BTreeMap<Socket, Stream>,
    /// The stream of each client that has said hello on one.
    clients: BTreeMap<ClientId, Socket>,
    ended: BTreeSet<Socket>,
    /// The streams that may have output, and those that have been woken with input waiting.
    ready: BTreeSet<Socket>,
    resumed: BTreeSet<Socket>,
    udp: UdpConnections,
}

struct Stream {
    device: usize,
    connection: Connection,
    /// What has arrived while the broker was not reading.
    unread: VecDeque<Body>,
    /// How many more bytes it takes, if its device has stopped reading.
    room: Option<usize>,
}

impl Sockets {
    pub fn new(rules: Rules, mut rng: Rng) -> Self {
        let access = Access::new(rules);
        let udp = UdpConnections::new(access.clone(), Box::new(move || rng.u64(..).to_le_bytes()));
        let (streams, clients, ended, ready, resumed) = Default::default();
        Self { access, streams, clients, ended, ready, resumed, udp }
    }

    pub fn handle_packet(&mut self, engine: &mut Engine, cx: &mut Context, packet: Packet) {
        let Packet { device, body, .. } = packet;
        let remote = SocketAddr::from((Ipv4Addr::LOCALHOST, device as u16));
        let socket = match body {
            Body::Bytes(socket, ..) | Body::End(socket) | Body::Stall(socket, _) => socket,
            Body::Datagram(bytes) => {
                return self.udp.handle_datagram(engine, Path { remote, local: None }, &bytes);
            }
        };
        if !self.ended.contains(&socket) {
            let stream = self.streams.entry(socket).or_insert_with(|| {
                let connection = Connection::new(self.access.gate(remote.ip()), engine);
                Stream { device, connection, unread: VecDeque::new(), room: None }
            });
            stream.unread.push_back(body);
            self.read(engine, cx, socket);
        }
    }

    /// Reads from a stream that the broker had paused. Returns whether there was one.
    pub fn read_resumed(&mut self, engine: &mut Engine, cx: &mut Context) -> bool {
        self.resumed.pop_first().map(|socket| self.read(engine, cx, socket)).is_some()
    }

    /// Sends all that there is to send.
    pub fn drain(&mut self, engine: &mut Engine, cx: &mut Context) {
        loop {
            while let Some(client) = engine.poll_woken() {
                self.wake(client);
            }
            let mut out = Vec::new();
            if let Some(socket) = self.ready.pop_first() {
                self.write(engine, cx, socket);
            } else if let Some(path) = self.udp.poll_transmit(engine, &mut out) {
                let (device, body) = (path.remote.port().into(), Body::Datagram(out));
                cx.net.send(cx.now, Packet { device, up: false, body });
            } else if let Some(client) = engine.poll_woken() {
                // A UDP connection that has just ended has woken another client.
                self.wake(client);
            } else if self.udp.poll_event().is_none() {
                return;
            }
        }
    }

    pub fn deadline(&self) -> u64 {
        self.udp.deadline()
    }

    fn read(&mut self, engine: &mut Engine, cx: &mut Context, socket: Socket) {
        let Some(Stream { connection, unread, room, .. }) = self.streams.get_mut(&socket) else {
            return;
        };
        self.ready.insert(socket);
        while let Some(body) = unread.front_mut() {
            let client = connection.client().filter(|_| connection.is_open(engine));
            if client.is_some_and(|client| engine.pause_reading(client)) {
                return;
            }
            match body {
                Body::Bytes(_, bytes, acks) => {
                    let len = bytes.len().min(READ_BYTES);
                    connection.handle_bytes(engine, bytes.drain(..len).as_slice());
                    self.clients.extend(connection.client().map(|client| (client, socket)));
                    if !bytes.is_empty() {
                        continue;
                    }
                    for &(queue, id) in acks.iter().filter(|_| connection.is_open(engine)) {
                        cx.checker.note_finished(id, queue);
                    }
                }
                Body::Stall(_, bytes) => *room = Some(*bytes),
                Body::End(_) | Body::Datagram(_) => return self.end(engine, socket),
            }
            unread.pop_front();
        }
    }

    fn write(&mut self, engine: &mut Engine, cx: &mut Context, socket: Socket) {
        let Some(Stream { device, connection, room, .. }) = self.streams.get_mut(&socket) else {
            return;
        };
        let mut out = Vec::new();
        connection.fill(engine, &mut out, room.unwrap_or(usize::MAX));
        if let Some(room) = room {
            *room = room.saturating_sub(out.len());
            return match connection.client().filter(|_| connection.is_open(engine)) {
                Some(client) => engine.handle_stalls(client, (*room == 0).then_some(0), NEVER),
                None => self.end(engine, socket),
            };
        }
        let mut send = |body| cx.net.send(cx.now, Packet { device: *device, up: false, body });
        if !out.is_empty() {
            send(Body::Bytes(socket, out, Vec::new()));
        }
        if connection.is_over() {
            send(Body::End(socket));
            self.end(engine, socket);
        }
    }

    fn wake(&mut self, client: ClientId) {
        let Some(&socket) = self.clients.get(&client) else { return self.udp.handle_woken(client) };
        self.ready.insert(socket);
        if !self.streams[&socket].unread.is_empty() {
            self.resumed.insert(socket);
        }
    }

    fn end(&mut self, engine: &mut Engine, socket: Socket) {
        self.ended.insert(socket);
        if let Some(Stream { mut connection, .. }) = self.streams.remove(&socket) {
            connection.client().and_then(|client| self.clients.remove(&client));
            connection.release(engine);
        }
    }
}
