//! Data folders that earlier builds wrote, which every build must load without loss.

use std::fs;
use std::path::{Path, PathBuf};

use motemq_test_support::harness::*;
use motemq_wire::{BrokerFrame, Hello};

#[cfg(feature = "mqtt")]
use crate::admin::AdminApi;
use crate::sample_data;

const PREFIXES: [&str; 2] = ["snapshot", "journal"];
/// Groups that one range of queues can stand for.
const CROWD: [&str; 4] = ["c1", "c2", "c3", "c4"];
const SETTINGS: &str = "
session.expiry = '500years'
admin.password = 'correct horse'
access.anonymous = 'local'
account.pump.secret = 'Kq3vT9xLm2Rw7ZpB4nYc'
";

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures").join(name)
}

fn setup() -> Setup {
    Setup::new(&format!("{SETTINGS}{}", sample_data::SETTINGS))
}

/// An MQTT 5 session that is kept for ever, and then these packets.
#[cfg(feature = "mqtt")]
fn mqtt_session(
    broker: &Broker,
    prefix: &str,
    packets: &[(u8, &[&[u8]])],
    answers: usize,
) -> Vec<u8> {
    use std::io::Read;

    let name = [&[0, prefix.len() as u8 + 1, b'm'], prefix.as_bytes()].concat();
    let connect: (u8, &[&[u8]]) = (0x10, &[b"\0\x04MQTT\x05\0\0\0\x05\x11\xff\xff\xff\xff", &name]);
    let mut raw = Raw::connect(broker.setup.tcp);
    for (first, parts) in [connect].iter().chain(packets) {
        raw.write(&[&[*first, parts.concat().len() as u8], &parts.concat()[..]].concat());
    }
    let mut last = Vec::new();
    for _ in 0..=answers {
        let mut head = [0; 2];
        raw.socket.read_exact(&mut head).unwrap();
        last = vec![0; head[1].into()];
        raw.socket.read_exact(&mut last).unwrap();
        last.insert(0, head[0]);
    }
    last
}

#[tokio::test]
async fn format_1_opens_whole() {
    assert_opens_whole("format-1", [63, 138]).await;
}

#[tokio::test]
async fn format_2_opens_whole() {
    let broker = assert_opens_whole("format-2", [76, 160]).await.start();
    for group in CROWD {
        assert_eq!(drain(&broker.client().await, "crowd", group).await, PREFIXES);
    }
}

/// Checks a copy of a folder that `write_a_folder` made, given the ids that it printed.
async fn assert_opens_whole(folder: &str, ids: [u64; 2]) -> Setup {
    let setup = setup();
    fs::create_dir(setup.path("data")).unwrap();
    for file in fs::read_dir(fixture(folder)).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), setup.path("data").join(file.file_name())).unwrap();
    }
    assert_has(&setup.data(&["check"]).success(), &["5 scheduled, 2 retained", "no damage"]);

    let broker = setup.start();
    let client = broker.client().await;
    let mut due = soon(client.subscribe("due").group("g")).await.unwrap();
    assert_eq!(next(&mut due).await.text(), "came due");
    for (epoch, id) in (1..).zip(ids) {
        let mut publisher = Raw::hello(&broker, Hello { epoch, ..HELLO });
        let resent = publisher.ask(publish(Some(1), "resent", b"once"));
        assert_eq!(resent, BrokerFrame::Confirm { number: 1, id, matched: true });
    }
    assert_eq!(drain(&client, "resent", "g").await, ["once", "once"]);
    soon(client.close()).await.unwrap();
    for prefix in PREFIXES {
        assert_eq!(broker.get(&broker.queue_route(&format!("of {prefix}")))["quota_bytes"], 12345);
        assert_eq!(broker.get(&broker.queue_route(&format!("m{prefix}")))["filters"][0], "a");
        assert_eq!(broker.get(&broker.queue_route(prefix))["kind"], "session");
        // Sends the PUBREL for a QoS 2 publish that the stored session still holds.
        #[cfg(feature = "mqtt")]
        assert_eq!(mqtt_session(&broker, prefix, &[(0x62, &[&[0, 9]])], 1), [0x70, 0, 9]);
    }
    assert_eq!(broker.get(&broker.queue_route("s"))["when_full"], "drop-oldest");
    assert!(!broker.log().contains("dropped") && !broker.log().contains("ERROR"));

    // A will waits a minute after a start. Finding it in the new snapshot shows that it was loaded.
    let setup = broker.stop();
    let snapshot = fs::read(&setup.files(".snapshot")[0]).unwrap();
    assert_has(&String::from_utf8_lossy(&snapshot), &["will of snapshot", "will of journal"]);
    let queues = setup.embed().status().unwrap().queues;
    assert_eq!(queues.iter().filter(|queue| queue.account.as_deref() == Some("pump")).count(), 2);
    sample_data::assert_whole(&setup, &PREFIXES).await;
    setup
}

