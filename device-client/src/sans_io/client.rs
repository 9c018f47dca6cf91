//! The client's state that outlives connections, and its requests.

use core::fmt;

use motemq_wire::options::Options;
use motemq_wire::{
    BrokerFrame, ClientFrame, Frame, PUBLISH_WINDOW, Publish, Qos, Receipt, TopicRef, topic,
};

use super::config::HelloOptions;
use super::keep_alive::{Due, KeepAlive};
use super::outbox::{Kind, Outbox, Slot};
use super::sleep::SleepStatus;
use super::{Account, Alias, Buffer, Config, Error, Event, Loss, Publication, Ticket};

/// The smallest `max_frame` that the protocol allows in a hello.
const MIN_FRAME: u32 = 64;
/// The largest length that a four-byte varint prefix can encode.
const MAX_STREAM_FRAME: usize = 1 << 28;
/// The size of the longest ack frame.
const ACK_BYTES: usize = 12;
/// The size of a ping, a window and a goodbye frame together.
const CONTROL_BYTES: usize = 9;
/// The most acks that the outbox reserves room for. A sent ack frees its room, so a wider window
/// needs no more.
const MAX_RESERVED_ACKS: u16 = 256;

/// A client without its transport.
///
/// Requests may be made at any time, connected or not. They wait in the outbox, a buffer that the
/// application provides, until the broker has answered. A new connection resends them, along with
/// the subscriptions. Each request returns a number, which its [`Event`] repeats.
pub struct Core<B> {
    pub(super) outbox: Outbox<B>,
    pub(super) keep_alive: KeepAlive,
    pub(super) phase: Phase,
    pub(super) goodbye_status: GoodbyeStatus,
    /// Increments with each connection, so that a [`Ticket`] from an earlier one can be ignored.
    connection_id: u32,
    pub(super) next_number: u64,
    aliases: u16,
    pub(super) window: Window,
    pub(super) ping: Ping,
    pub(super) sleep_status: SleepStatus,
    /// Increments with each sleep request, so that an answer to an earlier one can be ignored.
    pub(super) round: u8,
    pub(super) has_account: bool,
    /// Those that the latest welcome granted.
    #[cfg(feature = "transfer")]
    pub(super) capabilities: u32,
    max_topic: u16,
    pub(super) max_message: u32,
    pub(super) max_frame_in: u32,
    pub(super) max_frame_out: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Disconnected,
    Connecting,
    Connected,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum GoodbyeStatus {
    None,
    Queued,
    Done,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ping {
    None,
    /// Due, but not yet in the outbox.
    Due,
    Queued,
}

pub(super) struct Window {
    in_hello: u16,
    /// The window most recently queued for the broker on this connection.
    pub advertised: u16,
    wanted: u16,
}

impl<B: Buffer> Core<B> {
    /// A client whose outbox is `buffer`.
    pub fn new(buffer: B, config: &Config) -> Result<Self, Error> {
        if config.max_frame < MIN_FRAME {
            return Err(Error::BufferTooSmall { needed: MIN_FRAME as usize });
        }
        if config.session && config.name.is_empty() {
            return Err(Error::NamelessSession);
        }
        if config.account.is_some_and(|it| it.key.len().max(it.secret.len()) > Account::MAX_LEN) {
            return Err(Error::AccountTooLong);
        }
        if let Some(will) = config.will {
            check_length(will.topic, config.max_topic)?;
            topic::check_topic(will.topic)?;
        }
        let (window, mut scratch) = (config.window, HelloOptions::default());
        let reserve = CONTROL_BYTES + ACK_BYTES * usize::from(window.clamp(1, MAX_RESERVED_ACKS));
        Ok(Self {
            outbox: Outbox::new(buffer, &ClientFrame::Hello(config.hello(&mut scratch)), reserve)?,
            keep_alive: KeepAlive::new(config.timeout_ms),
            phase: Phase::Disconnected,
            goodbye_status: GoodbyeStatus::None,
            connection_id: 0,
            next_number: 1,
            aliases: 0,
            window: Window { in_hello: window, advertised: window, wanted: window },
            ping: Ping::None,
            sleep_status: SleepStatus::Undeclared,
            round: 0,
            has_account: config.account.is_some(),
            #[cfg(feature = "transfer")]
            capabilities: 0,
            max_topic: config.max_topic,
            max_message: u32::MAX,
            max_frame_in: config.max_frame,
            max_frame_out: MAX_STREAM_FRAME,
        })
    }

    /// Publishes a message. QoS 1 has a number, and ends in [`Event::Confirmed`] or
    /// [`Event::Refused`]; QoS 0 has neither.
    pub fn publish(&mut self, publication: &Publication) -> Result<Option<u64>, Error> {
        let &Publication { topic, payload, qos, retain, options } = publication;
        if let TopicRef::Name(name) = topic {
            self.check_topic(name)?;
        }
        let (size, limit) = (payload.len() + options.0.len(), self.max_message as usize);
        if size > limit {
            return Err(Error::MessageTooLarge { size, limit });
        }
        if options.iter().any(|entry| entry.is_err()) {
            return Err(Error::BadOptions);
        }
        let publish = Publish { receipt: None, retain, topic, options, payload };
        if qos == Qos::AtMostOnce {
            self.push(&match topic {
                TopicRef::Alias(alias) if !retain && options.0.is_empty() => {
                    ClientFrame::Brief { alias, payload }
                }
                _ => ClientFrame::Publish(publish),
            })?;
            return Ok(None);
        }
        let number = self.next_number;
        let behind = number - self.outbox.oldest().unwrap_or(number);
        if behind >= PUBLISH_WINDOW.into() {
            return Err(Error::WindowFull);
        }
        let receipt = Some(Receipt { number, behind: behind as u16 });
        self.request(&ClientFrame::Publish(Publish { receipt, ..publish })).map(Some)
    }

    /// Creates a one-byte topic alias for `topic`. It lasts as long as this client.
    pub fn alias(&mut self, topic: &str) -> Result<Alias, Error> {
        self.alias_with_schema(topic, &[])
    }

    /// As [`alias`](Self::alias), for messages that all have this [`schema`](motemq_wire::schema).
    pub fn alias_with_schema(&mut self, topic: &str, schema: &[u8]) -> Result<Alias, Error> {
        if schema.len() > motemq_wire::schema::MAX_LEN {
            return Err(Error::SchemaTooLong);
        }
        self.check_topic(topic)?;
        let alias = u8::try_from(self.aliases).map_err(|_| Error::TooManyAliases)?;
        self.push(&ClientFrame::Alias { alias, topic, schema })?;
        self.aliases += 1;
        Ok(Alias(alias))
    }

    /// Subscribes to `filter`. With a `group` the client joins it, and its deliveries carry the
    /// returned number. Without one, the filter is added to the client's own queue. Call it once:
    /// the subscribe is resent on every connection until it is unsubscribed or refused.
    pub fn subscribe(&mut self, filter: &str, group: Option<&str>, qos: Qos) -> Result<u64, Error> {
        self.subscribe_with(filter, group, qos, Options::NONE)
    }

    pub(crate) fn subscribe_with(
        &mut self,
        filter: &str,
        group: Option<&str>,
        qos: Qos,
        options: Options<'_>,
    ) -> Result<u64, Error> {
        self.check_subscription(filter, group)?;
        let number = self.next_number;
        self.request(&ClientFrame::Subscribe { number, qos, filter, group, options })
    }

    /// Unsubscribes. A group continues to exist, and to collect messages.
    pub fn unsubscribe(&mut self, filter: &str, group: Option<&str>) -> Result<u64, Error> {
        self.check_subscription(filter, group)?;
        self.request(&ClientFrame::Unsubscribe { number: self.next_number, filter, group })
    }

    /// Deletes a group with its backlog.
    pub fn delete_group(&mut self, filter: &str, group: &str) -> Result<u64, Error> {
        self.check_subscription(filter, Some(group))?;
        self.request(&ClientFrame::DeleteGroup { number: self.next_number, filter, group })
    }

    /// Cancels the scheduled message with this `id`.
    pub fn cancel(&mut self, id: u64) -> Result<u64, Error> {
        self.request(&ClientFrame::Cancel { number: self.next_number, id })
    }

    /// Asks the broker for a snapshot.
    pub fn save(&mut self) -> Result<u64, Error> {
        self.request(&ClientFrame::Save { number: self.next_number })
    }

    /// Acks a delivery. The outbox reserves room for a window of acks, up to 256.
    pub fn ack(&mut self, ticket: Ticket) -> Result<(), Error> {
        self.finish_delivery(ticket, &ClientFrame::Ack { tag: ticket.tag })
    }

    /// Nacks a delivery, so that the broker retries it later.
    pub fn nack(&mut self, ticket: Ticket) -> Result<(), Error> {
        self.finish_delivery(ticket, &ClientFrame::Nack { tag: ticket.tag })
    }

    /// Changes how many deliveries may await an ack. 0 pauses all deliveries, QoS 0 included.
    pub fn set_window(&mut self, window: u16) {
        self.window.wanted = window;
        if self.is_open() {
            self.push_window_and_ping();
        }
    }

    /// Disconnects cleanly once the outbox has been sent. Outstanding answers may never arrive, so
    /// wait for [`is_flushed`](Self::is_flushed) first if they matter.
    pub fn goodbye(&mut self) -> Result<(), Error> {
        if self.goodbye_status == GoodbyeStatus::None {
            self.push(&ClientFrame::Goodbye)?;
            self.goodbye_status = GoodbyeStatus::Queued;
        }
        Ok(())
    }

    /// Whether the broker has welcomed the current connection.
    pub fn is_connected(&self) -> bool {
        self.phase == Phase::Connected
    }

    /// Whether everything has been sent, and every request other than a subscribe answered.
    pub fn is_flushed(&self) -> bool {
        self.outbox.is_flushed()
    }

    /// Whether the goodbye has been written to a stream, or has arrived over UDP.
    pub fn is_finished(&self) -> bool {
        self.goodbye_status == GoodbyeStatus::Done
    }

    /// Whether the broker still waits for this delivery's ack.
    pub fn awaits_ack(&self, ticket: Ticket) -> bool {
        ticket.tag != 0 && ticket.connection_id == self.connection_id && self.is_open()
    }

    /// How many QoS 1 publishes await their answer.
    pub fn unconfirmed(&self) -> usize {
        self.outbox.unconfirmed()
    }

    /// The size of the outbox, in bytes.
    pub fn capacity(&self) -> usize {
        self.outbox.capacity()
    }

    /// Moves the outbox to a larger or smaller buffer, and returns the old one.
    pub fn replace_buffer(&mut self, buffer: B) -> Result<B, Error> {
        self.outbox.replace_buffer(buffer)
    }

    pub(super) fn check_topic(&self, name: &str) -> Result<(), Error> {
        check_length(name, self.max_topic)?;
        Ok(topic::check_topic(name)?)
    }

    fn check_subscription(&self, filter: &str, group: Option<&str>) -> Result<(), Error> {
        check_length(filter, self.max_topic)?;
        check_length(group.unwrap_or_default(), self.max_topic)?;
        Ok(topic::check_filter(filter)?)
    }

    fn finish_delivery(&mut self, ticket: Ticket, frame: &ClientFrame) -> Result<(), Error> {
        if self.awaits_ack(ticket) { self.push(frame) } else { Ok(()) }
    }

    pub(super) fn request(&mut self, frame: &ClientFrame) -> Result<u64, Error> {
        self.push(frame)?;
        self.next_number += 1;
        Ok(self.next_number - 1)
    }

    pub(super) fn push(&mut self, frame: &ClientFrame) -> Result<(), Error> {
        if self.goodbye_status != GoodbyeStatus::None {
            return Err(Error::Closed);
        }
        let size = frame.encoded_len();
        if size > self.max_frame_out {
            return Err(Error::FrameTooLarge { size, limit: self.max_frame_out });
        }
        self.sleep_status = SleepStatus::Undeclared;
        self.outbox.push(frame, size)
    }
}

/// The methods that `StreamLink` and `DatagramLink` call.
impl<B: Buffer> Core<B> {
    pub(crate) fn is_open(&self) -> bool {
        self.phase != Phase::Disconnected
    }

    pub(super) fn is_asleep(&self) -> bool {
        self.sleep_status == SleepStatus::Granted
    }

    pub(super) fn open(&mut self, now: u64) {
        self.close();
        self.keep_alive.expect_answer(now);
        self.phase = Phase::Connecting;
        self.connection_id = self.connection_id.wrapping_add(1);
        self.window.advertised = self.window.in_hello;
        self.ping = Ping::None;
    }

    pub(crate) fn close(&mut self) {
        self.sleep_status = SleepStatus::Undeclared;
        if core::mem::replace(&mut self.phase, Phase::Disconnected) != Phase::Disconnected {
            self.outbox.rewind();
        }
    }

    pub(super) fn lose<'a>(&mut self, loss: Loss<'a>) -> Option<Event<'a>> {
        self.close();
        let expected = self.is_finished() && !matches!(loss, Loss::Closed { .. });
        (!expected).then_some(Event::Lost(loss))
    }

