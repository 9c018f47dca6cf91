//! As much of an MQTT 3.1.1 client as a benchmark needs. Section numbers are the standard's.
//!
//! It encodes with the broker's code, but reads packets itself: the uplink's decoder also validates
//! each topic, which more than doubles the bench's instructions for a small message.

use motemq::mqtt_packet::first::*;
use motemq::mqtt_packet::{Connect, packet, put_binary, put_varint};
use motemq_wire::Header;

use super::stream::Protocol;
use super::{Counter, InTurn, KEEP_ALIVE_S, PeerConfig, Result, Role};

const NOT_MQTT: &str = "the peer does not speak MQTT 3.1.1; check the port";

pub struct Mqtt {
    qos: u8,
    /// For each topic, a PUBLISH up to its packet id.
    publish_heads: InTurn<Vec<u8>>,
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
    pub fn new(peer_config: &PeerConfig) -> Self {
        let (plan, qos) = (peer_config.plan, peer_config.plan.qos);
        let subscribes = peer_config.role == Role::Consumer;
        let account = plan.target.account.as_ref();
        let connect = Connect {
            will: None,
            client_id: &peer_config.name(),
            username: account.map(|(key, _)| key.as_str()),
            password: account.map(|(_, secret)| secret.as_str()),
            keep_alive_s: KEEP_ALIVE_S,
            // A clean session also discards a stored one, which is all that a remover needs.
            clean_start: !(subscribes && plan.durable),
            properties: None,
        };
        let mut output = connect.encode();
        if subscribes {
            let mut body = vec![0, 1];
            put_binary(plan.filter().as_bytes(), |bytes| body.extend_from_slice(bytes));
            body.push(qos);
            output.extend(packet(SUBSCRIBE, &body));
        }
        let publish_head = |topic: &String| {
            let (mut head, id_len) = (vec![PUBLISH | qos << 1], if qos == 0 { 0 } else { 2 });
            put_varint(2 + topic.len() + id_len + plan.size, |byte| head.push(byte));
            put_binary(topic.as_bytes(), |bytes| head.extend_from_slice(bytes));
            head
        };
        Self {
            qos,
            publish_heads: InTurn::new(peer_config.topics().iter().map(publish_head).collect()),
            last_id: 0,
            unconfirmed: 0,
            awaited: 1 + usize::from(subscribes),
            max_packet: peer_config.max_frame(),
            output,
            max_output: peer_config.output_bytes(),
            sent: 0,
            sent_at: None,
        }
    }

    #[inline]
    fn handle_packet(&mut self, first: u8, body: &[u8], counter: &mut Counter) -> Result<()> {
        match (first, body) {
            (PUBLISH..PUBACK, &[high, low, ref rest @ ..]) => {
                let rest = rest.get(u16::from_be_bytes([high, low]).into()..);
                match (first >> 1 & 3, rest) {
                    (0, Some(payload)) => counter.count(payload)?,
                    (1, Some(&[high, low, ref payload @ ..])) => {
                        counter.count(payload)?;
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
        self.output.extend_from_slice(self.publish_heads.next());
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

    fn handle_input(&mut self, _now: u64, input: &mut &[u8], counter: &mut Counter) -> Result<()> {
        while let Some((&first, rest)) = input.split_first() {
            // The remaining length (2.2.3) is the same varint as a native frame's.
            let Some(header) = Header::parse(rest).map_err(|_| NOT_MQTT)? else { break };
            if header.frame_len > self.max_packet {
                return Err("an oversized packet arrived; check the port and --size".into());
            }
            let Some((packet, rest)) = rest.split_at_checked(header.frame_len) else { break };
            self.handle_packet(first, &packet[header.prefix_len..], counter)?;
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

/// What a CONNACK's return code means (3.2.2.3).
fn refusal(code: u8) -> String {
    let reason = match code {
        1 => "it does not offer MQTT 3.1.1",
        2 => "it does not accept the client id; try another --name",
        3 => "it is unavailable",
        4 | 5 => "it wants a valid login; add ?ak=KEY&sk=SECRET to the URL",
        _ => "it gave no known reason",
    };
    format!("the broker refused with code {code}: {reason}")
}
