//! WebSocket, after the upgrade: binary messages are the stream, and text messages are JSON frames.

mod lazy;
mod metered;

use std::io;
use std::task::{Context, Poll, ready};

use futures_util::{SinkExt, StreamExt};
use motemq_wire::Code;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use tokio_tungstenite::tungstenite::{Bytes, Error, Message};

use super::plain::shut_down;
use super::socket::Socket;
use super::stream::{Filled, PayloadRefs, Received, StreamTransport};
use crate::engine::{Charge, Engine, Refusal};
use crate::protocol::Connection;
use lazy::LazyStream;

/// A connection keeps this much until it is idle. The library's default is 128 KiB.
const READ_BUFFER: usize = 4096;
/// The size of a binary message, and how much of small ones is gathered for one write.
const WRITE_BYTES: usize = 32 * 1024;
/// A message that must hold one whole frame is sent in fragments above this size, so that the
/// library never holds a copy of a large one.
const FRAGMENT_BYTES: usize = 256 * 1024;
/// The library queues a pong for each ping, whether or not the peer reads them.
const MAX_PONGS: usize = 1024;

pub struct WebSocket {
    stream: LazyStream,
    /// Whether it speaks JSON; unknown until the first message, if the client named no subprotocol.
    text: Option<bool>,
    /// Whether the library has handed over every whole message that it read.
    drained: bool,
    /// The library's buffers only grow, so they are counted at their largest.
    largest_out: usize,
    /// Whether the last fragment that was sent, and the one that was just filled, leave their
    /// message unfinished.
    sent_unfinished: bool,
    filled_unfinished: bool,
    /// The rest of a large JSON frame, which is encoded in one piece, and the size of all of it.
    rest: Option<Box<(Bytes, usize)>>,
    unflushed_pongs: usize,
    charge: Charge,
}

impl WebSocket {
    /// `early` is what came right behind the upgrade request.
    pub fn new(socket: Socket, early: Vec<u8>, text: Option<bool>, engine: &Engine) -> Self {
        // Room for the largest message in base64.
        let max_message = Connection::max_frame(engine) / 3 * 4;
        Self {
            stream: LazyStream::new(socket, early, max_message),
            text,
            drained: false,
            largest_out: 0,
            sent_unfinished: false,
            filled_unfinished: false,
            rest: None,
            unflushed_pongs: 0,
            charge: engine.new_charge(),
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

    fn account(&mut self) {
        let rest = self.rest.as_ref().map_or(0, |rest| rest.1);
        self.charge.set(READ_BUFFER + self.stream.socket().largest + self.largest_out + rest);
    }

    /// Puts the next fragment of a frame in `out`, and returns whether more will follow.
    fn fill_fragment(
        &mut self,
        engine: &mut Engine,
        connection: &mut Connection,
        out: &mut Vec<u8>,
    ) -> bool {
        let mut rest = match self.rest.take() {
            Some(rest) => rest,
            None if connection.fill_frame(engine, out, FRAGMENT_BYTES) => return true,
            None if out.len() <= 2 * FRAGMENT_BYTES => return false,
            None => {
                let len = out.len();
                Box::new((std::mem::take(out).into(), len))
            }
        };
        out.extend_from_slice(&rest.0.split_to(rest.0.len().min(FRAGMENT_BYTES)));
        connection.client().into_iter().for_each(|client| engine.handle_drained(client));
        self.rest = Some(rest).filter(|rest| !rest.0.is_empty());
        self.rest.is_some()
    }

    fn start_send(&mut self, message: Message) -> io::Result<()> {
        self.largest_out = self.largest_out.max(2 * message.len());
        self.account();
        self.stream.get().start_send_unpin(message).map_err(io::Error::other)
    }
}

impl StreamTransport for WebSocket {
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
        self.stream.get().get_mut().pause_at = self.received() + buffer.len() as u64;
        while connection.is_open(engine) {
            let before = self.received();
            let polled = self.stream.get().poll_next_unpin(cx);
            // On a slow link, one message can take longer than the keep-alive.
            if polled.is_pending() && self.received() > before {
                connection.handle_heard(engine);
            }
            self.drained = polled.is_pending();
            self.account();
            let admitted = match self.unfinished_len() {
                ..=READ_BUFFER => Ok(()),
                len => engine.admit_input(len, 0),
            };
            let handled = admitted.and_then(|()| match &polled {
                // Making room may have closed this very client.
                _ if !connection.is_open(engine) => Ok(()),
                Poll::Ready(Some(Ok(message))) => self.handle_message(engine, connection, message),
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
        self.stream.socket().read
    }

    fn unfinished_len(&self) -> usize {
        self.stream.socket().unfinished
    }

    fn unsent_len(&self) -> usize {
        self.largest_out
    }

    fn fill(
        &mut self,
        engine: &mut Engine,
        connection: &mut Connection,
        out: &mut Vec<u8>,
    ) -> Filled {
        if connection.needs_whole_frames() {
            self.filled_unfinished = self.fill_fragment(engine, connection, out);
            return Filled { more: !out.is_empty(), payloads: PayloadRefs::new() };
        }
        connection.fill(engine, out, WRITE_BYTES);
        Filled { more: out.len() >= WRITE_BYTES, payloads: PayloadRefs::new() }
    }

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.get().poll_ready_unpin(cx).map_err(io::Error::other)
    }

    fn send(&mut self, _: &mut Context<'_>, buffered: &[u8], _: PayloadRefs) -> io::Result<()> {
        let kind = match std::mem::replace(&mut self.sent_unfinished, self.filled_unfinished) {
            true => Data::Continue,
            false if self.text == Some(true) => Data::Text,
            false => Data::Binary,
        };
        let (bytes, is_final) = (Bytes::copy_from_slice(buffered), !self.filled_unfinished);
        self.start_send(Message::Frame(Frame::message(bytes, OpCode::Data(kind), is_final)))
    }

    fn probe(&mut self) -> io::Result<()> {
        self.start_send(Message::Ping(Bytes::new()))
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.stream.get().poll_flush_unpin(cx)).map_err(io::Error::other)?;
        self.unflushed_pongs = 0;
        if self.drained && self.unfinished_len() == 0 {
            self.stream.rest();
            self.largest_out = 0;
            self.charge.set(0);
        }
        Poll::Ready(Ok(()))
    }

    async fn close(mut self) {
        // If the peer closed first, this fails after sending the answer.
        let _ = self.stream.get().close(None).await;
        shut_down(&mut self.stream.get().get_mut().socket).await;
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
