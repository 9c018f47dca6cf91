//! Counts a stretch of a backlog.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Counts the messages of a backlog that follow the chunk before, up to `last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunk {
    pub last: u64,
    pub messages: u64,
    pub bytes: u64,
    /// When all of them have expired. It is stored plus one, so that "never" takes one byte.
    #[serde(serialize_with = "plus_one", deserialize_with = "minus_one")]
    pub expires_at: u64,
}

impl Chunk {
    /// Extends it over the chunk that follows.
    #[inline]
    pub fn absorb(&mut self, next: Self) {
        (self.last, self.expires_at) = (next.last, self.expires_at.max(next.expires_at));
        self.messages += next.messages;
        self.bytes += next.bytes;
    }
}

fn plus_one<S: Serializer>(time: &u64, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_u64(time.wrapping_add(1))
}

fn minus_one<'a, D: Deserializer<'a>>(from: D) -> Result<u64, D::Error> {
    u64::deserialize(from).map(|time| time.wrapping_sub(1))
}
