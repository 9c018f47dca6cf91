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
        let mut turn = self.turn()?;
        // Reading comes first, since a broker that hung up may have said why.
        let ready = turn.connection.stream.read_ready();
        let mut len = 0;
        if turn.unless_failed(ready)? {
            let read = turn.connection.stream.read(&mut turn.inbox[turn.connection.filled..]);
            len = turn.moved(read)?;
        }
        turn.handle_read(now, len, &mut handler)?;

        while let bytes @ [_, ..] = turn.connection.link.poll_transmit(turn.core) {
            let written = turn.connection.stream.write(bytes);
            let len = turn.moved(written)?;
            turn.connection.link.handle_sent(turn.core, now, len);
            turn.connection.unflushed = true;
        }
        if core::mem::take(&mut turn.connection.unflushed) {
            let flushed = turn.connection.stream.flush();
            turn.unless_failed(flushed)?;
        }
        Ok(())
    }
}
