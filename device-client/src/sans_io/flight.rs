//! The outbox's frames, on one datagram link.

use motemq_wire::ClientFrame;
use motemq_wire::datagram::{Data, Token};
use motemq_wire::link::Link;

use super::outbox::{Kind, START};
use super::secrecy::{self, Cipher};
use super::sleep::Nap;
use super::{Buffer, Core};

/// Ties a link's positions to the outbox: `settled` is at [`Link::acked`], and `cursor` at
/// [`Link::next`].
#[derive(Debug)]
pub(super) struct Flight {
    pub link: Link,
    pub cipher: Cipher,
    /// A challenge that has yet to be answered.
    pub challenge: Option<Token>,
    pub said_goodbye: bool,
    /// Whether the keep-alive must start afresh when the client next stirs.
    pub has_slept: bool,
    /// The position of the frame at the outbox's `settled`.
    settled: u64,
    /// The ordered frames between `settled` and `cursor`, in bytes.
    unacked_bytes: usize,
    /// A loose frame could overtake the hello or its alias, so it waits for this many acks.
    barrier: u64,
}

impl Flight {
    pub fn open<B: Buffer>(core: &mut Core<B>, now: u64, id: Token, cipher: Cipher) -> Self {
        core.open(now);
        core.outbox.cursor = START;
        Self::on(Link::new(id), cipher)
    }

    /// For a link whose acknowledged frames are all settled.
    pub fn on(link: Link, cipher: Cipher) -> Self {
        Self {
            settled: link.acked(),
            link,
            cipher,
            challenge: None,
            said_goodbye: false,
            has_slept: false,
            unacked_bytes: 0,
            barrier: 0,
        }
    }

    /// Whether the timers run. They stand still from the broker's leave to sleep to the next frame.
    pub fn is_awake<B: Buffer>(&mut self, core: &mut Core<B>, now: u64) -> bool {
        if !core.is_asleep() && core::mem::take(&mut self.has_slept) {
            core.pulse.handle_sent(now);
            core.pulse.handle_heard(now);
            self.link.stop_timer();
        }
        !core.is_asleep()
    }

    /// Settles what the link has had acknowledged, and goes back where it has gone back.
    pub fn follow_link<B: Buffer>(&mut self, core: &mut Core<B>) {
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
    pub fn pack<B: Buffer>(
        &mut self,
        core: &mut Core<B>,
        now: u64,
        sleep_s: Option<u32>,
        out: &mut [u8],
    ) -> Option<(Data, usize)> {
        core.push_owed();
        if !self.is_awake(core, now) {
            return None;
        }
        if let Some(seconds) = sleep_s.filter(|_| core.nap == Nap::Undeclared) {
            let round = core.round.wrapping_add(1);
            if core.push(&ClientFrame::Sleep { round, seconds }).is_ok() {
                (core.round, core.nap) = (round, Nap::Declared);
            }
        }
        self.link.handle_timeout(now);
        self.follow_link(core);
        let (len, ordered) = self.gather(core, out);
        let header = (len > 0 || self.link.owes_ack(now)).then(|| self.link.header(now, ordered));
        if len > 0 {
            core.pulse.handle_sent(now);
        }
        if core.nap == Nap::Declared {
            // The broker resends nothing unasked to a client that may be asleep by now.
            self.link.expect_reply(now);
        }
        self.follow_link(core);
        Some((header?, len))
    }

    /// Returns how many bytes it put in `out`, and how many ordered frames.
    fn gather<B: Buffer>(&mut self, core: &mut Core<B>, out: &mut [u8]) -> (usize, u64) {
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
                len += if slot.at == START && core.has_account {
                    secrecy::write_hello(core, room).unwrap_or(0)
                } else {
                    room.copy_from_slice(&core.outbox.bytes()[slot.at..slot.end]);
                    slot.len()
                };
                if slot.kind != Kind::Loose {
                    ordered += 1;
                    self.unacked_bytes += slot.len();
                }
                match slot.kind {
                    Kind::Loose => core.outbox.cancel(slot),
                    Kind::Setup => self.barrier = self.barrier.max(self.link.next() + ordered),
                    Kind::Goodbye => self.said_goodbye = true,
                    _ => {}
                }
            }
            core.outbox.cursor = slot.end;
        }
        (len, ordered)
    }
}
