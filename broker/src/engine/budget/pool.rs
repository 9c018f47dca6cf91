//! Reuses the allocations of messages.

use std::collections::VecDeque;
use std::rc::Rc;

use crate::engine::model::{Content, Message, Meter, Topic};

/// The latest messages, oldest first. One that nothing else holds is free to be overwritten.
#[derive(Debug, Default)]
pub struct BufferPool {
    messages: VecDeque<Rc<Message>>,
    cost: usize,
}

impl BufferPool {
    /// Makes a message that is `routed_at` this time. The pool keeps at most `most` bytes alive.
    #[inline(always)]
    pub fn make(
        &mut self,
        (seq, routed_at): (u64, u64),
        topic: &Topic,
        content: &Content<'_>,
        meter: &Meter,
        most: usize,
    ) -> Rc<Message> {
        let cost = content.cost();
        let oldest = self.messages.front_mut().filter(|_| cost <= most / 8);
        let message = match oldest.and_then(Rc::get_mut) {
            Some(unused) => {
                self.cost -= unused.cost();
                unused.overwrite(seq, topic, content);
                unused.routed_at = routed_at;
                self.messages.pop_front().expect("it was just overwritten")
            }
            None => Message::new(seq, topic.clone(), content, meter).routed(routed_at),
        };
        if cost <= most / 8 {
            self.cost += cost;
            while self.cost > most
                && let Some(oldest) = self.messages.pop_front()
            {
                self.cost -= oldest.cost();
            }
            self.messages.push_back(message.clone());
        }
        message
    }
}
