//! The connected clients: who they are, which queues they read, and what each is to be sent.

mod client;
mod in_flight;
mod keep_alive;
mod outbox;
mod output;
mod overload;
mod permit;
mod sleep;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Index;

use slab::Slab;

use crate::engine::auth::Permissions;
use crate::engine::context::Context;
use crate::engine::model::{ClientId, Connect, Name, QueueKey, Timers};
use crate::engine::queues::Queue;
pub use client::{Client, Room};
#[cfg(feature = "mqtt")]
pub use output::MAX_PIPELINE;

#[derive(Debug, Default)]
pub struct Clients {
    all: Slab<Box<Client>>,
    last_serial: u32,
    by_name: BTreeMap<Name, ClientId>,
    by_epoch: BTreeMap<u64, ClientId>,
    /// The clients that have new output.
    woken: VecDeque<ClientId>,
    /// The clients whose connections have stopped reading, until the disk catches up.
    paused: Vec<ClientId>,
    timers: Timers<ClientId>,
    inputs_after_quiet: u32,
    /// Whether deliveries have been paused for a stop.
    stopping: bool,
    /// The least `max_frame` that a client other than an MQTT client has ever had.
    smallest_frame: Option<usize>,
}

/// How a client's connection ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disconnect {
    Goodbye,
    /// The connection was lost or closed. Its unacked messages lose an attempt, and its will is due.
    Lost,
    /// The client is back on another connection. The attempts count, but its will is not due.
    TakenOver,
    /// The broker is stopping. No attempt is lost, and the will waits for the restart.
    Shutdown,
}

impl Clients {
    /// The clients that have not disconnected.
    pub fn iter(&self) -> impl Iterator<Item = &Client> {
        self.all.iter().map(|(_, client)| &**client).filter(|client| client.open)
    }

    #[cfg(feature = "api")]
    pub fn in_slot(&self, slot: usize) -> Option<&Client> {
        self.all.get(slot).map(Box::as_ref).filter(|client| client.open)
    }

    /// Every slot is below this.
    #[cfg(feature = "api")]
    pub fn capacity(&self) -> usize {
        self.all.capacity()
    }

    /// Whether the client may still make requests. If not, only its output is left.
    #[inline]
    pub fn is_open(&self, id: ClientId) -> bool {
        self.all.get(id.slot()).is_some_and(|client| client.id == id && client.open)
    }

    /// A quick test that rules out nearly every message: whether a client may find this size too large.
    #[inline]
    pub fn may_be_too_large(&self, size: u32) -> bool {
        self.smallest_frame.is_some_and(|least| size as usize + Client::MAX_FRAMING > least)
    }

    pub fn by_name(&self, name: &str) -> Option<ClientId> {
        self.by_name.get(name).copied()
    }

    pub fn by_epoch(&self, epoch: u64) -> Option<ClientId> {
        self.by_epoch.get(&epoch).copied()
    }

    /// Adds a client that [`permit_connect`](Self::permit_connect) has let in.
    pub fn insert(
        &mut self,
        connect: &Connect<'_>,
        permissions: Permissions,
        is_mqtt: bool,
        cx: &Context,
    ) -> ClientId {
        let (name, settings) = (connect.name.clone(), connect.settings);
        self.last_serial = self.last_serial.wrapping_add(1);
        let id = ClientId::new(self.all.vacant_key(), self.last_serial);
        permissions.account().count_connections(1);
        if !is_mqtt && self.smallest_frame.is_none_or(|least| settings.max_frame < least) {
            self.smallest_frame = Some(settings.max_frame);
        }
        self.by_name.extend(name.clone().map(|name| (name, id)));
        self.by_epoch.extend((settings.epoch != 0).then_some((settings.epoch, id)));
        let client = Client { is_mqtt, ..Client::new(id, name, permissions, settings, cx) };
        self.all.insert(Box::new(client));
        self.arm(id);
        id
    }

    /// The clients that users count, which leaves out the broker's own.
    pub fn external(&self) -> impl Iterator<Item = &Client> {
        self.iter().filter(|client| !client.is_internal)
    }

    #[cfg(any(feature = "api", feature = "mqttsn"))]
    pub fn make_internal(&mut self, id: ClientId) {
        self.all[id.slot()].is_internal = true;
    }

    /// Marks a client as a peer broker, whose frames need `headroom` for a stamp.
    pub fn make_peer(&mut self, id: ClientId, headroom: usize) {
        let client = &mut self.all[id.slot()];
        client.is_peer = true;
        if client.settings.max_frame != usize::MAX {
            client.settings.max_frame = client.settings.max_frame.saturating_sub(headroom);
        }
    }

    /// Ends a client's requests and deliveries. The caller then takes it out of its queues.
    pub fn disconnect(&mut self, id: ClientId) {
        let client = &mut self.all[id.slot()];
        (client.open, client.backlogged, client.settings.window) = (false, false, 0);
        client.account().count_connections(-1);
        client.outbox.unblock(0);
        client.outbox.unblock(u64::MAX);
        self.timers.disarm(id, &mut client.timer);
        client.name.as_ref().and_then(|name| self.by_name.remove(name));
        self.by_epoch.remove(&client.settings.epoch);
    }

    /// Frees the slot of a client that has disconnected.
    pub fn remove(&mut self, id: ClientId) {
        self.all.remove(id.slot());
    }

    pub fn join(&mut self, id: ClientId, queue: &Queue) {
        let client = &mut self.all[id.slot()];
        client.queues.push_back(queue.key());
        if queue.is_session() || queue.is_watch() {
            client.own_queue = Some(queue.key());
        }
    }

    pub fn leave(&mut self, id: ClientId, key: QueueKey) {
        let client = &mut self.all[id.slot()];
        // A client that disconnects leaves its queues from the front, so this is not quadratic.
        if let Some(index) = client.queues.iter().position(|&other| other == key) {
            client.queues.remove(index);
        }
        client.own_queue = client.own_queue.filter(|&own| own != key);
    }

    /// Moves a client's first `count` queues to the back, so that the others are served first.
    pub fn rotate_queues(&mut self, id: ClientId, count: usize) {
        self.all[id.slot()].queues.rotate_left(count);
    }

    /// Counts `bytes` more, or fewer, that the client's connection keeps.
    pub fn count_state(&mut self, id: ClientId, bytes: isize) {
        let charge = &mut self.all[id.slot()].charge;
        charge.set(charge.bytes().saturating_add_signed(bytes));
    }

    pub fn set_window(&mut self, id: ClientId, window: u16) {
        self.all[id.slot()].settings.window = window;
        self.wake_if_backlogged(id);
    }

    pub fn pause_all(&mut self) {
        self.stopping = true;
        self.all.iter_mut().for_each(|(_, client)| client.settings.window = 0);
    }

    #[cfg(any(feature = "cluster", feature = "uplink"))]
    pub fn is_stopping(&self) -> bool {
        self.stopping
    }

    /// Frees the spare capacity that a burst left behind.
    pub fn shrink(&mut self) {
        for (_, client) in &mut self.all {
            client.in_flight_charge.shrink(&mut client.in_flight);
            client.outbox.shrink();
        }
    }
}

impl Index<ClientId> for Clients {
    type Output = Client;

    #[inline(always)]
    fn index(&self, id: ClientId) -> &Client {
        &self.all[id.slot()]
    }
}
