//! A home's devices repeat their state as retained values, and its SD card must last.

use motemq::internals::engine::{ClientSettings, Connect, Durability, Limits};
use motemq::internals::scheduler::{Event, Policy};
use motemq_test_support::node::{Folder, Node, START_TIME};
use motemq_wire::Receipt;

use crate::test_broker::*;

const MB: u64 = 1_000_000;

/// 50 devices that each publish 100 bytes of retained QoS 1 state every 10 s, evenly spread.
#[derive(Clone, Copy, Debug)]
struct Home {
    durability: Durability,
    sync_interval: u64,
    changing: bool,
    offline_session: bool,
    /// Whether the devices number their publishes, as native clients do and MQTT clients don't.
    native: bool,
}

const HOME: Home = Home {
    durability: Durability::Sync,
    sync_interval: SECOND,
    changing: true,
    offline_session: false,
    native: false,
};

impl Home {
    /// Returns the wear and the syncs in a day, at the pace of `time`, and what the log was told.
    fn play(self, time: u64) -> (u64, u64, Vec<String>) {
        let limits = Limits { durability: self.durability, ..Limits::default() };
        let policy = Policy { sync_interval: self.sync_interval, ..Policy::default() };
        let mut broker = TestBroker::on(Node::start(Folder::default(), limits, policy, START_TIME));
        if self.offline_session {
            broker.idle_session("phone", "home/#");
        }
        let devices = Vec::from_iter((1..=50).map(|n| {
            let epoch = if self.native { u64::MAX - n } else { 0 };
            let settings = ClientSettings { epoch, ..hello().settings };
            (broker.connect(Connect { settings, ..hello() }), format!("home/device-{n:02}/state"))
        }));
        for round in 0..=time / (10 * SECOND) {
            let state = format!("{:0100}", if self.changing { round } else { 0 });
            for (device, topic) in &devices {
                broker.publisher = *device;
                let receipt = Some(Receipt { number: round + 1, behind: 0 });
                confirmed(broker.send(Outgoing { receipt, ..retained(topic, &state) }));
                broker.wait(200);
            }
            // The first values are a change in any home.
            if round == 0 {
                if !self.changing {
                    broker.wait(HOUR);
                }
                broker.wear();
            }
        }
        let (bytes, syncs) = broker.wear();
        (bytes * (DAY / time), syncs * (DAY / time), warnings(&mut broker))
    }
}

fn retained<'a>(topic: &'a str, text: &'a str) -> Outgoing<'a> {
    Outgoing { retain: true, ..qos1(topic, text) }
}

fn warnings(broker: &mut TestBroker) -> Vec<String> {
    let events = std::iter::from_fn(|| broker.node.scheduler.poll_event());
    events
        .filter_map(|event| if let Event::Wear(line) = event { Some(line) } else { None })
        .collect()
}

fn value(broker: &mut TestBroker) -> Vec<String> {
    let watcher = broker.watcher("t");
    broker.texts(watcher)
}

#[test]
#[ignore = "it plays a whole day in each mode, for the table in docs/storage.md"]
fn print_the_wear_of_a_day() {
    use Durability::{Interval, Snapshot, Sync};
    let modes = [(Sync, SECOND), (Interval, SECOND), (Interval, 30 * SECOND), (Snapshot, SECOND)];
    let print = |durability, sync_interval| {
        for case in [3, 1, 2, 0, 7] {
            let [changing, offline_session, native] = [1, 2, 4].map(|bit| case & bit != 0);
            let home = Home { durability, sync_interval, changing, offline_session, native };
            let (bytes, syncs, _) = home.play(DAY);
            println!("{home:?}: {:.1} MB, {syncs} syncs", bytes as f64 / MB as f64);
        }
    };
    std::thread::scope(|scope| {
        for (durability, sync_interval) in modes {
            scope.spawn(move || print(durability, sync_interval));
        }
    });
}

#[test]
fn unchanged_values_cost_no_write_in_any_mode() {
    for durability in [Durability::Sync, Durability::Interval, Durability::Snapshot] {
        let home = Home { durability, changing: false, native: true, ..HOME };
        assert_eq!(home.play(20 * MINUTE), (0, 0, Vec::new()), "{durability:?}");
    }
    let mut broker = TestBroker::new();
    for round in 0..2 {
        broker.wear();
        broker.send(Outgoing { retain: true, ..qos0("t", "on") });
        broker.wait(HOUR);
        assert_eq!(broker.wear() == (0, 0), round == 1);
    }
}

