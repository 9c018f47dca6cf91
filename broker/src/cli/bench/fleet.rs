//! All of a run's connections, and the loop that moves their bytes.

use std::io::ErrorKind;
use std::ops::Range;
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

use super::peer::{self, Peer, Role};
use super::tally::Tally;
use super::{Plan, Result, is_interrupted};
use crate::cli::progress::Progress;

/// How many handshakes run at once. It is below the usual listen backlogs.
const HANDSHAKES: usize = 64;
/// How often timers are looked at. A hundred more connections add a millisecond.
const TICK: Duration = Duration::from_millis(5);

pub struct Fleet<'p> {
    plan: &'p Plan,
    pub members: Vec<Member>,
    /// The members that may have input.
    readable: Vec<usize>,
    poll: Poll,
    events: Events,
    born: Instant,
    /// The time since `born`, as read once in the last turn.
    pub now: Duration,
    tick_at: Duration,
}

pub struct Member {
    pub peer: Box<dyn Peer>,
    pub tally: Tally,
    is_readable: bool,
    /// No more events will come, so read on until the end shows.
    has_hung_up: bool,
}

impl<'p> Fleet<'p> {
    pub fn new(plan: &'p Plan) -> Result<Self> {
        Ok(Self {
            plan,
            members: Vec::new(),
            readable: Vec::new(),
            poll: Poll::new()?,
            events: Events::with_capacity(256),
            born: Instant::now(),
            now: Duration::ZERO,
            tick_at: Duration::ZERO,
        })
    }

    /// Reads the clock afresh.
    pub fn elapsed(&self) -> Duration {
        self.born.elapsed()
    }

    pub fn now_ms(&self) -> u64 {
        self.now.as_millis() as u64
    }

    /// Adds `count` peers, waits until all are ready, and returns their places in `members`.
    pub fn connect(&mut self, role: Role, count: usize) -> Result<Range<usize>> {
        let mut bar = Progress::new("connecting");
        let start = self.members.len();
        for first in (0..count).step_by(HANDSHAKES) {
            let end = count.min(first + HANDSHAKES);
            self.connect_batch(role, first..end)
                .map_err(|error| format!("cannot connect to {}: {error}", self.plan.target))?;
            bar.show(end as f64 / count as f64, "");
        }
        Ok(start..start + count)
    }

    fn connect_batch(&mut self, role: Role, numbers: Range<usize>) -> Result<()> {
        let start = self.members.len();
        for number in numbers {
            let mut peer = peer::connect(self.plan, role, number, self.now_ms())?;
            let (token, both) =
                (Token(self.members.len()), Interest::READABLE | Interest::WRITABLE);
            self.poll.registry().register(&mut SourceFd(&peer.descriptor()), token, both)?;
            peer.flush(self.now_ms())?;
            let publishers = if role == Role::Consumer { self.plan.publishers() } else { 0 };
            let tally = Tally::new(publishers, self.plan.size);
            self.members.push(Member { peer, tally, is_readable: false, has_hung_up: false });
        }
        self.wait(start, |peer| peer.is_ready())?;
        // A run that was stopped early must still be able to clean up.
        if is_interrupted() && role != Role::Remover { Err("interrupted".into()) } else { Ok(()) }
    }

    /// Says goodbye on every connection, and waits until the broker has let go of them.
    pub fn leave(&mut self) -> Result<()> {
        let now_ms = self.now_ms();
        for first in (0..self.members.len()).step_by(HANDSHAKES).rev() {
            for member in &mut self.members[first..] {
                member.peer.leave()?;
                member.peer.flush(now_ms)?;
            }
            self.wait(first, |peer| peer.has_left())?;
            self.members.truncate(first);
            self.readable.retain(|&index| index < first);
        }
        Ok(())
    }

    /// Turns until the members from `start` on are all `done`.
    fn wait(&mut self, start: usize, done: fn(&dyn Peer) -> bool) -> Result<()> {
        let began = self.elapsed();
        while !self.members[start..].iter().all(|member| done(&*member.peer)) {
            if self.now.saturating_sub(began) > self.plan.timeout {
                return Err(self.silence().into());
            }
            self.turn(true)?;
        }
        Ok(())
    }

    pub fn silence(&self) -> String {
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
            let Some(member) = self.members.get_mut(index) else { continue };
            member.has_hung_up |= event.is_read_closed() || event.is_error();
            if !event.is_readable() && !member.has_hung_up {
                member.peer.flush(now_ms)?;
            } else if !std::mem::replace(&mut member.is_readable, true) {
                self.readable.push(index);
            }
        }
        for &index in &self.readable {
            let member = &mut self.members[index];
            let more = member.peer.receive(now_ms, &mut member.tally)?;
            member.is_readable = (more || member.has_hung_up) && !member.peer.has_left();
            member.peer.flush(now_ms)?;
        }
        self.readable.retain(|&index| self.members[index].is_readable);
        if self.now >= self.tick_at {
            self.tick_at = self.now + TICK + Duration::from_millis(self.members.len() as u64 / 100);
            for member in &mut self.members {
                member.peer.handle_timeout(now_ms)?;
                member.peer.flush(now_ms)?;
            }
        }
        Ok(())
    }
}