    pub(super) fn finish(&mut self) {
        self.goodbye_status = GoodbyeStatus::Done;
    }

    /// Queues a changed window and a due ping. If the outbox is full, a later call queues them.
    pub(super) fn push_window_and_ping(&mut self) {
        let window = self.window.wanted;
        if window != self.window.advertised && self.push(&ClientFrame::Window { window }).is_ok() {
            self.window.advertised = window;
        }
        if self.ping == Ping::Due && self.push(&ClientFrame::Ping).is_ok() {
            self.ping = Ping::Queued;
        }
    }

    /// Whether the ping's timeout is running while the ping itself still waits to be sent.
    pub(super) fn ping_is_unsent(&self) -> bool {
        self.ping != Ping::None && self.keep_alive.is_waiting()
    }

    #[inline]
    pub(super) fn mark_transferred(&mut self, slot: Slot) {
        self.outbox.mark_transferred(slot);
        match slot.kind {
            Kind::Ping => self.ping = Ping::None,
            Kind::Goodbye => self.finish(),
            _ => {}
        }
    }

    /// Notes traffic for the keep-alive. Traffic before the welcome does not count, since the peer
    /// may not be a broker.
    pub(crate) fn handle_received(&mut self, now: u64) {
        if self.is_connected() {
            self.keep_alive.handle_received(now);
        }
    }

