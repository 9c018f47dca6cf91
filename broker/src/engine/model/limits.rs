//! The settings that the engine works by. `docs/settings.md` gives the reason for each default.

use motemq_wire::Code;
use serde::{Deserialize, Serialize};

use super::Refusal;

const MIB: u64 = 1 << 20;
const SECOND: u64 = 1_000;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;

/// Sizes are in bytes, and times in milliseconds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    pub durability: Durability,
    pub memory_budget: usize,
    pub max_message: usize,
    pub max_topic: usize,
    pub queue_quota: u64,
    pub watch_quota: u64,
    pub ack_timeout: u64,
    /// The wait after each failed attempt. The last repeats. Never empty.
    pub retry_ladder: Vec<u64>,
    pub max_attempts: Option<u32>,
    pub session_expiry: u64,
    /// Whether a session collects QoS 0 messages while its client is offline.
    pub offline_qos0: bool,
    /// How long the write of a message is delayed, since an ack in that time saves it.
    pub ack_wait: u64,
    /// The most deliveries that an MQTT client may have unacked. At most 16,384.
    pub max_window: u16,
    /// An MQTT 5 client that asks for a longer keep-alive is given this one.
    pub max_keep_alive: Option<u64>,
    /// The time between reports under `$SYS`.
    pub report_interval: u64,
    /// The first rule that matches a queue overrides the settings above.
    pub queue_rules: Vec<QueueRule>,
}

impl Limits {
    /// Refuses `len` bytes of payload and options if they are over the limit.
    #[inline]
    pub fn check_size(&self, len: usize) -> Result<(), Refusal> {
        let max = self.max_message;
        if len > max {
            let why = format_args!(
                "the message has {len} bytes; send at most {max}, or raise message.max_size"
            );
            return Err(Refusal::new(Code::TOO_LARGE, why));
        }
        Ok(())
    }

    /// The default for `max_message`. It is never below the 4 MiB that devices may count on.
    pub fn default_max_message(memory_budget: usize) -> usize {
        (memory_budget / 4).clamp(4 * MIB as usize, 16 * MIB as usize)
    }

    /// The default for `watch_quota`, which has room for the largest message and for what follows it.
    pub fn default_watch_quota(max_message: usize) -> u64 {
        (max_message as u64 / 4 * 5).max(16 * MIB)
    }
}

impl Default for Limits {
    fn default() -> Self {
        let memory_budget = 64 * MIB as usize;
        let max_message = Self::default_max_message(memory_budget);
        Self {
            durability: Durability::Sync,
            memory_budget,
            max_message,
            max_topic: 1024,
            queue_quota: 256 * MIB,
            watch_quota: Self::default_watch_quota(max_message),
            ack_timeout: 3 * MINUTE,
            retry_ladder: vec![
                5 * SECOND,
                30 * SECOND,
                3 * MINUTE,
                9 * MINUTE,
                15 * MINUTE,
                30 * MINUTE,
                HOUR,
                2 * HOUR,
            ],
            max_attempts: None,
            session_expiry: 7 * 24 * HOUR,
            offline_qos0: true,
            ack_wait: 5,
            max_window: 1024,
            max_keep_alive: None,
            report_interval: 10 * SECOND,
            queue_rules: Vec::new(),
        }
    }
}

/// What a confirm waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// A sync. What was confirmed survives a power cut.
    Sync,
    /// A write, which is synced within `disk.sync_interval`, by default a second. What was
    /// confirmed survives a killed process.
    Interval,
    /// Nothing. The broker saves by its save rules, on request and at a clean stop.
    Snapshot,
}

/// What a queue does at its quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WhenFull {
    /// Refuse a QoS 1 publish, for every queue. A QoS 0 publish skips this queue alone.
    Reject,
    DropOldest,
}

/// What an operator has set for one queue. What it leaves out is up to the settings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueuePolicy {
    pub quota: Option<u64>,
    pub when_full: Option<WhenFull>,
    /// 0 retries for ever.
    pub max_attempts: Option<u32>,
}

/// Settings for some groups or sessions. What it leaves out matches anything, or keeps the default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueRule {
    pub group: Option<String>,
    pub filter: Option<String>,
    pub session: Option<String>,
    pub offline_qos0: Option<bool>,
    pub quota: Option<u64>,
    pub when_full: Option<WhenFull>,
    pub max_attempts: Option<u32>,
}
