//! The client's side of an encrypted link. `no_encryption.rs` replaces it without the feature.
//!
//! The account is stored only in the outbox's hello, where a stream needs it. This module reads it
//! from there to save memory, and sends the hello without it.

use core::fmt;

use motemq_wire::datagram::{Data, Datagram, MAX_DATAGRAM, MAX_HEADER, TAG_LEN, Token};
use motemq_wire::fields::Reader;
use motemq_wire::noise::{Ephemeral, Handshake, Keys, MESSAGE_LEN};
use motemq_wire::options::Options;
use motemq_wire::{ClientFrame, Frame, Hello, quick};
use serde::{Deserialize, Serialize};

use super::datagram::{put_header, with_header};
use super::outbox::START;
use super::{Buffer, Core, Error};

/// The secret from which each handshake's key pair is derived.
pub(super) struct Seed([u8; 24]);

impl Seed {
    /// Rejects a seed that is plainly not random, such as a constant or a small number with
    /// padding.
    pub fn new(bytes: [u8; 24], has_account: bool) -> Result<Self, Error> {
        let is_weak = has_account && bytes[8..].iter().all(|&byte| byte == bytes[8]);
        if is_weak { Err(Error::WeakSeed) } else { Ok(Self(bytes)) }
    }

    pub fn next_offer(&mut self, has_account: bool) -> Option<Offer> {
        has_account.then(|| Offer(Ephemeral::draw(&mut self.0)))
    }
}

impl fmt::Debug for Seed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Seed").finish_non_exhaustive()
    }
}

/// A handshake under way.
#[derive(Debug)]
pub(super) struct Offer(Ephemeral);

impl Offer {
    /// Writes what follows the header, and returns its length.
    pub fn write<B: Buffer>(&self, core: &Core<B>, link: Token, out: &mut [u8]) -> Option<usize> {
        let (key, secret, _) = split_hello(core)?;
        let (message, rest) = out.split_first_chunk_mut()?;
        *message = Handshake::new(key, secret, link).offer(&self.0)?;
        rest.get_mut(..key.len())?.copy_from_slice(key);
        Some(MESSAGE_LEN + key.len())
    }

    /// `None` unless `answer` comes from someone who knows the secret.
    pub fn finish<B: Buffer>(&self, core: &Core<B>, link: Token, answer: &[u8]) -> Option<Cipher> {
        let (key, secret, _) = split_hello(core)?;
        let keys = Handshake::new(key, secret, link).finish(&self.0, answer.try_into().ok()?)?;
        Some(Cipher(Some(keys)))
    }
}

/// A link's keys, if it is encrypted.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Cipher(Option<Keys>);

impl Cipher {
    pub const NONE: Self = Self(None);

    /// Makes a datagram of the `len` bytes of frames at [`MAX_HEADER`] in `out`.
    pub fn encode<'o>(
        &self,
        data: Data,
        len: usize,
        out: &'o mut [u8; MAX_DATAGRAM],
    ) -> Option<&'o [u8]> {
        let Some(keys) = &self.0 else { return with_header(Datagram::Data(data), len, out) };
        let start = put_header(Datagram::Sealed(data), out)?;
        let datagram = out.get_mut(start..MAX_HEADER + len + TAG_LEN)?;
        let (header, rest) = datagram.split_at_mut_checked(MAX_HEADER - start)?;
        let (frames, tag) = rest.split_last_chunk_mut()?;
        *tag = keys.seal(data.packet, header, frames);
        Some(datagram)
    }

    /// Returns a datagram's frames, decrypted if the link has keys. `head` is the encoded `header`.
    /// `None` if decryption fails, or if only one of the datagram and the link is encrypted.
    pub fn decode<'a>(
        &self,
        header: Datagram,
        head: &[u8],
        rest: &'a mut [u8],
    ) -> Option<(Data, &'a [u8])> {
        match (header, &self.0) {
            (Datagram::Data(data), None) => Some((data, rest)),
            (Datagram::Sealed(data), Some(keys)) => {
                Some((data, keys.open(data.packet, head, rest)?))
            }
            _ => None,
        }
    }
}

/// Writes the hello without its account, and returns its length.
pub(super) fn write_hello<B: Buffer>(core: &Core<B>, out: &mut [u8]) -> Option<usize> {
    ClientFrame::Hello(split_hello(core)?.2).encode(out).ok()
}

/// The account's key and secret, and the rest of the hello.
fn split_hello<B: Buffer>(core: &Core<B>) -> Option<(&[u8], &[u8], Hello<'_>)> {
    let hello = quick::hello(core.outbox.bytes().get(core.outbox.slot(START)?.body..)?)?;
    let mut options = Reader::new(hello.options.0);
    let (_tag, key) = (options.byte(), options.bytes());
    let (_tag, secret) = (options.byte(), options.bytes());
    options.check((key, secret, Hello { options: Options(options.rest()), ..hello }))
}
