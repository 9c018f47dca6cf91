//! MQTT-SN 1.2. `docs/mqtt-sn.md` describes what a client sees.
//!
//! A [`Gateway`] serves the clients of one socket. It takes datagrams and returns them, and has the
//! time from the engine, to which its clients are MQTT clients. The sections that comments cite are
//! those of the standard, whose "message id" is called a packet id here.

mod amplification;
mod codec;
mod connect;
mod connection;
mod connections;
mod deliveries;
mod handshakes;
mod requests;
mod responses;
mod topics;
mod will;

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use motemq_wire::Code;

use crate::access::Access;
use crate::engine::{
    Claim, ClientId, ClientSettings, Connect, ConnectionInfo, Engine, Name, Protocol, Refusal,
    Transport,
};
use codec::{Incoming, Outgoing, Publish};
use connections::Connections;
use handshakes::Handshakes;
pub use topics::PredefinedTopics;

/// How long a packet waits for its answer, in milliseconds. Section 7.2 suggests 10 to 15 s.
const RETRY_INTERVAL: u64 = 10_000;
/// Replies beyond this are dropped until some have been sent. Clients repeat themselves.
const MAX_REPLIES: usize = 1024;

pub struct Gateway {
    access: Rc<Access>,
    predefined: Rc<PredefinedTopics>,
    /// Must be unpredictable: whoever can guess it can pass for any address.
    random: Box<dyn FnMut() -> u64>,
    handshakes: Handshakes,
    connections: Connections,
    /// The client as which the QoS -1 messages of unconnected senders are published.
    connectionless: Option<ClientId>,
    /// Replies that belong to no connection.
    replies: VecDeque<(Path, Outgoing<'static>)>,
    events: VecDeque<Event>,
}

/// Where a datagram came from or goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path {
    pub remote: SocketAddr,
    /// Our address, so that a machine with several answers from the one that was asked.
    pub local: Option<IpAddr>,
}

/// What the socket's owner should know.
#[derive(Debug)]
pub enum Event {
    /// Pass this client's wake-ups to [`Gateway::handle_woken`] from now on.
    Joined(ClientId),
    Refused(SocketAddr, Refusal),
}

impl Gateway {
    pub fn new(
        access: Rc<Access>,
        predefined: Rc<PredefinedTopics>,
        random: Box<dyn FnMut() -> u64>,
    ) -> Self {
        let (handshakes, connections, connectionless, replies, events) = Default::default();
        Self {
            access,
            predefined,
            random,
            handshakes,
            connections,
            connectionless,
            replies,
            events,
        }
    }

    /// Takes a datagram. One that is no packet gets no answer, since its source may be forged.
    pub fn handle_datagram(&mut self, engine: &mut Engine, path: Path, datagram: &[u8]) {
        let (Some(packet), len) = (Incoming::decode(datagram), datagram.len()) else { return };
        let sleeper = match packet {
            Incoming::Connect(connect) => return self.handle_connect(engine, path, &connect, len),
            Incoming::WillTopic(_) | Incoming::WillMessage(_)
                if self.handshakes.contains(path.remote) =>
            {
                return self.handle_will(engine, path, packet, len);
            }
            Incoming::SearchGateway => {
                if self.access.check_mqttsn(path.remote.ip()).is_ok() {
                    // The search may have been a broadcast, which is no address to answer from.
                    self.reply(Path { local: None, ..path }, Outgoing::GatewayInfo);
                }
                return;
            }
            Incoming::Pingreq { client_id } => self.find_sleeper(engine, path, client_id),
            _ => None,
        };
        let id = sleeper.or_else(|| self.connections.at(engine, path.remote));
        match id.and_then(|id| self.connections.touch(id)).filter(|it| !it.is_foreign(packet)) {
            Some(connection) => {
                connection.limit.handle_received(len);
                connection.handle_packet(engine, packet);
            }
            None => self.handle_unconnected(engine, path, packet),
        }
    }

    pub fn handle_woken(&mut self, client: ClientId) {
        self.connections.touch(client);
    }

    /// Appends one datagram to `out`, and returns where it goes. Call it until it returns `None`.
    pub fn poll_transmit(&mut self, engine: &mut Engine, out: &mut Vec<u8>) -> Option<Path> {
        self.expire_handshakes(engine);
        let Some((path, reply)) = self.replies.pop_front() else {
            return self.connections.poll_transmit(engine, &mut self.events, out);
        };
        reply.encode(out);
        Some(path)
    }

    /// Drain this in every turn, which is what bounds the events.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// When to call [`poll_transmit`](Self::poll_transmit) again, by the steady clock.
    pub fn deadline(&self) -> u64 {
        self.connections.deadline().min(self.handshakes.deadline())
    }

    fn handle_unconnected(&mut self, engine: &mut Engine, path: Path, packet: Incoming<'_>) {
        let permitted = self.access.check_mqttsn(path.remote.ip());
        // A DISCONNECT tells a client to connect again (section 6.12). One is never answered with
        // another, or a forged one could bounce between two gateways for ever.
        let needs_disconnect = !matches!(
            packet,
            Incoming::Disconnect { .. } | Incoming::Publish(Publish { qos: None, .. })
        );
        if permitted.is_ok() && needs_disconnect {
            self.reply(path, Outgoing::Disconnect);
        }
        let Incoming::Publish(publish) = packet else { return };
        let published = permitted.and_then(|()| match publish.qos {
            None => self.publish_connectionless(engine, &publish),
            Some(_) => {
                let why = "it published without a connection; connect first, or use QoS -1";
                Err(Refusal::new(Code::PROTOCOL, why))
            }
        });
        published.unwrap_or_else(|refusal| self.note_rejected(engine, path, b"", refusal));
    }

    fn publish_connectionless(
        &mut self,
        engine: &mut Engine,
        packet: &Publish<'_>,
    ) -> Result<(), Refusal> {
        let topic = self.predefined.resolve(engine, packet.topic)?;
        // The engine closes the client when its rights change.
        if let Some(closed) = self.connectionless.take_if(|id| !engine.is_open(*id)) {
            engine.release(closed);
        }
        let id = match self.connectionless {
            Some(id) => id,
            None => {
                let settings = ClientSettings::internal(0);
                let account = Some(Name::mqttsn());
                let connect = Connect { account, name: None, session: None, will: None, settings };
                let id = engine.connect(connect)?.id;
                engine.note_internal(id);
                *self.connectionless.insert(id)
            }
        };
        engine.handle_heard(id);
        requests::publish(engine, id, &topic, packet, None)
    }

    /// Queues the one reply to a packet. No reply is over three times the size of any packet.
    fn reply(&mut self, path: Path, reply: Outgoing<'static>) {
        if self.replies.len() < MAX_REPLIES {
            self.replies.push_back((path, reply));
        }
    }

    fn note_rejected(
        &mut self,
        engine: &mut Engine,
        path: Path,
        client_id: &[u8],
        refusal: Refusal,
    ) {
        let claim = Claim::new(str::from_utf8(client_id).unwrap_or_default(), "");
        engine.note_rejected(contact(path), claim, &refusal);
        self.events.push_back(Event::Refused(path.remote, refusal));
    }
}

fn contact(path: Path) -> ConnectionInfo {
    let protocol = Some(Protocol::Mqttsn);
    ConnectionInfo { address: path.remote, transport: Transport::Udp, protocol }
}

fn text<'a>(what: &str, bytes: &'a [u8]) -> Result<&'a str, Refusal> {
    let why = format_args!("the {what} is not UTF-8");
    str::from_utf8(bytes).map_err(|_| Refusal::new(Code::INVALID_NAME, why))
}
