//! A cluster's groups, as one node has them.
//!
//! The messages are in the cluster. A node borrows as many as its members have room for, hands them
//! out as ever, and says what came of each. None of that is stored here.

use std::rc::Rc;

use super::memory::Share;
use super::model::{Content, Filter, Message, Name, Refusal, Topic};
use super::node::Bell;
use super::record::{QueueId, Taken};
use super::state::{Depth, Hold, Kind, Outcome, Queue, QueueKey};
use super::{Engine, Place, Standing};

/// The most that one group borrows.
const MAX_MESSAGES: u64 = 4096;

/// Which group of the cluster a queue stands for.
#[derive(Clone, Debug)]
pub struct GroupName {
    pub queue: QueueId,
    pub name: Name,
    pub filter: Filter,
    /// Whether it outlives its sessions.
    pub lasts: bool,
    /// On this node.
    pub members: u64,
    pub in_flight: u64,
}

/// How many more messages a group's members could take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Demand {
    /// It has no member that takes any.
    Nobody,
    /// It has ended on this node.
    Ended,
    Room(u64),
}

impl Engine {
    pub fn shared_groups(&self) -> Vec<GroupName> {
        self.groups.values().filter_map(|&key| self.shared_group(self.queues[key].id)).collect()
    }

    pub fn shared_group(&self, id: QueueId) -> Option<GroupName> {
        let queue = &self.queues[self.shared_key(id)?];
        let Kind::Group { name, filter } = &queue.kind else { return None };
        let lasts = queue.sharers.is_none();
        Some(GroupName {
            queue: id,
            name: name.clone(),
            filter: filter.clone(),
            lasts,
            members: queue.members.len() as u64,
            in_flight: queue.out_messages,
        })
    }

    /// Whether it is the cluster that has these messages.
    pub fn is_shared(&self, place: Place) -> bool {
        match place {
            Place::Schedules => self.is_node(),
            Place::Queue(_, Standing::InFlight) => false,
            Place::Queue(id, _) => self.shared_key(id).is_some(),
        }
    }

    /// Takes word that the cluster has this group, and that it lasts.
    pub fn adopt_group(&mut self, name: Name, filter: Filter) -> Result<QueueId, Refusal> {
        let key = match self.groups.get(&(filter.clone(), name.clone())) {
            Some(&key) if self.queues[key].sharers.is_none() => return Ok(self.queues[key].id),
            Some(&key) => key,
            None => {
                self.admit_state(Queue::COST + filter.len(), Share::Queues)?;
                let id = self.next_seq();
                self.insert_queue(id, Kind::Group { name, filter })
            }
        };
        self.queues[key].set_fleeting(false, &self.limits);
        self.define(key);
        Ok(self.queues[key].id)
    }

    /// Takes word of what the group holds in all. `next` is the position of its oldest message.
    pub fn set_shared_depth(&mut self, id: QueueId, depth: Depth, members: usize, next: u64) {
        if let Some(loan) = self.shared_key(id).and_then(|key| self.queues[key].loan.as_mut()) {
            (loan.depth, loan.members, loan.next) = (depth, members, next);
        }
    }

    /// What has come of borrowed messages, and how many more are wanted. [`Bell::Group`] rings when
    /// either may have changed.
    pub fn poll_loan(&mut self, id: QueueId) -> (Vec<(u64, Outcome)>, Demand) {
        let Some(key) = self.shared_key(id) else {
            let last = self.node.as_mut().and_then(|node| node.ended.remove(&id));
            return (last.unwrap_or_default(), Demand::Ended);
        };
        let outcomes = std::mem::take(&mut self.queues[key].loan.get_or_insert_default().outcomes);
        let queue = &self.queues[key];
        let clients = queue.members.iter().map(|member| &self.clients[member.client.slot()]);
        let windows =
            clients.filter(|client| !client.is_asleep()).map(|client| client.terms.window);
        let borrowed = queue.backlog.messages() + queue.held.len() as u64 + queue.out_messages;
        let waiting_bytes = queue.bytes() - queue.out_bytes;
        let demand = match windows.map(u64::from).sum::<u64>().min(MAX_MESSAGES) {
            0 => Demand::Nobody,
            _ if waiting_bytes > self.head_limit() as u64 || !self.has_spare_memory(0) => {
                Demand::Room(0)
            }
            window => Demand::Room(window.saturating_sub(borrowed)),
        };
        (outcomes, demand)
    }

    /// Lends the group a message, and returns the number that its outcome will have.
    pub fn lend(
        &mut self,
        queue: QueueId,
        id: u64,
        content: &Content<'_>,
        failures: u32,
    ) -> Option<u64> {
        let (key, seq) = (self.shared_key(queue)?, self.next_seq());
        let mut message = Message::new(seq, Topic::stored(content.topic), content, &self.traffic);
        message.id = id;
        let (message, queue) = (Rc::new(message), &mut self.queues[key]);
        if failures == 0 {
            queue.backlog.push_head(message, content.qos);
        } else {
            queue
                .held
                .insert(seq, Hold::new(Taken::of(&message, failures), Some(0), Some(message)));
        }
        self.serve(key);
        Some(seq)
    }

    /// Gives back, in order, what no member has.
    pub fn end_loan(&mut self, id: QueueId) {
        let Some(key) = self.shared_key(id) else { return };
        let queue = &mut self.queues[key];
        let mut seqs: Vec<_> = queue.held.range(..).map(|(seq, _)| seq).collect();
        seqs.iter().for_each(|&seq| drop(queue.held.remove(seq)));
        seqs.extend(std::iter::from_fn(|| queue.backlog.pop()).map(|message| message.seq));
        seqs.into_iter().for_each(|seq| self.settle_loan(key, seq, Outcome::Returned));
    }

    /// A message of the cluster's, for an operator to look at.
    pub fn exhibit(&self, position: u64, id: u64, content: &Content<'_>) -> Rc<Message> {
        let mut message =
            Message::new(position, Topic::stored(content.topic), content, &self.traffic);
        message.id = id;
        Rc::new(message)
    }

    pub(super) fn settle_loan(&mut self, key: QueueKey, seq: u64, outcome: Outcome) {
        if let Some(loan) = &mut self.queues[key].loan {
            loan.outcomes.push((seq, outcome));
            self.review_loan(key);
        }
    }

    /// Call it before a queue is removed.
    pub(super) fn close_loan(&mut self, key: QueueKey) {
        self.review_loan(key);
        let queue = &mut self.queues[key];
        if let Some((node, loan)) =
            self.node.as_mut().zip(queue.loan.take_if(|loan| !loan.outcomes.is_empty()))
        {
            node.ended.insert(queue.id, loan.outcomes);
        }
    }

    #[inline]
    pub(super) fn review_loan(&mut self, key: QueueKey) {
        if self.queues[key].loan.is_some() {
            self.ring(Bell::Group(self.queues[key].id));
        }
    }

    fn shared_key(&self, id: QueueId) -> Option<QueueKey> {
        self.durable.get(&id).copied().filter(|&key| self.queues[key].loan.is_some())
    }
}
