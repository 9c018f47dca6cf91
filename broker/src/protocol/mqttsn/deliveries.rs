//! Sends a client its messages in order, one exchange at a time, and resends what goes unanswered.

use std::collections::VecDeque;

use super::RETRY_INTERVAL;
use super::amplification::AmplificationLimit;
use super::codec::{MAX_REGISTER_ID, Outgoing, Publish, ReturnCode, TopicRef};
use super::topics::{Naming, Topics};
use crate::engine::{Ack, Charge, ClientId, Delivery, Engine, NEVER, Qos};
use crate::typed;

/// After this many sends to a silent client, the next waits until it is heard from. Section 7.2
/// suggests 3 to 5.
const MAX_SILENT_SENDS: u8 = 5;
/// A client that is heard from this often, and never with the answer, cannot take the message.
const MAX_IGNORED_SENDS: u8 = 10;
/// Nothing acks QoS 0, so a backlog would overrun a small device. It goes in bursts of this many.
const BURST: u8 = 16;
/// The time from one burst to the next, in milliseconds.
const BURST_INTERVAL: u64 = 10;

#[derive(Debug)]
pub struct Deliveries {
    client: ClientId,
    /// The engine is held back while any wait here, so they are at most one outbox's worth.
    waiting: VecDeque<Item>,
    charge: Charge,
    /// How the first of them has fared.
    exchange: Exchange,
    /// Whether the engine has yet to release the PUBREL for a PUBREC.
    awaits_pubrel: bool,
    last_register_id: u16,
    burst_left: u8,
    next_burst_at: u64,
}

#[derive(Debug)]
enum Item {
    Publish(Delivery),
    Pubrel(u16),
}

#[derive(Debug, Default)]
struct Exchange {
    /// The packet that awaits its answer.
    sent: Option<Step>,
    resend_at: u64,
    silent_sends: u8,
    ignored_sends: u8,
    was_published: bool,
    /// Whether the client has already answered that it does not know the topic id.
    was_unknown: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Register { topic_id: u16, packet_id: u16 },
    Publish,
    Pubrel,
}

/// What came of [`Deliveries::poll_transmit`].
pub enum Progress {
    Sent,
    /// A message was given up. Poll again.
    Skipped,
    /// There is nothing to do before this time, unless the client or the engine has news.
    Wait(u64),
}

