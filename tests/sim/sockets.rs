//! The broker's end of the network: its real protocol layer, on simulated sockets.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;

use fastrand::Rng;
use motemq::internals::access::Access;
use motemq::internals::engine::Engine;
use motemq::internals::protocol::Connection;
use motemq::internals::transport::udp_connections::{Path, UdpConnections};

use crate::device::Context;
use crate::net::{Body, Packet, Socket};

pub struct Sockets {
    access: Rc<Access>,
    /// Each with the device at its other end.
    streams: BTreeMap<Socket, (usize, Connection)>,
    ended: BTreeSet<Socket>,
    /// The streams that may have output.
    ready: BTreeSet<Socket>,
    udp: UdpConnections,
    /// The devices that were sent a datagram, since this was last cleared.
    pub sent_to: BTreeSet<usize>,
}

impl Sockets {
    pub fn new(mut rng: Rng) -> Self {
        let access = Rc::new(Access::default());
        let udp = UdpConnections::new(access.clone(), Box::new(move || rng.u64(..).to_le_bytes()));
        let (streams, ended, ready, sent_to) = Default::default();
        Self { access, streams, ended, ready, udp, sent_to }
    }

    pub fn handle_packet(&mut self, engine: &mut Engine, cx: &mut Context, packet: Packet) {
        let remote = SocketAddr::from((Ipv4Addr::LOCALHOST, packet.device as u16));
        match packet.body {
            Body::Bytes(socket, ..) if self.ended.contains(&socket) => {}
            Body::Bytes(socket, bytes, acks) => {
                let (_, connection) = self.streams.entry(socket).or_insert_with(|| {
                    (packet.device, Connection::new(self.access.gate(remote.ip()), engine))
                });
                connection.handle_bytes(engine, &bytes);
                if connection.is_open(engine) {
                    acks.into_iter().for_each(|(queue, id)| cx.checker.note_finished(id, queue));
                }
                self.ready.insert(socket);
            }
            Body::End(socket) => self.end(engine, socket),
            Body::Datagram(bytes) => {
                self.udp.handle_datagram(engine, Path { remote, local: None }, &bytes);
            }
        }
    }

    /// Sends all that there is to send.
    pub fn drain(&mut self, engine: &mut Engine, cx: &mut Context) {
        loop {
            while let Some(client) = engine.poll_woken() {
                let mut streams = self.streams.iter();
                match streams.find(|(_, (_, connection))| connection.client() == Some(client)) {
                    Some((&socket, _)) => drop(self.ready.insert(socket)),
                    None => self.udp.handle_woken(client),
                }
            }
            let mut out = Vec::new();
            if let Some(socket) = self.ready.pop_first() {
                self.write(engine, cx, socket);
            } else if let Some(path) = self.udp.poll_transmit(engine, &mut out) {
                let (device, body) = (path.remote.port().into(), Body::Datagram(out));
                self.sent_to.insert(device);
                cx.net.send(cx.now, Packet { device, up: false, body });
            } else if let Some(client) = engine.poll_woken() {
                // A UDP connection that has just ended has woken another client.
                self.udp.handle_woken(client);
                self.ready.extend(self.streams.keys());
            } else if self.udp.poll_event().is_none() {
                return;
            }
        }
    }

    pub fn deadline(&self) -> u64 {
        self.udp.deadline()
    }

    fn write(&mut self, engine: &mut Engine, cx: &mut Context, socket: Socket) {
        let Some((device, connection)) = self.streams.get_mut(&socket) else { return };
        let mut out = Vec::new();
        connection.fill(engine, &mut out, usize::MAX);
        let mut send = |body| cx.net.send(cx.now, Packet { device: *device, up: false, body });
        if !out.is_empty() {
            send(Body::Bytes(socket, out, Vec::new()));
        }
        if connection.is_over() {
            send(Body::End(socket));
            self.end(engine, socket);
        }
    }

    fn end(&mut self, engine: &mut Engine, socket: Socket) {
        self.ended.insert(socket);
        if let Some((_, mut connection)) = self.streams.remove(&socket) {
            connection.release(engine);
        }
    }
}
