//! A non-blocking byte stream: a socket, or WebSocket over one. The client's WebSocket stream is
//! async, and adapting it to this event loop takes more code than is here.

use std::io::{self, ErrorKind, Read, Write};

use tokio_tungstenite::tungstenite::client::{ClientRequestBuilder, client_with_config};
use tokio_tungstenite::tungstenite::error::ProtocolError;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{Bytes, Error, HandshakeError, Message, WebSocket};

use super::socket::{self, Socket};
use super::{PeerConfig, Plan, READ_BYTES, Result};

pub enum Transport {
    Plain(Box<dyn Socket>),
    WebSocket { socket: Box<WebSocket<Box<dyn Socket>>>, unread: Bytes },
}

impl Transport {
    pub fn plain(plan: &Plan) -> Result<Self> {
        let socket = socket::connect(plan)?;
        socket::unblock(socket.as_fd())?;
        Ok(Self::Plain(socket))
    }

    pub fn websocket(peer_config: &PeerConfig) -> Result<Self> {
        let socket = socket::connect(peer_config.plan)?;
        let request = ClientRequestBuilder::new(peer_config.plan.target.uri.clone())
            .with_sub_protocol(motemq_wire::SUBPROTOCOL);
        let config = WebSocketConfig::default()
            .read_buffer_size(peer_config.read_bytes())
            .write_buffer_size(0);
        let socket = match client_with_config(request, socket, Some(config)) {
            Ok((socket, _response)) => Box::new(socket),
            Err(HandshakeError::Failure(error)) => return Err(error.into()),
            Err(HandshakeError::Interrupted(_)) => {
                return Err("no answer to the WebSocket upgrade; check the port".into());
            }
        };
        socket::unblock(socket.get_ref().as_fd())?;
        Ok(Self::WebSocket { socket, unread: Bytes::new() })
    }

    pub fn socket(&self) -> &dyn Socket {
        match self {
            Self::Plain(socket) => &**socket,
            Self::WebSocket { socket, .. } => &**socket.get_ref(),
        }
    }

    /// Whether a read that leaves room in the buffer shows that the socket is drained.
    pub fn reads_all(&self) -> bool {
        matches!(self, Self::Plain(socket) if socket.reads_all())
    }

    /// As [`Read::read`].
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (socket, unread) = match self {
            Self::Plain(socket) => return socket.read(buffer),
            Self::WebSocket { socket, unread } => (socket, unread),
        };
        while unread.is_empty() {
            match socket.read() {
                Ok(Message::Binary(bytes)) => *unread = bytes,
                Ok(Message::Close(_))
                | Err(Error::Protocol(ProtocolError::ResetWithoutClosingHandshake)) => {
                    return Ok(0);
                }
                Ok(_) => {}
                Err(error) => return Err(io_error(error)),
            }
        }
        // The library can reuse its buffer only if no slice of it is kept.
        let bytes = std::mem::take(unread);
        let len = (&*bytes).read(buffer)?;
        if len < bytes.len() {
            *unread = bytes.slice(len..);
        }
        Ok(len)
    }

    /// As [`Write::write`]. With no bytes, it only sends what is buffered.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) if bytes.is_empty() => socket.flush().map(|()| 0),
            Self::Plain(socket) => socket.write(bytes),
            Self::WebSocket { socket, .. } => {
                socket.flush().map_err(io_error)?;
                let bytes = &bytes[..bytes.len().min(READ_BYTES)];
                if bytes.is_empty() {
                    return Ok(0);
                }
                match socket.write(Message::Binary(Bytes::copy_from_slice(bytes))).map_err(io_error)
                {
                    Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
                    // What the socket did not take stays buffered.
                    _ => Ok(bytes.len()),
                }
            }
        }
    }
}

fn io_error(error: Error) -> io::Error {
    match error {
        Error::Io(error) => error,
        other => io::Error::other(other),
    }
}
