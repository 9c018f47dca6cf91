//! The calls that only MQTT clients make. `mqtt_session` says how those clients differ.

use std::collections::BTreeSet;

use super::budget::Share;
use super::clients::Disconnect;
use super::connect::Connected;
use super::queues::Member;
use super::{
    Ack, ClientId, Connect, Delivery, Engine, Filter, MqttSessions, Name, Qos, QueueKey, Refusal,
    WrongAck,
};
#[cfg(feature = "mqttsn")]
use super::{DropCause, Quoted, Will};

impl Engine {
    /// As [`connect`](Self::connect). A `clean_start` discards the session that the name has.
    pub fn connect_mqtt(
        &mut self,
        mut connect: Connect<'_>,
        clean_start: bool,
    ) -> Result<Connected, Refusal> {
        let permissions = self.admit_client(&mut connect)?;
        let mut discarded = None;
        if let Some(name) = &connect.name {
            let has_ended =
                |&key: &QueueKey| self.queues[key].ends_at(&self.cx.limits) <= self.cx.now.steady;
            discarded = self.queues.session(name).filter(|key| clean_start || has_ended(key));
            discarded.into_iter().for_each(|key| self.delete_queue(key));
            let continues = self.queues.session(name).is_some();
            self.wills
                .take_over(name, continues, &mut self.cx)
                .into_iter()
                .for_each(|it| self.publish_will(it));
            // A new session that would end with its connection is only a watch.
            connect.session.take_if(|session| session.expiry == Some(0) && !continues);
        }
        let connected = self.add_client(connect, permissions, true);
        if discarded.is_some() && !self.cx.journal.has_error() {
            self.clients.block_until_safe(connected.id, 0, self.last_seq(), &mut self.cx.journal);
        }
        Ok(connected)
    }

    /// Whether the CONNACK must wait until the deletion of the client's old session is on disk.
    /// The client has no output meanwhile, and is woken afterwards.
    #[inline]
    pub fn is_output_blocked(&self, id: ClientId) -> bool {
        self.clients[id].outbox().is_blocked()
    }

    /// Keeps the client's new deliveries in their queues, or lets them go again. After that, poll
    /// its output.
    pub fn hold_deliveries(&mut self, id: ClientId, held: bool) {
        self.clients.hold_deliveries(id, held);
    }

    /// Whether the settings have an account's forbidden requests dropped.
    pub fn drops_forbidden(&mut self, account: Option<&str>) -> bool {
        self.cx.accounts.by_key(account).drops_forbidden()
    }

    /// Changes how long the client's session is kept offline, if it has one.
    pub fn set_session_expiry(&mut self, id: ClientId, lifetime: u64) {
        if let Some(key) = self.clients[id].own_queue() {
            self.queues.set_expiry(key, lifetime, &mut self.cx.journal);
        }
    }

    pub fn disconnect_with_will(&mut self, id: ClientId) {
        self.disconnect(id, Disconnect::Lost, None);
    }

    pub fn is_subscribed(&self, id: ClientId, filter: &Filter, group: Option<&Name>) -> bool {
        self.clients[id].is_subscribed(filter, group, &self.queues)
    }

    /// Takes the ack that ends a delivery's exchange: a PUBACK, a PUBCOMP, or a PUBREC that turns the
    /// message down. An unknown packet id is ignored. The wrong ack for a delivery changes nothing.
    #[inline]
    pub fn handle_last_ack(
        &mut self,
        id: ClientId,
        packet_id: u16,
        ack: Ack,
    ) -> Result<(), WrongAck> {
        if let Some(tag) = self.mqtt.take_packet_id(id, packet_id, ack)? {
            if ack != Ack::Pubcomp {
                self.ack(id, tag);
            }
            self.free_packet_id(id, packet_id);
        }
        Ok(())
    }

    /// Finishes a QoS 2 delivery, and has its PUBREL sent, again if need be. Returns whether the
    /// packet id is known.
    pub fn handle_pubrec(&mut self, id: ClientId, packet_id: u16) -> Result<bool, WrongAck> {
        let is_due = match self.mqtt.take_packet_id(id, packet_id, Ack::Pubrec) {
            Err(WrongAck { awaited: Ack::Pubcomp, .. }) => true,
            tag => tag?.inspect(|&tag| self.ack(id, tag)).is_some(),
        };
        let own = self.clients[id].own_queue().map(|key| &self.queues[key]);
        if is_due {
            self.mqtt.send_pubrel(id, own, packet_id, &mut self.clients, &self.cx);
        }
        Ok(is_due || own.is_some_and(|own| self.mqtt.stores(own, packet_id)))
    }

    /// Lets the client publish anew with `packet_id`. Answers `number`.
    pub fn handle_pubrel(&mut self, id: ClientId, number: u64, packet_id: u16) {
        let own = self.clients[id].own_queue().map(|key| &self.queues[key]);
        let seq = own.map_or(0, |own| self.mqtt.handle_pubrel(own, packet_id, &mut self.cx));
        self.answer_when_safe(id, number, seq);
    }

    /// The packet ids of the client's QoS 2 publishes that await their PUBREL.
    pub fn awaiting_pubrel(&self, id: ClientId) -> &BTreeSet<u16> {
        const NONE: &BTreeSet<u16> = &BTreeSet::new();
        self.clients[id]
            .own_queue()
            .and_then(|key| self.mqtt.received(&self.queues[key]))
            .unwrap_or(NONE)
    }

