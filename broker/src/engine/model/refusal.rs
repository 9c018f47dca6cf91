//! The error that a client is sent when its request is refused.

use std::fmt;

use motemq_wire::Code;

/// A code for programs, and a reason for people that names the cause and the cure.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason} ({code})")]
pub struct Refusal {
    pub code: Code,
    pub reason: String,
}

impl Refusal {
    #[cold]
    pub fn new(code: Code, reason: impl fmt::Display) -> Self {
        Self { code, reason: reason.to_string() }
    }

    pub fn not_scheduled(id: u64) -> Self {
        let why = format_args!(
            "message {id} is not waiting: it was routed or cancelled, or this account never scheduled it"
        );
        Self::new(Code::NOT_FOUND, why)
    }

    /// Whether the same request may succeed later.
    pub fn is_temporary(code: Code) -> bool {
        matches!(code, Code::QUEUE_FULL | Code::OVERLOADED | Code::STORAGE)
    }
}

/// A client's text, made safe for one line of a log: quoted, escaped and cut short.
pub struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shown, rest) = self.0.split_at(self.0.floor_char_boundary(80));
        write!(f, "{shown:?}{}", if rest.is_empty() { "" } else { "..." })
    }
}
