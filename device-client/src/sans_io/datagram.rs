//! A core over datagrams.

use motemq_wire::datagram::{Data, Datagram, MAX_DATAGRAM, MAX_FRAME, MAX_HEADER, TAG_LEN, Token};
use motemq_wire::link::Arrival;

use super::connection::Connection;
use super::encryption::{Cipher, Offer, Seed};
use super::outbox::{Kind, START};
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
    Connecting {
        nonce: Token,
        at: u64,
    },
    Handshaking {
        link: Token,
        offer: Offer,
        at: u64,
    },
    Established(Connection),
    /// The broker has closed the connection. Its close frame must be acknowledged, or it would keep
    /// resending it.
    Closing {
        header: Data,
        cipher: Cipher,
        reconnects: bool,
    },
    Closed,
}

/// The unread part of a datagram. Pass it to [`DatagramLink::poll_event`] until that returns
/// `None`.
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
    /// Starts connecting. If the core has an [account](super::Config::account), the link is
    /// encrypted, and its keys are only as good as `seed`: take that from a true random number
    /// generator, anew for every call.
    ///
    /// From now on the core rejects frames that are too large for a datagram. This call fails if
    /// the outbox already holds one.
    pub fn open<B: Buffer>(core: &mut Core<B>, now: u64, seed: [u8; 32]) -> Result<Self, Error> {
        let mut live = core.outbox.slots(START).filter(|slot| slot.kind != Kind::Padding);
        if let Some(slot) = live.find(|slot| slot.len() > MAX_FRAME) {
            return Err(Error::FrameTooLarge { size: slot.len(), limit: MAX_FRAME });
        }
        drop(live);
        // Nonces and jitter are visible on the network, so they must not share seed bytes with the
        // keys.
        let [a, b, c, d, e, f, g, h, secret @ ..] = seed;
        let mut backoff = Backoff::new(u64::from_le_bytes([a, b, c, d, e, f, g, h]));
        let seed = Seed::new(secret, core.has_account)?;
        core.max_frame_out = MAX_FRAME;
        core.close();
        let phase = Phase::Connecting { nonce: backoff.token(), at: now };
        Ok(Self { phase, sleep_s: None, backoff, seed })
    }

    /// Closes the link without telling the broker. Its tickets become invalid.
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
            Phase::Connecting { nonce, at } if *at <= now => {
                *at = now + self.backoff.next_ms();
                with_header(Datagram::Knock { nonce: *nonce }, 0, out)
            }
            Phase::Handshaking { link, offer, at } if *at <= now => {
                *at = now + self.backoff.next_ms();
                let len = offer.write(core, *link, room)?;
                with_header(Datagram::Offer { link: *link }, len, out)
            }
            Phase::Established(connection) => match connection.challenge.take() {
                Some(token) => {
                    with_header(Datagram::Response { link: connection.link.id(), token }, 0, out)
                }
                None => {
                    let (header, len) = connection.pack(core, now, self.sleep_s, room)?;
                    connection.cipher.encode(header, len, out)
                }
            },
            Phase::Closing { header, cipher, reconnects } => {
                let (datagram, reconnects) = (cipher.encode(*header, 0, out), *reconnects);
                self.reconnect_or_close(now, reconnects);
                datagram
            }
            _ => None,
        }
    }

    /// Handles a received datagram, and decrypts it in place. One that is unrelated, damaged,
    /// forged or a duplicate yields no event.
    pub fn handle_datagram<'a, B: Buffer>(
        &mut self,
        core: &mut Core<B>,
        now: u64,
        datagram: &'a mut [u8],
    ) -> Incoming<'a> {
        Incoming(self.receive(core, now, datagram).unwrap_or(NOTHING))
    }

    /// The next event in a received datagram.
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
        while let Phase::Established(connection) = &mut self.phase {
            let body = motemq_wire::split(frames).ok()??;
            if connection.link.take(arrival) {
                let event = core.handle_frame(now, body);
                self.update_phase(core, now, &event);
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
            Phase::Connecting { at, .. } | Phase::Handshaking { at, .. } => Some(*at),
            Phase::Established(_) if core.is_asleep() => None,
            Phase::Established(connection) => {
                connection.link.deadline().into_iter().chain(core.deadline()).min()
            }
            Phase::Closing { .. } => Some(0),
            Phase::Closed => None,
        }
    }

    /// Queues a ping, or reports a timeout, if either is due. It is safe to call early.
    pub fn handle_timeout<B: Buffer>(
        &mut self,
        core: &mut Core<B>,
        now: u64,
    ) -> Option<Event<'static>> {
        let Phase::Established(connection) = &mut self.phase else { return None };
        let event = connection.is_awake(core, now).then(|| core.handle_timeout(now)).flatten();
        self.update_phase(core, now, &event);
        event
    }

    fn receive<'a, B: Buffer>(
        &mut self,
        core: &mut Core<B>,
        now: u64,
        datagram: &'a mut [u8],
    ) -> Option<Content<'a>> {
        let (header, rest) = Datagram::decode(datagram).ok()?;
        let (head, rest) = datagram.split_at_mut_checked(datagram.len() - rest.len())?;
        match (header, &mut self.phase) {
            (Datagram::Invite { nonce, link }, Phase::Connecting { nonce: ours, .. })
                if nonce == *ours =>
            {
                self.phase = match self.seed.next_offer(core.has_account) {
                    Some(offer) => Phase::Handshaking { link, offer, at: now },
                    None => Phase::Established(Connection::open(core, now, link, Cipher::NONE)),
                };
            }
            (Datagram::Accept { link }, Phase::Handshaking { link: ours, offer, .. })
                if link == *ours =>
            {
                let cipher = offer.finish(core, link, rest)?;
                self.phase = Phase::Established(Connection::open(core, now, link, cipher));
            }
            (Datagram::Deny { link, code }, Phase::Handshaking { link: ours, .. })
                if link == *ours =>
            {
                self.reconnect_or_close(now, true);
                let reason = str::from_utf8(rest).unwrap_or_default();
                return Some(Content::Loss(Some(Loss::Denied { code, reason })));
            }
            (Datagram::Reset { link }, Phase::Handshaking { link: ours, .. }) if link == *ours => {
                self.reconnect_or_close(now, true);
            }
            (Datagram::Reset { link }, Phase::Established(connection))
                if link == connection.link.id() =>
            {
                if connection.goodbye_sent {
                    // The broker forgets a link at its goodbye.
                    core.finish();
                }
                let event = core.lose(Loss::Reset);
                self.update_phase(core, now, &event);
                return Some(Content::Loss(event.map(|_| Loss::Reset)));
            }
            (Datagram::Challenge { link, token }, Phase::Established(connection))
                if link == connection.link.id() =>
            {
                connection.challenge = Some(token);
            }
            (_, Phase::Established(connection)) => {
                let (data, frames) = connection.cipher.decode(header, head, rest)?;
                let arrival = connection.link.handle_header(now, &data)?;
                core.handle_received(now);
                connection.apply_acks(core);
                return Some(Content::Frames(frames, arrival));
            }
            _ => {}
        }
        None
    }

    /// Reconnects or closes, if the core has ended the connection.
    #[inline]
    fn update_phase<B: Buffer>(&mut self, core: &Core<B>, now: u64, event: &Option<Event>) {
        let Phase::Established(connection) = &mut self.phase else { return };
        match event {
            Some(Event::Connected(_)) => self.backoff.reset(),
            Some(Event::Asleep { .. }) => connection.has_slept = true,
            _ => {}
        }
        if core.is_open() {
            return;
        }
        let reconnects =
            matches!(event, Some(Event::Lost(loss)) if !loss.is_final()) && !core.is_finished();
        if let Some(Event::Lost(Loss::Closed { .. })) = event {
            let header = connection.link.header(now, 0);
            let cipher = core::mem::replace(&mut connection.cipher, Cipher::NONE);
            self.phase = Phase::Closing { header, cipher, reconnects };
        } else {
            self.reconnect_or_close(now, reconnects);
        }
    }

    fn reconnect_or_close(&mut self, now: u64, reconnects: bool) {
        self.phase = match reconnects {
            true => {
                Phase::Connecting { nonce: self.backoff.token(), at: now + self.backoff.next_ms() }
            }
            false => Phase::Closed,
        };
    }
}

/// Puts `header` before the `len` bytes at [`MAX_HEADER`] in `out`, and returns the datagram.
pub(super) fn with_header(
    header: Datagram,
    len: usize,
    out: &mut [u8; MAX_DATAGRAM],
) -> Option<&[u8]> {
    let start = put_header(header, out)?;
    out.get(start..MAX_HEADER + len)
}

/// Writes `header` so that it ends at [`MAX_HEADER`], and returns where it starts. The frames are
/// written first, because the header's length depends on them.
pub(super) fn put_header(header: Datagram, out: &mut [u8; MAX_DATAGRAM]) -> Option<usize> {
    let len = header.encode(&mut out[..MAX_HEADER]).ok()?;
    let start = MAX_HEADER.checked_sub(len)?;
    motemq_wire::shift(out, 0..len, start);
    Some(start)
}
