//! The client over any transport that sends and receives datagrams.

use core::ops::{Deref, DerefMut};

use motemq_wire::datagram::MAX_DATAGRAM;

use super::Error;
use super::clock::{AT_ONCE, Clock, with_deadline};
use crate::sans_io::{self, Buffer, Config, Core, DatagramLink, Event};

/// Datagrams to and from the broker: a UDP socket, a radio, or frames on a serial line.
pub trait Socket {
    /// Why it failed.
    type Error;

    /// Sends one datagram. It may get lost.
    fn send(&mut self, datagram: &[u8]) -> Result<(), Self::Error>;

    /// Puts a datagram that has arrived in `room`, and returns its length. It doesn't wait.
    fn receive(&mut self, room: &mut [u8]) -> Result<Option<usize>, Self::Error>;
}

/// As [`Socket`], but async. Both calls must be cancel-safe, as embassy-net's are.
pub trait AsyncSocket {
    /// Why it failed.
    type Error;

    /// Sends one datagram. It may get lost.
    fn send(&mut self, datagram: &[u8]) -> impl Future<Output = Result<(), Self::Error>>;

    /// Waits for a datagram, puts it in `room`, and returns its length.
    fn receive(&mut self, room: &mut [u8]) -> impl Future<Output = Result<usize, Self::Error>>;
}

/// A client over datagrams. It connects by itself, and again after a loss.
///
/// It holds no socket, so the address may change between calls. After [`Error::Io`] it goes on as
/// if the network had lost a datagram.
pub struct DatagramClient<B> {
    core: Core<B>,
    link: DatagramLink,
    /// One datagram, coming or going.
    buffer: B,
    /// The length of a datagram at the start of `buffer` that the socket has yet to take.
    unsent: usize,
}

impl<B: Buffer> DatagramClient<B> {
    /// A client that starts to connect. `buffer` must hold 1,200 bytes, and `seed` is as for
    /// [`DatagramLink::open`].
    pub fn new(
        outbox: B,
        buffer: B,
        config: &Config,
        now: u64,
        seed: [u8; 32],
    ) -> Result<Self, sans_io::Error> {
        if buffer.as_ref().len() < MAX_DATAGRAM {
            return Err(sans_io::Error::BufferTooSmall { needed: MAX_DATAGRAM });
        }
        let mut core = Core::new(outbox, config)?;
        let link = DatagramLink::open(&mut core, now, seed)?;
        Ok(Self { core, link, buffer, unsent: 0 })
    }

    /// Takes a datagram if one has arrived, gives each event to `handler`, and sends what is due.
    /// Call it after a request, when a datagram arrives, and at the [`deadline`](Self::deadline).
    ///
    /// `handler` may make requests, and must ack or nack messages, now or later: see
    /// [`acking`](super::acking).
    pub fn poll<S: Socket>(
        &mut self,
        socket: &mut S,
        now: u64,
        mut handler: impl FnMut(&mut Core<B>, Event),
    ) -> Result<(), Error<S::Error>> {
        // A dropped `wait` may have left a datagram in the buffer.
        let received = match self.unsent {
            0 => socket.receive(self.buffer.as_mut()),
            _ => Ok(None),
        };
        let len = received.as_ref().ok().copied().flatten();
        let handled = self.handle(now, len, &mut handler);
        let mut sent = Ok(());
        while sent.is_ok()
            && let Some(datagram) = self.next_datagram(now)
        {
            sent = socket.send(datagram);
            self.unsent = 0;
        }
        handled.and(sent.and(received.map(drop)).map_err(Error::Io))
    }

    /// Waits until there is something to send or receive, or a timer is due, and does as
    /// [`poll`](Self::poll). Call it in a loop. Dropping it at any point loses nothing.
    pub async fn wait<S: AsyncSocket>(
        &mut self,
        socket: &mut S,
        clock: &mut impl Clock,
        mut handler: impl FnMut(&mut Core<B>, Event),
    ) -> Result<(), Error<S::Error>> {
        let has_sent = self.send_all(socket, clock).await?;
        let deadline = if has_sent || self.has_ended() { AT_ONCE } else { self.deadline() };
        let received = with_deadline(deadline, clock, socket.receive(self.buffer.as_mut())).await;
        let received = received.transpose();
        let len = received.as_ref().ok().copied().flatten();
        let handled = self.handle(clock.now(), len, &mut handler);
        let sent = self.send_all(socket, clock).await;
        handled.and(sent).and(received.map(drop).map_err(Error::Io))
    }

