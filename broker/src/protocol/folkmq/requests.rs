//! What a client asks for, as engine calls.

use std::collections::BTreeMap;

use motemq_wire::{Code, Receipt};

use super::Folkmq;
use super::frame::{Frame, MESSAGE, Meta};
use super::message::{Keys, not_offered};
use crate::engine::{ClientId, Engine, Filter, Name, Publish, Qos, Quoted, Refusal, Topic};

/// The low bits of a subscribe's number say which of the connection's group names it is for.
const NAME_BITS: u32 = 16;
/// A batch of subscriptions is parsed whole, which takes several times its size.
const MAX_BATCH: usize = 256 * 1024;

/// A request that the engine has yet to answer.
pub struct PendingRequest {
    pub sid: Box<str>,
    pub event: Box<str>,
    pub flag: u32,
    /// A batch is one request, and many engine calls.
    pub answers_left: usize,
}

impl Folkmq {
    /// Acts on a whole request. A failure is sent as a refusal, and leaves the connection open.
    pub(super) fn handle_request(&mut self, engine: &mut Engine, id: ClientId, frame: &Frame<'_>) {
        let number = self.next_number();
        match self.try_request(engine, id, number, frame) {
            Ok(0) => {}
            Ok(answers) => self.add_pending(number, frame, answers),
            Err(refusal) => self.refuse(engine, id, frame, refusal),
        }
    }

    pub(super) fn refuse(
        &mut self,
        engine: &mut Engine,
        id: ClientId,
        frame: &Frame<'_>,
        refusal: Refusal,
    ) {
        let number = self.next_number();
        self.add_pending(number, frame, 1);
        engine.refuse(id, number, refusal);
    }

    /// The request that an answer is for, once that is its last answer or a refusal.
    pub(super) fn take_pending(&mut self, number: u64, refused: bool) -> Option<PendingRequest> {
        let pending = self.pending.get_mut(&(number >> NAME_BITS))?;
        pending.answers_left -= 1;
        if pending.answers_left > 0 && !refused {
            return None;
        }
        let pending = self.pending.remove(&(number >> NAME_BITS))?;
        self.charge.iter_mut().for_each(|charge| charge.remove(pending.cost()));
        Some(pending)
    }

    /// The name of the group that a delivery is for.
    pub(super) fn group_of(&self, subscription: u64) -> &str {
        self.group_names.get(subscription as usize % (1 << NAME_BITS)).map_or("", |name| name)
    }

    /// Returns how many answers the engine will give.
    fn try_request(
        &mut self,
        engine: &mut Engine,
        id: ClientId,
        number: u64,
        frame: &Frame<'_>,
    ) -> Result<usize, Refusal> {
        let key = |key| frame.meta.get(key).unwrap_or_default();
        match frame.event {
            "mq.event.publish" => return self.publish(engine, id, number, frame),
            "mq.event.subscribe" if key("mq.batch") == "1" => {
                return self.subscribe_batch(engine, id, number, frame.data);
            }
            "mq.event.subscribe" => {
                let (filter, group) = names(engine, key("mq.topic"), key("mq.consumer"))?;
                let number = number | self.name_index(&group)?;
                engine.subscribe(id, number, filter, Some(group), Qos::AtLeastOnce);
            }
            "mq.event.unsubscribe" => {
                let (filter, group) = names(engine, key("mq.topic"), key("mq.consumer"))?;
                engine.unsubscribe(id, number, filter, Some(group));
            }
            "mq.event.unpublish" => {
                let topic = Topic::parse(key("mq.topic"), engine.limits().max_topic)?;
                engine.withdraw(id, number, topic, key("mq.tid").as_bytes());
            }
            "mq.event.save" => engine.save(id, number),
            "mq.event.publish2" => return Err(not_offered("transactions")),
            "mq.event.request" => return Err(not_offered("RPC")),
            "mq.api" => return Err(not_offered("admin calls")),
            other => return Err(not_offered(&format!("event {}", Quoted(other)))),
        }
        Ok(1)
    }

