//! What a UDP datagram starts with: the version, then a [`Datagram`] in postcard.
//!
//! A client asks for a link with [`Datagram::Knock`], and the broker answers with
//! [`Datagram::Invite`]. Both then send [`Data`], which carries the same frames as a stream,
//! without the magic. The first frame is the hello. A client with an account first completes a
//! handshake ([`Datagram::Offer`], [`Datagram::Accept`]), after which all [`Data`] is encrypted.

use serde::{Deserialize, Serialize};

use crate::Code;
use crate::codec::Error;
use crate::fields::{Reader, Writer};

/// The first byte of every datagram.
pub const VERSION: u8 = 1;

/// The largest datagram. It crosses any IPv6 path without fragments.
pub const MAX_DATAGRAM: usize = 1200;

/// The largest frame that a datagram is sure to hold: what the longest header leaves, less room
/// for an authentication tag.
pub const MAX_FRAME: usize = MAX_DATAGRAM - MAX_HEADER - TAG_LEN;

/// The length of an authentication tag, which is all that encryption adds to a datagram.
pub const TAG_LEN: usize = 16;

/// The longest header, with every varint at its full ten bytes.
pub const MAX_HEADER: usize = 42;

/// Eight random bytes.
pub type Token = [u8; 8];

/// A datagram's header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Datagram {
    /// The client asks for a link. It repeats this until it gets an `Invite`.
    Knock { nonce: Token },
    /// The broker answers the `Knock` with that `nonce`, and gives the id of the new `link`.
    Invite { nonce: Token, link: Token },
    /// Whole frames follow, or none if it only acknowledges.
    Data(Data),
    /// The broker knows no such `link`. The client reconnects, and loses nothing unconfirmed.
    Reset { link: Token },
    /// The broker asks a link's new address to prove that it can receive.
    Challenge { link: Token, token: Token },
    /// The client repeats the challenge's `token`.
    Response { link: Token, token: Token },
    /// The client's half of the handshake for `link` follows, and then its account's key.
    Offer { link: Token },
    /// The broker's half follows.
    Accept { link: Token },
    /// The broker rejects the offer, and a reason in UTF-8 follows. This datagram is not
    /// authenticated.
    Deny { link: Token, code: Code },
    /// [`Data`] whose frames are encrypted and followed by a tag, which covers the header too.
    Sealed(Data),
}

/// The header of a datagram that carries frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Data {
    /// The link's id. It stays the same if the client's address changes.
    pub link: Token,
    /// The packet number, from 1. A retransmission gets a new one, so a repeated number is a
    /// duplicate.
    pub packet: u64,
    /// How many ordered frames this side has received from the other.
    pub ack: u64,
    /// Whether this side dropped ordered frames because earlier ones are missing.
    pub gap: bool,
    /// The position of the first frame, counted from 0, if the frames are ordered: those are resent
    /// until acknowledged. `None` for unreliable frames, which are sent once: QoS 0 publishes and
    /// deliveries.
    pub first: Option<u64>,
}

// The types, which are positions in `Datagram`.
const KNOCK: u8 = 0;
const INVITE: u8 = 1;
const DATA: u8 = 2;
const RESET: u8 = 3;
const CHALLENGE: u8 = 4;
const RESPONSE: u8 = 5;
const OFFER: u8 = 6;
const ACCEPT: u8 = 7;
const DENY: u8 = 8;
const SEALED: u8 = 9;

// These avoid serde to save flash. The tests hold them to the same bytes.
impl Datagram {
    /// Returns the header and the bytes after it. Another version or type is an error.
    pub fn decode(bytes: &[u8]) -> Result<(Self, &[u8]), Error> {
        let [VERSION, rest @ ..] = bytes else { return Err(Error::Malformed) };
        let mut from = Reader::new(rest);
        // Every type starts with a token, which is the link's id once there is one.
        let (kind, link) = (from.u32(), from.token());
        let header = match u8::try_from(kind) {
            Ok(KNOCK) => Self::Knock { nonce: link },
            Ok(INVITE) => Self::Invite { nonce: link, link: from.token() },
            Ok(DATA) => Self::Data(Data::read(link, &mut from)),
            Ok(RESET) => Self::Reset { link },
            Ok(CHALLENGE) => Self::Challenge { link, token: from.token() },
            Ok(RESPONSE) => Self::Response { link, token: from.token() },
            Ok(OFFER) => Self::Offer { link },
            Ok(ACCEPT) => Self::Accept { link },
            Ok(DENY) => Self::Deny { link, code: Code(from.byte()) },
            Ok(SEALED) => Self::Sealed(Data::read(link, &mut from)),
            _ => return Err(Error::Malformed),
        };
        from.check((header, from.rest())).ok_or(Error::Malformed)
    }

    /// Writes the version and the header at the start of `out`, and returns their length.
    pub fn encode(&self, out: &mut [u8]) -> Result<usize, Error> {
        let mut out = Writer::new(out);
        out.byte(VERSION);
        match self {
            Self::Knock { nonce } => out.byte(KNOCK).raw(nonce),
            Self::Invite { nonce, link } => out.byte(INVITE).raw(nonce).raw(link),
            Self::Data(data) => data.write(out.byte(DATA)),
            Self::Reset { link } => out.byte(RESET).raw(link),
            Self::Challenge { link, token } => out.byte(CHALLENGE).raw(link).raw(token),
            Self::Response { link, token } => out.byte(RESPONSE).raw(link).raw(token),
            Self::Offer { link } => out.byte(OFFER).raw(link),
            Self::Accept { link } => out.byte(ACCEPT).raw(link),
            Self::Deny { link, code } => out.byte(DENY).raw(link).byte(code.0),
            Self::Sealed(data) => data.write(out.byte(SEALED)),
        };
        out.fitted().ok_or(Error::BufferTooSmall { needed: MAX_HEADER })
    }
}

impl Data {
    fn read(link: Token, from: &mut Reader<'_>) -> Self {
        let (packet, ack, gap) = (from.u64(), from.u64(), from.flag());
        Self { link, packet, ack, gap, first: from.flag().then(|| from.u64()) }
    }

    fn write<'w, 'a>(&self, out: &'w mut Writer<'a>) -> &'w mut Writer<'a> {
        out.raw(&self.link).number(self.packet).number(self.ack).flag(self.gap);
        match self.first {
            Some(first) => out.flag(true).number(first),
            None => out.flag(false),
        }
    }
}
