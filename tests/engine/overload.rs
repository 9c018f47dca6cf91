//! When memory, the disk or an account's quota runs short, what holds the most gives way.

use motemq::DropCause;
use motemq::internals::engine::{
    AccountLimits, ClientId, ClientSettings, Connect, Grant, Grants, Limits, QueueRule, WhenFull,
};
use motemq::internals::scheduler::Policy;
use motemq::internals::store::disk::Disk;
use motemq_test_support::node::{Folder, Node, START_TIME};
use motemq_wire::Code;

use crate::test_broker::*;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

fn with_budget(memory_budget: usize) -> TestBroker {
    TestBroker::with(Limits { memory_budget, ..Limits::default() })
}

fn with_disk(disk_quota: usize) -> TestBroker {
    let policy = Policy { disk_quota: disk_quota as u64, ..Policy::default() };
    TestBroker::on(Node::start(Folder::default(), Limits::default(), policy, START_TIME))
}

/// Limits the account that all anonymous clients share.
fn limit_account(broker: &mut TestBroker, limits: AccountLimits) {
    let grants = Grants { anonymous: Grant { limits, ..Grant::default() }, ..Grants::default() };
    broker.node.engine.set_grants(&grants, |_| false);
}

fn bytes_limit(bytes: usize) -> AccountLimits {
    AccountLimits { bytes: Some(bytes as u64), ..AccountLimits::default() }
}

fn leave_sessions(broker: &mut TestBroker, prefix: &str, count: usize, filter: &str) {
    (0..count).for_each(|n| broker.idle_session(&format!("{prefix}{n}"), filter));
}

fn send_numbered(broker: &mut TestBroker, topic: &str, count: usize, size: usize) {
    for n in 0..count {
        confirmed(broker.send(qos1(topic, &sized(n, size))));
    }
}

fn resume(broker: &mut TestBroker, name: &str) -> Vec<usize> {
    let client = broker.connect(persistent(name));
    numbers(broker.drain(client))
}

/// Checks that a session has lost only its oldest messages, and has counted each.
#[track_caller]
fn assert_trimmed(broker: &mut TestBroker, name: &str, sent: usize) {
    let got = resume(broker, name);
    let dropped = broker.queue(name).dropped as usize;
    assert!(0 < dropped && dropped < sent, "{dropped} of {sent} were dropped");
    assert_eq!(got, Vec::from_iter(dropped..sent));
}

fn has_session(broker: &TestBroker, name: &str) -> bool {
    broker.status().queues.iter().any(|queue| queue.name == name)
}

fn retain(broker: &mut TestBroker, topic: &str, text: &str) -> Option<Answer> {
    broker.send(Outgoing { retain: true, ..qos1(topic, text) })
}

#[test]
fn a_body_is_billed_once_however_many_queues_hold_it() {
    for cleanly in [true, false] {
        let mut broker = TestBroker::new();
        limit_account(&mut broker, bytes_limit(MIB));
        leave_sessions(&mut broker, "dead", 100, "t");
        (0..3).for_each(|n| broker.idle_group("u", &format!("g{n}")));
        send_numbered(&mut broker, "t", 40, 10_000);
        send_numbered(&mut broker, "u", 40, 10_000);
        if cleanly {
            broker.restart_at(broker.wall())
        } else {
            broker.cut_power()
        }
        limit_account(&mut broker, bytes_limit(MIB));
        confirmed(retain(&mut broker, "r", &sized(0, 100_000)));
        confirmed(broker.send(qos1("t", &sized(40, 10_000))));
        assert_eq!(broker.dropped(), []);
        assert_eq!(resume(&mut broker, "dead99"), Vec::from_iter(0..41));
    }
}

