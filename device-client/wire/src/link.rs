//! Order and retransmission for one end of a UDP link.
//!
//! It is go-back-N: a receiver accepts ordered frames only in sequence, so it needs no buffer, and
//! a sender that suspects a loss starts again from the first unacknowledged frame. [`Link`] keeps
//! the numbers and the timers. Its owner keeps the frames, and passes in the time, in milliseconds
//! from any fixed start.

use serde::{Deserialize, Serialize};

use crate::datagram::{Data, MAX_DATAGRAM, Token};

/// How long an acknowledgement is delayed, so that it can share a datagram with a frame.
const ACK_DELAY_MS: u32 = 10;
/// The retransmission timeout before a round trip has been measured.
const FIRST_TIMEOUT_MS: u32 = 250;
/// The least that the retransmission timeout adds to the round-trip time.
const MIN_MARGIN_MS: u32 = 3 * ACK_DELAY_MS;
/// The longest retransmission timeout.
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

    received: u64,
    gap: bool,
    ack_at: u64,

    acked: u64,
    next: u64,
    /// One past the highest frame ever sent.
    sent: u64,
    resend_at: u64,
    /// The position that the last retransmission started from. Further reports of that gap are
    /// ignored.
    rewound_to: u64,
    window: u32,
    timeout: Timeout,
}

/// A received datagram's position in the sequence. [`Link::take`] advances it for each frame.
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
            received: 0,
            gap: false,
            ack_at: NONE,
            acked: 0,
            next: 0,
            sent: 0,
            resend_at: NONE,
            rewound_to: NONE,
            window: 2 * MIN_WINDOW,
            timeout: Timeout { estimate: None, rtt_sample: None, backoff: 0, min_first_ms: 0 },
        }
    }

    /// The link's id.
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

    /// The congestion window, in bytes. Another ordered datagram may be sent while the frames from
    /// `acked` to `next` add up to less.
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

    /// Handles a received header. `None` means drop the datagram: it is a duplicate, or invalid.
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
            // The peer is reachable, so the timeouts were packet loss. Shorten the backoff.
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
            self.gap = first > self.received;
            // Delay the acknowledgement only if this datagram is in order, and no other awaits one.
            let can_wait = first == self.received && self.ack_at == NONE;
            self.ack_at = if can_wait { now + u64::from(ACK_DELAY_MS) } else { now };
        }
        Some(Arrival { position: data.first, newest })
    }

    /// Whether to act on the datagram's next frame. Call it once for each, in order.
    #[inline]
    pub fn take(&mut self, arrival: &mut Arrival) -> bool {
        let Some(position) = &mut arrival.position else { return true };
        let in_order = *position == self.received;
        *position = position.saturating_add(1);
        self.received += u64::from(in_order);
        in_order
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

    /// The header for a datagram with `ordered` frames from `next` on. 0 makes an unreliable
    /// datagram.
    pub fn header(&mut self, now: u64, ordered: u64) -> Data {
        let first = (ordered > 0).then_some(self.next);
        self.next += ordered;
        if self.next > self.sent {
            // Karn's rule: only a frame that was sent once can time a round trip.
            if first == Some(self.sent) {
                self.timeout.rtt_sample.get_or_insert(RttSample {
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
        Data { link: self.id, packet: self.packets_sent, ack: self.received, gap, first }
    }

    /// Starts the retransmission timer, unless it is running. If it expires with nothing to resend,
    /// an empty datagram becomes due, which prompts a peer that has stopped its own timer.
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

/// Support for sleeping clients.
impl Link {
    /// Lets an acknowledgement that is not due yet wait for the next datagram, however long.
    pub fn hold_ack(&mut self, now: u64) {
        if self.ack_at > now {
            self.ack_at = NONE;
        }
    }

    /// Stops resending and timing, since the peer may not answer for a long time.
    pub fn stop_timer(&mut self) {
        (self.resend_at, self.timeout.rtt_sample) = (NONE, None);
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
            received: self.received,
            acked: self.acked,
            sent: self.sent,
            timeout_ms: timeout.millis() as u32,
        }
    }

    /// Restores a saved link. It resends from its first unacknowledged frame.
    pub fn restore(saved: &Saved) -> Self {
        let mut link = Self::new(saved.id);
        link.packets_sent = saved.packets_sent;
        link.seen = Seen { highest: saved.highest_seen, bits: u64::MAX };
        (link.received, link.acked, link.next) = (saved.received, saved.acked, saved.acked);
        link.sent = saved.sent;
        // The saved timeout is only a lower bound: a slow path is probably still slow, but one fast
        // answer says little about the next.
        link.timeout.min_first_ms = saved.timeout_ms;
        link
    }
}

/// The part of a [`Link`] that outlasts a deep sleep.
#[derive(Debug, Serialize, Deserialize)]
pub struct Saved {
    id: Token,
    packets_sent: u64,
    highest_seen: u64,
    received: u64,
    acked: u64,
    sent: u64,
    timeout_ms: u32,
}

/// Which of the latest 64 packets have arrived. Anything older counts as a duplicate.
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
    rtt_sample: Option<RttSample>,
    backoff: u8,
    /// A lower bound for the timeout before any backoff. Without it, a path slower than the timeout
    /// would have every frame resent, and so would never be measured.
    min_first_ms: u32,
}

/// The round trip being timed.
#[derive(Clone, Debug)]
struct RttSample {
    /// The ack that ends it.
    ack: u64,
    began: u64,
    /// Whether the frame was resent, which makes the measured time only an upper bound.
    resent: bool,
}

impl Timeout {
    fn handle_ack(&mut self, now: u64, ack: u64) {
        self.backoff = 0;
        let Some(rtt_sample) = self.rtt_sample.take_if(|rtt_sample| ack >= rtt_sample.ack) else {
            return;
        };
        let sample = now.saturating_sub(rtt_sample.began).min(MAX_TIMEOUT_MS.into()) as u32;
        if rtt_sample.resent {
            self.min_first_ms = (sample + MIN_MARGIN_MS).min(2 * self.millis() as u32);
            return;
        }
        self.min_first_ms = 0;
        self.estimate = Some(match self.estimate {
            None => (sample, sample / 2),
            Some((mean, variation)) => {
                ((7 * mean + sample) / 8, (3 * variation + mean.abs_diff(sample)) / 4)
            }
        });
    }

    /// Discards the sample and the lower bound: the peer reported a loss, so the path is not just
    /// slow.
    fn handle_gap(&mut self) {
        self.rtt_sample = None;
        self.min_first_ms = 0;
    }

    fn handle_expiry(&mut self) {
        self.backoff = self.backoff.saturating_add(1);
        if let Some(rtt_sample) = &mut self.rtt_sample {
            rtt_sample.resent = true;
        }
    }

    fn millis(&self) -> u64 {
        let base = match self.estimate {
            Some((mean, variation)) => mean + (4 * variation).max(MIN_MARGIN_MS),
            None => FIRST_TIMEOUT_MS,
        };
        let millis = match self.backoff {
            0 => base.max(self.min_first_ms),
            doublings => base << doublings.min(10),
        };
        millis.min(MAX_TIMEOUT_MS).into()
    }
}
