//! A TLS session on its socket, as a byte stream.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::session::{Outgoing, Session};
use crate::engine::Charge;
use crate::transport::key_thread::{KeyThread, Stage};

const READ_BYTES: usize = 64 * 1024;
const WRITE_BYTES: usize = 128 * 1024;

pub struct TlsStream {
    socket: TcpStream,
    session: Box<Session>,
    output_ended: bool,
    _session_charge: Charge,
    buffer_charge: Charge,
}

impl TlsStream {
    pub fn new(
        socket: TcpStream,
        session: Box<Session>,
        session_charge: Charge,
        buffer_charge: Charge,
    ) -> Box<Self> {
        let output_ended = false;
        Box::new(Self {
            socket,
            session,
            output_ended,
            _session_charge: session_charge,
            buffer_charge,
        })
    }

    /// Does the handshake, whose input is processed on the key thread. Call it before any reading
    /// or writing.
    pub async fn handshake(mut self: Box<Self>, keys: &KeyThread) -> (Box<Self>, io::Result<()>) {
        let (mut stage, mut result) = (Stage::New, Ok(()));
        while result.is_ok() && self.session.is_handshaking() {
            result = poll_fn(|cx| self.poll_ciphertext(cx)).await;
            if result.is_err() || self.session.input_ended {
                return (self, result.and(Err(io::ErrorKind::UnexpectedEof.into())));
            }
            self.account();
            let mut session = self.session;
            let advance = move || (session.advance(Outgoing::Nothing), session);
            (result, self.session) = keys.run(stage, advance).await;
            if !self.session.unsent.is_empty() {
                stage = Stage::UnderWay;
            }
            self.account();
            // After a failure this sends the alert.
            result = result.and(poll_fn(|cx| self.poll_unsent(cx)).await);
        }
        (self, result)
    }

    /// The chain that the client showed, which has been verified.
    pub fn client_chain(&self) -> Option<&[CertificateDer<'static>]> {
        self.session.client_chain()
    }

    /// Waits for the first byte, and leaves it to be read.
    pub async fn peek(&mut self) -> io::Result<Option<u8>> {
        poll_fn(|cx| self.poll_plaintext(cx))
            .await
            .map(|()| self.session.plaintext.front().copied())
    }

    /// The socket, for ending a failed handshake.
    pub fn into_socket(self) -> TcpStream {
        self.socket
    }

    /// Ready once there is something to read, or never will be.
    fn poll_plaintext(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.session.plaintext.is_empty() && !self.session.input_ended {
            ready!(self.poll_input(cx))?;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_ciphertext(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut room = [MaybeUninit::uninit(); READ_BYTES];
        let mut read = ReadBuf::uninit(&mut room);
        if Pin::new(&mut self.socket).poll_read(cx, &mut read)?.is_pending() {
            self.session.ciphertext.shrink_to_fit();
            self.account();
            return Poll::Pending;
        }
        // Few devices send close_notify, and each protocol notices a frame that is cut short.
        self.session.input_ended |= read.filled().is_empty();
        self.session.ciphertext.extend_from_slice(read.filled());
        Poll::Ready(Ok(()))
    }

    fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_ciphertext(cx))?;
        let advanced = self.advance(Outgoing::Nothing);
        // Send what the session produced in response, such as an alert.
        match self.poll_unsent(cx) {
            Poll::Ready(sent) => Poll::Ready(advanced.and(sent)),
            Poll::Pending => Poll::Ready(advanced),
        }
    }

    fn poll_unsent(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.session.unsent.is_empty() {
            match ready!(
                Pin::new(&mut self.socket).poll_write(cx, self.session.unsent.as_slices().0)
            )? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                len => drop(self.session.unsent.drain(..len)),
            }
        }
        self.session.unsent = VecDeque::new();
        self.account();
        Poll::Ready(Ok(()))
    }

    fn advance(&mut self, outgoing: Outgoing<'_>) -> io::Result<()> {
        let advanced = self.session.advance(outgoing);
        self.account();
        advanced
    }

    fn account(&mut self) {
        self.buffer_charge.set(self.session.buffered_bytes());
    }
}

impl AsyncRead for TlsStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        room: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.poll_plaintext(cx))?;
        let (ready, _) = self.session.plaintext.as_slices();
        let len = ready.len().min(room.remaining());
        room.put_slice(&ready[..len]);
        self.session.plaintext.drain(..len);
        if self.session.plaintext.is_empty() {
            self.session.plaintext = VecDeque::new();
            self.account();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for TlsStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_unsent(cx))?;
        let bytes = &bytes[..bytes.len().min(WRITE_BYTES)];
        self.advance(Outgoing::Data(bytes))?;
        // What the socket does not take now goes with the next write or flush.
        let _ = self.poll_unsent(cx)?;
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_unsent(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !std::mem::replace(&mut self.output_ended, true) {
            self.advance(Outgoing::End)?;
        }
        ready!(self.poll_unsent(cx))?;
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
