//! The quick way out of a queue, for the commonest delivery: QoS 0 from a watch.

use std::rc::Rc;

use super::{Member, Queue, Queues};
use crate::engine::model::{Message, NEVER, Qos, QueueKey};

/// A watch whose messages need no more than handing over. It has no retry, replay or excess, and
/// its subscriptions have no options.
pub struct PlainWatch<'a>(&'a mut Queue);

impl Queues {
    #[inline(always)]
    pub fn plain_watch(&mut self, key: QueueKey) -> Option<PlainWatch<'_>> {
        let queue = &mut *self.all[key];
        let is_plain = matches!(queue.backlog.front(), Some((_, Qos::AtMostOnce)))
            && queue.is_watch()
            && queue.can_deliver()
            && !queue.has_options
            && queue.retries.len() == 0
            && queue.replays.is_empty()
            && queue.expiry_check == NEVER
            && queue.bytes() <= queue.limits.quota;
        is_plain.then_some(PlainWatch(queue))
    }
}

impl PlainWatch<'_> {
    #[inline(always)]
    pub fn member(&self) -> Member {
        Member { qos: Qos::AtMostOnce, ..self.0.members[0] }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.backlog.front().is_none()
    }

    /// Takes the next message, if it is QoS 0, never expires, and is permitted and `wanted`.
    #[inline(always)]
    pub fn pop_if(&mut self, wanted: impl FnOnce(&Rc<Message>) -> bool) -> Option<Rc<Message>> {
        match self.0.backlog.front()? {
            (message, Qos::AtMostOnce)
                if message.expires_at == NEVER && !self.0.forbids(message) && wanted(message) =>
            {
                self.0.backlog.pop()
            }
            _ => None,
        }
    }
}