    /// When to poll next if nothing arrives. `None` if there is no need.
    pub fn deadline(&self) -> Option<u64> {
        self.link.deadline(&self.core)
    }

    /// Declares a sleep: see [`DatagramLink::sleep`].
    pub fn sleep(&mut self, seconds: u32) {
        self.link.sleep(&mut self.core, seconds);
    }

    /// Whether the broker has granted the sleep: see [`DatagramLink::may_sleep`].
    pub fn may_sleep(&self) -> bool {
        self.link.may_sleep(&self.core)
    }

    /// Ends a sleep that kept the RAM: see [`DatagramLink::wake`].
    pub fn wake(&mut self) {
        self.link.wake(&mut self.core);
    }

    /// Writes what must outlast a deep sleep to `memory`: see [`DatagramLink::save`].
    pub fn save_state(&mut self, memory: &mut [u8]) -> Result<usize, sans_io::Error> {
        self.link.save(&mut self.core, memory)
    }

    /// Restores the saved state, and zeroes `memory`: see [`DatagramLink::restore`].
    pub fn restore_state(&mut self, now: u64, memory: &mut [u8]) -> Result<(), sans_io::Error> {
        self.link.restore(&mut self.core, now, memory)
    }

    /// Returns whether there was anything to send.
    async fn send_all<S: AsyncSocket>(
        &mut self,
        socket: &mut S,
        clock: &impl Clock,
    ) -> Result<bool, Error<S::Error>> {
        let mut has_sent = false;
        while let Some(datagram) = self.next_datagram(clock.now()) {
            let sent = socket.send(datagram).await;
            (self.unsent, has_sent) = (0, true);
            sent.map_err(Error::Io)?;
        }
        Ok(has_sent)
    }

    /// The next datagram to send. It stays in the buffer until the socket accepts it, because the
    /// link never retransmits QoS 0 frames.
    fn next_datagram(&mut self, now: u64) -> Option<&[u8]> {
        let buffer = self.buffer.as_mut().first_chunk_mut()?;
        if self.unsent == 0 {
            let base = buffer.as_ptr().addr();
            let datagram = self.link.poll_transmit(&mut self.core, now, buffer)?;
            let start = datagram.as_ptr().addr() - base;
            self.unsent = datagram.len();
            motemq_wire::shift(buffer, start..start + self.unsent, 0);
        }
        buffer.get(..self.unsent)
    }

    /// Gives `handler` the events in a datagram of `len` bytes, and then any timeout.
    fn handle<E>(
        &mut self,
        now: u64,
        len: Option<usize>,
        handler: &mut impl FnMut(&mut Core<B>, Event),
    ) -> Result<(), Error<E>> {
        if self.has_ended() {
            return Err(Error::NotConnected);
        }
        let Self { core, link, buffer, .. } = self;
        let datagram = len.and_then(|len| buffer.as_mut().get_mut(..len));
        let mut incoming = datagram.map(|datagram| link.handle_datagram(core, now, datagram));
        while let Some(event) = incoming
            .as_mut()
            .and_then(|incoming| link.poll_event(core, now, incoming))
            .or_else(|| link.handle_timeout(core, now))
        {
            handler(core, event);
            if matches!(event, Event::Lost(loss) if loss.is_final()) {
                return Err(Error::Rejected);
            }
        }
        Ok(())
    }

    fn has_ended(&self) -> bool {
        self.deadline().is_none() && (self.core.is_finished() || !self.core.is_open())
    }
}

impl<B> Deref for DatagramClient<B> {
    type Target = Core<B>;

    fn deref(&self) -> &Core<B> {
        &self.core
    }
}

impl<B> DerefMut for DatagramClient<B> {
    fn deref_mut(&mut self) -> &mut Core<B> {
        &mut self.core
    }
}