#[test]
fn a_full_account_trims_its_largest_sessions_and_spares_the_rest() {
    let mut broker = TestBroker::new();
    limit_account(&mut broker, bytes_limit(MIB));
    broker.idle_session("valve", "v");
    broker.idle_group("g", "g");
    leave_sessions(&mut broker, "dead", 20, "t");
    send_numbered(&mut broker, "v", 10, 1_000);
    send_numbered(&mut broker, "t", 3_000, 1_000);
    send_numbered(&mut broker, "g", 300, 1_000);
    confirmed(retain(&mut broker, "r", &sized(0, 100_000)));
    confirmed(broker.send(qos1("v", &sized(10, 1_000))));

    assert!(broker.queue("dead0").bytes + broker.queue("g").bytes + 100_000 <= MIB as u64);
    assert!(matches!(broker.dropped()[..], [(DropCause::AccountFull, _)]));
    assert_eq!(resume(&mut broker, "valve"), Vec::from_iter(0..11));
    assert_eq!(broker.queue("g").backlog, 300);
    assert_trimmed(&mut broker, "dead0", 3_000);
    assert_trimmed(&mut broker, "dead19", 3_000);
}

#[test]
fn a_record_is_as_short_for_a_crowd_as_for_one_session() {
    let mut broker = TestBroker::new();
    leave_sessions(&mut broker, "first", 500, "t");
    broker.idle_session("between", "other");
    broker.idle_group("t", "deleted");
    leave_sessions(&mut broker, "second", 500, "+");
    broker.delete_group("t", "deleted");
    broker.wait(MINUTE);
    let before = broker.node.folder.wear();
    send_numbered(&mut broker, "t", 100, 141);
    let written = (broker.node.folder.wear() - before).written_bytes;
    assert!(written < 100 * 300, "{written} bytes were written");
    broker.cut_power();
    assert_eq!(broker.queue("between").backlog, 0);
    for name in ["first0", "first499", "second0", "second499"] {
        assert_eq!(resume(&mut broker, name), Vec::from_iter(0..100));
    }
}

#[test]
fn a_full_offline_session_drops_without_reading() {
    let mut broker =
        TestBroker::with(Limits { queue_quota: 256 * KIB as u64, ..Limits::default() });
    leave_sessions(&mut broker, "dead", 20, "t");
    send_numbered(&mut broker, "t", 1_000, 1_000);
    broker.restart_at(broker.wall());
    broker.node.folder.bytes_read.take();
    (1_000..2_000).for_each(|n| broker.publish("t", &[&sized(n, 1_000)]));
    assert_eq!(broker.node.folder.bytes_read.get(), 0);
    assert!(broker.queue("dead7").bytes <= 256 * KIB as u64 * 17 / 16);
    assert_eq!(resume(&mut broker, "dead7"), Vec::from_iter(2_000 - 262..2_000));
}

#[test]
fn an_offline_session_drops_what_expires_without_reading() {
    let mut broker = TestBroker::new();
    leave_sessions(&mut broker, "dead", 20, "t");
    for n in 0..300 {
        confirmed(broker.send(Outgoing { ttl: Some(MINUTE), ..qos1("t", &sized(n, 100)) }));
        broker.wait(SECOND);
    }
    assert_eq!(broker.node.folder.bytes_read.get(), 0);
    assert!((59..=64).contains(&broker.queue("dead0").backlog), "{:?}", broker.queue("dead0"));
    assert_eq!(resume(&mut broker, "dead0"), Vec::from_iter(241..300));
    broker.wait(MINUTE);
    assert_eq!(broker.dropped(), [(DropCause::Expired, 19 * 300 + 241)]);
}

#[test]
fn a_full_disk_trims_the_largest_sessions_and_refuses_nobody() {
    let mut broker = with_disk(4 * MIB);
    broker.idle_session("valve", "v");
    broker.idle_group("g", "g");
    broker.idle_session("dead", "t");
    for n in 0..12_000 {
        confirmed(broker.send(qos1("t", &sized(n, 1_000))));
        if n % 100 == 0 {
            confirmed(broker.send(qos1("v", &sized(n / 100, 100))));
            confirmed(broker.send(qos1("g", &sized(n / 100, 1_000))));
        }
        assert!(broker.node.scheduler.usage().total < 4 * MIB as u64);
    }
    assert!(matches!(broker.dropped()[..], [(DropCause::Storage, _)]));
    assert!(broker.queue("dead").bytes > 2 * MIB as u64, "{:?}", broker.queue("dead"));
    assert_eq!(resume(&mut broker, "valve"), Vec::from_iter(0..120));
    assert_eq!(broker.queue("g").backlog, 120);
    assert_trimmed(&mut broker, "dead", 12_000);
}

