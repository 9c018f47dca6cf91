//! Messages that a queue gave up on.

use motemq::internals::engine::{
    ClientId, Connect, Limits, Peek, Place, QueueRule, Standing, Terms, Treatment,
};
use motemq::internals::scheduler::Event;
use motemq::{DeadLetter, DropCause};

use crate::rig::*;

/// Group `g`, whose member has failed each text twice.
fn with_dead(texts: &[&str]) -> (Rig, ClientId) {
    let mut rig = Rig::with(Limits { max_attempts: Some(2), ..Limits::default() });
    let worker = rig.worker("t", "g");
    rig.publish("t", texts);
    for _ in 0..2 {
        rig.take(worker).iter().for_each(|got| rig.nack(worker, got));
        rig.wait(5 * SECOND);
    }
    (rig, worker)
}

fn read(rig: &mut Rig) -> Vec<DeadLetter> {
    rig.node.scheduler.browse(Peek {
        place: Place::Queue(rig.queue("g").id, Standing::Dead),
        from: 0,
        limit: 100,
    });
    rig.settle();
    let page = |event| {
        if let Event::Browsed(Ok(page)) = event {
            Some(page.messages.iter().map(DeadLetter::from).collect())
        } else {
            None
        }
    };
    std::iter::from_fn(|| rig.node.scheduler.poll_event()).find_map(page).unwrap()
}

fn small_client(rig: &mut Rig) -> ClientId {
    rig.connect(Connect { terms: Terms { max_frame: 100, ..hello().terms }, ..hello() })
}

#[test]
fn after_max_attempts_a_message_is_kept_to_be_read() {
    let (mut rig, worker) = with_dead(&["1", "2"]);
    rig.wait(30 * DAY);
    assert_eq!(rig.texts(worker), NOTHING);
    assert_eq!((rig.queue("g").dead_letters, rig.status().stats.dead_lettered), (2, 2));
    let letters = read(&mut rig);
    let seen: Vec<_> = letters.iter().map(|l| (&*l.topic, &*l.payload, l.failures)).collect();
    assert_eq!(seen, [("t", &b"1"[..], 2), ("t", b"2", 2)]);
    rig.cut_power();
    assert_eq!(read(&mut rig), letters);
}

#[test]
fn a_replay_gives_fresh_attempts() {
    let (mut rig, worker) = with_dead(&["1", "2", "3"]);
    let (queue, second) = (rig.queue("g").id, read(&mut rig).remove(1));
    assert_eq!(rig.node.engine.treat_all(queue, Treatment::Replay, Some(second.position)), 1);
    rig.settle();
    let got = rig.one(worker);
    assert_eq!((got.id, got.attempt), (second.id, 1));
    assert_eq!(rig.node.engine.treat_all(queue, Treatment::Replay, None), 2);
    rig.settle();
    assert_eq!(rig.texts(worker), ["1", "3"]);
}

#[test]
fn deleting_frees_the_quota_for_good() {
    let (mut rig, _) = with_dead(&["1", "2", "3"]);
    let (queue, first) = (rig.queue("g").id, read(&mut rig)[0].position);
    assert_eq!(rig.node.engine.treat_all(queue, Treatment::DeleteDead, Some(first)), 1);
    assert_eq!(rig.node.engine.treat_all(queue, Treatment::DeleteDead, Some(first)), 0);
    assert_eq!(rig.queue("g").bytes, 84);
    assert_eq!(rig.node.engine.treat_all(queue, Treatment::DeleteDead, None), 2);
    rig.restart_at(rig.wall());
    assert_eq!((rig.queue("g").bytes, read(&mut rig)), (0, vec![]));
}

#[test]
fn a_message_that_kills_its_members_dies_by_its_own_queues_rule() {
    let rule = QueueRule { group: Some("g".into()), max_attempts: Some(3), ..QueueRule::default() };
    let mut rig = Rig::with(Limits { queue_rules: vec![rule], ..Limits::default() });
    for group in ["g", "h"] {
        rig.idle_group("t", group);
    }
    rig.publish("t", &["poison"]);
    for group in ["g", "h"].repeat(3) {
        let worker = rig.worker("t", group);
        rig.one(worker);
        rig.vanish(worker);
    }
    assert_eq!((rig.queue("g").dead_letters, rig.queue("h").dead_letters), (1, 0));
}

#[test]
fn a_message_too_large_for_one_member_goes_to_another() {
    let mut rig = Rig::new();
    let small = small_client(&mut rig);
    rig.subscribe(small, "t", Some("g"));
    let large = rig.worker("t", "g");
    rig.publish("t", &[&"x".repeat(101), &"x".repeat(100)]);
    assert_eq!((rig.one(large).text.len(), rig.one(small).text.len()), (101, 100));
}

#[test]
fn a_message_too_large_for_every_member_is_a_dead_letter_and_wedges_nothing() {
    let mut rig = Rig::new();
    let small = small_client(&mut rig);
    rig.subscribe(small, "t", Some("g"));
    rig.publish("t", &[&"x".repeat(101), "next"]);
    assert_eq!(rig.texts(small), ["next"]);
    let [letter] = read(&mut rig).try_into().unwrap();
    assert_eq!((letter.payload.len(), letter.failures), (101, 0));
}

#[test]
fn a_message_too_large_for_a_watch_is_counted() {
    let mut rig = Rig::new();
    let small = small_client(&mut rig);
    rig.subscribe(small, "t", None);
    rig.publish("t", &[&"x".repeat(101), "next"]);
    assert_eq!(rig.texts(small), ["next"]);
    assert_eq!(rig.dropped(), [(DropCause::TooLarge, 1)]);
}
