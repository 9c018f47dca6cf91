//! Who is here, who is asleep, who left and who was turned away, and why. None of it is stored.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;

use motemq_wire::Code;

use super::Engine;
use super::model::{Charge, ClientId, Meter, Name, Refusal};
use super::record::QueueId;
use super::state::{Client, Kind, QueueKey};

const MAX_DEPARTURES: usize = 1_000;
const MAX_REFUSALS: usize = 250;
/// The most of a reason that is kept.
const MAX_REASON: usize = 200;
/// A visit with its name, its reason and its entries in the maps, at worst.
const VISIT_COST: usize = 768;

/// Where a peer is, and how it speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Contact {
    pub address: SocketAddr,
    pub transport: Transport,
    /// Unknown if it was turned away before it spoke.
    pub protocol: Option<Protocol>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    Tcp,
    Ws,
    Udp,
    Tls,
    Wss,
    Quic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Native,
    Json,
    Mqtt,
    Folkmq,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Presence {
    Online,
    /// Away with its session kept, or in a sleep that it announced.
    Asleep,
    Gone,
    Refused,
}

/// How a visit ended.
#[derive(Clone, Debug)]
pub struct Parting {
    /// By the steady clock.
    pub at: u64,
    pub code: &'static str,
    pub reason: Box<str>,
}

/// One entry of the roll. Times are by the steady clock.
#[derive(Clone, Debug)]
pub struct ClientView<'a> {
    /// No other entry has it at the same time.
    pub id: u64,
    pub presence: Presence,
    pub name: Option<&'a str>,
    pub account: Option<Name>,
    pub contact: Option<Contact>,
    pub connected_at: Option<u64>,
    pub heard_at: Option<u64>,
    /// When it came, left or was refused.
    pub since: u64,
    /// For one that is online, how its name last left.
    pub parting: Option<&'a Parting>,
    /// How often in a row it was refused so.
    pub times: Option<u64>,
    /// Its session or watch, and what waits there.
    pub queue: Option<(QueueId, u64)>,
    pub in_flight: Option<usize>,
}

/// Where an entry is, until the roll changes.
#[derive(Clone, Copy, Debug)]
pub enum Seat {
    Client(usize),
    Session(QueueKey),
    Departure(u64),
    Refusal(usize),
}

#[derive(Debug)]
pub(super) struct Roll {
    /// How many of [`MAX_DEPARTURES`] the budget allows. With 0, there is no roll.
    capacity: usize,
    /// By client slot.
    present: Vec<Arrival>,
    /// By id, which rises. A name has only its latest.
    departures: BTreeMap<u64, Visit>,
    by_name: BTreeMap<Name, u64>,
    refusals: VecDeque<(u64, Visit)>,
    last_id: u64,
    charge: Charge,
}

#[derive(Debug, Default)]
struct Arrival {
    contact: Option<Contact>,
    at: u64,
    /// From its departure until its connection lets go.
    parting: Option<Box<Parting>>,
}

#[derive(Debug)]
struct Visit {
    name: Option<Name>,
    account: Option<Name>,
    contact: Contact,
    connected_at: Option<u64>,
    parting: Parting,
    times: u64,
}

impl Roll {
    /// The ids of clients are below this, and those of sessions have the top bit.
    const FIRST_ID: u64 = 1 << 32;

    pub fn new(meter: &Meter) -> Self {
        let (present, departures, by_name, refusals) = Default::default();
        let (last_id, charge) = (Self::FIRST_ID, meter.charge(0));
        Self { capacity: 0, present, departures, by_name, refusals, last_id, charge }
    }

    fn arrival(&mut self, id: ClientId) -> &mut Arrival {
        if self.present.len() <= id.slot() {
            self.present.resize_with(id.slot() + 1, Arrival::default);
        }
        &mut self.present[id.slot()]
    }

    fn last_visit(&self, name: &str) -> Option<&Visit> {
        self.departures.get(self.by_name.get(name)?)
    }

    fn add_departure(&mut self, visit: Visit) {
        self.last_id += 1;
        let earlier = visit.name.clone().and_then(|name| self.by_name.insert(name, self.last_id));
        earlier.and_then(|id| self.departures.remove(&id));
        self.departures.insert(self.last_id, visit);
        if self.departures.len() > self.capacity {
            let oldest = self.departures.pop_first().and_then(|(_, visit)| visit.name);
            oldest.and_then(|name| self.by_name.remove(&name));
        }
        self.count();
    }

