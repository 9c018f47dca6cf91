//! Readings that wait on the device until the broker has confirmed them.

mod records;

use core::fmt;

use motemq_wire::options::{Options, OptionsBuf, PutOption, SCHEMA};
use motemq_wire::{Code, Qos, TopicRef, Welcome};
use serde::{Deserialize, Serialize};

use super::outbox::{Kind, START};
use super::request::built;
use super::sleep::{self, CHECKSUM_LEN};
use super::{Buffer, Core, Error, Event, Publication};
use records::{Head, Record, Records, State};

/// The version of the layout. Later versions must still read this one, or an update of the firmware
/// would lose its readings.
const FORMAT: u8 = 1;
/// Room for the checksum and the longest [`Header`].
const HEADER_LEN: usize = 64;
/// The most that a reading's options, time and schema may take together, in bytes.
const MAX_OPTIONS: usize = 256;
/// A batch ends with the reading that takes it past this, so that it fits a saved state.
const BATCH_BYTES: usize = 64;
/// How long a topic's readings wait after one of them was refused.
const RETRY_MS: u64 = 5_000;

/// Which reading gives way when an [`OfflineBuffer`] is full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum WhenFull {
    /// The oldest that is not on its way.
    DropOldest,
    /// The new one.
    DropNewest,
}

/// Keeps readings until the broker has confirmed them, and sends each with the time at which it was
/// taken.
///
/// All its state is in the memory that you give it, so in RTC memory it lasts through deep sleep,
/// resets and new firmware. A reading takes 12 bytes and its payload. The header takes 64, and each
/// topic in use takes 12, its name and its schema.
///
/// Here `now` is milliseconds on a clock that keeps counting through sleep. If that clock starts
/// again, the buffer takes it that no time has passed.
pub struct OfflineBuffer<B> {
    records: Records<B>,
    header: Header,
    when_full: WhenFull,
    /// A bit for each topic that had a reading refused.
    refused_topics: u32,
    retry_at: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Header {
    format: u8,
    end: u32,
    dropped: u32,
    rejected: u32,
    /// The latest `now`, and the time of day then. Until the broker has told the time of day, that
    /// and the readings' times count from the buffer's start.
    now: u64,
    time_ms: u64,
    has_time: bool,
    /// The core that has the latest batch, and the number of that batch's first publish.
    epoch: [u8; 8],
    first_number: u64,
    /// A bit for each topic whose latest answer was `not-allowed`.
    forbidden_topics: u32,
}

impl<B: Buffer> OfflineBuffer<B> {
    /// Takes over the readings in `memory`. If it holds anything else, as after power-up, the buffer
    /// starts empty.
    pub fn open(memory: B, when_full: WhenFull) -> Result<Self, Error> {
        if memory.as_ref().len() < HEADER_LEN {
            return Err(Error::BufferTooSmall { needed: HEADER_LEN });
        }
        let header = read_header(memory.as_ref()).unwrap_or_default();
        let records = Records::new(memory, HEADER_LEN, HEADER_LEN.max(header.end as usize));
        Ok(Self { records, header, when_full, refused_topics: 0, retry_at: 0 })
    }

    /// Keeps a reading that was taken `now`, and sends it at QoS 1 when it can. A reading that gives
    /// way is counted, and is no error. Its options and its schema may add up to 240 bytes.
    pub fn publish<C: Buffer>(
        &mut self,
        core: &mut Core<C>,
        now: u64,
        publication: &Publication,
    ) -> Result<(), Error> {
        let &Publication { topic, payload, retain, options, .. } = publication;
        let (name, schema) = match topic {
            TopicRef::Name(name) => (name, &[][..]),
            TopicRef::Alias(alias) => {
                let found = aliases(core).find(|it| it.0 == alias);
                found.map(|it| (it.1, it.2)).unwrap_or_default()
            }
        };
        core.check_topic(name)?;
        built(&full_options(options.0, Some(u64::MAX >> 16), schema))?;
        let size = Records::<B>::size(options.0, payload);
        let topic_size = Records::<B>::size(name.as_bytes(), schema);
        let (needed, limit) = (HEADER_LEN + topic_size + size, u16::MAX.into());
        if size.max(topic_size) > limit {
            return Err(Error::FrameTooLarge { size, limit });
        } else if needed > self.records.memory.as_ref().len() {
            return Err(Error::BufferTooSmall { needed });
        }
        self.advance(now);
        match self.make_room(size, name.as_bytes(), schema) {
            Some(topic_id) => {
                let time_ms = self.header.time_ms;
                let head = Head { state: State::Waiting, topic_id, retain, time_ms };
                self.records.push(head, options.0, payload);
            }
            None => self.header.dropped = self.header.dropped.saturating_add(1),
        }
        self.write_header();
        self.poll(core, now);
        Ok(())
    }

