//! Publishes as fast as the consumers receive, or for a site at a steady rate.
//!
//! QoS 0 has no flow control of its own, and a flood would only measure how fast a broker drops.
//! So each publisher stays within a window of the slowest consumer, whatever the protocol.

use std::ops::Range;
use std::time::Duration;

use motemq_wire::PUBLISH_WINDOW;
use rustix::time::{ClockId, clock_gettime};

use super::event_loop::{Connection, EventLoop};
use super::report::{self, Latency, Messages};
use super::{Plan, Result, Scenario, counter, is_interrupted, reading};
use crate::cli::progress::Progress;

/// If a window has not moved for this long, its messages count as lost and publishing resumes.
const STALL: Duration = Duration::from_millis(250);
/// How long to wait at the end for QoS 0 messages, which the broker is allowed to drop.
const QOS_0_TIMEOUT: Duration = Duration::from_secs(2);
/// How long to listen for duplicates after the last message.
const LINGER: Duration = Duration::from_millis(50);
/// A window goes out in this many writes, so that the broker works while we do.
const WRITES_PER_WINDOW: u64 = 4;
const REDRAW: Duration = Duration::from_millis(100);

pub struct Workload<'a, 'p> {
    plan: &'a Plan,
    event_loop: &'a mut EventLoop<'p>,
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
    connection: usize,
    sent: u64,
    /// Messages numbered below this have arrived, or count as lost.
    floor: u64,
    moved_at: Duration,
}

impl<'a, 'p> Workload<'a, 'p> {
    /// Either range may be empty: fill has no consumer, and drain no publisher.
    pub fn new(
        plan: &'a Plan,
        event_loop: &'a mut EventLoop<'p>,
        publishers: Range<usize>,
        consumers: Range<usize>,
    ) -> Self {
        let publisher =
            |connection| Publisher { connection, sent: 0, floor: 0, moved_at: event_loop.now };
        let publishers = publishers.map(publisher).collect();
        let mut payload = vec![0; plan.size];
        // The payload is random, since zeros would favour a broker that compresses.
        fastrand::Rng::with_seed(0).fill(&mut payload);
        let round_trips = (plan.scenario == Scenario::RoundTrip).then(Vec::new);
        let timing = None;
        Self { plan, event_loop, consumers, publishers, payload, published: 0, round_trips, timing }
    }

