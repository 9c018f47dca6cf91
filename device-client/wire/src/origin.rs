//! Where a message that came over an uplink was first published.

use serde::{Deserialize, Serialize};

use crate::options::{FIRST_CARRIED, ORIGIN, Options};

/// The value of an [`ORIGIN`] option.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin<'a> {
    /// A random number that identifies one run (start to stop) of the broker that gave the message
    /// its id. Different brokers give out the same ids, so a message is identified by both numbers.
    #[serde(with = "postcard::fixint::le")]
    pub run: u64,
    /// The id that its publisher was told.
    pub id: u64,
    /// The runs of the brokers that have passed it on since, eight bytes each.
    #[serde(serialize_with = "crate::codec::serialize_bytes")]
    pub hops: &'a [u8],
}

impl<'a> Origin<'a> {
    /// A message's origin, which counts only as its first carried option.
    #[inline]
    pub fn of(options: Options<'a>) -> Option<Self> {
        let mut carried = options.iter().flatten();
        let first = carried.find(|entry| entry.tag >= FIRST_CARRIED)?;
        (first.tag == ORIGIN).then(|| postcard::from_bytes(first.value).ok())?
    }

    /// The run of every broker that the message has left, in order.
    pub fn runs(self) -> impl Iterator<Item = u64> {
        let later = self.hops.as_chunks().0.iter().map(|&hop| u64::from_le_bytes(hop));
        core::iter::once(self.run).chain(later)
    }
}
