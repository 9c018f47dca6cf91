//! A TLS session as a byte stream. It is on rustls's unbuffered API, so that it reads in bulk and
//! holds no buffer while idle.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use rustls::ServerConfig;
use rustls::pki_types::CertificateDer;
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{
    ConnectionState, EncodeError, EncryptError, InsufficientSizeError, UnbufferedStatus,
};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::engine::Charge;

const READ_BYTES: usize = 64 * 1024;
const WRITE_BYTES: usize = 128 * 1024;
/// Records take 18 KiB at most, but a handshake message may be cut into any number of them.
const MAX_UNFINISHED: usize = 64 * 1024;

pub struct TlsStream {
    socket: TcpStream,
    session: UnbufferedServerConnection,
    /// Input that does not make a whole record yet.
    ciphertext: Vec<u8>,
    /// Plain text that the reader has yet to take.
    plaintext: VecDeque<u8>,
    /// Records that the socket has yet to take.
    unsent: VecDeque<u8>,
    input_ended: bool,
    output_ended: bool,
    /// A session that has failed must not be used again.
    failed: bool,
    _session_charge: Charge,
    buffer_charge: Charge,
}

/// What to encrypt, once the input has been processed.
enum Outgoing<'a> {
    Nothing,
    Data(&'a [u8]),
    End,
}

impl TlsStream {
    pub fn new(
        socket: TcpStream,
        config: Arc<ServerConfig>,
        session_charge: Charge,
        buffer_charge: Charge,
    ) -> Result<Box<Self>, rustls::Error> {
        Ok(Box::new(Self {
            socket,
            session: UnbufferedServerConnection::new(config)?,
            ciphertext: Vec::new(),
            plaintext: VecDeque::new(),
            unsent: VecDeque::new(),
            input_ended: false,
            output_ended: false,
            failed: false,
            _session_charge: session_charge,
            buffer_charge,
        }))
    }

    /// Call it before any reading or writing.
    pub async fn handshake(&mut self) -> io::Result<()> {
        poll_fn(|cx| {
            while self.session.is_handshaking() {
                ready!(self.poll_unsent(cx))?;
                if self.input_ended {
                    return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
                }
                ready!(self.poll_input(cx))?;
            }
            self.poll_unsent(cx)
        })
        .await
    }

    /// The chain that the client showed, which has been verified.
    pub fn client_chain(&self) -> Option<&[CertificateDer<'static>]> {
        self.session.peer_certificates()
    }

    /// Waits for the first byte, and leaves it to be read.
    pub async fn peek(&mut self) -> io::Result<Option<u8>> {
        poll_fn(|cx| self.poll_plaintext(cx)).await.map(|()| self.plaintext.front().copied())
    }

    /// The socket, for ending a failed handshake.
    pub fn into_socket(self) -> TcpStream {
        self.socket
    }

