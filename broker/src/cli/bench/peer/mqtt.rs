//! As much of an MQTT 3.1.1 client as a benchmark needs. Section numbers are the standard's.

use motemq_wire::Header;

use super::stream::Protocol;
use super::{KEEP_ALIVE_S, Profile, Result, Role, Tally};

// First bytes (2.2.1), with the flags that the type requires.
const CONNECT: u8 = 0x10;
const CONNACK: u8 = 0x20;
const PUBLISH: u8 = 0x30;
const PUBACK: u8 = 0x40;
const SUBSCRIBE: u8 = 0x82;
const SUBACK: u8 = 0x90;
const PINGREQ: u8 = 0xC0;
const PINGRESP: u8 = 0xD0;
const DISCONNECT: u8 = 0xE0;

const CLEAN_SESSION: u8 = 0x02;
const USER_NAME_AND_PASSWORD: u8 = 0xC0;
const NOT_MQTT: &str = "the peer does not speak MQTT 3.1.1; check the port";

pub struct Mqtt {
    qos: u8,
    /// A PUBLISH up to its packet id, which is the same for all of a run's messages.
    publish_head: Vec<u8>,
    last_id: u16,
    unconfirmed: usize,
    /// The CONNACK and SUBACK that are still to come.
    awaited: usize,
    max_packet: usize,
    output: Vec<u8>,
    max_output: usize,
    /// How much of `output` has been written.
    sent: usize,
    sent_at: Option<u64>,
}

impl Mqtt {
    pub fn new(profile: &Profile) -> Self {
        let (qos, topic) = (profile.plan.qos, string(&profile.plan.topic()));
        let subscribes = profile.role == Role::Consumer;
        // A clean session also discards a stored one, which is all that a remover needs.
        let flags = if subscribes && profile.plan.durable { 0 } else { CLEAN_SESSION };
        let (keep_alive, name) = (KEEP_ALIVE_S.to_be_bytes(), string(&profile.name()));
        let (flags, login) = match &profile.plan.target.account {
            Some((key, secret)) => {
                (flags | USER_NAME_AND_PASSWORD, [string(key), string(secret)].concat())
            }
            None => (flags, Vec::new()),
        };
        let mut output =
            packet(CONNECT, &[&string("MQTT"), &[4, flags], &keep_alive, &name, &login], 0);
        if subscribes {
            output.extend(packet(SUBSCRIBE, &[&[0, 1], &topic, &[qos]], 0));
        }
        let id_len = if qos == 0 { 0 } else { 2 };
        Self {
            qos,
            publish_head: packet(PUBLISH | qos << 1, &[&topic], id_len + profile.plan.size),
            last_id: 0,
            unconfirmed: 0,
            awaited: 1 + usize::from(subscribes),
            max_packet: profile.max_frame(),
            output,
            max_output: profile.output_bytes(),
            sent: 0,
            sent_at: None,
        }
    }

    #[inline]
    fn handle_packet(&mut self, first: u8, body: &[u8], tally: &mut Tally) -> Result<()> {
        match (first, body) {
            (PUBLISH..PUBACK, &[high, low, ref rest @ ..]) => {
                let rest = rest.get(u16::from_be_bytes([high, low]).into()..);
                match (first >> 1 & 3, rest) {
                    (0, Some(payload)) => tally.count(payload)?,
                    (1, Some(&[high, low, ref payload @ ..])) => {
                        tally.count(payload)?;
                        self.output.extend_from_slice(&[PUBACK, 2, high, low]);
                    }
                    _ => return Err(NOT_MQTT.into()),
                }
            }
            (PUBACK, [_, _]) if self.unconfirmed > 0 => self.unconfirmed -= 1,
            (CONNACK, &[_, code @ 1..=255]) => return Err(refusal(code).into()),
            (SUBACK, &[_, _, granted]) if granted != self.qos => {
                return Err(format!("the broker refused to subscribe at QoS {}", self.qos).into());
            }
            (CONNACK, [_, _]) | (SUBACK, [_, _, _]) if self.awaited > 0 => self.awaited -= 1,
            (PINGRESP, []) => {}
            _ => return Err(NOT_MQTT.into()),
        }
        Ok(())
    }
}

impl Protocol for Mqtt {
    fn is_ready(&self) -> bool {
        self.awaited == 0
    }

    fn publish(&mut self, payload: &[u8]) -> Result<bool> {
        if self.output.len() >= self.max_output {
            return Ok(false);
        }
        self.output.extend_from_slice(&self.publish_head);
        if self.qos > 0 {
            // PUBACKs come in order [MQTT-4.6.0-2], so an id is free long before its next turn.
            self.last_id = self.last_id.checked_add(1).unwrap_or(1);
            self.output.extend_from_slice(&self.last_id.to_be_bytes());
            self.unconfirmed += 1;
        }
        self.output.extend_from_slice(payload);
        Ok(true)
    }

    fn unconfirmed(&self) -> usize {
        self.unconfirmed
    }

    fn handle_input(&mut self, _now: u64, input: &mut &[u8], tally: &mut Tally) -> Result<()> {
        while let Some((&first, rest)) = input.split_first() {
            // The remaining length (2.2.3) is the same varint as a native frame's.
            let Some(header) = Header::parse(rest).map_err(|_| NOT_MQTT)? else { break };
            if header.frame_len > self.max_packet {
                return Err("an oversized packet arrived; check the port and --size".into());
            }
            let Some((packet, rest)) = rest.split_at_checked(header.frame_len) else { break };
            self.handle_packet(first, &packet[header.prefix_len..], tally)?;
            *input = rest;
        }
        Ok(())
    }

    fn poll_transmit(&mut self) -> &[u8] {
        &self.output[self.sent..]
    }

    fn handle_sent(&mut self, now: u64, len: usize) {
        self.sent += len;
        self.sent_at = Some(now);
        if self.sent >= self.output.len() / 2 {
            self.output.drain(..std::mem::take(&mut self.sent));
        }
    }

    fn handle_timeout(&mut self, now: u64) -> Result<()> {
        if self.sent_at.take_if(|at| now >= *at + 1000 * u64::from(KEEP_ALIVE_S)).is_some() {
            self.output.extend([PINGREQ, 0]);
        }
        Ok(())
    }

    fn leave(&mut self) -> Result<()> {
        self.output.extend([DISCONNECT, 0]);
        Ok(())
    }
}

/// A packet whose body is `parts`, and then `more` bytes that the caller adds.
fn packet(first: u8, parts: &[&[u8]], more: usize) -> Vec<u8> {
    let body = parts.concat();
    let mut bytes = vec![first];
    let mut len = body.len() + more;
    while len >= 0x80 {
        bytes.push(len as u8 | 0x80);
        len >>= 7;
    }
    bytes.push(len as u8);
    bytes.extend(body);
    bytes
}

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

/// What a CONNACK's return code means (3.2.2.3).
fn refusal(code: u8) -> String {
    let reason = match code {
        1 => "it does not offer MQTT 3.1.1",
        2 => "it does not accept the client id; try another --name",
        3 => "it is unavailable",
        4 | 5 => "it wants a login; let it accept anonymous clients",
        _ => "it gave no known reason",
    };
    format!("the broker refused with code {code}: {reason}")
}
