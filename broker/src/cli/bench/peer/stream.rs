//! A peer on a byte stream: a protocol, a pipe, and the input between them.

use std::io::ErrorKind;
use std::os::fd::{AsRawFd, RawFd};

use super::{Peer, Pipe, Profile, Result, Tally};

/// A client with no socket. The methods that [`Peer`] has too mean the same.
pub trait Protocol {
    fn is_ready(&self) -> bool;

    fn publish(&mut self, payload: &[u8]) -> Result<bool>;

    fn unconfirmed(&self) -> usize;

    /// Takes all whole frames off `input`. It fails at one above [`Profile::max_frame`].
    fn handle_input(&mut self, now: u64, input: &mut &[u8], tally: &mut Tally) -> Result<()>;

    /// The bytes to write next.
    fn poll_transmit(&mut self) -> &[u8];

    fn handle_sent(&mut self, now: u64, len: usize);

    fn handle_timeout(&mut self, now: u64) -> Result<()>;

    fn leave(&mut self) -> Result<()>;
}

pub struct StreamPeer<P> {
    pipe: Pipe,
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
    pub fn new(pipe: Pipe, protocol: P, profile: &Profile) -> Self {
        let input = vec![0; profile.max_frame() + profile.read_bytes()];
        Self { pipe, protocol, input, kept: 0, phase: Phase::Open }
    }

    /// The stream has ended, which is only right after a goodbye.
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
        self.pipe.socket().as_fd().as_raw_fd()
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

    fn receive(&mut self, now: u64, tally: &mut Tally) -> Result<bool> {
        let end = match self.pipe.read(&mut self.input[self.kept..]) {
            Ok(0) => return self.end("closed by the broker").map(|()| false),
            Ok(len) => self.kept + len,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            Err(error) => return self.end(error).map(|()| false),
        };
        if self.phase == Phase::Open {
            let mut input = &self.input[..end];
            self.protocol.handle_input(now, &mut input, tally)?;
            self.kept = input.len();
            self.input.copy_within(end - self.kept..end, 0);
        }
        Ok(end == self.input.len() || !self.pipe.reads_all())
    }

    fn flush(&mut self, now: u64) -> Result<()> {
        while self.phase != Phase::Left {
            match self.pipe.write(self.protocol.poll_transmit()) {
                Ok(0) => break,
                Ok(len) => self.protocol.handle_sent(now, len),
                // It is full, or broken. If broken, reading will say so, after any reason that
                // the broker gave.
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
