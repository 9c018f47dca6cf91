//! Compares what each session was owed, what it received, and what the broker counted as dropped.

use std::collections::{BTreeMap, BTreeSet};

use motemq::internals::engine::{QueueKind, Status};

use super::peer::Serial;
use crate::counts::Counts;

/// An ack is taken to have reached the broker if the connection lasted this much longer.
const ACK_MS: u64 = 10;

#[derive(Default)]
pub struct Audit {
    messages: Vec<Message>,
    sessions: BTreeMap<String, Session>,
    /// All that the processes which have ended counted as dropped.
    dropped: u64,
    /// A crash can undo a drop that was counted, so the counts may be too high.
    pub crashed: bool,
    /// Messages that no audited session is owed may have been dropped too.
    pub has_other_losses: bool,
    pub damaged: bool,
}

struct Message {
    topic: &'static str,
    /// When it was sent, and when it was confirmed or refused.
    sent_at: u64,
    answered_at: u64,
    confirmed: bool,
    refused: bool,
}

/// What the broker may do to a session.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// It is within its share, and must lose nothing.
    Bystander,
    /// Its queue rejects when full, and must lose nothing.
    Reject,
    /// It may be trimmed or ended.
    Crowd,
}

struct Session {
    kind: Kind,
    topic: &'static str,
    /// When it asked to subscribe, and when that was granted.
    asked_at: u64,
    granted_at: u64,
    /// When it was last seen to exist, and when it was first seen not to.
    seen_at: u64,
    gone_at: Option<u64>,
    /// With the time of arrival.
    received: BTreeMap<Serial, u64>,
    /// Messages whose acks may have been lost, so that the broker could still drop them.
    unacked: BTreeSet<Serial>,
    dropped: u64,
}

impl Audit {
    pub fn note_sent(&mut self, now: u64, topic: &'static str) -> Serial {
        let (sent_at, answered_at) = (now, u64::MAX);
        self.messages.push(Message {
            topic,
            sent_at,
            answered_at,
            confirmed: false,
            refused: false,
        });
        self.messages.len() as Serial - 1
    }

