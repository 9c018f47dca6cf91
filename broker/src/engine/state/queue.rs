//! The one queue. Groups, sessions and watches differ only in their [`Kind`] and their policy.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::rc::Rc;

use super::accounts::{Account, Bill};
use super::backlog::Backlog;
use super::depth::Depth;
use super::held::Held;
use super::ledger::Ledger;
use crate::engine::model::{
    Charge, ClientId, Filter, Limits, Message, Meter, NEVER, Name, Qos, QueuePolicy, QueueRule,
    Quoted, Rights, Subscription, Topic, UPLINK, WhenFull,
};
use crate::engine::record::{QueueId, Record};

/// Where a queue sits in the engine's slab. Unlike a [`QueueId`], it is reused.
pub type QueueKey = usize;

#[derive(Debug)]
pub struct Queue {
    pub id: QueueId,
    pub kind: Kind,
    pub quota: u64,
    pub when_full: WhenFull,
    pub max_attempts: Option<u32>,
    policy: Option<Box<QueuePolicy>>,
    pub filters: BTreeMap<Filter, Subscription>,
    /// Whether a subscription of its client has ever been more than plain.
    pub has_options: bool,
    pub ledger: Option<Box<Ledger>>,
    /// Its bytes, on the account that made it. A watch has none.
    bill: Option<Bill>,
    /// The accounts that have joined a group, unless only anonymous clients have.
    pub users: Vec<Rc<Account>>,
    pub screen: Option<Box<Screen>>,
    /// Present for a group that is a cluster's.
    pub loan: Option<Box<Loan>>,
    /// For a fleeting group, the sessions that are subscribed. It ends with the last.
    pub sharers: Option<u32>,
    /// Messages up to here may have gone out just before a crash.
    pub maybe_sent: u64,
    /// New filters that are still owed retained values.
    pub recalls: VecDeque<Recall>,

    pub backlog: Backlog,
    pub held: Held,
    /// What members have, unacked.
    pub out_messages: u64,
    pub out_bytes: u64,
    pub dropped: u64,

    pub members: Vec<Member>,
    /// Whose turn it is.
    pub turn: usize,
    /// No member had room, and none has made any since.
    pub stalled: bool,
    /// Its acks come too late to save a write.
    pub slow: bool,
    /// When the oldest message may have expired.
    pub expiry_check: u64,
    pub timer: u64,

    /// The sequence number of the latest change to its definition.
    pub defined_at: u64,
    /// Its last stored progress counted messages up to here.
    pub saved_through: u64,
    pub unsaved: bool,
    pub wants_read: bool,
    pub charge: Charge,
}

#[derive(Debug)]
pub enum Kind {
    Group {
        name: Name,
        filter: Filter,
    },
    /// `expiry` is the lifetime offline that the client asked for.
    Session {
        name: Name,
        expiry: Option<u64>,
        vacant_since: Option<u64>,
    },
    Watch,
}

#[derive(Clone, Copy, Debug)]
pub struct Member {
    pub client: ClientId,
    pub subscription: u64,
    pub qos: Qos,
}

/// What a node keeps for a group of its cluster.
#[derive(Debug, Default)]
pub struct Loan {
    /// Of borrowed messages, by their sequence numbers.
    pub outcomes: Vec<(u64, Outcome)>,
    /// What the group has on all nodes, and where its oldest message is.
    pub depth: Depth,
    pub members: usize,
    pub next: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    Finished,
    Returned,
    /// It waits until `due_at` by the wall clock, or without that is a dead letter.
    Failed {
        failures: u32,
        due_at: Option<u64>,
    },
}

/// Keeps from a queue what its account may not read.
#[derive(Debug)]
pub struct Screen {
    pub rights: Rc<Rights>,
    /// Whether its filters match any such topic.
    pub routes: bool,
    /// Messages up to this sequence number came in under other rights.
    pub through: u64,
}

/// A walk through the retained values, made a batch at a time so that it needs no room.
#[derive(Debug)]
pub struct Recall {
    pub filter: Filter,
    /// Values from this sequence number on reached the queue as they were published.
    pub before: u64,
    pub last_topic: Option<Topic>,
    /// The last message of the latest batch.
    pub last_seq: u64,
    pub paused_until: u64,
}

/// What a queue would hand out now.
pub enum Next<'a> {
    Message {
        message: &'a Rc<Message>,
        qos: Qos,
        failures: u32,
        held: bool,
    },
    /// A retry is due, and its body is not in memory.
    Unloaded,
    Nothing,
}

