//! A core over datagrams.

use motemq_wire::datagram::{Data, Datagram, MAX_DATAGRAM, MAX_FRAME, MAX_HEADER, TAG_LEN, Token};
use motemq_wire::link::Arrival;

use super::flight::Flight;
use super::outbox::{Kind, START};
use super::secrecy::{Cipher, Offer, Seed};
use super::{Backoff, Buffer, Core, Error, Event, Loss};

/// A [`Core`] over UDP, or anything else that carries datagrams. Pass the same core to every call.
///
/// It connects by itself, and again after every [`Event::Lost`] that is not final. After any other
/// call, and any request, call [`poll_transmit`](Self::poll_transmit) until it has nothing.
#[derive(Debug)]
pub struct DatagramLink {
    pub(super) phase: Phase,
    /// How long the application means to sleep, in seconds.
    pub(super) sleep_s: Option<u32>,
    backoff: Backoff,
    seed: Seed,
}

#[derive(Debug)]
pub(super) enum Phase {
    Knocking {
        nonce: Token,
        at: u64,
    },
    Offering {
        link: Token,
        offer: Offer,
        at: u64,
    },
    Linked(Flight),
    /// A close must be acknowledged, or the broker would go on resending it.
    Parting {
        header: Data,
        cipher: Cipher,
        knocks_again: bool,
    },
    Ended,
}

/// What is left of a datagram. Give it to [`DatagramLink::poll_event`] until that has nothing.
#[derive(Debug)]
#[must_use]
pub struct Incoming<'a>(Content<'a>);

