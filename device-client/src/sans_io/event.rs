//! What the broker's frames mean for the application.

use core::fmt;

use motemq_wire::{Code, Deliver, Welcome};

/// An event on the connection. It borrows from the bytes that were received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant describes its fields")]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Event<'a> {
    /// The broker accepted a connection.
    Connected(Welcome),
    /// The QoS 1 publish with this `number` is now message `id`; `matched` is false if it reached
    /// no queue. It comes once, however often the publish was sent.
    Confirmed { number: u64, id: u64, matched: bool },
    /// Another request succeeded. For a subscribe, this repeats on every connection.
    Done { number: u64 },
    /// A request was refused, or a subscription ended. It is not sent again.
    Refused { number: u64, code: Code, reason: &'a str },
    /// A message arrived. Ack or nack it with the ticket.
    Message(Deliver<'a>, Ticket),
    /// The broker has nothing left to send, and the device may sleep: see
    /// [`DatagramLink::sleep`](super::DatagramLink::sleep). `time_ms` is milliseconds since 1970 by
    /// its clock, or 0 if that is not set.
    Asleep { time_ms: u64 },
    /// The connection has ended. Unanswered requests are resent on the next one.
    Lost(Loss<'a>),
    /// Part of a retained value arrived, for a transfer.
    #[cfg(feature = "transfer")]
    Piece(motemq_wire::Piece<'a>),
}

/// Identifies a delivery, to ack or nack it. Both do nothing for QoS 0. They also do nothing once
/// the delivery's connection has ended, since the broker then delivers the message again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Ticket {
    pub(super) connection_id: u32,
    pub(super) tag: u64,
}

/// Why a connection ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant describes its fields")]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Loss<'a> {
    /// The broker closed it.
    Closed { code: Code, reason: &'a str },
    /// The broker rejected the account over UDP. Such a datagram could be forged, so this is never
    /// final.
    Denied { code: Code, reason: &'a str },
    /// The broker did not answer in time.
    TimedOut,
    /// The broker no longer knows this UDP link.
    Reset,
    /// The peer's bytes break the protocol.
    Malformed,
}

impl Loss<'_> {
    /// Whether to give up instead of reconnecting.
    pub const fn is_final(&self) -> bool {
        matches!(self, Self::Closed { code, .. } if code.is_final())
    }
}

impl fmt::Display for Loss<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Closed { code, reason } => {
                write!(f, "the broker closed the connection: {reason} ({code})")
            }
            Self::Denied { code, reason } => {
                write!(f, "the broker denied access: {reason} ({code})")
            }
            Self::TimedOut => f.write_str("the broker did not answer in time"),
            Self::Reset => f.write_str("the broker no longer knows this link"),
            Self::Malformed => f.write_str("the peer does not speak MoteMQ; check the port"),
        }
    }
}
