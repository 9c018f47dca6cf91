//! Clients that are brokers themselves: either end of an uplink.
//!
//! A link differs from other clients in that its deliveries keep their order: they never time out,
//! and a lost connection is no failed attempt. Between two MoteMQs each message also bears a
//! [`Stamp`], whose numbers rise. So the receiver needs one number for each stream to know what it
//! has, provided that it takes nothing after a message that it could not take yet.

use std::collections::BTreeMap;
use std::rc::Rc;

use motemq_wire::options::{ORIGIN, Options, PutOption, STAMP};
use motemq_wire::{Code, Origin};
use serde::{Deserialize, Serialize};

use super::model::{ClientId, Message, Output, Refusal};
use super::record::{Receipt, Record, Run};
use super::state::{End, Link, Verdict};
use super::{DropCause, Engine, Publish, UplinkStatus};

/// A message that has passed this many brokers is taken to be in a loop.
const MAX_HOPS: usize = 16;
/// The most that a stamp adds to a delivery.
const MAX_STAMP: usize = 64 + 8 * MAX_HOPS;
/// A message from before this many restarts can be forwarded twice, if a crash is among them.
const MAX_RUNS: usize = 256;

/// What the engine keeps for all links together.
#[derive(Debug, Default)]
pub(super) struct Links {
    /// By their first sequence numbers. There is none until a link needs one.
    runs: BTreeMap<u64, Run>,
    /// The present run, until it is among those.
    unrecorded: Option<(u64, Run)>,
    pub uplinks: Vec<UplinkStatus>,
    pub stopping: bool,
}

/// The value of a `STAMP` option: what one MoteMQ tells another about a message.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stamp<'a> {
    #[serde(with = "postcard::fixint::le")]
    stream: u64,
    /// Its place in the stream, or 0 if it is out of turn.
    pub number: u64,
    retain: bool,
    ttl: Option<u64>,
    received_at: u64,
    #[serde(borrow)]
    origin: Origin<'a>,
}

/// What a stamp changes about a publish, beyond its fields.
#[derive(Clone, Copy, Debug)]
pub(super) struct Forwarded {
    pub receipt: Option<Receipt>,
    pub received_at: u64,
}

impl<'a> Stamp<'a> {
    /// The stamp that `options` start with, and the options after it.
    pub fn split(options: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (value, rest) = split_first(options, STAMP)?;
        Some((postcard::from_bytes(value).ok()?, rest))
    }
}

impl Links {
    pub fn restore(&mut self, first: u64, run: Run) {
        self.runs.insert(first, run);
        // The very first stays, since the broker's name upstream comes from it.
        if let Some(&second) = self.runs.keys().nth(1).filter(|_| self.runs.len() > MAX_RUNS) {
            self.runs.remove(&second);
        }
    }

    pub fn records(&self) -> impl Iterator<Item = Record<'static>> {
        self.runs.iter().map(|(&first, &run)| Record::Run { first, run })
    }

    pub fn first_run(&self) -> Run {
        self.runs.values().next().copied().unwrap_or_default()
    }

    fn run_of(&self, seq: u64) -> Run {
        self.runs.range(..=seq).next_back().map_or_else(|| self.first_run(), |(_, &run)| run)
    }

    fn has_passed_here(&self, origin: Origin<'_>) -> bool {
        origin.runs().any(|hop| self.runs.values().any(|run| run.public == hop))
    }
}

impl Engine {
    /// Names this run, with random numbers. Call it before anything is published.
    pub fn begin_run(&mut self, run: Run) {
        self.links.unrecorded = Some((self.last_seq + 1, run));
        if !self.links.runs.is_empty() {
            self.record_run();
        }
    }

    /// Makes a client the upstream's end of a link, and gives it its `window`. It must have
    /// connected with none.
    pub fn accept_link(&mut self, id: ClientId, window: u16) {
        self.make_link(id, End::Upstream);
        let max_frame = &mut self.clients[id.slot()].terms.max_frame;
        if *max_frame != usize::MAX {
            *max_frame = max_frame.saturating_sub(MAX_STAMP);
        }
        self.set_window(id, window);
    }

    /// Whether a refusal says "not yet", so that the same publish may be taken later.
    pub fn is_passing(code: Code) -> bool {
        matches!(code, Code::QUEUE_FULL | Code::OVERLOADED | Code::STORAGE)
    }

    pub(super) fn make_link(&mut self, id: ClientId, end: End) {
        self.record_run();
        self.clients[id.slot()].link = Some(Box::new(Link { end, jam: None, stream: (0, 0) }));
    }

    pub(super) fn record_run(&mut self) {
        if let Some((first, run)) = self.links.unrecorded.take() {
            self.links.restore(first, run);
            self.write_lazily(&Record::Run { first, run });
        }
    }

    #[cold]
    pub(super) fn jam_link(&mut self, id: ClientId, refusal: &Refusal) {
        let link = self.clients.get_mut(id.slot()).and_then(|client| client.link.as_mut());
        if let Some(link) = link.filter(|_| Self::is_passing(refusal.code)) {
            link.jam.get_or_insert_with(|| refusal.clone());
        }
    }

