//! The broker's side of an encrypted UDP connection's handshake.

use std::net::IpAddr;

use motemq_wire::Code;
use motemq_wire::datagram::Token;
use motemq_wire::noise::{Ephemeral, Handshake, Keys, Message};

use crate::access::{Access, Account, Gate};
use crate::engine::Refusal;

/// A client's handshake message, for a connection that it was invited to.
pub struct Offer<'a> {
    pub link: Token,
    message: &'a Message,
    pub key: &'a str,
}

/// The costly part of a handshake, which any thread can do.
pub struct KeyExchange {
    handshake: Handshake,
    message: Message,
    private: [u8; 32],
}

/// An encrypted connection's keys.
pub struct Encryption {
    pub keys: Keys,
    /// The broker's handshake message. It is kept for resending, until a sealed datagram shows that
    /// it arrived.
    pub answer: Option<Message>,
}

impl<'a> Offer<'a> {
    /// Reads what follows the header.
    pub fn parse(link: Token, bytes: &'a [u8]) -> Option<Self> {
        let (message, key) = bytes.split_first_chunk()?;
        Some(Self { link, message, key: str::from_utf8(key).ok()? })
    }

    /// Verifies the offer, and records its account in `gate`. That is cheap, so only a client that
    /// knows a secret can cause a key exchange.
    pub fn verify(
        &self,
        access: &Access,
        gate: &Gate,
        now: u64,
        address: IpAddr,
        random: &mut dyn FnMut() -> Token,
    ) -> Result<KeyExchange, Refusal> {
        let Self { link, message, key } = *self;
        gate.check()?;
        access.check_login(now, address, key)?;
        if access.rules().accounts.get(key).is_some_and(Account::has_hash) {
            let why = "this account has only a password hash, and Noise needs the secret itself; \
                       use TLS, or give it a secret with motemq account rotate";
            return Err(Refusal::new(Code::NOT_ALLOWED, why));
        }
        let secret = access.secret(key);
        // Verify even if the key is unknown, so that the time does not reveal which keys exist.
        let known = secret.as_ref().map_or("", |secret| secret.expose());
        let handshake = Handshake::new(key.as_bytes(), known.as_bytes(), link);
        if !handshake.is_genuine(message) || secret.is_none() {
            return Err(access.fail_login(now, address, key, message));
        }
        gate.authenticate_as(key)?;
        let mut private = [0; 32];
        private.as_chunks_mut().0.fill_with(random);
        Ok(KeyExchange { handshake, message: *message, private })
    }
}

impl KeyExchange {
    pub fn run(self) -> Option<Encryption> {
        let (answer, keys) = self.handshake.accept(&self.message, &Ephemeral::new(self.private))?;
        Some(Encryption { keys, answer: Some(answer) })
    }
}
