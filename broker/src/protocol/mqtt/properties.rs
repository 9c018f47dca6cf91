//! A message's MQTT 5 properties, to and from the options that the engine carries.

use base64::prelude::{BASE64_STANDARD_NO_PAD as BASE64, Engine};
use motemq_wire::options::{self, Entry, Options, PutOption};
use motemq_wire::topic::check_topic;
use mqtt5_protocol::PropertyId;

use super::codec::{self, Reader};
use super::error::PacketError;
use crate::engine::{Delivery, NEVER, TAKEN_AT_HEADER, add_taken_at_from_header, taken_at_header};

/// The user property by which two MoteMQ brokers recognize each other. In a PUBLISH between them,
/// each such property carries an option that MQTT has no property for: its tag as a character, and
/// then its value in base64.
pub const PEER_BROKER_PROPERTY: &str = "motemq";
/// The longest option value that fits in such a property.
const MAX_PEER_OPTION: usize = 48_000;

/// What the properties of a PUBLISH or a will say.
#[derive(Default)]
pub struct Properties {
    pub options: Vec<u8>,
    /// Whether the payload claims to be UTF-8.
    pub text: bool,
    pub ttl: Option<u64>,
    pub alias: Option<u16>,
    pub will_delay: Option<u64>,
}

impl Properties {
    /// Reads a property list, from its length on.
    #[inline]
    pub fn read(packet: &mut Reader<'_>, is_peer_broker: bool) -> Result<Self, PacketError> {
        let len = packet.varint()?;
        let mut list = Reader(packet.take(len)?);
        let (mut properties, mut seen) = (Self::default(), 0u64);
        while let Some(&byte) = list.0.split_off_first() {
            let id = PropertyId::from_u8(byte).ok_or_else(|| codec::misplaced(byte))?;
            if seen & 1 << byte != 0 && id != PropertyId::UserProperty {
                return Err(PacketError::violation(format_args!(
                    "{id:?} comes twice (section 3.3.2.3)"
                )));
            }
            seen |= 1 << byte;
            properties.read_one(id, &mut list, is_peer_broker)?;
        }
        if seen & 1 << PropertyId::UserProperty as u8 != 0 {
            add_taken_at_from_header(&mut properties.options);
        }
        Ok(properties)
    }

    fn read_one(
        &mut self,
        id: PropertyId,
        list: &mut Reader<'_>,
        is_peer_broker: bool,
    ) -> Result<(), PacketError> {
        let millis = |seconds| u64::from(u32::from_be_bytes(seconds)) * 1000;
        match id {
            PropertyId::PayloadFormatIndicator => {
                let [format @ (0 | 1)] = list.array()? else {
                    return Err(PacketError::violation(
                        "a payload format above 1 (section 3.3.2.3.2)",
                    ));
                };
                self.text = format == 1;
                self.options.put_option(options::PAYLOAD_FORMAT, &[format]);
            }
            // An expiry of 0 becomes 1 ms, so that the message still reaches subscribers that are
            // ready.
            PropertyId::MessageExpiryInterval => self.ttl = Some(millis(list.array()?).max(1)),
            PropertyId::WillDelayInterval => self.will_delay = Some(millis(list.array()?)),
            PropertyId::TopicAlias => self.alias = Some(list.u16()?),
            PropertyId::ContentType => {
                self.options.put_option(options::CONTENT_TYPE, list.text()?.as_bytes());
            }
            PropertyId::ResponseTopic => {
                let topic = list.text()?;
                check_topic(topic).map_err(|error| {
                    PacketError::violation(format_args!(
                        "bad response topic: {error} [MQTT-3.3.2-14]"
                    ))
                })?;
                self.options.put_option(options::RESPONSE_TOPIC, topic.as_bytes());
            }
            PropertyId::CorrelationData => {
                self.options.put_option(options::CORRELATION, list.binary()?);
            }
            PropertyId::UserProperty => match (list.text()?, list.text()?) {
                (PEER_BROKER_PROPERTY, option) if is_peer_broker => {
                    let mut characters = option.chars();
                    let tag = characters.next().and_then(|tag| u8::try_from(tag).ok());
                    let tag = tag.filter(|&tag| tag >= options::FIRST_CARRIED);
                    if let Some((tag, value)) = tag.zip(BASE64.decode(characters.as_str()).ok()) {
                        self.options.put_option(tag, &value);
                    }
                }
                (name, value) => self.options.put_header(name, value),
            },
            PropertyId::SubscriptionIdentifier => {
                let why = "a client may not publish a subscription identifier [MQTT-3.3.4-6]";
                return Err(PacketError::violation(why));
            }
            _ => return Err(codec::misplaced(id as u8)),
        }
        Ok(())
    }
}

