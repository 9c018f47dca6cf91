//! Clients that say they will be silent for a while, and stay connected through it.
//!
//! A client that plans a sleep is first told all there is to tell. Then it falls asleep, and its
//! queues keep what comes until it is roused.

use super::Engine;
use super::model::{ClientId, Output};
use super::state::{Next, Queue, Sleep};

impl Engine {
    /// Stretches the client's keep-alive, and its will's wait after a restart, over a sleep.
    pub fn plan_sleep(&mut self, id: ClientId, duration: u64) {
        self.rouse(id);
        let duration = duration.min(self.limits.session_expiry);
        let client = &mut self.clients[id.slot()];
        let (until, keep_alive) = (self.now.steady + duration, client.terms.keep_alive);
        client.sleep = Some(Sleep { until, keep_alive, has_begun: false });
        // A sleeping chip counts time on an RC oscillator, which can be several percent slow.
        let silence = duration + duration / 10;
        // A client is dropped after one and a half keep-alives.
        client.terms.keep_alive += (2 * silence).div_ceil(3);
        self.prolong_will(id, silence + keep_alive + keep_alive / 2);
    }

    /// Begins a planned sleep if nothing more is on its way.
    #[cold]
    pub(super) fn fall_asleep(&mut self, id: ClientId) -> Option<Output> {
        let client = &self.clients[id.slot()];
        if !client.open || client.sleep.is_none_or(|sleep| sleep.has_begun) {
            return None;
        }
        let has_room = client.flights.len() < client.terms.window.into();
        let mut queues = client.queues.iter().map(|&key| &self.queues[key]);
        if client.answers_owed > 0 || (has_room && queues.any(|q| is_loading(q, self.now.steady))) {
            return None;
        }
        self.clients[id.slot()].sleep.iter_mut().for_each(|sleep| sleep.has_begun = true);
        Some(Output::Asleep { wall: self.now.plausible_wall().unwrap_or(0) })
    }

    /// Ends the client's sleep, or calls it off.
    #[inline]
    pub fn rouse(&mut self, id: ClientId) {
        let client = &mut self.clients[id.slot()];
        let Some(sleep) = client.sleep.take().filter(|_| client.open) else { return };
        (client.terms.keep_alive, client.heard_at) = (sleep.keep_alive, self.now.steady);
        self.arm_client(id.slot());
        self.wake_if_starved(id);
    }

    /// When a client that has declared a sleep means to be back, by the steady clock.
    #[inline]
    pub fn sleeps_until(&self, id: ClientId) -> Option<u64> {
        let client = self.clients.get(id.slot()).filter(|client| client.id == id && client.open)?;
        client.sleep.map(|sleep| sleep.until)
    }
}

/// Whether a queue's next message is still to be fetched.
fn is_loading(queue: &Queue, now: u64) -> bool {
    match queue.next(now, true) {
        Next::Message { .. } => false,
        Next::Unloaded => true,
        Next::Nothing => queue.backlog.tail_span().is_some() || !queue.recalls.is_empty(),
    }
}