#[derive(Debug)]
enum Content<'a> {
    Loss(Option<Loss<'a>>),
    Frames(&'a [u8], Arrival),
}

const NOTHING: Content = Content::Loss(None);

impl DatagramLink {
    /// Starts knocking. If the core has an [account](super::Config::account), the link is
    /// encrypted, and its keys are only as good as `seed`: take that from a true random number
    /// generator, anew for every call.
    ///
    /// From here on the core takes no frame that a datagram cannot hold, and it is an error if it
    /// has one already.
    pub fn open<B: Buffer>(core: &mut Core<B>, now: u64, seed: [u8; 32]) -> Result<Self, Error> {
        let mut live = core.outbox.slots(START).filter(|slot| slot.kind != Kind::Padding);
        if let Some(slot) = live.find(|slot| slot.len() > MAX_FRAME) {
            return Err(Error::FrameTooLarge { size: slot.len(), limit: MAX_FRAME });
        }
        drop(live);
        // Nonces and jitter are there for all to see, so they get bytes of their own.
        let [a, b, c, d, e, f, g, h, secret @ ..] = seed;
        let mut backoff = Backoff::new(u64::from_le_bytes([a, b, c, d, e, f, g, h]));
        let seed = Seed::new(secret, core.has_account)?;
        core.max_frame_out = MAX_FRAME;
        core.close();
        let phase = Phase::Knocking { nonce: backoff.token(), at: now };
        Ok(Self { phase, sleep_s: None, backoff, seed })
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
        let room = &mut out[MAX_HEADER..MAX_DATAGRAM - TAG_LEN];
        match &mut self.phase {
            Phase::Knocking { nonce, at } if *at <= now => {
                *at = now + self.backoff.next_ms();
                wrap(Datagram::Knock { nonce: *nonce }, 0, out)
            }
            Phase::Offering { link, offer, at } if *at <= now => {
                *at = now + self.backoff.next_ms();
                let len = offer.write(core, *link, room)?;
                wrap(Datagram::Offer { link: *link }, len, out)
            }
            Phase::Linked(flight) => match flight.challenge.take() {
                Some(token) => wrap(Datagram::Response { link: flight.link.id(), token }, 0, out),
                None => {
                    let (header, len) = flight.pack(core, now, self.sleep_s, room)?;
                    flight.cipher.wrap(header, len, out)
                }
            },
            Phase::Parting { header, cipher, knocks_again } => {
                let (datagram, knocks_again) = (cipher.wrap(*header, 0, out), *knocks_again);
                self.start_over(now, knocks_again);
                datagram
            }
            _ => None,
        }
    }

    /// Takes in a datagram, and decrypts it where it lies. One that is stray, damaged, forged or
    /// a copy yields no event.
    pub fn handle_datagram<'a, B: Buffer>(
        &mut self,
        core: &mut Core<B>,
        now: u64,
        datagram: &'a mut [u8],
    ) -> Incoming<'a> {
        Incoming(self.take_in(core, now, datagram).unwrap_or(NOTHING))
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
            Content::Loss(loss) => return loss.take().map(Event::Lost),
            Content::Frames(frames, arrival) => (frames, arrival),
        };
        while let Phase::Linked(flight) = &mut self.phase {
            let body = motemq_wire::split(frames).ok()??;
            if flight.link.take(arrival) {
                let event = core.handle_frame(now, body);
                self.follow_core(core, now, &event);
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
            Phase::Knocking { at, .. } | Phase::Offering { at, .. } => Some(*at),
            Phase::Linked(_) if core.is_asleep() => None,
            Phase::Linked(flight) => {
                flight.link.deadline().into_iter().chain(core.deadline()).min()
            }
            Phase::Parting { .. } => Some(0),
            Phase::Ended => None,
        }
    }

    /// Pings, or gives the link up, if that is due. Calling it early does no harm.
    pub fn handle_timeout<B: Buffer>(
        &mut self,
        core: &mut Core<B>,
        now: u64,
    ) -> Option<Event<'static>> {
        let Phase::Linked(flight) = &mut self.phase else { return None };
        let event = flight.is_awake(core, now).then(|| core.handle_timeout(now)).flatten();
        self.follow_core(core, now, &event);
        event
    }

    fn take_in<'a, B: Buffer>(
        &mut self,
        core: &mut Core<B>,
        now: u64,
        datagram: &'a mut [u8],
    ) -> Option<Content<'a>> {
        let (header, rest) = Datagram::decode(datagram).ok()?;
        let (head, rest) = datagram.split_at_mut_checked(datagram.len() - rest.len())?;
        match (header, &mut self.phase) {
            (Datagram::Invite { nonce, link }, Phase::Knocking { nonce: ours, .. })
                if nonce == *ours =>
            {
                self.phase = match self.seed.draw(core.has_account) {
                    Some(offer) => Phase::Offering { link, offer, at: now },
                    None => Phase::Linked(Flight::open(core, now, link, Cipher::NONE)),
                };
            }
            (Datagram::Accept { link }, Phase::Offering { link: ours, offer, .. })
                if link == *ours =>
            {
                let cipher = offer.finish(core, link, rest)?;
                self.phase = Phase::Linked(Flight::open(core, now, link, cipher));
            }
            (Datagram::Deny { link, code }, Phase::Offering { link: ours, .. })
                if link == *ours =>
            {
                self.start_over(now, true);
                let reason = str::from_utf8(rest).unwrap_or_default();
                return Some(Content::Loss(Some(Loss::Denied { code, reason })));
            }
            (Datagram::Reset { link }, Phase::Offering { link: ours, .. }) if link == *ours => {
                self.start_over(now, true);
            }
            (Datagram::Reset { link }, Phase::Linked(flight)) if link == flight.link.id() => {
                if flight.said_goodbye {
                    // The broker forgets a link at its goodbye.
                    core.finish();
                }
                let event = core.lose(Loss::Reset);
                self.follow_core(core, now, &event);
                return Some(Content::Loss(event.map(|_| Loss::Reset)));
            }
            (Datagram::Challenge { link, token }, Phase::Linked(flight))
                if link == flight.link.id() =>
            {
                flight.challenge = Some(token);
            }
            (_, Phase::Linked(flight)) => {
                let (data, frames) = flight.cipher.unwrap(header, head, rest)?;
                let arrival = flight.link.handle_header(now, &data)?;
                core.handle_heard(now);
                flight.follow_link(core);
                return Some(Content::Frames(frames, arrival));
            }
            _ => {}
        }
        None
    }

    /// Starts over, or stops, if the core has ended the connection.
    #[inline]
    fn follow_core<B: Buffer>(&mut self, core: &Core<B>, now: u64, event: &Option<Event>) {
        let Phase::Linked(flight) = &mut self.phase else { return };
        match event {
            Some(Event::Connected(_)) => self.backoff.reset(),
            Some(Event::Asleep { .. }) => flight.has_slept = true,
            _ => {}
        }
        if core.is_open() {
            return;
        }
        let knocks_again =
            matches!(event, Some(Event::Lost(loss)) if !loss.is_final()) && !core.is_finished();
        if let Some(Event::Lost(Loss::Closed { .. })) = event {
            let header = flight.link.header(now, 0);
            let cipher = core::mem::replace(&mut flight.cipher, Cipher::NONE);
            self.phase = Phase::Parting { header, cipher, knocks_again };
        } else {
            self.start_over(now, knocks_again);
        }
    }

    fn start_over(&mut self, now: u64, knocks_again: bool) {
        self.phase = match knocks_again {
            true => {
                Phase::Knocking { nonce: self.backoff.token(), at: now + self.backoff.next_ms() }
            }
            false => Phase::Ended,
        };
    }
}

/// Puts `header` before the `len` bytes at [`MAX_HEADER`] in `out`, and returns the datagram.
pub(super) fn wrap(header: Datagram, len: usize, out: &mut [u8; MAX_DATAGRAM]) -> Option<&[u8]> {
    let start = put_header(header, out)?;
    out.get(start..MAX_HEADER + len)
}

/// Writes `header` to end at [`MAX_HEADER`], and returns where it starts. Its length depends on
/// the frames, so it is put before them afterwards.
pub(super) fn put_header(header: Datagram, out: &mut [u8; MAX_DATAGRAM]) -> Option<usize> {
    let len = header.encode(&mut out[..MAX_HEADER]).ok()?;
    let start = MAX_HEADER.checked_sub(len)?;
    motemq_wire::shift(out, 0..len, start);
    Some(start)
}
