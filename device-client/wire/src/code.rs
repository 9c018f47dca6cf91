//! Why a request was refused or a connection closed.

use core::fmt;

use serde::{Deserialize, Serialize};

/// A stable reason, for programs. It is a number, so that later versions can add more.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Code(pub u8);

macro_rules! codes {
    ($($(#[$doc:meta])+ $constant:ident = $value:literal, $name:literal;)+) => {
        impl Code {
            $($(#[$doc])+ pub const $constant: Self = Self($value);)+

            /// The code's name, as JSON frames and logs spell it.
            pub const fn name(self) -> &'static str {
                match self.0 {
                    $($value => $name,)+
                    _ => "unknown",
                }
            }
        }

        /// The names stay on the host, and take no flash.
        #[cfg(feature = "defmt")]
        impl defmt::Format for Code {
            fn format(&self, f: defmt::Formatter<'_>) {
                match self.0 {
                    $($value => defmt::write!(f, $name),)+
                    number => defmt::write!(f, "code {=u8}", number),
                }
            }
        }
    };
}

codes! {
    /// The bytes are not a valid frame.
    MALFORMED = 1, "malformed";
    /// A frame was not expected at this point, or broke a rule.
    PROTOCOL = 2, "protocol";
    /// The broker does not offer this version or feature.
    UNSUPPORTED = 3, "unsupported";
    /// This client may not do that.
    NOT_ALLOWED = 4, "not-allowed";
    /// Another client connected under the same name.
    TAKEN_OVER = 5, "taken-over";
    /// A topic, filter or name breaks the rules.
    INVALID_NAME = 6, "invalid-name";
    /// The message or frame is over the limit.
    TOO_LARGE = 7, "too-large";
    /// There is no such group, scheduled message or retained value.
    NOT_FOUND = 8, "not-found";
    /// The group was deleted.
    GROUP_DELETED = 9, "group-deleted";
    /// A queue is at its quota, and its policy is to reject new messages.
    QUEUE_FULL = 10, "queue-full";
    /// The broker's memory budget, or another of its limits, is used up.
    OVERLOADED = 11, "overloaded";
    /// The broker cannot write to its disk, or is at its disk quota.
    STORAGE = 12, "storage";
    /// The client was silent for too long.
    TIMED_OUT = 13, "timed-out";
    /// The client does not read its answers.
    NOT_READING = 14, "not-reading";
    /// The broker is stopping.
    SHUTTING_DOWN = 15, "shutting-down";
    /// The account's secret or rights have changed, and the client must log in again.
    ACCESS_CHANGED = 16, "access-changed";
    /// An operator closed the connection.
    DISMISSED = 17, "dismissed";
    /// The publish asked to follow the one before it, which was not accepted.
    OUT_OF_ORDER = 18, "out-of-order";
}

impl Code {
    /// Whether a client that was closed with this code should give up instead of reconnecting.
    pub const fn is_final(self) -> bool {
        matches!(
            self,
            Self::UNSUPPORTED | Self::NOT_ALLOWED | Self::TAKEN_OVER | Self::INVALID_NAME
        )
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Debug for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            "unknown" => write!(f, "code {}", self.0),
            name => f.write_str(name),
        }
    }
}
