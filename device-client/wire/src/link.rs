//! Order and retransmission for one end of a UDP link.
//!
//! It is go-back-N: a receiver takes ordered frames only in turn, so it needs no buffer, and a
//! sender that suspects a loss starts again from the first unacknowledged frame. [`Link`] keeps
//! the numbers and the timers. Its owner keeps the frames, and passes in the time, in
//! milliseconds from any fixed start.

use serde::{Deserialize, Serialize};

use crate::datagram::{Data, MAX_DATAGRAM, Token};

/// How long an acknowledgement waits for a frame to ride with, such as a confirm.
const ACK_DELAY_MS: u32 = 10;
/// The retransmission timeout before a round trip has been measured.
const FIRST_TIMEOUT_MS: u32 = 250;
/// What the timeout allows beyond the round trip, at least.
const MIN_MARGIN_MS: u32 = 3 * ACK_DELAY_MS;
/// Where the backoff stops.
const MAX_TIMEOUT_MS: u32 = 8_000;

/// A time or position that is not set. An `Option` would cost a device eight more bytes for each.
const NONE: u64 = u64::MAX;

const MIN_WINDOW: u32 = 2 * MAX_DATAGRAM as u32;
/// Linux's default receive buffer holds about 90 full datagrams.
const MAX_WINDOW: u32 = 64 * MAX_DATAGRAM as u32;

/// One end of a link.
///
/// To receive: pass the header to [`handle_header`](Self::handle_header), forget the frames below
/// [`acked`](Self::acked), and call [`take`](Self::take) before acting on each frame.
///
/// To send: call [`handle_timeout`](Self::handle_timeout), pack frames from
/// [`next`](Self::next) on while the bytes in flight are below [`window`](Self::window), and put
/// [`header`](Self::header) before them. Send a bare header if [`owes_ack`](Self::owes_ack).
#[derive(Clone, Debug)]
pub struct Link {
    id: Token,
    packets_sent: u64,
    seen: Seen,

    taken: u64,
    gap: bool,
    ack_at: u64,

    acked: u64,
    next: u64,
    /// One past the highest frame ever sent.
    sent: u64,
    resend_at: u64,
    /// The last rewind started here, so more reports of the same gap are old news.
    rewound_to: u64,
    window: u32,
    timeout: Timeout,
}

/// Where a received datagram stands. It yields the position of each of its frames.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    position: Option<u64>,
    /// Whether no later datagram has arrived. Only such a one may move the link's address.
    pub newest: bool,
}

impl Link {
    /// A link on which nothing has been sent.
    pub const fn new(id: Token) -> Self {
        Self {
            id,
            packets_sent: 0,
            seen: Seen { highest: 0, bits: 1 },
            taken: 0,
            gap: false,
            ack_at: NONE,
            acked: 0,
            next: 0,
            sent: 0,
            resend_at: NONE,
            rewound_to: NONE,
            window: 2 * MIN_WINDOW,
            timeout: Timeout { estimate: None, probe: None, backoff: 0, patience: 0 },
        }
    }

    /// The link's name.
    pub fn id(&self) -> Token {
        self.id
    }

    /// How many ordered frames the peer has acknowledged.
    pub fn acked(&self) -> u64 {
        self.acked
    }

    /// The position of the next ordered frame to send. After a loss it falls back to `acked`.
    pub fn next(&self) -> u64 {
        self.next
    }

    /// Another ordered datagram may go while the frames from `acked` to `next` are fewer bytes.
    pub fn window(&self) -> usize {
        self.window as usize
    }

    /// Whether a datagram should go now, even with no frames.
    pub fn owes_ack(&self, now: u64) -> bool {
        self.ack_at != NONE && self.ack_at <= now
    }

    /// When to try sending again.
    pub fn deadline(&self) -> Option<u64> {
        Some(self.ack_at.min(self.resend_at)).filter(|&at| at != NONE)
    }

