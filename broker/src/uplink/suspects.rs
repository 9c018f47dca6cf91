//! Finds the messages on which an upstream closes the connection, without blaming one for a bad link.
//!
//! A close and a cut look the same, so only repeated trials tell them apart. In a trial the connection
//! first stays idle, and then carries the suspect alone. It is a strike if the connection then ends
//! in a small fraction of the time that it had lasted, which a link that fails at random seldom does.
//! A failure while nothing is in flight shows that the link is bad, and clears every suspect's record.
//!
//! The last trial also needs proof that messages get through at all: the upstream has just accepted
//! another message, the witness, or the idle time was long. And pings that are as large as the suspect
//! go ahead of it, since a link can be cut after the same few bytes each time.

use super::bans::Bans;
use super::subject::{SMALL, Subject};
use crate::engine::Delivery;

/// A message is given up at this many strikes.
const STRIKES: u32 = 3;
/// A strike needs an idle time of this many times the time from the send to the close.
const IDLE_RATIO: u64 = 20;
/// The first idle time, in milliseconds. Each further trial has four times as much.
const FIRST_IDLE: u64 = 250;
const MAX_IDLE: u64 = 3_600_000;
/// How many of the oldest unanswered messages a close makes suspect. The upstream answers in order,
/// but its last acks may be lost.
const SUSPECTS_PER_CLOSE: usize = 4;
const MAX_SUSPECTS: usize = 64;
/// How long after a close QoS 0 is checked, and bans are remembered.
const MEMORY: u64 = 20 * 60_000;
/// A close this soon after a refusal is taken to be part of it.
const CLOSE_DELAY: u64 = 2_000;

/// What an uplink knows of the messages that its upstream may not take. It outlives connections.
#[derive(Default)]
pub struct Suspects {
    suspects: Vec<Suspect>,
    bans: Bans,
    /// Until this time the topics that get through are noted in `bans`.
    wary_until: u64,
    largest_accepted: u32,
    /// The message that was last refused outright, and when.
    refused: Option<(Subject, u64)>,
    /// Whether this connection has had a witness accepted.
    is_witnessed: bool,
    /// The idle time from which a trial needs no witness.
    long_idle: u64,
}

struct Suspect {
    subject: Subject,
    /// How often a connection has ended with only this message in flight.
    trials: u32,
    strikes: u32,
    /// The time from the send to the close, in the last trial.
    took: u64,
    is_guilty: bool,
}

/// How a connection ended, as far as its messages are concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The upstream closed it, or the link broke.
    #[cfg(feature = "mqtt")]
    Closed,
    /// The upstream answered pings, and not a message.
    Ignored,
    /// The upstream closed it, and said that a message was the cause.
    Blamed,
    /// No message can have been the cause.
    Unrelated,
}

/// What to do with the next message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Send,
    /// Send this QoS 0 message at QoS 1, so that its ack shows that the topic is allowed.
    Check,
    /// Send it alone, once the connection has lasted for `idle`. If there is a witness, send that
    /// first, and wait only for `idle_with_witness`.
    Try {
        idle: u64,
        idle_with_witness: Option<u64>,
    },
    Guilty,
    Banned,
}

/// A message that was alone in flight when its connection ended.
#[derive(Clone, Copy)]
pub struct Trial {
    /// How long the connection had lasted when the message was sent, and how long afterwards.
    pub idle: u64,
    pub took: u64,
}