/// The options for a property list that another broker stored, unless it is malformed. No bytes at
/// all are an empty list.
#[cfg(feature = "import")]
pub fn options_of_properties(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut list = Reader(if bytes.is_empty() { &[0] } else { bytes });
    let properties = Properties::read(&mut list, false).ok()?;
    list.0.is_empty().then_some(properties.options)
}

/// Passes the bytes of a delivery's properties to `put`, without their length or an alias.
///
/// Options from other protocols are unchecked, so any that MQTT cannot express are left out.
#[inline]
pub fn write(delivery: &Delivery, now: u64, mut put: impl FnMut(&[u8])) {
    let message = &delivery.message;
    if message.expires_at != NEVER {
        // [MQTT-3.3.2-6]: less the time that it has waited.
        let seconds = message.expires_at.saturating_sub(now).div_ceil(1000);
        put(&[PropertyId::MessageExpiryInterval as u8]);
        put(&u32::try_from(seconds).unwrap_or(u32::MAX).to_be_bytes());
    }
    for &subscription_id in delivery.subscription_ids.iter().flat_map(|ids| ids.iter()) {
        put(&[PropertyId::SubscriptionIdentifier as u8]);
        codec::put_varint(subscription_id as usize, |byte| put(&[byte]));
    }
    if !message.options().is_empty() {
        write_options(Options(message.options()), message.payload(), &mut put);
    }
}

fn write_options(list: Options<'_>, payload: &[u8], put: &mut impl FnMut(&[u8])) {
    let (mut seen, is_stamped) = (0u64, list.0.first() == Some(&options::STAMP));
    let mut taken_at = None;
    for entry in list.iter().flatten() {
        let Some(id) = property_for(entry) else {
            if is_stamped {
                write_peer_option(entry, put);
            } else if entry.tag == options::TAKEN_AT {
                taken_at = taken_at.or(entry.number().ok());
            }
            continue;
        };
        if seen & 1 << id as u8 != 0 && id != PropertyId::UserProperty {
            continue;
        }
        seen |= 1 << id as u8;
        if entry.tag == options::PAYLOAD_FORMAT {
            if entry.value == [0] || str::from_utf8(payload).is_ok() {
                put(&[id as u8, entry.value[0]]);
            }
            continue;
        }
        put(&[id as u8]);
        match entry.header() {
            Ok((name, value)) if entry.tag == options::HEADER => {
                codec::put_binary(name.as_bytes(), &mut *put);
                codec::put_binary(value.as_bytes(), &mut *put);
            }
            _ => codec::put_binary(entry.value, &mut *put),
        }
    }
    // A publisher's own property has been passed on above, as it was written.
    if let Some(time) = taken_at.filter(|_| taken_at_header(list.0).is_none()) {
        put(&[PropertyId::UserProperty as u8]);
        codec::put_binary(TAKEN_AT_HEADER.as_bytes(), &mut *put);
        codec::put_binary(time.to_string().as_bytes(), &mut *put);
    }
}

fn write_peer_option(Entry { tag, value }: Entry<'_>, put: &mut impl FnMut(&[u8])) {
    if value.len() > MAX_PEER_OPTION || !(tag.is_ascii_graphic() || tag == b' ') {
        return;
    }
    put(&[PropertyId::UserProperty as u8]);
    codec::put_binary(PEER_BROKER_PROPERTY.as_bytes(), &mut *put);
    put(&(1 + (value.len() * 4).div_ceil(3) as u16).to_be_bytes());
    put(&[tag]);
    let mut text = [0; 64];
    for piece in value.chunks(48) {
        let len = BASE64.encode_slice(piece, &mut text).expect("48 bytes make 64");
        put(&text[..len]);
    }
}

/// The property that can carry an option's value, if any.
fn property_for(entry: Entry<'_>) -> Option<PropertyId> {
    let text = || entry.text().ok().filter(|text| codec::is_clean(text));
    let (id, fits) = match entry.tag {
        options::CONTENT_TYPE => (PropertyId::ContentType, text().is_some()),
        options::HEADER => {
            let (name, value) = entry.header().ok()?;
            (PropertyId::UserProperty, codec::is_clean(name) && codec::is_clean(value))
        }
        options::RESPONSE_TOPIC => (PropertyId::ResponseTopic, check_topic(text()?).is_ok()),
        options::CORRELATION => (PropertyId::CorrelationData, entry.value.len() <= u16::MAX.into()),
        options::PAYLOAD_FORMAT => {
            (PropertyId::PayloadFormatIndicator, matches!(entry.value, [0 | 1]))
        }
        _ => return None,
    };
    fits.then_some(id)
}
