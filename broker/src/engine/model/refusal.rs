//! The error that a client is sent when its request is refused.

use std::fmt;
use std::ops::Deref;

use motemq_wire::Code;

/// It is boxed so that a `Result` with it fits a register, since most of the engine returns one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} ({})", .0.reason, .0.code)]
pub struct Refusal(Box<Details>);

/// A code for programs, and a reason for people that names the cause and the cure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Details {
    pub code: Code,
    pub reason: String,
}

impl Deref for Refusal {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
    }
}

impl Refusal {
    #[cold]
    pub fn new(code: Code, reason: impl fmt::Display) -> Self {
        Self(Box::new(Details { code, reason: reason.to_string() }))
    }

    pub fn into_reason(self) -> String {
        self.0.reason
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