impl Queue {
    /// The struct, and its first nodes in the engine's maps.
    pub const COST: usize = size_of::<Self>() + 384;

    pub fn new(id: QueueId, kind: Kind, limits: &Limits, meter: &Meter) -> Self {
        let name_len = match &kind {
            Kind::Group { name, .. } | Kind::Session { name, .. } => name.len(),
            Kind::Watch => 0,
        };
        let mut queue = Self {
            id,
            quota: 0,
            when_full: WhenFull::Reject,
            max_attempts: None,
            policy: None,
            filters: BTreeMap::new(),
            has_options: false,
            ledger: None,
            bill: None,
            users: Vec::new(),
            screen: None,
            loan: None,
            sharers: None,
            maybe_sent: 0,
            recalls: VecDeque::new(),
            backlog: Backlog::default(),
            held: Held::new(!matches!(kind, Kind::Watch), meter),
            out_messages: 0,
            out_bytes: 0,
            dropped: 0,
            members: Vec::new(),
            turn: 0,
            stalled: false,
            slow: false,
            expiry_check: NEVER,
            timer: NEVER,
            defined_at: id,
            saved_through: id,
            unsaved: false,
            wants_read: false,
            charge: meter.charge(Self::COST + name_len),
            kind,
        };
        queue.settle_policy(limits);
        queue
    }

    pub fn account(&self) -> Option<&Rc<Account>> {
        self.bill.as_ref().map(|bill| &bill.account)
    }

    pub fn set_account(&mut self, account: Option<&Rc<Account>>) {
        self.account().into_iter().for_each(|old| old.queues.update(|count| count - 1));
        account.into_iter().for_each(|new| new.queues.update(|count| count + 1));
        self.bill = account.map(|account| account.bill(self.bytes()));
    }

    /// Brings its account's count of bytes up to date.
    #[inline]
    pub fn rebill(&mut self) {
        let bytes = self.bytes();
        self.bill.iter_mut().for_each(|bill| bill.set(bytes));
    }

    /// Whether its account may have a backlog of `size` more.
    #[inline]
    pub fn is_affordable(&self, size: u32) -> bool {
        self.account().is_none_or(|account| account.has_room(size.into()))
    }

    /// Whether a new message on `topic` may come in.
    pub fn takes(&self, topic: &str) -> bool {
        let admits = |screen: &Screen| !screen.routes || screen.rights.subscribe.admits(topic);
        self.loan.is_none() && self.screen.as_deref().is_none_or(admits)
    }

    /// Makes an empty group stand for the cluster's.
    pub fn share(&mut self) {
        self.held = Held::new(false, self.charge.meter());
        self.loan = Some(Box::default());
    }

    pub fn depth(&self) -> Depth {
        let dead = self.held.dead_letters() as u64;
        self.loan.as_ref().map(|loan| loan.depth).unwrap_or(Depth {
            waiting: self.backlog.messages(),
            in_flight: self.out_messages,
            retrying: self.held.len() as u64 - dead,
            dead,
            bytes: self.bytes(),
        })
    }

    /// Whether a message that came in earlier may no longer go out.
    #[inline]
    pub fn withholds(&self, message: &Message) -> bool {
        let screen = self.screen.as_ref().filter(|screen| message.seq <= screen.through);
        screen.is_some_and(|screen| !screen.rights.subscribe.admits(&message.topic))
    }

    /// Makes a group fleeting, so that it drops its oldest when full, or lasting.
    pub fn set_fleeting(&mut self, fleeting: bool, limits: &Limits) {
        self.sharers = fleeting.then_some(0);
        self.settle_policy(limits);
    }

    pub fn policy(&self) -> QueuePolicy {
        self.policy.as_deref().copied().unwrap_or_default()
    }

    pub fn set_policy(&mut self, policy: QueuePolicy, limits: &Limits) {
        self.policy = Some(Box::new(policy));
        self.settle_policy(limits);
    }

    /// An operator's word goes before a rule's, and that before the default.
    fn settle_policy(&mut self, limits: &Limits) {
        let (quota, when_full) = match self.kind {
            Kind::Group { .. } if self.sharers.is_none() => (limits.queue_quota, WhenFull::Reject),
            Kind::Watch => (limits.watch_quota, WhenFull::DropOldest),
            _ => (limits.queue_quota, WhenFull::DropOldest),
        };
        let rule = limits.queue_rules.iter().find(|rule| self.kind.is_named_by(rule));
        let own = self.policy();
        self.quota = own.quota.or(rule.and_then(|rule| rule.quota)).unwrap_or(quota);
        self.when_full =
            own.when_full.or(rule.and_then(|rule| rule.when_full)).unwrap_or(when_full);
        let attempts = own.max_attempts.or(rule.and_then(|rule| rule.max_attempts));
        self.max_attempts = attempts.or(limits.max_attempts).filter(|&most| most > 0);
    }

