//! Counts of messages by their state.

/// Counts the messages of one queue, or of all queues.
#[derive(Clone, Copy, Debug, Default)]
pub struct Depth {
    pub waiting: u64,
    pub in_flight: u64,
    pub retrying: u64,
    pub dead: u64,
    pub bytes: u64,
}

impl Depth {
    /// The messages that are still to be delivered or acked.
    pub fn live(&self) -> u64 {
        self.waiting + self.in_flight + self.retrying
    }

    #[cfg(feature = "api")]
    pub fn add(&mut self, more: Self) {
        self.waiting += more.waiting;
        self.in_flight += more.in_flight;
        self.retrying += more.retrying;
        self.dead += more.dead;
        self.bytes += more.bytes;
    }
}
