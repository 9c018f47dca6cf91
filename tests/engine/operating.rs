//! Browsing and changing queues, in memory and on disk, and the topic statistics.

use motemq::internals::engine::{
    Browse, Limits, MessageState, NEVER, Preview, RetryAction, Source, Topic,
};
use motemq::internals::scheduler::Event;
use proptest::prelude::*;

use crate::test_broker::*;

impl TestBroker {
    /// Every message of group `g` in this state, read in pages of `limit`.
    pub fn browse_all(&mut self, standing: MessageState, limit: usize) -> Vec<Preview> {
        let source = Source::Queue(self.queue("g").id, standing);
        let (mut all, mut next) = (Vec::new(), Some(0));
        while let Some(from) = next {
            self.node.scheduler.browse(Browse { source, from, limit });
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

    fn browse_numbers(&mut self, standing: MessageState, limit: usize) -> Vec<usize> {
        let text = |it: Preview| String::from_utf8(it.message.payload().into()).unwrap();
        numbers(self.browse_all(standing, limit).into_iter().map(text).collect())
    }

    fn rate(&mut self, topic: &str) -> f32 {
        self.node.engine.inspect().topic_view(&Topic::stored(topic)).unwrap().rate
    }

    fn is_tracked(&mut self, topic: &str) -> bool {
        self.node.engine.inspect().topic_view(&Topic::stored(topic)).is_some()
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
    fn browsing_shows_what_would_be_delivered(
        bursts in prop::collection::vec((1..120_usize, 50..3000_usize, any::<bool>()), 1..5),
        window in 0..20_u16,
        limit in 1..70_usize,
    ) {
        let mut broker = TestBroker::with(small());
        broker.idle_group("u", "other");
        let worker = broker.worker("t", "g");
        broker.set_window(worker, window);
        let mut count = 0;
        for (messages, size, pause) in bursts {
            for _ in 0..messages {
                // QoS 0 messages are written late, so a backlog ends up partly in memory and partly
                // on disk.
                let text = sized(count, size);
                broker.send(if pause || count < 20 { qos1("t", &text) } else { qos0("t", &text) });
                broker.send(qos0("u", &text));
                count += 1;
            }
            broker.wait(if pause { 2 * SECOND } else { 0 });
        }
        let in_flight = broker.browse_numbers(MessageState::InFlight, limit);
        prop_assert_eq!(in_flight.len() as u64, broker.queue("g").in_flight);
        let seen = [in_flight, broker.browse_numbers(MessageState::Waiting, limit)].concat();
        prop_assert_eq!(&seen, &Vec::from_iter(0..count));
        broker.set_window(worker, 64);
        prop_assert_eq!(numbers(broker.drain(worker)), seen);
    }
}

#[test]
fn many_dead_letters_are_processed_in_batches() {
    let mut broker = TestBroker::with(Limits { max_attempts: Some(1), ..Limits::default() });
    let worker = broker.worker("t", "g");
    for number in 0..2500 {
        broker.publish("t", &[&sized(number, 50)]);
        let got = broker.one(worker);
        broker.nack(worker, &got);
    }
    broker.leave(worker);
    assert_eq!(broker.browse_numbers(MessageState::Dead, 500), Vec::from_iter(0..2500));
    let (queue, mut left, mut counts) = (broker.queue("g").id, Some(0..=u64::MAX), Vec::new());
    while let Some(positions) = left {
        let (count, rest) =
            broker.node.engine.change_retries(queue, RetryAction::Replay, positions, usize::MAX);
        counts.push(count);
        left = rest;
    }
    assert_eq!(counts, [1024, 1024, 452]);
    let mark = broker.node.engine.make_safe().unwrap();
    broker.settle();
    assert!(broker.node.engine.is_safe(mark));
    broker.cut_power();
    assert_eq!((broker.queue("g").retrying, broker.queue("g").dead_letters), (2500, 0));
}

#[test]
fn a_purge_spares_what_is_in_flight_and_what_follows() {
    let mut broker = TestBroker::with(small());
    let worker = broker.worker("t", "g");
    broker.set_window(worker, 1);
    (0..200).for_each(|number| broker.publish("t", &[&sized(number, 1000)]));
    assert_eq!(broker.node.engine.purge_backlog(broker.queue("g").id), 199);
    let mark = broker.node.engine.make_safe().unwrap();
    assert!(!broker.node.engine.is_safe(mark));
    broker.publish("t", &[&sized(200, 1000)]);
    broker.wait(10);
    broker.cut_power();
    let worker = broker.worker("t", "g");
    assert_eq!(numbers(broker.drain(worker)), [0, 200]);
}

#[test]
fn a_topics_rate_follows_its_pace_and_costs_no_wake_up() {
    let mut broker = TestBroker::new();
    broker.node.engine.enable_monitoring(1 << 20);
    for (topic, interval) in [("fast", 10), ("slow", MINUTE)] {
        for _ in 0..(5 * SECOND / interval).max(3) {
            broker.send(qos0(topic, "x"));
            broker.wait(interval);
        }
        assert_eq!(broker.rate(topic), 1e3 / interval as f32);
    }
    broker.wait(3 * MINUTE);
    assert_eq!(
        (broker.rate("fast"), broker.rate("slow"), broker.node.deadline()),
        (0.0, 0.0, NEVER)
    );
}

#[test]
fn topic_statistics_are_bounded_and_a_stale_topic_makes_way() {
    let mut broker = TestBroker::new();
    let before = broker.status().memory_bytes;
    broker.node.engine.enable_monitoring(10_000);
    (0..500)
        .for_each(|number| drop(broker.send(qos0(&format!("t/{number}"), &"x".repeat(number)))));
    assert!((9_000..=10_000).contains(&(broker.status().memory_bytes - before)));
    assert!(broker.is_tracked("t/0") && !broker.is_tracked("t/499"));
    broker.wait(10 * MINUTE);
    broker.send(qos0("t/499", "x"));
    assert!(broker.is_tracked("t/499"));
}

#[test]
fn topic_statistics_give_way_to_messages() {
    let mut broker = TestBroker::with(small());
    broker.node.engine.enable_monitoring(usize::MAX);
    (0..10_000).for_each(|number| drop(broker.send(qos0(&format!("t/{number}"), "x"))));
    assert!((700_000..=3 << 18).contains(&broker.status().memory_bytes));
    let watcher = broker.watcher("big");
    broker.set_window(watcher, 0);
    broker.publish("big", &[&*"x".repeat(200_000); 4]);
    broker.set_window(watcher, 64);
    assert_eq!((broker.drain(watcher).len(), broker.dropped()), (4, vec![]));
}