    /// Whether message `seq` is in an exactly-once exchange, which its expiry must not cut short.
    pub fn is_exchanging(&self, seq: u64) -> bool {
        let sent = self.ledger.as_ref().and_then(|ledger| ledger.sent_as(seq));
        sent.is_some_and(|(_, sent)| sent.qos == Qos::ExactlyOnce)
    }

    pub fn is_watch(&self) -> bool {
        matches!(self.kind, Kind::Watch)
    }

    /// Whether its messages go to this broker's disk.
    pub fn is_durable(&self) -> bool {
        !self.is_watch() && self.loan.is_none()
    }

    /// What counts against its quota.
    pub fn bytes(&self) -> u64 {
        self.backlog.bytes() + self.held.bytes() + self.out_bytes
    }

    /// Whether a new message would go to a member without a trip through the journal.
    pub fn is_live(&self, head_limit: usize) -> bool {
        !self.members.is_empty()
            && self.backlog.tail_span().is_none()
            && self.backlog.head_cost() < head_limit
    }

    /// Whether it waits for a member's room, and a new message gives it nothing else to do.
    #[inline]
    pub fn only_waits(&self) -> bool {
        self.stalled
            && self.backlog.tail_span().is_none()
            && self.recalls.is_empty()
            && self.excess() == 0
    }

    /// Retries that are due go first, since they are older, if `with_retries`.
    #[inline]
    pub fn next(&self, now: u64, with_retries: bool) -> Next<'_> {
        if with_retries
            && self.held.len() > 0
            && let Some((_, hold)) = self.held.due(now).next()
        {
            let Some(message) = &hold.body else { return Next::Unloaded };
            return Next::Message {
                message,
                qos: message.qos,
                failures: hold.failures,
                held: true,
            };
        }
        match self.backlog.front() {
            Some((message, qos)) => Next::Message { message, qos: *qos, failures: 0, held: false },
            None => Next::Nothing,
        }
    }

    /// The record that makes this queue, unless it is a watch.
    pub fn definition(&self) -> Option<Record<'_>> {
        let queue = self.id;
        match &self.kind {
            Kind::Group { name, filter } if self.sharers.is_some() => {
                Some(Record::FleetingGroup { queue, name, filter })
            }
            Kind::Group { name, filter } => Some(Record::Group { queue, name, filter }),
            Kind::Session { name, expiry, .. } => {
                Some(Record::Session { queue, name, expiry: *expiry })
            }
            Kind::Watch => None,
        }
    }

    /// By how many bytes a queue that drops its oldest is over its quota.
    #[inline]
    pub fn excess(&self) -> u64 {
        match self.when_full {
            WhenFull::DropOldest if self.loan.is_none() => self.bytes().saturating_sub(self.quota),
            _ => 0,
        }
    }

    /// When a session that nobody has come back to ends, or a fleeting group that all have left.
    pub fn ends_at(&self, limits: &Limits) -> u64 {
        match self.kind {
            Kind::Session { expiry, vacant_since: Some(since), .. } => {
                since.saturating_add(expiry.unwrap_or(limits.session_expiry))
            }
            _ if self.sharers == Some(0) => 0,
            _ => NEVER,
        }
    }
}

impl Kind {
    pub fn is_uplink(&self) -> bool {
        matches!(self, Self::Session { name, .. } if name.bare().starts_with(UPLINK))
    }

    fn is_named_by(&self, rule: &QueueRule) -> bool {
        let fits = |wanted: &Option<String>, text: &str| wanted.as_ref().is_none_or(|w| w == text);
        match self {
            Self::Group { name, filter } => {
                rule.session.is_none() && fits(&rule.group, name) && fits(&rule.filter, filter)
            }
            Self::Session { name, .. } => {
                rule.group.is_none() && rule.filter.is_none() && fits(&rule.session, name.bare())
            }
            Self::Watch => false,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Group { name, filter } => write!(f, "group {name} on {filter}"),
            Self::Session { name, .. } => {
                write!(f, "session {}", Quoted(name.bare()))?;
                name.account().map_or(Ok(()), |key| write!(f, " of account {}", Quoted(key)))
            }
            Self::Watch => f.write_str("a watch"),
        }
    }
}
