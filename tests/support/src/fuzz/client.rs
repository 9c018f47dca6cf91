//! Fuzzes the client's core: it has requests pending, and the input is what the broker sends.

use motemq_client::sans_io::{Config, Core, DatagramLink, Event, Publication, StreamLink};
use motemq_wire::datagram::{Data, Datagram, MAX_DATAGRAM, VERSION};
use motemq_wire::{ClientFrame, Frame, MAGIC, Qos, split};

use super::frames::{BURST, HANG_UP, LARGE, RAW, TOGGLE_READING, WAIT};
use super::transports::datagram;
use super::{Step, framed, steps};
use crate::node::MAX_TURNS;

/// Declares a sleep of `arg` seconds, or wakes if `arg` is 0. It applies only over UDP.
pub const TOGGLE_SLEEP: u8 = 7;

const MAX_FRAME: usize = 512;

struct Device {
    core: Core<Vec<u8>>,
    now: u64,
    messages: u64,
    lost: bool,
}

/// Returns how many messages arrived.
pub fn on_stream(script: &[u8]) -> u64 {
    let mut device = Device::new();
    let mut link = StreamLink::open(&mut device.core, 0);
    let mut unread = Vec::new();
    for step in steps(script) {
        let sent = link.poll_transmit(&mut device.core).to_vec();
        check_frames(sent.strip_prefix(&MAGIC).unwrap_or(&sent));
        link.handle_sent(&mut device.core, device.now, sent.len());
        let bytes = match step.kind & 15 {
            RAW => step.bytes.to_vec(),
            _ => device.take(step).unwrap_or_default(),
        };
        for piece in bytes.chunks(usize::from(step.arg.wrapping_sub(1)) + 1) {
            unread.extend_from_slice(piece);
            let mut input = &unread[..];
            while let Some(event) = link.handle_input(&mut device.core, device.now, &mut input) {
                device.handle(event);
            }
            unread = input.to_vec();
            assert!(unread.len() < MAX_FRAME, "the receive buffer overflows");
        }
        device.lost |= link.handle_timeout(&mut device.core, device.now).is_some();
        if std::mem::take(&mut device.lost) {
            link.close(&mut device.core);
            (link, unread) = (StreamLink::open(&mut device.core, device.now), Vec::new());
        }
    }
    device.messages
}

/// Returns how many messages arrived.
pub fn on_datagrams(script: &[u8]) -> u64 {
    const LINK: [u8; 8] = [7; 8];
    let mut device = Device::new();
    let mut link = DatagramLink::open(&mut device.core, 0, [1; 32]).unwrap();
    let (mut packet, mut sent, mut taken) = (0, 0, 0);
    for step in steps(script) {
        let ends = (0..MAX_TURNS).any(|_| {
            let out = &mut [0; MAX_DATAGRAM];
            let Some(bytes) = link.poll_transmit(&mut device.core, device.now, out) else {
                return true;
            };
            match Datagram::decode(bytes).unwrap() {
                (Datagram::Knock { nonce }, _) => {
                    (packet, sent, taken) = (0, 0, 0);
                    device
                        .receive(&mut link, &datagram(Datagram::Invite { nonce, link: LINK }, &[]));
                }
                (Datagram::Data(Data { first: Some(first), .. }), frames) => {
                    taken = taken.max(first + check_frames(frames));
                }
                (_, frames) => drop(check_frames(frames)),
            }
            false
        });
        assert!(ends, "the client never stops sending");
        if step.kind & 15 == RAW {
            device.receive(&mut link, &[&[VERSION, step.arg % 7], &LINK[..], step.bytes].concat());
        } else if step.kind & 15 == TOGGLE_SLEEP {
            match step.arg {
                0 => link.wake(&mut device.core),
                seconds => link.sleep(&mut device.core, seconds.into()),
            }
        } else if let Some(frame) = device.take(step) {
            let (ack, gap) = (taken.saturating_sub((step.arg / 64).into()), step.arg & 8 != 0);
            let first = (step.arg & 4 == 0).then_some(sent);
            (packet, sent) = (packet + 1, sent + u64::from(first.is_some()));
            let data = Data { link: LINK, packet, ack, gap, first };
            device.receive(&mut link, &datagram(Datagram::Data(data), &frame));
        }
        link.handle_timeout(&mut device.core, device.now);
        if std::mem::take(&mut device.lost) {
            link.close(&mut device.core);
            link = DatagramLink::open(&mut device.core, device.now, [2; 32]).unwrap();
        }
    }
    device.messages
}

/// Returns how many frames there are.
fn check_frames(mut bytes: &[u8]) -> u64 {
    let mut count = 0;
    while !bytes.is_empty() {
        let body = split(&mut bytes).unwrap().expect("the frame is whole");
        ClientFrame::decode(body).unwrap().expect("the type is known");
        count += 1;
    }
    count
}

impl Device {
    fn new() -> Self {
        let mut core = Core::new(vec![0; 512], &Config::new(1, MAX_FRAME as u32)).unwrap();
        core.subscribe("a/#", Some("g"), Qos::AtLeastOnce).unwrap();
        core.publish(&Publication::new("a/b", b"on")).unwrap();
        Self { core, now: 0, messages: 0, lost: false }
    }

    /// Returns the frame that the step has the broker send, if any.
    fn take(&mut self, step: Step<'_>) -> Option<Vec<u8>> {
        match step.kind & 15 {
            WAIT => self.now += step.wait(),
            HANG_UP => self.lost = true,
            // A full outbox is expected, so errors are ignored.
            BURST => drop(self.core.publish(&Publication::new("a/b", step.bytes))),
            TOGGLE_READING => match step.arg % 4 {
                0 => drop(self.core.subscribe("b", None, Qos::AtMostOnce)),
                1 => drop(self.core.unsubscribe("a/#", Some("g"))),
                2 => drop(self.core.alias("a/b")),
                _ => self.core.set_window((step.arg / 4).into()),
            },
            LARGE => return Some(framed(step.bytes, usize::from(step.arg) * 3)),
            _ => return Some(framed(step.bytes, 0)),
        }
        None
    }

    fn receive(&mut self, link: &mut DatagramLink, bytes: &[u8]) {
        let mut bytes = bytes.to_vec();
        let mut incoming = link.handle_datagram(&mut self.core, self.now, &mut bytes);
        while let Some(event) = link.poll_event(&mut self.core, self.now, &mut incoming) {
            self.handle(event);
        }
    }

    fn handle(&mut self, event: Event<'_>) {
        match event {
            Event::Message(message, ticket) => {
                self.messages += 1;
                for option in message.options.iter().flatten() {
                    let _ = (option.number(), option.header());
                }
                let _ = self.core.ack(ticket);
            }
            Event::Lost(_) => self.lost = true,
            _ => {}
        }
    }
}