    /// Returns the message's topic.
    pub fn note_answer(&mut self, now: u64, serial: Serial, confirmed: bool) -> &'static str {
        let message = &mut self.messages[serial as usize];
        (message.answered_at, message.confirmed, message.refused) = (now, confirmed, !confirmed);
        message.topic
    }

    pub fn note_subscribing(&mut self, now: u64, name: &str, kind: Kind, topic: &'static str) {
        let (received, unacked) = Default::default();
        let (asked_at, granted_at, seen_at, gone_at) = (now, u64::MAX, now, None);
        let session = Session {
            kind,
            topic,
            asked_at,
            granted_at,
            seen_at,
            gone_at,
            received,
            unacked,
            dropped: 0,
        };
        self.sessions.insert(name.into(), session);
    }

    pub fn note_subscribed(&mut self, now: u64, name: &str) {
        self.sessions.get_mut(name).into_iter().for_each(|session| session.granted_at = now);
    }

    pub fn note_received(&mut self, now: u64, name: &str, serial: Serial) {
        let Some(session) = self.sessions.get_mut(name) else { return };
        let message = self.messages.get(serial as usize);
        let sent = message.is_some_and(|message| message.topic == session.topic);
        assert!(sent, "invented: {name} got message {serial}, which is not for it");
        session.received.insert(serial, now);
    }

    /// Notes that the broker has ended a session's connection.
    pub fn note_cut_off(&mut self, now: u64, name: &str) {
        self.sessions.get_mut(name).into_iter().for_each(|session| session.note_cut_off(now));
    }

    /// Notes that the broker reads no more.
    pub fn note_all_cut_off(&mut self, now: u64) {
        self.sessions.values_mut().for_each(|session| session.note_cut_off(now));
    }

    /// Notes that a client was told that it has no session.
    pub fn note_no_session(&mut self, now: u64, name: &str) {
        let session = self.sessions.get_mut(name).filter(|session| session.granted_at <= now);
        session.into_iter().for_each(|session| session.note_gone(now, name));
    }

    /// Notes which sessions still exist.
    pub fn observe(&mut self, now: u64, status: &Status) {
        let names: BTreeSet<_> = status.queues.iter().map(|queue| &queue.name).collect();
        for (name, session) in self.sessions.iter_mut().filter(|(_, it)| it.gone_at.is_none()) {
            if names.contains(name) {
                session.seen_at = now;
            } else if session.granted_at <= now {
                session.note_gone(now, name);
            }
        }
    }

    /// Takes the counts of a process that ends.
    pub fn note_exit(&mut self, now: u64, status: &Status) {
        self.observe(now, status);
        self.dropped += status.stats.dropped().map(|(_, count)| count).sum::<u64>();
        for queue in status.queues.iter().filter(|queue| queue.kind == QueueKind::Session) {
            self.sessions
                .get_mut(&queue.name)
                .into_iter()
                .for_each(|it| it.dropped += queue.dropped);
        }
    }

    /// Checks the counts, once every session that is left has been drained.
    pub fn check(&self, counts: &mut Counts) {
        let (mut all_least, mut all_most) = (0, 0);
        for (name, session) in &self.sessions {
            let (least, most) = self.losses(session);
            (all_least, all_most) = (all_least + least, all_most + most);
            if session.gone_at.is_some() || session.granted_at == u64::MAX {
                continue;
            }
            let (dropped, received) = (session.dropped, session.received.len() as u64);
            if session.kind != Kind::Crowd && !self.damaged {
                assert_eq!(least, 0, "lost: {name} lacks {least}, and {dropped} were counted");
                assert_eq!(dropped, 0, "false loss: {name} lacks nothing, but has drops");
            }
            assert!(
                dropped >= least,
                "silent loss: {name} lacks {least}, and {dropped} were counted"
            );
            let too_many = !self.crashed && dropped > most;
            assert!(!too_many, "false loss: {name} lacks {most}, and {dropped} were counted");
            match session.kind {
                Kind::Bystander => {
                    counts.add_many("checked: bystander's message arrived", received)
                }
                Kind::Reject => counts.add_many("checked: reject queue kept its message", received),
                Kind::Crowd if self.crashed || least < most => {}
                Kind::Crowd => counts.add_many("checked: loss counted exactly", dropped),
            }
            if session.kind != Kind::Crowd {
                counts.add_many("checked: loss to damage counted", least);
            }
        }
        let dropped = self.dropped;
        assert!(dropped >= all_least, "silent loss: {all_least} are lost, and {dropped} counted");
        let too_many = !self.crashed && !self.has_other_losses && dropped > all_most;
        assert!(!too_many, "false loss: at most {all_most} are lost, and {dropped} counted");
    }

    /// The fewest and the most messages that a session can have lost. They differ by those that
    /// had no answer, or were on their way when the session began or ended.
    fn losses(&self, session: &Session) -> (u64, u64) {
        let (mut least, mut most) = (0, session.unacked.len() as u64);
        for (message, serial) in self.messages.iter().zip(0..) {
            if message.topic != session.topic || session.received.contains_key(&serial) {
                continue;
            }
            let Message { sent_at, answered_at, confirmed, refused, .. } = *message;
            let in_time = session.gone_at.is_none() || answered_at <= session.seen_at;
            least += u64::from(confirmed && sent_at >= session.granted_at && in_time);
            let in_time = session.gone_at.is_none_or(|gone_at| sent_at <= gone_at);
            most += u64::from(!refused && answered_at >= session.asked_at && in_time);
        }
        (least, most)
    }
}

impl Session {
    fn note_cut_off(&mut self, now: u64) {
        let recent = self.received.iter().filter(|&(_, at)| at + ACK_MS >= now);
        self.unacked.extend(recent.map(|(serial, _)| serial));
    }

    fn note_gone(&mut self, now: u64, name: &str) {
        assert!(self.kind == Kind::Crowd, "lost: the session {name} was ended");
        self.gone_at.get_or_insert(now);
    }
}
