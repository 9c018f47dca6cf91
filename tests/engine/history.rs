//! What the history keeps, on a simulated clock.

use motemq::internals::history::{Format, Query, Settings, check};
use motemq_test_support::history_node::{BUDGET, HistoryNode};
use motemq_test_support::node::{Folder, START_TIME};

const DAY: u64 = 24 * 3600 * 1000;

type Node = HistoryNode<Folder>;

fn start(settings: Settings) -> Node {
    Node::start(Folder::default(), &settings, START_TIME).unwrap()
}

fn keep_all() -> Settings {
    Settings { interval: 0, ..Settings::default() }
}

/// Each reading as its time from the start, its field and its value. A write must not change them.
fn kept(node: &mut Node) -> String {
    let before = node.readings().unwrap();
    node.flush().unwrap();
    assert_eq!(node.readings().unwrap(), before);
    let show = |(_, time, field, value): (_, u64, _, _)| {
        format!("{} {field}={value}", time as i64 - START_TIME as i64)
    };
    Vec::from_iter(before.into_iter().map(show)).join(", ")
}

#[test]
fn a_series_keeps_the_last_reading_of_each_second() {
    let mut node = start(Settings::default());
    for (wait, state) in [(0, "ON"), (10, "OFF"), (10, "ON"), (979, "OFF"), (1, "ON")] {
        node.wait(wait);
        node.publish("door", state);
    }
    assert_eq!(kept(&mut node), "999 =false, 1000 =true");
}

#[test]
fn a_backlog_that_arrives_at_once_is_kept_by_its_own_times() {
    let mut node = start(Settings::default());
    for second in [3, 1, 2] {
        node.publish_taken("t", &second.to_string(), START_TIME - second * 1_000);
    }
    assert_eq!(kept(&mut node), "-3000 =3, -2000 =2, -1000 =1");
    node.publish_taken("t", "2", START_TIME - 2_000);
    node.publish_taken("t", "4", START_TIME - 4_000);
    assert_eq!(kept(&mut node), "-4000 =4, -3000 =3, -2000 =2, -1000 =1");
}

