//! Keeps the broker from being used to flood an address that someone has forged.
//!
//! An address is sent at most three times the bytes that came from it, until it has shown that it
//! receives. MQTT-SN has no packet for that, so the challenge is a REGISTER with random ids, which
//! the client's REGACK repeats. It is sent only when a delivery would exceed the limit.

use super::RETRY_INTERVAL;
use super::codec::{MAX_REGISTER_ID, Outgoing};
use super::topics::MAX_TOPIC_ID;
use crate::engine::NEVER;

const FACTOR: u64 = 3;
/// The topic that a challenge registers. A short name keeps the challenge within the limit.
const CHALLENGE_TOPIC: &[u8] = b"$";

/// The limit for one address.
#[derive(Debug)]
pub struct AmplificationLimit {
    is_validated: bool,
    received: u64,
    sent: u64,
    /// The part of `sent` that was challenges.
    sent_as_challenges: u64,
    /// The challenge's topic id and packet id.
    challenge: (u16, u16),
    challenge_at: u64,
}

impl AmplificationLimit {
    /// `random` must be unpredictable. Over 29 of its bits go into the challenge.
    pub fn new(random: u64) -> Self {
        let above =
            |floor: u16, bits: u32| floor + 1 + (bits % u32::from(MAX_REGISTER_ID - floor)) as u16;
        // No real topic has this id.
        let challenge = (above(MAX_TOPIC_ID, random as u32), above(0, (random >> 32) as u32));
        let (received, sent, sent_as_challenges, challenge_at) = Default::default();
        Self { is_validated: false, received, sent, sent_as_challenges, challenge, challenge_at }
    }

    /// Takes over what another limit knew of the same address.
    pub fn absorb(&mut self, other: &mut Self) {
        self.is_validated |= other.is_validated;
        self.received += std::mem::take(&mut other.received);
        self.sent += std::mem::take(&mut other.sent);
    }

    pub fn handle_received(&mut self, len: usize) {
        self.received += len as u64;
    }

    /// Returns whether the REGACK answers the challenge. Its return code does not matter.
    pub fn handle_regack(&mut self, topic_id: u16, packet_id: u16) -> bool {
        let is_answer = self.challenge == (topic_id, packet_id);
        self.is_validated |= is_answer;
        is_answer
    }

    /// Counts a packet as sent, if that leaves `reserve` bytes of the limit. Returns whether it did.
    pub fn spend(&mut self, packet: &Outgoing<'_>, reserve: usize) -> bool {
        let sent = self.sent + packet.encoded_len() as u64;
        let fits = sent + reserve as u64 <= self.received * FACTOR;
        if fits {
            self.sent = sent;
        }
        fits || self.is_validated
    }

    /// The challenge, counted as sent, or else the time at which to ask again.
    pub fn poll_challenge(&mut self, now: u64, reserve: usize) -> Result<Outgoing<'static>, u64> {
        if now < self.challenge_at {
            return Err(self.challenge_at);
        }
        let (topic_id, packet_id) = self.challenge;
        let challenge = Outgoing::Register { topic_id, packet_id, name: CHALLENGE_TOPIC };
        // Some clients ignore a REGISTER. Two thirds of their limit are left for deliveries.
        if self.sent_as_challenges > self.received || !self.spend(&challenge, reserve) {
            return Err(NEVER);
        }
        self.sent_as_challenges += challenge.encoded_len() as u64;
        self.challenge_at = now + RETRY_INTERVAL;
        Ok(challenge)
    }
}