    /// Learns of confirms, refusals and the time of day, and sends further readings. Give it every
    /// event, or it sends readings again.
    pub fn handle<C: Buffer>(&mut self, core: &mut Core<C>, now: u64, event: &Event) {
        self.advance(now);
        match *event {
            Event::Connected(Welcome { time_ms, .. }) | Event::Asleep { time_ms }
                if time_ms > 0 =>
            {
                self.set_time(time_ms);
            }
            Event::Confirmed { number, .. } => {
                if let Some(reading) = self.sent_as(core, number) {
                    self.header.forbidden_topics &= !(1 << reading.head.topic_id);
                    self.records.remove(reading);
                }
            }
            Event::Refused { number, code, .. } => match (self.sent_as(core, number), code) {
                (None, _) => {}
                (Some(reading), Code::TOO_LARGE | Code::INVALID_NAME) => self.reject(reading),
                (Some(reading), _) => {
                    self.set_state(reading, State::Waiting);
                    self.refused_topics |= 1 << reading.head.topic_id;
                    self.header.forbidden_topics |=
                        u32::from(code == Code::NOT_ALLOWED) << reading.head.topic_id;
                    self.retry_at = now + RETRY_MS;
                }
            },
            _ => {}
        }
        self.write_header();
        self.poll(core, now);
    }

    /// Sends the next few readings, if the core is connected and the last few have been answered.
    /// [`publish`](Self::publish) and [`handle`](Self::handle) do that too, so only a device that
    /// wakes without a reading, or that wants refused readings tried again sooner, must call it.
    pub fn poll<C: Buffer>(&mut self, core: &mut Core<C>, now: u64) {
        if !core.is_connected() || self.awaits_answer(core) {
            return;
        }
        if now >= self.retry_at {
            self.refused_topics = 0;
        }
        // These went to a core that has since been lost.
        while let Some(lost) = self.records.find(0, |it| matches!(it.head.state, State::Sent(_))) {
            self.set_state(lost, State::Waiting);
        }
        (self.header.epoch, self.header.first_number) = (sleep::epoch(core), core.next_number);
        let (mut index, mut bytes) = (0, 0);
        while bytes <= BATCH_BYTES
            && let Some(reading) = self.records.find(0, |it| {
                it.head.state == State::Waiting && self.refused_topics & 1 << it.head.topic_id == 0
            })
        {
            match self.send(core, reading) {
                Ok(len) => {
                    self.set_state(reading, State::Sent(index));
                    (index, bytes) = (index + 1, bytes + len);
                }
                Err(Error::Full | Error::WindowFull | Error::Closed) => break,
                Err(_) => self.reject(reading),
            }
        }
        self.write_header();
    }

    /// How many readings the broker has yet to confirm.
    pub fn pending(&self) -> usize {
        self.records.iter().filter(|it| it.head.state != State::Topic).count()
    }

    /// How many readings have given way for lack of room.
    pub fn dropped(&self) -> u32 {
        self.header.dropped
    }

    /// How many readings were given up for being too large, or for an invalid topic.
    pub fn rejected(&self) -> u32 {
        self.header.rejected
    }

    /// Frees `size` bytes for a reading, and returns the id of its topic. Readings give way only if
    /// that makes enough room.
    fn make_room(&mut self, size: usize, name: &[u8], schema: &[u8]) -> Option<u8> {
        loop {
            let (records, forbidden) = (&mut self.records, self.header.forbidden_topics);
            let is_ours =
                |it: &Record| it.head.state == State::Topic && records.body(*it) == (name, schema);
            let (topic_id, needed) = match records.find(0, is_ours) {
                Some(topic) => (topic.head.topic_id, size),
                None => (records.unused_topic_id()?, size + Records::<B>::size(name, schema)),
            };
            if needed <= records.free() {
                if needed > size {
                    let head = Head { state: State::Topic, topic_id, retain: false, time_ms: 0 };
                    records.push(head, name, schema);
                    self.header.forbidden_topics &= !(1 << topic_id);
                }
                return Some(topic_id);
            }
            // Readings that the broker forbids go first, or they would in time crowd out all others.
            let is_forbidden =
                |it: &Record| (forbidden & !(1 << topic_id)) & 1 << it.head.topic_id != 0;
            let may_go = |it: &Record| {
                it.head.state == State::Waiting
                    && (self.when_full == WhenFull::DropOldest || is_forbidden(it))
            };
            let spare: usize = records.iter().filter(may_go).map(Record::len).sum();
            let first =
                records.find(0, |it| may_go(it) && is_forbidden(it)).or(records.find(0, may_go));
            records.remove(first.filter(|_| needed <= records.free() + spare)?);
            self.header.dropped = self.header.dropped.saturating_add(1);
        }
    }

