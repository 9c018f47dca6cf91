//! The QoS 2 handshake for a client's publishes.
//!
//! The session keeps a publish's packet id until the client's PUBREL, and a resend with that id is
//! only confirmed. The id is stored in its message's record, and its removal is on disk before the
//! PUBREL is answered. So any prefix of the journal is safe.

use std::collections::BTreeSet;

use super::{MqttSessions, SessionState};
use crate::engine::context::Context;
use crate::engine::journal::ConfirmAfter;
use crate::engine::journal::record::Record;
use crate::engine::queues::Queue;

impl MqttSessions {
    /// The most memory that another packet id or shared subscription can take.
    pub const MOST_GROWTH: usize = Queue::COST + SessionState::COST + SessionState::ENTRY_COST;

    /// The packet ids of the publishes that await their PUBREL.
    pub fn received(&self, own: &Queue) -> Option<&BTreeSet<u16>> {
        self.states.get(&own.id()).map(|state| &state.received)
    }

    /// If a publish is a resend, returns the sequence number that its confirm must wait for.
    pub fn find_resend(&self, own: &Queue, packet_id: u16) -> Option<u64> {
        let state = self.states.get(&own.id())?;
        state.received.contains(&packet_id).then_some(state.changed_at)
    }

    /// Keeps the packet id of message `seq`, and returns what its confirm must wait for. The id gets
    /// a record of its own too, since the message may need none.
    pub fn accept(
        &mut self,
        own: &Queue,
        packet_id: u16,
        seq: u64,
        after: ConfirmAfter,
        cx: &mut Context,
    ) -> (u64, ConfirmAfter) {
        let state = self.set_received(own, packet_id, true, cx);
        if after == ConfirmAfter::Nothing && !own.is_durable() {
            return (seq, after);
        }
        state.changed_at = state.changed_at.max(seq);
        (state.changed_at, ConfirmAfter::Disk)
    }

    /// Frees a packet id, and returns the sequence number that the PUBCOMP must wait for.
    pub fn handle_pubrel(&mut self, own: &Queue, packet_id: u16, cx: &mut Context) -> u64 {
        match self.states.contains_key(&own.id()) {
            true => self.set_received(own, packet_id, false, cx).changed_at,
            false => 0,
        }
    }

    fn set_received(
        &mut self,
        own: &Queue,
        packet_id: u16,
        pending: bool,
        cx: &mut Context,
    ) -> &mut SessionState {
        let record = Record::Received { queue: own.id(), packet_id, pending };
        let state = self.state_mut(own.id(), cx);
        if state.apply(&record) && own.is_durable() {
            state.changed_at = cx.journal.write(&record);
        }
        state
    }
}
