//! Keeps the WebSocket library's stream only while it is in use, since its buffers never shrink.

use futures_util::FutureExt;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};

use super::metered::MeteredSocket;
use super::{FRAGMENT_BYTES, READ_BUFFER, WRITE_BYTES};
use crate::transport::socket::Socket;

pub type Stream = WebSocketStream<MeteredSocket<Socket>>;

pub struct LazyStream {
    /// One of these two is present.
    stream: Option<Box<Stream>>,
    socket: Option<MeteredSocket<Socket>>,
    max_message: usize,
}

impl LazyStream {
    /// `early` is what has been read from the socket already.
    pub fn new(socket: Socket, early: Vec<u8>, max_message: usize) -> Self {
        let mut socket = MeteredSocket::new(socket);
        socket.observe(&early);
        Self { stream: Some(open(socket, early, max_message)), socket: None, max_message }
    }

    pub fn get(&mut self) -> &mut Stream {
        self.stream.get_or_insert_with(|| {
            let socket = self.socket.take().expect("there is a socket if there is no stream");
            open(socket, Vec::new(), self.max_message)
        })
    }

    pub fn socket(&self) -> &MeteredSocket<Socket> {
        let in_stream = self.stream.as_ref().map(|stream| stream.get_ref());
        in_stream.or(self.socket.as_ref()).expect("there is a socket if there is no stream")
    }

    /// Frees the stream. It must hold no input, and all its output must be flushed.
    pub fn rest(&mut self) {
        if let Some(stream) = self.stream.take() {
            self.socket.insert(stream.into_inner()).largest = 0;
        }
    }
}

fn open(socket: MeteredSocket<Socket>, early: Vec<u8>, max_message: usize) -> Box<Stream> {
    let config = WebSocketConfig::default()
        .read_buffer_size(READ_BUFFER)
        .write_buffer_size(WRITE_BYTES)
        .max_write_buffer_size(8 * FRAGMENT_BYTES)
        .max_frame_size(Some(max_message))
        .max_message_size(Some(max_message));
    let opening = WebSocketStream::from_partially_read(socket, early, Role::Server, Some(config));
    Box::new(opening.now_or_never().expect("there is no handshake to wait for"))
}