    /// Takes in a header. `None` means drop the datagram: it is a copy, or makes no sense.
    pub fn handle_header(&mut self, now: u64, data: &Data) -> Option<Arrival> {
        let newest = data.packet > self.seen.highest;
        if data.link != self.id || data.ack > self.sent || !self.seen.insert(data.packet) {
            return None;
        }
        if data.ack > self.acked {
            self.acked = data.ack;
            self.next = self.next.max(data.ack);
            self.window = (self.window + MAX_DATAGRAM as u32).min(MAX_WINDOW);
            self.timeout.handle_ack(now, data.ack);
            self.resend_at =
                if self.acked < self.next { now + self.timeout.millis() } else { NONE };
        } else if newest && self.timeout.backoff > 1 {
            // The peer is there, so the silence was loss and not an outage.
            self.timeout.backoff = 1;
            if self.resend_at != NONE {
                self.resend_at = self.resend_at.min(now + self.timeout.millis());
            }
        }
        if data.gap && data.ack == self.acked && self.rewound_to != self.acked {
            self.timeout.handle_gap();
            self.rewind(self.window / 2);
        }
        if let Some(first) = data.first {
            self.gap = first > self.taken;
            // Only a lone datagram that came in turn can wait for its acknowledgement.
            let can_wait = first == self.taken && self.ack_at == NONE;
            self.ack_at = if can_wait { now + u64::from(ACK_DELAY_MS) } else { now };
        }
        Some(Arrival { position: data.first, newest })
    }

    /// Whether to act on the datagram's next frame. Call it once for each, in order.
    #[inline]
    pub fn take(&mut self, arrival: &mut Arrival) -> bool {
        let Some(position) = &mut arrival.position else { return true };
        let in_turn = *position == self.taken;
        *position = position.saturating_add(1);
        self.taken += u64::from(in_turn);
        in_turn
    }

    /// Goes back to the first unacknowledged frame, if its acknowledgement is overdue.
    pub fn handle_timeout(&mut self, now: u64) {
        if self.resend_at <= now {
            if self.acked == self.sent {
                self.ack_at = now;
            }
            self.timeout.handle_expiry();
            self.rewind(MIN_WINDOW);
        }
    }

    /// The header for a datagram with `ordered` frames from `next` on. 0 makes a loose datagram.
    pub fn header(&mut self, now: u64, ordered: u64) -> Data {
        let first = (ordered > 0).then_some(self.next);
        self.next += ordered;
        if self.next > self.sent {
            // Karn's rule: only a frame that was sent once can time a round trip.
            if first == Some(self.sent) {
                self.timeout.probe.get_or_insert(Probe {
                    ack: self.next,
                    began: now,
                    resent: false,
                });
            }
            self.sent = self.next;
        }
        if ordered > 0 {
            self.expect_reply(now);
        }
        self.packets_sent += 1;
        self.ack_at = NONE;
        let gap = core::mem::take(&mut self.gap);
        Data { link: self.id, packet: self.packets_sent, ack: self.taken, gap, first }
    }

    /// Starts the timer, unless it runs. If it runs out with nothing to resend, a bare datagram
    /// is owed, which prompts a peer that keeps no timer of its own.
    pub fn expect_reply(&mut self, now: u64) {
        if self.resend_at == NONE {
            self.resend_at = now + self.timeout.millis();
        }
    }

    fn rewind(&mut self, window: u32) {
        self.next = self.acked;
        self.rewound_to = self.acked;
        self.resend_at = NONE;
        self.window = window.max(MIN_WINDOW);
    }
}

/// What a sleep calls for: the first three at the broker, and the rest at the client.
impl Link {
    /// Lets an acknowledgement that is not due yet wait for the next datagram, however long.
    pub fn hold_ack(&mut self, now: u64) {
        if self.ack_at > now {
            self.ack_at = NONE;
        }
    }

    /// Stops resending and timing, since the peer may not answer for a long time.
    pub fn stop_timer(&mut self) {
        (self.resend_at, self.timeout.probe) = (NONE, None);
    }

    /// Goes back to the first unacknowledged frame now.
    pub fn resend(&mut self) {
        if self.acked < self.next {
            self.rewind(MIN_WINDOW);
        }
    }

