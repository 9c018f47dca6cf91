//! Over an [`embedded_io_async`] stream.
//!
//! The future holds no state, which makes it cancel-safe: the result of each read or write is
//! stored in the client before the next await.

use embedded_io_async::{Read, Write};

use super::{Connection, Error, StreamClient};
use crate::device::clock::{AT_ONCE, Clock, with_deadline};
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
        let mut client = self.connected()?;
        // Read before writing, since a broker that closed the stream may have sent its reason.
        let Connection { stream, link, filled, unflushed } = client.connection;
        let is_idle = !*unflushed && link.poll_transmit(client.core).is_empty();
        let deadline = if is_idle { link.deadline(client.core) } else { AT_ONCE };
        let read = with_deadline(deadline, clock, stream.read(&mut client.inbox[*filled..])).await;
        let len = read.map_or(Ok(0), |read| client.check_len(read))?;
        client.handle_read(clock.now(), len, &mut handler)?;

        loop {
            let Connection { stream, link, unflushed, .. } = client.connection;
            let deadline = link.deadline(client.core);
            let bytes = link.poll_transmit(client.core);
            if !bytes.is_empty() {
                if let Some(written) = with_deadline(deadline, clock, stream.write(bytes)).await {
                    let len = client.check_len(written)?;
                    client.connection.link.handle_sent(client.core, clock.now(), len);
                    client.connection.unflushed = true;
                    continue;
                }
            } else if !*unflushed {
                return Ok(());
            } else if let Some(flushed) = with_deadline(deadline, clock, stream.flush()).await {
                client.connection.unflushed = false;
                return client.close_on_error(flushed);
            }
            // The write reached its deadline. Run the timers, so that a blocked stream times out
            // too.
            client.handle_read(clock.now(), 0, &mut handler)?;
        }
    }
}