#[test]
fn sessions_are_trimmed_to_leave_room_for_a_large_snapshot() {
    let mut broker = with_disk(4 * MIB);
    for n in 0..500 {
        confirmed(retain(&mut broker, &format!("state/{n}"), &sized(n, 1_000)));
    }
    broker.idle_session("dead", "t");
    send_numbered(&mut broker, "t", 6_000, 1_000);
    broker.wait(MINUTE);
    assert_eq!(broker.node.scheduler.trouble(&broker.node.engine), None);
    assert_trimmed(&mut broker, "dead", 6_000);
}

#[test]
fn a_group_that_fills_the_disk_is_refused_while_others_still_have_room() {
    let mut broker = with_disk(4 * MIB);
    broker.idle_session("valve", "v");
    broker.idle_group("t", "g");
    let answers = (0..5_000).map(|n| broker.send(qos1("t", &sized(n, 1_000))));
    let count = answers.take_while(|it| matches!(it, Some(Answer::Confirm { .. }))).count();
    assert!(refused(broker.send(qos1("t", "x")), Code::STORAGE).contains("disk.quota"));
    broker.wait(MINUTE);
    send_numbered(&mut broker, "v", 10, 1_000);
    confirmed(retain(&mut broker, "r", "on"));
    broker.wait(MINUTE);
    assert_eq!((broker.dropped(), broker.queue("g").backlog), (vec![], count as u64));
    assert!(count > 3_500, "{count}");
}

#[test]
fn retained_values_cannot_take_the_folder_over_its_quota() {
    let mut broker = with_disk(MIB);
    for round in 0..12 {
        for n in 0..2_000 {
            broker
                .send(Outgoing { retain: true, ..qos0(&format!("{n:04}"), &sized(round, 1_000)) });
        }
        for _ in 0..40 {
            broker.wait(SECOND);
            assert!(broker.node.scheduler.usage().total <= MIB as u64);
        }
    }
    let kept = broker.status().retained as u64;
    assert!(kept > 150, "{kept}");
    assert_eq!(broker.dropped(), [(DropCause::Storage, 12 * (2_000 - kept))]);
}

#[test]
fn sessions_that_fill_memory_end_longest_offline_first() {
    let rule = QueueRule {
        session: Some("kept".into()),
        when_full: Some(WhenFull::Reject),
        ..QueueRule::default()
    };
    let limits = Limits { memory_budget: MIB, queue_rules: vec![rule], ..Limits::default() };
    let mut broker = TestBroker::with(limits);
    confirmed(retain(&mut broker, "lamp", "on"));
    broker.idle_session("small", "v");
    send_numbered(&mut broker, "v", 3, 100);
    for name in ["kept".into()].into_iter().chain((0..300).map(|n| format!("app{n}"))) {
        let client = broker.connect(persistent(&name));
        for filter in (0..10).map(|n| format!("{name}/{n}/state")) {
            assert_eq!(broker.subscribe(client, &filter, None), Some(Answer::Done));
        }
        broker.leave(client);
        broker.publish(&format!("{name}/0/state"), &["x"]);
        broker.wait(SECOND);
    }
    confirmed(retain(&mut broker, "lamp", "off"));
    confirmed(retain(&mut broker, "large", &sized(0, 50_000)));

    let evicted = broker.status().stats.evicted;
    assert!((100..250).contains(&evicted), "{evicted}");
    assert!((0..300).all(|n| has_session(&broker, &format!("app{n}")) == (n >= evicted)));
    assert_eq!(broker.dropped(), [(DropCause::SessionEvicted, evicted)]);
    assert_eq!(broker.queue("kept").backlog, 1);
    assert_eq!(resume(&mut broker, "small"), [0, 1, 2]);
}

