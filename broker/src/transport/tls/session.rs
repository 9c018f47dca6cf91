//! A TLS session and its buffers, without the socket, so that the key thread can work on it. It is
//! on rustls's unbuffered API, so that it reads in bulk and holds no buffer while idle.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::CertificateDer;
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{
    ConnectionState, EncodeError, EncryptError, InsufficientSizeError, UnbufferedStatus,
};

/// Records take 18 KiB at most, but a handshake message may be cut into any number of them.
const MAX_UNFINISHED: usize = 64 * 1024;

pub struct Session {
    connection: UnbufferedServerConnection,
    /// Input that has not been processed, or does not make a whole record yet.
    pub ciphertext: Vec<u8>,
    /// Plain text that the reader has yet to take.
    pub plaintext: VecDeque<u8>,
    /// Records that the socket has yet to take.
    pub unsent: VecDeque<u8>,
    pub input_ended: bool,
    /// A session that has failed must not be used again.
    failed: bool,
}

/// What to encrypt, once the input has been processed.
pub enum Outgoing<'a> {
    Nothing,
    Data(&'a [u8]),
    End,
}

impl Session {
    pub fn new(config: Arc<ServerConfig>) -> Result<Box<Self>, rustls::Error> {
        Ok(Box::new(Self {
            connection: UnbufferedServerConnection::new(config)?,
            ciphertext: Vec::new(),
            plaintext: VecDeque::new(),
            unsent: VecDeque::new(),
            input_ended: false,
            failed: false,
        }))
    }

    pub fn is_handshaking(&self) -> bool {
        self.connection.is_handshaking()
    }

    /// The chain that the client showed, which has been verified.
    pub fn client_chain(&self) -> Option<&[CertificateDer<'static>]> {
        self.connection.peer_certificates()
    }

    pub fn buffered_bytes(&self) -> usize {
        self.ciphertext.capacity() + self.plaintext.capacity() + self.unsent.capacity()
    }

    /// Decrypts every whole record, and then encrypts `outgoing`.
    pub fn advance(&mut self, outgoing: Outgoing<'_>) -> io::Result<()> {
        if self.failed {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let (mut used, mut failure) = (0, None);
        // After a failure only its alert is left to fetch.
        while failure.is_none() || self.connection.wants_write() {
            match self.step(&mut used, &outgoing) {
                Ok(true) => {}
                Ok(false) => break,
                Err(_) if failure.is_some() => break,
                Err(error) => failure = Some(error),
            }
        }
        self.ciphertext.drain(..used);
        if self.ciphertext.len() > MAX_UNFINISHED {
            failure.get_or_insert(rustls::InvalidMessage::HandshakePayloadTooLarge.into());
        }
        self.failed = failure.is_some();
        failure.map_or(Ok(()), |error| Err(io::Error::new(io::ErrorKind::InvalidData, error)))
    }

    /// Says whether there is more to do. The first `used` bytes of the input are done with.
    fn step(&mut self, used: &mut usize, outgoing: &Outgoing<'_>) -> Result<bool, rustls::Error> {
        let UnbufferedStatus { discard, state } =
            self.connection.process_tls_records(&mut self.ciphertext[*used..]);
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
