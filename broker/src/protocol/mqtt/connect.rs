//! CONNECT, CONNACK and DISCONNECT.

use motemq_wire::Code;
use mqtt5_protocol::packet::MqttPacket;
use mqtt5_protocol::packet::connack::ConnAckPacket;
use mqtt5_protocol::packet::connect::ConnectPacket;
use mqtt5_protocol::packet::disconnect::DisconnectPacket;
use mqtt5_protocol::{FixedHeader, PacketType, PropertyId, PropertyValue, ReasonCode};

use super::codec::{self, Reader, Version, first};
use super::deliver::{self, OutgoingAliases};
use super::error::PacketError;
use super::properties::{PEER_BROKER_PROPERTY, Properties};
use super::{Mqtt, publish, subscribe};
use crate::access::Login;
use crate::engine::{
    ClientId, ClientSettings, Connect, Engine, NEVER, Name, Quoted, Refusal, Session, Will,
};

const USER_NAME_FLAG: u8 = 0x80;
const PASSWORD_FLAG: u8 = 0x40;
const WILL_OPTIONS: u8 = 0x38;
const WILL_FLAG: u8 = 0x04;
const RESERVED_FLAG: u8 = 0x01;
/// A Mosquitto bridge adds this to the protocol level.
const BRIDGE: u8 = 0x80;

impl Mqtt {
    pub(super) fn connect(
        &mut self,
        engine: &mut Engine,
        first: u8,
        body: &[u8],
    ) -> Result<(), PacketError> {
        // A CONNECT whose password has to be checked elsewhere fails once, and is then handled again.
        self.closing = None;
        let packet = self.decode_connect(body)?;
        let accepted = self.accept(engine, first, &packet);
        accepted
            .inspect_err(|_| self.gate.note_claim(&packet.client_id, packet.username.as_deref()))
    }

    fn accept(
        &mut self,
        engine: &mut Engine,
        first: u8,
        packet: &ConnectPacket,
    ) -> Result<(), PacketError> {
        if first != first::CONNECT && self.peer.version != Version::V31 {
            return Err(PacketError::malformed("CONNECT has the wrong flags [MQTT-2.1.3-1]"));
        }
        let asked = &packet.properties;
        self.peer.max_packet = asked.get_maximum_packet_size().unwrap_or(u32::MAX);
        self.peer.wants_reasons = asked.get_request_problem_information().unwrap_or(true);
        let secret = packet.password.as_deref().unwrap_or_default();
        let login = packet.username.as_deref().map(|key| Login { key, secret });
        let account = self.gate.admit(engine.now().steady, login)?;
        if asked.contains(PropertyId::AuthenticationMethod) {
            // [MQTT-4.12.0-1]
            let why = "enhanced authentication is not offered; leave out the method";
            let refusal = Refusal::new(Code::UNSUPPORTED, why);
            return Err(PacketError { code: ReasonCode::BadAuthenticationMethod, refusal });
        }

        let v5 = self.peer.version == Version::V5;
        let name = self.client_name(packet).map_err(|refusal| PacketError {
            code: ReasonCode::ClientIdentifierNotValid,
            refusal,
        })?;
        let session = match v5 {
            true => Some(Session { expiry: Some(lifetime(asked.get_session_expiry_interval())) }),
            false => (!packet.clean_start).then(Session::default),
        };
        // Only an MQTT 5 client can be told of a shorter keep-alive [MQTT-3.2.2-21].
        let imposed = engine.limits().max_keep_alive.map(|max| (max / 1000) as u16);
        let imposed = imposed.filter(|max| v5 && !(1..=*max).contains(&packet.keep_alive));

        self.is_peer_broker = asked.get_user_property_value(PEER_BROKER_PROPERTY).is_some();
        let mut welcome = ConnAckPacket::new_v311(false, ReasonCode::Success);
        if v5 {
            let assigned = name.as_deref().filter(|_| packet.client_id.is_empty());
            welcome = self.welcome_v5(engine, assigned, imposed)?;
        }
        let carried = will_properties(packet)?;
        let will = packet.will.as_ref().map(|will| {
            publish::check_format(&carried, &will.payload)?;
            Ok(Will {
                topic: publish::topic(engine, codec::text(will.topic.as_bytes())?)?,
                qos: subscribe::from_mqtt(will.qos),
                retain: will.retain,
                options: &carried.options,
                payload: &will.payload,
                delay: carried.will_delay.unwrap_or(0),
                ttl: carried.ttl,
            })
        });
        let (will, forbidden_will) = match will.transpose() {
            Err(PacketError { code: ReasonCode::NotAuthorized, refusal })
                if engine.drops_forbidden(account.as_deref()) =>
            {
                (None, Some(refusal))
            }
            will => (will?, None),
        };
        let window =
            asked.get_receive_maximum().unwrap_or(u16::MAX).min(engine.limits().max_window);
        let settings = ClientSettings {
            epoch: 0,
            window: if self.is_peer_broker { 0 } else { window },
            max_frame: asked.get_maximum_packet_size().map_or(usize::MAX, |max| max as usize),
            frame_len: deliver::packet_len,
            keep_alive: u64::from(imposed.unwrap_or(packet.keep_alive)) * 1000,
        };
        let connected = engine
            .connect_mqtt(Connect { account, name, session, will, settings }, packet.clean_start)?;
        if self.is_peer_broker {
            engine.accept_peer(connected.id, window);
        }
        forbidden_will.iter().for_each(|why| engine.count_forbidden_publish(connected.id, why));

        self.client = Some(connected.id);
        self.persistent_session = session.is_some_and(|session| session.expiry != Some(0));
        self.outgoing_aliases =
            OutgoingAliases::new(asked.get_topic_alias_maximum().unwrap_or(0), engine);
        // In 3.1 that byte is reserved.
        welcome.session_present = connected.session_present && self.peer.version != Version::V31;
        let mut bytes = Vec::new();
        codec::put_packet(&welcome, &mut bytes);
        self.welcome = Some(bytes.into());
        Ok(())
    }

