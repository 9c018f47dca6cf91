//! A client's will. MQTT-SN sends and updates its topic and its payload apart.

use std::rc::Rc;

use motemq_wire::Code;

use super::codec::{MAX_PACKET, WillTopic};
use super::topics::parse_topic;
use crate::engine::{self, Charge, Engine, Qos, Refusal, Topic};

/// Without a topic it is no will, and only keeps a payload for a later topic.
#[derive(Clone, Debug, Default)]
pub struct Will {
    topic: Option<(Topic, Qos, bool)>,
    payload: Rc<[u8]>,
    /// For the topic and for the payload. The engine counts its own copy.
    charges: [Option<Rc<Charge>>; 2],
}

impl Will {
    /// This will on another topic. `None` deletes the whole will (section 6.4).
    pub fn with_topic(
        &self,
        engine: &mut Engine,
        topic: Option<WillTopic<'_>>,
    ) -> Result<Self, Refusal> {
        let Some(WillTopic { qos, retain, name }) = topic else { return Ok(Self::default()) };
        let charges = [Some(reserve(engine, name)?), self.charges[1].clone()];
        let topic = Some((parse_topic(engine, name)?, qos, retain));
        Ok(Self { topic, payload: self.payload.clone(), charges })
    }

    pub fn with_payload(&self, engine: &mut Engine, payload: &[u8]) -> Result<Self, Refusal> {
        let charges = [self.charges[0].clone(), Some(reserve(engine, payload)?)];
        Ok(Self { topic: self.topic.clone(), payload: payload.into(), charges })
    }

    pub fn for_engine(&self) -> Option<engine::Will<'_>> {
        let (topic, qos, retain) = self.topic.clone()?;
        let payload = &self.payload;
        Some(engine::Will { topic, qos, retain, options: &[], payload, delay: 0, ttl: None })
    }
}

impl PartialEq for Will {
    fn eq(&self, other: &Self) -> bool {
        (&self.topic, &self.payload) == (&other.topic, &other.payload)
    }
}

fn reserve(engine: &mut Engine, part: &[u8]) -> Result<Rc<Charge>, Refusal> {
    if part.len() > MAX_PACKET {
        let why = format_args!("a will has {} bytes; send at most {MAX_PACKET}", part.len());
        return Err(Refusal::new(Code::TOO_LARGE, why));
    }
    engine.reserve_state(0, part.len() + 64).map(Rc::new)
}
