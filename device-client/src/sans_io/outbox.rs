//! The outbox: a buffer that holds the magic bytes, and then encoded frames in the order queued.
//!
//! ```text
//! | magic | arrived or written | in flight | not sent yet | free |
//!                        transferred    cursor          end
//! ```
//!
//! A finished frame is marked as padding in place, and compaction reclaims the space. The remaining
//! frames, read from the start, are exactly what a new connection must send.

use motemq_wire::fields::Reader;
use motemq_wire::quick::client_type::*;
use motemq_wire::{ClientFrame, Frame, Header, MAGIC};

use super::Error;

/// Memory that the application provides: an array, a `&mut [u8]` or a `Vec<u8>`.
pub trait Buffer: AsRef<[u8]> + AsMut<[u8]> {}

impl<T: AsRef<[u8]> + AsMut<[u8]>> Buffer for T {}

/// Where the frames begin.
pub(super) const START: usize = MAGIC.len();

/// An outbox of up to this many bytes is compacted whenever it is full, since that is cheap.
const CHEAP_BYTES: usize = 4096;

pub(super) struct Outbox<B> {
    buffer: B,
    /// Frames before this need not be sent again on this connection.
    pub transferred: usize,
    /// The next byte to send. On a stream it can be inside a frame.
    pub cursor: usize,
    end: usize,
    padding_bytes: usize,
    /// The size of the magic, the hello, aliases and subscribes, which stay after they are
    /// answered.
    setup_bytes: usize,
    /// What requests must leave free, so that acks and pings can always flow.
    reserve_bytes: usize,
    /// How many frames a flush waits for: unanswered requests other than subscribes, and unsent QoS
    /// 0 publishes and control frames.
    pending: usize,
    unconfirmed: usize,
    /// The first unconfirmed publish, if there is any.
    oldest: SearchStart,
    /// The frame after the request that was answered last. The next answer is usually for it.
    latest: SearchStart,
}

/// Where to start a search by number: every request before `at` has a lower number than `number`.
#[derive(Clone, Copy)]
struct SearchStart {
    at: usize,
    number: u64,
}

impl SearchStart {
    const FIRST: Self = Self { at: START, number: 0 };
}

impl<B: Buffer> Outbox<B> {
    pub fn new(mut buffer: B, hello: &ClientFrame, reserve_bytes: usize) -> Result<Self, Error> {
        let len = hello.encoded_len();
        let needed = START + len + reserve_bytes;
        let room = buffer.as_mut().get_mut(..needed).ok_or(Error::BufferTooSmall { needed })?;
        room[..START].copy_from_slice(&MAGIC);
        let mut outbox = Self {
            buffer,
            transferred: START,
            cursor: 0,
            end: START,
            padding_bytes: 0,
            setup_bytes: START,
            reserve_bytes,
            pending: 0,
            unconfirmed: 0,
            oldest: SearchStart::FIRST,
            latest: SearchStart::FIRST,
        };
        outbox.push(hello, len)?;
        Ok(outbox)
    }

    pub fn capacity(&self) -> usize {
        self.buffer.as_ref().len()
    }

    pub fn replace_buffer(&mut self, mut buffer: B) -> Result<B, Error> {
        self.compact();
        let needed = self.end + self.reserve_bytes;
        let room = buffer.as_mut().get_mut(..needed).ok_or(Error::BufferTooSmall { needed })?;
        room[..self.end].copy_from_slice(self.bytes());
        Ok(core::mem::replace(&mut self.buffer, buffer))
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.buffer.as_ref()[..self.end]
    }

    pub fn is_flushed(&self) -> bool {
        self.pending == 0
    }

    pub fn unconfirmed(&self) -> usize {
        self.unconfirmed
    }

    /// The number of the first publish that is unconfirmed.
    pub fn oldest(&self) -> Option<u64> {
        (self.unconfirmed > 0).then_some(self.oldest.number)
    }

