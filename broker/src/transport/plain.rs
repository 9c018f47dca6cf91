//! A socket that carries the protocol's bytes as they are.

use std::io::{self, IoSlice};
use std::iter;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use smallvec::SmallVec;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::Instant;

use super::socket::Socket;
use super::stream::{self, Filled, PayloadRefs, Received, StreamTransport};
use crate::access::Gate;
use crate::engine::{Charge, ConnectionInfo, Engine};
use crate::hub::Hub;
use crate::protocol::{Connection, PayloadRef};

/// The most that one write copies, besides payloads sent by reference. It holds the deliveries that
/// one read's publishes become.
const WRITE_BYTES: usize = 96 * 1024;

pub fn serve(
    hub: &Rc<Hub>,
    socket: Socket,
    peer: ConnectionInfo,
    gate: Gate,
    hello_by: Instant,
) -> impl Future<Output = ()> + use<> {
    let charge = hub.turn(|core| core.engine.new_charge());
    let transport = Plain { socket, received: 0, unsent: None, charge };
    stream::serve(hub, transport, peer, gate, hello_by)
}

struct Plain {
    socket: Socket,
    received: u64,
    unsent: Option<Box<Unsent>>,
    charge: Charge,
}

/// A write that the socket would not take all of.
struct Unsent {
    buffered: Vec<u8>,
    payloads: PayloadRefs,
    written: usize,
}

impl StreamTransport for Plain {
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

    fn unsent_len(&self) -> usize {
        self.charge.bytes()
    }

    fn fill(
        &mut self,
        engine: &mut Engine,
        connection: &mut Connection,
        out: &mut Vec<u8>,
    ) -> Filled {
        let mut payloads = PayloadRefs::new();
        if self.socket.is_write_vectored() {
            let most = payloads.inline_size();
            payloads.extend(
                iter::from_fn(|| connection.fill_without_copying(engine, out, WRITE_BYTES))
                    .take(most),
            );
        } else {
            connection.fill(engine, out, WRITE_BYTES);
        }
        Filled {
            more: out.len() >= WRITE_BYTES || payloads.len() == payloads.inline_size(),
            payloads,
        }
    }

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Some(Unsent { buffered, payloads, written }) = self.unsent.as_deref_mut() {
            ready!(poll_write(&mut self.socket, cx, buffered, payloads, written))?;
            self.unsent = None;
            self.charge.set(0);
        }
        Poll::Ready(Ok(()))
    }

    fn send(
        &mut self,
        cx: &mut Context<'_>,
        buffered: &[u8],
        payloads: PayloadRefs,
    ) -> io::Result<()> {
        let mut written = 0;
        if poll_write(&mut self.socket, cx, buffered, &payloads, &mut written)?.is_pending() {
            self.unsent = Some(Box::new(Unsent { buffered: buffered.to_vec(), payloads, written }));
            self.charge.set(buffered.len());
        }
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

/// Writes `buffered`, with `payloads` inserted at their offsets, from byte `written` to the end.
fn poll_write(
    socket: &mut Socket,
    cx: &mut Context<'_>,
    buffered: &[u8],
    payloads: &[PayloadRef],
    written: &mut usize,
) -> Poll<io::Result<()>> {
    let (mut parts, mut from) = (SmallVec::<[_; 9]>::new(), 0);
    for payload in payloads {
        parts.extend([&buffered[from..payload.at], payload.bytes()].map(IoSlice::new));
        from = payload.at;
    }
    parts.push(IoSlice::new(&buffered[from..]));
    let (mut rest, mut len) = (&mut parts[..], *written);
    loop {
        IoSlice::advance_slices(&mut rest, len);
        len = ready!(match rest {
            [] => return Poll::Ready(Ok(())),
            [only] => Pin::new(&mut *socket).poll_write(cx, only),
            _ => Pin::new(&mut *socket).poll_write_vectored(cx, rest),
        })?;
        if len == 0 {
            return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
        }
        *written += len;
    }
}

/// Ends the output and drains the input. Closing with unread input sends a reset, and the peer
/// could then lose the reason for the close.
pub(super) async fn shut_down(socket: &mut (impl AsyncRead + AsyncWrite + Unpin)) {
    if socket.shutdown().await.is_ok() {
        while socket.read(&mut [0; 2048]).await.is_ok_and(|len| len > 0) {}
    }
}
