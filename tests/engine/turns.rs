//! Much work at once is done in pieces, and a stall of the broker is not taken for silence.

use motemq::internals::engine::{
    ClientId, ClientSettings, Connect, Filter, Limits, NEVER, Name, Now, Qos, Topic, Will,
};
use motemq_wire::Code;
use motemq_wire::topic::matches;
use proptest::prelude::*;

use crate::test_broker::*;

fn retain_all(broker: &mut TestBroker, topics: impl IntoIterator<Item = String>) {
    for topic in topics {
        broker.send_in_turn(Outgoing { retain: true, ..qos0(&topic, &topic) });
    }
}

/// Subscribes a new client, and gives no turn to the due work.
fn subscribe_in_turn(broker: &mut TestBroker, filter: &str) -> ClientId {
    let engine = &mut broker.node.engine;
    let client = engine.connect(hello()).unwrap().id;
    engine.subscribe(client, 1, Filter::parse(filter, 1024).unwrap(), None, Qos::AtMostOnce);
    client
}

/// Moves the clocks on while the broker does nothing.
fn stall(broker: &mut TestBroker, ms: u64) {
    let Now { steady, wall } = broker.node.engine.now();
    broker.node.engine.set_time(Now { steady: steady + ms, wall: wall + ms });
}

/// Gives the due work the shortest turns until `done`, and returns how many that took.
fn shortest_turns(broker: &mut TestBroker, done: impl Fn(&TestBroker) -> bool) -> usize {
    let mut turns = 0;
    while !done(broker) {
        assert!(broker.node.engine.deadline() <= broker.now(), "the rest is never done");
        broker.node.engine.handle_due(&mut || false);
        turns += 1;
    }
    turns
}

fn delivered(broker: &TestBroker) -> u64 {
    broker.status().stats.delivered
}

fn with_keep_alive(name: &str) -> Connect<'static> {
    let (topic, qos) = (Topic::parse("wills", 1024).unwrap(), Qos::AtMostOnce);
    let will = Will { topic, qos, retain: false, options: &[], payload: b"x", delay: 0, ttl: None };
    let settings = ClientSettings { keep_alive: 2 * SECOND, ..hello().settings };
    Connect { name: Some(Name::client(name).unwrap()), will: Some(will), settings, ..hello() }
}

fn is_open(broker: &TestBroker, client: ClientId) -> bool {
    broker.node.engine.is_open(client)
}

#[test]
fn long_searches_share_one_allowance_and_a_short_one_does_not_wait_for_them() {
    let mut broker = TestBroker::new();
    retain_all(&mut broker, (0..4_000).map(|n| format!("{n:04}/other")));
    retain_all(&mut broker, ["last/wanted".into()]);
    let watchers = [(); 20].map(|()| subscribe_in_turn(&mut broker, "+/wanted"));
    assert_eq!(delivered(&broker), 0);
    subscribe_in_turn(&mut broker, "0007/+");
    assert_eq!(delivered(&broker), 1);
    // Each search takes two turns, and only the first watcher has had one. The others all get
    // their first before any gets its second.
    assert!(shortest_turns(&mut broker, |broker| delivered(broker) == 3) >= 20);
    shortest_turns(&mut broker, |broker| delivered(broker) == 21);
    broker.settle();
    assert_eq!(watchers.map(|watcher| broker.texts(watcher)), [["last/wanted"]; 20]);
}

#[test]
fn a_search_skips_the_branches_that_cannot_match() {
    let mut broker = TestBroker::new();
    retain_all(&mut broker, (0..10_000).map(|n| format!("site{}/dev{}/set", n % 5, n / 5)));
    for n in 1..=100 {
        subscribe_in_turn(&mut broker, &format!("+/dev{n}/set"));
        assert_eq!(delivered(&broker), 5 * n);
    }
}

#[test]
fn a_client_that_leaves_while_its_replay_waits_is_forgotten() {
    let mut broker = TestBroker::new();
    retain_all(&mut broker, (0..4_000).map(|n| format!("{n:04}/other")));
    let watcher = subscribe_in_turn(&mut broker, "+/wanted");
    broker.drop_connection(watcher);
    broker.wait(HOUR);
    assert_eq!(broker.node.deadline(), NEVER);
}

