//! The packets of MQTT-SN 1.2, as section 5 of the standard lays them out. Nothing here allocates.

use motemq_wire::Code;

use crate::engine::Qos;

/// The largest packet that the broker sends. Any path carries it without fragments.
pub const MAX_PACKET: usize = motemq_wire::datagram::MAX_DATAGRAM;
/// The largest id in a REGISTER from the broker. Some clients fail on one with the top bit set.
pub const MAX_REGISTER_ID: u16 = 0x7FFF;
/// A first byte of this value says that the length is in the next two.
const LONG_LENGTH: u8 = 1;
const PROTOCOL_ID: u8 = 1;
/// Names this gateway in a GWINFO.
const GATEWAY_ID: u8 = 1;

mod kind {
    pub const SEARCHGW: u8 = 0x01;
    pub const GWINFO: u8 = 0x02;
    pub const CONNECT: u8 = 0x04;
    pub const CONNACK: u8 = 0x05;
    pub const WILLTOPICREQ: u8 = 0x06;
    pub const WILLTOPIC: u8 = 0x07;
    pub const WILLMSGREQ: u8 = 0x08;
    pub const WILLMSG: u8 = 0x09;
    pub const REGISTER: u8 = 0x0A;
    pub const REGACK: u8 = 0x0B;
    pub const PUBLISH: u8 = 0x0C;
    pub const PUBACK: u8 = 0x0D;
    pub const PUBCOMP: u8 = 0x0E;
    pub const PUBREC: u8 = 0x0F;
    pub const PUBREL: u8 = 0x10;
    pub const SUBSCRIBE: u8 = 0x12;
    pub const SUBACK: u8 = 0x13;
    pub const UNSUBSCRIBE: u8 = 0x14;
    pub const UNSUBACK: u8 = 0x15;
    pub const PINGREQ: u8 = 0x16;
    pub const PINGRESP: u8 = 0x17;
    pub const DISCONNECT: u8 = 0x18;
    pub const WILLTOPICUPD: u8 = 0x1A;
    pub const WILLTOPICRESP: u8 = 0x1B;
    pub const WILLMSGUPD: u8 = 0x1C;
    pub const WILLMSGRESP: u8 = 0x1D;
}

mod flag {
    pub const DUP: u8 = 0x80;
    pub const QOS_SHIFT: u8 = 5;
    pub const RETAIN: u8 = 0x10;
    pub const WILL: u8 = 0x08;
    pub const CLEAN_SESSION: u8 = 0x04;
    pub const TOPIC_TYPE: u8 = 0x03;
    pub const NORMAL: u8 = 0;
    pub const PREDEFINED: u8 = 1;
    pub const SHORT: u8 = 2;
}

