//! PUBLISH, from a client.

use std::collections::BTreeMap;

use motemq_wire::topic::check_topic;
use motemq_wire::{Code, Receipt};
use mqtt5_protocol::ReasonCode;

use super::Mqtt;
use super::codec::{self, Reader, Version, first};
use super::error::PacketError;
use super::properties::Properties;
use crate::engine::{ClientId, Due, Engine, Publish, Quoted, Refusal, Topic};

/// How many topic aliases a client may set.
pub const MAX_ALIAS: u16 = 64;
/// How many QoS 2 publishes an MQTT 5 client may have unfinished. It is told that this counts
/// QoS 1 too, but common clients pay no heed, and those cost little.
pub const RECEIVE_MAXIMUM: u16 = 1024;

/// The topics that a client has named.
#[derive(Default)]
pub struct Destinations {
    /// The last topic. Clients often repeat it, and a repeat needs no check and no copy.
    last: Option<Destination>,
    /// Boxed, since few clients set aliases and an idle connection should stay small.
    aliases: Option<Box<IncomingAliases>>,
}

#[derive(Default)]
struct IncomingAliases(BTreeMap<u16, Destination>);

#[derive(Clone)]
struct Destination {
    topic: Topic,
    /// From `$delayed/SECONDS/TOPIC`.
    delay_s: Option<u32>,
}

impl Mqtt {
    #[inline]
    pub(super) fn publish(
        &mut self,
        engine: &mut Engine,
        id: ClientId,
        flags: u8,
        body: &[u8],
    ) -> Result<(), PacketError> {
        let v5 = self.peer.version == Version::V5;
        let mut packet = Reader(body);
        let name = packet.binary()?;
        let (qos, packet_id) = match flags >> 1 & 3 {
            0 if flags & first::DUP != 0 && v5 => {
                return Err(PacketError::malformed("DUP is set at QoS 0 [MQTT-3.3.1-2]"));
            }
            0 => (0, 0),
            3 => return Err(PacketError::malformed("there is no QoS 3 [MQTT-3.3.1-4]")),
            qos => (qos, codec::packet_id(packet.u16()?)?),
        };
        let properties = if v5 {
            Properties::read(&mut packet, self.is_peer_broker)?
        } else {
            Properties::default()
        };
        let (payload, qos2_packet_id) = (packet.0, (qos == 2).then_some(packet_id));
        if v5 {
            check_v5(engine, id, &properties, qos2_packet_id, body)?;
        }
        let answer = if qos == 1 { first::PUBACK } else { first::PUBREC };
        let number = match qos {
            0 => None,
            _ => Some(self.responses.reserve(answer, packet_id, ReasonCode::Success)?),
        };

        let published = self.destinations.find(engine, id, name, properties.alias).and_then(|to| {
            check_format(&properties, payload)?;
            engine.limits().check_size(properties.options.len() + payload.len())?;
            let now = engine.now().steady;
            let publish = Publish {
                topic: &to.topic,
                options: &properties.options,
                payload,
                retain: flags & first::RETAIN != 0,
                due: to.delay_s.map(|seconds| Due::Steady(now + u64::from(seconds) * 1000)),
                ttl: properties.ttl,
                receipt: number.map(|number| Receipt { number, behind: 0 }),
            };
            Ok(engine.try_publish(id, &publish, qos2_packet_id)?)
        });
        match (published, number) {
            (Err(error), Some(number)) if v5 && !error.is_fatal() => {
                let code = match error.code {
                    ReasonCode::PacketTooLarge => ReasonCode::QuotaExceeded,
                    code => code,
                };
                self.responses.set_code(number, code);
                engine.refuse(id, number, error.refusal);
                Ok(())
            }
            // If the refusal cannot go in an ack, the publisher is disconnected without a confirm,
            // unless the publish is dropped. Then it is acked (3.1.1 [MQTT-3.3.5-2]).
            (Err(error), _) => {
                drop_forbidden(engine, id, name, error)?;
                number.into_iter().for_each(|number| engine.done(id, number));
                Ok(())
            }
            (Ok(()), _) => Ok(()),
        }
    }
}

/// Drops a publish that is forbidden, or returns the error. A bridge sends its state unasked, so
/// that is dropped whatever the settings say.
#[cold]
fn drop_forbidden(
    engine: &mut Engine,
    id: ClientId,
    topic: &[u8],
    PacketError { code, refusal }: PacketError,
) -> Result<(), PacketError> {
    if refusal.code == Code::NOT_ALLOWED && str::from_utf8(topic).is_ok_and(Topic::is_bridge_state)
    {
        engine.count_forbidden_publish(id, &refusal);
        return Ok(());
    }
    engine.drop_forbidden(id, refusal).map_err(|refusal| PacketError { code, refusal })
}

