//! Two links over a simulated network and clock.

mod common;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use motemq_wire::datagram::{Data, MAX_FRAME, Token};
use motemq_wire::link::Link;
use proptest::collection::vec;
use proptest::prelude::*;

const ID: Token = *b"the link";

/// What the network does to datagrams, in both directions.
#[derive(Clone, Debug, Default)]
struct Faults {
    seed: u64,
    loss_percent: u8,
    duplicate_percent: u8,
    delay_ms: u64,
    /// A random extra delay, which reorders.
    jitter_ms: u64,
    /// Everything that is sent in this time is lost.
    outage_ms: Range<u64>,
}

/// A frame for one end to send, some time after its last.
#[derive(Clone, Copy, Debug)]
struct Planned {
    pause_ms: u64,
    len: usize,
    unreliable: bool,
}

/// A header, and the serial numbers of the frames behind it.
type Packet = (Data, Range<u64>);

/// The owner of a link, which uses it as its documentation says.
struct End {
    link: Link,
    /// The frames still to come, last first, with the time when each is due.
    plan: Vec<(u64, Planned)>,
    /// The length of each ordered frame so far.
    ordered: Vec<usize>,
    unreliable_sent: u64,
    ordered_sent: u64,
    received: u64,
    unreliable_received: BTreeSet<u64>,
}

impl End {
    fn new(frames: &[Planned]) -> Self {
        let mut due = 0;
        let mut plan = Vec::new();
        for &frame in frames {
            due += frame.pause_ms;
            plan.push((due, frame));
        }
        plan.reverse();
        Self {
            link: Link::new(ID),
            plan,
            ordered: Vec::new(),
            unreliable_sent: 0,
            ordered_sent: 0,
            received: 0,
            unreliable_received: BTreeSet::new(),
        }
    }

    fn receive(&mut self, now: u64, (data, frames): Packet) {
        let Some(mut arrival) = self.link.handle_header(now, &data) else { return };
        for frame in frames.filter(|_| self.link.take(&mut arrival)) {
            if data.first.is_some() {
                assert_eq!(frame, self.received, "ordered frames come once and in order");
                self.received += 1;
            } else {
                assert!(
                    self.unreliable_received.insert(frame),
                    "unreliable frames come at most once"
                );
            }
        }
    }

    fn send(&mut self, now: u64) -> Vec<Packet> {
        let mut packets = Vec::new();
        self.link.handle_timeout(now);
        while let Some((_, frame)) = self.plan.pop_if(|(due, _)| *due <= now) {
            if frame.unreliable {
                packets.push((
                    self.link.header(now, 0),
                    self.unreliable_sent..self.unreliable_sent + 1,
                ));
                self.unreliable_sent += 1;
            } else {
                self.ordered.push(frame.len);
            }
        }
        loop {
            let next = self.link.next();
            let (before, waiting) = self.ordered.split_at(next as usize);
            let in_flight: usize = before[self.link.acked() as usize..].iter().sum();
            let count = (waiting.iter())
                .scan(MAX_FRAME, |room, &len| room.checked_sub(len).map(|left| *room = left))
                .count() as u64;
            if count == 0 || in_flight >= self.link.window() {
                break;
            }
            self.ordered_sent += count;
            packets.push((self.link.header(now, count), next..next + count));
        }
        if self.link.owes_ack(now) {
            packets.push((self.link.header(now, 0), 0..0));
        }
        packets
    }

    fn deadline(&self) -> Option<u64> {
        self.link.deadline().into_iter().chain(self.plan.last().map(|(due, _)| *due)).min()
    }
}

/// Runs until nothing is in flight and no timer is set, and checks that all has arrived by then.
/// Returns the ends, and the time.
fn run(faults: &Faults, plans: [&[Planned]; 2]) -> ([End; 2], u64) {
    let mut random = fastrand::Rng::with_seed(faults.seed);
    let mut ends = plans.map(End::new);
    let mut network = BTreeMap::<u64, Vec<(usize, Packet)>>::new();
    let mut now = 0;
    for turn in 0.. {
        assert!(turn < 100_000, "the links never come to rest");
        for (to, packet) in network.remove(&now).unwrap_or_default() {
            ends[to].receive(now, packet);
        }
        for (from, end) in ends.iter_mut().enumerate() {
            for packet in end.send(now) {
                let copies = 1 + u8::from(random.u8(..100) < faults.duplicate_percent);
                for _ in 0..copies {
                    if random.u8(..100) >= faults.loss_percent && !faults.outage_ms.contains(&now) {
                        let at = now + faults.delay_ms + random.u64(..=faults.jitter_ms);
                        network.entry(at).or_default().push((1 - from, packet.clone()));
                    }
                }
            }
            assert!(end.deadline().is_none_or(|at| at > now), "a past deadline would spin");
        }
        let arrival = network.keys().next().copied();
        match ends.iter().filter_map(End::deadline).chain(arrival).min() {
            Some(next) => now = next,
            None => break,
        }
    }
    for (end, peer) in [(&ends[0], &ends[1]), (&ends[1], &ends[0])] {
        assert_eq!(peer.received, end.ordered.len() as u64, "stalled with frames to deliver");
        assert_eq!(end.link.acked(), peer.received, "stalled with frames to acknowledge");
    }
    (ends, now)
}