    /// What a link is sent in place of `message`.
    pub(super) fn stamped(&self, link: &Link, message: Rc<Message>, failures: u32) -> Rc<Message> {
        let run = self.links.run_of(message.seq);
        let stream = match link.end {
            End::Upstream => run.public,
            End::Uplink { salt, stamps: true } => run.secret ^ salt,
            End::Uplink { stamps: false, .. } => return message,
        };
        let (hops, content) = (&mut Vec::new(), message.content());
        let (origin, options) = match split_first(content.options, ORIGIN)
            .and_then(|(value, rest)| Some((postcard::from_bytes::<Origin<'_>>(value).ok()?, rest)))
        {
            Some((origin, rest)) => {
                hops.extend(origin.hops.iter().chain(&run.public.to_le_bytes()));
                (Origin { hops, ..origin }, rest)
            }
            None => {
                let run = self.links.run_of(message.id).public;
                (Origin { run, id: message.id, hops: &[] }, content.options)
            }
        };
        let stamp = Stamp {
            stream,
            // Only a dead letter that is replayed has failed before.
            number: if failures == 0 { message.seq } else { 0 },
            retain: message.retain,
            ttl: content.expires_at.map(|at| at.saturating_sub(self.now.steady)),
            received_at: message.received_at,
            origin,
        };
        let options = &prefixed(STAMP, &stamp, options);
        let mut copy = message.reworded(options, message.payload());
        copy.id = origin.id;
        Rc::new(copy)
    }

    /// A publish by a link: unless it is a repeat, or has been here, it is taken as stamped.
    pub(super) fn publish_linked(
        &mut self,
        id: ClientId,
        publish: &Publish<'_>,
        ticket: Option<u16>,
    ) -> Result<(), Refusal> {
        let client = &mut self.clients[id.slot()];
        let Some(link) = &mut client.link else { return Ok(()) };
        if let Some(jam) = link.jam.as_ref().filter(|_| publish.receipt.is_some()) {
            return Err(jam.clone());
        }
        let Some((stamp, rest)) = Stamp::split(publish.options) else {
            return self.take_publish(id, publish, ticket, None);
        };
        let epoch = match link.end {
            End::Upstream => {
                if link.stream.0 != stamp.stream {
                    link.stream = (stamp.stream, client.account.scope_epoch(stamp.stream));
                }
                link.stream.1
            }
            End::Uplink { salt, .. } => stamp.stream ^ salt ^ self.links.first_run().secret,
        };
        let receipt = (stamp.number != 0 && publish.receipt.is_some() && ticket.is_none())
            .then_some(Receipt { epoch: epoch.max(1), number: stamp.number, behind: 0 });
        if receipt.is_some_and(|receipt| self.publishers.check(&receipt) != Verdict::New) {
            self.stats.duplicates += 1;
            if let Some(receipt) = publish.receipt {
                self.confirm_repeat(id, receipt.number, self.last_seq);
            }
            return Ok(());
        }
        let too_far = stamp.origin.runs().count() > MAX_HOPS;
        if too_far || self.links.has_passed_here(stamp.origin) {
            if too_far {
                self.stats.note_drop(self.now.steady, DropCause::Loop, &"an uplink", 1);
            }
            if let Some(motemq_wire::Receipt { number, .. }) = publish.receipt {
                self.answer(id, Output::Confirm { number, id: stamp.origin.id, matched: false });
            }
            return Ok(());
        }
        let options = &prefixed(ORIGIN, &stamp.origin, rest);
        let publish = Publish { options, retain: stamp.retain, ttl: stamp.ttl, ..*publish };
        let forwarded = Forwarded { receipt, received_at: stamp.received_at };
        self.take_publish(id, &publish, ticket, Some(forwarded))?;
        if let Some(Receipt { epoch, .. }) = receipt {
            let forget_at = self.now.steady.saturating_add(self.limits.session_expiry);
            self.publishers.set_forget_at(epoch, forget_at);
        }
        Ok(())
    }
}

impl Message {
    /// The id that subscribers see: that of its origin, if it came over a link.
    #[inline]
    pub fn shown_id(&self) -> u64 {
        match self.options() {
            options @ [ORIGIN, ..] => Origin::of(Options(options)).map_or(self.id, |it| it.id),
            _ => self.id,
        }
    }
}

/// The value of the first option if it has this `tag`, and the options after it.
pub(super) fn split_first(options: &[u8], tag: u8) -> Option<(&[u8], &[u8])> {
    postcard::take_from_bytes(options.strip_prefix(&[tag])?).ok()
}

/// `options`, with one more in front.
pub(super) fn prefixed(tag: u8, value: &impl Serialize, options: &[u8]) -> Vec<u8> {
    let value = postcard::to_extend(value, Vec::with_capacity(64)).expect("a Vec takes any value");
    let mut all = Vec::with_capacity(value.len() + options.len() + 4);
    all.put_option(tag, &value);
    all.extend_from_slice(options);
    all
}
