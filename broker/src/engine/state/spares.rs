//! Reuses the allocations of messages.

use std::collections::VecDeque;
use std::rc::Rc;

use crate::engine::model::{Body, Message};

/// The latest messages, oldest first. One that nothing else holds is free to be overwritten.
#[derive(Debug, Default)]
pub struct Spares {
    messages: VecDeque<Rc<Message>>,
    cost: usize,
}

impl Spares {
    /// Room for a body of `len` bytes, if the next message to be overwritten has that.
    #[inline(always)]
    pub fn take_body(&mut self, len: usize) -> Option<Body> {
        Rc::get_mut(self.messages.front_mut()?)?.take_body(len)
    }

    /// Does as `Rc::new`, and keeps at most `most` bytes alive.
    #[inline(always)]
    pub fn share(&mut self, message: Message, most: usize) -> Rc<Message> {
        if message.is_reissued() || message.cost() > most / 8 {
            return Rc::new(message);
        }
        self.cost += message.cost();
        let shared = match self.messages.front_mut().and_then(Rc::get_mut) {
            Some(place) => {
                self.cost -= place.cost();
                *place = message;
                self.messages.pop_front().expect("it was just overwritten")
            }
            None => Rc::new(message),
        };
        while self.cost > most
            && let Some(oldest) = self.messages.pop_front()
        {
            self.cost -= oldest.cost();
        }
        self.messages.push_back(shared.clone());
        shared
    }
}