fn steady(count: usize, pause_ms: u64, len: usize) -> Vec<Planned> {
    vec![Planned { pause_ms, len, unreliable: false }; count]
}

fn plan() -> impl Strategy<Value = Vec<Planned>> {
    let pause_ms = prop_oneof![8 => Just(0), 2 => 0..50_u64, 1 => 0..3000_u64];
    let len = prop_oneof![2..80_usize, 2..=MAX_FRAME];
    let frame = (pause_ms, len, prop::bool::weighted(0.2));
    vec(frame.prop_map(|(pause_ms, len, unreliable)| Planned { pause_ms, len, unreliable }), 0..120)
}

prop_compose! {
    fn faults()(
        seed in any::<u64>(),
        loss_percent in 0..60_u8,
        duplicate_percent in 0..40_u8,
        delay_ms in prop_oneof![0..5_u64, 0..1500_u64],
        jitter_ms in prop_oneof![0..5_u64, 0..1000_u64],
        outage in (0..5000_u64, prop_oneof![Just(0), 0..60_000_u64]),
    ) -> Faults {
        let outage_ms = outage.0..outage.0 + outage.1;
        Faults { seed, loss_percent, duplicate_percent, delay_ms, jitter_ms, outage_ms }
    }
}

proptest! {
    #![proptest_config(common::seeded())]

    #[test]
    fn frames_arrive_once_and_in_order(faults in faults(), there in plan(), back in plan()) {
        run(&faults, [&there, &back]);
    }

    #[test]
    fn a_clean_network_sees_nothing_twice(delay_ms in 0..5_u64, there in plan(), back in plan()) {
        let ([a, b], _) = run(&Faults { delay_ms, ..Faults::default() }, [&there, &back]);
        for (end, peer) in [(&a, &b), (&b, &a)] {
            assert_eq!(end.ordered_sent, peer.received);
            assert_eq!(end.unreliable_sent, peer.unreliable_received.len() as u64);
        }
    }

    #[test]
    fn no_header_breaks_a_link(
        headers in vec(([edge(), edge(), edge()], any::<[bool; 2]>(), 0..9000_u64), 0..60),
    ) {
        let mut end = End::new(&steady(40, 500, 600));
        let mut now = 0;
        for ([packet, ack, first], [gap, ordered], pause_ms) in headers {
            now += pause_ms;
            end.send(now);
            let data = Data { link: ID, packet, ack, gap, first: ordered.then_some(first) };
            if let Some(mut arrival) = end.link.handle_header(now, &data) {
                end.link.take(&mut arrival);
                end.link.take(&mut arrival);
            }
            assert!(end.link.acked() <= end.link.next());
            assert!(end.link.next() <= end.ordered.len() as u64);
        }
    }
}

fn edge() -> impl Strategy<Value = u64> {
    prop_oneof![10 => 0..8_u64, 10 => 0..140_u64, 1 => u64::MAX - 2..=u64::MAX]
}

#[test]
fn a_path_slower_than_the_first_timeout_is_learned() {
    for delay_ms in [200, 400, 1500] {
        let faults = Faults { delay_ms, ..Faults::default() };
        let ([sensor, _], _) = run(&faults, [&steady(100, 10_000, 64), &[]]);
        assert!(sensor.ordered_sent <= 115, "{} sends at {delay_ms} ms", sensor.ordered_sent);
    }
}

#[test]
fn heavy_loss_on_a_short_path_costs_little_time() {
    let total_ms: u64 = (0..20)
        .map(|seed| Faults {
            seed,
            loss_percent: 30,
            delay_ms: 1,
            jitter_ms: 3,
            ..Faults::default()
        })
        .map(|faults| run(&faults, [&steady(1000, 0, 80), &steady(1000, 0, 8)]).1)
        .sum();
    assert!(total_ms / 20 < 10_000, "{} ms for 1,000 frames", total_ms / 20);
}

#[test]
fn silence_backs_off_from_250_ms_to_8_s() {
    let mut end = End::new(&steady(1, 0, 64));
    let mut now = 0;
    for expected in [250, 500, 1000, 2000, 4000, 8000].into_iter().chain([8000; 300]) {
        assert_eq!(end.send(now).len(), 1);
        now += expected;
        assert_eq!(end.deadline(), Some(now));
    }
}

#[test]
fn duplicates_other_links_and_impossible_acks_are_dropped() {
    let mut link = Link::new(ID);
    let data = Data { link: ID, packet: 100, ack: 0, gap: false, first: None };
    let mut newest = |data| link.handle_header(0, &data).map(|arrival| arrival.newest);
    assert_eq!(newest(Data { link: *b"stranger", ..data }), None);
    assert_eq!(newest(Data { ack: 1, ..data }), None);
    assert_eq!(newest(data), Some(true));
    assert_eq!(newest(data), None);
    assert_eq!(newest(Data { packet: 37, ..data }), Some(false));
    assert_eq!(newest(Data { packet: 36, ..data }), None);
}
