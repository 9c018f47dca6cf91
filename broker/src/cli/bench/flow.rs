//! Publishes as fast as the consumers receive.
//!
//! QoS 0 has no flow control of its own, and a flood would only measure how fast a broker drops.
//! So each publisher stays within a window of the slowest consumer, whatever the protocol.

use std::ops::Range;
use std::time::Duration;

use motemq_wire::PUBLISH_WINDOW;
use rustix::time::{ClockId, clock_gettime};

use super::fleet::{Fleet, Member};
use super::report::{self, Latency, Messages};
use super::{Plan, Result, Scenario, is_interrupted, tally};
use crate::cli::progress::Progress;

/// A window that has not moved for this long is taken for lost, and opens again.
const STALL: Duration = Duration::from_millis(250);
/// How long to wait at the end for QoS 0 messages, which may rightly never come.
const QOS_0_PATIENCE: Duration = Duration::from_secs(2);
/// How long to listen for copies after the last message.
const LINGER: Duration = Duration::from_millis(50);
/// A window goes out in this many writes, so that the broker works while we do.
const WRITES_PER_WINDOW: u64 = 4;
/// Keeps the samples within 40 MB.
const MAX_ROUND_TRIPS: u64 = 10_000_000;
const REDRAW: Duration = Duration::from_millis(100);

pub struct Flow<'a, 'p> {
    plan: &'a Plan,
    fleet: &'a mut Fleet<'p>,
    consumers: Range<usize>,
    publishers: Vec<Publisher>,
    payload: Vec<u8>,
    published: u64,
    /// Nanoseconds, if this is a round-trip run.
    round_trips: Option<Vec<u32>>,
    /// When the message being timed was published.
    timing: Option<Duration>,
}

struct Publisher {
    member: usize,
    sent: u64,
    /// Messages below this have arrived, or been given up.
    floor: u64,
    moved_at: Duration,
}

impl<'a, 'p> Flow<'a, 'p> {
    /// Either range may be empty: fill has no consumer, and drain no publisher.
    pub fn new(
        plan: &'a Plan,
        fleet: &'a mut Fleet<'p>,
        publishers: Range<usize>,
        consumers: Range<usize>,
    ) -> Self {
        let publisher = |member| Publisher { member, sent: 0, floor: 0, moved_at: fleet.now };
        let publishers = publishers.map(publisher).collect();
        let mut payload = vec![0; plan.size];
        // Not zeros, which would flatter a broker that compresses.
        fastrand::Rng::with_seed(0).fill(&mut payload);
        let round_trips = (plan.scenario == Scenario::RoundTrip).then(Vec::new);
        let timing = None;
        Self { plan, fleet, consumers, publishers, payload, published: 0, round_trips, timing }
    }

    pub fn run(mut self) -> Result<(Messages, Option<Latency>)> {
        let mut bar = Progress::new("running");
        let Plan { duration, timeout, qos, .. } = *self.plan;
        let draining = self.publishers.is_empty();
        let count = match self.round_trips {
            Some(_) => self.plan.count.min(MAX_ROUND_TRIPS),
            None => self.plan.count,
        };
        // A backlog starts to flow during the handshake.
        let began = if draining { Duration::ZERO } else { self.fleet.elapsed() };
        let cpu_before = cpu_seconds();
        self.published = if draining { count } else { 0 };
        let (mut progress, mut progress_at, mut drawn_at) = (0, began, began);
        loop {
            let (now, received, unconfirmed) =
                (self.fleet.now, self.received(), self.unconfirmed());
            let confirmed = if qos == 0 { 0 } else { self.published - unconfirmed };
            if received + confirmed > progress {
                (progress, progress_at) = (received + confirmed, self.fleet.elapsed());
                self.stop_timing(progress_at);
            }
            let (spent, quiet) = (now.saturating_sub(began), now.saturating_sub(progress_at));
            let over = spent >= duration || is_interrupted();
            let publishing = !over && self.published < count;
            let complete = unconfirmed == 0 && received >= self.expected();
            if !publishing && complete || over && draining {
                break;
            }
            if quiet > timeout && (unconfirmed > 0 || publishing) {
                return Err(self.fleet.silence().into());
            }
            if !publishing && quiet > if qos == 0 { QOS_0_PATIENCE } else { timeout } {
                break;
            }
            if now >= drawn_at + REDRAW {
                drawn_at = now;
                let messages = if self.consumers.is_empty() { confirmed } else { received };
                let done = if draining { received } else { self.published } as f64 / count as f64;
                let rate = report::count((messages as f64 / spent.as_secs_f64()) as u64);
                bar.show(
                    done.max(spent.div_duration_f64(duration)),
                    format_args!("{rate} messages a second"),
                );
            }
            let has_room = publishing && self.publish(count)?;
            self.fleet.turn(!has_room)?;
        }
        let end = self.fleet.now + LINGER;
        while self.fleet.now < end && self.received() >= self.expected() {
            self.fleet.turn(true)?;
        }
        Ok((
            self.messages(progress_at - began, cpu_seconds() - cpu_before),
            self.round_trips.and_then(Latency::of),
        ))
    }

