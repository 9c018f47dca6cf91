//! Finds the values that a filter matches, and skips the branches that cannot hold one.

use std::collections::btree_map::Range;
use std::ops::Bound;
use std::rc::Rc;

use motemq_wire::topic::matches;

use super::{Retained, Value};
use crate::engine::model::{Filter, Message, Topic};

/// Yields each value that it looks at, in the order of topics, with whether the filter matches it.
/// So the caller can count the work, and go on later from the last topic.
pub struct Search<'a, 'f> {
    retained: &'a Retained,
    filter: &'f Filter,
    prefix: &'f str,
    rest: Range<'a, Topic, Value>,
    /// No topic that is still to come matches, unless it is at least this.
    skip_to: String,
}

impl Retained {
    /// Searches the values after the topic `after`.
    pub(super) fn search<'f>(&self, filter: &'f Filter, after: Option<&str>) -> Search<'_, 'f> {
        let prefix = filter.prefix();
        let rest = self.from(after.map_or(Bound::Included(prefix), Bound::Excluded));
        Search { retained: self, filter, prefix, rest, skip_to: String::new() }
    }
}

impl<'a> Iterator for Search<'a, '_> {
    type Item = (&'a Rc<Message>, bool);

    fn next(&mut self) -> Option<Self::Item> {
        // A step is cheaper than a search from the root, and often goes far enough.
        let mut next = self.rest.next()?;
        if **next.0 < *self.skip_to {
            self.rest = self.retained.from(Bound::Included(&self.skip_to));
            next = self.rest.next()?;
        }
        let (topic, (value, _)) = next;
        if !topic.starts_with(self.prefix) {
            return None;
        }
        let is_match = matches(self.filter, topic);
        self.skip_to.clear();
        if !is_match {
            self.skip_to.extend(next_candidate(self.filter, topic)?);
        }
        Some((value, is_match))
    }
}

/// The pieces of a text such that nothing between `topic` and that text matches `filter`. Returns
/// `None` if nothing after `topic` matches.
fn next_candidate<'a>(filter: &'a str, topic: &'a str) -> Option<[&'a str; 3]> {
    // '%' follows '$', and '0' follows '/'.
    if topic.starts_with('$') && filter.starts_with(['+', '#']) {
        return Some(["%", "", ""]);
    }
    let past = |branch: &'a str| Some([branch.strip_suffix('/')?, "0", ""]);
    let (mut levels, mut start) = (filter.split('/').peekable(), 0);
    while let Some(wanted) = levels.next() {
        let (branch, rest) = topic.split_at(start);
        let is_last = levels.peek().is_none();
        start += match (wanted, rest.find('/')) {
            ("#", _) | ("+", None) => break,
            ("+", Some(len)) => len + 1,
            _ if rest < wanted => return Some([branch, wanted, ""]),
            _ => match rest.strip_prefix(wanted).map(|tail| tail.bytes().next()) {
                Some(None) => break,
                Some(Some(b'/')) if !is_last => wanted.len() + 1,
                Some(Some(..b'/')) if !is_last => return Some([branch, wanted, "/"]),
                _ => return past(branch),
            },
        };
        if is_last {
            // The topic has more levels than the filter, and so has its whole branch.
            return past(&topic[..start]);
        }
    }
    Some([""; 3])
}
