//! What stands in for `secrecy.rs` without the feature `encryption`: no link can have an account.

use motemq_wire::datagram::{Data, Datagram, MAX_DATAGRAM, Token};
use serde::{Deserialize, Serialize};

use super::datagram::wrap;
use super::{Buffer, Core, Error};

#[derive(Debug)]
pub(super) struct Seed;

impl Seed {
    pub fn new(_: [u8; 24], has_account: bool) -> Result<Self, Error> {
        if has_account { Err(Error::NeedsEncryption) } else { Ok(Self) }
    }

    pub fn draw(&mut self, _: bool) -> Option<Offer> {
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

/// Saved as the real one is when it has no keys.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Cipher(Option<()>);

impl Cipher {
    pub const NONE: Self = Self(None);

    pub fn wrap<'o>(
        &self,
        data: Data,
        len: usize,
        out: &'o mut [u8; MAX_DATAGRAM],
    ) -> Option<&'o [u8]> {
        wrap(Datagram::Data(data), len, out)
    }

    pub fn unwrap<'a>(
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
