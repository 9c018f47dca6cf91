//! How a subscriber wants the messages that match a filter.

use serde::{Deserialize, Serialize};

use super::message::Qos;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subscription {
    /// The most that deliveries have.
    pub qos: Qos,
    /// Leaves out what the subscriber itself publishes.
    pub no_local: bool,
    /// Deliveries say whether the publisher asked to retain the message.
    pub keep_retain: bool,
    /// A number that its deliveries bear, or 0.
    pub label: u32,
}

/// When a subscribe brings the retained values that match it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendRetained {
    Always,
    IfNew,
    Never,
}

impl Subscription {
    pub fn plain(qos: Qos) -> Self {
        Self { qos, no_local: false, keep_retain: false, label: 0 }
    }

    pub fn is_plain(self) -> bool {
        self == Self::plain(self.qos)
    }
}
