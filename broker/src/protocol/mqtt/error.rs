//! Refusals, with the reason codes that MQTT 5 has for them.

use std::fmt::Display;

use motemq_wire::Code;
use mqtt5_protocol::{MqttError, ReasonCode};

use crate::engine::{Refusal, WrongAck};

#[derive(Debug)]
pub struct PacketError {
    pub code: ReasonCode,
    pub refusal: Refusal,
}

impl PacketError {
    #[cold]
    pub fn malformed(why: impl Display) -> Self {
        Refusal::new(Code::MALFORMED, format_args!("bad MQTT packet: {why}")).into()
    }

    #[cold]
    pub fn violation(why: impl Display) -> Self {
        Refusal::new(Code::PROTOCOL, format_args!("against MQTT's rules: {why}")).into()
    }

    pub fn coded(self, code: ReasonCode) -> Self {
        Self { code, ..self }
    }

    /// Whether it must end the connection (section 4.13), where an ack could carry the code.
    pub fn is_fatal(&self) -> bool {
        matches!(self.refusal.code, Code::MALFORMED | Code::PROTOCOL)
    }
}

impl From<Refusal> for PacketError {
    fn from(refusal: Refusal) -> Self {
        Self { code: reason_code(refusal.code), refusal }
    }
}

impl From<WrongAck> for PacketError {
    #[cold]
    fn from(WrongAck { got, awaited }: WrongAck) -> Self {
        let [got, awaited] = [got, awaited].map(|ack| format!("{ack:?}").to_uppercase());
        Self::violation(format_args!("{got} for a delivery that awaits {awaited} (section 4.3)"))
    }
}

impl From<MqttError> for PacketError {
    fn from(error: MqttError) -> Self {
        match error {
            MqttError::MalformedPacket(why) => Self::malformed(why),
            MqttError::ProtocolError(why) => Self::violation(why),
            MqttError::DuplicatePropertyId(_) => Self::violation(error),
            _ => Self::malformed(error),
        }
    }
}

/// The code that a DISCONNECT gives for a refusal.
pub fn reason_code(code: Code) -> ReasonCode {
    match code {
        Code::MALFORMED => ReasonCode::MalformedPacket,
        Code::PROTOCOL => ReasonCode::ProtocolError,
        Code::NOT_ALLOWED => ReasonCode::NotAuthorized,
        Code::TAKEN_OVER => ReasonCode::SessionTakenOver,
        Code::INVALID_NAME => ReasonCode::TopicNameInvalid,
        Code::TOO_LARGE => ReasonCode::PacketTooLarge,
        Code::GROUP_DELETED | Code::ACCESS_CHANGED | Code::DISMISSED => {
            ReasonCode::AdministrativeAction
        }
        Code::QUEUE_FULL | Code::OVERLOADED | Code::STORAGE | Code::NOT_READING => {
            ReasonCode::QuotaExceeded
        }
        Code::TIMED_OUT => ReasonCode::KeepAliveTimeout,
        Code::SHUTTING_DOWN => ReasonCode::ServerShuttingDown,
        _ => ReasonCode::ImplementationSpecificError,
    }
}
