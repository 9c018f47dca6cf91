//! Shows connected clients, offline sessions and the client log as one list.

use super::client_log::{Ending, Entry};
use super::reconnects::Reconnects;
use super::refusals::Refused;
use super::{ConnectionInfo, Inspector};
use crate::engine::auth::device_id;
use crate::engine::clients::Client;
use crate::engine::journal::record::QueueId;
use crate::engine::model::{Name, QueueKey};
use crate::engine::queues::{Kind, Queue};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Presence {
    #[default]
    Online,
    /// The client is offline with its session kept, or in a sleep that it announced.
    Asleep,
    /// The client is offline, and its account was removed.
    Revoked,
    Gone,
    Refused,
}

/// One row of the list. Times are by the steady clock.
#[derive(Clone, Debug, Default)]
pub struct ClientView<'a> {
    /// No other row has this id at the same time.
    pub id: u64,
    /// The same for every connection with one name and account. It is 0 for a rejected one.
    pub device: u64,
    pub presence: Presence,
    pub name: Option<&'a str>,
    pub account: Option<Name>,
    pub connection: Option<ConnectionInfo>,
    pub connected_at: Option<u64>,
    pub heard_at: Option<u64>,
    /// When it connected, disconnected or was rejected.
    pub since: u64,
    /// For a client that is online, this is how the previous connection with its name ended.
    pub ending: Option<&'a Ending>,
    /// The address of that previous connection.
    pub previous: Option<ConnectionInfo>,
    pub reconnects: Option<&'a Reconnects>,
    /// How often in a row it was rejected for this reason.
    pub times: Option<u64>,
    /// Its session or watch, and how many messages wait there.
    pub queue: Option<(QueueId, u64)>,
    pub in_flight: Option<usize>,
    /// How many requests on this connection were outside its rights.
    pub forbidden: Option<u32>,
}

/// Finds a row again, for as long as the list does not change.
#[derive(Clone, Copy, Debug)]
pub enum RowKey {
    Client(usize),
    Session(QueueKey),
    Disconnect(u64),
    Rejection(usize),
}

impl<'a> Inspector<'a> {
    /// Shows `visit` the rows in up to `most` slots from `from` on, and returns where to continue.
    pub fn walk_clients(
        self,
        from: usize,
        most: usize,
        visit: &mut dyn FnMut(RowKey, ClientView<'_>),
    ) -> Option<usize> {
        let (slots, log) = (from..from + most, &self.monitor.log);
        let past = (log.disconnects().keys().map(|&id| RowKey::Disconnect(id)))
            .chain((0..log.rejections().len()).map(RowKey::Rejection));
        let present = slots.clone().flat_map(|slot| [RowKey::Client(slot), RowKey::Session(slot)]);
        for key in past.take_while(|_| from == 0).chain(present) {
            self.client_view(key).into_iter().for_each(|view| visit(key, view));
        }
        (slots.end < self.clients.capacity().max(self.queues.capacity())).then_some(slots.end)
    }

    /// A name has one row: if it is online or has a session, its last disconnect is left out.
    pub fn client_view(self, key: RowKey) -> Option<ClientView<'a>> {
        match key {
            RowKey::Client(slot) => self.connected_view(self.clients.in_slot(slot)?),
            RowKey::Session(key) => self.session_view(self.queues.get(key)?),
            RowKey::Disconnect(id) => {
                let entry = self.monitor.log.disconnects().get(&id)?;
                let has_row = |name| {
                    self.clients.by_name(name).is_some() || self.queues.session(name).is_some()
                };
                let is_revoked = entry.account.as_ref().is_some_and(|account| !account.exists());
                let presence = if is_revoked { Presence::Revoked } else { Presence::Gone };
                (!entry.name.as_deref().is_some_and(has_row)).then(|| entry.view(id, presence))
            }
            RowKey::Rejection(index) => {
                let (id, entry) = self.monitor.log.rejections().get(index)?;
                Some(ClientView { times: Some(entry.times), ..entry.view(*id, Presence::Refused) })
            }
        }
    }

    /// What a device has been refused, by cause.
    pub fn refusals(self, device: u64) -> impl Iterator<Item = &'a Refused> {
        self.monitor.refusals.of(device)
    }

    fn connected_view(self, client: &'a Client) -> Option<ClientView<'a>> {
        let (info, at) = self.monitor.log.connection(client.id())?;
        let last = client.name().and_then(|name| self.monitor.log.last_entry(name));
        let own = client.own_queue().map(|key| &self.queues[key]);
        Some(ClientView {
            id: client.id().serial(),
            device: client.device(),
            presence: if client.is_asleep() { Presence::Asleep } else { Presence::Online },
            name: client.name().map(Name::bare),
            account: client.account().key(),
            connection: Some(info),
            connected_at: Some(at),
            heard_at: Some(client.heard_at()),
            since: at,
            ending: last.map(|it| &it.ending),
            previous: last.map(|it| it.info),
            reconnects: last.map(|it| &it.reconnects),
            times: None,
            queue: own.map(|queue| (queue.id(), queue.backlog().messages())),
            in_flight: Some(client.in_flight().len()),
            forbidden: Some(client.permissions().forbidden_count()),
        })
    }

    fn session_view(self, queue: &'a Queue) -> Option<ClientView<'a>> {
        let &Kind::Session { ref name, offline_since: Some(since), .. } = queue.kind() else {
            return None;
        };
        let presence = if queue.is_revoked() { Presence::Revoked } else { Presence::Asleep };
        let id = queue.id() | 1 << 63;
        let logged = self.monitor.log.last_entry(name).map(|entry| entry.view(id, presence));
        (self.clients.by_name(name).is_none() && !queue.kind().is_uplink()).then(|| ClientView {
            device: logged.as_ref().map_or_else(|| device_id(name), |it| it.device),
            name: Some(name.bare()),
            account: name.account().map(Name::stored),
            queue: Some((queue.id(), queue.backlog().messages())),
            ..logged.unwrap_or(ClientView { id, presence, since, ..ClientView::default() })
        })
    }
}

impl Entry {
    fn view(&self, id: u64, presence: Presence) -> ClientView<'_> {
        ClientView {
            id,
            presence,
            name: self.name.as_ref().map(Name::bare),
            account: self.key.clone(),
            device: self.device,
            reconnects: Some(&self.reconnects),
            connection: Some(self.info),
            connected_at: self.connected_at,
            since: self.ending.at,
            ending: Some(&self.ending),
            ..ClientView::default()
        }
    }
}
