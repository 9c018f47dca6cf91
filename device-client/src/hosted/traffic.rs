//! Counts the bytes that a broker's uplink moves, and notes when the link last showed life.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;

/// A handle to the counts of an uplink's connections. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Traffic(Arc<Mutex<Counts>>);

#[derive(Debug, Default)]
struct Counts {
    sent: u64,
    received: u64,
    moved_at: Option<Instant>,
}

/// A stream that adds to a [`Traffic`].
pub struct Counted<S> {
    stream: S,
    traffic: Traffic,
    /// Whether the last write found the socket full.
    was_full: bool,
}

impl Traffic {
    /// Takes the bytes that were sent and received since the last call.
    pub fn take(&self) -> (u64, u64) {
        let counts = &mut *self.lock();
        (std::mem::take(&mut counts.sent), std::mem::take(&mut counts.received))
    }

    /// When bytes last arrived, or left a socket that was full. A write to a socket with room
    /// proves nothing, since that also succeeds on a dead link.
    pub fn moved_at(&self) -> Option<Instant> {
        self.lock().moved_at
    }

    /// Has `stream` add to these counts.
    pub fn count<S>(&self, stream: S) -> Counted<S> {
        Counted { stream, traffic: self.clone(), was_full: false }
    }

    pub(super) fn add_sent(&self, len: usize) {
        self.lock().sent += len as u64;
    }

    pub(super) fn add_received(&self, len: usize) {
        let counts = &mut *self.lock();
        (counts.received, counts.moved_at) = (counts.received + len as u64, Some(Instant::now()));
    }

    fn lock(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Counted<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        room: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = room.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, room))?;
        self.traffic.add_received(room.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Counted<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(cx, bytes)?;
        let was_full = std::mem::replace(&mut self.was_full, written.is_pending());
        let len = ready!(written);
        self.traffic.add_sent(len);
        if was_full {
            self.traffic.lock().moved_at = Some(Instant::now());
        }
        Poll::Ready(Ok(len))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
