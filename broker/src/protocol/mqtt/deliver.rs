//! PUBLISH, to a client.

use foldhash::HashMap;
use mqtt5_protocol::PropertyId;

use super::codec::{self, Version, first};
use super::{Mqtt, properties};
use crate::engine::{Charge, Delivery, Engine, Qos, Topic};
use crate::typed;

/// The most topic aliases that the broker sets on a connection.
const MAX_ALIASES: u16 = 64;
/// The size of the alias property.
const ALIAS_LEN: usize = 3;

/// The aliases that the broker has set. The first topics get them, and keep them.
pub struct OutgoingAliases {
    aliases: HashMap<Topic, u16>,
    max: u16,
    charge: Charge,
    /// No alias is added while the broker's lasting state is over this many bytes.
    ceiling: usize,
}

impl Mqtt {
    /// Appends a PUBLISH, all but its payload.
    #[inline]
    pub(super) fn put_delivery(&mut self, delivery: &Delivery, out: &mut Vec<u8>) {
        let Delivery { ref message, qos, retain, packet_id, attempt, .. } = *delivery;
        let mut topic: &str = &message.topic;
        let (mut listed, mut alias) = (None, None);
        if self.peer.version == Version::V5 {
            let len = properties_len(delivery);
            if let Some(outgoing_aliases) = &mut self.outgoing_aliases
                && self.peer.takes(remaining(delivery, topic, Some(len + ALIAS_LEN)))
                && let Some((number, known)) = outgoing_aliases.find(&message.topic)
            {
                (alias, topic) = (Some(number), if known { "" } else { topic });
            }
            listed = Some(len + alias.map_or(0, |_| ALIAS_LEN));
        }

        let dup = if attempt > 1 && qos != Qos::AtMostOnce { first::DUP } else { 0 };
        out.push(first::PUBLISH | dup | (qos as u8) << 1 | u8::from(retain));
        codec::put_varint(remaining(delivery, topic, listed), |byte| out.push(byte));
        put_u16(topic.len() as u16, out);
        if codec::is_clean(topic) {
            out.extend_from_slice(topic.as_bytes());
        } else {
            out.extend_from_slice(cleaned(topic).as_bytes());
        }
        if qos != Qos::AtMostOnce {
            put_u16(packet_id, out);
        }
        if let Some(len) = listed {
            codec::put_varint(len, |byte| out.push(byte));
            if let Some([high, low]) = alias.map(u16::to_be_bytes) {
                out.extend_from_slice(&[PropertyId::TopicAlias as u8, high, low]);
            }
            properties::write(delivery, self.now, |bytes| out.extend_from_slice(bytes));
        }
    }
}

/// The size of an MQTT 5 PUBLISH with no alias. An alias is added only if the packet still fits.
pub fn packet_len(delivery: &Delivery) -> usize {
    let mut message = delivery.message.clone();
    typed::translate(&mut message);
    let delivery =
        &Delivery { message, subscription_ids: delivery.subscription_ids.clone(), ..*delivery };
    codec::with_header(remaining(delivery, &delivery.message.topic, Some(properties_len(delivery))))
}

#[inline(always)]
fn put_u16(value: u16, out: &mut Vec<u8>) {
    let [high, low] = value.to_be_bytes();
    out.push(high);
    out.push(low);
}

#[inline]
fn properties_len(delivery: &Delivery) -> usize {
    let mut len = 0;
    properties::write(delivery, 0, |bytes| len += bytes.len());
    len
}

#[inline]
fn remaining(delivery: &Delivery, topic: &str, properties_len: Option<usize>) -> usize {
    let id_len = if delivery.qos == Qos::AtMostOnce { 0 } else { 2 };
    let listed = properties_len.map_or(0, |len| codec::varint_len(len) + len);
    2 + topic.len() + id_len + listed + delivery.message.payload().len()
}

/// A topic from another protocol, with `?` for each byte that MQTT clients may not accept.
#[cold]
fn cleaned(topic: &str) -> String {
    let mut clean = String::with_capacity(topic.len());
    for character in topic.chars() {
        match codec::is_disallowed(character) {
            true => clean.extend(std::iter::repeat_n('?', character.len_utf8())),
            false => clean.push(character),
        }
    }
    clean
}

impl OutgoingAliases {
    /// For a client that accepts aliases up to `max` [MQTT-3.1.2-26].
    pub fn new(max: u16, engine: &mut Engine) -> Option<Box<Self>> {
        let (aliases, max) = (HashMap::default(), max.min(MAX_ALIASES));
        let charge = (max > 0).then(|| engine.reserve_state(0, size_of::<Self>()))?.ok()?;
        Some(Box::new(Self { aliases, max, charge, ceiling: engine.limits().memory_budget / 2 }))
    }

    /// A topic's alias, and whether the client knows it.
    fn find(&mut self, topic: &Topic) -> Option<(u16, bool)> {
        if let Some(&alias) = self.aliases.get(topic) {
            return Some((alias, true));
        }
        let alias = Some(self.aliases.len() as u16 + 1).filter(|&alias| alias <= self.max)?;
        if self.charge.meter().used() > self.ceiling {
            return None;
        }
        self.aliases.insert(topic.clone(), alias);
        self.charge.add(topic.len() + 64);
        Some((alias, false))
    }
}