    fn publish(
        &mut self,
        engine: &mut Engine,
        id: ClientId,
        number: u64,
        frame: &Frame<'_>,
    ) -> Result<usize, Refusal> {
        let Keys { topic, at_most_once, due, ttl, options } = Keys::read(frame.meta, engine.now())?;
        let topic = Topic::parse(topic, engine.limits().max_topic)?;
        engine.limits().check_size(options.len() + frame.data.len())?;
        let receipt = (!at_most_once).then_some(Receipt { number, behind: 0 });
        let publish = Publish {
            topic: &topic,
            options: &options,
            payload: frame.data,
            retain: false,
            due,
            ttl,
            receipt,
        };
        engine.handle_publish(id, &publish);
        if at_most_once && frame.flag != MESSAGE {
            engine.done(id, number);
        }
        Ok(usize::from(!at_most_once || frame.flag != MESSAGE))
    }

    /// The data is `{"topic": ["topic#group", ...], ...}`. A bad name costs only its own entry.
    fn subscribe_batch(
        &mut self,
        engine: &mut Engine,
        id: ClientId,
        number: u64,
        data: &[u8],
    ) -> Result<usize, Refusal> {
        let topics = (data.len() <= MAX_BATCH).then(|| serde_json::from_slice(data).ok()).flatten();
        let topics: BTreeMap<String, Vec<String>> = topics.ok_or_else(|| {
            let why = format_args!(
                "a batch subscribe is a JSON object of lists, of at most {MAX_BATCH} bytes"
            );
            Refusal::new(Code::MALFORMED, why)
        })?;
        let mut answers = 1;
        for (topic, queues) in &topics {
            for queue in queues {
                let group = queue
                    .strip_prefix(topic)
                    .and_then(|rest| rest.strip_prefix('#'))
                    .unwrap_or(queue);
                let named = names(engine, topic, group);
                match named
                    .and_then(|(filter, group)| Ok((self.name_index(&group)?, filter, group)))
                {
                    Ok((index, filter, group)) => {
                        engine.subscribe(id, number | index, filter, Some(group), Qos::AtLeastOnce)
                    }
                    Err(refusal) => engine.refuse(id, number, refusal),
                }
                answers += 1;
            }
        }
        // So that an empty batch is answered too.
        engine.done(id, number);
        Ok(answers)
    }

    fn next_number(&mut self) -> u64 {
        self.requests += 1;
        self.requests << NAME_BITS
    }

    fn add_pending(&mut self, number: u64, frame: &Frame<'_>, answers_left: usize) {
        let pending = PendingRequest {
            sid: frame.sid.into(),
            event: frame.event.into(),
            flag: frame.flag,
            answers_left,
        };
        self.charge.iter_mut().for_each(|charge| charge.add(pending.cost()));
        self.pending.insert(number >> NAME_BITS, pending);
    }

    fn name_index(&mut self, group: &Name) -> Result<u64, Refusal> {
        const MAX_NAMES: usize = 1024;
        if let Some(index) = self.group_names.iter().position(|name| name == group) {
            return Ok(index as u64);
        }
        if self.group_names.len() == MAX_NAMES {
            let why =
                format_args!("this connection has used {MAX_NAMES} group names; open another");
            return Err(Refusal::new(Code::OVERLOADED, why));
        }
        self.charge.iter_mut().for_each(|charge| charge.add(group.len() + 48));
        self.group_names.push(group.clone());
        Ok(self.group_names.len() as u64 - 1)
    }
}

impl PendingRequest {
    fn cost(&self) -> usize {
        2 * size_of::<Self>() + self.sid.len() + self.event.len()
    }
}

/// A client finds its handler by the exact topic, so that can hold no wildcard.
fn names(engine: &Engine, topic: &str, group: &str) -> Result<(Filter, Name), Refusal> {
    // Both come back in each delivery's meta, which has room for this much.
    let max = engine.limits().max_topic.min(2048);
    Topic::parse(topic, max)?;
    if !Meta::can_hold(topic) || !Meta::can_hold(group) {
        let why = format_args!(
            "bad topic {} or group {}: write them without & and =",
            Quoted(topic),
            Quoted(group)
        );
        return Err(Refusal::new(Code::INVALID_NAME, why));
    }
    Ok((Filter::parse(topic, max)?, Name::group(group)?))
}
