//! Messages that a queue gave up on.

use motemq::internals::engine::{
    Browse, ClientId, ClientSettings, Connect, Limits, MessageState, QueueRule, RetryAction, Source,
};
use motemq::internals::scheduler::Event;
use motemq::{DeadLetter, DropCause};

use crate::test_broker::*;

/// Group `g`, whose member has failed each text twice.
fn with_dead(texts: &[&str]) -> (TestBroker, ClientId) {
    let mut broker = TestBroker::with(Limits { max_attempts: Some(2), ..Limits::default() });
    let worker = broker.worker("t", "g");
    broker.publish("t", texts);
    for _ in 0..2 {
        broker.take(worker).iter().for_each(|got| broker.nack(worker, got));
        broker.wait(5 * SECOND);
    }
    (broker, worker)
}

fn read(broker: &mut TestBroker) -> Vec<DeadLetter> {
    broker.node.scheduler.browse(Browse {
        source: Source::Queue(broker.queue("g").id, MessageState::Dead),
        from: 0,
        limit: 100,
    });
    broker.settle();
    let page = |event| {
        if let Event::Browsed(Ok(page)) = event {
            Some(page.messages.iter().map(DeadLetter::from).collect())
        } else {
            None
        }
    };
    std::iter::from_fn(|| broker.node.scheduler.poll_event()).find_map(page).unwrap()
}

fn small_client(broker: &mut TestBroker) -> ClientId {
    broker.connect(Connect {
        settings: ClientSettings { max_frame: 100, ..hello().settings },
        ..hello()
    })
}

#[test]
fn after_max_attempts_a_message_is_kept_to_be_read() {
    let (mut broker, worker) = with_dead(&["1", "2"]);
    broker.wait(30 * DAY);
    assert_eq!(broker.texts(worker), NOTHING);
    assert_eq!((broker.queue("g").dead_letters, broker.status().stats.dead_lettered), (2, 2));
    let letters = read(&mut broker);
    let seen: Vec<_> = letters.iter().map(|l| (&*l.topic, &*l.payload, l.failures)).collect();
    assert_eq!(seen, [("t", &b"1"[..], 2), ("t", b"2", 2)]);
    broker.cut_power();
    assert_eq!(read(&mut broker), letters);
}

#[test]
fn a_replay_gives_fresh_attempts() {
    let (mut broker, worker) = with_dead(&["1", "2", "3"]);
    let (queue, second) = (broker.queue("g").id, read(&mut broker).remove(1));
    assert_eq!(
        broker.node.engine.change_all_retries(queue, RetryAction::Replay, Some(second.position)),
        1
    );
    broker.settle();
    let got = broker.one(worker);
    assert_eq!((got.id, got.attempt), (second.id, 1));
    assert_eq!(broker.node.engine.change_all_retries(queue, RetryAction::Replay, None), 2);
    broker.settle();
    assert_eq!(broker.texts(worker), ["1", "3"]);
}

#[test]
fn deleting_frees_the_quota_for_good() {
    let (mut broker, _) = with_dead(&["1", "2", "3"]);
    let (queue, first) = (broker.queue("g").id, read(&mut broker)[0].position);
    assert_eq!(
        broker.node.engine.change_all_retries(queue, RetryAction::DeleteDead, Some(first)),
        1
    );
    assert_eq!(
        broker.node.engine.change_all_retries(queue, RetryAction::DeleteDead, Some(first)),
        0
    );
    assert_eq!(broker.queue("g").bytes, 84);
    assert_eq!(broker.node.engine.change_all_retries(queue, RetryAction::DeleteDead, None), 2);
    broker.restart_at(broker.wall());
    assert_eq!((broker.queue("g").bytes, read(&mut broker)), (0, vec![]));
}

#[test]
fn a_message_that_crashes_its_members_becomes_a_dead_letter_by_its_queues_rule() {
    let rule = QueueRule { group: Some("g".into()), max_attempts: Some(3), ..QueueRule::default() };
    let mut broker = TestBroker::with(Limits { queue_rules: vec![rule], ..Limits::default() });
    for group in ["g", "h"] {
        broker.idle_group("t", group);
    }
    broker.publish("t", &["poison"]);
    for group in ["g", "h"].repeat(3) {
        let worker = broker.worker("t", group);
        broker.one(worker);
        broker.drop_connection(worker);
    }
    assert_eq!((broker.queue("g").dead_letters, broker.queue("h").dead_letters), (1, 0));
}

#[test]
fn a_message_too_large_for_one_member_goes_to_another() {
    let mut broker = TestBroker::new();
    let small = small_client(&mut broker);
    broker.subscribe(small, "t", Some("g"));
    let large = broker.worker("t", "g");
    broker.publish("t", &[&"x".repeat(101), &"x".repeat(100)]);
    assert_eq!((broker.one(large).text.len(), broker.one(small).text.len()), (101, 100));
}

#[test]
fn a_message_too_large_for_every_member_is_a_dead_letter_and_blocks_nothing() {
    let mut broker = TestBroker::new();
    // With the member there already, the publish would be refused.
    let earlier = small_client(&mut broker);
    broker.subscribe(earlier, "t", Some("g"));
    broker.node.engine.goodbye(earlier);
    broker.publish("t", &[&"x".repeat(101), "next"]);
    let small = small_client(&mut broker);
    broker.subscribe(small, "t", Some("g"));
    assert_eq!(broker.texts(small), ["next"]);
    let [letter] = read(&mut broker).try_into().unwrap();
    assert_eq!((letter.payload.len(), letter.failures), (101, 0));
}

#[test]
fn a_message_too_large_for_a_watch_is_counted() {
    let mut broker = TestBroker::new();
    let small = small_client(&mut broker);
    broker.subscribe(small, "t", None);
    broker.publish("t", &[&"x".repeat(101), "next"]);
    assert_eq!(broker.texts(small), ["next"]);
    assert_eq!(broker.dropped(), [(DropCause::TooLarge, 1)]);
}