#[test]
fn a_time_that_cannot_be_true_gives_way_to_the_arrival() {
    let mut node = start(Settings { time_field: Some("ts".into()), ..keep_all() });
    for time in [5, START_TIME + 2 * DAY, START_TIME / 1000 - 60] {
        node.wait(1);
        node.publish("t", format!(r#"{{"ts":{time},"v":1}}"#));
    }
    assert_eq!(kept(&mut node), "-60000 v=1, 1 v=1, 2 v=1");
}

#[test]
fn a_gap_is_kept_for_each_field_that_it_covers() {
    let mut node = start(keep_all());
    for payload in ["unavailable", r#"{"a":{"x":1},"b":2}"#, r#"{"a":null}"#, "unavailable"] {
        node.publish("t", payload);
        node.wait(1);
    }
    assert_eq!(kept(&mut node), "1 a.x=1, 1 b=2, 2 a.x=null, 3 a.x=null, 3 b=null");
}

#[test]
fn readings_from_before_the_clock_was_set_move_to_their_true_times() {
    let mut node = Node::start(Folder::default(), &keep_all(), 5_000).unwrap();
    node.publish("t", "1");
    node.wait(3_600_000);
    node.publish("t", "2");
    assert_eq!(node.history.batch_deadline(), u64::MAX);
    node.now.wall = START_TIME;
    node.wait(1);
    assert!(node.history.batch_deadline() <= node.now.steady);
    assert_eq!(kept(&mut node), "-3600000 =1, 0 =2");
}

#[test]
fn a_write_is_due_one_flush_after_the_first_reading_and_never_while_idle() {
    let mut node = start(Settings::default());
    node.publish("t", "text");
    node.publish("$own/t", "1");
    node.wait(7);
    assert_eq!(node.history.batch_deadline(), u64::MAX);
    for _ in 0..2 {
        node.publish("t", "1");
        node.wait(2_000);
    }
    assert_eq!(node.history.batch_deadline(), 7 + 300_000);
    node.flush().unwrap();
    assert_eq!(node.history.batch_deadline(), u64::MAX);
}

#[test]
fn what_is_over_a_limit_is_counted_and_old_series_go_on() {
    let mut node = start(Settings { max_series: 2, ..keep_all() });
    node.publish("a", r#"{"x":1,"y":2,"z":3}"#);
    node.publish("b", "1");
    node.publish_taken("a", r#"{"x":0}"#, START_TIME - 91 * DAY);
    node.wait(1);
    node.publish("a", r#"{"y":4}"#);
    let skipped = node.history.recorder.skipped;
    assert_eq!((skipped.series, skipped.age), (2, 1));
    assert_eq!(kept(&mut node), "0 x=1, 0 y=2, 1 y=4");
}

#[test]
fn memory_has_a_ceiling_while_nothing_is_written() {
    let mut node = start(Settings { max_series: usize::MAX, ..keep_all() });
    let payload = format!("[{}]", ["1.5"; 200].join(","));
    for number in 0..3_000 {
        node.wait(1);
        node.publish(&format!("t/{}", number % 100), &payload);
    }
    assert!(node.history.recorder.skipped.memory > 0);
    assert_eq!(node.history.batch_deadline(), 0);
    assert!(node.memory.used() < BUDGET / 8, "{}", node.memory.used());
}

#[test]
fn the_oldest_readings_go_at_the_quota_and_after_the_retention() {
    let quota = 32 * 1024;
    let mut node = start(Settings { quota, retention: 400 * DAY, ..keep_all() });
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        for _ in 0..200 {
            node.wait(1_000);
            node.publish("t", random.u32(..).to_string());
        }
        node.flush().unwrap();
        assert!(node.store.bytes() <= quota);
    }
    let times = Vec::from_iter(node.readings().unwrap().into_iter().map(|it| it.1));
    assert!(node.store.bytes() > quota * 7 / 8 && times[0] > START_TIME + 10_000_000);
    assert_eq!(times, Vec::from_iter((times[0]..=node.now.wall).step_by(1_000)));

    node.wait(401 * DAY);
    node.publish("new", "1");
    node.flush().unwrap();
    assert_eq!((node.readings().unwrap().len(), node.history.recorder.series_count()), (1, 1));
    assert!(node.store.bytes() < 100);
}

#[test]
fn a_trickle_is_merged_into_few_and_small_files() {
    let (folder, mut random) = (Folder::default(), fastrand::Rng::with_seed(1));
    let (mut node, mut tenths) =
        (Node::start(folder.clone(), &Settings::default(), START_TIME).unwrap(), 2_000);
    for _ in 0..2_000 {
        node.wait(300_000);
        tenths += random.i32(-2..=2);
        node.publish("sensors/kitchen/temperature", format!("{}.{}", tenths / 10, tenths % 10));
        node.flush().unwrap();
    }
    let contents = check(&folder).unwrap();
    assert_eq!((contents.readings, contents.damage.len()), (2_000, 0));
    assert!(contents.bytes < 2_000 && folder.synced().len() < 5, "{contents:?}");
}

#[test]
fn a_step_gives_the_least_the_mean_and_the_greatest() {
    let mut node = start(keep_all());
    for payload in ["0.1", "0.2", "null", "null", "null", "null", "ON", "OFF", "4"] {
        node.publish("=cmd|x", payload);
        node.wait(1_000);
    }
    let query = Query { field: None, times: 0..=u64::MAX, step: Some(3_000), format: Format::Csv };
    let expected = [
        "time,topic,field,min,mean,max",
        "2030-01-01T00:00:00.000Z,'=cmd|x,,0.1,0.15,0.2",
        "2030-01-01T00:00:03.000Z,'=cmd|x,,,,",
        "2030-01-01T00:00:06.000Z,'=cmd|x,,0,1.66666666667,4",
    ];
    assert_eq!(Vec::from_iter(node.export(query).unwrap().lines()), expected);
}

#[test]
fn a_query_reads_about_as_much_as_its_range_holds() {
    let (folder, mut random) = (Folder::default(), fastrand::Rng::with_seed(1));
    let mut node = Node::start(folder.clone(), &keep_all(), START_TIME).unwrap();
    for _ in 0..50 {
        for _ in 0..2_000 {
            node.wait(1_000);
            node.publish("t", random.u16(..).to_string());
        }
        node.flush().unwrap();
    }
    let (from, before) = (START_TIME + 50_000_000, folder.bytes_read.get());
    let query = Query { field: None, times: from..=from + 9_999, step: None, format: Format::Csv };
    assert_eq!(node.export(query).unwrap().lines().count(), 11);
    assert!((folder.bytes_read.get() - before) as u64 <= node.store.bytes() / 10);
}

#[test]
fn damage_costs_only_its_block() {
    let (folder, mut random) = (Folder::default(), fastrand::Rng::with_seed(1));
    let mut node = Node::start(folder.clone(), &keep_all(), START_TIME).unwrap();
    for number in 0..20_000 {
        node.wait(100);
        node.publish(&format!("t/{}", number % 20), random.u32(..).to_string());
    }
    node.flush().unwrap();
    let (whole, (name, bytes)) = (node.readings().unwrap(), folder.synced().remove(0));
    for (at, left) in [(0, 19_000), (bytes.len() / 2, 19_000), (bytes.len() - 9, 20_000)] {
        let mut bytes = bytes.clone();
        bytes[at] ^= 4;
        let folder = Folder::of([(name.clone(), bytes)]);
        assert_eq!(check(&folder).unwrap().damage.len(), 1);
        let mut node = Node::start(folder, &keep_all(), START_TIME).unwrap();
        let readings = node.readings().unwrap();
        assert_eq!((readings.len(), node.store.damage.len()), (left, 1));
        assert!(readings.iter().all(|it| whole.binary_search(it).is_ok()));
    }
}

#[test]
fn a_newer_format_is_refused() {
    let folder = Folder::of([("1-1-1-1-1.v2.readings".to_owned(), vec![0])]);
    let error = Node::start(folder, &keep_all(), START_TIME).err().unwrap();
    assert!(error.to_string().contains("run a newer MoteMQ"), "{error}");
}
