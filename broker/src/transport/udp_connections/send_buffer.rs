//! The send buffer of one UDP connection.

use std::collections::VecDeque;

use motemq_wire::datagram::MAX_FRAME;
use motemq_wire::link::Link;

use crate::engine::{Engine, Output};
use crate::protocol::Endpoint;

/// The room for frames in a datagram.
const ROOM: usize = MAX_FRAME;
const PADDING_FRAME: [u8; 2] = [1, 0];

/// Holds ordered frames until they are acknowledged, and unordered ones until they are sent.
///
/// An unordered frame is never acknowledged, so a QoS 0 backlog would go out at once and overrun a
/// small device. To pace it, an ordered padding frame is sent now and then, and its acknowledgement
/// counts for the unordered bytes before it.
#[derive(Default)]
pub struct SendBuffer {
    ordered: VecDeque<u8>,
    /// Where each ordered frame ends, counted from the start of the connection.
    ends: VecDeque<u64>,
    /// The position of the first ordered frame, and where it starts.
    acked: u64,
    acked_bytes: u64,

    /// At most one datagram of unordered frames, and then the frame that didn't fit.
    unordered: Vec<u8>,
    unordered_fit: usize,
    /// The unordered frames go after this many ordered ones.
    unordered_after: u64,

    /// The position of each padding frame, with the unordered bytes that it counts for.
    markers: VecDeque<(u64, usize)>,
    unmarked_bytes: usize,
    unordered_in_flight: usize,
}

/// The frames for one datagram.
#[derive(Clone, Copy)]
pub struct Batch {
    /// How many ordered frames it has, or 0 if its frames are unordered.
    pub ordered: u64,
    pub len: usize,
    start: usize,
}

impl SendBuffer {
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty() && self.unordered.is_empty()
    }

    pub fn capacity(&self) -> usize {
        self.ordered.capacity() + 8 * self.ends.capacity() + self.unordered.capacity()
    }

    pub fn handle_acked(&mut self, acked: u64) {
        if let Some(end) = self.ends.drain(..(acked - self.acked) as usize).next_back() {
            self.ordered.drain(..(end - self.acked_bytes) as usize);
            (self.acked, self.acked_bytes) = (acked, end);
        }
        while let Some((_, bytes)) = self.markers.pop_front_if(|(position, _)| *position < acked) {
            self.unordered_in_flight -= bytes;
        }
    }

    /// Takes output from the engine, up to a datagram ahead of what may be sent.
    pub fn refill(&mut self, endpoint: &mut Endpoint, engine: &mut Engine, link: &Link) {
        // Every frame is first encoded at the end of the unordered buffer.
        let mut start = self.unordered.len();
        endpoint.handler.put_welcome(engine, &mut self.unordered);
        self.order_from(start);
        // The window may have shrunk below what was sent since the last marker.
        if self.unmarked_bytes > 0 && self.unordered_in_flight >= link.window() {
            self.mark();
        }
        while self.unordered.len() == self.unordered_fit
            && (self.unordered.is_empty() || self.unordered_after == self.queued())
            && self.ordered.len() < self.offset(link.next()) + ROOM
            // Its buffers double as they grow. Without room for that, one datagram at a time will do.
            && (self.ordered.is_empty() || engine.has_spare_memory(self.capacity() + ROOM))
        {
            let Some(mut output) = endpoint.poll_output(engine) else {
                if self.is_empty() {
                    (self.ordered, self.ends, self.unordered) = Default::default();
                }
                return;
            };
            let is_unordered = match &output {
                Output::Probe => continue,
                Output::Deliver(delivery) => delivery.tag == 0,
                _ => false,
            };
            start = self.unordered.len();
            if let Some(message) = endpoint.handler.encode(&mut output, &mut self.unordered) {
                self.unordered.extend_from_slice(message.payload());
            }
            if !is_unordered {
                self.order_from(start);
            } else if self.unordered.len() <= ROOM {
                (self.unordered_fit, self.unordered_after) = (self.unordered.len(), self.queued());
            }
            if !engine.has_spare_memory(ROOM) {
                self.unordered.shrink_to_fit();
            }
        }
    }

    /// The frames that may be sent now, if any.
    pub fn next_batch(&self, link: &Link) -> Option<Batch> {
        let last = if self.unordered.is_empty() { self.queued() } else { self.unordered_after };
        // Unordered frames wait until the welcome is acknowledged, and for room in the window.
        let unordered_may_go = self.acked > 0 && self.unordered_in_flight < link.window();
        if link.next() >= last && !self.unordered.is_empty() && unordered_may_go {
            return Some(Batch { ordered: 0, len: self.unordered_fit, start: 0 });
        }
        let last = if link.next() < last { last } else { self.queued() };
        let start = self.offset(link.next());
        let fitting =
            (link.next()..last).take_while(|&position| self.offset(position + 1) - start <= ROOM);
        let ordered = fitting.count() as u64;
        let len = self.offset(link.next() + ordered) - start;
        (ordered > 0 && start < link.window()).then_some(Batch { ordered, len, start })
    }

    /// Appends the frames of a batch that is being sent.
    pub fn take(&mut self, batch: Batch, out: &mut Vec<u8>) {
        if batch.ordered > 0 {
            let (front, back) = self.ordered.as_slices();
            let (start, end) = (batch.start, batch.start + batch.len);
            out.extend_from_slice(&front[start.min(front.len())..end.min(front.len())]);
            out.extend_from_slice(
                &back[start.saturating_sub(front.len())..end.saturating_sub(front.len())],
            );
            return;
        }
        out.extend(self.unordered.drain(..batch.len));
        self.unordered_fit = self.unordered.len();
        self.unordered_in_flight += batch.len;
        self.unmarked_bytes += batch.len;
        // Add markers often enough that the smallest window has two, since a client delays its
        // acknowledgement of a single one.
        if self.unmarked_bytes >= (self.unordered_in_flight / 3).max(ROOM / 2) {
            self.mark();
            self.unordered_after = self.queued();
        }
    }

    fn mark(&mut self) {
        self.markers.push_back((self.queued(), std::mem::take(&mut self.unmarked_bytes)));
        self.unordered.extend_from_slice(&PADDING_FRAME);
        self.order_from(self.unordered.len() - PADDING_FRAME.len());
    }

    /// Moves the frame that was just encoded at `start` of the unordered buffer to the ordered one.
    fn order_from(&mut self, start: usize) {
        if self.unordered.len() > start {
            self.ordered.extend(&self.unordered[start..]);
            self.unordered.truncate(start);
            self.ends.push_back(self.acked_bytes + self.ordered.len() as u64);
        }
    }

    /// How many ordered frames there have been.
    fn queued(&self) -> u64 {
        self.acked + self.ends.len() as u64
    }

    /// Where in `ordered` the frame at `position` starts.
    fn offset(&self, position: u64) -> usize {
        match (position - self.acked).checked_sub(1) {
            Some(index) => (self.ends[index as usize] - self.acked_bytes) as usize,
            None => 0,
        }
    }
}
