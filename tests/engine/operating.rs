//! What an operator sees and does, wherever the messages are.

use motemq::internals::engine::{Browsed, Limits, NEVER, Peek, Place, Standing, Topic, Treatment};
use motemq::internals::scheduler::Event;
use proptest::prelude::*;

use crate::rig::*;

impl Rig {
    /// Every message of group `g` with this standing, in pages of `limit`.
    pub fn peek_all(&mut self, standing: Standing, limit: usize) -> Vec<Browsed> {
        let place = Place::Queue(self.queue("g").id, standing);
        let (mut all, mut next) = (Vec::new(), Some(0));
        while let Some(from) = next {
            self.node.scheduler.browse(Peek { place, from, limit });
            self.settle();
            let page = |event| if let Event::Browsed(page) = event { page.ok() } else { None };
            let page =
                std::iter::from_fn(|| self.node.scheduler.poll_event()).find_map(page).unwrap();
            assert!(page.messages.len() <= limit && page.next.is_none_or(|next| next > from));
            next = page.next;
            all.extend(page.messages);
        }
        all
    }

    fn peek_numbers(&mut self, standing: Standing, limit: usize) -> Vec<usize> {
        let text = |it: Browsed| String::from_utf8(it.message.payload().into()).unwrap();
        numbers(self.peek_all(standing, limit).into_iter().map(text).collect())
    }

    fn rate(&mut self, topic: &str) -> f32 {
        self.node.engine.topic_view(&Topic::stored(topic)).unwrap().rate
    }

    fn is_tracked(&mut self, topic: &str) -> bool {
        self.node.engine.topic_view(&Topic::stored(topic)).is_some()
    }
}

fn small() -> Limits {
    Limits { memory_budget: 1 << 20, max_message: 1 << 18, ..Limits::default() }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_peek_shows_what_would_be_delivered(
        bursts in prop::collection::vec((1..120_usize, 50..3000_usize, any::<bool>()), 1..5),
        window in 0..20_u16,
        limit in 1..70_usize,
    ) {
        let mut rig = Rig::with(small());
        rig.idle_group("u", "other");
        let worker = rig.worker("t", "g");
        rig.set_window(worker, window);
        let mut count = 0;
        for (messages, size, pause) in bursts {
            for _ in 0..messages {
                // QoS 0 stays unwritten for a while, so backlogs come to have all three parts.
                let text = sized(count, size);
                rig.send(if pause || count < 20 { qos1("t", &text) } else { qos0("t", &text) });
                rig.send(qos0("u", &text));
                count += 1;
            }
            rig.wait(if pause { 2 * SECOND } else { 0 });
        }
        let in_flight = rig.peek_numbers(Standing::InFlight, limit);
        prop_assert_eq!(in_flight.len() as u64, rig.queue("g").in_flight);
        let seen = [in_flight, rig.peek_numbers(Standing::Waiting, limit)].concat();
        prop_assert_eq!(&seen, &Vec::from_iter(0..count));
        rig.set_window(worker, 64);
        prop_assert_eq!(numbers(rig.drain(worker)), seen);
    }
}

#[test]
fn many_dead_letters_are_treated_a_slice_at_a_time() {
    let mut rig = Rig::with(Limits { max_attempts: Some(1), ..Limits::default() });
    let worker = rig.worker("t", "g");
    for number in 0..2500 {
        rig.publish("t", &[&sized(number, 50)]);
        let got = rig.one(worker);
        rig.nack(worker, &got);
    }
    rig.leave(worker);
    assert_eq!(rig.peek_numbers(Standing::Dead, 500), Vec::from_iter(0..2500));
    let (queue, mut left, mut counts) = (rig.queue("g").id, Some(0..=u64::MAX), Vec::new());
    while let Some(positions) = left {
        let (count, rest) = rig.node.engine.treat(queue, Treatment::Replay, positions);
        counts.push(count);
        left = rest;
    }
    assert_eq!(counts, [1024, 1024, 452]);
    let mark = rig.node.engine.secure().unwrap();
    rig.settle();
    assert!(rig.node.engine.is_safe(mark));
    rig.cut_power();
    assert_eq!((rig.queue("g").retrying, rig.queue("g").dead_letters), (2500, 0));
}

#[test]
fn a_purge_spares_what_is_in_flight_and_what_follows() {
    let mut rig = Rig::with(small());
    let worker = rig.worker("t", "g");
    rig.set_window(worker, 1);
    (0..200).for_each(|number| rig.publish("t", &[&sized(number, 1000)]));
    assert_eq!(rig.node.engine.purge_backlog(rig.queue("g").id), 199);
    let mark = rig.node.engine.secure().unwrap();
    assert!(!rig.node.engine.is_safe(mark));
    rig.publish("t", &[&sized(200, 1000)]);
    rig.wait(10);
    rig.cut_power();
    let worker = rig.worker("t", "g");
    assert_eq!(numbers(rig.drain(worker)), [0, 200]);
}

#[test]
fn a_topics_rate_follows_its_pace_and_costs_no_wake_up() {
    let mut rig = Rig::new();
    rig.node.engine.track_topics(1 << 20);
    for (topic, interval) in [("fast", 10), ("slow", MINUTE)] {
        for _ in 0..(5 * SECOND / interval).max(3) {
            rig.send(qos0(topic, "x"));
            rig.wait(interval);
        }
        assert_eq!(rig.rate(topic), 1e3 / interval as f32);
    }
    rig.wait(3 * MINUTE);
    assert_eq!((rig.rate("fast"), rig.rate("slow"), rig.node.deadline()), (0.0, 0.0, NEVER));
}

#[test]
fn topic_statistics_are_bounded_and_a_stale_topic_makes_way() {
    let mut rig = Rig::new();
    let before = rig.status().memory_bytes;
    rig.node.engine.track_topics(10_000);
    (0..500).for_each(|number| drop(rig.send(qos0(&format!("t/{number}"), &"x".repeat(number)))));
    assert!((9_000..=10_000).contains(&(rig.status().memory_bytes - before)));
    assert!(rig.is_tracked("t/0") && !rig.is_tracked("t/499"));
    rig.wait(10 * MINUTE);
    rig.send(qos0("t/499", "x"));
    assert!(rig.is_tracked("t/499"));
}

#[test]
fn topic_statistics_give_way_to_messages() {
    let mut rig = Rig::with(small());
    rig.node.engine.track_topics(usize::MAX);
    (0..10_000).for_each(|number| drop(rig.send(qos0(&format!("t/{number}"), "x"))));
    assert!((700_000..=3 << 18).contains(&rig.status().memory_bytes));
    let watcher = rig.watcher("big");
    rig.set_window(watcher, 0);
    rig.publish("big", &[&*"x".repeat(200_000); 4]);
    rig.set_window(watcher, 64);
    assert_eq!((rig.drain(watcher).len(), rig.dropped()), (4, vec![]));
}
