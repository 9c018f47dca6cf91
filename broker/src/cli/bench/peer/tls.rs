//! TLS on a non-blocking socket, with the client's configuration. The client's async stream would
//! add about 9% to the instructions of a round trip.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd};

use motemq_client::internals::{explain_tls, server_name};
use rustls::ClientConnection;

use super::socket::Socket;
use super::{Plan, READ_BYTES};

pub struct TlsSocket {
    session: ClientConnection,
    /// rustls asks for 4 KiB at a time.
    socket: BufReader<TcpStream>,
}

impl TlsSocket {
    pub fn connect(plan: &Plan, mut socket: TcpStream) -> io::Result<Self> {
        let session = ClientConnection::new(plan.tls.config()?, server_name(plan.target.host())?);
        let mut session = session.map_err(io::Error::other)?;
        while session.is_handshaking() {
            session.complete_io(&mut socket).map_err(|error| match error.kind() {
                ErrorKind::WouldBlock => io::Error::other("no answer to TLS; check the port"),
                _ => explain_tls(error),
            })?;
        }
        Ok(Self { session, socket: BufReader::with_capacity(READ_BYTES, socket) })
    }

    fn read_record(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.session.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(0),
                read => return read,
            }
            self.session.read_tls(&mut self.socket)?;
            self.session.process_new_packets().map_err(io::Error::other).map_err(explain_tls)?;
        }
    }
}

impl Read for TlsSocket {
    /// Takes all the records that one read of the socket brought, as TCP would.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut len = self.read_record(buffer)?;
        while len < buffer.len() && !self.socket.buffer().is_empty() {
            // An error will come again at the next call.
            let Ok(more @ 1..) = self.read_record(&mut buffer[len..]) else { break };
            len += more;
        }
        Ok(len)
    }
}

impl Write for TlsSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        let len = self.session.writer().write(bytes)?;
        match self.flush() {
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
            // What the socket did not take stays buffered.
            _ => Ok(len),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.session.wants_write() {
            self.session.write_tls(self.socket.get_mut())?;
        }
        Ok(())
    }
}

impl AsFd for TlsSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.get_ref().as_fd()
    }
}

impl Socket for TlsSocket {
    fn reads_all(&self) -> bool {
        false
    }
}
