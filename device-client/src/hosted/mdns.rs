//! Looks up `.local` names by multicast DNS (RFC 6762), which musl's resolver cannot do.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select, select_ok};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, Question, TYPE};
use tokio::net::UdpSocket;
use tokio::time::{Instant, sleep, timeout_at};

/// Where every query and every announcement goes.
pub const GROUP: SocketAddr = SocketAddr::new(IpAddr::V4(GROUP_ADDRESS), 5353);
/// The multicast address of [`GROUP`].
pub const GROUP_ADDRESS: Ipv4Addr = Ipv4Addr::new(224, 0, 0, 251);
/// The largest packet that the standard allows.
pub const MAX_PACKET: usize = 9000;

/// The system's head start. A name in `/etc/hosts` or in DNS must not be open to any neighbour's claim.
const SYSTEM_TIME: Duration = Duration::from_secs(2);
const TRIES: u32 = 3;
const TRY_TIME: Duration = Duration::from_secs(1);

/// `host`, if it is one label and then `.local`.
pub(super) fn local_name(host: &str) -> Option<Name<'_>> {
    let name = Name::new_unchecked(host);
    let is_short = name.as_bytes().all(|label| label.len() < 64);
    (is_short && name.get_labels().len() == 2 && name.is_link_local()).then_some(name)
}

/// Returns what the `system` finds, or else asks the local networks.
pub(super) async fn after(
    system: impl Future<Output = io::Result<Vec<SocketAddr>>>,
    name: &Name<'_>,
    port: u16,
) -> io::Result<Vec<SocketAddr>> {
    let mut system = pin!(system);
    let is_running = match select(&mut system, pin!(sleep(SYSTEM_TIME))).await {
        Either::Left((Ok(found), _)) => return Ok(found),
        Either::Left((Err(_), _)) => false,
        Either::Right(_) => true,
    };
    match ask_everywhere(name).await {
        Some(found) => Ok(found.into_iter().map(|address| (address, port).into()).collect()),
        None if is_running => system.await,
        None => Err(io::Error::other("neither DNS nor the local network knows the name")),
    }
}

async fn ask_everywhere(name: &Name<'_>) -> Option<Vec<Ipv4Addr>> {
    let interfaces = if_addrs::get_if_addrs().ok()?;
    let own = interfaces.iter().map(|it| it.ip()).filter(|ip| ip.is_ipv4() && !ip.is_loopback());
    let asking =
        Vec::from_iter(own.map(|own| Box::pin(async move { ask(own, name).await.ok_or(()) })));
    if asking.is_empty() {
        return None;
    }
    Some(select_ok(asking).await.ok()?.0)
}

/// Asks on the interface that has the address `own`. A query from a port other than 5353 is answered
/// to that port, so this needs no membership of the group.
async fn ask(own: IpAddr, name: &Name<'_>) -> Option<Vec<Ipv4Addr>> {
    let socket = UdpSocket::bind((own, 0)).await.ok()?;
    let mut query = Packet::new_query(getrandom::u32().ok()? as u16);
    query.questions.push(Question::new(name.clone(), TYPE::A.into(), CLASS::IN.into(), false));
    let (bytes, mut input) = (query.build_bytes_vec().ok()?, vec![0; MAX_PACKET]);
    for _ in 0..TRIES {
        socket.send_to(&bytes, GROUP).await.ok()?;
        let deadline = Instant::now() + TRY_TIME;
        while Instant::now() < deadline
            && let Ok(Ok(len)) = timeout_at(deadline, socket.recv(&mut input)).await
        {
            let reply = Packet::parse(&input[..len]).ok().filter(|it| it.id() == query.id());
            let records = reply.iter().flat_map(|reply| &reply.answers);
            let found = Vec::from_iter(records.filter_map(|record| match &record.rdata {
                RData::A(a) if record.name == *name => Some(Ipv4Addr::from(a.address)),
                _ => None,
            }));
            if !found.is_empty() {
                return Some(found);
            }
        }
    }
    None
}