impl Deliveries {
    pub fn new(engine: &Engine, client: ClientId) -> Self {
        Self {
            client,
            waiting: VecDeque::new(),
            charge: engine.new_charge(),
            exchange: Exchange::default(),
            awaits_pubrel: false,
            last_register_id: 0,
            burst_left: 0,
            next_burst_at: 0,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && !self.awaits_pubrel
    }

    pub fn push(&mut self, mut delivery: Delivery) {
        typed::translate(&mut delivery.message);
        self.charge.push(&mut self.waiting, Item::Publish(delivery));
    }

    pub fn push_pubrel(&mut self, packet_id: u16) {
        self.awaits_pubrel = false;
        self.charge.push(&mut self.waiting, Item::Pubrel(packet_id));
    }

    /// Call it for every packet from the client, before that is handled.
    pub fn handle_heard(&mut self) {
        if std::mem::take(&mut self.exchange.silent_sends) > 0 {
            self.exchange.ignored_sends = self.exchange.ignored_sends.saturating_add(1);
        }
    }

    /// Has the unanswered packet sent again at once, to a client that has come back.
    pub fn resend_now(&mut self) {
        self.exchange.resend_at = 0;
    }

    pub fn handle_regack(
        &mut self,
        engine: &mut Engine,
        topics: &mut Topics,
        answered: u16,
        code: ReturnCode,
    ) {
        let Some(Step::Register { topic_id, packet_id }) = self.exchange.sent else { return };
        match code {
            _ if packet_id != answered => {}
            ReturnCode::Accepted => topics.set_known(topic_id, true),
            // A client whose table of topics is full says this for ever, so it counts as no answer.
            ReturnCode::Congestion => {}
            _ => self.abandon(engine, "the client would not register its topic"),
        }
    }

    pub fn handle_puback(
        &mut self,
        engine: &mut Engine,
        topics: &mut Topics,
        (topic_id, packet_id): (u16, u16),
        code: ReturnCode,
    ) {
        let Some(delivery) = self.published(packet_id) else {
            // It rejects a QoS 0 delivery, which is gone. The next one can be spared that.
            if code == ReturnCode::InvalidTopicId && packet_id == 0 {
                engine.count_undelivered(self.client);
                topics.set_known(topic_id, false);
            }
            return;
        };
        match code {
            ReturnCode::Accepted => self.handle_last_ack(engine, packet_id, Ack::Puback),
            ReturnCode::Congestion => self.exchange.ignored_sends = 0,
            // A copy of the rejection that has led to this REGISTER.
            ReturnCode::InvalidTopicId if self.exchange.sent != Some(Step::Publish) => {}
            ReturnCode::InvalidTopicId if !self.exchange.was_unknown => {
                topics.handle_unknown(engine, &delivery.message.topic);
                (self.exchange.sent, self.exchange.was_unknown) = (None, true);
            }
            _ => self.abandon(engine, "the client rejected it"),
        }
    }

    pub fn handle_pubrec(&mut self, engine: &mut Engine, packet_id: u16) {
        if self.published(packet_id).is_some()
            && matches!(engine.handle_pubrec(self.client, packet_id), Ok(true))
        {
            self.awaits_pubrel = true;
            self.finish();
        }
    }

    pub fn handle_pubcomp(&mut self, engine: &mut Engine, packet_id: u16) {
        if matches!(self.waiting.front(), Some(&Item::Pubrel(id)) if id == packet_id) {
            self.handle_last_ack(engine, packet_id, Ack::Pubcomp);
        }
    }

    /// Appends the next packet, if it is due and leaves `reserve` bytes of the `limit`.
    pub fn poll_transmit(
        &mut self,
        engine: &mut Engine,
        topics: &mut Topics,
        limit: &mut AmplificationLimit,
        reserve: usize,
        out: &mut Vec<u8>,
    ) -> Progress {
        let (now, exchange) = (engine.now().steady, &mut self.exchange);
        let (step, packet) = match self.waiting.front() {
            None => return Progress::Wait(NEVER),
            Some(&Item::Pubrel(packet_id)) => (Step::Pubrel, Outgoing::Pubrel(packet_id)),
            Some(Item::Publish(delivery)) => {
                match topics.name_for_delivery(engine, self.client, &delivery.message.topic) {
                    Naming::Known(topic) => {
                        (Step::Publish, publish(delivery, topic, exchange.was_published))
                    }
                    Naming::Unknown(topic_id) => {
                        let packet_id = self.last_register_id % MAX_REGISTER_ID + 1;
                        let name = delivery.message.topic.as_bytes();
                        let register = Outgoing::Register { topic_id, packet_id, name };
                        (Step::Register { topic_id, packet_id }, register)
                    }
                }
            }
        };

        let is_qos0 = matches!(packet, Outgoing::Publish(it) if it.qos == Some(Qos::AtMostOnce));
        if exchange.sent != Some(step) {
            (exchange.silent_sends, exchange.ignored_sends) = (0, 0);
        } else if now < exchange.resend_at {
            return Progress::Wait(exchange.resend_at);
        } else if exchange.silent_sends >= MAX_SILENT_SENDS {
            return Progress::Wait(NEVER);
        } else if exchange.ignored_sends >= MAX_IGNORED_SENDS && step != Step::Pubrel {
            self.abandon(engine, "the client never answered it; its buffer may be too small");
            return Progress::Skipped;
        }
        if now >= self.next_burst_at {
            (self.burst_left, self.next_burst_at) = (BURST, now + BURST_INTERVAL);
        }
        if is_qos0 && self.burst_left == 0 {
            return Progress::Wait(self.next_burst_at);
        }
        if !limit.spend(&packet, reserve) {
            return limit.poll_challenge(now, reserve).map_or_else(Progress::Wait, |challenge| {
                challenge.encode(out);
                Progress::Sent
            });
        }

        packet.encode(out);
        (exchange.sent, exchange.resend_at) = (Some(step), now + RETRY_INTERVAL);
        exchange.silent_sends += 1;
        exchange.was_published |= step == Step::Publish;
        if is_qos0 {
            self.burst_left -= 1;
            self.finish();
        }
        Progress::Sent
    }

    /// Counts the QoS 0 messages that were never sent. A session keeps the others.
    pub fn count_unsent(&self, engine: &mut Engine) {
        for item in &self.waiting {
            if matches!(item, Item::Publish(Delivery { qos: Qos::AtMostOnce, .. })) {
                engine.count_undelivered(self.client);
            }
        }
    }

    /// The first delivery, if it has been sent with this packet id.
    fn published(&self, packet_id: u16) -> Option<&Delivery> {
        match self.waiting.front()? {
            Item::Publish(it) if it.packet_id == packet_id && self.exchange.was_published => {
                Some(it)
            }
            _ => None,
        }
    }

    /// An ack of the wrong kind changes nothing, and the packet is sent again.
    fn handle_last_ack(&mut self, engine: &mut Engine, packet_id: u16, ack: Ack) {
        if engine.handle_last_ack(self.client, packet_id, ack).is_ok() {
            self.finish();
        }
    }

    fn abandon(&mut self, engine: &mut Engine, why: &str) {
        if let Some(Item::Publish(delivery)) = self.waiting.front() {
            engine.abandon_delivery(self.client, delivery, why);
        }
        self.finish();
    }

    fn finish(&mut self) {
        self.waiting.pop_front();
        self.exchange = Exchange::default();
        self.last_register_id = self.last_register_id % MAX_REGISTER_ID + 1;
        if self.waiting.is_empty() && self.waiting.capacity() > usize::from(BURST) {
            self.charge.shrink(&mut self.waiting);
        }
    }
}

/// The size of the largest packet that a delivery needs: its PUBLISH, or its topic's REGISTER.
pub fn packet_len(delivery: &Delivery) -> usize {
    let mut message = delivery.message.clone();
    typed::translate(&mut message);
    let translated = Delivery::new(message, delivery.qos, 0, 0);
    let name = delivery.message.topic.as_bytes();
    let register = Outgoing::Register { topic_id: 0, packet_id: 0, name };
    publish(&translated, TopicRef::Registered(0), false).encoded_len().max(register.encoded_len())
}

fn publish(delivery: &Delivery, topic: TopicRef, is_resend: bool) -> Outgoing<'_> {
    let &Delivery { ref message, qos, retain, packet_id, attempt, .. } = delivery;
    let dup = qos != Qos::AtMostOnce && (is_resend || attempt > 1);
    let payload = message.payload();
    Outgoing::Publish(Publish { dup, qos: Some(qos), retain, topic, packet_id, payload })
}
