//! The packet ids of deliveries, and the QoS 2 handshake for them.
//!
//! A delivery's packet id follows from its sequence number, so it is the same after a crash without
//! having been stored. The session stores the exceptions: an id that had to differ, and every QoS 2
//! id. Two rules make any prefix of the journal safe:
//!
//! - A QoS 2 delivery leaves only when its packet id is on disk.
//! - Its PUBREL leaves only when the progress that finishes its message is on disk. So a stored id
//!   means "send the message again" if that is still queued, and "send the PUBREL again" if not.

use std::collections::BTreeSet;
use std::rc::Rc;

use foldhash::fast::FixedState;

use super::MqttSessions;
use crate::engine::clients::{Client, Clients};
use crate::engine::context::Context;
use crate::engine::journal::record::{QueueId, Record, Sent};
use crate::engine::model::{Charge, ClientId, Delivery, Message, Output, Qos, QueueKey};
use crate::engine::queues::{Member, Queue, Queues};

/// A PUBREL comes out of the engine as [`Output::Done`], numbered this plus its packet id.
pub const PUBREL: u64 = 1 << 63;
/// Stands in for the tag of a delivery that is finished, and awaits only its PUBCOMP.
const AWAITS_PUBCOMP: u64 = 0;
/// Marks the tag of a QoS 2 delivery.
const AWAITS_PUBREC: u64 = 1 << 63;
/// The step to another packet id. It is prime, and longer than any run of ids in use.
const STRIDE: u64 = 16_411;

/// A client's answer to a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ack {
    Puback,
    Pubrec,
    Pubcomp,
}

/// A client has answered a delivery with another ack than the one that is next.
#[derive(Clone, Copy, Debug)]
pub struct WrongAck {
    pub got: Ack,
    pub awaited: Ack,
}

#[derive(Debug, Default)]
pub struct Outgoing {
    /// By client slot.
    in_use: Vec<Option<Box<PacketIds>>>,
    /// The PUBRELs that wait for their sessions' progress to be saved.
    pubrels: Vec<(ClientId, u16)>,
    /// The sessions that were online at the last crash. Their messages up to `crashed_at` may have
    /// been sent already.
    interrupted: BTreeSet<QueueId>,
    crashed_at: u64,
}

/// The broker chooses the keys, so they need no random seed. With one, the table's capacity, and
/// so the memory that is counted, would differ between two runs of one simulation.
type Tags = std::collections::HashMap<u16, u64, FixedState>;

/// The tag of the delivery behind each packet id that a client has yet to answer.
#[derive(Debug)]
struct PacketIds {
    tags: Tags,
    charge: Charge,
}

impl MqttSessions {
    /// Whether a message from queue `key` fits a client's largest packet.
    #[inline(always)]
    pub fn fits(
        &self,
        client: &Client,
        key: QueueKey,
        member: Member,
        message: &Rc<Message>,
        failures: u32,
        queues: &Queues,
    ) -> bool {
        client.settings().max_frame == usize::MAX || {
            // Subscription ids and properties can take any amount of room.
            let mut delivery = Delivery::new(message.clone(), member.qos, 0, failures);
            self.apply_options(&mut delivery, client, key, queues);
            client.fits(&delivery)
        }
    }

    /// An MQTT client's window counts these.
    #[inline(always)]
    pub fn packet_ids_in_use(&self, id: ClientId) -> usize {
        let in_use = self.outgoing.in_use.get(id.slot()).and_then(Option::as_ref);
        in_use.map_or(0, |it| it.tags.len())
    }

