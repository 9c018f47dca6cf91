//! Request and reply, by a response topic and a correlation, as in MQTT 5.

use core::fmt;

use motemq_wire::options::{CORRELATION, Options, OptionsBuf, PutOption, RESPONSE_TOPIC, TTL};
use motemq_wire::{Code, Deliver, Publish, Qos};

use super::outbox::{Kind, START};
use super::{Buffer, Core, Error, Event, Publication, sleep};

/// The most that the options of a request or a reply may take, in bytes.
const MAX_OPTIONS: usize = 160;
/// How a request's options start. Its lifetime has a fixed length, so that it can be changed in place.
const LIFETIME_HEAD: [u8; 2] = [TTL, 5];

/// A message that waits for its answer.
///
/// Subscribe to the response topic once, with the device's other subscriptions. After
/// [`send`](Self::send), give every event to [`handle`](Self::handle), and call
/// [`poll`](Self::poll) before each poll of the client, until either gives an outcome.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    number: u64,
    correlation: [u8; 8],
    /// A hash of the response topic. A device may receive its own request, which has the correlation too.
    response_topic: [u8; 4],
    deadline: u64,
}

impl Request {
    /// Publishes `publication` at QoS 1, and asks for the answer on `response_topic`. That topic and
    /// the publication's options may add up to 140 bytes.
    pub fn send<B: Buffer>(
        core: &mut Core<B>,
        now: u64,
        publication: &Publication,
        response_topic: &str,
        timeout_ms: u32,
    ) -> Result<Self, Error> {
        core.check_topic(response_topic)?;
        let number = core.next_number;
        let correlation = u64::from_le_bytes(sleep::epoch(core)).wrapping_add(number).to_le_bytes();
        let mut options = OptionsBuf::<MAX_OPTIONS>::default();
        put_request(&mut options, timeout_ms, response_topic, &correlation);
        options.extend(publication.options.0);
        core.publish(&publication.qos(Qos::AtLeastOnce).options(built(&options)?))?;
        let response_topic = sleep::hash([response_topic.as_bytes()]);
        Ok(Self { number, correlation, response_topic, deadline: now + u64::from(timeout_ms) })
    }

    /// Returns the outcome, if `event` is the answer or says that there will be none.
    pub fn handle<'a>(&self, event: &Event<'a>) -> Option<Result<Deliver<'a>, RequestError>> {
        match *event {
            Event::Confirmed { number, matched: false, .. } if number == self.number => {
                Some(Err(RequestError::NoSubscriber))
            }
            Event::Refused { number, code, .. } if number == self.number => {
                Some(Err(RequestError::Refused(code)))
            }
            Event::Message(answer, _)
                if sleep::hash([answer.topic.as_bytes()]) == self.response_topic =>
            {
                (answer.options.get(CORRELATION)?.value == self.correlation).then_some(Ok(answer))
            }
            _ => None,
        }
    }

    /// Fails once the time is up. It also shortens the lifetime of a request that is still in the
    /// outbox, so that one that is sent late is not carried out late.
    pub fn poll<B: Buffer>(&self, core: &mut Core<B>, now: u64) -> Result<(), RequestError> {
        let left = self.deadline.saturating_sub(now) as u32;
        core.update_lifetimes(|number| (number == self.number).then_some(left));
        if left == 0 { Err(RequestError::TimedOut) } else { Ok(()) }
    }

    /// When it times out.
    pub const fn deadline(&self) -> u64 {
        self.deadline
    }
}

impl<B: Buffer> Core<B> {
    /// Answers `request` at QoS 1, whoever sent it. Its correlation may have up to 157 bytes.
    pub fn reply(&mut self, request: &Deliver, payload: &[u8]) -> Result<Option<u64>, Error> {
        let topic = request.options.response_topic().ok_or(Error::NoResponseTopic)?;
        let mut options = OptionsBuf::<MAX_OPTIONS>::default();
        if let Some(correlation) = request.options.get(CORRELATION) {
            options.put_option(CORRELATION, correlation.value);
        }
        self.publish(&Publication::new(topic, payload).options(built(&options)?))
    }

    /// Sets the lifetime of each unconfirmed request for whose number `left_ms` has one.
    pub(crate) fn update_lifetimes(&mut self, left_ms: impl Fn(u64) -> Option<u32>) {
        let mut at = START;
        while let Some(slot) = self.outbox.slot(at) {
            at = slot.end;
            if slot.kind == Kind::Publish
                && let Some(left) = self.outbox.number(slot).and_then(&left_ms)
                && let Some((publish, payload)) = self.outbox.fields::<Publish>(slot)
                && let Some(rest) = publish.options.0.strip_prefix(&LIFETIME_HEAD)
            {
                let lifetime_at = slot.end - payload.len() - rest.len();
                self.outbox.overwrite(lifetime_at, lifetime(left));
            }
        }
    }
}

/// Writes a request's options, which must be the first of its publish.
pub(crate) fn put_request(
    options: &mut impl PutOption,
    timeout_ms: u32,
    response_topic: &str,
    correlation: &[u8],
) {
    options.put_option(TTL, &lifetime(timeout_ms));
    options.put_option(RESPONSE_TOPIC, response_topic.as_bytes());
    options.put_option(CORRELATION, correlation);
}

/// A varint that is padded to five bytes.
fn lifetime(ms: u32) -> [u8; 5] {
    core::array::from_fn(|index| (ms >> (7 * index)) as u8 | if index < 4 { 0x80 } else { 0 })
}

pub(super) fn built<const N: usize>(options: &OptionsBuf<N>) -> Result<Options<'_>, Error> {
    options.options().map_err(|error| match error {
        motemq_wire::Error::BufferTooSmall { needed } => {
            Error::OptionsTooLong { size: needed, limit: N }
        }
        _ => Error::BadOptions,
    })
}

/// Why a request has no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum RequestError {
    /// It reached no queue.
    NoSubscriber,
    /// The broker refused it.
    Refused(Code),
    /// No answer came in time. Unless it has been delivered already, it never will be.
    TimedOut,
}

impl fmt::Display for RequestError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoSubscriber => {
                f.write_str("nobody subscribes to the request's topic; check it, and the device")
            }
            Self::Refused(code) => write!(f, "the broker refused the request: {code}"),
            Self::TimedOut => f.write_str("no answer came in time; try again, or wait longer"),
        }
    }
}

impl core::error::Error for RequestError {}
