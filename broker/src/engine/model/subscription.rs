//! How a subscriber wants the messages that match a filter.

use serde::{Deserialize, Serialize};

use super::message::Qos;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subscription {
    /// The highest QoS of its deliveries.
    pub qos: Qos,
    /// Leaves out what the subscriber itself publishes.
    pub no_local: bool,
    /// Deliveries say whether the publisher asked to retain the message.
    pub retain_as_published: bool,
    /// MQTT 5's subscription identifier, which its deliveries carry, or 0.
    pub id: u32,
}

/// When a subscribe brings the retained values that match it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendRetained {
    Always,
    IfNew,
    #[cfg(feature = "mqtt")]
    Never,
}

impl Subscription {
    pub fn plain(qos: Qos) -> Self {
        Self { qos, no_local: false, retain_as_published: false, id: 0 }
    }

    pub fn is_plain(self) -> bool {
        self == Self::plain(self.qos)
    }
}
