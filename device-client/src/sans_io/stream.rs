//! A core over one byte stream: TCP, WebSocket, TLS or a serial line.

use motemq_wire::Header;

use super::{Buffer, Core, Event, Loss};

/// One connection of a [`Core`] over a byte stream. Pass the same core to every call.
///
/// After [`Event::Lost`] or a socket error, [`close`](Self::close) it along with the socket,
/// throw away any unread input, and [`open`](Self::open) another.
#[derive(Debug)]
pub struct StreamLink {
    /// The length of the partial frame last seen. If it grows, the keep-alive counts that as
    /// traffic.
    partial_len: usize,
}

impl StreamLink {
    /// Starts a connection: the hello, the subscriptions and all that is unanswered go out again.
    pub fn open<B: Buffer>(core: &mut Core<B>, now: u64) -> Self {
        core.open(now);
        Self { partial_len: 0 }
    }

    /// Ends the connection. Its tickets become invalid.
    pub fn close<B: Buffer>(self, core: &mut Core<B>) {
        core.close();
    }

    /// The bytes to write next. Report how many were taken to [`handle_sent`](Self::handle_sent).
    pub fn poll_transmit<'c, B: Buffer>(&mut self, core: &'c mut Core<B>) -> &'c [u8] {
        if !core.is_open() {
            return &[];
        }
        core.push_window_and_ping();
        core.outbox.bytes().get(core.outbox.cursor..).unwrap_or_default()
    }

    /// Notes that the first `len` bytes of [`poll_transmit`](Self::poll_transmit) were written.
    pub fn handle_sent<B: Buffer>(&mut self, core: &mut Core<B>, now: u64, len: usize) {
        if len == 0 || !core.is_open() {
            return;
        }
        core.keep_alive.handle_sent(now);
        if core.ping_is_unsent() {
            // Restart the timeout: the ping is queued behind a slow upload, so the broker cannot
            // have answered.
            core.keep_alive.expect_answer(now);
        }
        let cursor = core.outbox.cursor.saturating_add(len).min(core.outbox.bytes().len());
        core.outbox.cursor = cursor;
        while let Some(slot) = core.outbox.slot(core.outbox.transferred).filter(|s| s.end <= cursor)
        {
            core.mark_transferred(slot);
        }
    }

    /// Consumes frames from `input` until one yields an event. At `None`, what is left of `input`
    /// is an unfinished frame, no larger than [`Config::max_frame`](super::Config::max_frame):
    /// offer it again with the bytes that follow.
    #[inline]
    pub fn handle_input<'a, B: Buffer>(
        &mut self,
        core: &mut Core<B>,
        now: u64,
        input: &mut &'a [u8],
    ) -> Option<Event<'a>> {
        while core.is_open() {
            let frame = match Header::parse(input) {
                Ok(None) => None,
                Ok(Some(header)) if header.frame_len <= core.max_frame_in as usize => {
                    input.split_at_checked(header.frame_len).map(|parts| (header, parts))
                }
                _ => return core.lose(Loss::Malformed),
            };
            let Some((header, (frame, rest))) = frame else {
                if input.len() > core::mem::replace(&mut self.partial_len, input.len()) {
                    core.handle_received(now);
                }
                return None;
            };
            (*input, self.partial_len) = (rest, 0);
            core.handle_received(now);
            if let Some(event) = core.handle_frame(now, frame.get(header.prefix_len..)?) {
                return Some(event);
            }
        }
        *input = &[];
        None
    }

    /// When to call [`handle_timeout`](Self::handle_timeout).
    pub fn deadline<B: Buffer>(&self, core: &Core<B>) -> Option<u64> {
        core.deadline()
    }

    /// Queues a ping, or reports a timeout, if either is due. It is safe to call early.
    pub fn handle_timeout<B: Buffer>(
        &mut self,
        core: &mut Core<B>,
        now: u64,
    ) -> Option<Event<'static>> {
        core.handle_timeout(now)
    }
}
