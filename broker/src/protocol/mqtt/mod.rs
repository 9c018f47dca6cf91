//! MQTT 3.1, 3.1.1 and 5.0. `docs/mqtt.md` describes what a client sees.
//!
//! PUBLISH and its plain acks are read and written here, without copying. Every other packet is
//! decoded by `mqtt5-protocol`, and `codec` adds the checks that it lacks. Statements in brackets
//! are numbered as in the 5.0 standard, unless they say 3.1.1.

mod codec;
mod connect;
mod deliver;
mod error;
mod properties;
mod publish;
mod responses;
mod subscribe;
#[cfg(feature = "uplink")]
pub mod upstream;

use std::rc::Rc;

use motemq_wire::Code;
use mqtt5_protocol::{Packet, ReasonCode};

use super::ProtocolHandler;
use crate::access::Gate;
use crate::engine::{Ack, ClientId, Engine, Message, Output, PUBREL, Protocol, Refusal};
use crate::typed;
use codec::{Peer, Version, first};
use deliver::OutgoingAliases;
use error::PacketError;
#[cfg(feature = "import")]
pub use properties::options_of_properties;
use publish::Destinations;
use responses::{NO_FILTERS, Responses};

/// The most that a packet other than PUBLISH may take, since decoding one copies it.
const MAX_CONTROL_PACKET: usize = 256 * 1024;

/// A client that pings more often than this without reading the answers is closed.
const MAX_PONGS_OWED: u16 = 8192;

pub struct Mqtt {
    gate: Gate,
    client: Option<ClientId>,
    peer: Peer,
    /// The CONNACK, until it is sent.
    welcome: Option<Box<[u8]>>,
    /// Whether it asked for a session that outlives the connection.
    persistent_session: bool,
    /// Whether it is another MoteMQ's uplink.
    is_peer_broker: bool,
    /// Whether it said that it is a Mosquitto bridge.
    is_bridge: bool,
    /// Whether the engine holds back its deliveries until it has been sent its SUBACKs.
    holds_deliveries: bool,
    /// The reason code for the close, which can be more specific than the refusal's own code.
    closing: Option<ReasonCode>,
    /// The steady clock, as of the output that is being written.
    now: u64,
    pongs_owed: u16,
    responses: Responses,
    destinations: Destinations,
    outgoing_aliases: Option<Box<OutgoingAliases>>,
}

impl Mqtt {
    pub fn new(gate: Gate, engine: &Engine) -> Self {
        Self {
            gate,
            client: None,
            peer: Peer::default(),
            welcome: None,
            persistent_session: false,
            is_peer_broker: false,
            is_bridge: false,
            holds_deliveries: false,
            closing: None,
            now: 0,
            pongs_owed: 0,
            responses: Responses::new(engine),
            destinations: Destinations::default(),
            outgoing_aliases: None,
        }
    }

    #[inline]
    fn handle(&mut self, engine: &mut Engine, frame: &[u8]) -> Result<(), PacketError> {
        let (first, body) = codec::split(frame);
        let Some(id) = self.client else { return self.connect(engine, first, body) };
        match (first, body) {
            (first::PUBLISH..first::PUBACK, _) => self.publish(engine, id, first, body),
            (first::PUBACK, &[high, low]) => {
                let packet_id = codec::packet_id(u16::from_be_bytes([high, low]))?;
                Ok(engine.handle_last_ack(id, packet_id, Ack::Puback)?)
            }
            // 3.1 does not require a filter.
            (0x80..=0x8F | 0xA0..=0xAF, &[high, low]) if self.peer.version == Version::V31 => {
                let packet_id = codec::packet_id(u16::from_be_bytes([high, low]))?;
                let answer = if first < 0xA0 { first::SUBACK } else { first::UNSUBACK };
                engine.done(id, self.responses.reserve(answer, packet_id, NO_FILTERS)?);
                Ok(())
            }
            _ => self.handle_control(engine, id, first, body),
        }
    }

    /// As `frame_len`, for a packet whose length does not fit one byte, or has yet to come.
    #[inline(never)]
    fn long_frame_len(&self, bytes: &[u8]) -> Result<Option<usize>, Refusal> {
        let len = codec::packet_len(bytes, self.peer.version).map_err(|error| error.refusal)?;
        if let Some(len) = len.filter(|&len| len > MAX_CONTROL_PACKET)
            && bytes[0] & 0xF0 != first::PUBLISH
        {
            let why = format_args!(
                "a packet has {len} bytes; only a PUBLISH may have over {MAX_CONTROL_PACKET}"
            );
            return Err(Refusal::new(Code::TOO_LARGE, why));
        }
        Ok(len)
    }