/// The largest packet that an MQTT 5 client is told it may send.
pub fn max_packet(engine: &Engine) -> usize {
    // The fixed header, the topic's length, the packet id and the properties' length.
    engine.limits().max_message + engine.limits().max_topic + 13
}

#[inline]
fn check_v5(
    engine: &Engine,
    id: ClientId,
    properties: &Properties,
    qos2_packet_id: Option<u16>,
    body: &[u8],
) -> Result<(), PacketError> {
    if properties.will_delay.is_some() {
        return Err(PacketError::malformed("only a will has a delay (section 2.2.2.2)"));
    }
    if codec::with_header(body.len()) > max_packet(engine) {
        // [MQTT-3.2.2-15]
        engine.limits().check_size(codec::with_header(body.len()))?;
    }
    if let Some(qos2_packet_id) = qos2_packet_id
        && engine.awaiting_pubrel(id).len() >= RECEIVE_MAXIMUM.into()
        && !engine.awaiting_pubrel(id).contains(&qos2_packet_id)
    {
        let why = format_args!("over {RECEIVE_MAXIMUM} publishes are unfinished [MQTT-3.3.4-7]");
        return Err(PacketError::violation(why).coded(ReasonCode::ReceiveMaximumExceeded));
    }
    Ok(())
}

#[inline]
pub fn check_format(properties: &Properties, payload: &[u8]) -> Result<(), PacketError> {
    if properties.text && str::from_utf8(payload).is_err() {
        let why = "the payload is not UTF-8, as its format says; set the format to 0";
        let refusal = Refusal::new(Code::UNSUPPORTED, why);
        return Err(PacketError { code: ReasonCode::PayloadFormatInvalid, refusal });
    }
    Ok(())
}

#[inline]
pub fn topic(engine: &mut Engine, name: &str) -> Result<Topic, PacketError> {
    engine.parse_topic(name).map_err(|refusal| {
        let Err(error) = check_topic(name) else { return refusal.into() };
        let rule = if name.is_empty() { "[MQTT-4.7.3-1]" } else { "[MQTT-3.3.2-2]" };
        PacketError::violation(format_args!("bad topic {}: {error} {rule}", Quoted(name)))
    })
}

impl Destinations {
    #[inline]
    fn find(
        &mut self,
        engine: &mut Engine,
        id: ClientId,
        name: &[u8],
        alias: Option<u16>,
    ) -> Result<&Destination, PacketError> {
        if let Some(alias) = alias {
            return self.find_alias(engine, id, name, alias);
        }
        self.last.take_if(|last| last.topic.as_bytes() != name || last.delay_s.is_some());
        match &mut self.last {
            Some(last) => Ok(last),
            last => Ok(last.insert(Destination::parse(engine, name)?)),
        }
    }

    fn find_alias(
        &mut self,
        engine: &mut Engine,
        id: ClientId,
        name: &[u8],
        alias: u16,
    ) -> Result<&Destination, PacketError> {
        if !(1..=MAX_ALIAS).contains(&alias) {
            let why = format_args!(
                "topic alias {alias}; use 1 to {MAX_ALIAS} [MQTT-3.3.2-8] [MQTT-3.3.2-9]"
            );
            return Err(PacketError::violation(why).coded(ReasonCode::TopicAliasInvalid));
        }
        let IncomingAliases(aliases) = &mut **self.aliases.get_or_insert_default();
        if !name.is_empty() {
            // If the new topic is refused, the alias must not go on naming the old.
            engine.remove_client_state(id, aliases.remove(&alias).map_or(0, |old| old.cost()));
            let destination = Destination::parse(engine, name)?;
            engine.add_client_state(id, destination.cost()).inspect_err(|refusal| {
                // The client counts on the alias from now on, so the connection has to end.
                engine.close(id, refusal.clone());
            })?;
            aliases.insert(alias, destination);
        }
        aliases.get(&alias).ok_or_else(|| {
            PacketError::violation(format_args!(
                "topic alias {alias} is not set; send it with a topic first (section 3.3.4)"
            ))
        })
    }
}

impl Destination {
    /// The memory that it takes as an alias.
    fn cost(&self) -> usize {
        self.topic.len() + 128
    }

    #[inline(always)]
    fn parse(engine: &mut Engine, name: &[u8]) -> Result<Self, PacketError> {
        let name = codec::text(name)?;
        let Some(rest) = name.strip_prefix("$delayed/") else {
            return Ok(Self { topic: topic(engine, name)?, delay_s: None });
        };
        match rest.split_once('/').map(|(seconds, name)| (seconds.parse(), name)) {
            Some((Ok(seconds), name)) if !name.is_empty() => {
                Ok(Self { topic: topic(engine, name)?, delay_s: Some(seconds) })
            }
            _ => {
                let why = format_args!("bad topic {}: write $delayed/SECONDS/TOPIC", Quoted(name));
                Err(Refusal::new(Code::INVALID_NAME, why).into())
            }
        }
    }
}
