//! Adds and removes the options that the broker puts in front of a message's own.

use motemq_wire::options::PutOption;
use serde::{Deserialize, Serialize};

/// Decodes the first option if it has this `tag`, and also returns the options after it.
pub fn split_first<'a, T: Deserialize<'a>>(options: &'a [u8], tag: u8) -> Option<(T, &'a [u8])> {
    let (value, rest) = postcard::take_from_bytes(options.strip_prefix(&[tag])?).ok()?;
    Some((postcard::from_bytes(value).ok()?, rest))
}

/// Returns `options` with one more in front.
pub fn prefixed(tag: u8, value: &impl Serialize, options: &[u8]) -> Vec<u8> {
    let value = postcard::to_extend(value, Vec::with_capacity(64)).expect("a Vec takes any value");
    let mut all = Vec::with_capacity(value.len() + options.len() + 4);
    all.put_option(tag, &value);
    all.extend_from_slice(options);
    all
}
