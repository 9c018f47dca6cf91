//! The client's side of MQTT, as an uplink speaks it to another broker.

use mqtt5_protocol::{PropertyId, PropertyValue, ReasonCode};

use super::codec::{self, Reader, Version, first};
use super::error::PacketError;
use super::properties::{self, PEER_BROKER_PROPERTY, Properties};
use crate::engine::{Delivery, Qos, Refusal};
pub use crate::protocol::mqtt_packet::Will;
use crate::protocol::mqtt_packet::{Connect, packet};

/// The most that a packet may take, by its length field (section 2.1.4).
const LARGEST: usize = 268_435_455;

/// The packet id of a SUBSCRIBE, and of the online state. No message has it.
pub const SETUP_ID: u16 = u16::MAX;
/// The receive maximum and the topic alias maximum in the CONNACK of every MoteMQ.
const MOTEMQ_LIMITS: (u16, u16) = (1024, 64);

/// The fields of an uplink's CONNECT.
pub struct Hello<'a> {
    pub v5: bool,
    pub client_id: &'a str,
    pub username: Option<&'a str>,
    pub password: Option<&'a str>,
    pub keep_alive_s: u16,
    /// Whether the upstream keeps what it subscribes to while it is away.
    pub session: bool,
    pub window: u16,
    pub max_packet: u32,
    /// Whether to send the user property by which a MoteMQ knows an uplink.
    pub as_peer: bool,
    pub will: Option<Will<'a>>,
}

/// The limits and features that an upstream's CONNACK grants.
#[derive(Clone, Copy, Debug)]
pub struct Negotiated {
    version: Version,
    pub window: u16,
    pub keep_alive_s: u16,
    /// Whether it takes QoS 1.
    pub acks: bool,
    retains: bool,
    max_packet: usize,
    /// If it is a MoteMQ, the most that it takes of payload and options.
    pub max_message: Option<usize>,
    /// Whether its limits are those of a MoteMQ, which says no more to a client that is no peer.
    pub resembles_motemq: bool,
}

/// What a CONNACK says.
pub enum Welcome {
    Accepted(Negotiated),
    WrongVersion,
    NoRetainedWill,
    NoWillAtQos1,
    Refused(String),
}

/// Any later packet.
pub enum Incoming<'a> {
    Publish(Published<'a>),
    Ack { packet_id: u16, refusal: Option<Reason> },
    Subscribed { codes: &'a [u8] },
    Pong,
    Disconnect(Reason),
}

pub struct Published<'a> {
    pub packet_id: Option<u16>,
    pub topic: &'a str,
    pub retain: bool,
    pub ttl: Option<u64>,
    pub options: Vec<u8>,
    pub payload: &'a [u8],
}

/// A reason code, and what the upstream wrote with it.
pub struct Reason {
    code: u8,
    text: Option<String>,
}

/// What a refusal or a disconnect was caused by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// The upstream will never take the message.
    Message,
    /// The uplink sends too much, or too fast.
    Load,
    /// Something that has nothing to do with what is sent.
    Connection,
    Unknown,
}

impl Hello<'_> {
    pub fn encode(&self) -> Vec<u8> {
        let mut properties = Vec::new();
        if self.v5 {
            let mut list = mqtt5_protocol::Properties::default();
            list.set_session_expiry_interval(if self.session { u32::MAX } else { 0 });
            list.set_receive_maximum(self.window);
            list.set_maximum_packet_size(self.max_packet);
            if self.as_peer {
                list.add_user_property(PEER_BROKER_PROPERTY.into(), "1".into());
            }
            list.encode(&mut properties).expect("its strings are short");
        }
        let connect = Connect {
            client_id: self.client_id,
            username: self.username,
            password: self.password,
            keep_alive_s: self.keep_alive_s,
            clean_start: !self.session,
            properties: self.v5.then_some(&properties),
            will: self.will,
        };
        connect.encode()
    }

    pub fn read_welcome(&self, packet: &[u8]) -> Result<Welcome, Refusal> {
        self.decode_welcome(packet).map_err(|error| error.refusal)
    }

    fn decode_welcome(&self, packet: &[u8]) -> Result<Welcome, PacketError> {
        let (first::CONNACK, [_, code, rest @ ..]) = codec::split(packet) else {
            return Err(PacketError::violation("the first packet is no CONNACK [MQTT-3.2.0-1]"));
        };
        let list = property_list(&mut Reader(rest))?;
        let code = match *code {
            0 => None,
            1 | 0x84 => return Ok(Welcome::WrongVersion),
            0x9A if self.will.is_some_and(|will| will.retain) => {
                return Ok(Welcome::NoRetainedWill);
            }
            0x9B if self.will.is_some_and(|will| will.qos > 0) => return Ok(Welcome::NoWillAtQos1),
            2 => Some(ReasonCode::ClientIdentifierNotValid as u8),
            3 => Some(ReasonCode::ServerUnavailable as u8),
            4 => Some(ReasonCode::BadUsernameOrPassword as u8),
            5 => Some(ReasonCode::NotAuthorized as u8),
            code => Some(code),
        };
        if let Some(code) = code {
            return Ok(Welcome::Refused(Reason::new(code, &list).to_string()));
        }
        let is_off = |id| matches!(list.get(id), Some(PropertyValue::Byte(0)));
        let max_packet = list.get_maximum_packet_size().map_or(LARGEST, |max| max as usize);
        Ok(Welcome::Accepted(Negotiated {
            version: if self.v5 { Version::V5 } else { Version::V311 },
            window: list.get_receive_maximum().unwrap_or(u16::MAX).max(1),
            keep_alive_s: (list.get_server_keep_alive().filter(|&seconds| seconds > 0))
                .unwrap_or(self.keep_alive_s),
            acks: !is_off(PropertyId::MaximumQoS),
            retains: !is_off(PropertyId::RetainAvailable),
            max_packet: max_packet.min(LARGEST),
            max_message: list
                .get_user_property_value(PEER_BROKER_PROPERTY)
                .and_then(|max| max.parse().ok()),
            resembles_motemq: list.get_receive_maximum().zip(list.get_topic_alias_maximum())
                == Some(MOTEMQ_LIMITS),
        }))
    }
}

