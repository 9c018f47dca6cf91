//! An established UDP connection: which of the outbox's frames are in flight, and which go next.

use motemq_wire::ClientFrame;
use motemq_wire::datagram::{Data, Token};
use motemq_wire::link::Link;

use super::encryption::{self, Cipher};
use super::outbox::{Kind, START};
use super::sleep::SleepStatus;
use super::{Buffer, Core};

/// Maps the link's frame positions to offsets in the outbox. The outbox's `transferred` corresponds
/// to [`Link::acked`], and its `cursor` to [`Link::next`].
#[derive(Debug)]
pub(super) struct Connection {
    pub link: Link,
    pub cipher: Cipher,
    /// A challenge that has yet to be answered.
    pub challenge: Option<Token>,
    pub goodbye_sent: bool,
    /// Whether the client has slept, so that the keep-alive timers must restart when it wakes.
    pub has_slept: bool,
    /// The position of the frame at the outbox's `transferred`.
    transferred: u64,
    /// The ordered frames between `transferred` and `cursor`, in bytes.
    unacked_bytes: usize,
    /// How many ordered frames must be acknowledged before a QoS 0 frame may be sent. It could
    /// otherwise overtake the hello, or the alias that it uses.
    barrier: u64,
}

impl Connection {
    pub fn open<B: Buffer>(core: &mut Core<B>, now: u64, id: Token, cipher: Cipher) -> Self {
        core.open(now);
        core.outbox.cursor = START;
        Self::new(Link::new(id), cipher)
    }

    /// The outbox must already have marked all of `link`'s acknowledged frames as transferred.
    pub fn new(link: Link, cipher: Cipher) -> Self {
        Self {
            transferred: link.acked(),
            link,
            cipher,
            challenge: None,
            goodbye_sent: false,
            has_slept: false,
            unacked_bytes: 0,
            barrier: 0,
        }
    }

    /// Whether the timers run. They are stopped from when the broker grants a sleep until the
    /// client queues its next frame.
    pub fn is_awake<B: Buffer>(&mut self, core: &mut Core<B>, now: u64) -> bool {
        if !core.is_asleep() && core::mem::take(&mut self.has_slept) {
            core.keep_alive.handle_sent(now);
            core.keep_alive.handle_received(now);
            self.link.stop_timer();
        }
        !core.is_asleep()
    }

    /// Marks acknowledged frames as transferred, and rewinds the outbox's cursor if the link is
    /// about to retransmit.
    pub fn apply_acks<B: Buffer>(&mut self, core: &mut Core<B>) {
        while let Some(slot) = core.outbox.slot(core.outbox.transferred) {
            if slot.kind != Kind::Padding {
                if self.transferred == self.link.acked() {
                    break;
                }
                self.transferred += 1;
                self.unacked_bytes = self.unacked_bytes.saturating_sub(slot.len());
            }
            core.mark_transferred(slot);
        }
        if self.link.next() == self.link.acked() {
            core.outbox.cursor = core.outbox.transferred;
            self.unacked_bytes = 0;
        }
    }

    /// Fills `out` with frames that are all ordered or all QoS 0, and returns their header and
    /// length. `None` if no datagram is due.
    pub fn pack<B: Buffer>(
        &mut self,
        core: &mut Core<B>,
        now: u64,
        sleep_s: Option<u32>,
        out: &mut [u8],
    ) -> Option<(Data, usize)> {
        core.push_window_and_ping();
        if !self.is_awake(core, now) {
            return None;
        }
        if let Some(seconds) = sleep_s.filter(|_| core.sleep_status == SleepStatus::Undeclared) {
            let round = core.round.wrapping_add(1);
            if core.push(&ClientFrame::Sleep { round, seconds }).is_ok() {
                (core.round, core.sleep_status) = (round, SleepStatus::Declared);
            }
        }
        self.link.handle_timeout(now);
        self.apply_acks(core);
        let (len, ordered) = self.copy_frames(core, out);
        let header = (len > 0 || self.link.owes_ack(now)).then(|| self.link.header(now, ordered));
        if len > 0 {
            core.keep_alive.handle_sent(now);
        }
        if core.sleep_status == SleepStatus::Declared {
            // The client must keep the retransmission timer, because the broker does not retransmit
            // by itself to a client that may be asleep.
            self.link.expect_reply(now);
        }
        self.apply_acks(core);
        Some((header?, len))
    }

    /// Returns how many bytes it put in `out`, and how many ordered frames.
    fn copy_frames<B: Buffer>(&mut self, core: &mut Core<B>, out: &mut [u8]) -> (usize, u64) {
        let window_is_open = self.unacked_bytes < self.link.window();
        let (mut len, mut ordered) = (0, 0);
        while let Some(slot) = core.outbox.slot(core.outbox.cursor) {
            if slot.kind != Kind::Padding {
                let may_send = match slot.kind {
                    Kind::Qos0 => ordered == 0 && self.link.acked() >= self.barrier,
                    _ => window_is_open && (ordered > 0 || len == 0),
                };
                let Some(room) = out.get_mut(len..len + slot.len()).filter(|_| may_send) else {
                    break;
                };
                len += if slot.at == START && core.has_account {
                    encryption::write_hello(core, room).unwrap_or(0)
                } else {
                    room.copy_from_slice(&core.outbox.bytes()[slot.at..slot.end]);
                    slot.len()
                };
                if slot.kind != Kind::Qos0 {
                    ordered += 1;
                    self.unacked_bytes += slot.len();
                }
                match slot.kind {
                    Kind::Qos0 => core.outbox.cancel(slot),
                    Kind::Setup => self.barrier = self.barrier.max(self.link.next() + ordered),
                    Kind::Goodbye => self.goodbye_sent = true,
                    _ => {}
                }
            }
            core.outbox.cursor = slot.end;
        }
        (len, ordered)
    }
}
