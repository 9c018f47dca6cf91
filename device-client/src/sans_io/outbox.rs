//! The lent buffer: the magic, then encoded frames in the order in which they were made.
//!
//! ```text
//! | magic | arrived or written | in flight | not sent yet | free |
//!                          settled      cursor          end
//! ```
//!
//! A frame that is finished becomes padding where it lies, and compaction reclaims the space.
//! So the live frames, read from the start, are exactly what a new connection must be told.

use motemq_wire::{ClientFrame, Frame, Header, MAGIC};

use super::Error;

/// Memory that the application lends: an array, a `&mut [u8]` or a `Vec<u8>`.
pub trait Buffer: AsRef<[u8]> + AsMut<[u8]> {}

impl<T: AsRef<[u8]> + AsMut<[u8]>> Buffer for T {}

/// Where the frames begin.
pub(super) const START: usize = MAGIC.len();

/// Moving this many bytes costs too little to put off.
const CHEAP_BYTES: usize = 4096;

pub(super) struct Outbox<B> {
    buffer: B,
    /// Frames before this need not be sent again on this connection.
    pub settled: usize,
    /// The next byte to send. On a stream it can be inside a frame.
    pub cursor: usize,
    end: usize,
    padding_bytes: usize,
    /// The bytes that no answer will free.
    standing_bytes: usize,
    /// What requests must leave free, so that acks and pings can always flow.
    reserve_bytes: usize,
    /// Requests without an answer, subscribes aside, and QoS 0 and acks that have not gone out.
    pending: usize,
    unconfirmed: usize,
    /// The first unconfirmed publish, if there is any.
    oldest: Mark,
    /// Just after the latest answer, where the next is most likely.
    latest: Mark,
}

/// A place to search from: no request before `at` has a number as high as `number`.
#[derive(Clone, Copy)]
struct Mark {
    at: usize,
    number: u64,
}