    fn count(&mut self) {
        self.charge.set((self.departures.len() + self.refusals.len()) * VISIT_COST);
    }
}

impl Contact {
    pub fn new(address: SocketAddr, transport: Transport) -> Self {
        Self { address, transport, protocol: None }
    }
}

impl Parting {
    fn new(at: u64, code: &'static str, reason: &str) -> Self {
        Self { at, code, reason: reason[..reason.floor_char_boundary(MAX_REASON)].into() }
    }
}

impl Engine {
    /// Keeps the roll from now on.
    pub fn keep_roll(&mut self) {
        self.roll.capacity = MAX_DEPARTURES.min(self.limits.memory_budget / 64 / VISIT_COST);
    }

    /// Puts a client on the roll. It may have left already, but must not be released.
    pub fn introduce(&mut self, id: ClientId, contact: Contact) {
        if self.roll.capacity > 0 {
            let arrival = self.roll.arrival(id);
            (arrival.contact, arrival.at) = (Some(contact), self.now.steady);
        }
    }

    /// Notes a peer that never became a client.
    #[cold]
    pub fn note_turned_away(&mut self, contact: Contact, refusal: &Refusal) {
        if refusal.code == Code::SHUTTING_DOWN {
            return;
        }
        self.stats.note_turned_away(refusal);
        let roll = &mut self.roll;
        let parting = Parting::new(self.now.steady, refusal.code.name(), &refusal.reason);
        let repeat = roll.refusals.iter().rposition(|(_, visit)| {
            visit.contact.address.ip() == contact.address.ip()
                && visit.parting.reason == parting.reason
        });
        let before = repeat.and_then(|index| roll.refusals.remove(index));
        let times = before.map_or(0, |(_, visit)| visit.times) + 1;
        let (name, connected_at) = (None, None);
        roll.last_id += 1;
        let visit = Visit { name, account: None, contact, connected_at, parting, times };
        roll.refusals.push_back((roll.last_id, visit));
        if roll.refusals.len() > roll.capacity / (MAX_DEPARTURES / MAX_REFUSALS) {
            roll.refusals.pop_front();
        }
        roll.count();
    }

    /// Closes the clients that are `chosen`, for an operator. Returns whether there was any.
    pub fn dismiss(&mut self, chosen: impl Fn(u64, Contact) -> bool, why: &str) -> bool {
        let found = self.clients.iter().filter(|&(slot, client)| {
            let contact = self.roll.present.get(slot).and_then(|arrival| arrival.contact);
            client.open && contact.is_some_and(|contact| chosen(client.id.serial.into(), contact))
        });
        let ids: Vec<_> = found.map(|(_, client)| client.id).collect();
        ids.iter().for_each(|&id| self.close(id, Refusal::new(Code::DISMISSED, why)));
        !ids.is_empty()
    }

    /// Shows `visit` the entries at up to `most` places from `from` on, and returns where to go on.
    pub fn walk_roll(
        &self,
        from: usize,
        most: usize,
        visit: &mut dyn FnMut(Seat, ClientView<'_>),
    ) -> Option<usize> {
        let places = from..from + most;
        let past = (self.roll.departures.keys().map(|&id| Seat::Departure(id)))
            .chain((0..self.roll.refusals.len()).map(Seat::Refusal));
        let present = places.clone().flat_map(|place| [Seat::Client(place), Seat::Session(place)]);
        for seat in past.take_while(|_| from == 0).chain(present) {
            self.client_view(seat).into_iter().for_each(|view| visit(seat, view));
        }
        (places.end < self.clients.capacity().max(self.queues.capacity())).then_some(places.end)
    }

    /// The entry at `seat`. A name that is online or asleep is not gone as well.
    pub fn client_view(&self, seat: Seat) -> Option<ClientView<'_>> {
        match seat {
            Seat::Client(slot) => self.present_view(self.clients.get(slot)?),
            Seat::Session(key) => {
                let queue = self.queues.get(key)?;
                let Kind::Session { name, vacant_since: Some(since), .. } = &queue.kind else {
                    return None;
                };
                let (id, presence) = (queue.id | 1 << 63, Presence::Asleep);
                let known = self.roll.last_visit(name).map(|visit| visit.view(id, presence));
                let view = known.unwrap_or(ClientView::blank(id, presence, *since));
                let queue = Some((queue.id, queue.backlog.messages()));
                (!self.by_name.contains_key(name)).then_some(ClientView {
                    name: Some(name.bare()),
                    account: name.account().map(Name::stored),
                    queue,
                    ..view
                })
            }
            Seat::Departure(id) => {
                let visit = self.roll.departures.get(&id)?;
                let stays =
                    |name| self.by_name.contains_key(name) || self.sessions.contains_key(name);
                (!visit.name.as_ref().is_some_and(stays)).then(|| visit.view(id, Presence::Gone))
            }
            Seat::Refusal(index) => {
                let (id, visit) = self.roll.refusals.get(index)?;
                Some(ClientView { times: Some(visit.times), ..visit.view(*id, Presence::Refused) })
            }
        }
    }

