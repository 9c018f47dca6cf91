//! The connections of one socket: finds them by address and by name, and polls them in turn.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;

use motemq_wire::Code;

use super::connection::{Connection, Polled};
use super::{Event, Path};
use crate::engine::{ClientId, Engine, NEVER, Name, Refusal, Timers};

#[derive(Debug, Default)]
pub struct Connections {
    all: BTreeMap<ClientId, Box<Connection>>,
    by_address: BTreeMap<SocketAddr, ClientId>,
    by_name: BTreeMap<Name, ClientId>,
    /// The connections that may have something to send.
    ready: VecDeque<ClientId>,
    timers: Timers<ClientId>,
}

impl Connections {
    /// Finds an open connection.
    pub fn at(&self, engine: &Engine, address: SocketAddr) -> Option<ClientId> {
        self.by_address.get(&address).copied().filter(|&id| engine.is_open(id))
    }

    /// Finds an open connection.
    pub fn named(&self, engine: &Engine, name: &str) -> Option<&Connection> {
        self.by_name.get(name).filter(|&&id| engine.is_open(id)).map(|id| &*self.all[id])
    }

    /// Gives access to a connection, and has it polled afterwards.
    pub fn touch(&mut self, id: ClientId) -> Option<&mut Connection> {
        let connection = self.all.get_mut(&id)?;
        if !std::mem::replace(&mut connection.is_ready, true) {
            self.ready.push_back(id);
        }
        Some(connection)
    }

    pub fn insert(&mut self, engine: &mut Engine, connection: Connection, path: Path) {
        let id = connection.id;
        self.by_name.insert(connection.name.clone(), id);
        self.all.insert(id, Box::new(connection));
        self.set_path(engine, id, path);
    }

    /// Gives a connection an address, which any other then loses. A sleeper outlives that, since a
    /// NAT may give its port to another device.
    pub fn set_path(&mut self, engine: &mut Engine, id: ClientId, path: Path) {
        if let Some(earlier) = self.touch(id).and_then(|it| it.path.replace(path)) {
            self.forget_address(earlier, id);
        }
        let displaced = self.by_address.insert(path.remote, id);
        if let Some(other) = displaced.and_then(|other| self.touch(other)) {
            other.path = None;
            if !other.is_sleeper() {
                let why = "another client connected from its address and port";
                engine.close(other.id, Refusal::new(Code::TAKEN_OVER, why));
            }
        }
    }

    /// Appends one packet to `out`, and returns where it goes.
    pub fn poll_transmit(
        &mut self,
        engine: &mut Engine,
        events: &mut VecDeque<Event>,
        out: &mut Vec<u8>,
    ) -> Option<Path> {
        while let Some(id) = self.timers.pop_due(engine.now().steady) {
            self.touch(id).into_iter().for_each(|connection| connection.timer = NEVER);
        }
        while let Some(id) = self.ready.pop_front() {
            let Some(connection) = self.all.get_mut(&id) else { continue };
            match connection.poll_transmit(engine, out) {
                Polled::Sent(path) => {
                    self.ready.push_back(id);
                    return Some(path);
                }
                Polled::Idle(until) => {
                    connection.is_ready = false;
                    self.timers.arm(id, &mut connection.timer, until);
                }
                Polled::Ended(path) => {
                    events.extend(self.remove(engine, id));
                    if path.is_some() {
                        return path;
                    }
                }
            }
        }
        None
    }

    pub fn deadline(&self) -> u64 {
        self.timers.next()
    }

    fn remove(&mut self, engine: &mut Engine, id: ClientId) -> Option<Event> {
        let mut connection = self.all.remove(&id)?;
        self.timers.disarm(id, &mut connection.timer);
        if self.by_name.get(&connection.name) == Some(&id) {
            self.by_name.remove(&connection.name);
        }
        let path = connection.path.inspect(|&path| self.forget_address(path, id));
        let refusal = connection.release(engine);
        Some(Event::Refused(path?.remote, refusal?))
    }

    fn forget_address(&mut self, path: Path, id: ClientId) {
        if self.by_address.get(&path.remote) == Some(&id) {
            self.by_address.remove(&path.remote);
        }
    }
}