#[tokio::test]
#[ignore = "it needs the binary of a release with an older format, named by RELEASED_MOTEMQ"]
async fn an_older_release_hands_over_its_folder_and_then_refuses_it() {
    let released = |setup: &Setup| {
        let binary = std::env::var("RELEASED_MOTEMQ").expect("RELEASED_MOTEMQ names a binary");
        let mut command = std::process::Command::new(binary);
        command.args(setup.command().get_args()).current_dir(setup.path(""));
        command
    };
    let setup = setup();
    let command = released(&setup);
    let broker = setup.start_with(command);
    sample_data::fill(&broker, PREFIXES[0]).await;
    soon(broker.client().await.save()).await.unwrap();
    sample_data::fill(&broker, PREFIXES[1]).await;
    // So that the acks are written too.
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    let setup = broker.end(Signal::KILL);
    assert_has(&setup.data(&["check"]).success(), &["format 1", "no damage"]);
    sample_data::assert_whole(&setup, &PREFIXES).await;

    let before = setup.fingerprint();
    Process::spawn(released(&setup)).wait().failure(&["format 2", "newer MoteMQ"]);
    assert_eq!(setup.fingerprint(), before);
}

#[cfg(feature = "mqtt")]
#[tokio::test]
#[ignore = "it makes the folder for a new format"]
async fn write_a_folder() {
    use motemq_client::{Client, Will};

    let broker = setup().start();
    let client = broker.client().await;
    create_group(&client, "due", "g").await;
    create_group(&client, "resent", "g").await;
    for group in CROWD {
        create_group(&client, "crowd", group).await;
    }
    let mut present = Vec::new();
    for (epoch, prefix) in (1..).zip(PREFIXES) {
        sample_data::fill(&broker, prefix).await;
        client
            .publish("crowd", prefix)
            .ttl(std::time::Duration::from_secs(500 * 365 * 86_400))
            .await
            .unwrap();
        let will = Will::new("wills", format!("will of {prefix}"));
        let device = Client::builder().name(format!("w{prefix}")).will(will);
        present.push(
            device
                .account("pump", "Kq3vT9xLm2Rw7ZpB4nYc")
                .connect(&broker.url("tcp"))
                .await
                .unwrap(),
        );
        let group = format!("of {prefix}");
        create_group(&present[present.len() - 1], "owned", &group).await;
        broker
            .call(&format!("PUT {}/policy", broker.queue_route(&group)), r#"{"quota_bytes":12345}"#)
            .ok();
        let subscribe: &[&[u8]] = &[b"\0\x01\x02\x0b\x07\0\x01a\x06\0\x0a$share/s/b\x01"];
        mqtt_session(&broker, prefix, &[(0x82, subscribe), (0x34, &[b"\0\x01c\0\x09\0x"])], 2);
        let mut publisher = Raw::hello(&broker, Hello { epoch, ..HELLO });
        println!("{:?}", publisher.ask(publish(Some(1), "resent", b"once")));
        if prefix == "snapshot" {
            client.save().await.unwrap();
        }
    }
    // So that the acks before it are written too.
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    client.publish("due", "came due").delay(std::time::Duration::from_secs(2)).await.unwrap();
    let setup = broker.end(Signal::KILL);
    fs::create_dir(fixture("new")).unwrap();
    for file in [setup.files(".journal"), setup.files(".snapshot")].concat() {
        fs::copy(&file, fixture("new").join(file.file_name().unwrap())).unwrap();
    }
}
