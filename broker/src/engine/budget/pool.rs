//! Reuses the allocations of messages.

use std::collections::VecDeque;
use std::rc::Rc;

use crate::engine::model::{Body, Message};

/// The latest messages, oldest first. One that nothing else holds is free to be overwritten.
#[derive(Debug, Default)]
pub struct BufferPool {
    messages: VecDeque<Rc<Message>>,
    cost: usize,
}

impl BufferPool {
    /// Takes the buffer of the next message to be overwritten, if it suits a body of `len` bytes.
    #[inline(always)]
    pub fn take_body(&mut self, len: usize) -> Option<Body> {
        Rc::get_mut(self.messages.front_mut()?)?.take_body(len)
    }

    /// Works like `Rc::new`. The pool keeps at most `most` bytes alive.
    #[inline(always)]
    pub fn share(&mut self, message: Message, most: usize) -> Rc<Message> {
        if message.shares_body() || message.cost() > most / 8 {
            return Rc::new(message);
        }
        self.cost += message.cost();
        let shared = match self.messages.front_mut().and_then(Rc::get_mut) {
            Some(unused) => {
                self.cost -= unused.cost();
                *unused = message;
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