    /// The frame that starts at `at`, or `None` at the end.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn slot(&self, at: usize) -> Option<Slot> {
        let bytes = self.bytes().get(at..)?;
        let header = Header::parse(bytes).ok()??;
        let kind = Kind::of(bytes.get(header.prefix_len..)?);
        Some(Slot { at, body: at + header.prefix_len, end: at + header.frame_len, kind })
    }

    pub fn slots(&self, mut from: usize) -> impl Iterator<Item = Slot> {
        core::iter::from_fn(move || self.slot(from).inspect(|slot| from = slot.end))
    }

    /// Appends `frame`, whose encoding takes `len` bytes.
    pub fn push(&mut self, frame: &ClientFrame, len: usize) -> Result<(), Error> {
        use ClientFrame::{Ack, Goodbye, Nack, Ping, Sleep, Window};
        let is_control = matches!(
            frame,
            Ack { .. } | Nack { .. } | Ping | Window { .. } | Sleep { .. } | Goodbye
        );
        self.make_room(if is_control { len } else { len + self.reserve_bytes }, is_control)?;
        let room = &mut self.buffer.as_mut()[self.end..];
        self.end += frame.encode(room).map_err(|_| Error::Full)?;
        self.count_frame(self.end - len);
        Ok(())
    }

    /// Appends frames that were saved before a deep sleep.
    pub fn push_saved(&mut self, frames: &[u8]) -> Result<(), Error> {
        let (mut at, needed) = (self.end, self.end + frames.len());
        let room = self.buffer.as_mut().get_mut(at..needed);
        room.ok_or(Error::BufferTooSmall { needed })?.copy_from_slice(frames);
        self.end = needed;
        while let Some(slot) = self.slot(at) {
            self.count_frame(at);
            at = slot.end;
        }
        Ok(())
    }

    /// Replaces bytes in the middle of a frame.
    pub fn overwrite<const N: usize>(&mut self, at: usize, bytes: [u8; N]) {
        let target = self.buffer.as_mut().get_mut(at..).and_then(<[u8]>::first_chunk_mut);
        target.into_iter().for_each(|target| *target = bytes);
    }

    #[inline]
    fn count_frame(&mut self, at: usize) {
        let Some(slot) = self.slot(at) else { return };
        match slot.kind {
            Kind::Setup | Kind::Subscribe => self.setup_bytes += slot.len(),
            Kind::Request | Kind::Qos0 | Kind::Control => self.pending += 1,
            Kind::Publish => {
                if self.unconfirmed == 0 {
                    self.oldest = SearchStart { at, number: self.number(slot).unwrap_or(0) };
                }
                self.unconfirmed += 1;
                self.pending += 1;
            }
            _ => {}
        }
    }

    #[inline]
    fn make_room(&mut self, room: usize, is_control: bool) -> Result<(), Error> {
        if self.end + room <= self.capacity() {
            return Ok(());
        }
        let needed = self.setup_bytes + room;
        if needed > self.capacity() {
            return Err(Error::BufferTooSmall { needed });
        }
        // Waiting until a quarter is padding keeps the cost per frame constant.
        let is_worthwhile = self.padding_bytes >= self.end / 4 || self.end <= CHEAP_BYTES;
        let frees_enough = self.end - self.padding_bytes + room <= self.capacity();
        if !(frees_enough && (is_worthwhile || is_control || self.is_flushed())) {
            return Err(Error::Full);
        }
        self.compact();
        Ok(())
    }

    /// Advances `transferred` past `slot`, which need not be sent again on this connection.
    #[inline]
    pub fn mark_transferred(&mut self, slot: Slot) {
        self.transferred = slot.end;
        if matches!(slot.kind, Kind::Qos0 | Kind::Control | Kind::Ping | Kind::Goodbye) {
            self.cancel(slot);
        }
    }

    /// Finishes the request with this `number`, and says whether it was waiting.
    pub fn answer(&mut self, number: u64, accepted: bool) -> bool {
        let Some(slot) = self.find(number) else { return false };
        self.latest = SearchStart { at: slot.end, number: number + 1 };
        match slot.kind {
            Kind::Subscribe if accepted => return true,
            Kind::Request if accepted => self.cancel_subscribes(slot),
            _ => {}
        }
        self.cancel(slot);
        true
    }

    /// Finds a request among the transferred frames. No other can have been answered, and
    /// cancelling one would shift a datagram link's frame positions.
    fn find(&self, number: u64) -> Option<Slot> {
        let usable = |mark: SearchStart| if mark.number <= number { mark.at } else { START };
        self.slots(usable(self.oldest).max(usable(self.latest)))
            .take_while(|slot| slot.end <= self.transferred)
            .find_map(|slot| Some((slot, self.number(slot).filter(|&found| found >= number)?)))
            .and_then(|(slot, found)| (found == number).then_some(slot))
    }

    /// If `request` is an unsubscribe, removes the earlier subscribes with its filter and group.
    fn cancel_subscribes(&mut self, request: Slot) {
        if self.bytes().get(request.body) != Some(&UNSUBSCRIBE) {
            return;
        }
        let mut at = START;
        while let Some(slot) = self.slot(at).filter(|slot| slot.at < request.at) {
            if slot.kind == Kind::Subscribe && self.subscription(slot) == self.subscription(request)
            {
                self.cancel(slot);
            }
            at = slot.end;
        }
    }

    /// The filter and group of a subscribe or an unsubscribe, still encoded.
    fn subscription(&self, slot: Slot) -> &[u8] {
        let mut from = self.reader(slot.body + 1);
        let _number = from.u64();
        if slot.kind == Kind::Subscribe {
            let _qos = from.byte();
        }
        let start = from.rest();
        let _filter = from.bytes();
        let _group = from.flag().then(|| from.bytes());
        &start[..start.len() - from.rest().len()]
    }

    #[inline]
    fn reader(&self, at: usize) -> Reader<'_> {
        Reader::new(self.bytes().get(at..).unwrap_or_default())
    }

    /// A frame's fields and its rest. Decoding a `ClientFrame` would take flash for every type.
    pub fn fields<'a, T: serde::Deserialize<'a>>(&'a self, slot: Slot) -> Option<(T, &'a [u8])> {
        postcard::take_from_bytes(self.bytes().get(slot.body + 1..slot.end)?).ok()
    }

    /// The number of a request.
    #[inline]
    pub fn number(&self, slot: Slot) -> Option<u64> {
        let at = match slot.kind {
            Kind::Publish => slot.body + 2,
            Kind::Subscribe | Kind::Request => slot.body + 1,
            _ => return None,
        };
        Some(self.reader(at).u64())
    }

    /// Turns a live frame into padding.
    #[inline]
    pub fn cancel(&mut self, slot: Slot) {
        self.buffer.as_mut()[slot.body] = PADDING;
        self.padding_bytes += slot.len();
        match slot.kind {
            Kind::Subscribe => self.setup_bytes -= slot.len(),
            Kind::Request | Kind::Qos0 | Kind::Control => self.pending -= 1,
            Kind::Publish => {
                self.pending -= 1;
                self.unconfirmed -= 1;
                if self.unconfirmed > 0 && slot.at == self.oldest.at {
                    self.advance_oldest(slot.end);
                }
            }
            _ => {}
        }
    }

    fn advance_oldest(&mut self, from: usize) {
        let next = self.slots(from).find(|slot| slot.kind == Kind::Publish);
        if let Some(slot) = next {
            self.oldest = SearchStart { at: slot.at, number: self.number(slot).unwrap_or(0) };
        }
    }

    /// Rewinds for a new connection, and drops the control frames of the previous one.
    pub fn rewind(&mut self) {
        let mut at = self.transferred;
        while let Some(slot) = self.slot(at) {
            if matches!(slot.kind, Kind::Control | Kind::Ping) {
                self.cancel(slot);
            }
            at = slot.end;
        }
        self.compact();
        (self.transferred, self.cursor) = (START, 0);
    }

    fn compact(&mut self) {
        let before = [self.transferred, self.cursor, self.oldest.at, self.latest.at];
        let mut after = before;
        let (mut from, mut to) = (START, START);
        while let Some(slot) = self.slot(from) {
            if slot.kind == Kind::Padding {
                for (before, after) in before.iter().zip(&mut after) {
                    *after -= if *before >= slot.end { slot.len() } else { 0 };
                }
            } else {
                if to < from {
                    motemq_wire::shift(self.buffer.as_mut(), from..slot.end, to);
                }
                to += slot.len();
            }
            from = slot.end;
        }
        [self.transferred, self.cursor, self.oldest.at, self.latest.at] = after;
        (self.end, self.padding_bytes) = (to, 0);
    }
}

