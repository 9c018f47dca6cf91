//! What one MQTT session holds besides its messages and filters.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::journal::record::{QueueId, Record, Records, Sent};
use crate::engine::model::{Charge, Meter, Subscription};

#[derive(Debug)]
pub struct SessionState {
    /// The deliveries that must keep their packet ids across connections.
    pub(super) sent: BTreeMap<u16, Sent>,
    pub(super) sent_by_seq: BTreeMap<u64, u16>,
    /// The packet ids of the client's QoS 2 publishes that await their PUBREL.
    pub(super) received: BTreeSet<u16>,
    /// Its shared subscriptions. Some of the groups may have been deleted since.
    pub(super) shared: BTreeMap<QueueId, Subscription>,
    /// The sequence number of the latest record about a packet id.
    #[cfg(feature = "mqtt")]
    pub(super) changed_at: u64,
    pub(super) charge: Charge,
}

impl SessionState {
    /// An entry in a tree whose nodes are about half full.
    pub const ENTRY_COST: usize = 48;
    /// The struct, and the first node of a tree.
    pub const COST: usize = size_of::<Self>() + 256;

    pub fn new(meter: &Meter) -> Self {
        Self {
            sent: BTreeMap::new(),
            sent_by_seq: BTreeMap::new(),
            received: BTreeSet::new(),
            shared: BTreeMap::new(),
            #[cfg(feature = "mqtt")]
            changed_at: 0,
            charge: meter.charge(Self::COST),
        }
    }

    /// The stored packet ids, in the order of their messages.
    pub fn sent(&self) -> impl Iterator<Item = (u16, Sent)> {
        self.sent_by_seq.values().map(|packet_id| (*packet_id, self.sent[packet_id]))
    }

    /// The stored packet id of message `seq`.
    #[inline]
    pub fn sent_as(&self, seq: u64) -> Option<(u16, Sent)> {
        self.sent_by_seq.get(&seq).map(|packet_id| (*packet_id, self.sent[packet_id]))
    }

    /// Makes the change that a record states. Returns whether anything is different now.
    pub fn apply(&mut self, record: &Record<'_>) -> bool {
        let changed = match *record {
            Record::Sent { packet_id, sent, .. } => {
                self.set_sent(packet_id, sent);
                true
            }
            Record::Received { packet_id, pending: true, .. } => self.received.insert(packet_id),
            Record::Received { packet_id, .. } => self.received.remove(&packet_id),
            Record::AllReceived { ref packet_ids, .. } => {
                self.received = packet_ids.iter().copied().collect();
                true
            }
            Record::Shared { group, subscription: Some(new), .. } => {
                self.shared.insert(group, new) != Some(new)
            }
            Record::Shared { group, .. } => self.shared.remove(&group).is_some(),
            _ => false,
        };
        let entries = 2 * self.sent.len() + self.received.len() + self.shared.len();
        self.charge.set(Self::COST + entries * Self::ENTRY_COST);
        changed
    }

    /// The whole state, for a snapshot.
    pub fn records(&self, queue: QueueId) -> Records {
        let sent = self.sent().map(|(packet_id, sent)| Record::Sent {
            queue,
            packet_id,
            sent: Some(sent),
        });
        let shared = self.shared.iter().map(|(&group, &it)| Record::Shared {
            queue,
            group,
            subscription: Some(it),
        });
        let packet_ids = self.received.iter().copied().collect();
        sent.chain(shared).chain([Record::AllReceived { queue, packet_ids }]).collect()
    }

    fn set_sent(&mut self, packet_id: u16, sent: Option<Sent>) {
        self.sent.remove(&packet_id).and_then(|old| self.sent_by_seq.remove(&old.seq));
        if let Some(sent) = sent {
            // Replaying the journal over a later snapshot can show a message with two packet ids.
            self.sent_by_seq.insert(sent.seq, packet_id).and_then(|other| self.sent.remove(&other));
            self.sent.insert(packet_id, sent);
        }
    }
}
