//! One connection, as the engine sees it.

use std::collections::VecDeque;
use std::rc::Rc;

use foldhash::HashMap;

use super::accounts::Account;
use super::queue::QueueKey;
use crate::engine::model::{
    Charge, ClientId, Delivery, Message, Meter, NEVER, Name, Output, Qos, Refusal, Rights, Topic,
};
use crate::engine::record::Taken;

#[derive(Debug)]
pub struct Client {
    pub id: ClientId,
    pub name: Option<Name>,
    pub account: Rc<Account>,
    /// `None` is every right.
    pub rights: Option<Rc<Rights>>,
    /// The topic that it was last let publish to.
    pub permitted: Option<Topic>,
    pub terms: Terms,
    /// False once it has left or been closed. The slot stays until the connection releases it.
    pub open: bool,
    /// Its session or its watch.
    pub own_queue: Option<QueueKey>,
    /// Every queue that it is a member of. The first is the next to be served.
    pub queues: VecDeque<QueueKey>,
    pub will: Option<u64>,
    /// See [`Resume`](crate::engine::Resume).
    pub resumable: bool,
    /// Present if it is a broker itself.
    pub link: Option<Box<Link>>,
    /// The tag behind each ticket that it has yet to answer.
    pub tickets: Option<Box<HashMap<u16, u64>>>,
    /// All of its output waits for the disk.
    pub muted: bool,
    /// Exactly-once deliveries with later tags wait for the disk.
    cleared: u64,

    outbox: VecDeque<Output>,
    /// The size of the deliveries in the outbox.
    outbox_bytes: usize,
    /// Answers in the outbox, and requests that wait for the disk.
    pub answers_owed: usize,
    /// When the connection last took from the outbox, or found it empty.
    pub drained_at: u64,
    /// In the order of their tags, which is also the order of their deadlines.
    pub flights: VecDeque<Flight>,
    last_tag: u64,
    /// A queue had something for it, and it had no room.
    pub starved: bool,
    pub woken: bool,

    /// Its connection cannot write, for want of being read.
    pub blocked: bool,
    /// Since when its connection has held a large frame that is not whole.
    pub unfinished_since: u64,

    pub sleep: Option<Sleep>,
    pub heard_at: u64,
    pub probed: bool,
    pub timer: u64,
    charge: Charge,
}

/// What a client can take, and how it is known.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    /// Tells a resent publish from a new one. 0 for none.
    pub epoch: u64,
    /// How many deliveries may await an ack. 0 pauses all of them.
    pub window: u16,
    pub max_frame: usize,
    /// The size of a delivery in the client's protocol.
    pub frame_len: fn(&Delivery) -> usize,
    /// 0 for none.
    pub keep_alive: u64,
}

/// What is kept for either end of an uplink.
#[derive(Debug)]
pub struct Link {
    pub end: End,
    /// Why a publish could not be taken yet. Those after it are refused likewise.
    pub jam: Option<Refusal>,
    /// Its latest stream, and that within its account, which takes a digest to work out.
    pub stream: (u64, u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// Another broker's uplink has connected here.
    Upstream,
    /// An uplink of this broker's. `salt` tells it from the others.
    Uplink { salt: u64, stamps: bool },
}

/// A silence that the client has declared.
#[derive(Clone, Copy, Debug)]
pub struct Sleep {
    pub until: u64,
    /// The keep-alive to go back to.
    pub keep_alive: u64,
    /// From then on nothing is delivered.
    pub has_begun: bool,
}

/// A delivery that awaits its ack.
#[derive(Debug)]
pub struct Flight {
    pub tag: u64,
    pub queue: QueueKey,
    pub taken: Taken,
    pub deadline: u64,
    /// `None` if memory was short and the journal has it.
    pub body: Option<Rc<Message>>,
}

/// Whether a client can take a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    Now,
    Later,
    /// It is larger than the client's largest frame.
    Never,
}

impl Client {
    /// The struct, and the connection's task and socket.
    pub const COST: usize = 1536;
    /// Enough for one good write. The rest waits in its queue, where quotas apply.
    const OUTBOX_BYTES: usize = 32 * 1024;
    /// No protocol adds more than this to a message's size.
    const MAX_FRAMING: usize = 64;

    pub fn new(
        id: ClientId,
        name: Option<Name>,
        account: Rc<Account>,
        terms: Terms,
        now: u64,
        meter: &Meter,
    ) -> Self {
        Self {
            id,
            name,
            account,
            rights: None,
            permitted: None,
            terms,
            open: true,
            own_queue: None,
            queues: VecDeque::new(),
            will: None,
            resumable: false,
            link: None,
            tickets: None,
            muted: false,
            cleared: 0,
            outbox: VecDeque::new(),
            outbox_bytes: 0,
            answers_owed: 0,
            drained_at: now,
            flights: VecDeque::new(),
            last_tag: 0,
            starved: false,
            woken: false,
            blocked: false,
            unfinished_since: NEVER,
            sleep: None,
            heard_at: now,
            probed: false,
            timer: NEVER,
            charge: meter.charge(Self::COST),
        }
    }

