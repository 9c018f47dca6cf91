//! A secret. `Debug` hides it, and only `expose` gives its text.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

#[derive(Clone, PartialEq, Eq)]
pub struct Secret(Arc<str>);

impl Secret {
    /// A secret shorter than this counts as guessable.
    pub const SAFE_LEN: usize = 20;

    pub fn new(text: &str) -> Self {
        Self(text.into())
    }

    /// 130 random bits, in characters that need no quoting in a URL, a shell or a file.
    pub fn generate() -> Result<Self, getrandom::Error> {
        const ALPHABET: &[u8; 32] = b"abcdefghijkmnpqrstuvwxyz23456789";
        let mut bytes = [0; 26];
        loop {
            getrandom::fill(&mut bytes)?;
            let text = String::from_iter(bytes.map(|b| char::from(ALPHABET[usize::from(b % 32)])));
            let secret = Self::new(&text);
            if !secret.is_guessable() {
                return Ok(secret);
            }
        }
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Compares digests, so that the time tells nothing of the content or the length.
    pub fn matches(&self, tried: &[u8]) -> bool {
        Sha256::digest(self.0.as_bytes()).ct_eq(&Sha256::digest(tried)).into()
    }

    /// Whether it has the form `$SCHEME$...$...` of a password hash.
    pub fn looks_like_hash(&self) -> bool {
        self.0.starts_with('$') && self.0.matches('$').count() >= 3 && self.0.len() >= 32
    }

    /// Whether it is short or repetitive. Nothing can tell that a long one was chosen well.
    pub fn is_guessable(&self) -> bool {
        self.0.len() < Self::SAFE_LEN || BTreeSet::from_iter(self.0.chars()).len() < 10
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}
