//! A client in the program that embeds the broker, which reaches it through memory.

use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;

use tokio::io::DuplexStream;
use tokio::time::Instant;

use super::socket::Socket;
use super::{plain, stream};
use crate::engine::{ConnectionInfo, Transport};
use crate::hub::Hub;

/// How many bytes may wait in each direction. The writer waits at that limit.
const BUFFER_BYTES: usize = 64 << 10;

/// The two ends of a new connection.
pub fn pair() -> (DuplexStream, DuplexStream) {
    tokio::io::duplex(BUFFER_BYTES)
}

/// Serves one end, with the operator's rights: the program holds the data folder anyway.
pub async fn serve(hub: Rc<Hub>, stream: DuplexStream) {
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let gate = hub.access.gate(address.ip());
    gate.authenticate_as_operator();
    let hello_by = Instant::now() + stream::hello_timeout(&gate);
    let peer = ConnectionInfo::new(address, Transport::Embedded);
    hub.connections.update(|count| count + 1);
    plain::serve(&hub, Socket::Memory(Box::new(stream)), peer, gate, hello_by).await;
    hub.connections.update(|count| count - 1);
}
