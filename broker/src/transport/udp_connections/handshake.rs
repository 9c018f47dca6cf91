//! The broker's side of an encrypted link's handshake.

use std::net::IpAddr;

use motemq_wire::Code;
use motemq_wire::datagram::Token;
use motemq_wire::noise::{Ephemeral, Handshake, Keys, Message};

use crate::access::{Access, Gate};
use crate::engine::Refusal;

/// What a client sent for a link that it was invited to.
pub struct Offer<'a> {
    pub link: Token,
    message: &'a Message,
    key: &'a str,
}

/// An encrypted link's keys.
pub struct Encryption {
    pub keys: Keys,
    /// Kept to be sent again, until a sealed datagram shows that it arrived.
    pub answer: Option<Message>,
}

impl<'a> Offer<'a> {
    /// Reads what follows the header.
    pub fn parse(link: Token, bytes: &'a [u8]) -> Option<Self> {
        let (message, key) = bytes.split_first_chunk()?;
        Some(Self { link, message, key: str::from_utf8(key).ok()? })
    }

    /// Tells `gate` the account, if the offer proves it. Only then is the costly part done.
    pub fn accept(
        &self,
        access: &Access,
        gate: &Gate,
        now: u64,
        address: IpAddr,
        random: &mut dyn FnMut() -> Token,
    ) -> Result<Encryption, Refusal> {
        let Self { link, message, key } = *self;
        gate.check()?;
        access.check_login(now, address, key)?;
        let secret = access.secret(key);
        // An unknown key takes as long.
        let known = secret.as_ref().map_or("", |secret| secret.expose());
        let handshake = Handshake::new(key.as_bytes(), known.as_bytes(), link);
        if !handshake.is_genuine(message) || secret.is_none() {
            return Err(access.fail_login(now, address, key, message));
        }
        gate.authenticate_as(key)?;
        let mut private = [0; 32];
        private.as_chunks_mut().0.fill_with(random);
        let failed = || Refusal::new(Code::PROTOCOL, "the handshake failed; start another");
        let (answer, keys) =
            handshake.accept(message, &Ephemeral::new(private)).ok_or_else(failed)?;
        Ok(Encryption { keys, answer: Some(answer) })
    }
}
