//! Over a blocking [`embedded_io`] stream.

use embedded_io::{Read, ReadReady, Write};

use super::{Error, StreamClient};
use crate::sans_io::{Buffer, Core, Event};

impl<S: Read + ReadReady + Write, B: Buffer> StreamClient<S, B> {
    /// Reads once if that won't block, gives each event to `handler`, and writes what is queued.
    /// It blocks only to write. Call it after a request, when bytes arrive, and at the
    /// [`deadline`](Self::deadline).
    ///
    /// `handler` may make requests, and must ack or nack messages, now or later: see
    /// [`acking`](crate::device::acking).
    pub fn poll(
        &mut self,
        now: u64,
        mut handler: impl FnMut(&mut Core<B>, Event),
    ) -> Result<(), Error<S::Error>> {
        let mut client = self.connected()?;
        // Read before writing, since a broker that closed the stream may have sent its reason.
        let ready = client.connection.stream.read_ready();
        let mut len = 0;
        if client.close_on_error(ready)? {
            let read = client.connection.stream.read(&mut client.inbox[client.connection.filled..]);
            len = client.check_len(read)?;
        }
        client.handle_read(now, len, &mut handler)?;

        while let bytes @ [_, ..] = client.connection.link.poll_transmit(client.core) {
            let written = client.connection.stream.write(bytes);
            let len = client.check_len(written)?;
            client.connection.link.handle_sent(client.core, now, len);
            client.connection.unflushed = true;
        }
        if core::mem::take(&mut client.connection.unflushed) {
            let flushed = client.connection.stream.flush();
            client.close_on_error(flushed)?;
        }
        Ok(())
    }
}
