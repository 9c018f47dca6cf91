//! Over a blocking [`embedded_io`] stream.

use embedded_io::{Read, ReadReady, Write};

use super::framer::Next;
use super::{WebSocket, WebSocketError};
use crate::sans_io::Buffer;

impl<S: Read + ReadReady + Write, B: Buffer> WebSocket<S, B> {
    /// Works on the upgrade without waiting, and returns whether it is over. A write blocks until
    /// then, so call this first, for as long as the server may take.
    pub fn poll_upgrade(&mut self) -> Result<bool, WebSocketError<S::Error>> {
        self.read_ready()?;
        Ok(!self.framer.is_upgrading())
    }
}

impl<S: Read + Write, B: Buffer> WebSocket<S, B> {
    fn read_overhead(&mut self) -> Result<(), WebSocketError<S::Error>> {
        if let Next::Overhead(room) = self.framer.next() {
            let len = self.stream.read(room).map_err(WebSocketError::Io)?;
            self.framer.handle_overhead(len)?;
        }
        Ok(())
    }

    fn write_unsent(&mut self) -> Result<(), WebSocketError<S::Error>> {
        while let unsent @ [_, ..] = self.framer.unsent() {
            let written = self.stream.write(unsent);
            self.handle_written(written)?;
        }
        Ok(())
    }
}

impl<S: Read + ReadReady + Write, B: Buffer> ReadReady for WebSocket<S, B> {
    /// Consumes headers and control frames first, since the available bytes may hold no payload.
    fn read_ready(&mut self) -> Result<bool, Self::Error> {
        loop {
            self.flush()?;
            let is_ready = self.stream.read_ready().map_err(WebSocketError::Io)?;
            match self.framer.next() {
                Next::Overhead(_) if is_ready => self.read_overhead()?,
                Next::Overhead(_) | Next::Payload(_) => return Ok(is_ready),
                Next::End => return Ok(true),
            }
        }
    }
}

impl<S: Read + Write, B: Buffer> Read for WebSocket<S, B> {
    fn read(&mut self, room: &mut [u8]) -> Result<usize, Self::Error> {
        while !room.is_empty() {
            self.flush()?;
            match self.framer.next() {
                Next::Overhead(_) => self.read_overhead()?,
                Next::Payload(left) => {
                    let most = left.min(room.len());
                    let len = self.stream.read(&mut room[..most]).map_err(WebSocketError::Io)?;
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
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Self::Error> {
        while self.framer.is_upgrading() {
            self.flush()?;
            self.read_overhead()?;
        }
        self.write_unsent()?;
        self.framer.put(bytes)
    }

    fn flush(&mut self) -> Result<(), Self::Error> {
        self.write_unsent()?;
        if core::mem::take(&mut self.unflushed) {
            self.stream.flush().map_err(WebSocketError::Io)?;
        }
        Ok(())
    }
}
