//! Notices the clients that have gone silent.

use motemq_wire::Code;

use super::Clients;
use crate::engine::model::{ClientId, NEVER, Output, Refusal};

/// A client that has been silent for this long is not in a quick exchange with the broker.
const QUIET: u64 = 10;

impl Clients {
    pub fn handle_heard(&mut self, id: ClientId, now: u64) {
        let client = &mut self.all[id.slot()];
        let was_quiet = now >= client.heard_at + QUIET;
        self.inputs_after_quiet = self.inputs_after_quiet.wrapping_add(was_quiet.into());
        (client.heard_at, client.probed_at) = (now, NEVER);
    }

    pub fn inputs_after_quiet(&self) -> u32 {
        self.inputs_after_quiet
    }

    /// The client must not be in a sleep, whose end would undo this.
    #[cfg(feature = "mqttsn")]
    pub fn set_keep_alive(&mut self, id: ClientId, keep_alive: u64) {
        self.all[id.slot()].settings.keep_alive = keep_alive;
        self.arm(id);
    }

    pub fn handle_stalls(&mut self, id: ClientId, unsent: Option<u32>, partial_frame_since: u64) {
        let client = &mut self.all[id.slot()];
        (client.unsent, client.partial_frame_since) = (unsent, partial_frame_since);
    }

    pub fn handle_drained(&mut self, id: ClientId, now: u64) {
        self.all[id.slot()].outbox.note_drained(now);
    }

    pub fn deadline(&self) -> u64 {
        self.timers.next()
    }

    /// Handles the timer of one client. Returns the client if one of its timeouts has passed, with
    /// an error if that is its keep-alive. The caller closes that one. For any other it fails the
    /// overdue deliveries, and calls [`arm`](Self::arm).
    pub fn poll_timer(&mut self, now: u64) -> Option<(ClientId, Result<(), Refusal>)> {
        let id = self.timers.pop_due(now)?;
        self.all[id.slot()].timer = NEVER;
        if self[id].is_paused {
            // Its pings may be waiting unread.
            self.handle_heard(id, now);
        }
        if self[id].probe_at() <= now {
            self.all[id.slot()].probed_at = now;
            self.send(id, Output::Probe, now);
        }
        let client = &mut self.all[id.slot()];
        if !client.grace.has_passed(client.dead_at().min(client.overdue_at()), now) {
            self.arm(id);
            return None;
        }
        if client.dead_at() > now {
            return Some((id, Ok(())));
        }
        let silence = (now - client.heard_at) / 1000;
        let why = format_args!("nothing heard for {silence} s; ping within the keep-alive");
        Some((id, Err(Refusal::new(Code::TIMED_OUT, why))))
    }

    pub fn arm(&mut self, id: ClientId) {
        let client = &mut self.all[id.slot()];
        let deadline = client.deadline();
        self.timers.arm(id, &mut client.timer, deadline);
    }
}
