//! The frames on their way to one UDP client.

use std::collections::VecDeque;

use motemq_wire::datagram::MAX_FRAME;
use motemq_wire::link::Link;

use crate::engine::{Engine, Output};
use crate::protocol::Endpoint;

/// The room for frames in a datagram.
const ROOM: usize = MAX_FRAME;
const PADDING_FRAME: [u8; 2] = [1, 0];

/// Ordered frames until they are acknowledged, and loose ones until they are sent.
///
/// Nothing acknowledges a loose frame, so a QoS 0 backlog would go out at once and drown a small
/// device. To pace it, a padding frame is ordered in now and then, and its acknowledgement stands
/// for the loose bytes before it.
#[derive(Default)]
pub struct Outflow {
    ordered: VecDeque<u8>,
    /// Where each ordered frame ends, counted from the start of the link.
    ends: VecDeque<u64>,
    /// The position of the first ordered frame, and where it starts.
    acked: u64,
    acked_bytes: u64,

    /// At most a datagram of loose frames, and then the frame that didn't fit.
    loose: Vec<u8>,
    loose_fit: usize,
    /// The loose frames go after this many ordered ones.
    loose_after: u64,

    /// The position of each padding frame, with the loose bytes that it stands for.
    markers: VecDeque<(u64, usize)>,
    unmarked_bytes: usize,
    loose_in_flight: usize,
}

/// The frames for one datagram.
#[derive(Clone, Copy)]
pub struct Run {
    /// How many ordered frames; 0 for loose ones.
    pub ordered: u64,
    pub len: usize,
    start: usize,
}

impl Outflow {
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty() && self.loose.is_empty()
    }

    pub fn capacity(&self) -> usize {
        self.ordered.capacity() + 8 * self.ends.capacity() + self.loose.capacity()
    }

    pub fn handle_acked(&mut self, acked: u64) {
        if let Some(end) = self.ends.drain(..(acked - self.acked) as usize).next_back() {
            self.ordered.drain(..(end - self.acked_bytes) as usize);
            (self.acked, self.acked_bytes) = (acked, end);
        }
        while let Some((_, bytes)) = self.markers.pop_front_if(|(position, _)| *position < acked) {
            self.loose_in_flight -= bytes;
        }
    }

    /// Takes output from the engine, up to a datagram ahead of what may be sent.
    pub fn refill(&mut self, endpoint: &mut Endpoint, engine: &mut Engine, link: &Link) {
        // The loose buffer doubles as the place where frames are encoded.
        let mut start = self.loose.len();
        endpoint.dialect.greet(engine, &mut self.loose);
        self.order_from(start);
        // The window may have shrunk below what was sent since the last marker.
        if self.unmarked_bytes > 0 && self.loose_in_flight >= link.window() {
            self.mark();
        }
        while self.loose.len() == self.loose_fit
            && (self.loose.is_empty() || self.loose_after == self.queued())
            && self.ordered.len() < self.offset(link.next()) + ROOM
            // Its buffers double as they grow. Without room for that, one datagram at a time will do.
            && (self.ordered.is_empty() || engine.has_spare_memory(self.capacity() + ROOM))
        {
            let Some(output) = endpoint.poll_output(engine) else {
                if self.is_empty() {
                    (self.ordered, self.ends, self.loose) = Default::default();
                }
                return;
            };
            let is_loose = match &output {
                Output::Probe => continue,
                Output::Deliver(delivery) => delivery.tag == 0,
                _ => false,
            };
            start = self.loose.len();
            if let Some(message) = endpoint.dialect.encode(output, &mut self.loose) {
                self.loose.extend_from_slice(message.payload());
            }
            if !is_loose {
                self.order_from(start);
            } else if self.loose.len() <= ROOM {
                (self.loose_fit, self.loose_after) = (self.loose.len(), self.queued());
            }
        }
    }

    /// What may go now.
    pub fn next_run(&self, link: &Link) -> Option<Run> {
        let last = if self.loose.is_empty() { self.queued() } else { self.loose_after };
        // Loose frames wait for the welcome to arrive, and for room.
        let loose_may_go = self.acked > 0 && self.loose_in_flight < link.window();
        if link.next() >= last && !self.loose.is_empty() && loose_may_go {
            return Some(Run { ordered: 0, len: self.loose_fit, start: 0 });
        }
        let last = if link.next() < last { last } else { self.queued() };
        let start = self.offset(link.next());
        let fitting =
            (link.next()..last).take_while(|&position| self.offset(position + 1) - start <= ROOM);
        let ordered = fitting.count() as u64;
        let len = self.offset(link.next() + ordered) - start;
        (ordered > 0 && start < link.window()).then_some(Run { ordered, len, start })
    }

    /// Appends the frames of a run that is being sent.
    pub fn take(&mut self, run: Run, out: &mut Vec<u8>) {
        if run.ordered > 0 {
            let (front, back) = self.ordered.as_slices();
            let (start, end) = (run.start, run.start + run.len);
            out.extend_from_slice(&front[start.min(front.len())..end.min(front.len())]);
            out.extend_from_slice(
                &back[start.saturating_sub(front.len())..end.saturating_sub(front.len())],
            );
            return;
        }
        out.extend(self.loose.drain(..run.len));
        self.loose_fit = self.loose.len();
        self.loose_in_flight += run.len;
        self.unmarked_bytes += run.len;
        // Often enough for two markers in the smallest window, since a lone one is acknowledged late.
        if self.unmarked_bytes >= (self.loose_in_flight / 3).max(ROOM / 2) {
            self.mark();
            self.loose_after = self.queued();
        }
    }

    fn mark(&mut self) {
        self.markers.push_back((self.queued(), std::mem::take(&mut self.unmarked_bytes)));
        self.loose.extend_from_slice(&PADDING_FRAME);
        self.order_from(self.loose.len() - PADDING_FRAME.len());
    }

    /// Makes an ordered frame of what was just encoded at `start` of the loose buffer.
    fn order_from(&mut self, start: usize) {
        if self.loose.len() > start {
            self.ordered.extend(&self.loose[start..]);
            self.loose.truncate(start);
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
