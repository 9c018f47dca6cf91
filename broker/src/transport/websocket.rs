//! WebSocket, after the upgrade: binary messages are the stream, and text messages are JSON frames.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::{SinkExt, StreamExt};
use motemq_wire::Code;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Bytes, Error, Message, Utf8Bytes};

use super::stream::{Pipe, Received};
use super::tcp::shut_down;
use crate::engine::{Charge, Engine, Refusal};
use crate::protocol::Connection;

/// Every connection keeps this much, idle or not. The library's default is 128 KiB.
const READ_BUFFER: usize = 4096;
/// The size of a binary message, and how much of small ones is gathered for one write.
const PIECE: usize = 32 * 1024;
/// The library queues a pong for each ping, whether or not the peer reads them.
const MAX_PONGS: usize = 1024;

pub struct WebSocket<S> {
    stream: WebSocketStream<Counted<S>>,
    /// Whether it speaks JSON; unknown until the first message, if the client named no subprotocol.
    text: Option<bool>,
    /// How much had been read when the last message was complete.
    read_before: u64,
    /// The library's buffers only grow, so they are counted at their largest.
    largest_in: usize,
    largest_out: usize,
    unflushed_pongs: usize,
    charge: Charge,
}

impl<S: AsyncRead + AsyncWrite + Unpin> WebSocket<S> {
    /// What [`new`](Self::new) needs to know of the engine.
    pub fn terms(engine: &Engine) -> (WebSocketConfig, Charge) {
        // Room for the largest message in base64.
        let max = Connection::max_frame(engine) / 3 * 4;
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BUFFER)
            .write_buffer_size(PIECE)
            // JSON may escape each byte as six.
            .max_write_buffer_size(6 * max)
            .max_frame_size(Some(max))
            .max_message_size(Some(max));
        (config, engine.new_charge())
    }

    /// `early` is what came right behind the upgrade request.
    pub async fn new(
        socket: S,
        early: Vec<u8>,
        text: Option<bool>,
        terms: (WebSocketConfig, Charge),
    ) -> Self {
        let (config, charge) = terms;
        let socket = Counted { socket, read: 0, pause_at: 0 };
        let stream =
            WebSocketStream::from_partially_read(socket, early, Role::Server, Some(config)).await;
        Self {
            stream,
            text,
            read_before: 0,
            largest_in: 0,
            largest_out: 0,
            unflushed_pongs: 0,
            charge,
        }
    }

    fn handle_message(
        &mut self,
        engine: &mut Engine,
        connection: &mut Connection,
        message: &Message,
    ) -> Result<(), Refusal> {
        match (message, self.text) {
            (Message::Binary(bytes), None | Some(false)) => connection.handle_bytes(engine, bytes),
            (Message::Text(text), None | Some(true)) => connection.handle_json(engine, text),
            (Message::Binary(_) | Message::Text(_), _) => {
                let why = "send text with the subprotocol motemq.json, and binary with any other";
                return Err(Refusal::new(Code::PROTOCOL, why));
            }
            _ if self.unflushed_pongs > MAX_PONGS => {
                return Err(Refusal::new(
                    Code::NOT_READING,
                    "it pings and does not read; read as you send",
                ));
            }
            _ => {
                self.unflushed_pongs += usize::from(message.is_ping());
                connection.handle_heard(engine);
                return Ok(());
            }
        }
        self.text = Some(message.is_text());
        Ok(())
    }

    /// Counts what the library holds, and checks that it fits the budget.
    fn account(&mut self, engine: &mut Engine) -> Result<(), Refusal> {
        let held = (self.received() - self.read_before) as usize;
        let growth = held.saturating_sub(self.largest_in.max(2 * PIECE));
        self.largest_in = self.largest_in.max(held);
        self.charge.set(READ_BUFFER + self.largest_in + self.largest_out);
        if growth > 0 { engine.reserve_input(0).map(drop) } else { Ok(()) }
    }

    fn start_send(&mut self, message: Message) -> io::Result<()> {
        self.largest_out = self.largest_out.max(2 * message.len());
        self.stream.start_send_unpin(message).map_err(io::Error::other)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Pipe for WebSocket<S> {
    fn poll_receive(
        &mut self,
        cx: &mut Context<'_>,
        engine: &mut Engine,
        buffer: &mut [u8],
        connection: &mut Connection,
    ) -> Poll<io::Result<Received>> {
        if self.text == Some(true) {
            connection.choose_json();
        }
        self.stream.get_mut().pause_at = self.received() + buffer.len() as u64;
        while connection.is_open(engine) {
            let polled = self.stream.poll_next_unpin(cx);
            let handled = self.account(engine).and_then(|()| match &polled {
                Poll::Ready(Some(Ok(message))) => {
                    self.read_before = self.received();
                    self.handle_message(engine, connection, message)
                }
                Poll::Ready(Some(Err(error))) => refusal(error).map_or(Ok(()), Err),
                _ => Ok(()),
            });
            match (handled, polled) {
                (Err(refusal), _) => connection.fail(engine, refusal),
                (_, Poll::Pending) => return Poll::Pending,
                (_, Poll::Ready(None | Some(Err(_) | Ok(Message::Close(_))))) => {
                    return Poll::Ready(Ok(Received::End));
                }
                (_, Poll::Ready(Some(Ok(_)))) => {}
            }
        }
        Poll::Ready(Ok(Received::More))
    }

    fn received(&self) -> u64 {
        self.stream.get_ref().read
    }

    fn is_mid_frame(&self) -> bool {
        self.received() > self.read_before
    }

    fn fill(&self, engine: &mut Engine, connection: &mut Connection, out: &mut Vec<u8>) -> bool {
        if connection.needs_whole_frames() {
            connection.fill_frame(engine, out);
            return !out.is_empty();
        }
        connection.fill(engine, out, PIECE);
        out.len() >= PIECE
    }

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.poll_ready_unpin(cx).map_err(io::Error::other)
    }

    fn send(&mut self, _: &mut Context<'_>, bytes: &[u8]) -> io::Result<()> {
        let bytes = Bytes::copy_from_slice(bytes);
        self.start_send(match self.text {
            Some(true) => Message::Text(Utf8Bytes::try_from(bytes).map_err(io::Error::other)?),
            _ => Message::Binary(bytes),
        })
    }

    fn probe(&mut self) -> io::Result<()> {
        self.start_send(Message::Ping(Bytes::new()))
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.stream.poll_flush_unpin(cx)).map_err(io::Error::other)?;
        self.unflushed_pongs = 0;
        Poll::Ready(Ok(()))
    }

    async fn close(mut self) {
        // If the peer closed first, this fails after sending the answer.
        let _ = self.stream.close(None).await;
        shut_down(&mut self.stream.get_mut().socket).await;
    }
}

/// What to tell a peer of an error, unless it has just gone.
fn refusal(error: &Error) -> Option<Refusal> {
    use tokio_tungstenite::tungstenite::error::ProtocolError::ResetWithoutClosingHandshake;
    match error {
        Error::Capacity(error) => {
            Some(Refusal::new(Code::TOO_LARGE, format_args!("{error}; send less at once")))
        }
        Error::Protocol(ResetWithoutClosingHandshake) => None,
        Error::Protocol(_) | Error::Utf8(_) => Some(Refusal::new(Code::MALFORMED, error)),
        _ => None,
    }
}

/// A socket that counts what is read, since the library shows nothing of a message until its end.
struct Counted<S> {
    socket: S,
    read: u64,
    /// Reading yields here, which bounds a turn.
    pause_at: u64,
}

impl<S: AsyncRead + Unpin> AsyncRead for Counted<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.read >= self.pause_at {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let before = out.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(cx, out))?;
        self.read += (out.filled().len() - before) as u64;
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Counted<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
