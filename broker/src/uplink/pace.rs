//! How fast an uplink may send: the limits in its settings, and the one that it learns from an
//! upstream that refuses what comes too fast.

use std::collections::VecDeque;

/// The first pause after a refusal, in milliseconds. It doubles until a message is accepted.
#[cfg(feature = "mqtt")]
const FIRST_PAUSE: u64 = 100;
#[cfg(feature = "mqtt")]
const MAX_PAUSE: u64 = 5_000;
/// A learned rate above this is forgotten.
const MAX_LEARNED: f64 = 50_000.0;
/// Accepted messages are counted in steps of this many milliseconds.
const STEP: u64 = 50;

pub struct Pace {
    bytes: Option<Limiter>,
    messages: Option<Limiter>,
    learned: Option<Learned>,
    paused_until: u64,
    /// The length of the last pause, or 0 if a message was accepted since.
    pause: u64,
    /// How many messages were accepted in each step of the last second.
    accepted: VecDeque<(u64, u32)>,
}

/// A rate that rises while the upstream takes everything, and falls when it refuses.
struct Learned {
    limiter: Limiter,
    /// How many more messages must be accepted before the rate rises quickly again.
    cautious_for: u64,
}

/// A message may go once the earlier ones have used up their time, so none is too large for a limit.
struct Limiter {
    per_second: f64,
    /// When what was sent so far has used up its time, in milliseconds by the steady clock.
    busy_until: f64,
    /// How many milliseconds of unused time are saved up, so that a late timer costs no throughput.
    burst: f64,
}

impl Pace {
    pub fn new(bytes_per_second: Option<u64>, messages_per_second: Option<u64>) -> Self {
        Self {
            bytes: bytes_per_second.map(|rate| Limiter::new(rate as f64, 100.0)),
            // An upstream may discard what is over its limit, so each second has room for a burst.
            messages: messages_per_second.map(|rate| Limiter::new(rate as f64 / 1.02, 20.0)),
            learned: None,
            paused_until: 0,
            pause: 0,
            accepted: VecDeque::new(),
        }
    }

    /// When the next message may go.
    pub fn ready_at(&self) -> u64 {
        let learned = self.learned.as_ref().map(|learned| &learned.limiter);
        let limiters = [self.bytes.as_ref(), self.messages.as_ref(), learned].into_iter().flatten();
        limiters.map(|limiter| limiter.busy_until.ceil() as u64).fold(self.paused_until, u64::max)
    }

    /// The most messages in flight that the learned rate needs, over this round trip. With no more
    /// than that, few can overtake one that is refused.
    pub fn window(&self, round_trip: u64) -> usize {
        let needed = |it: &Learned| 1 + (it.limiter.per_second * round_trip as f64 / 1e3) as usize;
        self.learned.as_ref().map_or(usize::MAX, needed)
    }

    pub fn handle_sent(&mut self, now: u64, bytes: usize) {
        self.bytes.iter_mut().for_each(|limiter| limiter.spend(now, bytes));
        self.messages.iter_mut().for_each(|limiter| limiter.spend(now, 1));
        self.learned.iter_mut().for_each(|learned| learned.limiter.spend(now, 1));
    }

    pub fn handle_accepted(&mut self, now: u64) {
        match self.accepted.back_mut() {
            Some((step, count)) if *step == now / STEP => *count += 1,
            _ => {
                self.forget_old(now);
                self.accepted.push_back((now / STEP, 1));
            }
        }
        self.pause = 0;
        if let Some(learned) = &mut self.learned {
            // At full use, the rate rises by 2% a second, or doubles in a second.
            learned.limiter.per_second += if learned.cautious_for > 0 { 0.02 } else { 0.7 };
            learned.cautious_for = learned.cautious_for.saturating_sub(1);
        }
        self.learned.take_if(|learned| learned.limiter.per_second > MAX_LEARNED);
    }

    /// Pauses, for longer each time that nothing was accepted in between.
    #[cfg(feature = "mqtt")]
    pub fn pause(&mut self, now: u64) {
        self.pause = (2 * self.pause).clamp(FIRST_PAUSE, MAX_PAUSE);
        self.paused_until = now + self.pause;
    }

    /// Pauses, and goes on a little below the rate that the upstream has just accepted.
    #[cfg(feature = "mqtt")]
    pub fn slow_down(&mut self, now: u64) {
        self.forget_old(now);
        let accepted = f64::from(self.accepted.iter().map(|(_, count)| count).sum::<u32>());
        match &mut self.learned {
            // The upstream is still refusing, which says nothing new about its rate.
            Some(_) if self.pause > 0 => {}
            Some(Learned { limiter: Limiter { per_second: rate, .. }, cautious_for }) => {
                *rate = (0.97 * accepted).clamp(0.5 * *rate, 0.97 * *rate).max(1.0);
                *cautious_for = 10 * *rate as u64;
            }
            // The first burst may have been cut short, so the rate rises quickly from it.
            None => {
                let limiter = Limiter::new((0.97 * accepted).max(1.0), 20.0);
                self.learned = Some(Learned { limiter, cautious_for: 0 });
            }
        }
        self.pause(now);
    }

    fn forget_old(&mut self, now: u64) {
        while self.accepted.pop_front_if(|(step, _)| *step * STEP + 1000 < now).is_some() {}
    }
}

impl Limiter {
    fn new(per_second: f64, burst: f64) -> Self {
        Self { per_second, busy_until: 0.0, burst }
    }

    fn spend(&mut self, now: u64, amount: usize) {
        let from = self.busy_until.max(now as f64 - self.burst);
        self.busy_until = from + amount as f64 * 1e3 / self.per_second;
    }
}

#[cfg(all(test, feature = "mqtt"))]
mod tests {
    use super::*;

    /// Sends for 60 s to a token bucket. Returns how many messages were accepted and refused.
    fn send_to_bucket(per_second: f64, depth: f64) -> (u32, u32) {
        let (mut pace, mut tokens, mut counts) = (Pace::new(None, None), depth, (0, 0));
        for now in 1_000..61_000 {
            tokens = (tokens + per_second / 1e3).min(depth);
            while pace.ready_at() <= now {
                pace.handle_sent(now, 50);
                if tokens >= 1.0 {
                    (tokens, counts.0) = (tokens - 1.0, counts.0 + 1);
                    pace.handle_accepted(now);
                } else {
                    counts.1 += 1;
                    pace.slow_down(now);
                }
            }
        }
        counts
    }

    #[test]
    fn it_settles_just_below_the_upstreams_rate() {
        for (rate, depth) in [(100.0, 100.0), (100.0, 10.0), (10.0, 10.0), (2000.0, 200.0)] {
            let (accepted, refused) = send_to_bucket(rate, depth);
            assert!(f64::from(accepted) > 0.85 * 60.0 * rate, "{rate} {depth}: {accepted}");
            assert!(refused < 60, "{rate} {depth}: {refused}");
        }
    }

    #[test]
    fn no_second_has_more_than_the_message_rate() {
        let (mut pace, mut sent) = (Pace::new(None, Some(100)), Vec::new());
        // The timer is late by varying amounts.
        for now in (1_000..11_000).filter(|now| now % 97 > 15) {
            while pace.ready_at() <= now {
                pace.handle_sent(now, 50);
                sent.push(now);
            }
        }
        assert!(sent.len() > 950 && sent.windows(101).all(|it| it[100] - it[0] >= 1000));
    }
}
