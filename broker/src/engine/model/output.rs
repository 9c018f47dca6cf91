//! What the engine has to tell a client.

use std::rc::Rc;

use smallvec::SmallVec;

use super::message::{Message, Qos};
use super::refusal::Refusal;

/// Names one connection to the engine, until it is released.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClientId {
    pub(in crate::engine) slot: u32,
    /// Tells this client from an earlier one in the same slot.
    pub(in crate::engine) serial: u32,
}

impl ClientId {
    /// A small number that no other present client has, for use as an index.
    pub fn slot(self) -> usize {
        self.slot as usize
    }
}

/// One thing to send. A `number` is the one that came with the request.
///
/// The tag is a whole word, since moves of a byte and what follows it stall the processor.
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
        refusal: Box<Refusal>,
    },
    Pong,
    /// A declared sleep has begun. `wall` is the wall clock, or 0 if that is not set.
    Asleep {
        wall: u64,
    },
    /// The client has been quiet: ping it, if the transport has a ping of its own.
    Probe,
    /// The last output.
    Close(Box<Refusal>),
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
    /// What a resumable client acks, in place of the tag.
    pub ticket: u16,
    /// Whether it is a recalled value, or a retained publish whose subscription asks to be told so.
    pub retain: bool,
    /// The labels of the subscriptions that it matches, if any has one.
    pub labels: Option<Box<SmallVec<[u32; 4]>>>,
}

impl Delivery {
    #[inline]
    pub fn new(message: Rc<Message>, qos: Qos, subscription: u64, failures: u32) -> Self {
        let (retain, attempt) = (message.recalled, failures.saturating_add(1));
        Self { message, tag: 0, subscription, attempt, qos, ticket: 0, retain, labels: None }
    }
}
