//! TCP: accepting, and telling HTTP from the other protocols.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use motemq_wire::Code;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep};

use super::http::{self, Site};
use super::socket::Socket;
use super::timeout::peer_timeout;
use super::{plain, stream};
use crate::access::Gate;
use crate::engine::{ConnectionInfo, Refusal, Transport};
use crate::hub::Hub;

/// Descriptors that connections may not take, so that the store can always open its files.
const SPARE_DESCRIPTORS: u64 = 32;
/// How long a connection is silent before the system probes it.
const PROBE_AFTER: Duration = Duration::from_secs(30 * 60);
/// The pause after accepting failed, which would otherwise fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// How many connections are accepted before the other tasks get a turn. That also limits how many
/// new tasks join each round.
const ACCEPTS_PER_TURN: u64 = 64;

/// What a listener serves.
pub struct Port {
    pub hub: Rc<Hub>,
    /// Present on an HTTP port.
    pub site: Option<Rc<dyn Site>>,
    pub transport: Transport,
    #[cfg(feature = "tls")]
    pub certificates: Option<Rc<crate::tls::Certificates>>,
    #[cfg(feature = "tls")]
    pub key_thread: super::key_thread::KeyThread,
}

/// Accepts connections for ever.
pub async fn listen(port: Rc<Port>, listener: TcpListener) {
    let hub = &port.hub;
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    let most = limit.map_or(u64::MAX, |limit| limit - SPARE_DESCRIPTORS.min(limit / 2));
    let hint = "raise the limit on open files (ulimit -n, or LimitNOFILE)";
    for count in 1_u64.. {
        if count % ACCEPTS_PER_TURN == 0 {
            tokio::task::yield_now().await;
        }
        match listener
            .accept()
            .await
            .map(|(socket, from)| (socket, ConnectionInfo::new(from, port.transport)))
        {
            Ok((_, peer)) if hub.connections.get() as u64 >= most => {
                let why = format_args!("{most} connections are open; {hint}");
                hub.turn(|core| core.reject(peer, &Refusal::new(Code::OVERLOADED, why)));
            }
            Ok((socket, peer)) => {
                let gate = hub.access.gate(peer.address.ip());
                if let Some(refusal) = gate.check().err().filter(|_| gate.must_close_at_once()) {
                    hub.turn(|core| core.reject(peer, &refusal));
                    continue;
                }
                hub.connections.set(hub.connections.get() + 1);
                tokio::task::spawn_local(serve(port.clone(), socket, peer, gate));
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                hub.turn(|core| {
                    core.log_warning(format_args!("cannot accept a connection: {error}; {hint}"))
                });
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

/// Each stage has a box of its own, so that an idle connection keeps nothing of its opening.
fn serve(
    port: Rc<Port>,
    socket: TcpStream,
    peer: ConnectionInfo,
    gate: Gate,
) -> impl Future<Output = ()> {
    let hub = port.hub.clone();
    let opening = Box::pin(async move {
        let hello_by = Instant::now() + stream::hello_timeout(&gate);
        match open(&port, socket, (peer, &gate), hello_by).await? {
            (socket, false) => {
                Some(plain::serve(&port.hub, socket, peer, gate, hello_by).boxed_local())
            }
            (socket, true) => {
                Box::pin(http::serve(&port.hub, socket, peer, gate, port.site.as_ref())).await
            }
        }
    });
    async move {
        OptionFuture::from(opening.await).await;
        hub.connections.update(|count| count - 1);
    }
}

/// Does the TLS handshake if the port has TLS, and finds out whether the peer speaks HTTP.
#[cfg_attr(not(feature = "tls"), expect(unused_variables))]
async fn open(
    port: &Port,
    socket: TcpStream,
    peer: (ConnectionInfo, &Gate),
    deadline: Instant,
) -> Option<(Socket, bool)> {
    // The connection works even if these options fail. TCP keep-alive finds a dead peer that asked
    // for no keep-alive of its own.
    let _ = socket.set_nodelay(true);
    let _ = SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(PROBE_AFTER));
    let mut socket = match port {
        #[cfg(feature = "tls")]
        Port { hub, certificates: Some(certificates), key_thread, .. } => {
            super::tls::accept(hub, certificates, key_thread, socket, peer, deadline).await?
        }
        _ => Socket::Tcp(socket),
    };
    let is_http = port.site.is_some()
        || matches!(peer_timeout(deadline, socket.peek()).await, Some(Some(b'A'..=b'Z')));
    Some((socket, is_http))
}