impl Suspects {
    pub fn new(long_idle: u64) -> Self {
        Self { long_idle, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.suspects.is_empty()
    }

    #[inline]
    pub fn judge(&mut self, delivery: &Delivery, now: u64) -> Verdict {
        if self.wary_until <= now && self.suspects.is_empty() {
            return Verdict::Send;
        }
        let subject = Subject::of(delivery);
        match self.suspects.iter().find(|it| it.subject.stands_for(&subject)) {
            Some(Suspect { is_guilty: true, .. }) => Verdict::Guilty,
            _ if self.bans.covers(&subject, now) => Verdict::Banned,
            Some(&Suspect { trials, strikes, took, .. }) => {
                let idle = trials.checked_sub(1).map_or(0, |it| FIRST_IDLE << (2 * it.min(8)));
                let (idle, enough) = (idle.min(MAX_IDLE), FIRST_IDLE.max(2 * IDLE_RATIO * took));
                match strikes + 1 >= STRIKES {
                    true => Verdict::Try {
                        idle: idle.min(enough.max(self.long_idle)),
                        idle_with_witness: Some(idle.min(enough)),
                    },
                    false => Verdict::Try { idle: idle.min(enough), idle_with_witness: None },
                }
            }
            // The ban has ended, or this is a replay.
            None if self.bans.resembles(&subject) => {
                Verdict::Try { idle: 0, idle_with_witness: None }
            }
            None if subject.is_gone()
                && now < self.wary_until
                && !self.bans.has_accepted(&subject.topic) =>
            {
                Verdict::Check
            }
            None => Verdict::Send,
        }
    }

    pub fn is_witnessed(&self) -> bool {
        self.is_witnessed
    }

    /// Whether `other` could get through where `suspect` does not. It then overtakes the suspect.
    pub fn can_witness(&self, suspect: &Delivery, other: &Delivery) -> bool {
        let (suspect, other) = (Subject::of(suspect), Subject::of(other));
        let may_be_too_large = suspect.size > SMALL.max(self.largest_accepted);
        (other.topic != suspect.topic || (may_be_too_large && other.size < suspect.size / 2))
            // If the suspect got through afterwards, the older value would stay.
            && !(other.topic == suspect.topic && other.retain && suspect.retain)
            && !self.bans.resembles(&other)
            // A witness that failed makes no other on its topic any better.
            && !self.suspects.iter().any(|it| {
                it.trials > 0 && it.subject.topic == other.topic && other.size >= it.subject.size / 2
            })
    }

    #[inline]
    pub fn handle_accepted(&mut self, delivery: &Delivery, is_witness: bool, now: u64) {
        self.largest_accepted = self.largest_accepted.max(delivery.message.size());
        // The upstream has gone on, so a later close is no part of that refusal.
        self.refused = None;
        if self.wary_until <= now && self.suspects.is_empty() {
            return;
        }
        let subject = Subject::of(delivery);
        self.is_witnessed |= is_witness;
        self.suspects.retain(|it| !it.subject.stands_for(&subject));
        self.bans.handle_accepted(&subject);
    }

    /// Notes that the upstream has refused a message in its ack. Some close the connection too.
    pub fn handle_refused(&mut self, delivery: &Delivery, now: u64) {
        self.refused = Some((Subject::of(delivery), now));
    }

    /// Forgets a message that has left the backlog without being accepted.
    pub fn forget(&mut self, delivery: &Delivery) {
        let subject = Subject::of(delivery);
        self.suspects.retain(|it| !it.subject.stands_for(&subject));
    }

    /// Takes note of a connection's end. `unanswered` are the messages in flight, oldest first.
    /// Returns the message that this has found guilty, if any.
    pub fn handle_ending(
        &mut self,
        ending: Ending,
        unanswered: Vec<Subject>,
        trial: Option<Trial>,
        now: u64,
    ) -> Option<Subject> {
        let is_witnessed = std::mem::take(&mut self.is_witnessed);
        // The first close may be a cut, and until then the topics that get through were not noted.
        let refused =
            self.refused.take().filter(|(_, at)| now - at < CLOSE_DELAY && now < self.wary_until);
        if ending != Ending::Unrelated {
            if self.wary_until <= now {
                self.bans = Bans::default();
            }
            self.wary_until = now + MEMORY;
        }
        if let Some((subject, _)) = refused.filter(|_| ending != Ending::Unrelated) {
            self.bans.add(&subject, self.largest_accepted, now);
        } else if ending == Ending::Unrelated || unanswered.is_empty() {
            // The link is bad. If QoS 0 was the cause, its next message will be checked.
            self.suspects.iter_mut().for_each(|it| (it.trials, it.strikes) = (0, 0));
        } else if let (Some(trial), [subject]) = (trial, &unanswered[..]) {
            return self
                .handle_trial(ending, subject, trial, is_witnessed, now)
                .then(|| subject.clone());
        } else {
            unanswered
                .iter()
                .take(SUSPECTS_PER_CLOSE)
                .for_each(|subject| _ = self.suspect(subject));
        }
        None
    }

    /// Returns whether the message is guilty.
    fn handle_trial(
        &mut self,
        ending: Ending,
        subject: &Subject,
        Trial { idle, took }: Trial,
        is_witnessed: bool,
        now: u64,
    ) -> bool {
        // Pongs have shown that the link carried an ignored message.
        let is_proven = is_witnessed || idle >= self.long_idle || ending == Ending::Ignored;
        let is_strike = ending == Ending::Ignored || idle >= IDLE_RATIO * took.max(1);
        let was_banned = self.bans.resembles(subject);
        let suspect = self.suspect(subject);
        (suspect.trials, suspect.took) = (suspect.trials + 1, took);
        suspect.strikes += u32::from(is_strike);
        let is_guilty = ending == Ending::Blamed
            || (is_strike && (was_banned || (suspect.strikes >= STRIKES && is_proven)));
        suspect.is_guilty = is_guilty;
        if is_guilty {
            self.suspects.retain(|it| !it.is_guilty || !it.subject.is_gone());
            // An upstream that is stuck ignores everything, which says nothing about the topic.
            if ending != Ending::Ignored || is_witnessed {
                self.bans.add(subject, self.largest_accepted, now);
            }
        }
        is_guilty
    }

    fn suspect(&mut self, subject: &Subject) -> &mut Suspect {
        let known = self.suspects.iter().position(|it| it.subject.stands_for(subject));
        let index = known.unwrap_or_else(|| {
            if self.suspects.len() == MAX_SUSPECTS {
                self.suspects.remove(0);
            }
            let subject = subject.clone();
            self.suspects.push(Suspect {
                subject,
                trials: 0,
                strikes: 0,
                took: 0,
                is_guilty: false,
            });
            self.suspects.len() - 1
        });
        &mut self.suspects[index]
    }
}