    fn handle_control(
        &mut self,
        engine: &mut Engine,
        id: ClientId,
        first: u8,
        body: &[u8],
    ) -> Result<(), PacketError> {
        match codec::decode(self.peer.version, first, body)? {
            Packet::PubAck(ack) => engine.handle_last_ack(id, ack.packet_id, Ack::Puback)?,
            // [MQTT-4.4.0-2]: a delivery that the client turns down is finished too.
            Packet::PubRec(ack) if u8::from(ack.reason_code) >= 0x80 => {
                engine.handle_last_ack(id, ack.packet_id, Ack::Pubrec)?;
            }
            Packet::PubRec(ack) => {
                if !engine.handle_pubrec(id, ack.packet_id)? {
                    let code = ReasonCode::PacketIdentifierNotFound;
                    engine.done(id, self.responses.reserve(first::PUBREL, ack.packet_id, code)?);
                }
            }
            Packet::PubComp(ack) => engine.handle_last_ack(id, ack.packet_id, Ack::Pubcomp)?,
            Packet::PubRel(release) => {
                let code = match engine.awaiting_pubrel(id).contains(&release.packet_id) {
                    true => ReasonCode::Success,
                    false => ReasonCode::PacketIdentifierNotFound,
                };
                let number = self.responses.reserve(first::PUBCOMP, release.packet_id, code)?;
                engine.handle_pubrel(id, number, release.packet_id);
            }
            Packet::Subscribe(packet) => self.subscribe(engine, id, &packet)?,
            Packet::Unsubscribe(packet) => self.unsubscribe(engine, id, &packet)?,
            Packet::Disconnect(packet) => self.disconnect(engine, id, &packet)?,
            Packet::PingReq if self.pongs_owed == MAX_PONGS_OWED => {
                let why = "it pings and does not read; read as you send";
                return Err(Refusal::new(Code::NOT_READING, why).into());
            }
            Packet::PingReq => {
                self.pongs_owed += 1;
                engine.ping(id);
            }
            Packet::PingResp => {}
            _ => return Err(PacketError::violation("a packet that only a broker may send")),
        }
        Ok(())
    }
}

impl ProtocolHandler for Mqtt {
    fn protocol(&self) -> Protocol {
        Protocol::Mqtt
    }

    #[inline]
    fn client(&self) -> Option<ClientId> {
        self.client
    }

    #[inline]
    fn frame_len(&self, bytes: &[u8]) -> Result<Option<usize>, Refusal> {
        if let [_, remaining @ ..0x80, ..] = *bytes {
            return Ok(Some(2 + usize::from(remaining)));
        }
        self.long_frame_len(bytes)
    }

    #[inline]
    fn handle_frame(&mut self, engine: &mut Engine, frame: &[u8]) -> Result<(), Refusal> {
        self.handle(engine, frame).map_err(|PacketError { code, refusal }| {
            #[cfg(feature = "hashes")]
            if self.gate.is_checking() {
                return refusal;
            }
            self.closing = Some(code);
            refusal
        })
    }

    fn handle_skipped(&mut self, _: &mut Engine, _: &[u8], why: Refusal) -> Result<(), Refusal> {
        Err(why)
    }

    #[inline]
    fn put_welcome(&mut self, engine: &Engine, out: &mut Vec<u8>) {
        self.now = engine.now().steady;
        let muted = || self.client.is_some_and(|id| engine.is_output_blocked(id));
        if let Some(welcome) = self.welcome.take_if(|_| !muted()) {
            out.extend_from_slice(&welcome);
        }
    }

    #[inline]
    fn resume_output(&mut self, engine: &mut Engine) -> bool {
        let resumes = self.holds_deliveries && !self.responses.owes_suback();
        if let Some(id) = self.client.filter(|_| resumes) {
            self.holds_deliveries = false;
            engine.hold_deliveries(id, false);
        }
        resumes
    }

    #[inline]
    fn encode<'a>(&mut self, output: &'a mut Output, out: &mut Vec<u8>) -> Option<&'a Rc<Message>> {
        match *output {
            Output::Deliver(ref mut delivery) => {
                typed::translate(&mut delivery.message);
                self.put_delivery(delivery, out);
                return Some(&delivery.message);
            }
            Output::Confirm { number, matched, .. } => {
                self.responses.handle_done(number, matched, self.peer, out);
            }
            Output::Done { number: number @ PUBREL.. } => {
                codec::put_ack(first::PUBREL, (number - PUBREL) as u16, out);
            }
            Output::Done { number } => self.responses.handle_done(number, true, self.peer, out),
            Output::Refuse { number, ref refusal } => {
                self.responses.handle_refused(number, refusal, self.peer, out);
            }
            Output::Pong => {
                self.pongs_owed -= 1;
                out.extend_from_slice(&[first::PINGRESP, 0]);
            }
            Output::Probe | Output::Asleep { .. } | Output::Piece(_) => {}
            Output::Close(ref refusal) => {
                let code = self.closing.unwrap_or_else(|| error::reason_code(refusal.code));
                match (self.client, self.peer.version) {
                    (None, _) => self.put_rejection(code, refusal, out),
                    (Some(_), Version::V5) => self.put_disconnect(code, refusal, out),
                    // Before 5.0, closing is all that a broker can say.
                    (Some(_), _) => {}
                }
            }
        }
        None
    }
}
