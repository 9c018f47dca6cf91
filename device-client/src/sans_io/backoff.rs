//! How long to wait before connecting again.

use fastrand::Rng;
use motemq_wire::datagram::Token;

const FIRST_MS: u32 = 100;
const MAX_MS: u32 = 5_000;

/// Reconnect delays that grow by half each time, from 0.1 s to 5 s. Each is shortened by up to half
/// at random, so that many devices do not reconnect to a restarted broker at once.
#[derive(Clone, Debug)]
pub struct Backoff {
    rng: Rng,
    ceiling_ms: u32,
}

impl Backoff {
    /// Starts at the shortest wait. `random` seeds the jitter.
    pub fn new(random: u64) -> Self {
        Self { rng: Rng::with_seed(random), ceiling_ms: FIRST_MS }
    }

    /// The next wait, in milliseconds.
    pub fn next_ms(&mut self) -> u64 {
        let ceiling = self.ceiling_ms;
        self.ceiling_ms = (ceiling + ceiling / 2).min(MAX_MS);
        self.rng.u32(ceiling / 2..=ceiling).into()
    }

    /// Goes back to the shortest wait, after a success.
    pub fn reset(&mut self) {
        self.ceiling_ms = FIRST_MS;
    }

    /// A random nonce. It comes from the jitter's generator, so that a link needs no second one.
    pub(super) fn token(&mut self) -> Token {
        self.rng.u64(..).to_le_bytes()
    }
}
