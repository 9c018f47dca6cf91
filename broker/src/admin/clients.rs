//! The list of clients: online, asleep, revoked, disconnected and rejected.

use std::net::SocketAddr;

use serde_json::Value;

use super::call::Call;
use super::page::{self, Page, Rank, SLICE};
use super::reply::{self, Answer, ApiError, json, merge, object, rounded, word};
use crate::engine::{ClientView, ConnectionInfo, Engine, Presence};

const STATES: [(&str, Presence); 5] = [
    ("online", Presence::Online),
    ("asleep", Presence::Asleep),
    ("revoked", Presence::Revoked),
    ("gone", Presence::Gone),
    ("refused", Presence::Refused),
];
/// A rank has the client's state above this bit. Below it is the time of its connect or disconnect,
/// inverted so that the latest comes first.
const TIME_BITS: u32 = 56;

pub async fn list(call: Call) -> Answer {
    let state = call.choice("state", &STATES)?;
    let device = call.number("device", 1..=u64::MAX)?;
    let mut page = Page::new(&call)?;
    let visit = &mut |slot, client: ClientView<'_>| {
        // The address is formatted only if no name matches the search.
        let found = || {
            call.matches_search(client.name.into_iter().chain(client.account.as_deref()))
                || call.matches_search(client.connection.map(address).as_deref())
        };
        if state.is_none_or(|state| state == client.presence)
            && device.is_none_or(|device| device == client.device)
            && found()
        {
            let order =
                ((client.presence as u64 + 1) << TIME_BITS).saturating_sub(client.since + 1);
            page.offer(&Rank(order, u64::MAX - client.id), || (client.id, slot));
        }
    };
    page::walk(&call, 0, |core, from| core.engine.inspect().walk_clients(from, SLICE, visit)).await;
    let (clients, paging) = page.finish();
    let mut items = Vec::new();
    for (id, slot) in clients.into_values() {
        tokio::task::coop::consume_budget().await;
        items.extend(call.turn(|core| {
            let client =
                core.engine.inspect().client_view(slot).filter(|client| client.id == id)?;
            Some(describe(&client, &core.engine))
        }));
    }
    json(merge(paging, object! { "items": items }))
}

pub async fn disconnect(call: Call) -> Answer {
    let id = call.id("id")?;
    let why = "an operator disconnected this client";
    if !call.turn(|core| core.engine.close_clients(|other, _| other == id, why)) {
        let why = format_args!("client {id} is not online; list them again");
        return Err(ApiError::not_found(why).in_field("id"));
    }
    reply::done()
}

fn describe(client: &ClientView<'_>, engine: &Engine) -> Value {
    let wall = |steady| engine.now().wall_at(steady);
    let fault = client.reconnects.and_then(|reconnects| reconnects.fault(engine.now().steady));
    let disconnects =
        client.reconnects.iter().flat_map(|reconnects| reconnects.latest.iter().rev());
    let disconnects = disconnects.map(|&(at, code)| object! { "at_ms": wall(at), "code": code });
    let refusals = engine.inspect().refusals(client.device).map(|refused| {
        let latest = &refused.latest;
        object! { "cause": latest.code, "count": refused.count, "reason": &*latest.reason, "at_ms": wall(latest.at) }
    });
    let has_left = client.presence != Presence::Online && client.heard_at.is_none();
    object! {
        "id": client.id.to_string(),
        "device": (client.device != 0).then(|| client.device.to_string()),
        "state": STATES[client.presence as usize].0,
        "name": client.name,
        "account": client.account.as_deref(),
        "address": client.connection.map(address),
        "previous_address": client.previous.map(address),
        "protocol": client.connection.map(|connection| word(connection.protocol)),
        "transport": client.connection.map(|connection| word(connection.transport)),
        "connected_at_ms": client.connected_at.map(wall),
        "heard_at_ms": client.heard_at.map(wall),
        "left_at_ms": client.ending.map(|it| it.at).or(has_left.then_some(client.since)).map(wall),
        "code": client.ending.map(|it| it.code),
        "reason": client.ending.map(|it| &*it.reason),
        "times": client.times,
        "queue": client.queue.map(|(id, _)| id.to_string()),
        "waiting": client.queue.map(|(_, waiting)| waiting),
        "in_flight": client.in_flight,
        "forbidden": client.forbidden,
        "refusals": Value::from_iter(refusals),
        "disconnects": client.reconnects.map(|reconnects| reconnects.total),
        "latest_disconnects": Value::from_iter(disconnects),
        "fault": fault.map(|(fault, _)| word(fault)),
        "reconnects_per_minute": fault.map(|(_, rate)| rounded(rate)),
    }
}

fn address(ConnectionInfo { address, .. }: ConnectionInfo) -> String {
    SocketAddr::new(address.ip().to_canonical(), address.port()).to_string()
}