    pub fn run(mut self) -> Result<(Messages, Option<Latency>)> {
        let mut bar = Progress::new("running");
        let Plan { duration, timeout, qos, .. } = *self.plan;
        let draining = self.publishers.is_empty();
        let count = match self.round_trips {
            Some(_) => self.plan.count.min(counter::MAX_TIMINGS),
            None => self.plan.count,
        };
        // A drain is timed from the connect, since the backlog starts to arrive during the
        // handshake.
        let began = if draining { Duration::ZERO } else { self.event_loop.elapsed() };
        let cpu_before = cpu_seconds();
        self.published = if draining { count } else { 0 };
        let (mut progress, mut progress_at, mut drawn_at) = (0, began, began);
        loop {
            let (now, received, unconfirmed) =
                (self.event_loop.now, self.received(), self.unconfirmed());
            let confirmed = if qos == 0 { 0 } else { self.published - unconfirmed };
            if received + confirmed > progress {
                (progress, progress_at) = (received + confirmed, self.event_loop.elapsed());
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
                return Err(self.event_loop.timeout_error().into());
            }
            if !publishing && quiet > if qos == 0 { QOS_0_TIMEOUT } else { timeout } {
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
            let has_room = match self.plan.rate {
                _ if !publishing => false,
                None => self.publish(count)?,
                // It never sleeps, since the timers are too coarse to space the messages evenly.
                Some(rate) => self.publish_reading(spent, rate).map(|()| true)?,
            };
            self.event_loop.turn(!has_room)?;
        }
        let end = self.event_loop.now + LINGER;
        while self.event_loop.now < end && self.received() >= self.expected() {
            self.event_loop.turn(true)?;
        }
        let messages = self.messages(progress_at - began, cpu_seconds() - cpu_before);
        let consumers = &mut self.event_loop.connections[self.consumers];
        let timings = consumers.iter_mut().filter_map(|it| it.counter.timings.take());
        Ok((messages, Latency::of(timings.chain(self.round_trips).flatten().collect())))
    }

    /// Has the next publisher send one reading, if that is due after the time `spent`.
    fn publish_reading(&mut self, spent: Duration, rate: u32) -> Result<()> {
        if self.published as f64 > spent.as_secs_f64() * f64::from(rate) {
            return Ok(());
        }
        let index = (self.published % self.publishers.len() as u64) as usize;
        let (publisher, now_ms) = (&mut self.publishers[index], self.event_loop.now_ms());
        let peer = &mut self.event_loop.connections[publisher.connection].peer;
        reading::write(&mut self.payload, counter::stamp(index, publisher.sent));
        if peer.unconfirmed() < self.plan.share() && peer.publish(&self.payload)? {
            (publisher.sent, self.published) = (publisher.sent + 1, self.published + 1);
        }
        peer.flush(now_ms)
    }

    /// Lets each publisher send a batch, and returns whether any has room for more.
    fn publish(&mut self, count: u64) -> Result<bool> {
        let (share, now, now_ms) =
            (self.plan.share() as u64, self.event_loop.now, self.event_loop.now_ms());
        let may_await = share.min(PUBLISH_WINDOW.into());
        let batch =
            (self.plan.window as u64).min(PUBLISH_WINDOW.into()).div_ceil(WRITES_PER_WINDOW);
        // A publisher waits for this much room. Otherwise it would make a write for each message.
        let least = may_await.div_ceil(WRITES_PER_WINDOW);
        let mut has_room = false;
        for (index, publisher) in self.publishers.iter_mut().enumerate() {
            let consumers = &self.event_loop.connections[self.consumers.clone()];
            let slowest =
                consumers.iter().map(|connection| connection.counter.high_water_mark(index)).min();
            publisher.follow(slowest.unwrap_or(publisher.sent), now, self.plan.qos == 0);

            let unconfirmed =
                self.event_loop.connections[publisher.connection].peer.unconfirmed() as u64;
            let room = (publisher.floor + share - publisher.sent)
                .min(may_await - unconfirmed)
                .min(count - self.published);
            if room == 0 || room < least.min(count - self.published) {
                continue;
            }
            if self.round_trips.is_some() {
                self.timing = Some(self.event_loop.elapsed());
            }
            let (peer, first) =
                (&mut self.event_loop.connections[publisher.connection].peer, publisher.sent);
            while publisher.sent < first + room.min(batch) {
                let stamp = counter::stamp(index, publisher.sent);
                self.payload[..8].copy_from_slice(&stamp.to_le_bytes());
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
        let arrived = self
            .consumers()
            .first()
            .is_some_and(|c| c.counter.high_water_mark(0) == self.published);
        if let (Some(began), Some(samples)) =
            (self.timing.take_if(|_| arrived), &mut self.round_trips)
        {
            samples.push((now - began).as_nanos().try_into().unwrap_or(u32::MAX));
        }
    }

    fn consumers(&self) -> &[Connection] {
        &self.event_loop.connections[self.consumers.clone()]
    }

    fn expected(&self) -> u64 {
        self.published * self.consumers.len() as u64
    }

    fn received(&self) -> u64 {
        self.consumers().iter().map(|connection| connection.counter.received).sum()
    }

    fn unconfirmed(&self) -> u64 {
        let peer = |publisher: &Publisher| &self.event_loop.connections[publisher.connection].peer;
        self.publishers.iter().map(|publisher| peer(publisher).unconfirmed() as u64).sum()
    }

    fn messages(&self, spent: Duration, load_cpu_seconds: f64) -> Messages {
        let counters = || self.consumers().iter().map(|connection| &connection.counter);
        let (received, seconds) = (self.received(), spent.as_secs_f64());
        let counted = if self.consumers.is_empty() { self.published } else { received };
        Messages {
            seconds,
            published: self.published,
            received,
            lost: self.expected().saturating_sub(received),
            duplicated: counters().map(|counter| counter.duplicated).sum(),
            out_of_order: counters().map(|counter| counter.out_of_order).sum(),
            per_second: if counted == 0 { 0.0 } else { counted as f64 / seconds },
            load_cpu_seconds,
        }
    }
}

impl Publisher {
    /// Moves the window up to `arrived`, past any gap. If messages `may_be_lost` and the window has
    /// stalled, it moves past everything that was sent.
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
        let mut publisher =
            Publisher { connection: 0, sent: 10, floor: 0, moved_at: Duration::ZERO };
        publisher.follow(4, STALL, true);
        publisher.follow(4, 2 * STALL, true);
        publisher.follow(4, 3 * STALL, false);
        assert_eq!(publisher.floor, 4);
        publisher.follow(4, 3 * STALL, true);
        assert_eq!(publisher.floor, 10);
    }
}
