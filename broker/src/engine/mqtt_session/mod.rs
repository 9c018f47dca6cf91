//! What only MQTT clients need: packet ids, the QoS 2 handshake and shared subscriptions.
//!
//! An MQTT client differs from others in these ways:
//!
//! - Its deliveries have packet ids, may be QoS 2, and never time out.
//! - Its session remembers the groups that it joins. A group that only MQTT clients have joined is
//!   ephemeral: it ends with the last of their sessions.
//! - It is closed where another client would be refused after the fact.
//!
//! A build without the feature `mqtt` keeps only this file and `state`. It loads and saves the
//! sessions, so that they are still whole when a build with MQTT opens the data folder again.

#[cfg(feature = "mqtt")]
mod incoming;
#[cfg(feature = "mqtt")]
mod outgoing;
mod state;
#[cfg(feature = "mqtt")]
mod subscriptions;

use std::collections::BTreeMap;

use crate::engine::context::Context;
use crate::engine::journal::record::{QueueId, Receipt, Record, Records};
use crate::engine::model::Qos;
use crate::engine::queues::{Queue, Queues};
#[cfg(feature = "mqtt")]
pub use outgoing::{Ack, PUBREL, WrongAck};
use state::SessionState;

#[derive(Debug, Default)]
pub struct MqttSessions {
    /// By the id of the client's own queue. Most sessions never need an entry.
    states: BTreeMap<QueueId, Box<SessionState>>,
    #[cfg(feature = "mqtt")]
    outgoing: outgoing::Outgoing,
}

impl MqttSessions {
    /// Whether message `seq` is in a QoS 2 handshake, which must complete even if it has expired.
    pub fn is_in_handshake(&self, queue: &Queue, seq: u64) -> bool {
        let sent = self.states.get(&queue.id()).and_then(|state| state.sent_as(seq));
        sent.is_some_and(|(_, sent)| sent.qos == Qos::ExactlyOnce)
    }

    /// Roughly the memory that a session's state takes, with the groups that it keeps alive.
    pub fn cost(&self, own: &Queue) -> usize {
        self.states.get(&own.id()).map_or(0, |it| it.charge.bytes() + it.shared.len() * Queue::COST)
    }

    /// Forgets a session or a watch that is being deleted, and takes it out of its groups.
    pub fn remove(&mut self, id: QueueId, queues: &mut Queues, cx: &Context) {
        for group in self.states.remove(&id).iter().flat_map(|state| state.shared.keys()) {
            queues.count_sessions(*group, -1, cx);
        }
    }

    /// A session's state, for a snapshot.
    pub fn records(&self, id: QueueId) -> Records {
        self.states.get(&id).map(|state| state.records(id)).unwrap_or_default()
    }

    /// Applies a stored record, if it is about a session's state.
    pub fn restore(&mut self, record: &Record<'_>, queues: &mut Queues, cx: &Context) {
        match *record {
            Record::Message(ref stored) => {
                if let Some((queue, packet_id)) = stored.receipt.and_then(Receipt::packet_id) {
                    self.restore(&Record::Received { queue, packet_id, pending: true }, queues, cx);
                }
            }
            Record::Deleted { queue } => drop(self.states.remove(&queue)),
            Record::Shared { queue, .. }
            | Record::Sent { queue, .. }
            | Record::Received { queue, .. }
            | Record::AllReceived { queue, .. } => {
                let Some(key) = queues.stored_session(queue) else { return };
                self.state_mut(queue, cx).apply(record);
                if let Record::Shared { subscription: Some(subscription), .. } = *record {
                    queues.note_options(key, subscription);
                }
            }
            _ => {}
        }
    }

    /// Counts the restored sessions in their groups.
    pub fn start(&mut self, queues: &mut Queues, cx: &Context) {
        self.states.retain(|&id, _| queues.stored(id).is_some());
        for group in self.states.values().flat_map(|state| state.shared.keys()) {
            queues.count_sessions(*group, 1, cx);
        }
    }

    fn state_mut(&mut self, id: QueueId, cx: &Context) -> &mut SessionState {
        self.states.entry(id).or_insert_with(|| Box::new(SessionState::new(cx.budget.state())))
    }
}