    /// Gives a delivery from `queue` its packet id. Returns the sequence number that a QoS 2
    /// delivery must wait for.
    #[inline]
    pub fn assign_packet_id(
        &mut self,
        client: &Client,
        queues: &Queues,
        key: QueueKey,
        delivery: &mut Delivery,
        is_retry: bool,
        cx: &mut Context,
    ) -> Option<u64> {
        let (queue, seq) = (&queues[key], delivery.message.seq);
        let state = client.own_queue().and_then(|own| self.states.get(&queues[own].id()));
        let is_stored = client.own_queue() == Some(key) && queue.is_durable();
        let earlier = state.filter(|_| is_stored).and_then(|state| state.sent_as(seq));
        let maybe_sent =
            seq <= self.outgoing.crashed_at && self.outgoing.interrupted.contains(&queue.id());
        let tags = self.outgoing.tags(client.id(), cx);

        let candidate = |steps: u64| ((seq + steps * STRIDE) % u64::from(u16::MAX)) as u16 + 1;
        let mut steps = 0;
        if let Some((packet_id, sent)) = earlier {
            (delivery.packet_id, delivery.qos) = (packet_id, sent.qos);
        } else {
            // The search ends, since the window and the stored ids take at most three quarters.
            let is_taken =
                |id| tags.contains_key(&id) || state.is_some_and(|it| it.sent.contains_key(&id));
            while is_taken(candidate(steps)) {
                steps += 1;
            }
            delivery.packet_id = candidate(steps);
            if is_retry {
                // Had it gone out at QoS 2, its packet id would be stored.
                delivery.qos = Qos::AtLeastOnce;
            }
        }
        let is_qos2 = delivery.qos == Qos::ExactlyOnce;
        tags.insert(delivery.packet_id, delivery.tag | if is_qos2 { AWAITS_PUBREC } else { 0 });
        if is_retry || earlier.is_some() || (maybe_sent && !is_qos2) {
            delivery.attempt = delivery.attempt.max(2);
        }
        if is_stored && earlier.is_none() && (is_qos2 || steps > 0) {
            self.set_sent(
                queue.id(),
                delivery.packet_id,
                Some(Sent { seq, qos: delivery.qos }),
                cx,
            );
        }
        is_qos2.then(|| if is_stored { self.state_mut(queue.id(), cx).changed_at } else { 0 })
    }

    /// Takes a packet id out of use if `got` is the ack that it awaits, and returns its delivery's
    /// tag. Returns `None` if the id is not in use.
    #[inline]
    pub fn take_packet_id(
        &mut self,
        id: ClientId,
        packet_id: u16,
        got: Ack,
    ) -> Result<Option<u64>, WrongAck> {
        let Some(Some(ids)) = self.outgoing.in_use.get_mut(id.slot()) else { return Ok(None) };
        let Some(tag) = ids.tags.remove(&packet_id) else { return Ok(None) };
        let awaited = match tag {
            AWAITS_PUBCOMP => Ack::Pubcomp,
            AWAITS_PUBREC.. => Ack::Pubrec,
            _ => Ack::Puback,
        };
        if got != awaited {
            ids.tags.insert(packet_id, tag);
            return Err(WrongAck { got, awaited });
        }
        Ok(Some(tag & !AWAITS_PUBREC))
    }

    /// Takes the packet id of a delivery that was never sent out of use.
    pub fn withdraw_packet_id(&mut self, id: ClientId, packet_id: u16) {
        if let Some(Some(ids)) = self.outgoing.in_use.get_mut(id.slot()) {
            ids.tags.remove(&packet_id);
        }
    }

    /// Removes a packet id that was taken from its session too, if that stores it.
    #[inline]
    pub fn forget_packet_id(&mut self, own: Option<&Queue>, packet_id: u16, cx: &mut Context) {
        if let Some(own) = own.filter(|own| self.stores(own, packet_id)) {
            self.set_sent(own.id(), packet_id, None, cx);
        }
    }

    /// Sends the PUBREL for a finished QoS 2 delivery, as soon as that is safe.
    pub fn send_pubrel(
        &mut self,
        id: ClientId,
        own: Option<&Queue>,
        packet_id: u16,
        clients: &mut Clients,
        cx: &Context,
    ) {
        self.outgoing.tags(id, cx).insert(packet_id, AWAITS_PUBCOMP);
        if own.is_some_and(|own| self.stores(own, packet_id)) && !cx.journal.waits_for_snapshots() {
            return self.outgoing.pubrels.push((id, packet_id));
        }
        clients.answer(id, Output::Done { number: PUBREL + u64::from(packet_id) }, cx.now.steady);
    }

