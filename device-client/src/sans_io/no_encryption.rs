//! Replaces `encryption.rs` when the feature `encryption` is off. Accounts are then rejected.

use motemq_wire::datagram::{Data, Datagram, MAX_DATAGRAM, Token};
use serde::{Deserialize, Serialize};

use super::datagram::with_header;
use super::{Buffer, Core, Error};

#[derive(Debug)]
pub(super) struct Seed;

impl Seed {
    pub fn new(_: [u8; 24], has_account: bool) -> Result<Self, Error> {
        if has_account { Err(Error::NeedsEncryption) } else { Ok(Self) }
    }

    pub fn next_offer(&mut self, _: bool) -> Option<Offer> {
        None
    }
}

#[derive(Debug)]
pub(super) enum Offer {}

impl Offer {
    pub fn write<B: Buffer>(&self, _: &Core<B>, _: Token, _: &mut [u8]) -> Option<usize> {
        match *self {}
    }

    pub fn finish<B: Buffer>(&self, _: &Core<B>, _: Token, _: &[u8]) -> Option<Cipher> {
        match *self {}
    }
}

/// It serializes like the real `Cipher` without keys, so that the saved state has one format.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Cipher(Option<()>);

impl Cipher {
    pub const NONE: Self = Self(None);

    pub fn encode<'o>(
        &self,
        data: Data,
        len: usize,
        out: &'o mut [u8; MAX_DATAGRAM],
    ) -> Option<&'o [u8]> {
        with_header(Datagram::Data(data), len, out)
    }

    pub fn decode<'a>(
        &self,
        header: Datagram,
        _: &[u8],
        rest: &'a mut [u8],
    ) -> Option<(Data, &'a [u8])> {
        if let Datagram::Data(data) = header { Some((data, rest)) } else { None }
    }
}

pub(super) fn write_hello<B: Buffer>(_: &Core<B>, _: &mut [u8]) -> Option<usize> {
    None
}
