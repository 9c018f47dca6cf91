//! Over an [`embedded_io_async`] stream.
//!
//! Nothing lives in the future: what a read or write did is in the client before the next await.

use embedded_io_async::{Read, Write};

use super::{Connection, Error, StreamClient};
use crate::device::clock::{AT_ONCE, Clock, before};
use crate::sans_io::{Buffer, Core, Event};

impl<S: Read + Write, B: Buffer> StreamClient<S, B> {
    /// Waits until there is something to read or write, or a timer is due. Then it gives each
    /// event to `handler`, and writes what is queued. Call it in a loop.
    ///
    /// `handler` may make requests, and must ack or nack messages, now or later: see
    /// [`acking`](crate::device::acking).
    ///
    /// Dropping it at any point loses nothing. It drops the stream's `read`, `write` and `flush`
    /// at its own timers too, so those must be cancel-safe, as embassy-net's are.
    pub async fn wait(
        &mut self,
        clock: &mut impl Clock,
        mut handler: impl FnMut(&mut Core<B>, Event),
    ) -> Result<(), Error<S::Error>> {
        let mut turn = self.turn()?;
        // Reading comes first, since a broker that hung up may have said why.
        let Connection { stream, link, filled, unflushed } = turn.connection;
        let is_idle = !*unflushed && link.poll_transmit(turn.core).is_empty();
        let deadline = if is_idle { link.deadline(turn.core) } else { AT_ONCE };
        let read = before(deadline, clock, stream.read(&mut turn.inbox[*filled..])).await;
        let len = read.map_or(Ok(0), |read| turn.moved(read))?;
        turn.handle_read(clock.now(), len, &mut handler)?;

        loop {
            let Connection { stream, link, unflushed, .. } = turn.connection;
            let deadline = link.deadline(turn.core);
            let bytes = link.poll_transmit(turn.core);
            if !bytes.is_empty() {
                if let Some(written) = before(deadline, clock, stream.write(bytes)).await {
                    let len = turn.moved(written)?;
                    turn.connection.link.handle_sent(turn.core, clock.now(), len);
                    turn.connection.unflushed = true;
                    continue;
                }
            } else if !*unflushed {
                return Ok(());
            } else if let Some(flushed) = before(deadline, clock, stream.flush()).await {
                turn.connection.unflushed = false;
                return turn.unless_failed(flushed);
            }
            // A stream that takes nothing is given up like one that says nothing.
            turn.handle_read(clock.now(), 0, &mut handler)?;
        }
    }
}
