//! The UDP connections of one socket. This module does no I/O: it takes datagrams and returns them.

mod connection;
mod handshake;
mod send_buffer;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use motemq_wire::Code;
use motemq_wire::datagram::{Data, Datagram, MAX_DATAGRAM, MAX_HEADER, Token};

use crate::access::{Access, Gate};
use crate::engine::{
    Charge, Claim, ClientId, ConnectionInfo, Engine, NEVER, Protocol, Refusal, Transport,
};
use crate::protocol::HELLO_TIMEOUT;
use connection::UdpConnection;
use handshake::Offer;
pub use handshake::{Encryption, KeyExchange};

/// The most invites that are open. A `Knock` can be forged, so a new invite replaces the oldest. A
/// real client answers long before its own is replaced.
const MAX_INVITES: usize = 8192;
/// Invites and resets beyond this are dropped until some have been sent. Clients repeat themselves.
const MAX_REPLIES: usize = 1024;

/// Where a datagram came from or goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path {
    pub remote: SocketAddr,
    /// Our address, so that a gateway with several answers from the one that was asked.
    pub local: Option<IpAddr>,
}

/// What the socket's owner should know.
pub enum UdpEvent {
    /// Pass this client's wake-ups to [`UdpConnections::handle_woken`] from now on.
    Joined(ClientId),
    Refused(SocketAddr, Refusal),
    /// Run this, and pass its result to [`UdpConnections::handle_exchanged`].
    Exchange(Token, KeyExchange),
}

pub struct UdpConnections {
    access: Rc<Access>,
    transport: Transport,
    /// Must be unpredictable: anyone who knows a plain connection's token can act as its client.
    random: Box<dyn FnMut() -> Token>,
    invites: BTreeMap<Token, SocketAddr>,
    /// The invites again, oldest first, each with its expiry.
    invited: VecDeque<(u64, Token)>,
    /// Replies that belong to no connection, each with the bytes that follow its header.
    replies: VecDeque<(Path, Datagram, Box<[u8]>)>,
    /// The handshakes that wait for their key exchange.
    exchanging: BTreeMap<Token, Exchanging>,
    connections: BTreeMap<Token, Box<UdpConnection>>,
    by_client: BTreeMap<ClientId, Token>,
    /// The connections that may have something to send.
    ready: VecDeque<Token>,
    timers: BTreeSet<(u64, Token)>,
    events: VecDeque<UdpEvent>,
}

struct Exchanging {
    invited_path: Path,
    /// Where the offer came from.
    path: Path,
    gate: Gate,
    _charge: Charge,
}

impl UdpConnections {
    pub fn new(access: Rc<Access>, random: Box<dyn FnMut() -> Token>) -> Self {
        Self {
            access,
            transport: Transport::Udp,
            random,
            invites: BTreeMap::new(),
            invited: VecDeque::new(),
            replies: VecDeque::new(),
            exchanging: BTreeMap::new(),
            connections: BTreeMap::new(),
            by_client: BTreeMap::new(),
            ready: VecDeque::new(),
            timers: BTreeSet::new(),
            events: VecDeque::new(),
        }
    }

    /// Has the connections listed under this transport.
    pub fn over(self, transport: Transport) -> Self {
        Self { transport, ..self }
    }

    /// Takes a datagram. One that is not ours gets no answer, since its source may be forged.
    pub fn handle_datagram(&mut self, engine: &mut Engine, path: Path, bytes: &[u8]) {
        let now = engine.now().steady;
        match Datagram::decode(bytes).ok().filter(|_| bytes.len() <= MAX_DATAGRAM) {
            Some((Datagram::Knock { nonce }, _)) => self.invite(now, path, nonce),
            Some((Datagram::Data(data), frames)) => {
                self.handle_data(engine, path, &data, frames, bytes.len())
            }
            Some((Datagram::Sealed(data), sealed)) => {
                self.handle_sealed(engine, path, &data, bytes, bytes.len() - sealed.len())
            }
            Some((Datagram::Offer { link }, rest)) => Offer::parse(link, rest)
                .into_iter()
                .for_each(|offer| self.handle_offer(engine, path, &offer)),
            Some((Datagram::Response { link, token }, _)) => {
                if let Some(connection) = self.connections.get_mut(&link) {
                    connection.handle_response(path, token);
                    self.mark_ready(link);
                }
            }
            _ => {}
        }
    }