fn name_of(levels: &'static [&str]) -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(levels), 1..5).prop_map(|levels| levels.join("/"))
}

proptest! {
    /// The levels hold characters on both sides of `/`, which decide where a branch ends.
    #[test]
    fn a_search_finds_just_what_the_filter_matches(
        topics in prop::collection::btree_set(name_of(&["", "a", "a-", "a0", "ab", "$", "!", "é"]), 0..80),
        filter in name_of(&["", "a", "a-", "a0", "$", "é", "+", "+", "+"]),
        ends_with_hash: bool,
    ) {
        let filter = if ends_with_hash || filter.is_empty() { filter + "/#" } else { filter };
        let mut topics = topics;
        topics.remove("");
        let mut broker = TestBroker::new();
        retain_all(&mut broker, topics.iter().cloned());
        let watcher = broker.watcher(&filter);
        topics.retain(|topic| matches(&filter, topic));
        prop_assert_eq!(broker.drain(watcher), Vec::from_iter(topics));
    }
}

#[test]
fn timers_wills_and_expiries_that_come_due_together_are_done_one_by_one() {
    let mut broker = TestBroker::new();
    let watcher = broker.watcher("wills");
    for n in 0..60 {
        let name = n.to_string();
        broker.connect(with_keep_alive(&name));
        broker.send(Outgoing { retain: true, ttl: Some(3 * SECOND), ..qos0(&name, "x") });
    }
    broker.wait(3 * SECOND - 1);
    stall(&mut broker, 1);
    assert_eq!(shortest_turns(&mut broker, |broker| broker.status().retained == 0), 60);
    assert!(delivered(&broker) <= 30);
    shortest_turns(&mut broker, |broker| delivered(broker) == 60);
    broker.settle();
    assert_eq!(broker.drain(watcher).len(), 60);
}

#[test]
fn a_will_that_comes_due_as_the_broker_stops_is_stored() {
    let mut broker = TestBroker::new();
    broker.idle_group("wills", "g");
    let client = broker.connect(Connect { name: None, ..with_keep_alive("gone") });
    broker.node.engine.pause_all();
    broker.node.engine.release(client);
    broker.restart_at(broker.wall());
    assert_eq!(broker.queue("g").backlog, 1);
}

#[test]
fn a_ping_that_waited_through_a_stall_counts_wherever_the_stall_began() {
    for began in (0..3 * SECOND).step_by(250) {
        let mut broker = TestBroker::new();
        let [healthy, dead] = ["healthy", "dead"].map(|it| broker.connect(with_keep_alive(it)));
        broker.wait(began);
        stall(&mut broker, 5 * SECOND);
        broker.wait(400);
        assert!(is_open(&broker, healthy), "{began}");
        broker.node.engine.handle_heard(healthy);
        broker.wait(600);
        assert!(is_open(&broker, healthy), "{began}");
        assert_eq!(broker.answer(dead), Some(Answer::Close(Code::TIMED_OUT)), "{began}");
    }
}

#[test]
fn an_ack_that_waited_through_a_stall_counts() {
    for began in (0..2 * SECOND).step_by(250) {
        let mut broker = TestBroker::with(Limits { ack_timeout: 2 * SECOND, ..Limits::default() });
        let worker = broker.worker("t", "g");
        broker.publish("t", &["acked", "ignored"]);
        let got = broker.take(worker);
        broker.wait(began);
        stall(&mut broker, 5 * SECOND);
        broker.wait(400);
        broker.ack(worker, &got[0]);
        broker.wait(MINUTE);
        assert_eq!(broker.texts(worker)[0], "ignored", "{began}");
    }
}

#[test]
fn a_broker_that_is_always_late_still_finds_the_dead() {
    let mut broker = TestBroker::new();
    let dead = broker.connect(with_keep_alive("dead"));
    for _ in 0..4 {
        stall(&mut broker, 2 * SECOND);
        broker.settle();
    }
    assert!(!is_open(&broker, dead));
}
