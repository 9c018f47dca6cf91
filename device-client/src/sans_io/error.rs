//! Why the core rejected a request.

use core::fmt;

use motemq_wire::topic::NameError;

/// Why the core rejected a request. Nothing was sent, and the connection is unaffected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Error {
    /// The outbox has no room now. Poll the connection, and try again.
    Full,
    /// [`PUBLISH_WINDOW`](motemq_wire::PUBLISH_WINDOW) requests have followed a publish that is
    /// still unconfirmed. Poll the connection, and try again.
    WindowFull,
    /// A buffer could not hold this even if it were drained.
    BufferTooSmall {
        /// The size required, in bytes.
        needed: usize,
    },
    /// The payload and options are over the broker's limit.
    MessageTooLarge {
        /// In bytes.
        size: usize,
        /// In bytes.
        limit: usize,
    },
    /// The frame is more than the transport carries.
    FrameTooLarge {
        /// In bytes.
        size: usize,
        /// In bytes.
        limit: usize,
    },
    /// A topic or filter breaks the rules.
    Name(NameError),
    /// A topic, filter or group name is too long.
    NameTooLong {
        /// In bytes.
        limit: usize,
    },
    /// The options of a publication are damaged.
    BadOptions,
    /// A session needs a client name.
    NamelessSession,
    /// All 256 aliases are bound.
    TooManyAliases,
    /// The client has said goodbye.
    Closed,
    /// An account's key or secret has more than 255 bytes.
    AccountTooLong,
    /// An account over datagrams needs the cargo feature `encryption`.
    NeedsEncryption,
    /// The seed of an encrypted link is plainly not random.
    WeakSeed,
    /// The memory holds no saved state, as after power-up or an earlier restore.
    NothingSaved,
    /// The state was saved by a core with another setup, or this core has already been used.
    SetupChanged,
    /// A type's schema has more than 1,024 bytes.
    SchemaTooLong,
    /// Postcard cannot serialize the value.
    Unserializable,
    /// The options that had to be put together are too long.
    OptionsTooLong {
        /// In bytes.
        size: usize,
        /// In bytes.
        limit: usize,
    },
    /// The message that was to be answered names no topic for the answer.
    NoResponseTopic,
}

impl Error {
    /// Whether the same request can succeed once the link has made progress.
    pub const fn is_transient(self) -> bool {
        matches!(self, Self::Full | Self::WindowFull)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full => f.write_str("the outbox is full; wait for it to drain"),
            Self::WindowFull => f.write_str("too many publishes are unconfirmed; wait for them"),
            Self::BufferTooSmall { needed } => {
                write!(f, "the buffer is too small; it must hold {needed} bytes")
            }
            Self::MessageTooLarge { size, limit } => write!(
                f,
                "the message is {size} bytes, and the broker takes {limit} on this connection; \
                 send less at a time"
            ),
            Self::FrameTooLarge { size, limit } => write!(
                f,
                "the frame is {size} bytes with its topic, and this transport carries {limit}; \
                 send less at a time, or use TCP in place of UDP"
            ),
            Self::Name(error) => write!(f, "bad topic or filter: {error}"),
            Self::NameTooLong { limit } => {
                write!(f, "the topic, filter or group is too long; keep it within {limit} bytes")
            }
            Self::BadOptions => f.write_str("the options are damaged; build them with PutOption"),
            Self::NamelessSession => f.write_str("a session needs a name; give the client one"),
            Self::TooManyAliases => f.write_str("all 256 aliases are bound; spell the topic out"),
            Self::Closed => f.write_str("the client has said goodbye; make a new one"),
            Self::AccountTooLong => {
                f.write_str("the account's key or secret is too long; keep each within 255 bytes")
            }
            Self::NeedsEncryption => {
                f.write_str("an account over UDP is encrypted; build with the feature encryption")
            }
            Self::WeakSeed => f.write_str("the seed is not random; fill all its 32 bytes anew"),
            Self::SchemaTooLong => {
                f.write_str("the schema is too long; use fewer or shorter names")
            }
            Self::Unserializable => {
                f.write_str("postcard cannot hold the value; give its lists a length")
            }
            Self::OptionsTooLong { size, limit } => write!(
                f,
                "the options take {size} bytes, and {limit} fit; shorten the headers or the names"
            ),
            Self::NoResponseTopic => {
                f.write_str("the message has no response topic; its sender wants no answer")
            }
            Self::NothingSaved => f.write_str("there is no saved state; carry on without"),
            Self::SetupChanged => f.write_str(
                "the saved state is for another setup; make the same config, aliases and \
                 subscriptions as before, and publish only after restoring",
            ),
        }
    }
}

impl core::error::Error for Error {}

impl From<NameError> for Error {
    fn from(error: NameError) -> Self {
        Self::Name(error)
    }
}
