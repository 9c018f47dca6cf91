//! The answers that a client is owed.
//!
//! Each goes through the engine as a numbered request, which holds it back until the disk is ready.

use std::collections::VecDeque;

use super::codec::{Outgoing, ReturnCode};
use crate::engine::{Charge, Engine};

/// The standard lets a client wait for one answer of each kind. A request beyond this many is
/// ignored, and the client sends it again.
const MAX_OWED: usize = 32;

#[derive(Debug)]
pub struct Responses {
    owed: VecDeque<Owed>,
    last_number: u64,
    charge: Charge,
}

#[derive(Debug)]
struct Owed {
    number: u64,
    response: Outgoing<'static>,
    /// What a refusal makes its rejection from.
    rejectable: Outgoing<'static>,
}

impl Responses {
    pub fn new(engine: &Engine) -> Self {
        Self { owed: VecDeque::new(), last_number: 0, charge: engine.new_charge() }
    }

    pub fn is_full(&self) -> bool {
        self.owed.len() >= MAX_OWED
    }

    /// Returns the request's number. The list must not be full.
    pub fn reserve(&mut self, response: Outgoing<'static>) -> u64 {
        self.reserve_either(response, response)
    }

    /// The same, for a request whose rejection is another kind of packet.
    pub fn reserve_either(
        &mut self,
        response: Outgoing<'static>,
        rejectable: Outgoing<'static>,
    ) -> u64 {
        self.last_number += 1;
        self.charge.push(&mut self.owed, Owed { number: self.last_number, response, rejectable });
        self.last_number
    }

    /// Takes the answer to a request that has ended with this code.
    pub fn take(&mut self, number: u64, code: ReturnCode) -> Option<Outgoing<'static>> {
        let owed = self.owed.remove(self.owed.iter().position(|it| it.number == number)?)?;
        Some(if code == ReturnCode::Accepted {
            owed.response
        } else {
            owed.rejectable.rejected(code)
        })
    }

    pub fn owes(&self, response: &Outgoing<'_>) -> bool {
        self.owed.iter().any(|it| it.response == *response)
    }

    /// Whether a CONNACK or a SUBACK is owed. A client cannot place a delivery that overtakes one.
    pub fn holds_deliveries(&self) -> bool {
        self.owed
            .iter()
            .any(|it| matches!(it.response, Outgoing::Connack(_) | Outgoing::Suback { .. }))
    }

    /// The most bytes that the answers will take, with the PINGRESP that ends a wake.
    pub fn max_bytes(&self) -> usize {
        self.owed.len() * Outgoing::MAX_RESPONSE + Outgoing::Pingresp.encoded_len()
    }
}
