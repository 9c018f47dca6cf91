//! Every kind of byte stream as one type, so that what is built on them is compiled once.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};
use tokio::net::TcpStream;

/// The larger ones are boxed, so that a plain connection does not pay for them.
pub enum Socket {
    Tcp(TcpStream),
    Memory(Box<DuplexStream>),
    #[cfg(feature = "tls")]
    Tls(Box<super::tls::TlsStream>),
    #[cfg(feature = "quic")]
    Quic(Box<super::quic::QuicStream>),
}

macro_rules! forward {
    ($socket:ident.$method:ident($($argument:ident),+)) => {
        match $socket.get_mut() {
            Socket::Tcp(stream) => Pin::new(stream).$method($($argument),+),
            Socket::Memory(stream) => Pin::new(stream).$method($($argument),+),
            #[cfg(feature = "tls")]
            Socket::Tls(stream) => Pin::new(stream).$method($($argument),+),
            #[cfg(feature = "quic")]
            Socket::Quic(stream) => Pin::new(stream).$method($($argument),+),
        }
    };
}

impl Socket {
    /// Waits for the first byte, and leaves it to be read. Only TCP and TLS carry HTTP, and need that.
    pub async fn peek(&mut self) -> Option<u8> {
        match self {
            Self::Tcp(stream) => peek(stream).await,
            Self::Memory(_) => None,
            #[cfg(feature = "tls")]
            Self::Tls(stream) => stream.peek().await.ok()?,
            #[cfg(feature = "quic")]
            Self::Quic(_) => None,
        }
    }
}

pub async fn peek(stream: &TcpStream) -> Option<u8> {
    let mut first = [0];
    matches!(stream.peek(&mut first).await, Ok(1)).then_some(first[0])
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        room: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        forward!(self.poll_read(cx, room))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        forward!(self.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        forward!(self.poll_write_vectored(cx, parts))
    }

    fn is_write_vectored(&self) -> bool {
        matches!(self, Self::Tcp(_))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        forward!(self.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        forward!(self.poll_shutdown(cx))
    }
}