    #[inline]
    pub fn room(&self, message: &Rc<Message>, qos: Qos, subscription: u64, failures: u32) -> Room {
        if message.size() as usize + Self::MAX_FRAMING > self.terms.max_frame {
            let tag = if qos == Qos::AtMostOnce { 0 } else { self.last_tag + 1 };
            let delivery =
                Delivery { tag, ..Delivery::new(message.clone(), qos, subscription, failures) };
            if (self.terms.frame_len)(&delivery) > self.terms.max_frame {
                return Room::Never;
            }
        }
        let unacked = match &self.tickets {
            _ if qos == Qos::AtMostOnce => 0,
            Some(tickets) => tickets.len(),
            None => self.flights.len(),
        };
        let has_room = unacked < self.terms.window.into() && self.outbox_bytes < Self::OUTBOX_BYTES;
        if has_room && !self.is_asleep() { Room::Now } else { Room::Later }
    }

    /// Records a delivery that needs an ack, and returns its tag.
    #[inline]
    pub fn launch(
        &mut self,
        queue: QueueKey,
        taken: Taken,
        body: Rc<Message>,
        deadline: u64,
    ) -> u64 {
        self.last_tag += 1;
        self.flights.push_back(Flight {
            tag: self.last_tag,
            queue,
            taken,
            deadline,
            body: Some(body),
        });
        self.last_tag
    }

    #[inline]
    pub fn land(&mut self, tag: u64) -> Option<Flight> {
        if self.flights.front()?.tag == tag {
            return self.flights.pop_front();
        }
        let index = self.flights.binary_search_by_key(&tag, |flight| flight.tag).ok()?;
        self.flights.remove(index)
    }

    /// Takes the tag behind `ticket`, if it is `wanted`.
    #[inline]
    pub fn take_ticket(&mut self, ticket: u16, wanted: impl Fn(u64) -> bool) -> Option<u64> {
        let tickets = self.tickets.as_mut()?;
        let tag = tickets.remove(&ticket)?;
        if !wanted(tag) {
            tickets.insert(ticket, tag);
            return None;
        }
        Some(tag)
    }

    /// Lets deliveries up to `tag` leave, or with 0 ends the muting.
    pub fn clear(&mut self, tag: u64) {
        self.muted &= tag != 0;
        self.cleared = self.cleared.max(tag);
    }

    #[inline]
    pub fn push(&mut self, output: Output, now: u64) {
        if self.outbox.is_empty() {
            self.drained_at = now;
        }
        match &output {
            Output::Deliver(delivery) => self.outbox_bytes += delivery.message.size() as usize,
            _ => self.answers_owed += 1,
        }
        self.outbox.push_back(output);
    }

    #[inline]
    pub fn pop(&mut self, now: u64) -> Option<Output> {
        let output = self.outbox.pop_front_if(|output| match output {
            _ if self.muted => false,
            Output::Deliver(Delivery { qos: Qos::ExactlyOnce, tag, .. }) => *tag <= self.cleared,
            _ => true,
        })?;
        self.drained_at = now;
        match &output {
            Output::Deliver(delivery) => self.outbox_bytes -= delivery.message.size() as usize,
            _ => self.answers_owed -= 1,
        }
        Some(output)
    }

    #[inline]
    pub fn is_asleep(&self) -> bool {
        self.sleep.is_some_and(|sleep| sleep.has_begun)
    }

    /// Whether its deliveries have an ack timeout. A retry would put the others' out of order.
    #[inline]
    pub fn times_out(&self) -> bool {
        !self.resumable && self.link.is_none()
    }

    pub fn is_full(&self) -> bool {
        self.outbox_bytes >= Self::OUTBOX_BYTES
    }

    pub fn has_output(&self) -> bool {
        !self.outbox.is_empty()
    }

    /// Takes the unacked deliveries of `queue` out of the outbox, and returns their tags in order.
    pub fn withdraw(&mut self, queue: QueueKey) -> Vec<u64> {
        let mut tags = Vec::new();
        self.outbox.retain(|output| {
            let Output::Deliver(Delivery { tag, ticket, message, .. }) = output else {
                return true;
            };
            let found = self.flights.binary_search_by_key(tag, |flight| flight.tag);
            let withdrawn = found.is_ok_and(|index| self.flights[index].queue == queue);
            if withdrawn {
                self.outbox_bytes -= message.size() as usize;
                tags.push(*tag);
                self.tickets.as_mut().and_then(|tickets| tickets.remove(ticket));
            }
            !withdrawn
        });
        tags
    }

    /// When its silence calls for a probe or a close, or its oldest delivery times out.
    pub fn deadline(&self) -> u64 {
        let silence = match (self.terms.keep_alive, self.probed) {
            (0, _) => NEVER,
            (period, false) => self.heard_at + period,
            (period, true) => self.heard_at + period + period / 2,
        };
        let oldest = self.flights.front().filter(|_| self.times_out());
        silence.min(oldest.map_or(NEVER, |flight| flight.deadline))
    }

    /// Gives back the room that a burst took, and counts what is left.
    pub fn shrink(&mut self) {
        self.outbox.shrink_to(2 * self.outbox.len());
        self.flights.shrink_to(2 * self.flights.len());
        self.tickets.take_if(|tickets| tickets.is_empty());
        self.tickets.iter_mut().for_each(|tickets| tickets.shrink_to_fit());
        let tickets = self.tickets.as_ref().map_or(0, |tickets| tickets.capacity());
        let lists = tickets * size_of::<(u16, u64)>()
            + self.outbox.capacity() * size_of::<Output>()
            + self.flights.capacity() * size_of::<Flight>();
        self.charge.set(Self::COST + lists);
    }
}