/// The length of the packet that `bytes` starts with, once its fixed header is whole.
#[inline]
pub fn packet_len(bytes: &[u8]) -> Result<Option<usize>, Refusal> {
    codec::packet_len(bytes, Version::V311).map_err(|error| error.refusal)
}

/// The identifier of the PUBLISH that `start` begins, which must reach past its topic.
pub fn skipped_packet_id(start: &[u8]) -> Result<Option<u16>, Refusal> {
    let (first, body) = codec::split(start);
    let mut body = Reader(body);
    let id = match first {
        first::PUBLISH..first::PUBACK => body.binary().and_then(|_| read_id(first, &mut body)),
        _ => Err(PacketError::malformed("it is far too large for its type")),
    };
    id.map_err(|error| error.refusal)
}

pub fn put_ack(packet_id: u16, out: &mut Vec<u8>) {
    codec::put_ack(first::PUBACK, packet_id, out);
}

pub fn disconnect() -> [u8; 2] {
    [first::DISCONNECT, 0]
}

pub fn put_ping(out: &mut Vec<u8>) {
    out.extend([first::PINGREQ, 0]);
}

impl Negotiated {
    /// Asks for no echo, for retain flags as published, and for retained values only once.
    pub fn put_subscribe(&self, filters: &[String], out: &mut Vec<u8>) {
        let v5 = self.version == Version::V5;
        let mut body = Vec::from(SETUP_ID.to_be_bytes());
        body.extend(v5.then_some(0));
        for filter in filters {
            codec::put_binary(filter.as_bytes(), |bytes| body.extend_from_slice(bytes));
            body.push(if v5 { 0b0001_1101 } else { 1 });
        }
        out.extend(packet(first::SUBSCRIBE, &body));
    }

    /// Appends the retained PUBLISH that says that the uplink is online. It has [`SETUP_ID`], if
    /// the upstream takes QoS 1.
    pub fn put_state(&self, topic: &str, payload: &str, out: &mut Vec<u8>) {
        let mut body = Vec::new();
        codec::put_binary(topic.as_bytes(), |bytes| body.extend_from_slice(bytes));
        body.extend(self.acks.then_some(SETUP_ID.to_be_bytes()).into_iter().flatten());
        body.extend((self.version == Version::V5).then_some(0));
        body.extend_from_slice(payload.as_bytes());
        out.extend(packet(
            first::PUBLISH | u8::from(self.acks) << 1 | u8::from(self.retains),
            &body,
        ));
    }

    /// Appends a PUBLISH, at QoS 1 if it has a `packet_id`, or says why the upstream cannot take it.
    #[inline]
    pub fn put_publish(
        &self,
        delivery: &Delivery,
        topic: &str,
        packet_id: Option<u16>,
        now: u64,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        let message = &delivery.message;
        if !codec::is_clean(topic) {
            return Err("its topic has a character that MQTT brokers may refuse".into());
        }
        let listed = (self.version == Version::V5).then(|| {
            let mut len = 0;
            properties::write(delivery, now, |bytes| len += bytes.len());
            len
        });
        let remaining = 2
            + topic.len()
            + packet_id.map_or(0, |_| 2)
            + listed.map_or(0, |len| codec::varint_len(len) + len)
            + message.payload().len();
        let body = message.options().len() + message.payload().len();
        for (len, max) in
            [(codec::with_header(remaining), Some(self.max_packet)), (body, self.max_message)]
        {
            if let Some(max) = max.filter(|&max| len > max) {
                return Err(format!("it has {len} bytes, and the upstream takes at most {max}"));
            }
        }
        let qos = packet_id.map_or(Qos::AtMostOnce, |_| Qos::AtLeastOnce);
        out.push(first::PUBLISH | (qos as u8) << 1 | u8::from(message.retain && self.retains));
        codec::put_varint(remaining, |byte| out.push(byte));
        codec::put_binary(topic.as_bytes(), |bytes| out.extend_from_slice(bytes));
        out.extend(packet_id.map(u16::to_be_bytes).into_iter().flatten());
        if let Some(len) = listed {
            codec::put_varint(len, |byte| out.push(byte));
            properties::write(delivery, now, |bytes| out.extend_from_slice(bytes));
        }
        out.extend_from_slice(message.payload());
        Ok(())
    }

