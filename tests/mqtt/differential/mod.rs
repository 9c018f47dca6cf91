//! Plays the same scripts against MoteMQ and Debian's Mosquitto, and compares what the clients see.
//!
//! `script` makes scripts from a seed, and keeps clear of the differences that `known` lists. Any
//! other difference fails the test. `DIFFERENTIAL_SEEDS=100..5000` plays more than the usual few.

mod known;
mod player;
mod script;

use motemq_test_support::harness::Broker;

use crate::mosquitto::Mosquitto;
use crate::peer::*;
use player::{Step, play};

/// The user `lamp` may use only a part of each script's topics.
const SETTINGS: &str = r#"
durability = "interval"
disk.ack_wait = "0ms"
session.offline_qos0 = "skip"
access = { anonymous = "local", unknown_users = "anonymous", forbidden = "drop" }
[account.lamp]
secret = "lamp-secret"
publish = ["+/a/#"]
subscribe = ["+/a/#", "+/b/x", "$sync"]
"#;
const ACL: &str = "
topic #
topic $sync
topic $flush
topic read $SYS/#
user lamp
topic +/a/#
topic read +/b/x
topic read $sync
";

fn start_both() -> (Broker, Mosquitto) {
    (Broker::start(SETTINGS), Mosquitto::start("acl_file acl\nmax_inflight_messages 1000", ACL))
}

/// Describes the first step after which the clients saw different things, if there is one.
fn compare(steps: &[Step], (broker, mosquitto): &(Broker, Mosquitto)) -> Option<String> {
    let (ours, theirs) = (play(steps, broker.setup.tcp), play(steps, mosquitto.address));
    let at = ours.iter().zip(&theirs).position(|(ours, theirs)| ours != theirs)?;
    let history: String =
        (0..at).map(|at| format!("{}\n    {:?}\n", steps[at], ours[at])).collect();
    Some(format!(
        "{history}{}\n  MoteMQ:    {:?}\n  Mosquitto: {:?}",
        steps[at], ours[at], theirs[at]
    ))
}

#[test]
fn seeded_scripts_look_the_same_to_their_clients() {
    let seeds = std::env::var("DIFFERENTIAL_SEEDS").unwrap_or("0..40".into());
    let (first, end) = seeds.split_once("..").expect("write the seeds as FIRST..END");
    let both = start_both();
    let differing = (first.parse().unwrap()..end.parse().unwrap()).filter_map(|seed| {
        Some(format!("seed {seed}:\n{}", compare(&script::generate(seed), &both)?))
    });
    let differing: Vec<_> = differing.take(5).collect();
    assert!(differing.is_empty(), "{}", differing.join("\n\n"));
}

#[test]
fn every_flag_on_every_packet_is_treated_the_same_before_5() {
    let both = start_both();
    let mut differing = Vec::new();
    for level in [3, 4] {
        for (index, bytes) in script::odd_packets("odd/a").into_iter().enumerate() {
            let name = format!("odd{level}-{index}");
            let hello = Hello { level, ..v3(&name) };
            differing.extend(compare(&[Step::connect(0, hello), Step::Send(0, bytes)], &both));
        }
        for bytes in script::odd_connects(level) {
            let connect = Step::Connect { client: 0, bytes, v5: false, acks: true };
            differing.extend(compare(&[connect], &both));
        }
    }
    assert!(differing.is_empty(), "{}", differing.join("\n\n"));
}

#[test]
fn the_sys_tree_has_mosquittos_topics() {
    let broker = Broker::start("mqtt.sys_interval = '1s'");
    let mosquitto = Mosquitto::start("sys_interval 1", "");
    let [ours, theirs] = [broker.setup.tcp, mosquitto.address].map(|address| {
        let mut dashboard = v3("dashboard").connect_to(address);
        dashboard.subscribe("$SYS/#", 0);
        // Each round of reports has the uptime, so a whole round lies between two of those.
        let (mut topics, mut rounds) = (std::collections::BTreeSet::new(), 0);
        while rounds < 3 {
            let topic = dashboard.take().topic;
            rounds += usize::from(topic.ends_with("/uptime"));
            topics.insert(topic);
        }
        topics
    });
    assert!(theirs.contains("$SYS/broker/load/sockets/15min"));
    let missing: Vec<_> = theirs.difference(&ours).collect();
    // Mosquitto's manual does not list these two.
    assert_eq!(missing, ["$SYS/broker/publish/bytes/received", "$SYS/broker/publish/bytes/sent"]);
}
