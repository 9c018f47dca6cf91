//! The calls that only MQTT-SN clients make. In all else they are MQTT clients.

use super::{Ack, ClientId, Delivery, DropCause, Engine, Name, Qos, Quoted, Refusal, Will};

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
