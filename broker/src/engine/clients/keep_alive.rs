//! Notices the clients that have gone silent, or have stopped reading.

use motemq_wire::Code;

use super::Clients;
use crate::engine::context::Context;
use crate::engine::model::{ClientId, NEVER, Output, Refusal};
use crate::engine::queues::{Queues, SMALL_WATCH};

/// When memory is short, a client that has made no progress for this long is closed.
const STUCK_AFTER: u64 = 2_000;

impl Clients {
    pub fn handle_heard(&mut self, id: ClientId, now: u64) {
        let client = &mut self.all[id.slot()];
        (client.heard_at, client.probed_at) = (now, NEVER);
    }

    pub fn handle_stalls(&mut self, id: ClientId, write_blocked: bool, partial_frame_since: u64) {
        let client = &mut self.all[id.slot()];
        (client.write_blocked, client.partial_frame_since) = (write_blocked, partial_frame_since);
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

    /// Finds the clients that pin memory: they don't read, don't ack what they watch, or don't
    /// finish a frame.
    pub fn stuck(&self, queues: &Queues, cx: &Context) -> Vec<ClientId> {
        let long_ago = cx.now.steady.saturating_sub(STUCK_AFTER);
        let sent_long_ago = long_ago.saturating_add(cx.limits.ack_timeout);
        let stuck = self.iter().filter(|client| {
            let watch = client.own_queue.map(|key| &queues[key]).filter(|queue| queue.is_watch());
            let not_acking = watch.is_some_and(|watch| watch.in_flight_bytes() > SMALL_WATCH)
                && client.in_flight.front().is_some_and(|oldest| oldest.deadline < sent_long_ago);
            let has_output = !client.outbox.is_empty() || client.write_blocked;
            let not_reading = has_output && client.outbox.drained_at() < long_ago;
            not_acking || not_reading || client.partial_frame_since < long_ago
        });
        stuck.map(|client| client.id).collect()
    }
}