#[test]
fn an_account_at_its_limit_of_queues_ends_its_longest_offline_sessions() {
    let mut broker = TestBroker::new();
    limit_account(&mut broker, AccountLimits { queues: Some(30), ..AccountLimits::default() });
    leave_sessions(&mut broker, "app", 50, "t");
    assert!((0..50).all(|n| has_session(&broker, &format!("app{n}")) == (n >= 20)));
    assert_eq!(broker.status().stats.evicted, 20);
}

#[test]
fn a_session_whose_client_has_come_back_goes_last_for_a_day() {
    for (absence, is_kept) in [(MINUTE, true), (25 * 60 * MINUTE, false)] {
        for queues in [None, Some(30)] {
            let mut broker = with_budget(256 * KIB);
            limit_account(&mut broker, AccountLimits { queues, ..AccountLimits::default() });
            broker.idle_session("sleeper", "t");
            let client = broker.connect(persistent("sleeper"));
            broker.leave(client);
            broker.wait(absence);
            leave_sessions(&mut broker, "app", 300, "t");
            assert!(!has_session(&broker, "app0"));
            assert_eq!(has_session(&broker, "sleeper"), is_kept);
        }
    }
}

#[test]
fn a_restart_remembers_that_a_client_has_come_back() {
    for is_clean in [true, false] {
        let mut broker = with_budget(256 * KIB);
        broker.idle_session("sleeper", "t");
        let client = broker.connect(persistent("sleeper"));
        broker.leave(client);
        broker.wait(MINUTE);
        if is_clean {
            broker.restart_at(broker.wall())
        } else {
            broker.cut_power()
        }
        leave_sessions(&mut broker, "app", 300, "t");
        assert!(!has_session(&broker, "app0") && has_session(&broker, "sleeper"));
    }
}

#[test]
fn a_regular_outlasts_a_crowd_that_has_come_back_once() {
    let mut broker = with_budget(256 * KIB);
    let crowd = (0..300).map(|n| (format!("app{n}"), 1));
    for (name, returns) in [("regular".to_owned(), 3)].into_iter().chain(crowd) {
        broker.idle_session(&name, "t");
        for _ in 0..returns {
            let client = broker.connect(persistent(&name));
            broker.leave(client);
        }
    }
    assert!(!has_session(&broker, "app0") && has_session(&broker, "regular"));
}

/// Connects clients that subscribe to `filter`, until memory has no room for another.
fn fill_with_clients(broker: &mut TestBroker, filter: &str) -> Vec<ClientId> {
    let mut clients = Vec::new();
    while broker.node.engine.connect(hello()).map(|it| broker.node.engine.release(it.id)).is_ok() {
        clients.push(broker.watcher(filter));
    }
    clients
}

#[test]
fn when_connections_fill_memory_only_those_that_owe_an_ack_make_way() {
    let mut broker = with_budget(MIB);
    let silent = Vec::from_iter((0..50).map(|_| broker.watcher("t")));
    broker.publish("t", &["unacked"]);
    let healthy = fill_with_clients(&mut broker, "quiet");
    broker.wait(3 * SECOND);

    let newcomers = fill_with_clients(&mut broker, "quiet");
    assert!(newcomers.len() >= 40, "{}", newcomers.len());
    assert!(silent.iter().all(|&id| !broker.node.engine.is_open(id)));
    assert!(healthy.iter().all(|&id| broker.node.engine.is_open(id)));
}

