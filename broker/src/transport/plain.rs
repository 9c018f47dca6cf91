//! A socket that carries the protocol's bytes as they are.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::Instant;

use super::socket::Socket;
use super::stream::{self, Filled, Pipe, Received};
use crate::access::Gate;
use crate::engine::{Charge, Contact, Engine};
use crate::hub::Hub;
use crate::protocol::Connection;

/// One write. It holds what one read's publishes become.
const PIECE: usize = 96 * 1024;

pub fn serve(
    hub: &Rc<Hub>,
    socket: Socket,
    peer: Contact,
    gate: Gate,
    hello_by: Instant,
) -> impl Future<Output = ()> {
    let charge = hub.turn(|core| core.engine.new_charge());
    let pipe = Plain { socket, received: 0, unsent: Vec::new(), charge };
    stream::serve(hub, pipe, peer, gate, hello_by)
}

struct Plain {
    socket: Socket,
    received: u64,
    /// What the socket would not take of the last piece.
    unsent: Vec<u8>,
    charge: Charge,
}

impl Pipe for Plain {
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

    fn fill(&self, engine: &mut Engine, connection: &mut Connection, out: &mut Vec<u8>) -> Filled {
        let lent = if self.socket.is_write_vectored() {
            connection.fill_or_lend(engine, out, PIECE)
        } else {
            connection.fill(engine, out, PIECE);
            None
        };
        Filled { more: out.len() >= PIECE || lent.is_some(), lent }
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

    fn send(&mut self, cx: &mut Context<'_>, parts @ [own, lent]: [&[u8]; 2]) -> io::Result<()> {
        let socket = Pin::new(&mut self.socket);
        let polled = match lent {
            [] => socket.poll_write(cx, own),
            _ => socket.poll_write_vectored(cx, &parts.map(IoSlice::new)),
        };
        let written = if let Poll::Ready(len) = polled? { len } else { 0 };
        let of_own = written.min(own.len());
        self.unsent = [&own[of_own..], &lent[written - of_own..]].concat();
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
