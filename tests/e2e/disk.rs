//! How much is written, and how the space comes back.

use motemq_client::{Client, Code};
use motemq_test_support::harness::*;

#[tokio::test]
async fn an_idle_broker_and_its_watchers_write_nothing() {
    let broker = Broker::start("");
    let client = broker.client().await;
    create_group(&client, "jobs", "g").await;
    soon(client.publish("jobs", "waits")).await.unwrap();
    soon(client.close()).await.unwrap();
    let broker = broker.stop().start();

    let before = broker.setup.fingerprint();
    let client = broker.client().await;
    let mut watch = soon(client.subscribe("live")).await.unwrap();
    for _ in 0..100 {
        soon(client.publish("live", "reading")).await.unwrap();
        next(&mut watch).await;
    }
    // The broker times this client out, which shows that its timers have run meanwhile.
    let silent = Raw::hello(&broker, motemq_wire::Hello { keep_alive_s: 1, ..HELLO });
    silent.assert_closed(Code::TIMED_OUT);
    assert_eq!(broker.setup.fingerprint(), before);
}

#[tokio::test]
async fn a_prompt_consumer_spares_the_journal() {
    const COUNT: u64 = 500;
    let broker = Broker::start("disk.ack_wait = '250ms'");
    let (publisher, consumer) = (broker.client().await, broker.client().await);
    let mut jobs = soon(consumer.subscribe("jobs").group("g")).await.unwrap();
    let before = broker.setup.stored_bytes();
    for _ in 0..COUNT {
        let (confirm, _) =
            tokio::join!(soon(publisher.publish("jobs", &[7; 1000])), next(&mut jobs));
        confirm.unwrap();
    }
    // One ack that comes late on a busy machine costs a few writes.
    let written = broker.setup.stored_bytes() - before;
    assert!(written < COUNT * 1000 / 20, "{written} bytes");

    soon(jobs.unsubscribe()).await.unwrap();
    publish_all(&publisher, "jobs", &[[7; 1000]; COUNT as usize]).await;
    assert!(broker.setup.stored_bytes() - before >= COUNT * 1000);
}

#[tokio::test]
async fn retained_updates_at_qos_0_coalesce() {
    let broker = Broker::start("");
    let client = broker.client().await;
    for n in 0..1000 {
        soon(client.publish("t", &format!("{n:1000}")).retain().at_most_once()).await.unwrap();
    }
    soon(client.close()).await.unwrap();
    assert!(broker.setup.stored_bytes() < 100_000, "{} bytes", broker.setup.stored_bytes());
    let broker = broker.stop().start();
    let mut watch = soon(broker.client().await.subscribe("t")).await.unwrap();
    assert_eq!(next(&mut watch).await.text().trim(), "999");
}

#[tokio::test]
async fn space_comes_back_around_a_stuck_message() {
    let broker = Broker::start("disk.quota = '4MiB'");
    let client = broker.client().await;
    create_group(&client, "jobs", "g").await;
    soon(client.publish("jobs", "stuck")).await.unwrap();
    publish_all(&client, "jobs", &vec![[7; 1000]; 3000]).await;
    assert!(broker.setup.stored_bytes() > 3_000_000);

    let mut jobs = soon(client.subscribe("jobs").group("g").manual_ack()).await.unwrap();
    let stuck = next(&mut jobs).await;
    for _ in 0..3000 {
        next(&mut jobs).await.ack();
    }
    eventually("the space to come back", || broker.setup.stored_bytes() < 300_000).await;
    soon(client.close()).await.unwrap();
    let broker = broker.stop().start();
    assert_eq!(drain(&broker.client().await, "jobs", "g").await, [stuck.text()]);
}

#[tokio::test]
async fn at_the_quota_durable_publishes_are_refused_until_there_is_room() {
    let broker = Broker::start("disk.quota = '1MiB'");
    let (client, health) = (broker.client().await, || http(broker.setup.http, "/healthz", ""));
    assert_eq!(health(), (200, "ok\n".into()));
    create_group(&client, "jobs", "g").await;
    let payload = |n| format!("{n:20000}");
    let mut accepted = 0;
    let refusal = loop {
        match soon(client.publish("jobs", &payload(accepted))).await {
            Ok(_) if accepted < 60 => accepted += 1,
            other => break other.unwrap_err(),
        }
    };
    // The last sixteenth of the quota is kept for smaller queues.
    assert_eq!(refusal.code(), Some(Code::STORAGE));
    assert!((48..=50).contains(&accepted), "{accepted}");
    assert_eq!(health().0, 503);
    for text in [refusal.to_string(), health().1, broker.log()] {
        assert_has(&text, &["at its quota", "disk.quota"]);
    }

    let mut watch = soon(client.subscribe("live")).await.unwrap();
    soon(client.publish("live", "still flows")).await.unwrap();
    assert_eq!(next(&mut watch).await.text(), "still flows");
    let mut jobs = soon(client.subscribe("jobs").group("g")).await.unwrap();
    for n in 0..accepted {
        assert_eq!(next(&mut jobs).await.text(), payload(n));
    }
    eventually("health", || health().0 == 200).await;
    soon(client.publish("jobs", "again")).await.unwrap();
    assert_eq!(next(&mut jobs).await.text(), "again");
}

#[tokio::test]
async fn a_backlog_larger_than_the_memory_budget_comes_back_in_order() {
    let broker = Broker::start("memory.budget = '2MiB'\nmessage.max_size = '64KiB'");
    let client = broker.client().await;
    create_group(&client, "jobs", "g").await;
    let payloads: Vec<_> = (0..8000).map(|n| format!("{n:1000}")).collect();
    for some in payloads.chunks(200) {
        publish_all(&client, "jobs", some).await;
    }
    let broker = broker.end(Signal::KILL).start();
    let reader = Client::builder().window(256);
    let reader = soon(reader.connect(&broker.url("tcp"))).await.unwrap();
    assert!(drain(&reader, "jobs", "g").await == payloads);
}

#[tokio::test]
async fn data_check_reports_and_changes_nothing() {
    let broker = Broker::start(crate::sample_data::SETTINGS);
    crate::sample_data::fill(&broker, "a").await;
    let setup = broker.stop();
    let before = setup.fingerprint();
    let report = setup.data(&["check"]).success();
    assert_has(&report, &[r#"group "workers" on ["a/jobs"]: 3 waiting"#, r#"session "a""#]);
    assert_has(&report, &["format 2", "1 dead", "2 scheduled, 1 retained", "no damage"]);
    setup.data(&["backup", setup.path("data").to_str().unwrap()]).failure(&["not empty"]);
    assert_eq!(setup.fingerprint(), before);

    let empty = Setup::new("");
    empty.data(&["check"]).failure(&["no MoteMQ data", "--data-dir"]);
    assert!(!empty.path("data").exists());
}

#[tokio::test]
async fn data_check_counts_a_lone_file_in_the_singular() {
    let broker = Broker::start("");
    let client = soon(Client::builder().connect(&broker.url("tcp"))).await.unwrap();
    let _member = soon(client.subscribe("jobs").group("g")).await.unwrap();
    assert_has(&broker.end(Signal::KILL).data(&["check"]).success(), &["format 2: 1 file, "]);
}