#[test]
fn a_sync_every_30_s_keeps_changing_values_and_an_offline_session_under_150_mb_a_day() {
    let (durability, sync_interval) = (Durability::Interval, 30 * SECOND);
    let home = Home { durability, sync_interval, offline_session: true, native: true, ..HOME };
    let (bytes, syncs, warnings) = home.play(HOUR);
    assert!(bytes <= 150 * MB && syncs <= 3_000, "{bytes} bytes, {syncs} syncs");
    assert_eq!(warnings, NOTHING);
}

#[test]
fn a_sync_costs_a_page_and_the_log_names_syncs_as_the_cause() {
    let (bytes, syncs, warnings) = HOME.play(10 * MINUTE);
    assert_eq!(syncs, 432_000);
    assert!((4096 * syncs..4400 * syncs).contains(&bytes), "{bytes}");
    let [warning] = &warnings[..] else { panic!("{warnings:?}") };
    assert!(warning.contains("GB a day") && warning.contains("disk.sync_interval"), "{warning}");
}

#[test]
fn the_log_names_the_queue_that_causes_steady_writes_but_not_one_burst() {
    let mut broker = TestBroker::new();
    broker.idle_group("t", "archive");
    let picture = "x".repeat(MB as usize);
    broker.publish("t", &[&*picture; 5]);
    for _ in 0..10 {
        broker.wait(MINUTE);
        broker.publish("t", &["small"]);
    }
    assert_eq!(warnings(&mut broker), NOTHING);
    for _ in 0..5 {
        broker.wait(MINUTE);
        broker.publish("t", &[&picture]);
    }
    let [warning] = warnings(&mut broker).try_into().unwrap();
    assert!(warning.contains("archive"), "{warning}");
}

#[test]
fn the_confirm_of_an_unchanged_value_waits_for_the_first_write() {
    let mut broker = TestBroker::new();
    broker.wait(HOUR);
    broker.wear();
    broker.set_disk_stuck(true);
    assert_eq!([(); 2].map(|()| broker.send(retained("t", "on"))), [None, None]);
    broker.set_disk_stuck(false);
    assert_eq!(broker.answers(broker.publisher).len(), 2);
    broker.wait(HOUR);
    assert_eq!(broker.wear().1, 1);
    broker.set_disk_stuck(true);
    confirmed(broker.send(retained("t", "on")));
    broker.cut_power();
    assert_eq!(value(&mut broker), ["on"]);
}

#[test]
fn the_same_payload_with_another_qos_or_expiry_is_a_change() {
    let mut broker = TestBroker::new();
    broker.send(Outgoing { retain: true, ..qos0("t", "on") });
    confirmed(broker.send(Outgoing { ttl: Some(HOUR), ..retained("t", "on") }));
    broker.wait(30 * MINUTE);
    confirmed(broker.send(Outgoing { ttl: Some(HOUR), ..retained("t", "on") }));
    broker.cut_power();
    broker.wait(45 * MINUTE);
    assert_eq!(value(&mut broker), ["on"]);
    confirmed(broker.send(retained("t", "on")));
    broker.cut_power();
    broker.wait(DAY);
    assert_eq!(value(&mut broker), ["on"]);
}

#[test]
fn a_resend_of_an_unchanged_value_does_not_replace_a_later_one_after_a_power_cut() {
    for by_another in [false, true] {
        let mut broker = TestBroker::new();
        let send = |broker: &mut TestBroker, number, text| {
            let receipt = Some(Receipt { number, behind: number as u16 - 1 });
            confirmed(broker.send(Outgoing { receipt, ..retained("t", text) }))
        };
        send(&mut broker, 1, "on");
        let id = send(&mut broker, 2, "on");
        if by_another {
            broker.publisher = broker.client();
        }
        send(&mut broker, 3, "off");
        broker.cut_power();
        assert_eq!(send(&mut broker, 2, "on"), id);
        assert_eq!(value(&mut broker), ["off"]);
    }
}

#[test]
fn a_value_that_a_session_is_owed_is_written_once_and_outlives_the_message() {
    let mut broker = TestBroker::new();
    broker.idle_session("phone", "t");
    broker.publisher = broker.client();
    confirmed(broker.send(retained("t", "precious")));
    assert_eq!(broker.copies_on_disk("precious"), 1);
    broker.cut_power();
    let session = broker.connect(persistent("phone"));
    assert_eq!(broker.drain(session), ["precious"]);
    broker.restart_at(broker.wall());
    assert_eq!(value(&mut broker), ["precious"]);
}
