//! The keep-alive: when to ping, and when a connection has timed out.

/// The keep-alive timers of one connection.
#[derive(Clone, Debug)]
pub(super) struct KeepAlive {
    /// 0 for no pings.
    pub interval_ms: u32,
    timeout_ms: u32,
    sent_at: u64,
    received_at: u64,
    /// The deadline for any traffic from the broker. It is set after a hello or a ping.
    answer_by: Option<u64>,
}

/// The action that an expired timer requires.
pub(super) enum Due {
    Ping,
    Timeout,
}

impl KeepAlive {
    pub const fn new(timeout_ms: u32) -> Self {
        Self { interval_ms: 0, timeout_ms, sent_at: 0, received_at: 0, answer_by: None }
    }

    /// Starts the wait for an answer, or starts it over.
    pub fn expect_answer(&mut self, now: u64) {
        self.sent_at = now;
        self.answer_by = Some(now + u64::from(self.timeout_ms));
    }

    pub fn handle_sent(&mut self, now: u64) {
        self.sent_at = now;
    }

    pub fn handle_received(&mut self, now: u64) {
        self.received_at = now;
        self.answer_by = None;
    }

    pub fn is_waiting(&self) -> bool {
        self.answer_by.is_some()
    }

    /// When a ping or a timeout is next due. Silence in either direction causes a ping: the broker
    /// must hear from a client that only listens, and a client that only sends QoS 0 must hear from
    /// the broker.
    pub fn deadline(&self) -> Option<u64> {
        let ping_at = self.sent_at.min(self.received_at) + u64::from(self.interval_ms);
        self.answer_by.or((self.interval_ms > 0).then_some(ping_at))
    }

    pub fn poll(&mut self, now: u64) -> Option<Due> {
        if self.deadline()? > now {
            return None;
        }
        if self.is_waiting() {
            return Some(Due::Timeout);
        }
        self.expect_answer(now);
        Some(Due::Ping)
    }
}
