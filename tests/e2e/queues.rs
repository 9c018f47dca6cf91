//! What a single broker adds to the queue model: quotas for each queue, and dedup.

use motemq_client::Code;
use motemq_test_support::harness::*;
use motemq_wire::{BrokerFrame, Hello};

#[tokio::test]
async fn a_full_group_refuses_for_every_queue_and_a_rule_can_drop_instead() {
    let broker = Broker::start(
        "queue.quota = '10KB'
        [[queue.rule]]
        group = 'roomy'
        quota = '1MB'
        [[queue.rule]]
        filter = 'latest'
        when_full = 'drop-oldest'",
    );
    let client = broker.client().await;
    for (filter, group) in [("jobs", "small"), ("jobs", "roomy"), ("latest", "small")] {
        create_group(&client, filter, group).await;
    }
    let payloads: Vec<_> = (0..30).map(|n| format!("{n:01000}")).collect();
    let mut accepted = 0;
    let refusal = loop {
        match soon(client.publish("jobs", &payloads[accepted])).await {
            Ok(_) => accepted += 1,
            Err(refusal) => break refusal,
        }
    };
    assert!((8..=10).contains(&accepted), "{accepted}");
    assert_eq!(refusal.code(), Some(Code::QUEUE_FULL));
    assert_has(&refusal.to_string(), &["small", "quota"]);
    soon(client.delete_group("jobs", "small")).await.unwrap();
    publish_all(&client, "jobs", &payloads[accepted..]).await;
    assert_eq!(drain(&client, "jobs", "roomy").await, payloads);

    publish_all(&client, "latest", &payloads).await;
    let kept = drain(&client, "latest", "small").await;
    assert!((8..=10).contains(&kept.len()) && payloads.ends_with(&kept), "{}", kept.len());
    assert_has(&broker.log(), &["refused a request", "dropped from"]);
}

#[tokio::test]
async fn a_resent_publish_is_queued_once_even_after_a_crash() {
    let mut broker = Broker::start("");
    create_group(&broker.client().await, "jobs", "g").await;
    let send = |broker: &Broker| {
        let mut raw = Raw::hello(broker, Hello { epoch: 7, ..HELLO });
        match raw.ask(publish(Some(1), "jobs", b"once")) {
            BrokerFrame::Confirm { id, .. } => id,
            other => panic!("{other:?}"),
        }
    };
    let id = send(&broker);
    assert_eq!(send(&broker), id);
    for signal in [Signal::KILL, Signal::TERM] {
        broker = broker.end(signal).start();
        assert_eq!(send(&broker), id);
    }
    assert_eq!(drain(&broker.client().await, "jobs", "g").await, ["once"]);
}
