//! What can go wrong for the tokio client.

use motemq_wire::Code;

use super::UrlError;
use crate::sans_io::{self, Loss};

/// Why a call failed, or a connection ended.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Error {
    /// The URL is invalid.
    #[error(transparent)]
    Url(#[from] UrlError),
    /// No connection to `url` could be made.
    #[error("cannot connect to {url}: {reason}; check the address, and that the broker runs")]
    Connect { url: String, reason: String },
    /// A certificate or key is unusable, or one side does not trust the other's.
    #[error("{reason}")]
    Tls { reason: String },
    /// The network or the peer failed. A client reports this only in its [`Status`](super::Status).
    #[error("{reason}")]
    Lost { reason: String },
    /// The broker closed the connection.
    #[error("the broker closed the connection: {reason} ({code})")]
    Dismissed { code: Code, reason: String },
    /// The broker rejected the account over UDP. Such a datagram could be forged, so a client that
    /// has connected before keeps trying.
    #[error("the broker denied access: {reason} ({code})")]
    Denied { code: Code, reason: String },
    /// The request or a setting breaks a rule or a limit, and nothing was sent.
    #[error(transparent)]
    Invalid(sans_io::Error),
    /// The broker refused the request, or ended the subscription.
    #[error("the broker refused: {reason} ({code})")]
    Refused { code: Code, reason: String },
    /// This client has a subscription with the same filter and group.
    #[error("already subscribed with this filter and group; use or drop that subscription")]
    AlreadySubscribed,
    /// The client was closed, or the subscription was unsubscribed.
    #[error("the client or subscription is closed")]
    Closed,
    /// The client closed before the broker had taken everything.
    #[error("closed before the broker had taken everything; flush first to wait longer")]
    Unflushed,
    /// A request reached nobody, or got no answer in time.
    #[error(transparent)]
    Unanswered(sans_io::RequestError),
    /// A message does not hold a value of the type asked for.
    #[error("the message does not fit the type: {reason}; read it as JSON to see its fields")]
    Decode { reason: String },
}

impl Error {
    /// The broker's code, if it gave one.
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Dismissed { code, .. }
            | Self::Denied { code, .. }
            | Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub(super) fn lost(reason: impl ToString) -> Self {
        Self::Lost { reason: reason.to_string() }
    }

    /// Converts a socket's error, and explains it if it came from TLS or QUIC.
    pub(super) fn of_io(error: std::io::Error) -> Self {
        #[cfg(feature = "quic")]
        let error = super::quic::explain(error);
        #[cfg(feature = "tls")]
        let error = super::tls::explain(error);
        #[cfg(feature = "tls")]
        if error.get_ref().is_some_and(|cause| cause.is::<super::tls::Failure>()) {
            return Self::Tls { reason: error.to_string() };
        }
        match error.kind() {
            std::io::ErrorKind::UnexpectedEof => Self::peer_closed(),
            _ => Self::lost(error),
        }
    }

    pub(super) fn peer_closed() -> Self {
        Self::lost("the peer closed the connection")
    }

    pub(super) fn refused(code: Code, reason: &str) -> Self {
        Self::Refused { code, reason: printable(reason) }
    }

    pub(super) fn of_loss(loss: Loss) -> Self {
        match loss {
            Loss::Closed { code, reason } => Self::Dismissed { code, reason: printable(reason) },
            Loss::Denied { code, reason } => Self::Denied { code, reason: printable(reason) },
            other => Self::lost(other),
        }
    }

    /// Whether connecting again would not help.
    pub(super) fn is_final(&self) -> bool {
        match self {
            Self::Invalid(_) => true,
            Self::Denied { .. } => false,
            _ => self.code().is_some_and(Code::is_final),
        }
    }
}

impl From<sans_io::Error> for Error {
    fn from(error: sans_io::Error) -> Self {
        if error == sans_io::Error::Closed { Self::Closed } else { Self::Invalid(error) }
    }
}

/// Replaces control characters, since the broker's reason ends up in logs and terminals.
fn printable(reason: &str) -> String {
    reason.replace(char::is_control, "\u{FFFD}")
}
