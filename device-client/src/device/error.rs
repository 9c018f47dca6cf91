//! Why a driver stopped.

use core::fmt;

/// Why a driver's `poll` or `wait` failed. Unconfirmed requests stay in the outbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Error<E> {
    /// There is no connection, and the client will not make one by itself.
    NotConnected,
    /// The stream or socket failed.
    Io(E),
    /// The broker closed the stream, as it does after a goodbye.
    EndOfStream,
    /// The stream's connection ended, and its event said why.
    Lost,
    /// The connection ended, its event said why, and connecting again will not help.
    Rejected,
}

impl<E: fmt::Display> fmt::Display for Error<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotConnected => f.write_str("not connected; connect, or make a new client"),
            Self::Io(error) => write!(f, "the transport failed: {error}"),
            Self::EndOfStream => f.write_str("the broker hung up; connect a fresh stream"),
            Self::Lost => f.write_str("the connection was lost; connect a fresh stream"),
            Self::Rejected => f.write_str("the broker rejected this client; check its settings"),
        }
    }
}

impl<E: fmt::Debug + fmt::Display> core::error::Error for Error<E> {}
