//! The client over a blocking [`embedded_io`] byte stream, with no allocator.

use core::fmt;

use embedded_io::{Read, ReadReady, Write};
use motemq_wire::Qos;

use crate::sans_io::{self, Buffer, Config, Core, Event, Publication, StreamLink};

/// A client that moves bytes when it is [polled](Self::poll).
///
/// Requests only queue. They outlive the stream: after [`Event::Lost`] or an I/O error,
/// [`connect`](Self::connect) another, and the subscriptions and whatever is unanswered follow.
pub struct Client<S, B> {
    core: Core<B>,
    connection: Option<(S, StreamLink)>,
    inbox: B,
    /// `inbox[taken..filled]` has been read and not yet handled.
    taken: usize,
    filled: usize,
}

impl<S: Read + ReadReady + Write, B: Buffer> Client<S, B> {
    /// A client that is not yet connected. `inbox` must hold [`Config::max_frame`] bytes.
    pub fn new(outbox: B, inbox: B, config: &Config) -> Result<Self, sans_io::Error> {
        let needed = config.max_frame as usize;
        if inbox.as_ref().len() < needed {
            return Err(sans_io::Error::BufferTooSmall { needed });
        }
        Ok(Self { core: Core::new(outbox, config)?, connection: None, inbox, taken: 0, filled: 0 })
    }

    /// Starts using `stream`, which must be fresh: the broker expects a hello first.
    pub fn connect(&mut self, stream: S, now: u64) {
        (self.taken, self.filled) = (0, 0);
        self.connection = Some((stream, StreamLink::open(&mut self.core, now)));
    }

    /// Stops using the stream, and hands it back.
    pub fn disconnect(&mut self) -> Option<S> {
        let (stream, link) = self.connection.take()?;
        link.close(&mut self.core);
        Some(stream)
    }

    /// Queues a message: see [`Core::publish`].
    pub fn publish(&mut self, publication: &Publication) -> Result<Option<u64>, sans_io::Error> {
        self.core.publish(publication)
    }

    /// Queues a subscribe: see [`Core::subscribe`].
    pub fn subscribe(
        &mut self,
        filter: &str,
        group: Option<&str>,
        qos: Qos,
    ) -> Result<u64, sans_io::Error> {
        self.core.subscribe(filter, group, qos)
    }

    /// The core, for every other request.
    pub fn core(&mut self) -> &mut Core<B> {
        &mut self.core
    }

    /// When to poll next if nothing arrives. `None` if there is no need.
    pub fn deadline(&self) -> Option<u64> {
        self.connection.as_ref().and_then(|(_, link)| link.deadline(&self.core))
    }

    /// Reads once if that won't block, writes what is queued, and gives each event to `handler`,
    /// which may make requests and must ack or nack messages. It blocks only to write.
    pub fn poll(
        &mut self,
        now: u64,
        mut handler: impl FnMut(&mut Core<B>, Event),
    ) -> Result<(), Error<S::Error>> {
        let outcome = self.turn(now, &mut handler);
        if outcome.is_err() {
            self.core.close();
        }
        outcome
    }

    /// As [`poll`](Self::poll), but acks each message for which `handler` returns `Ok`, and nacks
    /// the others. What it returns for other events is ignored.
    pub fn poll_acking<E>(
        &mut self,
        now: u64,
        mut handler: impl FnMut(&mut Core<B>, Event) -> Result<(), E>,
    ) -> Result<(), Error<S::Error>> {
        self.poll(now, |core, event| {
            let handled = handler(core, event);
            if let Event::Message(_, ticket) = event {
                // The outbox was written just before, and keeps room for an ack. So this fails
                // only after a goodbye, which returns the message to its queue.
                let _ = if handled.is_ok() { core.ack(ticket) } else { core.nack(ticket) };
            }
        })
    }

    fn turn(
        &mut self,
        now: u64,
        handler: &mut impl FnMut(&mut Core<B>, Event),
    ) -> Result<(), Error<S::Error>> {
        let core = &mut self.core;
        let Some((stream, link)) = self.connection.as_mut().filter(|_| core.is_open()) else {
            return Err(Error::NotConnected);
        };
        // Reading comes first, since a broker that hung up may have said why.
        let inbox = self.inbox.as_mut();
        inbox.copy_within(self.taken..self.filled, 0);
        (self.taken, self.filled) = (0, self.filled - self.taken);
        if stream.read_ready().map_err(Error::Io)? {
            match stream.read(&mut inbox[self.filled..]).map_err(Error::Io)? {
                0 => return Err(Error::EndOfStream),
                len => self.filled += len,
            }
        }
        let mut input = &inbox[..self.filled];
        loop {
            let event = link.handle_input(core, now, &mut input);
            self.taken = self.filled - input.len();
            let event = event.or_else(|| link.handle_timeout(core, now));
            let written = write_all(stream, link, core, now);
            let Some(event) = event else { return written };
            handler(core, event);
            match event {
                Event::Lost(loss) if loss.is_final() => return Err(Error::Rejected),
                Event::Lost(_) => return Err(Error::Lost),
                _ => written?,
            }
        }
    }
}

fn write_all<S: Write, B: Buffer>(
    stream: &mut S,
    link: &mut StreamLink,
    core: &mut Core<B>,
    now: u64,
) -> Result<(), Error<S::Error>> {
    let mut wrote = false;
    while let bytes @ [_, ..] = link.poll_transmit(core) {
        match stream.write(bytes).map_err(Error::Io)? {
            0 => return Err(Error::EndOfStream),
            len => link.handle_sent(core, now, len),
        }
        wrote = true;
    }
    if wrote { stream.flush().map_err(Error::Io) } else { Ok(()) }
}

/// Why the stream is of no more use. Nothing unconfirmed is lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error<E> {
    /// There is no stream, or the last one failed.
    NotConnected,
    /// The stream failed.
    Io(E),
    /// The broker hung up, as it does after a goodbye.
    EndOfStream,
    /// The connection ended, and [`Event::Lost`] said why.
    Lost,
    /// As `Lost`, but connecting again will not help.
    Rejected,
}

impl<E: fmt::Display> fmt::Display for Error<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotConnected => f.write_str("not connected; connect a fresh stream"),
            Self::Io(error) => write!(f, "the stream failed: {error}"),
            Self::EndOfStream => f.write_str("the broker hung up; connect a fresh stream"),
            Self::Lost => f.write_str("the connection was lost; connect a fresh stream"),
            Self::Rejected => f.write_str("the broker rejected this client; check its settings"),
        }
    }
}

impl<E: fmt::Debug + fmt::Display> core::error::Error for Error<E> {}
