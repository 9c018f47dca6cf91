//! Reuses the allocations of small messages.

use std::collections::VecDeque;
use std::rc::Rc;

use crate::engine::model::Message;

/// The latest small messages, oldest first. One that nothing else holds is free to be overwritten.
#[derive(Debug, Default)]
pub struct Spares(VecDeque<Rc<Message>>);

impl Spares {
    /// Does as `Rc::new`, and keeps at most `most` messages alive.
    #[inline]
    pub fn share(&mut self, message: Message, most: usize) -> Rc<Message> {
        if !message.is_inline() {
            return Rc::new(message);
        }
        let is_full = self.0.len() >= most;
        let mut oldest = self.0.pop_front_if(|oldest| is_full || Rc::strong_count(oldest) == 1);
        let shared = match oldest.as_mut().and_then(Rc::get_mut) {
            Some(place) => {
                *place = message;
                oldest.expect("it was just overwritten")
            }
            None => Rc::new(message),
        };
        self.0.push_back(shared.clone());
        shared
    }
}
