//! What an uplink remembers of a message that its upstream may not take.

use crate::engine::{Delivery, Qos, Topic};

/// No upstream has a size limit as low as this, so a smaller message was refused for its topic.
pub const SMALL: u32 = 256;

#[derive(Clone)]
pub struct Subject {
    /// `None` at QoS 0. Such a message is not sent again, so the next on its topic stands for it.
    seq: Option<u64>,
    pub topic: Topic,
    pub size: u32,
    pub retain: bool,
    pub is_replay: bool,
}

impl Subject {
    pub fn of(Delivery { message, qos, attempt, .. }: &Delivery) -> Self {
        Self {
            seq: (*qos != Qos::AtMostOnce).then_some(message.seq),
            topic: message.topic.clone(),
            size: message.size(),
            retain: message.retain,
            is_replay: *attempt > 1,
        }
    }

    /// Whether it was QoS 0, and so is not in the backlog any more.
    pub fn is_gone(&self) -> bool {
        self.seq.is_none()
    }

    pub fn stands_for(&self, other: &Self) -> bool {
        self.seq == other.seq && self.topic == other.topic
    }
}
