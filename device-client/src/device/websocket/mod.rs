//! A WebSocket as a byte stream, over another. [`framer`] has the protocol, with no I/O.

#[cfg(feature = "embedded-io-async")]
mod asynch;
mod blocking;
mod framer;
mod upgrade;

use core::fmt;

use embedded_io::{ErrorKind, ErrorType};

use crate::sans_io::Buffer;
use framer::Framer;

/// A stream that speaks WebSocket to the broker, for a [`StreamClient`](super::StreamClient).
///
/// It upgrades when first used, and answers pings while it is read. Its async calls are
/// cancel-safe if those of the inner stream are.
pub struct WebSocket<S, B> {
    stream: S,
    framer: Framer<B>,
    unflushed: bool,
}

impl<S: ErrorType, B: Buffer> WebSocket<S, B> {
    /// Wraps a fresh `stream` to `host`, which includes any port. The broker takes any `path`,
    /// such as `/`. `buffer` needs 300 bytes beyond those two, and `random` seeds the masks.
    pub fn new(
        stream: S,
        buffer: B,
        host: &str,
        path: &str,
        random: u64,
    ) -> Result<Self, WebSocketError<S::Error>> {
        Ok(Self { stream, framer: Framer::new(buffer, host, path, random)?, unflushed: false })
    }

    /// Hands back the inner stream.
    pub fn into_inner(self) -> S {
        self.stream
    }

    fn handle_written(
        &mut self,
        written: Result<usize, S::Error>,
    ) -> Result<(), WebSocketError<S::Error>> {
        match written.map_err(WebSocketError::Io)? {
            0 => return Err(WebSocketError::Closed),
            len => self.framer.handle_sent(len),
        }
        self.unflushed = true;
        Ok(())
    }
}

impl<S: ErrorType, B> ErrorType for WebSocket<S, B> {
    type Error = WebSocketError<S::Error>;
}

/// Why a [`WebSocket`] failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum WebSocketError<E> {
    /// The inner stream failed.
    Io(E),
    /// The buffer cannot hold the upgrade request.
    BufferTooSmall {
        /// The size required, in bytes.
        needed: usize,
    },
    /// The host or the path is not valid in an HTTP request.
    BadAddress,
    /// The server did not upgrade.
    Refused {
        /// Its HTTP status.
        status: u16,
    },
    /// The server's bytes break the protocol.
    Malformed,
    /// The server has closed the WebSocket.
    Closed,
}

impl<E: fmt::Display> fmt::Display for WebSocketError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) => error.fmt(f),
            Self::BufferTooSmall { needed } => {
                write!(f, "the buffer is too small; it must hold {needed} bytes")
            }
            Self::BadAddress => {
                f.write_str("bad host or path; use ASCII without spaces, and start the path with /")
            }
            Self::Refused { status } => {
                write!(f, "the server answered the upgrade with {status}; see its log")
            }
            Self::Malformed => f.write_str("the peer does not speak WebSocket; check the port"),
            Self::Closed => f.write_str("the WebSocket is closed; connect a fresh stream"),
        }
    }
}

impl<E: fmt::Debug + fmt::Display> core::error::Error for WebSocketError<E> {}

impl<E: embedded_io::Error> embedded_io::Error for WebSocketError<E> {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::Io(error) => error.kind(),
            Self::BufferTooSmall { .. } | Self::BadAddress => ErrorKind::InvalidInput,
            Self::Refused { .. } => ErrorKind::ConnectionRefused,
            Self::Malformed => ErrorKind::InvalidData,
            Self::Closed => ErrorKind::BrokenPipe,
        }
    }
}
