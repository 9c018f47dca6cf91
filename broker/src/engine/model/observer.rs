//! How a layer beside the engine sees the messages.

use super::{Now, Topic};

/// Sees each message as it is routed: a publish, a will, a schedule that came due, or a message from
/// another node. It does not see a resend that the engine recognised.
pub trait Observer: std::fmt::Debug {
    /// The engine calls this in the middle of a publish, so it must be quick.
    fn handle_message(&self, message: &Observed<'_>);
}

#[derive(Clone, Copy, Debug)]
pub struct Observed<'a> {
    pub topic: &'a Topic,
    pub options: &'a [u8],
    pub payload: &'a [u8],
    /// When the first broker on its way received it, by that broker's wall clock. For a will or a
    /// schedule, this is now.
    pub received_at: u64,
    pub now: Now,
    /// How much memory the observer may take without coming near the budget.
    pub spare_memory: usize,
}
