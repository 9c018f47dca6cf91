//! Over an [`embedded_io_async`] stream.
//!
//! Reads and writes are cancel-safe: each copies the caller's bytes only as its last step.

use embedded_io_async::{Read, Write};

use super::framer::Next;
use super::{WebSocket, WebSocketError};
use crate::sans_io::Buffer;

impl<S: Read + Write, B: Buffer> WebSocket<S, B> {
    async fn await_overhead(&mut self) -> Result<(), WebSocketError<S::Error>> {
        if let Next::Overhead(room) = self.framer.next() {
            let len = self.stream.read(room).await.map_err(WebSocketError::Io)?;
            self.framer.handle_overhead(len)?;
        }
        Ok(())
    }

    async fn await_unsent(&mut self) -> Result<(), WebSocketError<S::Error>> {
        while let unsent @ [_, ..] = self.framer.unsent() {
            let written = self.stream.write(unsent).await;
            self.handle_written(written)?;
        }
        Ok(())
    }
}

impl<S: Read + Write, B: Buffer> Read for WebSocket<S, B> {
    async fn read(&mut self, room: &mut [u8]) -> Result<usize, Self::Error> {
        while !room.is_empty() {
            self.flush().await?;
            match self.framer.next() {
                Next::Overhead(_) => self.await_overhead().await?,
                Next::Payload(left) => {
                    let most = left.min(room.len());
                    let read = self.stream.read(&mut room[..most]).await;
                    let len = read.map_err(WebSocketError::Io)?;
                    self.framer.handle_payload(len);
                    return Ok(len);
                }
                Next::End => break,
            }
        }
        Ok(0)
    }
}

impl<S: Read + Write, B: Buffer> Write for WebSocket<S, B> {
    async fn write(&mut self, bytes: &[u8]) -> Result<usize, Self::Error> {
        while self.framer.is_upgrading() {
            self.flush().await?;
            self.await_overhead().await?;
        }
        self.await_unsent().await?;
        self.framer.put(bytes)
    }

    async fn flush(&mut self) -> Result<(), Self::Error> {
        self.await_unsent().await?;
        if self.unflushed {
            self.stream.flush().await.map_err(WebSocketError::Io)?;
            self.unflushed = false;
        }
        Ok(())
    }
}