    pub(super) fn disconnect(
        &mut self,
        engine: &mut Engine,
        id: ClientId,
        packet: &DisconnectPacket,
    ) -> Result<(), PacketError> {
        if let Some(seconds) = packet.properties.get_session_expiry_interval() {
            if seconds > 0 && !self.persistent_session {
                let why =
                    "a session expiry in DISCONNECT needs one in CONNECT (section 3.14.2.2.2)";
                return Err(PacketError::violation(why));
            }
            engine.set_session_expiry(id, lifetime(Some(seconds)));
        }
        // [MQTT-3.14.4-3]: only a normal disconnection discards the will.
        match packet.reason_code {
            ReasonCode::Success => engine.goodbye(id),
            _ => engine.disconnect_with_will(id),
        }
        Ok(())
    }

    /// Appends the CONNACK that rejects a client, if its version has a code for the reason.
    pub(super) fn put_rejection(&self, code: ReasonCode, refusal: &Refusal, out: &mut Vec<u8>) {
        if self.peer.version == Version::V5 {
            let code = match code {
                ReasonCode::ServerShuttingDown => ReasonCode::ServerUnavailable,
                code => code,
            };
            let mut packet = ConnAckPacket::new(false, code);
            if let Some(reason) = self.peer.reason(&refusal.reason, 2) {
                packet.properties.set_reason_string(reason.into());
            }
            return codec::put_packet(&packet, out);
        }
        let code = match code {
            ReasonCode::UnsupportedProtocolVersion => 1,
            ReasonCode::ClientIdentifierNotValid => 2,
            ReasonCode::QuotaExceeded | ReasonCode::ServerShuttingDown => 3,
            ReasonCode::NotAuthorized => 5,
            // 3.1.1 [MQTT-3.2.2-6]
            _ => return,
        };
        out.extend_from_slice(&[first::CONNACK, 2, 0, code]);
    }

    pub(super) fn put_disconnect(&self, code: ReasonCode, refusal: &Refusal, out: &mut Vec<u8>) {
        let mut packet = DisconnectPacket::new(code);
        if let Some(reason) = self.peer.reason(&refusal.reason, 1) {
            packet.properties.set_reason_string(reason.into());
        }
        codec::put_packet(&packet, out);
    }

    /// Reads the version first, so that any other error can be reported in that version.
    fn decode_connect(&mut self, body: &[u8]) -> Result<ConnectPacket, PacketError> {
        let mut fields = Reader(body);
        let (protocol, [level, mut flags]) = (fields.binary()?, fields.array()?);
        self.is_bridge = matches!(level ^ BRIDGE, 3 | 4);
        let level = if self.is_bridge { level ^ BRIDGE } else { level };
        self.peer.version = match (protocol, level) {
            (b"MQIsdp", 3) => Version::V31,
            (b"MQTT", 4) => Version::V311,
            (b"MQTT", 5) => Version::V5,
            (b"MQTT" | b"MQIsdp", _) => {
                let why = format_args!("MQTT level {level}; use 3.1, 3.1.1 or 5.0 [MQTT-3.1.2-2]");
                let refusal = Refusal::new(Code::UNSUPPORTED, why);
                return Err(PacketError { code: ReasonCode::UnsupportedProtocolVersion, refusal });
            }
            _ => {
                return Err(PacketError::malformed(format_args!(
                    "the protocol is called {}, not MQTT [MQTT-3.1.2-1]",
                    Quoted(&String::from_utf8_lossy(protocol))
                )));
            }
        };
        if self.peer.version == Version::V31 {
            flags = flags_in_use(flags, fields.0);
        }
        // The library knows neither 3.1's name, nor that 5.0 allows a password alone.
        let lone_password = level == 5 && flags & (USER_NAME_FLAG | PASSWORD_FLAG) == PASSWORD_FLAG;
        if lone_password {
            flags &= !PASSWORD_FLAG;
        }
        let body = [b"\0\x04MQTT", &[level.max(4), flags][..], fields.0].concat();
        let mut rest = Reader(&body);
        let header = FixedHeader::new(PacketType::Connect, 0, 0);
        let packet = ConnectPacket::decode_body(&mut rest.0, &header)?;
        if lone_password {
            rest.binary()?;
        }
        codec::check_end(rest.0)?;
        check_properties(&packet.properties)?;
        Ok(packet)
    }