    /// Reads a packet that [`packet_len`] has measured.
    #[inline]
    pub fn read<'a>(&self, packet: &'a [u8]) -> Result<Incoming<'a>, Refusal> {
        self.decode(packet).map_err(|error| error.refusal)
    }

    #[inline]
    fn decode<'a>(&self, packet: &'a [u8]) -> Result<Incoming<'a>, PacketError> {
        let (first, body) = codec::split(packet);
        let (mut body, v5) = (Reader(body), self.version == Version::V5);
        Ok(match first {
            first::PUBACK => {
                let packet_id = body.u16()?;
                let refusal = match body.0.split_off_first() {
                    Some(&code @ 0x80..) => Some(Reason::new(code, &property_list(&mut body)?)),
                    _ => None,
                };
                Incoming::Ack { packet_id, refusal }
            }
            first::PUBLISH..first::PUBACK => {
                let (topic, packet_id) = (body.text()?, read_id(first, &mut body)?);
                let Properties { options, ttl, .. } = if v5 {
                    Properties::read(&mut body, self.max_message.is_some())?
                } else {
                    Properties::default()
                };
                let (retain, payload) = (first & first::RETAIN != 0, body.0);
                Incoming::Publish(Published { packet_id, topic, retain, ttl, options, payload })
            }
            first::SUBACK => {
                body.u16()?;
                if v5 {
                    property_list(&mut body)?;
                }
                Incoming::Subscribed { codes: body.0 }
            }
            first::PINGRESP => Incoming::Pong,
            first::DISCONNECT => {
                let code = body.0.split_off_first().map_or(0, |&code| code);
                Incoming::Disconnect(Reason::new(code, &property_list(&mut body)?))
            }
            _ => {
                return Err(PacketError::violation(format_args!(
                    "a packet of type {}",
                    first >> 4
                )));
            }
        })
    }
}

impl Reason {
    pub fn of_code(code: u8) -> Self {
        Self { code, text: None }
    }

    fn new(code: u8, list: &mqtt5_protocol::Properties) -> Self {
        match list.get(PropertyId::ReasonString) {
            Some(PropertyValue::Utf8String(text)) => Self { code, text: Some(text.clone()) },
            _ => Self::of_code(code),
        }
    }

    pub fn cause(&self) -> Cause {
        use ReasonCode::*;
        match ReasonCode::from_u8(self.code) {
            Some(NotAuthorized | TopicNameInvalid | PacketTooLarge | PayloadFormatInvalid) => {
                Cause::Message
            }
            Some(QuotaExceeded | ServerBusy | MessageRateTooHigh | ReceiveMaximumExceeded) => {
                Cause::Load
            }
            Some(
                ServerShuttingDown
                | KeepAliveTimeout
                | SessionTakenOver
                | AdministrativeAction
                | PacketIdentifierInUse
                | MaximumConnectTime
                | UseAnotherServer
                | ServerMoved,
            ) => Cause::Connection,
            _ => Cause::Unknown,
        }
    }
}

impl std::fmt::Display for Reason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.text, ReasonCode::from_u8(self.code)) {
            (Some(text), _) => write!(f, "{text} (0x{:02X})", self.code),
            (None, Some(code)) => write!(f, "{code:?} (0x{:02X})", self.code),
            (None, None) => write!(f, "code 0x{:02X}", self.code),
        }
    }
}

fn read_id(first: u8, body: &mut Reader<'_>) -> Result<Option<u16>, PacketError> {
    match first >> 1 & 3 {
        0 => Ok(None),
        1 => body.u16().map(Some),
        _ => Err(PacketError::violation("a QoS above that of the subscription [MQTT-3.8.4-8]")),
    }
}

/// A list that may be left out when it is empty.
fn property_list(body: &mut Reader<'_>) -> Result<mqtt5_protocol::Properties, PacketError> {
    match body.0 {
        [] => Ok(Default::default()),
        _ => Ok(mqtt5_protocol::Properties::decode(&mut body.0)?),
    }
}
