//! The list of connected and recent clients that the API shows. It is in memory only.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use super::reconnects::Reconnects;
use super::{Claim, ConnectionInfo};
use crate::engine::auth::Account;
use crate::engine::clients::Client;
use crate::engine::model::{Charge, ClientId, Meter, Name, Refusal};

const MAX_DISCONNECTS: usize = 1_000;
/// The log keeps one rejected connection for this many disconnects.
const DISCONNECTS_PER_REJECTION: usize = 4;
/// The most bytes of a reason that are kept.
const MAX_REASON: usize = 200;
/// The most that an entry takes, with its name, its reason and its nodes in the maps.
const ENTRY_COST: usize = 1024;
/// Connected clients have ids below this, and offline sessions have the top bit set.
const FIRST_ID: u64 = 1 << 32;
pub const GOODBYE: &str = "goodbye";

#[derive(Debug)]
pub struct ClientLog {
    /// How many disconnects are kept. With 0, the log is off.
    capacity: usize,
    /// By client slot.
    connected: Vec<Connection>,
    /// By id, which rises. A name has only its latest entry.
    disconnects: BTreeMap<u64, Entry>,
    by_name: BTreeMap<Name, u64>,
    rejections: VecDeque<(u64, Entry)>,
    last_id: u64,
    charge: Charge,
}

#[derive(Debug, Default)]
struct Connection {
    info: Option<ConnectionInfo>,
    at: u64,
    /// Holds the reason from the disconnect until the entry is filed.
    ending: Option<Box<Ending>>,
}

/// A connection that has ended, or was rejected.
#[derive(Debug)]
pub struct Entry {
    pub name: Option<Name>,
    /// The key that it had, or that a rejected connection claimed.
    pub key: Option<Name>,
    /// A rejected connection has no account, and its device is 0.
    pub account: Option<Rc<Account>>,
    pub device: u64,
    pub info: ConnectionInfo,
    pub connected_at: Option<u64>,
    pub ending: Ending,
    /// How often in a row the address was rejected with this claim, and for this reason.
    pub times: u64,
    pub reconnects: Reconnects,
}

/// When and why a connection ended.
#[derive(Clone, Debug)]
pub struct Ending {
    /// By the steady clock.
    pub at: u64,
    pub code: &'static str,
    pub reason: Box<str>,
}

impl ClientLog {
    pub(super) fn new(meter: &Meter) -> Self {
        let (connected, disconnects, by_name, rejections) = Default::default();
        let charge = meter.charge(0);
        Self { capacity: 0, connected, disconnects, by_name, rejections, last_id: FIRST_ID, charge }
    }

    pub(super) fn enable(&mut self, max_bytes: usize) {
        self.capacity = MAX_DISCONNECTS.min(max_bytes / ENTRY_COST);
    }

    /// A connected client's address, and when it connected.
    pub fn connection(&self, id: ClientId) -> Option<(ConnectionInfo, u64)> {
        self.connected.get(id.slot()).and_then(|it| Some((it.info?, it.at)))
    }

    pub(super) fn disconnects(&self) -> &BTreeMap<u64, Entry> {
        &self.disconnects
    }

    pub(super) fn rejections(&self) -> &VecDeque<(u64, Entry)> {
        &self.rejections
    }

    pub(super) fn last_entry(&self, name: &str) -> Option<&Entry> {
        self.disconnects.get(self.by_name.get(name)?)
    }

    pub fn note_connected(&mut self, id: ClientId, info: ConnectionInfo, now: u64) {
        if let Some(connection) = self.slot(id) {
            (connection.info, connection.at) = (Some(info), now);
        }
    }

    /// Notes why a client is disconnecting: the `refusal` that it was sent, or else whether it said goodbye.
    pub fn note_disconnect(
        &mut self,
        client: &Client,
        goodbye: bool,
        refusal: Option<&Refusal>,
        now: u64,
    ) {
        let (code, reason) = match refusal {
            Some(refusal) => (refusal.code.name(), &*refusal.reason),
            None if goodbye => (GOODBYE, "it said goodbye"),
            None => ("vanished", "its connection ended without a goodbye"),
        };
        if let Some(connection) = self.slot(client.id()) {
            connection.ending = Some(Box::new(Ending::new(now, code, reason)));
            self.file(client);
        }
    }

    pub fn release(&mut self, client: &Client) {
        self.file(client);
        self.slot(client.id()).map(std::mem::take);
    }

    pub fn note_rejected(
        &mut self,
        info: ConnectionInfo,
        claim: Claim,
        refusal: &Refusal,
        now: u64,
    ) {
        let Claim { name, account: key } = claim;
        let ending = Ending::new(now, refusal.code.name(), &refusal.reason);
        let repeat = self.rejections.iter().rposition(|(_, entry)| {
            entry.info.address.ip() == info.address.ip()
                && (&entry.name, &entry.key, &entry.ending.reason) == (&name, &key, &ending.reason)
        });
        let times =
            repeat.and_then(|index| self.rejections.remove(index)).map_or(0, |it| it.1.times) + 1;
        self.last_id += 1;
        let (account, device, connected_at, reconnects) = Default::default();
        let entry =
            Entry { name, key, account, device, info, connected_at, ending, times, reconnects };
        self.rejections.push_back((self.last_id, entry));
        if self.rejections.len() > self.capacity / DISCONNECTS_PER_REJECTION {
            self.rejections.pop_front();
        }
        self.recount();
    }

    /// Files a client's entry once its address and its ending are both known, in either order.
    fn file(&mut self, client: &Client) -> Option<()> {
        let connection = self.slot(client.id())?;
        let (info, connected_at) = (connection.info?, Some(connection.at));
        let (ending, name) = (*connection.ending.take()?, client.name().cloned());
        self.last_id += 1;
        let earlier = name.clone().and_then(|name| self.by_name.insert(name, self.last_id));
        let earlier = earlier.and_then(|id| self.disconnects.remove(&id));
        let mut reconnects = earlier.map(|entry| entry.reconnects).unwrap_or_default();
        reconnects.push(ending.at, ending.code);
        let (account, device) = (Some(client.account().clone()), client.device());
        let key = client.account().key().or_else(|| name.as_ref()?.account().map(Name::stored));
        let entry =
            Entry { name, key, account, device, info, connected_at, ending, times: 1, reconnects };
        self.disconnects.insert(self.last_id, entry);
        if self.disconnects.len() > self.capacity {
            let oldest = self.disconnects.pop_first().and_then(|(_, entry)| entry.name);
            oldest.and_then(|name| self.by_name.remove(&name));
        }
        self.recount();
        Some(())
    }

    /// Returns `None` if the log is off.
    fn slot(&mut self, id: ClientId) -> Option<&mut Connection> {
        if self.capacity > 0 && self.connected.len() <= id.slot() {
            self.connected.resize_with(id.slot() + 1, Connection::default);
        }
        self.connected.get_mut(id.slot())
    }

    fn recount(&mut self) {
        self.charge.set((self.disconnects.len() + self.rejections.len()) * ENTRY_COST);
    }
}

impl Ending {
    pub(super) fn new(at: u64, code: &'static str, reason: &str) -> Self {
        Self { at, code, reason: reason[..reason.floor_char_boundary(MAX_REASON)].into() }
    }
}
