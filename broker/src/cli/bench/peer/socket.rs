//! The socket under a stream peer: TCP, TLS or QUIC.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd};

use socket2::SockRef;

use super::Plan;

pub trait Socket: Read + Write + AsFd {
    /// Whether a read that leaves room in the buffer shows that the socket is drained.
    fn reads_all(&self) -> bool {
        true
    }
}

impl Socket for TcpStream {}

/// Connects. The socket blocks, for [`Plan::timeout`] at most, until it is given to [`unblock`].
pub fn connect(plan: &Plan) -> io::Result<Box<dyn Socket>> {
    #[cfg(feature = "quic")]
    if plan.target.scheme == super::Scheme::Quic {
        return Ok(Box::new(super::quic::connect(plan)?));
    }
    let socket = TcpStream::connect_timeout(&plan.target.address, plan.timeout)?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(plan.timeout))?;
    #[cfg(feature = "tls")]
    if plan.target.has_tls {
        return Ok(Box::new(super::tls::TlsSocket::connect(plan, socket)?));
    }
    Ok(Box::new(socket))
}

pub fn unblock(socket: BorrowedFd<'_>) -> io::Result<()> {
    SockRef::from(&socket).set_nonblocking(true)
}