    pub(super) fn deadline(&self) -> Option<u64> {
        self.keep_alive.deadline().filter(|_| self.is_open() && !self.is_finished())
    }

    pub(super) fn handle_timeout(&mut self, now: u64) -> Option<Event<'static>> {
        self.deadline()?;
        match self.keep_alive.poll(now)? {
            Due::Timeout => return self.lose(Loss::TimedOut),
            Due::Ping if self.ping == Ping::None => self.ping = Ping::Due,
            Due::Ping => {}
        }
        None
    }

    #[inline]
    pub(super) fn handle_frame<'a>(&mut self, now: u64, body: &'a [u8]) -> Option<Event<'a>> {
        let Ok(frame) = BrokerFrame::decode(body) else { return self.lose(Loss::Malformed) };
        match frame? {
            BrokerFrame::Welcome(welcome) if self.phase == Phase::Connecting => {
                self.phase = Phase::Connected;
                self.max_message = welcome.max_message;
                #[cfg(feature = "transfer")]
                {
                    self.capabilities = welcome.capabilities;
                }
                self.keep_alive.interval_ms = 1000 * u32::from(welcome.keep_alive_s);
                self.keep_alive.handle_received(now);
                Some(Event::Connected(welcome))
            }
            BrokerFrame::Close { code, reason } => self.lose(Loss::Closed { code, reason }),
            BrokerFrame::Confirm { number, id, matched } => {
                self.outbox.answer(number, true).then_some(Event::Confirmed { number, id, matched })
            }
            // `Done` and `Refuse` are reported even if the request has left the outbox. That
            // happens to a subscribe when its unsubscribe is answered first.
            BrokerFrame::Done { number } => {
                self.outbox.answer(number, true);
                Some(Event::Done { number })
            }
            BrokerFrame::Refuse { number, code, reason } => {
                self.outbox.answer(number, false);
                Some(Event::Refused { number, code, reason })
            }
            BrokerFrame::Deliver(deliver) => {
                let ticket = Ticket { connection_id: self.connection_id, tag: deliver.tag };
                Some(Event::Message(deliver, ticket))
            }
            #[cfg(feature = "transfer")]
            BrokerFrame::Piece(piece) => {
                self.outbox.answer(piece.number, true).then_some(Event::Piece(piece))
            }
            BrokerFrame::Asleep { round, time_ms }
                if self.sleep_status == SleepStatus::Declared && round == self.round =>
            {
                self.sleep_status = SleepStatus::Granted;
                Some(Event::Asleep { time_ms })
            }
            _ => None,
        }
    }
}

impl<B> fmt::Debug for Core<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Core").field("phase", &self.phase).finish_non_exhaustive()
    }
}

fn check_length(name: &str, limit: u16) -> Result<(), Error> {
    let limit = limit.into();
    if name.len() > limit { Err(Error::NameTooLong { limit }) } else { Ok(()) }
}
