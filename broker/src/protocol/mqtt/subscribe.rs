//! SUBSCRIBE and UNSUBSCRIBE.

use motemq_wire::Code;
use motemq_wire::topic::check_filter;
use mqtt5_protocol::packet::subscribe::{RetainHandling, SubscribePacket, SubscriptionOptions};
use mqtt5_protocol::packet::unsubscribe::UnsubscribePacket;
use mqtt5_protocol::{QoS, ReasonCode};

use super::Mqtt;
use super::codec::{self, Version, first};
use super::error::PacketError;
use crate::engine::{
    ClientId, Engine, Filter, Name, Qos, Quoted, Refusal, SendRetained, Subscription,
};

impl Mqtt {
    pub(super) fn subscribe(
        &mut self,
        engine: &mut Engine,
        id: ClientId,
        packet: &SubscribePacket,
    ) -> Result<(), PacketError> {
        let subscription_id = match packet.properties.subscription_identifiers()[..] {
            [] => 0,
            [subscription_id] if subscription_id > 0 => subscription_id,
            _ => {
                let why = "give one subscription identifier, above 0 (section 3.8.2.1.2)";
                return Err(PacketError::violation(why));
            }
        };
        // A packet that breaks a rule anywhere does nothing at all.
        self.check_answerable(packet.filters.len())?;
        for asked in &packet.filters {
            let (_, share) = split(&asked.filter)?;
            if self.peer.version != Version::V5
                && asked.options != SubscriptionOptions::new(asked.options.qos)
            {
                return Err(PacketError::malformed("reserved bits are set (3.1.1 [MQTT-3-8.3-4])"));
            }
            if share.is_some() && asked.options.no_local {
                return Err(PacketError::violation(
                    "No Local on a shared subscription [MQTT-3.8.3-4]",
                ));
            }
        }

        // Small clients take the next packet for their SUBACK, so no delivery may overtake it.
        if !self.is_peer_broker {
            self.holds_deliveries = true;
            engine.hold_deliveries(id, true);
        }
        for (index, asked) in packet.filters.iter().enumerate() {
            let SubscriptionOptions { qos, no_local, retain_as_published, retain_handling } =
                asked.options;
            let (filter, share) = split(&asked.filter)?;
            // A group hands a message to another member when one leaves, which QoS 2 forbids
            // [MQTT-4.8.2-5]. A broker may grant less than was asked for (section 3.8.4).
            let qos = from_mqtt(qos).min(share.map_or(Qos::ExactlyOnce, |_| Qos::AtLeastOnce));
            let granted = [ReasonCode::Success, ReasonCode::GrantedQoS1, ReasonCode::GrantedQoS2];
            let last = index + 1 == packet.filters.len();
            let number = self.responses.reserve_part(
                first::SUBACK,
                packet.packet_id,
                granted[qos as usize],
                last,
            )?;
            // A bridge must not get its own messages back, and passes the RETAIN flag on.
            let no_local = no_local || (self.is_bridge && share.is_none());
            let retain_as_published = retain_as_published || self.is_bridge;
            let subscription =
                Subscription { qos, no_local, retain_as_published, id: subscription_id };
            let retained = match retain_handling {
                RetainHandling::SendAtSubscribe => SendRetained::Always,
                RetainHandling::SendAtSubscribeIfNew => SendRetained::IfNew,
                RetainHandling::DoNotSend => SendRetained::Never,
            };
            let subscribed = names(engine, filter, share).and_then(|(filter, group)| {
                engine.try_subscribe(id, number, filter, group, subscription, retained)
            });
            match subscribed {
                Ok(()) => {}
                // 3.1 has no code for a failure.
                Err(refusal) if self.peer.version == Version::V31 => return Err(refusal.into()),
                Err(refusal) => {
                    let code = match refusal.code {
                        Code::INVALID_NAME => ReasonCode::TopicFilterInvalid,
                        code => super::error::reason_code(code),
                    };
                    self.responses.set_code(number, code);
                    engine.refuse(id, number, refusal);
                }
            }
        }
        Ok(())
    }

    pub(super) fn unsubscribe(
        &mut self,
        engine: &mut Engine,
        id: ClientId,
        packet: &UnsubscribePacket,
    ) -> Result<(), PacketError> {
        self.check_answerable(packet.filters.len())?;
        let filters: Vec<_> = packet.filters.iter().map(|f| split(f)).collect::<Result<_, _>>()?;
        for (index, &(filter, share)) in filters.iter().enumerate() {
            // The filter is not checked against the limits, since they may have been higher when
            // the client subscribed.
            let (filter, group) = (Filter::stored(filter), share.map(Name::stored));
            let code = match engine.is_subscribed(id, &filter, group.as_ref()) {
                true => ReasonCode::Success,
                false => ReasonCode::NoSubscriptionExisted,
            };
            let last = index + 1 == filters.len();
            let number =
                self.responses.reserve_part(first::UNSUBACK, packet.packet_id, code, last)?;
            engine.unsubscribe(id, number, filter, group);
        }
        Ok(())
    }

    fn check_answerable(&self, filters: usize) -> Result<(), Refusal> {
        if self.peer.takes(3 + filters) {
            return Ok(());
        }
        let why = "the answer would be over the client's maximum packet size; send fewer filters";
        Err(Refusal::new(Code::TOO_LARGE, why))
    }
}

pub fn from_mqtt(qos: QoS) -> Qos {
    match qos {
        QoS::AtMostOnce => Qos::AtMostOnce,
        QoS::AtLeastOnce => Qos::AtLeastOnce,
        QoS::ExactlyOnce => Qos::ExactlyOnce,
    }
}

/// Checks a filter by MQTT's rules, and takes the name off a `$share/NAME/FILTER`.
fn split(text: &str) -> Result<(&str, Option<&str>), PacketError> {
    codec::text(text.as_bytes())?;
    let (filter, share) = match text.strip_prefix("$share/").map(|rest| rest.split_once('/')) {
        None => (text, None),
        Some(Some((name, filter))) if !name.is_empty() && !name.contains(['+', '#']) => {
            (filter, Some(name))
        }
        Some(_) => {
            return Err(PacketError::violation(format_args!(
                "bad filter {}: write $share/NAME/FILTER [MQTT-4.8.2-1] [MQTT-4.8.2-2]",
                Quoted(text)
            )));
        }
    };
    check_filter(filter).map_err(|error| {
        PacketError::violation(format_args!("bad filter {}: {error} (section 4.7)", Quoted(text)))
    })?;
    Ok((filter, share))
}

fn names(
    engine: &Engine,
    filter: &str,
    share: Option<&str>,
) -> Result<(Filter, Option<Name>), Refusal> {
    Ok((Filter::parse(filter, engine.limits().max_topic)?, share.map(Name::group).transpose()?))
}