    /// What must outlast a deep sleep. Send nothing more on this link.
    pub fn save(&self) -> Saved {
        let timeout = Timeout { backoff: 0, ..self.timeout.clone() };
        Saved {
            id: self.id,
            packets_sent: self.packets_sent,
            highest_seen: self.seen.highest,
            taken: self.taken,
            acked: self.acked,
            sent: self.sent,
            timeout_ms: timeout.millis() as u32,
        }
    }

    /// Takes a saved link up again, from its first unacknowledged frame.
    pub fn restore(saved: &Saved) -> Self {
        let mut link = Self::new(saved.id);
        link.packets_sent = saved.packets_sent;
        link.seen = Seen { highest: saved.highest_seen, bits: u64::MAX };
        (link.taken, link.acked, link.next) = (saved.taken, saved.acked, saved.acked);
        link.sent = saved.sent;
        // A slow path is still slow, but a quick answer last time says little about the next.
        link.timeout.patience = saved.timeout_ms;
        link
    }
}

/// The part of a [`Link`] that outlasts a deep sleep.
#[derive(Debug, Serialize, Deserialize)]
pub struct Saved {
    id: Token,
    packets_sent: u64,
    highest_seen: u64,
    taken: u64,
    acked: u64,
    sent: u64,
    timeout_ms: u32,
}

/// Which of the latest 64 packets have arrived. Anything older counts as a copy.
#[derive(Clone, Debug)]
struct Seen {
    highest: u64,
    bits: u64,
}

impl Seen {
    fn insert(&mut self, packet: u64) -> bool {
        if packet > self.highest {
            let ahead = packet - self.highest;
            self.bits = if ahead < 64 { self.bits << ahead } else { 0 };
            self.highest = packet;
        }
        let age = self.highest - packet;
        let fresh = age < 64 && self.bits & (1 << age) == 0;
        if fresh {
            self.bits |= 1 << age;
        }
        fresh
    }
}

/// The retransmission timeout, estimated as in RFC 6298.
#[derive(Clone, Debug)]
struct Timeout {
    /// The smoothed round trip and its variation.
    estimate: Option<(u32, u32)>,
    probe: Option<Probe>,
    backoff: u8,
    /// The least that a first timeout may be. Without it, a path slower than the timeout would
    /// have every frame resent, and so would never be measured.
    patience: u32,
}

/// The round trip being timed.
#[derive(Clone, Debug)]
struct Probe {
    /// The ack that ends it.
    ack: u64,
    began: u64,
    /// If so, the time taken is only an upper bound.
    resent: bool,
}

impl Timeout {
    fn handle_ack(&mut self, now: u64, ack: u64) {
        self.backoff = 0;
        let Some(probe) = self.probe.take_if(|probe| ack >= probe.ack) else { return };
        let sample = now.saturating_sub(probe.began).min(MAX_TIMEOUT_MS.into()) as u32;
        if probe.resent {
            self.patience = (sample + MIN_MARGIN_MS).min(2 * self.millis() as u32);
            return;
        }
        self.patience = 0;
        self.estimate = Some(match self.estimate {
            None => (sample, sample / 2),
            Some((mean, spread)) => {
                ((7 * mean + sample) / 8, (3 * spread + mean.abs_diff(sample)) / 4)
            }
        });
    }

    /// The peer reported a loss, so slowness is not the trouble.
    fn handle_gap(&mut self) {
        self.probe = None;
        self.patience = 0;
    }

    fn handle_expiry(&mut self) {
        self.backoff = self.backoff.saturating_add(1);
        if let Some(probe) = &mut self.probe {
            probe.resent = true;
        }
    }

    fn millis(&self) -> u64 {
        let base = match self.estimate {
            Some((mean, spread)) => mean + (4 * spread).max(MIN_MARGIN_MS),
            None => FIRST_TIMEOUT_MS,
        };
        let millis = match self.backoff {
            0 => base.max(self.patience),
            doublings => base << doublings.min(10),
        };
        millis.min(MAX_TIMEOUT_MS).into()
    }
}
