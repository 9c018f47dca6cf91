//! MQTT's bytes: the pieces that the fast path reads and writes, and the checks on the library.

use mqtt5_protocol::packet::MqttPacket;
use mqtt5_protocol::{FixedHeader, Packet, PacketType, Properties, PropertyId};

use super::error::PacketError;
pub use crate::protocol::mqtt_packet::{first, put_binary, put_varint};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V31,
    V311,
    V5,
}

/// What a client's CONNECT said of the packets that it can take.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub version: Version,
    pub max_packet: u32,
    /// Whether acks may carry a reason string [MQTT-3.1.2-29].
    pub wants_reasons: bool,
}

impl Default for Peer {
    fn default() -> Self {
        Self { version: Version::V311, max_packet: u32::MAX, wants_reasons: true }
    }
}

impl Peer {
    /// Whether a packet with this much after its fixed header may be sent [MQTT-3.1.2-24].
    #[inline]
    pub fn takes(self, remaining: usize) -> bool {
        with_header(remaining) <= self.max_packet as usize
    }

    /// `reason`, if it may be added to a packet that has `remaining` bytes without it.
    pub fn reason(self, reason: &str, remaining: usize) -> Option<&str> {
        // The property's id and length, and the properties' own length at its longest.
        (self.takes(remaining + reason.len() + 7) && is_clean(reason)).then_some(reason)
    }
}

/// The length of the packet that `bytes` starts with, once its fixed header is whole.
#[inline]
pub fn packet_len(bytes: &[u8], version: Version) -> Result<Option<usize>, PacketError> {
    let mut remaining = 0;
    for (index, &byte) in bytes.iter().skip(1).take(4).enumerate() {
        remaining |= usize::from(byte & 0x7F) << (7 * index);
        if byte == 0 && index > 0 && version == Version::V5 {
            return Err(PacketError::malformed("its length has needless bytes [MQTT-1.5.5-1]"));
        }
        if byte < 0x80 {
            return Ok(Some(2 + index + remaining));
        }
    }
    match bytes.len() {
        ..5 => Ok(None),
        _ => Err(PacketError::malformed("its length has over four bytes (section 1.5.5)")),
    }
}

/// The first byte and the body of a packet that [`packet_len`] has measured.
#[inline]
pub fn split(packet: &[u8]) -> (u8, &[u8]) {
    let length_bytes = 1 + packet[1..].iter().take_while(|&&byte| byte >= 0x80).count();
    (packet[0], &packet[1 + length_bytes..])
}

/// Decodes any packet that may follow the CONNECT, but PUBLISH.
///
/// Before 5.0 it overlooks the same harmless faults as Mosquitto 2.0.11, since devices that were
/// tested only against that have them: stray flags, and spare bytes after an ack or a ping.
pub fn decode(version: Version, first: u8, body: &[u8]) -> Result<Packet, PacketError> {
    use PacketType::*;
    use PropertyId::{ReasonString, SessionExpiryInterval, SubscriptionIdentifier};

    let v5 = version == Version::V5;
    let kind = PacketType::from_u8(first >> 4).filter(|&kind| v5 || kind != Auth);
    let kind =
        kind.ok_or_else(|| PacketError::malformed("its type is reserved (section 2.1.2)"))?;
    let ignores_flags = match kind {
        PubAck | PubRec | PubComp | PingReq | PingResp => !v5,
        _ => version == Version::V31,
    };
    let flags = match kind {
        _ if !ignores_flags => first & 0x0F,
        PubRel | Subscribe | Unsubscribe => 0x02,
        _ => 0,
    };
    let header = FixedHeader::new(kind, flags, 0);
    if !header.validate_flags() {
        return Err(PacketError::malformed(format_args!(
            "{kind:?} has the wrong flags [MQTT-2.1.3-1]"
        )));
    }
    let widened;
    let mut body = match (kind, body) {
        (Connect, _) => return Err(PacketError::violation("a second CONNECT [MQTT-3.1.0-2]")),
        (Auth, _) => {
            return Err(PacketError::violation(
                "AUTH with no authentication method [MQTT-4.12.0-7]",
            ));
        }
        (PingReq | PingResp, _) if !v5 => &[],
        (PubAck | PubRec | PubRel | PubComp, [_, _, ..]) if !v5 => &body[..2],
        (ConnAck | SubAck | UnsubAck | PingResp, _) => {
            return Err(PacketError::violation(format_args!("only a broker may send {kind:?}")));
        }
        // The library checks a filter's options only in 5.0, so give this an empty property list.
        (Subscribe | Unsubscribe, [high, low, filters @ ..]) if !v5 => {
            widened = [&[*high, *low, 0], filters].concat();
            &widened[..]
        }
        (Disconnect, [_, ..]) if !v5 => {
            return Err(PacketError::malformed(format_args!(
                "{kind:?} has a reason code before 5.0"
            )));
        }
        _ => body,
    };
    let packet = Packet::decode_from_body(kind, &header, &mut body)?;
    check_end(body)?;
    let (id, properties, allowed): (_, _, &[_]) = match &packet {
        Packet::PubAck(p) => (p.packet_id, &p.properties, &[ReasonString]),
        Packet::PubRec(p) => (p.packet_id, &p.properties, &[ReasonString]),
        Packet::PubRel(p) => (p.packet_id, &p.properties, &[ReasonString]),
        Packet::PubComp(p) => (p.packet_id, &p.properties, &[ReasonString]),
        Packet::Subscribe(p) => (p.packet_id, &p.properties, &[SubscriptionIdentifier]),
        Packet::Unsubscribe(p) => (p.packet_id, &p.properties, &[]),
        Packet::Disconnect(p) => (1, &p.properties, &[ReasonString, SessionExpiryInterval]),
        _ => return Ok(packet),
    };
    packet_id(id)?;
    check_properties(properties, allowed)?;
    Ok(packet)
}

