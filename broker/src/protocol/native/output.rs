//! The engine's output, as frames.

use std::rc::Rc;

use motemq_wire::options::{self, Options, PutOption};
use motemq_wire::{self as wire, BrokerFrame, Frame};

use super::Native;
use crate::engine::{Delivery, Output, Refusal};

impl Native {
    /// The frame for an output. `scratch` holds its options, if they have to be put together.
    #[inline(always)]
    pub(in crate::protocol) fn frame<'a>(
        &self,
        output: &'a Output,
        scratch: &'a mut Vec<u8>,
    ) -> BrokerFrame<'a> {
        let reason = |refusal: &'a Refusal| {
            // Type, number, code, and two lengths.
            &refusal.reason[..refusal.reason.floor_char_boundary(self.max_frame - 20)]
        };
        match *output {
            Output::Deliver(ref delivery) => deliver_frame(delivery, self.receive_time, scratch),
            Output::Confirm { number, id, matched } => BrokerFrame::Confirm { number, id, matched },
            Output::Done { number } => BrokerFrame::Done { number },
            Output::Refuse { number, ref refusal } => {
                BrokerFrame::Refuse { number, code: refusal.code, reason: reason(refusal) }
            }
            Output::Piece(ref piece) => {
                let (whole, range) = (piece.value.payload(), &piece.range);
                let clamp = |offset: u32| whole.len().min(offset as usize);
                BrokerFrame::Piece(wire::Piece {
                    number: piece.number,
                    offset: range.start,
                    total: whole.len() as u32,
                    hash: &piece.hash,
                    payload: &whole[clamp(range.start)..clamp(range.end)],
                })
            }
            Output::Pong => BrokerFrame::Pong,
            Output::Asleep { wall } => BrokerFrame::Asleep { round: self.round, time_ms: wall },
            Output::Probe => BrokerFrame::Padding,
            Output::Close(ref refusal) => {
                BrokerFrame::Close { code: refusal.code, reason: reason(refusal) }
            }
        }
    }

    /// Gives a delivery the type that the client has subscribed with, if its frame then still fits.
    #[inline(never)]
    pub(super) fn convert(&self, delivery: &mut Delivery) {
        let Some(typed) = self.typed_filters.convert(&delivery.message) else { return };
        let original = std::mem::replace(&mut delivery.message, Rc::new(typed));
        if deliver_frame(delivery, self.receive_time, &mut Vec::new()).encoded_len()
            > self.max_frame
        {
            delivery.message = original;
        }
    }
}

/// Appends a frame, all but its payload.
#[inline(always)]
pub(super) fn put_head(frame: &BrokerFrame<'_>, out: &mut Vec<u8>) {
    let start = out.len();
    // Try a fixed size first, which is much faster than measuring the frame.
    out.extend_from_slice(&[0; 96]);
    match frame.encode_head(&mut out[start..]) {
        Ok(len) => out.truncate(start + len),
        Err(_) => put_measured_head(frame, out, start),
    }
}

#[inline(never)]
pub(super) fn put_measured_head(frame: &BrokerFrame<'_>, out: &mut Vec<u8>, start: usize) {
    out.resize(start + frame.encoded_len() - frame.payload().len(), 0);
    frame.encode_head(&mut out[start..]).expect("room was made for it");
}

#[inline(always)]
pub(super) fn deliver_frame<'a>(
    delivery: &'a Delivery,
    receive_time: bool,
    scratch: &'a mut Vec<u8>,
) -> BrokerFrame<'a> {
    let Delivery { ref message, tag, subscription, attempt, .. } = *delivery;
    let mut options = message.options();
    if receive_time {
        scratch.put_number(options::RECEIVED_AT, message.received_at);
        scratch.extend_from_slice(options);
        options = scratch;
    }
    BrokerFrame::Deliver(wire::Deliver {
        tag,
        subscription,
        id: message.shown_id(),
        attempt,
        retained: message.from_retained,
        topic: &message.topic,
        options: Options(options),
        payload: message.payload(),
    })
}
