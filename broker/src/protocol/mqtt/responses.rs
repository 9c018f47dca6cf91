//! Responses, put back in the order of their requests (section 4.6).
//!
//! The engine confirms each publish as soon as it is safe, so one that reached no queue can
//! overtake earlier ones. The engine also answers each filter of a SUBSCRIBE separately.

use std::collections::VecDeque;

use motemq_wire::Code;
use mqtt5_protocol::{PropertyId, ReasonCode};

use super::codec::{self, Peer, Version, first};
use super::error::PacketError;
use crate::engine::{Charge, Engine, MAX_PIPELINE, Output, Refusal};

/// The most reason strings that are kept for waiting responses. Further refusals carry only a code.
const MAX_REASONS: usize = 4;
/// An idle connection keeps room for this many answers.
const IDLE_SLOTS: usize = 8;

/// The code for the answer to a request that has no filters, and so gets no codes.
pub const NO_FILTERS: ReasonCode = ReasonCode::NoSubscriptionExisted;

pub struct Responses {
    slots: VecDeque<Slot>,
    /// The request number of the first slot.
    first: u64,
    /// How many slots at the front are done, and wait for the rest of their packet.
    ready: usize,
    /// The request number after the last part of the latest SUBACK.
    subacks_end: u64,
    reasons: Vec<(u64, String)>,
    charge: Charge,
}

#[derive(Clone, Copy)]
struct Slot {
    first: u8,
    packet_id: u16,
    code: ReasonCode,
    done: bool,
    /// Whether it is the last of its packet.
    last: bool,
}

impl Responses {
    pub fn new(engine: &Engine) -> Self {
        let (slots, reasons) = Default::default();
        Self { slots, first: 0, ready: 0, subacks_end: 0, reasons, charge: engine.new_charge() }
    }

    /// Reserves a slot for a response, and returns the request number to give the engine.
    #[inline]
    pub fn reserve(
        &mut self,
        first: u8,
        packet_id: u16,
        code: ReasonCode,
    ) -> Result<u64, PacketError> {
        self.reserve_part(first, packet_id, code, true)
    }

    /// Reserves a slot for one of a response's reason codes.
    #[inline]
    pub fn reserve_part(
        &mut self,
        first: u8,
        packet_id: u16,
        code: ReasonCode,
        last: bool,
    ) -> Result<u64, PacketError> {
        if self.slots.len() >= MAX_PIPELINE {
            let why = format_args!("{MAX_PIPELINE} answers are owed; read as you send");
            return Err(Refusal::new(Code::NOT_READING, why).into());
        }
        let grows = self.slots.len() == self.slots.capacity();
        self.slots.push_back(Slot { first, packet_id, code, done: false, last });
        if grows {
            // Each slot also has an output in the engine.
            self.charge.set(self.slots.capacity() * (size_of::<Slot>() + size_of::<Output>()));
        }
        let end = self.first + self.slots.len() as u64;
        if first == first::SUBACK {
            self.subacks_end = end;
        }
        Ok(end - 1)
    }

    pub fn owes_suback(&self) -> bool {
        self.first < self.subacks_end
    }

    pub fn set_code(&mut self, number: u64, code: ReasonCode) {
        self.slots[(number - self.first) as usize].code = code;
    }

    /// Marks a response as done, and appends those that are now at the front.
    #[inline]
    pub fn handle_done(&mut self, number: u64, matched: bool, peer: Peer, out: &mut Vec<u8>) {
        let Some(slot) = self.slots.get_mut(number.wrapping_sub(self.first) as usize) else {
            return;
        };
        slot.done = true;
        if !matched && slot.first == first::PUBACK {
            slot.code = ReasonCode::NoMatchingSubscribers;
        }
        while let Some(&slot) = self.slots.get(self.ready).filter(|slot| slot.done) {
            self.ready += 1;
            if slot.last {
                self.put_front(slot, peer, out);
            }
        }
        if self.slots.is_empty() && self.slots.capacity() > IDLE_SLOTS {
            self.slots = VecDeque::new();
            self.charge.set(0);
        }
    }

    /// The slot must have been given its code.
    pub fn handle_refused(&mut self, number: u64, why: &Refusal, peer: Peer, out: &mut Vec<u8>) {
        if self.reasons.len() < MAX_REASONS && peer.wants_reasons {
            self.reasons.push((number, why.reason.clone()));
        }
        self.handle_done(number, true, peer, out);
    }

    #[inline]
    fn put_front(&mut self, slot: Slot, peer: Peer, out: &mut Vec<u8>) {
        let count = std::mem::take(&mut self.ready);
        self.first += count as u64;
        let plain = match (slot.first, peer.version) {
            (first::SUBACK, _) => slot.code == NO_FILTERS,
            (first::UNSUBACK, Version::V5) => false,
            (_, version) => version != Version::V5 || slot.code == ReasonCode::Success,
        };
        if plain {
            codec::put_ack(slot.first, slot.packet_id, out);
        } else {
            self.put_codes(slot, count, peer, out);
        }
        for _ in 0..count {
            self.slots.pop_front();
        }
        if !self.reasons.is_empty() {
            self.reasons.retain(|(number, _)| *number >= self.first);
        }
    }

    fn put_codes(&self, slot: Slot, count: usize, peer: Peer, out: &mut Vec<u8>) {
        let v5 = peer.version == Version::V5;
        let reason = self.reasons.iter().find(|(number, _)| *number < self.first);
        let reason = reason.and_then(|(_, reason)| peer.reason(reason, 2 + count));
        let mut properties = Vec::new();
        if v5 {
            codec::put_varint(reason.map_or(0, |r| 3 + r.len()), |byte| properties.push(byte));
            if let Some(reason) = reason {
                properties.push(PropertyId::ReasonString as u8);
                codec::put_binary(reason.as_bytes(), |bytes| properties.extend_from_slice(bytes));
            }
        }
        // Before 5.0 there is one code for every failure.
        let ceiling = if v5 { u8::MAX } else { 0x80 };
        let codes = self.slots.range(..count).map(|slot| u8::from(slot.code).min(ceiling));
        out.push(slot.first);
        codec::put_varint(2 + properties.len() + count, |byte| out.push(byte));
        out.extend_from_slice(&slot.packet_id.to_be_bytes());
        if matches!(slot.first, first::SUBACK | first::UNSUBACK) {
            out.extend(properties.into_iter().chain(codes));
        } else {
            out.extend(codes.chain(properties));
        }
    }
}
