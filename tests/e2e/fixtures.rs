//! Data folders that earlier builds wrote, which every build must open whole.

use std::fs;
use std::path::Path;

use motemq_wire::{BrokerFrame, Hello};

use crate::harness::*;
use crate::stock;

#[tokio::test]
async fn format_1_opens_whole() {
    let setup = Setup::new(stock::SETTINGS);
    fs::create_dir(setup.path("data")).unwrap();
    let kept = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/format-1");
    for file in fs::read_dir(kept).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), setup.path("data").join(file.file_name())).unwrap();
    }
    assert_has(&setup.data(&["check"]).success(), &["5 scheduled, 2 retained", "no damage"]);

    let broker = setup.start();
    let client = broker.client().await;
    let mut due = soon(client.subscribe("due").group("g")).await.unwrap();
    assert_eq!(next(&mut due).await.text(), "came due");
    for (epoch, id) in [(1, 44), (2, 102)] {
        let mut publisher = Raw::hello(&broker, Hello { epoch, ..HELLO });
        let resent = publisher.ask(publish(Some(1), "resent", b"once"));
        assert_eq!(resent, BrokerFrame::Confirm { number: 1, id, matched: true });
    }
    assert_eq!(drain(&client, "resent", "g").await, ["once", "once"]);
    soon(client.close()).await.unwrap();
    assert!(!broker.log().contains("WARN") && !broker.log().contains("ERROR"));

    // A will waits a minute after a start. That it is saved again shows that it was read.
    let setup = broker.stop();
    let snapshot = fs::read(&setup.files(".snapshot")[0]).unwrap();
    assert_has(&String::from_utf8_lossy(&snapshot), &["will of snapshot", "will of journal"]);
    stock::assert_whole(&setup, &["snapshot", "journal"]).await;
}
