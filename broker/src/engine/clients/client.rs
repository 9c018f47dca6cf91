//! One connected client.

use std::collections::VecDeque;
use std::rc::Rc;

use super::outbox::Outbox;
use super::overload::Unwritten;
use super::sleep::Sleep;
use crate::engine::auth::{Account, Permissions};
use crate::engine::budget::Budget;
use crate::engine::context::Context;
use crate::engine::model::{
    Charge, ClientId, ClientSettings, Delivery, Grace, Message, NEVER, Name, Qos, QueueKey, UPLINK,
};
use crate::engine::queues::{InFlight, Member};

/// Other parts of the engine can only read a client. [`Clients`](super::Clients) makes every change.
#[derive(Debug)]
pub struct Client {
    pub(super) id: ClientId,
    pub(super) name: Option<Name>,
    pub(super) permissions: Permissions,
    pub(super) settings: ClientSettings,
    /// This is false once the client has disconnected. It keeps its slot until it is released.
    pub(super) open: bool,
    pub(super) is_mqtt: bool,
    /// Whether the client is itself a broker, at either end of an uplink.
    pub(super) is_peer: bool,
    /// Whether it is a part of this broker, such as an uplink, and so is left out of the counts.
    pub(super) is_internal: bool,
    #[cfg(feature = "api")]
    pub(super) device: u64,

    /// Its session or its watch.
    pub(super) own_queue: Option<QueueKey>,
    /// Every queue that it is a member of. The first is the next to be served.
    pub(super) queues: VecDeque<QueueKey>,

    pub(super) outbox: Outbox,
    /// In the order of their tags, which is also the order of their deadlines.
    pub(super) in_flight: VecDeque<InFlight>,
    pub(super) in_flight_charge: Charge,
    /// Whether it has acked since that list last grew.
    pub(super) has_acked: bool,
    pub(super) last_tag: u64,
    /// A queue had a message for it, and it had no room.
    pub(super) backlogged: bool,
    pub(super) woken: bool,

    /// The bytes that its connection holds, if that cannot write because the peer does not read.
    pub(super) unsent: Option<u32>,
    /// Since when its connection has held part of a large frame.
    pub(super) partial_frame_since: u64,
    pub(super) unwritten: Unwritten,
    pub(super) is_paused: bool,
    pub(super) is_abandoned: bool,
    pub(super) sleep: Option<Sleep>,
    pub(super) heard_at: u64,
    /// When it was probed, if it has been silent since. Otherwise `NEVER`.
    pub(super) probed_at: u64,
    pub(super) grace: Grace,
    pub(super) timer: u64,
    /// Counts the client, and what its connection keeps for it, such as aliases.
    pub(super) charge: Charge,
}

/// Whether a client can take a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    Now,
    Later,
    /// The message is larger than the client's largest frame.
    Never,
}

impl Client {
    /// The struct, and the connection's task and socket.
    pub const COST: usize = 1792;
    /// No protocol adds more than this to a message's size, apart from MQTT 5's properties.
    pub const MAX_FRAMING: usize = 64;

    pub(super) fn new(
        id: ClientId,
        name: Option<Name>,
        permissions: Permissions,
        settings: ClientSettings,
        cx: &Context,
    ) -> Self {
        Self {
            id,
            is_internal: name.as_ref().is_some_and(|name| name.bare().starts_with(UPLINK)),
            #[cfg(feature = "api")]
            device: name.as_deref().map_or(id.serial(), crate::engine::auth::device_id),
            name,
            permissions,
            settings,
            open: true,
            is_mqtt: false,
            is_peer: false,
            own_queue: None,
            queues: VecDeque::new(),
            outbox: Outbox::new(cx),
            in_flight: VecDeque::new(),
            in_flight_charge: cx.budget.lists().charge(0),
            has_acked: false,
            last_tag: 0,
            backlogged: false,
            woken: false,
            unsent: None,
            partial_frame_since: NEVER,
            unwritten: Unwritten::default(),
            is_paused: false,
            is_abandoned: false,
            sleep: None,
            heard_at: cx.now.steady,
            probed_at: NEVER,
            grace: Grace::new(cx.limits.ack_timeout),
            timer: NEVER,
            charge: cx.budget.state().charge(Self::COST),
        }
    }

    pub fn id(&self) -> ClientId {
        self.id
    }

