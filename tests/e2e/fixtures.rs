//! Data folders that earlier builds wrote, which every build must open whole.

use std::fs;
use std::path::{Path, PathBuf};

use motemq_test_support::harness::*;
use motemq_wire::{BrokerFrame, Hello};

#[cfg(feature = "mqtt")]
use crate::admin::AdminApi;
use crate::stock;

const SHELVES: [&str; 2] = ["snapshot", "journal"];
const SETTINGS: &str = "
session.expiry = '500years'
admin.password = 'correct horse'
access.anonymous = 'local'
account.pump.secret = 'Kq3vT9xLm2Rw7ZpB4nYc'
";

fn kept(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures").join(name)
}

fn setup() -> Setup {
    Setup::new(&format!("{SETTINGS}{}", stock::SETTINGS))
}

/// An MQTT 5 session that is kept for ever, and then these packets.
#[cfg(feature = "mqtt")]
fn mqtt_session(
    broker: &Broker,
    shelf: &str,
    packets: &[(u8, &[&[u8]])],
    answers: usize,
) -> Vec<u8> {
    use std::io::Read;

    let name = [&[0, shelf.len() as u8 + 1, b'm'], shelf.as_bytes()].concat();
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
    let setup = setup();
    fs::create_dir(setup.path("data")).unwrap();
    for file in fs::read_dir(kept("format-1")).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), setup.path("data").join(file.file_name())).unwrap();
    }
    assert_has(&setup.data(&["check"]).success(), &["5 scheduled, 2 retained", "no damage"]);

    let broker = setup.start();
    let client = broker.client().await;
    let mut due = soon(client.subscribe("due").group("g")).await.unwrap();
    assert_eq!(next(&mut due).await.text(), "came due");
    for (epoch, id) in [(1, 63), (2, 138)] {
        let mut publisher = Raw::hello(&broker, Hello { epoch, ..HELLO });
        let resent = publisher.ask(publish(Some(1), "resent", b"once"));
        assert_eq!(resent, BrokerFrame::Confirm { number: 1, id, matched: true });
    }
    assert_eq!(drain(&client, "resent", "g").await, ["once", "once"]);
    soon(client.close()).await.unwrap();
    for shelf in SHELVES {
        assert_eq!(broker.get(&broker.queue_route(&format!("of {shelf}")))["quota_bytes"], 12345);
        assert_eq!(broker.get(&broker.queue_route(&format!("m{shelf}")))["filters"][0], "a");
        assert_eq!(broker.get(&broker.queue_route(shelf))["kind"], "session");
        // The release of a QoS 2 publish that it still holds.
        #[cfg(feature = "mqtt")]
        assert_eq!(mqtt_session(&broker, shelf, &[(0x62, &[&[0, 9]])], 1), [0x70, 0, 9]);
    }
    assert_eq!(broker.get(&broker.queue_route("s"))["when_full"], "drop-oldest");
    assert!(!broker.log().contains("dropped") && !broker.log().contains("ERROR"));

    // A will waits a minute after a start. That it is saved again shows that it was read.
    let setup = broker.stop();
    let snapshot = fs::read(&setup.files(".snapshot")[0]).unwrap();
    assert_has(&String::from_utf8_lossy(&snapshot), &["will of snapshot", "will of journal"]);
    let queues = setup.embed().status().unwrap().queues;
    assert_eq!(queues.iter().filter(|queue| queue.account.as_deref() == Some("pump")).count(), 2);
    stock::assert_whole(&setup, &SHELVES).await;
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
    let mut present = Vec::new();
    for (epoch, shelf) in (1..).zip(SHELVES) {
        stock::fill(&broker, shelf).await;
        let will = Will::new("wills", format!("will of {shelf}"));
        let device = Client::builder().name(format!("w{shelf}")).will(will);
        present.push(
            device
                .account("pump", "Kq3vT9xLm2Rw7ZpB4nYc")
                .connect(&broker.url("tcp"))
                .await
                .unwrap(),
        );
        let group = format!("of {shelf}");
        create_group(&present[present.len() - 1], "owned", &group).await;
        broker
            .call(&format!("PUT {}/policy", broker.queue_route(&group)), r#"{"quota_bytes":12345}"#)
            .ok();
        let subscribe: &[&[u8]] = &[b"\0\x01\x02\x0b\x07\0\x01a\x06\0\x0a$share/s/b\x01"];
        mqtt_session(&broker, shelf, &[(0x82, subscribe), (0x34, &[b"\0\x01c\0\x09\0x"])], 2);
        let mut publisher = Raw::hello(&broker, Hello { epoch, ..HELLO });
        println!("{:?}", publisher.ask(publish(Some(1), "resent", b"once")));
        if shelf == "snapshot" {
            client.save().await.unwrap();
        }
    }
    // So that the acks before it are written too.
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    client.publish("due", "came due").delay(std::time::Duration::from_secs(2)).await.unwrap();
    let setup = broker.end(Signal::KILL);
    fs::create_dir(kept("new")).unwrap();
    for file in [setup.files(".journal"), setup.files(".snapshot")].concat() {
        fs::copy(&file, kept("new").join(file.file_name().unwrap())).unwrap();
    }
}