/// The offsets of one frame in the outbox.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub at: usize,
    pub body: usize,
    pub end: usize,
    pub kind: Kind,
}

impl Slot {
    pub fn len(self) -> usize {
        self.end - self.at
    }
}

/// A class of frames, by how long they stay in the outbox.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Padding,
    /// The hello or an alias: always.
    Setup,
    /// Until it is refused or unsubscribed.
    Subscribe,
    /// QoS 1: until answered.
    Publish,
    /// Any other request: until answered.
    Request,
    /// QoS 0: until sent.
    Qos0,
    /// An ack, a nack, a window or a sleep: until transferred, or the connection ends.
    Control,
    /// As `Control`.
    Ping,
    /// Until transferred.
    Goodbye,
}

impl Kind {
    /// Reads only the type, which avoids decoding every frame.
    #[inline]
    fn of(body: &[u8]) -> Self {
        match *body {
            [] | [PADDING, ..] => Self::Padding,
            [HELLO | ALIAS, ..] => Self::Setup,
            [SUBSCRIBE, ..] => Self::Subscribe,
            // The byte after a publish's type says whether it has a receipt.
            [PUBLISH, 0, ..] | [BRIEF, ..] => Self::Qos0,
            [PUBLISH, ..] => Self::Publish,
            [ACK | NACK | WINDOW | SLEEP, ..] => Self::Control,
            [PING, ..] => Self::Ping,
            [GOODBYE, ..] => Self::Goodbye,
            _ => Self::Request,
        }
    }
}
