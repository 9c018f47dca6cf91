//! What a resumable client's session holds besides its messages and filters.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::model::{Charge, Meter, Subscription};
use crate::engine::record::{QueueId, Record, Sent};

#[derive(Debug)]
pub struct Ledger {
    /// The tickets of deliveries that must keep them across connections.
    sent: BTreeMap<u16, Sent>,
    by_seq: BTreeMap<u64, u16>,
    /// The tickets of exactly-once publishes that the client has yet to free.
    received: BTreeSet<u16>,
    /// The groups that it is subscribed to. Some may have been deleted since.
    shares: BTreeMap<QueueId, Subscription>,
    /// The sequence number of the latest record about a ticket.
    pub changed_at: u64,
    charge: Charge,
}

impl Ledger {
    /// An entry in a tree whose nodes are about half full.
    pub const ENTRY_COST: usize = 48;
    /// The struct, and the first node of a tree.
    pub const COST: usize = size_of::<Self>() + 256;

    pub fn new(meter: &Meter) -> Self {
        let (sent, by_seq, received, shares) = Default::default();
        Self { sent, by_seq, received, shares, changed_at: 0, charge: meter.charge(Self::COST) }
    }

    #[inline]
    pub fn has_sent(&self, ticket: u16) -> bool {
        self.sent.contains_key(&ticket)
    }

    /// The ticket that message `seq` went out under.
    #[inline]
    pub fn sent_as(&self, seq: u64) -> Option<(u16, Sent)> {
        self.by_seq.get(&seq).map(|ticket| (*ticket, self.sent[ticket]))
    }

    /// In the order of their messages.
    pub fn sent(&self) -> impl Iterator<Item = (u16, Sent)> {
        self.by_seq.values().map(|ticket| (*ticket, self.sent[ticket]))
    }

    pub fn set_sent(&mut self, ticket: u16, sent: Option<Sent>) {
        if let Some(old) = self.sent.remove(&ticket) {
            self.by_seq.remove(&old.seq);
        }
        if let Some(sent) = sent {
            // Replaying the journal over a later snapshot can show a message under two tickets.
            if let Some(other) = self.by_seq.insert(sent.seq, ticket) {
                self.sent.remove(&other);
            }
            self.sent.insert(ticket, sent);
        }
        self.recount();
    }

    pub fn received(&self) -> &BTreeSet<u16> {
        &self.received
    }

    /// Returns whether that changed anything.
    pub fn set_received(&mut self, ticket: u16, held: bool) -> bool {
        let changed =
            if held { self.received.insert(ticket) } else { self.received.remove(&ticket) };
        self.recount();
        changed
    }

    pub fn replace_received(&mut self, tickets: Vec<u16>) {
        self.received = tickets.into_iter().collect();
        self.recount();
    }

    pub fn shares(&self) -> &BTreeMap<QueueId, Subscription> {
        &self.shares
    }

    /// Returns what was there before.
    pub fn set_share(&mut self, group: QueueId, new: Option<Subscription>) -> Option<Subscription> {
        let before = match new {
            Some(subscription) => self.shares.insert(group, subscription),
            None => self.shares.remove(&group),
        };
        self.recount();
        before
    }

    /// All of it, for a snapshot.
    pub fn records(&self, queue: QueueId) -> impl Iterator<Item = Record<'static>> {
        let sent = (self.sent()).map(move |(ticket, sent)| Record::Sent {
            queue,
            ticket,
            sent: Some(sent),
        });
        let shares = self.shares.iter().map(move |(&group, &subscription)| Record::Shared {
            queue,
            group,
            subscription: Some(subscription),
        });
        let tickets = self.received.iter().copied().collect();
        sent.chain(shares).chain([Record::AllReceived { queue, tickets }])
    }

    fn recount(&mut self) {
        let entries = 2 * self.sent.len() + self.received.len() + self.shares.len();
        self.charge.set(Self::COST + entries * Self::ENTRY_COST);
    }
}
