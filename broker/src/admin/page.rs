//! Pagination of an unsorted list, in a single pass and in little memory.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Bound;
use std::str::FromStr;

use serde_json::Value;

use super::call::Call;
use super::reply::{ApiError, object};
use crate::hub::Core;

/// How many entries a turn looks at, which takes well under a millisecond.
pub const SLICE: usize = 2048;

/// The entries with the lowest keys after a cursor.
pub struct Page<K, V> {
    after: Option<K>,
    limit: usize,
    /// One more than the limit, which tells that there is another page.
    entries: BTreeMap<K, V>,
    /// How many were offered.
    total: usize,
}

/// A key of two numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(pub u64, pub u64);

impl<K: Ord + FromStr + fmt::Display, V> Page<K, V> {
    pub fn new(call: &Call) -> Result<Self, ApiError> {
        Ok(Self { after: after(call)?, limit: limit(call)?, entries: BTreeMap::new(), total: 0 })
    }

    /// The entry for `key`, if it belongs on the page so far. An entry that lower keys push off the
    /// page is dropped for good.
    pub fn offer<Q>(&mut self, key: &Q, new: impl FnOnce() -> V) -> Option<&mut V>
    where
        K: Borrow<Q>,
        Q: Ord + ToOwned<Owned = K> + ?Sized,
    {
        self.total += 1;
        let is_full = self.entries.len() > self.limit;
        let last = self.entries.last_key_value().filter(|_| is_full);
        let range = (
            self.after.as_ref().map_or(Bound::Unbounded, |key| Bound::Excluded(key.borrow())),
            last.map_or(Bound::Unbounded, |(key, _)| Bound::Included(key.borrow())),
        );
        if !std::ops::RangeBounds::<Q>::contains(&range, key) {
            return None;
        }
        if !self.entries.contains_key(key) {
            is_full.then(|| self.entries.pop_last());
            self.entries.insert(key.to_owned(), new());
        }
        self.entries.get_mut(key)
    }

    /// The entries, and the fields that go beside them.
    pub fn finish(mut self) -> (BTreeMap<K, V>, Value) {
        let more = (self.entries.len() > self.limit).then(|| self.entries.pop_last());
        let next = more.and(self.entries.last_key_value()).map(|(key, _)| key.to_string());
        (self.entries, object! { "next": next, "total": self.total })
    }
}

pub fn limit(call: &Call) -> Result<usize, ApiError> {
    Ok(call.number("limit", 1..=500)?.unwrap_or(100) as usize)
}

pub fn after<K: FromStr>(call: &Call) -> Result<Option<K>, ApiError> {
    let after = call.text("after").map(str::parse).transpose();
    after.map_err(|_| ApiError::bad("after", "give the `next` of the page before"))
}

/// Calls `step` from `cursor` on until it returns `None`, and yields to other tasks between calls.
pub async fn walk<C>(call: &Call, mut cursor: C, mut step: impl FnMut(&mut Core, C) -> Option<C>) {
    while let Some(next) = call.turn(|core| step(core, cursor)) {
        cursor = next;
        tokio::task::yield_now().await;
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0, self.1)
    }
}

impl FromStr for Rank {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (first, second) = text.split_once('-').unwrap_or_default();
        Ok(Self(first.parse()?, second.parse()?))
    }
}