    /// Notes why a client is leaving: what it was `told`, or else whether it said goodbye.
    pub(super) fn note_parting(&mut self, id: ClientId, goodbye: bool, told: Option<&Refusal>) {
        if self.roll.capacity == 0 {
            return;
        }
        let (code, reason) = match told {
            Some(refusal) => (refusal.code.name(), &*refusal.reason),
            None if goodbye => ("goodbye", "it said goodbye"),
            None => ("vanished", "its connection ended without a goodbye"),
        };
        self.roll.arrival(id).parting = Some(Box::new(Parting::new(self.now.steady, code, reason)));
        self.file_departure(id);
    }

    /// Takes a client that is being released off the roll.
    pub(super) fn note_release(&mut self, id: ClientId) {
        if self.roll.capacity > 0 {
            self.file_departure(id);
            *self.roll.arrival(id) = Arrival::default();
        }
    }

    /// A client can leave before it is introduced, and is filed once both have happened.
    fn file_departure(&mut self, id: ClientId) {
        let arrival = self.roll.arrival(id);
        let Some(contact) = arrival.contact else { return };
        let Some(parting) = arrival.parting.take() else { return };
        let (client, connected_at) = (&self.clients[id.slot()], Some(arrival.at));
        let (name, account) = (client.name.clone(), client.account.key());
        let visit = Visit { name, account, contact, connected_at, parting: *parting, times: 1 };
        self.roll.add_departure(visit);
    }

    fn present_view<'a>(&'a self, client: &'a Client) -> Option<ClientView<'a>> {
        let arrival = self.roll.present.get(client.id.slot()).filter(|_| client.open)?;
        let own = client.own_queue.map(|key| &self.queues[key]);
        let presence = if client.is_asleep() { Presence::Asleep } else { Presence::Online };
        let earlier = client.name.as_ref().and_then(|name| self.roll.last_visit(name));
        Some(ClientView {
            name: client.name.as_ref().map(Name::bare),
            account: client.account.key(),
            contact: Some(arrival.contact?),
            connected_at: Some(arrival.at),
            heard_at: Some(client.heard_at),
            parting: earlier.map(|visit| &visit.parting),
            queue: own.map(|queue| (queue.id, queue.backlog.messages())),
            in_flight: Some(client.flights.len()),
            ..ClientView::blank(client.id.serial.into(), presence, arrival.at)
        })
    }
}

impl Visit {
    fn view(&self, id: u64, presence: Presence) -> ClientView<'_> {
        ClientView {
            name: self.name.as_ref().map(Name::bare),
            account: self.account.clone(),
            contact: Some(self.contact),
            connected_at: self.connected_at,
            parting: Some(&self.parting),
            ..ClientView::blank(id, presence, self.parting.at)
        }
    }
}

impl ClientView<'_> {
    fn blank(id: u64, presence: Presence, since: u64) -> Self {
        Self {
            id,
            presence,
            name: None,
            account: None,
            contact: None,
            connected_at: None,
            heard_at: None,
            since,
            parting: None,
            times: None,
            queue: None,
            in_flight: None,
        }
    }
}
