//! The queues of this broker's uplinks. Each is a session that never expires, under a name that no
//! client can take.

use motemq_wire::Code;

use super::model::{
    ClientId, Filter, NEVER, Name, Qos, Refusal, SendRetained, Subscription, UPLINK,
};
use super::node::OUTBOX;
use super::record::Record;
use super::state::{End, Flight, Kind, Terms};
use super::{Connect, DropCause, Engine, Session};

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
    /// Whether the upstream has let it in, and has not been found gone.
    pub connected: bool,
    /// The last thing that went wrong, which may since have been put right.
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
}

impl Engine {
    /// Has an uplink's queue collect what matches `filters`, and no more. Returns its index.
    pub fn add_uplink(
        &mut self,
        name: &str,
        url: String,
        filters: &[Filter],
    ) -> Result<usize, Refusal> {
        let index = self.links.uplinks.len();
        self.links.uplinks.push(UplinkStatus { name: name.into(), url, ..Default::default() });
        let id = self.attach_uplink(index, false)?;
        let key = self.own_queue(id);
        self.links.uplinks[index].queue = self.queues[key].id;
        let stale = self.queues[key].filters.keys().filter(|old| !filters.contains(old));
        for filter in stale.cloned().collect::<Vec<_>>() {
            self.unsubscribe(id, 0, filter, None);
        }
        // What comes down an uplink does not go back up it.
        let subscription = Subscription { no_local: true, ..Subscription::plain(Qos::AtLeastOnce) };
        let subscribed = filters.iter().try_for_each(|filter| {
            self.try_subscribe(id, 0, filter.clone(), None, subscription, SendRetained::IfNew)
        });
        self.detach_uplink(id);
        subscribed.map(|()| index)
    }

    /// Has the queues of uplinks that are no longer configured stop collecting. What they hold is
    /// kept for as long as any session is, in case that was a mistake.
    pub fn retire_uplinks(&mut self) {
        let is_configured = |name: &str| {
            self.links.uplinks.iter().any(|it| it.name == name)
                || (name == OUTBOX && self.is_node())
        };
        let retired = self.sessions.iter().filter_map(|(name, &key)| {
            let name = name.bare().strip_prefix(UPLINK).filter(|name| !is_configured(name))?;
            Some((name.to_owned(), key))
        });
        for (name, key) in retired.collect::<Vec<_>>() {
            let queue = &mut self.queues[key];
            let left = queue.backlog.messages() + queue.held.len() as u64;
            if left == 0 {
                self.delete_queue(key);
                continue;
            }
            tracing::warn!(
                "uplink {name} is no longer configured, and has {left} messages left; configure it \
                 again within session.expiry, or they are dropped"
            );
            if let Kind::Session { expiry: expiry @ Some(_), vacant_since, .. } = &mut queue.kind {
                (*expiry, *vacant_since) = (None, Some(self.now.steady));
            }
            let id = queue.id;
            for filter in queue.filters.keys().cloned().collect::<Vec<_>>() {
                self.remove_filter(key, &filter);
                let record = Record::Unsubscribed { queue: id, filter: &filter };
                self.redefine(key, &record);
            }
            self.mark_unsaved(key);
            self.arm_queue(key);
        }
    }

    /// Joins an uplink's queue, with no window yet. Deliveries bear `stamps` if asked.
    pub fn attach_uplink(&mut self, index: usize, stamps: bool) -> Result<ClientId, Refusal> {
        self.attach_link(&self.links.uplinks[index].name.clone(), stamps)
    }

    pub(super) fn attach_link(&mut self, name: &str, stamps: bool) -> Result<ClientId, Refusal> {
        if self.links.stopping {
            return Err(Refusal::new(Code::SHUTTING_DOWN, "the broker is stopping"));
        }
        let (salt, name) = (salt(name), Name::stored(&format!("{UPLINK}{name}")));
        let terms =
            Terms { epoch: 0, window: 0, max_frame: usize::MAX, frame_len: |_| 0, keep_alive: 0 };
        let account = Some(Name::operator());
        let session = Some(Session { expiry: Some(NEVER) });
        let id =
            self.connect(Connect { account, name: Some(name), session, will: None, terms })?.id;
        self.make_link(id, End::Uplink { salt, stamps });
        Ok(id)
    }

    /// Leaves it. What is unacked goes back to its front.
    pub fn detach_uplink(&mut self, id: ClientId) {
        self.goodbye(id);
        self.release(id);
    }

    /// As [`set_window`](Self::set_window), unless a stop has paused all deliveries.
    pub fn pace_uplink(&mut self, id: ClientId, window: u16) {
        if !self.links.stopping && self.is_open(id) {
            self.set_window(id, window);
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.links.stopping
    }

    /// A number for an uplink that stays the same for as long as the data folder does.
    pub fn uplink_identity(&self, index: usize) -> u64 {
        self.links.first_run().public ^ salt(&self.links.uplinks[index].name)
    }

    pub fn uplink_status(&mut self, index: usize) -> &mut UplinkStatus {
        &mut self.links.uplinks[index]
    }

    /// Whether message `seq` is safe from a crash. If not, `number` is answered when it is.
    pub fn await_safety(&mut self, id: ClientId, number: u64, seq: u64) -> bool {
        let safe = self.hurry_to(seq);
        if !safe {
            self.answer_when_safe(id, number, self.last_seq);
        }
        safe
    }

    /// Makes a delivery a dead letter. One at QoS 0, which has no tag, is only counted.
    pub fn give_up(&mut self, id: ClientId, tag: u64, why: &str) {
        let client = &mut self.clients[id.slot()];
        let Some(Flight { queue: key, mut taken, body, .. }) = client.land(tag) else {
            let own = client.own_queue.filter(|_| tag == 0);
            return own.into_iter().for_each(|key| self.count_drop(key, DropCause::Refused));
        };
        let queue = &mut self.queues[key];
        queue.out_messages -= 1;
        queue.out_bytes -= u64::from(taken.size);
        taken.failures = taken.failures.saturating_add(1);
        self.stats.note_dead_letter(self.now.steady, &queue.kind, why);
        self.hold(key, taken, None, body);
        self.wake_if_starved(id);
    }

    /// Finishes a delivery whose lifetime ran out before it could be sent.
    pub fn expire_delivery(&mut self, id: ClientId, tag: u64) {
        self.ack(id, tag);
        if let Some(key) = self.clients[id.slot()].own_queue {
            self.count_drop(key, DropCause::Expired);
        }
    }

    pub fn uplink_statuses(&self) -> Vec<UplinkStatus> {
        let with_counts = |status: &UplinkStatus| {
            let mut status = status.clone();
            if let Some(queue) = self.durable.get(&status.queue).map(|&key| &self.queues[key]) {
                (status.dead_letters, status.dropped) =
                    (queue.held.dead_letters() as u64, queue.dropped);
                let waiting = queue.held.len() as u64 - status.dead_letters;
                status.backlog = queue.backlog.messages() + waiting + queue.out_messages;
            }
            status
        };
        self.links.uplinks.iter().map(with_counts).collect()
    }
}

fn salt(name: &str) -> u64 {
    crc32fast::hash(name.as_bytes()).into()
}
