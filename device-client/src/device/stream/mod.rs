//! The client over a byte stream. What blocking and async have in common is here.

#[cfg(feature = "embedded-io-async")]
mod asynch;
#[cfg(feature = "embedded-io")]
mod blocking;

use core::ops::{Deref, DerefMut};

use super::Error;
use crate::sans_io::{self, Buffer, Config, Core, Event, StreamLink};

/// A client over a byte stream: TCP, TLS, a serial line or a WebSocket.
///
/// Requests outlive the stream. After an error, [`connect`](Self::connect) another, and the
/// subscriptions and unanswered requests are resent on it.
pub struct StreamClient<S, B> {
    core: Core<B>,
    connection: Option<Connection<S>>,
    inbox: B,
}

struct Connection<S> {
    stream: S,
    link: StreamLink,
    /// The inbox holds this much of an unfinished frame.
    filled: usize,
    unflushed: bool,
}

/// The parts of a connected client, borrowed for one `poll` or `wait`.
struct Connected<'a, S, B> {
    core: &'a mut Core<B>,
    connection: &'a mut Connection<S>,
    inbox: &'a mut [u8],
}

impl<S, B: Buffer> StreamClient<S, B> {
    /// A client that is not yet connected. `inbox` must hold [`Config::max_frame`] bytes.
    pub fn new(outbox: B, inbox: B, config: &Config) -> Result<Self, sans_io::Error> {
        let needed = config.max_frame as usize;
        if inbox.as_ref().len() < needed {
            return Err(sans_io::Error::BufferTooSmall { needed });
        }
        Ok(Self { core: Core::new(outbox, config)?, connection: None, inbox })
    }

    /// Starts using `stream`, which must be fresh: the broker expects a hello first.
    pub fn connect(&mut self, stream: S, now: u64) {
        let link = StreamLink::open(&mut self.core, now);
        self.connection = Some(Connection { stream, link, filled: 0, unflushed: false });
    }

    /// Stops using the stream, and hands it back.
    pub fn disconnect(&mut self) -> Option<S> {
        let Connection { stream, link, .. } = self.connection.take()?;
        link.close(&mut self.core);
        Some(stream)
    }

    /// When to poll next if nothing arrives. `None` if there is no need.
    pub fn deadline(&self) -> Option<u64> {
        self.connection.as_ref()?.link.deadline(&self.core)
    }

    fn connected<E>(&mut self) -> Result<Connected<'_, S, B>, Error<E>> {
        let Self { core, connection, inbox } = self;
        let connection = connection.as_mut().filter(|_| core.is_open());
        Ok(Connected {
            connection: connection.ok_or(Error::NotConnected)?,
            core,
            inbox: inbox.as_mut(),
        })
    }
}

impl<S, B: Buffer> Connected<'_, S, B> {
    /// Gives `handler` the events in `len` new bytes, and then any timeout.
    fn handle_read<E>(
        &mut self,
        now: u64,
        len: usize,
        handler: &mut impl FnMut(&mut Core<B>, Event),
    ) -> Result<(), Error<E>> {
        let Connection { link, filled, .. } = self.connection;
        let end = (*filled + len).min(self.inbox.len());
        let mut input = &self.inbox[..end];
        while let Some(event) = link
            .handle_input(self.core, now, &mut input)
            .or_else(|| link.handle_timeout(self.core, now))
        {
            handler(self.core, event);
            if let Event::Lost(loss) = event {
                return Err(if loss.is_final() { Error::Rejected } else { Error::Lost });
            }
        }
        *filled = input.len();
        motemq_wire::shift(self.inbox, end - *filled..end, 0);
        Ok(())
    }

    /// Returns the length of a read or write. An error or a length of zero closes the connection.
    fn check_len<E>(&mut self, outcome: Result<usize, E>) -> Result<usize, Error<E>> {
        match self.close_on_error(outcome)? {
            0 => {
                self.core.close();
                Err(Error::EndOfStream)
            }
            len => Ok(len),
        }
    }

    fn close_on_error<T, E>(&mut self, outcome: Result<T, E>) -> Result<T, Error<E>> {
        outcome.map_err(Error::Io).inspect_err(|_| self.core.close())
    }
}

impl<S, B> Deref for StreamClient<S, B> {
    type Target = Core<B>;

    fn deref(&self) -> &Core<B> {
        &self.core
    }
}

impl<S, B> DerefMut for StreamClient<S, B> {
    fn deref_mut(&mut self) -> &mut Core<B> {
        &mut self.core
    }
}