/// Checks that there are only user properties and those that are `allowed`.
pub fn check_properties(
    properties: &Properties,
    allowed: &[PropertyId],
) -> Result<(), PacketError> {
    let mut ids = properties.iter().map(|(id, _)| id);
    match ids.find(|id| *id != PropertyId::UserProperty && !allowed.contains(id)) {
        Some(id) => Err(misplaced(id as u8)),
        None => Ok(()),
    }
}

pub fn misplaced(property: u8) -> PacketError {
    PacketError::malformed(format_args!("property {property} has no place in it (section 2.2.2.2)"))
}

pub fn check_end(rest: &[u8]) -> Result<(), PacketError> {
    if rest.is_empty() {
        Ok(())
    } else {
        Err(PacketError::malformed("bytes follow its last field"))
    }
}

#[inline]
pub fn packet_id(id: u16) -> Result<u16, PacketError> {
    if id == 0 {
        Err(PacketError::violation("a packet identifier of 0 [MQTT-2.2.1-3]"))
    } else {
        Ok(id)
    }
}

/// Whether every client takes `text`. One may close the connection over a control character or a
/// noncharacter (1.5.4), so passing one on would let a publisher lock a subscriber out (5.4.9).
#[inline]
pub fn is_clean(text: &str) -> bool {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    // A top bit is set unless all eight bytes are printable ASCII.
    let flags = |word: &[u8; 8]| {
        let word = u64::from_ne_bytes(*word);
        word | word.wrapping_sub(0x20 * ONES) | word.wrapping_add(ONES)
    };
    let bytes = text.as_bytes();
    let printable = match bytes.last_chunk() {
        Some(last) => {
            let words = bytes.as_chunks().0.iter();
            words.fold(flags(last), |all, word| all | flags(word)) & (0x80 * ONES) == 0
        }
        None => bytes.iter().all(|byte| (0x20..0x7F).contains(byte)),
    };
    (printable || !text.contains(is_disallowed)) && text.len() <= u16::MAX.into()
}

pub fn is_disallowed(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{FDD0}'..='\u{FDEF}')
        || u32::from(character) & 0xFFFE == 0xFFFE
}

pub fn text(bytes: &[u8]) -> Result<&str, PacketError> {
    match str::from_utf8(bytes) {
        Ok(text) if is_clean(text) => Ok(text),
        Ok(_) => Err(PacketError::malformed(
            "a string has a control character or a noncharacter [MQTT-1.5.4-2] (section 1.5.4)",
        )),
        Err(_) => Err(PacketError::malformed("a string is not UTF-8 [MQTT-1.5.4-1]")),
    }
}

/// Takes fields off the front of a packet, without copying them.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], PacketError> {
        self.0.split_off(..len).ok_or_else(cut_short)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], PacketError> {
        let (array, rest) = self.0.split_first_chunk().ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(*array)
    }

    #[inline]
    pub fn u16(&mut self) -> Result<u16, PacketError> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn varint(&mut self) -> Result<usize, PacketError> {
        Ok(mqtt5_protocol::encoding::decode_variable_int(&mut self.0)? as usize)
    }

    #[inline]
    pub fn binary(&mut self) -> Result<&'a [u8], PacketError> {
        let len = self.u16()?;
        self.take(len.into())
    }

    pub fn text(&mut self) -> Result<&'a str, PacketError> {
        text(self.binary()?)
    }
}

fn cut_short() -> PacketError {
    PacketError::malformed("it ends in the middle of a field; check its remaining length")
}

#[inline]
pub fn varint_len(value: usize) -> usize {
    (value | 1).ilog2() as usize / 7 + 1
}

/// The size of a packet that has `remaining` bytes after its fixed header.
#[inline]
pub fn with_header(remaining: usize) -> usize {
    1 + varint_len(remaining) + remaining
}

/// Appends an ack with no reason code, which means success.
#[inline]
pub fn put_ack(first: u8, packet_id: u16, out: &mut Vec<u8>) {
    let [high, low] = packet_id.to_be_bytes();
    out.extend_from_slice(&[first, 2, high, low]);
}

pub fn put_packet(packet: &impl MqttPacket, out: &mut Vec<u8>) {
    packet.encode(out).expect("its strings are short, and were checked");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disallowed_character_is_found_at_any_place() {
        for character in ('\0'..='\u{A0}').chain(['\u{FDD0}', '\u{FFFF}', '€']) {
            for (before, after) in (0..18).flat_map(|before| (0..10).map(move |n| (before, n))) {
                let text = format!("{}{character}{}", " ".repeat(before), "~".repeat(after));
                assert_eq!(is_clean(&text), !is_disallowed(character), "{text:?}");
            }
        }
    }
}