#[test]
fn a_client_that_holds_much_makes_way_unless_it_is_in_use() {
    let mut broker = with_budget(MIB);
    let [idle, busy] = [(); 2].map(|()| broker.client());
    for client in [idle, busy] {
        broker.node.engine.add_client_state(client, 100 * KIB).unwrap();
    }
    broker.wait(3 * SECOND);
    broker.node.engine.handle_heard(busy);
    fill_with_clients(&mut broker, "quiet");
    assert_eq!([idle, busy].map(|id| broker.node.engine.is_open(id)), [false, true]);
}

#[test]
fn a_client_with_very_many_filters_is_refused_before_one_with_few() {
    let mut broker = with_budget(4 * MIB);
    confirmed(retain(&mut broker, "lamp", "on"));
    let greedy = broker.client();
    let mut answers = (0..).map(|n| broker.subscribe(greedy, &format!("a/{n}"), None));
    refused(answers.find(|answer| *answer != Some(Answer::Done)).flatten(), Code::OVERLOADED);
    let modest = broker.watcher("lamp");
    confirmed(retain(&mut broker, "lamp", "off"));
    confirmed(retain(&mut broker, "door", "shut"));
    assert_eq!(broker.drain(modest), ["on", "off"]);
}

#[test]
fn a_crowd_that_has_gone_silent_costs_the_others_nothing() {
    for has_session in [true, false] {
        let mut broker = with_budget(2 * MIB);
        let settings = ClientSettings { window: 1024, ..hello().settings };
        for n in 0..200 {
            let hello = if has_session { persistent(&n.to_string()) } else { hello() };
            let silent = broker.connect(Connect { settings, ..hello });
            broker.subscribe(silent, "t", None);
        }
        let healthy = broker.watcher("t");
        for n in 0..1_000 {
            broker.publish("t", &[&sized(n, 60)]);
            assert_eq!(numbers(broker.drain(healthy)), [n]);
            assert!(broker.node.engine.memory_used() <= 2 * MIB * 9 / 8);
        }
        broker.client();
    }
}

#[test]
fn subscribers_that_have_stalled_on_large_messages_go_before_the_publisher() {
    let mut broker = with_budget(4 * MIB);
    let stall = |n: usize| {
        let client = broker.watcher(&n.to_string());
        broker.set_reading(client, false);
        broker.node.engine.handle_stalls(client, Some(0), u64::MAX);
        client
    };
    let stalled: Vec<ClientId> = (0..30).map(stall).collect();
    for n in 0..30 {
        confirmed(broker.send(qos1(&n.to_string(), &sized(n, 200_000))));
        broker.wait(10);
    }
    let open: Vec<_> = stalled.iter().map(|&id| broker.node.engine.is_open(id)).collect();
    assert!(open.is_sorted() && !open[0] && open[15], "{open:?}");
}

#[test]
fn a_flooder_is_paused_and_then_dropped_while_others_are_served() {
    let mut broker = with_budget(MIB);
    broker.idle_session("archive", "+");
    let (flooder, bystander) = (broker.publisher, broker.client());
    broker.set_disk_stuck(true);
    for n in 0..2_000 {
        broker.publisher = flooder;
        broker.send(qos0("t", &sized(n, 1_000)));
        if n % 200 == 0 {
            broker.publisher = bystander;
            assert_eq!(broker.send(qos1("v", &sized(n, 100))), None);
        }
    }
    assert!(broker.node.engine.pause_reading(flooder));
    assert!(!broker.node.engine.pause_reading(bystander));
    let [(DropCause::Memory, lost)] = broker.dropped()[..] else { panic!() };

    broker.node.disk_is_stuck = false;
    broker.node.run_disk();
    let woken: Vec<_> = std::iter::from_fn(|| broker.node.engine.poll_woken()).collect();
    assert!(woken.contains(&flooder) && !broker.node.engine.pause_reading(flooder));
    broker.set_reading(bystander, true);
    let confirms = Vec::from_iter(broker.answers(bystander).into_iter().map(Some).map(confirmed));
    assert_eq!(confirms.len(), 10);
    assert_eq!(broker.queue("archive").backlog + lost, 2_010);
}