impl Mark {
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
            settled: START,
            cursor: 0,
            end: START,
            padding_bytes: 0,
            standing_bytes: START,
            reserve_bytes,
            pending: 0,
            unconfirmed: 0,
            oldest: Mark::FIRST,
            latest: Mark::FIRST,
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
        let urgent = matches!(
            frame,
            Ack { .. } | Nack { .. } | Ping | Window { .. } | Sleep { .. } | Goodbye
        );
        self.make_room(if urgent { len } else { len + self.reserve_bytes }, urgent)?;
        let room = &mut self.buffer.as_mut()[self.end..];
        self.end += frame.encode(room).map_err(|_| Error::Full)?;
        self.count_in(self.end - len);
        Ok(())
    }

    /// Appends frames that an earlier outbox held.
    pub fn push_saved(&mut self, frames: &[u8]) -> Result<(), Error> {
        let (mut at, needed) = (self.end, self.end + frames.len());
        let room = self.buffer.as_mut().get_mut(at..needed);
        room.ok_or(Error::BufferTooSmall { needed })?.copy_from_slice(frames);
        self.end = needed;
        while let Some(slot) = self.slot(at) {
            self.count_in(at);
            at = slot.end;
        }
        Ok(())
    }

    /// Replaces bytes in the middle of a frame.
    pub fn overwrite(&mut self, at: usize, bytes: [u8; 8]) {
        let place = self.buffer.as_mut().get_mut(at..).and_then(<[u8]>::first_chunk_mut);
        place.into_iter().for_each(|place| *place = bytes);
    }

    #[inline]
    fn count_in(&mut self, at: usize) {
        let Some(slot) = self.slot(at) else { return };
        match slot.kind {
            Kind::Setup | Kind::Subscribe => self.standing_bytes += slot.len(),
            Kind::Request | Kind::Loose | Kind::Control => self.pending += 1,
            Kind::Publish => {
                if self.unconfirmed == 0 {
                    self.oldest = Mark { at, number: self.number(slot).unwrap_or(0) };
                }
                self.unconfirmed += 1;
                self.pending += 1;
            }
            _ => {}
        }
    }

    #[inline]
    fn make_room(&mut self, room: usize, urgent: bool) -> Result<(), Error> {
        if self.end + room <= self.capacity() {
            return Ok(());
        }
        let needed = self.standing_bytes + room;
        if needed > self.capacity() {
            return Err(Error::BufferTooSmall { needed });
        }
        // Waiting until a quarter is padding keeps the cost per frame constant.
        let pays = self.padding_bytes >= self.end / 4 || self.end <= CHEAP_BYTES;
        let helps = self.end - self.padding_bytes + room <= self.capacity();
        if !(helps && (pays || urgent || self.is_flushed())) {
            return Err(Error::Full);
        }
        self.compact();
        Ok(())
    }

    /// Passes the frame at `settled`, which need not be sent again on this connection.
    #[inline]
    pub fn settle(&mut self, slot: Slot) {
        self.settled = slot.end;
        if matches!(slot.kind, Kind::Loose | Kind::Control | Kind::Ping | Kind::Goodbye) {
            self.cancel(slot);
        }
    }

    /// Finishes the request with this `number`, and says whether it was waiting.
    pub fn answer(&mut self, number: u64, accepted: bool) -> bool {
        let Some(slot) = self.find(number) else { return false };
        self.latest = Mark { at: slot.end, number: number + 1 };
        match slot.kind {
            Kind::Subscribe if accepted => return true,
            Kind::Request if accepted => self.cancel_subscribes(slot),
            _ => {}
        }
        self.cancel(slot);
        true
    }

    /// Only a settled frame can have been answered, and cancelling any other would shift the
    /// positions of a datagram link.
    fn find(&self, number: u64) -> Option<Slot> {
        let usable = |mark: Mark| if mark.number <= number { mark.at } else { START };
        self.slots(usable(self.oldest).max(usable(self.latest)))
            .take_while(|slot| slot.end <= self.settled)
            .find_map(|slot| Some((slot, self.number(slot).filter(|&found| found >= number)?)))
            .and_then(|(slot, found)| (found == number).then_some(slot))
    }

    /// If `request` is an unsubscribe, forgets the subscribes that it undid.
    fn cancel_subscribes(&mut self, request: Slot) {
        let mut at = START;
        while let Some(undone) = self.subscription(request, UNSUBSCRIBE) {
            let mut earlier = self.slots(at).take_while(|slot| slot.at < request.at);
            let found = earlier.find(|&slot| self.subscription(slot, SUBSCRIBE) == Some(undone));
            drop(earlier);
            let Some(slot) = found else { return };
            self.cancel(slot);
            at = slot.end;
        }
    }

    /// The filter and group of a frame, if it has this type.
    fn subscription(&self, slot: Slot, wanted: u8) -> Option<(&[u8], Option<&[u8]>)> {
        let (&kind, fields) = self.bytes().get(slot.body..slot.end)?.split_first()?;
        if kind != wanted {
            return None;
        }
        let (_number, rest) = postcard::take_from_bytes::<u64>(fields).ok()?;
        let qos_len = usize::from(kind == SUBSCRIBE);
        postcard::from_bytes(rest.get(qos_len..)?).ok()
    }

    #[inline]
    fn number(&self, slot: Slot) -> Option<u64> {
        let at = match slot.kind {
            Kind::Publish => slot.body + 2,
            Kind::Subscribe | Kind::Request => slot.body + 1,
            _ => return None,
        };
        postcard::from_bytes(self.bytes().get(at..)?).ok()
    }

    /// Turns a live frame into padding.
    #[inline]
    pub fn cancel(&mut self, slot: Slot) {
        self.buffer.as_mut()[slot.body] = PADDING;
        self.padding_bytes += slot.len();
        match slot.kind {
            Kind::Subscribe => self.standing_bytes -= slot.len(),
            Kind::Request | Kind::Loose | Kind::Control => self.pending -= 1,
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
            self.oldest = Mark { at: slot.at, number: self.number(slot).unwrap_or(0) };
        }
    }

    /// Starts over for a new connection, without the frames that belonged to the last.
    pub fn rewind(&mut self) {
        let mut at = self.settled;
        while let Some(slot) = self.slot(at) {
            if matches!(slot.kind, Kind::Control | Kind::Ping) {
                self.cancel(slot);
            }
            at = slot.end;
        }
        self.compact();
        (self.settled, self.cursor) = (START, 0);
    }

    fn compact(&mut self) {
        let before = [self.settled, self.cursor, self.oldest.at, self.latest.at];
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
        [self.settled, self.cursor, self.oldest.at, self.latest.at] = after;
        (self.end, self.padding_bytes) = (to, 0);
    }
}

/// Where one frame lies.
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

/// How long a frame lives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Padding,
    /// The hello or an alias: for good.
    Setup,
    /// Until it is refused or undone.
    Subscribe,
    /// QoS 1: until answered.
    Publish,
    /// Any other request: until answered.
    Request,
    /// QoS 0: until sent.
    Loose,
    /// An ack, a nack, a window or a sleep: until settled, or the connection ends.
    Control,
    /// As `Control`.
    Ping,
    /// Until settled.
    Goodbye,
}

// Type bytes, which are positions in `ClientFrame`. Peeking at them spares decoding every frame.
const PADDING: u8 = 0;
const HELLO: u8 = 1;
const GOODBYE: u8 = 2;
const PING: u8 = 3;
const PUBLISH: u8 = 4;
const BRIEF: u8 = 5;
const ALIAS: u8 = 6;
const SUBSCRIBE: u8 = 7;
const UNSUBSCRIBE: u8 = 8;
const ACK: u8 = 9;
const NACK: u8 = 10;
const WINDOW: u8 = 14;
const SLEEP: u8 = 15;

impl Kind {
    #[inline]
    fn of(body: &[u8]) -> Self {
        match *body {
            [] | [PADDING, ..] => Self::Padding,
            [HELLO | ALIAS, ..] => Self::Setup,
            [SUBSCRIBE, ..] => Self::Subscribe,
            // The byte after a publish's type says whether it has a receipt.
            [PUBLISH, 0, ..] | [BRIEF, ..] => Self::Loose,
            [PUBLISH, ..] => Self::Publish,
            [ACK | NACK | WINDOW | SLEEP, ..] => Self::Control,
            [PING, ..] => Self::Ping,
            [GOODBYE, ..] => Self::Goodbye,
            _ => Self::Request,
        }
    }
}
