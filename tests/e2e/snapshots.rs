//! When a snapshot is taken, and what it holds.

use std::time::Duration;

use motemq_test_support::harness::*;

use crate::sample_data;

/// A broker with the sample data, in the mode where only a snapshot makes it durable.
async fn with_sample_data(save_rules: &str) -> Broker {
    let settings =
        format!("durability = 'snapshot'\ndisk.save = [{save_rules}]{}", sample_data::SETTINGS);
    let broker = Broker::start(&settings);
    sample_data::fill(&broker, "a").await;
    broker
}

#[tokio::test]
async fn on_sigterm_and_sigint() {
    for signal in [Signal::TERM, Signal::INT] {
        let setup = with_sample_data("").await.end(signal);
        assert_eq!(setup.files(".snapshot").len(), 1);
        sample_data::assert_whole(&setup, &["a"]).await;
    }
}

#[tokio::test]
async fn on_a_save_frame() {
    let broker = with_sample_data("").await;
    assert_eq!(broker.setup.files(".snapshot").len(), 0);
    soon(broker.client().await.save()).await.unwrap();
    sample_data::assert_whole(&broker.end(Signal::KILL), &["a"]).await;
}

#[tokio::test]
async fn on_sigusr1() {
    let mut broker = with_sample_data("").await;
    broker.process.signal(Signal::USR1);
    broker.process.wait_for_stderr("saved a snapshot");
    sample_data::assert_whole(&broker.end(Signal::KILL), &["a"]).await;
}

#[tokio::test]
async fn on_a_save_rule() {
    let broker = with_sample_data("'1h 1', '100ms 1'").await;
    // A snapshot that holds this message also holds everything before it.
    create_group(&broker.client().await, "z", "sentinel").await;
    wait_until("a snapshot with the last change", || {
        let files = broker.setup.files(".snapshot").into_iter().flat_map(std::fs::read);
        files.into_iter().any(|bytes| bytes.windows(8).any(|name| name == b"sentinel"))
    });
    sample_data::assert_whole(&broker.end(Signal::KILL), &["a"]).await;
}

#[tokio::test]
async fn switching_durability_keeps_the_data() {
    let modes = ["sync", "snapshot", "interval", "sync", "interval", "snapshot", "sync"];
    let mut setup = Setup::new("");
    for (round, mode) in modes.into_iter().enumerate() {
        let broker =
            setup.configure(&format!("durability = '{mode}'{}", sample_data::SETTINGS)).start();
        assert_has(&broker.process.stdout(), &[&format!("({mode}:")]);
        let client = broker.client().await;
        if round == 0 {
            sample_data::fill(&broker, "a").await;
            create_group(&client, "modes", "g").await;
            soon(client.save()).await.unwrap();
        }
        soon(client.publish("modes", mode)).await.unwrap();
        soon(client.close()).await.unwrap();
        setup = broker.end(if mode == "snapshot" { Signal::TERM } else { Signal::KILL });
    }
    sample_data::assert_whole(&setup, &["a"]).await;
    let broker = setup.start();
    assert_eq!(drain(&broker.client().await, "modes", "g").await, modes);
}

#[tokio::test]
async fn a_schedule_comes_due_after_a_restart() {
    for signal in [Signal::TERM, Signal::KILL] {
        let broker = Broker::start("");
        let client = broker.client().await;
        create_group(&client, "due", "g").await;
        let later = client.publish("due", "later").delay(Duration::from_millis(700));
        let id = soon(later).await.unwrap().id;
        let _broker = broker.end(signal).start();
        let mut due = soon(client.subscribe("due").group("g")).await.unwrap();
        let message = next(&mut due).await;
        assert_eq!((message.id(), &*message.text()), (id, "later"));
    }
}

#[test]
fn a_stop_tells_the_clients() {
    let broker = Broker::start("");
    let client = Raw::hello(&broker, HELLO);
    broker.stop();
    client.assert_closed(motemq_wire::Code::SHUTTING_DOWN);
}
