//! Every UDP client of one socket, with no socket: datagrams in, datagrams out.

mod handshake;
mod outflow;
mod peer;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use motemq_wire::datagram::{Data, Datagram, MAX_DATAGRAM, MAX_HEADER, Token};

use crate::access::{Access, Gate};
use crate::engine::{ClientId, Contact, Engine, NEVER, Protocol, Refusal, Transport};
use crate::protocol::HELLO_TIMEOUT;
use handshake::{Offer, Secrecy};
use peer::Peer;

/// Knocks can be forged, so the oldest invite makes way. A real client answers long before that.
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
#[derive(Debug)]
pub enum LinkEvent {
    /// Pass this client's wake-ups to [`Links::handle_woken`] from now on.
    Joined(ClientId),
    Refused(SocketAddr, Refusal),
}

pub struct Links {
    access: Rc<Access>,
    /// Must be unpredictable: knowing a link's token is being that client.
    random: Box<dyn FnMut() -> Token>,
    invites: BTreeMap<Token, SocketAddr>,
    /// The same, oldest first, with when each lapses.
    invited: VecDeque<(u64, Token)>,
    /// Each with what follows its header.
    replies: VecDeque<(Path, Datagram, Box<[u8]>)>,
    peers: BTreeMap<Token, Box<Peer>>,
    by_client: BTreeMap<ClientId, Token>,
    /// The peers that may have something to send.
    ready: VecDeque<Token>,
    timers: BTreeSet<(u64, Token)>,
    events: VecDeque<LinkEvent>,
}

impl Links {
    pub fn new(access: Rc<Access>, random: Box<dyn FnMut() -> Token>) -> Self {
        Self {
            access,
            random,
            invites: BTreeMap::new(),
            invited: VecDeque::new(),
            replies: VecDeque::new(),
            peers: BTreeMap::new(),
            by_client: BTreeMap::new(),
            ready: VecDeque::new(),
            timers: BTreeSet::new(),
            events: VecDeque::new(),
        }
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
                if let Some(peer) = self.peers.get_mut(&link) {
                    peer.handle_response(path, token);
                    self.mark_ready(link);
                }
            }
            _ => {}
        }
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
            self.peers.entry(token).and_modify(|peer| peer.timer = NEVER);
            self.mark_ready(token);
        }
        // A peer keeps its turn until it has nothing more, which its window sees to.
        while let Some(&token) = self.ready.front() {
            if let Some(path) =
                self.peers.get_mut(&token).and_then(|peer| peer.poll_transmit(engine, out))
            {
                return Some(path);
            }
            self.ready.pop_front();
            self.rest(engine, token);
        }
        None
    }

    pub fn poll_event(&mut self) -> Option<LinkEvent> {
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

    /// A reply is under three times the size of what prompts it, unless that bore an invite's token.
    fn reply(&mut self, path: Path, reply: Datagram, rest: &[u8]) {
        if self.replies.len() < MAX_REPLIES {
            self.replies.push_back((path, reply, rest.into()));
        }
    }

    /// Uses up an invite, and returns where it went: only someone who receives there can know it.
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
        let fits = !gate.is_hopeless() && engine.admit_traffic(Peer::COST).is_ok();
        fits.then_some((Path { remote: invited, ..path }, gate))
    }

    fn handle_offer(&mut self, engine: &mut Engine, path: Path, offer: &Offer<'_>) {
        let link = offer.link;
        if !self.peers.contains_key(&link) {
            let Some((home, gate)) = self.take_invite(engine, path, link) else { return };
            let (now, address) = (engine.now().steady, home.remote.ip());
            match offer.accept(&self.access, &gate, now, address, &mut self.random) {
                Ok(secrecy) => self.add_peer(engine, link, home, gate, Some(secrecy)),
                Err(refusal) => {
                    let deny = Datagram::Deny { link, code: refusal.code };
                    self.reply(home, deny, refusal.reason.as_bytes());
                    engine.note_turned_away(contact(home.remote), &refusal);
                    return self.events.push_back(LinkEvent::Refused(home.remote, refusal));
                }
            }
        }
        if let Some(answer) = self.peers[&link].answer() {
            self.reply(path, Datagram::Accept { link }, &answer);
        }
    }

    fn add_peer(
        &mut self,
        engine: &Engine,
        link: Token,
        home: Path,
        gate: Gate,
        secrecy: Option<Secrecy>,
    ) {
        self.peers.insert(link, Box::new(Peer::new(link, home, gate, secrecy, engine)));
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
        match self.peers.get(&data.link) {
            Some(peer) if peer.is_encrypted() => return,
            Some(_) => {}
            None => {
                let Some((home, gate)) = self.take_invite(engine, path, data.link) else { return };
                self.add_peer(engine, data.link, home, gate, None);
            }
        }
        self.pass_on(engine, path, data, frames, len);
    }

    fn handle_sealed(
        &mut self,
        engine: &mut Engine,
        path: Path,
        data: &Data,
        bytes: &[u8],
        header_len: usize,
    ) {
        let Some(peer) = self.peers.get_mut(&data.link) else {
            return self.reply(path, Datagram::Reset { link: data.link }, &[]);
        };
        let ((header, sealed), mut room) = (bytes.split_at(header_len), [0; MAX_DATAGRAM]);
        let room = &mut room[..sealed.len()];
        room.copy_from_slice(sealed);
        if let Some(frames) = peer.open(data.packet, header, room) {
            self.pass_on(engine, path, data, frames, bytes.len());
        }
    }

    fn pass_on(&mut self, engine: &mut Engine, path: Path, data: &Data, frames: &[u8], len: usize) {
        let token = data.link;
        let Some(peer) = self.peers.get_mut(&token) else { return };
        let known = peer.client().is_some();
        peer.handle_data(engine, path, data, frames, len, &mut self.random);
        if let Some(client) = peer.client().filter(|_| !known) {
            self.by_client.insert(client, token);
            engine.introduce(client, contact(path.remote));
            self.events.push_back(LinkEvent::Joined(client));
        }
        self.mark_ready(token);
    }

    fn mark_ready(&mut self, token: Token) {
        if self.peers.get_mut(&token).is_some_and(|peer| !std::mem::replace(&mut peer.ready, true))
        {
            self.ready.push_back(token);
        }
    }

    /// Sets the timer of a peer that has nothing to send, or ends it.
    fn rest(&mut self, engine: &mut Engine, token: Token) {
        let Some(peer) = self.peers.get_mut(&token) else { return };
        peer.ready = false;
        let deadline = peer.deadline();
        if deadline < peer.timer {
            self.timers.remove(&(std::mem::replace(&mut peer.timer, deadline), token));
            self.timers.insert((deadline, token));
        }
        if peer.is_finished(engine.now().steady)
            && let Some(peer) = self.peers.remove(&token)
        {
            self.timers.remove(&(peer.timer, token));
            let was_client = peer.client().and_then(|id| self.by_client.remove(&id)).is_some();
            let remote = peer.remote();
            let Some(refusal) = peer.release(engine) else { return };
            if !was_client {
                engine.note_turned_away(contact(remote), &refusal);
            }
            self.events.push_back(LinkEvent::Refused(remote, refusal));
        }
    }
}

fn contact(address: SocketAddr) -> Contact {
    Contact { address, transport: Transport::Udp, protocol: Some(Protocol::Native) }
}

fn put_header(header: &Datagram, out: &mut Vec<u8>) {
    let mut bytes = [0; MAX_HEADER];
    let len = header.encode(&mut bytes).expect("MAX_HEADER holds any header");
    out.extend_from_slice(&bytes[..len]);
}
