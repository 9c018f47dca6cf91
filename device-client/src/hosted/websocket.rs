//! A WebSocket's binary messages as a byte stream.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::{SinkExt, StreamExt};
use motemq_wire::SUBPROTOCOL;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{Bytes, ClientRequestBuilder, Error, Message};

use super::Url;
use super::transport::ByteStream;

/// The most that the broker takes in one WebSocket message.
const MAX_SENT_BYTES: usize = 64 << 10;
/// Far above what the broker puts in one.
const MAX_RECEIVED_BYTES: usize = 64 << 20;

/// The client's end of a WebSocket.
pub struct WebSocket {
    socket: WebSocketStream<Pin<Box<dyn ByteStream>>>,
    /// What is left of the latest message.
    unread: Bytes,
    max_sent: usize,
}

impl WebSocket {
    pub(super) async fn native(url: &Url, stream: Pin<Box<dyn ByteStream>>) -> io::Result<Self> {
        Self::open(url.to_string(), SUBPROTOCOL, MAX_SENT_BYTES, stream).await
    }

    /// Upgrades a connected stream. No message that it sends has more than `max_sent` bytes.
    pub async fn open(
        mut uri: String,
        subprotocol: &str,
        max_sent: usize,
        stream: Pin<Box<dyn ByteStream>>,
    ) -> io::Result<Self> {
        if uri.matches('/').count() == 2 {
            uri.push('/');
        }
        let uri = uri.parse().map_err(io::Error::other)?;
        let request = ClientRequestBuilder::new(uri).with_sub_protocol(subprotocol);
        // With no write buffer, a message that the socket can't take holds back the next.
        let config = WebSocketConfig::default()
            .read_buffer_size(MAX_SENT_BYTES)
            .write_buffer_size(0)
            .max_write_buffer_size(4 * MAX_SENT_BYTES)
            .max_frame_size(Some(MAX_RECEIVED_BYTES))
            .max_message_size(Some(MAX_RECEIVED_BYTES));
        let handshake = tokio_tungstenite::client_async_with_config(request, stream, Some(config));
        let (socket, _) = handshake.await.map_err(io_error)?;
        Ok(Self { socket, unread: Bytes::new(), max_sent })
    }
}

impl AsyncRead for WebSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        room: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            match ready!(self.socket.poll_next_unpin(cx)).transpose().map_err(io_error)? {
                Some(Message::Binary(bytes)) => self.unread = bytes,
                Some(Message::Close(_)) | None => return Poll::Ready(Ok(())),
                Some(Message::Text(_)) => {
                    return Poll::Ready(Err(io::Error::other("the peer sent text, not binary")));
                }
                // The library answers pings.
                Some(_) => {}
            }
        }
        let len = self.unread.len().min(room.remaining());
        room.put_slice(&self.unread.split_to(len));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for WebSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.socket.poll_ready_unpin(cx)).map_err(io_error)?;
        let len = bytes.len().min(self.max_sent);
        let message = Message::Binary(Bytes::copy_from_slice(&bytes[..len]));
        Poll::Ready(self.socket.start_send_unpin(message).map(|()| len).map_err(io_error))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.poll_flush_unpin(cx).map_err(io_error)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.poll_close_unpin(cx).map_err(io_error)
    }
}

/// Unwraps an error of the underlying stream, so that a TLS error is still recognised as one.
fn io_error(error: Error) -> io::Error {
    match error {
        Error::Io(error) => error,
        Error::Http(refusal) if refusal.body().as_ref().is_some_and(|body| !body.is_empty()) => {
            let body = String::from_utf8_lossy(refusal.body().as_deref().unwrap_or_default());
            let reason = body.trim().replace(char::is_control, "\u{FFFD}");
            io::Error::other(format!("HTTP {}: {reason:.300}", refusal.status().as_u16()))
        }
        other => io::Error::other(other),
    }
}
