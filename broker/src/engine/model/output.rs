//! What the engine has to tell a client.

use std::rc::Rc;

use super::message::{Message, Qos};
use super::refusal::Refusal;

/// Names one connection to the engine, until it is released.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClientId {
    slot: u32,
    /// Tells this client from an earlier one in the same slot.
    serial: u32,
}

impl ClientId {
    pub(in crate::engine) fn new(slot: usize, serial: u32) -> Self {
        Self { slot: slot as u32, serial }
    }

    /// The number by which the API names the client.
    #[cfg(feature = "api")]
    pub fn serial(self) -> u64 {
        self.serial.into()
    }

    /// A small number that no other present client has, for use as an index.
    pub fn slot(self) -> usize {
        self.slot as usize
    }
}

/// One thing to send. A `number` is the one that came with the request.
///
/// The discriminant is a whole word, because copying a byte and the fields after it is slower.
#[derive(Debug)]
#[repr(u64)]
pub enum Output {
    Deliver(Delivery),
    Confirm {
        number: u64,
        id: u64,
        matched: bool,
    },
    Done {
        number: u64,
    },
    Refuse {
        number: u64,
        refusal: Refusal,
    },
    Piece(Box<Piece>),
    Pong,
    /// A declared sleep has begun. `wall` is the wall clock, or 0 if that is not set.
    Asleep {
        wall: u64,
    },
    /// The client has been quiet: ping it, if the transport has a ping of its own.
    Probe,
    /// The last output.
    Close(Refusal),
}

/// Part of a retained value, which answers a read.
#[derive(Debug)]
pub struct Piece {
    pub number: u64,
    pub value: Rc<Message>,
    /// It may reach past the end of the payload.
    pub range: std::ops::Range<u32>,
    /// The SHA-256 of the whole payload.
    pub hash: [u8; 32],
}

/// A message handed to a client.
#[derive(Debug)]
pub struct Delivery {
    pub message: Rc<Message>,
    /// What the client acks. 0 for QoS 0.
    pub tag: u64,
    /// The number of the request that joined the group, or 0 for the client's own queue.
    pub subscription: u64,
    /// 1, plus the attempts that failed.
    pub attempt: u32,
    pub qos: Qos,
    /// What an MQTT client acks, in place of the tag.
    #[cfg(feature = "mqtt")]
    pub packet_id: u16,
    /// MQTT's RETAIN flag: a replayed retained value, or a retained publish under Retain As Published.
    #[cfg(feature = "mqtt")]
    pub retain: bool,
    /// The ids of the subscriptions that it matches, if any has one.
    #[cfg(feature = "mqtt")]
    pub subscription_ids: Option<Box<smallvec::SmallVec<[u32; 4]>>>,
}

impl Delivery {
    #[inline]
    pub fn new(message: Rc<Message>, qos: Qos, subscription: u64, failures: u32) -> Self {
        Self {
            #[cfg(feature = "mqtt")]
            packet_id: 0,
            #[cfg(feature = "mqtt")]
            retain: message.from_retained,
            #[cfg(feature = "mqtt")]
            subscription_ids: None,
            message,
            tag: 0,
            subscription,
            attempt: failures.saturating_add(1),
            qos,
        }
    }
}
