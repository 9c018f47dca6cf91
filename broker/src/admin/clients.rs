//! The list of clients: online, asleep, disconnected and rejected.

use std::net::SocketAddr;

use serde_json::Value;

use super::call::Call;
use super::page::{self, Page, Rank, SLICE};
use super::reply::{self, Answer, ApiError, json, merge, object, word};
use crate::engine::{ClientView, Now, Presence};

const STATES: [(&str, Presence); 4] = [
    ("online", Presence::Online),
    ("asleep", Presence::Asleep),
    ("gone", Presence::Gone),
    ("refused", Presence::Refused),
];
/// A rank has the client's state above this bit. Below it is the time of its connect or disconnect,
/// inverted so that the latest comes first.
const TIME_BITS: u32 = 56;

pub async fn list(call: Call) -> Answer {
    let state = call.choice("state", &STATES)?;
    let mut page = Page::new(&call)?;
    let visit = &mut |slot, client: ClientView<'_>| {
        // The address is formatted only if no name matches the search.
        let found = || {
            call.matches_search(client.name.into_iter().chain(client.account.as_deref()))
                || call.matches_search(address(&client).as_deref())
        };
        if state.is_none_or(|state| state == client.presence) && found() {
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
            Some(describe(&client, core.engine.now()))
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

fn describe(client: &ClientView<'_>, now: Now) -> Value {
    let wall = |steady| now.wall_at(steady);
    let has_left = client.presence != Presence::Online && client.heard_at.is_none();
    object! {
        "id": client.id.to_string(),
        "state": STATES[client.presence as usize].0,
        "name": client.name,
        "account": client.account.as_deref(),
        "address": address(client),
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
    }
}

fn address(client: &ClientView<'_>) -> Option<String> {
    let address = client.connection?.address;
    Some(SocketAddr::new(address.ip().to_canonical(), address.port()).to_string())
}
