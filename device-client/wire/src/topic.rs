//! The rules for topics and filters, which are MQTT's.

use core::fmt;

use crate::IS_DEVICE;

/// Checks a topic to publish to. Its length is the broker's to limit.
pub fn check_topic(topic: &str) -> Result<(), NameError> {
    // Most topics have no byte as low as NUL or a wildcard, and one pass shows that.
    if !IS_DEVICE && topic.bytes().min().is_some_and(|lowest| lowest > b'+') {
        return Ok(());
    }
    check_text(topic)?;
    if has_wildcard(topic) { Err(NameError::WildcardInTopic) } else { Ok(()) }
}

/// Checks a filter to subscribe to.
pub fn check_filter(filter: &str) -> Result<(), NameError> {
    check_text(filter)?;
    let mut levels = levels(filter).peekable();
    while let Some(level) = levels.next() {
        match level {
            b"#" if levels.peek().is_some() => return Err(NameError::HashNotLast),
            [_, _, ..] if level.iter().any(is_wildcard) => return Err(NameError::WildcardInLevel),
            _ => {}
        }
    }
    Ok(())
}

/// Whether `filter` matches `topic`. `+` is one level, and `#` is any number of them, or none.
/// A leading wildcard does not match a topic that starts with `$`.
pub fn matches(filter: &str, topic: &str) -> bool {
    if topic.starts_with('$') && filter.as_bytes().first().is_some_and(is_wildcard) {
        return false;
    }
    let mut topic = levels(topic);
    for wanted in levels(filter) {
        match (wanted, topic.next()) {
            (b"#", _) => return true,
            (b"+", Some(_)) => {}
            (_, Some(level)) if level == wanted => {}
            _ => return false,
        }
    }
    topic.next().is_none()
}

fn levels(name: &str) -> impl Iterator<Item = &[u8]> {
    name.as_bytes().split(|&byte| byte == b'/')
}

fn is_wildcard(byte: &u8) -> bool {
    matches!(byte, b'+' | b'#')
}

fn has_wildcard(name: &str) -> bool {
    name.as_bytes().iter().any(is_wildcard)
}

fn check_text(name: &str) -> Result<(), NameError> {
    match name.as_bytes() {
        [] => Err(NameError::Empty),
        // `contains` would link in `memchr`.
        _ if name.bytes().any(|byte| byte == 0) => Err(NameError::Nul),
        _ => Ok(()),
    }
}

/// What is wrong with a topic or filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum NameError {
    /// It has no characters.
    Empty,
    /// It holds U+0000.
    Nul,
    /// A topic holds `+` or `#`.
    WildcardInTopic,
    /// A wildcard shares its level with other characters.
    WildcardInLevel,
    /// Levels follow a `#`.
    HashNotLast,
}

impl fmt::Display for NameError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Empty => "it is empty; give it at least one character",
            Self::Nul => "it holds a NUL character; remove that",
            Self::WildcardInTopic => "+ and # are for subscribing; publish to a topic without them",
            Self::WildcardInLevel => "+ and # must fill a whole level, as in a/+/c or a/#",
            Self::HashNotLast => "# must be the last level; use + for a level in the middle",
        })
    }
}

impl core::error::Error for NameError {}
