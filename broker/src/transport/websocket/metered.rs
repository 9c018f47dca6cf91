//! Measures what the WebSocket library reads, since it reports nothing of a message until its end.

use std::io::{self, Cursor};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;
use tokio_tungstenite::tungstenite::protocol::frame::coding::OpCode;

/// Two bytes, a length and a mask.
const MAX_HEADER: usize = 14;

/// A socket that knows where the messages read from it end.
pub struct MeteredSocket<S> {
    pub socket: S,
    pub read: u64,
    /// Reading yields here, which bounds a turn.
    pub pause_at: u64,
    /// The bytes of the message that is not complete, and the most that there have been.
    pub unfinished: usize,
    pub largest: usize,
    header: [u8; MAX_HEADER],
    header_len: usize,
    payload_left: u64,
    /// Whether the message goes on in another frame.
    fragmented: bool,
}

impl<S> MeteredSocket<S> {
    pub fn new(socket: S) -> Self {
        Self {
            socket,
            read: 0,
            pause_at: 0,
            unfinished: 0,
            largest: 0,
            header: [0; MAX_HEADER],
            header_len: 0,
            payload_left: 0,
            fragmented: false,
        }
    }

    pub fn observe(&mut self, mut bytes: &[u8]) {
        self.read += bytes.len() as u64;
        while !bytes.is_empty() {
            let taken = match self.payload_left.min(bytes.len() as u64) {
                0 => self.observe_header(bytes),
                payload => {
                    self.payload_left -= payload;
                    payload as usize
                }
            };
            bytes = &bytes[taken..];
            self.unfinished += taken;
            self.largest = self.largest.max(self.unfinished);
            if self.header_len == 0 && self.payload_left == 0 && !self.fragmented {
                self.unfinished = 0;
            }
        }
    }

    /// Returns how many of `bytes` belong to the header.
    fn observe_header(&mut self, bytes: &[u8]) -> usize {
        let before = std::mem::take(&mut self.header_len);
        let more = bytes.len().min(MAX_HEADER - before);
        self.header[before..][..more].copy_from_slice(&bytes[..more]);
        let mut cursor = Cursor::new(&self.header[..before + more]);
        match FrameHeader::parse(&mut cursor) {
            Ok(Some((header, len))) => {
                if matches!(header.opcode, OpCode::Data(_)) {
                    self.fragmented = !header.is_final;
                }
                self.payload_left = len;
                return cursor.position() as usize - before;
            }
            Ok(None) => self.header_len = before + more,
            // The library ends the connection when it gets here.
            Err(_) => self.payload_left = u64::MAX,
        }
        more
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for MeteredSocket<S> {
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
        self.observe(&out.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for MeteredSocket<S> {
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
