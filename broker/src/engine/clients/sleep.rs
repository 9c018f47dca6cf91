//! Clients that say they will be silent for a while, and stay connected through it.
//!
//! A client that plans a sleep is first sent all that waits for it. Then its sleep begins, and its
//! queues keep new messages until the sleep ends.

use super::{Client, Clients};
use crate::engine::context::Context;
use crate::engine::model::{ClientId, Now, Output};
use crate::engine::queues::Queues;

#[derive(Clone, Copy, Debug)]
pub struct Sleep {
    until: u64,
    /// The keep-alive to go back to.
    keep_alive: u64,
    /// Once the sleep has begun, nothing is delivered.
    has_begun: bool,
}

impl Clients {
    /// Stretches a client's keep-alive over a sleep. Returns how long the client may be silent.
    pub fn plan_sleep(&mut self, id: ClientId, duration: u64, cx: &Context) -> u64 {
        self.end_sleep(id, cx.now.steady);
        let (client, duration) = (&mut self.all[id.slot()], duration.min(cx.limits.session_expiry));
        let (until, keep_alive) = (cx.now.steady + duration, client.settings.keep_alive);
        client.sleep = Some(Sleep { until, keep_alive, has_begun: false });
        // A sleeping chip counts time on an RC oscillator, which can be several percent slow.
        let silence = duration + duration / 10;
        // A client is dropped after one and a half keep-alives.
        client.settings.keep_alive += (2 * silence).div_ceil(3);
        silence + keep_alive + keep_alive / 2
    }

    #[inline]
    pub fn end_sleep(&mut self, id: ClientId, now: u64) {
        let client = &mut self.all[id.slot()];
        let Some(sleep) = client.sleep.take().filter(|_| client.open) else { return };
        (client.settings.keep_alive, client.heard_at) = (sleep.keep_alive, now);
        self.arm(id);
        self.wake_if_backlogged(id);
    }

    #[inline]
    pub fn sleeps_until(&self, id: ClientId) -> Option<u64> {
        self.is_open(id).then(|| self[id].sleep)?.map(|sleep| sleep.until)
    }
}

impl Client {
    #[inline]
    pub fn is_asleep(&self) -> bool {
        self.sleep.is_some_and(|sleep| sleep.has_begun)
    }

    /// Begins a planned sleep, if nothing more is on its way to the client.
    #[cold]
    pub(super) fn begin_sleep(&mut self, queues: &Queues, now: Now) -> Option<Output> {
        let sleep = self.sleep.as_mut().filter(|sleep| self.open && !sleep.has_begun)?;
        let has_room = self.in_flight.len() < self.settings.window.into();
        let is_loading = || self.queues.iter().any(|&key| queues[key].is_loading(now.steady));
        sleep.has_begun = self.outbox.answers_owed() == 0 && !(has_room && is_loading());
        sleep.has_begun.then(|| Output::Asleep { wall: now.plausible_wall().unwrap_or(0) })
    }
}
