//! What the nodes of a cluster know of each other.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The cluster as this node last saw it.
#[derive(Clone, Debug, Default)]
pub struct ClusterView {
    #[cfg(feature = "api")]
    pub name: String,
    pub last_error: Option<String>,
    pub replicas: u64,
    pub used_bytes: u64,
    #[cfg(feature = "api")]
    pub quota_bytes: u64,
    pub scheduled: u64,
    /// How often this node was given a message that it cannot decode.
    pub unreadable: u64,
    pub nodes: Vec<NodeView>,
}

/// What a node tells the others of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeView {
    pub id: u64,
    pub name: String,
    pub clients: u64,
    /// Messages in its outbox.
    pub unsent: u64,
    /// For each group that has members there: its consumer, those members and their deliveries.
    pub groups: BTreeMap<String, (u64, u64)>,
    #[serde(skip)]
    pub is_up: bool,
    #[cfg(feature = "api")]
    #[serde(skip)]
    pub is_this: bool,
}
