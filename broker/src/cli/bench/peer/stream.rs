//! A peer on a byte stream: a protocol, a transport, and the input buffer between them.

use std::io::ErrorKind;
use std::os::fd::{AsRawFd, RawFd};

use super::{Counter, Peer, PeerConfig, Result, Transport};

/// A client with no socket. Methods with the same name as in [`Peer`] have the same meaning.
pub trait Protocol {
    fn is_ready(&self) -> bool;

    fn publish(&mut self, payload: &[u8]) -> Result<bool>;

    fn unconfirmed(&self) -> usize;

    /// Takes all whole frames off `input`. It fails at one above [`PeerConfig::max_frame`].
    fn handle_input(&mut self, now: u64, input: &mut &[u8], counter: &mut Counter) -> Result<()>;

    /// The bytes to write next.
    fn poll_transmit(&mut self) -> &[u8];

    fn handle_sent(&mut self, now: u64, len: usize);

    fn handle_timeout(&mut self, now: u64) -> Result<()>;

    fn leave(&mut self) -> Result<()>;
}

pub struct StreamPeer<P> {
    transport: Transport,
    protocol: P,
    input: Vec<u8>,
    /// How much of `input` holds an unfinished frame.
    kept: usize,
    phase: Phase,
}

#[derive(PartialEq, Eq)]
enum Phase {
    Open,
    Leaving,
    Left,
}

impl<P> StreamPeer<P> {
    pub fn new(transport: Transport, protocol: P, peer_config: &PeerConfig) -> Self {
        let input = vec![0; peer_config.max_frame() + peer_config.read_bytes()];
        Self { transport, protocol, input, kept: 0, phase: Phase::Open }
    }

    /// Handles the end of the stream, which is an error unless a goodbye was sent.
    fn end(&mut self, how: impl std::fmt::Display) -> Result<()> {
        match std::mem::replace(&mut self.phase, Phase::Left) {
            Phase::Open => {
                Err(format!("the connection ended ({how}); see the broker's log").into())
            }
            Phase::Leaving | Phase::Left => Ok(()),
        }
    }
}

impl<P: Protocol> Peer for StreamPeer<P> {
    fn descriptor(&self) -> RawFd {
        self.transport.socket().as_fd().as_raw_fd()
    }

    fn is_ready(&self) -> bool {
        self.protocol.is_ready()
    }

    fn publish(&mut self, payload: &[u8]) -> Result<bool> {
        self.protocol.publish(payload)
    }

    fn unconfirmed(&self) -> usize {
        self.protocol.unconfirmed()
    }

    fn receive(&mut self, now: u64, counter: &mut Counter) -> Result<bool> {
        let end = match self.transport.read(&mut self.input[self.kept..]) {
            Ok(0) => return self.end("closed by the broker").map(|()| false),
            Ok(len) => self.kept + len,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            Err(error) => return self.end(error).map(|()| false),
        };
        if self.phase == Phase::Open {
            let mut input = &self.input[..end];
            self.protocol.handle_input(now, &mut input, counter)?;
            self.kept = input.len();
            self.input.copy_within(end - self.kept..end, 0);
        }
        Ok(end == self.input.len() || !self.transport.reads_all())
    }

    fn flush(&mut self, now: u64) -> Result<()> {
        while self.phase != Phase::Left {
            match self.transport.write(self.protocol.poll_transmit()) {
                Ok(0) => break,
                Ok(len) => self.protocol.handle_sent(now, len),
                // The socket is full or broken. If it is broken, the next read reports that, after
                // any reason that the broker sent.
                Err(_) => break,
            }
        }
        Ok(())
    }

    fn handle_timeout(&mut self, now: u64) -> Result<()> {
        if self.phase == Phase::Open { self.protocol.handle_timeout(now) } else { Ok(()) }
    }

    fn leave(&mut self) -> Result<()> {
        self.phase = Phase::Leaving;
        self.protocol.leave()
    }

    fn has_left(&self) -> bool {
        self.phase == Phase::Left
    }
}
