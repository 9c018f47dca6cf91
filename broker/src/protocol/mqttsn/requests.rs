//! What a connected client asks for: to register, publish and subscribe, and to change its will.

use motemq_wire::{Code, Receipt};

use super::codec::ReturnCode::Accepted;
use super::codec::{FilterRef, Outgoing, Publish};
use super::connection::Connection;
use super::topics::parse_topic;
use super::will::Will;
use crate::engine::{self, ClientId, Engine, Qos, Refusal, SendRetained, Subscription, Topic};

impl Connection {
    pub(super) fn register(&mut self, engine: &mut Engine, packet_id: u16, name: &[u8]) {
        let topic_id = parse_topic(engine, name).and_then(|it| self.topics.register(engine, it));
        let id = *topic_id.as_ref().unwrap_or(&0);
        self.topics.set_known(id, true);
        let regack = Outgoing::Regack { topic_id: id, packet_id, code: Accepted };
        self.respond(engine, regack, topic_id.map(drop));
    }

    /// A PUBACK rejects a publish at any QoS but -1 (section 6.6).
    pub(super) fn publish(&mut self, engine: &mut Engine, packet: &Publish<'_>) {
        let &Publish { dup, qos, topic, packet_id, .. } = packet;
        let puback = Outgoing::Puback { topic_id: topic.field(), packet_id, code: Accepted };
        let response = match qos {
            Some(Qos::AtLeastOnce) => Some(puback),
            Some(Qos::ExactlyOnce) => Some(Outgoing::Pubrec(packet_id)),
            _ => None,
        };
        if response.is_some_and(|it| self.responses.is_full() || (dup && self.responses.owes(&it)))
        {
            return;
        }
        let number = response.map(|response| self.responses.reserve_either(response, puback));
        let topic = self.topics.resolve(engine, topic);
        let Err(refusal) = topic.and_then(|it| publish(engine, self.id, &it, packet, number))
        else {
            return;
        };
        match number {
            Some(number) => engine.refuse(self.id, number, refusal),
            None if qos.is_none() || self.responses.is_full() => {
                engine.count_refusal(self.id, &refusal)
            }
            None => self.respond(engine, puback, Err(refusal)),
        }
    }

    pub(super) fn subscribe(
        &mut self,
        engine: &mut Engine,
        (dup, qos, packet_id): (bool, Qos, u16),
        filter: FilterRef<'_>,
    ) {
        let suback = |topic_id| Outgoing::Suback { qos, topic_id, packet_id, code: Accepted };
        let named = self.topics.resolve_filter(engine, filter).and_then(|resolved| {
            let topic_id = match filter {
                FilterRef::Predefined(id) => id,
                FilterRef::Name(_) if !resolved.contains(['+', '#']) => {
                    self.topics.register(engine, Topic::stored(&resolved))?
                }
                _ => 0,
            };
            Ok((resolved, topic_id))
        });
        let (resolved, topic_id) = match named {
            Ok(named) => named,
            Err(refusal) => return self.respond(engine, suback(0), Err(refusal)),
        };
        let number = self.responses.reserve(suback(topic_id));
        // A SUBSCRIBE that is only sent again must not bring the retained values twice.
        let retained = if dup { SendRetained::IfNew } else { SendRetained::Always };
        let subscription = Subscription::plain(qos);
        match engine.try_subscribe(self.id, number, resolved, None, subscription, retained) {
            Ok(()) if matches!(filter, FilterRef::Name(_)) => self.topics.set_known(topic_id, true),
            Ok(()) => {}
            Err(refusal) => engine.refuse(self.id, number, refusal),
        }
    }

    /// An UNSUBACK has no return code, so a bad filter gets one too.
    pub(super) fn unsubscribe(
        &mut self,
        engine: &mut Engine,
        packet_id: u16,
        filter: FilterRef<'_>,
    ) {
        let number = self.responses.reserve(Outgoing::Unsuback(packet_id));
        match self.topics.resolve_filter(engine, filter) {
            Ok(filter) => engine.unsubscribe(self.id, number, filter, None),
            Err(refusal) => engine.refuse(self.id, number, refusal),
        }
    }

    /// A will that is refused leaves the earlier one in place.
    pub(super) fn replace_will(&mut self, engine: &mut Engine, will: Will) -> Result<(), Refusal> {
        // An equal will would still cost a write, since a sleep has changed its stored delay.
        if will != self.will {
            engine.replace_will(self.id, will.for_engine().as_ref())?;
            self.will = will;
        }
        Ok(())
    }

    /// Answers a request that the disk has no part in. The list of responses must not be full.
    pub(super) fn respond(
        &mut self,
        engine: &mut Engine,
        response: Outgoing<'static>,
        result: Result<(), Refusal>,
    ) {
        let number = self.responses.reserve(response);
        match result {
            Ok(()) => engine.done(self.id, number),
            Err(refusal) => engine.refuse(self.id, number, refusal),
        }
    }
}

/// Passes a PUBLISH to the engine. From QoS 1 up it has a `number`, which the engine confirms.
pub fn publish(
    engine: &mut Engine,
    client: ClientId,
    topic: &Topic,
    packet: &Publish<'_>,
    number: Option<u64>,
) -> Result<(), Refusal> {
    let qos2_packet_id = (packet.qos == Some(Qos::ExactlyOnce)).then_some(packet.packet_id);
    if qos2_packet_id == Some(0) {
        return Err(Refusal::new(Code::PROTOCOL, "a QoS 2 publish needs a message id above 0"));
    }
    let publish = engine::Publish {
        topic,
        options: &[],
        payload: packet.payload,
        retain: packet.retain,
        due: None,
        ttl: None,
        receipt: number.map(|number| Receipt { number, behind: 0 }),
    };
    engine.try_publish(client, &publish, qos2_packet_id)
}