    /// Completes a handshake. `encryption` is `None` if its key exchange failed or was given up.
    pub fn handle_exchanged(
        &mut self,
        engine: &mut Engine,
        link: Token,
        encryption: Option<Encryption>,
    ) {
        let Some(Exchanging { invited_path, path, gate, .. }) = self.exchanging.remove(&link)
        else {
            return;
        };
        if encryption.is_none() {
            let refusal = Refusal::new(Code::PROTOCOL, "the handshake failed; start another");
            return self.deny(engine, invited_path, link, Claim::default(), refusal);
        }
        self.add_connection(engine, link, invited_path, gate, encryption);
        self.send_answer(path, link);
    }

    pub fn handle_woken(&mut self, client: ClientId) {
        if let Some(&token) = self.by_client.get(&client) {
            self.mark_ready(token);
        }
    }

    /// Appends one datagram to `out`, and returns where it goes.
    pub fn poll_transmit(&mut self, engine: &mut Engine, out: &mut Vec<u8>) -> Option<Path> {
        if let Some((path, reply, rest)) = self.replies.pop_front() {
            put_header(&reply, out);
            out.extend_from_slice(&rest);
            return Some(path);
        }
        let now = engine.now().steady;
        while let Some(&(_, token)) = self.timers.first().filter(|(at, _)| *at <= now) {
            self.timers.pop_first();
            self.connections.entry(token).and_modify(|connection| connection.timer = NEVER);
            self.mark_ready(token);
        }
        // A connection stays at the front until it has nothing more to send. Its window bounds
        // that.
        while let Some(&token) = self.ready.front() {
            if let Some(path) = self
                .connections
                .get_mut(&token)
                .and_then(|connection| connection.poll_transmit(engine, out))
            {
                return Some(path);
            }
            self.ready.pop_front();
            self.handle_idle(engine, token);
        }
        None
    }

    pub fn poll_event(&mut self) -> Option<UdpEvent> {
        self.events.pop_front()
    }

    /// When to call [`poll_transmit`](Self::poll_transmit) again, by the steady clock.
    pub fn deadline(&self) -> u64 {
        self.timers.first().map_or(NEVER, |&(at, _)| at)
    }

    fn invite(&mut self, now: u64, path: Path, nonce: Token) {
        self.forget_invites(now, MAX_INVITES - 1);
        let link = (self.random)();
        self.invites.insert(link, path.remote);
        self.invited.push_back((now + HELLO_TIMEOUT, link));
        self.reply(path, Datagram::Invite { nonce, link }, &[]);
    }

    fn forget_invites(&mut self, now: u64, keep: usize) {
        while let Some(&(_, token)) =
            self.invited.front().filter(|(at, _)| *at <= now || self.invited.len() > keep)
        {
            self.invited.pop_front();
            self.invites.remove(&token);
        }
    }

    /// Queues a reply. To prevent amplification, a reply is under three times the size of its
    /// request, unless the request had an invite's token.
    fn reply(&mut self, path: Path, reply: Datagram, rest: &[u8]) {
        if self.replies.len() < MAX_REPLIES {
            self.replies.push_back((path, reply, rest.into()));
        }
    }

    /// Consumes an invite, and returns the path that it was sent to. Only someone who receives at
    /// that address can know its token.
    fn take_invite(
        &mut self,
        engine: &mut Engine,
        path: Path,
        link: Token,
    ) -> Option<(Path, Gate)> {
        self.forget_invites(engine.now().steady, MAX_INVITES);
        let Some(invited) = self.invites.remove(&link) else {
            self.reply(path, Datagram::Reset { link }, &[]);
            return None;
        };
        let gate = self.access.gate(invited.ip());
        let fits = !gate.must_close_at_once() && engine.admit_traffic(UdpConnection::COST).is_ok();
        fits.then_some((Path { remote: invited, ..path }, gate))
    }

    fn handle_offer(&mut self, engine: &mut Engine, path: Path, offer: &Offer<'_>) {
        let link = offer.link;
        if self.connections.contains_key(&link) {
            return self.send_answer(path, link);
        } else if self.exchanging.contains_key(&link) {
            return;
        }
        let Some((invited_path, gate)) = self.take_invite(engine, path, link) else { return };
        let (now, address) = (engine.now().steady, invited_path.remote.ip());
        match offer.verify(&self.access, &gate, now, address, &mut self.random) {
            Ok(exchange) => {
                let mut _charge = engine.new_charge();
                _charge.set(UdpConnection::COST);
                self.exchanging.insert(link, Exchanging { invited_path, path, gate, _charge });
                self.events.push_back(UdpEvent::Exchange(link, exchange));
            }
            Err(refusal) => {
                self.deny(engine, invited_path, link, Claim::new("", offer.key), refusal)
            }
        }
    }