    /// Answers a QoS 2 publish that was seen before, and returns whether it was. For a new one, it
    /// checks that the session can keep the packet id.
    pub(super) fn answer_qos2_resend(
        &mut self,
        id: ClientId,
        number: u64,
        packet_id: u16,
    ) -> Result<bool, Refusal> {
        let own = self.clients[id].own_queue().map(|key| &self.queues[key]);
        if let Some(seq) = own.and_then(|own| self.mqtt.find_resend(own, packet_id)) {
            self.cx.stats.duplicates += 1;
            self.confirm_duplicate(id, number, seq);
            return Ok(true);
        }
        let own = self.mqtt_session_with_room(id)?;
        if self.queues[own].is_durable() {
            self.cx.journal.check().map(|()| false)
        } else {
            Ok(false)
        }
    }

    /// The client's own queue, if the budget has room for another entry in its session state.
    pub(super) fn mqtt_session_with_room(&mut self, id: ClientId) -> Result<QueueKey, Refusal> {
        self.admit_client_state(id, MqttSessions::MOST_GROWTH, Share::Updates)
            .map(|()| self.own_queue(id))
    }

    /// Takes up a session's handshakes and groups. Call it before the session is served.
    pub(super) fn resume_mqtt_session(&mut self, id: ClientId, own: QueueKey) {
        if self.queues[own].backlog().span().is_some() {
            // A restart must be able to tell that some of the backlog may have been sent.
            self.cx.journal.write_now();
        }
        self.mqtt.resend_pubrels(id, &self.queues[own], &mut self.clients, &mut self.cx);
        for (group, subscription) in self.mqtt.shared(own, &self.queues) {
            let Some(key) = MqttSessions::find_group(group, &self.clients[id], &self.queues) else {
                self.mqtt.set_shared(own, group, None, &mut self.queues, &mut self.cx);
                continue;
            };
            self.queues.note_user(key, self.clients[id].account(), false, &mut self.cx.journal);
            self.join(key, Member { client: id, subscription: 0, qos: subscription.qos });
            self.serve(key);
        }
    }

    #[inline(always)]
    pub(super) fn prepare_mqtt_delivery(
        &mut self,
        id: ClientId,
        key: QueueKey,
        delivery: &mut Delivery,
        is_retry: bool,
    ) {
        let (client, queues) = (&self.clients[id], &self.queues);
        self.mqtt.apply_options(delivery, client, key, queues);
        if delivery.qos != Qos::AtMostOnce
            && let Some(seq) =
                self.mqtt.assign_packet_id(client, queues, key, delivery, is_retry, &mut self.cx)
        {
            self.clients.block_until_safe(id, delivery.tag, seq, &mut self.cx.journal);
        }
    }

    #[inline]
    pub(super) fn free_packet_id(&mut self, id: ClientId, packet_id: u16) {
        let own = self.clients[id].own_queue().map(|key| &self.queues[key]);
        self.mqtt.forget_packet_id(own, packet_id, &mut self.cx);
        self.clients.wake_if_backlogged(id);
    }
}

/// The calls that only MQTT-SN clients make. In all else they are MQTT clients.
#[cfg(feature = "mqttsn")]
impl Engine {
    /// Gives a connected client another will, or none.
    pub fn replace_will(&mut self, id: ClientId, will: Option<&Will<'_>>) -> Result<(), Refusal> {
        let client = &self.clients[id];
        if let Some(will) = will {
            client.permissions().check_will(will)?;
            self.cx.limits.check_size(will.payload.len())?;
        }
        self.wills.replace(client, will, &mut self.cx);
        Ok(())
    }

    /// Ends the client's sleep, if it is in one, and gives it a new keep-alive.
    pub fn set_keep_alive(&mut self, id: ClientId, keep_alive: u64) {
        self.end_sleep(id);
        self.clients.set_keep_alive(id, keep_alive);
    }

    /// Makes a dead letter of a delivery that the client will not take. One at QoS 0 is only counted.
    pub fn abandon_delivery(&mut self, id: ClientId, delivery: &Delivery, why: &str) {
        let awaited = match delivery.qos {
            Qos::AtMostOnce => return self.count_undelivered(id),
            Qos::AtLeastOnce => Ack::Puback,
            Qos::ExactlyOnce => Ack::Pubrec,
        };
        if let Ok(Some(tag)) = self.mqtt.take_packet_id(id, delivery.packet_id, awaited) {
            if let Some(in_flight) = self.clients.take_in_flight(id, tag) {
                let settled = self.queues.dead_letter(in_flight, why, &mut self.cx);
                self.settle(settled);
            }
            self.free_packet_id(id, delivery.packet_id);
        }
    }

    /// Counts a QoS 0 delivery that did not reach the client.
    pub fn count_undelivered(&mut self, id: ClientId) {
        let name = Quoted(self.clients[id].name().map_or("", Name::bare));
        self.cx.count_drop(DropCause::Undelivered, &format_args!("client {name}"));
    }

    /// Counts a refusal that is not sent to the client.
    pub fn count_refusal(&mut self, id: ClientId, refusal: &Refusal) {
        self.cx.stats.note_refusal(self.cx.now.steady, refusal);
        self.note_refused(id, refusal);
    }
}