    fn client_name(&self, packet: &ConnectPacket) -> Result<Option<Name>, Refusal> {
        match (packet.client_id.as_str(), self.peer.version) {
            // [MQTT-3.1.3-7]
            ("", Version::V5) => {
                let random = getrandom::u64().map_err(|e| Refusal::new(Code::OVERLOADED, e))?;
                Name::client(&format!("motemq{random:016x}")).map(Some)
            }
            ("", Version::V311) if packet.clean_start => Ok(None),
            ("", _) => Err(Refusal::new(
                Code::INVALID_NAME,
                "the client identifier is empty; give one (3.1.1 [MQTT-3.1.3-8])",
            )),
            (name, _) => Name::client(name).map(Some),
        }
    }

    fn welcome_v5(
        &self,
        engine: &Engine,
        assigned: Option<&str>,
        keep_alive: Option<u16>,
    ) -> Result<ConnAckPacket, Refusal> {
        let mut welcome = ConnAckPacket::new(false, ReasonCode::Success)
            .with_receive_maximum(publish::RECEIVE_MAXIMUM)
            .with_maximum_packet_size(publish::max_packet(engine) as u32)
            .with_topic_alias_maximum(publish::MAX_ALIAS);
        if let Some(name) = assigned {
            welcome.properties.set_assigned_client_identifier(name.into());
        }
        if self.is_peer_broker {
            welcome.properties.add_user_property(
                PEER_BROKER_PROPERTY.into(),
                engine.limits().max_message.to_string(),
            );
        }
        if let Some(seconds) = keep_alive {
            welcome.properties.set_server_keep_alive(seconds);
        }
        if !self.peer.takes(2 + welcome.properties.encoded_len()) {
            let why = "the maximum packet size is too small for a CONNACK; allow 64 bytes";
            return Err(Refusal::new(Code::UNSUPPORTED, why));
        }
        Ok(welcome)
    }
}

/// Clears the flags of a 3.1 CONNECT that stand for nothing. That version lets a client set the
/// flag for a user name or a password and leave the field out. `rest` is what follows the flags.
fn flags_in_use(mut flags: u8, rest: &[u8]) -> u8 {
    let mut fields = Reader(rest.get(2..).unwrap_or_default());
    let count = std::iter::from_fn(|| fields.binary().ok()).take(5).count();
    let has_will = flags & WILL_FLAG != 0;
    flags &= !(RESERVED_FLAG | if has_will { 0 } else { WILL_OPTIONS });
    // The client identifier comes first, and a will has a topic and a payload.
    match count.saturating_sub(if has_will { 3 } else { 1 }) {
        0 if flags & USER_NAME_FLAG != 0 => flags & !(USER_NAME_FLAG | PASSWORD_FLAG),
        1 => flags & !PASSWORD_FLAG,
        _ => flags,
    }
}

fn check_properties(properties: &mqtt5_protocol::Properties) -> Result<(), PacketError> {
    use PropertyId::*;
    use PropertyValue::{Byte, FourByteInteger, TwoByteInteger};

    let allowed = [
        SessionExpiryInterval,
        ReceiveMaximum,
        MaximumPacketSize,
        TopicAliasMaximum,
        RequestResponseInformation,
        RequestProblemInformation,
        AuthenticationMethod,
        AuthenticationData,
    ];
    codec::check_properties(properties, &allowed)?;
    let bad = properties.iter().find(|property| match property {
        (ReceiveMaximum, TwoByteInteger(0)) | (MaximumPacketSize, FourByteInteger(0)) => true,
        (AuthenticationData, _) => !properties.contains(AuthenticationMethod),
        (_, value) => matches!(value, Byte(2..)),
    });
    match bad {
        Some((id, _)) => Err(PacketError::violation(format_args!("bad {id:?} (section 3.1.2.11)"))),
        None => Ok(()),
    }
}

/// Puts a will's properties through the same checks as a PUBLISH's.
fn will_properties(packet: &ConnectPacket) -> Result<Properties, PacketError> {
    let mut bytes = Vec::new();
    packet.will_properties.encode(&mut bytes)?;
    let properties = Properties::read(&mut Reader(&bytes), false)?;
    match properties.alias {
        Some(_) => Err(codec::misplaced(PropertyId::TopicAlias as u8)),
        None => Ok(properties),
    }
}

/// A session's lifetime offline, in milliseconds (section 3.1.2.11.2).
fn lifetime(seconds: Option<u32>) -> u64 {
    match seconds.unwrap_or(0) {
        u32::MAX => NEVER,
        seconds => u64::from(seconds) * 1000,
    }
}
