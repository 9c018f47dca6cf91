//! The library's one error.

use std::fmt;

/// Why a broker could not be configured, started, asked or stopped.
///
/// It displays as one line that names the cause and what to do about it.
#[derive(Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// Who can act on an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting is unknown or wrong.
    Config,
    /// An address cannot be listened on.
    Listen,
    /// The data folder cannot be used.
    Data,
    /// The system denied a thread or another resource, or the broker's thread has ended.
    System,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    /// What sort of error it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

/// Prints the same line as `Display`, since a `main` that returns an error prints it with `Debug`.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
