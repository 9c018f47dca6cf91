//! Datagrams on a serial port.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use motemq_wire::serial::{self, Decoder};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};

use super::Url;

/// The time that an acknowledgement takes, as bytes on the line and as the receiver's delay.
const ACK_BYTES: u32 = 64;
const ACK_DELAY: Duration = Duration::from_millis(15);

/// An open port, with 8 data bits, no parity, one stop bit and no flow control.
pub struct SerialPort {
    port: serial2_tokio::SerialPort,
    decoder: Decoder<Vec<u8>>,
    input: Vec<u8>,
    unread: Range<usize>,
    /// The rest of the one frame that is being written.
    unsent: Vec<u8>,
    baud: u32,
    /// Ends when the last frame has left the line, and a long one's acknowledgement has had time to come.
    busy: Option<Pin<Box<Sleep>>>,
}

impl SerialPort {
    /// Opens the port that a `serial://` URL names.
    pub fn open(url: &Url) -> io::Result<Self> {
        let port = serial2_tokio::SerialPort::open(url.host(), url.baud).map_err(|error| {
            let cure = match error.kind() {
                ErrorKind::NotFound => "plug the device in",
                ErrorKind::PermissionDenied => "add this user to the group dialout",
                _ => "check that this is a serial port, and its baud rate",
            };
            io::Error::new(error.kind(), format!("{error}; {cure}"))
        })?;
        let (decoder, input) = (Decoder::new(vec![0; serial::BUFFER_LEN]), vec![0; 1024]);
        Ok(Self {
            port,
            decoder,
            input,
            unread: 0..0,
            unsent: Vec::new(),
            baud: url.baud,
            busy: None,
        })
    }

    /// Ready once the line is free, so that [`send`](Self::send) may be called. The system takes
    /// seconds' worth of bytes at once, and datagrams that waited there would time out and be resent.
    pub fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_written(cx))?;
        if let Some(busy) = &mut self.busy {
            ready!(busy.as_mut().poll(cx));
            self.busy = None;
        }
        Poll::Ready(Ok(()))
    }

    /// Starts to send a datagram. Polling for anything sends the rest.
    pub fn send(&mut self, cx: &mut Context<'_>, datagram: &[u8]) -> io::Result<()> {
        self.unsent.extend(serial::encode(datagram));
        // A byte takes ten bits, with its start and its stop.
        let time = |bytes: u32| Duration::from_secs(10) * bytes / self.baud;
        let len = self.unsent.len() as u32;
        let pause = if len > ACK_BYTES { time(ACK_BYTES) + ACK_DELAY } else { Duration::ZERO };
        self.busy = Some(Box::pin(sleep(time(len) + pause)));
        let _ = self.poll_written(cx)?;
        Ok(())
    }

    /// Puts the next datagram in `room`, which must hold any. It reads once at most, so that noise
    /// cannot hold up other tasks.
    pub fn poll_recv(
        &mut self,
        cx: &mut Context<'_>,
        room: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let _ = self.poll_written(cx)?;
        if self.unread.is_empty() {
            let mut input = ReadBuf::new(&mut self.input);
            ready!(Pin::new(&mut self.port).poll_read(cx, &mut input))?;
            if input.filled().is_empty() {
                return Poll::Ready(Err(io::Error::other("the port has been unplugged")));
            }
            self.unread = 0..input.filled().len();
        }
        for index in &mut self.unread {
            if let Some(datagram) = self.decoder.push(self.input[index]) {
                room.put_slice(datagram);
                return Poll::Ready(Ok(()));
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn poll_written(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.port).poll_write(cx, &self.unsent))? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                len => drop(self.unsent.drain(..len)),
            }
        }
        Poll::Ready(Ok(()))
    }
}
