//! A password hash, in one of the two forms that `mosquitto_passwd` writes.

use std::fmt;
use std::num::NonZeroU32;
use std::sync::{Arc, OnceLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::{digest, pbkdf2};
use subtle::ConstantTimeEq;

/// A check with more rounds would outlast the time for a hello on a small board.
const MAX_ROUNDS: u32 = 1_000_000;
const HASH_LEN: usize = digest::SHA512_OUTPUT_LEN;

#[derive(Clone)]
pub struct PasswordHash(Arc<Parts>);

struct Parts {
    /// The rounds of PBKDF2. `None` is one plain SHA-512.
    rounds: Option<NonZeroU32>,
    salt: Vec<u8>,
    hash: [u8; HASH_LEN],
    /// A quick hash of the right password, once that has been seen. It spares a fleet that shares
    /// an account, or a device that reconnects, the slow one.
    known: OnceLock<digest::Digest>,
}

impl PasswordHash {
    #[cfg(feature = "api")]
    pub(super) fn bytes(&self) -> &[u8] {
        &self.0.hash
    }

    /// Reads `$6$SALT$HASH` or `$7$ROUNDS$SALT$HASH`. No error repeats the text.
    pub fn parse(text: &str) -> Result<Self, String> {
        let damaged = || "it is cut short, or is not from mosquitto_passwd".to_owned();
        let (rounds, salt, hash) = match text.split('$').collect::<Vec<_>>()[..] {
            ["", "6", salt, hash] => (None, salt, hash),
            ["", "7", rounds, salt, hash] => {
                (Some(rounds.parse::<NonZeroU32>().map_err(|_| damaged())?), salt, hash)
            }
            ["", "6" | "7", ..] => return Err(damaged()),
            ["", scheme, _, ..] => {
                let kind = match scheme {
                    "argon2i" | "argon2d" | "argon2id" => "an Argon2 hash",
                    "2a" | "2b" | "2x" | "2y" => "a bcrypt hash",
                    _ => "an unknown kind of hash",
                };
                return Err(format!("it is {kind}, and only Mosquitto's $6$ and $7$ are read"));
            }
            _ => return Err("it is not a hash that starts with $6$ or $7$".into()),
        };
        if rounds.is_some_and(|rounds| rounds.get() > MAX_ROUNDS) {
            return Err(format!("it has over {MAX_ROUNDS} rounds, which would take too long"));
        }
        let decode = |text| BASE64_STANDARD.decode(text).map_err(|_| damaged());
        let (salt, hash) = (decode(salt)?, decode(hash)?.try_into().map_err(|_| damaged())?);
        Ok(Self(Arc::new(Parts { rounds, salt, hash, known: OnceLock::new() })))
    }

    /// What a check costs, in rounds.
    pub fn cost(&self) -> u32 {
        self.0.rounds.map_or(1, NonZeroU32::get)
    }

    /// Whether `tried` has passed [`verify`](Self::verify) before. This is quick.
    pub fn is_known(&self, tried: &[u8]) -> bool {
        let salted = self.salted(tried);
        self.0.known.get().is_some_and(|known| known.as_ref().ct_eq(salted.as_ref()).into())
    }

    /// This is slow, so it must not run on the thread that carries messages.
    pub fn verify(&self, tried: &[u8]) -> bool {
        let Parts { rounds, salt, hash, known } = &*self.0;
        let is_right = match *rounds {
            _ if self.is_known(tried) => true,
            Some(rounds) => {
                pbkdf2::verify(pbkdf2::PBKDF2_HMAC_SHA512, rounds, salt, tried, hash).is_ok()
            }
            None => self.salted(tried).as_ref().ct_eq(hash).into(),
        };
        if is_right {
            known.get_or_init(|| self.salted(tried));
        }
        is_right
    }

    fn salted(&self, password: &[u8]) -> digest::Digest {
        digest::digest(&digest::SHA512, &[password, &self.0.salt].concat())
    }
}

impl PartialEq for PasswordHash {
    fn eq(&self, other: &Self) -> bool {
        let (one, other) = (&self.0, &other.0);
        (one.rounds, &one.salt, one.hash) == (other.rounds, &other.salt, other.hash)
    }
}

impl Eq for PasswordHash {}

impl fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}
