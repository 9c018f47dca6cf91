//! A core over datagrams.

use fastrand::Rng;
use motemq_wire::datagram::{Data, Datagram, MAX_DATAGRAM, MAX_FRAME, MAX_HEADER, Token};
use motemq_wire::link::{Arrival, Link};

use super::outbox::{Kind, START};
use super::{Backoff, Buffer, Core, Error, Event, Loss};

/// A [`Core`] over UDP, or anything else that carries datagrams. Pass the same core to every call.
///
/// It connects by itself, and again after every [`Event::Lost`] that is not final. After any other
/// call, and any request, call [`poll_transmit`](Self::poll_transmit) until it has nothing.
#[derive(Debug)]
pub struct DatagramLink {
    phase: Phase,
    /// A header that is due, and needs no frames.
    reply: Option<Datagram>,
    backoff: Backoff,
    rng: Rng,
}

#[derive(Debug)]
enum Phase {
    Knocking { nonce: Token, at: u64 },
    Linked(Flight),
    Ended,
}

/// What is left of a datagram. Give it to [`DatagramLink::poll_event`] until that has nothing.
#[derive(Debug)]
#[must_use]
pub struct Incoming<'a>(Content<'a>);

#[derive(Debug)]
enum Content<'a> {
    Nothing,
    Event(Option<Event<'static>>),
    Frames(&'a [u8], Arrival),
}

impl DatagramLink {
    /// Starts knocking. `random` seeds the nonces and the jitter. From here on the core takes no
    /// frame that a datagram cannot hold, and it is an error if it has one already.
    pub fn open<B: Buffer>(core: &mut Core<B>, now: u64, random: u64) -> Result<Self, Error> {
        let mut live = core.outbox.slots(START).filter(|slot| slot.kind != Kind::Padding);
        if let Some(slot) = live.find(|slot| slot.len() > MAX_FRAME) {
            return Err(Error::FrameTooLarge { size: slot.len(), limit: MAX_FRAME });
        }
        drop(live);
        core.max_frame_out = MAX_FRAME;
        core.close();
        let mut rng = Rng::with_seed(random);
        let phase = Phase::Knocking { nonce: rng.u64(..).to_le_bytes(), at: now };
        Ok(Self { phase, reply: None, backoff: Backoff::new(rng.u64(..)), rng })
    }

    /// Abandons the link, which voids its tickets.
    pub fn close<B: Buffer>(self, core: &mut Core<B>) {
        core.close();
    }

    /// The next datagram to send, built in `out`.
    pub fn poll_transmit<'o, B: Buffer>(
        &mut self,
        core: &mut Core<B>,
        now: u64,
        out: &'o mut [u8; MAX_DATAGRAM],
    ) -> Option<&'o [u8]> {
        let (header, frames_len) = match (self.reply.take(), &mut self.phase) {
            (Some(reply), _) => (reply, 0),
            (None, Phase::Knocking { nonce, at }) if *at <= now => {
                *at = now + self.backoff.next_ms();
                (Datagram::Knock { nonce: *nonce }, 0)
            }
            (None, Phase::Linked(flight)) => {
                let (data, len) = flight.pack(core, now, &mut out[MAX_HEADER..][..MAX_FRAME])?;
                (Datagram::Data(data), len)
            }
            _ => return None,
        };
        // The header's length depends on the frames, so it is put before them afterwards.
        let header_len = header.encode(&mut out[..MAX_HEADER]).ok()?;
        let start = MAX_HEADER - header_len;
        out.copy_within(..header_len, start);
        out.get(start..MAX_HEADER + frames_len)
    }

    /// Takes in a datagram. One that is stray, damaged or a copy yields no event.
    pub fn handle_datagram<'a, B: Buffer>(
        &mut self,
        core: &mut Core<B>,
        now: u64,
        datagram: &'a [u8],
    ) -> Incoming<'a> {
        let Ok((header, frames)) = Datagram::decode(datagram) else {
            return Incoming(Content::Nothing);
        };
        match (header, &mut self.phase) {
            (Datagram::Invite { nonce, link }, Phase::Knocking { nonce: ours, .. })
                if nonce == *ours =>
            {
                self.phase = Phase::Linked(Flight::open(core, now, link));
            }
            (Datagram::Data(data), Phase::Linked(flight)) => {
                if let Some(arrival) = flight.link.handle_header(now, &data) {
                    core.handle_heard(now);
                    flight.follow_link(core);
                    return Incoming(Content::Frames(frames, arrival));
                }
            }
            (Datagram::Reset { link }, Phase::Linked(flight)) if link == flight.link.id() => {
                if flight.said_goodbye {
                    // The broker forgets a link at its goodbye.
                    core.finish();
                }
                let event = core.lose(Loss::Reset);
                self.follow_core(core, now, event);
                return Incoming(Content::Event(event));
            }
            (Datagram::Challenge { link, token }, Phase::Linked(flight))
                if link == flight.link.id() =>
            {
                self.reply = Some(Datagram::Response { link, token });
            }
            _ => {}
        }
        Incoming(Content::Nothing)
    }

    /// The next thing that a datagram means.
    #[inline]
    pub fn poll_event<'a, B: Buffer>(
        &mut self,
        core: &mut Core<B>,
        now: u64,
        incoming: &mut Incoming<'a>,
    ) -> Option<Event<'a>> {
        let (frames, arrival) = match &mut incoming.0 {
            Content::Nothing => return None,
            Content::Event(event) => return event.take(),
            Content::Frames(frames, arrival) => (frames, arrival),
        };
        while let Phase::Linked(flight) = &mut self.phase {
            let body = motemq_wire::split(frames).ok()??;
            if flight.link.take(arrival) {
                let event = core.handle_frame(now, body);
                self.follow_core(core, now, event);
                if event.is_some() {
                    return event;
                }
            }
        }
        None
    }

    /// When to call [`handle_timeout`](Self::handle_timeout), and then to transmit.
    pub fn deadline<B: Buffer>(&self, core: &Core<B>) -> Option<u64> {
        match &self.phase {
            Phase::Knocking { at, .. } => Some(*at),
            Phase::Linked(flight) => {
                flight.link.deadline().into_iter().chain(core.deadline()).min()
            }
            Phase::Ended => None,
        }
    }

    /// Pings, or gives the link up, if that is due. Calling it early does no harm.
    pub fn handle_timeout<B: Buffer>(
        &mut self,
        core: &mut Core<B>,
        now: u64,
    ) -> Option<Event<'static>> {
        let event = core.handle_timeout(now);
        self.follow_core(core, now, event);
        event
    }

    /// Starts over, or stops, if the core has ended the connection.
    #[inline]
    fn follow_core<B: Buffer>(&mut self, core: &Core<B>, now: u64, event: Option<Event>) {
        let Phase::Linked(flight) = &mut self.phase else { return };
        if let Some(Event::Connected(_)) = event {
            self.backoff.reset();
        }
        if core.is_open() {
            return;
        }
        if let Some(Event::Lost(Loss::Closed { .. })) = event {
            // Or the broker would go on resending its last frame.
            self.reply = Some(Datagram::Data(flight.link.header(now, 0)));
        }
        self.phase = match event {
            Some(Event::Lost(loss)) if !loss.is_final() && !core.is_finished() => Phase::Knocking {
                nonce: self.rng.u64(..).to_le_bytes(),
                at: now + self.backoff.next_ms(),
            },
            _ => Phase::Ended,
        };
    }
}