    pub fn name(&self) -> Option<&Name> {
        self.name.as_ref()
    }

    pub fn permissions(&self) -> &Permissions {
        &self.permissions
    }

    pub fn account(&self) -> &Rc<Account> {
        self.permissions.account()
    }

    pub fn settings(&self) -> &ClientSettings {
        &self.settings
    }

    pub fn is_mqtt(&self) -> bool {
        self.is_mqtt
    }

    pub fn is_peer(&self) -> bool {
        self.is_peer
    }

    /// The same for every connection with its name and account. A nameless client has its own.
    #[cfg(feature = "api")]
    pub fn device(&self) -> u64 {
        self.device
    }

    pub fn own_queue(&self) -> Option<QueueKey> {
        self.own_queue
    }

    pub fn queues(&self) -> &VecDeque<QueueKey> {
        &self.queues
    }

    pub fn in_flight(&self) -> &VecDeque<InFlight> {
        &self.in_flight
    }

    pub fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    #[cfg(feature = "api")]
    pub fn heard_at(&self) -> u64 {
        self.heard_at
    }

    /// The bytes that its connection keeps beyond what every connection does.
    pub fn state_bytes(&self) -> usize {
        self.charge.bytes().saturating_sub(Self::COST)
    }

    /// Whether it has taken all its output, and a queue has more for it.
    #[inline]
    pub fn wants_more(&self) -> bool {
        self.backlogged && self.outbox.is_empty()
    }

    /// Whether it can take `message` as this `member`, with `unacked` deliveries in its window.
    #[inline(always)]
    pub fn room(
        &self,
        message: &Rc<Message>,
        member: Member,
        failures: u32,
        unacked: usize,
        budget: &Budget,
    ) -> Room {
        let needs_ack = member.qos != Qos::AtMostOnce;
        if message.size() as usize + Self::MAX_FRAMING > self.settings.max_frame {
            let mut delivery =
                Delivery::new(message.clone(), member.qos, member.subscription, failures);
            delivery.tag = if needs_ack { self.last_tag + 1 } else { 0 };
            if !self.fits(&delivery) {
                return Room::Never;
            }
        }
        let in_window = if needs_ack { unacked } else { 0 } < self.settings.window.into();
        let is_capped = match needs_ack {
            true => is_at_capacity(&self.in_flight) && !budget.may_grow_list(self.has_acked),
            // Programs take the answer to a ping for the end of a short replay.
            false => self.outbox.is_long() && !message.from_retained,
        };
        if in_window && !is_capped && !self.outbox.is_full(budget) && !self.is_asleep() {
            Room::Now
        } else {
            Room::Later
        }
    }

    pub fn fits(&self, delivery: &Delivery) -> bool {
        (self.settings.frame_len)(delivery) <= self.settings.max_frame
    }

    /// Whether its deliveries have an ack timeout. MQTT clients and peer brokers rely on the order
    /// of deliveries, which a retry would break.
    #[inline]
    pub(super) fn times_out(&self) -> bool {
        !self.is_mqtt && !self.is_peer
    }

    /// When its silence calls for a probe, or one of its timeouts for a look.
    pub(super) fn deadline(&self) -> u64 {
        self.probe_at().min(self.grace.next_look(self.dead_at().min(self.overdue_at())))
    }

    pub(super) fn probe_at(&self) -> u64 {
        match (self.settings.keep_alive, self.probed_at) {
            (period @ 1.., NEVER) => self.heard_at + period,
            _ => NEVER,
        }
    }

    /// When its keep-alive runs out. It has half a period to answer a probe, however late that was.
    pub(super) fn dead_at(&self) -> u64 {
        match self.settings.keep_alive {
            0 => NEVER,
            period => self.probed_at.max(self.heard_at + period).saturating_add(period / 2),
        }
    }

    /// When its oldest delivery times out.
    pub(super) fn overdue_at(&self) -> u64 {
        let oldest = self.in_flight.front().filter(|_| self.times_out());
        oldest.map_or(NEVER, |in_flight| in_flight.deadline)
    }
}

/// Whether a list would have to grow for another entry. Every list gets its first few.
#[inline(always)]
pub(super) fn is_at_capacity<T>(list: &VecDeque<T>) -> bool {
    list.len() == list.capacity() && list.len() >= 4
}
