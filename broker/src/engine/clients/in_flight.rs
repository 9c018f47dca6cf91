//! The deliveries that clients have yet to ack.

use std::rc::Rc;

use super::Clients;
use super::client::is_at_capacity;
use crate::engine::context::Context;
use crate::engine::journal::record::Unacked;
use crate::engine::model::{ClientId, Delivery, Message, QueueKey};
use crate::engine::queues::{InFlight, Queue, Queues};

impl Clients {
    /// Records a delivery that needs an ack, and returns its tag.
    #[inline]
    pub fn add_in_flight(
        &mut self,
        id: ClientId,
        queue: QueueKey,
        message: &Rc<Message>,
        failures: u32,
        cx: &Context,
    ) -> u64 {
        let (client, deadline) = (&mut self.all[id.slot()], cx.now.after(cx.limits.ack_timeout));
        client.last_tag += 1;
        let (tag, unacked) = (client.last_tag, Unacked::of(message, failures));
        client.has_acked &= !is_at_capacity(&client.in_flight);
        let in_flight = InFlight { tag, queue, unacked, deadline, body: Some(message.clone()) };
        client.in_flight_charge.push(&mut client.in_flight, in_flight);
        if client.grace.next_look(deadline) < client.timer && client.times_out() {
            self.arm(id);
        }
        tag
    }

    #[inline]
    pub fn take_in_flight(&mut self, id: ClientId, tag: u64) -> Option<InFlight> {
        let client = &mut self.all[id.slot()];
        client.has_acked = true;
        let all = &mut client.in_flight;
        if all.front()?.tag == tag {
            return all.pop_front();
        }
        all.remove(all.binary_search_by_key(&tag, |in_flight| in_flight.tag).ok()?)
    }

    /// Takes a delivery whose ack is overdue.
    pub fn take_timed_out(&mut self, id: ClientId, now: u64) -> Option<InFlight> {
        let client = &mut self.all[id.slot()];
        let times_out = client.times_out();
        client.in_flight.pop_front_if(|in_flight| times_out && in_flight.deadline <= now)
    }

    /// Takes all of a client's unacked deliveries from `queue`. The second list has those among
    /// them that never left the outbox, in the order of their tags.
    pub fn take_from_queue(
        &mut self,
        id: ClientId,
        queue: &Queue,
    ) -> (Vec<InFlight>, Vec<Delivery>) {
        if queue.in_flight() == 0 {
            return Default::default();
        }
        let client = &mut self.all[id.slot()];
        let (taken, kept): (Vec<_>, Vec<_>) =
            client.in_flight.drain(..).partition(|it| it.queue == queue.key());
        client.in_flight.extend(kept);
        let unsent = client
            .outbox
            .take_deliveries(|tag| taken.binary_search_by_key(&tag, |it| it.tag).is_ok());
        (taken, unsent)
    }

    /// What the members of `queue` have in flight from it.
    pub fn in_flight<'a>(&'a self, queue: &'a Queue) -> impl Iterator<Item = &'a InFlight> {
        let members = queue.members().iter().take_while(|_| queue.in_flight() > 0);
        let all = members.flat_map(|member| &self[member.client].in_flight);
        all.filter(|in_flight| in_flight.queue == queue.key())
    }

    /// The same, as the queue's progress stores it.
    pub fn unacked(&self, queue: &Queue) -> Vec<Unacked> {
        self.in_flight(queue).map(|in_flight| in_flight.unacked).collect()
    }

    /// Frees the bodies of deliveries that the journal has, which is up to `written`, and all spare
    /// capacity.
    pub fn unload(&mut self, queues: &Queues, written: u64) {
        self.shrink();
        for in_flight in self.all.iter_mut().flat_map(|(_, client)| &mut client.in_flight) {
            if in_flight.unacked.seq <= written && queues[in_flight.queue].is_durable() {
                in_flight.body = None;
            }
        }
    }
}