/// Ties a link's positions to the outbox: `settled` is at [`Link::acked`], and `cursor` at
/// [`Link::next`].
#[derive(Debug)]
struct Flight {
    link: Link,
    /// The position of the frame at the outbox's `settled`.
    settled: u64,
    /// The ordered frames between `settled` and `cursor`, in bytes.
    unacked_bytes: usize,
    /// A loose frame could overtake the hello or its alias, so it waits for this many acks.
    barrier: u64,
    said_goodbye: bool,
}

impl Flight {
    fn open<B: Buffer>(core: &mut Core<B>, now: u64, id: Token) -> Self {
        core.open(now);
        core.outbox.cursor = START;
        Self { link: Link::new(id), settled: 0, unacked_bytes: 0, barrier: 0, said_goodbye: false }
    }

    /// Settles what the link has had acknowledged, and goes back where it has gone back.
    fn follow_link<B: Buffer>(&mut self, core: &mut Core<B>) {
        while let Some(slot) = core.outbox.slot(core.outbox.settled) {
            if slot.kind != Kind::Padding {
                if self.settled == self.link.acked() {
                    break;
                }
                self.settled += 1;
                self.unacked_bytes = self.unacked_bytes.saturating_sub(slot.len());
            }
            core.settle(slot);
        }
        if self.link.next() == self.link.acked() {
            core.outbox.cursor = core.outbox.settled;
            self.unacked_bytes = 0;
        }
    }

    /// Fills `out` with frames that are all ordered or all loose, and returns their header and
    /// length. `None` if no datagram is due.
    fn pack<B: Buffer>(
        &mut self,
        core: &mut Core<B>,
        now: u64,
        out: &mut [u8],
    ) -> Option<(Data, usize)> {
        self.link.handle_timeout(now);
        self.follow_link(core);
        core.push_owed();
        let may_order = self.unacked_bytes < self.link.window();
        let (mut len, mut ordered) = (0, 0);
        while let Some(slot) = core.outbox.slot(core.outbox.cursor) {
            if slot.kind != Kind::Padding {
                let fits_in = match slot.kind {
                    Kind::Loose => ordered == 0 && self.link.acked() >= self.barrier,
                    _ => may_order && (ordered > 0 || len == 0),
                };
                let Some(room) = out.get_mut(len..len + slot.len()).filter(|_| fits_in) else {
                    break;
                };
                room.copy_from_slice(&core.outbox.bytes()[slot.at..slot.end]);
                len += slot.len();
                ordered += u64::from(slot.kind != Kind::Loose);
                match slot.kind {
                    Kind::Loose => core.outbox.cancel(slot),
                    Kind::Setup => self.barrier = self.barrier.max(self.link.next() + ordered),
                    Kind::Goodbye => self.said_goodbye = true,
                    _ => {}
                }
            }
            core.outbox.cursor = slot.end;
        }
        if len == 0 && !self.link.owes_ack(now) {
            return None;
        }
        if len > 0 {
            core.pulse.handle_sent(now);
        }
        if ordered > 0 {
            self.unacked_bytes += len;
        }
        let header = self.link.header(now, ordered);
        self.follow_link(core);
        Some((header, len))
    }
}