    fn deny(
        &mut self,
        engine: &mut Engine,
        path: Path,
        link: Token,
        claim: Claim,
        refusal: Refusal,
    ) {
        self.reply(path, Datagram::Deny { link, code: refusal.code }, refusal.reason.as_bytes());
        engine.note_rejected(contact(path.remote, self.transport), claim, &refusal);
        self.events.push_back(UdpEvent::Refused(path.remote, refusal));
    }

    fn send_answer(&mut self, path: Path, link: Token) {
        if let Some(answer) = self.connections[&link].answer() {
            self.reply(path, Datagram::Accept { link }, &answer);
        }
    }

    fn add_connection(
        &mut self,
        engine: &Engine,
        link: Token,
        invited_path: Path,
        gate: Gate,
        encryption: Option<Encryption>,
    ) {
        self.connections.insert(
            link,
            Box::new(UdpConnection::new(link, invited_path, gate, encryption, engine)),
        );
        self.mark_ready(link);
    }

    fn handle_data(
        &mut self,
        engine: &mut Engine,
        path: Path,
        data: &Data,
        frames: &[u8],
        len: usize,
    ) {
        match self.connections.get(&data.link) {
            Some(connection) if connection.is_encrypted() => return,
            Some(_) => {}
            None => {
                let Some((invited_path, gate)) = self.take_invite(engine, path, data.link) else {
                    return;
                };
                self.add_connection(engine, data.link, invited_path, gate, None);
            }
        }
        self.handle_frames(engine, path, data, frames, len);
    }

    fn handle_sealed(
        &mut self,
        engine: &mut Engine,
        path: Path,
        data: &Data,
        bytes: &[u8],
        header_len: usize,
    ) {
        let Some(connection) = self.connections.get_mut(&data.link) else {
            return self.reply(path, Datagram::Reset { link: data.link }, &[]);
        };
        let ((header, sealed), mut room) = (bytes.split_at(header_len), [0; MAX_DATAGRAM]);
        let room = &mut room[..sealed.len()];
        room.copy_from_slice(sealed);
        if let Some(frames) = connection.open(data.packet, header, room) {
            self.handle_frames(engine, path, data, frames, bytes.len());
        }
    }

    fn handle_frames(
        &mut self,
        engine: &mut Engine,
        path: Path,
        data: &Data,
        frames: &[u8],
        len: usize,
    ) {
        let token = data.link;
        let Some(connection) = self.connections.get_mut(&token) else { return };
        let known = connection.client().is_some();
        connection.handle_data(engine, path, data, frames, len, &mut self.random);
        if let Some(client) = connection.client().filter(|_| !known) {
            self.by_client.insert(client, token);
            engine.note_connected(client, contact(path.remote, self.transport));
            self.events.push_back(UdpEvent::Joined(client));
        }
        self.mark_ready(token);
    }

    fn mark_ready(&mut self, token: Token) {
        if self
            .connections
            .get_mut(&token)
            .is_some_and(|connection| !std::mem::replace(&mut connection.ready, true))
        {
            self.ready.push_back(token);
        }
    }

    /// Sets the timer of a connection that has nothing to send, or removes it if it is finished.
    fn handle_idle(&mut self, engine: &mut Engine, token: Token) {
        let Some(connection) = self.connections.get_mut(&token) else { return };
        connection.ready = false;
        let deadline = connection.deadline();
        if deadline < connection.timer {
            self.timers.remove(&(std::mem::replace(&mut connection.timer, deadline), token));
            self.timers.insert((deadline, token));
        }
        if connection.is_finished(engine.now().steady)
            && let Some(connection) = self.connections.remove(&token)
        {
            self.timers.remove(&(connection.timer, token));
            let was_client =
                connection.client().and_then(|id| self.by_client.remove(&id)).is_some();
            let (remote, claim) = (connection.remote(), connection.gate.claim());
            let Some(refusal) = connection.release(engine) else { return };
            if !was_client {
                engine.note_rejected(contact(remote, self.transport), claim, &refusal);
            }
            self.events.push_back(UdpEvent::Refused(remote, refusal));
        }
    }
}

fn contact(address: SocketAddr, transport: Transport) -> ConnectionInfo {
    ConnectionInfo { address, transport, protocol: Some(Protocol::Native) }
}

fn put_header(header: &Datagram, out: &mut Vec<u8>) {
    let mut bytes = [0; MAX_HEADER];
    let len = header.encode(&mut bytes).expect("MAX_HEADER holds any header");
    out.extend_from_slice(&bytes[..len]);
}
