//! This broker's uplinks. Each has a session that never expires, under a name that no client can take.

use std::collections::BTreeMap;

use super::Federation;
use crate::engine::model::{QueueKey, UPLINK};
use crate::engine::queues::{Queue, Queues};

/// A cluster node's outbox is kept like an uplink's session, under a name that no uplink can have.
pub const OUTBOX: &str = "(cluster)";

/// One uplink at a glance. The counts are since the start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct UplinkStatus {
    /// What the settings call it.
    pub name: String,
    /// The upstream, without credentials.
    pub url: String,
    /// The id of its queue.
    pub queue: u64,
    /// Whether it is connected to the upstream.
    pub connected: bool,
    /// The last thing that went wrong, which may have been corrected since.
    pub last_error: Option<String>,
    /// When that was, in milliseconds since 1970.
    pub last_error_at_ms: Option<u64>,
    /// Messages that the upstream has yet to take.
    pub backlog: u64,
    /// Messages that it would not take, and that wait for an operator.
    pub dead_letters: u64,
    /// Messages that were dropped from its queue.
    pub dropped: u64,
    /// Messages that the upstream has taken.
    pub forwarded: u64,
    /// Messages that came from the upstream.
    pub received: u64,
    /// How often it has connected.
    pub connections: u64,
    /// The bytes that it has sent, with those of TLS but without TCP's and IP's headers.
    pub sent_bytes: u64,
    /// The bytes that it has received, counted in the same way.
    pub received_bytes: u64,
    /// The bytes that it sent on each of the last 31 days on which it sent any. A day is counted
    /// from 1970, in UTC.
    pub sent_bytes_by_day: BTreeMap<u64, u64>,
}

impl UplinkStatus {
    /// The length of a day in milliseconds.
    #[cfg(any(feature = "api", feature = "uplink"))]
    pub(crate) const DAY: u64 = 24 * 3600 * 1000;

    #[cfg(feature = "uplink")]
    pub(crate) fn add_traffic(&mut self, sent: u64, received: u64, wall: u64) {
        (self.sent_bytes, self.received_bytes) =
            (self.sent_bytes + sent, self.received_bytes + received);
        if sent > 0 {
            *self.sent_bytes_by_day.entry(wall / Self::DAY).or_default() += sent;
        }
        if self.sent_bytes_by_day.len() > 31 {
            self.sent_bytes_by_day.pop_first();
        }
    }

    /// The bytes sent on the day that the wall clock is in.
    #[cfg(feature = "api")]
    pub(crate) fn sent_bytes_on(&self, wall: u64) -> u64 {
        self.sent_bytes_by_day.get(&(wall / Self::DAY)).copied().unwrap_or(0)
    }
}

impl Federation {
    pub fn uplink_statuses(&self, queues: &Queues) -> Vec<UplinkStatus> {
        let mut statuses = self.uplinks.clone();
        for status in &mut statuses {
            if let Some(queue) = queues.stored(status.queue).map(|key| &queues[key]) {
                let depth = queue.depth();
                (status.backlog, status.dead_letters, status.dropped) =
                    (depth.live(), depth.dead, queue.dropped());
            }
        }
        statuses
    }

    /// Finds the sessions of uplinks that are not in the settings, and warns of those with messages.
    pub fn unconfigured(&self, queues: &Queues) -> Vec<QueueKey> {
        let is_unconfigured = |queue: &&Queue| {
            let name = queue.kind().name().and_then(|name| name.bare().strip_prefix(UPLINK));
            let name = name.filter(|&name| name != OUTBOX || !queues.in_cluster());
            let name = name.filter(|&name| self.uplinks.iter().all(|it| it.name != name));
            if let Some((name, left @ 1..)) = name.zip(Some(queue.messages())) {
                tracing::warn!(
                    "uplink {name} is no longer configured, and has {left} messages left; configure \
                     it again within session.expiry, or they are dropped"
                );
            }
            name.is_some()
        };
        queues.sessions().filter(is_unconfigured).map(Queue::key).collect()
    }
}

#[cfg(feature = "uplink")]
impl Federation {
    /// Returns the uplink's index.
    pub fn add_uplink(&mut self, name: &str, url: String, queue: u64) -> usize {
        self.uplinks.push(UplinkStatus { name: name.into(), url, queue, ..Default::default() });
        self.uplinks.len() - 1
    }

    pub fn uplink_status(&mut self, index: usize) -> &mut UplinkStatus {
        &mut self.uplinks[index]
    }

    /// A number for an uplink that stays the same for as long as the data folder does.
    pub fn uplink_identity(&self, index: usize) -> u64 {
        self.first_run().public ^ salt(&self.uplinks[index].name)
    }
}

#[cfg(any(feature = "cluster", feature = "uplink"))]
impl Federation {
    /// The request by which the uplink called `name` joins its session, with no window yet.
    pub fn uplink_connect(name: &str) -> crate::engine::model::Connect<'static> {
        use crate::engine::model::{ClientSettings, Connect, NEVER, Name, Session};

        let settings = ClientSettings::internal(0);
        let (account, session) = (Some(Name::operator()), Some(Session { expiry: Some(NEVER) }));
        Connect {
            account,
            name: Some(Name::stored(&format!("{UPLINK}{name}"))),
            session,
            will: None,
            settings,
        }
    }

    /// Makes a peer the uplink called `name`. Its deliveries get `stamps` if asked.
    pub fn make_uplink(&mut self, id: crate::engine::model::ClientId, name: &str, stamps: bool) {
        self.peers
            .entry(id)
            .and_modify(|it| it.uplink = Some(super::Uplink { salt: salt(name), stamps }));
    }
}

#[cfg(any(feature = "cluster", feature = "uplink"))]
fn salt(name: &str) -> u64 {
    crc32fast::hash(name.as_bytes()).into()
}