    /// Sends a returning client the PUBRELs for the messages that its session no longer has.
    pub fn resend_pubrels(
        &mut self,
        id: ClientId,
        own: &Queue,
        clients: &mut Clients,
        cx: &mut Context,
    ) {
        let is_queued = |seq| {
            own.retries().get(seq).is_some_and(|retry| retry.due.is_some())
                || own.backlog().first_seq().is_some_and(|first| first <= seq)
        };
        let sent = self.states.get(&own.id()).into_iter().flat_map(|state| state.sent());
        for (packet_id, sent) in sent.filter(|(_, sent)| !is_queued(sent.seq)).collect::<Vec<_>>() {
            match sent.qos {
                Qos::ExactlyOnce => self.send_pubrel(id, Some(own), packet_id, clients, cx),
                _ => self.set_sent(own.id(), packet_id, None, cx),
            }
        }
    }

    pub fn has_pubrels(&self) -> bool {
        !self.outgoing.pubrels.is_empty()
    }

    /// Saves the progress that the waiting PUBRELs need, and has them sent when that is safe. A
    /// session needs one record, however many of its PUBRELs wait.
    pub fn save_for_pubrels(
        &mut self,
        queues: &mut Queues,
        clients: &mut Clients,
        cx: &mut Context,
    ) {
        for (id, packet_id) in std::mem::take(&mut self.outgoing.pubrels) {
            if let Some(key) = clients.is_open(id).then(|| clients[id].own_queue()).flatten() {
                while !queues.save(key, |queue| clients.unacked(queue), cx) {}
                let (number, seq) = (PUBREL + u64::from(packet_id), cx.journal.last_seq());
                clients.answer_when_safe(id, number, seq, &mut cx.journal);
            }
        }
    }

    /// Notes that a session was online when the broker crashed, with messages up to `last_seq`.
    pub fn note_interrupted(&mut self, session: QueueId, last_seq: u64) {
        self.outgoing.interrupted.insert(session);
        self.outgoing.crashed_at = last_seq;
    }

    /// Forgets the packet ids of a connection that has ended.
    pub fn release(&mut self, id: ClientId) {
        self.outgoing.in_use.get_mut(id.slot()).map(Option::take);
    }

    /// Frees the spare capacity that a burst left behind, and counts what is left.
    pub fn shrink(&mut self) {
        for slot in &mut self.outgoing.in_use {
            slot.take_if(|ids| ids.tags.is_empty());
            if let Some(ids) = slot {
                ids.tags.shrink_to_fit();
                ids.recount();
            }
        }
    }

    /// Whether a session stores a packet id, for a message or a PUBREL that may be sent again.
    #[inline]
    pub fn stores(&self, own: &Queue, packet_id: u16) -> bool {
        self.states.get(&own.id()).is_some_and(|state| state.sent.contains_key(&packet_id))
    }

    fn set_sent(&mut self, queue: QueueId, packet_id: u16, sent: Option<Sent>, cx: &mut Context) {
        let record = Record::Sent { queue, packet_id, sent };
        let state = self.state_mut(queue, cx);
        state.apply(&record);
        state.changed_at = cx.journal.write(&record);
    }
}

impl Outgoing {
    #[inline]
    fn tags(&mut self, id: ClientId, cx: &Context) -> &mut Tags {
        if self.in_use.len() <= id.slot() {
            self.in_use.resize_with(id.slot() + 1, || None);
        }
        let new =
            || Box::new(PacketIds { tags: Tags::default(), charge: cx.budget.lists().charge(0) });
        let ids = self.in_use[id.slot()].get_or_insert_with(new);
        if ids.tags.len() == ids.tags.capacity() {
            ids.tags.reserve(1);
            ids.recount();
        }
        &mut ids.tags
    }
}

impl PacketIds {
    fn recount(&mut self) {
        // A table has eight slots for every seven entries, and a control byte for each slot.
        self.charge.set(self.tags.capacity() * (size_of::<(u16, u64)>() + 1) * 8 / 7);
    }
}