    /// Gives each publisher a turn, and says whether any could go on at once.
    fn publish(&mut self, count: u64) -> Result<bool> {
        let (share, now, now_ms) = (self.plan.share() as u64, self.fleet.now, self.fleet.now_ms());
        let may_await = share.min(PUBLISH_WINDOW.into());
        let batch =
            (self.plan.window as u64).min(PUBLISH_WINDOW.into()).div_ceil(WRITES_PER_WINDOW);
        // Refilling the window as it trickles open would cost a write for each message.
        let least = may_await.div_ceil(WRITES_PER_WINDOW);
        let mut has_room = false;
        for (index, publisher) in self.publishers.iter_mut().enumerate() {
            let consumers = &self.fleet.members[self.consumers.clone()];
            let slowest = consumers.iter().map(|member| member.tally.frontier(index)).min();
            publisher.follow(slowest.unwrap_or(publisher.sent), now, self.plan.qos == 0);

            let unconfirmed = self.fleet.members[publisher.member].peer.unconfirmed() as u64;
            let room = (publisher.floor + share - publisher.sent)
                .min(may_await - unconfirmed)
                .min(count - self.published);
            if room == 0 || room < least.min(count - self.published) {
                continue;
            }
            if self.round_trips.is_some() {
                self.timing = Some(self.fleet.elapsed());
            }
            let (peer, first) = (&mut self.fleet.members[publisher.member].peer, publisher.sent);
            while publisher.sent < first + room.min(batch) {
                tally::stamp(&mut self.payload, index, publisher.sent);
                if !peer.publish(&self.payload)? {
                    break;
                }
                publisher.sent += 1;
            }
            peer.flush(now_ms)?;
            self.published += publisher.sent - first;
            has_room |= room > batch && publisher.sent == first + batch;
        }
        Ok(has_room)
    }

    fn stop_timing(&mut self, now: Duration) {
        let arrived =
            self.consumers().first().is_some_and(|c| c.tally.frontier(0) == self.published);
        if let (Some(began), Some(samples)) =
            (self.timing.take_if(|_| arrived), &mut self.round_trips)
        {
            samples.push((now - began).as_nanos().try_into().unwrap_or(u32::MAX));
        }
    }

    fn consumers(&self) -> &[Member] {
        &self.fleet.members[self.consumers.clone()]
    }

    fn expected(&self) -> u64 {
        self.published * self.consumers.len() as u64
    }

    fn received(&self) -> u64 {
        self.consumers().iter().map(|member| member.tally.received).sum()
    }

    fn unconfirmed(&self) -> u64 {
        let peer = |publisher: &Publisher| &self.fleet.members[publisher.member].peer;
        self.publishers.iter().map(|publisher| peer(publisher).unconfirmed() as u64).sum()
    }

    fn messages(&self, spent: Duration, load_cpu_seconds: f64) -> Messages {
        let tallies = || self.consumers().iter().map(|member| &member.tally);
        let (received, seconds) = (self.received(), spent.as_secs_f64());
        let counted = if self.consumers.is_empty() { self.published } else { received };
        Messages {
            seconds,
            published: self.published,
            received,
            lost: self.expected().saturating_sub(received),
            duplicated: tallies().map(|tally| tally.duplicated).sum(),
            out_of_order: tallies().map(|tally| tally.out_of_order).sum(),
            per_second: if counted == 0 { 0.0 } else { counted as f64 / seconds },
            load_cpu_seconds,
        }
    }
}

impl Publisher {
    /// Moves the window up to what has `arrived`. A gap doesn't hold it back, and if messages
    /// `may_be_lost`, neither does the loss of all that was in flight.
    fn follow(&mut self, arrived: u64, now: Duration, may_be_lost: bool) {
        let stalled = may_be_lost && now > self.moved_at + STALL;
        let floor = if stalled { self.sent } else { arrived.clamp(self.floor, self.sent) };
        if floor > self.floor || floor == self.sent {
            (self.floor, self.moved_at) = (floor, now);
        }
    }
}

fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn losing_a_whole_window_stalls_qos_0_only_briefly() {
        let mut publisher = Publisher { member: 0, sent: 10, floor: 0, moved_at: Duration::ZERO };
        publisher.follow(4, STALL, true);
        publisher.follow(4, 2 * STALL, true);
        publisher.follow(4, 3 * STALL, false);
        assert_eq!(publisher.floor, 4);
        publisher.follow(4, 3 * STALL, true);
        assert_eq!(publisher.floor, 10);
    }
}