    /// Queues a reading, by an alias if one still means the same. Returns about how long it is.
    fn send<C: Buffer>(&self, core: &mut Core<C>, reading: Record) -> Result<usize, Error> {
        let topic = self.records.topic(reading.head.topic_id).ok_or(Error::BadOptions)?;
        let ((name, schema), (options, payload)) =
            (self.records.body(topic), self.records.body(reading));
        let name = str::from_utf8(name).unwrap_or_default();
        let (topic, name, schema) = match aliases(core).find(|it| (it.1, it.2) == (name, schema)) {
            Some((alias, ..)) => (TopicRef::Alias(alias), "", &[][..]),
            None => (TopicRef::Name(name), name, schema),
        };
        let options =
            full_options(options, self.header.has_time.then_some(reading.head.time_ms), schema);
        let (options, retain) = (built(&options)?, reading.head.retain);
        core.publish(&Publication { topic, payload, qos: Qos::AtLeastOnce, retain, options })?;
        Ok(12 + name.len() + options.0.len() + payload.len())
    }

    /// The reading that was published with this number.
    fn sent_as<C: Buffer>(&self, core: &Core<C>, number: u64) -> Option<Record> {
        let index = u8::try_from(number.checked_sub(self.header.first_number)?).ok()?;
        let found = self.records.find(0, |it| it.head.state == State::Sent(index));
        found.filter(|_| sleep::epoch(core) == self.header.epoch)
    }

    fn awaits_answer<C: Buffer>(&self, core: &Core<C>) -> bool {
        let publishes = core.outbox.slots(START).filter(|slot| slot.kind == Kind::Publish);
        let mut numbers = publishes.filter_map(|slot| core.outbox.number(slot));
        numbers.any(|number| self.sent_as(core, number).is_some())
    }

    fn set_state(&mut self, reading: Record, state: State) {
        self.records.set_head(reading, Head { state, ..reading.head });
    }

    fn reject(&mut self, reading: Record) {
        self.records.remove(reading);
        self.header.rejected = self.header.rejected.saturating_add(1);
    }

    fn advance(&mut self, now: u64) {
        self.header.time_ms += now.saturating_sub(core::mem::replace(&mut self.header.now, now));
    }

    /// Sets the time of day. The first time, that also dates the readings that were taken before.
    fn set_time(&mut self, time_ms: u64) {
        let before = core::mem::replace(&mut self.header.time_ms, time_ms);
        let mut at = 0;
        while !self.header.has_time
            && let Some(record) = self.records.find(at, |_| true)
        {
            let time_ms = time_ms.saturating_sub(before.saturating_sub(record.head.time_ms));
            self.records.set_head(record, Head { time_ms, ..record.head });
            at = record.end;
        }
        self.header.has_time = true;
    }

    fn write_header(&mut self) {
        (self.header.format, self.header.end) = (FORMAT, self.records.end as u32);
        let used = self.records.memory.as_mut().get_mut(..self.records.end);
        if let Some((checksum, body)) = used.and_then(<[u8]>::split_first_chunk_mut)
            && postcard::to_slice(&self.header, body).is_ok()
        {
            *checksum = sleep::hash([&*body]);
        }
    }
}

impl<B: Buffer> fmt::Debug for OfflineBuffer<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OfflineBuffer").field("pending", &self.pending()).finish_non_exhaustive()
    }
}

fn read_header(memory: &[u8]) -> Option<Header> {
    let (checksum, body) = memory.split_first_chunk::<CHECKSUM_LEN>()?;
    let header: Header = postcard::from_bytes(body).ok()?;
    let used = memory.get(CHECKSUM_LEN..header.end as usize)?;
    (header.format == FORMAT && *checksum == sleep::hash([used])).then_some(header)
}

/// The core's aliases, each with its topic and schema.
fn aliases<C: Buffer>(core: &Core<C>) -> impl Iterator<Item = (u8, &str, &[u8])> {
    // The first is the hello.
    let setup = core.outbox.slots(START).skip(1).filter(|slot| slot.kind == Kind::Setup);
    let fields = setup.filter_map(|slot| core.outbox.fields(slot));
    fields.map(|((alias, topic), schema)| (alias, topic, schema))
}

/// A reading's `own` options, with its time unless they state one, and with its schema.
fn full_options(own: &[u8], time_ms: Option<u64>, schema: &[u8]) -> OptionsBuf<MAX_OPTIONS> {
    let mut options = OptionsBuf::default();
    options.extend(own);
    if let Some(time_ms) = time_ms.filter(|_| Options(own).taken_at().is_none()) {
        options.put_taken_at(time_ms);
    }
    if !schema.is_empty() {
        options.put_option(SCHEMA, schema);
    }
    options
}
