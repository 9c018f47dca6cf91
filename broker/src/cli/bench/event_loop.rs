//! All of a run's connections, and the loop that moves their bytes.

use std::io::ErrorKind;
use std::ops::Range;
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

use super::counter::Counter;
use super::peer::{self, Peer, Role};
use super::{Plan, Result, is_interrupted};
use crate::cli::progress::Progress;

/// How many handshakes run at once. It is below the usual listen backlogs.
const HANDSHAKES: usize = 64;
/// How often timers are looked at. A hundred more connections add a millisecond.
const TICK: Duration = Duration::from_millis(5);

pub struct EventLoop<'p> {
    plan: &'p Plan,
    pub connections: Vec<Connection>,
    /// The indexes of the connections that may have input.
    readable: Vec<usize>,
    poll: Poll,
    events: Events,
    started: Instant,
    /// The time since `started`, as read once in the last turn.
    pub now: Duration,
    tick_at: Duration,
}

pub struct Connection {
    pub peer: Box<dyn Peer>,
    pub counter: Counter,
    is_readable: bool,
    /// The broker has closed its side. No more events will come, so read until the end of the
    /// stream.
    has_hung_up: bool,
}

impl<'p> EventLoop<'p> {
    pub fn new(plan: &'p Plan) -> Result<Self> {
        Ok(Self {
            plan,
            connections: Vec::new(),
            readable: Vec::new(),
            poll: Poll::new()?,
            events: Events::with_capacity(256),
            started: Instant::now(),
            now: Duration::ZERO,
            tick_at: Duration::ZERO,
        })
    }

    /// The time since the start, from a new clock reading.
    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn now_ms(&self) -> u64 {
        self.now.as_millis() as u64
    }

    /// Adds `count` peers, waits until all are ready, and returns their indexes in `connections`.
    pub fn connect(&mut self, role: Role, count: usize) -> Result<Range<usize>> {
        let mut bar = Progress::new("connecting");
        let start = self.connections.len();
        for first in (0..count).step_by(HANDSHAKES) {
            let end = count.min(first + HANDSHAKES);
            self.connect_batch(role, first..end)
                .map_err(|error| format!("cannot connect to {}: {error}", self.plan.target))?;
            bar.show(end as f64 / count as f64, "");
        }
        Ok(start..start + count)
    }

    fn connect_batch(&mut self, role: Role, numbers: Range<usize>) -> Result<()> {
        let start = self.connections.len();
        for number in numbers {
            let mut peer = peer::connect(self.plan, role, number, self.now_ms())?;
            let (token, both) =
                (Token(self.connections.len()), Interest::READABLE | Interest::WRITABLE);
            self.poll.registry().register(&mut SourceFd(&peer.descriptor()), token, both)?;
            peer.flush(self.now_ms())?;
            let publishers = if role == Role::Consumer { self.plan.publishers() } else { 0 };
            let mut counter = Counter::new(publishers, self.plan.size);
            counter.timings = self.plan.rate.map(|_| Vec::new());
            self.connections.push(Connection {
                peer,
                counter,
                is_readable: false,
                has_hung_up: false,
            });
        }
        self.wait(start, |peer| peer.is_ready())?;
        // A run that was stopped early must still be able to clean up.
        if is_interrupted() && role != Role::Remover { Err("interrupted".into()) } else { Ok(()) }
    }

    /// Says goodbye on every connection, and waits until the broker has closed them.
    pub fn leave(&mut self) -> Result<()> {
        let now_ms = self.now_ms();
        for first in (0..self.connections.len()).step_by(HANDSHAKES).rev() {
            for connection in &mut self.connections[first..] {
                connection.peer.leave()?;
                connection.peer.flush(now_ms)?;
            }
            self.wait(first, |peer| peer.has_left())?;
            self.connections.truncate(first);
            self.readable.retain(|&index| index < first);
        }
        Ok(())
    }

    /// Runs the loop until the connections from `start` on are all `done`.
    fn wait(&mut self, start: usize, done: fn(&dyn Peer) -> bool) -> Result<()> {
        let began = self.elapsed();
        while !self.connections[start..].iter().all(|connection| done(&*connection.peer)) {
            if self.now.saturating_sub(began) > self.plan.timeout {
                return Err(self.timeout_error().into());
            }
            self.turn(true)?;
        }
        Ok(())
    }

    pub fn timeout_error(&self) -> String {
        let timeout = humantime::format_duration(self.plan.timeout);
        format!("no answer in {timeout}; check the URL and the broker, or raise --timeout")
    }

    /// Reads once from each connection that has input, and writes what is due. If it `may_sleep`
    /// and has nothing to do, it waits for input or the next tick.
    pub fn turn(&mut self, may_sleep: bool) -> Result<()> {
        let sleeps = may_sleep && self.readable.is_empty();
        let timeout = if sleeps { self.tick_at.saturating_sub(self.now) } else { Duration::ZERO };
        match self.poll.poll(&mut self.events, Some(timeout)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            polled => polled?,
        }
        self.now = self.elapsed();
        let now_ms = self.now_ms();
        for event in &self.events {
            let Token(index) = event.token();
            let Some(connection) = self.connections.get_mut(index) else { continue };
            connection.has_hung_up |= event.is_read_closed() || event.is_error();
            if !event.is_readable() && !connection.has_hung_up {
                connection.peer.flush(now_ms)?;
            } else if !std::mem::replace(&mut connection.is_readable, true) {
                self.readable.push(index);
            }
        }
        for &index in &self.readable {
            let connection = &mut self.connections[index];
            let more = connection.peer.receive(now_ms, &mut connection.counter)?;
            connection.is_readable =
                (more || connection.has_hung_up) && !connection.peer.has_left();
            connection.peer.flush(now_ms)?;
        }
        self.readable.retain(|&index| self.connections[index].is_readable);
        if self.now >= self.tick_at {
            self.tick_at =
                self.now + TICK + Duration::from_millis(self.connections.len() as u64 / 100);
            for connection in &mut self.connections {
                connection.peer.handle_timeout(now_ms)?;
                connection.peer.flush(now_ms)?;
            }
        }
        Ok(())
    }
}