/// A packet from a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Incoming<'a> {
    SearchGateway,
    Connect(Connect<'a>),
    /// `None` asks for no will.
    WillTopic(Option<WillTopic<'a>>),
    WillMessage(&'a [u8]),
    WillTopicUpdate(Option<WillTopic<'a>>),
    WillMessageUpdate(&'a [u8]),
    Register {
        packet_id: u16,
        name: &'a [u8],
    },
    Regack {
        topic_id: u16,
        packet_id: u16,
        code: ReturnCode,
    },
    Publish(Publish<'a>),
    Puback {
        topic_id: u16,
        packet_id: u16,
        code: ReturnCode,
    },
    Pubrec(u16),
    Pubrel(u16),
    Pubcomp(u16),
    Subscribe {
        dup: bool,
        qos: Qos,
        packet_id: u16,
        filter: FilterRef<'a>,
    },
    Unsubscribe {
        packet_id: u16,
        filter: FilterRef<'a>,
    },
    /// A sleeping client gives its id.
    Pingreq {
        client_id: &'a [u8],
    },
    Pingresp,
    /// A duration above 0 begins a sleep.
    Disconnect {
        duration_s: u16,
    },
}

/// A packet to a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outgoing<'a> {
    GatewayInfo,
    Connack(ReturnCode),
    WillTopicRequest,
    WillMessageRequest,
    WillTopicResponse(ReturnCode),
    WillMessageResponse(ReturnCode),
    Register { topic_id: u16, packet_id: u16, name: &'a [u8] },
    Regack { topic_id: u16, packet_id: u16, code: ReturnCode },
    Publish(Publish<'a>),
    Puback { topic_id: u16, packet_id: u16, code: ReturnCode },
    Pubrec(u16),
    Pubrel(u16),
    Pubcomp(u16),
    Suback { qos: Qos, topic_id: u16, packet_id: u16, code: ReturnCode },
    Unsuback(u16),
    Pingresp,
    Disconnect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connect<'a> {
    pub is_version_1_2: bool,
    pub has_will: bool,
    pub clean_session: bool,
    pub keep_alive_s: u16,
    pub client_id: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WillTopic<'a> {
    pub qos: Qos,
    pub retain: bool,
    pub name: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publish<'a> {
    pub dup: bool,
    /// `None` is QoS -1.
    pub qos: Option<Qos>,
    pub retain: bool,
    pub topic: TopicRef,
    pub packet_id: u16,
    pub payload: &'a [u8],
}

/// How a PUBLISH names its topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TopicRef {
    Registered(u16),
    Predefined(u16),
    Short([u8; 2]),
}

/// How a SUBSCRIBE or an UNSUBSCRIBE names its filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FilterRef<'a> {
    Name(&'a [u8]),
    Predefined(u16),
    Short([u8; 2]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReturnCode {
    Accepted = 0,
    Congestion = 1,
    InvalidTopicId = 2,
    NotSupported = 3,
}

impl<'a> Incoming<'a> {
    /// Returns `None` unless the datagram is exactly one packet that a client may send.
    pub fn decode(datagram: &'a [u8]) -> Option<Self> {
        let (len, kind, body) = match *datagram {
            [LONG_LENGTH, a, b, kind, ref body @ ..] => (word(a, b), kind, body),
            [len, kind, ref body @ ..] => (len.into(), kind, body),
            _ => return None,
        };
        if usize::from(len) != datagram.len() {
            return None;
        }
        Some(match (kind, body) {
            (kind::SEARCHGW, [_radius]) => Self::SearchGateway,
            (kind::CONNECT, &[flags, protocol, a, b, ref client_id @ ..]) => {
                Self::Connect(Connect {
                    is_version_1_2: protocol == PROTOCOL_ID,
                    has_will: flags & flag::WILL != 0,
                    clean_session: flags & flag::CLEAN_SESSION != 0,
                    keep_alive_s: word(a, b),
                    client_id,
                })
            }
            (kind::WILLTOPIC, _) => Self::WillTopic(WillTopic::decode(body)),
            (kind::WILLMSG, _) => Self::WillMessage(body),
            (kind::WILLTOPICUPD, _) => Self::WillTopicUpdate(WillTopic::decode(body)),
            (kind::WILLMSGUPD, _) => Self::WillMessageUpdate(body),
            (kind::REGISTER, &[_, _, a, b, ref name @ ..]) => {
                Self::Register { packet_id: word(a, b), name }
            }
            (kind::REGACK, &[a, b, c, d, code]) => {
                Self::Regack { topic_id: word(a, b), packet_id: word(c, d), code: code.into() }
            }
            (kind::PUBLISH, &[flags, a, b, c, d, ref payload @ ..]) => Self::Publish(Publish {
                dup: flags & flag::DUP != 0,
                qos: qos(flags),
                retain: flags & flag::RETAIN != 0,
                topic: match flags & flag::TOPIC_TYPE {
                    flag::NORMAL => TopicRef::Registered(word(a, b)),
                    flag::PREDEFINED => TopicRef::Predefined(word(a, b)),
                    flag::SHORT => TopicRef::Short([a, b]),
                    _ => return None,
                },
                packet_id: word(c, d),
                payload,
            }),
            (kind::PUBACK, &[a, b, c, d, code]) => {
                Self::Puback { topic_id: word(a, b), packet_id: word(c, d), code: code.into() }
            }
            (kind::PUBREC, &[a, b]) => Self::Pubrec(word(a, b)),
            (kind::PUBREL, &[a, b]) => Self::Pubrel(word(a, b)),
            (kind::PUBCOMP, &[a, b]) => Self::Pubcomp(word(a, b)),
            (kind::SUBSCRIBE, &[flags, a, b, ref filter @ ..]) => Self::Subscribe {
                dup: flags & flag::DUP != 0,
                qos: qos(flags).unwrap_or(Qos::AtMostOnce),
                packet_id: word(a, b),
                filter: FilterRef::decode(flags, filter)?,
            },
            (kind::UNSUBSCRIBE, &[flags, a, b, ref filter @ ..]) => Self::Unsubscribe {
                packet_id: word(a, b),
                filter: FilterRef::decode(flags, filter)?,
            },
            (kind::PINGREQ, _) => Self::Pingreq { client_id: body },
            (kind::PINGRESP, []) => Self::Pingresp,
            (kind::DISCONNECT, []) => Self::Disconnect { duration_s: 0 },
            (kind::DISCONNECT, &[a, b]) => Self::Disconnect { duration_s: word(a, b) },
            _ => return None,
        })
    }
}

impl Outgoing<'_> {
    /// The size of the largest packet that has neither a name nor a payload, which is a SUBACK.
    pub const MAX_RESPONSE: usize = 8;

    pub fn encoded_len(&self) -> usize {
        self.with_parts(|fields, rest| with_length(fields.len() + rest.len()))
    }

    /// Appends the packet, which must not be over [`MAX_PACKET`].
    pub fn encode(&self, out: &mut Vec<u8>) {
        self.with_parts(|fields, rest| {
            let len = with_length(fields.len() + rest.len());
            match (len as u16).to_be_bytes() {
                [0, len] => out.push(len),
                [high, low] => out.extend_from_slice(&[LONG_LENGTH, high, low]),
            }
            out.extend_from_slice(fields);
            out.extend_from_slice(rest);
        });
    }

    /// Turns the answer to a request into its rejection, if the packet has a return code.
    pub fn rejected(self, code: ReturnCode) -> Self {
        match self {
            Self::WillTopicResponse(_) => Self::WillTopicResponse(code),
            Self::WillMessageResponse(_) => Self::WillMessageResponse(code),
            Self::Regack { packet_id, .. } => Self::Regack { topic_id: 0, packet_id, code },
            Self::Puback { topic_id, packet_id, .. } => Self::Puback { topic_id, packet_id, code },
            Self::Suback { packet_id, .. } => {
                Self::Suback { qos: Qos::AtMostOnce, topic_id: 0, packet_id, code }
            }
            other => other,
        }
    }

    /// Passes `then` the type with the fixed fields, and the name or the payload.
    fn with_parts<T>(&self, then: impl FnOnce(&[u8], &[u8]) -> T) -> T {
        let ack = |kind, topic_id: u16, packet_id: u16, code| {
            let ([a, b], [c, d]) = (topic_id.to_be_bytes(), packet_id.to_be_bytes());
            [kind, a, b, c, d, code as u8]
        };
        let id_only = |kind, packet_id: u16| [kind, (packet_id >> 8) as u8, packet_id as u8];
        match *self {
            Self::GatewayInfo => then(&[kind::GWINFO, GATEWAY_ID], &[]),
            Self::Connack(code) => then(&[kind::CONNACK, code as u8], &[]),
            Self::WillTopicRequest => then(&[kind::WILLTOPICREQ], &[]),
            Self::WillMessageRequest => then(&[kind::WILLMSGREQ], &[]),
            Self::WillTopicResponse(code) => then(&[kind::WILLTOPICRESP, code as u8], &[]),
            Self::WillMessageResponse(code) => then(&[kind::WILLMSGRESP, code as u8], &[]),
            Self::Register { topic_id, packet_id, name } => {
                let ([a, b], [c, d]) = (topic_id.to_be_bytes(), packet_id.to_be_bytes());
                then(&[kind::REGISTER, a, b, c, d], name)
            }
            Self::Regack { topic_id, packet_id, code } => {
                then(&ack(kind::REGACK, topic_id, packet_id, code), &[])
            }
            Self::Publish(publish) => {
                let [a, b] = publish.topic.field().to_be_bytes();
                let [c, d] = publish.packet_id.to_be_bytes();
                then(&[kind::PUBLISH, publish.flags(), a, b, c, d], publish.payload)
            }
            Self::Puback { topic_id, packet_id, code } => {
                then(&ack(kind::PUBACK, topic_id, packet_id, code), &[])
            }
            Self::Pubrec(packet_id) => then(&id_only(kind::PUBREC, packet_id), &[]),
            Self::Pubrel(packet_id) => then(&id_only(kind::PUBREL, packet_id), &[]),
            Self::Pubcomp(packet_id) => then(&id_only(kind::PUBCOMP, packet_id), &[]),
            Self::Suback { qos, topic_id, packet_id, code } => {
                let ([a, b], [c, d]) = (topic_id.to_be_bytes(), packet_id.to_be_bytes());
                then(&[kind::SUBACK, (qos as u8) << flag::QOS_SHIFT, a, b, c, d, code as u8], &[])
            }
            Self::Unsuback(packet_id) => then(&id_only(kind::UNSUBACK, packet_id), &[]),
            Self::Pingresp => then(&[kind::PINGRESP], &[]),
            Self::Disconnect => then(&[kind::DISCONNECT], &[]),
        }
    }
}

impl<'a> WillTopic<'a> {
    fn decode(body: &'a [u8]) -> Option<Self> {
        let (&flags, name) = body.split_first().filter(|(_, name)| !name.is_empty())?;
        let qos = qos(flags).unwrap_or(Qos::AtMostOnce);
        Some(Self { qos, retain: flags & flag::RETAIN != 0, name })
    }
}

impl Publish<'_> {
    fn flags(&self) -> u8 {
        let topic_type = match self.topic {
            TopicRef::Registered(_) => flag::NORMAL,
            TopicRef::Predefined(_) => flag::PREDEFINED,
            TopicRef::Short(_) => flag::SHORT,
        };
        let qos = self.qos.map_or(3, |qos| qos as u8) << flag::QOS_SHIFT;
        let dup = if self.dup { flag::DUP } else { 0 };
        dup | qos | if self.retain { flag::RETAIN } else { 0 } | topic_type
    }
}

impl TopicRef {
    /// The value of the topic id field, which a PUBACK repeats.
    pub fn field(self) -> u16 {
        match self {
            Self::Registered(id) | Self::Predefined(id) => id,
            Self::Short(name) => u16::from_be_bytes(name),
        }
    }
}

impl<'a> FilterRef<'a> {
    fn decode(flags: u8, bytes: &'a [u8]) -> Option<Self> {
        match (flags & flag::TOPIC_TYPE, bytes) {
            (flag::NORMAL, _) => Some(Self::Name(bytes)),
            (flag::PREDEFINED, &[a, b]) => Some(Self::Predefined(word(a, b))),
            (flag::SHORT, &[a, b]) => Some(Self::Short([a, b])),
            _ => None,
        }
    }
}

impl From<u8> for ReturnCode {
    fn from(byte: u8) -> Self {
        match byte {
            0 => Self::Accepted,
            1 => Self::Congestion,
            2 => Self::InvalidTopicId,
            _ => Self::NotSupported,
        }
    }
}

impl From<Code> for ReturnCode {
    /// The standard has no code for a missing right or a bad name, so those are "not supported".
    fn from(code: Code) -> Self {
        match code {
            Code::QUEUE_FULL | Code::OVERLOADED | Code::STORAGE | Code::SHUTTING_DOWN => {
                Self::Congestion
            }
            Code::NOT_FOUND => Self::InvalidTopicId,
            _ => Self::NotSupported,
        }
    }
}

fn word(high: u8, low: u8) -> u16 {
    u16::from_be_bytes([high, low])
}

fn qos(flags: u8) -> Option<Qos> {
    let levels = [Qos::AtMostOnce, Qos::AtLeastOnce, Qos::ExactlyOnce];
    levels.get(usize::from(flags >> flag::QOS_SHIFT & 3)).copied()
}

/// The size of a packet that has `len` bytes after its length field.
fn with_length(len: usize) -> usize {
    len + if len < usize::from(u8::MAX) { 1 } else { 3 }
}

#[cfg(test)]
mod tests {
    use Qos::{AtLeastOnce, AtMostOnce, ExactlyOnce};
    use ReturnCode::{Accepted, Congestion, InvalidTopicId, NotSupported};

    use super::*;

    const PUBLISH: Publish<'static> = Publish {
        dup: false,
        qos: Some(AtMostOnce),
        retain: false,
        topic: TopicRef::Registered(0x0102),
        packet_id: 0,
        payload: b"hi",
    };

    fn encoded(packet: Outgoing<'_>) -> Vec<u8> {
        let mut bytes = Vec::new();
        packet.encode(&mut bytes);
        assert_eq!(bytes.len(), packet.encoded_len());
        bytes
    }

    #[test]
    fn packets_from_clients_have_these_bytes() {
        use Incoming as In;
        let connect = Connect {
            is_version_1_2: true,
            has_will: true,
            clean_session: true,
            keep_alive_s: 300,
            client_id: b"id",
        };
        let will = Some(WillTopic { qos: AtLeastOnce, retain: true, name: b"w" });
        let subscribe = |dup, qos, filter| In::Subscribe { dup, qos, packet_id: 7, filter };
        let vectors: [(&[u8], Incoming<'_>); 23] = [
            (b"\x03\x01\x00", In::SearchGateway),
            (b"\x08\x04\x0c\x01\x01\x2cid", In::Connect(connect)),
            (b"\x04\x07\x30w", In::WillTopic(will)),
            (b"\x02\x07", In::WillTopic(None)),
            (b"\x05\x09bye", In::WillMessage(b"bye")),
            (b"\x04\x1a\x30w", In::WillTopicUpdate(will)),
            (b"\x02\x1a", In::WillTopicUpdate(None)),
            (b"\x05\x1cbye", In::WillMessageUpdate(b"bye")),
            (b"\x09\x0a\0\0\0\x07a/b", In::Register { packet_id: 7, name: b"a/b" }),
            (
                b"\x07\x0b\0\x01\0\x07\x01",
                In::Regack { topic_id: 1, packet_id: 7, code: Congestion },
            ),
            (
                b"\x07\x0d\0\x01\0\x07\x09",
                In::Puback { topic_id: 1, packet_id: 7, code: NotSupported },
            ),
            (b"\x04\x0f\x01\x02", In::Pubrec(0x0102)),
            (b"\x04\x10\x01\x02", In::Pubrel(0x0102)),
            (b"\x04\x0e\x01\x02", In::Pubcomp(0x0102)),
            (b"\x08\x12\xc0\0\x07a/#", subscribe(true, ExactlyOnce, FilterRef::Name(b"a/#"))),
            (b"\x07\x12\x21\0\x07\0\x05", subscribe(false, AtLeastOnce, FilterRef::Predefined(5))),
            (b"\x07\x12\x62\0\x07ab", subscribe(false, AtMostOnce, FilterRef::Short(*b"ab"))),
            (b"\x06\x14\0\0\x07a", In::Unsubscribe { packet_id: 7, filter: FilterRef::Name(b"a") }),
            (b"\x04\x16id", In::Pingreq { client_id: b"id" }),
            (b"\x01\0\x04\x16", In::Pingreq { client_id: b"" }),
            (b"\x02\x17", In::Pingresp),
            (b"\x02\x18", In::Disconnect { duration_s: 0 }),
            (b"\x04\x18\x0e\x10", In::Disconnect { duration_s: 3600 }),
        ];
        for (bytes, packet) in vectors {
            assert_eq!(Incoming::decode(bytes), Some(packet), "{bytes:x?}");
        }
    }

    #[test]
    fn packets_to_clients_have_these_bytes() {
        use Outgoing as Out;
        let (topic_id, packet_id) = (0x0102, 0x0304);
        let vectors: [(&[u8], Outgoing<'_>); 16] = [
            (b"\x03\x02\x01", Out::GatewayInfo),
            (b"\x03\x05\x03", Out::Connack(NotSupported)),
            (b"\x02\x06", Out::WillTopicRequest),
            (b"\x02\x08", Out::WillMessageRequest),
            (b"\x03\x1b\x00", Out::WillTopicResponse(Accepted)),
            (b"\x03\x1d\x01", Out::WillMessageResponse(Congestion)),
            (b"\x07\x0a\x01\x02\x03\x04a", Out::Register { topic_id, packet_id, name: b"a" }),
            (b"\x07\x0b\x01\x02\x03\x04\0", Out::Regack { topic_id, packet_id, code: Accepted }),
            (
                b"\x07\x0d\x01\x02\x03\x04\x02",
                Out::Puback { topic_id, packet_id, code: InvalidTopicId },
            ),
            (b"\x04\x0f\x03\x04", Out::Pubrec(packet_id)),
            (b"\x04\x10\x03\x04", Out::Pubrel(packet_id)),
            (b"\x04\x0e\x03\x04", Out::Pubcomp(packet_id)),
            (
                b"\x08\x13\x40\x01\x02\x03\x04\0",
                Out::Suback { qos: ExactlyOnce, topic_id, packet_id, code: Accepted },
            ),
            (b"\x04\x15\x03\x04", Out::Unsuback(packet_id)),
            (b"\x02\x17", Out::Pingresp),
            (b"\x02\x18", Out::Disconnect),
        ];
        for (bytes, packet) in vectors {
            assert_eq!(encoded(packet), bytes, "{packet:?}");
        }
    }

    #[test]
    fn a_publish_has_these_bytes_in_both_directions() {
        let (short, predefined) = (TopicRef::Short(*b"ab"), TopicRef::Predefined(5));
        let resent = Publish { dup: true, qos: Some(ExactlyOnce), packet_id: 7, ..PUBLISH };
        let vectors: [(&[u8], Publish<'_>); 5] = [
            (b"\x09\x0c\x00\x01\x02\0\0hi", PUBLISH),
            (b"\x09\x0c\xd2ab\0\x07hi", Publish { retain: true, topic: short, ..resent }),
            (b"\x09\x0c\x61\0\x05\0\0hi", Publish { qos: None, topic: predefined, ..PUBLISH }),
            (
                &[&b"\xff\x0c\0\x01\x02\0\0"[..], &[7; 248]].concat(),
                Publish { payload: &[7; 248], ..PUBLISH },
            ),
            (
                &[&b"\x01\x01\x02\x0c\0\x01\x02\0\0"[..], &[7; 249]].concat(),
                Publish { payload: &[7; 249], ..PUBLISH },
            ),
        ];
        for (bytes, publish) in vectors {
            assert_eq!(Incoming::decode(bytes), Some(Incoming::Publish(publish)));
            assert_eq!(encoded(Outgoing::Publish(publish)), bytes);
        }
    }

    #[test]
    fn anything_else_is_no_packet() {
        let datagrams: [&[u8]; 11] = [
            b"",
            b"\x01",
            b"\x01\x16",
            b"\x01\0\x03",
            b"\x03\x16",
            b"\x02\x16\0",
            b"\x03\x05\0",
            b"\x03\x18\0",
            b"\x07\x0c\x03\0\x01\0\0",
            b"\x06\x12\x01\0\x07\x05",
            b"\x05\xfe\0\x01\x02",
        ];
        for datagram in datagrams {
            assert_eq!(Incoming::decode(datagram), None, "{datagram:x?}");
        }
    }
}
