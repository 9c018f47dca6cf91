//! TCP: accepting, telling protocols apart, and the plain byte stream.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use motemq_wire::Code;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, timeout_at};

use super::http::{self, Site};
use super::stream::{self, Pipe, Received};
use crate::access::Gate;
use crate::engine::{Charge, Engine, Refusal};
use crate::hub::Hub;
use crate::protocol::Connection;

/// One write. It holds what one read's publishes become.
const PIECE: usize = 96 * 1024;
/// Descriptors that connections may not take, so that the store can always open its files.
const SPARE_DESCRIPTORS: u64 = 32;
/// How long a connection is silent before the system probes it.
const PROBE_AFTER: Duration = Duration::from_secs(30 * 60);
/// The pause after accepting failed, which would otherwise fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Accepts connections for ever. With a `site`, this is the HTTP port.
pub async fn listen(hub: Rc<Hub>, listener: TcpListener, site: Option<Site>) {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    let most = limit.map_or(u64::MAX, |limit| limit - SPARE_DESCRIPTORS.min(limit / 2));
    let cure = "raise the limit on open files (ulimit -n, or LimitNOFILE)";
    loop {
        match listener.accept().await {
            Ok((_, peer)) if hub.connections.get() as u64 >= most => {
                let why = format_args!("{most} connections are open; {cure}");
                hub.turn(|core| core.log_refusal(peer, &Refusal::new(Code::OVERLOADED, why)));
            }
            Ok((socket, peer)) => {
                let gate = hub.access.gate(peer.ip());
                if let Some(refusal) = gate.check().err().filter(|_| gate.is_hopeless()) {
                    hub.turn(|core| core.log_refusal(peer, &refusal));
                    continue;
                }
                hub.connections.set(hub.connections.get() + 1);
                tokio::task::spawn_local(serve(hub.clone(), socket, peer, gate, site));
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                hub.turn(|core| {
                    core.log_trouble(format_args!("cannot accept a connection: {error}; {cure}"))
                });
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

/// The rare paths are boxed, so that the task of an idle connection stays small.
async fn serve(hub: Rc<Hub>, socket: TcpStream, peer: SocketAddr, gate: Gate, site: Option<Site>) {
    let hello_by = Instant::now() + stream::patience(&gate);
    // Without these it still works. The probes find a dead peer that asked for no keep-alive.
    let _ = socket.set_nodelay(true);
    let _ = SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(PROBE_AFTER));
    if site.is_some() || Box::pin(starts_as_http(&socket, hello_by)).await {
        Box::pin(http::serve(&hub, socket, peer, gate, site)).await;
    } else {
        let charge = hub.turn(|core| core.engine.new_charge());
        let pipe = Plain { socket, received: 0, unsent: Vec::new(), charge };
        stream::serve(&hub, pipe, peer, gate, hello_by).await;
    }
    hub.connections.set(hub.connections.get() - 1);
}

async fn starts_as_http(socket: &TcpStream, deadline: Instant) -> bool {
    let mut first = [0];
    let peeked = timeout_at(deadline, socket.peek(&mut first)).await;
    matches!(peeked, Ok(Ok(1))) && first[0].is_ascii_uppercase()
}

/// A socket that carries the protocol's bytes as they are.
struct Plain<S> {
    socket: S,
    received: u64,
    /// What the socket would not take of the last piece.
    unsent: Vec<u8>,
    charge: Charge,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Pipe for Plain<S> {
    fn poll_receive(
        &mut self,
        cx: &mut Context<'_>,
        engine: &mut Engine,
        buffer: &mut [u8],
        connection: &mut Connection,
    ) -> Poll<io::Result<Received>> {
        // After a short read the second costs no system call: it only asks to be woken.
        for _ in 0..2 {
            let mut read = ReadBuf::new(buffer);
            ready!(Pin::new(&mut self.socket).poll_read(cx, &mut read))?;
            if read.filled().is_empty() {
                return Poll::Ready(Ok(Received::End));
            }
            self.received += read.filled().len() as u64;
            connection.handle_bytes(engine, read.filled());
            if read.remaining() == 0 {
                break;
            }
        }
        Poll::Ready(Ok(Received::More))
    }

    fn received(&self) -> u64 {
        self.received
    }

    fn unfinished_len(&self) -> usize {
        0
    }

    fn fill(&self, engine: &mut Engine, connection: &mut Connection, out: &mut Vec<u8>) -> bool {
        connection.fill(engine, out, PIECE);
        out.len() >= PIECE
    }

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.socket).poll_write(cx, &self.unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                len if len < self.unsent.len() => drop(self.unsent.drain(..len)),
                _ => {
                    self.unsent = Vec::new();
                    self.charge.set(0);
                }
            }
        }
        Poll::Ready(Ok(()))
    }

    fn send(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> io::Result<()> {
        let written = match Pin::new(&mut self.socket).poll_write(cx, bytes)? {
            Poll::Ready(len) => len,
            Poll::Pending => 0,
        };
        self.unsent = bytes[written..].to_vec();
        self.charge.set(self.unsent.len());
        Ok(())
    }

    fn probe(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_ready(cx))?;
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    async fn close(mut self) {
        shut_down(&mut self.socket).await;
    }
}

/// Closing with input unread sends a reset, which could cost the peer the reason for the close.
pub(super) async fn shut_down(socket: &mut (impl AsyncRead + AsyncWrite + Unpin)) {
    if socket.shutdown().await.is_ok() {
        while socket.read(&mut [0; 2048]).await.is_ok_and(|len| len > 0) {}
    }
}