    /// Ready once there is something to read, or never will be.
    fn poll_plaintext(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.plaintext.is_empty() && !self.input_ended {
            ready!(self.poll_input(cx))?;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut room = [MaybeUninit::uninit(); READ_BYTES];
        let mut read = ReadBuf::uninit(&mut room);
        if Pin::new(&mut self.socket).poll_read(cx, &mut read)?.is_pending() {
            self.ciphertext.shrink_to_fit();
            self.account();
            return Poll::Pending;
        }
        // Few devices send close_notify, and each protocol notices a frame that is cut short.
        self.input_ended |= read.filled().is_empty();
        self.ciphertext.extend_from_slice(read.filled());
        let advanced = self.advance(Outgoing::Nothing);
        // Send what the session produced in response, such as an alert.
        match self.poll_unsent(cx) {
            Poll::Ready(sent) => Poll::Ready(advanced.and(sent)),
            Poll::Pending => Poll::Ready(advanced),
        }
    }

    fn poll_unsent(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.socket).poll_write(cx, self.unsent.as_slices().0))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                len => drop(self.unsent.drain(..len)),
            }
        }
        self.unsent = VecDeque::new();
        self.account();
        Poll::Ready(Ok(()))
    }

    /// Decrypts every whole record, and then encrypts `outgoing`.
    fn advance(&mut self, outgoing: Outgoing<'_>) -> io::Result<()> {
        if self.failed {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let (mut used, mut failure) = (0, None);
        // After a failure only its alert is left to fetch.
        while failure.is_none() || self.session.wants_write() {
            match self.step(&mut used, &outgoing) {
                Ok(true) => {}
                Ok(false) => break,
                Err(_) if failure.is_some() => break,
                Err(error) => failure = Some(error),
            }
        }
        self.ciphertext.drain(..used);
        self.account();
        if self.ciphertext.len() > MAX_UNFINISHED {
            failure.get_or_insert(rustls::InvalidMessage::HandshakePayloadTooLarge.into());
        }
        self.failed = failure.is_some();
        failure.map_or(Ok(()), |error| Err(io::Error::new(io::ErrorKind::InvalidData, error)))
    }

    /// Says whether there is more to do. The first `used` bytes of the input are done with.
    fn step(&mut self, used: &mut usize, outgoing: &Outgoing<'_>) -> Result<bool, rustls::Error> {
        let UnbufferedStatus { discard, state } =
            self.session.process_tls_records(&mut self.ciphertext[*used..]);
        *used += discard;
        match (state?, outgoing) {
            (ConnectionState::ReadTraffic(mut traffic), _) => {
                while let Some(record) = traffic.next_record().transpose()? {
                    *used += record.discard;
                    self.plaintext.extend(record.payload);
                }
            }
            (ConnectionState::EncodeTlsData(mut data), _) => {
                append(&mut self.unsent, 0, |room| {
                    data.encode(room).map_err(|error| match error {
                        EncodeError::InsufficientSize(needed) => Some(needed),
                        EncodeError::AlreadyEncoded => None,
                    })
                })?;
            }
            (ConnectionState::TransmitTlsData(data), _) => data.done(),
            (ConnectionState::PeerClosed, _) => self.input_ended = true,
            (_, Outgoing::Nothing) => return Ok(false),
            (ConnectionState::WriteTraffic(mut traffic), outgoing) => {
                let guess = if let Outgoing::Data(bytes) = outgoing { bytes.len() } else { 0 };
                append(&mut self.unsent, guess + guess / 32 + 64, |room| {
                    let ciphertext = match outgoing {
                        Outgoing::Data(bytes) => traffic.encrypt(bytes, room),
                        _ => traffic.queue_close_notify(room),
                    };
                    ciphertext.map_err(|error| match error {
                        EncryptError::InsufficientSize(needed) => Some(needed),
                        EncryptError::EncryptExhausted => None,
                    })
                })?;
                return Ok(false);
            }
            _ => return Err(rustls::Error::EncryptError),
        }
        Ok(true)
    }

    fn account(&mut self) {
        self.buffer_charge
            .set(self.ciphertext.capacity() + self.plaintext.capacity() + self.unsent.capacity());
    }
}

/// Has `write` add to `out`, with more room than the `guess` if it asks for that.
fn append(
    out: &mut VecDeque<u8>,
    guess: usize,
    mut write: impl FnMut(&mut [u8]) -> Result<usize, Option<InsufficientSizeError>>,
) -> Result<(), rustls::Error> {
    let mut records = vec![0; guess];
    loop {
        match write(&mut records) {
            Ok(len) => break records.truncate(len),
            Err(Some(needed)) => records.resize(needed.required_size, 0),
            Err(None) => return Err(rustls::Error::EncryptError),
        }
    }
    if out.is_empty() {
        *out = records.into();
    } else {
        out.extend(records);
    }
    Ok(())
}

impl AsyncRead for TlsStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        room: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.poll_plaintext(cx))?;
        let (ready, _) = self.plaintext.as_slices();
        let len = ready.len().min(room.remaining());
        room.put_slice(&ready[..len]);
        self.plaintext.drain(..len);
        if self.plaintext.is_empty() {
            self.plaintext = VecDeque::new();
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
